//! Division and remainder by constants, folded as far as ranges allow.

use super::{Atom, Expr};
use crate::artifact::gcd;
use std::rc::Rc;

impl Expr {
    /// Rounds toward minus infinity. `divisor` is positive.
    pub fn floor_div(&self, divisor: i64) -> Self {
        let (whole, rest) = self.split_multiples(divisor);
        let quotient = rest.low().div_euclid(divisor);
        if quotient == rest.high().div_euclid(divisor) {
            return whole + quotient;
        }
        if let Some((factor, coarse, _)) = rest.split_below_factor(divisor) {
            return whole + coarse.floor_div(divisor / factor);
        }
        // (x / a + y) / b = (x + a y) / (a b)
        let inner_quotient = rest.terms().iter().find_map(|term| match term {
            (atom @ Atom::Div(dividend, inner), 1) => Some((atom, dividend, *inner)),
            _ => None,
        });
        if let Some((atom, dividend, inner)) = inner_quotient {
            let others = &rest - atom.clone();
            return whole + (others * inner + &**dividend).floor_div(inner * divisor);
        }
        whole + Atom::Div(Rc::new(rest), divisor)
    }

    /// The remainder of [`Self::floor_div`], in `0..modulus`.
    pub fn modulo(&self, modulus: i64) -> Self {
        let (_, rest) = self.split_multiples(modulus);
        let quotient = rest.low().div_euclid(modulus);
        if quotient == rest.high().div_euclid(modulus) {
            return rest - quotient * modulus;
        }
        if let Some((factor, coarse, fine)) = rest.split_below_factor(modulus) {
            return coarse.modulo(modulus / factor) * factor + fine;
        }
        Atom::Mod(Rc::new(rest), modulus).into()
    }

    /// `(whole, rest)` such that `self = whole × divisor + rest`.
    fn split_multiples(&self, divisor: i64) -> (Self, Self) {
        let (multiples, rest) = self.terms().iter().cloned().partition::<Vec<_>, _>(|term| term.1 % divisor == 0);
        let whole = multiples.into_iter().map(|(atom, coefficient)| (atom, coefficient / divisor)).collect();
        // Truncating keeps a small negative constant, and with it a range that starts at zero.
        let constant = self.constant_term();
        (Self::new(whole, constant / divisor), Self::new(rest, constant % divisor))
    }

    /// `(factor, coarse, fine)` such that `self = factor × coarse + fine`, where `factor` divides
    /// `divisor` and `fine` is in `0..factor`, so that it cannot carry.
    fn split_below_factor(&self, divisor: i64) -> Option<(i64, Self, Self)> {
        let mut factors: Vec<i64> = self.terms().iter().map(|term| gcd(term.1.abs(), divisor)).collect();
        factors.sort_unstable_by(|a, b| b.cmp(a));
        factors.into_iter().filter(|&factor| factor > 1).find_map(|factor| {
            let (coarse, fine) = self.split_multiples(factor);
            let carry = fine.low().div_euclid(factor);
            (carry == fine.high().div_euclid(factor)).then(|| (factor, coarse + carry, fine - carry * factor))
        })
    }

    /// Applies `m × (x / m) + x % m = x` wherever both digits are present, and `m × (x / m % n) + x % m = x % (m n)`.
    pub(super) fn with_digits_rejoined(self) -> Self {
        let rejoined = self
            .terms()
            .iter()
            .find_map(|term| self.joined_to_quotient(term).or_else(|| self.joined_to_remainder(term)));
        rejoined.unwrap_or(self)
    }

    fn joined_to_quotient(&self, (atom, coefficient): &(Atom, i64)) -> Option<Self> {
        let Atom::Mod(dividend, modulus) = atom else { return None };
        self.terms().iter().find(|(other, _)| matches!(other, Atom::Div(..)))?;
        let upper = dividend.floor_div(*modulus) * (coefficient * modulus);
        upper.terms().iter().all(|term| self.terms().contains(term)).then(|| {
            let others = self.terms().iter().filter(|term| term.0 != *atom && !upper.terms().contains(term));
            Self::new(others.cloned().collect(), self.constant_term() - upper.constant_term())
                + &**dividend * *coefficient
        })
    }

    fn joined_to_remainder(&self, term @ (atom, coefficient): &(Atom, i64)) -> Option<Self> {
        let Atom::Mod(_, modulus) = atom else { return None };
        self.terms().iter().find_map(|upper| {
            let (Atom::Mod(quotient, upper_modulus), weight) = upper else { return None };
            (coefficient.checked_mul(*modulus) == Some(*weight)).then_some(())?;
            let whole = &**quotient * *modulus + atom.clone();
            whole.terms().iter().all(|(other, _)| other != atom).then(|| {
                let others = self.terms().iter().filter(|&other| other != term && other != upper);
                Self::new(others.cloned().collect(), self.constant_term())
                    + whole.modulo(modulus * upper_modulus) * *coefficient
            })
        })
    }
}
