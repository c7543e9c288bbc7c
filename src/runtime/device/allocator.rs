//! Where a device gets its memory, and the allocator for the host.

use crate::error::MachineLacks;
use anyhow::Result;
use std::alloc::{Layout, alloc_zeroed};
use std::fmt;
use std::ptr::{self, NonNull};

/// What `cuMemAlloc` guarantees. The host and packed arrays use it too, so that every array is aligned alike.
pub const ALIGNMENT: usize = 256;

/// Gives memory of one device. Tests put their own in place of the host's.
///
/// # Safety
/// An allocation has the bytes that were asked for, and nothing else uses them until it is dropped. It is aligned as
/// the models that use it need; 256 bytes suit all. Host memory is initialised, since Rust reads bytes that no kernel
/// writes, such as the padding of a dynamic array.
pub unsafe trait Allocator: fmt::Debug + Send + Sync {
    /// `bytes` may be 0. The address is never 0.
    fn allocate(&self, bytes: usize) -> Result<Allocation>;
}

/// A block of device memory, which is freed when this is dropped.
pub struct Allocation {
    address: u64,
    _owner: Box<dyn Send + Sync>,
}

impl Allocation {
    /// Dropping `owner` frees the block.
    pub fn new(address: u64, owner: impl Send + Sync + 'static) -> Self {
        Self { address, _owner: Box::new(owner) }
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

/// An address in host memory, as a pointer.
pub fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Zeroed host memory, from `calloc`. A large block is mapped lazily, so its zeros cost no pass over it.
#[derive(Debug)]
pub struct HostAllocator;

// SAFETY: the memory is fresh and zeroed, and the aligned range lies within it.
unsafe impl Allocator for HostAllocator {
    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let exhausted = || MachineLacks(format!("out of memory: cannot allocate {bytes} bytes"));
        // The address is aligned here because Rust, asked for a large alignment, does not call `calloc` but writes the
        // zeros itself.
        let layout = Layout::array::<u8>(bytes.saturating_add(ALIGNMENT)).map_err(|_| exhausted())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(exhausted)?.as_ptr();
        // SAFETY: the global allocator gave this many bytes, with the alignment of `u8`.
        let owner = unsafe { Vec::from_raw_parts(start, 0, layout.size()) };
        Ok(Allocation::new(start.expose_provenance().next_multiple_of(ALIGNMENT) as u64, owner))
    }
}
