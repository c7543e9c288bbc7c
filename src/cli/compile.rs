//! `xla-aot compile`.

use super::depfile;
use super::module::{ModuleFile, read_inputs};
use crate::array::Access;
use crate::artifact::{Artifact, PROFILE_SYMBOL, TargetManifest};
use crate::import::ImportOptions;
use crate::options::{CompileArguments, Environment, NOTE};
use crate::{driver, files};
use anyhow::{Context, Result};
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  xla-aot compile model.hlo
  xla-aot compile model.hlo --bind weights.safetensors --cpu x86-64-v3 --emit static-lib
  xla-aot compile encoder.jax --dim b=1..16 --dim n=8..512
  xla-aot compile prefill.hlo decode.hlo --name gpt --bind weights.safetensors
  xla-aot compile model.hlo --target cuda --arch sm_80,sm_90a -o model-cuda.aot
  xla-aot compile model.hlo @release.args --depfile model.d";

/// Compile a module into an artifact: an object and its header for the CPU, or cubins for CUDA
///
/// Several modules become the entries of one artifact, named after their files. They share their weights and scratch.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Compile {
    /// HLO text, a binary proto, StableHLO or a file of jax.export; `-` is standard input
    #[arg(required_unless_present = "module_file", value_name = "MODULE")]
    modules: Vec<PathBuf>,

    /// The module, as XLA's xla_compile takes it
    #[arg(long = "module_file", value_name = "MODULE", conflicts_with = "modules")]
    module_file: Option<PathBuf>,

    /// The folder to write [default: NAME.aot]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// Write a rule for Make or Ninja, by which the artifact depends on every file that went into it
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,

    /// The only target of that rule, for Ninja, which refuses any that it does not know [default: the artifact's files]
    #[arg(long, value_name = "FILE", requires = "depfile")]
    depfile_target: Option<PathBuf>,

    #[command(flatten)]
    import: ImportOptions,

    #[command(flatten)]
    arguments: CompileArguments,
}

impl Compile {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let options = self.arguments.resolve(environment)?;
        let paths = self.module_file.map_or(self.modules, |path| vec![path]);
        let mut files = ModuleFile::read_all(&paths, &self.import.for_target(options.target), environment)?;
        ModuleFile::bind_all(&mut files, &read_inputs(&options.bind, Access::Read)?)?;
        let artifact = ModuleFile::with_entries(files, |entries, name, watch| {
            driver::compile_to_keep(entries, &options, name, watch)
        })?;
        let dir = self.output.unwrap_or_else(|| format!("{}.aot", artifact.manifest.name).into());
        note_undefined_symbols(&artifact);
        log::info!("writing {}", dir.display());
        let Some(path) = &self.depfile else { return artifact.write(&dir) };

        files::record(&std::env::current_exe().context("cannot find this program's own file")?);
        let all = || artifact.file_names().map(|name| dir.join(name)).collect();
        let targets = self.depfile_target.map_or_else(all, |target| vec![target]);
        artifact.write_with(&dir, Some((path, &depfile::text(&targets, &files::recorded())?)))
    }
}

/// Otherwise the first sign of a misspelt or foreign target would be an error from the linker.
fn note_undefined_symbols(artifact: &Artifact) {
    let TargetManifest::Cpu(cpu) = &artifact.manifest.target else { return };
    let names: Vec<&str> = cpu.custom_calls.iter().map(String::as_str).filter(|&name| name != PROFILE_SYMBOL).collect();
    if !names.is_empty() {
        log::warn!(
            target: NOTE,
            "these custom calls are undefined symbols, for your program or run's --custom-call-library to define: {}",
            names.join(", ")
        );
    }
}
