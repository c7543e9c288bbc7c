//! Linear algebra by the textbook, one matrix of a batch at a time, in double precision.

mod balance;
mod eig;
mod elimination;
mod householder;
mod jacobi;
mod matrix;
mod schur;

use crate::array::{Array, ArrayShape, Scalar};
use crate::hlo::TriangularSolveSpec;
use crate::hlo::formula::epsilon_and_tiniest;
use crate::hlo::linalg::{Routine, SingularVectors, SvdResults, TridiagonalKind};
use matrix::{Matrix, Number};
use num_complex::Complex64;

/// The results of a call that has passed `LinalgCall::check`.
pub fn call(routine: Routine, operands: &[&Array], results: &[&ArrayShape]) -> Vec<Array> {
    let batch_rank = routine.batch_rank(operands[0].shape());
    if operands[0].shape().ty.is_complex() {
        for_each_problem(batch_rank, operands, results, |operands| solve::<Complex64>(routine, operands, results))
    } else {
        for_each_problem(batch_rank, operands, results, |operands| solve::<f64>(routine, operands, results))
    }
}

pub fn triangular_solve(spec: TriangularSolveSpec, a: &Array, b: &Array) -> Array {
    call(Routine::TriangularSolve(spec), &[a, b], &[b.shape()]).remove(0)
}

/// The `cholesky` opcode: zeros in the other triangle, and NaN throughout a matrix that is not positive definite.
pub fn cholesky(a: &Array, lower: bool) -> Array {
    let factors = for_each_problem::<Complex64>(a.shape().rank() - 2, &[a], &[a.shape()], |mut operands| {
        let a = &mut operands[0];
        elimination::cholesky(a, lower);
        let definite = (0..a.rows).all(|i| a[(i, i)].re > 0.0);
        let factor = Matrix::from_fn(a.rows, a.rows, |i, j| match (definite, i == j || (i > j) == lower) {
            (false, _) => f64::NAN.into(),
            (true, true) => a[(i, j)],
            (true, false) => Complex64::ZERO,
        });
        vec![factor.elements]
    });
    factors.into_iter().next().expect("one result")
}

/// `solve` gets a matrix of each operand, a vector being one row, and gives the elements of each result.
/// A result of which it gives none is all zeros.
fn for_each_problem<T: Number>(
    batch_rank: usize,
    operands: &[&Array],
    results: &[&ArrayShape],
    solve: impl Fn(Vec<Matrix<T>>) -> Vec<Vec<Complex64>>,
) -> Vec<Array> {
    let mut filled: Vec<Array> = results.iter().map(|&shape| Array::zeroed(shape.clone())).collect();
    if results.iter().all(|shape| shape.element_count() == 0) {
        return filled;
    }
    for problem in 0..operands[0].shape().dims[..batch_rank].iter().product::<i64>() as usize {
        let matrices = operands.iter().map(|operand| {
            let (columns, rows) = operand.shape().dims[batch_rank..].split_last().expect("a matrix or a vector");
            let (rows, columns) = (rows.iter().product::<i64>() as usize, *columns as usize);
            let element = |i, j| operand.get((problem * rows + i) * columns + j).to_complex();
            Matrix::from_fn(rows, columns, |i, j| T::from_complex(element(i, j)))
        });
        for (result, elements) in filled.iter_mut().zip(solve(matrices.collect())) {
            for (position, element) in (problem * elements.len()..).zip(&elements) {
                result.set_bits(position, Scalar::Complex(*element).to_bits(result.shape().ty));
            }
        }
    }
    filled
}

