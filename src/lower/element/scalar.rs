//! Applies elementwise instructions, and the combiners and comparators that are made of them.

use crate::array::ElementType;
use crate::hlo::{Computation, Inst, Op};
use crate::kernel::{Builder, Value};
use crate::lower::math;

pub fn elementwise(b: &mut Builder, computation: &Computation, inst: &Inst, operands: &[Value]) -> Value {
    let types: Vec<_> = inst.operands.iter().map(|&operand| computation.array(operand).ty).collect();
    math::elementwise(b, &inst.op, &types, inst.shape.array().ty, operands)
}

/// Runs a computation on scalars in each lane; returns the arrays of its result.
pub fn call(b: &mut Builder, callee: &Computation, arguments: &[Value]) -> Vec<Value> {
    call_in_types(b, callee, arguments, |ty| ty)
}

/// The same, with its arguments, values and results in the types that `wide` gives for their own.
pub fn call_in_types(
    b: &mut Builder,
    callee: &Computation,
    arguments: &[Value],
    wide: impl Fn(ElementType) -> ElementType,
) -> Vec<Value> {
    let mut values: Vec<Vec<Value>> = Vec::with_capacity(callee.insts.len());
    for inst in &callee.insts {
        let operands: Vec<Value> = inst.operands.iter().flat_map(|operand| values[operand.index()].clone()).collect();
        let types = inst.operands.iter().map(|&operand| callee.array(operand).ty);
        let widen =
            |b: &mut Builder, value| math::convert(b, inst.shape.array().ty, wide(inst.shape.array().ty), value);
        values.push(match &inst.op {
            Op::Parameter(number) => vec![arguments[*number]],
            Op::Constant(array) => {
                let value = math::constant(b, array, 0);
                vec![widen(b, value)]
            }
            Op::Tuple | Op::Reshape | Op::Broadcast { .. } => operands,
            // These work on the bits of their own types.
            Op::BitcastConvert | Op::StochasticConvert => {
                let operands = Vec::from_iter(types.zip(operands).map(|(ty, x)| math::convert(b, wide(ty), ty, x)));
                let value = elementwise(b, callee, inst, &operands);
                vec![widen(b, value)]
            }
            op => vec![math::elementwise(
                b,
                op,
                &Vec::from_iter(types.map(&wide)),
                wide(inst.shape.array().ty),
                &operands,
            )],
        });
    }
    values.swap_remove(callee.root.index())
}
