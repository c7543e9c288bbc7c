//! Complex arithmetic in f64. The sign of a zero picks the side of a branch cut, and infinities and NaNs give what
//! C's annex G says.

use crate::array::ElementType;
use crate::hlo::{BinaryOp, UnaryOp};
use libm::{atan2, cos, exp, expm1, hypot, log, log1p, sin};
use num_complex::{Complex64, c64};
use std::cmp::Ordering;
use std::f64::consts::{FRAC_PI_2, LN_2, PI};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const ONE: Complex64 = Complex64::ONE;
/// Past this, 1 is nothing beside an argument.
const FAR: f64 = 1e17;

/// A real result is given as the real part.
pub fn unary(op: UnaryOp, z: Complex64) -> Option<Complex64> {
    use UnaryOp::*;
    Some(match op {
        Abs => abs(z).into(),
        Acos => acos(z),
        Acosh => {
            let angle = acos(z);
            c64(angle.im.abs(), angle.re.copysign(z.im))
        }
        Asin => asin(z),
        Asinh => over_i(asin(times_i(z))),
        Atan => atan(z),
        Atanh => atanh(z),
        Cbrt if abs(z) > FAR => polar(2.0 * libm::cbrt(abs(z / 8.0)), arg(z) / 3.0),
        Cbrt => polar(libm::cbrt(abs(z)), arg(z) / 3.0),
        Cos => cosh(times_i(z)),
        Cosh => cosh(z),
        Exp => exponential(z),
        Exp2 => exponential_given(z * LN_2, libm::exp2(z.re), libm::exp2(z.re / 2.0)),
        Expm1 => exponential_plus(z, -1.0, -2.0 * sin(z.im / 2.0).powi(2)),
        Log => logarithm(z),
        Log1p => logarithm_of_one_plus(z),
        Log2 => logarithm(z) / LN_2,
        Logistic if z.re == -INF => Complex64::ZERO,
        Logistic => divide(ONE, exponential_plus(-z, 1.0, 2.0 * cos(z.im / 2.0).powi(2))),
        Rsqrt => rsqrt(z),
        Sign => sign(z),
        Sin => over_i(sinh(times_i(z))),
        Sinh => sinh(z),
        Sqrt => sqrt(z),
        Tan => over_i(tanh(times_i(z))),
        Tanh => tanh(z),
        Ceil | Clz | Erf | Floor | Imag | IsFinite | Negate | Not | Popcount | Real | RoundAwayFromZero
        | RoundToEven => return None,
    })
}

pub fn binary(op: BinaryOp, x: Complex64, y: Complex64, ty: ElementType) -> Option<Complex64> {
    use BinaryOp::*;
    Some(match op {
        Add => x + y,
        Atan2 => angle_of_point(y, x),
        Divide => divide(x, y),
        Maximum if compare(x, y).is_some_and(Ordering::is_ge) => x,
        Minimum if compare(x, y).is_some_and(Ordering::is_le) => x,
        Maximum | Minimum => y,
        Multiply => {
            let product = |a: f64, b: f64| within_range(a * b, ty);
            c64(product(x.re, y.re) - product(x.im, y.im), product(x.re, y.im) + product(x.im, y.re))
        }
        Power => power(x, y),
        Subtract => x - y,
        And | Complex | MulHigh | Or | Remainder | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | Xor => {
            return None;
        }
    })
}

/// By real part, then by imaginary part.
pub fn compare(x: Complex64, y: Complex64) -> Option<Ordering> {
    (x.re, x.im).partial_cmp(&(y.re, y.im))
}

/// An intermediate value overflows where it would in the parts of `ty`.
fn within_range(x: f64, ty: ElementType) -> f64 {
    if ty == ElementType::C64 && (x as f32).is_infinite() { INF.copysign(x) } else { x }
}

fn times_i(z: Complex64) -> Complex64 {
    c64(-z.im, z.re)
}

fn over_i(z: Complex64) -> Complex64 {
    c64(z.im, -z.re)
}

fn polar(length: f64, angle: f64) -> Complex64 {
    c64(length * cos(angle), if angle == 0.0 { angle } else { length * sin(angle) })
}

fn has_infinity(z: Complex64) -> bool {
    z.re.is_infinite() || z.im.is_infinite()
}

/// Each infinite part as 1 and each other as 0, with their signs.
fn direction_of_infinity(z: Complex64) -> Complex64 {
    let unit = |part: f64| f64::from(part.is_infinite()).copysign(part);
    c64(unit(z.re), unit(z.im))
}

fn abs(z: Complex64) -> f64 {
    if has_infinity(z) { INF } else { hypot(z.re, z.im) }
}

fn arg(z: Complex64) -> f64 {
    atan2(z.im, z.re)
}

/// The exponent of the larger part, or 0 if there is none to speak of.
fn exponent(z: Complex64) -> i32 {
    if z.is_finite() && z != Complex64::ZERO { libm::ilogb(z.re.abs().max(z.im.abs())) } else { 0 }
}

