//! Where an instruction's message keeps each attribute of HLO text. Reading and writing both go through here.

use super::data::*;
use super::messages::{AliasEntry, Instruction, SliceRange};
use crate::hlo::listing::AliasPaths;
use crate::hlo::value::{Attribute, AttributeValue, DOT_ALGORITHMS, Field, Kind, attribute, choose, field};
use crate::hlo::{ComputationId, ConvDims, PadDim, SliceDim, WindowDim};

// The names of each enum's values, in the order of their numbers.
const API_VERSIONS: &[&str] = &[
    "",
    "API_VERSION_ORIGINAL",
    "API_VERSION_STATUS_RETURNING",
    "API_VERSION_STATUS_RETURNING_UNIFIED",
    "API_VERSION_TYPED_FFI",
];
const DISTRIBUTIONS: &[&str] = &["", "rng_uniform", "rng_normal"];
const FFT_TYPES: &[&str] = &["FFT", "IFFT", "RFFT", "IRFFT"];
const PRECISIONS: &[&str] = &["default", "high", "highest"];
const RNG_ALGORITHMS: &[&str] = &["rng_default", "rng_three_fry", "rng_philox"];
const TRANSPOSES: &[&str] = &["", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"];

/// The field for an attribute, with any message around it created. Callees are given by position, not by id.
pub fn locate<'a>(inst: &'a mut Instruction, name: &str) -> Box<dyn Field + 'a> {
    fn dot(inst: &mut Instruction) -> &mut DotDims {
        let ragged = inst.opcode == "ragged-dot";
        if ragged { &mut inst.ragged_dot.get_or_insert_default().dot } else { &mut inst.dot }.get_or_insert_default()
    }
    fn indexing(inst: &mut Instruction) -> &mut GatherDims {
        if inst.opcode == "gather" { &mut inst.gather } else { &mut inst.scatter }.get_or_insert_default()
    }
    match name {
        "algorithm" if inst.opcode == "rng-bit-generator" => {
            Box::new(Numbered(&mut inst.rng_algorithm, RNG_ALGORITHMS))
        }
        "algorithm" => Box::new(Numbered(&mut inst.precision.get_or_insert_default().algorithm, DOT_ALGORITHMS)),
        "api_version" => Box::new(Numbered(&mut inst.api_version, API_VERSIONS)),
        "backend_config" => Box::new(&mut inst.backend_config),
        "batch_group_count" => Box::new(NonZero(&mut inst.batch_group_count)),
        "branch_computations" | "called_computations" => Box::new(Callees(&mut inst.callee_ids)),
        "body" | "calls" | "select" | "to_apply" | "true_computation" => Box::new(Callee(&mut inst.callee_ids, 0)),
        "condition" | "false_computation" | "scatter" => Box::new(Callee(&mut inst.callee_ids, 1)),
        "channel_id" => Box::new(NonZero(&mut inst.channel_id)),
        "collapsed_slice_dims" | "inserted_window_dims" => Box::new(&mut indexing(inst).collapsed),
        "custom_call_has_side_effect" => Box::new(&mut inst.custom_call_has_side_effect),
        "custom_call_target" => Box::new(&mut inst.custom_call_target),
        "delta" => Box::new(&mut inst.delta),
        "dim_labels" => Box::new(&mut inst.convolution),
        "dimensions" => Box::new(&mut inst.dimensions),
        "direction" => Box::new(Spelled(&mut inst.comparison_direction)),
        "distribution" => Box::new(Numbered(&mut inst.distribution, DISTRIBUTIONS)),
        "dynamic_slice_sizes" => Box::new(&mut inst.dynamic_slice_sizes),
        "epsilon" => Box::new(&mut inst.epsilon),
        "exponent_bits" => Box::new(&mut inst.exponent_bits),
        "feature_group_count" => Box::new(NonZero(&mut inst.feature_group_count)),
        "feature_index" => Box::new(&mut inst.feature_index),
        "fft_length" => Box::new(&mut inst.fft_length),
        "fft_type" => Box::new(Numbered(&mut inst.fft_type, FFT_TYPES)),
        "has_dynamic_root" => Box::new(&mut inst.has_dynamic_root),
        "index" => Box::new(&mut inst.tuple_index),
        "index_vector_dim" => Box::new(&mut indexing(inst).index_vector_dim),
        "indices_are_sorted" => Box::new(&mut inst.indices_are_sorted),
        "iota_dimension" => Box::new(First(&mut inst.dimensions)),
        "is_host_transfer" => Box::new(&mut inst.is_host_transfer),
        "is_reverse" => Box::new(&mut inst.is_reverse),
        "is_stable" => Box::new(&mut inst.is_stable),
        "k" => Box::new(&mut inst.k),
        "kind" => Box::new(Spelled(&mut inst.fusion_kind)),
        "largest" => Box::new(&mut inst.largest),
        "left_side" => Box::new(&mut inst.triangular_solve.get_or_insert_default().left_side),
        "lhs_batch_dims" => Box::new(&mut dot(inst).lhs_batch),
        "lhs_contracting_dims" => Box::new(&mut dot(inst).lhs_contracting),
        "lhs_ragged_dims" => Box::new(&mut inst.ragged_dot.get_or_insert_default().lhs_ragged),
        "lower" if inst.opcode == "cholesky" => Box::new(&mut inst.cholesky.get_or_insert_default().lower),
        "lower" => Box::new(&mut inst.triangular_solve.get_or_insert_default().lower),
        "mantissa_bits" => Box::new(&mut inst.mantissa_bits),
        "mode" => Box::new(&mut inst.shuffle),
        "num_carries" => Box::new(&mut inst.num_carries),
        "offset_dims" | "update_window_dims" => Box::new(&mut indexing(inst).window),
        "operand_batching_dims" | "input_batching_dims" => Box::new(&mut indexing(inst).operand_batch),
        "operand_precision" => Box::new(Precisions(&mut inst.precision.get_or_insert_default().operands)),
        "order" => Box::new(Spelled(&mut inst.comparison_order)),
        "output_to_operand_aliasing" => Box::new(&mut inst.operand_aliases),
        "padding" => Box::new(&mut inst.padding),
        "replica_groups" => Box::new(&mut inst.device_list),
        "rhs_batch_dims" => Box::new(&mut dot(inst).rhs_batch),
        "rhs_contracting_dims" => Box::new(&mut dot(inst).rhs_contracting),
        "rhs_group_dims" => Box::new(&mut inst.ragged_dot.get_or_insert_default().rhs_group),
        "shape_operands" => Box::new(&mut inst.shape_operands),
        "shifts" => Box::new(&mut inst.shuffle.get_or_insert_default().rotate.get_or_insert_default().shifts),
        "slice" => Box::new(&mut inst.slice),
        "slice_sizes" => Box::new(&mut inst.gather_slice_sizes),
        "source_target_pairs" => Box::new(&mut inst.source_target_pairs),
        "start_index_map" | "scatter_dims_to_operand_dims" => Box::new(&mut indexing(inst).indexed),
        "start_indices_batching_dims" | "scatter_indices_batching_dims" => Box::new(&mut indexing(inst).indices_batch),
        "transpose_a" => Box::new(Numbered(&mut inst.triangular_solve.get_or_insert_default().transpose, TRANSPOSES)),
        "type" => Box::new(Spelled(&mut inst.comparison_type)),
        "unique_indices" => Box::new(&mut inst.unique_indices),
        "unit_diagonal" => Box::new(&mut inst.triangular_solve.get_or_insert_default().unit_diagonal),
        "use_global_device_ids" => Box::new(&mut inst.use_global_device_ids),
        "window" => Box::new(&mut inst.window),
        _ => unreachable!("no field holds the attribute `{name}`"),
    }
}

