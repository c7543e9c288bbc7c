//! Splits the keys among tasks, for a decoding step that has too few heads to occupy the threads.
//!
//! One launch leaves each part's offsets and totals in a temporary, and a second merges them in order. Only then is it
//! known whether a row has found a score, so the second launch also makes the second round.

use super::softmax::exp_of_difference;
use super::{Block, Sizes};
use crate::hlo::{Axis, Sweep};
use crate::index::{Expr, vector_at};
use crate::kernel::{Access, Binary, Builder, Cast, Predicate, Prim};
use crate::lower::ceil_div;
use crate::lower::cpu::register_tile::Matrix;
use crate::lower::cpu::tasks::even_part;

/// A row for each batch, part and row of the sweep: its totals, and then a vector that starts with its offset.
pub struct Partials {
    matrix: Matrix,
    part_rows: i64,
}

impl Partials {
    /// The rows of one part, the rows of all, and their columns.
    fn dims(sweep: &Sweep, sizes: Sizes) -> [i64; 3] {
        let part_rows = ceil_div(sweep.size(Axis::Rows), sizes.strip_rows) * sizes.strip_rows;
        [part_rows, sweep.size(Axis::Batch) * sizes.key_parts * part_rows, (sizes.column_vectors + 2) * sizes.lanes]
    }

    pub fn bytes(sweep: &Sweep, sizes: Sizes) -> u64 {
        let [_, rows, columns] = Self::dims(sweep, sizes);
        (rows * columns) as u64 * u64::from(sizes.total_prim().bytes())
    }

    /// As the kernel's last argument.
    pub fn declare(b: &mut Builder, sweep: &Sweep, sizes: Sizes, written: bool) -> Self {
        let [part_rows, rows, columns] = Self::dims(sweep, sizes);
        let buffer = b.argument(sizes.total_prim(), rows * columns, Access { written, may_alias: false });
        Self { matrix: Matrix { buffer, start: 0.into(), row_stride: columns }, part_rows }
    }
}

impl Block<'_, '_> {
    /// Those of a range of chunks that are in a part. There may be none.
    pub(super) fn within_part(&self, b: &mut Builder, [first, end]: &[Expr; 2], part: &Expr) -> [Expr; 2] {
        let own = even_part(part, self.sizes.key_parts, self.sizes.chunks);
        [(Binary::Max, first, &own.start), (Binary::Min, end, &own.end)].map(|(op, one, other)| {
            let [one, other] = [one, other].map(|chunk| b.index_value(chunk));
            let chunk = b.binary(op, one, other);
            b.as_index(chunk, 0, self.sizes.chunks)
        })
    }

    pub(super) fn store_part(&self, b: &mut Builder, partials: &Partials, strips: &Expr, part: &Expr) {
        let (sizes, own) = (self.sizes, self.rows_in(partials, part));
        b.repeat(strips * sizes.strip_rows, |b, row| {
            b.repeat(sizes.column_vectors + 1, |b, vector| {
                let totals = self.totals.load(b, &row, &vector_at(&vector, sizes.lanes));
                own.store(b, &row, &vector_at(&vector, sizes.lanes), totals);
            });
            let offset = self.offsets.load(b, &row, &0.into());
            let offset = b.cast(Cast::Signed, offset, sizes.total_prim());
            own.store(b, &row, &self.offset_column(), offset);
        });
    }

    pub(super) fn merge_parts(&self, b: &mut Builder, partials: &Partials, strips: &Expr) {
        let sizes = self.sizes;
        b.repeat(strips * sizes.strip_rows, |b, row| {
            let offset_of = |b: &mut Builder, part: &Expr| {
                let offset = self.rows_in(partials, part).load(b, &row, &self.offset_column());
                b.cast(Cast::Signed, offset, Prim::F32)
            };
            let least = b.float(Prim::F32, f64::NEG_INFINITY);
            let greatest = b.fold(sizes.key_parts, &[least], |b, part, so_far| {
                let offset = offset_of(b, &part);
                vec![b.binary(Binary::Max, so_far[0], offset)]
            })[0];
            self.offsets.store(b, &row, &0.into(), greatest);
            b.repeat(sizes.key_parts, |b, part| {
                // A part with no score has totals of zero, or of NaN, which must be passed on.
                let offset = offset_of(b, &part);
                let (has_score, scale) =
                    (b.compare(Predicate::Ne, offset, least), exp_of_difference(b, offset, greatest));
                let scale = b.select(has_score, scale, 0.0);
                let scale = b.cast(Cast::Signed, scale, sizes.total_prim());
                b.repeat(sizes.column_vectors + 1, |b, vector| {
                    let columns = vector_at(&vector, sizes.lanes);
                    let (own, earlier) =
                        (self.rows_in(partials, &part).load(b, &row, &columns), self.totals.load(b, &row, &columns));
                    let totals = b.mul_add(scale, own, earlier);
                    self.totals.store(b, &row, &columns, totals);
                });
            });
        });
    }

    /// The block's rows for one part of the keys.
    fn rows_in(&self, partials: &Partials, part: &Expr) -> Matrix {
        let part = &self.batch * self.sizes.key_parts + part;
        partials.matrix.part(&(part * partials.part_rows + &self.first_strip * self.sizes.strip_rows), &0.into())
    }

    fn offset_column(&self) -> Expr {
        ((self.sizes.column_vectors + 1) * self.sizes.lanes).into()
    }
}
