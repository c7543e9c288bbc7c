//! What the stand-ins of libraries use, as `testdata/cuda/mock.h` declares it.

use crate::api::{export, planned_status};
use crate::driver::Handle;
use crate::stream::{Stream, Work};
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};
use std::{mem, ptr};

#[unsafe(no_mangle)]
pub static mock_objects: AtomicI32 = AtomicI32::new(0);

#[unsafe(no_mangle)]
static mock_on_synchronizing_call: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// At the start of a call that may wait for all of a real GPU's work. The driver must not be locked.
pub fn announce(function: &CStr) {
    let hook = mock_on_synchronizing_call.load(Ordering::SeqCst);
    // SAFETY: it is null, or a function of the type that mock.h gives.
    if let Some(hook) = unsafe { mem::transmute::<*mut c_void, Option<extern "C" fn(*const c_char)>>(hook) } {
        hook(function.as_ptr());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn planned_failure(function: *const c_char) -> u32 {
    // SAFETY: the caller gives its own name.
    planned_status(&unsafe { CStr::from_ptr(function) }.to_string_lossy())
}

export! {
    fn mock_enqueue(stream: Handle, run: extern "C" fn(*const u128), arguments: *const u8, bytes: usize) {
        // Aligned as malloc's memory is.
        let mut copy = vec![0_u128; bytes.div_ceil(size_of::<u128>())];
        // SAFETY: the caller has that many bytes, and the copy has room for them.
        unsafe { arguments.copy_to(copy.as_mut_ptr().cast(), bytes) };
        Stream::find(stream)?.enqueue(Work::new("a library's work".into(), &[], move || {
            run(copy.as_ptr());
            Ok(())
        }))
    }
}
