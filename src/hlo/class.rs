//! The class of each operation: what becomes of it on the way to machine code.
//!
//! Code that gives operations their meaning matches on [`Op`] with no wildcard. It names one by one the operations
//! that it must handle, and passes over whole classes with [`ops!`]. So a new operation, once it is put in a class,
//! fails to compile in just the places where that class needs work.

use super::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpClass {
    /// Names or groups values, and computes nothing.
    Plumbing,

    // Kernels compute these.
    /// Each element depends only on the operands' elements at the same index.
    Elementwise,
    /// Each element is an element of the operand, at an index that is known when compiling.
    View,
    /// Each element is found with a little work on its index: a condition, or an offset that is read from memory.
    Indexing,
    /// Each element is a loop over terms.
    Reduction,
    /// Each element is a sum of products.
    Contraction,
    /// Has loops of its own form, so it can only be the root of a fusion.
    Root,

    // The host program runs these.
    Fusion,
    ControlFlow,
    /// Calls the runtime, or a function of the user's.
    HostCall,

    // Passes remove these.
    /// Removed by `inline-calls`.
    Call,
    /// Removed by `remove-dynamic-dims`.
    DynamicSize,
    /// Rewritten by `expand` in terms of other operations.
    Expanded,
    /// Removed by `number-devices` and `lower-collectives`, or by `expand` if there is one device.
    Collective,
    /// Removed by `drop-barriers`.
    Barrier,
}

/// A pattern that matches the operations of some classes, as in `ops!(View | Indexing)`. `InKernel` stands for the
/// classes that kernels compute, and `Removed` for those that passes remove.
macro_rules! ops {
    (Plumbing) => {
        Op::Parameter(_) | Op::Constant(_) | Op::Tuple | Op::GetTupleElement(_) | Op::AfterAll
    };
    (Elementwise) => {
        Op::Unary(_) | Op::Binary(_) | Op::Ternary(_) | Op::Compare { .. }
            | Op::Convert | Op::StochasticConvert | Op::ReducePrecision { .. } | Op::Lgamma | Op::Digamma
    };
    (View) => {
        Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_)
    };
    (Indexing) => {
        Op::Iota { .. } | Op::Size(_) | Op::BitcastConvert | Op::Pad(_) | Op::Concatenate { .. }
            | Op::DynamicSlice | Op::Gather(_) | Op::KeptRow
    };
    (Reduction) => { Op::Reduce { .. } | Op::ReduceWindow { .. } };
    (Contraction) => { Op::Dot(_) | Op::Convolution(_) };
    (Root) => {
        Op::DynamicUpdateSlice | Op::Scatter(_) | Op::Sort { .. } | Op::TopK { .. } | Op::Dft(_) | Op::Linalg(_)
    };
    (Fusion) => { Op::Fusion(_) };
    (ControlFlow) => { Op::While { .. } | Op::Conditional(_) };
    (HostCall) => {
        Op::CustomCall(_) | Op::Infeed | Op::Outfeed | Op::Send(_) | Op::Recv(_) | Op::Exchange(_) | Op::PartitionId
    };
    (Call) => { Op::Call(_) };
    (DynamicSize) => { Op::GetDimensionSize { .. } | Op::SetDimensionSize { .. } | Op::DynamicReshape };
    (Expanded) => {
        Op::Map(_) | Op::Scan { .. } | Op::SelectAndScatter { .. } | Op::RaggedDot(_) | Op::ScaledDot(_)
            | Op::BatchNormInference(_) | Op::BatchNormTraining(_) | Op::BatchNormGrad(_)
            | Op::Fft { .. } | Op::Cholesky { .. } | Op::TriangularSolve(_)
            | Op::Rng(_) | Op::RngBitGenerator(_) | Op::RngGetAndUpdateState { .. }
            | Op::Copy | Op::AddDependency
    };
    (Collective) => { Op::Collective(_) | Op::ReplicaId };
    (Barrier) => { Op::OptimizationBarrier };

    (InKernel) => { ops!(Elementwise | View | Indexing | Reduction | Contraction | Root) };
    (Removed) => { ops!(Call | DynamicSize | Expanded | Collective | Barrier) };
    ($first:ident | $($rest:ident)|+) => { ops!($first) | ops!($($rest)|+) };
}
pub(crate) use ops;

impl Op {
    pub fn class(&self) -> OpClass {
        match self {
            ops!(Plumbing) => OpClass::Plumbing,
            ops!(Elementwise) => OpClass::Elementwise,
            ops!(View) => OpClass::View,
            ops!(Indexing) => OpClass::Indexing,
            ops!(Reduction) => OpClass::Reduction,
            ops!(Contraction) => OpClass::Contraction,
            ops!(Root) => OpClass::Root,
            ops!(Fusion) => OpClass::Fusion,
            ops!(ControlFlow) => OpClass::ControlFlow,
            ops!(HostCall) => OpClass::HostCall,
            ops!(Call) => OpClass::Call,
            ops!(DynamicSize) => OpClass::DynamicSize,
            ops!(Expanded) => OpClass::Expanded,
            ops!(Collective) => OpClass::Collective,
            ops!(Barrier) => OpClass::Barrier,
        }
    }
}
