//! The eigenvalues and eigenvectors of a general matrix, from its Schur form.

use super::balance::{Balancing, balance};
use super::matrix::{Matrix, Number};
use super::schur::{NEGLIGIBLE, Schur};
use crate::hlo::linalg::EigResults;
use num_complex::Complex64;

/// The results of `Routine::Schur`.
pub fn gees<T: Number>(a: &Matrix<T>, vectors: bool) -> Vec<Vec<Complex64>> {
    let form = Decomposition::of(a, false);
    let t = form.t.map(|x| x * form.scale).elements;
    let z = if vectors { form.unbalanced(&form.z, 1).elements } else { Vec::new() };
    [vec![t, z], lapack_values::<T>(form.eigenvalues()), vec![Vec::new(), vec![form.info.into()]]].concat()
}

/// The results of `Routine::Eig`.
pub fn geev<T: Number>(a: &Matrix<T>, left: bool, right: bool, results: EigResults) -> Vec<Vec<Complex64>> {
    let form = Decomposition::of(a, true);
    let values = form.eigenvalues();
    let vectors = [(left, true), (right, false)].map(|(wanted, left)| {
        let Some(v) = wanted.then(|| form.eigenvectors(left, T::IS_COMPLEX)) else { return Vec::new() };
        if T::IS_COMPLEX || results == EigResults::ComplexVectors {
            return v.elements;
        }
        let packed = |i, j: usize| if values[j].im < 0.0 { -v[(i, j)].im } else { v[(i, j)].re };
        Matrix::from_fn(v.rows, v.rows, packed).map(Complex64::from).elements
    });
    let leading = match results {
        EigResults::ComplexVectors => lapack_values::<T>(values),
        EigResults::PackedVectors => vec![Vec::new(), values],
    };
    [leading, vectors.to_vec(), vec![vec![form.info.into()]]].concat()
}

fn lapack_values<T: Number>(values: Vec<Complex64>) -> Vec<Vec<Complex64>> {
    let imaginary = values.iter().map(|value| value.im.into()).collect();
    if T::IS_COMPLEX { vec![values] } else { vec![values, imaginary] }
}

/// The Schur form of a matrix that is divided by `scale` and balanced. After a failure it is all NaN.
struct Decomposition {
    t: Matrix<Complex64>,
    z: Matrix<Complex64>,
    scale: f64,
    balancing: Balancing,
    info: f64,
}

impl Decomposition {
    fn of<T: Number>(a: &Matrix<T>, with_scaling: bool) -> Self {
        let solved = a.magnitude().and_then(|magnitude| {
            // Scaling further would lose small elements that balancing can save.
            let scale = magnitude / magnitude.clamp(1.0, libm::scalbn(1.0, 460));
            let mut a = a.map(|x| x / scale);
            let balancing = balance(&mut a, with_scaling);
            let Schur { t, z } = Schur::of(a)?;
            Some(Self { t: t.map(T::to_complex), z: z.map(T::to_complex), scale, balancing, info: 0.0 })
        });
        solved.unwrap_or_else(|| {
            let nans = a.map(|_| Complex64::new(f64::NAN, f64::NAN));
            let balancing = Balancing { order: (0..a.rows).collect(), scales: vec![1.0; a.rows] };
            Self { t: nans.clone(), z: nans, scale: 1.0, balancing, info: 1.0 }
        })
    }

    fn eigenvalues(&self) -> Vec<Complex64> {
        (0..self.t.rows).map(|k| eigenvalue(&self.t, k) * self.scale).collect()
    }

    /// P D^power x.
    fn unbalanced(&self, x: &Matrix<Complex64>, power: i32) -> Matrix<Complex64> {
        let mut result = x.clone();
        for (i, (&row, scale)) in self.balancing.order.iter().zip(&self.balancing.scales).enumerate() {
            (0..x.columns).for_each(|j| result[(row, j)] = x[(i, j)] * scale.powi(power));
        }
        result
    }

