//! The skeleton for a dot or a convolution: a tiled GEMM, with the operations before and after it fused in.
//!
//! Every contraction fusion gets it, unless the flags or a tuner choose cuBLASLt. A convolution is an implicit GEMM.
//! Tiles of the operands reach shared memory through up to four stages of `cp.async`. Warps read them with `ldmatrix`
//! and multiply with `mma.sync`, in f16, bf16, TF32 or s8. Full f32, f64, the other integers and sm_75 use FMAs.
//!
//! ```text
//! grid      a block for each batch, split of K, and block tile of block_m × block_n
//! block     1 to 8 warps, each with a warp tile of 16 to 64 rows and columns, and all or a slice of block_k
//!
//!           main loop: for each block_k of the block's split of K
//!             barrier
//!             start to load a later iteration's tiles       global -> shared memory
//!             each warp loads fragments of this one's       shared memory -> registers
//!             accumulators += their product                 registers
//!
//!           epilogue: for all the block tile's rows, or one warp tile's at a time
//!             store the accumulators                        registers -> shared memory
//!             each thread finishes vectors of a row         shared -> global memory, coalesced
//!
//!                                           block_n
//!                                    +--------+--------+
//!                            block_k |  N side's tile  |  × stages, in shared memory
//!                                    +--------+--------+
//!                       block_k
//!                    +----------+    +--------+--------+
//!                    | M side's |    | warp 0 | warp 1 |
//!            block_m |   tile   |    +--------+--------+  accumulators, in registers
//!                    | × stages |    | warp 2 | warp 3 |
//!                    +----------+    +--------+--------+
//! ```
//!
//! A product with few results finds more parallel work along K, in two ways. With sliced-K, several warps have the same
//! warp tile, and the epilogue adds their sums. With split-K, several blocks have the same block tile, and the epilogue
//! stores partial sums in a temporary. A second kernel adds them in order and finishes them.
//!
//! | Files | Job |
//! |---|---|
//! | `tiling`, `search`, `cost` | The parameters above, their legal values, and their estimated times |
//! | `loader`, `pipeline`, `shared_tile` | From global to shared memory, and the swizzled layout there |
//! | `math_unit`, `warp_tile`, `mma` | A warp's products |
//! | `epilogue` | From the accumulators to the outputs |
//! | `attention` | A skeleton of its own, made of the same parts |
//! | `hopper` | Both skeletons for `sm_90a`, with `wgmma` and TMA |

mod attention;
mod axes;
mod cost;
mod epilogue;
pub mod hopper;
mod loader;
mod math_unit;
mod mma;
mod pipeline;
mod search;
mod shared_tile;
#[cfg(test)]
mod tests;
mod tiling;
mod warp_tile;

pub use attention::attention;
pub use search::tilings;
pub use tiling::Tiling;

use super::grid::{WARP_SIZE, for_threads, power_of_two_dividing};
use crate::index::{Expr, delinearize, vector_at};
use crate::kernel::{Builder, Value};
use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::partial_sums::PartialSums;
use crate::lower::product::{Product, Side, add_sums};
use crate::lower::summation::Blocks;
use axes::{Mn, OperandAxes, ResultIndex};
use epilogue::Epilogue;
use loader::TileLoader;
use math_unit::MathUnit;
use pipeline::Pipeline;
use shared_tile::TileShape;
use warp_tile::WarpTile;

/// Consecutive blocks cover so many tiles along M before they move along N, so that those that run together share both
/// operands in the L2 cache. This is Triton's grouped ordering. The size is an estimate.
const GROUP_M: i64 = 8;

/// `tiling` is one of the product's [`tilings`].
pub fn contraction(product: &Product, tiling: Tiling) -> Lowered {
    if tiling.split_k > 1 {
        return split_k(product, tiling);
    }
    let (mut e, mut b) = Elements::start(product.fusion);
    gemm(&mut e, &mut b, product, tiling, |e, b, at, sums| product.finish(e, b, &at.batch, &at.m, &at.n, sums));
    e.finish(b)
}

