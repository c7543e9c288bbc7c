//! A GPU's allocator, which keeps freed blocks for later requests of the same size.
//!
//! This saves calls of the driver. It also gives a loop of executions the same addresses again and again, so that their
//! CUDA graphs can be replayed.

use super::context::Context;
use super::launch_lock;
use super::status::{Status, warn_of};
use crate::runtime::device::allocator::{Allocation, Allocator};
use anyhow::Result;
use cudarc::driver::result as cu;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// The limits of the cache. Both are guesses: enough for the results of a small model's step, and little of a GPU.
const MOST_CACHED_BLOCKS: usize = 32;
const MOST_CACHED_BYTES: usize = 256 << 20;

static RELEASES: AtomicU64 = AtomicU64::new(0);

/// How often memory has gone back to the driver. A graph may be tied to the allocations that it was recorded on, even
/// where later ones have the same addresses.
pub fn releases() -> u64 {
    RELEASES.load(Ordering::SeqCst)
}

/// Its memory has undefined contents. Clones use the same cache.
#[derive(Clone, Debug)]
pub struct CachingAllocator(Arc<Cache>);

#[derive(Debug)]
struct Cache {
    /// The first is the next to go back to the driver.
    free: Mutex<Vec<Block>>,
    context: Arc<Context>,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    address: u64,
    bytes: usize,
}

/// Goes to the cache when it is dropped.
struct BlockInUse {
    block: Block,
    cache: Arc<Cache>,
}

impl CachingAllocator {
    pub fn new(context: Arc<Context>) -> Self {
        Self(Arc::new(Cache { free: Mutex::default(), context }))
    }
}

// SAFETY: a block is either in the cache or in one allocation, and the driver aligns it to 256 bytes.
unsafe impl Allocator for CachingAllocator {
    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        // The driver refuses a size of 0.
        let block = self.0.take(bytes.max(1))?;
        Ok(Allocation::new(block.address, BlockInUse { block, cache: self.0.clone() }))
    }
}

impl Cache {
    fn take(&self, bytes: usize) -> Result<Block> {
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(position) = free.iter().rposition(|block| block.bytes == bytes) {
            return Ok(free.remove(position));
        }
        self.context.enter()?;
        let _shared = launch_lock::shared();
        // SAFETY: the memory is only ever seen as bytes.
        let address = unsafe { cu::malloc_sync(bytes) }.to(format_args!("allocate {bytes} bytes on the GPU"))?;
        Ok(Block { address, bytes })
    }

    /// # Safety
    /// `take` gave the block, and it is in no use, now or later.
    unsafe fn release(&self, block: Block) {
        RELEASES.fetch_add(1, Ordering::SeqCst);
        let _shared = launch_lock::shared();
        // SAFETY: the caller's promise.
        let free = |()| unsafe { cu::free_sync(block.address) }.to("free memory on the GPU");
        warn_of(self.context.enter().and_then(free));
    }
}

impl Drop for BlockInUse {
    fn drop(&mut self) {
        let mut free = self.cache.free.lock().unwrap_or_else(PoisonError::into_inner);
        // A block that can never fit goes first, so that it does not push the others out.
        let position = if self.block.bytes > MOST_CACHED_BYTES { 0 } else { free.len() };
        free.insert(position, self.block);
        while free.len() > MOST_CACHED_BLOCKS || free.iter().map(|block| block.bytes).sum::<usize>() > MOST_CACHED_BYTES
        {
            // SAFETY: what is in the cache is in no use.
            unsafe { self.cache.release(free.remove(0)) };
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for block in std::mem::take(self.free.get_mut().unwrap_or_else(PoisonError::into_inner)) {
            // SAFETY: what is in the cache is in no use.
            unsafe { self.release(block) };
        }
    }
}