    fn eigenvectors(&self, left: bool, is_complex: bool) -> Matrix<Complex64> {
        let n = self.t.rows;
        if self.info != 0.0 {
            return self.z.clone();
        }
        // The left vectors of T are the right ones of its adjoint, which is upper triangular when reversed.
        let mut t = if left { self.t.adjoint() } else { self.t.clone() };
        if left {
            t.elements.reverse();
        }
        let solutions = Vec::from_iter((0..n).map(|k| back_substitute(&t, k)));
        let x = |i: usize, j: usize| if left { solutions[n - 1 - j][n - 1 - i] } else { solutions[j][i] };
        let product = Matrix::from_fn(n, n, |i, j| (0..n).map(|k| self.z[(i, k)] * x(k, j)).sum::<Complex64>());
        let mut v = self.unbalanced(&product, if left { -1 } else { 1 });
        for j in 0..n {
            let largest = (0..n).fold(0, |best, i| if v[(i, j)].norm() > v[(best, j)].norm() { i } else { best });
            // A real matrix's vectors keep the sign of their real part.
            let sign = if is_complex { 1.0 } else { v[(largest, j)].re.signum() };
            v.scale_column(j, v[(largest, j)].phase().conj() * sign / v.column_norm(j, 0));
            v[(largest, j)].im = 0.0;
        }
        v
    }
}

/// The first row of the diagonal block that has row k, and the row after its last.
fn block_at(t: &Matrix<Complex64>, k: usize) -> (usize, usize) {
    let is_coupled = |i: usize| (1..t.rows).contains(&i) && t[(i, i - 1)] != Complex64::ZERO;
    (k - usize::from(is_coupled(k)), k + 1 + usize::from(is_coupled(k + 1)))
}

fn eigenvalue(t: &Matrix<Complex64>, k: usize) -> Complex64 {
    let (first, end) = block_at(t, k);
    if end == first + 1 {
        return t[(k, k)];
    }
    let size = t[(first, first + 1)].norm().sqrt() * t[(first + 1, first)].norm().sqrt();
    t[(k, k)] + Complex64::new(0.0, if k == first { size } else { -size })
}

/// The right eigenvector for row k of a Schur form, with no element above 1.
fn back_substitute(t: &Matrix<Complex64>, k: usize) -> Vec<Complex64> {
    let (value, (mut first, end)) = (eigenvalue(t, k), block_at(t, k));
    let mut x = vec![Complex64::ZERO; t.rows];
    x[first] = Complex64::ONE;
    if end == first + 2 {
        let ratio = (value - t[(first, first)]) / t[(first, first + 1)].re;
        [x[first], x[first + 1]] =
            if ratio.norm() <= 1.0 { [1.0.into(), ratio] } else { [(1.0 / ratio.im).into(), Complex64::I] };
    }
    // A repeated eigenvalue is perturbed, so that there is a solution.
    let least = (f64::EPSILON * value.l1_norm()).max(NEGLIGIBLE);
    let pivot = |x: Complex64| if x.l1_norm() < least { least.into() } else { x };
    let shifted = |i, j| if i == j { t[(i, j)] - value } else { t[(i, j)] };
    // Solves for x[i], from the later elements and an equation in them. Scales x if it would exceed 1.
    let solve = |x: &mut [Complex64], i: usize, coefficient: &dyn Fn(usize) -> Complex64| {
        let (sum, divisor) = ((i + 1..end).map(|j| coefficient(j) * x[j]).sum::<Complex64>(), pivot(coefficient(i)));
        let is_large = sum.norm() > divisor.norm();
        x.iter_mut().filter(|_| is_large).for_each(|x| *x *= divisor.norm() / sum.norm());
        x[i] = if is_large { -sum.phase() * divisor.phase().conj() } else { -sum.over(divisor) };
    };
    while first > 0 {
        let last = first - 1;
        first = block_at(t, last).0;
        let mut row = last;
        if first < last {
            let other;
            (row, other) =
                if shifted(first, first).norm() > t[(last, first)].norm() { (first, last) } else { (last, first) };
            let factor = shifted(other, first).over(pivot(shifted(row, first)));
            solve(&mut x, last, &|j| shifted(other, j) - factor * shifted(row, j));
        }
        solve(&mut x, first, &|j| shifted(row, j));
    }
    x
}
