//! The circular functions and their inverses, on f32 and f64.

use super::coefficients::*;
use super::pair::Pair;
use super::quadrant::{HALF_PI, Reduced, reduce};
use super::term::Term;
use crate::kernel::Prim;

/// Whether the low bit of an integer is set.
fn is_odd(quadrant: Term<'_>) -> Term<'_> {
    (quadrant << (i64::from(quadrant.prim().bits()) - 1)).lt(0)
}

/// `sin(quadrant π/2 + rest)`. The sine and cosine of one argument share all but the last steps.
fn sin_in_quadrant<'b>(quadrant: Term<'b>, rest: Pair<'b>) -> Term<'b> {
    let (r, square) = (rest.high, rest.high * rest.high);
    let (sin, cos) = if r.prim() == Prim::F32 {
        let [sin_over_r, cos] = [SIN_F32, COS_F32].map(|terms| square.mul_add(square.polynomial(terms), 1.0));
        (r * sin_over_r, cos)
    } else {
        // Subtracting keeps the sign of zero.
        let sin = r - (r * square).mul_add(-square.polynomial(SIN_F64), 0.0 - rest.low);
        let leading = Pair::sum(r.like(1.0), square * -0.5);
        let cos = (square * square).mul_add(square.polynomial(&COS_F64[1..]), (-r).mul_add(rest.low, leading.low));
        (sin, leading.high + cos)
    };
    cos.if_else(is_odd(quadrant), sin).times_sign_of(quadrant << (i64::from(r.prim().bits()) - 2))
}

pub fn sin(x: Term<'_>) -> Term<'_> {
    let Reduced { quadrant, rest } = reduce(x);
    sin_in_quadrant(quadrant, rest)
}

pub fn cos(x: Term<'_>) -> Term<'_> {
    let Reduced { quadrant, rest } = reduce(x);
    sin_in_quadrant(quadrant + 1, rest)
}

/// `r / (r cot r)`, or in odd quadrants its negated reciprocal.
pub fn tan(x: Term<'_>) -> Term<'_> {
    let Reduced { quadrant, rest } = reduce(x);
    let (r, square, is_odd) = (rest.high, rest.high * rest.high, is_odd(quadrant));
    if x.prim() == Prim::F32 {
        let r_cot = square.mul_add(square.polynomial(COT_F32), 1.0);
        return r.unless(is_odd, -r_cot) / r_cot.unless(is_odd, r);
    }
    let r_cot = Pair::sum(r.like(1.0), square * square.polynomial(COT_F64)).plus_low(r * rest.low * (-2.0 / 3.0));
    let quotient = (rest.unless(is_odd, r_cot) / r_cot.unless(is_odd, rest)).rounded();
    quotient.unless(is_odd, -quotient).unless(x.eq(0.0), x)
}

/// `count × π/2 + factor × angle`, where both numbers are powers of two or zero.
fn past_quadrants<'b>(count: Term<'b>, factor: Term<'b>, angle: Pair<'b>) -> Term<'b> {
    let [high, low] = count.by_width([1.5707963705062866, -4.371139000186241e-8], HALF_PI);
    factor.mul_add(angle.high, count * high) + factor.mul_add(angle.low, count * low)
}

/// `x + x³ P(x²)`, with its first term kept apart.
fn odd_series<'b>(x: Term<'b>, square: Term<'b>, coefficients: &[f64]) -> Pair<'b> {
    Pair { high: x, low: x * square * square.polynomial(coefficients) }
}

/// Whether `|x| > 1/2`; and `acos |x| / 2` if so, or else `asin |x|`.
fn reduced_asin(x: Term<'_>) -> (Term<'_>, Pair<'_>) {
    let is_large = x.abs().gt(0.5);
    let square = (x * x).unless(is_large, x.abs().mul_add(-0.5, 0.5));
    (is_large, odd_series(x.abs().unless(is_large, square.sqrt()), square, x.by_width(ASIN_F32, ASIN_F64)))
}

pub fn asin(x: Term<'_>) -> Term<'_> {
    let (is_large, angle) = reduced_asin(x);
    angle.rounded().unless(is_large, past_quadrants(x.like(1.0), x.like(-2.0), angle)).times_sign_of(x)
}

pub fn acos(x: Term<'_>) -> Term<'_> {
    let (is_large, angle) = reduced_asin(x);
    let count = x.like(1.0).unless(is_large, x.like(0.0).unless(x.lt(0.0), 2.0));
    past_quadrants(count, x.like(-1.0).unless(is_large, 2.0).times_sign_of(x), angle)
}

pub fn atan(x: Term<'_>) -> Term<'_> {
    let is_steep = x.abs().gt(1.0);
    let angle = angle_of_slope(x.abs().unless(is_steep, 1.0 / x.abs()));
    angle.rounded().unless(is_steep, past_quadrants(x.like(1.0), x.like(-1.0), angle)).times_sign_of(x)
}

pub fn atan2<'b>(y: Term<'b>, x: Term<'b>) -> Term<'b> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    let ratio = rise.unless(is_steep, run) / run.unless(is_steep, rise);
    // Two zeros or two infinities have an angle, though no quotient.
    let ratio = ratio.unless(rise.eq(run), x.like(1.0).unless(run.eq(0.0), 0.0));
    let count = x.like(0.0).unless(x.to_bits().lt(0), 2.0).unless(is_steep, 1.0);
    let factor = x.like(1.0).unless(is_steep, -1.0).times_sign_of(x);
    past_quadrants(count, factor, angle_of_slope(ratio)).times_sign_of(y)
}

/// The arctangent of a ratio in 0..=1.
fn angle_of_slope(ratio: Term<'_>) -> Pair<'_> {
    odd_series(ratio, ratio * ratio, ratio.by_width(ATAN_F32, ATAN_F64))
}
