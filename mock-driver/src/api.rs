//! How a function of the driver is defined, and how a test makes one fail.

use cudarc::driver::sys::CUresult;
use std::env;
use std::sync::atomic::{AtomicBool, Ordering};

pub type Result<T = ()> = std::result::Result<T, CUresult>;

/// Where a caller wants a value. Null is refused.
pub type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

pub fn give<T>(place: Out<T>, value: T) -> Result {
    place.ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?.write(value);
    Ok(())
}

pub fn require(holds: bool, status: CUresult) -> Result {
    if holds { Ok(()) } else { Err(status) }
}

pub fn valid(holds: bool) -> Result {
    require(holds, CUresult::CUDA_ERROR_INVALID_VALUE)
}

/// The status that `MOCK_FAIL` gives this call, or 0.
pub fn planned_status(function: &str) -> u32 {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let plan = env::var("MOCK_FAIL").unwrap_or_default();
    match plan.split_once('=') {
        Some((name, status)) if name == function && !HAS_FAILED.swap(true, Ordering::SeqCst) => {
            status.parse().expect("a status in MOCK_FAIL")
        }
        _ => 0,
    }
}

/// The body may be `unsafe` for what `cuda.h` asks of the caller. A function that is marked `fails_afterwards` has its
/// effect even when it is planned to fail, as one does that waits.
macro_rules! export {
    ($($(#[$when:ident])? fn $name:ident($($parameter:ident: $ty:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $ty),*) -> u32 {
            let planned = $crate::api::planned_status(stringify!($name));
            let body = || -> $crate::api::Result { $body };
            let runs = planned == 0 || stringify!($($when)?) == "fails_afterwards";
            let status = runs.then(body).and_then(std::result::Result::err).map_or(0, |status| status as u32);
            if planned == 0 { status } else { planned }
        }
    )*};
}
pub(crate) use export;
