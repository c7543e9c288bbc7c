//! Runs a CUDA artifact's host program, on a GPU or in the emulator.
//!
//! `check` proves the program safe. `executor` follows it, and gives its work to a `CommandQueue`: the `driver`'s, or
//! the [`emulator`]'s.

pub mod check;
mod code;
pub mod cublas;
mod dispatch;
mod driver;
pub mod emulator;
mod executor;
mod nccl;
mod queue;
mod replay;
pub mod tensor_map;

use super::backend::Backend;
use super::collectives::Communicator;
use super::device::Device;
use crate::artifact::{Artifact, CudaBuild, CudaManifest};
use anyhow::{Context, Result};
use code::Code;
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
    let ranks = communicator.as_ref().map_or(1, |communicator| communicator.size);
    Ok(match device.gpu() {
        None => {
            let build = &cuda.builds[0];
            let constants = checked_constants(artifact, build, ranks)?;
            let emulator = Emulator::load(artifact, build)?;
            Box::new(Executor::new(emulator, device, manifest, build, constants, communicator)?)
        }
        Some(gpu) => {
            let code = Code::choose(artifact, cuda, &gpu.context)?;
            let constants = checked_constants(artifact, code.build, ranks)?;
            let driver = Driver::load(&code, gpu.clone(), communicator.as_deref())?;
            Box::new(Executor::new(driver, device, manifest, code.build, constants, communicator)?)
        }
    })
}

/// A build's constants, once its program is proved safe with them.
fn checked_constants<'a>(artifact: &'a Artifact, build: &CudaBuild, ranks: usize) -> Result<&'a [u8]> {
    let constants = build.constants.as_ref().map(|name| artifact.file(name)).transpose()?.unwrap_or_default();
    check::program(&artifact.manifest, build, constants.len() as u64, ranks)
        .context("the manifest's host program is damaged")?;
    Ok(constants)
}

/// The name of the first GPU that is visible.
#[cfg(feature = "compiler")]
pub fn gpu_name() -> Result<String> {
    super::device::gpu::Context::open(0)?.name()
}