fn times_power_of_two(z: Complex64, exponent: i32) -> Complex64 {
    c64(libm::scalbn(z.re, exponent), libm::scalbn(z.im, exponent))
}

fn sign(z: Complex64) -> Complex64 {
    let scaled = times_power_of_two(z, -exponent(z));
    if z == Complex64::ZERO {
        Complex64::ZERO
    } else if has_infinity(z) && (z.re.is_finite() || z.im.is_finite()) {
        direction_of_infinity(z)
    } else {
        scaled / abs(scaled)
    }
}

/// Smith's method on numbers scaled to near 1, with the zeros and infinities that it loses put back.
pub fn divide(x: Complex64, y: Complex64) -> Complex64 {
    let shift = exponent(x) - exponent(y);
    let [x, y] = [x, y].map(|z| times_power_of_two(z, -exponent(z)));
    let quotient = if y.re.abs() < y.im.abs() {
        let ratio = y.re / y.im;
        c64(x.re * ratio + x.im, x.im * ratio - x.re) / (y.im + y.re * ratio)
    } else {
        let ratio = y.im / y.re;
        c64(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        times_power_of_two(quotient, shift)
    } else if y == Complex64::ZERO {
        x * INF.copysign(y.re)
    } else if has_infinity(x) && y.is_finite() {
        direction_of_infinity(x) * y.conj() * INF
    } else if x.is_finite() && has_infinity(y) {
        x * direction_of_infinity(y).conj() * 0.0
    } else {
        quotient
    }
}

/// `exp(z)`, given its length and the root of that, for a length that overflows although a part does not.
fn exponential_given(z: Complex64, length: f64, root: f64) -> Complex64 {
    if z.im == 0.0 {
        c64(length, z.im)
    } else if z.re.is_infinite() && !z.im.is_finite() {
        c64(length, length * 0.0)
    } else if length == INF {
        polar(root, z.im) * root
    } else {
        polar(length, z.im)
    }
}

fn exponential(z: Complex64) -> Complex64 {
    exponential_given(z, exp(z.re), exp(z.re / 2.0))
}

/// `exp(z) + addend`, given `cos(z.im) + addend` in a form that does not cancel.
fn exponential_plus(z: Complex64, addend: f64, on_unit_circle: f64) -> Complex64 {
    let plain = exponential(z);
    c64(if z.re.abs() < 1.0 { expm1(z.re) * cos(z.im) + on_unit_circle } else { plain.re + addend }, plain.im)
}

fn logarithm(z: Complex64) -> Complex64 {
    let (larger, smaller) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    let re = match abs(z) {
        0.5..2.0 => log1p((larger - 1.0) * (larger + 1.0) + smaller * smaller) / 2.0,
        FAR.. => log(abs(z / 2.0)) + LN_2,
        length => log(length),
    };
    c64(re, arg(z))
}

fn logarithm_of_one_plus(z: Complex64) -> Complex64 {
    if abs(z) < 0.5 {
        c64(log1p(z.re * (2.0 + z.re) + z.im * z.im) / 2.0, atan2(z.im, 1.0 + z.re))
    } else {
        logarithm(c64(1.0 + z.re, z.im))
    }
}

fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return c64(INF, z.im);
    }
    if z == Complex64::ZERO {
        return c64(0.0, z.im);
    }
    // Scaled, so that the sum neither overflows nor loses bits.
    let scale: f64 = if abs(z) < 1.0 { 2.0 } else { 0.5 };
    let scaled = z * (scale * scale);
    let greater = ((scaled.re.abs() + abs(scaled)) / 2.0).sqrt() / scale;
    let lesser = z.im / (2.0 * greater);
    if z.re >= 0.0 { c64(greater, lesser) } else { c64(lesser.abs(), greater.copysign(z.im)) }
}

fn rsqrt(z: Complex64) -> Complex64 {
    if z == Complex64::ZERO {
        c64(INF, NAN)
    } else if has_infinity(z) {
        c64(0f64.copysign(z.re), -0f64.copysign(z.im))
    } else {
        let root = sqrt(z);
        root.conj() / abs(root) / abs(root)
    }
}

fn power(x: Complex64, y: Complex64) -> Complex64 {
    if y == Complex64::ZERO || x == ONE {
        return ONE;
    }
    let log = logarithm(x);
    let product = if has_infinity(x) && y.im == 0.0 { log * y.re } else { log * y };
    // A real power is more accurate than the exponential of a large logarithm, if neither factor leaves the range.
    let (larger, smaller) = (x.re.abs().max(x.im.abs()), x.re.abs().min(x.im.abs()));
    let rest = y.re * log1p((smaller / larger).powi(2)) / 2.0 - y.im * log.im;
    let length_to = |share: f64| {
        let [first, second] = [libm::pow(larger, y.re * share), exp(rest * share)];
        (first.is_normal() && second.is_normal()).then_some(first * second)
    };
    let root = length_to(0.5).unwrap_or_else(|| exp(product.re / 2.0));
    exponential_given(product, length_to(1.0).unwrap_or(root * root), root)
}

