//! The steps that `expand` makes factorisations of. Each is one kernel, whose loops may depend on the data.

use super::elementwise::named_enum;

/// The results are the `updated` operands as the step leaves them, and then arrays that it makes. Every array has the
/// batch as its first dimension, and no array is empty. `lower/linalg/` says which arrays each algorithm has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinalgStep {
    pub algorithm: Algorithm,
    /// How many operands, from the first, it changes in place.
    pub updated: usize,
    /// Whether `split-complex` has replaced each complex array with its two parts.
    pub is_split: bool,
}

named_enum! {
    Algorithm {
        CholeskyPanel "cholesky_panel",
        LuPanel "lu_panel",
        QrPanel "qr_panel",
        FormQ "form_q",
        MultiplyByQ "multiply_by_q",
        MultiplyByAdjointQ "multiply_by_adjoint_q",
        SolveStrips "solve_strips",
        SolveLower "solve_lower",
        SolveUpper "solve_upper",
        SolveLowerTransposed "solve_lower_transposed",
        SolveUpperTransposed "solve_upper_transposed",
        Tridiagonalise "tridiagonalise",
        Bidiagonalise "bidiagonalise",
        Bisect "bisect",
        MergeTridiagonal "merge_tridiagonal",
        MergeBidiagonal "merge_bidiagonal",
        MixVectors "mix_vectors",
        PivotedQr "pivoted_qr",
        Isolate "isolate",
        Balance "balance",
        Hessenberg "hessenberg",
        HessenbergEigenvalues "hessenberg_eigenvalues",
        Schur "schur",
        SchurEigenvectors "schur_eigenvectors",
    }
}

impl LinalgStep {
    /// Steps that multiply blocks need the number of rows to be a multiple of this, which every register tile divides.
    pub const ROW_MULTIPLE: i64 = 8;
    /// The most numbers in a register. Steps that work on whole vectors need rows whose length is a multiple of it.
    pub const MOST_LANES: i64 = 16;
    /// Above this order, the QR iteration works in a window.
    pub const LARGEST_UNWINDOWED: i64 = 16;
    /// The order of that window. The matrices then need so many rows and columns of padding.
    pub const SWEEP_WINDOW: i64 = 8;
    /// And the length of their rows must be a multiple of this.
    pub const SWEEP_LANES: i64 = 32;
}
