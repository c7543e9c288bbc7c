//! Takes a block tile from the accumulators to the fusion's outputs.
//!
//! A thread's accumulators are scattered over its warp tile. They go through shared memory, so that each thread gets
//! consecutive columns, and the fused operations' loads and stores are vectorised and coalesced. If warps have
//! slices of K, each stores its own sums, and the thread that finishes a vector adds those in order.

use super::axes::{Mn, ResultIndex};
use super::tiling::{EPILOGUE_PADDING, Tiling};
use super::warp_tile::WarpTile;
use crate::hlo::{InstId, updated_operands};
use crate::index::{Expr, vector_at};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::ceil_div;
use crate::lower::cuda::grid::{floor_power_of_two, power_of_two_dividing};
use crate::lower::cuda::vectorize::{WIDEST_ACCESS_BYTES, most_lanes};
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};

/// The most vectors that a thread has in flight from arrays such as a residual. An estimate: they take 32 registers.
const MOST_LOADS_IN_FLIGHT: i64 = 8;
/// The most copies of the fused operations. An estimate of where more would only cost compile time.
const MOST_UNROLL_FACTOR: i64 = 4;

/// The epilogue's loads that no cache near the thread has: those of arrays as large as the result, such as a residual.
#[derive(Clone, Copy)]
pub struct Loads {
    arrays: i64,
    lanes: i64,
}

impl Loads {
    pub fn of(product: &Product) -> Self {
        let (computation, dot) = (product.fusion.computation, product.fusion.contraction());
        let mut is_read = vec![false; computation.insts.len()];
        is_read[computation.root.index()] = true;
        for id in computation.ids().rev().filter(|&id| id != dot.id) {
            if is_read[id.index()] {
                let read = &computation[id].operands[updated_operands(&computation[id]).len()..];
                read.iter().for_each(|operand| is_read[operand.index()] = true);
            }
        }
        let is_whole = |id: &&InstId| {
            is_read[id.index()] && computation.array(**id).element_count() >= dot.contraction.result.element_count()
        };
        Self { arrays: computation.parameters.iter().filter(is_whole).count() as i64, lanes: lanes(product) }
    }

    /// How many vectors a thread loads for before it finishes any. At a ragged edge, each has a branch of its own.
    fn unroll_factor(self, product: &Product, tiling: Tiling) -> i64 {
        let is_ragged = [Side::M, Side::N].into_iter().any(|side| product.size(side) % tiling.block_tile()[side] != 0);
        let overlaps = self.arrays > 0 && tiling.split_k == 1 && !is_ragged;
        if overlaps { floor_power_of_two(MOST_LOADS_IN_FLIGHT / self.arrays).min(MOST_UNROLL_FACTOR) } else { 1 }
    }

    /// How many times in turn a thread waits for them.
    pub fn round_trips(self, product: &Product, tiling: Tiling) -> i64 {
        let at_once = tiling.threads() * self.lanes * self.unroll_factor(product, tiling);
        if self.arrays > 0 && tiling.split_k == 1 { ceil_div(tiling.block_m * tiling.block_n, at_once) } else { 0 }
    }
}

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
            let mut finish_vector = |b: &mut Builder, vector: Expr| {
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
            };
            let own_vectors = ceil_div(rows * vectors_per_row, tiling.threads());
            let unroll = own_vectors.min(Loads::of(product).unroll_factor(product, tiling));
            b.repeat(own_vectors / unroll, |b, trip| {
                let vectors = (0..unroll).map(|copy| (&trip * unroll + copy) * tiling.threads() + thread);
                b.with_early_loads(|b| vectors.for_each(|vector| finish_vector(b, vector)));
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
