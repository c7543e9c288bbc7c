//! Removes arrays without elements, so that no kernel ever meets one.

use super::{Candidate, Simplifier};
use crate::array::{Array, Scalar};
use crate::hlo::{InstId, Op};

pub fn empty_result(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let shape = new.shape.as_array().filter(|shape| shape.element_count() == 0)?;
    let is_leaf = matches!(new.op, Op::Constant(_) | Op::Parameter(_));
    (!is_leaf).then(|| s.add(Op::Constant(Array::zeroed(shape.clone())), &[], shape.clone()))
}

pub fn empty_operand(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let is_empty = |id: &InstId| s.b[*id].shape.as_array().is_some_and(|shape| shape.element_count() == 0);
    let first_empty = new.operands.iter().position(is_empty)?;
    let (operands, count) = (&new.operands, new.operands.len());
    let fills = match new.op {
        Op::Concatenate { .. } => {
            let parts: Vec<InstId> = operands.iter().copied().filter(|id| !is_empty(id)).collect();
            return Some(s.add(new.op.clone(), &parts, new.shape.clone()));
        }
        Op::DynamicUpdateSlice => return Some(operands[0]),
        Op::Scatter(_) if is_empty(&operands[0]) || is_empty(&operands[count - 1]) => {
            return Some(s.results(&operands[..count / 2], &new.shape));
        }
        Op::Dot(_) | Op::Convolution(_) => return Some(s.full(new.shape.array(), Scalar::Int(0))),
        Op::Gather(_) if first_empty == 0 => return Some(s.full(new.shape.array(), Scalar::Int(0))),
        Op::Pad(_) => &operands[count - 1..],
        Op::Reduce { .. } | Op::ReduceWindow { .. } => &operands[count / 2..],
        _ => return None,
    };
    let filled: Vec<InstId> =
        fills.iter().zip(new.shape.arrays()).map(|(&fill, shape)| s.broadcast_scalar(fill, shape)).collect();
    Some(s.results(&filled, &new.shape))
}
