//! LU with partial pivoting, a panel of columns at a time.

use super::Arguments;
use super::notation::{Array, Number, Term, Variable};
use super::strips::{product_cycles, substitute, subtract_product};

/// Arrays: A in strips, which becomes L and U; the row that is swapped with each row; and a panel's number.
///
/// It applies the panel before that one to every strip, and then factors that panel. So the panel, which is serial
/// work, is factored beside the updates of the other strips.
pub fn panel(arguments: &mut Arguments) {
    let (code, [a], [pivots], panel) = (arguments.code, arguments.numbers(), arguments.terms(), arguments.counter());
    let ([batch, strips, rows, width], count) = (a.dims(), pivots.length());
    code.in_parallel([batch, strips], product_cycles(a, rows, width), |[matrix, number]| {
        let (strip, pivots, done) = (a.at(matrix).at(number), pivots.at(matrix), panel - 1);
        let (start, end) = (done * width, panel * width);
        code.when(done.ge(0) & number.ne(done), || {
            code.each(start, end.smaller(count), |k| swap_rows(strip, k, pivots.position(k)));
        });
        code.when(done.ge(0) & number.gt(done), || {
            let (l, u) = (a.at(matrix).at(done), strip.starting_at(start));
            substitute(u, end.smaller(rows) - start, |i, k| l.at(start + i).get(k), |_, row| row);
            subtract_product(strip, (end, rows), |i, k| l.at(i).get(k), u, (0, width));
        });
        code.when(number.eq(panel) & end.lt(count), || factor_strip(strip, end, pivots));
    });
}

fn swap_rows<'b>(strip: Array<'b>, first: Term<'b>, second: Term<'b>) {
    let j = strip.whole_row();
    strip.at(first).swap(j, strip.at(second), j);
}

/// As in BLAS, the pivot is the first of the largest, and a NaN only if it is first of all.
struct Search<'b> {
    row: Variable<'b>,
    size: Variable<'b>,
}

impl<'b> Search<'b> {
    fn offer(&self, row: Term<'b>, element: Number<'b>, is_first: Term<'b>) {
        let size = element.taxicab_size();
        let is_better = size.gt(self.size.get()) | is_first;
        row.code().when(is_better, || {
            self.row.set(row);
            self.size.set(size);
        });
    }
}

/// The pass that eliminates one column finds the pivot of the next.
fn factor_strip<'b>(strip: Array<'b>, start: Term<'b>, pivots: Array<'b, Term<'b>>) {
    let (code, j, [rows, width]) = (strip.code(), strip.whole_row(), strip.dims());
    let search = Search { row: code.variable(start), size: code.variable(strip.zero(1).re) };
    code.each(start, rows, |i| search.offer(i, strip.at(i).get(0), i.eq(start)));
    code.each(start, (start + width).smaller(pivots.length()), |top| {
        let (k, next) = (top - start, (top - start + 1).smaller(width - 1));
        pivots.set_position(top, search.row.get());
        swap_rows(strip, top, search.row.get());
        let (pivot_row, pivot, next_of_pivot) = (strip.at(top).get(j), strip.at(top).get(k), strip.at(top).get(next));
        let divisor = pivot.unless(pivot.is_zero(), pivot.like(1.0));
        code.each(top + 1, rows, |i| {
            let row = strip.at(i);
            let multiplier = row.get(k) / divisor;
            search.offer(i, row.get(next).less_product(multiplier, next_of_pivot), i.eq(top + 1));
            row.update(j, |old| {
                let eliminated = old.less_product(multiplier, pivot_row).unless(j.past(k).eq(0), multiplier);
                old.unless(j.past(k).ge(0), eliminated)
            });
        });
    });
}
