//! The model of a CPU.
//!
//! An object is compiled for an instruction set, and runs on any processor that has it. So the vectors come from
//! `--cpu`, while the caches are those of one ordinary core, AMD's Zen 3. A *guess* is a figure that only the
//! benchmarks as a whole have checked.

use super::*;
use ElementType::{Bf16, F32, S8, S16, S32, U8};

/// What an instruction set offers.
#[derive(Clone, Copy, Debug)]
pub struct VectorUnit {
    pub bytes: u32,
    pub registers: u32,
    pub has_fma: bool,
    pub has_f16_conversion: bool,
    pub has_table_lookup: bool,
    pub denormals: Denormals,
    /// The preferred first.
    pub dots: &'static [DotInstruction],
}

impl VectorUnit {
    pub const SSE: Self = Self {
        bytes: 16,
        registers: 16,
        has_fma: false,
        has_f16_conversion: false,
        has_table_lookup: false,
        denormals: Denormals::Flushed,
        dots: &[PAIRS_OF_HALVES],
    };
    pub const AVX: Self = Self { bytes: 32, ..Self::SSE };
    pub const AVX2: Self = Self { has_fma: true, has_f16_conversion: true, has_table_lookup: true, ..Self::AVX };
    pub const AVX_VNNI: Self = Self { dots: &[VPDPBUSD, PAIRS_OF_HALVES], ..Self::AVX2 };
    pub const AVX512: Self = Self { bytes: 64, registers: 32, ..Self::AVX2 };
    pub const AVX512_VNNI: Self = Self { dots: Self::AVX_VNNI.dots, ..Self::AVX512 };
    pub const AVX512_BF16: Self = Self { dots: &[VPDPBUSD, PAIRS_OF_HALVES, VDPBF16PS], ..Self::AVX512 };
    /// It has no vectors, so LLVM keeps each in four of the 32 registers for floats.
    pub const RISCV: Self =
        Self { registers: 8, has_fma: true, denormals: Denormals::Unflushed, dots: &[], ..Self::SSE };

    /// I8MM counts only together with the dot-product extension.
    pub const fn neon(has_dot_product: bool, has_i8mm: bool, has_bf16: bool) -> Self {
        let dots: &[DotInstruction] = match (has_dot_product, has_i8mm, has_bf16) {
            (false, _, false) => &[PAIRS_OF_HALVES],
            (false, _, true) => &[PAIRS_OF_HALVES, BFMMLA, BFDOT],
            (true, false, false) => &[SDOT, UDOT, PAIRS_OF_HALVES],
            (true, false, true) => &[SDOT, UDOT, PAIRS_OF_HALVES, BFMMLA, BFDOT],
            (true, true, false) => &[SMMLA, UMMLA, USMMLA, SDOT, UDOT, USDOT, PAIRS_OF_HALVES],
            (true, true, true) => &[SMMLA, UMMLA, USMMLA, SDOT, UDOT, USDOT, PAIRS_OF_HALVES, BFMMLA, BFDOT],
        };
        Self { bytes: 16, registers: 32, has_table_lookup: false, dots, ..Self::AVX2 }
    }
}

/// An instruction that adds products to the 32-bit sums in a register. Each word of its factors holds four bytes or two
/// bf16s.
///
/// Most multiply word by word. The *matrix* instructions, `*mmla`, take each register as 2 × 2 words, and multiply the
/// first by the transpose of the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DotOpcode {
    Vpdpbusd,
    Vdpbf16ps,
    Sdot,
    Udot,
    Usdot,
    Bfdot,
    Smmla,
    Ummla,
    Usmmla,
    Bfmmla,
}

