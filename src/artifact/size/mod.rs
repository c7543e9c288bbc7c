//! Sizes that depend on symbolic dimensions, such as `2*b*n + floordiv(n, 3)`.

mod notation;
mod range;
#[cfg(test)]
mod tests;
mod tighten;

pub use tighten::gcd;

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// An integer expression, kept as a polynomial so that equal sums and products compare equal. It is written as JAX
/// writes it. Arithmetic saturates, so a size that overflows is refused later as too large.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    /// The coefficient of each product, never 0. A product's factors are sorted; the empty one is the constant term.
    terms: BTreeMap<Vec<Factor>, i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Factor {
    Dimension(Arc<str>),
    Call(Function, Arc<[Size; 2]>),
}

/// Division rounds down, as Python's does. Dividing by 0 gives 0, with the remainder 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Function {
    FloorDiv,
    Mod,
    Min,
    Max,
}

impl Function {
    pub const ALL: [Self; 4] = [Self::FloorDiv, Self::Mod, Self::Min, Self::Max];

    pub fn name(self) -> &'static str {
        match self {
            Self::FloorDiv => "floordiv",
            Self::Mod => "mod",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    fn of(self, a: i64, b: i64) -> i64 {
        let remainder = a.checked_rem(b).unwrap_or(0);
        let rounds_down = remainder != 0 && (remainder < 0) != (b < 0);
        match self {
            Self::FloorDiv => a.checked_div(b).unwrap_or(0) - i64::from(rounds_down),
            Self::Mod => remainder + if rounds_down { b } else { 0 },
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self::from_terms([(Vec::new(), value)])
    }
}

impl From<Factor> for Size {
    fn from(factor: Factor) -> Self {
        Self::from_terms([(vec![factor], 1)])
    }
}

impl Size {
    fn from_terms(given: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Self {
        let mut terms = BTreeMap::new();
        for (product, coefficient) in given {
            let sum: &mut i64 = terms.entry(product).or_default();
            *sum = sum.saturating_add(coefficient);
        }
        terms.retain(|_, coefficient| *coefficient != 0);
        Self { terms }
    }

    pub fn dimension(name: &str) -> Self {
        Factor::Dimension(name.into()).into()
    }

    pub fn call(function: Function, a: Self, b: Self) -> Self {
        let quotient = || a.exact_quotient(&b);
        match (function, a.as_constant().zip(b.as_constant()), (&a - &b).as_constant()) {
            (_, Some((a, b)), _) => function.of(a, b).into(),
            (Function::Min | Function::Max, _, Some(excess)) => &b + &function.of(excess, 0).into(),
            (Function::FloorDiv, ..) if let Some(quotient) = quotient() => quotient,
            (Function::Mod, ..) if quotient().is_some() => 0.into(),
            _ => Factor::Call(function, Arc::new([a, b])).into(),
        }
    }

    /// The quotient by a single product, if that divides every term.
    pub fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        let (factors, &by) = divisor.terms.first_key_value().filter(|_| divisor.terms.len() == 1)?;
        let divide = |(product, &coefficient): (&Vec<Factor>, &i64)| {
            let mut rest = product.clone();
            for factor in factors {
                rest.remove(rest.iter().position(|other| other == factor)?);
            }
            (coefficient.checked_rem(by)? == 0).then(|| (rest, coefficient / by))
        };
        self.terms.iter().map(divide).collect::<Option<Vec<_>>>().map(Self::from_terms)
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.iter().try_fold(0, |_, (product, &coefficient)| product.is_empty().then_some(coefficient))
    }

    /// Each coefficient, with the factors that it multiplies. The constant term has none, and comes last.
    pub fn terms(&self) -> impl Iterator<Item = (i64, &[Factor])> {
        let (constant, others): (Vec<_>, Vec<_>) = self.terms.iter().partition(|(product, _)| product.is_empty());
        others.into_iter().chain(constant).map(|(product, &coefficient)| (coefficient, &product[..]))
    }

    /// The names of the dimensions that it depends on.
    pub fn dimensions(&self) -> BTreeSet<&str> {
        let names = self.terms.keys().flatten().flat_map(|factor| match factor {
            Factor::Dimension(name) => vec![&**name],
            Factor::Call(_, arguments) => arguments.iter().flat_map(Self::dimensions).collect(),
        });
        names.collect()
    }

    /// How many terms and factors it takes to write.
    pub fn length(&self) -> usize {
        let of_factor = |factor: &Factor| match factor {
            Factor::Dimension(_) => 1,
            Factor::Call(_, arguments) => 1 + arguments[0].length() + arguments[1].length(),
        };
        self.terms.len() + self.terms.keys().flatten().map(of_factor).sum::<usize>()
    }

    /// The same expression, with the dimensions replaced for which `size_for` has a size.
    pub fn substitute(&self, size_for: &dyn Fn(&str) -> Option<Self>) -> Self {
        let of_factor = |factor: &Factor| match factor {
            Factor::Dimension(name) => size_for(name).unwrap_or_else(|| factor.clone().into()),
            Factor::Call(function, of) => Self::call(*function, of[0].substitute(size_for), of[1].substitute(size_for)),
        };
        let products =
            self.terms.iter().map(|(product, &by)| product.iter().map(of_factor).fold(Self::from(by), Mul::mul));
        Self::from_terms(products.flat_map(|product| product.terms))
    }

    /// `value_of` gives the value of each dimension.
    pub fn evaluate(&self, value_of: &dyn Fn(&str) -> i64) -> i64 {
        let of_factor = |factor: &Factor| match factor {
            Factor::Dimension(name) => value_of(name),
            Factor::Call(function, arguments) => {
                function.of(arguments[0].evaluate(value_of), arguments[1].evaluate(value_of))
            }
        };
        let products =
            self.terms.iter().map(|(product, &by)| product.iter().map(of_factor).fold(by, i64::saturating_mul));
        products.fold(0, i64::saturating_add)
    }
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        Size::from_terms(self.terms.clone().into_iter().chain(other.terms.clone()))
    }
}

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * &Size::from(-1)
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self + &-other
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        Size::from_terms(self.terms.iter().flat_map(|(left, &a)| {
            other.terms.iter().map(move |(right, &b)| {
                let mut product = [&left[..], right].concat();
                product.sort();
                (product, a.saturating_mul(b))
            })
        }))
    }
}

/// The operators on owned values, and with a number on the right.
macro_rules! forward {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Into<Size>> $operator<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                (&self).$method(&other.into())
            }
        }
    )*};
}
forward!(Add add, Sub sub, Mul mul);

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}
