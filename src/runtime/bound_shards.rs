//! Puts each local device's shards of the bound weights in its memory.

use super::device::{DeviceList, Memory};
use crate::artifact::{Artifact, BoundShard, Entry};
use anyhow::{Context, Result};
use std::collections::BTreeMap;

/// For each entry and each of its tiled weights, the shard on each local device. Entries share what they can.
pub fn upload(artifact: &Artifact, devices: &DeviceList) -> Result<Vec<Vec<Vec<Memory>>>> {
    let entries = &artifact.manifest.entries;
    let weights = |entry| Entry::bound_weights(entry).iter();
    let place = |weight: &BoundShard| (weight.offset as usize, weight.parameter.shape.byte_size());
    let mut places = Vec::from_iter(entries.iter().flat_map(weights).map(place));
    places.sort_unstable();
    places.dedup();
    let memory = devices.allocate(&Vec::from_iter(places.iter().map(|&(_, bytes)| bytes)))?;
    let memory = BTreeMap::from_iter(places.into_iter().zip(memory));
    for (&(offset, bytes), shards) in &memory {
        for (rank, shard) in devices.local_ranks().zip(shards) {
            let file = &artifact.manifest.shard_files()[rank];
            let contents = artifact.file(file)?.get(offset..offset + bytes);
            let contents = contents.with_context(|| format!("{file} is cut short; compile the module again"))?;
            // SAFETY: the memory is fresh.
            unsafe { shard.upload(contents) }?;
        }
    }
    Ok(entries.iter().map(|entry| weights(entry).map(|weight| memory[&place(weight)].clone()).collect()).collect())
}