/// The figures that the CPU's skeletons read. Times are in cycles.
#[derive(Clone, Copy, Debug)]
pub struct CpuModel {
    pub vector_registers: u32,
    pub cache_line_bytes: i64,
    /// Of one core.
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    pub l2_bytes_per_cycle: f64,
    /// The most of a product's columns that a task packs at a time.
    pub packed_column_bytes: i64,
    pub fmas_per_cycle: f64,
    /// The independent sums that keep the FMA units from waiting on their own results.
    pub sums_to_hide_latency: i64,
    /// What it takes to fill a vector with a float from memory, beyond the load.
    pub broadcast_cycles: f64,
    /// To take a task from the pool and start it.
    pub task_cycles: f64,
    /// To hand a kernel to the pool and wait for its end.
    pub dispatch_cycles: f64,
    /// What that takes besides, for each thread that has a task.
    pub dispatch_thread_cycles: f64,
    /// Less work than this is not worth a task of its own, unless a thread would be idle.
    pub least_task_cycles: f64,
    /// Less work than this is not worth one more thread.
    pub least_thread_cycles: f64,
}

const CORE: CpuModel = CpuModel {
    vector_registers: 0,
    // Zen 3's caches. Few other cores of its time have smaller ones.
    cache_line_bytes: 64,
    l1_bytes: 32 << 10,
    l2_bytes: 512 << 10,
    // Zen 3's peak, and about what Zen 5 sustains under a product.
    l2_bytes_per_cycle: 32.0,
    // Half of L2, which leaves room for the rows and the sums.
    packed_column_bytes: 256 << 10,
    // Two FMA pipes with a latency of four cycles need eight sums, and one more gives slack.
    fmas_per_cycle: 2.0,
    sums_to_hide_latency: 9,
    broadcast_cycles: 0.0,
    // Guesses for our thread pool.
    task_cycles: 300.0,
    dispatch_cycles: 4000.0,
    dispatch_thread_cycles: 50.0,
    least_task_cycles: 6000.0,
    least_thread_cycles: 1500.0,
};

const MICROCONTROLLER_BLOCK_BYTES: i64 = 16 << 10;

/// x86's `pmaddwd` and an addition, or Arm's two widening multiplies and a pairwise addition.
const PAIRS_OF_HALVES: DotInstruction = DotInstruction {
    opcode: None,
    factors: Operands { lhs: S16, rhs: S16 },
    accumulator: S32,
    rounds_to_tf32: false,
    depth: 2,
    speedup: 1.0,
};

/// One that issues as often as an FMA. In LLVM's models of Neoverse V1, V2 and N2, all of Arm's do.
const fn dot(opcode: DotOpcode, [lhs, rhs]: [ElementType; 2], depth: i64) -> DotInstruction {
    DotInstruction {
        opcode: Some(opcode),
        factors: Operands { lhs, rhs },
        accumulator: if matches!(lhs, Bf16) { F32 } else { S32 },
        rounds_to_tf32: false,
        depth,
        speedup: depth as f64,
    }
}

const VPDPBUSD: DotInstruction = dot(DotOpcode::Vpdpbusd, [U8, S8], 4);
/// It rounds to nearest and flushes denormals, as our FMAs do.
const VDPBF16PS: DotInstruction = dot(DotOpcode::Vdpbf16ps, [Bf16, Bf16], 2);

const SDOT: DotInstruction = dot(DotOpcode::Sdot, [S8, S8], 4);
const UDOT: DotInstruction = dot(DotOpcode::Udot, [U8, U8], 4);
const USDOT: DotInstruction = dot(DotOpcode::Usdot, [U8, S8], 4);
const SMMLA: DotInstruction = dot(DotOpcode::Smmla, [S8, S8], 8);
const UMMLA: DotInstruction = dot(DotOpcode::Ummla, [U8, U8], 8);
const USMMLA: DotInstruction = dot(DotOpcode::Usmmla, [U8, S8], 8);
/// It adds its two products and then the sum, rounding each time to odd, and flushes denormals. So a sum takes half as
/// many roundings as with FMAs, each up to twice as large.
const BFDOT: DotInstruction = dot(DotOpcode::Bfdot, [Bf16, Bf16], 2);
/// It rounds as two `bfdot`s do.
const BFMMLA: DotInstruction = dot(DotOpcode::Bfmmla, [Bf16, Bf16], 4);

const SKELETONS: Skeletons = Skeletons {
    top_k: true,
    fourier: true,
    factorisations: true,
    matrix_vector: true,
    sliding_windows: true,
    kept_rows: true,
    thread_groups: None,
    prepacked_operands: true,
    exact_depth: true,
    library_gemm: false,
    sweeps: Sweeps::Softmax,
    // The L2 cache holds a block's scores and their exponentials.
    attention_blocks: AttentionBlocks::Tasks { bytes: CORE.l2_bytes / 2 },
    custom_calls: true,
};

