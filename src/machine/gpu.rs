//! The model of an NVIDIA GPU.
//!
//! Sizes and rates are those that NVIDIA publishes for the A100. Latencies and the costs that passes weigh are
//! estimates, of which none has been measured.

use super::*;
use ElementType::{Bf16, F16, F32, S8, S32};

/// The figures that the CUDA skeletons read. Times are in cycles, and rates are for one multiprocessor.
#[derive(Clone, Copy, Debug)]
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
    /// From asking for global memory until it arrives.
    pub fetch_cycles: f64,
    pub barrier_cycles: f64,
    pub launch_cycles: f64,
    /// Whether it has `cp.async`, which copies from global to shared memory without passing through registers.
    pub has_async_copy: bool,
}

/// For sm_80 and every later architecture.
const AMPERE: GpuModel = GpuModel {
    multiprocessors: 108,
    schedulers: 4,
    registers: 1 << 16,
    thread_registers: 255,
    shared_bytes: 164 << 10,
    block_shared_bytes: crate::artifact::MAX_SHARED_BYTES as i64,
    f32_fmas_per_cycle: 64.0,
    // 32 banks of 4 bytes.
    shared_bytes_per_cycle: 128.0,
    // Near the L2 cache's share for each multiprocessor, since blocks that run together read the same operands.
    global_bytes_per_cycle: 40.0,
    fetch_cycles: 1000.0,
    barrier_cycles: 100.0,
    // About 3 microseconds.
    launch_cycles: 4000.0,
    has_async_copy: true,
};

/// For sm_75: its own limits, with the A100's rates.
const TURING: GpuModel = GpuModel { block_shared_bytes: 64 << 10, has_async_copy: false, ..AMPERE };

const fn mma(factor: ElementType, accumulator: ElementType, depth: i64, speedup: f64) -> DotInstruction {
    let rounds_to_tf32 = matches!(factor, F32);
    DotInstruction { factors: Operands { lhs: factor, rhs: factor }, accumulator, rounds_to_tf32, depth, speedup }
}

/// The forms of `mma.sync` with tiles of 16×8. The A100 does 624 TOPS in s8, 312 TFLOPS in the 16-bit floats and 156 in
/// TF32, against 19.5 with FMAs.
const TENSOR_CORES: [DotInstruction; 4] =
    [mma(S8, S32, 32, 32.0), mma(Bf16, F32, 16, 16.0), mma(F16, F32, 16, 16.0), mma(F32, F32, 8, 8.0)];

const SKELETONS: Skeletons = Skeletons {
    top_k: false,
    fourier: false,
    factorisations: false,
    // Groups of threads read a matrix well in either order.
    matrix_vector: false,
    // A group of threads keeps its row in registers.
    kept_rows: false,
    prepacked_operands: false,
    exact_depth: false,
    library_gemm: true,
    fused_attention: true,
    // Large enough that the launches of each block are not felt.
    attention_blocks: AttentionBlocks::InTurn { bytes: 256 << 20 },
    custom_calls: false,
};

const COSTS: Costs = Costs {
    // About 10 T operations a second, against 1.6 TB of memory.
    memory_byte: 6.0,
    // Far less than a launch's latency, most of which the kernel before it hides.
    kernel: 1e6,
    // What memory moves in about 3 microseconds.
    launch_bytes: 4 << 20,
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
    // Threads share a scatter by its destination.
    updates_per_scatter_copy: None,
    // Each trip takes launches, beside which no latency is felt.
    latency_bound_elements: 0,
};

impl Machine {
    /// `capability` is 80 for sm_80.
    pub const fn for_gpu(capability: u32, allows_tf32: bool) -> Self {
        let is_ampere = capability >= 80;
        Self {
            processor: Processor::Gpu(if is_ampere { &AMPERE } else { &TURING }),
            // A thread has no vector registers. This is its widest scalar.
            vector_bytes: 8,
            issue_width: 1.0,
            instructions: Instructions {
                has_fma: true,
                has_f16_conversion: true,
                has_bf16_rounding: is_ampere,
                has_ieee_min_max: true,
                has_masked_loads: false,
                has_parallel_lanes: false,
                flushes_f64_denormals: false,
                propagates_nan_payloads: false,
            },
            dots: if is_ampere { &TENSOR_CORES } else { &[] },
            skeletons: &SKELETONS,
            costs: &COSTS,
            has_threads: true,
            allows_tf32,
        }
    }
}