/// `(first cos(z.im), second sin(z.im))`, for the hyperbolic sine and cosine of `z.re` in either order.
fn hyperbolic(z: Complex64, first: f64, second: f64) -> Complex64 {
    let root = exp(z.re.abs() / 2.0);
    let product = |hyperbolic: f64, circular: f64| match hyperbolic.abs() {
        0.0 if circular.is_nan() => hyperbolic,
        INF => root.copysign(hyperbolic) * circular / 2.0 * root,
        _ => hyperbolic * circular,
    };
    c64(
        if z.re.is_infinite() && !z.im.is_finite() { first } else { product(first, cos(z.im)) },
        if z.im == 0.0 { z.im * 1f64.copysign(second) } else { product(second, sin(z.im)) },
    )
}

fn sinh(z: Complex64) -> Complex64 {
    hyperbolic(z, libm::sinh(z.re), libm::cosh(z.re))
}

fn cosh(z: Complex64) -> Complex64 {
    hyperbolic(z, libm::cosh(z.re), libm::sinh(z.re))
}

fn tanh(z: Complex64) -> Complex64 {
    if z.re.is_infinite() && !z.im.is_finite() {
        return z.re.signum().into();
    }
    let (sinh, cosh) = (libm::sinh(z.re), libm::cosh(z.re));
    let denominator = sinh * sinh + cos(z.im) * cos(z.im);
    let re = if denominator == INF { z.re.signum() } else { sinh * cosh / denominator };
    c64(if z.re == 0.0 { z.re } else { re }, if z.im == 0.0 { z.im } else { sin(z.im) * cos(z.im) / denominator })
}

/// The roots of 1 - z and 1 + z, from which Kahan's formulas give the inverse sine and cosine without cancellation.
fn kahan_roots(z: Complex64) -> [Complex64; 2] {
    [c64(1.0 - z.re, -z.im), c64(1.0 + z.re, z.im)].map(sqrt)
}

fn asin(z: Complex64) -> Complex64 {
    let [minus, plus] = kahan_roots(z);
    let (run, im) = if abs(z) > FAR {
        (z.im.abs(), logarithm(z).re + LN_2)
    } else {
        ((minus * plus).re, libm::asinh((minus.conj() * plus).im))
    };
    c64(if z.re == 0.0 { z.re } else { atan2(z.re, run) }, im.copysign(z.im))
}

fn acos(z: Complex64) -> Complex64 {
    let [minus, plus] = kahan_roots(z);
    let re = if abs(z) > FAR { arg(z).abs() } else { 2.0 * atan2(minus.re, plus.re) };
    c64(if z.re == 0.0 { FRAC_PI_2 } else { re }, -asin(z).im)
}

fn atanh(z: Complex64) -> Complex64 {
    let (x, y) = (z.re.abs(), z.im);
    let to_pole = abs(c64(1.0 - x, y));
    let re = match to_pole {
        _ if x == 0.0 => 0.0,
        INF => 0.0,
        ..0.5 => (log(hypot(1.0 + x, y)) - log(to_pole)) / 2.0,
        _ => log1p(x / to_pole / to_pole * 4.0) / 4.0,
    };
    let is_right_angle = to_pole > FAR && !y.is_nan();
    let im = if is_right_angle { FRAC_PI_2.copysign(y) } else { atan2(2.0 * y, (1.0 - x) * (1.0 + x) - y * y) / 2.0 };
    c64(re.copysign(z.re), im)
}

fn atan(z: Complex64) -> Complex64 {
    over_i(atanh(times_i(z)))
}

/// `atan2(y, x)`, continued to complex coordinates: `-i log((x + iy) / sqrt(x² + y²))`.
fn angle_of_point(x: Complex64, y: Complex64) -> Complex64 {
    let slope = divide(y, x);
    let shift = exponent(c64(x.re.abs().max(x.im.abs()), y.re.abs().max(y.im.abs())));
    let [x, y] = [x, y].map(|z| times_power_of_two(z, -shift));
    // The sign of a zero here is an accident of the product, so it counts as above the cut.
    let square = (x + times_i(y)) * (x - times_i(y));
    let angle = over_i(logarithm(divide(x + times_i(y), sqrt(c64(square.re, square.im + 0.0)))));
    // Beside the x axis, the sum has lost the digits of y, and with them the side of the cut.
    let tilt = atan(slope);
    match (abs(slope) < 0.5, angle.re.abs() > FRAC_PI_2) {
        (true, true) => tilt - PI.copysign(tilt.re),
        (true, false) => tilt,
        (false, _) => angle,
    }
}
