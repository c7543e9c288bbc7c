//! How an array is divided among ranks: cuts it into shards, and puts shards together.

use super::buffer;
use crate::array::{Array, ArrayShape, row_major_strides};
use crate::artifact::{Entry, Tiling};
use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::ops::Range;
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

/// Calls `copy` for each row of a tile that is not padding, with its bytes in the whole array and in the tile.
fn for_each_row(
    whole: &ArrayShape,
    tile: &ArrayShape,
    corner: &[i64],
    width: usize,
    mut copy: impl FnMut(Range<usize>, Range<usize>),
) {
    let sizes = Vec::from_iter((0..tile.rank()).map(|dim| (whole.dims[dim] - corner[dim]).clamp(0, tile.dims[dim])));
    if sizes.contains(&0) {
        return;
    }
    // Uncut dimensions at the end make the rows longer.
    let cut = (0..tile.rank()).rfind(|&dim| tile.dims[dim] != whole.dims[dim]).unwrap_or(0);
    let (whole_strides, tile_strides) = (row_major_strides(&whole.dims), row_major_strides(&tile.dims));
    let first: i64 = corner.iter().zip(&whole_strides).map(|(start, stride)| start * stride).sum();
    let length: i64 = sizes[cut..].iter().product();
    let bytes = |start: i64| start as usize * width..(start + length) as usize * width;
    for mut row in 0..sizes[..cut].iter().product() {
        let (mut in_whole, mut in_tile) = (first, 0);
        for dim in (0..cut).rev() {
            in_whole += row % sizes[dim] * whole_strides[dim];
            in_tile += row % sizes[dim] * tile_strides[dim];
            row /= sizes[dim];
        }
        copy(bytes(in_whole), bytes(in_tile));
    }
}

/// Its padding is zeros.
fn tile_of(tiling: &Tiling, whole: &Array, rank: usize) -> Vec<u8> {
    let tile = tiling.tile_shape(whole.shape());
    let (_, corner) = tiling.corners(&tile).find(|&(holder, _)| holder == rank).expect("a tile for each rank");
    whole.part(&tile.dims, |sweep, width, bytes| {
        for_each_row(whole.shape(), &tile, &corner, width, |in_whole, in_tile| {
            sweep.copy(in_whole.start, &mut bytes[in_tile])
        });
    })
}

fn join_tiles(tiling: &Tiling, tile: &ArrayShape, mut tiles: Vec<Vec<u8>>) -> Vec<u8> {
    if tiling.is_whole() {
        return tiles.swap_remove(0);
    }
    let whole = tiling.whole_shape(tile);
    let mut bytes = vec![0; whole.byte_size()];
    for (rank, corner) in tiling.corners(tile).step_by(tiling.copies()) {
        for_each_row(&whole, tile, &corner, whole.ty.bytes(), |in_whole, in_tile| {
            bytes[in_whole].copy_from_slice(&tiles[rank][in_tile])
        });
    }
    bytes
}
