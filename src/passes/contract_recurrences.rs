//! Contracts a multiplication and an addition into an `fma`, where each trip of a loop waits for both in turn.
//!
//! A recurrence on a few numbers, such as an IIR filter, takes as long as its chain of dependencies, and an `fma` is
//! shorter than its two parts. It rounds once, as XLA:CPU does there. It is done in the HLO, and only to a product with
//! no other use, so a value that two kernels compute still rounds the same in both.

use super::rewrite::{loop_bodies, rewrite_computation};
use crate::array::ElementType;
use crate::hlo::{BinaryOp, Computation, InstId, Module, Op, TernaryOp, UnaryOp, state_position};
use crate::machine::Machine;

pub fn contract_recurrences(module: &mut Module, machine: &Machine) {
    for body in loop_bodies(module) {
        let mut sides = products_to_contract(&module[body], machine).into_iter();
        rewrite_computation(module, body, |b, inst, operands| {
            let side = sides.next()??;
            let (factors, addend) = (&b[operands[side]].operands, operands[1 - side]);
            let mut terms = [factors[0], factors[1], addend];
            if inst.op == Op::Binary(BinaryOp::Subtract) {
                let negated = if side == 0 { 2 } else { 1 };
                terms[negated] = b.unary(UnaryOp::Negate, terms[negated]);
            }
            Some(b.apply(Op::Ternary(TernaryOp::Fma), &terms))
        });
    }
}

/// For each instruction, which of its operands is a product to contract with it.
fn products_to_contract(body: &Computation, machine: &Machine) -> Vec<Option<usize>> {
    let (users, depths) = (body.users(), depths(body));
    let side_of = |id: InstId| {
        let (Op::Binary(BinaryOp::Add | BinaryOp::Subtract), &[lhs, rhs]) = (&body[id].op, &body[id].operands[..])
        else {
            return None;
        };
        let is_small = body.array(id).element_count() <= machine.costs.latency_bound_elements;
        // An addend that comes later than the product would wait longer for an `fma` than for an addition.
        let suits = |product: InstId, addend: InstId| {
            body[product].op == Op::Binary(BinaryOp::Multiply)
                && users[product.index()].len() == 1
                && depths[product.index()] > depths[addend.index()]
        };
        let is_wide = matches!(body.array(id).ty, ElementType::F32 | ElementType::F64);
        [suits(lhs, rhs), suits(rhs, lhs)].iter().position(|&suits| suits && is_small && is_wide)
    };
    body.ids().map(side_of).collect()
}

/// For each instruction, the longest chain that leads to it from a float that the trip before has computed.
fn depths(body: &Computation) -> Vec<Option<usize>> {
    let is_computed = |position: usize| {
        let next = body.outputs()[position];
        state_position(body, next).is_none() && body.array(next).ty.is_float()
    };
    let mut depths: Vec<Option<usize>> = Vec::with_capacity(body.insts.len());
    for (id, inst) in body.iter() {
        depths.push(match state_position(body, id) {
            Some(position) => is_computed(position).then_some(0),
            None => inst.operands.iter().filter_map(|operand| depths[operand.index()]).max().map(|depth| depth + 1),
        });
    }
    depths
}
