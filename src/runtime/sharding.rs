//! How an array is divided among ranks: cuts it into shards, and puts shards together.

use super::buffer;
use crate::array::{Array, ArrayShape, row_major_strides};
use crate::artifact::{Entry, Tiling};
use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::sync::Arc;

// With `Eq`, two handles on one sharding are equal without a look at it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharding {
    /// The shape of the whole array.
    pub global: ArrayShape,
    /// The shape of what each rank holds.
    pub shard: ArrayShape,
    /// Without one, the shards are stacked along a new first dimension.
    tiling: Option<Tiling>,
}

/// The shardings of an entry's arrays.
#[derive(Clone)]
pub struct Shardings {
    pub parameters: Vec<Arc<Sharding>>,
    pub results: Vec<Arc<Sharding>>,
}

impl Shardings {
    pub fn of(entry: &Entry) -> Self {
        let tilings = entry.devices.as_ref().and_then(|devices| devices.tilings.as_ref());
        let sharding = |shard: &ArrayShape, tiling: Option<&Tiling>| {
            Arc::new(match (&entry.devices, tiling) {
                (None, _) => Sharding::replicated(shard.clone()),
                (Some(_), Some(tiling)) => Sharding::tiled(shard.clone(), tiling.clone()),
                (Some(devices), None) => Sharding::stacked(shard.clone(), devices.count()),
            })
        };
        let parameters = (entry.signature.parameters.iter().enumerate())
            .map(|(index, parameter)| sharding(&parameter.shape, tilings.map(|tilings| &tilings.parameters[index])));
        let results = (entry.signature.results.iter().enumerate())
            .map(|(index, result)| sharding(&result.shape, tilings.map(|tilings| &tilings.results[index])));
        Self { parameters: parameters.collect(), results: results.collect() }
    }
}

impl Sharding {
    /// Every rank holds the whole array. An array on one device has this sharding.
    pub fn replicated(shape: ArrayShape) -> Self {
        Self::tiled(shape, Tiling::default())
    }

    /// Each rank holds one tile, of the shape `shard`.
    pub fn tiled(shard: ArrayShape, tiling: Tiling) -> Self {
        Self { global: tiling.whole_shape(&shard), shard, tiling: Some(tiling) }
    }

    /// Rank `n` holds `array[n]`, of the shape `shard`.
    pub fn stacked(shard: ArrayShape, ranks: usize) -> Self {
        Self { global: shard.stacked(ranks), shard, tiling: None }
    }

    /// Fails unless this divides that array among that many ranks.
    pub fn check(&self, array: &Array, ranks: usize) -> Result<()> {
        let global = &self.global;
        ensure!(global.admits(array.shape()), "a sharding of {global} cannot take {}", array.shape());
        let is_for_ranks = match &self.tiling {
            Some(tiling) => ranks > 0 && (tiling.is_whole() || tiling.covers(ranks)),
            None => global.dims[0] == ranks as i64,
        };
        ensure!(is_for_ranks, "the sharding of {global} is not for {ranks} devices");
        Ok(())
    }

    /// The buffer that `rank` holds, of an array that has passed [`check`](Self::check).
    pub fn shard_of<'a>(&self, array: &'a Array, rank: usize) -> Cow<'a, [u8]> {
        match &self.tiling {
            Some(tiling) if tiling.is_whole() => buffer::encode(&self.shard, array),
            Some(tiling) => tile_of(tiling, array, rank).into(),
            None => buffer::encode(&self.shard, &array.row(rank)).into_owned().into(),
        }
    }

    /// Whether `rank` is the first of those that hold the same shard. Only such ranks are read to assemble the array.
    pub fn is_first_holder(&self, rank: usize) -> bool {
        match &self.tiling {
            Some(tiling) if tiling.is_whole() => rank == 0,
            Some(tiling) => tiling.holders.iter().step_by(tiling.copies()).any(|&holder| holder == rank),
            None => true,
        }
    }

    /// `shards` has a buffer for each rank. Only those of [first holders](Self::is_first_holder) are read.
    pub fn assemble(&self, shards: Vec<Vec<u8>>) -> Result<Array> {
        let fits =
            |(rank, shard): (usize, &Vec<u8>)| !self.is_first_holder(rank) || shard.len() == self.shard.buffer_size();
        ensure!(shards.iter().enumerate().all(fits), "the processes run different models");
        let Some(tiling) = &self.tiling else {
            let rows = shards.into_iter().map(|bytes| buffer::decode(&self.shard, bytes));
            return Array::stack(&rows.collect::<Result<Vec<_>>>()?);
        };
        buffer::decode(&self.global, join_tiles(tiling, &self.shard, shards))
    }
}

/// Where each row of a tile starts in the whole array, and how long a row is, in bytes.
fn rows(whole: &ArrayShape, tile: &ArrayShape, corner: &[i64]) -> (Vec<usize>, usize) {
    // Uncut dimensions at the end make the rows longer.
    let cut = (0..tile.rank()).rfind(|&dim| tile.dims[dim] != whole.dims[dim]).unwrap_or(0);
    let (strides, width) = (row_major_strides(&whole.dims), whole.ty.bytes());
    let first: i64 = corner.iter().zip(&strides).map(|(start, stride)| start * stride).sum();
    let starts = tile.dims[..cut].iter().zip(strides).fold(vec![first], |outer, (&size, stride)| {
        outer.into_iter().flat_map(|start| (0..size).map(move |step| start + step * stride)).collect()
    });
    let length = tile.dims[cut..].iter().product::<i64>() as usize * width;
    (starts.into_iter().filter(|_| length > 0).map(|start| start as usize * width).collect(), length)
}

fn tile_of(tiling: &Tiling, whole: &Array, rank: usize) -> Vec<u8> {
    let tile = tiling.tile_shape(whole.shape());
    let (_, corner) = tiling.corners(&tile).find(|&(holder, _)| holder == rank).expect("a tile for each rank");
    let (starts, length) = rows(whole.shape(), &tile, &corner);
    let rows: Vec<&[u8]> = starts.into_iter().map(|start| &whole.bytes()[start..][..length]).collect();
    rows.concat()
}

fn join_tiles(tiling: &Tiling, tile: &ArrayShape, mut tiles: Vec<Vec<u8>>) -> Vec<u8> {
    if tiling.is_whole() {
        return tiles.swap_remove(0);
    }
    let whole = tiling.whole_shape(tile);
    let mut bytes = vec![0; whole.byte_size()];
    for (rank, corner) in tiling.corners(tile).step_by(tiling.copies()) {
        let (starts, length) = rows(&whole, tile, &corner);
        for (row, start) in starts.into_iter().enumerate() {
            bytes[start..][..length].copy_from_slice(&tiles[rank][row * length..][..length]);
        }
    }
    bytes
}
