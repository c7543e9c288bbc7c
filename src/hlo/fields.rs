//! Each operation's attributes by their names in HLO text: the one description that readers and writers share.

use super::value::{AtMostOneDim, ComparisonType, DotAlgorithm, Field, FloatBits, Labels, OneDim};
use super::*;

pub struct Slot<'a> {
    pub name: &'static str,
    /// Otherwise its absence means the value that [`Op::blank`] gives it.
    pub required: bool,
    pub field: Box<dyn Field + 'a>,
}

fn required<'a>(name: &'static str, field: impl Field + 'a) -> Slot<'a> {
    Slot { name, required: true, field: Box::new(field) }
}

fn optional<'a>(name: &'static str, field: impl Field + 'a) -> Slot<'a> {
    Slot { name, required: false, field: Box::new(field) }
}

impl Op {
    /// The attributes, to be read or set. A parameter's number and a constant's value are not attributes.
    pub fn slots(&mut self) -> Vec<Slot<'_>> {
        match self {
            Self::Iota { dim } => vec![required("iota_dimension", dim)],
            Self::Compare { direction, order } => {
                vec![required("direction", direction), optional("type", ComparisonType(order))]
            }
            Self::ReducePrecision { exponent_bits, mantissa_bits } => {
                vec![required("exponent_bits", exponent_bits), required("mantissa_bits", mantissa_bits)]
            }
            Self::Map(callee) | Self::Call(callee) => vec![required("to_apply", callee)],
            Self::Fusion(spec) => vec![required("calls", &mut spec.body)],
            Self::Broadcast { dims } => vec![optional("dimensions", dims)],
            Self::Transpose { permutation: dims } | Self::Reverse { dims } => vec![required("dimensions", dims)],
            Self::Slice(slice) => vec![required("slice", slice)],
            Self::Pad(padding) => vec![optional("padding", padding)],
            Self::Concatenate { dim } | Self::GetDimensionSize { dim } | Self::SetDimensionSize { dim } => {
                vec![required("dimensions", OneDim(dim))]
            }
            Self::Gather(spec) => {
                let GatherSpec { indexing, slice_sizes } = &mut **spec;
                let names = ["offset_dims", "collapsed_slice_dims", "start_index_map"];
                let mut slots =
                    indexing_slots(indexing, names, ["operand_batching_dims", "start_indices_batching_dims"]);
                slots.push(required("slice_sizes", slice_sizes));
                slots
            }
            Self::Scatter(spec) => {
                let ScatterSpec { indexing, unique_indices, combiner } = &mut **spec;
                let names = ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"];
                let mut slots =
                    indexing_slots(indexing, names, ["input_batching_dims", "scatter_indices_batching_dims"]);
                slots.extend([optional("unique_indices", unique_indices), required("to_apply", combiner)]);
                slots
            }
            Self::Reduce { dims, combiner } => vec![required("dimensions", dims), required("to_apply", combiner)],
            Self::ReduceWindow { window, combiner } => vec![optional("window", window), required("to_apply", combiner)],
            Self::SelectAndScatter { window, select, scatter } => {
                vec![optional("window", window), required("select", select), required("scatter", scatter)]
            }
            Self::Scan { dim, carry_count, reverse, body } => vec![
                required("dimensions", OneDim(dim)),
                required("num_carries", carry_count),
                optional("is_reverse", reverse),
                required("to_apply", body),
            ],
            Self::Sort { dim, stable, comparator } => {
                vec![
                    required("dimensions", OneDim(dim)),
                    optional("is_stable", stable),
                    required("to_apply", comparator),
                ]
            }
            Self::TopK { k, largest } => vec![required("k", k), optional("largest", largest)],
            Self::Dot(spec) | Self::ScaledDot(spec) => dot_slots(spec),
            Self::RaggedDot(spec) => {
                let RaggedDotSpec { dot, lhs_ragged, rhs_group } = &mut **spec;
                let mut slots = dot_slots(dot);
                slots.extend([required("lhs_ragged_dims", lhs_ragged), optional("rhs_group_dims", rhs_group)]);
                slots
            }
            Self::Convolution(spec) => {
                let ConvSpec { window, input, kernel, output, feature_groups, batch_groups, precision } = &mut **spec;
                vec![
                    optional("window", window),
                    required("dim_labels", Labels([input, kernel, output])),
                    optional("feature_group_count", feature_groups),
                    optional("batch_group_count", batch_groups),
                    optional("operand_precision", precision),
                ]
            }
            Self::BatchNormInference(spec) | Self::BatchNormTraining(spec) | Self::BatchNormGrad(spec) => {
                vec![
                    required("epsilon", FloatBits(&mut spec.epsilon_bits)),
                    required("feature_index", &mut spec.feature_dim),
                ]
            }
            Self::Fft { kind, lengths } => vec![required("fft_type", kind), required("fft_length", lengths)],
            Self::Dft(kind) => vec![required("fft_type", kind)],
            Self::Linalg(step) => vec![required("algorithm", &mut step.algorithm)],
            Self::Cholesky { lower } => vec![optional("lower", lower)],
            Self::TriangularSolve(TriangularSolveSpec { left_side, lower, unit_diagonal, transpose }) => vec![
                optional("left_side", left_side),
                optional("lower", lower),
                optional("unit_diagonal", unit_diagonal),
                required("transpose_a", transpose),
            ],
            Self::Rng(distribution) => vec![required("distribution", distribution)],
            Self::RngBitGenerator(algorithm) => vec![required("algorithm", algorithm)],
            Self::RngGetAndUpdateState { delta } => vec![required("delta", delta)],
            Self::GetTupleElement(position) => vec![required("index", position)],
            Self::While { condition, body, trip_count: _ } => {
                vec![required("condition", condition), required("body", body)]
            }
            Self::Conditional(branches) => vec![optional("branch_computations", branches)],
            Self::CustomCall(spec) => {
                let CustomCallSpec {
                    target,
                    api,
                    config,
                    has_side_effect,
                    callees,
                    aliases,
                    shape_operands,
                    interface: _,
                } = &mut **spec;
                vec![
                    required("custom_call_target", target),
                    optional("custom_call_has_side_effect", has_side_effect),
                    optional("called_computations", callees),
                    optional("output_to_operand_aliasing", aliases),
                    optional("shape_operands", shape_operands),
                    optional("api_version", api),
                    optional("backend_config", config),
                ]
            }
            Self::Send(Channel { id, is_host }) | Self::Recv(Channel { id, is_host }) => {
                vec![optional("channel_id", id), optional("is_host_transfer", is_host)]
            }
            Self::Collective(spec) => {
                let CollectiveSpec { kind, groups, dim, combiner, channel, global_device_ids } = &mut **spec;
                vec![
                    optional("channel_id", channel),
                    match kind {
                        CollectiveKind::Permute => required("source_target_pairs", groups),
                        _ => optional("replica_groups", groups),
                    },
                    optional("dimensions", AtMostOneDim(dim)),
                    optional("use_global_device_ids", global_device_ids),
                    optional("to_apply", combiner),
                ]
            }
            Self::Exchange(spec) => {
                let ExchangeSpec { kind, groups, channel, purpose } = &mut **spec;
                let is_grouped = matches!(kind, ExchangeKind::Gather | ExchangeKind::Parts);
                vec![
                    optional("channel_id", channel),
                    required(if is_grouped { "replica_groups" } else { "source_target_pairs" }, groups),
                    required("custom_call_target", purpose),
                ]
            }
            Self::Parameter(_)
            | Self::Size(_)
            | Self::Constant(_)
            | Self::Unary(_)
            | Self::Binary(_)
            | Self::Ternary(_)
            | Self::Convert
            | Self::Lgamma
            | Self::Digamma
            | Self::BitcastConvert
            | Self::StochasticConvert
            | Self::Reshape
            | Self::DynamicSlice
            | Self::DynamicUpdateSlice
            | Self::DynamicReshape
            | Self::Tuple
            | Self::Copy
            | Self::KeptRow
            | Self::OptimizationBarrier
            | Self::AddDependency
            | Self::AfterAll
            | Self::Infeed
            | Self::Outfeed
            | Self::ReplicaId
            | Self::PartitionId => Vec::new(),
        }
    }
}

fn indexing_slots<'a>(
    indexing: &'a mut SliceIndexing,
    [window, collapsed, indexed]: [&'static str; 3],
    [operand_batch, indices_batch]: [&'static str; 2],
) -> Vec<Slot<'a>> {
    vec![
        required(window, &mut indexing.window_dims),
        required(collapsed, &mut indexing.collapsed_dims),
        required(indexed, &mut indexing.indexed_dims),
        optional(operand_batch, &mut indexing.operand_batch_dims),
        optional(indices_batch, &mut indexing.indices_batch_dims),
        required("index_vector_dim", &mut indexing.index_vector_dim),
        optional("indices_are_sorted", &mut indexing.indices_are_sorted),
    ]
}

fn dot_slots(spec: &mut DotSpec) -> Vec<Slot<'_>> {
    vec![
        optional("lhs_batch_dims", &mut spec.lhs_batch),
        optional("lhs_contracting_dims", &mut spec.lhs_contracting),
        optional("rhs_batch_dims", &mut spec.rhs_batch),
        optional("rhs_contracting_dims", &mut spec.rhs_contracting),
        optional("operand_precision", &mut spec.precision),
        optional("algorithm", DotAlgorithm(&mut spec.algorithm)),
    ]
}
