//! Computes small values that depend on no parameter, with the interpreter.

use super::{Candidate, Simplifier};
use crate::array::Array;
use crate::hlo::{InstId, Op};
use crate::interpreter;
use crate::passes::expand::is_all_scalar_code;

/// Larger values cost more to fold and to store than to compute where they are used.
const MOST_FOLDED_ELEMENTS: i64 = 1024;
/// Other operations on so few elements have no more terms than this.
const MOST_WINDOW_ELEMENTS: f64 = 1024.0;

pub fn is_foldable(s: &Simplifier, new: &Candidate) -> bool {
    let is_small = new.shape.as_array().is_some_and(|shape| shape.element_count() <= MOST_FOLDED_ELEMENTS);
    let is_leaf = matches!(new.op, Op::Constant(_) | Op::Iota { .. });
    let is_pure = !matches!(new.op, Op::CustomCall(_) | Op::Parameter(_)) && !new.op.addresses_devices();
    let is_quick = || {
        let window = match &new.op {
            Op::ReduceWindow { window, .. } => &window[..],
            _ => &[],
        };
        window.iter().map(|dim| dim.size as f64).product::<f64>() <= MOST_WINDOW_ELEMENTS
            && new.op.callees().into_iter().all(|callee| is_all_scalar_code(&s.b.module[callee]))
    };
    is_small
        && is_pure
        && (is_leaf || !new.operands.is_empty())
        && new.operands.iter().all(|id| s.memory.foldable.contains(id))
        && is_quick()
}

pub fn fold_constant(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    // These are smaller as they are, and stay foldable for their users.
    if matches!(new.op, Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. }) || !is_foldable(s, new) {
        return None;
    }
    let folded = evaluate(s, &new.op, &new.operands, &new.shape)?;
    Some(s.add(Op::Constant(folded), &[], new.shape.clone()))
}

fn evaluate(s: &Simplifier, op: &Op, operands: &[InstId], shape: &crate::array::Shape) -> Option<Array> {
    let value = |&id: &InstId| evaluate(s, &s.b[id].op, &s.b[id].operands, &s.b[id].shape);
    if let Op::Constant(array) = op {
        return Some(array.clone());
    }
    let operands: Vec<Array> = operands.iter().map(value).collect::<Option<_>>()?;
    interpreter::evaluate(s.b.module, op, &operands, shape).ok()?.pop()
}
