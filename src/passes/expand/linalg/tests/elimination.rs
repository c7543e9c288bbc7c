//! LU, Cholesky, and the triangular and tridiagonal solves. Sizes above 32 take more than one panel.

use super::harness::{Matrix, TYPES, both_ways, custom_call, numbers};
use crate::array::ElementType::{self, Bf16, C64, C128, F32, F64, S32};
use crate::array::{Array, ArrayShape, Scalar};
use crate::hlo::formula::epsilon_and_tiniest;
use crate::hlo::{MatrixTranspose, Op, TriangularSolveSpec};
use fastrand::Rng;
use num_complex::Complex64;

fn lu(ty: ElementType, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let a = Matrix::batch(ty, matrices);
    let dims = a.shape().dims.clone();
    let results =
        [a.shape().clone(), ArrayShape::new(S32, [dims[0], dims[1].min(dims[2])]), ArrayShape::new(S32, [dims[0]])];
    both_ways(custom_call("lapack_?getrf_ffi", ty, ""), &[a], &results)
}

#[test]
fn lu_multiplies_back_to_the_swapped_rows() {
    let mut rng = Rng::with_seed(1);
    let small = TYPES.into_iter().flat_map(|ty| [(ty, 1, 1), (ty, 5, 5), (ty, 6, 3), (ty, 3, 6), (ty, 0, 2)]);
    for (ty, m, n) in small.chain([(F64, 35, 50), (C128, 50, 33)]) {
        let matrices = [(); 2].map(|()| Matrix::random(&mut rng, ty, m, n));
        let [interpreted, expanded] = lu(ty, &matrices);
        assert_eq!(interpreted[1..], expanded[1..]);
        for results in [interpreted, expanded] {
            assert_eq!(numbers(&results[2]), [0.0; 2]);
            for (problem, a) in matrices.iter().enumerate() {
                let (factors, pivots) = (Matrix::read(&results[0], problem), Matrix::read(&results[1], problem));
                let mut order: Vec<usize> = (0..m).collect();
                (0..m.min(n)).for_each(|row| order.swap(row, pivots.at(0, row).re as usize - 1));
                let l =
                    factors.corner(m, m.min(n)).triangle(true, 0.0).map(|i, j, x| if i == j { 1.0.into() } else { x });
                let u = factors.corner(m.min(n), n).triangle(false, 0.0);
                (&l * &u).assert_near(&Matrix::new(m, n, |i, j| a.at(order[i], j)), ty);
            }
        }
    }
}

#[test]
fn lu_pivots_and_reports_as_lapack_does() {
    for results in lu(F32, &[Matrix::of(&[[0.0, 1.0, 2.0], [0.0, 2.0, 4.0], [0.0, 4.0, 8.0]])]) {
        assert_eq!(numbers(&results[0]), [0.0, 1.0, 2.0, 0.0, 4.0, 8.0, 0.0, 0.5, 0.0]);
        assert_eq!((numbers(&results[1]), numbers(&results[2])), (vec![1.0, 3.0, 3.0], vec![1.0]));
    }
    for results in lu(F32, &[Matrix::of(&[[4.0, 9.0, 9.0], [2.0, f64::NAN, 9.0], [6.0, 1.0, 5.0]])]) {
        assert_eq!((numbers(&results[1]), numbers(&results[2])), (vec![3.0, 2.0, 3.0], vec![0.0]));
    }
    // 3 + 3i is the shorter, but has the larger sum of parts.
    for results in lu(C64, &[Matrix::of(&[[Complex64::new(5.0, 0.0)], [Complex64::new(3.0, 3.0)]])]) {
        assert_eq!(numbers(&results[1]), [2.0]);
    }
}

#[test]
fn pivots_become_a_permutation() {
    let permute = |dims: [i64; 2], pivots: &[i128]| {
        let pivots = Array::from_values(ArrayShape::new(S32, dims), pivots.iter().copied().map(Scalar::Int));
        let op = custom_call("cu_lu_pivots_to_permutation", F32, "");
        both_ways(op, &[pivots], &[ArrayShape::new(S32, [dims[0], 4])]).map(|results| numbers(&results[0]))
    };
    assert_eq!(permute([2, 3], &[2, 3, 3, 1, 9, -1]), [[2.0, 3.0, 1.0, 0.0, 1.0, 0.0, 2.0, 3.0]; 2]);
    assert_eq!(permute([1, 0], &[]), [[0.0, 1.0, 2.0, 3.0]; 2]);
}

