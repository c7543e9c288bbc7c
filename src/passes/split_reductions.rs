//! Splits long reductions, and long dots with few results, in two stages, so that the first can run in parallel.

use super::rewrite::{rewrite_computation, unfused_computations};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{BinaryOp, Builder, Computation, Contraction, DotSpec, Inst, InstId, Module, Op, PlainCombiner};
use crate::machine::Machine;
use std::cmp::Reverse;

/// Where there are rows enough, only very long ones are split, to even out the work. It is a guess.
const LONGEST_ROW_PART: i64 = 1 << 16;

pub fn split_reductions(module: &mut Module, machine: &Machine) {
    // A fused attention has its own way through a softmax's reductions.
    for id in unfused_computations(module) {
        let long_dots = Vec::from_iter(module[id].ids().map(|dot| long_dot_accumulator(&module[id], dot, machine)));
        let mut long_dots = long_dots.into_iter();
        rewrite_computation(module, id, |b, inst, operands| match (&inst.op, long_dots.next().flatten()) {
            (Op::Dot(spec), Some(ty)) => Some(dot_in_parts(b, spec, operands, inst.shape.array(), ty, machine)),
            _ => split_reduction(b, inst, operands, machine),
        });
    }
}

fn split_reduction(b: &mut Builder, inst: &Inst, operands: &[InstId], machine: &Machine) -> Option<InstId> {
    let (Op::Reduce { dims, combiner }, &[input, init]) = (&inst.op, operands) else { return None };
    let combiner = PlainCombiner::of(&b.module[*combiner])?;
    let length = part_length(&b.array(input).dims, dims, machine)?;
    let ty = b.ty(input);
    let (input, init) = (b.convert(input, ty.accumulator()), b.convert(init, ty.accumulator()));
    let result = reduce_in_parts(b, combiner, input, init, dims, length);
    let result = b.reshape(result, &inst.shape.array().dims);
    Some(b.convert(result, ty))
}

/// How many terms each partial result should hold, if the reduction is to be split.
fn part_length(sizes: &[i64], dims: &[usize], machine: &Machine) -> Option<i64> {
    let terms: i64 = pick(sizes, dims).iter().product();
    let results: i64 = pick(sizes, &other_dims(sizes.len(), dims)).iter().product();
    // Along rows, the lanes of a vector or the threads of a group each keep a sum of their own.
    let along_rows = sizes.iter().rposition(|&size| size > 1).is_some_and(|minor| dims.contains(&minor));
    let parts = &machine.costs.reductions;
    let longest = match along_rows {
        true if results >= parts.enough_rows => LONGEST_ROW_PART,
        true => parts.row_terms,
        false => (parts.column_elements / results.max(1)).clamp(parts.least_column_terms, parts.most_column_terms),
    };
    (terms > 2 * longest).then(|| longest.max(terms.isqrt()))
}

/// A length near `wanted` for the parts of a dimension, which divides its size if it can.
fn even_length(size: i64, wanted: i64) -> i64 {
    let wanted = wanted.clamp(1, size);
    (wanted / 2 + 1..=wanted).rev().find(|part| size % part == 0).unwrap_or(wanted)
}

/// The type in which a contraction sums, if it is to be split. One that is tiled splits K in its own way.
fn long_dot_accumulator(computation: &Computation, id: InstId, machine: &Machine) -> Option<ElementType> {
    let (dot, limits) = (Contraction::of(computation, id)?, &machine.costs.reductions);
    let (ty, results) = (dot.result.ty, dot.result.element_count());
    // Narrower floats round twice, which a conversion would not.
    let suits_type = ty.is_integer() || (ty.is_float() && ty.bits() >= 16);
    let is_long = results < limits.enough_rows && dot.sizes().k > 2 * limits.row_terms;
    (suits_type && is_long && !machine.tiles(&dot)).then(|| dot.accumulator())
}

