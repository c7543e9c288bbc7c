//! Rules for reductions.

use super::{Candidate, Simplifier};
use crate::array::{ArrayShape, Scalar};
use crate::hlo::{BinaryOp, Direction, InstId, Op, TernaryOp, UnaryOp};

/// Floats are all -inf just if their maximum is. PyTorch asks this of a softmax's scores, whose maximum is at hand.
pub fn all_least(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let (Op::Reduce { dims, combiner }, &[tests, initial]) = (&new.op, &new.operands[..]) else { return None };
    // With sizes in ranges, the padding is masked out.
    let (mask, tests) = match (&s.b[tests].op, &s.b[tests].operands[..]) {
        (Op::Ternary(TernaryOp::Select), &[mask, real, fill]) if s.splat_value(fill) == s.splat_value(initial) => {
            (Some(mask), real)
        }
        _ => (None, tests),
    };
    let is_negated = s.b[tests].op == Op::Unary(UnaryOp::Not);
    let test = s.b[if is_negated { s.b[tests].operands[0] } else { tests }].clone();
    let Op::Compare { direction: direction @ (Direction::Eq | Direction::Ne), .. } = test.op else { return None };
    let (expected, neutral) =
        if (direction == Direction::Eq) != is_negated { (BinaryOp::And, 1) } else { (BinaryOp::Or, 0) };
    let (scores, least) = (test.operands[0], Scalar::Float(f64::NEG_INFINITY));
    let asks = s.b.module[*combiner].plain_combiner() == Some(expected)
        && s.splat_value(initial)?.as_int() == Some(neutral)
        && s.splat_value(test.operands[1]) == Some(least);
    asks.then_some(())?;
    let shape = new.shape.array().with_type(s.b.ty(scores));
    let (initial, combiner) = (s.full(&ArrayShape::scalar(shape.ty), least), s.b.combiner(BinaryOp::Maximum, shape.ty));
    let select = Op::Ternary(TernaryOp::Select);
    let scores =
        mask.map_or(scores, |mask| s.add(select, &[mask, scores, test.operands[1]], s.b[scores].shape.clone()));
    let largest = s.add(Op::Reduce { dims: dims.clone(), combiner }, &[scores, initial], shape.clone());
    let least = s.full(&shape, least);
    let result = s.add(test.op, &[largest, least], new.shape.clone());
    Some(if is_negated { s.add(Op::Unary(UnaryOp::Not), &[result], new.shape.clone()) } else { result })
}
