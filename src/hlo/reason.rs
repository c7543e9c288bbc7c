//! The reasons that fusion gives for its decisions.

use std::fmt;

/// Why an array is stored in memory, and not computed again by each kernel that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Result,
    ControlFlowOperand,
    HostCallOperand,
    AttentionOperand,
    LinalgOperand,
    UpdatedInPlace,
    ReadsUpdatedArray,
    SlicedBeforeUpdate,
    SliceFusionDisabled,
    OwnSkeleton,
    ContractionReadTwice,
    ContractionDoesNotFit,
    ContractionEpilogue,
    ReductionReadTwice,
    ReductionDoesNotFit,
    TooCostlyToPack,
    TooCostlyToRecompute,
    TooCostlyToGather,
    LaidOutForConvolution,
    JoinedThenTurned,
    TooManyReaders,
    KernelTooLarge,
    PackedBeforeLoop,
}

/// Completes "The array is stored because ...".
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Result => "it is a result of the model, or of a loop's or a branch's body",
            Self::ControlFlowOperand => "a loop or a branch takes it",
            Self::HostCallOperand => "a custom call, a transfer or a collective takes it",
            Self::AttentionOperand => "an attention kernel reads it",
            Self::LinalgOperand => "a step of a factorisation reads it",
            Self::UpdatedInPlace => "a later kernel updates it in place",
            Self::ReadsUpdatedArray => "it is made from an array that its reader updates in place",
            Self::SlicedBeforeUpdate => "it is a small part of an array that is about to be updated",
            Self::SliceFusionDisabled => "--xla_gpu_enable_dynamic_slice_fusion is off",
            Self::OwnSkeleton => "its operation needs a kernel of its own",
            Self::ContractionReadTwice => "it is a dot or convolution that is read more than once",
            Self::ContractionDoesNotFit => "it is a dot or convolution whose reader cannot run in its tiles",
            Self::ContractionEpilogue => "it is the last step that can run in a dot's or convolution's tiles",
            Self::ReductionReadTwice => "it is a reduction or small dot that is read more than once",
            Self::ReductionDoesNotFit => "it is a reduction or small dot whose loop does not fit in its reader's",
            Self::TooCostlyToPack => "a dot or convolution would compute it again for each tile",
            Self::TooCostlyToRecompute => "computing it again costs more than storing it",
            Self::TooCostlyToGather => "it is a transpose that many short sums would each gather again",
            Self::LaidOutForConvolution => "it is a transpose through which a convolution would gather",
            Self::JoinedThenTurned => "it is a concatenation that is read transposed",
            Self::TooManyReaders => "too many kernels read it",
            Self::KernelTooLarge => "its reader's code would grow too large",
            Self::PackedBeforeLoop => "it is a matrix packed once for all the trips of a loop",
        })
    }
}
