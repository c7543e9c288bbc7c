//! Which routine a call's target and `backend_config` name.

use super::{EigResults, Library, LinalgCall, Routine, SingularVectors, SvdResults, TridiagonalKind};
use crate::array::ElementType;
use crate::hlo::backend_config::Config;
use crate::hlo::{CustomCallSpec, MatrixTranspose, TriangularSolveSpec};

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
            "cuhybrid_geqp3" => Routine::PivotedQr,
            "cusolver_orgqr_ffi" => Routine::FormQ,
            "cusolver_ormqr_ffi" => multiply_by_q(&config()?)?,
            "cusolver_syevd_ffi" => Routine::Eigh { lower: config()?.required("lower")? },
            "cusolver_sytrd_ffi" => Routine::Tridiagonal { lower: config()?.required("lower")? },
            "cusolver_geev_ffi" => cuda_eig(&config()?, EigResults::PackedVectors)?,
            "cuhybrid_eig_real" | "cuhybrid_eig_comp" => cuda_eig(&config()?, EigResults::ComplexVectors)?,
            "cusolver_gesvdj_ffi" | "cusolver_gesvdp_ffi" => cusolver_svd(&config()?, SvdResults::UThenV)?,
            "cusolver_gesvd_ffi" => {
                let config = config()?;
                let transposed = config.required("transposed")?;
                cusolver_svd(&config, if transposed { SvdResults::AdjointVThenU } else { SvdResults::UThenAdjointV })?
            }
            "cusparse_gtsv2_ffi" => Routine::TridiagonalSolve(TridiagonalKind::Plain),
            "tridiagonal_solve_perturbed_ffi" | "cu_tridiagonal_solve_perturbed" => {
                Routine::TridiagonalSolve(TridiagonalKind::Perturbed)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { routine, library: Library::Cuda }))
    }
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
    let vectors = |option| lapack_option(config, option, &[('V', true), ('N', false)]);
    Ok(Some(match name {
        "getrf" => Routine::Lu,
        "potrf" => Routine::Cholesky { lower: lower()? },
        "geqrf" => Routine::Qr,
        "geqp3" => Routine::PivotedQr,
        "orgqr" | "ungqr" => Routine::FormQ,
        "ormqr" | "unmqr" => multiply_by_q(config)?,
        // Without eigenvectors (mode N) the first result is scratch, which may as well hold them.
        "syevd" | "heevd" => Routine::Eigh { lower: lower()? },
        "sytrd" | "hetrd" => Routine::Tridiagonal { lower: lower()? },
        // `low` and `high` only promise that the matrix is already triangular outside them.
        "gehrd" => Routine::Hessenberg,
        "gees" => {
            // Sorting needs a function to select eigenvalues, which a call cannot give.
            lapack_option(config, "sort", &[('N', ())])?;
            Routine::Schur { vectors: vectors("mode")? }
        }
        "geev" => Routine::Eig {
            left: vectors("compute_left")?,
            right: vectors("compute_right")?,
            results: EigResults::ComplexVectors,
        },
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
        "gtsv" => Routine::TridiagonalSolve(TridiagonalKind::WithFactors),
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

fn cuda_eig(config: &Config, results: EigResults) -> Result<Routine, String> {
    Ok(Routine::Eig { left: config.required("left")?, right: config.required("right")?, results })
}

fn cusolver_svd(config: &Config, results: SvdResults) -> Result<Routine, String> {
    let size = if config.required("full_matrices")? { SingularVectors::Full } else { SingularVectors::Thin };
    Ok(Routine::Svd { vectors: config.required::<bool>("compute_uv")?.then_some(size), results })
}
