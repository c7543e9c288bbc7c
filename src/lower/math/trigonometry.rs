//! The circular functions and their inverses, on f32.

use super::coefficients::*;
use super::exponential::Rounded;
use super::term::Term;
use crate::kernel::{Builder, Prim, Value};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

/// Arguments past this go to the library, which reduces them with as many digits of π as they need.
const LARGEST_REDUCED: f64 = (1 << 18) as f64;

/// π/2 as a sum of f32. All are positive, so that subtracting no multiple of them keeps the sign of zero.
const HALF_PI_SINGLES: [f64; 3] = [1.570796251296997, 7.549789415861596e-8, 5.390302529957765e-15];

/// π/2 as a sum of f64, of which the first is short enough for its multiples to be exact.
const HALF_PI_DOUBLES: [f64; 2] = [1.5707963267341256, 6.077100506506192e-11];

/// `x = n π/2 + r`: an integer with the low bits of `n`, and `r`.
fn reduce(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let n = Rounded::product(x, FRAC_2_PI, 0);
    let (prim, parts): (Prim, &[f64]) =
        if x.machine().instructions.has_fma { (Prim::F32, &HALF_PI_SINGLES) } else { (Prim::F64, &HALF_PI_DOUBLES) };
    let r = parts.iter().fold(x.signed_to(prim), |rest, part| n.number().signed_to(prim).mul_add(-part, rest));
    (n.low_bits(), r.signed_to(Prim::F32))
}

/// `sin(quadrant π/2 + r)`. The sine and cosine of one argument share all but the last steps.
fn sin_in_quadrant<'b>(quadrant: Term<'b>, r: Term<'b>) -> Term<'b> {
    let square = r * r;
    let [sin_over_r, cos] = [SIN_F32, COS_F32].map(|terms| square.mul_add(square.polynomial(terms), 1.0));
    cos.if_else((quadrant << 31).lt(0), r * sin_over_r).times_sign_of(quadrant << 30)
}

pub fn sin(x: Term<'_>) -> Term<'_> {
    let (quadrant, r) = reduce(x);
    unless_huge(sin_in_quadrant(quadrant, r), "sin", x)
}

pub fn cos(x: Term<'_>) -> Term<'_> {
    let (quadrant, r) = reduce(x);
    unless_huge(sin_in_quadrant(quadrant + 1, r), "cos", x)
}

pub fn tan(x: Term<'_>) -> Term<'_> {
    let (quadrant, r) = reduce(x);
    let square = r * r;
    let r_cot = square.mul_add(square.polynomial(COT_F32), 1.0);
    let is_odd = (quadrant << 31).lt(0);
    unless_huge(r.unless(is_odd, -r_cot) / r_cot.unless(is_odd, r), "tan", x)
}

/// `result`, but the library's `name(x)` in the lanes that are too large to reduce.
fn unless_huge<'b>(result: Term<'b>, name: &str, x: Term<'b>) -> Term<'b> {
    let is_huge = x.abs().gt(LARGEST_REDUCED).value();
    result.build(|b, result| {
        b.at_depth(b.outermost_depth([result]), |b| {
            let has_huge = b.any(is_huge);
            b.branch(has_huge, |b, holds| {
                if !holds {
                    return vec![result];
                }
                let exact = library_in_loop(b, name, x.value());
                vec![b.select(is_huge, exact, result)]
            })[0]
        })
    })
}

/// [`Builder::library`] with one call in the code: each trip takes the first lane off and puts its result last.
fn library_in_loop(b: &mut Builder, name: &str, x: Value) -> Value {
    let lanes = b.lanes(x);
    b.fold(i64::from(lanes), &[x], |b, _, queue| {
        let first = b.lane(queue[0], 0);
        let result = b.library(name, &[first]);
        vec![b.shuffle(queue[0], result, 1..=lanes)]
    })[0]
}

/// Whether `|x| > 1/2`; and `acos |x| / 2` if so, or else `asin |x|`.
fn reduced_asin(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let is_large = x.abs().gt(0.5);
    let square = (x * x).unless(is_large, x.abs().mul_add(-0.5, 0.5));
    let sine = x.abs().unless(is_large, square.sqrt());
    (is_large, (sine * square).mul_add(square.polynomial(ASIN_F32), sine))
}

pub fn asin(x: Term<'_>) -> Term<'_> {
    let (is_large, angle) = reduced_asin(x);
    angle.unless(is_large, angle.mul_add(-2.0, FRAC_PI_2)).times_sign_of(x)
}

pub fn acos(x: Term<'_>) -> Term<'_> {
    let (is_large, angle) = reduced_asin(x);
    let twice = angle + angle;
    (FRAC_PI_2 - angle.times_sign_of(x)).unless(is_large, twice.unless(x.lt(0.0), PI - twice))
}

pub fn atan(x: Term<'_>) -> Term<'_> {
    let is_steep = x.abs().gt(1.0);
    angle_of_slope(x.abs().unless(is_steep, 1.0 / x.abs()), is_steep).times_sign_of(x)
}

pub fn atan2<'b>(y: Term<'b>, x: Term<'b>) -> Term<'b> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    let ratio = rise.unless(is_steep, run) / run.unless(is_steep, rise);
    // Two zeros or two infinities have an angle, though no quotient.
    let ratio = ratio.unless(rise.eq(run), x.like(1.0).unless(run.eq(0.0), 0.0));
    let angle = angle_of_slope(ratio, is_steep);
    angle.unless(x.to_bits().lt(0), PI - angle).times_sign_of(y)
}

/// The arctangent of a ratio in 0..=1, or of its reciprocal where `is_steep`.
fn angle_of_slope<'b>(ratio: Term<'b>, is_steep: Term<'b>) -> Term<'b> {
    let angle = ratio.odd_polynomial(ATAN_F32);
    angle.unless(is_steep, FRAC_PI_2 - angle)
}
