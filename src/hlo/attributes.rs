//! The typed attributes of operations.

use super::ComputationId;
use super::elementwise::named_enum;
use crate::array::ArrayShape;

/// One dimension of a `slice`: `start..limit`, every `stride`th.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    pub start: i64,
    pub limit: i64,
    pub stride: i64,
}

/// One dimension of a `pad`. The edges may be negative, which crops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PadDim {
    pub low: i64,
    pub high: i64,
    pub interior: i64,
}

/// One dimension of a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub size: i64,
    pub stride: i64,
    pub pad_low: i64,
    pub pad_high: i64,
    /// `lhs_dilate`: the spacing of the operand's elements.
    pub base_dilation: i64,
    /// `rhs_dilate`: the spacing of the window's elements.
    pub window_dilation: i64,
    pub reversed: bool,
}

impl WindowDim {
    /// A dense window that moves one element at a time.
    pub fn of_size(size: i64) -> Self {
        Self { size, stride: 1, pad_low: 0, pad_high: 0, base_dilation: 1, window_dilation: 1, reversed: false }
    }

    /// Whether it is dense, three wide, and moves one element at a time.
    pub fn suits_winograd(&self) -> bool {
        (self.size, self.stride, self.base_dilation, self.window_dilation) == (3, 1, 1, 1)
    }
}

named_enum! {
    Precision {
        Default "default",
        High "high",
        Highest "highest",
    }
}

/// The result has the batch dimensions, then the rest of the left operand's, then the rest of the right's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DotSpec {
    pub lhs_batch: Vec<usize>,
    pub rhs_batch: Vec<usize>,
    pub lhs_contracting: Vec<usize>,
    pub rhs_contracting: Vec<usize>,
    /// The higher of the two operands' precisions.
    pub precision: Precision,
    /// XLA's name for a required algorithm, such as `dot_bf16_bf16_f32`.
    pub algorithm: Option<String>,
}

impl DotSpec {
    /// The dimensions of the left operand that are neither batch nor contracted.
    pub fn lhs_free(&self, rank: usize) -> Vec<usize> {
        (0..rank).filter(|dim| !self.lhs_batch.contains(dim) && !self.lhs_contracting.contains(dim)).collect()
    }