fn potrf(ty: ElementType, lower: bool, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let a = Matrix::batch(ty, matrices);
    let results = [a.shape().clone(), ArrayShape::new(S32, [matrices.len() as i64])];
    both_ways(custom_call("cusolver_potrf_ffi", ty, &format!("{{lower = {lower}}}")), &[a], &results)
}

fn cholesky(ty: ElementType, lower: bool, matrices: &[Matrix]) -> [Vec<Array>; 2] {
    let a = Matrix::batch(ty, matrices);
    both_ways(Op::Cholesky { lower }, std::slice::from_ref(&a), &[a.shape().clone()])
}

/// A well-conditioned triangular matrix with a positive diagonal.
pub fn random_triangle(rng: &mut Rng, ty: ElementType, n: usize, lower: bool) -> Matrix {
    Matrix::random(rng, ty, n, n).triangle(lower, 0.0).map(|i, j, x| if i == j { (x.re + 4.0).into() } else { x })
}

#[test]
fn cholesky_recovers_the_factor_from_one_triangle() {
    let mut rng = Rng::with_seed(2);
    for (ty, n) in TYPES.into_iter().flat_map(|ty| [(ty, 0), (ty, 1), (ty, 6)]).chain([(C128, 35)]) {
        for lower in [true, false] {
            let factors = [(); 2].map(|()| random_triangle(&mut rng, ty, n, lower));
            let products = factors.clone().map(|f| if lower { &f * &f.adjoint() } else { &f.adjoint() * &f });
            for results in cholesky(ty, lower, &products.clone().map(|a| a.triangle(lower, f64::NAN))) {
                (0..2).for_each(|at| Matrix::read(&results[0], at).assert_near(&factors[at], ty));
            }
            for results in potrf(ty, lower, &[products[0].triangle(lower, 7.0)]) {
                Matrix::read(&results[0], 0).assert_near(&factors[0].triangle(lower, 7.0), ty);
                assert_eq!(numbers(&results[1]), [0.0]);
            }
        }
    }
}

#[test]
fn cholesky_reports_each_indefinite_matrix() {
    let matrices = [[[4.0, 0.0], [2.0, -3.0]], [[4.0, 0.0], [2.0, 2.0]], [[0.0; 2]; 2]].map(|rows| Matrix::of(&rows));
    for results in potrf(F32, true, &matrices) {
        assert_eq!(numbers(&results[1]), [2.0, 0.0, 1.0]);
    }
    for results in [F32, Bf16].into_iter().flat_map(|ty| cholesky(ty, true, &matrices)) {
        let values = numbers(&results[0]);
        assert!(values[..4].iter().chain(&values[8..]).all(|value| value.is_nan()));
        assert_eq!(values[4..8], [2.0, 0.0, 1.0, 1.0]);
    }
}

fn check_triangular_solve(rng: &mut Rng, ty: ElementType, n: usize, spec: TriangularSolveSpec) {
    let a = random_triangle(rng, ty, n, spec.lower);
    let with_diagonal = |value: f64| a.map(|i, j, x| if i == j && spec.unit_diagonal { value.into() } else { x });
    let applied = match spec.transpose {
        MatrixTranspose::None => with_diagonal(1.0),
        MatrixTranspose::Transpose => with_diagonal(1.0).transpose(),
        MatrixTranspose::Adjoint => with_diagonal(1.0).adjoint(),
    };
    let x = if spec.left_side { Matrix::random(rng, ty, n, 3) } else { Matrix::random(rng, ty, 3, n) };
    let b = Matrix::batch(ty, &[if spec.left_side { &applied * &x } else { &x * &applied }]);
    let a = Matrix::batch(ty, &[with_diagonal(f64::NAN).triangle(spec.lower, f64::NAN)]);
    for results in both_ways(Op::TriangularSolve(spec), &[a, b.clone()], &[b.shape().clone()]) {
        Matrix::read(&results[0], 0).assert_near(&x, ty);
    }
}

