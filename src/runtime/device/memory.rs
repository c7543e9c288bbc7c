//! A shared handle on the bytes of one array on one device.

use super::Device;
use super::allocator::Allocation;
use anyhow::Result;
use std::ops::Range;
use std::sync::Arc;

/// The bytes last as long as any clone of the handle.
#[derive(Clone)]
pub struct Memory(Arc<Region>);

struct Region {
    /// Other regions may lie in it too.
    allocation: Arc<Allocation>,
    range: Range<usize>,
    device: Device,
}

impl Memory {
    /// `range` lies within the allocation, and overlaps that of no other `Memory`.
    pub(super) fn new(device: Device, allocation: Arc<Allocation>, range: Range<usize>) -> Self {
        Self(Arc::new(Region { allocation, range, device }))
    }

    pub fn address(&self) -> u64 {
        self.0.allocation.address() + self.0.range.start as u64
    }

    /// Whether this is the only handle on these bytes.
    pub fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }

    /// # Safety
    /// Nothing else uses these bytes meanwhile.
    pub unsafe fn upload(&self, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.0.range.len());
        // SAFETY: the caller's promise, and the bytes fit.
        unsafe { self.0.device.upload(self.address(), bytes) }
    }

    /// # Safety
    /// Nothing writes these bytes meanwhile.
    pub unsafe fn download(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.0.range.len()];
        // SAFETY: the caller's promise, and that is the length of the range.
        unsafe { self.0.device.download(self.address(), &mut bytes) }.map(|()| bytes)
    }
}
