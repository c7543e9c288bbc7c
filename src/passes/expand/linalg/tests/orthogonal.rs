//! QR, eigh and SVD.

use super::harness::{Matrix, TYPES, both_ways, custom_call, numbers};
use crate::array::ElementType::{self, C64, C128, F32, F64, S32};
use crate::array::{Array, ArrayShape};
use fastrand::Rng;
use num_complex::Complex64;

pub fn shape(ty: ElementType, dims: &[usize]) -> ArrayShape {
    ArrayShape::new(ty, dims.iter().map(|&size| size as i64).collect::<Vec<_>>())
}

fn geqrf(ty: ElementType, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let a = Matrix::batch(ty, matrices);
    let results = [a.shape().clone(), shape(ty, &[matrices.len(), matrices[0].rows.min(matrices[0].columns)])];
    both_ways(custom_call("lapack_?geqrf_ffi", ty, ""), &[a], &results)
}

/// Matrices that are random, huge, tiny, of rank 1, with a column of zeros, and all zeros.
pub fn hard_matrices(rng: &mut Rng, ty: ElementType, m: usize, n: usize) -> [Matrix; 6] {
    let huge = 2f64.powi(if ty.part() == F32 { 90 } else { 900 });
    let a = Matrix::random(rng, ty, m, n);
    [
        a.clone(),
        a.map(|_, _, x| x * huge),
        a.map(|_, _, x| x / huge),
        a.map(|i, j, _| ((i + 1) * (j + 1)) as f64),
        a.map(|_, j, x| x * f64::from(j != 1)),
        a.map(|_, _, _| 0.0),
    ]
}

#[test]
fn q_is_unitary_and_q_r_is_the_matrix() {
    let mut rng = Rng::with_seed(5);
    let sizes = TYPES.into_iter().flat_map(|ty| [(ty, 1, 1), (ty, 6, 4), (ty, 3, 5), (ty, 3, 0)]);
    let mut cases: Vec<_> = sizes.map(|(ty, m, n)| (ty, hard_matrices(&mut rng, ty, m, n).to_vec())).collect();
    cases.extend([(F64, 34, 50), (C128, 37, 33)].map(|(ty, m, n)| (ty, vec![Matrix::random(&mut rng, ty, m, n)])));
    for (ty, matrices) in cases {
        let (count, m) = (matrices.len(), matrices[0].rows);
        let [interpreted, expanded] = geqrf(ty, &matrices);
        (0..2).for_each(|at| Matrix::read(&expanded[at], 0).assert_near(&Matrix::read(&interpreted[at], 0), ty));
        for (way, factors) in [interpreted, expanded].iter().enumerate() {
            let read = |problem| Matrix::read(&factors[0], problem);
            let square = |f: Matrix| Matrix::new(m, m, |i, j| if j < f.columns { f.at(i, j) } else { 0.0.into() });
            let padded = Matrix::batch(ty, &(0..count).map(read).map(square).collect::<Vec<_>>());
            let op = custom_call("cusolver_orgqr_ffi", ty, "");
            let results = &both_ways(op, &[padded, factors[1].clone()], &[shape(ty, &[count, m, m])])[way];
            for (problem, a) in matrices.iter().enumerate() {
                let q = Matrix::read(&results[0], problem);
                q.assert_orthonormal_columns(ty);
                (&q * &read(problem).triangle(false, 0.0)).assert_near(a, ty);
            }
        }
    }
}

#[test]
fn reflections_have_lapacks_signs() {
    for results in geqrf(F32, &[Matrix::of(&[[-0.0, 2.0], [1.0, 3.0]])]) {
        assert_eq!((numbers(&results[0]), numbers(&results[1])), (vec![1.0, 3.0, -1.0, 2.0], vec![1.0, 0.0]));
    }
    let z = Complex64::new;
    for results in geqrf(C64, &[Matrix::of(&[[z(0.0, 1.0), z(2.0, 0.0)], [z(0.0, 0.0), z(3.0, 1.0)]])]) {
        let factors = Matrix::of(&[[z(-1.0, 0.0), z(0.0, 2.0)], [z(0.0, 0.0), z(-3.162_277_7, 0.0)]]);
        Matrix::read(&results[0], 0).assert_near(&factors, C64);
        Matrix::read(&results[1], 0).assert_near(&Matrix::of(&[[z(1.0, 1.0), z(1.948_683_3, 0.316_227_76)]]), C64);
    }
}

