//! Elementwise operations that take or give complex numbers.

use super::arithmetic::Complex;
use super::parts;
use crate::array::ElementType;
use crate::hlo::formula::Formula;
use crate::hlo::{BinaryOp, Builder, InstId, Op, TernaryOp, UnaryOp};
use std::f64::consts::LN_2;

/// `None` for an operation that has no meaning on complex numbers.
pub fn split(b: &mut Builder, op: &Op, operands: &[InstId], result: ElementType) -> Option<InstId> {
    let operands: Vec<(InstId, Option<InstId>)> = operands.iter().map(|&operand| parts(b, operand)).collect();
    let formula = Formula::new(b);
    let z = |position: usize| {
        let (re, im) = operands[position];
        let re = formula.term(re);
        Complex::new(re, im.map_or_else(|| re.filled(0.0), |im| formula.term(im)))
    };
    let value = match op {
        Op::Unary(UnaryOp::Real) => return Some(z(0).re.id),
        Op::Unary(UnaryOp::Imag) => return Some(z(0).im.id),
        Op::Unary(UnaryOp::Abs) => return Some(z(0).abs().id),
        Op::Unary(UnaryOp::IsFinite) => return Some(z(0).is_finite().id),
        Op::Compare { direction, .. } => return Some(z(0).compare(*direction, z(1)).id),
        Op::Convert if result == ElementType::Pred => return Some((!z(0).equals(0.0)).id),
        Op::Convert if !result.is_complex() => return Some(z(0).re.convert(result).id),
        Op::Convert => z(0).map(|part| part.convert(result.part())),
        Op::Unary(op) => unary(*op, z(0))?,
        Op::Binary(op) => binary(*op, z(0), z(1))?,
        Op::Ternary(TernaryOp::Select) => z(2).or_where(formula.term(operands[0].0), z(1)),
        Op::Ternary(TernaryOp::Clamp) => z(1).max(z(0)).min(z(2)),
        Op::Ternary(TernaryOp::Fma) => z(0) * z(1) + z(2),
        _ => return None,
    };
    let parts = [value.re.id, value.im.id];
    Some(b.tuple(&parts))
}

fn unary(op: UnaryOp, z: Complex) -> Option<Complex> {
    Some(match op {
        UnaryOp::Acos => z.acos(),
        UnaryOp::Acosh => z.acosh(),
        UnaryOp::Asin => z.asin(),
        UnaryOp::Asinh => z.times_i().asin().over_i(),
        UnaryOp::Atan => z.atan(),
        UnaryOp::Atanh => z.atanh(),
        UnaryOp::Cbrt => z.cbrt(),
        UnaryOp::Cos => z.times_i().cosh(),
        UnaryOp::Cosh => z.cosh(),
        UnaryOp::Exp => z.exp(),
        UnaryOp::Exp2 => z.exp2(),
        UnaryOp::Expm1 => z.expm1(),
        UnaryOp::Log => z.log(),
        UnaryOp::Log1p => z.log1p(),
        UnaryOp::Log2 => z.log().map(|part| part / LN_2),
        UnaryOp::Logistic => z.logistic(),
        UnaryOp::Negate => -z,
        UnaryOp::Rsqrt => z.rsqrt(),
        UnaryOp::Sign => z.sign(),
        UnaryOp::Sin => z.times_i().sinh().over_i(),
        UnaryOp::Sinh => z.sinh(),
        UnaryOp::Sqrt => z.sqrt(),
        UnaryOp::Tan => z.times_i().tanh().over_i(),
        UnaryOp::Tanh => z.tanh(),
        UnaryOp::Abs | UnaryOp::Imag | UnaryOp::IsFinite | UnaryOp::Real => return None,
        UnaryOp::Ceil | UnaryOp::Floor | UnaryOp::RoundAwayFromZero | UnaryOp::RoundToEven => return None,
        UnaryOp::Clz | UnaryOp::Erf | UnaryOp::Not | UnaryOp::Popcount => return None,
    })
}

fn binary<'f>(op: BinaryOp, lhs: Complex<'f>, rhs: Complex<'f>) -> Option<Complex<'f>> {
    Some(match op {
        BinaryOp::Add => lhs + rhs,
        BinaryOp::Atan2 => lhs.atan2(rhs),
        BinaryOp::Complex => Complex::new(lhs.re, rhs.re),
        BinaryOp::Divide => lhs / rhs,
        BinaryOp::Maximum => lhs.max(rhs),
        BinaryOp::Minimum => lhs.min(rhs),
        BinaryOp::Multiply => lhs * rhs,
        BinaryOp::Power => lhs.pow(rhs),
        BinaryOp::Subtract => lhs - rhs,
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::MulHigh | BinaryOp::Remainder => return None,
        BinaryOp::ShiftLeft | BinaryOp::ShiftRightArithmetic | BinaryOp::ShiftRightLogical => return None,
    })
}
