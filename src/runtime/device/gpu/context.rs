//! Starting the CUDA driver, and a GPU's context.

use super::launch_lock;
use super::status::{Status, describe, warn_of};
use crate::error::MachineLacks;
use anyhow::{Result, bail};
use cudarc::driver::result as cu;
use cudarc::driver::sys::{self, CUdevice_attribute};

/// Ends the message of each error that the emulator avoids.
pub const OR_EMULATE: &str = "or run the kernels on the CPU with --emulate";

/// Fails unless the driver loads and shows a GPU.
fn start_driver() -> Result<()> {
    // SAFETY: this only loads the driver's library. Without it, every other function of cudarc panics.
    if !unsafe { sys::is_culib_present() } {
        bail!(MachineLacks(format!(
            "no CUDA driver: libcuda.so.1 cannot be loaded; install NVIDIA's driver 580 or later, {OR_EMULATE}"
        )));
    }
    cu::init().and_then(|()| cu::device::get(0)).map_err(|error| {
        let status = describe(error);
        MachineLacks(format!("no usable GPU: {status}; check nvidia-smi and CUDA_VISIBLE_DEVICES, {OR_EMULATE}"))
    })?;
    Ok(())
}

/// How many GPUs the driver shows to this process.
pub fn visible_count() -> Result<usize> {
    start_driver()?;
    Ok(cu::device::get_count().to("count the GPUs")? as usize)
}

/// The primary context of a GPU, which is the one that CUDA's runtime API uses too.
#[derive(Debug)]
pub struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
}

// SAFETY: a context may be made current on any thread.
unsafe impl Send for Context {}
// SAFETY: and on several at once.
unsafe impl Sync for Context {}

impl Context {
    /// Of the GPU of that number among those that are visible.
    pub fn open(ordinal: usize) -> Result<Self> {
        start_driver()?;
        let device = cu::device::get(ordinal.try_into().unwrap_or(i32::MAX))
            .map_err(|error| MachineLacks(format!("no GPU {ordinal}: {}", describe(error))))?;
        let _shared = launch_lock::shared();
        // SAFETY: the driver gave this device.
        Ok(Self { device, handle: unsafe { cu::primary_ctx::retain(device) }.to("open the GPU")? })
    }

    /// The driver keeps a current context for each thread, and other code in the process may change it.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { cu::ctx::set_current(self.handle) }.to("select the GPU")
    }

    pub fn name(&self) -> Result<String> {
        cu::device::get_name(self.device).to("query the GPU")
    }

    pub fn capability(&self) -> Result<u32> {
        // SAFETY: the driver gave this device.
        let ask = |attribute| unsafe { cu::device::get_attribute(self.device, attribute) }.to("query the GPU");
        let major = ask(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = ask(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok((major * 10 + minor) as u32)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _shared = launch_lock::shared();
        // SAFETY: this undoes the retain in `open`.
        warn_of(unsafe { cu::primary_ctx::release(self.device) }.to("close the GPU"));
    }
}
