//! The logarithm of the gamma function and its derivative.
//!
//! Large arguments take Stirling's series. Smaller ones are brought down to a Taylor series about a root, which keeps
//! its relative accuracy there, and negative ones are reflected. All types are computed in f64.

use crate::array::ElementType;
use crate::hlo::formula::{BERNOULLI, DIGAMMA_ROOT, Formula, Term};
use crate::hlo::{Builder, InstId, UnaryOp};
use std::f64::consts::PI;

/// From here on, Stirling's series reach f64's precision.
const LARGE: u32 = 10;
/// `digamma(2)`, which is 1 less Euler's constant.
const SLOPE_AT_TWO: f64 = 0.422_784_335_098_467_13;

fn polynomial(x: Term, coefficients: impl DoubleEndedIterator<Item = f64>) -> Term {
    coefficients.rev().fold(x.filled(0.0), |sum, coefficient| sum * x + coefficient)
}

/// The sum over k of `B(2k) / divisor(2k) / x^(2k - 2)`.
fn stirling_series(x: Term, divisor: impl Fn(f64) -> f64) -> Term {
    polynomial(1.0 / (x * x), BERNOULLI.iter().enumerate().map(|(k, number)| number / divisor(2.0 * (k + 1) as f64)))
}

/// Digamma's Taylor coefficient of a positive order: Hurwitz's `zeta(order + 1, centre)`, with alternating signs.
fn taylor_coefficient(order: u32, centre: f64) -> f64 {
    const TERMS: u32 = 200;
    let (s, end) = (f64::from(order + 1), centre + f64::from(TERMS));
    // The Euler-Maclaurin formula gives the rest of the sum.
    let corrections = s / (12.0 * end) * (1.0 - (s + 1.0) * (s + 2.0) / (60.0 * end * end));
    let tail = libm::pow(end, -s) * (end / (s - 1.0) + 0.5 + corrections);
    let zeta = (0..TERMS).rev().fold(tail, |sum, k| sum + libm::pow(centre + f64::from(k), -s));
    if order % 2 == 1 { zeta } else { -zeta }
}

/// The product of those of `x - 1`, `x - 2`, ... that are at least `least`, and its derivative.
fn falling_product(x: Term, least: f64) -> (Term, Term) {
    (1..LARGE).fold((x.filled(1.0), x.filled(0.0)), |(product, slope), step| {
        let factor = x - f64::from(step);
        let counts = factor.ge(least);
        (product.unless(counts, product * factor), slope.unless(counts, slope * factor + product))
    })
}

/// The signed distance from the nearest integer.
fn fraction(x: Term) -> Term {
    x - x.unary(UnaryOp::RoundToEven)
}

/// `sin(pi x)` for `|x| <= 1/2`. Its Taylor series is vector code, where `sine` in f64 is a call for each element.
fn sin_pi(x: Term) -> Term {
    let coefficient = |k: u32| (1..=k).map(|j| f64::from(2 * j)).fold(PI, |term, n| -term * PI * PI / (n * (n + 1.0)));
    polynomial(x * x, (0..11).map(coefficient)) * x
}

fn lgamma_of_positive(x: Term) -> Term {
    const TERMS: u32 = 27;
    let offset = x - ((x - 0.5).floor() + 1.0);
    let later = (1..TERMS).map(|order| taylor_coefficient(order, 2.0) / f64::from(order + 1));
    let near_two = polynomial(offset, [SLOPE_AT_TWO].into_iter().chain(later)) * offset;
    // The factor between gamma(x) and gamma(2 + offset), which divides below 1.5 and multiplies above.
    let (is_small, is_large) = (x.lt(1.5), x.ge(f64::from(LARGE)));
    let log = falling_product(x, 1.5).0.unless(is_small | is_large, x).unless(x.lt(0.5), x * (x + 1.0)).log();
    let stirling = (x - 0.5) * (log - 1.0) + 0.5 * ((2.0 * PI).ln() - 1.0) + stirling_series(x, |n| n * (n - 1.0)) / x;
    (near_two + log.unless(is_small, -log)).unless(is_large, stirling)
}

fn digamma_of_positive(x: Term) -> Term {
    const TERMS: u32 = 38;
    let offset = x - x.floor() + (1.0 - DIGAMMA_ROOT[0]) - DIGAMMA_ROOT[1];
    let near_root = polynomial(offset, (1..=TERMS).map(|order| taylor_coefficient(order, DIGAMMA_ROOT[0]))) * offset;
    let (product, slope) = falling_product(x, 1.0);
    let stirling = x.log() - 0.5 / x - stirling_series(x, |n| n) / (x * x);
    (near_root + (slope / product).unless(x.lt(1.0), -1.0 / x)).unless(x.ge(f64::from(LARGE)), stirling)
}

pub fn lgamma(b: &mut Builder, operand: InstId) -> InstId {
    let formula = Formula::new(b);
    let operand = formula.term(operand);
    let x = operand.convert(ElementType::F64);
    let reflected = x.lt(0.0);
    let direct = lgamma_of_positive(x.unless(reflected, 1.0 - x));
    direct
        .unless(reflected, PI.ln() - sin_pi(fraction(x).abs()).log() - direct)
        .unless(x.le(0.0) & x.eq(x.floor()) | x.is_infinite(), f64::INFINITY)
        .convert(operand.ty)
        .id
}

/// At zero, the sign says which side of the pole is meant. The other poles give NaN.
pub fn digamma(b: &mut Builder, operand: InstId) -> InstId {
    let formula = Formula::new(b);
    let operand = formula.term(operand);
    let x = operand.convert(ElementType::F64);
    let reflected = x.lt(0.0);
    let direct = digamma_of_positive(x.unless(reflected, 1.0 - x));
    let cotangent = sin_pi(0.5 - fraction(x).abs()) / sin_pi(fraction(x));
    direct
        .unless(reflected, direct - PI * cotangent)
        .unless(reflected & x.eq(x.floor()), f64::NAN)
        .convert(operand.ty)
        .id
}
