//! What an instruction does.

use super::*;
use crate::array::Array;
use crate::artifact::Size;

/// An operation with its attributes. Operands stand in XLA's order, and sizes and types that
/// the operands do not determine are those of the instruction's shape.
///
/// A new variant fails to compile wherever it needs work, starting with its row in `opcodes.rs` and its class in
/// `class.rs`.
///
/// Layouts, `bitcast` and the start and done halves of asynchronous operations are resolved on import.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(usize),
    Constant(Array),
    Iota {
        dim: usize,
    },
    /// Ours, in a module with [`Module::ranges`]: an integer scalar that follows from the sizes of the call.
    Size(Box<Size>),

    Unary(UnaryOp),
    Binary(BinaryOp),
    Ternary(TernaryOp),
    Compare {
        direction: Direction,
        order: CompareOrder,
    },
    Convert,
    BitcastConvert,
    StochasticConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    /// This and `Digamma` are internal: `expand` makes them of JAX's custom calls.
    Lgamma,
    Digamma,
    Map(ComputationId),

    /// `dims[i]` is where the operand's dimension `i` lies in the result.
    Broadcast {
        dims: Vec<usize>,
    },
    Reshape,
    /// The result's dimension `i` is the operand's `permutation[i]`.
    Transpose {
        permutation: Vec<usize>,
    },
    Reverse {
        dims: Vec<usize>,
    },
    Slice(Vec<SliceDim>),
    Pad(Vec<PadDim>),
    Concatenate {
        dim: usize,
    },
    DynamicSlice,
    DynamicUpdateSlice,
    Gather(Box<GatherSpec>),
    Scatter(Box<ScatterSpec>),

    Reduce {
        dims: Vec<usize>,
        combiner: ComputationId,
    },
    ReduceWindow {
        window: Vec<WindowDim>,
        combiner: ComputationId,
    },
    SelectAndScatter {
        window: Vec<WindowDim>,
        select: ComputationId,
        scatter: ComputationId,
    },
    Scan {
        dim: usize,
        carry_count: usize,
        reverse: bool,
        body: ComputationId,
    },
    Sort {
        dim: usize,
        stable: bool,
        comparator: ComputationId,
    },
    TopK {
        k: i64,
        largest: bool,
    },

    Dot(Box<DotSpec>),
    RaggedDot(Box<RaggedDotSpec>),
    ScaledDot(Box<DotSpec>),
    Convolution(Box<ConvSpec>),
    BatchNormInference(BatchNormSpec),
    BatchNormTraining(BatchNormSpec),
    BatchNormGrad(BatchNormSpec),
    Fft {
        kind: FftKind,
        lengths: Vec<i64>,
    },
    /// Ours, for the CPU: an unscaled transform of each line of real planes [parts, batch, count, line, rest], as
    /// [parts, batch, line, count, rest]. The second operand holds the planes [2, length] of the roots of unity.
    /// Unless [`FftKind::points`] is a product of [`DFT_RADICES`], three tables for Bluestein's convolution follow:
    /// the chirp, the scaled spectrum of its conjugate, and the roots for that spectrum's length.
    Dft(FftKind),
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolveSpec),
    /// Ours: a step of a factorisation. It gives a tuple.
    Linalg(LinalgStep),

    Rng(RngDistribution),
    RngBitGenerator(RngAlgorithm),
    RngGetAndUpdateState {
        delta: i64,
    },

    GetDimensionSize {
        dim: usize,
    },
    SetDimensionSize {
        dim: usize,
    },
    DynamicReshape,

    Tuple,
    GetTupleElement(usize),
    Copy,
    /// Ours, within a fusion: the identity, on a value that the kernel computes a row at a time into its workspace,
    /// and then reads several times.
    KeptRow,
    OptimizationBarrier,
    AddDependency,
    AfterAll,

    Call(ComputationId),
    Fusion(Box<FusionSpec>),
    While {
        condition: ComputationId,
        body: ComputationId,
        /// How often the body runs, if the condition need never run. `fuse` sets it, before fusions hide the counter.
        trip_count: Option<u64>,
    },
    /// With a `pred` selector, the true branch is first.
    Conditional(Vec<ComputationId>),
    CustomCall(Box<CustomCallSpec>),

    Infeed,
    Outfeed,
    /// `send` and its `send-done`: takes data and a token, and gives a token.
    Send(Channel),
    /// `recv` and its `recv-done`: takes a token, and gives data and a token.
    Recv(Channel),
    Collective(Box<CollectiveSpec>),
    /// Ours: what collectives are lowered to. It moves arrays between devices, and gives a tuple.
    Exchange(Box<ExchangeSpec>),
    ReplicaId,
    PartitionId,
}

impl Op {
    /// A loop whose trip count is not known.
    pub fn while_loop(condition: ComputationId, body: ComputationId) -> Self {
        Self::While { condition, body, trip_count: None }
    }

    pub fn fusion(kind: FusionKind, body: ComputationId) -> Self {
        Self::Fusion(Box::new(FusionSpec::new(body, kind)))
    }

    /// Whether running it matters apart from its result. Callees are not looked into.
    pub fn has_side_effect(&self) -> bool {
        match self {
            Self::Infeed | Self::Outfeed | Self::Send(_) | Self::Recv(_) | Self::Exchange(_) => true,
            Self::Rng(_) | Self::RngGetAndUpdateState { .. } => true,
            Self::CustomCall(spec) => spec.has_side_effect,
            Self::PartitionId => false,
            Self::Map(_) | Self::Scan { .. } | Self::SelectAndScatter { .. } | Self::Copy | Self::AddDependency => {
                false
            }
            Self::RaggedDot(_) | Self::ScaledDot(_) | Self::Fft { .. } | Self::RngBitGenerator(_) => false,
            Self::BatchNormInference(_) | Self::BatchNormTraining(_) | Self::BatchNormGrad(_) => false,
            Self::Cholesky { .. } | Self::TriangularSolve(_) => false,
            ops!(InKernel | Plumbing | ControlFlow | Fusion | Call | DynamicSize | Barrier | Collective) => false,
        }
    }

    /// Whether its result depends on which device runs it, or on other devices.
    pub fn addresses_devices(&self) -> bool {
        match self {
            Self::Send(channel) | Self::Recv(channel) => !channel.is_host,
            _ => matches!(self, Self::Collective(_) | Self::Exchange(_) | Self::ReplicaId | Self::PartitionId),
        }
    }

    /// Whether each element of the result depends only on the operands' elements at the same index.
    /// A `bitcast-convert` is so only between types of one width, and is not counted.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, ops!(Elementwise))
    }
}
