//! The linear algebra that front ends emit as calls to LAPACK, cuSOLVER and cuSPARSE, or to XLA itself.
//!
//! Matrices lie in the last two dimensions, and any before them are a batch. `info` is an s32 for each matrix:
//! 0, or else LAPACK's code for what went wrong with it.

use super::backend_config::Config;
use super::{CustomCallSpec, MatrixTranspose, TriangularSolveSpec};
use crate::array::{ArrayShape, ElementType, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinalgCall {
    pub routine: Routine,
    library: Library,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Library {
    /// With the element type that the name spells out.
    Lapack(ElementType),
    Cuda,
    /// Its routines take narrow floats too, and give no `info`.
    Xla,
}

/// Eigenvectors and right singular vectors are scaled so that their first element is real and not negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// `getrf`: a -> (L and U in one matrix, the row swapped with each row counting from 1, info).
    Lu,
    /// a -> (L and U in one matrix, the row swapped with each row counting from 0, the order of the rows after that).
    LuWithPermutation,
    /// Row swaps counting from 0 -> the order of the rows after them. A swap out of range is skipped.
    PivotsToPermutation,
    /// `potrf`: a -> (a with one triangle replaced by its factor, info).
    Cholesky { lower: bool },
    /// `geqrf`: a -> (R above the Householder vectors, their scales).
    Qr,
    /// `orgqr`: the results of `Qr` -> the first columns of Q.
    FormQ,
    /// `ormqr`: the results of `Qr`, and c -> c times Q or its adjoint.
    MultiplyByQ { left_side: bool, adjoint: bool },
    /// `syevd`: a -> (eigenvectors as columns, ascending eigenvalues, info).
    Eigh { lower: bool },
    /// `gesdd` and its kin: a -> (scratch, descending singular values, two sets of vectors, info).
    /// Vectors that are not computed are zeros of any shape.
    Svd { vectors: Option<SingularVectors>, results: SvdResults },
    /// `trsm`: (a, b) -> x.
    TriangularSolve(TriangularSolveSpec),
    /// `gtsv`: (lower, main and upper diagonals, b) -> x, or (three diagonals of U, x, info) `with_factors`.
    /// The first element of the lower diagonal and the last of the upper lie outside the matrix.
    TridiagonalSolve { with_factors: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SingularVectors {
    /// As many on each side as there are singular values.
    Thin,
    /// Square matrices.
    Full,
}

/// How the factors of U S V^H are returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SvdResults {
    UThenAdjointV,
    AdjointVThenU,
    UThenV,
}

impl LinalgCall {
    /// `None` for a call to anything else. The error says what is wrong with the call's `backend_config`.
    pub fn read(spec: &CustomCallSpec) -> Result<Option<Self>, String> {
        let config = || Config::parse(&spec.config);
        let target = spec.target.as_str();
        if let Some((ty, name)) = lapack_name(target) {
            return Ok(lapack_routine(name, &config()?)?.map(|routine| Self { routine, library: Library::Lapack(ty) }));
        }
        if let Some(routine) = xla_routine(spec)? {
            return Ok(Some(Self { routine, library: Library::Xla }));
        }
        let routine = match target {
            "cu_lu_pivots_to_permutation" => Routine::PivotsToPermutation,
            "cusolver_getrf_ffi" => Routine::Lu,
            "cusolver_potrf_ffi" => Routine::Cholesky { lower: config()?.required("lower")? },
            "cusolver_geqrf_ffi" => Routine::Qr,
            "cusolver_orgqr_ffi" => Routine::FormQ,
            "cusolver_ormqr_ffi" => multiply_by_q(&config()?)?,
            "cusolver_syevd_ffi" => Routine::Eigh { lower: config()?.required("lower")? },
            "cusolver_gesvdj_ffi" | "cusolver_gesvdp_ffi" => cusolver_svd(&config()?, SvdResults::UThenV)?,
            "cusolver_gesvd_ffi" => {
                let config = config()?;
                let transposed = config.required("transposed")?;
                cusolver_svd(&config, if transposed { SvdResults::AdjointVThenU } else { SvdResults::UThenAdjointV })?
            }
            "cusparse_gtsv2_ffi" => Routine::TridiagonalSolve { with_factors: false },
            _ => return Ok(None),
        };
        Ok(Some(Self { routine, library: Library::Cuda }))
    }

    /// Says why the operands or the result do not suit the routine, if they do not.
    pub fn check(&self, operands: &[&Shape], result: &Shape) -> Result<(), String> {
        fn arrays<'s>(shapes: impl IntoIterator<Item = &'s Shape>) -> Result<Vec<&'s ArrayShape>, String> {
            let array =
                |shape: &'s Shape| shape.as_array().ok_or_else(|| format!("{shape} stands where an array should"));
            shapes.into_iter().map(array).collect()
        }
        let operands = &arrays(operands.iter().copied())?;
        let results = &match result {
            Shape::Tuple(elements) => arrays(elements)?,
            Shape::Array(_) | Shape::Token => arrays([result])?,
        };
        let count = self.routine.operand_count();
        if operands.len() != count {
            return Err(format!("this routine takes {count} operands, not {}", operands.len()));
        }
        let (expected_operands, expected_results) = self.signature(operands, results)?;
        if results.len() != expected_results.len() {
            return Err(format!("this routine gives {} arrays, not {}", expected_results.len(), results.len()));
        }
        for (role, actual, expected) in
            [("operand", operands, expected_operands), ("result", results, expected_results)]
        {
            for (position, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                if actual.ty != expected.ty || actual.dims != expected.dims {
                    return Err(format!("{role} {position} should be {expected}, not {actual}"));
                }
            }
        }
        Ok(())
    }

    /// The operands and results that go with the sizes which the call is free to choose.
    fn signature(
        &self,
        operands: &[&ArrayShape],
        results: &[&ArrayShape],
    ) -> Result<(Vec<ArrayShape>, Vec<ArrayShape>), String> {
        let leading = match self.routine {
            Routine::PivotsToPermutation => return permutation_signature(operands[0], results),
            Routine::TridiagonalSolve { .. } => operands[3],
            _ => operands[0],
        };
        let (batch, m, n) = split_matrices(leading)?;
        let ty = if let Library::Lapack(named) = self.library { named } else { leading.ty };
        let computed = if self.library == Library::Xla { ty.accumulator() } else { ty };
        if !matches!(computed.part(), ElementType::F32 | ElementType::F64) {
            return Err(format!("this routine takes f32, f64, c64 or c128, not {ty}"));
        }
        let k = m.min(n);
        let batched = |ty, dims: &[i64]| ArrayShape::new(ty, [batch, dims].concat());
        let (a, square, info) = (batched(ty, &[m, n]), batched(ty, &[m, m]), batched(ElementType::S32, &[]));
        let scales = || batched(ty, &[operands[1].dims.last().map_or(k, |&count| count.min(k))]);
        // The second factor of a product with a square matrix of order m.
        let factor = |operand: &ArrayShape, left_side: bool| {
            let (_, rows, columns) = split_matrices(operand)?;
            Ok::<_, String>(batched(ty, &if left_side { [m, columns] } else { [rows, m] }))
        };
        Ok(match self.routine {
            Routine::PivotsToPermutation => unreachable!("it takes no matrices"),
            Routine::Lu => (vec![a.clone()], vec![a, batched(ElementType::S32, &[k]), info]),
            Routine::LuWithPermutation => {
                (vec![a.clone()], vec![a, batched(ElementType::S32, &[k]), batched(ElementType::S32, &[m])])
            }
            Routine::Cholesky { .. } => (vec![square.clone()], vec![square, info]),
            Routine::Qr => (vec![a.clone()], vec![a, batched(ty, &[k])]),
            Routine::FormQ if m < n => return Err(format!("{leading} has more columns than Q, which is of order {m}")),
            Routine::FormQ => (vec![a.clone(), scales()], vec![a]),
            Routine::MultiplyByQ { left_side, .. } => {
                let c = factor(operands[2], left_side)?;
                (vec![a, scales(), c.clone()], vec![c])
            }
            Routine::Eigh { .. } => {
                let info = (self.library != Library::Xla).then_some(info);
                (vec![square.clone()], [square, batched(ty.part(), &[m])].into_iter().chain(info).collect())
            }
            Routine::Svd { vectors, results: order } => {
                let [first, second] = match vectors {
                    None => [2, 3].map(|at| results.get(at).map_or_else(|| a.clone(), |&unused| unused.clone())),
                    Some(vectors) => {
                        let (left, right) = if vectors == SingularVectors::Full { (m, n) } else { (k, k) };
                        let (u, adjoint_v) = (batched(ty, &[m, left]), batched(ty, &[right, n]));
                        match order {
                            SvdResults::UThenAdjointV => [u, adjoint_v],
                            SvdResults::AdjointVThenU => [adjoint_v, u],
                            SvdResults::UThenV => [u, batched(ty, &[n, right])],
                        }
                    }
                };
                (vec![a.clone()], vec![a, batched(ty.part(), &[k]), first, second, info])
            }
            Routine::TriangularSolve(spec) => {
                let b = factor(operands[1], spec.left_side)?;
                (vec![square, b.clone()], vec![b])
            }
            Routine::TridiagonalSolve { with_factors } => {
                let system = [vec![batched(ty, &[m]); 3], vec![a.clone()]].concat();
                (system.clone(), if with_factors { [system, vec![info]].concat() } else { vec![a] })
            }
        })
    }
}

