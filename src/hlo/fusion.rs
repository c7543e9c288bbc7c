//! Fusions: the instructions that become kernels.

use super::{Band, ComputationId, Counters, Limits, Op, Operand, ops};

/// Fusions with equal specs have the same kernels, so this is also the key of what lowering makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FusionSpec {
    pub body: ComputationId,
    pub kind: FusionKind,
    pub limits: Limits,
}

impl FusionSpec {
    pub fn new(body: ComputationId, kind: FusionKind) -> Self {
        Self { body, kind, limits: Limits::default() }
    }
}

/// The skeleton that computes a fusion. The pass that makes the fusion decides it, and lowering only follows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FusionKind {
    /// Loops over the elements of the outputs, or over those of a `dynamic-update-slice`'s or a `scatter`'s update.
    /// A fusion of the input has this kind too, whatever it holds, until `inline-calls` dissolves it.
    Loop,
    /// Tiles of the body's last dot or convolution. The work before it, which may include a depthwise convolution, is
    /// fused into packing its operands, and the work after it into the epilogue.
    Contraction(ContractionFusion),
    /// The body is a [`Sweep`](super::Sweep) over an attention's scores, which stay in registers. Those outside the band
    /// change nothing.
    Attention(Band),
    /// The body is a [`BlockLoop`](super::BlockLoop), each trip of which is a task.
    BlockLoop,
    /// The root is a `sort`.
    Sort,
    /// The root is a `topk`.
    TopK,
    /// The root is a `reduce-window` that is [`Cumulative`](super::Cumulative).
    Scan,
    /// The root is a `dft`.
    Fourier,
    /// The body is one `linalg` step.
    Linalg,
}

/// What passes have found out about a contraction's operands.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContractionFusion {
    /// Set by `prepack`.
    pub panels: Option<Panels>,
    /// Set by `note-counters`, for a dot that takes slices in a counted loop.
    pub counters: Option<Counters>,
}

/// An operand of a contraction lies in memory already packed, as panels of `width` columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Panels {
    pub operand: Operand,
    pub width: i64,
}

impl Op {
    /// The computation whose result is this operation's, if it is a `call` or a `fusion`.
    pub fn called_body(&self) -> Option<ComputationId> {
        match self {
            Self::Call(callee) => Some(*callee),
            Self::Fusion(spec) => Some(spec.body),
            ops!(Plumbing | InKernel | ControlFlow | HostCall | DynamicSize | Expanded | Collective | Barrier) => None,
        }
    }
}

impl FusionKind {
    pub fn panels(&self) -> Option<Panels> {
        if let Self::Contraction(contraction) = self { contraction.panels } else { None }
    }

    pub fn counters(&self) -> Option<&Counters> {
        if let Self::Contraction(contraction) = self { contraction.counters.as_ref() } else { None }
    }
}