/// All are guesses.
const COSTS: Costs = Costs {
    memory_byte: 1.5,
    kernel: 300.0,
    launch_bytes: 64 << 10,
    merges_epilogues: false,
    uncached_bytes: CORE.l2_bytes as usize,
    // Beyond these, the transpose leaves L2, or its rows meet in one set of L1 if their stride is a power of two.
    transposed_operands: Some(ShortRows { row_bytes: 80, bytes: CORE.l2_bytes as usize / 4 }),
    // A part is long enough to be worth a task.
    reductions: ReductionParts {
        enough_rows: 16,
        row_terms: 1 << 14,
        column_elements: 1 << 15,
        least_column_terms: 64,
        most_column_terms: 2048,
    },
    // One line keeps a core busy, and blocks would cost a second pass.
    enough_scan_rows: 0,
    enough_scan_columns: 0,
    untiled_multiply_adds: 0,
    updates_per_scatter_copy: Some(1 << 15),
    latency_bound_elements: 16,
};

impl Machine {
    pub const fn for_cpu(vectors: VectorUnit) -> Self {
        Self {
            processor: Processor::Cpu(CpuModel { vector_registers: vectors.registers, ..CORE }),
            vector_bytes: vectors.bytes,
            // Zen 3 has four vector pipes, and recent Intel cores three.
            issue_width: 3.0,
            instructions: Instructions {
                has_fma: vectors.has_fma,
                has_f16_conversion: vectors.has_f16_conversion,
                has_bf16_rounding: false,
                has_ieee_min_max: false,
                has_masked_loads: true,
                has_table_lookup: vectors.has_table_lookup,
                has_parallel_lanes: true,
                has_prefetch: true,
                denormals: vectors.denormals,
                propagates_nan_payloads: true,
            },
            dots: vectors.dots,
            skeletons: &SKELETONS,
            costs: &COSTS,
            has_threads: true,
            allows_tf32: false,
            allows_winograd: true,
        }
    }

    /// As V8 runs it on x86-64, where tiles of 2 × 4 vectors are the quickest, and those of 3 × 3 spill.
    pub const fn for_webassembly() -> Self {
        let core = Self::for_cpu(VectorUnit { denormals: Denormals::Unflushed, ..VectorUnit::SSE });
        let cpu = CpuModel {
            // The engine keeps two for itself.
            vector_registers: 14,
            // Tiles so low read the columns very often, and so should find them in L1.
            packed_column_bytes: CORE.l1_bytes,
            sums_to_hide_latency: 8,
            broadcast_cycles: 0.3,
            ..CORE
        };
        Self { processor: Processor::Cpu(cpu), has_threads: false, ..core }
    }

    /// One core with no caches, for which RAM and the size of the code count for more than speed.
    pub const fn for_microcontroller() -> Self {
        // A Cortex-M4 has no vectors either. Its FMA is slower than a product and a sum, and its f64 is software.
        let vectors = VectorUnit { has_fma: false, ..VectorUnit::RISCV };
        let core = Self::for_cpu(vectors);
        Self {
            // Blocks are sized for the caches, so these bound the workspace. A sum need not hide any latency.
            processor: Processor::Cpu(CpuModel {
                vector_registers: vectors.registers,
                l1_bytes: 4 << 10,
                l2_bytes: MICROCONTROLLER_BLOCK_BYTES,
                packed_column_bytes: MICROCONTROLLER_BLOCK_BYTES / 2,
                fmas_per_cycle: 0.125,
                sums_to_hide_latency: 1,
                ..CORE
            }),
            instructions: Instructions { has_prefetch: false, ..core.instructions },
            skeletons: &Skeletons {
                attention_blocks: AttentionBlocks::Tasks { bytes: MICROCONTROLLER_BLOCK_BYTES / 2 },
                ..SKELETONS
            },
            has_threads: false,
            allows_winograd: false,
            ..core
        }
    }
}
