//! The emulator's device memory.

use crate::runtime::POISON;
use crate::runtime::device::{Allocation, Allocator, HostAllocator, pointer};
use anyhow::Result;

/// Host memory that starts as [`POISON`]. A GPU's fresh memory is undefined, so a kernel must not get away with reading
/// it.
#[derive(Debug)]
pub struct PoisoningAllocator;

// SAFETY: the allocations are those of `HostAllocator`.
unsafe impl Allocator for PoisoningAllocator {
    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let allocation = HostAllocator.allocate(bytes)?;
        // SAFETY: that many bytes were just allocated there.
        unsafe { pointer(allocation.address()).write_bytes(POISON, bytes) };
        Ok(allocation)
    }
}
