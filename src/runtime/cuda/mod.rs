//! Runs a CUDA artifact's host program, on a GPU or in the emulator.
//!
//! `check` proves the program safe. `executor` follows it, and gives its work to a `CommandQueue`: the `driver`'s, or
//! the [`emulator`]'s.

pub mod check;
mod cublas;
mod dispatch;
mod driver;
pub mod emulator;
mod executor;
mod nccl;
mod queue;
mod replay;

use super::backend::Backend;
use super::collectives::Communicator;
use super::device::Device;
use crate::artifact::{Artifact, CudaManifest};
use anyhow::{Context, Result};
use driver::Driver;
use emulator::Emulator;
use executor::Executor;
use std::sync::Arc;

/// On the host, the kernels run in the emulator.
pub fn load(
    artifact: &Artifact,
    cuda: &CudaManifest,
    device: &Device,
    communicator: Option<Arc<Communicator>>,
) -> Result<Box<dyn Backend>> {
    let manifest = &artifact.manifest;
    let constants = cuda.constants.as_ref().map(|name| artifact.file(name)).transpose()?.unwrap_or_default();
    let ranks = communicator.as_ref().map_or(1, |communicator| communicator.size);
    check::program(manifest, cuda, constants.len() as u64, ranks).context("the manifest's host program is damaged")?;
    Ok(match device.gpu() {
        None => {
            let emulator = Emulator::load(artifact, cuda)?;
            Box::new(Executor::new(emulator, device, manifest, cuda, constants, communicator)?)
        }
        Some(gpu) => {
            let driver = Driver::load(artifact, cuda, gpu.clone(), communicator.as_deref())?;
            Box::new(Executor::new(driver, device, manifest, cuda, constants, communicator)?)
        }
    })
}

/// The name of the first GPU that is visible.
#[cfg(feature = "compiler")]
pub fn gpu_name() -> Result<String> {
    super::device::gpu::Context::open(0)?.name()
}
