//! Exponentials and the functions made from them, on f32 and f64.

use super::coefficients::*;
use super::pair::Pair;
use super::term::Term;
use crate::kernel::Prim;
use std::f64::consts::{LN_2, LOG2_E};

/// ln 2 as a sum. The first part is short, so that its product with any exponent of f64 is exact.
pub const LN_2_PARTS: [f64; 2] = [0.6931471805592082, 7.371002565167799e-13];

/// An integer, as the sum of it and a number whose last place is one. The sum's low bits are the integer's.
#[derive(Clone, Copy)]
pub struct Rounded<'b> {
    sum: Term<'b>,
    offset: f64,
}

impl<'b> Rounded<'b> {
    /// The integer nearest `x × factor`, which is far below 2^22. The low bits hold it plus `bias`.
    pub fn product(x: Term<'b>, factor: f64, bias: i32) -> Self {
        let offset = 1.5 * libm::ldexp(1.0, x.format().mantissa_bits as i32) + f64::from(bias);
        Self { sum: if factor == 1.0 { x + offset } else { x.mul_add(factor, offset) }, offset }
    }

    /// Biased so that [`Self::power_of_two`] has this integer plus `extra` as its exponent.
    pub fn exponent(x: Term<'b>, factor: f64, extra: i32) -> Self {
        Self::product(x, factor, x.format().bias + extra)
    }

    pub fn number(self) -> Term<'b> {
        self.sum - self.offset
    }

    pub fn low_bits(self) -> Term<'b> {
        self.sum.to_bits()
    }

    /// Zero just below the normal range and infinity just above it. Further out it is meaningless.
    pub fn power_of_two(self) -> Term<'b> {
        (self.low_bits() << i64::from(self.sum.format().mantissa_bits)).to_float_bits()
    }
}

/// An `x` at which `exp(x)` has just overflowed.
fn overflow_threshold(x: Term<'_>) -> f64 {
    (f64::from(x.format().bias) + 1.25) * LN_2
}

/// An `x` at which `exp(x)` is just below the normal range.
fn underflow_threshold(x: Term<'_>) -> f64 {
    (0.25 - f64::from(x.format().bias)) * LN_2
}

/// `x - n ln 2`. The first part of the constant is short, so that its product is exact.
fn reduce<'b>(x: Term<'b>, n: Term<'b>) -> Term<'b> {
    let [high, low] = x.by_width([0.693145751953125, 1.4286068203e-6], LN_2_PARTS);
    n.mul_add(-low, n.mul_add(-high, x))
}

