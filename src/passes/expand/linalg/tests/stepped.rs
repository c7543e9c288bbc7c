//! The common routines on matrices that are large enough for the CPU to take steps, against their defining properties.

use super::elimination::random_triangle;
use super::harness::{Matrix, TYPES, custom_call, numbers, on_cpus, tolerance};
use super::orthogonal::{hard_matrices, recombine, shape};
use crate::array::Array;
use crate::array::ElementType::{self, C64, C128, F32, F64, S32};
use crate::hlo::{MatrixTranspose, Op, TriangularSolveSpec};
use fastrand::Rng;

fn getrf(ty: ElementType, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let (a, count, k) = (Matrix::batch(ty, matrices), matrices.len(), matrices[0].rows.min(matrices[0].columns));
    let results = [a.shape().clone(), shape(S32, &[count, k]), shape(S32, &[count])];
    on_cpus(custom_call("lapack_?getrf_ffi", ty, ""), &[a], &results)
}

#[test]
fn lu_has_small_multipliers_and_multiplies_back() {
    let mut rng = Rng::with_seed(1);
    for (ty, m, n) in [(F32, 67, 67), (F64, 150, 35), (C64, 33, 100), (C128, 9, 9), (F32, 40, 5)] {
        let (matrices, k) = (hard_matrices(&mut rng, ty, m, n), m.min(n));
        for results in getrf(ty, &matrices) {
            let info = numbers(&results[2]);
            assert_eq!([info[0], info[4], info[5]], [0.0, 2.0, 1.0]);
            for (problem, a) in matrices.iter().enumerate() {
                let [factors, pivots] = [0, 1].map(|at| Matrix::read(&results[at], problem));
                let mut order: Vec<usize> = (0..m).collect();
                (0..k).for_each(|row| order.swap(row, pivots.at(0, row).re as usize - 1));
                let l = factors.corner(m, k).triangle(true, 0.0).map(|i, j, x| if i == j { 1.0.into() } else { x });
                assert!(
                    (0..m * k).all(|at| l.at(at / k, at % k).norm_sqr() <= if ty.is_complex() { 2.0 } else { 1.0 })
                );
                let u = factors.corner(k, n).triangle(false, 0.0);
                (&l * &u).assert_near(&Matrix::new(m, n, |i, j| a.at(order[i], j)), ty);
            }
        }
    }
}

#[test]
fn cholesky_recovers_the_factor_or_names_the_bad_pivot() {
    let mut rng = Rng::with_seed(2);
    for (ty, n, lower) in [(F32, 70, true), (F64, 13, false), (C64, 32, false), (C128, 97, true)] {
        let factor = random_triangle(&mut rng, ty, n, lower).map(|i, j, x| if i == j { 4.0 * x } else { x });
        let a = if lower { &factor * &factor.adjoint() } else { &factor.adjoint() * &factor };
        let indefinite = a.map(|i, j, x| if (i, j) == (n - 3, n - 3) { -x } else { x });
        let both = Matrix::batch(ty, &[a, indefinite].map(|a| a.triangle(lower, 7.0)));
        let op = custom_call("cusolver_potrf_ffi", ty, &format!("{{lower = {lower}}}"));
        for results in on_cpus(op, std::slice::from_ref(&both), &[both.shape().clone(), shape(S32, &[2])]) {
            Matrix::read(&results[0], 0).assert_near(&factor.triangle(lower, 7.0), ty);
            assert_eq!(numbers(&results[1]), [0.0, (n - 2) as f64]);
        }
    }
}

#[test]
fn triangular_solves_read_only_their_triangle() {
    let (mut rng, n) = (Rng::with_seed(3), 75);
    // Each of the four ways to read the matrix, for a few right-hand sides and for many.
    for case in 0..8 {
        let (ty, count) = (TYPES[(case + case / 4) % 4], if case < 4 { 2 } else { 37 });
        let transpose = if case & 1 == 0 { MatrixTranspose::None } else { MatrixTranspose::Adjoint };
        let spec =
            TriangularSolveSpec { left_side: true, lower: case & 2 == 0, unit_diagonal: case % 3 == 0, transpose };
        let a = random_triangle(&mut rng, ty, n, spec.lower).map(|_, _, x| x / 8.0);
        let with_diagonal = |value: f64| a.map(|i, j, x| if i == j && spec.unit_diagonal { value.into() } else { x });
        let applied = if case & 1 == 0 { with_diagonal(1.0) } else { with_diagonal(1.0).adjoint() };
        let x = Matrix::random(&mut rng, ty, n, count);
        let b = Matrix::batch(ty, &[&applied * &x]);
        let a = Matrix::batch(ty, &[with_diagonal(f64::NAN).triangle(spec.lower, f64::NAN)]);
        for results in on_cpus(Op::TriangularSolve(spec), &[a, b.clone()], &[b.shape().clone()]) {
            Matrix::read(&results[0], 0).assert_near(&x, ty);
        }
    }
}

