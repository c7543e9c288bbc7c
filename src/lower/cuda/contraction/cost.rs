//! Estimates the cycles that a tiling takes, in order to rank tilings.
//!
//! ```text
//! throughput bound   blocks on one multiprocessor × (iterations × busy cycles + epilogue)
//! latency bound      waves of resident blocks × (first load + iterations × an iteration's latency + epilogue's)
//! memory bound       the operands, the result and any partial sums, once each through the GPU's memory
//! time               the three bounds, overlapped; plus split-K's second kernel
//! ```
//!
//! Rates and limits come from the [`GpuModel`]. On an H100, most estimates are within a fifth of the time.

use super::axes::Mn;
use super::epilogue::Loads;
use super::loader::TileLoader;
use super::math_unit::{MMA_K_BYTES, MathUnit};
use super::mma::{self, FRAGMENT_SIZE};
use super::tiling::Tiling;
use super::warp_tile::FMA_THREAD_GRID;
use crate::array::ElementType;
use crate::lower::ceil_div;
use crate::lower::cuda::grid::WARP_SIZE;
use crate::lower::product::{Product, Side};
use crate::machine::GpuModel;

/// How many times slower a kernel is if it spills registers. An estimate, large enough to rank it after the others.
const SPILL_SLOWDOWN: f64 = 4.0;
/// The fraction of the work that could overlap the slowest, but does not. An estimate.
const EXPOSED_FRACTION: f64 = 0.15;
/// The registers that a thread needs for addresses, indices and loop counters. An estimate.
const FIXED_REGISTERS: i64 = 48;
/// Fragments are taken to need one register for so many of the accumulators'. An estimate.
const ACCUMULATORS_PER_FRAGMENT_REGISTER: i64 = 2;
/// The most blocks that are resident on a multiprocessor. It is the limit of sm_75 and sm_86; the others allow more.
const MOST_RESIDENT_BLOCKS: i64 = 16;
/// The bytes that are wasted on each contiguous line of a tile. An estimate: half of a 32-byte sector.
const WASTED_BYTES_PER_LINE: f64 = 16.0;
/// The cycles to issue one warp's `cp.async`, with its address. An estimate.
const ASYNC_COPY_CYCLES: f64 = 2.0;
/// The same for a load through registers, with its guard, conversion and store. An estimate.
const REGISTER_COPY_CYCLES: f64 = 6.0;
/// How many threads that read the same words of shared memory are served for the price of one. An estimate.
const THREADS_PER_BROADCAST: i64 = 2;
/// The instructions with which a warp counts an iteration, waits for its tiles and finds them, as in the disassembly.
const LOOP_INSTRUCTIONS: i64 = 32;
/// From one `mma` to the next that adds to the same accumulator. An estimate.
const MMA_LATENCY_CYCLES: f64 = 32.0;
/// How many partial sums a thread of split-K's second kernel asks for before it waits. An estimate.
const PARTIAL_SUMS_IN_FLIGHT: i64 = 8;

pub struct CostModel<'a> {
    pub product: &'a Product<'a>,
    pub gpu: &'a GpuModel,
    pub unit: MathUnit,
    pub loaders: &'a Mn<TileLoader<'a>>,
    pub epilogue_loads: Loads,
}

/// The cycles of one iteration of a block's main loop.
struct IterationCycles {
    /// For how long it keeps the multiprocessor from other blocks' work.
    busy: f64,
    /// How long it takes if the block has the multiprocessor to itself.
    latency: f64,
}

