//! LU with partial pivoting.

use super::blocked;
use super::matrices::{COLUMNS, Panels, ROWS};
use super::solve::substitute;
use super::steps::takes_steps;
use crate::array::ElementType;
use crate::hlo::formula::{Term, repeat};
use crate::machine::Machine;

/// `getrf`: the factors, the pivots counting from 1, and info.
pub fn lu<'f>(a: Term<'f>, machine: &Machine) -> [Term<'f>; 3] {
    // Scaling a column scales that of U, and leaves L and the pivots alone.
    let (a, scales) = a.with_safe_columns();
    let [a, pivots] = if takes_steps(machine, a) { blocked::lu(a) } else { in_loops(a) };
    let a = a.times_real(scales).unless(a.below_diagonal(), a);
    [a, pivots + 1, a.diagonal().eq(0.0).info()]
}

/// The factors, and the pivots counting from 0.
fn in_loops(a: Term) -> [Term; 2] {
    let [batch, m, n] = a.sizes();
    let panels = Panels::covering(m.min(n));
    let a = a.resize(&[batch, m.max(panels.extent()), n.max(panels.extent())]);
    let pivots = a.zeros(ElementType::S32, &[batch, 1, panels.extent()]);
    let [a, pivots] = repeat(panels.count, [], [a, pivots], |panel, [], [a, pivots]| {
        let (start, width) = (panels.start(panel), panels.width);
        let [columns, order, pivots] = factor_panel(a.window(COLUMNS, start, width).transposed(), start, pivots);
        let factors = columns.transposed();
        if a.dims()[COLUMNS] == width {
            return [factors, pivots];
        }
        let a = a.take_each(ROWS, order);
        let [below, right] = [ROWS, COLUMNS].map(|dim| a.positions(dim).ge(start + width as u64));
        let rows = a.window(ROWS, start, width);
        let upper = substitute(factors.window(ROWS, start, width), true, rows);
        let a = a.unless(below & right, a - factors.matmul(upper));
        [a.with_window(ROWS, start, rows.unless(right, upper)).with_window(COLUMNS, start, factors), pivots]
    });
    [a.resize(&[batch, m, n]), pivots.resize(&[batch, 1, m.min(n)])]
}

/// Factors columns, which come as rows to be contiguous. Also gives the new order of the matrix's rows.
fn factor_panel<'f>(columns: Term<'f>, start: Term<'f>, pivots: Term<'f>) -> [Term<'f>; 3] {
    let [batch, width, m] = columns.sizes();
    let order = columns.positions(COLUMNS).stretch(&[batch, 1, m]);
    repeat(width, [start], [columns, order, pivots], |k, [start], [columns, order, pivots]| {
        let (line, row, diagonal) = (columns.positions(ROWS), columns.positions(COLUMNS), start + k);
        // As in BLAS, the pivot is the first of the largest, and a NaN only if it is first of all.
        let size = columns.window(ROWS, k, 1).taxicab_size();
        let size =
            size.unless(size.is_nan() | row.lt(diagonal), -1.0).unless(size.is_nan() & row.eq(diagonal), f64::INFINITY);
        let pivot = size.eq(size.greatest(COLUMNS)).first_position(COLUMNS);

        let columns = swap(columns, diagonal, pivot);
        let (column, top) = (columns.window(ROWS, k, 1), columns.window(COLUMNS, diagonal, 1));
        let head = top.window(ROWS, k, 1);
        let (multipliers, below) = (column.unless(head.ne(0.0), column / head), row.gt(diagonal));
        [
            columns.unless(below & line.gt(k), columns - top * multipliers).unless(below & line.eq(k), multipliers),
            swap(order, diagonal, pivot),
            pivots.with_window(COLUMNS, diagonal, pivot),
        ]
    })
}

/// The order of `size` rows after the swaps in `pivots`. A swap out of range is skipped.
pub fn permutation(pivots: Term, size: i64) -> Term {
    let [batch, _, count] = pivots.sizes();
    let order = pivots.build(|b| b.iota(ElementType::S32, &[batch, 1, size], COLUMNS));
    if count == 0 {
        return order;
    }
    let [order] = repeat(count, [pivots], [order], |k, [pivots], [order]| {
        let pivot = pivots.window(COLUMNS, k, 1);
        [swap(order, k, pivot.unless(pivot.lt(0) | pivot.ge(size as u64), k))]
    });
    order
}

/// Swaps the column at a scalar position with the one at each matrix's own.
fn swap<'f>(a: Term<'f>, shared: Term<'f>, own: Term<'f>) -> Term<'f> {
    let column = a.positions(COLUMNS);
    a.unless(column.eq(shared), a.take_each(COLUMNS, own)).unless(column.eq(own), a.window(COLUMNS, shared, 1))
}