#[test]
fn triangular_solves_read_only_their_triangle() {
    let mut rng = Rng::with_seed(3);
    for options in 0..8 {
        for &transpose in MatrixTranspose::ALL {
            let [left_side, lower, unit_diagonal] = [1, 2, 4].map(|bit| options & bit != 0);
            let spec = TriangularSolveSpec { left_side, lower, unit_diagonal, transpose };
            TYPES.into_iter().for_each(|ty| check_triangular_solve(&mut rng, ty, 4, spec));
            check_triangular_solve(&mut rng, F32, 0, spec);
            if !unit_diagonal && transpose == MatrixTranspose::Adjoint {
                check_triangular_solve(&mut rng, C128, 70, spec);
            }
        }
    }
}

fn gtsv(ty: ElementType, diagonals: &Matrix, b: &Matrix) -> [Vec<Array>; 2] {
    let n = diagonals.columns;
    let row = |at| {
        Array::from_values(ArrayShape::new(ty, [1, n as i64]), (0..n).map(|i| Scalar::Complex(diagonals.at(at, i))))
    };
    let arguments = [row(0), row(1), row(2), Matrix::batch(ty, std::slice::from_ref(b))];
    let results: Vec<_> =
        arguments.iter().map(|array| array.shape().clone()).chain([ArrayShape::new(S32, [1])]).collect();
    both_ways(custom_call("lapack_?gtsv_ffi", ty, ""), &arguments, &results)
}

#[test]
fn tridiagonal_solves_multiply_back() {
    let mut rng = Rng::with_seed(4);
    for (ty, n) in TYPES.into_iter().flat_map(|ty| [(ty, 1), (ty, 2), (ty, 9)]) {
        let diagonals = Matrix::random(&mut rng, ty, 3, n);
        let a = Matrix::new(n, n, |i, j| if i.abs_diff(j) <= 1 { diagonals.at(j + 1 - i, i) } else { 0.0.into() });
        let b = &a * &Matrix::random(&mut rng, ty, n, 2);
        for results in gtsv(ty, &diagonals, &b) {
            (&a * &Matrix::read(&results[3], 0)).assert_near(&b, ty);
            assert_eq!(numbers(&results[4]), [0.0]);
        }
    }
}

#[test]
fn a_perturbed_tridiagonal_solve_changes_only_the_pivots_that_it_cannot_divide_by() {
    let solve = |ty, diagonals: [[f64; 2]; 3], b: [f64; 2]| {
        let row =
            |row: [f64; 2]| Array::from_values(ArrayShape::new(ty, [1, 2]), row.map(|it| Scalar::Complex(it.into())));
        let b = Matrix::batch(ty, &[Matrix::of(&b.map(|it| [it]))]);
        let (results, arguments) = ([b.shape().clone()], [&diagonals.map(row)[..], &[b]].concat());
        let solutions = both_ways(custom_call("tridiagonal_solve_perturbed_ffi", ty, ""), &arguments, &results);
        solutions.map(|results| [0, 1].map(|at| results[0].get(at).to_complex().re))
    };
    for ty in TYPES {
        let (epsilon, tiniest) = epsilon_and_tiniest(ty);
        let small = epsilon * epsilon;
        assert_eq!(solve(ty, [[0.0; 2], [small, 2.0], [0.0; 2]], [1.0, 1.0]), [[1.0 / small, 0.5]; 2]);
        // U is [[1, 4], [0, 0]], so the last pivot becomes 4 epsilon.
        let last = 1.0 / epsilon;
        assert_eq!(solve(ty, [[0.0, 1.0], [1.0, 4.0], [4.0, 0.0]], [0.0, 4.0]), [[-4.0 * last, last]; 2]);
        assert_eq!(solve(ty, [[0.0; 2]; 3], [1.0, 1.0]), [[1.0 / tiniest; 2]; 2]);
    }
}

#[test]
fn tridiagonal_factors_and_info_are_lapacks() {
    let system = |main| Matrix::of(&[[77.0, 5.0, 0.0, 7.0], main, [1.0, 3.0, 2.0, 88.0]]);
    let ones = Matrix::new(4, 1, |_, _| 1.0);
    for results in gtsv(F64, &system([0.0; 4]), &ones) {
        let factors = [0, 1, 2].map(|at| numbers(&results[at]));
        assert_eq!(factors, [[77.0, 3.0, 0.0, 7.0], [5.0, 1.0, 7.0, 2.0], [0.0, 0.0, 0.0, 88.0]]);
    }
    for results in gtsv(F64, &system([1.0, 5.0, 0.0, 0.0]), &ones) {
        assert_eq!(numbers(&results[4]), [2.0]);
    }
}
