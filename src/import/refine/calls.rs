//! Linear algebra, and the other custom calls, on arrays with padding.

use super::padded::{Context, Padded};
use crate::array::ElementType;
use crate::hlo::linalg::Routine;
use crate::hlo::{Direction, InstId};

impl Context<'_, '_> {
    /// Matrices with the identity in their padding, so that they are regular, and factorise as their real parts do.
    fn with_identity(&mut self, matrices: &Padded) -> InstId {
        let (all, shape) = (matrices.dynamic_dims(), self.b.array(matrices.id).clone());
        let Some(valid) = self.validity(matrices, &all).filter(|_| shape.rank() >= 2) else { return matrices.id };
        let [rows, columns] = [2, 1].map(|back| self.b.iota(ElementType::S32, &shape.dims, shape.rank() - back));
        let diagonal = self.b.compare(Direction::Eq, rows, columns);
        let identity = self.b.convert(diagonal, shape.ty);
        self.b.select(valid, matrices.id, identity)
    }

    /// The operands of a routine, with padding that leaves its results as they are. An iteration that runs until a
    /// whole batch has converged then never waits on garbage, either.
    pub fn linalg_operands(&mut self, routine: Routine, operands: &[Padded]) -> Vec<InstId> {
        let neutral = |(position, operand): (usize, &Padded)| match (routine, position) {
            (Routine::PivotsToPermutation, _) => {
                let skipped = self.b.int(self.b.ty(operand.id), -1);
                self.masked(operand, &operand.dynamic_dims(), skipped)
            }
            (Routine::TridiagonalSolve { .. }, _) | (_, 1..) => self.zeroed(operand, &operand.dynamic_dims()),
            (_, 0) => self.with_identity(operand),
        };
        operands.iter().enumerate().map(neutral).collect()
    }
}

/// Whether padding changes a routine's results whatever it holds, as a padded matrix has more eigenvalues.
pub fn needs_exact_matrices(routine: Routine) -> bool {
    match routine {
        Routine::Eigh { .. } | Routine::Svd { .. } | Routine::TridiagonalSolve { .. } => true,
        Routine::Lu | Routine::LuWithPermutation | Routine::PivotsToPermutation | Routine::Cholesky { .. } => false,
        Routine::Qr | Routine::FormQ | Routine::MultiplyByQ { .. } | Routine::TriangularSolve(_) => false,
    }
}
