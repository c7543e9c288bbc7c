//! Memory and arrays, with no model loaded.

use super::{GuardPages, array, host_ranks, shape, upload};
use crate::artifact::Tiling;
use crate::error::ErrorKind;
use crate::runtime::POISON;
use crate::runtime::cuda::emulator::PoisoningAllocator;
use crate::runtime::device::{Allocator, Device, DeviceList, HostAllocator};
use crate::runtime::sharding::Sharding;
use std::sync::Arc;

#[test]
fn only_the_checking_allocators_poison_fresh_memory() {
    let allocators: [(Arc<dyn Allocator>, u8); 4] = [
        (Arc::new(HostAllocator), 0),
        (Arc::new(PoisoningAllocator), POISON),
        (Arc::new(GuardPages::AtStart), POISON),
        (Arc::new(GuardPages::AtEnd), POISON),
    ];
    for (allocator, byte) in allocators {
        let device = Device::host(allocator);
        // The second may get the memory that the first has written.
        for _ in 0..2 {
            let memory = device.allocate(100).unwrap();
            // SAFETY: nothing else has the memory.
            unsafe {
                assert_eq!(memory.download().unwrap(), [byte; 100]);
                memory.upload(&[7; 100]).unwrap();
            }
        }
    }
}

#[test]
fn host_memory_is_aligned_and_running_out_of_it_is_an_error() {
    for bytes in [0, 1, 1000, 1 << 20] {
        assert_eq!(HostAllocator.allocate(bytes).unwrap().address() % 256, 0);
    }
    for bytes in [1 << 62, usize::MAX] {
        assert!(HostAllocator.allocate(bytes).is_err_and(|error| ErrorKind::of(&error) == ErrorKind::Unavailable));
    }
}

#[test]
fn each_rank_gets_its_shard() {
    let matrix = array(&[2, 2], &[1, 2, 3, 4]);
    let swapped_columns = Sharding::tiled(shape(&[2, 1]), Tiling::new(vec![1, 2], vec![1, 0]));
    let cases: [(Sharding, [&[u8]; 2]); 3] = [
        (swapped_columns, [&[2, 4], &[1, 3]]),
        (Sharding::stacked(shape(&[2]), 2), [&[1, 2], &[3, 4]]),
        (Sharding::replicated(shape(&[2, 2])), [&[1, 2, 3, 4], &[1, 2, 3, 4]]),
    ];
    for (sharding, expected) in cases {
        let on_devices = upload(&matrix, sharding, &host_ranks(2)).unwrap();
        // SAFETY: nothing writes the shards.
        let shards = on_devices.shards().unwrap().into_iter().map(|shard| unsafe { shard.download() }.unwrap());
        assert_eq!(Vec::from_iter(shards), expected);
        assert_eq!(on_devices.download().unwrap(), matrix);
    }
}

#[test]
fn uneven_tiles_are_padded_with_zeros() {
    let check = |dims: &[i64], tiles: &[i64], expected: [&[u8]; 4]| {
        let whole = array(dims, &Vec::from_iter(1..=dims.iter().product::<i64>() as u8));
        let tiling = Tiling::new(tiles.to_vec(), vec![0, 1, 2, 3]).for_sizes(dims);
        let sharding = Sharding::tiled(tiling.tile_shape(whole.shape()), tiling);
        let on_devices = upload(&whole, sharding, &host_ranks(4)).unwrap();
        // SAFETY: nothing writes the shards.
        let shards = on_devices.shards().unwrap().into_iter().map(|shard| unsafe { shard.download() }.unwrap());
        assert_eq!(Vec::from_iter(shards), expected);
        assert_eq!(on_devices.download().unwrap(), whole);
    };
    check(&[5], &[4], [&[1, 2], &[3, 4], &[5, 0], &[0, 0]]);
    check(&[3, 3], &[2, 2], [&[1, 2, 4, 5], &[3, 0, 6, 0], &[7, 8, 0, 0], &[9, 0, 0, 0]]);
    // A tile is as wide as the array, although that dimension is cut.
    check(&[3, 1], &[2, 2], [&[1, 2], &[0, 0], &[3, 0], &[0, 0]]);
}

#[test]
fn a_sharding_must_suit_the_array_and_the_devices() {
    let pair = array(&[2], &[1, 2]);
    let refusal = |sharding, ranks| upload(&pair, sharding, &host_ranks(ranks)).err().unwrap().to_string();
    assert_eq!(refusal(Sharding::replicated(shape(&[3])), 1), "a sharding of u8[3] cannot take u8[2]");
    for sharding in [Sharding::stacked(shape(&[]), 2), Sharding::tiled(shape(&[1]), Tiling::new(vec![2], vec![0, 1]))] {
        assert_eq!(refusal(sharding, 4), "the sharding of u8[2] is not for 4 devices");
    }
}

#[test]
fn an_array_that_is_partly_in_other_processes_cannot_be_downloaded_alone() {
    let devices = DeviceList::with_one_local(Device::host(Arc::new(HostAllocator)), 1, 2);
    let on_devices = upload(&array(&[2], &[1, 2]), Sharding::stacked(shape(&[]), 2), &devices).unwrap();
    assert_eq!(on_devices.download_shards().unwrap(), [[2]]);
    assert_eq!(on_devices.download().unwrap_err().to_string(), "other processes hold shards of the array");
}