#[test]
fn q_is_unitary_and_relates_the_matrix_and_r() {
    let mut rng = Rng::with_seed(4);
    for (ty, m, n) in [(F32, 70, 70), (F64, 2100, 11), (C64, 21, 70), (C128, 50, 35)] {
        let (matrices, k) = (hard_matrices(&mut rng, ty, m, n), m.min(n));
        let a = Matrix::batch(ty, &matrices);
        let results = [a.shape().clone(), shape(ty, &[6, k])];
        let [factored, _] = on_cpus(custom_call("lapack_?geqrf_ffi", ty, ""), std::slice::from_ref(&a), &results);
        let factors = |problem| Matrix::read(&factored[0], problem);
        let vectors = Matrix::batch(ty, &Vec::from_iter((0..6).map(|problem| factors(problem).corner(m, k))));
        let (q_shape, operands) = (vectors.shape().clone(), [vectors, factored[1].clone(), a]);
        let formed = on_cpus(custom_call("cusolver_orgqr_ffi", ty, ""), &operands[..2], &[q_shape]);
        let adjoint = custom_call("cusolver_ormqr_ffi", ty, "{left = true, transpose = true}");
        for (q, product) in formed.iter().zip(on_cpus(adjoint, &operands, &results[..1])) {
            for (problem, a) in matrices.iter().enumerate() {
                let (q, r) = (Matrix::read(&q[0], problem), factors(problem).triangle(false, 0.0));
                q.assert_orthonormal_columns(ty);
                (&q * &r.corner(k, n)).assert_near(a, ty);
                Matrix::read(&product[0], problem).assert_near(&r, ty);
            }
        }
    }
}

fn syevd(ty: ElementType, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let (a, count) = (Matrix::batch(ty, matrices), matrices.len());
    let results = [a.shape().clone(), shape(ty.part(), &[count, matrices[0].rows]), shape(S32, &[count])];
    on_cpus(custom_call("cusolver_syevd_ffi", ty, "{lower = true}"), &[a], &results)
}

fn gesdd(ty: ElementType, mode: u8, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let (a, count, m, n) = (Matrix::batch(ty, matrices), matrices.len(), matrices[0].rows, matrices[0].columns);
    let [left, right] = if mode == b'A' { [m, n] } else { [m.min(n); 2] };
    let vectors = [shape(ty, &[count, m, left]), shape(ty, &[count, right, n])];
    let results = [&[a.shape().clone(), shape(ty.part(), &[count, m.min(n)])], &vectors[..], &[shape(S32, &[count])]];
    on_cpus(custom_call("lapack_?gesdd_ffi", ty, &format!("{{mode = {mode} : ui8}}")), &[a], &results.concat())
}

/// Those and others that divide and conquer must deflate: with equal values, and with Wilkinson's close pairs.
fn spectral_matrices(rng: &mut Rng, ty: ElementType, m: usize, n: usize) -> Vec<Matrix> {
    let banded = |glue: f64| {
        Matrix::new(m, n, |i, j| match i.abs_diff(j) {
            0 => (i % 21).abs_diff(10) as f64,
            1 => {
                if i.max(j) % 21 == 0 {
                    glue
                } else {
                    1.0
                }
            }
            _ => 0.0,
        })
    };
    let others = [
        Matrix::identity(m, n),
        Matrix::new(m, n, |i, j| f64::from(i == j) + 1.0 / 64.0),
        banded(1.0 / 4096.0),
        banded(0.0),
    ];
    hard_matrices(rng, ty, m, n).into_iter().chain(others).collect()
}

