//! The Hessenberg and tridiagonal forms, and pivoted QR.

use super::harness::{Matrix, custom_call, every_way, numbers};
use crate::array::ElementType::{self, C64, C128, F32, F64, S32};
use crate::array::{Array, ArrayShape, Scalar};
use fastrand::Rng;

fn shape(ty: ElementType, dims: &[usize]) -> ArrayShape {
    ArrayShape::new(ty, Vec::from_iter(dims.iter().map(|&size| size as i64)))
}

fn gehrd(ty: ElementType, matrices: &[Matrix]) -> [Vec<Array>; 3] {
    let (a, count, n) = (Matrix::batch(ty, matrices), matrices.len(), matrices[0].rows);
    let results = [a.shape().clone(), shape(ty, &[count, n.saturating_sub(1)]), shape(S32, &[count])];
    every_way(custom_call("lapack_?gehrd_ffi", ty, &format!("{{low = 1, high = {n}}}")), &[a], &results)
}

fn sytrd(ty: ElementType, matrices: &[Matrix], lower: bool) -> [Vec<Array>; 3] {
    let (a, count, n) = (Matrix::batch(ty, matrices), matrices.len(), matrices[0].rows);
    let [diagonal, beside, taus] =
        [(ty.part(), 0), (ty.part(), 1), (ty, 1)].map(|(ty, missing)| shape(ty, &[count, n.saturating_sub(missing)]));
    let results = [a.shape().clone(), diagonal, beside, taus, shape(S32, &[count])];
    every_way(custom_call("cusolver_sytrd_ffi", ty, &format!("{{lower = {lower}}}")), &[a], &results)
}

fn geqp3(ty: ElementType, matrices: &[Matrix], leading: &[usize]) -> [Vec<Array>; 3] {
    let (a, count, m, n) = (Matrix::batch(ty, matrices), matrices.len(), matrices[0].rows, matrices[0].columns);
    let marks = (0..count * n).map(|at| Scalar::Float(leading.contains(&(at % n)).into()));
    let results = [a.shape().clone(), shape(S32, &[count, n]), shape(ty, &[count, m.min(n)])];
    every_way(custom_call("lapack_?geqp3_ffi", ty, ""), &[a, Array::from_values(results[1].clone(), marks)], &results)
}

fn example() -> Matrix {
    Matrix::of(&[[1.0, 2.0, -3.0, 4.0], [5.0, -1.0, 2.0, 0.0], [3.0, 1.0, 4.0, -2.0], [-6.0, 2.0, 1.0, 3.0]])
}

#[track_caller]
fn assert_results(ways: [Vec<Array>; 3], expected: &[Matrix]) {
    for (result, expected) in ways.iter().flat_map(|results| results.iter().zip(expected)) {
        Matrix::read(result, 0).assert_near(expected, F32);
    }
}

#[test]
fn the_results_are_lapacks() {
    let hessenberg = Matrix::of(&[
        [1.0, 2.749_026, 2.537_629, 3.873_409],
        [-8.366_6, 1.742_857, 1.669_778, 2.976_576],
        [0.224_44, 3.057_477, 2.332_155, -0.718_27],
        [-0.448_88, 0.039_041, -2.511_113, 1.924_988],
    ]);
    assert_results(gehrd(F32, &[example()]), &[hessenberg, Matrix::of(&[[1.597_614, 1.996_956, 0.0]])]);

    let upper = Matrix::of(&[
        [0.632_653, 2.792_803, -0.745_356, -0.618_034],
        [5.0, -0.632_653, -3.130_495, 0.0],
        [3.0, 1.0, 4.0, 4.472_136],
        [-6.0, 2.0, 1.0, 3.0],
    ]);
    let [diagonal, beside] = [0, 1].map(|offset| Matrix::new(1, 4 - offset, |_, j| upper.at(j, j + offset)));
    let taus = Matrix::of(&[[0.0, 1.285_714, 1.447_214]]);
    assert_results(sytrd(F32, &[example()], false), &[upper, diagonal, beside, taus]);

    let factors = Matrix::of(&[
        [-5.916_08, 0.338_062, 0.0, -3.211_586],
        [0.722_953, 4.459_34, 1.345_491, -4.241_499],
        [0.433_772, 0.504_935, 2.046_865, 0.833_908],
    ]);
    let (order, taus) = (Matrix::of(&[[1.0, 4.0, 2.0, 3.0]]), Matrix::of(&[[1.169_031, 1.593_677, 0.0]]));
    assert_results(geqp3(F32, &[example().corner(3, 4)], &[]), &[factors, order, taus]);
}

/// Matrices that are random, huge, tiny and all zeros.
fn matrices(rng: &mut Rng, ty: ElementType, m: usize, n: usize) -> [Matrix; 4] {
    let huge = 2f64.powi(if ty.part() == F32 { 100 } else { 990 });
    let a = Matrix::random(rng, ty, m, n);
    [1.0, huge, 1.0 / huge, 0.0].map(|scale| a.map(|_, _, x| x * scale))
}

/// The vectors, more than `offset` below the diagonal, are compared apart from the rest, which may be huge or tiny.
#[track_caller]
fn assert_agree([interpreted, compiled @ ..]: [Vec<Array>; 3], offset: usize) {
    let (ty, pairs) = (interpreted[0].shape().ty, compiled.iter().flat_map(|results| interpreted.iter().zip(results)));
    for (expected, actual) in pairs.filter(|(array, _)| array.shape().rank() > 1) {
        for (problem, below) in (0..4).flat_map(|problem| [(problem, true), (problem, false)]) {
            let part = |array| Matrix::read(array, problem).map(|i, j, x| x * f64::from((i > j + offset) == below));
            part(actual).assert_near(&part(expected), ty);
        }
    }
}

#[test]
fn compiled_code_agrees_with_the_interpreter() {
    let mut rng = Rng::with_seed(3);
    for (ty, n) in [(F32, 0), (F64, 1), (C64, 2), (C128, 6), (F64, 21)] {
        let square = matrices(&mut rng, ty, n, n);
        assert_agree(gehrd(ty, &square), 1);
        assert_agree(sytrd(ty, &square, n != 2), 1);
    }
    for (ty, m, n) in [(F32, 0, 3), (C64, 1, 1), (F32, 7, 5), (C128, 19, 26), (F64, 45, 38)] {
        assert_agree(geqp3(ty, &matrices(&mut rng, ty, m, n), &[]), 0);
    }
}

#[test]
fn marked_columns_go_first_and_norms_survive_cancellation() {
    // After the first column, the others are told apart only by what is far below their first norms.
    let a = Matrix::new(4, 4, |i, j| if i == 0 { 1.0 } else { f64::from(i == j) * [0.0, 1e-6, 3e-6, 2e-6][j] });
    for (leading, order) in [(&[0][..], [1.0, 3.0, 4.0, 2.0]), (&[1, 3], [2.0, 4.0, 3.0, 1.0])] {
        for results in geqp3(F32, std::slice::from_ref(&a), leading) {
            assert_eq!(numbers(&results[1]), order);
        }
    }
}
