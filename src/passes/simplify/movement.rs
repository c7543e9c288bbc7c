//! Rules for operations that only move data. All are exact.

use super::{Candidate, Simplifier};
use crate::array::{Array, ArrayShape, Scalar};
use crate::hlo::indexing::pick;
use crate::hlo::{InstId, Op, PadDim, SliceDim};

pub fn element_of_tuple(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let Op::GetTupleElement(position) = new.op else { return None };
    let tuple = &s.b[new.operands[0]];
    (tuple.op == Op::Tuple).then(|| tuple.operands[position])
}

/// A constant with one value throughout takes no memory as a broadcast.
pub fn splat_constant(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let Op::Constant(array) = &new.op else { return None };
    if array.shape().rank() == 0 || !array.is_splat() {
        return None;
    }
    let shape = ArrayShape::scalar(array.shape().ty);
    let first = Array::from_bytes(shape.clone(), array.bytes()[..shape.byte_size()].to_vec());
    let scalar = s.add(Op::Constant(first), &[], shape);
    Some(s.broadcast_scalar(scalar, array.shape()))
}

pub fn identity(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let kept = *new.operands.get(usize::from(new.op == Op::DynamicUpdateSlice))?;
    let moves_nothing = match &new.op {
        Op::Reshape | Op::Convert | Op::BitcastConvert | Op::Copy | Op::Concatenate { .. } => true,
        Op::Slice(_) | Op::DynamicSlice | Op::DynamicUpdateSlice => true,
        Op::Broadcast { dims } | Op::Transpose { permutation: dims } => dims.is_sorted(),
        Op::Reverse { dims } => dims.iter().all(|&dim| new.shape.array().dims[dim] == 1),
        Op::Pad(padding) => padding.iter().all(|&pad| pad == PadDim::default()),
        _ => false,
    };
    (moves_nothing && s.b[kept].shape == new.shape).then_some(kept)
}

pub fn rearranged_splat(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let (Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_) | Op::DynamicSlice | Op::Gather(_)) =
        new.op
    else {
        return None;
    };
    let source = &s.b[new.operands[0]];
    let scalar = matches!(&source.op, Op::Broadcast { dims } if dims.is_empty()).then(|| source.operands[0])?;
    Some(s.broadcast_scalar(scalar, new.shape.array()))
}

/// The gradient of a slice of a transposed array is put straight in its place, where `localise-additions` can see it.
pub fn transposed_update_of_splat(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let Op::Transpose { permutation } = &new.op else { return None };
    let update = Some(&s.b[new.operands[0]]).filter(|inst| inst.op == Op::DynamicUpdateSlice)?.operands.clone();
    s.splat_value(update[0])?;
    let [whole, part] = [update[0], update[1]].map(|array| {
        let shape = ArrayShape::new(s.b.ty(array), pick(&s.b.dims(array), permutation));
        s.add(new.op.clone(), &[array], shape)
    });
    Some(s.add(
        Op::DynamicUpdateSlice,
        &[vec![whole, part], pick(&update[2..], permutation)].concat(),
        new.shape.clone(),
    ))
}

/// Two of a kind become one.
pub fn merge_rearrangements(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let inner = &s.b[*new.operands.first()?];
    let merged = match (&new.op, &inner.op) {
        (Op::Reshape, Op::Reshape) => Op::Reshape,
        (Op::Broadcast { dims: outer }, Op::Broadcast { dims }) => Op::Broadcast { dims: pick(outer, dims) },
        (Op::Transpose { permutation: outer }, Op::Transpose { permutation }) => {
            Op::Transpose { permutation: pick(permutation, outer) }
        }
        (Op::Slice(outer), Op::Slice(slice)) => {
            let within = |((outer, inner), size): ((&SliceDim, &SliceDim), &i64)| {
                let (start, stride) = (
                    inner.start + outer.start * inner.stride,
                    if *size == 1 { 1 } else { inner.stride * outer.stride },
                );
                SliceDim { start, limit: start + (size - 1) * stride + 1, stride }
            };
            Op::Slice(outer.iter().zip(slice).zip(&new.shape.array().dims).map(within).collect())
        }
        _ => return None,
    };
    let source = inner.operands[0];
    Some(s.add(merged, &[source], new.shape.clone()))
}

