//! Removes `opt-barrier`s, once they have done their work.
//!
//! `jax.checkpoint` writes its forward work a second time, on values that have passed a barrier together with the
//! gradients. The barrier must last while common subexpressions are merged, or the first results would be kept after
//! all. After that, the order of the instructions keeps the second copy late.

use super::rewrite::rewrite_computation;
use crate::hlo::{ComputationId, Module, Op};

pub fn drop_barriers(module: &mut Module) {
    module.post_order().into_iter().for_each(|id| drop_in(module, id));
}

/// Combiners and comparators run on single elements, so they have no memory to save, and may hold no barrier.
pub fn drop_barriers_in_scalar_code(module: &mut Module) {
    let mut is_scalar_code = vec![false; module.computations.len()];
    for id in module.post_order().into_iter().rev() {
        for inst in &module[id].insts {
            let on_arrays = matches!(inst.op, Op::While { .. } | Op::Conditional(_) | Op::Call(_) | Op::Scan { .. });
            if is_scalar_code[id.index()] || !on_arrays {
                inst.op.callees().iter().for_each(|callee| is_scalar_code[callee.index()] = true);
            }
        }
        if is_scalar_code[id.index()] {
            drop_in(module, id);
        }
    }
}

fn drop_in(module: &mut Module, id: ComputationId) {
    if !module[id].insts.iter().any(|inst| inst.op == Op::OptimizationBarrier) {
        return;
    }
    rewrite_computation(module, id, |b, inst, operands| match inst.op {
        Op::OptimizationBarrier => Some(operands[0]),
        Op::GetTupleElement(position) => Some(b.element(operands[0], position)),
        _ => None,
    });
}
