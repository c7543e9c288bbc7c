//! The product of a matrix in compressed sparse rows and a dense one, as a gather and a scatter.

use crate::array::ArrayShape;
use crate::hlo::{BinaryOp, Builder, Cumulative, InstId, Op, ScatterSpec, SliceIndexing};

/// The operands are as [`CustomCallKind::SparseProduct`](crate::hlo::custom_call::CustomCallKind) has them.
pub fn product(b: &mut Builder, operands: &[InstId], result: &ArrayShape) -> InstId {
    let &[values, starts, columns, dense] = operands else { unreachable!("the call was checked") };
    let (count, zeros) = (b.dims(values)[0], b.full(result, 0.0));
    if count == 0 || b.array(dense).element_count() == 0 || result.element_count() == 0 {
        return zeros;
    }
    // A value's row is one less than the number of rows that start at or before it. Padding gets a row that is dropped.
    let ty = b.ty(starts);
    let (none, ones) = (b.full(&ArrayShape::new(ty, [count]), 0.0), b.full_like(starts, 1.0));
    let (starting, zero, one) = (add_at(b, none, starts, ones), b.int(ty, 0), b.int(ty, 1));
    let (window, combiner) = (Cumulative { dim: 0, reverse: false }.window(1, count), b.combiner(BinaryOp::Add, ty));
    let started = b.apply(Op::ReduceWindow { window, combiner }, &[starting, zero]);
    let rows = b.binary(BinaryOp::Subtract, started, one);

    let taken = b.take(dense, 0, columns);
    let values = b.broadcast(values, &b.dims(taken), &[0]);
    let terms = b.binary(BinaryOp::Multiply, values, taken);
    add_at(b, zeros, rows, terms)
}

/// Adds each slice of `terms` along the first dimension to that of `sums` at its position, unless that is outside.
pub(super) fn add_at(b: &mut Builder, sums: InstId, positions: InstId, terms: InstId) -> InstId {
    let indexing = SliceIndexing {
        window_dims: (1..b.array(sums).rank()).collect(),
        collapsed_dims: vec![0],
        indexed_dims: vec![0],
        index_vector_dim: 1,
        ..SliceIndexing::default()
    };
    let spec = ScatterSpec { indexing, unique_indices: false, combiner: b.combiner(BinaryOp::Add, b.ty(sums)) };
    b.apply(Op::Scatter(Box::new(spec)), &[sums, positions, terms])
}
