//! Rewrites a size so that interval arithmetic bounds it closely.
//!
//! Intervals forget that two terms move together: for n in 1..1000 they put `n - 2*floordiv(n, 2)` in -999..1000.
//! As `mod(n, 2)` it is plainly in 0..1.

use super::range::Interval;
use super::{Factor, Function, Size};

/// A fraction with a longer numerator or a greater denominator is given up.
const MOST_LENGTH: usize = 400;
const MOST_DENOMINATOR: i64 = 1 << 24;

type Ranges<'r> = &'r dyn Fn(&str) -> Interval;

impl Size {
    /// Has the same value wherever the dimensions are in `ranges`.
    pub(super) fn tightened(&self, ranges: Ranges) -> Self {
        if self.terms.keys().flatten().all(|factor| matches!(factor, Factor::Dimension(_))) {
            return self.clone();
        }
        let of_factor = |factor: &Factor| match factor {
            Factor::Dimension(_) => factor.clone().into(),
            Factor::Call(function, of) => decided(*function, of[0].tightened(ranges), of[1].tightened(ranges), ranges),
        };
        let of_term =
            |(by, product): (i64, &[Factor])| product.iter().map(of_factor).fold(by.into(), |a: Self, b| a * b);
        self.terms().map(of_term).fold(Self::default(), |sum, term| sum + term).cancelled(ranges)
    }

    /// Itself, or its form with remainders if that has a narrower interval.
    fn cancelled(self, ranges: Ranges) -> Self {
        let width = |size: &Self| {
            let (least, most) = size.interval(ranges);
            most.saturating_sub(least)
        };
        // What has saturated is no longer a bound once it is divided.
        let is_sound = |(numerator, _): &(Self, i64)| {
            let (least, most) = numerator.interval(ranges);
            least > i64::MIN / 2 && most < i64::MAX / 2
        };
        let other = self
            .with_remainders()
            .filter(is_sound)
            .map(|(numerator, denominator)| Self::call(Function::FloorDiv, numerator, denominator.into()));
        other.filter(|other| width(other) < width(&self)).unwrap_or(self)
    }

    /// As an exact fraction, in which each `floordiv(a, c)` by a number is `(a - mod(a, c)) / c`.
    fn with_remainders(&self) -> Option<(Self, i64)> {
        let checked = |numerator: Self, denominator: Option<i64>| {
            let is_small = |&(by, _): &(i64, _)| i32::try_from(by).is_ok();
            let fits = numerator.length() <= MOST_LENGTH && numerator.terms().all(|term| is_small(&term));
            Some((numerator, denominator.filter(|&it| fits && it <= MOST_DENOMINATOR)?))
        };
        let mut sum = (Self::default(), 1);
        for (by, product) in self.terms() {
            let mut term = checked(by.into(), Some(1))?;
            for factor in product {
                let (numerator, denominator) = match factor {
                    Factor::Call(Function::FloorDiv, of)
                        if let Some(divisor @ 1..=MOST_DENOMINATOR) = of[1].as_constant() =>
                    {
                        let (dividend, denominator) = of[0].with_remainders()?;
                        checked(dividend - of[0].modulo(divisor) * denominator, denominator.checked_mul(divisor))?
                    }
                    _ => (factor.clone().into(), 1),
                };
                term = checked(term.0 * numerator, term.1.checked_mul(denominator))?;
            }
            let common = sum.1 / gcd(sum.1, term.1) * term.1;
            sum = checked(sum.0 * (common / sum.1) + term.0 * (common / term.1), Some(common))?;
        }
        Some(sum)
    }

    /// With its coefficients reduced, so that equal remainders are more often written alike.
    fn modulo(&self, divisor: i64) -> Self {
        let reduced =
            Self::from_terms(self.terms.iter().map(|(product, by)| (product.clone(), by.rem_euclid(divisor))));
        Self::call(Function::Mod, reduced, divisor.into())
    }
}

/// The greatest common divisor, which is never negative.
pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// The call, or what it comes to if `ranges` decide which is the greater, or what the quotient is.
fn decided(function: Function, a: Size, b: Size, ranges: Ranges) -> Size {
    if matches!(function, Function::Min | Function::Max) {
        let (least, most) = (&a - &b).cancelled(ranges).interval(ranges);
        return match (least >= 0, most <= 0, function == Function::Max) {
            (true, _, true) | (_, true, false) => a,
            (true, _, false) | (_, true, true) => b,
            _ => Size::call(function, a, b),
        };
    }
    let divisor = b.interval(ranges);
    let (least, most) = Function::FloorDiv.interval(a.interval(ranges), divisor);
    match (function, b.as_constant()) {
        (Function::FloorDiv, _) if least == most => least.into(),
        (Function::Mod, _) if least == most && (divisor.0 > 0 || divisor.1 < 0) => a - b * least,
        (Function::Mod, Some(divisor @ 1..)) => a.modulo(divisor),
        _ => Size::call(function, a, b),
    }
}
