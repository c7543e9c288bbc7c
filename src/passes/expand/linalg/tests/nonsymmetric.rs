//! The Schur form and the eigenvectors of general matrices.

use super::harness::{Matrix, custom_call, every_way, numbers, tolerance};
use crate::array::ElementType::{self, C64, C128, F32, F64, S32};
use crate::array::{Array, ArrayShape};
use fastrand::Rng;
use num_complex::Complex64;

/// One matrix's results. `factors` are T and Z, or the left and right vectors.
struct Solution {
    values: Vec<Complex64>,
    factors: [Matrix; 2],
    info: f64,
}

fn complex(ty: ElementType) -> ElementType {
    if ty.part() == F32 { C64 } else { C128 }
}

fn solutions(values: &[Array], factors: &[Array], info: &Array) -> Vec<Solution> {
    let solution = |(problem, info)| {
        let parts = Vec::from_iter(values.iter().map(|part| Matrix::read(part, problem)));
        let value = |j| parts.iter().zip([Complex64::ONE, Complex64::I]).map(|(part, unit)| part.at(0, j) * unit).sum();
        let factors = [0, 1].map(|at| Matrix::read(&factors[at], problem));
        Solution { values: (0..parts[0].columns).map(value).collect(), factors, info }
    };
    numbers(info).into_iter().enumerate().map(solution).collect()
}

/// The batch, and the shapes of LAPACK's eigenvalues and `info` for it.
fn problem(ty: ElementType, matrices: &[Matrix]) -> (Array, Vec<ArrayShape>, ArrayShape) {
    let a = Matrix::batch(ty, matrices);
    let values = vec![ArrayShape::new(ty, &a.shape().dims[..2]); if ty.is_complex() { 1 } else { 2 }];
    (a, values, ArrayShape::new(S32, [matrices.len() as i64]))
}

fn gees(ty: ElementType, matrices: &[Matrix], mode: u8) -> [Vec<Solution>; 3] {
    let (a, values, info) = problem(ty, matrices);
    let results = [vec![a.shape().clone(); 2], values, vec![info; 2]].concat();
    let op = custom_call("lapack_?gees_ffi", ty, &format!("{{mode = {mode}, sort = 78}}"));
    every_way(op, &[a], &results).map(|all| solutions(&all[2..all.len() - 2], &all, &all[all.len() - 1]))
}

fn geev(ty: ElementType, matrices: &[Matrix], [left, right]: [u8; 2]) -> [Vec<Solution>; 3] {
    let (a, values, info) = problem(ty, matrices);
    let (count, vectors) = (values.len(), ArrayShape::new(complex(ty), &a.shape().dims[..]));
    let results = [values, vec![vectors; 2], vec![info]].concat();
    let op = custom_call("lapack_?geev_ffi", ty, &format!("{{compute_left = {left}, compute_right = {right}}}"));
    every_way(op, &[a], &results).map(|all| solutions(&all[..count], &all[count..], &all[count + 2]))
}

fn hard_matrices(rng: &mut Rng, ty: ElementType, n: usize) -> Vec<Matrix> {
    let huge = 2f64.powi(if ty.part() == F32 { 110 } else { 1000 });
    let a = Matrix::random(rng, ty, n, n);
    vec![
        a.map(|_, _, x| x * huge),
        a.map(|_, _, x| x / huge),
        a.map(|_, _, _| 0.0),
        a.map(|i, j, _| ((i + 1) * (j + 2)) as f64),
        // A cycle, on which ordinary shifts make no progress.
        a.map(|i, j, _| f64::from(i == (j + 1) % n)),
        // A Jordan block, whose back substitution overflows unless it is scaled.
        a.map(|i, j, _| f64::from(j == i + 1)),
        // The same with rotations for elements.
        a.map(|i, j, _| f64::from(j == i + 2) + if i ^ j == 1 { i as f64 - j as f64 } else { 0.0 }),
        // Permuting isolates the eigenvalues in the second row and the third column.
        a.map(|i, j, x| x * f64::from(i == j || (i != 1 && j != 2))),
        a,
    ]
}

