//! The skeleton for a [`Sweep`], which is attention or a part of its gradient, as a kernel that never stores the
//! scores: FlashAttention.
//!
//! ```text
//! grid      a block for each batch and each 64 rows, those with the most keys first
//! block     up to 4 warps, each with 16 rows
//!           load the queries                            global -> shared memory, once
//!           for each tile of 32 or 64 keys that the masks do not hide
//!             start to load the next keys and values    global -> shared memory, in two stages
//!             products = queries × keys                 mma; registers
//!             weights = the work on the products        registers; for a softmax, with shuffles along each row
//!             output += weights × values                mma, whose M side is the weights as they lie in registers
//!           store the output from registers
//! ```
//!
//! Only the first two of its parts depend on how the products are made.
//!
//! | File | Job |
//! |---|---|
//! | `factors` | How each operand is loaded, and the size of a tile |
//! | `warp` | The tiles in shared memory, and a warp's products of them |
//! | `operands` | Where each operand has its elements |
//! | `key_tiles` | The tiles of keys that each block visits, and the order of the blocks |
//! | `rows` | From a warp's products to its weights, and from its sums to the outputs |
//! | `terms` | The elementwise work on the products |
//! | `online_softmax` | A softmax in one pass |
//! | `accumulators` | Where a thread's rows and columns are |

mod accumulators;
mod factors;
mod key_tiles;
mod online_softmax;
mod operands;
mod rows;
mod terms;
mod warp;

pub use accumulators::ColumnOrder;
pub use key_tiles::KeyTiles;
pub use operands::{IndexMap, SweepOperand};
pub use rows::{OutputTile, Rows, Sums, key_blocks};

use super::mma::FRAGMENT_SIZE;
use super::pipeline::Pipeline;
use crate::hlo::{Axis, Sweep};
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use crate::lower::cuda::grid::WARP_SIZE;
use crate::lower::element::Elements;
use crate::lower::{Fusion, Lowered, ceil_div};
use factors::{Factors, MOST_STAGES};
use warp::Warp;

pub fn attention(fusion: Fusion, sweep: &Sweep) -> Lowered {
    let factors = Factors::new(fusion, sweep);
    let tiles = &KeyTiles::new(fusion, sweep, factors.tile(sweep, fusion.machine.gpu()));
    let (tile, longest) = (tiles.tile, tiles.longest().max(1));
    let stages = longest.min(MOST_STAGES);

    let (mut e, mut b) = Elements::start(fusion);
    let task = b.tasks(tiles.tasks());
    let [batch, row_tile] = tiles.place(&mut b, &task);
    let is_needed = tiles.is_needed(&e, &mut b, &batch, &row_tile);
    b.stop_unless(is_needed);
    let thread = &b.threads(tile.m / FRAGMENT_SIZE * WARP_SIZE);
    let warp = Warp::new(&mut b, &factors, tile, stages, thread, &batch);
    let rows = Rows {
        tiles,
        batch: batch.clone(),
        row_tile,
        warp_start: warp.start.clone(),
        lane_id: thread.modulo(WARP_SIZE),
        key_order: if factors.interleaves_keys { ColumnOrder::Interleaved } else { ColumnOrder::Plain },
        last_dots: warp.output_tiles(),
    };
    let keeps_queries = longest > MOST_STAGES && factors.may_keep_queries(sweep, tile.n);
    let kept = warp.load_queries(&mut e, &mut b, &rows.row_tile * tile.m, keeps_queries);

    let ((first, count), empty) = (tiles.range(&e, &mut b, &rows.row_tile), rows.start(&mut b));
    let last_tile = ceil_div(sweep.size(Axis::Keys), tile.n) - 1;
    let (blocks, initial) = (factors.blocks(longest, tile.n), empty.to_state());
    let merge = |b: &mut Builder, earlier: &[Value], later: &[Value]| {
        rows.merge(b, empty.with_state(earlier), empty.with_state(later)).to_state()
    };
    let state = blocks.fold_blocks(&mut b, &initial, &merge, |b, taken| {
        let key_tile = |b: &mut Builder, iteration: &Expr| b.index_min(&(&first + &taken + iteration), last_tile);
        let iterations = b.clamp_index(&(&count - &taken), blocks.length + 1);
        let state = Pipeline { thread, iterations, stages }.build(
            &mut e,
            b,
            &initial,
            |e, b, request, iteration| {
                let key_tile = key_tile(b, iteration);
                warp.load_stage(e, b, request, &(key_tile * tile.n))
            },
            |e, b, iteration, state| {
                let (stage, key_tile, mut sums) =
                    (iteration.modulo(stages), key_tile(b, iteration), empty.with_state(state));
                let products = warp.multiply_keys(b, &stage, kept.as_deref());
                let weights = rows.weigh(e, b, &key_tile, &products, &mut sums.statistics);
                weights.rescale(b, &mut sums.outputs);
                warp.multiply_values(b, &stage, &weights.fragments, &mut sums.outputs);
                sums.to_state()
            },
        );
        if blocks.levels() > 0 {
            // The next block of keys fills the stages again.
            b.barrier();
        }
        state
    });
    rows.store(&mut e, &mut b, &empty.with_state(&state));
    e.finish(b)
}
