//! Takes a block tile from the accumulators to the fusion's outputs.
//!
//! A thread's accumulators are scattered over its warp tile. They go through shared memory, so that each thread gets
//! consecutive columns, and the fused operations' loads and stores are vectorised and coalesced.

use super::axes::{Mn, ResultIndex};
use super::tiling::Tiling;
use super::warp_tile::WarpTile;
use crate::index::{Expr, vector_at};
use crate::kernel::{Builder, Value};
use crate::lower::ceil_div;
use crate::lower::cuda::grid::power_of_two_dividing;
use crate::lower::cuda::vectorize::most_lanes;
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};

/// The consecutive columns that a thread finishes at once.
pub fn lanes(product: &Product) -> i64 {
    let outputs = product.fusion.computation.result_shape().arrays();
    power_of_two_dividing(product.minor_size(Side::N), most_lanes(product.fusion, &outputs))
}

pub struct Epilogue<'e> {
    pub product: &'e Product<'e>,
    pub tiling: Tiling,
    pub warp_tile: &'e WarpTile,
    /// The thread's index in its block.
    pub thread: &'e Expr,
    /// The block tile's first element.
    pub origin: &'e ResultIndex,
}

impl Epilogue<'_> {
    /// `finish` gets each vector of sums that is within the result.
    pub fn build<'a>(
        &self,
        e: &mut Elements<'a>,
        b: &mut Builder,
        accumulators: &[Value],
        finish: impl Fn(&mut Elements<'a>, &mut Builder, ResultIndex, Value),
    ) {
        let Self { product, tiling, warp_tile, thread, origin } = *self;
        let (rows, pitch) = (tiling.epilogue_rows(product, warp_tile.unit), tiling.epilogue_pitch());
        let lanes = lanes(product);
        let vectors_per_row = tiling.block_n / lanes;
        // It takes the place of the operands' tiles.
        b.retire_locals();
        let shared = b.local(product.prim(), rows * pitch);
        b.repeat(tiling.block_m / rows, |b, pass| {
            b.barrier();
            let warp_has_these_rows = b.is_within(&(warp_tile.origin.m.floor_div(rows) - &pass), 1);
            b.when(warp_has_these_rows, |b| {
                for (positions, &accumulator) in warp_tile.positions().iter().zip(accumulators) {
                    for (Mn { m, n }, lane) in positions.iter().zip(0..) {
                        let sum = b.lane(accumulator, lane);
                        b.store(shared, &(m.modulo(rows) * pitch + n), sum);
                    }
                }
            });
            b.barrier();
            b.repeat(ceil_div(rows * vectors_per_row, tiling.threads()), |b, iteration| {
                let vector = iteration * tiling.threads() + thread;
                let row = vector.floor_div(vectors_per_row);
                let columns = vector_at(&vector.modulo(vectors_per_row), lanes);
                let (m, n) = (&origin.m + &pass * rows + &row, &origin.n + &columns);
                let guards =
                    [(row.clone(), rows), (m.clone(), product.size(Side::M)), (n.clone(), product.size(Side::N))];
                e.guarded(b, &guards, |e, b, inside| {
                    if inside {
                        let sums = b.load(shared, &(&row * pitch + &columns));
                        let (split, batch) = (origin.split.clone(), origin.batch.clone());
                        finish(e, b, ResultIndex { split, batch, m: m.clone(), n: n.clone() }, sums);
                    }
                    Vec::new()
                });
            });
        });
    }
}
