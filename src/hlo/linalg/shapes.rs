//! The operands and results that each routine has.

use super::{EigResults, Library, LinalgCall, Routine, SingularVectors, SvdResults, TridiagonalKind};
use crate::array::{ArrayShape, ElementType, Shape};

impl LinalgCall {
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
        let off_diagonal = |ty| batched(ty, &[(m - 1).max(0)]);
        let eigenvalues = vec![batched(ty, &[m]); if ty.is_complex() { 1 } else { 2 }];
        let complex = if ty.part() == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
        Ok(match self.routine {
            Routine::PivotsToPermutation => unreachable!("it takes no matrices"),
            Routine::Lu => (vec![a.clone()], vec![a, batched(ElementType::S32, &[k]), info]),
            Routine::LuWithPermutation => {
                (vec![a.clone()], vec![a, batched(ElementType::S32, &[k]), batched(ElementType::S32, &[m])])
            }
            Routine::Cholesky { .. } => (vec![square.clone()], vec![square, info]),
            Routine::Qr => (vec![a.clone()], vec![a, batched(ty, &[k])]),
            Routine::PivotedQr => {
                let order = batched(ElementType::S32, &[n]);
                (vec![a.clone(), order.clone()], vec![a, order, batched(ty, &[k])])
            }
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
            Routine::Tridiagonal { .. } => {
                let diagonal = batched(ty.part(), &[m]);
                (vec![square.clone()], vec![square, diagonal, off_diagonal(ty.part()), off_diagonal(ty), info])
            }
            Routine::Hessenberg => (vec![square.clone()], vec![square, off_diagonal(ty), info]),
            Routine::Schur { .. } => (vec![square.clone()], [vec![square; 2], eigenvalues, vec![info; 2]].concat()),
            Routine::Eig { results: EigResults::ComplexVectors, .. } => {
                (vec![square], [eigenvalues, vec![batched(complex, &[m, m]); 2], vec![info]].concat())
            }
            Routine::Eig { results: EigResults::PackedVectors, .. } => {
                (vec![square.clone()], vec![square.clone(), batched(complex, &[m]), square.clone(), square, info])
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
            Routine::TridiagonalSolve(kind) => {
                let with_factors = kind == TridiagonalKind::WithFactors;
                let system = [vec![batched(ty, &[m]); 3], vec![a.clone()]].concat();
                (system.clone(), if with_factors { [system, vec![info]].concat() } else { vec![a] })
            }
        })
    }
}

impl Routine {
    fn operand_count(self) -> usize {
        match self {
            Self::Lu | Self::LuWithPermutation | Self::PivotsToPermutation | Self::Cholesky { .. } => 1,
            Self::Qr | Self::Eigh { .. } | Self::Svd { .. } => 1,
            Self::Tridiagonal { .. } | Self::Hessenberg | Self::Schur { .. } | Self::Eig { .. } => 1,
            Self::PivotedQr | Self::FormQ | Self::TriangularSolve(_) => 2,
            Self::MultiplyByQ { .. } => 3,
            Self::TridiagonalSolve { .. } => 4,
        }
    }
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
