//! The tile generator. Each block computes one tile of a contraction:
//!
//! ```text
//! for each slab of the depth     fetch a later one into shared memory, by `cp.async` or through the fused prologue
//!                                each warp multiplies its rows and columns of this one
//! for each band of the tile      the sums go through shared memory, so that the fused epilogue stores whole lines
//! ```
//!
//! If several blocks share a tile's depth, they store their sums, and a second kernel adds those in order.

mod attention;
mod cores;
mod layout;
mod slab;
mod tensor;
#[cfg(test)]
mod tests;
mod tiling;
mod warp_tile;

pub use attention::attention;
pub use tiling::{Tiling, tilings};

use super::access::{lanes_dividing, most_lanes, vector_at};
use super::{ceil_div, for_threads};
use crate::index::{Expr, delinearize, linearize};
use crate::kernel::{Access, BufferId, Builder, Value};
use crate::lower::cuda::team::WARP;
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side, add_sums};
use crate::lower::summation::Blocks;
use crate::lower::{Argument, Lowered};
use cores::Cores;
use slab::{Matrix, Pipeline};
use warp_tile::WarpTile;

const SIDES: [Side; 2] = [Side::M, Side::N];
/// Blocks go down so many tiles before they go across, so that those that run together share operands in the L2 cache.
const TILES_DOWN: i64 = 8;

/// `tiling` is one of the product's [`tilings`].
pub fn contraction(product: &Product, tiling: Tiling) -> Lowered {
    let (mut e, mut b) = Elements::start(product.fusion);
    let lanes = epilogue_lanes(product);
    if tiling.split_k == 1 {
        multiply(product, tiling, lanes, (&mut e, &mut b), |e, b, [_, batch, row, column], sums| {
            product.finish(e, b, batch, row, column, sums)
        });
        return e.finish(b);
    }
    let dims = [tiling.split_k, product.batches(), product.size(Side::M), product.size(Side::N)];
    let count: i64 = dims.iter().product();
    let with_parts = |b: &mut Builder, written| b.argument(product.prim(), count, Access { written, may_alias: false });
    let parts = with_parts(&mut b, true);
    multiply(product, tiling, lanes, (&mut e, &mut b), |_, b, at, sums| b.store(parts, &linearize(at, &dims), sums));
    let first = e.finish(b).launches.remove(0);

    let (mut e, mut b) = Elements::start(product.fusion);
    let parts = with_parts(&mut b, false);
    add_parts(product, parts, &dims, lanes, (&mut e, &mut b));
    let mut lowered = e.finish(b);
    lowered.launches.insert(0, first);
    lowered.launches.iter_mut().for_each(|launch| launch.arguments.push(Argument::Temporary(0)));
    lowered.temporaries.push(count as u64 * u64::from(product.prim().bytes()));
    lowered
}

fn epilogue_lanes(product: &Product) -> i64 {
    let outputs = product.fusion.computation.result_shape().arrays();
    lanes_dividing(product.minor_size(Side::N), most_lanes(product.fusion, &outputs))
}

/// `finish` gets vectors of sums, with their part of the depth, batch, row and columns.
fn multiply<'a>(
    product: &Product<'a>,
    tiling: Tiling,
    lanes: i64,
    (e, b): (&mut Elements<'a>, &mut Builder),
    finish: impl Fn(&mut Elements<'a>, &mut Builder, &[Expr; 4], Value),
) {
    let (cores, widths, sizes) = (Cores::of(product), tiling.widths(), SIDES.map(|side| product.size(side)));
    let tiles = [0, 1].map(|side| ceil_div(sizes[side], widths[side]));
    let down = lanes_dividing(tiles[0], TILES_DOWN);
    let grid = [product.batches(), tiling.split_k, tiles[0] / down, tiles[1], down];
    let (block, thread) = (delinearize(&b.tasks(grid.iter().product()), &grid), b.threads(tiling.warps * WARP));
    let ([batch, part], corner) =
        ([&block[0], &block[1]], [(&block[2] * down + &block[4]) * widths[0], &block[3] * widths[1]]);

    let matrices = SIDES.map(|side| Matrix::of(product, side, cores));
    let slabs = [0, 1].map(|side| matrices[side].allocate(b, [widths[side], tiling.block_k], tiling.stages));
    let (warp, warp_sizes) = (delinearize(&thread.floor_div(WARP), &tiling.warp_grid()), tiling.warp_sizes());
    let starts = [0, 1].map(|side| &warp[side] * warp_sizes[side]);
    let tile = WarpTile { cores, slabs, starts, sizes: warp_sizes, lane: thread.modulo(WARP) };
    let (zero, steps) = (product.zero(b), tiling.steps(product));
    let (zeros, summation) = (tile.zeros(b, zero), tiling.summation(product, cores));
    let state = Pipeline { thread: &thread, steps, stages: tiling.stages }.run(
        (e, b),
        &summation.flat_state(&zeros),
        |e, b, fetch, step| {
            let corner = |side: usize| [batch.clone(), corner[side].clone(), (part * steps + step) * tiling.block_k];
            (0..2).flat_map(|side| matrices[side].fetch(e, b, fetch, slabs[side], corner(side))).collect()
        },
        |_, b, step, state| {
            let stage = step.modulo(tiling.stages);
            summation.flat_step(b, step, [&zeros, state], &add_sums, |b, sums| tile.multiply(b, &stage, sums))
        },
    );
    let sums = Blocks::total(&state, zeros.len());

    b.retire_locals();
    let (band_rows, pitch) = (tiling.band_rows(product, cores), tiling.band_pitch());
    let band = b.local(product.prim(), band_rows * pitch);
    b.repeat(widths[0] / band_rows, |b, number| {
        b.barrier();
        let is_own = b.is_within(&(tile.starts[0].floor_div(band_rows) - &number), 1);
        b.when(is_own, |b| {
            for (positions, &sums) in tile.positions().iter().zip(sums) {
                for ([row, column], lane) in positions.iter().zip(0..) {
                    let sum = b.lane(sums, lane);
                    b.store(band, &(row.modulo(band_rows) * pitch + column), sum);
                }
            }
        });
        b.barrier();
        let (threads, per_row) = (tiling.warps * WARP, widths[1] / lanes);
        b.repeat(ceil_div(band_rows * per_row, threads), |b, turn| {
            let vector = turn * threads + &thread;
            let (row, columns) = (vector.floor_div(per_row), vector_at(&vector.modulo(per_row), lanes));
            let at = [part.clone(), batch.clone(), &corner[0] + &number * band_rows + &row, &corner[1] + &columns];
            let guards = [(row.clone(), band_rows), (at[2].clone(), sizes[0]), (at[3].clone(), sizes[1])];
            e.guarded(b, &guards, |e, b, inside| {
                if inside {
                    let sums = b.load(band, &(&row * pitch + &columns));
                    finish(e, b, &at, sums);
                }
                Vec::new()
            });
        });
    });
}

fn add_parts(product: &Product, parts: BufferId, dims: &[i64; 4], lanes: i64, (e, b): (&mut Elements, &mut Builder)) {
    let count: i64 = dims[1..].iter().product();
    for_threads(b, count / lanes, |b, vector| {
        let (position, zero) = (vector_at(&vector, lanes), product.zero(b));
        let zeros = b.splat(zero, lanes as u32);
        let sums = b.fold(dims[0], &[zeros], |b, part, sums| {
            let part = b.load(parts, &(part * count + &position));
            vec![b.add(sums[0], part)]
        });
        let at = delinearize(&position, &dims[1..]);
        product.finish(e, b, &at[0], &at[1], &at[2], sums[0]);
    });
}
