//! The operations on single elements. Each gives `None` for a type that it is not defined on.

use super::element::Element;
use super::{complex, convert};
use crate::array::{Array, ArrayShape, ElementType, Scalar, Specials};
use crate::hlo::formula::{BERNOULLI, DIGAMMA_ROOT};
use crate::hlo::{BinaryOp, CompareOrder, Direction, Op, TernaryOp, UnaryOp, ops};
use anyhow::{Context, Result};
use std::cmp::Ordering;
use std::f64::consts::PI;

pub fn on_arrays(op: &Op, operands: &[Array], ty: ElementType) -> Result<Array> {
    let mut result = Array::zeroed(ArrayShape::new(ty, operands[0].shape().dims.clone()));
    let mut elements = vec![Element::UNSET; operands.len()];
    for position in 0..result.element_count() {
        for (element, operand) in elements.iter_mut().zip(operands) {
            *element = Element::at(operand, position);
        }
        result.set_bits(position, apply(op, &elements, ty)?.bits);
    }
    Ok(result)
}

pub fn apply(op: &Op, x: &[Element], ty: ElementType) -> Result<Element> {
    let result = match *op {
        Op::Unary(op) => unary(op, x[0], ty),
        Op::Binary(op) => binary(op, x[0], x[1], ty),
        Op::Ternary(op) => ternary(op, x[0], x[1], x[2], ty),
        Op::Compare { direction, order } => Some(Element { ty, bits: compare(direction, order, x[0], x[1]).into() }),
        Op::Convert => Some(x[0]),
        Op::StochasticConvert => Some(convert::stochastic(x[0], x[1], ty)),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            convert::reduce_precision(x[0], exponent_bits, mantissa_bits)
        }
        Op::Lgamma => Some(Element::rounded(ty, Scalar::Float(libm::lgamma(x[0].value().to_f64())))),
        Op::Digamma => Some(Element::rounded(ty, Scalar::Float(digamma(x[0].value().to_f64())))),
        ops!(Plumbing | View | Indexing | Reduction | Contraction | Root) => None,
        ops!(Fusion | ControlFlow | HostCall | Removed) => None,
    };
    Ok(result.with_context(|| format!("{} is not defined on {}", op.name(), x[0].ty))?.convert(ty))
}

pub fn unary(op: UnaryOp, x: Element, ty: ElementType) -> Option<Element> {
    // These only move bits, and so keep denormals and the payloads of NaNs.
    match op {
        UnaryOp::Real => return Some(x.parts()[0]),
        UnaryOp::Imag => return Some(x.parts()[1]),
        UnaryOp::Abs if x.ty.is_float() => return with_sign(x, |_| false),
        UnaryOp::Negate if x.ty.is_float() => return with_sign(x, |negative| !negative),
        UnaryOp::Negate if x.ty.is_complex() => {
            let [re, im] = x.parts().map(|part| with_sign(part, |negative| !negative));
            return Some(Element::from_parts(ty, [re?, im?]));
        }
        _ => {}
    }
    let value = match x.value() {
        Scalar::Int(value) => Scalar::Int(integer_unary(op, value, x.ty)?),
        Scalar::Float(value) => Scalar::Float(float_unary(op, value)?),
        Scalar::Complex(value) => Scalar::Complex(complex::unary(op, value)?),
    };
    Some(Element::rounded(ty, value))
}

fn with_sign(x: Element, negative: impl Fn(bool) -> bool) -> Option<Element> {
    let format = x.ty.float_format()?;
    let (sign, magnitude) = (x.bits as u64 & format.sign_bit(), x.bits as u64 & format.magnitude_mask());
    let bits = match (format.specials, negative(sign != 0)) {
        (Specials::NegativeZeroNan, _) if magnitude == 0 => sign,
        (Specials::PowersOfTwo, true) => format.nan(),
        (_, true) => format.sign_bit() | magnitude,
        (_, false) => magnitude,
    };
    Some(Element { bits: bits.into(), ..x })
}

/// The bits of `x` in `ty`, read as an unsigned number.
fn unsigned(x: i128, ty: ElementType) -> i128 {
    x & ((1 << ty.bits()) - 1)
}