fn solve<T: Number>(routine: Routine, operands: Vec<Matrix<T>>, results: &[&ArrayShape]) -> Vec<Vec<Complex64>> {
    let mut operands = operands.into_iter();
    let mut next = || operands.next().expect("an operand that the routine's check counted");
    let mut a = next();
    let integer = |value: usize| T::real(value as f64);
    let reals = |values: Vec<f64>| values.into_iter().map(T::real).collect();
    let nans = |count: usize| vec![T::real(f64::NAN); count];
    let values = match routine {
        Routine::Lu => {
            let (pivots, info) = elimination::lu(&mut a);
            vec![a.elements, pivots.into_iter().map(|row| integer(row + 1)).collect(), vec![integer(info)]]
        }
        Routine::LuWithPermutation => {
            let (pivots, _) = elimination::lu(&mut a);
            let mut order: Vec<T> = (0..a.rows).map(integer).collect();
            pivots.iter().enumerate().for_each(|(row, &pivot)| order.swap(row, pivot));
            vec![a.elements, pivots.into_iter().map(integer).collect(), order]
        }
        Routine::PivotsToPermutation => {
            let size = *results[0].dims.last().expect("a vector") as usize;
            let mut order: Vec<T> = (0..size).map(integer).collect();
            for (row, pivot) in a.elements.iter().enumerate() {
                if (0.0..size as f64).contains(&pivot.re()) {
                    order.swap(row, pivot.re() as usize);
                }
            }
            vec![order]
        }
        Routine::Cholesky { lower } => {
            let info = elimination::cholesky(&mut a, lower);
            vec![a.elements, vec![integer(info)]]
        }
        Routine::Qr => {
            let taus = householder::qr(&mut a);
            vec![a.elements, taus]
        }
        Routine::PivotedQr => {
            let marks = next().elements;
            let leading: Vec<usize> = (0..a.columns).filter(|&j| marks[j] != T::ZERO).collect();
            let (taus, order) = householder::pivoted_qr(&mut a, &leading);
            vec![a.elements, order.into_iter().map(|column| integer(column + 1)).collect(), taus]
        }
        Routine::FormQ => vec![householder::form_q(&a, &next().elements, a.columns).elements],
        Routine::MultiplyByQ { left_side, adjoint } => {
            let (taus, c) = (next().elements, next());
            let product = if left_side {
                householder::multiply_by_q(&a, &taus, adjoint, c)
            } else {
                householder::multiply_by_q(&a, &taus, !adjoint, c.adjoint()).adjoint()
            };
            vec![product.elements]
        }
        Routine::Eigh { lower } => match jacobi::eigh(&a, lower) {
            Some((vectors, values)) => vec![vectors.elements, reals(values), vec![integer(0)]],
            None => vec![nans(a.elements.len()), nans(a.rows), vec![integer(1)]],
        },
        Routine::Tridiagonal { lower } => {
            let [diagonal, off_diagonal, taus] = householder::tridiagonal(&mut a, lower);
            vec![a.elements, diagonal, off_diagonal, taus]
        }
        Routine::Hessenberg => {
            let taus = householder::hessenberg(&mut a).iter().map(|reflector| reflector.tau).collect();
            vec![a.elements, taus]
        }
        Routine::Schur { vectors } => return eig::gees(&a, vectors),
        Routine::Eig { left, right, results } => return eig::geev(&a, left, right, results),
        Routine::Svd { vectors, results: order } => {
            let (m, n, k) = (a.rows, a.columns, a.rows.min(a.columns));
            let full = vectors == Some(SingularVectors::Full);
            let factors = jacobi::svd(&a, full);
            let info = integer(factors.is_none().into());
            let undefined = |rows| Matrix::from_fn(rows, if full { rows } else { k }, |_, _| T::real(f64::NAN));
            let (u, values, v) = factors.unwrap_or_else(|| (undefined(m), vec![f64::NAN; k], undefined(n)));
            let [first, second] = match (vectors, order) {
                (None, _) => [Vec::new(), Vec::new()],
                (Some(_), SvdResults::UThenAdjointV) => [u.elements, v.adjoint().elements],
                (Some(_), SvdResults::AdjointVThenU) => [v.adjoint().elements, u.elements],
                (Some(_), SvdResults::UThenV) => [u.elements, v.elements],
            };
            vec![a.elements, reals(values), first, second, vec![info]]
        }
        Routine::TriangularSolve(spec) => vec![elimination::triangular_solve(spec, &a, &next()).elements],
        Routine::TridiagonalSolve(kind) => {
            let precision = (kind == TridiagonalKind::Perturbed).then(|| epsilon_and_tiniest(results[0].ty));
            let with_factors = kind == TridiagonalKind::WithFactors;
            let (mut lower, mut main, mut upper, mut x) = (a.elements, next().elements, next().elements, next());
            let info = elimination::tridiagonal_solve(&mut lower, &mut main, &mut upper, &mut x, precision);
            if with_factors { vec![lower, main, upper, x.elements, vec![integer(info)]] } else { vec![x.elements] }
        }
    };
    values.into_iter().map(|elements| elements.into_iter().map(T::to_complex).collect()).collect()
}
