//! A model of each target: its instructions, the skeletons that its back end has, and what work costs on it.
//!
//! Passes and the shared lowering ask the model what the target can do, and never which target it is. `cpu.rs` and
//! `gpu.rs` hold the values, each with its source.

mod cpu;
mod gpu;

pub use cpu::{CpuModel, DotOpcode, VectorUnit};
pub use gpu::GpuModel;

use crate::array::{ArrayShape, ElementType};
use crate::hlo::{Contraction, GemmSizes, Operands, Precision, Tiles};

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub processor: Processor,
    /// The width of a vector register.
    pub vector_bytes: u32,
    /// The simple instructions that one thread can finish in a cycle.
    pub issue_width: f64,
    pub instructions: Instructions,
    /// The preferred first.
    pub dots: &'static [DotInstruction],
    pub skeletons: &'static Skeletons,
    pub costs: &'static Costs,
    /// Whether a kernel's tasks can run at the same time.
    pub has_threads: bool,
    /// Whether the user lets f32 contractions of the default precision round their factors to TF32.
    pub allows_tf32: bool,
    /// Whether convolutions that do not ask for the highest precision may take Winograd's algorithm.
    pub allows_winograd: bool,
}

/// The back end, with the figures that only its own skeletons read.
#[derive(Clone, Copy, Debug)]
pub enum Processor {
    Cpu(CpuModel),
    Gpu(&'static GpuModel),
}

#[derive(Clone, Copy, Debug)]
pub struct Instructions {
    pub has_fma: bool,
    /// Between f16 and f32.
    pub has_f16_conversion: bool,
    /// From f32 to bf16, to the nearest.
    pub has_bf16_rounding: bool,
    /// A float maximum and minimum in which NaN wins and -0 is below +0.
    pub has_ieee_min_max: bool,
    /// A vector load that leaves some lanes out.
    pub has_masked_loads: bool,
    /// A look-up in a register of floats, for each of its lanes.
    pub has_table_lookup: bool,
    /// Whether the lanes of a vector work in parallel, so that it pays to spread one reduction over them.
    pub has_parallel_lanes: bool,
    pub has_prefetch: bool,
    pub denormals: Denormals,
    /// Whether a NaN result is an operand's, or else has no bits set below the top one of its mantissa.
    pub propagates_nan_payloads: bool,
}

/// What arithmetic does with denormal numbers while a kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denormals {
    /// They count as zero.
    Flushed,
    /// Those of f64 are kept, and that type's functions come from a library which keeps them too.
    KeptInF64,
    /// Any may be kept. The functions that would go wrong take them for zero.
    Unflushed,
}

/// An instruction that adds several products to each sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DotInstruction {
    /// CPU: which one it is, unless LLVM makes it from plain arithmetic.
    pub opcode: Option<DotOpcode>,
    pub factors: Operands<ElementType>,
    pub accumulator: ElementType,
    /// Whether it first rounds its f32 factors to TF32.
    pub rounds_to_tf32: bool,
    /// The products that it adds to each sum.
    pub depth: i64,
    /// Its multiply-adds in the time that f32 FMAs take for one.
    pub speedup: f64,
}

/// The kernels that a back end has, beyond loops, contractions, sorts and scans.
#[derive(Debug)]
pub struct Skeletons {
    /// Otherwise `expand` rewrites every `topk` as sorts.
    pub top_k: bool,
    /// Otherwise `expand` rewrites an FFT's stages as dots.
    pub fourier: bool,
    /// Otherwise `expand` rewrites the common factorisations as loops of ordinary operations, whatever their size.
    pub factorisations: bool,
    /// Tiles for [`Tiles::MatrixVector`].
    pub matrix_vector: bool,
    /// Tiles for [`Tiles::Sliding`], which a pointwise convolution's packing can hold too.
    pub sliding_windows: bool,
    /// Loops that keep a row of a value in a workspace, to read it several times.
    pub kept_rows: bool,
    /// Loops in which a group of threads shares each long reduction.
    pub thread_groups: Option<ThreadGroups>,
    /// Contractions that read an operand which was packed ahead of time.
    pub prepacked_operands: bool,
    /// Tiled dots that read nothing past the [`Limits`](crate::hlo::Limits) on their terms, so that no kernel need store
    /// the zeros there.
    pub exact_depth: bool,
    /// Contractions by a library, to which the host passes addresses.
    pub library_gemm: bool,
    pub sweeps: Sweeps,
    pub attention_blocks: AttentionBlocks,
    /// Calls of the user's own functions between kernels.
    pub custom_calls: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadGroups {
    /// How much of a matrix's row a thread takes at once.
    pub vector_bytes: usize,
}

/// The [sweeps](crate::hlo::Sweep) over an attention's scores that a back end has a kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweeps {
    /// Those of attention and of its gradient, with the scores in the registers of tensor cores.
    OnTensorCores,
    /// A softmax with its two dots alone, in f32.
    Softmax,
}

