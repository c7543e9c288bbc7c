//! Numbers with about twice a float's precision, as the sum of two floats: Dekker's double-length arithmetic.

use super::term::Term;
use crate::kernel::Operand;
use std::ops;

/// `high + low`, where `low` is far the smaller.
#[derive(Clone, Copy)]
pub struct Pair<'b> {
    pub high: Term<'b>,
    pub low: Term<'b>,
}

impl<'b> Pair<'b> {
    /// Exact if `coarse` is a multiple of the last place of `fine`, as it is if it is the larger.
    pub fn sum(coarse: Term<'b>, fine: Term<'b>) -> Self {
        let high = coarse + fine;
        Self { high, low: (coarse - high) + fine }
    }

    /// Exact with FMA, and without it to within the last place of `low`.
    pub fn product(x: Term<'b>, y: Term<'b>) -> Self {
        let high = x * y;
        if x.machine().instructions.has_fma {
            return Self { high, low: x.mul_add(y, -high) };
        }
        let [x, y] = [x, y].map(Self::halves);
        Self { high, low: x.high * y.high - high + x.high * y.low + x.low * y.high + x.low * y.low }
    }

    /// Each part has half of the digits. Masking, unlike Veltkamp's product, cannot overflow.
    fn halves(x: Term<'b>) -> Self {
        let high = (x.to_bits() & (-1 << (x.format().mantissa_bits / 2 + 1))).to_float_bits();
        Self { high, low: x - high }
    }

    /// A constant with the type of `like`.
    pub fn constant(like: Term<'b>, [high, low]: [f64; 2]) -> Self {
        Self { high: like.like(high), low: like.like(low) }
    }

    /// Adds a term that is as small as `low`.
    pub fn plus_low(self, small: impl Operand) -> Self {
        Self { low: self.low + small, ..self }
    }

    /// Adds a term for which [`Self::sum`] is exact.
    pub fn plus(self, fine: Term<'b>) -> Self {
        Self::sum(self.high, fine).plus_low(self.low)
    }

    pub fn times(self, factor: Term<'b>) -> Self {
        let Self { high, low } = Self::product(self.high, factor);
        Self { high, low: self.low.mul_add(factor, low) }
    }

    pub fn unless(self, condition: Term<'b>, other: Self) -> Self {
        Self { high: self.high.unless(condition, other.high), low: self.low.unless(condition, other.low) }
    }

    pub fn rounded(self) -> Term<'b> {
        self.high + self.low
    }
}

impl<'b> From<Term<'b>> for Pair<'b> {
    /// Adding -0 changes nothing, so LLVM drops it.
    fn from(high: Term<'b>) -> Self {
        Self { high, low: high.like(-0.0) }
    }
}

/// For a left side that is the coarser, as in [`Pair::sum`].
impl ops::Add for Pair<'_> {
    type Output = Self;

    fn add(self, fine: Self) -> Self {
        self.plus_low(fine.low).plus(fine.high)
    }
}

impl ops::Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Self { high, low } = self.times(other.high);
        Self { high, low: self.high.mul_add(other.low, low) }
    }
}

impl ops::Div for Pair<'_> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        let reciprocal = 1.0 / divisor.high;
        let high = self.high * reciprocal;
        let back = divisor.times(high);
        Self { high, low: ((self.high - back.high) + (self.low - back.low)) * reciprocal }
    }
}
