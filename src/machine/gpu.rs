//! The models of NVIDIA's GPUs.
//!
//! Each architecture has the sizes and rates that NVIDIA publishes for one of its GPUs. Latencies and the costs that
//! passes weigh are estimates. Only the H100's have been compared with a GPU's times.

use super::*;
use crate::artifact::Architecture;
use ElementType::{Bf16, F16, F32, S8, S32};

/// The figures that the CUDA skeletons read. Times are in cycles, and rates are for one multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuModel {
    pub multiprocessors: i64,
    /// Warp schedulers, each of which starts one instruction in a cycle.
    pub schedulers: i64,
    /// The 32-bit registers of a multiprocessor, and the most that a thread may have.
    pub registers: i64,
    pub thread_registers: i64,
    /// The shared memory of a multiprocessor, and the most that a block may have.
    pub shared_bytes: i64,
    pub block_shared_bytes: i64,
    pub f32_fmas_per_cycle: f64,
    pub shared_bytes_per_cycle: f64,
    pub global_bytes_per_cycle: f64,
    /// Between the L2 cache and memory, for the whole GPU.
    pub memory_bytes_per_cycle: f64,
    /// From asking for global memory until it arrives.
    pub fetch_cycles: f64,
    pub barrier_cycles: f64,
    pub launch_cycles: f64,
    /// Whether it has `cp.async`, which copies from global to shared memory without passing through registers.
    pub has_async_copy: bool,
    /// `wgmma`, and the tensor memory accelerator that feeds it.
    pub has_warpgroup_mma: bool,
    /// `griddepcontrol`, by which a kernel starts while the one before it ends.
    pub has_dependent_launch: bool,
    /// `cvt.rn.tf32.f32`, which rounds to the nearest and ties to even.
    pub has_tf32_rounding: bool,
    /// The forms of `mma.sync`.
    tensor_cores: &'static [DotInstruction],
}

const A100: GpuModel = GpuModel {
    multiprocessors: 108,
    schedulers: 4,
    registers: 1 << 16,
    thread_registers: 255,
    shared_bytes: 164 << 10,
    block_shared_bytes: block_shared_bytes(80, None),
    f32_fmas_per_cycle: 64.0,
    // 32 banks of 4 bytes.
    shared_bytes_per_cycle: 128.0,
    // Near the L2 cache's share for each multiprocessor, since blocks that run together read the same operands.
    global_bytes_per_cycle: 40.0,
    // 1.56 TB a second at 1.41 GHz.
    memory_bytes_per_cycle: 1100.0,
    fetch_cycles: 1000.0,
    barrier_cycles: 100.0,
    // About 3 microseconds.
    launch_cycles: 4000.0,
    has_async_copy: true,
    has_warpgroup_mma: false,
    has_dependent_launch: false,
    has_tf32_rounding: false,
    // 312 TFLOPS in the 16-bit floats, against 19.5 with FMAs.
    tensor_cores: &tensor_cores(16.0),
};

/// For sm_75: its own limits, with the A100's rates.
const TURING: GpuModel =
    GpuModel { block_shared_bytes: block_shared_bytes(75, None), has_async_copy: false, tensor_cores: &[], ..A100 };

const A40: GpuModel = GpuModel {
    multiprocessors: 84,
    shared_bytes: 100 << 10,
    f32_fmas_per_cycle: 128.0,
    global_bytes_per_cycle: 20.0,
    memory_bytes_per_cycle: 400.0,
    launch_cycles: 5000.0,
    // 150 TFLOPS against 37.4.
    tensor_cores: &tensor_cores(4.0),
    ..A100
};

/// Its multiprocessor has the A40's rates: 362 TFLOPS against 91.6.
const L40S: GpuModel = GpuModel { multiprocessors: 142, memory_bytes_per_cycle: 340.0, launch_cycles: 7500.0, ..A40 };

/// The SXM form.
const H100: GpuModel = GpuModel {
    multiprocessors: 132,
    shared_bytes: 228 << 10,
    f32_fmas_per_cycle: 128.0,
    global_bytes_per_cycle: 33.0,
    memory_bytes_per_cycle: 1800.0,
    launch_cycles: 5500.0,
    has_dependent_launch: true,
    has_tf32_rounding: true,
    // 989 TFLOPS against 67 takes `wgmma`. This estimates that `mma.sync` reaches five eighths of it.
    tensor_cores: &tensor_cores(10.0),
    ..A100
};

/// For code that runs on nothing else.
const H100_ALONE: GpuModel =
    GpuModel { block_shared_bytes: block_shared_bytes(90, Some('a')), has_warpgroup_mma: true, ..H100 };

/// Its faster tensor cores take instructions of their own, so `mma.sync` is given the H100's rates.
const B200: GpuModel = GpuModel { multiprocessors: 148, memory_bytes_per_cycle: 4000.0, ..H100 };

