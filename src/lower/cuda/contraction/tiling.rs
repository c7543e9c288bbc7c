//! The parameters of a tiled contraction, and the sizes that follow from them.

use super::axes::Mn;
use super::math_unit::MathUnit;
use crate::lower::ceil_div;
use crate::lower::cuda::grid::{REGISTER_BYTES, WARP_SIZE};
use crate::lower::product::{Product, Side};
use crate::lower::summation::Blocks;
use serde::{Deserialize, Serialize};

/// The elements by which the epilogue's rows are padded in shared memory. Consecutive rows of 4-byte sums then start
/// eight banks apart, so four rows of eight columns cover the 32 banks.
pub(super) const EPILOGUE_PADDING: i64 = 8;
/// The epilogue may use so much shared memory even if the main loop uses less. An estimate of what costs no occupancy.
const EPILOGUE_ALLOWANCE_BYTES: i64 = 16 << 10;

/// How a contraction is divided among blocks and warps. All but `stages` are powers of two.
///
/// Tuning files hold it as JSON, so the names of its fields are part of that format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    /// The rows of the block tile.
    pub block_m: i64,
    /// The columns of the block tile.
    pub block_n: i64,
    /// How much of K one iteration of the main loop covers.
    pub block_k: i64,
    /// The warps in a block.
    pub warps: i64,
    /// How many tiles of each operand shared memory holds.
    pub stages: i64,
    /// How many blocks share one block tile, each with a part of K.
    pub split_k: i64,
    /// How many warps share one warp tile, each with a slice of `block_k`. CUTLASS calls this sliced-K.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub slices: i64,
}

fn one() -> i64 {
    1
}

fn is_one(count: &i64) -> bool {
    *count == 1
}

impl Tiling {
    pub(super) fn threads(self) -> i64 {
        self.warps * WARP_SIZE
    }

    pub(super) fn block_tile(self) -> Mn<i64> {
        Mn { m: self.block_m, n: self.block_n }
    }

    /// The block tiles that cover the result.
    pub(super) fn tile_counts(self, product: &Product) -> Mn<i64> {
        Mn::from_fn(|side| ceil_div(product.size(side), self.block_tile()[side]))
    }

    /// The warps along each side of the block tile. Warp tiles are as square as can be, which reads the least.
    pub(super) fn warp_grid(self) -> Mn<i64> {
        let mut grid = Mn { m: 1, n: 1 };
        for _ in 0..(self.warps / self.slices).ilog2() {
            if self.block_m / grid.m < self.block_n / grid.n {
                grid.n *= 2;
            } else {
                grid.m *= 2;
            }
        }
        grid
    }

    pub(super) fn warp_tile(self) -> Mn<i64> {
        Mn::from_fn(|side| self.block_tile()[side] / self.warp_grid()[side])
    }

    /// How much of K a warp covers in one iteration.
    pub(super) fn slice_k(self) -> i64 {
        self.block_k / self.slices
    }

    /// The iterations of a block's main loop.
    pub(super) fn iterations(self, product: &Product) -> i64 {
        ceil_div(product.k(), self.block_k * self.split_k)
    }

    /// How those iterations are grouped to keep long sums accurate.
    pub(super) fn summation(self, product: &Product, unit: MathUnit) -> Blocks {
        product.blocks(self.iterations(product), unit.additions(self.slice_k()))
    }

    /// The shared memory of one stage: a tile of each operand.
    pub(super) fn stage_bytes(self, unit: MathUnit) -> i64 {
        (self.block_m + self.block_n) * self.block_k * unit.factor_bytes()
    }

    /// The elements that one slice's sums of so many rows take in the epilogue's shared memory.
    pub(super) fn epilogue_elements(self, rows: i64) -> i64 {
        rows * (self.block_n + EPILOGUE_PADDING)
    }

    pub(super) fn epilogue_bytes(self, product: &Product, rows: i64) -> i64 {
        self.slices * self.epilogue_elements(rows) * i64::from(product.prim().bytes())
    }

    /// The rows that the epilogue passes through shared memory at once: all if they fit, or else a warp tile's.
    pub(super) fn epilogue_rows(self, product: &Product, unit: MathUnit) -> i64 {
        let available = (self.stages * self.stage_bytes(unit)).max(EPILOGUE_ALLOWANCE_BYTES);
        if self.epilogue_bytes(product, self.block_m) <= available { self.block_m } else { self.warp_tile().m }
    }

    /// A block's shared memory, which the main loop and the epilogue use one after the other.
    pub(super) fn shared_bytes(self, product: &Product, unit: MathUnit) -> i64 {
        (self.stages * self.stage_bytes(unit)).max(self.epilogue_bytes(product, self.epilogue_rows(product, unit)))
    }

    /// The registers that a thread's accumulators take.
    pub(super) fn accumulator_registers(self, product: &Product) -> i64 {
        self.slices * self.block_m * self.block_n / self.threads()
            * (i64::from(product.prim().bytes()) / REGISTER_BYTES)
    }

    /// The size of split-K's temporary.
    pub(super) fn partial_sum_bytes(self, product: &Product) -> i64 {
        let results = product.batches() * product.size(Side::M) * product.size(Side::N);
        results.saturating_mul(self.split_k * i64::from(product.prim().bytes()))
    }
}
