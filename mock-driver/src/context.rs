//! Statuses, GPUs and their primary contexts.

use crate::api::{Out, Result, export, give, require, valid};
use crate::driver::{CURRENT, Context, Driver, Handle, driver};
use crate::libraries::mock_objects;
use crate::report::log;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
};
use cudarc::driver::sys::CUresult::{self, *};
use std::env;
use std::ffi::{CString, c_char};
use std::sync::atomic::Ordering;

/// That of GPU 0's context. The others follow.
const FIRST_CONTEXT: Handle = 0x10;

fn gpus() -> Vec<Context> {
    let count = env::var("MOCK_GPUS").map_or(1, |count| count.parse().expect("a number in MOCK_GPUS"));
    let capabilities = env::var("MOCK_CAPABILITY").unwrap_or("80".into());
    let capabilities = capabilities.split(',').map(|it| it.parse().expect("numbers in MOCK_CAPABILITY"));
    capabilities.cycle().take(count).map(|capability| Context { capability, ..Context::default() }).collect()
}

impl Driver {
    /// Destroys all that lives in the GPU's context.
    fn reset(&mut self, device: i32) -> Result {
        let id = self.new_handle() as u64;
        let context = self.gpu(device)?;
        *context = Context { capability: context.capability, retains: context.retains, id, ..Context::default() };
        Ok(())
    }

    fn gpu_of(&mut self, context: Handle) -> Result<usize> {
        let gpu = context.wrapping_sub(FIRST_CONTEXT);
        require(self.contexts.get(gpu).is_some_and(|it| it.retains > 0), CUDA_ERROR_INVALID_CONTEXT).map(|()| gpu)
    }
}

export! {
    fn cuGetErrorName(status: CUresult, name: Out<*const c_char>) {
        give(name, CString::new(format!("{status:?}")).expect("no zero").into_raw())
    }

    fn cuGetErrorString(_status: u32, text: Out<*const c_char>) {
        give(text, c"as planned".as_ptr())
    }

    fn cuInit(flags: u32) {
        valid(flags == 0)?;
        let contexts = &mut driver().contexts;
        if contexts.is_empty() {
            *contexts = gpus();
        }
        require(!contexts.is_empty(), CUDA_ERROR_NO_DEVICE)
    }

    fn cuDeviceGetCount(count: Out<i32>) {
        let mut driver = driver();
        driver.gpu(0)?;
        give(count, driver.contexts.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        driver().gpu(ordinal)?;
        give(device, ordinal)
    }

    fn cuDeviceGetName(name: *mut u8, size: i32, device: i32) {
        driver().gpu(device)?;
        let text = format!("Mock GPU {device}\0");
        valid(text.len() <= size as usize)?;
        // SAFETY: the caller has room for `size` bytes.
        unsafe { name.copy_from(text.as_ptr(), text.len()) };
        Ok(())
    }

    fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) {
        let capability = driver().gpu(device)?.capability as i32;
        valid([MAJOR as u32, MINOR as u32].contains(&attribute))?;
        give(value, if attribute == MAJOR as u32 { capability / 10 } else { capability % 10 })
    }

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) {
        let mut driver = driver();
        if driver.gpu(device)?.retains == 0 {
            driver.reset(device)?;
        }
        driver.gpu(device)?.retains += 1;
        give(context, FIRST_CONTEXT + device as usize)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let mut driver = driver();
        let context = driver.gpu(device)?;
        context.retains = context.retains.checked_sub(1).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        log(format_args!("leaked {}", context.object_count() as i32 + mock_objects.load(Ordering::SeqCst)));
        driver.counts.save();
        Ok(())
    }

    fn cuDevicePrimaryCtxReset_v2(device: i32) {
        driver().reset(device)
    }

    fn cuCtxSetCurrent(context: Handle) {
        CURRENT.set((context != 0).then(|| driver().gpu_of(context)).transpose()?);
        Ok(())
    }

    fn cuCtxGetCurrent(context: Out<Handle>) {
        driver().gpu(0)?;
        give(context, CURRENT.get().map_or(0, |gpu| FIRST_CONTEXT + gpu))
    }

    fn cuCtxGetDevice(device: Out<i32>) {
        driver().current()?;
        give(device, CURRENT.get().expect("a current context") as i32)
    }

    fn cuCtxGetId(context: Handle, id: Out<u64>) {
        let mut driver = driver();
        if context == 0 {
            return give(id, driver.current()?.id);
        }
        let gpu = driver.gpu_of(context)?;
        give(id, driver.contexts[gpu].id)
    }
}
