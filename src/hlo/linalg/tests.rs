use super::*;
use crate::array::Shape;
use crate::hlo::CustomCallSpec;
use ElementType::{C64, F16, F32, F64, S32};

fn read(target: &str, config: &str) -> Result<Option<LinalgCall>, String> {
    LinalgCall::read(&CustomCallSpec { target: target.into(), config: config.into(), ..CustomCallSpec::seed() })
}

fn array(ty: ElementType, dims: &[i64]) -> Shape {
    ArrayShape::new(ty, dims).into()
}

fn fault(target: &str, config: &str, operands: &[Shape], result: Shape) -> String {
    let operands: Vec<&Shape> = operands.iter().collect();
    read(target, config).unwrap().unwrap().check(&operands, &result).unwrap_err()
}

#[test]
fn reads_options_under_each_family_of_names() {
    let routine = |target, config| read(target, config).unwrap().unwrap().routine;
    assert_eq!(routine("lapack_zpotrf_ffi", "{uplo = 85 : ui8}"), Routine::Cholesky { lower: false });
    assert_eq!(routine("cusolver_potrf_ffi", "{lower = true}"), Routine::Cholesky { lower: true });
    assert_eq!(
        routine("cusolver_gesvd_ffi", "{compute_uv = true, full_matrices = false, transposed = true}"),
        Routine::Svd { vectors: Some(SingularVectors::Thin), results: SvdResults::AdjointVThenU }
    );
    assert_eq!(routine("Eigh", "0,1,100,1e-6"), Routine::Eigh { lower: false });
    assert_eq!(
        routine("lapack_cgeev_ffi", "{compute_left = 78 : ui8, compute_right = 86 : ui8}"),
        routine("cuhybrid_eig_comp", r#"{left = false, magma = "auto", right = true}"#)
    );
    assert_eq!(routine("cusolver_sytrd_ffi", "{lower = false}"), Routine::Tridiagonal { lower: false });
    assert_eq!(read("lapack_sggev_ffi", "{}"), Ok(None));
    assert_eq!(read("my_kernel", "any bytes"), Ok(None));
}

#[test]
fn names_a_bad_option() {
    assert_eq!(read("lapack_spotrf_ffi", "{}").unwrap_err(), "backend_config has no uplo");
    assert_eq!(
        read("lapack_sgees_ffi", "{mode = 86 : ui8, sort = 83 : ui8}").unwrap_err(),
        "backend_config's sort should be 78 (N), not 83"
    );
    assert_eq!(
        read("Eigh", "1,100").unwrap_err(),
        r#"backend_config should be four numbers, "lower,sort_eigenvalues,max_iter,tol", not "1,100""#
    );
    assert_eq!(
        read("lapack_spotrf_ffi", "{uplo = 1 : ui8}").unwrap_err(),
        "backend_config's uplo should be 76 (L) or 85 (U), not 1"
    );
}

#[test]
fn names_a_bad_shape() {
    let a = || array(F32, &[2, 4, 3]);
    assert_eq!(fault("cusolver_orgqr_ffi", "", &[a()], a()), "this routine takes 2 operands, not 1");
    assert_eq!(
        fault("cusolver_orgqr_ffi", "", &[a(), array(F32, &[2, 4])], a()),
        "operand 1 should be f32[2,3], not f32[2,4]"
    );
    assert_eq!(fault("lapack_sgetrf_ffi", "", &[a()], a()), "this routine gives 3 arrays, not 1");
    let reduced = Shape::Tuple(vec![a(), array(F32, &[2, 3]), array(S32, &[2])]);
    assert_eq!(fault("lapack_sgehrd_ffi", "", &[a()], reduced), "operand 0 should be f32[2,4,4], not f32[2,4,3]");
    assert_eq!(
        fault("lapack_cungqr_ffi", "", &[array(F64, &[3, 3]), array(C64, &[3])], array(C64, &[3, 3])),
        "operand 0 should be c64[3,3], not f64[3,3]"
    );
    assert_eq!(
        fault("cusolver_getrf_ffi", "", &[array(F16, &[3, 3])], a()),
        "this routine takes f32, f64, c64 or c128, not f16"
    );
    assert_eq!(
        fault("cusolver_getrf_ffi", "", &[array(F32, &[3])], a()),
        "f32[3] is not a matrix or a batch of matrices"
    );
    assert_eq!(
        fault("cu_lu_pivots_to_permutation", "", &[array(S32, &[5])], array(S32, &[4])),
        "result 0 should be s32[5], not s32[4]"
    );
}
