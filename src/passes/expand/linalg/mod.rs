//! Linear algebra with no library, so that it runs on every target.
//!
//! The routines see each operand as [batch, rows, columns], a vector being one row. The common ones have two methods,
//! between which `steps::takes_steps` chooses:
//!
//! | Routine | Loops of ordinary operations: GPUs, and small matrices | Steps, which are kernels of their own |
//! |---|---|---|
//! | Cholesky, LU, QR, triangular solves | `cholesky`, `lu`, `householder`, `solve` | `blocked` |
//! | eigh, SVD (`spectra`) | `jacobi` | `reduced` |
//!
//! The Hessenberg and tridiagonal forms and pivoted QR (`reductions`), and the Schur form and `geev` (`nonsymmetric`),
//! are always steps. A tridiagonal solve is a loop of elimination with partial pivoting.
//!
//! XLA's own custom calls use the same routines:
//!
//! - `Qr` gives R above the Householder vectors, and their scales, as `geqrf` does.
//! - `ProductOfElementaryHouseholderReflectors` takes those, with no more columns than rows, and gives the first
//!   columns of Q.
//! - `Eigh` gives eigenvectors as columns, and eigenvalues. Its `backend_config` is
//!   `lower,sort_eigenvalues,max_iter,tol`.
//! - `LuDecomposition` gives L and U in one matrix, the pivots counting from 0, and the permutation of the rows.

mod blocked;
mod cholesky;
mod householder;
mod jacobi;
mod lu;
mod matrices;
mod nonsymmetric;
mod reduced;
mod reductions;
mod solve;
mod spectra;
mod steps;
#[cfg(test)]
pub(super) mod tests;

use crate::array::{ArrayShape, Shape};
use crate::hlo::formula::{Formula, Term};
use crate::hlo::linalg::{Routine, SingularVectors, SvdResults, TridiagonalKind};
use crate::hlo::{Builder, InstId};
use crate::machine::Machine;

/// The operands and result must have passed `LinalgCall::check`, or be those of a `triangular-solve`.
pub fn call(b: &mut Builder, routine: Routine, operands: &[InstId], result: &Shape, machine: &Machine) -> InstId {
    let batch_rank = routine.batch_rank(b.array(operands[0]));
    let shapes = result.arrays();
    let formula = Formula::new(b);
    let operands: Vec<Term> = operands.iter().map(|&id| as_matrices(formula.term(id), batch_rank)).collect();
    let values = if shapes.iter().all(|shape| shape.element_count() == 0) {
        Vec::new()
    } else if operands[0].dims().contains(&0) && routine != Routine::PivotsToPermutation {
        of_empty_matrices(routine, &operands)
    } else {
        of_matrices(routine, &operands, &shapes, machine)
    };
    let results: Vec<InstId> = (0..)
        .zip(shapes)
        .map(|(at, shape)| as_result(values.get(at).copied().flatten(), shape, operands[0]).id)
        .collect();
    b.results(result, &results)
}

pub fn cholesky(b: &mut Builder, operand: InstId, lower: bool, machine: &Machine) -> InstId {
    let shape = b.array(operand).clone();
    let formula = Formula::new(b);
    let a = as_matrices(formula.term(operand), shape.rank() - 2);
    as_result((shape.element_count() > 0).then(|| cholesky::or_nan(a, lower, machine)), &shape, a).id
}

/// Narrow floats are worked on as f32.
fn as_matrices(operand: Term, batch_rank: usize) -> Term {
    let dims = operand.dims();
    let (batch, (columns, rows)) = (&dims[..batch_rank], dims[batch_rank..].split_last().expect("a vector at least"));
    operand.convert(operand.ty.accumulator()).reshape(&[batch.iter().product(), rows.iter().product(), *columns])
}

/// A result that has no value is all zeros.
fn as_result<'f>(value: Option<Term<'f>>, shape: &ArrayShape, beside: Term<'f>) -> Term<'f> {
    value.map_or_else(|| beside.zeros(shape.ty, &shape.dims), |value| value.reshape(&shape.dims).convert(shape.ty))
}

