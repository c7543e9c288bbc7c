//! A GPU's allocator.

use super::context::Context;
use super::launch_lock;
use super::status::{Status, warn_of};
use crate::runtime::device::allocator::{Allocation, Allocator};
use crate::runtime::device::{CacheLimits, CachingAllocator};
use anyhow::Result;
use cudarc::driver::result as cu;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Guesses: enough for the results of a small model's step, and little of a GPU.
const LIMITS: CacheLimits = CacheLimits { least_block_bytes: 0, most_blocks: 32, most_bytes: 256 << 20 };

static RELEASES: AtomicU64 = AtomicU64::new(0);

/// How often memory has gone back to the driver. A graph may be tied to the allocations that it was recorded on, even
/// where later ones have the same addresses.
pub fn releases() -> u64 {
    RELEASES.load(Ordering::SeqCst)
}

/// Its memory has undefined contents.
pub fn allocator_in(context: Arc<Context>) -> CachingAllocator {
    CachingAllocator::new(DriverAllocator(context), LIMITS)
}

#[derive(Debug)]
struct DriverAllocator(Arc<Context>);

/// Goes back to the driver when it is dropped.
struct Block {
    address: u64,
    context: Arc<Context>,
}

// SAFETY: each block is fresh from the driver, which aligns it to 256 bytes.
unsafe impl Allocator for DriverAllocator {
    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        // The driver refuses a size of 0.
        let bytes = bytes.max(1);
        self.0.enter()?;
        let _shared = launch_lock::shared();
        // SAFETY: the memory is only ever seen as bytes.
        let address = unsafe { cu::malloc_sync(bytes) }.to(format_args!("allocate {bytes} bytes on the GPU"))?;
        Ok(Allocation::new(address, Block { address, context: self.0.clone() }))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        RELEASES.fetch_add(1, Ordering::SeqCst);
        let _shared = launch_lock::shared();
        // SAFETY: the driver gave the block, and the allocation that owned it is gone.
        let free = |()| unsafe { cu::free_sync(self.address) }.to("free memory on the GPU");
        warn_of(self.context.enter().and_then(free));
    }
}
