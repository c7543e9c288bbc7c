//! Arithmetic on floats. Narrow ones are widened to f32, and rounded back after each operation.

use super::narrow::{self, format_of};
use super::term::{Term, patch_rare_lanes};
use super::{exponential, logarithm, power, remainder, trigonometry};
use crate::array::{ElementType, Specials};
use crate::hlo::{BinaryOp, UnaryOp};
use crate::kernel::{Binary, Prim, Unary};
use crate::machine::{Denormals, Processor};

type Routine = fn(Term<'_>) -> Term<'_>;

/// Whether our routines serve for this type. They count on denormals being flushed.
fn is_flushed(x: Term<'_>) -> bool {
    x.prim() == Prim::F32 || x.machine().instructions.denormals != Denormals::KeptInF64
}

/// The argument of a routine that reads its exponent's bits, and so would misread a denormal.
fn flushed(x: Term<'_>) -> Term<'_> {
    if x.machine().instructions.denormals != Denormals::Unflushed {
        return x;
    }
    x.unless(x.abs().lt(libm::ldexp(1.0, 1 - x.format().bias)), x * 0.0)
}

fn routine_or_library<'b>(x: Term<'b>, name: &str, routine: Routine) -> Term<'b> {
    if is_flushed(x) { routine(x) } else { x.library(name, &[]) }
}

/// libdevice's `pow` makes 2^11 less than 2048, so it gets only what has a denormal for its base or its result.
fn power_with_denormals<'b>(base: Term<'b>, exponent: Term<'b>) -> Term<'b> {
    let usual = power::power(base, exponent);
    let is_tiny = base.abs().lt(f64::MIN_POSITIVE) | usual.abs().lt(f64::MIN_POSITIVE);
    patch_rare_lanes(is_tiny, [usual], [base, exponent], |[base, exponent]| [base.library("pow", &[exponent])])[0]
}

