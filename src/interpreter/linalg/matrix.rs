//! A dense matrix of real or complex doubles.

use num_complex::{Complex64, ComplexFloat};
use std::ops::{Div, Index, IndexMut, Mul, Range, SubAssign};

/// Real matrices get real arithmetic, in which a division by zero or an infinity makes no NaN.
pub trait Number: ComplexFloat<Real = f64> + SubAssign + Mul<f64, Output = Self> + Div<f64, Output = Self> {
    const ZERO: Self;
    const ONE: Self;
    const IS_COMPLEX: bool;

    /// A real type drops the imaginary part.
    fn from_complex(value: Complex64) -> Self;

    /// Division that does not square the divisor, which could overflow.
    fn over(self, divisor: Self) -> Self;

    fn real(value: f64) -> Self {
        Self::from_complex(value.into())
    }

    fn to_complex(self) -> Complex64 {
        Complex64::new(self.re(), self.im())
    }

    /// The number of magnitude 1 in this one's direction; 1 for zero.
    fn phase(self) -> Self {
        if self == Self::ZERO { Self::ONE } else { self / self.abs() }
    }
}

impl Number for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const IS_COMPLEX: bool = false;

    fn from_complex(value: Complex64) -> Self {
        value.re
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Number for Complex64 {
    const ZERO: Self = Self::new(0.0, 0.0);
    const ONE: Self = Self::new(1.0, 0.0);
    const IS_COMPLEX: bool = true;

    fn from_complex(value: Complex64) -> Self {
        value
    }

    fn over(self, divisor: Self) -> Self {
        let scaled = divisor.conj() / divisor.re.abs().max(divisor.im.abs());
        self * scaled / (divisor * scaled).re
    }
}

#[derive(Clone, Debug)]
pub struct Matrix<T> {
    pub rows: usize,
    pub columns: usize,
    /// Row-major.
    pub elements: Vec<T>,
}

impl<T: Number> Matrix<T> {
    pub fn from_fn(rows: usize, columns: usize, mut element: impl FnMut(usize, usize) -> T) -> Self {
        Self { rows, columns, elements: (0..rows * columns).map(|at| element(at / columns, at % columns)).collect() }
    }

    pub fn identity(rows: usize, columns: usize) -> Self {
        Self::from_fn(rows, columns, |i, j| if i == j { T::ONE } else { T::ZERO })
    }

    pub fn map<U: Number>(&self, image: impl Fn(T) -> U) -> Matrix<U> {
        Matrix::from_fn(self.rows, self.columns, |i, j| image(self[(i, j)]))
    }

    pub fn transpose(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |i, j| self[(j, i)])
    }

    pub fn adjoint(&self) -> Self {
        self.transpose().map(T::conj)
    }

    /// The Hermitian matrix that has one of this one's triangles.
    pub fn hermitian(&self, lower: bool) -> Self {
        Self::from_fn(self.rows, self.rows, |i, j| match (i == j, (i > j) == lower) {
            (true, _) => T::real(self[(i, i)].re()),
            (false, true) => self[(i, j)],
            (false, false) => self[(j, i)].conj(),
        })
    }

    /// The power of two at or below the largest part of an element. `None` unless all are finite.
    pub fn magnitude(&self) -> Option<f64> {
        let largest = self.elements.iter().fold(f64::MIN_POSITIVE, |most, x| most.max(x.re().abs()).max(x.im().abs()));
        self.elements.iter().all(|x| x.is_finite()).then(|| libm::scalbn(1.0, libm::ilogb(largest)))
    }

    pub fn pick_columns(&self, picks: &[usize]) -> Self {
        Self::from_fn(self.rows, picks.len(), |i, j| self[(i, picks[j])])
    }

    pub fn swap_rows(&mut self, first: usize, second: usize) {
        for j in 0..self.columns {
            self.elements.swap(first * self.columns + j, second * self.columns + j);
        }
    }

    pub fn swap_columns(&mut self, first: usize, second: usize) {
        for i in 0..self.rows {
            self.elements.swap(i * self.columns + first, i * self.columns + second);
        }
    }

    pub fn scale_column(&mut self, column: usize, factor: T) {
        for i in 0..self.rows {
            self[(i, column)] = self[(i, column)] * factor;
        }
    }

    /// Subtracts `factor` times the row `source` from the row `target`, within `columns`.
    pub fn subtract_row(&mut self, target: usize, factor: T, source: usize, columns: Range<usize>) {
        for j in columns {
            let term = factor * self[(source, j)];
            self[(target, j)] -= term;
        }
    }

    /// The Euclidean norm of a column from `first_row` down, without overflow or underflow.
    pub fn column_norm(&self, column: usize, first_row: usize) -> f64 {
        (first_row..self.rows).fold(0.0, |norm, i| norm.hypot(self[(i, column)].abs()))
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.elements[row * self.columns + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.elements[row * self.columns + column]
    }
}
