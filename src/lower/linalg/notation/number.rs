//! Numbers that are real or complex, and what real ones need beyond the formulas of `math`.

use super::Term;
use crate::kernel::{Binary, Operand, Prim};
use std::ops;

/// What an array or a variable holds.
pub trait Element<'b>: Copy {
    const MAY_BE_COMPLEX: bool;

    fn to_number(self) -> Number<'b>;
    fn from_number(number: Number<'b>) -> Self;
}

impl<'b> Element<'b> for Term<'b> {
    const MAY_BE_COMPLEX: bool = false;

    fn to_number(self) -> Number<'b> {
        self.into()
    }

    fn from_number(number: Number<'b>) -> Self {
        number.re
    }
}

impl<'b> Element<'b> for Number<'b> {
    const MAY_BE_COMPLEX: bool = true;

    fn to_number(self) -> Self {
        self
    }

    fn from_number(number: Self) -> Self {
        number
    }
}

/// With no imaginary part, it costs only real arithmetic.
#[derive(Clone, Copy)]
pub struct Number<'b> {
    pub re: Term<'b>,
    pub im: Option<Term<'b>>,
}

impl<'b> From<Term<'b>> for Number<'b> {
    fn from(re: Term<'b>) -> Self {
        Self { re, im: None }
    }
}

impl<'b> Number<'b> {
    pub fn map(self, mut image: impl FnMut(Term<'b>) -> Term<'b>) -> Self {
        Self { re: image(self.re), im: self.im.map(image) }
    }

    fn zip(self, other: Self, combine: impl Fn(Term<'b>, Term<'b>) -> Term<'b>) -> Self {
        Self { re: combine(self.re, other.re), im: self.im.or(other.im).map(|_| combine(self.imag(), other.imag())) }
    }

    pub fn imag(self) -> Term<'b> {
        self.im.unwrap_or_else(|| self.re.like(0.0))
    }

    /// A real number of this one's precision.
    pub fn like(self, value: f64) -> Self {
        self.re.like(value).into()
    }

    pub fn conj(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    pub fn unless(self, condition: Term<'b>, replacement: Self) -> Self {
        self.zip(replacement, |own, other| own.unless(condition, other))
    }

    /// Zero where `condition` does not hold.
    pub fn only_if(self, condition: Term<'b>) -> Self {
        self.map(|part| part.if_else(condition, 0))
    }

    pub fn is_zero(self) -> Term<'b> {
        self.im.map_or(self.re.eq(0.0), |im| self.re.eq(0.0) & im.eq(0.0))
    }

    /// The size by which LAPACK chooses pivots.
    pub fn taxicab_size(self) -> Term<'b> {
        self.im.map_or(self.re.abs(), |im| self.re.abs() + im.abs())
    }

    pub fn largest_part(self) -> Term<'b> {
        self.im.map_or(self.re.abs(), |im| self.re.abs().larger(im.abs()))
    }

    pub fn squared_size(self) -> Term<'b> {
        self.im.map_or(self.re * self.re, |im| im.mul_add(im, self.re * self.re))
    }

    /// `self × factor + addend`, fused where the machine can.
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        let re = self.re.mul_add(factor.re, addend.re);
        let re = self.im.zip(factor.im).map_or(re, |(own, other)| (-own).mul_add(other, re));
        let crossed = [self.im.map(|im| (im, factor.re)), factor.im.map(|im| (self.re, im))];
        let add = |sum: Option<Term<'b>>, (x, y): (Term<'b>, Term<'b>)| {
            Some(sum.map_or_else(|| x * y, |sum| x.mul_add(y, sum)))
        };
        Self { re, im: crossed.into_iter().flatten().fold(addend.im, add) }
    }

    /// `self - x × y`.
    pub fn less_product(self, x: Self, y: Self) -> Self {
        (-x).mul_add(y, self)
    }

    pub fn sum_of_lanes(self) -> Self {
        self.map(|part| part.combine_lanes(|x, y| x + y))
    }
}

