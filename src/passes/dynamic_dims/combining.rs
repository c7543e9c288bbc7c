//! Operations that combine many elements into one, from which the padding must be kept.

use super::value::{Padded, SIZE, SizedValue, bounded, shared_sizes};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::formula::Formula;
use crate::hlo::{
    BatchNormSpec, BinaryOp, Builder, ComputationId, ConvSpec, Direction, DotSpec, InstId, Op, WindowDim,
};
use crate::passes::expand::{batch_norm, last_in_order};

/// The operands of a reduction, with each array's padding along `dims` set to its initial value, and their sizes.
fn padded_with_inits(b: &mut Builder, operands: &[&Padded], dims: &[usize]) -> (Vec<InstId>, Vec<Option<InstId>>) {
    let (arrays, inits) = operands.split_at(operands.len() / 2);
    let sizes = shared_sizes(arrays);
    let masked = std::iter::zip(arrays, inits).map(|(array, init)| {
        Padded { data: array.data, sizes: sizes.clone() }.masked(b, dims.iter().copied(), init.data)
    });
    (masked.chain(inits.iter().map(|init| init.data)).collect(), sizes)
}

pub fn reduce(b: &mut Builder, op: &Op, dims: &[usize], operands: &[&Padded]) -> SizedValue {
    let (masked, sizes) = padded_with_inits(b, operands, dims);
    let reduced = b.apply(op.clone(), &masked);
    SizedValue::sized(b, reduced, (0..sizes.len()).filter(|dim| !dims.contains(dim)).map(|dim| sizes[dim]).collect())
}

/// How many windows of `span` elements fit in a dimension of `size`.
fn window_count(b: &mut Builder, size: InstId, span: InstId, window: &WindowDim) -> InstId {
    let formula = Formula::new(b);
    let dilated = |size, dilation: i64| ((formula.term(size) - 1) * dilation as u64 + 1).max(0);
    let padded = dilated(size, window.base_dilation) + (window.pad_low + window.pad_high) as f64;
    let room = padded - dilated(span, window.window_dilation);
    (room / window.stride as u64 + 1).unless(room.lt(0), 0).id
}

fn window_counts(b: &mut Builder, sizes: &[Option<InstId>], window: &[WindowDim]) -> Vec<Option<InstId>> {
    let counts = std::iter::zip(sizes, window).map(|(size, window)| {
        let (size, span) = ((*size)?, b.int(SIZE, window.size));
        Some(window_count(b, size, span, window))
    });
    counts.collect()
}

pub fn reduce_window(b: &mut Builder, op: &Op, window: &[WindowDim], operands: &[&Padded]) -> SizedValue {
    let (masked, sizes) = padded_with_inits(b, operands, &Vec::from_iter(0..window.len()));
    let (reduced, counts) = (b.apply(op.clone(), &masked), window_counts(b, &sizes, window));
    SizedValue::sized(b, reduced, counts)
}

pub fn select_and_scatter(
    b: &mut Builder,
    op: &Op,
    window: &[WindowDim],
    operands: &[&Padded],
) -> Result<Padded, String> {
    let (operand, init) = (operands[0], operands[2].data);
    let source = Padded { data: operands[1].data, sizes: window_counts(b, &operand.sizes, window) };
    let source = source.masked(b, 0..window.len(), init);
    // Only a window that hangs over the end sees padding, which must then lose to the elements before it.
    let overhung: Vec<usize> =
        (0..window.len()).filter(|&dim| window[dim].pad_high > 0 && operand.sizes[dim].is_some()).collect();
    let mut data = operand.data;
    if !overhung.is_empty() {
        let select = &b.module[op.callees()[0]];
        let root = &select[select.root];
        let loser = match root.op {
            Op::Compare { direction: Direction::Ge, .. } if root.operands == select.parameters => f64::NEG_INFINITY,
            Op::Compare { direction: Direction::Le, .. } if root.operands == select.parameters => f64::INFINITY,
            _ => return Err("windows that hang over a dynamic dimension's end must select with GE or LE".into()),
        };
        let loser = b.float(b.ty(data), loser);
        data = operand.masked(b, overhung, loser);
    }
    Ok(Padded { data: b.apply(op.clone(), &[data, source, init]), sizes: operand.sizes.clone() })
}

/// Sorts a flag along with the operands, by which the padding stays last.
pub fn sort(
    b: &mut Builder,
    dim: usize,
    stable: bool,
    comparator: ComputationId,
    operands: &[&Padded],
    result: &Shape,
) -> SizedValue {
    let keys = Padded { data: operands[0].data, sizes: shared_sizes(operands) };
    let mut data: Vec<InstId> = operands.iter().map(|operand| operand.data).collect();
    let mut flagged = comparator;
    if let Some(valid) = keys.validity(b, [dim]) {
        data.push(valid);
        let inner = b.module[comparator].clone();
        let flags = vec![Shape::from(ArrayShape::scalar(ElementType::Pred)); 2];
        let shapes: Vec<Shape> = inner.parameter_shapes().cloned().chain(flags).collect();
        flagged = b.computation(&inner.name, &shapes, |b, parameters| {
            let (elements, flags) = parameters.split_at(parameters.len() - 2);
            let precedes = b.inline(&inner, elements);
            // In the form of a first key, so that a sort by keys stays one.
            let [is_first, is_tied] = [Direction::Gt, Direction::Eq].map(|it| b.compare(it, flags[0], flags[1]));
            let on_tie = b.binary(BinaryOp::And, is_tied, precedes);
            b.binary(BinaryOp::Or, is_first, on_tie)
        });
    }
    let sorted = b.apply(Op::Sort { dim, stable, comparator: flagged }, &data);
    let arrays = b.elements(sorted);
    let sorted = b.results(result, &arrays[..operands.len()]);
    SizedValue::sized(b, sorted, keys.sizes)
}

