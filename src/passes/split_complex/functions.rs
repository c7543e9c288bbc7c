//! The elementary functions of a complex argument, on their principal branches.
//!
//! The sign of a zero picks the side of a branch cut, and infinities and NaNs give what C's annex G says. The square
//! root, the hyperbolic tangent and the inverse functions follow Kahan, "Branch cuts for complex elementary functions".

use super::arithmetic::Complex;
use crate::hlo::UnaryOp;
use crate::hlo::formula::Term;
use std::f64::consts::{FRAC_PI_2, LN_2, PI};

/// Past this, 1 is nothing beside an argument in f64, and up to it no square overflows f32.
const FAR: f64 = 1e17;

impl<'f> Complex<'f> {
    fn plus(self, real: f64) -> Self {
        Self::new(self.re + real, self.im)
    }

    pub fn sign(self) -> Self {
        let (larger, smaller, ratio_squared) = self.magnitudes();
        // The larger part is not divided, so that it may be infinite.
        let share =
            |part: Term<'f>| (part / larger).unless(part.abs().gt(smaller), part.filled(1.0).times_sign_of(part));
        self.map(|part| share(part) / (ratio_squared + 1.0).sqrt()).unless(larger.eq(0.0), 0.0, 0.0)
    }

    pub fn sqrt(self) -> Self {
        // Scaled towards 1 by an even power of two, so that the sum below stays in range.
        let (larger, ..) = self.magnitudes();
        let root_of_scale = larger.filled(0.5).unless(larger.lt(1.0), 2.0);
        let scaled = self.map(|part| part * (root_of_scale * root_of_scale));
        let major = ((scaled.re.abs() + scaled.abs()) * 0.5).sqrt() / root_of_scale;
        let minor = self.im / (major * 2.0);
        Self::new(major, minor)
            .unless(self.re.lt(0.0), minor.abs(), major.times_sign_of(self.im))
            .unless(larger.eq(0.0), 0.0, self.im)
            .unless(self.im.is_infinite(), f64::INFINITY, self.im)
    }

    pub fn rsqrt(self) -> Self {
        let root = self.sqrt();
        let radius = root.abs();
        let signed_zeros = self.conjugate().map(|part| part.filled(0.0).times_sign_of(part));
        (root.conjugate().map(|part| part / radius / radius)).or_where(self.is_infinite(), signed_zeros).unless(
            self.equals(0.0),
            f64::INFINITY,
            f64::NAN,
        )
    }

    pub fn cbrt(self) -> Self {
        let (larger, _, ratio_squared) = self.magnitudes();
        let radius = larger.unary(UnaryOp::Cbrt) * (ratio_squared + 1.0).sqrt().unary(UnaryOp::Cbrt);
        let angle = self.angle() / 3.0;
        Self::new(radius * angle.cos(), (radius * angle.sin()).unless(angle.eq(0.0), angle))
    }

    /// The exponential, given its magnitude and the square root of that. The root serves where the magnitude overflows,
    /// since a sine or cosine may bring a part back into range.
    fn exp_given(self, radius: Term<'f>, root: Term<'f>) -> Self {
        let scale = |factor: Term<'f>| (radius * factor).unless(radius.is_infinite(), root * factor * root);
        let exp = Self::new(scale(self.im.cos()), scale(self.im.sin()).unless(self.im.eq(0.0), self.im));
        exp.unless(self.re.is_infinite() & !self.im.is_finite(), radius, radius * 0.0)
    }

    pub fn exp(self) -> Self {
        self.exp_given(self.re.exp(), (self.re * 0.5).exp())
    }

    pub fn exp2(self) -> Self {
        self.map(|part| part * LN_2).exp_given(self.re.unary(UnaryOp::Exp2), (self.re * 0.5).unary(UnaryOp::Exp2))
    }

