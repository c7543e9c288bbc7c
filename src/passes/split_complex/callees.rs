//! Operations that apply a scalar computation. The parts of a complex operand become operands of their own.

use super::{for_each_part, planar};
use crate::array::{ArrayShape, Shape};
use crate::hlo::{BinaryOp, Builder, Computation, ComputationId, InstId, Op};

/// A combiner that treats the real and the imaginary parts alike and apart.
#[derive(Clone, Copy)]
pub enum Separable {
    Add,
    /// It gives its second parameter.
    Overwrite,
}

impl Separable {
    pub fn of(combiner: &Computation) -> Option<Self> {
        match combiner.parameters[..] {
            [_, second] if second == combiner.root => Some(Self::Overwrite),
            _ => (combiner.plain_combiner() == Some(BinaryOp::Add)).then_some(Self::Add),
        }
    }
}

/// A `reduce`, `reduce-window` or `scatter`, whose combiner has been split already.
pub fn combine(b: &mut Builder, op: &Op, operands: &[InstId], result: &Shape, separable: Option<Separable>) -> InstId {
    let mut op = op.clone();
    let combiner = op.callees()[0];
    if let Some(separable) = separable {
        let part = result.array().ty.part();
        *op.callees_mut()[0] = match separable {
            Separable::Add => b.combiner(BinaryOp::Add, part),
            Separable::Overwrite => b.overwriting_combiner(part),
        };
        return for_each_part(b, &op, operands, result.array());
    }
    let shapes: Vec<Shape> = b.module[combiner].parameter_shapes().flat_map(Shape::leaves).cloned().collect();
    let positions = Vec::from_iter(0..shapes.len());
    *op.callees_mut()[0] = flattened(b, combiner, &shapes, &positions);
    variadic(b, op, operands, result)
}

pub fn sort(b: &mut Builder, op: &Op, operands: &[InstId], result: &Shape) -> InstId {
    let mut op = op.clone();
    // A comparator takes two elements of each operand in turn, so the parts of one number are two places apart.
    let (mut shapes, mut positions) = (Vec::new(), Vec::new());
    for &operand in operands {
        let parts = b[operand].shape.arrays();
        let first = shapes.len();
        shapes.resize(first + 2 * parts.len(), ArrayShape::scalar(parts[0].ty).into());
        positions.extend((first..shapes.len()).step_by(2).chain((first + 1..shapes.len()).step_by(2)));
    }
    *op.callees_mut()[0] = flattened(b, op.callees()[0], &shapes, &positions);
    variadic(b, op, operands, result)
}

/// `callee` with real parameters and results only. The scalars within its parameters come from `positions` in turn.
fn flattened(b: &mut Builder, callee: ComputationId, shapes: &[Shape], positions: &[usize]) -> ComputationId {
    let callee = b.module[callee].clone();
    b.computation(&callee.name, shapes, |b, parameters| {
        let mut scalars = positions.iter().map(|&position| parameters[position]);
        let arguments: Vec<InstId> = callee.parameter_shapes().map(|shape| b.nest(shape, &mut scalars)).collect();
        let result = b.inline(&callee, &arguments);
        let leaves = b.leaves(result);
        b.results(callee.result_shape(), &leaves)
    })
}

fn variadic(b: &mut Builder, op: Op, operands: &[InstId], result: &Shape) -> InstId {
    let operands: Vec<InstId> = operands.iter().flat_map(|&operand| b.leaves(operand)).collect();
    let flat = b.apply(op, &operands);
    let results = b.elements(flat);
    b.nest(&planar(result), &mut results.into_iter())
}