fn of_matrices<'f>(
    routine: Routine,
    operands: &[Term<'f>],
    results: &[&ArrayShape],
    machine: &Machine,
) -> Vec<Option<Term<'f>>> {
    let (a, m) = (operands[0], operands[0].dims()[matrices::ROWS]);
    let all = |values: &[Term<'f>]| values.iter().copied().map(Some).collect();
    match routine {
        Routine::Lu => all(&lu::lu(a, machine)),
        Routine::LuWithPermutation => {
            let [factors, pivots, _] = lu::lu(a, machine);
            all(&[factors, pivots - 1, lu::permutation(pivots - 1, m)])
        }
        Routine::PivotsToPermutation => all(&[lu::permutation(a, *results[0].dims.last().expect("a vector"))]),
        Routine::Cholesky { lower } => all(&cholesky::in_place(a, lower, machine)),
        Routine::Qr => all(&householder::qr(a, machine)),
        Routine::PivotedQr => all(&reductions::geqp3(a, operands[1])),
        Routine::FormQ => all(&[householder::form_q(a, operands[1].transposed(), machine)]),
        Routine::MultiplyByQ { left_side, adjoint } => {
            let (c, scales) = if left_side { operands[2] } else { operands[2].adjoint() }.with_safe_columns();
            let product = householder::multiply_by_q(a, operands[1].transposed(), adjoint == left_side, c, machine)
                .times_real(scales);
            all(&[if left_side { product } else { product.adjoint() }])
        }
        Routine::Eigh { lower } => {
            let found = spectra::eigh(a, lower, machine);
            all(&[found.vectors[0], found.values, found.info()])
        }
        Routine::Tridiagonal { lower } => all(&reductions::sytrd(a, lower)),
        Routine::Hessenberg => all(&reductions::gehrd(a)),
        Routine::Schur { vectors } => nonsymmetric::gees(a, vectors, machine),
        Routine::Eig { left, right, results } => nonsymmetric::geev(a, [left, right], results, machine),
        Routine::Svd { vectors, results } => {
            let found = spectra::svd(a, vectors.unwrap_or(SingularVectors::Thin), machine);
            let [first, second] = arranged(found.vectors, results).map(|side| vectors.map(|_| side));
            vec![Some(a), Some(found.values), first, second, Some(found.info())]
        }
        Routine::TriangularSolve(spec) => all(&[solve::triangular(spec, a, operands[1], machine)]),
        Routine::TridiagonalSolve(kind) => {
            let values =
                solve::tridiagonal([a, operands[1], operands[2]], operands[3], kind == TridiagonalKind::Perturbed);
            all(if kind == TridiagonalKind::WithFactors { &values } else { &values[3..4] })
        }
    }
}

/// The few results that are neither empty nor zero when the first operand has no elements.
fn of_empty_matrices<'f>(routine: Routine, operands: &[Term<'f>]) -> Vec<Option<Term<'f>>> {
    let (a, [_, m, n]) = (operands[0], operands[0].sizes());
    match routine {
        Routine::LuWithPermutation => vec![None, None, Some(lu::permutation(a, m))],
        Routine::PivotedQr => vec![None, Some(reductions::geqp3(a.zeros(a.ty, &[a.dims()[0], 1, n]), operands[1])[1])],
        Routine::MultiplyByQ { .. } => vec![Some(operands[2])],
        Routine::Svd { vectors: Some(SingularVectors::Full), results } => {
            let [first, second] = arranged([a.identity(m, m), a.identity(n, n)], results);
            vec![None, None, Some(first), Some(second)]
        }
        _ => Vec::new(),
    }
}

fn arranged([u, v]: [Term; 2], results: SvdResults) -> [Term; 2] {
    match results {
        SvdResults::UThenAdjointV => [u, v.adjoint()],
        SvdResults::AdjointVThenU => [v.adjoint(), u],
        SvdResults::UThenV => [u, v],
    }
}