#[test]
fn multiplying_by_q_relates_the_matrix_and_r() {
    let a = Matrix::random(&mut Rng::with_seed(6), C128, 5, 3);
    let [factors, _] = geqrf(C128, std::slice::from_ref(&a));
    let r = Matrix::read(&factors[0], 0).triangle(false, 0.0);
    let cases = [
        (true, false, &r, &a),
        (true, true, &a, &r),
        (false, false, &a.adjoint(), &r.adjoint()),
        (false, true, &r.adjoint(), &a.adjoint()),
    ];
    for (left, adjoint, c, product) in cases {
        let op = custom_call("lapack_?unmqr_ffi", C128, &format!("{{left = {left}, transpose = {adjoint}}}"));
        let c = Matrix::batch(C128, std::slice::from_ref(c));
        for results in both_ways(op, &[factors[0].clone(), factors[1].clone(), c.clone()], &[c.shape().clone()]) {
            Matrix::read(&results[0], 0).assert_near(product, C128);
        }
    }
}

fn eigh(ty: ElementType, lower: bool, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let (a, count) = (Matrix::batch(ty, matrices), matrices.len());
    let results = [a.shape().clone(), shape(ty.part(), &[count, matrices[0].rows]), shape(S32, &[count])];
    both_ways(custom_call("cusolver_syevd_ffi", ty, &format!("{{lower = {lower}}}")), &[a], &results)
}

/// The first columns of `left` and `right`, with a diagonal between them: left diag(values) right^H.
pub fn recombine(left: &Matrix, values: &Matrix, right: &Matrix) -> Matrix {
    let k = values.columns;
    &left.corner(left.rows, k).map(|_, j, x| x * values.at(0, j)) * &right.corner(right.rows, k).adjoint()
}

#[test]
fn eigenvectors_are_unitary_and_rebuild_the_matrix() {
    let mut rng = Rng::with_seed(7);
    for (ty, n) in TYPES.into_iter().flat_map(|ty| [0, 1, 4, 5].map(|n| (ty, n))) {
        let mut matrices = hard_matrices(&mut rng, ty, n, n).map(|a| a.map(|i, j, x| x + a.at(j, i).conj())).to_vec();
        matrices.push(Matrix::new(n, n, |i, j| f64::from(i != j)));
        let lower = n % 2 == 0;
        let triangles: Vec<Matrix> = matrices.iter().map(|a| a.triangle(lower, f64::NAN)).collect();
        let [interpreted, expanded] = eigh(ty, lower, &triangles);
        Matrix::read(&expanded[0], 0).assert_near(&Matrix::read(&interpreted[0], 0), ty);
        for results in [interpreted, expanded] {
            assert_eq!(numbers(&results[2]), [0.0; 7]);
            for (problem, a) in matrices.iter().enumerate() {
                let (vectors, values) = (Matrix::read(&results[0], problem), Matrix::read(&results[1], problem));
                assert!((0..n).map(|j| values.at(0, j).re).is_sorted());
                vectors.assert_orthonormal_columns(ty);
                recombine(&vectors, &values, &vectors).assert_near(a, ty);
            }
        }
    }
}