    /// `exp(self) + addend`, given `cos(im) + addend` in a form that does not cancel.
    fn exp_plus(self, addend: f64, on_unit_circle: Term<'f>) -> Self {
        let sum = self.exp().plus(addend);
        Self::new(sum.re.unless(self.re.abs().lt(1.0), self.re.expm1() * self.im.cos() + on_unit_circle), sum.im)
    }

    pub fn expm1(self) -> Self {
        let sine = (self.im * 0.5).sin();
        self.exp_plus(-1.0, sine * sine * -2.0)
    }

    pub fn logistic(self) -> Self {
        let cosine = (self.im * 0.5).cos();
        let logistic = self.filled(1.0) / (-self).exp_plus(1.0, cosine * cosine * 2.0);
        logistic.unless(!self.im.is_finite() & self.re.eq(f64::NEG_INFINITY), 0.0, 0.0)
    }

    /// The logarithm of the magnitude, which may itself overflow.
    fn log_abs(self) -> Term<'f> {
        let (larger, _, ratio_squared) = self.magnitudes();
        larger.log() + ratio_squared.log1p() * 0.5
    }

    /// The logarithm, given the squared magnitude less 1 in a form that is accurate near 0.
    fn log_given(self, excess: Term<'f>) -> Self {
        let (larger, ..) = self.magnitudes();
        Self::new(self.log_abs().unless(larger.gt(0.5) & larger.lt(2.0), excess.log1p() * 0.5), self.angle())
    }

    pub fn log(self) -> Self {
        let (larger, smaller, _) = self.magnitudes();
        self.log_given((larger - 1.0) * (larger + 1.0) + smaller * smaller)
    }

    pub fn log1p(self) -> Self {
        self.plus(1.0).log_given(self.re * (self.re + 2.0) + self.im * self.im)
    }

    pub fn pow(self, exponent: Self) -> Self {
        let (larger, _, ratio_squared) = self.magnitudes();
        let log = Self::new(self.log_abs(), self.angle());
        let mut product = exponent * log;
        product.im = product.im.unless(self.is_infinite() & exponent.im.eq(0.0), exponent.re * log.im);
        // A real power is more accurate than the exponential of a large logarithm, if neither factor leaves the range.
        let rest = exponent.re * (ratio_squared.log1p() * 0.5) - exponent.im * log.im;
        let radius_to = |share: f64, otherwise: Term<'f>| {
            let [first, second] = [larger.pow(exponent.re * share), (rest * share).exp()];
            otherwise.unless(first.min(second).gt(0.0) & first.max(second).is_finite(), first * second)
        };
        let root = radius_to(0.5, (product.re * 0.5).exp());
        let radius = radius_to(1.0, root * root);
        product.exp_given(radius, root).unless(self.equals(1.0) | exponent.equals(0.0), 1.0, 0.0)
    }

    /// `(first cos(im), second sin(im))`, for the hyperbolic sine and cosine of the real part in either order.
    fn hyperbolic(self, first: Term<'f>, second: Term<'f>) -> Self {
        let root = (self.re.abs() * 0.5).exp();
        let product = |hyperbolic: Term<'f>, circular: Term<'f>| {
            (hyperbolic * circular)
                .unless(hyperbolic.is_infinite(), (root * circular * 0.5 * root).times_sign_of(hyperbolic))
                .unless(hyperbolic.eq(0.0) & circular.is_nan(), hyperbolic)
        };
        Self::new(
            product(first, self.im.cos()).unless(self.re.is_infinite() & !self.im.is_finite(), first),
            product(second, self.im.sin()).unless(self.im.eq(0.0), self.im.times_sign_of(second)),
        )
    }

    pub fn sinh(self) -> Self {
        self.hyperbolic(self.re.sinh(), self.re.cosh())
    }

    pub fn cosh(self) -> Self {
        self.hyperbolic(self.re.cosh(), self.re.sinh())
    }

    pub fn tanh(self) -> Self {
        /// Past this the real part is 1 to f64's precision, and up to it no square overflows f32.
        const SATURATED: f64 = 22.0;
        let (sinh, cos) = (self.re.sinh(), self.im.cos());
        let (denominator, sin_cos) = (sinh * sinh + cos * cos, self.im.sin() * cos);
        let distance = self.re.abs();
        let limit = Self::new(distance.filled(1.0).times_sign_of(self.re), sin_cos * 4.0 * (distance * -2.0).exp());
        let tanh = Self::new(sinh * self.re.cosh() / denominator, sin_cos / denominator)
            .or_where(distance.gt(SATURATED) & self.im.is_finite(), limit)
            .unless(distance.is_infinite() & !self.im.is_finite(), limit.re, 0.0);
        Self::new(tanh.re.unless(self.re.eq(0.0), self.re), tanh.im.unless(self.im.eq(0.0), self.im))
    }

    /// The real parts of the inverse sine and cosine, and the sine's imaginary part, which the cosine has negated.
    fn inverse_sine_and_cosine(self) -> [Term<'f>; 3] {
        let (below, above) = ((-self).plus(1.0).sqrt(), self.plus(1.0).sqrt());
        let (is_far, height) = (self.magnitudes().0.gt(FAR), self.im.abs());
        let sine = self.re.atan2((below * above).re.unless(is_far, height));
        let cosine = (below.re.atan2(above.re) * 2.0).unless(is_far, height.atan2(self.re));
        let im = (below.conjugate() * above).im.unary(UnaryOp::Asinh).unless(is_far, self.log_abs() + LN_2);
        let on_axis = self.re.eq(0.0);
        [sine.unless(on_axis, self.re), cosine.unless(on_axis, FRAC_PI_2), im.abs().times_sign_of(self.im)]
    }

    pub fn asin(self) -> Self {
        let [re, _, im] = self.inverse_sine_and_cosine();
        Self::new(re, im)
    }

    pub fn acos(self) -> Self {
        let [_, re, im] = self.inverse_sine_and_cosine();
        Self::new(re, -im)
    }

    pub fn acosh(self) -> Self {
        let acos = self.acos();
        Self::new(acos.im.abs(), acos.re.times_sign_of(self.im))
    }

    pub fn atanh(self) -> Self {
        let (x, y) = (self.re.abs(), self.im);
        let to_pole = Self::new(1.0 - x, y).abs();
        let beside_pole = (Self::new(1.0 + x, y).abs().log() - to_pole.log()) * 0.5;
        let re = ((x / to_pole / to_pole * 4.0).log1p() * 0.25).unless(to_pole.lt(0.5), beside_pole);
        let im = (y * 2.0).atan2((1.0 - x) * (1.0 + x) - y * y) * 0.5;
        let im = im.unless(to_pole.gt(FAR) & !y.is_nan(), y.filled(FRAC_PI_2).times_sign_of(y));
        Self::new(re.unless(self.is_infinite() | x.eq(0.0), 0.0).times_sign_of(self.re), im)
    }

    pub fn atan(self) -> Self {
        self.times_i().atanh().over_i()
    }

    /// The angle of the point `(x, self)`, continued to complex coordinates: `-i log((x + iy) / sqrt(x² + y²))`.
    pub fn atan2(self, x: Self) -> Self {
        let scale = self.magnitudes().0.max(x.magnitudes().0).power_of_two_below();
        let [scaled_y, scaled_x] = [self, x].map(|z| z.map(|part| part / scale));
        let (sum, difference) = (scaled_x + scaled_y.times_i(), scaled_x - scaled_y.times_i());
        // The sign of a zero here is an accident of the product, so it counts as above the cut.
        let square = sum * difference;
        let angle = (sum / Self::new(square.re, square.im + 0.0).sqrt()).log().over_i();
        // Beside the x axis, the sum has lost the digits of y, and with them the side of the cut.
        let slope = self / x;
        let tilt = slope.atan();
        let half_turn = tilt.re.filled(PI).times_sign_of(tilt.re);
        angle.unless(slope.abs().lt(0.5), tilt.re.unless(angle.re.abs().gt(FRAC_PI_2), tilt.re - half_turn), tilt.im)
    }
}
