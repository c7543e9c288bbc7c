//! The addition of an array that is zero but for a few elements, as the gradient of a slice or a gather is.
//!
//! Only those elements are added, so a -0 elsewhere stays -0, as in XLA. If the sparse array is the result of a
//! `conditional`, the dense one is passed to the branches, and is added to there.

use super::part::Part;
use super::sparsity::Sparsity;
use crate::array::ElementType;
use crate::hlo::{BinaryOp, Builder, ComputationId, InstId, Module, Op, UnaryOp, splat_value, state_position};
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;

/// Callers go first, as they add sums to their branches.
pub fn localise_additions(module: &mut Module) {
    let mut pending = vec![module.entry];
    while let Some(id) = pending.pop() {
        localise_in(module, id);
        let control_flow =
            module[id].insts.iter().filter(|inst| matches!(inst.op, Op::While { .. } | Op::Conditional(_)));
        pending.extend(control_flow.flat_map(|inst| inst.op.callees()));
    }
}

fn localise_in(module: &mut Module, id: ComputationId) {
    let sides = Sparsity::of(module, &module[id]).sparse_sides;
    if sides.iter().all(Option::is_none) {
        return;
    }
    let old = module[id].clone();
    // For each `conditional`, the positions of its sparse results, each with the array that it is added to.
    let mut addends: FxHashMap<InstId, Vec<(usize, InstId)>> = FxHashMap::default();
    for (inst, side) in old.insts.iter().zip(&sides).filter_map(|(inst, side)| Some((inst, (*side)?))) {
        let sparse = &old[inst.operands[side]];
        if let Op::GetTupleElement(position) = sparse.op {
            addends.entry(sparse.operands[0]).or_default().push((position, inst.operands[1 - side]));
        }
    }
    let mut values: Vec<InstId> = Vec::new();
    rewrite_computation(module, id, |b, inst, operands| {
        let value = match (sides[values.len()], addends.get(&InstId(values.len() as u32)), &inst.op) {
            (Some(side), ..) if matches!(old[inst.operands[side]].op, Op::GetTupleElement(_)) => operands[side],
            (Some(side), _, op) => {
                let scaling = if *op == Op::Binary(BinaryOp::Subtract) { vec![Scaling::Negate] } else { Vec::new() };
                let terms = terms_of(b, operands[side], scaling);
                let sum = add_terms(b, operands[1 - side], &terms);
                b.reshape(sum, &inst.shape.array().dims)
            }
            (_, Some(addends), Op::Conditional(branches)) => {
                let ready = |&(position, dense): &(usize, InstId)| match state_position(&old, dense) {
                    Some(within) => (position, b.element(values[old.parameters[0].index()], within)),
                    None => (position, values[dense.index()]),
                };
                let addends = Vec::from_iter(addends.iter().map(ready));
                add_in_branches(b, branches, operands, &addends)
            }
            _ => b.push(inst.op.clone(), operands, inst.shape.clone()),
        };
        values.push(value);
        Some(value)
    });
}

/// A `conditional` whose results at some positions have the arrays added that `addends` gives for them.
fn add_in_branches(
    b: &mut Builder,
    branches: &[ComputationId],
    operands: &[InstId],
    addends: &[(usize, InstId)],
) -> InstId {
    let (mut operands, mut branches) = (operands.to_vec(), branches.to_vec());
    for (operand, branch) in operands[1..].iter_mut().zip(&mut branches) {
        let (own, code) = (b.elements(*operand), b.module[*branch].clone());
        *operand = b.tuple(&Vec::from_iter(own.iter().copied().chain(addends.iter().map(|&(_, dense)| dense))));
        let shape = b[*operand].shape.clone();
        *branch = b.computation(&code.name, &[shape], |b, parameters| {
            let arrays = b.elements(parameters[0]);
            let argument = b.tuple(&arrays[..own.len()]);
            let results = b.inline(&code, &[argument]);
            let mut results = b.elements(results);
            for (&(position, _), &dense) in addends.iter().zip(&arrays[own.len()..]) {
                let is_zero = splat_value(b, results[position]).is_some();
                results[position] = if is_zero { dense } else { b.binary(BinaryOp::Add, dense, results[position]) };
            }
            b.tuple(&results)
        });
    }
    b.apply(Op::Conditional(branches), &operands)
}

