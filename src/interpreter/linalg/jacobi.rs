//! Eigenvalues and singular values by cyclic Jacobi rotations.
//!
//! Each routine gives `None` if the rotations do not converge, or the matrix is not finite.

use super::householder::{form_q, qr};
use super::matrix::{Matrix, Number};

const MOST_SWEEPS: usize = 100;

/// Eigenvectors as columns, and ascending eigenvalues, from one triangle of a Hermitian matrix.
pub fn eigh<T: Number>(triangle: &Matrix<T>, lower: bool) -> Option<(Matrix<T>, Vec<f64>)> {
    let n = triangle.rows;
    let (mut a, scale) = normalized(&triangle.hermitian(lower))?;
    let mut vectors = Matrix::identity(n, n);
    sweep_until_settled(n, |p, q| {
        let (first, second, coupling) = (a[(p, p)].re(), a[(q, q)].re(), a[(p, q)]);
        let Some(rotation) = Rotation::decoupling(first, second, coupling, f64::EPSILON) else { return false };
        rotation.mix_columns(&mut vectors, p, q);
        rotation.mix_columns(&mut a, p, q);
        for j in 0..n {
            (a[(p, j)], a[(q, j)]) = (a[(j, p)].conj(), a[(j, q)].conj());
        }
        (a[(p, p)], a[(q, q)]) = (T::real(first - rotation.shift), T::real(second + rotation.shift));
        (a[(p, q)], a[(q, p)]) = (T::ZERO, T::ZERO);
        true
    })?;
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| a[(i, i)].re().total_cmp(&a[(j, j)].re()));
    let mut vectors = vectors.pick_columns(&order);
    for j in 0..n {
        vectors.scale_column(j, vectors[(0, j)].phase().conj());
    }
    Some((vectors, order.iter().map(|&i| a[(i, i)].re() * scale).collect()))
}

/// U, descending singular values, and V. With `full`, both matrices are square.
pub fn svd<T: Number>(a: &Matrix<T>, full: bool) -> Option<(Matrix<T>, Vec<f64>, Matrix<T>)> {
    let (mut u, values, mut v) = if a.rows >= a.columns {
        tall_svd(a, full)?
    } else {
        tall_svd(&a.adjoint(), full).map(|(u, s, v)| (v, s, u))?
    };
    for j in 0..values.len() {
        let factor = v[(0, j)].phase().conj();
        u.scale_column(j, factor);
        v.scale_column(j, factor);
    }
    Some((u, values, v))
}

/// Rotates the columns of A until they are orthogonal: A V = U S.
fn tall_svd<T: Number>(a: &Matrix<T>, full: bool) -> Option<(Matrix<T>, Vec<f64>, Matrix<T>)> {
    let (m, n) = (a.rows, a.columns);
    let (mut a, scale) = normalized(a)?;
    let mut v = Matrix::identity(n, n);
    let tolerance = f64::EPSILON * (m as f64).sqrt().max(2.0);
    sweep_until_settled(n, |p, q| {
        let inner = |x, y| (0..m).fold(T::ZERO, |sum, i| sum + a[(i, x)].conj() * a[(i, y)]);
        let (first, second) = (inner(p, p).re(), inner(q, q).re());
        // What rounding leaves of a dependent column may never become orthogonal, only smaller.
        if first.min(second) < f64::EPSILON.powi(4) {
            return false;
        }
        let Some(rotation) = Rotation::decoupling(first, second, inner(p, q), tolerance) else { return false };
        rotation.mix_columns(&mut a, p, q);
        rotation.mix_columns(&mut v, p, q);
        true
    })?;
    let norms: Vec<f64> = (0..n).map(|j| a.column_norm(j, 0)).collect();
    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| norms[j].total_cmp(&norms[i]));
    // QR normalises the columns, and finds directions for those that are zero or missing.
    let mut factors = a.pick_columns(&order);
    let taus = qr(&mut factors);
    let mut u = form_q(&factors, &taus, if full { m } else { n });
    for j in 0..n {
        u.scale_column(j, factors[(j, j)].phase());
    }
    Some((u, order.iter().map(|&j| norms[j] * scale).collect(), v.pick_columns(&order)))
}

/// The matrix divided by a power of two near its largest element, and that power.
fn normalized<T: Number>(a: &Matrix<T>) -> Option<(Matrix<T>, f64)> {
    a.magnitude().map(|scale| (a.map(|x| x / scale), scale))
}

/// Offers each pair to `rotate`, again and again until it declines them all.
fn sweep_until_settled(n: usize, mut rotate: impl FnMut(usize, usize) -> bool) -> Option<()> {
    let pairs = || (0..n).flat_map(|p| (p + 1..n).map(move |q| (p, q)));
    (0..MOST_SWEEPS).any(|_| pairs().filter(|&(p, q)| rotate(p, q)).count() == 0).then_some(())
}

struct Rotation<T> {
    cosine: f64,
    sine: T,
    /// What the first diagonal element loses, and the second gains.
    shift: f64,
}

impl<T: Number> Rotation<T> {
    /// The smaller rotation that makes a Hermitian 2x2 matrix diagonal, unless it is so within `tolerance`.
    fn decoupling(first: f64, second: f64, coupling: T, tolerance: f64) -> Option<Self> {
        let size = coupling.abs();
        if size <= (tolerance * first.abs().sqrt() * second.abs().sqrt()).max(f64::MIN_POSITIVE) {
            return None;
        }
        let half_gap = (second - first) / 2.0;
        let tangent = size / (half_gap + half_gap.hypot(size).copysign(half_gap));
        let cosine = 1.0 / tangent.hypot(1.0);
        Some(Self { cosine, sine: coupling.phase() * (tangent * cosine), shift: tangent * size })
    }

    fn mix_columns(&self, a: &mut Matrix<T>, p: usize, q: usize) {
        for i in 0..a.rows {
            let (x, y) = (a[(i, p)], a[(i, q)]);
            (a[(i, p)], a[(i, q)]) = (x * self.cosine - self.sine.conj() * y, self.sine * x + y * self.cosine);
        }
    }
}