/// A kernel takes only so many arguments, so very many parts are joined in stages.
pub fn wide_concatenation(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    const MOST_PARTS: usize = 256;
    let Op::Concatenate { dim } = new.op else { return None };
    if new.operands.len() <= MOST_PARTS {
        return None;
    }
    let join = |parts: &[InstId]| {
        let mut shape = new.shape.array().clone();
        shape.dims[dim] = parts.iter().map(|&part| s.b.array(part).dims[dim]).sum();
        s.add(new.op.clone(), parts, shape)
    };
    let stages: Vec<InstId> = new.operands.chunks(MOST_PARTS).map(join).collect();
    Some(s.add(new.op.clone(), &stages, new.shape.clone()))
}

/// A broadcast can add dimensions of one element itself, so a reshape that only does that goes.
pub fn broadcast_without_reshape(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let Op::Broadcast { dims } = &new.op else { return None };
    let reshape = Some(&s.b[new.operands[0]]).filter(|inst| inst.op == Op::Reshape)?;
    let (source, reshaped) = (reshape.operands[0], &reshape.shape.array().dims);
    let mut candidates = 0..reshaped.len();
    let kept: Option<Vec<usize>> =
        s.b.array(source).dims.iter().map(|size| candidates.find(|&dim| reshaped[dim] == *size)).collect();
    Some(s.add(Op::Broadcast { dims: pick(dims, &kept?) }, &[source], new.shape.clone()))
}

pub fn constant_dynamic_slice(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    if new.op != Op::DynamicSlice {
        return None;
    }
    let bounds = s.b.array(new.operands[0]).dims.iter().zip(&new.shape.array().dims);
    let slice_dim = |(&start, (&bound, &size)): (&InstId, (&i64, &i64))| {
        let start =
            if bound == size { 0 } else { s.splat_value(start)?.as_int()?.clamp(0, (bound - size).into()) as i64 };
        Some(SliceDim { start, limit: start + size, stride: 1 })
    };
    let slice: Option<Vec<SliceDim>> = new.operands[1..].iter().zip(bounds).map(slice_dim).collect();
    Some(s.add(Op::Slice(slice?), &new.operands[..1], new.shape.clone()))
}

/// A dot can name its operands' dimensions in any order but that of the free ones.
pub fn transposed_dot_operand(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let Op::Dot(spec) = &new.op else { return None };
    (0..2).find_map(|side| {
        let transpose = &s.b[new.operands[side]];
        let Op::Transpose { permutation } = &transpose.op else { return None };
        let (mut spec, mut operands, rank) = (spec.clone(), new.operands.clone(), permutation.len());
        let (free, named) = match side {
            0 => (spec.lhs_free(rank), [&mut spec.lhs_batch, &mut spec.lhs_contracting]),
            _ => (spec.rhs_free(rank), [&mut spec.rhs_batch, &mut spec.rhs_contracting]),
        };
        named.into_iter().for_each(|dims| *dims = pick(permutation, dims));
        operands[side] = transpose.operands[0];
        pick(permutation, &free).is_sorted().then(|| s.add(Op::Dot(spec), &operands, new.shape.clone()))
    })
}

/// A convolution pads with zeros by itself.
pub fn padded_convolution_input(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let Op::Convolution(spec) = &new.op else { return None };
    let pad = &s.b[new.operands[0]];
    let Op::Pad(padding) = &pad.op else { return None };
    let only_spatial = [spec.input.batch, spec.input.feature].iter().all(|&dim| padding[dim] == PadDim::default());
    if !only_spatial || s.splat_value(pad.operands[1]) != Some(Scalar::Float(0.0)) {
        return None;
    }
    let mut merged = spec.clone();
    for (window, &dim) in merged.window.iter_mut().zip(&spec.input.spatial) {
        let pad = Some(padding[dim]).filter(|pad| pad.low >= 0 && pad.high >= 0 && window.base_dilation == 1)?;
        (window.pad_low, window.pad_high, window.base_dilation) =
            (window.pad_low + pad.low, window.pad_high + pad.high, pad.interior + 1);
    }
    let operands = [pad.operands[0], new.operands[1]];
    Some(s.add(Op::Convolution(merged), &operands, new.shape.clone()))
}