impl Routine {
    /// How many of the first operand's dimensions are a batch, as they are of every other array.
    pub fn batch_rank(self, first_operand: &ArrayShape) -> usize {
        let is_vector = matches!(self, Self::PivotsToPermutation | Self::TridiagonalSolve { .. });
        first_operand.rank() - if is_vector { 1 } else { 2 }
    }

    fn operand_count(self) -> usize {
        match self {
            Self::Lu | Self::LuWithPermutation | Self::PivotsToPermutation | Self::Cholesky { .. } => 1,
            Self::Qr | Self::Eigh { .. } | Self::Svd { .. } => 1,
            Self::FormQ | Self::TriangularSolve(_) => 2,
            Self::MultiplyByQ { .. } => 3,
            Self::TridiagonalSolve { .. } => 4,
        }
    }
}

/// Whether the target finds the eigenvalues of a matrix that need not be symmetric.
pub fn is_nonsymmetric_eig(target: &str) -> bool {
    matches!(lapack_name(target), Some((_, "geev")))
        || matches!(target, "cusolver_geev_ffi" | "cuhybrid_eig_real" | "cuhybrid_eig_comp")
}

/// The calls that XLA expands itself, which is what front ends emit when they have no library in mind.
fn xla_routine(spec: &CustomCallSpec) -> Result<Option<Routine>, String> {
    Ok(Some(match spec.target.as_str() {
        "Qr" => Routine::Qr,
        "ProductOfElementaryHouseholderReflectors" => Routine::FormQ,
        "LuDecomposition" => Routine::LuWithPermutation,
        "Eigh" => {
            // Sorted and fully converged values satisfy any choice of the last three.
            let text = String::from_utf8_lossy(&spec.config);
            match text.split(',').map(|field| field.trim().parse::<f64>()).collect::<Result<Vec<_>, _>>().as_deref() {
                Ok(&[lower, _, _, _]) => Routine::Eigh { lower: lower != 0.0 },
                _ => {
                    let form = "four numbers, \"lower,sort_eigenvalues,max_iter,tol\"";
                    return Err(format!("backend_config should be {form}, not {text:?}"));
                }
            }
        }
        _ => return Ok(None),
    }))
}