impl CostModel<'_> {
    pub fn cycles(&self, tiling: Tiling) -> f64 {
        let Self { product, gpu, .. } = *self;
        let tiles = tiling.tile_counts(product);
        let blocks = product.batches() * tiles.m * tiles.n * tiling.split_k;
        let blocks_per_multiprocessor = ceil_div(blocks, gpu.multiprocessors);
        let waves = ceil_div(blocks_per_multiprocessor, self.resident_blocks(tiling));

        let (iteration, iterations) = (self.iteration_cycles(tiling), tiling.iterations(product) as f64);
        let epilogue = self.epilogue_cycles(tiling);
        let throughput_bound = blocks_per_multiprocessor as f64 * (iterations * iteration.busy + epilogue);
        let fetches = 1 + self.epilogue_loads.round_trips(product, tiling);
        let latency_bound =
            waves as f64 * (fetches as f64 * gpu.fetch_cycles + iterations * iteration.latency + epilogue);
        let slowdown = if self.thread_registers(tiling) > gpu.thread_registers { SPILL_SLOWDOWN } else { 1.0 };
        let memory_bound = self.memory_bytes(tiling) as f64 / gpu.memory_bytes_per_cycle;
        slowdown * overlapped(&[throughput_bound, latency_bound, memory_bound]) + self.split_k_cycles(tiling)
    }

    /// What the multiplying kernel must read and write. Most of a convolution's input is read again from the cache.
    fn memory_bytes(&self, tiling: Tiling) -> i64 {
        operand_bytes(self.product).saturating_add(tiling.partial_sum_bytes(self.product))
    }

    /// Each slice's sums go to shared memory and back, and then their total to global memory.
    fn epilogue_cycles(&self, tiling: Tiling) -> f64 {
        let bytes = tiling.epilogue_bytes(self.product, tiling.block_m) as f64;
        2.0 * bytes / self.gpu.shared_bytes_per_cycle + bytes / tiling.slices as f64 / self.gpu.global_bytes_per_cycle
    }

    /// The registers that a thread needs if it is not to spill.
    fn thread_registers(&self, tiling: Tiling) -> i64 {
        let accumulators = tiling.accumulator_registers(self.product);
        // Each level of a blocked sum has its own copy of them.
        let copies = 1 + tiling.summation(self.product, self.unit).levels() as i64;
        accumulators * copies + accumulators / ACCUMULATORS_PER_FRAGMENT_REGISTER + FIXED_REGISTERS
    }

    /// The occupancy: how many blocks a multiprocessor runs at once.
    fn resident_blocks(&self, tiling: Tiling) -> i64 {
        let block_registers = tiling.threads() * self.thread_registers(tiling).min(self.gpu.thread_registers);
        let by_registers = self.gpu.registers / block_registers;
        let by_shared_memory = self.gpu.shared_bytes / tiling.shared_bytes(self.product, self.unit);
        by_registers.min(by_shared_memory).min(MOST_RESIDENT_BLOCKS)
    }

    /// The kernel that adds up the partial sums, if there is one.
    fn split_k_cycles(&self, tiling: Tiling) -> f64 {
        if tiling.split_k == 1 {
            return 0.0;
        }
        // It reads them from the L2 cache at best, and then writes the result, while nothing else runs.
        let (gpu, partial_sums) = (self.gpu, tiling.partial_sum_bytes(self.product) as f64);
        let reading = partial_sums / (gpu.global_bytes_per_cycle * gpu.multiprocessors as f64);
        let writing = partial_sums / tiling.split_k as f64 / gpu.memory_bytes_per_cycle;
        let waiting = gpu.fetch_cycles * ceil_div(tiling.split_k, PARTIAL_SUMS_IN_FLIGHT) as f64;
        gpu.launch_cycles + overlapped(&[reading + writing, waiting])
    }

    fn iteration_cycles(&self, tiling: Tiling) -> IterationCycles {
        let gpu = self.gpu;
        let arithmetic = (tiling.block_m * tiling.block_n * tiling.block_k) as f64 / self.multiply_adds_per_cycle();
        let copies = Mn::from_fn(|side| self.copy_cycles(tiling, side));
        let instructions = (tiling.warps * (self.fragment_instructions(tiling) + LOOP_INSTRUCTIONS)) as f64;
        let others = instructions / gpu.schedulers as f64 + (copies.m.issue + copies.n.issue);
        let issue = match self.unit {
            // The schedulers go on to other instructions while the tensor cores work.
            MathUnit::TensorCores(_) => overlapped(&[arithmetic, others]),
            MathUnit::Fma(_) => arithmetic + others,
        };
        let shared_memory = self.shared_traffic_bytes(tiling) as f64 / gpu.shared_bytes_per_cycle;
        let global_memory = copies.m.transfer + copies.n.transfer;

        // A block with fewer warps than there are schedulers leaves some idle.
        let issue_alone = issue * (gpu.schedulers as f64 / tiling.warps as f64).max(1.0);
        let chain = match self.unit {
            MathUnit::TensorCores(_) => self.unit.additions(tiling.slice_k()) as f64 * MMA_LATENCY_CYCLES,
            MathUnit::Fma(_) => 0.0,
        };
        IterationCycles {
            busy: overlapped(&[issue, shared_memory, global_memory]),
            latency: overlapped(&[issue_alone.max(chain) + gpu.barrier_cycles, copies.m.wait.max(copies.n.wait)]),
        }
    }

    /// What a warp issues in one iteration to load its fragments, and to round them to TF32.
    fn fragment_instructions(&self, tiling: Tiling) -> i64 {
        let MathUnit::TensorCores(ty) = self.unit else { return 0 };
        let steps = tiling.slice_k() * self.unit.factor_bytes() / MMA_K_BYTES;
        let of_side = |side| {
            let fragments = steps * tiling.warp_tile()[side] / FRAGMENT_SIZE;
            fragments * mma::fragment_instructions(self.gpu, ty, self.loaders[side].is_k_major)
        };
        of_side(Side::M) + of_side(Side::N)
    }

    fn multiply_adds_per_cycle(&self) -> f64 {
        let speedup = match self.unit {
            MathUnit::TensorCores(_) => {
                let mut dots = self.product.fusion.machine.dots.iter();
                dots.find(|dot| dot.factors.lhs == self.unit.factor_type()).expect("an instruction").speedup
            }
            // An A100 does f64 at half the rate of f32. Integers are assumed to scale in the same way.
            MathUnit::Fma(ty) => ElementType::F32.bytes() as f64 / ty.bytes() as f64,
        };
        speedup * self.gpu.f32_fmas_per_cycle
    }

    /// What one iteration writes to shared memory and reads from it.
    fn shared_traffic_bytes(&self, tiling: Tiling) -> i64 {
        let Mn { m, n } = tiling.warp_tile();
        // The factors that a warp reads for each element of K.
        let warp_reads = match self.unit {
            MathUnit::TensorCores(_) => m + n,
            MathUnit::Fma(_) => (m / FMA_THREAD_GRID.m + n / FMA_THREAD_GRID.n) * WARP_SIZE / THREADS_PER_BROADCAST,
        };
        tiling.warps * warp_reads * tiling.slice_k() * self.unit.factor_bytes() + tiling.stage_bytes(self.unit)
    }

    fn copy_cycles(&self, tiling: Tiling, side: Side) -> CopyCycles {
        let (free, bytes) = (tiling.block_tile()[side], self.unit.factor_bytes());
        let (loader, elements) = (self.loaders[side].for_tiles_of(free), free * tiling.block_k);
        let line_bytes = bytes * if loader.is_k_major { tiling.block_k } else { free };
        let transferred_bytes = (elements * bytes) as f64 * (1.0 + WASTED_BYTES_PER_LINE / line_bytes as f64);
        let instructions = elements as f64 / (loader.lanes * WARP_SIZE) as f64;
        let fetches = match loader.is_async {
            // `cp.async` spreads a load's latency over the iterations by which it is ahead.
            true => 1.0 / (tiling.stages - 1).max(1) as f64,
            false => loader.round_trips(elements / tiling.threads()) as f64,
        };
        CopyCycles {
            wait: fetches * self.gpu.fetch_cycles,
            issue: instructions * if loader.is_async { ASYNC_COPY_CYCLES } else { REGISTER_COPY_CYCLES },
            transfer: transferred_bytes / self.gpu.global_bytes_per_cycle,
        }
    }
}

/// The cycles to copy one operand's tile into shared memory.
struct CopyCycles {
    /// Spent on issuing instructions.
    issue: f64,
    /// Spent on moving the bytes from global memory.
    transfer: f64,
    /// Spent on waiting for them, if nothing else runs.
    wait: f64,
}

pub fn operand_bytes(product: &Product) -> i64 {
    let [m, n] = [Side::M, Side::N].map(|side| product.fusion.computation.array(product.operand(side)).byte_size());
    (m as i64).saturating_add(n as i64)
}

/// The time of several things that run side by side: the slowest, and a fraction of the others.
pub fn overlapped(times: &[f64]) -> f64 {
    let slowest = times.iter().copied().fold(0.0, f64::max);
    slowest + EXPOSED_FRACTION * (times.iter().sum::<f64>() - slowest)
}
