//! A = U^H U, a block row of U at a time.

use super::Arguments;
use super::notation::{Array, Term};
use super::strips::{product_cycles, substitute, subtract_product};

/// Arrays: A in strips, whose upper triangle becomes U; and a panel's number.
///
/// It finishes the block row above that panel, and then the panel's own diagonal block. So that block, which all of
/// its row must wait for, is factored beside other work. A pivot that is not positive is left on the diagonal.
pub fn panel(arguments: &mut Arguments) {
    let (code, [a], panel) = (arguments.code, arguments.numbers(), arguments.counter());
    let [batch, strips, rows, width] = a.dims();
    code.in_parallel([batch, strips], product_cycles(a, width, rows / 4 + width), |[matrix, number]| {
        let (a, strip) = (a.at(matrix), a.at(matrix).at(number));
        // A second trip is for the diagonal block.
        let last = (panel + 1).if_else(number.eq(panel), panel).if_else(number.ge(panel), 0);
        code.each((panel - 1).larger(0), last, |block| {
            let (pivots, top) = (a.at(block), block * width);
            let (own, count) = (strip.starting_at(top), (code.int(rows) - top).smaller(width));
            subtract_product(own, (0, count), |i, k| pivots.at(k).get(i).conj(), strip, (0, top));
            let u = pivots.starting_at(top);
            code.either(
                block.eq(number),
                || factor_block(own, count),
                || substitute(own, count, |i, k| u.at(k).get(i).conj(), |i, row| row / u.at(i).get(i).re),
            );
        });
    });
}

/// Leaves the elements below the diagonal undefined.
fn factor_block<'b>(u: Array<'b>, count: Term<'b>) {
    let (code, j) = (u.code(), u.whole_row());
    code.each(0, count, |k| {
        let pivot = u.at(k).get(k).re;
        let root = pivot.sqrt();
        let row = (u.at(k).get(j) / root).unless(j.past(k).eq(0), root.unless(pivot.le(0.0), pivot).into());
        u.at(k).set(j, row);
        code.each(k + 1, count, |i| u.at(i).update(j, |old| old.less_product(u.at(k).get(i).conj(), row)));
    });
}