fn integer_unary(op: UnaryOp, x: i128, ty: ElementType) -> Option<i128> {
    use UnaryOp::*;
    Some(match op {
        Abs => x.abs(),
        Clz => (unsigned(x, ty).leading_zeros() - (128 - ty.bits())).into(),
        Negate => -x,
        Not => unsigned(!x, ty),
        Popcount => unsigned(x, ty).count_ones().into(),
        Sign => x.signum(),
        Acos | Acosh | Asin | Asinh | Atan | Atanh | Cbrt | Ceil | Cos | Cosh | Erf | Exp | Exp2 | Expm1 | Floor
        | Imag | IsFinite | Log | Log1p | Log2 | Logistic | Real | RoundAwayFromZero | RoundToEven | Rsqrt | Sin
        | Sinh | Sqrt | Tan | Tanh => return None,
    })
}

/// Through the `libm` crate, so that folded constants do not depend on the machine's C library.
fn float_unary(op: UnaryOp, x: f64) -> Option<f64> {
    use UnaryOp::*;
    Some(match op {
        Acos => libm::acos(x),
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Asin => libm::asin(x),
        Asinh => libm::asinh(x),
        Atan => libm::atan(x),
        Atanh => libm::atanh(x),
        Cbrt => libm::cbrt(x),
        Ceil => x.ceil(),
        Cos => libm::cos(x),
        Cosh => libm::cosh(x),
        Erf => libm::erf(x),
        Exp => libm::exp(x),
        Exp2 => libm::exp2(x),
        Expm1 => libm::expm1(x),
        Floor => x.floor(),
        IsFinite => x.is_finite().into(),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Log2 => libm::log2(x),
        Logistic => 1.0 / (1.0 + libm::exp(-x)),
        RoundAwayFromZero => x.round(),
        RoundToEven => x.round_ties_even(),
        Rsqrt => 1.0 / x.sqrt(),
        Sign if x == 0.0 || x.is_nan() => x,
        Sign => x.signum(),
        Sin => libm::sin(x),
        Sinh => libm::sinh(x),
        Sqrt => x.sqrt(),
        Tan => libm::tan(x),
        Tanh => libm::tanh(x),
        Abs | Clz | Imag | Negate | Not | Popcount | Real => return None,
    })
}

pub fn binary(op: BinaryOp, x: Element, y: Element, ty: ElementType) -> Option<Element> {
    if op == BinaryOp::Complex {
        return Some(Element::from_parts(ty, [x, y]));
    }
    if op == BinaryOp::Remainder && ty.is_float() {
        // C's fmod works on the bits, so it sees denormals.
        return Some(Element::new(ty, Scalar::Float(libm::fmod(x.exact().to_f64(), y.exact().to_f64()))));
    }
    Some(Element::rounded(ty, unrounded_binary(op, x.value(), y.value(), ty)?))
}

/// Floats stay in f64, and integers do not wrap to `ty` yet.
pub fn unrounded_binary(op: BinaryOp, x: Scalar, y: Scalar, ty: ElementType) -> Option<Scalar> {
    Some(match (x, y) {
        (Scalar::Int(x), Scalar::Int(y)) => Scalar::Int(integer_binary(op, x, y, ty)?),
        (Scalar::Float(x), Scalar::Float(y)) => Scalar::Float(float_binary(op, x, y)?),
        _ => Scalar::Complex(complex::binary(op, x.to_complex(), y.to_complex(), ty)?),
    })
}

/// A `pred` is true unless it is zero, so its sum is an or and its product an and.
fn integer_binary(op: BinaryOp, x: i128, y: i128, ty: ElementType) -> Option<i128> {
    use BinaryOp::*;
    let width = ty.bits();
    let shift = unsigned(y, ty).min(width.into()) as u32;
    Some(match op {
        Add => x + y,
        And => x & y,
        Divide => x.checked_div(y).unwrap_or(-1),
        Maximum => x.max(y),
        Minimum => x.min(y),
        MulHigh => x.wrapping_mul(y) >> width,
        Multiply => x.wrapping_mul(y),
        Or => x | y,
        Power => integer_power(x, y),
        Remainder => x.checked_rem(y).unwrap_or(x),
        ShiftLeft => x << shift,
        ShiftRightArithmetic => x << (128 - width) >> (128 - width) >> shift,
        ShiftRightLogical => unsigned(x, ty) >> shift,
        Subtract => x - y,
        Xor => x ^ y,
        Atan2 | Complex => return None,
    })
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    match (base, exponent) {
        (1 | -1, _) => base.pow((exponent & 1) as u32),
        (_, ..0) => 0,
        (_, 64..) if base % 2 == 0 => 0,
        // XLA squares six times, so it reads only the exponent's six lowest bits.
        _ => base.wrapping_pow((exponent % 64) as u32),
    }
}

