//! Operations on each element alone.

use super::checks::*;
use crate::array::{ArrayShape, ElementType, TypeClass};
use crate::hlo::{BinaryOp, Computation, Direction, TernaryOp, UnaryOp};
use std::cmp::Ordering;

/// The operands' common sizes. A dimension is dynamic if any operand's is.
fn common(operands: &[&ArrayShape], ty: ElementType) -> Inferred<ArrayShape> {
    same_sizes(operands, "the operands")?;
    let dynamic = |dim| operands.iter().any(|operand| operand.dynamic_dims.contains(&dim));
    Ok(from_extents(ty, operands[0].dims.iter().enumerate().map(|(dim, &size)| (size, dynamic(dim)))))
}

pub fn unary(op: UnaryOp, [operand]: [&ArrayShape; 1]) -> Inferred<ArrayShape> {
    use UnaryOp::*;
    let ty = operand.ty;
    let (allowed, result) = match op {
        Abs => (types::SIGNED, ty.part()),
        Sign => (types::SIGNED, ty),
        Negate => (types::NUMBER, ty),
        Not => (types::BITS, ty),
        Clz | Popcount => (types::INTEGER, ty),
        Real | Imag => (types::INEXACT, ty.part()),
        IsFinite => (types::FLOAT, ElementType::Pred),
        Ceil | Floor | RoundAwayFromZero | RoundToEven | Erf => (types::FLOAT, ty),
        Acos | Acosh | Asin | Asinh | Atan | Atanh | Cbrt | Cos | Cosh | Exp | Exp2 | Expm1 | Log | Log1p | Log2
        | Logistic | Rsqrt | Sin | Sinh | Sqrt | Tan | Tanh => (types::INEXACT, ty),
    };
    of_type(operand, allowed, "the operand")?;
    Ok(operand.with_type(result))
}

pub fn gamma([operand]: [&ArrayShape; 1]) -> Inferred<ArrayShape> {
    of_type(operand, types::FLOAT, "the operand")?;
    Ok(operand.clone())
}

pub fn binary(op: BinaryOp, operands: [&ArrayShape; 2]) -> Inferred<ArrayShape> {
    use BinaryOp::*;
    same_type(&operands, "the operands")?;
    let allowed = match op {
        Add | Multiply | Maximum | Minimum => types::ANY,
        Subtract | Divide | Power => types::NUMBER,
        Remainder => types::REAL,
        Atan2 => types::INEXACT,
        Complex => types::FLOAT,
        And | Or | Xor => types::BITS,
        MulHigh | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => types::INTEGER,
    };
    of_type(operands[0], allowed, "each operand")?;
    let ty = match (op, operands[0].ty) {
        (Complex, ElementType::F32) => ElementType::C64,
        (Complex, ElementType::F64) => ElementType::C128,
        (Complex, ty) => return Err(format!("the parts must be f32 or f64, but are {ty}")),
        (_, ty) => ty,
    };
    common(&operands, ty)
}

pub fn ternary(op: TernaryOp, operands: [&ArrayShape; 3]) -> Inferred<ArrayShape> {
    let first = operands[0];
    match op {
        TernaryOp::Clamp => same_type(&operands, "the operands")?,
        TernaryOp::Fma => same_type(&operands, "the operands").and(of_type(first, types::NUMBER, "each operand"))?,
        TernaryOp::Select => {
            require!(first.ty == ElementType::Pred, "the predicate must have type pred, but is {first}");
            same_type(&operands[1..], "the two choices")?;
        }
    }
    common(&operands, operands[1].ty)
}

pub fn compare(direction: Direction, operands: [&ArrayShape; 2]) -> Inferred<ArrayShape> {
    same_type(&operands, "the operands")?;
    if !matches!(direction, Direction::Eq | Direction::Ne) {
        of_type(operands[0], types::ORDERED, "an operand that is ordered")?;
    }
    common(&operands, ElementType::Pred)
}

/// Between widths, the narrower side has one more dimension, which holds the pieces of a wider element.
pub fn bitcast_convert([operand]: [&ArrayShape; 1], to: ElementType) -> Inferred<ArrayShape> {
    let from = operand.ty;
    let stands_apart = |ty: ElementType| matches!(ty.class(), TypeClass::Pred | TypeClass::Complex);
    require!(from == to || !(stands_apart(from) || stands_apart(to)), "cannot reinterpret {from} as {to}");
    let mut result = operand.with_type(to);
    match from.bits().cmp(&to.bits()) {
        Ordering::Equal => {}
        Ordering::Greater => result.dims.push((from.bits() / to.bits()).into()),
        Ordering::Less => {
            let pieces = i64::from(to.bits() / from.bits());
            require!(operand.dims.last() == Some(&pieces), "to make {to}, the last size of {operand} must be {pieces}");
            result = without_dims(&result, &[operand.rank() - 1]);
        }
    }
    Ok(result)
}

pub fn stochastic_convert([operand, random]: [&ArrayShape; 2], to: ElementType) -> Inferred<ArrayShape> {
    of_type(operand, types::FLOAT, "the operand")?;
    let suits = random.ty.class() == TypeClass::Unsigned && random.ty.bits() == operand.ty.bits();
    require!(suits, "the random bits must be unsigned and as wide as {}, but are {random}", operand.ty);
    let result = common(&[operand, random], to)?;
    of_type(&result, types::REAL, "the result")?;
    Ok(result)
}

pub fn reduce_precision([operand]: [&ArrayShape; 1], exponent_bits: u32) -> Inferred<ArrayShape> {
    of_type(operand, types::FLOAT, "the operand")?;
    require!(exponent_bits >= 1, "exponent_bits must be at least 1");
    Ok(operand.clone())
}

pub fn map(operands: &[&ArrayShape], callee: &Computation) -> Inferred<ArrayShape> {
    takes(callee, &scalars(operands))?;
    let element = callee.result_shape();
    match element.as_array() {
        Some(scalar) if scalar.rank() == 0 => common(operands, scalar.ty),
        _ => Err(format!("`{}` must return a scalar, but returns {element}", callee.name)),
    }
}
