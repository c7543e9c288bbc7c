//! Takes a block tile from the accumulators to the fusion's outputs.
//!
//! A thread's accumulators are scattered over its warp tile. They go through shared memory, so that each thread gets
//! consecutive columns, and the fused operations' loads and stores are vectorised and coalesced. If warps have
//! slices of K, each stores its own sums, and the thread that finishes a vector adds those in order.

use super::axes::{Mn, ResultIndex};
use super::tiling::{EPILOGUE_PADDING, Tiling};
use super::warp_tile::WarpTile;
use crate::index::{Expr, vector_at};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::ceil_div;
use crate::lower::cuda::grid::power_of_two_dividing;
use crate::lower::cuda::vectorize::{WIDEST_ACCESS_BYTES, most_lanes};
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
        let (rows, lanes) = (self.rows(), lanes(product));
        let vectors_per_row = tiling.block_n / lanes;
        // It takes the place of the operands' tiles.
        b.retire_locals();
        let shared = b.local(product.prim(), tiling.slices * tiling.epilogue_elements(rows));
        b.repeat(tiling.block_m / rows, |b, pass| {
            b.barrier();
            let warp_has_these_rows = b.is_within(&(warp_tile.origin.m.floor_div(rows) - &pass), 1);
            b.when(warp_has_these_rows, |b| self.store_accumulators(b, shared, accumulators));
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
                        let of_slice = |slice: i64| b.load(shared, &self.offset(&slice.into(), &row, &columns));
                        let slices = Vec::from_iter((0..tiling.slices).map(of_slice));
                        let sums = slices.into_iter().reduce(|sums, next| b.add(sums, next)).expect("a slice");
                        let (split, batch) = (origin.split.clone(), origin.batch.clone());
                        finish(e, b, ResultIndex { split, batch, m: m.clone(), n: n.clone() }, sums);
                    }
                    Vec::new()
                });
            });
        });
    }

    fn rows(&self) -> i64 {
        self.tiling.epilogue_rows(self.product, self.warp_tile.unit)
    }

    /// Where one slice's sum lies in shared memory. The padding puts the rows of neighbouring quads in different banks.
    fn offset(&self, slice: &Expr, row: &Expr, column: &Expr) -> Expr {
        let run = Mn::from_fn(|side| self.warp_tile.run_length(side));
        // With runs of four a thread has eight columns, and a quad's store fills every other four banks.
        let padding = if run.n == 4 { EPILOGUE_PADDING / 2 } else { EPILOGUE_PADDING };
        let row_start = row * self.tiling.block_n + row.floor_div(run.m) * padding;
        slice * self.tiling.epilogue_elements(self.rows()) + row_start + column
    }

    /// Stores the thread's sums, with one instruction for those that are neighbours.
    fn store_accumulators(&self, b: &mut Builder, shared: BufferId, accumulators: &[Value]) {
        let mut sums = Vec::new();
        for (positions, &accumulator) in self.warp_tile.positions().iter().zip(accumulators) {
            for (Mn { m, n }, lane) in positions.iter().zip(0..) {
                sums.push((self.offset(&self.warp_tile.slice, &m.modulo(self.rows()), n), b.lane(accumulator, lane)));
            }
        }
        sums.sort();
        let most_lanes = WIDEST_ACCESS_BYTES as usize / self.product.prim().bytes() as usize;
        for run in sums.chunk_by(|(first, _), (second, _)| first + 1 == *second).flat_map(|run| run.chunks(most_lanes))
        {
            let vector = b.vector(run.iter().map(|&(_, sum)| sum).collect());
            b.store(shared, &(&run[0].0 + Expr::lane(run.len() as u32)), vector);
        }
    }
}
