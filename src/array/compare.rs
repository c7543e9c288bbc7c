//! Comparing an array with the one that was expected.

use super::{Array, Element, Scalar, row_major_strides};
use num_complex::Complex64;
use std::fmt;

/// An element passes when `|actual - expected| <= atol + rtol * |expected|`, as in `numpy.isclose`.
/// NaN matches only NaN, an infinity only itself, and neither tolerance applies to integers.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// `count` of the `total` elements fail, and the one at `index` is furthest outside its tolerance.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    count: usize,
    total: usize,
    index: Vec<i64>,
    actual: Element,
    expected: Element,
}

impl Tolerance {
    #[cfg(test)]
    pub fn mismatch(self, actual: &Array, expected: &Array) -> Option<Mismatch> {
        self.mismatch_allowing(0.0, actual, expected)
    }

    /// The arrays must have the same shape. Integers may differ by `slack`.
    pub fn mismatch_allowing(self, slack: f64, actual: &Array, expected: &Array) -> Option<Mismatch> {
        let shape = expected.shape();
        assert_eq!(actual.shape(), shape);
        let mut count = 0;
        let (position, _) = (actual.values().zip(expected.values()).enumerate())
            .filter_map(|(position, (actual, expected))| Some((position, self.excess(slack, actual, expected)?)))
            .inspect(|_| count += 1)
            .reduce(|worst, next| if next.1 > worst.1 { next } else { worst })?;
        let strides = row_major_strides(&shape.dims);
        Some(Mismatch {
            count,
            total: expected.element_count(),
            index: strides.iter().zip(&shape.dims).map(|(stride, size)| position as i64 / stride % size).collect(),
            actual: Element(shape.ty, actual.get(position)),
            expected: Element(shape.ty, expected.get(position)),
        })
    }

    /// By how much an element misses, if it does.
    fn excess(self, slack: f64, actual: Scalar, expected: Scalar) -> Option<f64> {
        if let (Some(actual), Some(expected)) = (actual.as_int(), expected.as_int()) {
            return Some(actual.abs_diff(expected) as f64 - slack).filter(|&excess| excess > 0.0);
        }
        let (actual, expected): (Complex64, Complex64) = (actual.to_complex(), expected.to_complex());
        if actual == expected || actual.is_nan() && expected.is_nan() {
            return None;
        }
        if !(actual.is_finite() && expected.is_finite()) {
            return Some(f64::INFINITY);
        }
        let excess = (actual - expected).norm() - (self.atol + self.rtol * expected.norm());
        (excess > 0.0).then_some(excess)
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, total, index, actual, expected } = self;
        write!(f, "{count} of {total} elements differ; the worst, at {index:?}, is {actual}, expected {expected}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{ArrayShape, ElementType};

    const TOLERANCE: Tolerance = Tolerance { rtol: 0.01, atol: 0.1 };

    fn floats(dims: &[i64], values: &[f64]) -> Array {
        Array::from_values(ArrayShape::new(ElementType::F32, dims), values.iter().copied().map(Scalar::Float))
    }

    #[test]
    fn the_worst_element_is_the_furthest_outside_its_tolerance() {
        let mismatch =
            TOLERANCE.mismatch(&floats(&[2, 2], &[1009.0, 1.5, 4.0, 0.05]), &floats(&[2, 2], &[1000.0, 1.0, 2.0, 0.0]));
        assert_eq!(mismatch.unwrap().to_string(), "2 of 4 elements differ; the worst, at [1, 0], is 4, expected 2");
    }

    #[test]
    fn special_values_match_only_themselves() {
        let values = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0];
        for (i, actual) in values.into_iter().enumerate() {
            for (j, expected) in values.into_iter().enumerate() {
                let mismatch = TOLERANCE.mismatch(&floats(&[], &[actual]), &floats(&[], &[expected]));
                assert_eq!(mismatch.is_none(), i == j, "{actual} against {expected}");
            }
        }
    }

    #[test]
    fn integers_must_be_equal() {
        let [actual, expected] =
            [1 << 62, (1 << 62) + 1].map(|value| Array::scalar(ElementType::S64, Scalar::Int(value)));
        assert!(TOLERANCE.mismatch(&actual, &expected).is_some());
    }
}