/// Makes the parts of a contracted dimension a batch, and adds their results in the type `ty`.
fn dot_in_parts(
    b: &mut Builder,
    spec: &DotSpec,
    operands: &[InstId],
    result: &ArrayShape,
    ty: ElementType,
    machine: &Machine,
) -> InstId {
    let depth = pick(&b.dims(operands[0]), &spec.lhs_contracting);
    let terms: i64 = depth.iter().product();
    let length = machine.costs.reductions.row_terms.max(terms.isqrt());
    // The outermost dimension that is long enough is cut, so that the parts are contiguous.
    let rank = |&at: &usize| (Reverse(depth[at].min(terms / length)), spec.lhs_contracting[at]);
    let at = (0..depth.len()).min_by_key(rank).expect("a contracted dimension");
    let (size, part) = (depth[at], even_length(depth[at], length / (terms / depth[at])));
    let (parts, cuts) = (size / part, [spec.lhs_contracting[at], spec.rhs_contracting[at]]);
    let in_parts = [0, 1].map(|side| {
        let (mut dims, cut) = (b.dims(operands[side]), cuts[side]);
        dims.splice(cut..=cut, [parts, part]);
        let whole_parts = b.slice_in_dim(operands[side], cut, 0, parts * part);
        b.reshape(whole_parts, &dims)
    });
    let moved = |dims: &[usize], cut: usize| Vec::from_iter(dims.iter().map(|&dim| dim + usize::from(dim >= cut)));
    let batched = DotSpec {
        lhs_batch: [vec![cuts[0]], moved(&spec.lhs_batch, cuts[0])].concat(),
        rhs_batch: [vec![cuts[1]], moved(&spec.rhs_batch, cuts[1])].concat(),
        lhs_contracting: moved(&spec.lhs_contracting, cuts[0]),
        rhs_contracting: moved(&spec.rhs_contracting, cuts[1]),
        ..spec.clone()
    };
    let partial_shape = ArrayShape::new(ty, [&[parts], &result.dims[..]].concat());
    let partial = b.push(Op::Dot(Box::new(batched)), &in_parts, partial_shape);
    let mut sum = b.sum(partial, &[0]);
    if parts * part < size {
        let rest = [0, 1].map(|side| b.slice_in_dim(operands[side], cuts[side], parts * part, size));
        let rest = b.push(Op::Dot(Box::new(spec.clone())), &rest, ArrayShape::new(ty, result.dims.clone()));
        sum = b.binary(BinaryOp::Add, sum, rest);
    }
    b.convert(sum, result.ty)
}

fn reduce_in_parts(
    b: &mut Builder,
    combiner: PlainCombiner,
    input: InstId,
    init: InstId,
    dims: &[usize],
    length: i64,
) -> InstId {
    // Neighbouring reduced dimensions become one, and the longest is cut.
    let (mut sizes, mut reduced): (Vec<i64>, Vec<usize>) = Default::default();
    for (dim, size) in b.dims(input).into_iter().enumerate() {
        let is_reduced = dims.contains(&dim);
        match sizes.last_mut() {
            Some(last) if is_reduced && dims.contains(&(dim - 1)) => *last *= size,
            _ => {
                reduced.extend(is_reduced.then_some(sizes.len()));
                sizes.push(size);
            }
        }
    }
    let input = b.reshape(input, &sizes);
    let cut = reduced.iter().copied().max_by_key(|&dim| sizes[dim]).expect("a reduced dimension");
    let others: i64 = pick(&sizes, &reduced).iter().product::<i64>() / sizes[cut];
    let part = even_length(sizes[cut], length / others);
    let (size, parts) = (sizes[cut], sizes[cut] / part);

    let identity = b.constant(combiner.identity(b.ty(input)));
    let whole = b.slice_in_dim(input, cut, 0, parts * part);
    sizes.splice(cut..=cut, [parts, part]);
    let whole = b.reshape(whole, &sizes);
    let within: Vec<usize> = reduced.iter().map(|&dim| dim + usize::from(dim >= cut)).collect();
    let partial = b.reduce(combiner.0, whole, identity, &within);
    let parts_dim = cut - reduced.iter().filter(|&&dim| dim < cut).count();
    let result = b.reduce(combiner.0, partial, init, &[parts_dim]);
    if parts * part == size {
        return result;
    }
    let rest = b.slice_in_dim(input, cut, parts * part, size);
    let rest = b.reduce(combiner.0, rest, identity, &reduced);
    b.binary(combiner.0, result, rest)
}