/// How an attention that is cut into blocks runs. Each variant gives the usual size of a block's scores.
#[derive(Clone, Copy, Debug)]
pub enum AttentionBlocks {
    /// Each block is a task of one kernel, with its scores in its thread's workspace.
    Tasks { bytes: i64 },
    /// The blocks are the trips of an ordinary loop, so each must fill the whole machine.
    InTurn { bytes: i64 },
}

/// What the passes weigh.
#[derive(Debug)]
pub struct Costs {
    /// The time to move a byte to or from memory, where a simple operation on one element takes 1.
    pub memory_byte: f64,
    /// The time that one more kernel takes, in the same unit.
    pub kernel: f64,
    /// The memory traffic that takes as long as launching a contraction does.
    pub launch_bytes: usize,
    /// Whether merged dots do better to share their epilogue, which then tests for its part, than to leave it to kernels
    /// of its own.
    pub merges_epilogues: bool,
    /// An array of this size leaves the nearer caches between two kernels.
    pub uncached_bytes: usize,
    /// The largest arrays that are stored transposed for short sums, if any are.
    pub transposed_operands: Option<ShortRows>,
    pub reductions: ReductionParts,
    /// With fewer rows than this, a scan along rows is cut into short blocks to make more of them.
    pub enough_scan_rows: i64,
    /// The same for a scan down columns.
    pub enough_scan_columns: i64,
    /// A batch of products with no more multiply-adds each would leave its tiles mostly empty, and is a loop instead.
    pub untiled_multiply_adds: i64,
    /// The fewest updates that are worth a task, if a scatter may give each task a copy of its destination.
    pub updates_per_scatter_copy: Option<i64>,
    /// In a loop, arithmetic on so few elements takes as long as its chain of dependencies and its mispredictions.
    pub latency_bound_elements: i64,
}

/// The size of an array whose rows are too short for vectors to run along them.
#[derive(Clone, Copy, Debug)]
pub struct ShortRows {
    pub row_bytes: usize,
    pub bytes: usize,
}

/// The number of terms in each partial result, when a long reduction is split to give it more parallelism.
#[derive(Debug)]
pub struct ReductionParts {
    /// So many reductions along rows keep the machine busy as they are.
    pub enough_rows: i64,
    /// For reductions along rows, when there are fewer.
    pub row_terms: i64,
    /// For reductions down columns: the elements of all the columns in one part.
    pub column_elements: i64,
    pub least_column_terms: i64,
    pub most_column_terms: i64,
}

impl Machine {
    /// Whether a contraction gets a kernel of tiles.
    pub fn tiles(&self, contraction: &Contraction) -> bool {
        self.tiles_of(contraction).is_some()
    }

    pub fn tiles_of(&self, contraction: &Contraction) -> Option<Tiles> {
        if self.skeletons.sliding_windows
            && contraction.suits_sliding(i64::from(self.vector_bytes / ElementType::F32.bytes() as u32))
        {
            return Some(Tiles::Sliding);
        }
        let GemmSizes { m, n, k, .. } = contraction.sizes();
        let is_small =
            !contraction.is_convolution() && m.saturating_mul(n).saturating_mul(k) <= self.costs.untiled_multiply_adds;
        contraction.tiles().filter(|&it| !is_small && (it == Tiles::Matrices || self.skeletons.matrix_vector))
    }

    /// Whether an array of short rows, whose elements a loop takes so many `reads` of, is worth storing transposed.
    pub fn stores_transposed(&self, array: &ArrayShape, reads: f64) -> bool {
        // Guesses: the rows fill vectors, and the reads outweigh one more pass and one more kernel.
        const LEAST_ROWS: i64 = 32;
        const LEAST_READS_OF_EACH: f64 = 32.0;
        const LEAST_READS: f64 = 32768.0;
        let ([.., rows, length], Some(most)) = (&array.dims[..], self.costs.transposed_operands) else { return false };
        *rows >= LEAST_ROWS
            && *length > 1
            && *length as usize * array.ty.bytes() <= most.row_bytes
            && array.byte_size() <= most.bytes
            && reads >= LEAST_READS.max(LEAST_READS_OF_EACH * array.element_count() as f64)
    }

    pub fn may_round_to_tf32(&self, precision: Precision) -> bool {
        self.allows_tf32 && precision == Precision::Default
    }

    /// The instructions that a contraction may use, the preferred first.
    pub fn dots_for(&self, contraction: &Contraction) -> impl Iterator<Item = &'static DotInstruction> + use<> {
        let (accumulator, may_round) = (contraction.accumulator(), self.may_round_to_tf32(contraction.precision()));
        self.dots.iter().filter(move |dot| dot.accumulator == accumulator && (may_round || !dot.rounds_to_tf32))
    }

    /// For the CPU's back end.
    pub fn cpu(&self) -> &CpuModel {
        let Processor::Cpu(cpu) = &self.processor else { panic!("the CPU's back end is given another machine") };
        cpu
    }

    /// For the CUDA back end.
    pub fn gpu(&self) -> &'static GpuModel {
        let Processor::Gpu(gpu) = self.processor else { panic!("the CUDA back end is given another machine") };
        gpu
    }
}
