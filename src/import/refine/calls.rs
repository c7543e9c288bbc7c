//! Linear algebra, and the other custom calls, on arrays with padding.

use super::padded::{Context, Padded, Value};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::linalg::Routine;
use crate::hlo::{BinaryOp, CustomCallSpec, Direction, InstId, Op};
use crate::import::normalise;
use std::cell::RefCell;

impl Context<'_, '_> {
    /// Matrices with the identity in their padding, so that they are regular, and factorise as their real parts do.
    fn with_identity(&mut self, matrices: &Padded) -> InstId {
        let (all, shape) = (matrices.dynamic_dims(), self.b.array(matrices.id).clone());
        let Some(valid) = self.validity(matrices, &all).filter(|_| shape.rank() >= 2) else { return matrices.id };
        let [rows, columns] = [2, 1].map(|back| self.b.iota(ElementType::S32, &shape.dims, shape.rank() - back));
        let mut diagonal = self.b.compare(Direction::Eq, rows, columns);
        // A 1 in a real row could become a pivot, and swap rows of the real columns.
        if let [.., height, width] = &matrices.sizes[..]
            && height != width
        {
            let height = self.scalar(height, ElementType::S32);
            let is_below = self.b.compare(Direction::Ge, rows, height);
            diagonal = self.b.binary(BinaryOp::And, diagonal, is_below);
        }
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

    /// A callback or a handler of XLA's FFI, which `remove-dynamic-dims` gives dense arrays. `like` has the sizes of the
    /// result, and `bounds` is its shape.
    pub fn host_call(
        &mut self,
        spec: &CustomCallSpec,
        operands: &[Value],
        like: &Value,
        bounds: Option<Shape>,
    ) -> Result<Value, String> {
        let mut ids = Vec::new();
        for operand in operands {
            let bounded = operand
                .map_arrays(&mut |array| Padded { id: self.bounded(array, &array.dynamic_dims()), ..array.clone() });
            ids.push(self.pack(&bounded));
        }
        for array in like.arrays().into_iter().filter(|array| !array.dynamic_dims().is_empty()) {
            let sizes = Vec::from_iter(array.sizes.iter().map(|size| self.scalar(size, ElementType::S32)));
            ids.push(self.b.stack(&sizes));
        }
        let likes = RefCell::new(like.arrays().into_iter());
        let shape = bounds.ok_or("the result's shape must be given")?.map_arrays(&|array| {
            let dynamic_dims = likes.borrow_mut().next().expect("sizes for each array").dynamic_dims();
            ArrayShape { dynamic_dims, ..array.clone() }.into()
        });
        let spec = CustomCallSpec { shape_operands: ids.len() - operands.len(), ..spec.clone() };
        let result = normalise::add(&mut self.b, Op::CustomCall(Box::new(spec)), &ids, Some(&shape))?;
        let result = self.unbounded(result);
        Ok(self.unpack_like(result, like))
    }
}

/// Whether padding changes a routine's results whatever it holds, as a padded matrix has more eigenvalues.
pub fn needs_exact_matrices(routine: Routine) -> bool {
    match routine {
        Routine::Eigh { .. } | Routine::Svd { .. } | Routine::TridiagonalSolve { .. } => true,
        Routine::PivotedQr | Routine::Tridiagonal { .. } | Routine::Hessenberg => true,
        Routine::Schur { .. } | Routine::Eig { .. } => true,
        Routine::Lu | Routine::LuWithPermutation | Routine::PivotsToPermutation | Routine::Cholesky { .. } => false,
        Routine::Qr | Routine::FormQ | Routine::MultiplyByQ { .. } | Routine::TriangularSolve(_) => false,
    }
}