/// An unknown number is spelled as itself, which the operation then refuses.
fn spell(number: i32, names: &[&str]) -> String {
    names.get(number as usize).map_or_else(|| number.to_string(), |&name| name.into())
}

fn number(word: &str, names: &[&str]) -> Result<i32, String> {
    choose(word, names.iter().copied()).map(|position| position as i32)
}

struct Numbered<'a>(&'a mut i32, &'static [&'static str]);
field!(Numbered<'_>, Word, |this| Some(spell(*this.0, this.1)).filter(|word| !word.is_empty()), |this, word| {
    *this.0 = number(&word, this.1)?
});

struct Precisions<'a>(&'a mut Vec<i32>);
field!(Precisions<'_>, Words, |this| Some(this.0.iter().map(|&n| spell(n, PRECISIONS)).collect()), |this, words| {
    *this.0 = words.iter().map(|word| number(word, PRECISIONS)).collect::<Result<_, _>>()?
});

struct Spelled<'a>(&'a mut String);
field!(Spelled<'_>, Word, |this| Some(this.0.clone()).filter(|word| !word.is_empty()), |this, word| *this.0 = word);

/// Zero means that the attribute is absent.
struct NonZero<'a>(&'a mut i64);
field!(NonZero<'_>, Int, |this| Some(*this.0).filter(|&value| value != 0), |this, value| *this.0 = value);

struct First<'a>(&'a mut Vec<i64>);
field!(First<'_>, Int, |this| this.0.first().copied(), |this, value| *this.0 = vec![value]);

struct Callee<'a>(&'a mut Vec<i64>, usize);
field!(Callee<'_>, Callee, |this| this.0.as_slice().get(this.1).map(|&id| ComputationId(id as u32)), |this, id| {
    this.0.resize(this.0.len().max(this.1 + 1), 0);
    this.0[this.1] = id.0.into()
});

