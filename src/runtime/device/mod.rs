//! Devices, which own the memory that compiled code addresses. Nothing here knows of models.

mod allocator;
mod cache;
pub mod gpu;
mod list;
mod memory;

pub use allocator::{Allocation, Allocator, HostAllocator, pointer};
pub use cache::{CacheLimits, CachingAllocator};
pub use list::DeviceList;
pub use memory::Memory;

use allocator::ALIGNMENT;
use anyhow::Result;
use gpu::Gpu;
use std::ptr;
use std::sync::Arc;

/// On a GPU, arrays up to this size that are allocated together are packed into one allocation. A guess: a larger
/// limit saves more calls of the driver, but any array that is kept keeps the whole allocation.
const MOST_PACKED_BYTES: usize = 64 << 10;

/// A handle on host memory or on a GPU, and the allocator to use there. It is cheap to clone.
///
/// Two handles are equal if they address the same memory, whatever their allocators.
#[derive(Clone)]
pub struct Device {
    /// None for the host.
    gpu: Option<Arc<Gpu>>,
    allocator: Arc<dyn Allocator>,
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.gpu.as_ref().map(Arc::as_ptr) == other.gpu.as_ref().map(Arc::as_ptr)
    }
}

impl Device {
    /// Host memory, where CPU models and the CUDA emulator run. `allocator` must give host memory.
    pub fn host(allocator: Arc<dyn Allocator>) -> Self {
        Self { gpu: None, allocator }
    }

    /// The GPU of that number among those that are visible. Opening it again gives the same device.
    pub fn open_gpu(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::open(ordinal)?;
        Ok(Self { allocator: Arc::new(gpu.allocator.clone()), gpu: Some(gpu) })
    }

    /// None for the host.
    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.gpu.as_ref()
    }

    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        Ok(Memory::new(self.clone(), Arc::new(self.allocator.allocate(bytes)?), 0..bytes))
    }

    /// Memory of each size. On a GPU, where allocating is slow, the small ones are packed into one allocation.
    pub fn allocate_all(&self, sizes: &[usize]) -> Result<Vec<Memory>> {
        let is_packed = |bytes: usize| self.gpu.is_some() && bytes <= MOST_PACKED_BYTES;
        let padded = |bytes: usize| bytes.next_multiple_of(ALIGNMENT);
        let packed_sizes = sizes.iter().copied().filter(|&bytes| is_packed(bytes));
        let total = packed_sizes.map(padded).reduce(|total, bytes| total + bytes);
        let pack = total.map(|bytes| self.allocator.allocate(bytes)).transpose()?.map(Arc::new);
        let mut used = 0;
        let allocate = |&bytes: &usize| match &pack {
            Some(pack) if is_packed(bytes) => {
                let start = used;
                used += padded(bytes);
                Ok(Memory::new(self.clone(), pack.clone(), start..start + bytes))
            }
            _ => self.allocate(bytes),
        };
        sizes.iter().map(allocate).collect()
    }

    /// Copies to the device, and waits for the copy.
    ///
    /// # Safety
    /// That many bytes are allocated on this device at that address, and nothing else uses them meanwhile.
    pub unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                _ if bytes.is_empty() => {}
                Some(gpu) => gpu.upload(to, bytes)?,
                None => ptr::copy_nonoverlapping(bytes.as_ptr(), pointer(to), bytes.len()),
            }
        }
        Ok(())
    }

    /// Copies from the device, and waits for the copy.
    ///
    /// # Safety
    /// That many bytes are allocated on this device at that address, and nothing writes them meanwhile.
    pub unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                _ if bytes.is_empty() => {}
                Some(gpu) => gpu.download(from, bytes)?,
                None => ptr::copy_nonoverlapping(pointer(from), bytes.as_mut_ptr(), bytes.len()),
            }
        }
        Ok(())
    }
}
