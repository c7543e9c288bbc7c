//! Whole compilations: every back end against the interpreter, and what the passes make of a few typical modules.

mod attention;
mod convolutions;
mod coverage;
mod devices;
pub mod differential;
mod functions;
mod fused;
mod generator;
mod hopper;
mod library;
mod long_reductions;
mod loop_cost;
mod masked_attention;
mod narrow_weights;
mod pools;
mod random;
mod ranges;
mod separable;
mod sharded;
mod shared_launches;
mod shrink;
mod skeletons;
mod sweeps;
mod tensor_cores;
mod threads;
mod xla_quirks;

use crate::hlo::Module;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Those that `SEEDS=FIRST..END` gives, or else the few for a quick run.
fn seeds(quick: Range<u64>) -> Range<u64> {
    let Ok(given) = std::env::var("SEEDS") else { return quick };
    let (first, end) = given.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The modules in a folder, by name.
fn modules_in(folder: &str) -> Vec<(String, Module)> {
    let mut paths: Vec<PathBuf> = in_repository(folder).read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), read_module(path))).collect()
}

fn read_module(path: &Path) -> Module {
    let module = crate::import::parse_text(&std::fs::read_to_string(path).unwrap());
    module.unwrap_or_else(|faults| panic!("{}: {faults}", path.display()))
}
