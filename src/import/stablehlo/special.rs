//! The special functions of `chlo`, from their series. They work in f64 for every type, which leaves f32 accurate.

use crate::array::{ElementType, Specials, TypeClass};
use crate::hlo::formula::{BERNOULLI, Term};
use crate::hlo::{BinaryOp, CustomCallSpec, Op, UnaryOp};
use std::f64::consts::{FRAC_2_SQRT_PI, PI};

fn wide(x: Term) -> Term {
    x.convert(ElementType::F64)
}

/// Compares in f64, since some narrow types would make `value` a NaN.
pub fn is(x: Term, value: f64) -> Term {
    wide(x).eq(value)
}

/// A function that the `expand` pass knows by the name of JAX's call.
fn known<'f>(target: &str, x: Term<'f>) -> Term<'f> {
    let call = Op::CustomCall(Box::new(CustomCallSpec { target: target.into(), ..CustomCallSpec::seed() }));
    x.build(|b| b.push(call, &[x.id], b[x.id].shape.clone()))
}

pub fn lgamma(x: Term) -> Term {
    known("cpu_lgamma_ffi", x)
}

pub fn digamma(x: Term) -> Term {
    known("cpu_digamma_ffi", x)
}

/// Where `1 - erf` has lost too many digits for the type, and how many levels the continued fraction needs from there.
fn erfc_tail(ty: ElementType) -> (f64, u32) {
    if ty == ElementType::F64 { (1.25, 60) } else { (2.5, 8) }
}

/// `1 - erf`, or in the tail Laplace's continued fraction.
pub fn erfc(operand: Term) -> Term {
    const UNDERFLOW: f64 = 30.0;
    const GRID: f64 = (1 << 20) as f64;
    let (tail_start, levels) = erfc_tail(operand.ty);
    let x = wide(operand).min(UNDERFLOW);
    let square = x * x;
    let fraction = (0..levels).rev().map(f64::from).fold(square + (2.0 * f64::from(levels) + 0.5), |below, level| {
        square + (2.0 * level + 0.5) - (level + 0.5) * (level + 1.0) / below
    });
    let gaussian = if operand.ty == ElementType::F64 {
        // The exponential would magnify the rounding of the square, so most of it is taken from a short number.
        let short = (x * GRID).floor() / GRID;
        (-short * short).exp() * ((short - x) * (short + x)).exp()
    } else {
        (-square).exp()
    };
    let tail = gaussian * (x * (0.5 * FRAC_2_SQRT_PI) / fraction);
    (1.0 - x.unary(UnaryOp::Erf)).unless(x.gt(tail_start), tail).convert(operand.ty)
}

/// Halley's method, from Winitzki's estimate, which is within 0.4%.
pub fn erf_inv(operand: Term) -> Term {
    const A: f64 = 0.147;
    let x = wide(operand).abs();
    let w = -(-x * x).log1p();
    let t = 2.0 / (PI * A) - w * 0.5;
    let estimate = (w / A / ((t * t + w / A).sqrt() + t)).sqrt();
    let is_f64 = operand.ty == ElementType::F64;
    let root = (0..if is_f64 { 3 } else { 2 }).fold(estimate, |y, _| {
        let excess = y.unary(UnaryOp::Erf) - x;
        let excess = if is_f64 { excess.unless(y.gt(erfc_tail(y.ty).0), (1.0 - x) - erfc(y)) } else { excess };
        y - excess / ((-y * y).exp() * FRAC_2_SQRT_PI + y * excess)
    });
    root.unless(x.eq(1.0), f64::INFINITY).times_sign_of(wide(operand)).convert(operand.ty)
}

/// The series that begins with 1, and whose term `k` is the one before times `x` and `ratio(k)`.
fn power_series(x: Term, terms: u32, ratio: fn(f64) -> f64) -> Term {
    (1..=terms).rev().fold(x.filled(1.0), |sum, k| sum * x * ratio(k.into()) + 1.0)
}

/// The power series, or from 20 on the asymptotic one.
pub fn bessel_i1e(operand: Term) -> Term {
    let x = wide(operand).abs();
    let near = power_series(x * x, 40, |k| 0.25 / (k * (k + 1.0))) * x * 0.5 * (-x).exp();
    let far =
        power_series(1.0 / x, 24, |k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k)) / (x.sqrt() * (2.0 * PI).sqrt());
    near.unless(x.ge(20.0), far).times_sign_of(wide(operand)).convert(operand.ty)
}

