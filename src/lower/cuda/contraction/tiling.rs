//! The ways to tile a contraction, and a model that ranks them.

use super::SIDES;
use super::cores::{Cores, TENSOR_DEPTH_BYTES};
use super::slab::Matrix;
use super::tensor::FRAGMENT;
use super::warp_tile::THREAD_GRID;
use crate::lower::cuda::ceil_div;
use crate::lower::cuda::team::WARP;
use crate::lower::product::Product;
use crate::lower::summation::Blocks;
use crate::machine::GpuModel;
use serde::{Deserialize, Serialize};

const MOST_STAGES: i64 = 4;
/// The sums of the parts of a split depth take no more memory than this.
const MOST_PART_BYTES: i64 = 64 << 20;

/// How a contraction is cut up among blocks and warps. All but `stages` are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    /// The rows and columns of a block's tile.
    pub block_m: i64,
    pub block_n: i64,
    /// The depth of the operands' slabs in shared memory.
    pub block_k: i64,
    pub warps: i64,
    /// How many slabs of each operand shared memory holds.
    pub stages: i64,
    /// How many blocks share the depth of a tile.
    pub split_k: i64,
}

/// Every legal tiling, and at least one. The one that looks quickest is first.
pub fn tilings(product: &Product) -> Vec<Tiling> {
    let cores = Cores::of(product);
    let model = Model {
        product,
        gpu: product.fusion.machine.gpu(),
        cores,
        matrices: SIDES.map(|side| Matrix::of(product, side, cores)),
    };
    // From `least` to `most`, but no further than covers `size`.
    let powers = |least: i64, most: i64, size: i64| {
        std::iter::successors(Some(least), move |&power| (power < most.min(size)).then_some(2 * power))
    };
    let [rows, columns] = SIDES.map(|side| powers(FRAGMENT, 256, product.size(side)));
    let depths = powers(TENSOR_DEPTH_BYTES / cores.factor_bytes(), 128 / cores.factor_bytes(), product.k());
    let mut ranked = Vec::new();
    for (block_m, block_n) in rows.flat_map(|rows| columns.clone().map(move |columns| (rows, columns))) {
        for (block_k, warps) in depths.clone().flat_map(|depth| [1, 2, 4, 8].map(|warps| (depth, warps))) {
            for split_k in powers(1, 256, product.k() / block_k / 2) {
                let staged =
                    (1..=MOST_STAGES).map(|stages| Tiling { block_m, block_n, block_k, warps, stages, split_k });
                ranked
                    .extend(staged.filter(|&tiling| model.allows(tiling)).map(|tiling| (model.cycles(tiling), tiling)));
            }
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked.into_iter().map(|(_, tiling)| tiling).collect()
}

impl Tiling {
    pub(super) fn widths(self) -> [i64; 2] {
        [self.block_m, self.block_n]
    }

    /// The warps down and across a tile. The squarer their parts, the less they read.
    pub(super) fn warp_grid(self) -> [i64; 2] {
        let mut grid = [1, 1];
        for _ in 0..self.warps.ilog2() {
            grid[usize::from(self.block_m / grid[0] < self.block_n / grid[1])] *= 2;
        }
        grid
    }

    pub(super) fn warp_sizes(self) -> [i64; 2] {
        let grid = self.warp_grid();
        [self.block_m / grid[0], self.block_n / grid[1]]
    }

    /// The slabs that a block goes through.
    pub(super) fn steps(self, product: &Product) -> i64 {
        ceil_div(product.k(), self.block_k * self.split_k)
    }

    pub(super) fn summation(self, product: &Product, cores: Cores) -> Blocks {
        product.blocks(self.steps(product), cores.additions(self.block_k))
    }

    fn slab_bytes(self, cores: Cores) -> i64 {
        (self.block_m + self.block_n) * self.block_k * cores.factor_bytes()
    }

    /// The threads that store sums together have four rows of eight, and this puts those in different banks.
    pub(super) fn band_pitch(self) -> i64 {
        self.block_n + 8
    }

    fn band_bytes(self, product: &Product, rows: i64) -> i64 {
        rows * self.band_pitch() * i64::from(product.prim().bytes())
    }

    /// The rows of sums that go through shared memory at once: all, if the slabs leave room, or else those of one warp.
    pub(super) fn band_rows(self, product: &Product, cores: Cores) -> i64 {
        let room = (self.stages * self.slab_bytes(cores)).max(16 << 10);
        if self.band_bytes(product, self.block_m) <= room { self.block_m } else { self.warp_sizes()[0] }
    }

    fn shared_bytes(self, product: &Product, cores: Cores) -> i64 {
        (self.stages * self.slab_bytes(cores)).max(self.band_bytes(product, self.band_rows(product, cores)))
    }
}

/// Enough to rank a tiling whose sums do not fit in registers after those whose do.
const SPILLING_FACTOR: f64 = 4.0;
/// How much of the work that could overlap the slowest does not.
const EXPOSED: f64 = 0.15;

struct Model<'a> {
    product: &'a Product<'a>,
    gpu: &'a GpuModel,
    cores: Cores,
    matrices: [Matrix<'a>; 2],
}

impl Model<'_> {
    /// The registers of a thread's sums.
    fn sum_registers(&self, tiling: Tiling) -> i64 {
        tiling.block_m * tiling.block_n / (tiling.warps * WARP) * i64::from(self.product.prim().bytes() / 4)
    }

    fn part_bytes(&self, tiling: Tiling) -> i64 {
        let sums = self.product.batches() * SIDES.map(|side| self.product.size(side)).iter().product::<i64>();
        sums.saturating_mul(tiling.split_k * i64::from(self.product.prim().bytes()))
    }

    fn allows(&self, tiling: Tiling) -> bool {
        let (product, steps, [rows, columns]) = (self.product, tiling.steps(self.product), tiling.warp_sizes());
        // Operands that threads compute wait in registers too, and so do the offsets of narrow copies.
        let is_lean =
            self.matrices.iter().all(|matrix| matrix.is_copied && matrix.lanes * self.cores.factor_bytes() == 16);
        let most_sums = if matches!(self.cores, Cores::Tensor(_)) && is_lean { 128 } else { 64 };
        let most_stages = if self.matrices.iter().any(|matrix| matrix.is_copied) { steps + 1 } else { 2 };
        rows.min(columns) >= FRAGMENT
            && rows.max(columns) <= 64
            && self.sum_registers(tiling) <= most_sums
            && if steps == 1 { tiling.stages == 1 } else { (2..=most_stages).contains(&tiling.stages) }
            && tiling.shared_bytes(product, self.cores) <= self.gpu.block_shared_bytes
            && (tiling.split_k - 1) * steps * tiling.block_k < product.k()
            && (tiling.split_k == 1 || self.part_bytes(tiling) <= MOST_PART_BYTES)
    }

    fn products_per_cycle(&self) -> f64 {
        let dots = self.product.fusion.machine.dots;
        let speedup = match self.cores {
            Cores::Tensor(_) => {
                dots.iter().find(|dot| dot.factors.lhs == self.cores.factor_type()).expect("an instruction").speedup
            }
            Cores::Scalar(ty) => 4.0 / ty.bytes() as f64,
        };
        speedup * self.gpu.f32_fmas_per_cycle
    }

    /// The cycles for which a block's step occupies its multiprocessor, and those that it takes if it is alone there.
    fn step_cycles(&self, tiling: Tiling) -> (f64, f64) {
        let (bytes, [rows, columns]) = (self.cores.factor_bytes(), tiling.warp_sizes());
        let arithmetic = (tiling.block_m * tiling.block_n * tiling.block_k) as f64 / self.products_per_cycle();
        let read = match self.cores {
            Cores::Tensor(_) => rows + columns,
            // Threads that read the same word are served two at a time.
            Cores::Scalar(_) => (rows / THREAD_GRID[0] + columns / THREAD_GRID[1]) * WARP / 2,
        };
        let shared = (tiling.warps * read * tiling.block_k * bytes + tiling.slab_bytes(self.cores)) as f64
            / self.gpu.shared_bytes_per_cycle;
        let (mut global, mut issue, mut wait) = (0.0, 0.0, self.gpu.fetch_cycles / (tiling.stages - 1).max(1) as f64);
        for (matrix, width) in self.matrices.iter().zip(tiling.widths()) {
            let line = bytes * if matrix.along_depth { tiling.block_k } else { width };
            global +=
                (width * tiling.block_k * bytes) as f64 * (1.0 + 16.0 / line as f64) / self.gpu.global_bytes_per_cycle;
            let fetches = (width * tiling.block_k) as f64 / (matrix.lanes * WARP) as f64;
            issue += fetches * if matrix.is_copied { 2.0 } else { 6.0 };
            wait = if matrix.is_copied { wait } else { self.gpu.fetch_cycles };
        }
        let alone = (arithmetic + issue) * (self.gpu.schedulers as f64 / tiling.warps as f64).max(1.0);
        (overlapped(&[arithmetic + issue, shared, global]), overlapped(&[alone + self.gpu.barrier_cycles, wait]))
    }

    fn cycles(&self, tiling: Tiling) -> f64 {
        let (product, threads) = (self.product, tiling.warps * WARP);
        let tiles = [0, 1].map(|side| ceil_div(product.size(SIDES[side]), tiling.widths()[side]));
        let blocks = ceil_div(product.batches() * tiles[0] * tiles[1] * tiling.split_k, self.gpu.multiprocessors);
        let levels = tiling.summation(product, self.cores).levels() as i64;
        let wanted = self.sum_registers(tiling) * (3 + 2 * levels) / 2 + 48;
        let registers = threads * wanted.min(self.gpu.thread_registers);
        let resident = (self.gpu.registers / registers)
            .min(self.gpu.shared_bytes / tiling.shared_bytes(product, self.cores))
            .min(16);
        let ((busy, alone), steps) = (self.step_cycles(tiling), tiling.steps(product) as f64);
        let epilogue = tiling.band_bytes(product, tiling.block_m) as f64 / self.gpu.global_bytes_per_cycle;
        let throughput = blocks as f64 * (steps * busy + epilogue);
        let latency = ceil_div(blocks, resident) as f64 * (self.gpu.fetch_cycles + steps * alone + epilogue);
        let adding = self.gpu.launch_cycles
            + self.part_bytes(tiling) as f64 / (self.gpu.global_bytes_per_cycle * self.gpu.multiprocessors as f64);
        let spilling = if wanted > self.gpu.thread_registers { SPILLING_FACTOR } else { 1.0 };
        spilling * overlapped(&[throughput, latency]) + if tiling.split_k > 1 { adding } else { 0.0 }
    }
}

/// The time of several things that run side by side.
fn overlapped(times: &[f64]) -> f64 {
    let slowest = times.iter().copied().fold(0.0, f64::max);
    slowest + EXPOSED * (times.iter().sum::<f64>() - slowest)
}
