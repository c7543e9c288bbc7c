//! QR and the Hessenberg and tridiagonal forms by Householder reflections, stored as LAPACK stores them.
//!
//! Q is the product of the reflectors I - tau v v^H. Vector k is 0 above row k and 1 in it; the rest of it lies
//! below the diagonal of column k. For the two forms, it starts one row lower.

use super::matrix::{Matrix, Number};
use std::ops::Range;

/// I - tau v v^H, on the rows or columns from `first`.
pub struct Reflector<T> {
    pub first: usize,
    pub v: Vec<T>,
    pub tau: T,
}

impl<T: Number> Reflector<T> {
    /// The reflector whose adjoint takes x to a real multiple of the first axis, and that multiple.
    pub fn onto_axis(first: usize, mut x: Vec<T>) -> (Self, T) {
        // A norm among the denormals would have too few digits to make a unitary reflector.
        let scale = if x.iter().all(|x| x.abs() < f64::MIN_POSITIVE / f64::EPSILON) { f64::MIN_POSITIVE } else { 1.0 };
        x.iter_mut().for_each(|x| *x = *x / scale);
        let head = std::mem::replace(&mut x[0], T::ONE);
        let tail_norm = x[1..].iter().fold(0.0, |norm: f64, x| norm.hypot(x.abs()));
        if tail_norm == 0.0 && head.im() == 0.0 {
            return (Self { first, v: x, tau: T::ZERO }, head * scale);
        }
        let beta = -head.abs().hypot(tail_norm).copysign(head.re());
        x[1..].iter_mut().for_each(|x| *x = x.over(head - T::real(beta)));
        (Self { first, v: x, tau: (T::real(beta) - head) / beta }, T::real(beta * scale))
    }

    /// Multiplies some columns of c by the adjoint from the left.
    pub fn mix_rows(&self, c: &mut Matrix<T>, columns: Range<usize>) {
        for j in columns.filter(|_| self.tau != T::ZERO) {
            let projection = self.tau.conj() * self.terms().fold(T::ZERO, |sum, (i, v)| sum + v.conj() * c[(i, j)]);
            self.terms().for_each(|(i, v)| c[(i, j)] -= v * projection);
        }
    }

    /// Multiplies c by the reflector from the right.
    pub fn mix_columns(&self, c: &mut Matrix<T>) {
        for i in (0..c.rows).filter(|_| self.tau != T::ZERO) {
            let projection = self.tau * self.terms().fold(T::ZERO, |sum, (j, v)| sum + c[(i, j)] * v);
            self.terms().for_each(|(j, v)| c[(i, j)] -= projection * v.conj());
        }
    }

    fn terms(&self) -> impl Iterator<Item = (usize, T)> {
        (self.first..).zip(self.v.iter().copied())
    }
}

/// Clears a column below row `first` and stores the vector there. The later columns are reflected too.
fn eliminate<T: Number>(a: &mut Matrix<T>, first: usize, column: usize) -> Reflector<T> {
    let (reflector, beta) = Reflector::onto_axis(first, (first..a.rows).map(|i| a[(i, column)]).collect());
    reflector.terms().for_each(|(i, v)| a[(i, column)] = if i == first { beta } else { v });
    reflector.mix_rows(a, column + 1..a.columns);
    reflector
}

/// Factors in place, and gives each tau.
pub fn qr<T: Number>(a: &mut Matrix<T>) -> Vec<T> {
    (0..a.rows.min(a.columns)).map(|k| eliminate(a, k, k).tau).collect()
}

/// `qr` that takes the `leading` columns first, and then always the longest. Also gives the order of the columns.
pub fn pivoted_qr<T: Number>(a: &mut Matrix<T>, leading: &[usize]) -> (Vec<T>, Vec<usize>) {
    let mut order: Vec<usize> = (0..a.columns).collect();
    leading.iter().enumerate().for_each(|(k, &column)| order.swap(k, column));
    *a = a.pick_columns(&order);
    let taus = (0..a.rows.min(a.columns)).map(|k| {
        if k >= leading.len() {
            let longer = |best, j| if a.column_norm(j, k) > a.column_norm(best, k) { j } else { best };
            let pivot = (k..a.columns).fold(k, longer);
            a.swap_columns(k, pivot);
            order.swap(k, pivot);
        }
        eliminate(a, k, k).tau
    });
    (taus.collect(), order)
}

/// Reduces in place to Q^H a Q, which is zero below its subdiagonal.
pub fn hessenberg<T: Number>(a: &mut Matrix<T>) -> Vec<Reflector<T>> {
    let reflectors = (1..a.rows).map(|first| {
        let reflector = eliminate(a, first, first - 1);
        reflector.mix_columns(a);
        reflector
    });
    reflectors.collect()
}

/// Reduces one triangle of a Hermitian matrix in place. Gives the diagonal, the off-diagonal and each tau.
/// The upper triangle is reduced from its last column backwards.
pub fn tridiagonal<T: Number>(a: &mut Matrix<T>, lower: bool) -> [Vec<T>; 3] {
    if !lower {
        a.elements.reverse();
        let mut vectors = tridiagonal(a, true);
        a.elements.reverse();
        vectors.iter_mut().for_each(|vector| vector.reverse());
        return vectors;
    }
    let (n, mut whole) = (a.rows, a.hermitian(true));
    let taus = hessenberg(&mut whole).iter().map(|reflector| reflector.tau).collect();
    let reduced = whole.hermitian(true);
    *a = Matrix::from_fn(n, n, |i, j| if i >= j { reduced[(i, j)] } else { a[(i, j)] });
    [(0..n).map(|i| a[(i, i)]).collect(), (1..n).map(|i| a[(i, i - 1)]).collect(), taus]
}

/// Q c, or Q^H c.
pub fn multiply_by_q<T: Number>(factors: &Matrix<T>, taus: &[T], adjoint: bool, mut c: Matrix<T>) -> Matrix<T> {
    for step in 0..taus.len() {
        let k = if adjoint { step } else { taus.len() - 1 - step };
        let v = (k..factors.rows).map(|i| if i == k { T::ONE } else { factors[(i, k)] }).collect();
        let (tau, columns) = (if adjoint { taus[k] } else { taus[k].conj() }, 0..c.columns);
        Reflector { first: k, v, tau }.mix_rows(&mut c, columns);
    }
    c
}

pub fn form_q<T: Number>(factors: &Matrix<T>, taus: &[T], columns: usize) -> Matrix<T> {
    multiply_by_q(factors, taus, false, Matrix::identity(factors.rows, columns))
}
