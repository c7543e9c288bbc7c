//! The ways to compute a fusion round a contraction or an attention, among which a tuner chooses. Tuning files hold them as JSON, so
//! the names of their fields are part of that format.

use super::{cpu, cuda};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    Cpu(cpu::Choice),
    Cuda(cuda::Tiling),
    /// With `mma.sync`, in the one tiling that it has.
    CudaAttention,
    Hopper(cuda::hopper::Tiling),
    Cublas,
}

/// As a file of tuning results has it.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
