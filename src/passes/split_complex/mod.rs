//! Removes complex types. A complex array becomes a tuple of two real ones, and `flatten-tuples` removes those.
//!
//! Where memory is shared with the outside, it is one real array whose last dimension holds the two parts.

mod arithmetic;
mod callees;
mod elementwise;
mod functions;

use super::rewrite::rewrite_computation;
use super::wrap_entry::wrap_entry;
use crate::array::{Array, ArrayShape, Shape};
use crate::hlo::{BinaryOp, Builder, Diagnostic, Diagnostics, Inst, InstId, LinalgStep, Module, Op, UnaryOp, ops};
use callees::Separable;

/// Runs after `expand`, on operations of the core.
pub fn split_complex(module: &mut Module) -> Result<(), Diagnostics> {
    let parameters: Vec<Shape> = module.entry().parameter_shapes().cloned().collect();
    let result = module.entry().result_shape().clone();
    let separable: Vec<Option<Separable>> = module.computations.iter().map(Separable::of).collect();

    for id in module.post_order() {
        if !module[id].insts.iter().any(|inst| has_complex(&inst.shape) || takes_part(&inst.op)) {
            continue;
        }
        let shapes: Vec<Shape> = module[id].insts.iter().map(|inst| inst.shape.clone()).collect();
        let (name, mut fault) = (module[id].name.clone(), None);
        rewrite_computation(module, id, |b, inst, operands| {
            let before: Vec<&Shape> = inst.operands.iter().map(|operand| &shapes[operand.index()]).collect();
            let affected = has_complex(&inst.shape) || before.iter().copied().any(has_complex) || takes_part(&inst.op);
            if !affected || fault.is_some() {
                return None;
            }
            let value = split(b, inst, operands, &before, &separable);
            if value.is_none() {
                fault = Some(Diagnostic::about(
                    inst.op.name(),
                    &inst.origin,
                    &name,
                    "it is not defined for complex numbers",
                ));
            }
            value
        });
        Diagnostics::check(Vec::from_iter(fault))?;
    }

    if parameters.iter().chain([&result]).any(has_complex) {
        wrap_entry(
            module,
            |b, number| {
                let parameter = b.parameter(interleaved(&parameters[number]));
                separate(b, parameter, &parameters[number])
            },
            |b, value| interleave(b, value, &result),
        );
    }
    Ok(())
}

/// `real` and `imag` apply to real numbers too.
fn takes_part(op: &Op) -> bool {
    matches!(op, Op::Unary(UnaryOp::Real | UnaryOp::Imag))
}

fn has_complex(shape: &Shape) -> bool {
    match shape {
        Shape::Array(array) => array.ty.is_complex(),
        Shape::Tuple(elements) => elements.iter().any(has_complex),
        Shape::Token => false,
    }
}

/// `before` holds the operands' shapes as they were, and `separable` says which computations were such combiners.
fn split(
    b: &mut Builder,
    inst: &Inst,
    operands: &[InstId],
    before: &[&Shape],
    separable: &[Option<Separable>],
) -> Option<InstId> {
    let (op, shape) = (&inst.op, &inst.shape);
    Some(match op {
        Op::Parameter(_)
        | Op::Tuple
        | Op::AfterAll
        | Op::While { .. }
        | Op::Conditional(_)
        | Op::Call(_)
        | Op::OptimizationBarrier => b.push(op.clone(), operands, planar(shape)),
        Op::GetTupleElement(position) => b.element(operands[0], *position),
        Op::Constant(array) => {
            let part = array.shape().with_type(array.shape().ty.part());
            let parts = [0, 1].map(|first| {
                let bytes = array.bytes().chunks(part.ty.bytes()).skip(first).step_by(2).flatten().copied();
                b.constant(Array::from_bytes(part.clone(), bytes.collect()))
            });
            b.tuple(&parts)
        }
        Op::Iota { dim } => {
            let re = b.iota(shape.array().ty.part(), &shape.array().dims, *dim);
            let im = b.full_like(re, 0.0);
            b.tuple(&[re, im])
        }
        Op::BitcastConvert => operands[0],
        Op::Broadcast { .. }
        | Op::Reshape
        | Op::Transpose { .. }
        | Op::Reverse { .. }
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concatenate { .. }
        | Op::DynamicSlice
        | Op::DynamicUpdateSlice
        | Op::Gather(_)
        | Op::ReducePrecision { .. } => for_each_part(b, op, operands, shape.array()),
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Scatter(_) => {
            callees::combine(b, op, operands, shape, separable[op.callees()[0].index()])
        }
        Op::Sort { .. } => callees::sort(b, op, operands, shape),
        Op::Dot(_) | Op::Convolution(_) => contraction(b, op, operands, shape.array()),
        Op::Linalg(step) => linalg_step(b, *step, operands, shape),
        Op::CustomCall(_) | Op::Infeed | Op::Outfeed | Op::Send(_) | Op::Recv(_) | Op::Exchange(_) => {
            let outgoing: Vec<InstId> =
                std::iter::zip(operands, before).map(|(&operand, shape)| interleave(b, operand, shape)).collect();
            let incoming = b.push(op.clone(), &outgoing, interleaved(shape));
            separate(b, incoming, shape)
        }
        Op::Unary(_) | Op::Binary(_) | Op::Ternary(_) | Op::Compare { .. } | Op::Convert | Op::StochasticConvert => {
            elementwise::split(b, op, operands, shape.array().ty)?
        }
        Op::Lgamma | Op::Digamma => return None,
        Op::Size(_) | Op::TopK { .. } | Op::Dft(_) | Op::KeptRow | Op::PartitionId => return None,
        ops!(Fusion | DynamicSize | Expanded | Collective) => return None,
    })
}

