//! Takes a warp's 16 rows from the accumulators to the fusion's outputs.
//!
//! They go through shared memory, a few columns at a time, so that each thread gets consecutive columns and the fused
//! operations' loads and stores are vectorised. Each warp has a buffer of its own, and so waits for no other.

use super::super::axes::Mn;
use super::super::epilogue::lanes;
use super::super::mma::{FRAGMENT_SIZE, HALF_FRAGMENT, QUAD_SIZE};
use super::Tiling;
use super::roles::Consumer;
use crate::index::{Expr, vector_at};
use crate::kernel::{BufferId, Builder, HopperStatement, Prim, Value};
use crate::lower::cuda::grid::{REGISTER_BYTES, WARP_SIZE};
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};

/// The columns in one pass. With more, four stages of the largest tile would not fit beside the buffers.
const COLUMNS: i64 = 32;
/// Rows start eight banks apart, so the four that half a warp stores to at once cover the 32 banks.
const PITCH: i64 = COLUMNS + HALF_FRAGMENT;
/// So many of a thread's vectors in a pass are unrolled, so that their loads overlap. An estimate.
const UNROLLED_VECTORS: i64 = 4;

pub struct Epilogue {
    buffer: BufferId,
}

impl Epilogue {
    pub fn shared_bytes(tiling: Tiling) -> i64 {
        tiling.block_m * PITCH * REGISTER_BYTES
    }

    pub fn allocate(b: &mut Builder, tiling: Tiling) -> Self {
        Self { buffer: b.local(Prim::F32, tiling.block_m * PITCH) }
    }

    /// Finishes the `sums` of the tile of one batch that starts at `origin`.
    pub fn build(
        &self,
        (e, b): (&mut Elements, &mut Builder),
        product: &Product,
        consumer: &Consumer,
        (batch, origin): (&Expr, Mn<Expr>),
        sums: Value,
    ) {
        let (first_row, lane_id, lanes) = (&consumer.warp * FRAGMENT_SIZE, &consumer.lane_id, lanes(product));
        let passes = 2 * i64::from(b.lanes(sums)) / COLUMNS;
        let (vectors_per_row, own_vectors) = (COLUMNS / lanes, FRAGMENT_SIZE * COLUMNS / lanes / WARP_SIZE);
        let unrolled = own_vectors.min(UNROLLED_VECTORS);
        // A loop, so that the fused operations are there once. Only the choice of registers is written out.
        b.repeat(passes, |b, pass| {
            b.hopper(HopperStatement::WarpBarrier);
            for number in 0..passes {
                let is_this_pass = b.is_within(&(&pass - number), 1);
                b.when(is_this_pass, |b| self.stage(b, consumer, sums, number));
            }
            b.hopper(HopperStatement::WarpBarrier);
            b.repeat(own_vectors / unrolled, |b, trip| {
                for copy in 0..unrolled {
                    let vector = (&trip * unrolled + copy) * WARP_SIZE + lane_id;
                    let row = &first_row + vector.floor_div(vectors_per_row);
                    let columns = vector_at(&vector.modulo(vectors_per_row), lanes);
                    let (m, n) = (&origin.m + &row, &origin.n + &pass * COLUMNS + &columns);
                    e.guarded(
                        b,
                        &[(m.clone(), product.size(Side::M)), (n.clone(), product.size(Side::N))],
                        |e, b, inside| {
                            if inside {
                                let sums = b.load(self.buffer, &(&row * PITCH + &columns));
                                product.finish(e, b, batch, &m, &n, sums);
                            }
                            Vec::new()
                        },
                    );
                }
            });
        });
    }

    /// Stores one pass's sums. Of each eight columns, a thread has two in one row and then two in the row eight below.
    fn stage(&self, b: &mut Builder, consumer: &Consumer, sums: Value, pass: i64) {
        let (quad, thread_in_quad) = (consumer.lane_id.floor_div(QUAD_SIZE), consumer.lane_id.modulo(QUAD_SIZE));
        let pairs = COLUMNS / QUAD_SIZE;
        for pair in 0..pairs {
            let row = &consumer.warp * FRAGMENT_SIZE + &quad + pair % 2 * HALF_FRAGMENT;
            let columns = vector_at(&thread_in_quad, 2) + pair / 2 * HALF_FRAGMENT;
            let sums = b.lane_range(sums, 2 * (pass * pairs + pair) as u32, 2);
            b.store(self.buffer, &(row * PITCH + columns), sums);
        }
    }
}