const B200_ALONE: GpuModel = GpuModel { block_shared_bytes: block_shared_bytes(100, Some('a')), ..B200 };

/// Its multiprocessor has the L40S's rates.
const RTX_PRO_6000: GpuModel = GpuModel {
    multiprocessors: 188,
    memory_bytes_per_cycle: 680.0,
    has_dependent_launch: true,
    has_tf32_rounding: true,
    ..L40S
};

impl GpuModel {
    /// Architectures whose models are equal share one lowering.
    pub const fn of(architecture: Architecture) -> &'static Self {
        match (architecture.capability, architecture.suffix) {
            (..80, _) => &TURING,
            (80 | 87, _) => &A100,
            (89, _) => &L40S,
            (81..90, _) => &A40,
            (90..100, Some('a')) => &H100_ALONE,
            (90..100, _) => &H100,
            (100..120, Some('a')) => &B200_ALONE,
            (100..120, _) => &B200,
            (120.., _) => &RTX_PRO_6000,
        }
    }
}

const fn block_shared_bytes(capability: u32, suffix: Option<char>) -> i64 {
    Architecture { capability, suffix }.block_shared_bytes() as i64
}

const fn mma(factor: ElementType, accumulator: ElementType, depth: i64, speedup: f64) -> DotInstruction {
    let rounds_to_tf32 = matches!(factor, F32);
    let factors = Operands { lhs: factor, rhs: factor };
    DotInstruction { opcode: None, factors, accumulator, rounds_to_tf32, depth, speedup }
}

/// The forms of `mma.sync` with tiles of 16×8. `speedup` is that of the 16-bit floats. s8 has twice their rate, and
/// TF32 half of it.
const fn tensor_cores(speedup: f64) -> [DotInstruction; 4] {
    [
        mma(S8, S32, 32, 2.0 * speedup),
        mma(Bf16, F32, 16, speedup),
        mma(F16, F32, 16, speedup),
        mma(F32, F32, 8, speedup / 2.0),
    ]
}

const SKELETONS: Skeletons = Skeletons {
    top_k: false,
    fourier: false,
    factorisations: false,
    // Groups of threads read a matrix well in either order.
    matrix_vector: false,
    sliding_windows: false,
    // A group of threads keeps its row in registers.
    kept_rows: false,
    thread_groups: Some(ThreadGroups { vector_bytes: 16 }),
    prepacked_operands: false,
    exact_depth: false,
    library_gemm: true,
    sweeps: Sweeps::OnTensorCores,
    // Large enough that the launches of each block are not felt.
    attention_blocks: AttentionBlocks::InTurn { bytes: 256 << 20 },
    custom_calls: false,
};

const COSTS: Costs = Costs {
    // About 10 T operations a second, against 1.6 TB of memory.
    memory_byte: 6.0,
    // A microsecond. A kernel that waits for another takes two or three, but work that is repeated to save it often
    // fills only part of the GPU.
    kernel: 1e7,
    // What memory moves in about 3 microseconds.
    launch_bytes: 4 << 20,
    merges_epilogues: true,
    uncached_bytes: 32 << 20,
    transposed_operands: None,
    // A part of a row is the work of one block, and a part of a column that of a few threads.
    reductions: ReductionParts {
        enough_rows: 64,
        row_terms: 1 << 12,
        column_elements: 0,
        least_column_terms: 512,
        most_column_terms: 512,
    },
    // A warp scans a row and a thread a column, so both are 16,384 threads: a warp for every scheduler.
    enough_scan_rows: 512,
    enough_scan_columns: 16384,
    // On an H100 a loop is quicker for 8×8×8, and tiles mostly are for 8×8×32.
    untiled_multiply_adds: 512,
    // One thread applies all the updates of an element, so copies shorten its work.
    updates_per_scatter_copy: Some(256),
    // Each trip takes launches, beside which no latency is felt.
    latency_bound_elements: 0,
};

impl Machine {
    pub const fn for_gpu(architecture: Architecture, allows_tf32: bool) -> Self {
        let gpu = GpuModel::of(architecture);
        Self {
            processor: Processor::Gpu(gpu),
            // A thread has no vector registers. This is its widest scalar.
            vector_bytes: 8,
            issue_width: 1.0,
            instructions: Instructions {
                has_fma: true,
                has_f16_conversion: true,
                has_bf16_rounding: architecture.capability >= 80,
                has_ieee_min_max: true,
                has_masked_loads: false,
                has_table_lookup: false,
                has_parallel_lanes: false,
                has_prefetch: false,
                denormals: Denormals::KeptInF64,
                propagates_nan_payloads: false,
            },
            dots: gpu.tensor_cores,
            skeletons: &SKELETONS,
            costs: &COSTS,
            has_threads: true,
            allows_tf32,
            allows_winograd: false,
        }
    }
}
