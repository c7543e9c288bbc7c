//! The table of opcodes: each operation's name in HLO text, its blank form, and the computations that it calls.

use super::*;
use std::slice;

/// Makes [`Op::name`], [`Op::blank`], [`Op::callees`] and [`Op::callees_mut`] from one row for each variant.
///
/// A row without `blank` is for an operation that is not read by its name. A family is a variant with several opcodes,
/// which an enum of its own lists.
macro_rules! opcodes {
    (
        single { $($op:pat => $name:literal $(, blank $blank:expr)? $(, calls [$($callee:expr),+])?;)* }
        families { $($family:pat => $member:expr, of $kind:ty, blank $make:expr $(, calls [$shared:expr])?;)* }
    ) => {
        impl Op {
            /// The opcode, as HLO text spells it.
            pub fn name(&self) -> &'static str {
                match self {
                    $($op => { $($(let _ = &$callee;)+)? $name })*
                    $($family => $member.name(),)*
                }
            }

            /// The operation of that name with default attributes, for a reader to fill in through [`Op::slots`].
            pub fn blank(opcode: &str) -> Option<Self> {
                $($(if opcode == $name { return Some($blank); })?)*
                None$(.or_else(|| <$kind>::from_name(opcode).map($make)))*
            }

            /// The computations that this operation calls.
            pub fn callees(&self) -> Vec<ComputationId> {
                let mut callees = Vec::new();
                match self {
                    $($op => { $($(callees.extend_from_slice($callee.ids());)+)? })*
                    $($family => { let _ = &$member; $(callees.extend_from_slice($shared.ids());)? })*
                }
                callees
            }

            pub fn callees_mut(&mut self) -> Vec<&mut ComputationId> {
                let mut callees = Vec::new();
                match self {
                    $($op => { $($(callees.extend($callee.ids_mut());)+)? })*
                    $($family => { let _ = &$member; $(callees.extend($shared.ids_mut());)? })*
                }
                callees
            }
        }
    };
}