/// `expm1(r)` for `|r| <= ln 2 / 2`.
fn expm1_near_zero(r: Term<'_>) -> Term<'_> {
    (r * r).mul_add(r.polynomial(r.by_width(EXPM1_F32, EXPM1_F64)), r)
}

/// `x × 2^n` in two steps, so that `n` may lie outside the range of exponents.
fn scale<'b>(x: Term<'b>, n: Term<'b>) -> Term<'b> {
    let half = Rounded::exponent(n, 0.5, 0);
    x * half.power_of_two() * Rounded::exponent(n - half.number(), 1.0, 0).power_of_two()
}

pub fn exp(x: Term<'_>) -> Term<'_> {
    let x = x.at_least(underflow_threshold(x)).at_most(overflow_threshold(x));
    // Rounding down puts the other factor in 1..2, so the power overflows and flushes just when the result does.
    // Both constants are a little small, which breaks the ties at zero and at each end of the range inwards.
    let n = Rounded::exponent(x.mul_add(x.below(LOG2_E), -x.below(0.5)), 1.0, 0);
    let r = reduce(x, n.number());
    r.mul_add(r.polynomial(x.by_width(EXP_F32, EXP_F64)), 1.0) * n.power_of_two()
}

pub fn exp2(x: Term<'_>) -> Term<'_> {
    let x = x.within(overflow_threshold(x) * LOG2_E);
    let n = Rounded::product(x, 1.0, 0).number();
    scale(expm1_near_zero((x - n) * LN_2) + 1.0, n)
}

pub fn expm1(x: Term<'_>) -> Term<'_> {
    let within = x.at_least(-40.0).at_most(overflow_threshold(x));
    // Half of the power stays finite.
    let n = Rounded::exponent(within, LOG2_E, -1);
    let half_power = n.power_of_two();
    let half = half_power.mul_add(expm1_near_zero(reduce(within, n.number())), half_power - 0.5);
    (half + half).unless(x.abs().lt(1e-20), x)
}

/// A `q` such that `exp(rate × r) = (q + r) / (q - r)`, for a `rate` of 1 or 2 and `|rate × r| <= ln 2 / 2`.
fn exp_as_ratio(r: Term<'_>, rate: f64) -> Term<'_> {
    let of_coth = [1.0].iter().chain(r.by_width(COTH_F32, COTH_F64));
    let scaled: Vec<f64> = of_coth.zip(0..).map(|(term, power)| term * (rate / 2.0).powi(2 * power - 1)).collect();
    (r * r).polynomial(&scaled)
}

/// `(e - 1) / (e + 1)`, with `e = 2^n (q + r) / (q - r)` and one division.
pub fn tanh(x: Term<'_>) -> Term<'_> {
    let magnitude = x.abs().at_most(24.0);
    let n = Rounded::exponent(magnitude, 2.0 * LOG2_E, -1);
    // The result flattens faster than the constant's error grows with n.
    let r = n.number().mul_add(-LN_2 / 2.0, magnitude);
    let q = exp_as_ratio(r, 2.0);
    let (weight, sum) = (n.power_of_two() - 0.5, q + r);
    (weight.mul_add(sum, r) / weight.mul_add(sum, q)).times_sign_of(x)
}

/// `e / (e + 1)`, likewise.
pub fn logistic(x: Term<'_>) -> Term<'_> {
    let x = x.at_least(underflow_threshold(x)).at_most(48.0);
    let n = Rounded::exponent(x, LOG2_E, 0);
    let r = reduce(x, n.number());
    let q = exp_as_ratio(r, 1.0);
    let numerator = n.power_of_two() * (q + r);
    numerator / (numerator + (q - r))
}

/// `exp(|x|) / 2`, which is finite a little further than `exp`.
fn half_exp_of_magnitude(x: Term<'_>) -> Term<'_> {
    let magnitude = x.abs().at_most(overflow_threshold(x) + LN_2);
    let n = Rounded::product(magnitude, LOG2_E, 0).number();
    scale(expm1_near_zero(reduce(magnitude, n)) + 1.0, n - 1.0)
}

pub fn cosh(x: Term<'_>) -> Term<'_> {
    let half = half_exp_of_magnitude(x);
    half + 0.25 / half
}

pub fn sinh(x: Term<'_>) -> Term<'_> {
    let half = half_exp_of_magnitude(x);
    let near_zero = x.abs().odd_polynomial(x.by_width(SINH_F32, SINH_F64));
    (half - 0.25 / half).unless(x.abs().lt(1.0), near_zero).times_sign_of(x)
}

pub fn erf(x: Term<'_>) -> Term<'_> {
    if x.prim() == Prim::F32 { erf_of_single(x) } else { erf_of_double(x) }
}

/// A polynomial below 1, and above it 1 less the complement.
fn erf_of_double(x: Term<'_>) -> Term<'_> {
    let magnitude = x.abs().at_most(6.0);
    let square = magnitude * magnitude;
    let near_zero = times_one_plus(magnitude, square.polynomial(ERF_NEAR_ZERO_F64));
    let scaled_complement = ((magnitude - 1.0) / (magnitude + 2.0)).polynomial(ERFCX_F64);
    (-exp(-square)).mul_add(scaled_complement, 1.0).unless(magnitude.lt(1.0), near_zero).times_sign_of(x)
}

/// `x + x × excess`. Unfused, the product with the excess alone would flush for the least `x`.
fn times_one_plus<'b>(x: Term<'b>, excess: Term<'b>) -> Term<'b> {
    if x.machine().instructions.has_fma { x.mul_add(excess, x) } else { x * (excess + 1.0) }
}

/// As `w / sqrt(1 + w²)`, which hides the errors of `w` as it nears 1 and never passes it.
fn erf_of_single(x: Term<'_>) -> Term<'_> {
    let x = x.within(5.0);
    let w = times_one_plus(x, (x * x).polynomial(ERF_F32));
    w / w.mul_add(w, 1.0).sqrt()
}

/// `exp` of an f64, accurate enough to be rounded to f32.
pub fn exp_to_single(x: Term<'_>) -> Term<'_> {
    let x = x.within(128.0);
    let n = Rounded::exponent(x, LOG2_E, 0);
    let r = n.number().mul_add(-LN_2, x);
    (r.mul_add(r.polynomial(POWER_EXP_F64), 1.0) * n.power_of_two()).signed_to(Prim::F32)
}

/// `exp` of a pair of f64, to within little more than its rounding.
pub fn exp_of_pair(x: Pair<'_>) -> Term<'_> {
    const OUT_OF_RANGE: f64 = 750.0;
    let (high, low) = (x.high.within(OUT_OF_RANGE), x.low.if_else(x.high.abs().lt(OUT_OF_RANGE), 0.0));
    let n = Rounded::product(high, LOG2_E, 0).number();
    let r = Pair::sum(n.mul_add(-LN_2_PARTS[0], high), n.mul_add(-LN_2_PARTS[1], low));
    let linear = Pair::sum(high.like(1.0), r.high);
    let rest = (r.high * r.high).mul_add(r.high.polynomial(EXPM1_F64), r.low.mul_add(linear.high, linear.low));
    scale(linear.high + rest, n)
}