/// Linear work on a sparse array, which is done on its few elements instead.
#[derive(Clone, Copy)]
enum Scaling {
    Negate,
    Convert(ElementType),
    /// By this scalar.
    Multiply(InstId),
}

/// The parts and values that a sparse array is the sum of, after it has gone through `scaling`, from its end to its start.
fn terms_of(b: &mut Builder, sparse: InstId, scaling: Vec<Scaling>) -> Vec<(Part, InstId)> {
    let (mut terms, mut pending) = (Vec::new(), vec![(sparse, scaling)]);
    while let Some((id, scaling)) = pending.pop() {
        let inst = b[id].clone();
        let with = |step: Scaling| [&scaling[..], &[step]].concat();
        let scaled = |b: &mut Builder, values: InstId| {
            scaling.iter().rev().fold(values, |values, step| match *step {
                Scaling::Negate => b.unary(UnaryOp::Negate, values),
                Scaling::Convert(ty) => b.convert(values, ty),
                Scaling::Multiply(factor) => b.binary(BinaryOp::Multiply, values, factor),
            })
        };
        match (&inst.op, &inst.operands[..]) {
            _ if splat_value(b, id).is_some() => {}
            (Op::DynamicUpdateSlice, &[earlier, values, ..]) | (Op::Scatter(_), &[earlier, _, values]) => {
                terms.push((Part::of_update(b, id), scaled(b, values)));
                pending.push((earlier, scaling));
            }
            (Op::Pad(padding), &[values, _]) => {
                let starts = padding.iter().map(|dim| b.int(ElementType::S64, dim.low)).collect();
                terms.push((Part::slice(b.dims(id), b.dims(values), starts), scaled(b, values)));
            }
            (Op::Binary(BinaryOp::Add), &[lhs, rhs]) => pending.extend([(rhs, scaling.clone()), (lhs, scaling)]),
            (Op::Binary(BinaryOp::Subtract), &[lhs, rhs]) => {
                pending.extend([(rhs, with(Scaling::Negate)), (lhs, scaling)])
            }
            (Op::Binary(BinaryOp::Multiply), factors) => {
                let side = factors.iter().rposition(|&factor| splat_value(b, factor).is_some()).expect("a constant");
                let scalar = b[factors[side]].operands.first().copied().unwrap_or(factors[side]);
                pending.push((factors[1 - side], with(Scaling::Multiply(scalar))));
            }
            (Op::Unary(UnaryOp::Negate), &[operand]) => pending.push((operand, with(Scaling::Negate))),
            (Op::Convert, &[operand]) => pending.push((operand, with(Scaling::Convert(inst.shape.array().ty)))),
            (Op::Reshape, &[operand]) => pending.push((operand, scaling)),
            (op, _) => unreachable!("{} gives no sparse array", op.name()),
        }
    }
    terms
}

/// Floats that meet in one element are summed first, as the module says: one at a time, small terms could be lost
/// beside a large element. So the old elements are set aside, and their places hold those sums meanwhile.
fn add_terms(b: &mut Builder, dense: InstId, terms: &[(Part, InstId)]) -> InstId {
    let add_all =
        |b: &mut Builder, array| terms.iter().fold(array, |array, (part, values)| part.add(b, array, *values));
    if !b.ty(dense).is_float() || matches!(terms, [(part, _)] if !part.may_repeat()) {
        return add_all(b, dense);
    }
    let old = Vec::from_iter(terms.iter().map(|(part, _)| part.read(b, dense)));
    let cleared = terms.iter().fold(dense, |array, (part, values)| {
        let zeros = b.full_like(*values, 0.0);
        part.write(b, array, zeros)
    });
    let sums = add_all(b, cleared);
    let new = Vec::from_iter(terms.iter().zip(old).map(|((part, _), old)| {
        let sum = part.read(b, sums);
        b.binary(BinaryOp::Add, old, sum)
    }));
    terms.iter().zip(new).fold(sums, |array, ((part, _), new)| part.write(b, array, new))
}
