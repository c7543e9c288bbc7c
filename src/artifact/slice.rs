//! The memory that the host program names: spaces, and slices of them.

use serde::{Deserialize, Serialize};

/// The alignment that CUDA kernels may assume for the start of every [`Space`].
pub const CUDA_ALIGNMENT: u32 = 16;

/// A block of memory that exists for a whole call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    /// Never written, unless the caller passes the same pointer for the result that aliases it.
    Parameter(usize),
    Result(usize),
    Constants,
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    pub space: Space,
    pub offset: u64,
    pub bytes: u64,
}

impl Slice {
    /// Whether they share a byte of one space.
    pub fn overlaps(self, other: Self) -> bool {
        self.space == other.space && self.offset < other.offset + other.bytes && other.offset < self.offset + self.bytes
    }
}
