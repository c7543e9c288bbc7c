//! The options for loading an artifact, and the devices that they choose.

use super::collectives::CollectiveOptions;
use super::cuda::emulator::PoisoningAllocator;
use super::device::gpu::{OR_EMULATE, visible_count};
use super::device::{Allocator, Device, DeviceList, HostAllocator};
use crate::artifact::{Manifest, TargetManifest};
use crate::error::MachineLacks;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Run CUDA kernels on the CPU.
    pub emulate: bool,
    /// Which of the visible GPUs runs a model for one device.
    pub gpu: usize,
    /// Replaces the allocator of host memory, for the CPU or the emulator.
    pub host_allocator: Option<Arc<dyn Allocator>>,
    /// How many threads each rank of a CPU artifact uses. By default the ranks divide among them the CPUs that the
    /// affinity mask and any cgroup's quota allow.
    pub threads: Option<NonZeroUsize>,
    /// The only libraries in which a CPU artifact's custom calls are looked up.
    pub custom_call_libraries: Vec<PathBuf>,
    /// The addresses of custom calls that this process has already, by their symbols. They come before the libraries.
    pub custom_calls: BTreeMap<String, usize>,
    pub collectives: CollectiveOptions,
}

impl LoadOptions {
    /// Refuses options that would have no effect on that kind of artifact.
    pub fn check(&self, cuda: bool) -> Result<()> {
        ensure!(cuda || !self.emulate, "--emulate runs CUDA kernels on the CPU, but the target is cpu");
        ensure!(self.gpu == 0 || cuda && !self.emulate, "a GPU is chosen, but the model runs on the CPU");
        ensure!(!cuda || self.threads.is_none(), "--threads applies to the cpu target, but the target is cuda");
        ensure!(
            !cuda || self.custom_call_libraries.is_empty(),
            "--custom-call-library applies to the cpu target, but the target is cuda"
        );
        Ok(())
    }

    /// The devices on which these options run that model.
    pub fn open_devices(&self, manifest: &Manifest) -> Result<DeviceList> {
        let is_cuda = matches!(manifest.target, TargetManifest::Cuda(_));
        let size = manifest.device_count();
        ensure!(size.is_none() || self.gpu == 0, "a model for several devices takes the first GPUs that are visible");
        self.check(is_cuda)?;
        let is_on_gpus = is_cuda && !self.emulate;
        let open = |gpu: usize| if is_on_gpus { Device::open_gpu(gpu) } else { Ok(self.host_device()) };
        let Some(size) = size else { return Ok(DeviceList::new(vec![open(self.gpu)?])) };

        let visible = is_on_gpus.then(visible_count).transpose()?;
        let open_if_visible = |gpu: usize| match visible {
            Some(visible) if gpu >= visible => Err(MachineLacks(format!(
                "the model is for {size} devices, but the driver shows {visible} here; use more GPUs, {OR_EMULATE}"
            ))
            .into()),
            _ => open(gpu),
        };
        let Some(world) = &self.collectives.world else {
            return (0..size).map(open_if_visible).collect::<Result<_>>().map(DeviceList::new);
        };
        ensure!(world.size == size, "the model is for {size} devices, but MPI started {} processes", world.size);
        // A launcher may show each process only its own GPU.
        let gpu = if visible == Some(1) { 0 } else { world.node_rank };
        Ok(DeviceList::with_one_local(open_if_visible(gpu)?, world.rank, size))
    }

    fn host_device(&self) -> Device {
        Device::host(match &self.host_allocator {
            Some(allocator) => allocator.clone(),
            None if self.emulate => Arc::new(PoisoningAllocator),
            None => Arc::new(HostAllocator),
        })
    }
}