fn float_binary(op: BinaryOp, x: f64, y: f64) -> Option<f64> {
    use BinaryOp::*;
    Some(match op {
        Add => x + y,
        Atan2 => libm::atan2(x, y),
        Divide => x / y,
        Maximum | Minimum if x.is_nan() => x,
        Maximum | Minimum if y.is_nan() => y,
        Maximum => std::cmp::max_by(x, y, f64::total_cmp),
        Minimum => std::cmp::min_by(x, y, f64::total_cmp),
        Multiply => x * y,
        Power => libm::pow(x, y),
        Remainder => libm::fmod(x, y),
        Subtract => x - y,
        And | Complex | MulHigh | Or | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | Xor => return None,
    })
}

fn ternary(op: TernaryOp, x: Element, y: Element, z: Element, ty: ElementType) -> Option<Element> {
    match op {
        TernaryOp::Clamp => binary(BinaryOp::Minimum, binary(BinaryOp::Maximum, x, y, ty)?, z, ty),
        TernaryOp::Select => Some(if x.bits != 0 { y } else { z }),
        TernaryOp::Fma if ty.is_float() => {
            let [x, y, z] = [x, y, z].map(|element| element.value().to_f64());
            let fused = if ty == ElementType::F64 {
                libm::fma(x, y, z)
            } else {
                libm::fmaf(x as f32, y as f32, z as f32).into()
            };
            Some(Element::rounded(ty, Scalar::Float(fused)))
        }
        TernaryOp::Fma => binary(BinaryOp::Add, binary(BinaryOp::Multiply, x, y, ty)?, z, ty),
    }
}

fn compare(direction: Direction, order: CompareOrder, x: Element, y: Element) -> bool {
    let ordering = match (x.value(), y.value()) {
        (Scalar::Int(x), Scalar::Int(y)) => Some(x.cmp(&y)),
        (Scalar::Float(a), Scalar::Float(b)) => match order {
            CompareOrder::Partial => a.partial_cmp(&b),
            CompareOrder::Total => Some(x.total_order_key().cmp(&y.total_order_key())),
        },
        (x, y) => complex::compare(x.to_complex(), y.to_complex()),
    };
    match direction {
        Direction::Eq => ordering.is_some_and(Ordering::is_eq),
        Direction::Ne => !ordering.is_some_and(Ordering::is_eq),
        Direction::Lt => ordering.is_some_and(Ordering::is_lt),
        Direction::Le => ordering.is_some_and(Ordering::is_le),
        Direction::Gt => ordering.is_some_and(Ordering::is_gt),
        Direction::Ge => ordering.is_some_and(Ordering::is_ge),
    }
}

/// At zero, the sign says which side of the pole is meant. The other poles give NaN.
fn digamma(x: f64) -> f64 {
    const TERMS: u32 = 12;
    if x < 0.0 {
        let fraction = x - x.round();
        return if fraction == 0.0 { f64::NAN } else { digamma(1.0 - x) - PI / libm::tan(PI * fraction) };
    }
    if x == 0.0 || x == f64::INFINITY {
        return x - 1.0 / x;
    }
    // As digamma(x) - digamma(root), term by term, so that nothing cancels beside the root.
    let (root, gap) = (DIGAMMA_ROOT[0], x - DIGAMMA_ROOT[0] - DIGAMMA_ROOT[1]);
    let difference = |k: u32| gap / (x + f64::from(k)) / (root + f64::from(k));
    // The recurrence carries both to where the asymptotic series is exact in f64.
    let raised = root + f64::from(TERMS);
    let log_ratio = libm::log1p(gap / raised);
    let powers = (1..).map(|k| f64::from(2 * k));
    let series =
        powers.zip(BERNOULLI).map(|(n, number)| number / n * libm::pow(raised, -n) * libm::expm1(-n * log_ratio));
    (0..TERMS).rev().map(difference).sum::<f64>() + difference(TERMS) / 2.0 - series.sum::<f64>() + log_ratio
}
