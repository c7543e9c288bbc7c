//! Cuts the tiled weights of an artifact's entries, and lays their shards out in a file for each device.

use crate::array::Array;
use crate::artifact::{BoundShard, BoundShards, Entry, Parameter, SHARD_ALIGNMENT, Tiling};
use crate::runtime::Sharding;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A bound weight that a routine takes as a parameter.
pub struct TiledWeight {
    pub name: String,
    pub array: Array,
    pub tiling: Tiling,
}

/// `weights` has those of each entry, which is told where they lie. Gives the files, or only that of one device.
pub fn store<'a>(
    entries: &mut [Entry],
    weights: &'a [Vec<TiledWeight>],
    model: &str,
    only_device: Option<usize>,
) -> BTreeMap<String, Vec<u8>> {
    let devices = entries[0].device_count();
    let file_name = |device: usize| format!("{model}.shards.{device}.bin");
    // Entries that tile a weight alike share its shards.
    let (mut offsets, mut file_bytes) = (FxHashMap::default(), file_name(devices).len() as u64 + 1);
    let mut place = |TiledWeight { name, array, tiling }: &'a TiledWeight| {
        let shape = tiling.tile_shape(array.shape());
        let offset = *offsets.entry((array, tiling)).or_insert_with(|| {
            let offset = file_bytes.next_multiple_of(SHARD_ALIGNMENT);
            file_bytes = offset + shape.byte_size() as u64;
            offset
        });
        BoundShard { parameter: Parameter { name: name.clone(), shape }, tiling: tiling.clone(), offset }
    };
    let placed = Vec::from_iter(weights.iter().map(|own| Vec::from_iter(own.iter().map(&mut place))));
    if offsets.is_empty() {
        return BTreeMap::new();
    }

    let owners = first_with_same_tiles(offsets.keys().map(|&(_, tiling)| tiling), devices);
    let files = Vec::from_iter(owners.iter().copied().map(file_name));
    for (entry, weights) in entries.iter_mut().zip(placed).filter(|(_, weights)| !weights.is_empty()) {
        entry.bound_shards = Some(BoundShards { files: files.clone(), file_bytes, weights });
    }
    let fill = |device: usize| {
        let (name, mut bytes) = (file_name(device), vec![0; file_bytes as usize]);
        bytes[..name.len()].copy_from_slice(name.as_bytes());
        for (&(array, tiling), &offset) in &offsets {
            let shard = Sharding::tiled(tiling.tile_shape(array.shape()), tiling.clone()).shard_of(array, device);
            bytes[offset as usize..][..shard.len()].copy_from_slice(&shard);
        }
        (name, bytes)
    };
    let is_wanted = |&device: &usize| owners[only_device.unwrap_or(device)] == device;
    (0..devices).filter(is_wanted).map(fill).collect()
}

/// For each device, the first that holds the same tile of each tiling.
fn first_with_same_tiles<'a>(tilings: impl Iterator<Item = &'a Tiling>, devices: usize) -> Vec<usize> {
    let mut tiles = vec![Vec::new(); devices];
    for tiling in tilings {
        tiling.holders.iter().enumerate().for_each(|(place, &device)| tiles[device].push(place / tiling.copies()));
    }
    let mut first = FxHashMap::default();
    tiles.iter().enumerate().map(|(device, tiles)| *first.entry(tiles).or_insert(device)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{ArrayShape, ElementType};
    use crate::artifact::{Devices, Signature};

    #[test]
    fn one_device_gets_the_file_of_the_first_with_its_tile_and_padding_is_zeros() {
        let devices: Devices = serde_json::from_str(r#"{"replicas": 1, "partitions": 4}"#).unwrap();
        let signature = Signature { parameters: Vec::new(), results: Vec::new() };
        let mut entries = [Entry { devices: Some(devices), ..signature.into() }];
        let array = Array::from_bytes(ArrayShape::new(ElementType::U8, [5]), vec![1, 2, 3, 4, 5]);
        let tiling = Tiling::new(vec![2], vec![2, 0, 3, 1]).for_sizes(&[5]);
        let files = store(&mut entries, &[vec![TiledWeight { name: "w".into(), array, tiling }]], "m", Some(3));
        assert_eq!(Vec::from_iter(files.keys()), ["m.shards.1.bin"]);
        assert_eq!(files["m.shards.1.bin"][64..], [4, 5, 0]);
        let names = [0, 1, 0, 1].map(|first| format!("m.shards.{first}.bin"));
        assert_eq!(entries[0].bound_shards.as_ref().unwrap().files, names);
    }
}
