//! Loading an artifact's code on one device.

use super::backend::Backend;
use super::collectives::Communicator;
use super::cpu::CpuBackend;
use super::cuda;
use super::device::Device;
use super::load_options::LoadOptions;
use crate::artifact::{Artifact, TargetManifest};
use anyhow::{Result, ensure};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A CUDA artifact on the host runs in the emulator. A model for several devices needs its rank's communicator.
pub fn load_backend(
    artifact: &Artifact,
    device: &Device,
    options: &LoadOptions,
    communicator: Option<Arc<Communicator>>,
) -> Result<Box<dyn Backend>> {
    let backend = match &artifact.manifest.target {
        TargetManifest::Cpu(manifest) => {
            ensure!(device.gpu().is_none(), "the device is a GPU, but the model is compiled for the CPU");
            Box::new(CpuBackend::load(artifact, manifest, options, communicator.clone())?)
        }
        TargetManifest::Cuda(manifest) => cuda::load(artifact, manifest, device, communicator.clone())?,
    };
    if let Some(communicator) = communicator {
        let devices = artifact.manifest.entries.iter().flat_map(|entry| &entry.devices);
        let groups = BTreeSet::from_iter(devices.flat_map(|devices| devices.groups.iter().cloned()));
        communicator.join_groups(&Vec::from_iter(groups))?;
    }
    Ok(backend)
}
