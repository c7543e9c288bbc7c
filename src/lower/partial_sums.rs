//! A contraction whose K is split among tasks, as two kernels.
//!
//! The first stores each part's sums in a temporary array of [part, batch, M, N]. The second adds the parts in order,
//! and runs the epilogue.

use super::Lowered;
use super::product::{Product, Side};
use crate::index::{Expr, linearize};
use crate::kernel::{Access, BufferId, Builder, Prim, Value};

/// The temporary, as one of the two kernels has it.
#[derive(Clone, Copy)]
pub struct PartialSums {
    buffer: BufferId,
    prim: Prim,
    dims: [i64; 4],
}

impl PartialSums {
    /// Declares it as the kernel's last argument.
    pub fn declare(b: &mut Builder, product: &Product, parts: i64, written: bool) -> Self {
        let (prim, dims) = (product.prim(), [parts, product.batches(), product.size(Side::M), product.size(Side::N)]);
        Self { buffer: b.argument(prim, dims.iter().product(), Access { written, may_alias: false }), prim, dims }
    }

    /// The sizes of one part: batches, M and N.
    pub fn result_dims(&self) -> &[i64] {
        &self.dims[1..]
    }

    pub fn store(&self, b: &mut Builder, index: &[Expr; 4], sums: Value) {
        b.store(self.buffer, &linearize(index, &self.dims), sums);
    }

    /// The sum of all parts, at a row-major position in [`Self::result_dims`].
    pub fn total(&self, b: &mut Builder, position: &Expr) -> Value {
        let (results, zero): (i64, _) = (self.result_dims().iter().product(), b.bits(self.prim, 0));
        let zeros = b.splat(zero, position.lanes());
        b.fold(self.dims[0], &[zeros], |b, part, sums| {
            let partial = b.load(self.buffer, &(part * results + position));
            vec![b.add(sums[0], partial)]
        })[0]
    }

    /// Both kernels, one after the other.
    pub fn join(&self, multiply: Lowered, finish: Lowered) -> Lowered {
        finish.after(multiply, self.dims.iter().product::<i64>() as u64 * u64::from(self.prim.bytes()))
    }
}