struct Callees<'a>(&'a mut Vec<i64>);
field!(Callees<'_>, Callees, |this| Some(this.0.iter().map(|&id| ComputationId(id as u32)).collect()), |this, ids| {
    *this.0 = ids.into_iter().map(|id| id.0.into()).collect()
});

attribute!(
    Vec<AliasEntry>,
    Aliases,
    |this| {
        let paths =
            |AliasEntry { result, parameter, within_parameter, .. }| AliasPaths { result, parameter, within_parameter };
        this.iter().cloned().map(paths).collect()
    },
    |aliases| {
        let entry = |AliasPaths { result, parameter, within_parameter }| AliasEntry {
            result,
            parameter,
            within_parameter,
            kind: 0,
        };
        aliases.into_iter().map(entry).collect()
    }
);

/// Copies a list of structs into a list of others with the same fields.
macro_rules! recast {
    ($items:expr, $ty:ident { $($field:ident),* }) => {
        $items.iter().map(|item| $ty { $($field: item.$field),* }).collect()
    };
}

attribute!(
    Window,
    Window,
    |this| recast!(
        this.dimensions,
        WindowDim { size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed }
    ),
    |dims| Self {
        dimensions: recast!(
            dims,
            WindowDimension { size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed }
        )
    }
);
attribute!(Padding, Padding, |this| recast!(this.dimensions, PadDim { low, high, interior }), |dims| Self {
    dimensions: recast!(dims, PaddingDimension { low, high, interior })
});
attribute!(Vec<SliceRange>, Slice, |this| recast!(this, SliceDim { start, limit, stride }), |dims| recast!(
    dims,
    SliceRange { start, limit, stride }
));
attribute!(DeviceList, Groups, |this| this.groups.iter().map(|group| group.devices.clone()).collect(), |groups| Self {
    groups: groups.into_iter().map(|devices| ReplicaGroup { devices }).collect()
});
attribute!(
    Vec<SourceTarget>,
    Groups,
    |this| this.iter().map(|pair| vec![pair.source, pair.target]).collect(),
    |pairs| pairs.iter().map(|pair| SourceTarget { source: pair[0], target: pair[1] }).collect()
);
attribute!(ShuffleMode, Word, |this| if this.rotate.is_some() { "rotate" } else { "unknown" }.into(), |word| Self {
    rotate: (word == "rotate").then(Rotate::default)
});

// A negative dimension becomes a huge one, which is out of range for any array.
attribute!(
    ConvolutionDims,
    Labels,
    |this| [
        (this.input_batch, this.input_feature, &this.input_spatial),
        (this.kernel_output, this.kernel_input, &this.kernel_spatial),
        (this.output_batch, this.output_feature, &this.output_spatial),
    ]
    .map(|(batch, feature, spatial)| ConvDims {
        batch: batch as usize,
        feature: feature as usize,
        spatial: spatial.iter().map(|&dim| dim as usize).collect()
    }),
    |labels| convolution_dims(labels)
);

fn convolution_dims([input, kernel, output]: [ConvDims; 3]) -> ConvolutionDims {
    let spatial = |dims: &ConvDims| dims.spatial.iter().map(|&dim| dim as i64).collect();
    ConvolutionDims {
        input_batch: input.batch as i64,
        input_feature: input.feature as i64,
        input_spatial: spatial(&input),
        kernel_output: kernel.batch as i64,
        kernel_input: kernel.feature as i64,
        kernel_spatial: spatial(&kernel),
        output_batch: output.batch as i64,
        output_feature: output.feature as i64,
        output_spatial: spatial(&output),
    }
}