opcodes! {
    single {
        Op::Parameter(_) => "parameter", blank Op::Parameter(0);
        Op::Constant(_) => "constant";
        Op::Iota { .. } => "iota", blank Op::Iota { dim: 0 };
        Op::Size(_) => "size";

        Op::Compare { .. } => "compare", blank Op::Compare { direction: Direction::Eq, order: CompareOrder::Partial };
        Op::Convert => "convert", blank Op::Convert;
        Op::BitcastConvert => "bitcast-convert", blank Op::BitcastConvert;
        Op::StochasticConvert => "stochastic-convert", blank Op::StochasticConvert;
        Op::ReducePrecision { .. } => "reduce-precision",
            blank Op::ReducePrecision { exponent_bits: 0, mantissa_bits: 0 };
        Op::Lgamma => "lgamma";
        Op::Digamma => "digamma";
        Op::Map(callee) => "map", blank Op::Map(UNSET), calls [callee];

        Op::Broadcast { .. } => "broadcast", blank Op::Broadcast { dims: Vec::new() };
        Op::Reshape => "reshape", blank Op::Reshape;
        Op::Transpose { .. } => "transpose", blank Op::Transpose { permutation: Vec::new() };
        Op::Reverse { .. } => "reverse", blank Op::Reverse { dims: Vec::new() };
        Op::Slice(_) => "slice", blank Op::Slice(Vec::new());
        Op::Pad(_) => "pad", blank Op::Pad(Vec::new());
        Op::Concatenate { .. } => "concatenate", blank Op::Concatenate { dim: 0 };
        Op::DynamicSlice => "dynamic-slice", blank Op::DynamicSlice;
        Op::DynamicUpdateSlice => "dynamic-update-slice", blank Op::DynamicUpdateSlice;
        Op::Gather(_) => "gather",
            blank Op::Gather(Box::new(GatherSpec { indexing: Default::default(), slice_sizes: Vec::new() }));
        Op::Scatter(spec) => "scatter",
            blank Op::Scatter(Box::new(ScatterSpec { indexing: Default::default(), unique_indices: false, combiner: UNSET })),
            calls [spec.combiner];

        Op::Reduce { combiner, .. } => "reduce",
            blank Op::Reduce { dims: Vec::new(), combiner: UNSET }, calls [combiner];
        Op::ReduceWindow { combiner, .. } => "reduce-window",
            blank Op::ReduceWindow { window: Vec::new(), combiner: UNSET }, calls [combiner];
        Op::SelectAndScatter { select, scatter, .. } => "select-and-scatter",
            blank Op::SelectAndScatter { window: Vec::new(), select: UNSET, scatter: UNSET }, calls [select, scatter];
        Op::Scan { body, .. } => "scan",
            blank Op::Scan { dim: 0, carry_count: 0, reverse: false, body: UNSET }, calls [body];
        Op::Sort { comparator, .. } => "sort",
            blank Op::Sort { dim: 0, stable: false, comparator: UNSET }, calls [comparator];
        Op::TopK { .. } => "topk", blank Op::TopK { k: 0, largest: true };

        Op::Dot(_) => "dot", blank Op::Dot(Box::new(dot()));
        Op::RaggedDot(_) => "ragged-dot",
            blank Op::RaggedDot(Box::new(RaggedDotSpec { dot: dot(), lhs_ragged: Vec::new(), rhs_group: Vec::new() }));
        Op::ScaledDot(_) => "scaled-dot", blank Op::ScaledDot(Box::new(dot()));
        Op::Convolution(_) => "convolution", blank Op::Convolution(Box::new(convolution()));
        Op::BatchNormInference(_) => "batch-norm-inference", blank Op::BatchNormInference(BATCH_NORM);
        Op::BatchNormTraining(_) => "batch-norm-training", blank Op::BatchNormTraining(BATCH_NORM);
        Op::BatchNormGrad(_) => "batch-norm-grad", blank Op::BatchNormGrad(BATCH_NORM);
        Op::Fft { .. } => "fft", blank Op::Fft { kind: FftKind::Forward, lengths: Vec::new() };
        Op::Dft(_) => "dft";
        Op::Linalg(_) => "linalg";
        Op::Cholesky { .. } => "cholesky", blank Op::Cholesky { lower: false };
        Op::TriangularSolve(_) => "triangular-solve", blank Op::TriangularSolve(TRIANGULAR_SOLVE);

        Op::Rng(_) => "rng", blank Op::Rng(RngDistribution::Uniform);
        Op::RngBitGenerator(_) => "rng-bit-generator", blank Op::RngBitGenerator(RngAlgorithm::Default);
        Op::RngGetAndUpdateState { .. } => "rng-get-and-update-state", blank Op::RngGetAndUpdateState { delta: 0 };

        Op::GetDimensionSize { .. } => "get-dimension-size", blank Op::GetDimensionSize { dim: 0 };
        Op::SetDimensionSize { .. } => "set-dimension-size", blank Op::SetDimensionSize { dim: 0 };
        Op::DynamicReshape => "dynamic-reshape", blank Op::DynamicReshape;

        Op::Tuple => "tuple", blank Op::Tuple;
        Op::GetTupleElement(_) => "get-tuple-element", blank Op::GetTupleElement(0);
        Op::Copy => "copy", blank Op::Copy;
        // It is written as the identity that XLA knows, so that XLA can run a fused module.
        Op::KeptRow => "copy";
        Op::OptimizationBarrier => "opt-barrier", blank Op::OptimizationBarrier;
        Op::AddDependency => "add-dependency", blank Op::AddDependency;
        Op::AfterAll => "after-all", blank Op::AfterAll;

        Op::Call(callee) => "call", blank Op::Call(UNSET), calls [callee];
        Op::Fusion(spec) => "fusion", blank Op::fusion(FusionKind::Loop, UNSET), calls [spec.body];
        Op::While { condition, body, .. } => "while", blank Op::while_loop(UNSET, UNSET), calls [condition, body];
        Op::Conditional(branches) => "conditional", blank Op::Conditional(Vec::new()), calls [branches];
        Op::CustomCall(spec) => "custom-call", blank Op::CustomCall(Box::new(custom_call())), calls [spec.callees];

        Op::Infeed => "infeed", blank Op::Infeed;
        Op::Outfeed => "outfeed", blank Op::Outfeed;
        Op::Send(_) => "send", blank Op::Send(CHANNEL);
        Op::Recv(_) => "recv", blank Op::Recv(CHANNEL);
        Op::ReplicaId => "replica-id", blank Op::ReplicaId;
        Op::PartitionId => "partition-id", blank Op::PartitionId;
    }
    families {
        Op::Binary(op) => op, of BinaryOp, blank Op::Binary;
        Op::Unary(op) => op, of UnaryOp, blank Op::Unary;
        Op::Ternary(op) => op, of TernaryOp, blank Op::Ternary;
        Op::Collective(spec) => spec.kind, of CollectiveKind, blank collective, calls [spec.combiner];
        Op::Exchange(spec) => spec.kind, of ExchangeKind, blank exchange;
    }
}