/// The element type and routine in a name such as `lapack_sgetrf_ffi`.
fn lapack_name(target: &str) -> Option<(ElementType, &str)> {
    let (letter, name) = target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.split_at_checked(1)?;
    let ty = match letter {
        "s" => ElementType::F32,
        "d" => ElementType::F64,
        "c" => ElementType::C64,
        "z" => ElementType::C128,
        _ => return None,
    };
    Some((ty, name))
}

fn lapack_routine(name: &str, config: &Config) -> Result<Option<Routine>, String> {
    let lower = || lapack_option(config, "uplo", &[('L', true), ('U', false)]);
    Ok(Some(match name {
        "getrf" => Routine::Lu,
        "potrf" => Routine::Cholesky { lower: lower()? },
        "geqrf" => Routine::Qr,
        "orgqr" | "ungqr" => Routine::FormQ,
        "ormqr" | "unmqr" => multiply_by_q(config)?,
        // Without eigenvectors (mode N) the first result is scratch, which may as well hold them.
        "syevd" | "heevd" => Routine::Eigh { lower: lower()? },
        "gesdd" | "gesvd" => {
            let modes = [('N', None), ('S', Some(SingularVectors::Thin)), ('A', Some(SingularVectors::Full))];
            Routine::Svd { vectors: lapack_option(config, "mode", &modes)?, results: SvdResults::UThenAdjointV }
        }
        "trsm" => Routine::TriangularSolve(TriangularSolveSpec {
            left_side: lapack_option(config, "side", &[('L', true), ('R', false)])?,
            lower: lower()?,
            unit_diagonal: lapack_option(config, "diag", &[('U', true), ('N', false)])?,
            transpose: lapack_option(
                config,
                "trans_x",
                &[('N', MatrixTranspose::None), ('T', MatrixTranspose::Transpose), ('C', MatrixTranspose::Adjoint)],
            )?,
        }),
        "gtsv" => Routine::TridiagonalSolve { with_factors: true },
        _ => return Ok(None),
    }))
}