fn cases(seed: u64) -> Vec<(ElementType, Vec<Matrix>)> {
    let mut rng = Rng::with_seed(seed);
    let sizes = [(F32, 0), (C64, 1), (F64, 2), (F32, 7), (C128, 6), (C64, 19), (F64, 37)];
    sizes.map(|(ty, n)| (ty, hard_matrices(&mut rng, ty, n))).to_vec()
}

#[test]
fn a_schur_form_is_triangular_but_for_standard_blocks() {
    for (ty, matrices) in cases(1) {
        for (a, solution) in gees(ty, &matrices, b'V').iter().flat_map(|all| matrices.iter().zip(all)) {
            let Solution { values, factors: [t, z], info } = solution;
            assert_eq!(*info, 0.0);
            z.assert_orthonormal_columns(ty);
            (&(z * t) * &z.adjoint()).assert_near(a, ty);
            for (i, value) in values.iter().enumerate() {
                let is_second = !ty.is_complex() && value.im < 0.0;
                assert!((0..i - usize::from(is_second)).all(|j| t.at(i, j) == Complex64::ZERO));
                assert_eq!(t.at(i, i), if ty.is_complex() { *value } else { value.re.into() });
                if is_second {
                    let product = t.at(i, i - 1).re / value.im * (t.at(i - 1, i).re / value.im);
                    assert!(values[i - 1] == value.conj() && (product + 1.0).abs() < tolerance(ty));
                }
            }
        }
    }
}

#[test]
fn eigenvectors_solve_their_equations_and_are_normalised() {
    for (ty, matrices) in cases(2) {
        for (a, solution) in geev(ty, &matrices, *b"VV").iter().flat_map(|all| matrices.iter().zip(all)) {
            let (Solution { values, factors: [left, right], info }, n) = (solution, a.rows);
            assert_eq!(*info, 0.0);
            // The residuals are measured against the matrix, since an eigenvalue may be zero.
            let size = (0..n * n).fold(0.0, |most, at| a.at(at / n, at % n).norm().max(most));
            for (a, v, conjugate) in [(a, right, false), (&a.adjoint(), left, true)] {
                let product = a * v;
                for (j, value) in values.iter().map(|&x| if conjugate { x.conj() } else { x }).enumerate() {
                    let column = || (0..n).map(|i| v.at(i, j));
                    let residuals = (0..n).map(|i| (product.at(i, j) - v.at(i, j) * value).norm());
                    assert!(residuals.into_iter().all(|x| x <= size * tolerance(ty) + 1e-30), "{ty} {a:?}");
                    assert!((column().map(|x| x.norm_sqr()).sum::<f64>() - 1.0).abs() < tolerance(ty));
                    let largest = column().map(|x| x.norm()).fold(0.0, f64::max);
                    assert!(column().any(|x| x.im == 0.0 && x.re.abs() > largest - tolerance(ty)));
                }
            }
        }
    }
}

fn example() -> Matrix {
    Matrix::of(&[[1.0, 2.0, -3.0, 4.0], [5.0, -1.0, 2.0, 0.0], [3.0, 1.0, 4.0, -2.0], [-6.0, 2.0, 1.0, 3.0]])
}

/// What `dgeev` gives for the example.
fn assert_lapacks_values(values: &[Complex64]) {
    let pair = Complex64::new(2.611_795_1, 5.266_643_6);
    let expected = Matrix::of(&[[pair, pair.conj(), (-2.371_726_6).into(), 4.148_136_4.into()]]);
    Matrix::new(1, values.len(), |_, j| values[j]).assert_near(&expected, F32);
}

#[test]
fn eigenvalues_come_in_lapacks_order_with_or_without_vectors() {
    let a = [example()];
    for solutions in [geev(F64, &a, *b"NN"), geev(F32, &a, *b"VN"), gees(F32, &a, b'N')].iter().flatten() {
        assert_lapacks_values(&solutions[0].values);
        solutions[0].factors[1].assert_near(&a[0].map(|_, _, _| 0.0), F32);
    }
}

