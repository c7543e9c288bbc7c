//! Runs a CPU artifact by calling its object's C functions.

mod custom_calls;
mod hooks;

use super::backend::{Addresses, Backend, Selection};
use super::collectives::{Communicator, available_cpus};
use super::host_io::HostIo;
use super::load_options::LoadOptions;
use super::loader::{Image, system_symbol};
use crate::artifact::{Artifact, CpuManifest, PROFILE_SYMBOL, scratch_symbol};
use crate::error::MachineLacks;
use anyhow::{Context, Result, anyhow, bail, ensure};
use custom_calls::Libraries;
use hooks::{Host, Options};
use std::ffi::c_int;
use std::mem::transmute;
use std::sync::Arc;

type ScratchBytes = unsafe extern "C" fn(*const Options) -> usize;
/// Both architectures pass a pointer as they do a `u64`.
type Run = unsafe extern "C" fn(*const u64, *const u64, u64, *const Options) -> c_int;
type RunWithSizes = unsafe extern "C" fn(*const i64, *const u64, *const u64, u64, *const Options) -> c_int;

/// As in `artifact/common.h`.
const ERROR_CPU: c_int = 1;

pub struct CpuBackend {
    /// The address of each entry's function.
    entries: Vec<usize>,
    scratch_bytes: usize,
    threads: usize,
    cpu: String,
    communicator: Option<Arc<Communicator>>,
    /// The code behind `entries`. It is dropped before the libraries that it calls.
    _image: Image,
    _libraries: Libraries,
}

impl CpuBackend {
    pub fn load(
        artifact: &Artifact,
        manifest: &CpuManifest,
        options: &LoadOptions,
        communicator: Option<Arc<Communicator>>,
    ) -> Result<Self> {
        let (name, triple) = (&artifact.manifest.name, manifest.triple()?);
        ensure!(
            triple.runs_here(),
            MachineLacks(format!("the code is for {}, which this machine cannot run without a --runner", triple.name))
        );
        let libraries = Libraries::open(&options.custom_call_libraries)?;
        let resolve = |symbol: &str| {
            if symbol == PROFILE_SYMBOL && manifest.profile.is_some() {
                return Ok(super::profile::mark as *const () as usize);
            }
            if let Some(&address) = options.custom_calls.get(symbol) {
                return Ok(address);
            }
            let is_custom_call = manifest.custom_calls.iter().any(|call| call == symbol);
            if is_custom_call { libraries.function(symbol) } else { system_symbol(symbol) }
        };
        let file = format!("{name}.o");
        // All models share a pool of threads, but ranks run at the same time, so each has its own.
        let rank = communicator.as_ref().map_or(0, |communicator| communicator.rank);
        let image = Image::load_in(Some(rank), artifact.file(&file)?, resolve)
            .with_context(|| format!("cannot load {file}"))?;
        let ranks = communicator.as_ref().map(|communicator| communicator.size);
        let cpus = || ranks.map_or_else(available_cpus, |ranks| options.collectives.cpus_per_rank(ranks));
        let threads = options.threads.unwrap_or_else(cpus).get();
        let entries = artifact.manifest.entries.iter().map(|entry| image.function(&entry.symbol(name)));
        let (entries, scratch_bytes) = (entries.collect::<Result<_>>()?, image.function(&scratch_symbol(name))?);
        // SAFETY: this is the function's type in the header, and the image is loaded.
        let scratch_bytes = unsafe { transmute::<usize, ScratchBytes>(scratch_bytes)(&Options::new(threads)) };
        let cpu = manifest.cpu.clone();
        Ok(Self { entries, scratch_bytes, threads, cpu, communicator, _image: image, _libraries: libraries })
    }
}

impl Backend for CpuBackend {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn execute(
        &self,
        selection: &Selection,
        addresses: &Addresses,
        io: &mut HostIo,
        _: Option<usize>,
    ) -> Result<()> {
        let mut host = Host { io, communicator: self.communicator.as_deref(), failure: None };
        let options = Options::new(self.threads).with_host(&mut host);
        let Addresses { parameters, results, scratch } = addresses;
        let (function, parameters, results) = (self.entries[selection.entry], parameters.as_ptr(), results.as_ptr());
        // SAFETY: the caller's promise, and `host` outlives the call. Only an entry with ranges takes sizes.
        let status = unsafe {
            match &selection.sizes[..] {
                [] => transmute::<usize, Run>(function)(parameters, results, *scratch, &options),
                sizes => {
                    transmute::<usize, RunWithSizes>(function)(sizes.as_ptr(), parameters, results, *scratch, &options)
                }
            }
        };
        match status {
            0 => Ok(()),
            ERROR_CPU => bail!(MachineLacks(format!(
                "this CPU lacks instructions of {}, for which the model was compiled; compile it here, or with another --cpu",
                self.cpu
            ))),
            status => Err(host.failure.unwrap_or_else(|| anyhow!("the model returned the error code {status}"))),
        }
    }
}
