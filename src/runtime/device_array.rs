//! An array that stays on the devices between calls.

use super::device::{DeviceList, Memory};
use super::sharding::Sharding;
use crate::array::Array;
use anyhow::{Context, Result, ensure};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// It belongs to no model: any that is loaded on the same devices, with a parameter of the same sharding, can take it.
///
/// Its bytes never change: a call overwrites them only after it has taken the one handle that there is on them.
pub struct DeviceArray {
    pub sharding: Arc<Sharding>,
    pub devices: DeviceList,
    /// One on each local device, until the array is donated.
    shards: Mutex<Option<Vec<Memory>>>,
}

impl DeviceArray {
    /// Copies arrays to the devices, each divided by its sharding. It takes several so that a GPU can pack small ones.
    pub fn upload<'a>(
        arrays: impl IntoIterator<Item = (&'a Array, &'a Arc<Sharding>)>,
        devices: &DeviceList,
    ) -> Result<Vec<Self>> {
        let arrays = Vec::from_iter(arrays);
        arrays.iter().try_for_each(|(array, sharding)| sharding.check(array, devices.size()))?;
        let sizes = Vec::from_iter(arrays.iter().map(|(_, sharding)| sharding.shard.buffer_size()));
        let fill = |((array, sharding), shards): ((&Array, &Arc<Sharding>), Vec<Memory>)| {
            // SAFETY: the memory is fresh.
            unsafe { upload_shards(array, sharding, devices, &shards) }?;
            Ok(Self::from_shards(sharding.clone(), devices.clone(), shards))
        };
        arrays.into_iter().zip(devices.allocate(&sizes)?).map(fill).collect()
    }

    /// Nothing may write the shards from now on.
    pub fn from_shards(sharding: Arc<Sharding>, devices: DeviceList, shards: Vec<Memory>) -> Self {
        Self { sharding, devices, shards: Mutex::new(Some(shards)) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Vec<Memory>>> {
        self.shards.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn shards(&self) -> Result<Vec<Memory>> {
        self.lock().clone().context("the buffer was donated to an earlier call")
    }

    /// Drops its handles on the shards, so that a call may overwrite them.
    pub(super) fn donate(&self) {
        self.lock().take();
    }

    pub fn is_donated(&self) -> bool {
        self.lock().is_none()
    }

    /// The buffer of each local rank. It is empty where an earlier rank holds the same shard.
    pub(super) fn download_shards(&self) -> Result<Vec<Vec<u8>>> {
        let download = |(rank, shard): (usize, Memory)| {
            // SAFETY: no call writes memory while this holds a handle on it.
            if self.sharding.is_first_holder(rank) { unsafe { shard.download() } } else { Ok(Vec::new()) }
        };
        self.devices.local_ranks().zip(self.shards()?).map(download).collect()
    }

    /// For an array whose devices are all in this process.
    pub fn download(&self) -> Result<Array> {
        ensure!(self.devices.local().len() == self.devices.size(), "other processes hold shards of the array");
        self.sharding.assemble(self.download_shards()?)
    }
}

/// Writes each local rank's shard of `array` to its memory.
///
/// # Safety
/// Nothing else uses that memory meanwhile.
pub unsafe fn upload_shards(array: &Array, sharding: &Sharding, devices: &DeviceList, shards: &[Memory]) -> Result<()> {
    // SAFETY: the caller's promise.
    let upload = |(rank, shard): (usize, &Memory)| unsafe { shard.upload(&sharding.shard_of(array, rank)) };
    devices.local_ranks().zip(shards).try_for_each(upload)
}