/// The callee of a blank operation.
const UNSET: ComputationId = ComputationId(0);
const BATCH_NORM: BatchNormSpec = BatchNormSpec { epsilon_bits: 0, feature_dim: 0 };
const CHANNEL: Channel = Channel { id: None, is_host: false };
const TRIANGULAR_SOLVE: TriangularSolveSpec =
    TriangularSolveSpec { left_side: false, lower: false, unit_diagonal: false, transpose: MatrixTranspose::None };

fn dot() -> DotSpec {
    DotSpec {
        lhs_batch: Vec::new(),
        rhs_batch: Vec::new(),
        lhs_contracting: Vec::new(),
        rhs_contracting: Vec::new(),
        precision: Precision::Default,
        algorithm: None,
    }
}

fn convolution() -> ConvSpec {
    let labels = || ConvDims { batch: 0, feature: 1, spatial: Vec::new() };
    ConvSpec {
        window: Vec::new(),
        input: labels(),
        kernel: labels(),
        output: labels(),
        feature_groups: 1,
        batch_groups: 1,
        precision: Precision::Default,
    }
}

fn custom_call() -> CustomCallSpec {
    CustomCallSpec { target: String::new(), ..CustomCallSpec::seed() }
}

fn collective(kind: CollectiveKind) -> Op {
    let spec =
        CollectiveSpec { kind, groups: Vec::new(), dim: None, combiner: None, channel: None, global_device_ids: false };
    Op::Collective(Box::new(spec))
}

fn exchange(kind: ExchangeKind) -> Op {
    Op::Exchange(Box::new(ExchangeSpec { kind, groups: Vec::new(), channel: None, purpose: String::new() }))
}

/// An attribute that names one computation, several, or perhaps none.
trait Callees {
    fn ids(&self) -> &[ComputationId];
    fn ids_mut(&mut self) -> &mut [ComputationId];
}

impl Callees for ComputationId {
    fn ids(&self) -> &[ComputationId] {
        slice::from_ref(self)
    }

    fn ids_mut(&mut self) -> &mut [ComputationId] {
        slice::from_mut(self)
    }
}

impl Callees for Option<ComputationId> {
    fn ids(&self) -> &[ComputationId] {
        self.as_slice()
    }

    fn ids_mut(&mut self) -> &mut [ComputationId] {
        self.as_mut_slice()
    }
}

impl Callees for Vec<ComputationId> {
    fn ids(&self) -> &[ComputationId] {
        self
    }

    fn ids_mut(&mut self) -> &mut [ComputationId] {
        self
    }
}