#[test]
fn balancing_saves_the_eigenvalues_of_a_badly_scaled_matrix() {
    let grade = |i: usize, j: usize| 2f64.powi(15 * (i as i32 - j as i32));
    for solutions in geev(F32, &[example().map(|i, j, x| x * grade(i, j))], *b"NV") {
        let Solution { values, factors: [_, v], .. } = &solutions[0];
        let v = v.map(|i, j, x| x / grade(i, 0) / v.at(0, j));
        (&example() * &v).assert_near(&v.map(|_, j, x| x * values[j]), F32);
    }
}

#[test]
fn cusolver_packs_the_vectors_of_a_conjugate_pair() {
    let a = Matrix::batch(F32, &[example()]);
    let square = || a.shape().clone();
    let results = [square(), ArrayShape::new(C64, [1, 4]), square(), square(), ArrayShape::new(S32, [1])];
    let op = custom_call("cusolver_geev_ffi", F32, "{left = false, right = true}");
    for all in every_way(op, std::slice::from_ref(&a), &results) {
        let Solution { values, factors: [_, v], .. } = &solutions(&all[1..2], &all[2..], &all[4])[0];
        assert_lapacks_values(values);
        let expected = Matrix::of(&[
            [-0.092_130_56, -0.518_059_5, 0.153_069_9, 0.188_740_8],
            [-0.304_459_8, -0.046_815_24, -0.855_132_5, 0.466_821_7],
            [-0.196_217_1, 0.408_864_7, 0.203_829_3, 0.729_778_8],
            [0.650_051_8, 0.0, 0.451_410_7, 0.462_468_7],
        ]);
        v.map(|_, j, x| x * v.at(3, if j == 1 { 0 } else { j }).re.signum()).assert_near(&expected, F32);
    }
}

#[test]
fn a_matrix_that_is_not_finite_fails_alone() {
    let spoil = |bad: f64| example().map(|i, j, x| if (i, j) == (0, 3) { bad.into() } else { x });
    let matrices = [spoil(f64::NAN), example(), spoil(f64::INFINITY)];
    for all in [geev(F32, &matrices, *b"VV"), gees(F64, &matrices, b'V')].iter().flatten() {
        assert_eq!(Vec::from_iter(all.iter().map(|solution| solution.info)), [1.0, 0.0, 1.0]);
        assert_lapacks_values(&all[1].values);
        for failed in [&all[0], &all[2]] {
            assert!(failed.values.iter().all(|x| x.is_nan()) && failed.factors.iter().all(|x| x.at(1, 2).is_nan()));
        }
    }
}

/// Their diagonals stay at or near zero, so that deflation and the last rotations meet flushed numbers.
#[test]
fn skew_symmetric_matrices_have_imaginary_eigenvalues_at_any_scale() {
    let mut rng = Rng::with_seed(4);
    let mut matrices = Vec::from_iter((0..600).map(|number| {
        let (a, scale) = (Matrix::random(&mut rng, F32, 5, 5), 2f64.powi(number % 40));
        a.map(|i, j, x| (x - a.at(j, i)) * scale * f64::from(i.abs_diff(j) == 1))
    }));
    let flushed_gap = Matrix::of(&[[2e-38, 1.0], [-1.0, 2.5e-38]]);
    matrices.push(Matrix::new(5, 5, |i, j| if i.max(j) < 2 { flushed_gap.at(i, j) } else { 0.0.into() }));
    for (a, Solution { values, info, .. }) in gees(F32, &matrices, b'V').iter().flat_map(|all| matrices.iter().zip(all))
    {
        // A normal matrix has the sum of squares of its eigenvalues.
        let squares: f64 = (0..25).map(|at| a.at(at / 5, at % 5).norm_sqr()).sum();
        let found: f64 = values.iter().map(|value| value.im * value.im).sum();
        assert!(*info == 0.0 && (found / squares - 1.0).abs() < tolerance(F32), "{a:?}: {values:?}");
    }
}
