//! Gaussian elimination: LU, Cholesky, and triangular and tridiagonal solves.
//!
//! Each `usize` that comes back is LAPACK's `info`: the first bad pivot counting from 1, or 0.

use super::matrix::{Matrix, Number};
use crate::hlo::{MatrixTranspose, TriangularSolveSpec};

/// Factors in place. Gives the row swapped with each row, counting from 0.
pub fn lu<T: Number>(a: &mut Matrix<T>) -> (Vec<usize>, usize) {
    let mut pivots = Vec::new();
    for k in 0..a.rows.min(a.columns) {
        let size = |i: usize| a[(i, k)].l1_norm();
        let pivot = (k..a.rows).fold(k, |best, i| if size(i) > size(best) { i } else { best });
        pivots.push(pivot);
        a.swap_rows(k, pivot);
        for i in k + 1..a.rows {
            if a[(k, k)] != T::ZERO {
                a[(i, k)] = a[(i, k)].over(a[(k, k)]);
            }
            a.subtract_row(i, a[(i, k)], k, k + 1..a.columns);
        }
    }
    let info = (0..pivots.len()).position(|k| a[(k, k)] == T::ZERO).map_or(0, |k| k + 1);
    (pivots, info)
}

/// Replaces one triangle with its factor. As in OpenBLAS, a NaN spreads but is not reported.
pub fn cholesky<T: Number>(a: &mut Matrix<T>, lower: bool) -> usize {
    let at = |i, j| if lower { (i, j) } else { (j, i) };
    for j in 0..a.rows {
        for i in j..a.rows {
            let rest = (0..j).fold(a[at(i, j)], |rest, k| rest - a[at(i, k)] * a[at(j, k)].conj());
            if i > j {
                a[at(i, j)] = rest / a[(j, j)].re();
            } else if rest.re() <= 0.0 {
                a[(j, j)] = T::real(rest.re());
                return j + 1;
            } else {
                a[(j, j)] = T::real(rest.re().sqrt());
            }
        }
    }
    0
}

pub fn triangular_solve<T: Number>(spec: TriangularSolveSpec, a: &Matrix<T>, b: &Matrix<T>) -> Matrix<T> {
    let (a, lower) = match spec.transpose {
        MatrixTranspose::None => (a.clone(), spec.lower),
        MatrixTranspose::Transpose => (a.transpose(), !spec.lower),
        MatrixTranspose::Adjoint => (a.adjoint(), !spec.lower),
    };
    if spec.left_side {
        substitute(&a, lower, spec.unit_diagonal, b.clone())
    } else {
        substitute(&a.transpose(), !lower, spec.unit_diagonal, b.transpose()).transpose()
    }
}

/// Solves a x = b in place of b, reading one triangle of a.
fn substitute<T: Number>(a: &Matrix<T>, lower: bool, unit_diagonal: bool, mut x: Matrix<T>) -> Matrix<T> {
    let n = a.rows;
    for step in 0..n {
        let (i, solved) = if lower { (step, 0..step) } else { (n - 1 - step, n - step..n) };
        for k in solved {
            x.subtract_row(i, a[(i, k)], k, 0..x.columns);
        }
        if !unit_diagonal {
            for j in 0..x.columns {
                x[(i, j)] = x[(i, j)].over(a[(i, i)]);
            }
        }
    }
    x
}

/// Solves in place of `x` with partial pivoting. As in `gtsv`, `main` and `upper` become those diagonals of U,
/// and `lower[i + 1]` the element of row i that lies beyond them. Given the `precision` of the arrays' type, as its
/// epsilon and its least normal number, it perturbs the pivots that are too small to divide by.
pub fn tridiagonal_solve<T: Number>(
    lower: &mut [T],
    main: &mut [T],
    upper: &mut [T],
    x: &mut Matrix<T>,
    precision: Option<(f64, f64)>,
) -> usize {
    let n = main.len();
    for i in 0..n.saturating_sub(1) {
        let has_third_column = i + 2 < n;
        let mut top = [main[i], upper[i], T::ZERO];
        let mut bottom = [lower[i + 1], main[i + 1], if has_third_column { upper[i + 1] } else { T::ZERO }];
        if top[0].l1_norm() < bottom[0].l1_norm() {
            std::mem::swap(&mut top, &mut bottom);
            x.swap_rows(i, i + 1);
        }
        let factor = if precision.is_some() && top[0] == T::ZERO { T::ZERO } else { bottom[0].over(top[0]) };
        (main[i], upper[i], main[i + 1]) = (top[0], top[1], bottom[1] - factor * top[1]);
        if has_third_column {
            (lower[i + 1], upper[i + 1]) = (top[2], bottom[2] - factor * top[2]);
        }
        x.subtract_row(i + 1, factor, i, 0..x.columns);
    }
    let inner = n.saturating_sub(1);
    let factors = main.iter().chain(&upper[..inner]).chain(lower[..inner].iter().skip(1));
    let largest = factors.map(|element| element.abs()).fold(0.0, f64::max);
    for i in (0..n).rev() {
        if i + 1 < n {
            x.subtract_row(i, upper[i], i + 1, 0..x.columns);
        }
        if i + 2 < n {
            x.subtract_row(i, lower[i + 1], i + 2, 0..x.columns);
        }
        if let Some((epsilon, tiniest)) = precision {
            let least = ((0..x.columns).map(|j| x[(i, j)].abs()).fold(1.0, f64::max) * tiniest).min(1.0);
            if main[i].abs() < least {
                main[i] = T::real((largest * epsilon).max(least).copysign(main[i].re()));
            }
        }
        for j in 0..x.columns {
            x[(i, j)] = x[(i, j)].over(main[i]);
        }
    }
    main.iter().position(|&pivot| pivot == T::ZERO).map_or(0, |i| i + 1)
}
