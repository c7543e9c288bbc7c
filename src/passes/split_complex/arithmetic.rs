//! Arithmetic on complex arrays that are held as two real ones.

use crate::hlo::Direction;
use crate::hlo::formula::{Operand, Term};
use std::ops::{Add, Div, Mul, Neg, Sub};

#[derive(Clone, Copy)]
pub struct Complex<'f> {
    pub re: Term<'f>,
    pub im: Term<'f>,
}

impl<'f> Complex<'f> {
    pub fn new(re: Term<'f>, im: Term<'f>) -> Self {
        Self { re, im }
    }

    /// A real number everywhere, with this array's shape.
    pub fn filled(self, value: f64) -> Self {
        Self::new(self.re.filled(value), self.re.filled(0.0))
    }

    pub fn map(self, of_part: impl Fn(Term<'f>) -> Term<'f>) -> Self {
        Self::new(of_part(self.re), of_part(self.im))
    }

    pub fn conjugate(self) -> Self {
        Self::new(self.re, -self.im)
    }

    /// Exact, for infinities and signed zeros too.
    pub fn times_i(self) -> Self {
        Self::new(-self.im, self.re)
    }

    pub fn over_i(self) -> Self {
        Self::new(self.im, -self.re)
    }

    /// `re + im i` where `condition` holds, and this number elsewhere.
    pub fn unless(self, condition: Term<'f>, re: impl Operand<'f>, im: impl Operand<'f>) -> Self {
        Self::new(self.re.unless(condition, re), self.im.unless(condition, im))
    }

    pub fn or_where(self, condition: Term<'f>, other: Self) -> Self {
        self.unless(condition, other.re, other.im)
    }

    pub fn equals(self, real: f64) -> Term<'f> {
        self.re.eq(real) & self.im.eq(0.0)
    }

    pub fn is_finite(self) -> Term<'f> {
        self.re.is_finite() & self.im.is_finite()
    }

    pub fn is_infinite(self) -> Term<'f> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    /// Numbers are ordered by their real parts, then by their imaginary parts.
    pub fn compare(self, direction: Direction, other: Self) -> Term<'f> {
        let tied = self.re.eq(other.re);
        match direction {
            Direction::Eq => tied & self.im.eq(other.im),
            Direction::Ne => !self.compare(Direction::Eq, other),
            Direction::Lt => self.re.lt(other.re) | tied & self.im.lt(other.im),
            Direction::Le => self.re.lt(other.re) | tied & self.im.le(other.im),
            Direction::Gt => other.compare(Direction::Lt, self),
            Direction::Ge => other.compare(Direction::Le, self),
        }
    }

    pub fn max(self, other: Self) -> Self {
        other.or_where(self.compare(Direction::Ge, other), self)
    }

    pub fn min(self, other: Self) -> Self {
        other.or_where(self.compare(Direction::Le, other), self)
    }

    /// The larger and the smaller of the parts' magnitudes, and the square of their ratio, which is 1 if they are equal.
    /// An infinite part is the larger even beside a NaN.
    pub fn magnitudes(self) -> (Term<'f>, Term<'f>, Term<'f>) {
        let Self { re, im } = self.map(Term::abs);
        let (larger, smaller) = (re.max(im).unless(self.is_infinite(), f64::INFINITY), re.min(im));
        let ratio = larger.filled(1.0).unless(smaller.lt(larger), smaller / larger);
        (larger, smaller, ratio * ratio)
    }

    /// Overflows and underflows only where the result does.
    pub fn abs(self) -> Term<'f> {
        let (larger, _, ratio_squared) = self.magnitudes();
        larger * (ratio_squared + 1.0).sqrt()
    }

    pub fn angle(self) -> Term<'f> {
        self.im.atan2(self.re)
    }

    /// Each infinite part as 1 and each other as 0, with their signs.
    fn direction_of_infinity(self) -> Self {
        self.map(|part| part.is_infinite().convert(part.ty).times_sign_of(part))
    }
}

impl Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Term::neg)
    }
}

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.re + other.re, self.im + other.im)
    }
}

impl Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.re - other.re, self.im - other.im)
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}

impl Div for Complex<'_> {
    type Output = Self;

    /// Smith's method, which never squares the divisor, with C99's results for zeros and infinities.
    fn div(self, divisor: Self) -> Self {
        let [top_scale, bottom_scale] = [self, divisor].map(|z| z.re.abs().max(z.im.abs()).safe_scale());
        let (dividend, divisor) = (self.map(|part| part * top_scale), divisor.map(|part| part * bottom_scale));
        // Turning both by a right angle makes the divisor's real part its larger.
        let turn = divisor.re.abs().lt(divisor.im.abs());
        let [top, bottom] = [dividend, divisor].map(|z| z.or_where(turn, z.over_i()));
        let ratio = bottom.im / bottom.re;
        let scale = bottom.re + bottom.im * ratio;
        let quotient = Self::new(top.re + top.im * ratio, top.im - top.re * ratio)
            .map(|part| part / scale * (bottom_scale / top_scale));

        let by_zero = self.map(|part| (part * f64::INFINITY).times_sign_of(divisor.re));
        let of_infinity = (self.direction_of_infinity() * divisor.conjugate()).map(|part| part * f64::INFINITY);
        let by_infinity = (dividend * divisor.direction_of_infinity().conjugate()).map(|part| part * 0.0);
        let recovered = quotient
            .or_where(self.is_finite() & divisor.is_infinite(), by_infinity)
            .or_where(self.is_infinite() & divisor.is_finite(), of_infinity)
            .or_where(divisor.equals(0.0), by_zero);
        quotient.or_where(quotient.re.is_nan() & quotient.im.is_nan(), recovered)
    }
}
