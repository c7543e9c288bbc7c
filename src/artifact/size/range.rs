//! The least and the greatest value of a size, for dimensions in ranges.

use super::{Factor, Function, Size};
use crate::artifact::Dimension;
use std::collections::BinaryHeap;
use std::rc::Rc;

/// After examining this many boxes, the search settles for a bound that may not be attained.
const BOX_LIMIT: usize = 1 << 14;

/// So many of the first boxes get their own form of the size, which is slow to find.
const TIGHTENED_BOXES: usize = 256;

/// The least and the most.
pub(super) type Interval = (i64, i64);

fn spanned(values: [i64; 4]) -> Interval {
    values.into_iter().fold((i64::MAX, i64::MIN), |(least, most), value| (least.min(value), most.max(value)))
}

fn at_corners(a: Interval, b: Interval, of: impl Fn(i64, i64) -> i64) -> Interval {
    spanned([of(a.0, b.0), of(a.0, b.1), of(a.1, b.0), of(a.1, b.1)])
}

fn magnitude((least, most): Interval) -> i64 {
    least.saturating_abs().max(most.saturating_abs())
}

impl Function {
    pub(super) fn interval(self, a: Interval, b: Interval) -> Interval {
        let may_divide_by_zero = b.0 <= 0 && 0 <= b.1;
        let quotient = at_corners(a, b, |a, b| Self::FloorDiv.of(a, b));
        match self {
            Self::FloorDiv if may_divide_by_zero && b.0 != b.1 => (-magnitude(a), magnitude(a)),
            Self::Mod if b.0 != b.1 || quotient.0 != quotient.1 => {
                (b.0.saturating_add(1).min(0), b.1.saturating_sub(1).max(0))
            }
            _ => at_corners(a, b, |a, b| self.of(a, b)),
        }
    }
}

impl Size {
    /// Holds every value, and is exact where each dimension has one size.
    pub(super) fn interval(&self, of_dimension: &dyn Fn(&str) -> Interval) -> Interval {
        let of_factor = |factor: &Factor| match factor {
            Factor::Dimension(name) => of_dimension(name),
            Factor::Call(function, of) => function.interval(of[0].interval(of_dimension), of[1].interval(of_dimension)),
        };
        let products = self.terms.iter().map(|(product, &coefficient)| {
            let factors = product.iter().map(of_factor);
            factors.fold((coefficient, coefficient), |a, b| at_corners(a, b, i64::saturating_mul))
        });
        products.fold((0, 0), |a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
    }

    /// The greatest value, by branch and bound. It is never too small. `dimensions` must have all that the size names.
    pub fn most(&self, dimensions: &[Dimension]) -> i64 {
        let used = self.dimensions();
        let dimensions: Vec<&Dimension> = dimensions.iter().filter(|given| used.contains(&*given.name)).collect();
        let position = |name: &str| dimensions.iter().position(|given| given.name == name).expect("a known dimension");
        let bounded = |size: &Rc<Size>, ranges: Vec<Interval>, tightens: bool| {
            let of_dimension = |name: &str| ranges[position(name)];
            let size = if tightens { Rc::new(size.tightened(&of_dimension)) } else { Rc::clone(size) };
            (size.interval(&of_dimension).1, ranges, size)
        };
        let whole = dimensions.iter().map(|given| (given.least, given.most)).collect();
        let mut boxes = BinaryHeap::from([bounded(&Rc::new(self.clone()), whole, true)]);
        for examined in 0.. {
            let (bound, ranges, size) = boxes.pop().expect("a box that holds the greatest value");
            let corners =
                [self.evaluate(&|name| ranges[position(name)].0), self.evaluate(&|name| ranges[position(name)].1)];
            let widest = (0..ranges.len()).max_by_key(|&at| ranges[at].1 - ranges[at].0);
            let Some(widest) = widest.filter(|_| !corners.contains(&bound) && examined < BOX_LIMIT) else {
                return bound;
            };
            let (least, most) = ranges[widest];
            for half in [(least, least.midpoint(most)), (least.midpoint(most) + 1, most)] {
                let mut ranges = ranges.clone();
                ranges[widest] = half;
                boxes.push(bounded(&size, ranges, examined < TIGHTENED_BOXES));
            }
        }
        unreachable!("the search has a limit")
    }

    /// As [`Self::most`]. It is never too large.
    pub fn least(&self, dimensions: &[Dimension]) -> i64 {
        (-self).most(dimensions).saturating_neg()
    }
}
