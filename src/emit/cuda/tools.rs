//! Finds ptxas and libdevice, and runs ptxas.

use crate::artifact::Architecture;
use crate::error::{Internal, MachineLacks};
use crate::files::{self, TemporaryFolder};
use crate::options::CompileOptions;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PTXAS: &str = "bin/ptxas";
const LIBDEVICE: &str = "nvvm/libdevice/libdevice.10.bc";
const SET_UP: &str = "install the wheel's extra xla-aot[cuda], run xla-aot's scripts/setup, or name a CUDA toolkit with --xla_cuda_data_dir or CUDA_HOME";

/// What ptxas says when the machine fails it, and what it then lacks.
const LACKS: [(&str, &str); 4] = [
    ("Memory allocation failure", "memory"),
    ("out of dynamic memory", "memory"),
    ("std::bad_alloc", "memory"),
    ("Internal error: writing file", "space in the temporary folder"),
];

/// A CUDA release's major and minor version.
type Release = (u32, u32);

/// The PTX version to write for an architecture, times ten, and the first CUDA release that reads it.
///
/// The oldest that will do loads on the most drivers. None is below 8.1, which lets a kernel have over 512 arguments.
pub fn ptx_version(architecture: Architecture) -> (u32, Release) {
    match (architecture.capability, architecture.suffix) {
        (88 | 110, _) => (90, (13, 0)),
        (103 | 121, _) | (_, Some('f')) => (88, (12, 9)),
        (100 | 120, _) => (87, (12, 8)),
        _ => (81, (12, 1)),
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where `scripts/setup` puts the tools, and where pip puts those of the wheel's extra `cuda`.
fn installed_toolkits() -> impl Iterator<Item = PathBuf> {
    let data = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    let prefix = env::current_exe().ok().and_then(|command| Some(command.parent()?.parent()?.to_owned()));
    let from_pip = prefix.into_iter().flat_map(|prefix| {
        // The second is for `pip install --target`.
        let patterns = ["lib*/python3*/*-packages/nvidia/cu13", "nvidia/cu13"];
        let prefix = glob::Pattern::escape(&prefix.to_string_lossy());
        patterns.into_iter().flat_map(move |it| glob::glob(&format!("{prefix}/{it}"))).flatten().flatten()
    });
    data.map(|data| data.join("xla-aot/cuda")).into_iter().chain(from_pip)
}

/// Each ptxas that the environment offers, the preferred first.
fn ambient_ptxas() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path: Vec<_> =
        env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| dir.join("ptxas")).collect();
    let within = |toolkit: PathBuf| toolkit.join(PTXAS);
    let candidates =
        variable("CUDA_HOME").map(within).into_iter().chain(on_path).chain(installed_toolkits().map(within));
    candidates.filter(|file| file.is_file())
}

pub struct Assembled {
    pub cubin: Vec<u8>,
    /// The functions that spill registers, and the bytes that each stores.
    pub spills: BTreeMap<String, u64>,
}

/// How many ptxas may use. More take several times the memory, so they are for a job that has the machine to itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    One,
    All,
}

pub struct Ptxas {
    pub path: PathBuf,
    release: Release,
}

impl Ptxas {
    pub fn find(options: &CompileOptions, architectures: &[Architecture]) -> Result<Self> {
        let needed = architectures.iter().map(|&architecture| ptx_version(architecture).1).max().unwrap_or_default();
        if let Some(dir) = options.flags.xla_gpu_cuda_data_dir.as_ref().filter(|dir| !dir.is_dir()) {
            bail!(MachineLacks(format!("--xla_cuda_data_dir names {}, which is not a folder", dir.display())));
        }
        let named = match (&options.flags.xla_ptxas_path, &options.flags.xla_gpu_cuda_data_dir) {
            (Some(file), _) => Some(("--xla_ptxas_path", file.clone())),
            (None, Some(dir)) => Some(("--xla_cuda_data_dir", dir.join(PTXAS))),
            (None, None) => None,
        };
        if let Some((option, file)) = named {
            return Self::probe(&file, needed).map_err(|fault| {
                MachineLacks(format!("{fault:#}; correct {option}, or leave it out and run xla-aot's scripts/setup"))
                    .into()
            });
        }
        let usable = |file: PathBuf| Self::probe(&file, needed).inspect_err(|fault| log::warn!("{fault:#}")).ok();
        ambient_ptxas().find_map(usable).ok_or_else(|| {
            let (major, minor) = needed;
            let problem = format!("no ptxas of CUDA {major}.{minor} or later is in CUDA_HOME or on PATH");
            MachineLacks(format!("{problem}; {SET_UP}, or give --xla_ptxas_path")).into()
        })
    }

