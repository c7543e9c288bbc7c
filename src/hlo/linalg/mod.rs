//! The linear algebra that front ends emit as calls to LAPACK, cuSOLVER and cuSPARSE, or to XLA itself.
//!
//! Matrices lie in the last two dimensions, and any before them are a batch. `info` is an s32 for each matrix:
//! 0, or else LAPACK's code for what went wrong with it.

mod shapes;
mod targets;
#[cfg(test)]
mod tests;

use super::TriangularSolveSpec;
use crate::array::{ArrayShape, ElementType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinalgCall {
    pub routine: Routine,
    library: Library,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Library {
    /// With the element type that the name spells out.
    Lapack(ElementType),
    /// Those of CUDA, and jaxlib's own kernels.
    Cuda,
    /// Its routines take narrow floats too, and give no `info`.
    Xla,
}

/// The eigenvectors of `Eigh`, and right singular vectors, are scaled so that their first element is real and not
/// negative.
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
    /// `geqp3`: (a, an s32 for each column) -> (the first result of `Qr` for the reordered columns, their order
    /// counting from 1, the scales). Columns whose number is not 0 go first; then each is the longest that is left.
    PivotedQr,
    /// `orgqr`: the results of `Qr` -> the first columns of Q.
    FormQ,
    /// `ormqr`: the results of `Qr`, and c -> c times Q or its adjoint.
    MultiplyByQ { left_side: bool, adjoint: bool },
    /// `syevd`: a -> (eigenvectors as columns, ascending eigenvalues, info).
    Eigh { lower: bool },
    /// `sytrd`: a -> (a with one triangle replaced by the tridiagonal form and the Householder vectors, the diagonal,
    /// the off-diagonal, the vectors' scales, info).
    Tridiagonal { lower: bool },
    /// `gehrd`: a -> (the upper Hessenberg form above the Householder vectors, their scales, info).
    Hessenberg,
    /// `gees`: a -> (T, Z, eigenvalues, 0, info), where a = Z T Z^H. The eigenvalues of a real matrix come as two
    /// arrays of parts, and its T has a 2x2 block with equal diagonal elements for each conjugate pair.
    /// Z is zeros unless `vectors`.
    Schur { vectors: bool },
    /// `geev`: the eigenvalues of any square matrix, in the order of a Schur form, and eigenvectors as columns of
    /// norm 1 whose largest element is real. Vectors that are not computed are zeros.
    Eig { left: bool, right: bool, results: EigResults },
    /// `gesdd` and its kin: a -> (scratch, descending singular values, two sets of vectors, info).
    /// Vectors that are not computed are zeros of any shape.
    Svd { vectors: Option<SingularVectors>, results: SvdResults },
    /// `trsm`: (a, b) -> x.
    TriangularSolve(TriangularSolveSpec),
    /// `gtsv`: (lower, main and upper diagonals, b) -> x, or more.
    /// The first element of the lower diagonal and the last of the upper lie outside the matrix.
    TridiagonalSolve(TridiagonalKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TridiagonalKind {
    Plain,
    /// The results are (three diagonals of U, x, info).
    WithFactors,
    /// For inverse iteration, as in `lagts`. A pivot that is zero, or whose quotient would overflow, is moved from zero
    /// by the precision of U's largest element, or further if need be.
    Perturbed,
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

/// How the results of `geev` are returned. Of a conjugate pair, the positive imaginary part comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EigResults {
    /// (eigenvalues, complex left vectors, complex right vectors, info).
    /// The eigenvalues of a real matrix come as two arrays of parts.
    ComplexVectors,
    /// (scratch, complex eigenvalues, left vectors, right vectors, info). The vectors of a real matrix are real:
    /// the two columns of a conjugate pair hold the real and the imaginary part of the first one's vector.
    PackedVectors,
}

impl Routine {
    /// How many of the first operand's dimensions are a batch, as they are of every other array.
    pub fn batch_rank(self, first_operand: &ArrayShape) -> usize {
        let is_vector = matches!(self, Self::PivotsToPermutation | Self::TridiagonalSolve { .. });
        first_operand.rank() - if is_vector { 1 } else { 2 }
    }
}