/// The padding takes the last value in the order, and loses ties by its position.
pub fn top_k(b: &mut Builder, operand: &Padded, k: i64, largest: bool, result: &Shape) -> SizedValue {
    let (ty, last) = (b.ty(operand.data), operand.sizes.len() - 1);
    let loser = last_in_order(b, ty, largest);
    let masked = operand.masked(b, [last], loser);
    let mut sizes = operand.sizes.clone();
    sizes[last] =
        sizes[last].filter(|_| result.arrays()[0].dynamic_dims.contains(&last)).map(|size| bounded(b, size, k));
    let found = b.apply(Op::TopK { k, largest }, &[masked]);
    SizedValue::sized(b, found, sizes)
}

pub fn dot(b: &mut Builder, spec: &DotSpec, lhs: &Padded, rhs: &Padded, result: Shape) -> Padded {
    let (mut lhs, mut rhs) = (lhs.clone(), rhs.clone());
    let shared =
        std::iter::zip(&spec.lhs_contracting, &spec.rhs_contracting).chain(spec.lhs_batch.iter().zip(&spec.rhs_batch));
    for (&left, &right) in shared {
        lhs.sizes[left] = lhs.sizes[left].or(rhs.sizes[right]);
        rhs.sizes[right] = lhs.sizes[left];
    }
    let sides = [lhs.zeroed(b, spec.lhs_contracting.clone()), rhs.zeroed(b, spec.rhs_contracting.clone())];
    let from_lhs =
        [spec.lhs_batch.clone(), spec.lhs_free(lhs.sizes.len())].concat().into_iter().map(|dim| lhs.sizes[dim]);
    let sizes = from_lhs.chain(spec.rhs_free(rhs.sizes.len()).into_iter().map(|dim| rhs.sizes[dim])).collect();
    Padded { data: b.push(Op::Dot(Box::new(spec.clone())), &sides, result), sizes }
}

pub fn convolution(
    b: &mut Builder,
    spec: &ConvSpec,
    input: &Padded,
    kernel: &Padded,
    result: Shape,
) -> Result<Padded, String> {
    let (mut input, mut kernel) = (input.clone(), kernel.clone());
    let features = input.sizes[spec.input.feature].or(kernel.sizes[spec.kernel.feature]);
    let (batch, outputs) = (input.sizes[spec.input.batch], kernel.sizes[spec.kernel.batch]);
    if spec.feature_groups > 1 && features.or(outputs).is_some() || spec.batch_groups > 1 && batch.or(outputs).is_some()
    {
        return Err("a dimension that is divided into groups cannot be dynamic".into());
    }
    (input.sizes[spec.input.feature], kernel.sizes[spec.kernel.feature]) = (features, features);

    let mut sizes = vec![None; input.sizes.len()];
    (sizes[spec.output.batch], sizes[spec.output.feature]) = (batch, outputs);
    for (axis, window) in spec.window.iter().enumerate() {
        let (along_input, along_kernel) = (spec.input.spatial[axis], spec.kernel.spatial[axis]);
        let (dynamic_input, dynamic_kernel) =
            (input.sizes[along_input].is_some(), kernel.sizes[along_kernel].is_some());
        if dynamic_kernel && (window.reversed || !dynamic_input) {
            return Err("a dynamic window needs a dynamic input, and cannot be reversed".into());
        }
        if dynamic_input {
            let (size, span) = (input.size(b, along_input), kernel.size(b, along_kernel));
            let (count, place) = (window_count(b, size, span, window), spec.output.spatial[axis]);
            sizes[place] = Some(bounded(b, count, result.array().dims[place]));
        }
    }
    let sides = [(input, &spec.input), (kernel, &spec.kernel)]
        .map(|(side, dims)| side.zeroed(b, dims.spatial.iter().copied().chain([dims.feature])));
    Ok(Padded { data: b.push(Op::Convolution(Box::new(spec.clone())), &sides, result), sizes })
}

/// The expansion of a batch-norm operation that takes statistics, over the valid elements only.
pub fn batch_statistics(
    b: &mut Builder,
    expand: fn(&mut Builder, BatchNormSpec, &[InstId], Option<batch_norm::Valid>) -> InstId,
    spec: BatchNormSpec,
    operands: &[&Padded],
) -> SizedValue {
    let activation = operands[0];
    let others = (0..activation.sizes.len()).filter(|&dim| dim != spec.feature_dim);
    let valid = activation.validity(b, others.clone()).map(|mask| {
        let count = others.fold(b.int(SIZE, 1), |count, dim| {
            let size = activation.size(b, dim);
            b.binary(BinaryOp::Multiply, count, size)
        });
        batch_norm::Valid { mask, count }
    });
    let results = expand(b, spec, &Vec::from_iter(operands.iter().map(|operand| operand.data)), valid);
    let features = vec![activation.sizes[spec.feature_dim]];
    let results = b.elements(results).into_iter().zip([activation.sizes.clone(), features.clone(), features]);
    SizedValue::Tuple(results.map(|(data, sizes)| SizedValue::Array(Padded { data, sizes })).collect())
}