/// One kernel stores the partial sums, and another reduces them over the splits.
fn split_k(product: &Product, tiling: Tiling) -> Lowered {
    let (mut e, mut b) = Elements::start(product.fusion);
    let partials = PartialSums::declare(&mut b, product, tiling.split_k, true);
    gemm(&mut e, &mut b, product, tiling, |_, b, ResultIndex { split, batch, m, n }, sums| {
        partials.store(b, &[split, batch, m, n], sums)
    });
    let multiply = e.finish(b);

    let (mut e, mut b) = Elements::start(product.fusion);
    let (partials, lanes) = (PartialSums::declare(&mut b, product, tiling.split_k, false), epilogue::lanes(product));
    for_threads(&mut b, partials.result_dims().iter().product::<i64>() / lanes, |b, vector| {
        let position = vector_at(&vector, lanes);
        let sums = partials.total(b, &position);
        let [batch, m, n] = &delinearize(&position, partials.result_dims())[..] else {
            unreachable!("three dimensions")
        };
        product.finish(&mut e, b, batch, m, n, sums);
    });
    partials.join(multiply, e.finish(b))
}

/// Builds the main loop and the epilogue. `finish` gets each vector of sums, whose lanes run along N.
fn gemm<'a>(
    e: &mut Elements<'a>,
    b: &mut Builder,
    product: &Product<'a>,
    tiling: Tiling,
    finish: impl Fn(&mut Elements<'a>, &mut Builder, ResultIndex, Value),
) {
    let unit = MathUnit::of(product);
    let origin = launch_blocks(b, product, tiling);
    let spans = [
        (product.needed_batches(), &origin.batch, 1),
        (product.needed(Side::M), &origin.m, tiling.block_m),
        (product.needed(Side::N), &origin.n, tiling.block_n),
    ];
    for (extent, start, length) in spans {
        let is_needed = extent.may_need(e, b, start, length);
        b.stop_unless(is_needed);
    }
    let thread = b.threads(tiling.threads());
    let loaders = Mn::from_fn(|side| TileLoader::of(product, side, unit));
    let shared = Mn::from_fn(|side| {
        loaders[side].allocate(b, TileShape { free: tiling.block_tile()[side], k: tiling.block_k }, tiling.stages)
    });
    let (warp_grid, size) = (tiling.warp_grid(), tiling.warp_tile());
    let warps = [tiling.slices, warp_grid.m, warp_grid.n];
    let [slice, warp_m, warp_n] = delinearize(&thread.floor_div(WARP_SIZE), &warps).try_into().expect("three sizes");
    let (warp_origin, lane_id) = (Mn { m: warp_m * size.m, n: warp_n * size.n }, thread.modulo(WARP_SIZE));
    let warp_tile = WarpTile { unit, shared, origin: warp_origin, size, slice, slice_k: tiling.slice_k(), lane_id };

    let (zero, iterations) = (product.zero(b), tiling.iterations(product));
    let (zeros, summation) = (warp_tile.zeros(b, zero), tiling.summation(product, unit));
    let state = Pipeline { thread: &thread, iterations: iterations.into(), stages: tiling.stages }.build(
        e,
        b,
        &summation.flat_state(&zeros),
        |e, b, request, iteration| {
            let k = (&origin.split * iterations + iteration) * tiling.block_k;
            let mut load = |side, free: &Expr| {
                let origin = OperandAxes { batch: origin.batch.clone(), free: free.clone(), k: k.clone() };
                loaders[side].load(e, b, request, shared[side], &origin)
            };
            load(Side::M, &origin.m).into_iter().chain(load(Side::N, &origin.n)).collect()
        },
        |_, b, iteration, state| {
            let stage = iteration.modulo(tiling.stages);
            summation.flat_step(b, iteration, [&zeros, state], &add_sums, |b, accumulators| {
                warp_tile.multiply(b, &stage, accumulators)
            })
        },
    );
    let epilogue = Epilogue { product, tiling, warp_tile: &warp_tile, thread: &thread, origin: &origin };
    epilogue.build(e, b, Blocks::total(&state, zeros.len()), finish);
}

/// Sets the kernel's grid, and returns the index of the first element of the current block's tile.
fn launch_blocks(b: &mut Builder, product: &Product, tiling: Tiling) -> ResultIndex {
    let tiles = tiling.tile_counts(product);
    let group_m = power_of_two_dividing(tiles.m, GROUP_M);
    let grid = [product.batches(), tiling.split_k, tiles.m / group_m, tiles.n, group_m];
    let [batch, split, group, tile_n, m_in_group] = &delinearize(&b.tasks(grid.iter().product()), &grid)[..] else {
        unreachable!("five dimensions")
    };
    let tile_m = group * group_m + m_in_group;
    ResultIndex { split: split.clone(), batch: batch.clone(), m: tile_m * tiling.block_m, n: tile_n * tiling.block_n }
}
