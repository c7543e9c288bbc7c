//! Turns the CUDA driver's statuses into errors.

use crate::error::MachineLacks;
use anyhow::{Result, anyhow};
use cudarc::driver::result::DriverError;
use cudarc::driver::sys::CUresult;

/// The driver's name for a status, and its explanation.
pub fn describe(error: DriverError) -> String {
    let explanation = error.error_string().map(|text| format!(" ({})", text.to_string_lossy()));
    format!("{:?}{}", error.0, explanation.unwrap_or_default())
}

/// A kernel has failed. The driver then gives the same status for all that is asked of its context.
#[derive(Debug)]
struct KernelFault(String);

impl std::fmt::Display for KernelFault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for KernelFault {}

/// For a failure while cleaning up, which has no caller to go to. Whoever waited for a kernel has heard of its fault.
pub fn warn_of(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::log!(if error.is::<KernelFault>() { log::Level::Debug } else { log::Level::Warn }, "{error:#}");
    }
}

pub trait Status<T> {
    /// Reports a failure as "cannot `action`".
    fn to(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T> Status<T> for Result<T, DriverError> {
    fn to(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let message = format!("cannot {action}: {}", describe(error));
            let fix = match error.0 {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => "free some of the GPU's memory, or use a larger GPU",
                CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE => "wait for the process that holds the GPU, or use another",
                CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND => {
                    "install NVIDIA's driver 580 or later in full"
                }
                CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
                | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
                | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
                | CUresult::CUDA_ERROR_LAUNCH_FAILED
                | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT => return KernelFault(message).into(),
                _ => return anyhow!(message),
            };
            MachineLacks(format!("{message}; {fix}")).into()
        })
    }
}
