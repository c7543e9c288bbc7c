//! The operands of a sweep's dots: how each is loaded and multiplied, and how large a tile of them fits.
//!
//! They are named as in attention itself. *Queries* span the rows of a first dot and *keys* its columns, and *values*
//! are the other operand of a last dot.

use super::operands::SweepOperand;
use super::rows::key_blocks;
use crate::hlo::indexing::GuardedIndex;
use crate::hlo::{Axis, Dot, FirstDot, LastDot, Operand, Sweep};
use crate::kernel::TensorType;
use crate::lower::cuda::contraction::axes::{Mn, OperandAxes};
use crate::lower::cuda::contraction::loader::TileLoader;
use crate::lower::cuda::contraction::math_unit::MathUnit;
use crate::lower::cuda::contraction::mma::FRAGMENT_SIZE;
use crate::lower::cuda::grid::{WARP_SIZE, ceil_power_of_two};
use crate::lower::product::Product;
use crate::lower::summation::Blocks;
use crate::lower::{Fusion, ceil_div};
use crate::machine::GpuModel;

/// The most warps in a block. An estimate: one for each scheduler of a multiprocessor.
const MOST_WARPS: i64 = 4;
/// With fewer, each thread has too much of the keys and values to load. An estimate.
const FEWEST_WARPS: i64 = 2;
/// The keys in a tile, times the bytes of an element. An estimate: a product then takes up to 32 registers.
const KEY_TILE_BYTES: i64 = 128;
/// Of a thread's 255 registers, those that accumulators and queries may take. With more, ptxas spills.
const MOST_FIXED_REGISTERS: i64 = 160;
/// Wider queries are loaded again for each tile, so that more warps fit. An estimate.
const MOST_QUERY_REGISTERS: i64 = 32;
/// Keys and values are double-buffered.
pub const MOST_STAGES: i64 = 2;
const TF32: MathUnit = MathUnit::TensorCores(TensorType::Tf32);

/// An operand of one of the dots.
pub struct Factor<'f> {
    pub loader: TileLoader<'f>,
    pub unit: MathUnit,
    /// The elements of one query, key or value, padded to whole fragments.
    pub width: i64,
    /// For values, the first dot whose tile of keys holds them already.
    pub in_keys: Option<usize>,
}

impl Factor<'_> {
    fn bytes(&self) -> i64 {
        self.width * self.unit.factor_bytes()
    }
}

/// The operands of each first dot, and the values of each last dot.
pub struct Factors<'f> {
    pub queries: Vec<Factor<'f>>,
    pub keys: Vec<Factor<'f>>,
    pub values: Vec<Factor<'f>>,
    pub interleaves_keys: bool,
}

