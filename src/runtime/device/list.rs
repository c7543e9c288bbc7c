//! The devices that a model runs on, or that an array lies on.

use super::{Device, Memory};
use anyhow::Result;
use std::ops::Range;
use std::sync::Arc;

/// A device for each rank. Only those of this process, the *local* ones, have handles. It is cheap to clone.
///
/// Ranks on the CPU all have the same device, host memory.
#[derive(Clone, PartialEq)]
pub struct DeviceList {
    local: Arc<[Device]>,
    first_local_rank: usize,
    size: usize,
}

impl DeviceList {
    /// All ranks are in this process, and rank `n` has `devices[n]`.
    pub fn new(devices: Vec<Device>) -> Self {
        Self { size: devices.len(), local: devices.into(), first_local_rank: 0 }
    }

    /// This process has one of `size` ranks, as under MPI.
    pub fn with_one_local(device: Device, rank: usize, size: usize) -> Self {
        Self { local: [device].into(), first_local_rank: rank, size }
    }

    /// The number of ranks, in all processes.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn local(&self) -> &[Device] {
        &self.local
    }

    pub fn local_ranks(&self) -> Range<usize> {
        self.first_local_rank..self.first_local_rank + self.local.len()
    }

    /// For each size, memory of that size on each local device.
    pub fn allocate(&self, sizes: &[usize]) -> Result<Vec<Vec<Memory>>> {
        let mut arrays = vec![Vec::new(); sizes.len()];
        for device in self.local() {
            arrays.iter_mut().zip(device.allocate_all(sizes)?).for_each(|(shards, shard)| shards.push(shard));
        }
        Ok(arrays)
    }
}
