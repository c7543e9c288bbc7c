//! An allocator that keeps freed blocks for later requests of the same size.
//!
//! On a GPU this saves calls of the driver. It also gives a loop of executions the same addresses again and again, so
//! that their CUDA graphs can be replayed. On the host it saves clearing the memory, and faulting its pages in.

use super::allocator::{Allocation, Allocator};
use anyhow::Result;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Copy, Debug)]
pub struct CacheLimits {
    /// A smaller block is not worth keeping.
    pub least_block_bytes: usize,
    pub most_blocks: usize,
    pub most_bytes: usize,
}

/// Its memory may hold what an earlier user left. Clones use the same cache.
#[derive(Clone)]
pub struct CachingAllocator(Arc<Cache>);

struct Cache {
    free: Mutex<FreeBlocks>,
    limits: CacheLimits,
    source: Box<dyn Allocator>,
}

#[derive(Default)]
struct FreeBlocks {
    /// The first is the next to be released.
    blocks: VecDeque<Block>,
    bytes: usize,
}

struct Block {
    allocation: Allocation,
    bytes: usize,
}

/// Goes to the cache when it is dropped.
struct BlockInUse {
    block: Option<Block>,
    cache: Arc<Cache>,
}

impl CachingAllocator {
    pub fn new(source: impl Allocator + 'static, limits: CacheLimits) -> Self {
        Self(Arc::new(Cache { free: Mutex::default(), limits, source: Box::new(source) }))
    }
}

// SAFETY: a block comes from an allocator, and is then either in the cache or in one allocation.
unsafe impl Allocator for CachingAllocator {
    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let Cache { free, limits, source } = &*self.0;
        if !(limits.least_block_bytes..=limits.most_bytes).contains(&bytes) {
            return source.allocate(bytes);
        }
        let cached = free.lock().unwrap_or_else(PoisonError::into_inner).take(bytes);
        let allocation = cached.map_or_else(|| source.allocate(bytes), Ok)?;
        let (address, block) = (allocation.address(), Some(Block { allocation, bytes }));
        Ok(Allocation::new(address, BlockInUse { block, cache: self.0.clone() }))
    }
}

impl FreeBlocks {
    /// The last to be freed is the likeliest to be in a processor's cache.
    fn take(&mut self, bytes: usize) -> Option<Allocation> {
        let position = self.blocks.iter().rposition(|block| block.bytes == bytes)?;
        self.bytes -= bytes;
        self.blocks.remove(position).map(|block| block.allocation)
    }

    fn put(&mut self, block: Block, limits: &CacheLimits) {
        self.bytes += block.bytes;
        self.blocks.push_back(block);
        while self.blocks.len() > limits.most_blocks || self.bytes > limits.most_bytes {
            self.bytes -= self.blocks.pop_front().expect("a block, since a limit is passed").bytes;
        }
    }
}

impl Drop for BlockInUse {
    fn drop(&mut self) {
        let block = self.block.take().expect("it is dropped once");
        self.cache.free.lock().unwrap_or_else(PoisonError::into_inner).put(block, &self.cache.limits);
    }
}

impl fmt::Debug for CachingAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachingAllocator").field(&self.0.source).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::device::HostAllocator;

    #[test]
    fn freed_blocks_are_given_again_and_the_oldest_are_released() {
        let limits = CacheLimits { least_block_bytes: 100, most_blocks: 3, most_bytes: 1000 };
        let cache = CachingAllocator::new(HostAllocator, limits);
        let use_once = |bytes| cache.allocate(bytes).unwrap().address();
        let kept = || Vec::from_iter(cache.0.free.lock().unwrap().blocks.iter().map(|block| block.bytes));
        let first = use_once(200);
        let (again, other) = (cache.allocate(200).unwrap(), cache.allocate(200).unwrap());
        assert!(again.address() == first && other.address() != first);
        drop((again, other));
        for (bytes, expected) in [
            (99, &[200, 200][..]),
            (1001, &[200, 200]),
            (100, &[200, 200, 100]),
            (150, &[200, 100, 150]),
            (800, &[150, 800]),
        ] {
            use_once(bytes);
            assert_eq!(kept(), expected);
        }
    }
}