#[test]
fn eigenvectors_are_unitary_and_rebuild_the_matrix() {
    let mut rng = Rng::with_seed(5);
    for (ty, n) in [(F32, 65), (F64, 47), (C64, 5), (C128, 32)] {
        let hermitian = |a: &Matrix| a.map(|i, j, x| x + a.at(j, i).conj());
        let matrices = Vec::from_iter(spectral_matrices(&mut rng, ty, n, n).iter().map(hermitian));
        for results in syevd(ty, &Vec::from_iter(matrices.iter().map(|a| a.triangle(true, f64::NAN)))) {
            assert_eq!(numbers(&results[2]), [0.0; 10]);
            for (problem, a) in matrices.iter().enumerate() {
                let [vectors, values] = [0, 1].map(|at| Matrix::read(&results[at], problem));
                assert!((0..n).map(|j| values.at(0, j).re).is_sorted());
                vectors.assert_orthonormal_columns(ty);
                recombine(&vectors, &values, &vectors).assert_near(a, ty);
            }
        }
    }
}

#[test]
fn singular_vectors_are_unitary_and_rebuild_the_matrix() {
    let mut rng = Rng::with_seed(6);
    for (ty, m, n, mode) in [(F32, 64, 64, b'S'), (F64, 49, 43, b'A'), (C64, 7, 40, b'A'), (C128, 60, 31, b'S')] {
        let matrices = spectral_matrices(&mut rng, ty, m, n);
        for results in gesdd(ty, mode, &matrices) {
            assert_eq!(numbers(&results[4]), [0.0; 10]);
            for (problem, a) in matrices.iter().enumerate() {
                let [values, u, adjoint_v] = [1, 2, 3].map(|at| Matrix::read(&results[at], problem));
                if *a == Matrix::identity(m, n) {
                    u.assert_near(&Matrix::identity(m, u.columns), ty);
                }
                assert!((0..m.min(n)).map(|j| -values.at(0, j).re).chain([0.0]).is_sorted());
                u.assert_orthonormal_columns(ty);
                adjoint_v.adjoint().assert_orthonormal_columns(ty);
                recombine(&u, &values, &adjoint_v.adjoint()).assert_near(a, ty);
            }
        }
    }
}

/// D A D, for a diagonal D of powers of two in no order, has the determinant of A times that of D squared. The product
/// of the values gives that only if the smallest, at 2^-48 of the largest, are accurate for their size.
#[test]
fn the_small_values_of_a_graded_matrix_are_accurate() {
    let (mut rng, n) = (Rng::with_seed(7), 25);
    let mut exponents = Vec::from_iter(0..n as i32);
    rng.shuffle(&mut exponents);
    // The identity plus ones, whose determinant is n + 1.
    let graded = [Matrix::new(n, n, |i, j| (1.0 + f64::from(i == j)) * 0.5f64.powi(exponents[i] + exponents[j]))];
    let determinant = (n + 1) as f64 * 0.25f64.powi(exponents.iter().sum());
    for results in syevd(F32, &graded).into_iter().chain(gesdd(F32, b'N', &graded)) {
        let product: f64 = numbers(&results[1]).iter().product();
        assert!((product / determinant - 1.0).abs() < 10.0 * tolerance(F32), "{product}, not {determinant}");
    }
}

#[test]
fn a_diagonal_matrix_has_exact_values_and_one_that_is_not_finite_fails_alone() {
    let diagonal = Vec::from_iter((0..9).map(|i| f64::from(i) * 0.3f64.powi(40 - 5 * i)));
    let with = |corner: f64| {
        Matrix::new(9, 9, |i, j| {
            if i == j {
                diagonal[i]
            } else if i + j == 8 {
                corner
            } else {
                0.0
            }
        })
    };
    let matrices = [0.0, f64::NAN, f64::INFINITY].map(with);
    for results in syevd(F64, &matrices).into_iter().chain(gesdd(F64, b'S', &matrices)) {
        let mut values = numbers(&results[1]);
        values[..9].sort_by(f64::total_cmp);
        assert_eq!(values[..9], diagonal);
        assert!(values[9..].iter().all(|value| value.is_nan()));
        assert_eq!(numbers(results.last().unwrap()), [0.0, 1.0, 1.0]);
    }
}
