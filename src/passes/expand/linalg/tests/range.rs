//! Matrices at the ends of the range. Scaling by a power of two is exact, so they must give the scaled results of an
//! ordinary matrix, although an intermediate value of the plain algorithm would overflow or be flushed.

use super::harness::{Matrix, TYPES, both_ways, custom_call};
use crate::array::ElementType::{self, F32, S32};
use crate::array::{Array, ArrayShape};
use crate::hlo::formula::epsilon_and_tiniest;
use crate::hlo::{MatrixTranspose, Op, TriangularSolveSpec};
use num_complex::Complex64;

/// One and a tiny scale.
fn scales(ty: ElementType) -> [f64; 2] {
    [1.0, 2f64.powi(if ty.part() == F32 { -124 } else { -1020 })]
}

/// Positive definite. At the tiny scale, a product below a quarter is denormal.
fn matrix(ty: ElementType) -> Matrix {
    let real = Matrix::of(&[[3.0, 0.5, -0.625], [0.5, 3.5, 0.75], [-0.625, 0.75, 2.75]]);
    real.map(|i, j, x| x + Complex64::new(0.0, if ty.is_complex() { 0.5 * (i as f64 - j as f64) } else { 0.0 }))
}

fn scaled(ty: ElementType, a: &Matrix, scales: [f64; 2]) -> Array {
    Matrix::batch(ty, &scales.map(|scale| a.map(|_, _, x| x * scale)))
}

/// The second of a batch is the first times `factor(row, column)`, but for parts that are then denormal.
#[track_caller]
fn assert_scales(results: [Vec<Array>; 2], at: usize, factor: impl Fn(usize, usize) -> f64) {
    let ty = results[0][at].shape().ty;
    let flushed = |part: f64| if part.abs() < epsilon_and_tiniest(ty).1 { 0.0 } else { part };
    let unscaled = |i, j, x: Complex64| Complex64::new(flushed(x.re), flushed(x.im)) / factor(i, j);
    let expected = Matrix::read(&results[0][at], 0).map(|i, j, x| unscaled(i, j, x * factor(i, j)));
    for results in results {
        Matrix::read(&results[at], 1).map(unscaled).assert_near(&expected, ty);
    }
}

#[test]
fn tiny_matrices_keep_their_precision_in_factors() {
    for ty in TYPES {
        let (a, tiny) = (scaled(ty, &matrix(ty), scales(ty)), scales(ty)[1]);
        let run =
            |op, rest: &[ArrayShape]| both_ways(op, std::slice::from_ref(&a), &[&[a.shape().clone()], rest].concat());
        let (vector, info) = (|ty| ArrayShape::new(ty, [2, 3]), ArrayShape::new(S32, [2]));
        let upper = |i, j| if i <= j { tiny } else { 1.0 };
        assert_scales(run(custom_call("Qr", ty, ""), &[vector(ty)]), 0, upper);
        assert_scales(run(custom_call("cusolver_getrf_ffi", ty, ""), &[vector(S32), info]), 0, upper);
        assert_scales(run(Op::Cholesky { lower: true }, &[]), 0, |_, _| tiny.sqrt());
        assert_scales(run(custom_call("Eigh", ty, "1,1,100,1e-6"), &[vector(ty.part())]), 1, |_, _| tiny);
    }
}

#[test]
fn tiny_systems_keep_their_solutions() {
    for ty in TYPES {
        let [a, b] = [matrix(ty), matrix(ty).corner(3, 2)].map(|a| scaled(ty, &a, scales(ty)));
        let result = [b.shape().clone()];
        let spec = TriangularSolveSpec {
            left_side: true,
            lower: false,
            unit_diagonal: false,
            transpose: MatrixTranspose::None,
        };
        assert_scales(both_ways(Op::TriangularSolve(spec), &[a, b.clone()], &result), 0, |_, _| 1.0);
        let [side, main] = [0.5, 3.0].map(|x| {
            let rows = scaled(ty, &Matrix::of(&[[x; 3]]), scales(ty));
            Array::from_values(ArrayShape::new(ty, [2, 3]), rows.values())
        });
        let op = custom_call("cusparse_gtsv2_ffi", ty, "");
        assert_scales(both_ways(op, &[side.clone(), main, side, b], &result), 0, |_, _| 1.0);
    }
}

#[test]
fn a_reflection_does_not_overflow_before_its_result() {
    let huge = 2f64.powi(126);
    let a = scaled(F32, &matrix(F32), [1.0, huge]);
    let results = [a.shape().clone(), ArrayShape::new(F32, [2, 3])];
    assert_scales(both_ways(custom_call("Qr", F32, ""), &[a], &results), 0, |i, j| if i <= j { huge } else { 1.0 });
}
