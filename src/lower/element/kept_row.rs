//! Values that are computed a row at a time into the workspace, for a kernel that reads each row more than once.
//!
//! ```text
//! for each row i                       (a softmax)
//!   for each vector j   kept[j] = exp(x[i, j])        filled on the first read, just inside the loop over rows
//!   sum = reduce(kept)
//!   for each vector j   y[i, j] = kept[j] / sum
//! ```

use super::access::Accesses;
use super::{Elements, load, store};
use crate::array::ElementType;
use crate::hlo::InstId;
use crate::index::{Expr, lanes_of, linearize, vector_at};
use crate::kernel::{Binary, BufferId, Builder, Cast, Prim, Value};
use crate::lower::extent::Extent;
use crate::lower::math::memory_prim;

impl Elements<'_> {
    pub(super) fn read_kept_row(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Value {
        let (source, shape) = (self.fusion.computation[id].operands[0], self.fusion.computation.array(id));
        let ((column, row), length) = (index.split_last().expect("a row"), shape.dims[index.len() - 1]);
        // If the lanes are in different rows, the buffer holds them all, interleaved.
        let rows = lanes_of(row);
        let offset = |column: &Expr| column * i64::from(rows) + Expr::lane(rows);
        let key = (id, row.to_vec());
        let buffer = match self.kept_rows.get(&key) {
            Some(&(buffer, filled)) if b.is_visible(filled) => buffer,
            _ => b.at_depth(b.index_depth(row), |b| {
                let buffer = b.local(kept_prim(shape.ty), length * i64::from(rows));
                let lanes =
                    if rows > 1 { 1 } else { i64::from(b.machine.vector_bytes) / shape.ty.bytes().clamp(2, 4) as i64 };
                let extent = Extent::of_each(&shape.dims, self.fusion.limits.of(id)).pop().expect("a row");
                let vectors = extent.whole_chunks(self, b, lanes);
                let mut fill = |b: &mut Builder, column: Expr| {
                    let index = [row, std::slice::from_ref(&column)].concat();
                    let value = self.value(b, source, &index);
                    keep(b, buffer, shape.ty, &offset(&column), value);
                    self.prefetch_next_row(b, source, &index);
                };
                b.repeat(vectors, |b, vector| fill(b, vector_at(&vector, lanes)));
                if length % lanes > 0 {
                    fill(b, Expr::lane((length % lanes) as u32) + length / lanes * lanes);
                }
                self.kept_rows.insert(key, (buffer, b.mark()));
                buffer
            }),
        };
        recall(b, buffer, shape.ty, &offset(column))
    }

    /// This loop has the most arithmetic of a row's, so it is the one to hide the wait for the next row.
    fn prefetch_next_row(&self, b: &mut Builder, id: InstId, index: &[Expr]) {
        let dims = &self.fusion.computation.array(id).dims;
        let (position, length) = (linearize(index, dims), dims[dims.len() - 1]);
        if position.high() < length {
            return;
        }
        let mut accesses = Accesses::new(self.fusion);
        accesses.follow(id, index);
        for load in accesses.loads.iter().filter(|load| load.offset == position) {
            b.prefetch(self.operand(load.operand), &(position.split_lanes().1 + length));
        }
    }
}

/// A bf16 is kept as the top half of a word, where it was computed and will be again. LLVM then drops the moves between.
fn kept_prim(ty: ElementType) -> Prim {
    if ty == ElementType::Bf16 { Prim::I32 } else { memory_prim(ty) }
}

fn keep(b: &mut Builder, buffer: BufferId, ty: ElementType, offset: &Expr, value: Value) {
    if ty != ElementType::Bf16 {
        return store(b, buffer, ty, offset, value);
    }
    let word = b.cast(Cast::Unsigned, value, Prim::I32);
    let word = b.shl(word, 16);
    b.store(buffer, offset, word);
}

fn recall(b: &mut Builder, buffer: BufferId, ty: ElementType, offset: &Expr) -> Value {
    if ty != ElementType::Bf16 {
        return load(b, buffer, ty, offset);
    }
    let word = b.load(buffer, offset);
    let half = b.binary(Binary::ExactLShr, word, 16);
    b.cast(Cast::Unsigned, half, Prim::I16)
}