    pub fn rhs_free(&self, rank: usize) -> Vec<usize> {
        (0..rank).filter(|dim| !self.rhs_batch.contains(dim) && !self.rhs_contracting.contains(dim)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RaggedDotSpec {
    pub dot: DotSpec,
    pub lhs_ragged: Vec<usize>,
    pub rhs_group: Vec<usize>,
}

/// Where a convolution's operand or result keeps each dimension.
/// For the kernel, `batch` is the output feature and `feature` the input feature.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvDims {
    pub batch: usize,
    pub feature: usize,
    pub spatial: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvSpec {
    pub window: Vec<WindowDim>,
    pub input: ConvDims,
    pub kernel: ConvDims,
    pub output: ConvDims,
    pub feature_groups: i64,
    pub batch_groups: i64,
    pub precision: Precision,
}

/// How `gather` and `scatter` relate an operand, its indices, and the slices read or written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SliceIndexing {
    /// `offset_dims` or `update_window_dims`.
    pub window_dims: Vec<usize>,
    /// `collapsed_slice_dims` or `inserted_window_dims`.
    pub collapsed_dims: Vec<usize>,
    /// `start_index_map` or `scatter_dims_to_operand_dims`.
    pub indexed_dims: Vec<usize>,
    pub operand_batch_dims: Vec<usize>,
    pub indices_batch_dims: Vec<usize>,
    /// Equal to the indices' rank where each index is a single number.
    pub index_vector_dim: usize,
    pub indices_are_sorted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GatherSpec {
    pub indexing: SliceIndexing,
    pub slice_sizes: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScatterSpec {
    pub indexing: SliceIndexing,
    pub unique_indices: bool,
    pub combiner: ComputationId,
}

/// `epsilon` is kept as the bits of an f32, so that operations can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNormSpec {
    pub epsilon_bits: u32,
    pub feature_dim: usize,
}

named_enum! {
    FftKind {
        Forward "FFT",
        Inverse "IFFT",
        RealForward "RFFT",
        RealInverse "IRFFT",
    }
}

named_enum! {
    MatrixTranspose {
        None "NO_TRANSPOSE",
        Transpose "TRANSPOSE",
        Adjoint "ADJOINT",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolveSpec {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose: MatrixTranspose,
}

named_enum! {
    RngDistribution {
        Uniform "rng_uniform",
        Normal "rng_normal",
    }
}

named_enum! {
    RngAlgorithm {
        Default "rng_default",
        ThreeFry "rng_three_fry",
        Philox "rng_philox",
    }
}

named_enum! {
    CustomCallApi {
        Original "API_VERSION_ORIGINAL",
        StatusReturning "API_VERSION_STATUS_RETURNING",
        StatusReturningUnified "API_VERSION_STATUS_RETURNING_UNIFIED",
        TypedFfi "API_VERSION_TYPED_FFI",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCallSpec {
    pub target: String,
    pub api: CustomCallApi,
    /// `backend_config`, unquoted: an MLIR dictionary, JSON, or the callee's own bytes.
    pub config: Vec<u8>,
    pub has_side_effect: bool,
    pub callees: Vec<ComputationId>,
    /// Results that start as an operand's array, which a handler of XLA's FFI updates in place.
    pub aliases: Vec<super::listing::AliasPaths>,
    /// How many of the last operands hold sizes, and are not passed on. A callback or a handler has an `s32[rank]` for
    /// each dynamic result. `remove-dynamic-dims` makes them one s64 vector, of the sizes of all operands and results.
    pub shape_operands: usize,
    /// For a callback or a handler, what its host sees. `note-transfers` fills it.
    pub interface: Option<std::sync::Arc<super::custom_call::Interface>>,
}

named_enum! {
    CollectiveKind {
        AllGather "all-gather",
        AllReduce "all-reduce",
        AllToAll "all-to-all",
        Broadcast "collective-broadcast",
        Permute "collective-permute",
        RaggedAllToAll "ragged-all-to-all",
        Reduce "collective-reduce",
        ReduceScatter "reduce-scatter",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CollectiveSpec {
    pub kind: CollectiveKind,
    /// Replica groups, or for a permute its source and target pairs.
    pub groups: Vec<Vec<i64>>,
    /// The dimension that is gathered, scattered or split.
    pub dim: Option<usize>,
    pub combiner: Option<ComputationId>,
    pub channel: Option<i64>,
    pub global_device_ids: bool,
}

named_enum! {
    ExchangeKind {
        /// Each member of a group gets every member's array.
        Gather "exchange-gather",
        /// Member `k` gets row `k` of every member's array.
        Parts "exchange-parts",
        /// Each target gets its source's array. What another device gets is undefined.
        Pairs "exchange-pairs",
        /// The two halves of `Pairs`.
        Send "exchange-send",
        Receive "exchange-receive",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    /// Groups or pairs of devices.
    pub groups: Vec<Vec<i64>>,
    /// What a send and its receive have in common.
    pub channel: Option<i64>,
    /// The opcode that it comes from, then any reducer's.
    pub purpose: String,
}

impl ExchangeSpec {
    /// The shape in which an array arrives.
    pub fn received(&self, sent: &ArrayShape) -> ArrayShape {
        let members =
            self.groups.iter().map(|group| group.len() as i64).max().filter(|_| self.kind == ExchangeKind::Gather);
        ArrayShape::new(sent.ty, members.into_iter().chain(sent.dims.iter().copied()).collect::<Vec<_>>())
    }
}

/// The other end of a `send` or `recv`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    pub id: Option<i64>,
    pub is_host: bool,
}

/// The factors that an [`Op::Dft`](super::Op::Dft) has butterflies for, in the order of its passes.
pub const DFT_RADICES: [i64; 7] = [4, 2, 3, 5, 7, 11, 13];

/// The longest row that the CPU's `topk` kernel takes. A power of two.
pub const LONGEST_SELECTION: i64 = 1 << 16;

impl FftKind {
    /// The length of the complex transform behind one of `length`. A real signal is taken in pairs, if it can be.
    pub fn points(self, length: i64) -> i64 {
        if matches!(self, Self::RealForward | Self::RealInverse) && length % 2 == 0 { length / 2 } else { length }
    }
}