impl ops::Add for Number<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, |x, y| x + y)
    }
}

impl ops::Sub for Number<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, |x, y| x - y)
    }
}

impl ops::Neg for Number<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl ops::Mul for Number<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let by_real = self * other.re;
        let Some(im) = other.im else { return by_real };
        let re = self.im.map_or(by_real.re, |own| (-own).mul_add(im, by_real.re));
        Self { re, im: Some(by_real.im.map_or_else(|| self.re * im, |sum| self.re.mul_add(im, sum))) }
    }
}

impl<'b> ops::Mul<Term<'b>> for Number<'b> {
    type Output = Self;

    fn mul(self, factor: Term<'b>) -> Self {
        self.map(|part| part * factor)
    }
}

/// Smith's division, which does not square the divisor.
impl ops::Div for Number<'_> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        let Some(im) = divisor.im else { return self / divisor.re };
        let is_steep = im.abs().gt(divisor.re.abs());
        let (large, small) = (divisor.re.unless(is_steep, im), im.unless(is_steep, divisor.re));
        let (ratio, one) = (small / large, large.like(1.0));
        let turn = Self { re: one.unless(is_steep, ratio), im: Some(-ratio.unless(is_steep, one)) };
        self * turn / small.mul_add(ratio, large)
    }
}

impl<'b> ops::Div<Term<'b>> for Number<'b> {
    type Output = Self;

    fn div(self, divisor: Term<'b>) -> Self {
        self.map(|part| part / divisor)
    }
}

impl Term<'_> {
    /// Of integers or floats. If either is NaN, it is `self`.
    pub fn larger(self, other: impl Operand) -> Self {
        self.unless(self.lt(other), other)
    }

    pub fn smaller(self, other: impl Operand) -> Self {
        self.unless(self.gt(other), other)
    }

    /// For a position that is not negative, as is the next.
    pub fn quotient(self, divisor: i64) -> Self {
        self.binary(Binary::UDiv, divisor)
    }

    pub fn modulo(self, divisor: i64) -> Self {
        self.binary(Binary::URem, divisor)
    }

    /// To a multiple of a power of two.
    pub fn rounded_down(self, multiple: i64) -> Self {
        self & -multiple
    }

    pub fn rounded_up(self, multiple: i64) -> Self {
        (self + (multiple - 1)).rounded_down(multiple)
    }

    /// The gap between 1 and the next number of this float's type.
    pub fn epsilon(self) -> f64 {
        self.by_width(f32::EPSILON.into(), f64::EPSILON)
    }

    /// The least normal number of this float's type.
    pub fn tiniest(self) -> f64 {
        self.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }

    /// The least number of this float's type whose rounding error is normal.
    pub fn negligible(self) -> f64 {
        self.tiniest() / self.epsilon()
    }

    /// Whether this sum is far from overflow, and lost nothing that matters to underflow.
    pub fn is_safe_sum_of_squares(self) -> Self {
        self.ge(self.negligible()) & self.le(1.0 / self.negligible())
    }

    /// The power of two at or below this magnitude, moved if need be so that it and its reciprocal are normal.
    pub fn power_of_two_below(self) -> Self {
        let normal = self.at_least(self.tiniest()).at_most(1.0 / self.tiniest());
        (normal.to_bits() & self.like(f64::INFINITY).to_bits()).to_float_bits()
    }

    pub fn to_double(self) -> Self {
        self.signed_to(Prim::F64)
    }

    /// The same value in so many lanes.
    pub fn spread(self, lanes: i64) -> Self {
        self.build(|b, value| b.splat(value, lanes as u32))
    }

    /// Combines all the lanes, which are a power of two, into a scalar.
    pub fn combine_lanes(self, combine: impl Fn(Self, Self) -> Self) -> Self {
        (0..self.lanes().ilog2()).rev().map(|bit| 1 << bit).fold(self, |rest, half| {
            let [low, high] = [0, half].map(|start| rest.build(|b, value| b.lane_range(value, start, half)));
            combine(low, high)
        })
    }
}