/// `unit^(s - 1) zeta(s, q)` for a positive `q`: the first terms of the sum, and the Euler-Maclaurin formula for the rest.
fn zeta_of_positive<'f>(s: Term<'f>, q: Term<'f>, unit: Term<'f>) -> Term<'f> {
    const DIRECT: u32 = 9;
    // Terms are relative to the first, so only the last product can leave the range.
    let term = |k: u32| (-s * (f64::from(k) / q).log1p()).exp();
    let head = (1..DIRECT).rev().fold(q.filled(0.0), |sum, k| sum + term(k)) + 1.0;
    let a = q + f64::from(DIRECT);
    let (mut factor, mut corrections) = (s / a * 0.5, q.filled(0.5));
    for (k, number) in (1..).map(f64::from).zip(BERNOULLI) {
        corrections = corrections + factor * number;
        factor = factor * ((s + (2.0 * k - 1.0)) / a) * ((s + 2.0 * k) / a) / ((2.0 * k + 1.0) * (2.0 * k + 2.0));
    }
    let (last, integral) = (term(DIRECT), (f64::from(DIRECT) / q + 1.0) / (s - 1.0));
    let tail = (last * (integral + corrections / q)).unless(last.eq(0.0), 0.0);
    (q / unit).pow(1.0 - s) * (head / q + tail)
}

/// `unit^(s - 1) zeta(s, q)`. As in SciPy, every pole gives infinity.
fn scaled_zeta<'f>(s: Term<'f>, q: Term<'f>, unit: Term<'f>) -> Term<'f> {
    // For a negative q, the sum over all integers, less its terms before q. That is three sums from positive offsets.
    let (up, down) = (q - q.floor(), -q - (-q).floor());
    let [upward, downward, from_q] = [up, down, q.unless(q.lt(0.0), 1.0 - q)].map(|q| zeta_of_positive(s, q, unit));
    // For an odd s the two directions cancel, even where both overflow.
    let difference = (upward - downward)
        .unless(upward.min(downward).is_infinite(), (down - up) * f64::INFINITY)
        .unless(up.eq(down), 0.0);
    let is_even = (s % 2.0).eq(0.0);
    let whole = difference.unless(is_even, upward + downward);
    let reflected = (whole + from_q.unless(is_even, -from_q)).unless(whole.is_infinite(), whole);
    from_q
        .unless(q.lt(0.0), reflected.unless(s.ne(s.floor()), f64::NAN))
        .unless(s.eq(1.0) | q.le(0.0) & q.eq(q.floor()), f64::INFINITY)
        .unless(!s.ge(1.0) | q.is_nan(), f64::NAN)
}

/// Hurwitz's.
pub fn zeta<'f>(power: Term<'f>, offset: Term<'f>) -> Term<'f> {
    let (s, q) = (wide(power), wide(offset));
    scaled_zeta(s, q, q.filled(1.0)).convert(power.ty)
}

pub fn polygamma<'f>(order: Term<'f>, operand: Term<'f>) -> Term<'f> {
    let (n, x) = (wide(order), wide(operand));
    // The factorial goes in as its nth root, since it may overflow where the result does not.
    let (sign, root_of_factorial) = ((n % 2.0) * 2.0 - 1.0, (lgamma(n + 1.0) / n).exp());
    (sign * scaled_zeta(n + 1.0, x, root_of_factorial))
        .unless(n.eq(0.0), digamma(x))
        .unless(n.lt(0.0) | n.ne(n.floor()), f64::NAN)
        .convert(operand.ty)
}

/// A complex square's real part is a difference of squares, which as a product neither cancels nor overflows early.
pub fn square(x: Term) -> Term {
    if !x.ty.is_complex() {
        return x * x;
    }
    let (re, im) = (x.real(), x.imag());
    let difference = ((re - im) * (re + im)).unless(re.abs().eq(im.abs()) & re.is_finite(), 0.0);
    difference.binary(BinaryOp::Complex, re * im * 2.0)
}

/// Works on the bits, since arithmetic would flush the denormals that lie next to zero.
pub fn next_after<'f>(from: Term<'f>, to: Term<'f>) -> Term<'f> {
    let width = from.ty.bits();
    let unsigned = ElementType::integer(TypeClass::Unsigned, width).expect("a float's width");
    let [start, goal] = [from, to].map(|x| x.build(|b| b.bitcast(x.id, unsigned)));
    let format = from.ty.float_format().expect("a float");
    let (sign, magnitude) = (format.sign_bit(), format.magnitude_mask());
    let (size, goal_size) = (start & magnitude, goal & magnitude);
    let shrinks = size.gt(goal_size) | (start & sign).ne(goal & sign);
    let next = (start + 1)
        .unless(shrinks, start - 1)
        .unless(size.eq(0), goal & sign | 1)
        .unless(start.eq(goal) | (size | goal_size).eq(0), goal);
    let next = if format.specials == Specials::NegativeZeroNan { next.unless(next.eq(sign), 0) } else { next };
    from.build(|b| b.bitcast(next.id, from.ty)).unless(from.is_nan() | to.is_nan(), f64::NAN)
}