/// Mode N gives scalars for the vectors, as cuSOLVER's calls do.
fn gesdd(ty: ElementType, mode: u8, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let (a, count, m, n) = (Matrix::batch(ty, matrices), matrices.len(), matrices[0].rows, matrices[0].columns);
    let k = m.min(n);
    let [u, adjoint_v] = match mode {
        b'N' => [shape(ty, &[]), shape(ty, &[])],
        b'S' => [shape(ty, &[count, m, k]), shape(ty, &[count, k, n])],
        _ => [shape(ty, &[count, m, m]), shape(ty, &[count, n, n])],
    };
    let results = [a.shape().clone(), shape(ty.part(), &[count, k]), u, adjoint_v, shape(S32, &[count])];
    both_ways(custom_call("lapack_?gesdd_ffi", ty, &format!("{{mode = {mode} : ui8}}")), &[a], &results)
}

#[test]
fn singular_vectors_are_unitary_and_rebuild_the_matrix() {
    let mut rng = Rng::with_seed(8);
    let cases = [(1, 1, b'S'), (4, 4, b'S'), (5, 3, b'A'), (3, 5, b'S'), (2, 4, b'A'), (0, 2, b'A')];
    for (ty, (m, n, mode)) in TYPES.into_iter().flat_map(|ty| cases.map(|case| (ty, case))) {
        let matrices = hard_matrices(&mut rng, ty, m, n);
        let [interpreted, expanded] = gesdd(ty, mode, &matrices);
        let first_rows = |results: &[Array]| Matrix::read(&results[3], 0).corner(m.min(n), n);
        first_rows(&expanded).assert_near(&first_rows(&interpreted), ty);
        for (results, without_vectors) in [interpreted, expanded].into_iter().zip(gesdd(ty, b'N', &matrices)) {
            assert_eq!(numbers(&results[4]), [0.0; 6]);
            assert_eq!(results[1], without_vectors[1]);
            for (problem, a) in matrices.iter().enumerate() {
                let [values, u, adjoint_v] = [1, 2, 3].map(|at| Matrix::read(&results[at], problem));
                assert!((0..m.min(n)).map(|j| -values.at(0, j).re).chain([0.0]).is_sorted());
                u.assert_orthonormal_columns(ty);
                adjoint_v.adjoint().assert_orthonormal_columns(ty);
                recombine(&u, &values, &adjoint_v.adjoint()).assert_near(a, ty);
            }
        }
    }
}

#[test]
fn cusolver_returns_the_singular_vectors_in_its_own_ways() {
    let a = Matrix::random(&mut Rng::with_seed(9), C128, 2, 3);
    let run = |target, first: [usize; 3], second: [usize; 3]| {
        let op = custom_call(target, C128, "{compute_uv = true, full_matrices = false, transposed = true}");
        let results =
            [shape(C128, &[1, 2, 3]), shape(F64, &[1, 2]), shape(C128, &first), shape(C128, &second), shape(S32, &[1])];
        both_ways(op, &[Matrix::batch(C128, std::slice::from_ref(&a))], &results)
            .map(|results| [1, 2, 3].map(|at| Matrix::read(&results[at], 0)))
    };
    for [values, u, v] in run("cusolver_gesvdj_ffi", [1, 2, 2], [1, 3, 2]) {
        recombine(&u, &values, &v).assert_near(&a, C128);
    }
    for [values, adjoint_v, u] in run("cusolver_gesvd_ffi", [1, 2, 3], [1, 2, 2]) {
        recombine(&u, &values, &adjoint_v.adjoint()).assert_near(&a, C128);
    }
}

#[test]
fn a_matrix_that_is_not_finite_fails_alone() {
    let matrices = [f64::NAN, f64::INFINITY, 1.0].map(|x| Matrix::of(&[[2.0, x], [x, 2.0]]));
    for results in eigh(F32, true, &matrices).into_iter().chain(gesdd(F32, b'A', &matrices)) {
        let values = numbers(&results[1]);
        assert!(values[..4].iter().all(|value| value.is_nan()));
        assert!((values[4] * values[5] - 3.0).abs() < 1e-5 && (values[4] + values[5] - 4.0).abs() < 1e-5);
        assert_eq!(numbers(results.last().unwrap()), [1.0, 1.0, 0.0]);
    }
}