impl<'f> Factors<'f> {
    pub fn new(fusion: Fusion<'f>, sweep: &'f Sweep<'f>) -> Self {
        let factor = |SweepOperand { product, side, sizes, index }: SweepOperand<'f>,
                      unit,
                      width: fn(OperandAxes<i64>) -> i64| {
            let loader =
                TileLoader::with_index(&product, side, unit, sizes, move |at| GuardedIndex::unguarded(index(at)));
            Factor { loader, unit, width: padded(width(sizes)), in_keys: None }
        };
        let of_first = |first: &'f FirstDot, operand: Operand, unit| {
            factor(SweepOperand::of_first(fusion, sweep, first, operand), unit, |sizes| sizes.k)
        };
        let of_last =
            |last: &'f LastDot, unit| factor(SweepOperand::of_last(fusion, sweep, last), unit, |sizes| sizes.free);
        // Weights in TF32 need the keys interleaved, which `ldmatrix` cannot do while it transposes. TF32's own loads
        // can, and it holds the narrower types exactly.
        let own_unit = |dot: &Dot<'f>| MathUnit::of(&Product::new(fusion, dot.clone()));
        let interleaves_keys = sweep.last_dots().any(|last| own_unit(&last.dot) == TF32);
        let first_unit = |first: &'f FirstDot| match own_unit(&first.dot) {
            unit if interleaves_keys && !of_first(first, first.keys, unit).loader.is_k_major => TF32,
            unit => unit,
        };
        let last_unit = |last: &LastDot<'f>| if interleaves_keys { TF32 } else { own_unit(&last.dot) };
        let of_side = |side: fn(&FirstDot) -> Operand| {
            Vec::from_iter(sweep.products.iter().map(|first| of_first(first, side(first), first_unit(first))))
        };
        let (queries, keys) = (of_side(|first| first.keys.other()), of_side(|first| first.keys));
        let values = sweep.last_dots().map(|last| {
            let values = of_last(last, last_unit(last));
            // The same lines serve both, except in TF32, whose swizzle depends on which way they are read.
            let lie_alike = |&number: &usize| {
                let Factor { loader, unit, width, .. } = &keys[number];
                *unit != TF32
                    && (*unit, *width) == (values.unit, values.width)
                    && loader.is_k_major != values.loader.is_k_major
            };
            Factor { in_keys: sweep.product_of_values(last).filter(lie_alike), ..values }
        });
        Self { values: values.collect(), queries, keys, interleaves_keys }
    }

    /// The rows and the keys of the largest tile that fits in registers and shared memory, and that leaves few
    /// multiprocessors without a block.
    pub fn tile(&self, sweep: &Sweep, gpu: &GpuModel) -> Mn<i64> {
        let streamed = || self.keys.iter().chain(self.values.iter().filter(|values| values.in_keys.is_none()));
        let widest = self.keys.iter().chain(&self.values).map(|factor| factor.unit.factor_bytes()).fold(1, i64::max);
        let bytes =
            Mn { m: self.queries.iter().map(Factor::bytes).sum::<i64>(), n: streamed().map(Factor::bytes).sum() };
        let mut tile = Mn {
            m: padded(sweep.size(Axis::Rows)).min(MOST_WARPS * FRAGMENT_SIZE),
            n: padded(sweep.size(Axis::Keys)).min(KEY_TILE_BYTES / widest),
        };
        let blocks = |rows| sweep.size(Axis::Batch) * ceil_div(sweep.size(Axis::Rows), rows);
        while tile.m > FEWEST_WARPS * FRAGMENT_SIZE && blocks(tile.m / 2) <= gpu.multiprocessors {
            tile.m /= 2;
        }
        while tile.n > FRAGMENT_SIZE && self.accumulator_registers(sweep, tile.n) > MOST_FIXED_REGISTERS {
            tile.n /= 2;
        }
        while tile.m * bytes.m + MOST_STAGES * tile.n * bytes.n > gpu.block_shared_bytes {
            *(if tile.n > FRAGMENT_SIZE { &mut tile.n } else { &mut tile.m }) /= 2;
        }
        tile
    }

    /// How the sums over so many tiles, of so many keys each, are blocked.
    pub fn blocks(&self, tiles: i64, tile_keys: i64) -> Blocks {
        key_blocks(self.values.iter().map(|values| values.unit), tiles, tile_keys)
    }

    /// Whether a thread has the registers to keep its queries in.
    pub fn may_keep_queries(&self, sweep: &Sweep, tile_keys: i64) -> bool {
        let registers = registers(self.queries.iter().map(Factor::bytes).sum());
        registers <= MOST_QUERY_REGISTERS
            && registers + self.accumulator_registers(sweep, tile_keys) <= MOST_FIXED_REGISTERS
    }

    /// Those of the products and of the outputs, with the sums of earlier blocks of keys.
    fn accumulator_registers(&self, sweep: &Sweep, tile_keys: i64) -> i64 {
        let levels = self.blocks(ceil_div(sweep.size(Axis::Keys), tile_keys), tile_keys).levels() as i64;
        let outputs: i64 = self.values.iter().map(|values| values.width).sum();
        registers((self.keys.len() as i64 * tile_keys + (1 + levels) * outputs) * size_of::<f32>() as i64)
    }
}

/// A thread's share of a warp's 16 rows, of so many bytes each.
fn registers(row_bytes: i64) -> i64 {
    FRAGMENT_SIZE * row_bytes / WARP_SIZE / size_of::<u32>() as i64
}

fn padded(size: i64) -> i64 {
    ceil_power_of_two(size).max(FRAGMENT_SIZE)
}
