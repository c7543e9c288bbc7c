//! Lists the legal tilings of a contraction, in the order of their [estimated time](super::cost).
//!
//! The limits here bound the search. Each is an estimate of where going further stops paying.

use super::axes::Mn;
use super::cost::CostModel;
use super::epilogue::Loads;
use super::loader::TileLoader;
use super::math_unit::{MMA_K_BYTES, MathUnit};
use super::mma::FRAGMENT_SIZE;
use super::tiling::Tiling;
use crate::lower::cuda::grid::{BANK_BYTES, BANKS};
use crate::lower::cuda::vectorize::WIDEST_ACCESS_BYTES;
use crate::lower::product::{Product, Side};

const LARGEST_BLOCK_TILE: i64 = 256;
const LARGEST_WARP_TILE: i64 = 64;
/// The most of K that a warp takes in an iteration: 128 bytes, which span all the banks.
const MOST_SLICE_BYTES: i64 = BANKS * BANK_BYTES;
/// The least, if warps share a tile's K.
const LEAST_SLICE_BYTES: i64 = 2 * MMA_K_BYTES;
const WARP_COUNTS: [i64; 4] = [1, 2, 4, 8];
const MOST_STAGES: i64 = 4;
const MOST_SPLITS: i64 = 256;
/// K is split no further once a block would have so few iterations.
const FEWEST_ITERATIONS_PER_SPLIT: i64 = 2;
/// The most memory for split-K's partial sums.
const MOST_PARTIAL_SUM_BYTES: i64 = 64 << 20;
/// The registers that accumulators may take: half of a thread's 255, with tensor cores and 16-byte `cp.async`.
const MOST_ACCUMULATOR_REGISTERS: i64 = 128;
/// The same otherwise, when operands or the addresses of many narrow copies need registers too.
const MOST_ACCUMULATOR_REGISTERS_UNDER_PRESSURE: i64 = 64;

/// Every legal tiling, and at least one, after its estimated cycles. The one that looks quickest is first.
pub fn tilings(product: &Product) -> Vec<(f64, Tiling)> {
    let unit = MathUnit::of(product);
    let loaders = Mn::from_fn(|side| TileLoader::of(product, side, unit));
    let model = CostModel {
        product,
        gpu: product.fusion.machine.gpu(),
        unit,
        loaders: &loaders,
        epilogue_loads: Loads::of(product),
    };
    let legal = candidates(product, unit).into_iter().filter(|&tiling| is_legal(product, unit, &loaders, tiling));
    let mut ranked = Vec::from_iter(legal.map(|tiling| (model.cycles(tiling), tiling)));
    ranked.sort_by(|(first, _), (second, _)| first.total_cmp(second));
    ranked
}

/// The powers of two from `least` to `most`, up to the first that covers `size`.
fn powers_of_two(least: i64, most: i64, size: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(least), move |&power| (power < most.min(size)).then_some(2 * power))
}

/// Each `block_k` with each number of slices.
fn depths(product: &Product, unit: MathUnit) -> Vec<(i64, i64)> {
    let with_slices = |slices: i64| {
        let least_bytes = if slices == 1 { MMA_K_BYTES } else { LEAST_SLICE_BYTES };
        let [least, most] = [least_bytes, MOST_SLICE_BYTES].map(|bytes| slices * bytes / unit.factor_bytes());
        // More than half of the slices have work.
        let is_filled = move |&block_k: &i64| slices == 1 || block_k < 2 * product.k();
        powers_of_two(least, most, product.k()).filter(is_filled).map(move |block_k| (block_k, slices))
    };
    WARP_COUNTS.into_iter().flat_map(with_slices).collect()
}

fn candidates(product: &Product, unit: MathUnit) -> Vec<Tiling> {
    let block_sizes = |side| powers_of_two(FRAGMENT_SIZE, LARGEST_BLOCK_TILE, product.size(side));
    let (depths, mut candidates) = (depths(product, unit), Vec::new());
    for block_m in block_sizes(Side::M) {
        for block_n in block_sizes(Side::N) {
            for &(block_k, slices) in &depths {
                let useful_splits = product.k() / block_k / FEWEST_ITERATIONS_PER_SPLIT;
                for warps in WARP_COUNTS.into_iter().filter(|&warps| warps >= slices) {
                    let plain = Tiling { block_m, block_n, block_k, warps, stages: 1, split_k: 1, slices };
                    if !plain.warp_tile().iter().all(|size| (FRAGMENT_SIZE..=LARGEST_WARP_TILE).contains(size)) {
                        continue;
                    }
                    for split_k in powers_of_two(1, MOST_SPLITS, useful_splits) {
                        candidates.extend((1..=MOST_STAGES).map(|stages| Tiling { stages, split_k, ..plain }));
                    }
                }
            }
        }
    }
    candidates
}

fn is_legal(product: &Product, unit: MathUnit, loaders: &Mn<TileLoader>, tiling: Tiling) -> bool {
    let loaders = Mn::from_fn(|side| loaders[side].for_tiles_of(tiling.block_tile()[side]));
    let copies_widest =
        |loader: &&TileLoader| loader.is_async && loader.lanes * unit.factor_bytes() == WIDEST_ACCESS_BYTES;
    let most_registers = if matches!(unit, MathUnit::TensorCores(_)) && loaders.iter().all(copies_widest) {
        MOST_ACCUMULATOR_REGISTERS
    } else {
        MOST_ACCUMULATOR_REGISTERS_UNDER_PRESSURE
    };
    let iterations = tiling.iterations(product);
    let stages = match iterations {
        1 => 1..=1,
        _ if loaders.iter().any(|loader| loader.is_async) => 2..=iterations + 1,
        // Loads through registers are only ever one iteration ahead.
        _ => 2..=2,
    };
    let last_split_start = (tiling.split_k - 1) * iterations * tiling.block_k;
    tiling.accumulator_registers(product) <= most_registers
        && stages.contains(&tiling.stages)
        && tiling.shared_bytes(product, unit) <= product.fusion.machine.gpu().block_shared_bytes
        && last_split_start < product.k()
        && (tiling.split_k == 1 || tiling.partial_sum_bytes(product) <= MOST_PARTIAL_SUM_BYTES)
}
