//! The logarithm of the gamma function and its derivative, on f64.
//!
//! Large arguments take Stirling's series. The recurrence brings smaller ones to a polynomial about a root, which keeps
//! its relative accuracy there. Negative ones are reflected, in a branch.

use super::coefficients::*;
use super::exponential::Rounded;
use super::float::log;
use super::term::{Term, patch_rare_lanes};
use crate::hlo::formula::DIGAMMA_ROOT;
use crate::kernel::Unary;
use std::f64::consts::PI;

/// Stirling's series serve from half below this.
const LARGE: u32 = 8;

/// The signed distance from the nearest integer.
fn fraction(x: Term<'_>) -> Term<'_> {
    x - x.unary(Unary::RoundToEven)
}

/// `sin(πx) / π` for `|x| <= 1/2`.
fn sin_pi(x: Term<'_>) -> Term<'_> {
    x.odd_polynomial(SIN_PI_F64)
}

fn lgamma_of_positive(x: Term<'_>) -> Term<'_> {
    let whole = Rounded::product(x, 1.0, 0).number();
    let (offset, is_small, is_large) = (x - whole, whole.lt(2.0), whole.ge(f64::from(LARGE)));
    // The factor between gamma(x) and gamma(2 + offset), which divides where x is small and multiplies elsewhere.
    let steps = (2..LARGE - 1).map(f64::from);
    let product = steps.fold(x.like(1.0), |product, step| product.unless(whole.gt(step), product * (offset + step)));
    let log = log(product.unless(is_small | is_large, x).unless(whole.lt(1.0), x.mul_add(x, x)));
    let near_two = offset.mul_add(offset.polynomial(LGAMMA_F64), log.unless(is_small, -log));
    let inverse = 1.0 / x;
    let series = inverse.mul_add((inverse * inverse).polynomial(STIRLING_F64), 0.5 * ((2.0 * PI).ln() - 1.0));
    near_two.unless(is_large, (x - 0.5).mul_add(log - 1.0, series))
}

fn digamma_of_positive(x: Term<'_>) -> Term<'_> {
    let whole = Rounded::product(x - 0.5, 1.0, 0).number();
    let (part, is_small, is_large) = (x - whole, whole.lt(1.0), whole.ge(f64::from(LARGE)));
    // The sum of the reciprocals between 1 + part and x, as one fraction.
    let steps = (1..LARGE - 1).map(f64::from);
    let (above, below) = steps.fold((x.like(0.0), x.like(1.0)), |(above, below), step| {
        let (counts, factor) = (whole.gt(step), part + step);
        (above.unless(counts, above.mul_add(factor, below)), below.unless(counts, below * factor))
    });
    let quotient = above.unless(is_small | is_large, -1.0) / below.unless(is_small | is_large, x);
    let offset = part + (1.0 - DIGAMMA_ROOT[0]) - DIGAMMA_ROOT[1];
    let series = (-quotient).mul_add((quotient * quotient).polynomial(DIGAMMA_STIRLING_F64), 0.5);
    offset.mul_add(offset.polynomial(DIGAMMA_F64), quotient).unless(is_large, quotient.mul_add(series, log(x)))
}

pub fn lgamma(x: Term<'_>) -> Term<'_> {
    let direct = lgamma_of_positive(x.unless(x.lt(0.0), 1.0 - x));
    patch_rare_lanes(x.lt(0.0), [direct], [x, direct], |[x, direct]| {
        let distance = fraction(x).abs();
        [(-log(sin_pi(distance)) - direct).if_else(distance.gt(0.0), f64::INFINITY)]
    })[0]
}

/// At zero, the sign says which side of the pole is meant. The other poles give NaN.
pub fn digamma(x: Term<'_>) -> Term<'_> {
    let direct = digamma_of_positive(x.unless(x.lt(0.0), 1.0 - x));
    patch_rare_lanes(x.lt(0.0), [direct], [x, direct], |[x, direct]| {
        let fraction = fraction(x);
        let cotangent = sin_pi(0.5 - fraction.abs()) / sin_pi(fraction);
        [cotangent.mul_add(-PI, direct).unless(fraction.eq(0.0), f64::NAN)]
    })[0]
}