/// The real part of what was an array, and the imaginary part if it was complex.
fn parts(b: &mut Builder, value: InstId) -> (InstId, Option<InstId>) {
    let parts = b.elements(value);
    (parts[0], parts.get(1).copied())
}

/// Applies `op` to the real parts and to the imaginary parts. Real operands, such as indices, serve both.
fn for_each_part(b: &mut Builder, op: &Op, operands: &[InstId], result: &ArrayShape) -> InstId {
    let (real, imaginary): (Vec<InstId>, Vec<InstId>) =
        operands.iter().map(|&operand| parts(b, operand)).map(|(re, im)| (re, im.unwrap_or(re))).unzip();
    let parts = [real, imaginary].map(|operands| b.push(op.clone(), &operands, result.with_type(result.ty.part())));
    b.tuple(&parts)
}

/// Four real contractions, or fewer where a side is real. Gauss's three would lose precision.
fn contraction(b: &mut Builder, op: &Op, operands: &[InstId], result: &ArrayShape) -> InstId {
    let [(lhs_re, lhs_im), (rhs_re, rhs_im)] = [0, 1].map(|side| parts(b, operands[side]));
    let part = result.with_type(result.ty.part());
    let product = |b: &mut Builder, lhs, rhs| b.push(op.clone(), &[lhs, rhs], part.clone());
    let mut re = product(b, lhs_re, rhs_re);
    if let (Some(lhs_im), Some(rhs_im)) = (lhs_im, rhs_im) {
        let lost = product(b, lhs_im, rhs_im);
        re = b.binary(BinaryOp::Subtract, re, lost);
    }
    if !result.ty.is_complex() {
        return re;
    }
    let crossed = [rhs_im.map(|rhs_im| product(b, lhs_re, rhs_im)), lhs_im.map(|lhs_im| product(b, lhs_im, rhs_re))];
    let im = crossed.into_iter().flatten().reduce(|sum, term| b.binary(BinaryOp::Add, sum, term));
    let im = im.unwrap_or_else(|| b.full(&part, 0.0));
    b.tuple(&[re, im])
}

/// The step takes and gives the two parts of each complex array, one after the other.
fn linalg_step(b: &mut Builder, step: LinalgStep, operands: &[InstId], result: &Shape) -> InstId {
    let parts = Vec::from_iter(operands.iter().map(|&operand| b.elements(operand)));
    let updated = parts[..step.updated].iter().map(Vec::len).sum();
    let shape = Shape::Tuple(planar(result).arrays().into_iter().cloned().map(Shape::from).collect());
    let split = b.push(Op::Linalg(LinalgStep { updated, is_split: true, ..step }), &parts.concat(), shape);
    let mut parts = b.elements(split).into_iter();
    let results = Vec::from_iter(result.arrays().into_iter().map(|array| {
        let own = Vec::from_iter(parts.by_ref().take(if array.ty.is_complex() { 2 } else { 1 }));
        b.results(&planar(&array.clone().into()), &own)
    }));
    b.tuple(&results)
}

fn planar(shape: &Shape) -> Shape {
    shape.map_arrays(&|array| match array.ty.is_complex() {
        true => Shape::Tuple(vec![array.with_type(array.ty.part()).into(); 2]),
        false => array.clone().into(),
    })
}

fn interleaved(shape: &Shape) -> Shape {
    shape.map_arrays(&|array| match array.ty.is_complex() {
        true => ArrayShape::new(array.ty.part(), [&array.dims[..], &[2]].concat()).into(),
        false => array.clone().into(),
    })
}

/// From the planar form of a value that had `shape` to the interleaved form.
fn interleave(b: &mut Builder, value: InstId, shape: &Shape) -> InstId {
    b.map_arrays(value, shape, &mut |b, value, array| {
        let parts = b.elements(value);
        if array.ty.is_complex() { b.stack(&parts) } else { value }
    })
}

fn separate(b: &mut Builder, value: InstId, shape: &Shape) -> InstId {
    b.map_arrays(value, shape, &mut |b, value, array| {
        if !array.ty.is_complex() {
            return value;
        }
        let parts = [0, 1].map(|part| b.pick(value, array.rank(), part));
        b.tuple(&parts)
    })
}

#[cfg(test)]
mod tests;