    fn probe(file: &Path, needed: Release) -> Result<Self> {
        // Absolute, or a bare name would be looked up on PATH.
        let path = std::path::absolute(file)?;
        let shown = path.display();
        let output =
            Command::new(&path).arg("--version").output().with_context(|| format!("cannot run ptxas as {shown}"))?;
        let release = parse_release(&String::from_utf8_lossy(&output.stdout))
            .with_context(|| format!("{shown} does not answer --version as ptxas does"))?;
        let ((major, minor), (least_major, least_minor)) = (release, needed);
        ensure!(
            release >= needed,
            "{shown} is from CUDA {major}.{minor}, but {least_major}.{least_minor} or later is needed"
        );
        log::info!("using {shown}, from CUDA {major}.{minor}");
        files::record(&path);
        Ok(Self { path, release })
    }

    pub fn assemble(&self, ptx: &str, architecture: Architecture, threads: Threads) -> Result<Assembled> {
        let dir = TemporaryFolder::new().context("cannot create a temporary folder for ptxas")?;
        fs::write(dir.path().join("kernels.ptx"), ptx).context("cannot write the PTX for ptxas")?;
        let mut command = Command::new(&self.path);
        command.current_dir(&dir).args(["kernels.ptx", "-o", "kernels.cubin", "--fmad=false", "--warn-on-spills"]);
        command.arg(format!("--gpu-name={architecture}"));
        if threads == Threads::All && self.release >= (13, 0) {
            // The cubin records its command line, so a count here would change its bytes.
            command.arg("--split-compile=0");
        }
        let output = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        let messages = String::from_utf8_lossy(&output.stderr);
        let failure = || format!("ptxas failed for {architecture} ({}): {}", output.status, messages.trim());
        match output.status.code() {
            Some(0) => {}
            _ if let Some((_, lack)) = LACKS.iter().find(|(words, _)| messages.contains(words)) => {
                bail!(MachineLacks(format!("{}\nnote: it ran out of {lack}", failure())))
            }
            // A signal has ended it, or the ptxas that it is a script for.
            None | Some(129..=159) => bail!(MachineLacks(format!(
                "{}\nnote: that is how it ends when memory runs out; free some, or compile on fewer cores",
                failure()
            ))),
            // It has refused PTX that xla-aot wrote.
            Some(_) => bail!(Internal(failure())),
        }
        let mut spills = BTreeMap::new();
        for line in messages.lines() {
            match parse_spill(line) {
                Some((function, bytes)) => spills.extend([(function.to_owned(), bytes)]),
                None => log::warn!("{line}"),
            }
        }
        Ok(Assembled { cubin: fs::read(dir.path().join("kernels.cubin")).context("ptxas wrote no cubin")?, spills })
    }
}

/// libdevice's bitcode and its file: from the toolkit that was named, or else from this ptxas's or another.
pub fn libdevice(options: &CompileOptions, ptxas: Option<&Ptxas>) -> Result<(Vec<u8>, PathBuf)> {
    let file = match &options.flags.xla_gpu_cuda_data_dir {
        Some(dir) => dir.join(LIBDEVICE),
        None => {
            let toolkit_of = |ptxas: PathBuf| Some(ptxas.canonicalize().ok()?.parent()?.parent()?.to_owned());
            let beside_ptxas =
                ptxas.map(|ptxas| ptxas.path.clone()).into_iter().chain(ambient_ptxas()).filter_map(toolkit_of);
            (variable("CUDA_HOME").into_iter().chain(beside_ptxas).chain(installed_toolkits()))
                .map(|toolkit| toolkit.join(LIBDEVICE))
                .find(|file| file.is_file())
                .ok_or_else(|| MachineLacks(format!("the kernels need {LIBDEVICE}, which is missing; {SET_UP}")))?
        }
    };
    let bitcode = files::read(&file)
        .map_err(|error| MachineLacks(format!("cannot read {}: {error}; {SET_UP}", file.display())))?;
    Ok((bitcode, file))
}

/// From `ptxas warning : Registers are spilled to local memory in function 'k0', 12 bytes spill stores, ...`.
fn parse_spill(line: &str) -> Option<(&str, u64)> {
    let (function, rest) = line.split_once("spilled to local memory in function '")?.1.split_once("', ")?;
    Some((function, rest.split_once(" bytes spill stores")?.0.parse().ok()?))
}

/// From `Cuda compilation tools, release 13.0, V13.0.88`.
fn parse_release(version: &str) -> Option<Release> {
    let (major, minor) = version.split_once("release ")?.1.split_once(',')?.0.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
