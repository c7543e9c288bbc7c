//! Gives the entry, loops, branches and barriers flat lists of arrays.
//!
//! Afterwards each loop and branch has callees of its own that take one flat tuple and return one,
//! a `conditional` has an s32 selector, and the entry takes arrays and returns a flat tuple.
//! Tokens are passed nowhere, since side effects keep the order of their instructions.

use crate::array::{ElementType, Shape};
use crate::hlo::{Builder, ComputationId, InstId, Module, Op};
use std::sync::Arc;

pub fn flatten_tuples(module: &mut Module) {
    let entry = module.entry().clone();
    let mut b = Builder::new(module);
    let mut arguments = Vec::new();
    for &id in &entry.parameters {
        b.origin = Arc::clone(&entry[id].origin);
        let arrays: Vec<InstId> =
            entry[id].shape.arrays().into_iter().map(|array| b.parameter(array.clone())).collect();
        arguments.push(b.nest_arrays(&entry[id].shape, &mut arrays.into_iter()));
    }
    let id = b.module.entry;
    let result = copy_flattened(&mut b, id, &arguments);
    let root = flat_tuple(&mut b, result);
    let flattened = b.finish(entry.name, root);
    module.entry = module.add(flattened);
}

/// Copies a computation's instructions into `b`; returns its root.
fn copy_flattened(b: &mut Builder, id: ComputationId, arguments: &[InstId]) -> InstId {
    let computation = b.module[id].clone();
    let mut values: Vec<InstId> = Vec::with_capacity(computation.insts.len());
    for inst in computation.insts {
        b.origin = inst.origin;
        let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
        values.push(match inst.op {
            Op::Parameter(number) => arguments[number],
            Op::GetTupleElement(position) => b.element(operands[0], position),
            Op::While { condition, body, .. } => {
                let state = flat_tuple(b, operands[0]);
                let condition = flat_callee(b, condition, state, |_, root| root);
                let body = flat_callee(b, body, state, flat_tuple);
                let last = b.apply(Op::while_loop(condition, body), &[state]);
                renest(b, last, &inst.shape)
            }
            Op::Conditional(branches) => {
                let mut flat = vec![branch_number(b, operands[0])];
                flat.extend(operands[1..].iter().map(|&operand| flat_tuple(b, operand)));
                let branches =
                    branches.iter().zip(&flat[1..]).map(|(&id, &state)| flat_callee(b, id, state, flat_tuple));
                let op = Op::Conditional(branches.collect());
                let result = b.apply(op, &flat);
                renest(b, result, &inst.shape)
            }
            Op::OptimizationBarrier => {
                let arrays = flat_tuple(b, operands[0]);
                let passed = b.apply(inst.op, &[arrays]);
                renest(b, passed, &inst.shape)
            }
            op => b.push(op, &operands, inst.shape),
        });
    }
    values[computation.root.index()]
}

fn flat_callee(
    b: &mut Builder,
    id: ComputationId,
    state: InstId,
    finish: fn(&mut Builder, InstId) -> InstId,
) -> ComputationId {
    let callee = &b.module[id];
    let (name, nested) = (callee.name.clone(), callee[callee.parameters[0]].shape.clone());
    b.computation(&name, &[b[state].shape.clone()], |b, parameters| {
        let argument = renest(b, parameters[0], &nested);
        let result = copy_flattened(b, id, &[argument]);
        finish(b, result)
    })
}

fn branch_number(b: &mut Builder, selector: InstId) -> InstId {
    if b.ty(selector) != ElementType::Pred {
        return selector;
    }
    let [first, second] = [0, 1].map(|number| b.int(ElementType::S32, number));
    b.select(selector, first, second)
}

fn flat_tuple(b: &mut Builder, value: InstId) -> InstId {
    let (mut arrays, mut pending) = (Vec::new(), vec![value]);
    while let Some(value) = pending.pop() {
        match b[value].shape {
            Shape::Array(_) => arrays.push(value),
            Shape::Tuple(_) => pending.extend(b.elements(value).into_iter().rev()),
            Shape::Token => {}
        }
    }
    b.tuple(&arrays)
}

fn renest(b: &mut Builder, flat: InstId, shape: &Shape) -> InstId {
    let arrays = b.elements(flat);
    b.nest_arrays(shape, &mut arrays.into_iter())
}
