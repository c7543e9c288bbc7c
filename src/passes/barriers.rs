//! Removes `opt-barrier`s, once they have done their work.
//!
//! `jax.checkpoint` writes its forward work a second time, on values that have passed a barrier together with the
//! gradients. The barrier must last while common subexpressions are merged, or the first results would be kept after
//! all. After that, the order of the instructions keeps the second copy late, and each copy's work together.

use super::rewrite::rewrite_computation;
use crate::hlo::{Computation, ComputationId, Effects, InstId, Module, Op, OpClass};

pub fn drop_barriers(module: &mut Module) {
    let effects = Effects::of(module);
    for id in module.post_order() {
        gather_behind_barriers(&mut module[id], &effects);
        drop_in(module, id);
    }
}

/// Moves the work that follows a barrier ahead of the next one, if it does not need that. XLA prints instructions depth
/// first, which may put the gradients of all weights last, and so keep what each needs alive until then.
fn gather_behind_barriers(computation: &mut Computation, effects: &Effects) {
    let barriers = Vec::from_iter(computation.ids().filter(|&id| computation[id].op.class() == OpClass::Barrier));
    if barriers.len() < 2 {
        return;
    }
    // The last barrier or side effect that each instruction is or depends on, and the place by which it is to be done.
    let (mut anchors, mut deadlines): (Vec<Option<InstId>>, Vec<InstId>) = Default::default();
    for (id, inst) in computation.iter() {
        let is_anchor = inst.op.class() == OpClass::Barrier || effects.has(&inst.op);
        let anchor = if is_anchor { Some(id) } else { inst.operands.iter().filter_map(|id| anchors[id.index()]).max() };
        let next_barrier =
            anchor.and_then(|anchor| barriers.get(barriers.partition_point(|&barrier| barrier <= anchor)));
        anchors.push(anchor);
        deadlines.push(next_barrier.map_or(id, |&barrier| barrier.min(id)));
    }
    for (id, inst) in computation.iter().rev() {
        for operand in &inst.operands {
            deadlines[operand.index()] = deadlines[operand.index()].min(deadlines[id.index()]);
        }
    }
    let mut order = Vec::from_iter(computation.ids());
    order.sort_by_key(|id| deadlines[id.index()]);
    computation.reorder(&order);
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
    if !module[id].insts.iter().any(|inst| inst.op.class() == OpClass::Barrier) {
        return;
    }
    rewrite_computation(module, id, |b, inst, operands| match inst.op {
        _ if inst.op.class() == OpClass::Barrier => Some(operands[0]),
        Op::GetTupleElement(position) => Some(b.element(operands[0], position)),
        _ => None,
    });
}
