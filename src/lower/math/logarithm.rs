//! Logarithms and the inverse hyperbolic functions, on f32 and f64.

use super::coefficients::*;
use super::exponential::LN_2_PARTS;
use super::pair::Pair;
use super::term::Term;
use crate::kernel::Prim;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Past this, `x` and `sqrt(x² ± 1)` are the same float.
const LARGE: f64 = 1e9;

/// As a sum.
const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];

/// A positive normal number as `2^exponent × (1 + fraction)`, with the sum between √½ and √2.
struct Split<'b> {
    exponent: Term<'b>,
    /// The exponent in its field of the float, without the bias.
    exponent_field: Term<'b>,
    fraction: Term<'b>,
}

fn split(x: Term<'_>) -> Split<'_> {
    let format = x.format();
    let mantissa_bits = i64::from(format.mantissa_bits);
    let above_root = x.to_bits() - format.encode(FRAC_1_SQRT_2) as i64;
    let exponent_field = above_root & (-1 << mantissa_bits);
    // Through 32 bits, as few vector units shift or convert signed 64-bit integers.
    let word_shift = i64::from(x.prim().bits()) - 32;
    let exponent = (above_root >> word_shift).unsigned_to(Prim::I32).ashr(mantissa_bits - word_shift);
    let fraction = (x.to_bits() - exponent_field).to_float_bits() - 1.0;
    Split { exponent: exponent.signed_to(x.prim()), exponent_field, fraction }
}

/// `log1p` of a [`Split`]'s fraction.
fn log1p_near_zero(fraction: Term<'_>) -> Term<'_> {
    if fraction.prim() == Prim::F32 {
        return (fraction * fraction).mul_add(fraction.polynomial(LOG1P_F32), fraction);
    }
    log1p_by_atanh(fraction, ATANH_F64)
}

/// `log1p(f) = 2 atanh(s)` for `s = f / (2 + f)`. Writing `2s` as `f - sf` keeps the leading term exact.
fn log1p_by_atanh<'b>(fraction: Term<'b>, coefficients: &[f64]) -> Term<'b> {
    let s = fraction / (fraction + 2.0);
    let square = s * s;
    s.mul_add(square.mul_add(square.polynomial(coefficients), -fraction), fraction)
}

/// `logarithm` where `x` is positive and finite, and what any logarithm gives elsewhere.
fn with_special_values<'b>(logarithm: Term<'b>, x: Term<'b>) -> Term<'b> {
    let unless_negative = logarithm.if_else(x.lt(f64::INFINITY), x).unless(x.eq(0.0), f64::NEG_INFINITY);
    // All ones is a NaN that a mask can be or-ed to.
    unless_negative.to_bits().unless(x.lt(0.0), -1).to_float_bits()
}

pub fn log(x: Term<'_>) -> Term<'_> {
    let Split { exponent, fraction, .. } = split(x);
    with_special_values(exponent.mul_add(LN_2, log1p_near_zero(fraction)), x)
}

pub fn log2(x: Term<'_>) -> Term<'_> {
    let Split { exponent, fraction, .. } = split(x);
    with_special_values(log1p_near_zero(fraction).mul_add(LOG2_E, exponent), x)
}

pub fn log1p(x: Term<'_>) -> Term<'_> {
    let sum = x + 1.0;
    let Split { exponent, exponent_field, .. } = split(sum);
    // The fraction again, from x, whose low bits the sum lost. The factor of four keeps the power a normal number.
    let power = (x.like(4.0).to_bits() - exponent_field).to_float_bits();
    let fraction = (x * power).mul_add(0.25, power.mul_add(0.25, -1.0));
    with_special_values(exponent.mul_add(LN_2, log1p_near_zero(fraction)), sum).unless(x.eq(0.0), x)
}

/// `log` of an f32 as an f64, accurate enough that any multiple of it still has an f32's exponential.
pub fn log_to_double(x: Term<'_>) -> Term<'_> {
    let Split { exponent, fraction, .. } = split(x);
    let [exponent, fraction] = [with_special_values(exponent, x), fraction].map(|part| part.signed_to(Prim::F64));
    exponent.mul_add(LN_2, log1p_by_atanh(fraction, POWER_ATANH_F64))
}

/// `log` of an f64 to 64 bits, so that any multiple of it still has an f64's exponential.
pub fn log_to_pair(x: Term<'_>) -> Pair<'_> {
    let Split { exponent, fraction, .. } = split(x);
    // 2 atanh(s) = 2s + s³ (2/3 + s² P(s²)), and only the last product is small enough to be rounded.
    let s = Pair::from(fraction) / Pair::sum(x.like(2.0), fraction);
    let square = s * s;
    let rounded = square.rounded();
    let series = Pair::constant(x, TWO_THIRDS).plus(rounded * rounded.polynomial(ATANH_TAIL_F64));
    let of_fraction = Pair { high: s.high + s.high, low: s.low + s.low } + square * s * series;
    let [high, low] = LN_2_PARTS.map(|part| exponent * part);
    let sum = Pair { high, low } + of_fraction;
    Pair { high: with_special_values(sum.high, x), ..sum }
}

/// `log1p(small)`, or `log(2x)` where `x` is too large for that.
fn log1p_or_log_of_twice<'b>(small: Term<'b>, x: Term<'b>) -> Term<'b> {
    let is_large = x.gt(LARGE);
    let logarithm = log1p(small.unless(is_large, x - 1.0));
    logarithm.unless(is_large, logarithm + LN_2)
}

pub fn asinh(x: Term<'_>) -> Term<'_> {
    let (magnitude, square) = (x.abs(), x * x);
    log1p_or_log_of_twice(magnitude + square / ((square + 1.0).sqrt() + 1.0), magnitude).times_sign_of(x)
}

pub fn acosh(x: Term<'_>) -> Term<'_> {
    let excess = x - 1.0;
    log1p_or_log_of_twice(excess + excess.mul_add(excess, excess + excess).sqrt(), x).unless(x.lt(1.0), f64::NAN)
}

pub fn atanh(x: Term<'_>) -> Term<'_> {
    let magnitude = x.abs();
    (log1p((magnitude + magnitude) / (1.0 - magnitude)) * 0.5).times_sign_of(x)
}