pub fn log(x: Term<'_>) -> Term<'_> {
    routine_or_library(flushed(x), "log", logarithm::log)
}

pub fn unary(op: UnaryOp, ty: ElementType, operand: Term<'_>) -> Term<'_> {
    let x = narrow::widen(operand, ty);
    let function = |name, routine| routine_or_library(x, name, routine);
    // A GPU's `abs` and `neg` are arithmetic, which flushes a denormal.
    let sets_sign_bit =
        matches!(x.machine().processor, Processor::Gpu(_)) && matches!(ty, ElementType::F32 | ElementType::Bf16);
    let result = match op {
        UnaryOp::IsFinite => return x.abs().lt(f64::INFINITY),
        UnaryOp::Abs if sets_sign_bit => return narrow::round_exact(x.times_sign_of(x), ty),
        UnaryOp::Negate if sets_sign_bit => return narrow::round_exact(x.times_sign_of(x.like(-1.0)), ty),
        UnaryOp::Abs => return narrow::round_exact(x.abs(), ty),
        UnaryOp::Negate => return narrow::round_exact(-x, ty),
        UnaryOp::Real => return operand,
        UnaryOp::Imag => return operand.like(0),
        UnaryOp::Sign => x.like(1.0).unless(x.eq(0.0), 0.0).times_sign_of(x).unless(x.is_nan(), x),
        UnaryOp::Floor => x.unary(Unary::Floor),
        UnaryOp::Ceil => x.unary(Unary::Ceil),
        UnaryOp::RoundToEven => x.unary(Unary::RoundToEven),
        UnaryOp::RoundAwayFromZero => round_away_from_zero(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Cbrt => routine_or_library(flushed(x), "cbrt", power::cbrt),
        UnaryOp::Exp => function("exp", exponential::exp),
        UnaryOp::Exp2 => function("exp2", exponential::exp2),
        UnaryOp::Expm1 => function("expm1", exponential::expm1),
        UnaryOp::Logistic if is_flushed(x) => exponential::logistic(x),
        UnaryOp::Logistic => 1.0 / ((-x).library("exp", &[]) + 1.0),
        UnaryOp::Log => log(x),
        UnaryOp::Log2 => routine_or_library(flushed(x), "log2", logarithm::log2),
        UnaryOp::Log1p => function("log1p", logarithm::log1p),
        UnaryOp::Erf => function("erf", exponential::erf),
        UnaryOp::Sin => function("sin", trigonometry::sin),
        UnaryOp::Cos => function("cos", trigonometry::cos),
        UnaryOp::Tan => function("tan", trigonometry::tan),
        UnaryOp::Asin => function("asin", trigonometry::asin),
        UnaryOp::Acos => function("acos", trigonometry::acos),
        UnaryOp::Atan => function("atan", trigonometry::atan),
        UnaryOp::Sinh => function("sinh", exponential::sinh),
        UnaryOp::Cosh => function("cosh", exponential::cosh),
        UnaryOp::Tanh => function("tanh", exponential::tanh),
        UnaryOp::Asinh => function("asinh", logarithm::asinh),
        UnaryOp::Acosh => function("acosh", logarithm::acosh),
        UnaryOp::Atanh => function("atanh", logarithm::atanh),
        UnaryOp::Clz | UnaryOp::Not | UnaryOp::Popcount => unreachable!("the verifier refuses {} of {ty}", op.name()),
    };
    narrow::round_result(result, ty)
}

pub fn binary<'b>(op: BinaryOp, ty: ElementType, x: Term<'b>, y: Term<'b>) -> Term<'b> {
    use BinaryOp::*;
    let (x, y) = (narrow::widen(x, ty), narrow::widen(y, ty));
    let is_plain_bf16 = narrow::rounds_without_nan_test(x, ty);
    let result = match op {
        Maximum => return narrow::round_exact(extremum(Binary::Max, x, y), ty),
        Minimum => return narrow::round_exact(extremum(Binary::Min, x, y), ty),
        Multiply if is_plain_bf16 && x.value() == y.value() => return narrow::bf16_square(x),
        Divide if is_plain_bf16 => return narrow::bf16_quotient(x, y),
        Add => x + y,
        Subtract => x - y,
        Multiply => x * y,
        Divide => x / y,
        Remainder => remainder::remainder(x, y),
        Power if is_flushed(x) => power::power(flushed(x), flushed(y)),
        Power => power_with_denormals(x, y),
        Atan2 if is_flushed(x) => trigonometry::atan2(x, y),
        Atan2 => x.library("atan2", &[y]),
        Complex => unreachable!("complex numbers are expanded before lowering"),
        And | Or | Xor | MulHigh | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => {
            unreachable!("the verifier refuses {} of {ty}", op.name())
        }
    };
    if matches!(op, Add | Subtract | Multiply | Divide) {
        narrow::round_arithmetic(result, ty)
    } else {
        narrow::round_result(result, ty)
    }
}

pub fn fma<'b>(ty: ElementType, x: Term<'b>, factor: Term<'b>, addend: Term<'b>) -> Term<'b> {
    let [x, factor, addend] = [x, factor, addend].map(|operand| narrow::widen(operand, ty));
    narrow::round_result(x.build(|b, x| b.fma(x, factor, addend)), ty)
}

/// A signed integer that sorts as the float does in the total order.
pub fn total_order_key(ty: ElementType, x: Term<'_>) -> Term<'_> {
    let bits = if format_of(ty).specials == Specials::Ieee { x } else { narrow::widen(x, ty) }.to_bits();
    bits ^ (bits.ashr(i64::from(bits.prim().bits()) - 1) >> 1)
}

fn round_away_from_zero(x: Term<'_>) -> Term<'_> {
    // A whole half would round the number just below it up to one.
    (x.abs() + x.below(0.5)).unary(Unary::Floor).times_sign_of(x)
}

/// IEEE's maximum or minimum: NaN wins, and -0 is below +0.
fn extremum<'b>(op: Binary, x: Term<'b>, y: Term<'b>) -> Term<'b> {
    if x.machine().instructions.has_ieee_min_max {
        return x.binary(op, y);
    }
    // One x86 instruction, which gives `other` on a tie or a NaN.
    let winner = |one: Term<'b>, other: Term<'b>| {
        one.if_else(if op == Binary::Max { one.gt(other) } else { one.lt(other) }, other)
    };
    for (bound, other) in [(y, x), (x, y)] {
        if let Some(number) = bound.as_float_constant().filter(|number| !number.is_nan()) {
            return match (op, number == 0.0, number.is_sign_negative()) {
                (Binary::Max, true, false) => other.unless(other.le(bound), bound),
                (Binary::Min, true, true) => other.unless(other.ge(bound), bound),
                _ => winner(bound, other),
            };
        }
    }
    // These differ only if they are zeros of both signs, or if one is NaN.
    let (first, second) = (winner(x, y).to_bits(), winner(y, x).to_bits());
    if op == Binary::Max && first.lanes() == 1 {
        // The form below would take a scalar through the flags and an integer register.
        let either = (first | second).to_float_bits();
        return either.if_else(either.is_nan(), (first & second).to_float_bits());
    }
    let bits = if op == Binary::Max { (first & second).unless(x.is_nan() | y.is_nan(), -1) } else { first | second };
    bits.to_float_bits()
}
