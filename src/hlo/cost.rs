//! What element maths costs, for fusion to weigh against memory traffic.

use super::{BinaryOp, Op, TernaryOp, UnaryOp};
use crate::array::ElementType;

/// A rough count of simple vector instructions for `op` on operands of type `ty`.
pub fn arithmetic_cost(op: &Op, ty: ElementType) -> u32 {
    let widen_and_round = match ty {
        ElementType::F16 => 2,
        ElementType::Bf16 => 6,
        _ if ty.is_float() && ty.bits() < 16 => 24,
        _ => 0,
    };
    match op {
        Op::Ternary(TernaryOp::Select) | Op::Gather(_) => 1,
        Op::BitcastConvert => 0,
        Op::Unary(op) => unary(*op, ty) + widen_and_round,
        Op::Binary(op) => binary(*op, ty) + widen_and_round,
        Op::Ternary(TernaryOp::Clamp) => 3 + widen_and_round,
        Op::ReducePrecision { .. } => 10,
        Op::StochasticConvert => 20,
        Op::Lgamma | Op::Digamma => 150,
        _ => 1 + widen_and_round / 2,
    }
}

fn unary(op: UnaryOp, ty: ElementType) -> u32 {
    use UnaryOp::*;
    let by_width = |single, double| if ty == ElementType::F64 { double } else { single };
    match op {
        Real | Imag => 0,
        Abs | Negate | Not | Floor | Ceil | RoundToEven => 1,
        IsFinite => 2,
        Sign | RoundAwayFromZero => 5,
        Clz | Popcount | Sqrt => 10,
        Rsqrt => 16,
        Exp | Exp2 => by_width(14, 22),
        Tanh | Logistic | Expm1 | Log | Log2 | Log1p | Sinh | Cosh => by_width(24, 36),
        Erf | Sin | Cos => by_width(22, 45),
        Tan | Asin | Acos | Atan | Cbrt => by_width(35, 55),
        Asinh | Acosh | Atanh => by_width(50, 65),
    }
}

fn binary(op: BinaryOp, ty: ElementType) -> u32 {
    use BinaryOp::*;
    match op {
        Complex => 0,
        Add | Subtract | Multiply | And | Or | Xor => 1,
        Maximum | Minimum | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => 2,
        Divide if ty.is_float() => 6,
        Remainder if ty.is_float() => 20,
        MulHigh => 8,
        Divide | Remainder => 20,
        Power if ty == ElementType::F64 => 120,
        Atan2 => 45,
        Power => 80,
    }
}
