//! Which values an attention's kernel makes for itself, and which it is given.

use crate::hlo::{BinaryOp, Computation, Inst, InstId, Op, TernaryOp, arithmetic_cost, splat_value};
use crate::passes::weights::widens;
use std::collections::BTreeSet;

/// How far back from a value we look to see what it is made of.
pub const MOST_STEPS: u32 = 8;
/// A mask or bias with more elements is made again at some cost, so that it is not stored.
const MOST_STORED_ELEMENTS: i64 = 8 << 20;

/// What computing `values` takes: the values that are made again, and the inputs of those. Those that `is_also_remade`
/// accepts are made again too.
pub fn sources(
    computation: &Computation,
    mut values: Vec<InstId>,
    is_also_remade: impl Fn(InstId) -> bool,
) -> (BTreeSet<InstId>, Vec<InstId>) {
    let (mut remade, mut inputs) = (BTreeSet::new(), BTreeSet::new());
    while let Some(id) = values.pop() {
        if !(is_remade(computation, id) || is_also_remade(id)) {
            inputs.insert(id);
        } else if remade.insert(id) {
            values.extend(&computation[id].operands);
        }
    }
    (remade, Vec::from_iter(inputs))
}

/// Whether a kernel makes a value again, and so need not be given it.
fn is_remade(computation: &Computation, id: InstId) -> bool {
    is_view(&computation[id].op)
        || is_generated(computation, id, MOST_STEPS)
        || is_huge_mask(computation, id)
        || is_widened(computation, id, MOST_STEPS)
}

/// Whether a value is a narrow array that is widened and perhaps scaled, as a cache of keys is.
fn is_widened(computation: &Computation, id: InstId, steps: u32) -> bool {
    let Inst { op, operands, .. } = &computation[id];
    let is_broadcast = |id: InstId| matches!(computation[id].op, Op::Broadcast { .. });
    match (op, &operands[..]) {
        (Op::Binary(BinaryOp::Multiply), &[scaled, scale] | &[scale, scaled]) if is_broadcast(scale) => {
            steps > 0 && is_widened(computation, scaled, steps - 1)
        }
        _ => widens(computation, id) && !computation[operands[0]].op.is_elementwise(),
    }
}

/// Whether a value is a scaled view, as PyTorch's keys are, or has its padding cleared, as values in a range do. Storing
/// either would copy a whole cache.
pub fn is_scaled_or_cleared(computation: &Computation, id: InstId) -> bool {
    let is_splat = |id| splat_value(computation, id).is_some();
    match (&computation[id].op, &computation[id].operands[..]) {
        (Op::Binary(BinaryOp::Multiply), &[scaled, scale]) => is_view(&computation[scaled].op) && is_splat(scale),
        (Op::Ternary(TernaryOp::Select), &[mask, _, fill]) => {
            is_generated(computation, mask, MOST_STEPS) && is_splat(fill)
        }
        _ => false,
    }
}

fn is_view(op: &Op) -> bool {
    matches!(op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Slice(_))
}

/// Whether a value, such as a causal mask, is made of indices and scalar constants in a few cheap steps.
pub fn is_generated(computation: &Computation, id: InstId, steps: u32) -> bool {
    let inst = &computation[id];
    match &inst.op {
        Op::Constant(array) => array.element_count() == 1,
        Op::Iota { .. } | Op::Size(_) => true,
        op => {
            let is_cheap = || op.is_elementwise() && arithmetic_cost(op, inst.shape.array().ty) <= 2;
            steps > 0
                && (is_view(op) || is_cheap())
                && inst.operands.iter().all(|&operand| is_generated(computation, operand, steps - 1))
        }
    }
}

/// Whether a huge value is computed elementwise from indices and far smaller arrays, as a mask for padding is.
fn is_huge_mask(computation: &Computation, id: InstId) -> bool {
    let is_huge =
        |id: InstId| computation[id].shape.as_array().is_some_and(|shape| shape.element_count() > MOST_STORED_ELEMENTS);
    let (mut pending, mut seen) = (vec![id], BTreeSet::new());
    while let Some(id) = pending.pop() {
        let inst = &computation[id];
        if is_huge(id) && seen.insert(id) {
            if !(is_view(&inst.op) || inst.op.is_elementwise() || matches!(inst.op, Op::Iota { .. })) {
                return false;
            }
            pending.extend(&inst.operands);
        }
    }
    is_huge(id)
}