/// An option that LAPACK spells as a letter, and the config holds as that letter's code.
fn lapack_option<T: Copy>(config: &Config, name: &str, meanings: &[(char, T)]) -> Result<T, String> {
    let code: u8 = config.required(name)?;
    meanings.iter().find(|(letter, _)| *letter == char::from(code)).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let allowed: Vec<String> = meanings.iter().map(|&(letter, _)| format!("{} ({letter})", letter as u8)).collect();
        format!("backend_config's {name} should be {}, not {code}", allowed.join(" or "))
    })
}

fn multiply_by_q(config: &Config) -> Result<Routine, String> {
    Ok(Routine::MultiplyByQ { left_side: config.required("left")?, adjoint: config.required("transpose")? })
}

fn cusolver_svd(config: &Config, results: SvdResults) -> Result<Routine, String> {
    let size = if config.required("full_matrices")? { SingularVectors::Full } else { SingularVectors::Thin };
    Ok(Routine::Svd { vectors: config.required::<bool>("compute_uv")?.then_some(size), results })
}

/// The batch, rows and columns of an array of matrices.
fn split_matrices(shape: &ArrayShape) -> Result<(&[i64], i64, i64), String> {
    match shape.dims.as_slice() {
        [batch @ .., rows, columns] => Ok((batch, *rows, *columns)),
        _ => Err(format!("{shape} is not a matrix or a batch of matrices")),
    }
}

fn permutation_signature(
    pivots: &ArrayShape,
    results: &[&ArrayShape],
) -> Result<(Vec<ArrayShape>, Vec<ArrayShape>), String> {
    let (&swaps, batch) = pivots.dims.split_last().ok_or("the pivots cannot be a scalar")?;
    let size = results.first().and_then(|result| result.dims.last()).map_or(swaps, |&size| size.max(swaps));
    let vectors = |length| vec![ArrayShape::new(ElementType::S32, [batch, &[length]].concat())];
    Ok((vectors(swaps), vectors(size)))
}

#[cfg(test)]
mod tests {
    use super::*;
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
        assert_eq!(read("lapack_sgees_ffi", "{}"), Ok(None));
        assert_eq!(read("my_kernel", "any bytes"), Ok(None));
        assert!(is_nonsymmetric_eig("lapack_cgeev_ffi") && !is_nonsymmetric_eig("lapack_cheevd_ffi"));
    }

    #[test]
    fn names_a_bad_option() {
        assert_eq!(read("lapack_spotrf_ffi", "{}").unwrap_err(), "backend_config has no uplo");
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
}
