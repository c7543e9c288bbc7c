//! Rules for elementwise operations. They keep NaN, infinities and signed zeros; a denormal may escape a flush.

use super::{Candidate, Simplifier};
use crate::array::{ArrayShape, ElementType, Scalar};
use crate::hlo::{BinaryOp, Direction, InstId, Op, TernaryOp};

/// An operation on broadcasts is done once for each element that they repeat.
pub fn elementwise_before_broadcast(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    if !(new.op.is_elementwise() || new.op == Op::BitcastConvert) {
        return None;
    }
    let source = |id: &InstId| match &s.b[*id].op {
        Op::Broadcast { dims } => Some((s.b[*id].operands[0], dims.clone())),
        _ => None,
    };
    let sources: Vec<(InstId, Vec<usize>)> = new.operands.iter().map(source).collect::<Option<_>>()?;
    let (widest, dims) = sources.iter().max_by_key(|(_, dims)| dims.len())?.clone();
    if sources.iter().any(|(_, other)| !other.is_empty() && *other != dims) {
        return None;
    }
    let shape = s.b.array(widest).clone();
    let narrow = |(source, other): &(InstId, Vec<usize>)| {
        if other.is_empty() { s.broadcast_scalar(*source, &shape.with_type(s.b.ty(*source))) } else { *source }
    };
    let operands: Vec<InstId> = sources.iter().map(narrow).collect();
    let result = s.add(new.op.clone(), &operands, shape.with_type(new.shape.array().ty));
    Some(s.add(Op::Broadcast { dims }, &[result], new.shape.clone()))
}

pub fn neutral_operand(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    use BinaryOp::*;
    let op = match new.op {
        Op::Binary(op) => op,
        // PyTorch tests a `pred` by comparing it with false.
        Op::Compare { direction: Direction::Ne, .. } if s.b.ty(new.operands[0]) == ElementType::Pred => Xor,
        _ => return None,
    };
    let commutes = matches!(op, Add | Multiply | Maximum | Minimum | Or | Xor | And);
    let is_neutral = |constant: Scalar| match (op, constant) {
        (Multiply | Divide | Power, _) => constant.to_f64() == 1.0,
        (Add | Subtract | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, Scalar::Int(value)) => {
            value == 0
        }
        (And, Scalar::Int(value)) => value == 1 && new.shape.array().ty == ElementType::Pred,
        (Add | Subtract, Scalar::Float(value)) => value == 0.0 && value.is_sign_negative() == (op == Add),
        (Maximum, Scalar::Float(value)) => value == f64::NEG_INFINITY,
        (Minimum, Scalar::Float(value)) => value == f64::INFINITY,
        _ => false,
    };
    let side = (usize::from(!commutes)..2).find(|&side| s.splat_value(new.operands[side]).is_some_and(is_neutral))?;
    Some(new.operands[1 - side])
}

/// A constant operand that makes a cheaper operation do.
pub fn constant_operand(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let (shape, multiply) = (new.shape.as_array()?, Op::Binary(BinaryOp::Multiply));
    match (&new.op, &new.operands[..]) {
        (Op::Ternary(TernaryOp::Select), &[condition, on_true, on_false]) => {
            Some(if on_true == on_false || s.splat_value(condition)?.as_int()? == 1 { on_true } else { on_false })
        }
        (Op::Binary(BinaryOp::Power), &[base, exponent]) if s.splat_value(exponent)?.to_f64() == 2.0 => {
            Some(s.add(multiply, &[base, base], shape.clone()))
        }
        (Op::Binary(BinaryOp::Divide), &[dividend, divisor])
            if matches!(shape.ty, ElementType::F32 | ElementType::F64) =>
        {
            let divisor = s.splat_value(divisor)?.to_f64();
            let (mantissa, exponent) = libm::frexp(divisor);
            let reciprocal =
                (mantissa.abs() == 0.5 && exponent.abs() < 100).then(|| s.full(shape, Scalar::Float(1.0 / divisor)))?;
            Some(s.add(multiply, &[dividend, reciprocal], shape.clone()))
        }
        _ => None,
    }
}

/// Converting to a type that holds every value, and back, changes nothing.
pub fn round_trip_convert(s: &mut Simplifier, new: &Candidate) -> Option<InstId> {
    let wide = Some(&s.b[*new.operands.first()?]).filter(|inner| new.op == Op::Convert && inner.op == Op::Convert)?;
    let (source, [narrow, wide]) =
        (wide.operands[0], [&new.shape, &wide.shape].map(|shape| shape.array() as &ArrayShape));
    let holds_all = match (narrow.ty.is_float(), wide.ty.is_float()) {
        (true, true) => wide.ty.bits() >= 32 && narrow.ty.bits() == 16,
        (false, false) => wide.ty.bits() >= narrow.ty.bits(),
        _ => false,
    };
    (holds_all && s.b.array(source) == narrow).then_some(source)
}
