//! Products and substitutions on matrices in strips.
//!
//! A matrix in *strips* is [strip, row, column of the strip], with a few registers to a row. That is the packed form of
//! a GEMM's operand, and of its result too. So a factorisation packs its matrix once, its blocks shrink at run time
//! with no masks, and each task has a strip to itself.

use super::notation::{Array, Lanes, Number, Term};
use crate::hlo::LinalgStep;
use crate::kernel::Operand;

/// The terms that are summed in registers before they meet the result. So many rows stay in the L1 cache, and
/// summing in two stages keeps a long sum accurate.
const BLOCK_DEPTH: i64 = 128;
const TILE_ROWS: i64 = LinalgStep::ROW_MULTIPLE;

/// An element of the left factor, by its row and its position in the sum.
pub trait Factor<'b>: Fn(Term<'b>, Term<'b>) -> Number<'b> + Copy {}

impl<'b, F: Fn(Term<'b>, Term<'b>) -> Number<'b> + Copy> Factor<'b> for F {}

/// About the cycles of a product of a matrix and so many rows of a strip.
pub fn product_cycles(strip: Array, rows: i64, depth: i64) -> i64 {
    rows * depth * strip.parts().pow(2) * (strip.length() / strip.lanes) / 2
}

/// Subtracts from row i of `c` the sum of `a(i, k)` times row k of `b`. The bounds of `rows` are multiples of a tile's.
pub fn subtract_product<'b>(
    c: Array<'b>,
    rows: (impl Operand, impl Operand),
    a: impl Factor<'b>,
    b: Array<'b>,
    depth: (impl Operand, impl Operand),
) {
    let code = c.code();
    // Half of the registers hold sums, as nearly square as may be, to need the fewest loads.
    let sums = code.registers() / 2 / c.parts();
    let columns = c.length().min(c.lanes * sums.isqrt());
    let height = (sums * c.lanes / columns).min(TILE_ROWS);
    code.each_by(depth.0, depth.1, BLOCK_DEPTH, |block| {
        code.each_by(rows.0, rows.1, height, |top| {
            code.each(0, c.length() / columns, |tile| {
                let j = Lanes::new(tile * columns, columns);
                let sums = Vec::from_iter((0..height).map(|_| code.variable(c.zero(columns))));
                code.each(block, (block + BLOCK_DEPTH).smaller(depth.1), |k| {
                    let row = b.at(k).get(j);
                    sums.iter().zip(0..).for_each(|(sum, i)| sum.update(|sum| a(top + i, k).mul_add(row, sum)));
                });
                sums.iter().zip(0..).for_each(|(sum, i)| c.at(top + i).update(j, |old| old - sum.get()));
            })
        })
    });
}

/// Forward substitution in the first `count` rows of `x`, a multiple of a tile's. From row i it subtracts `a(i, k)`
/// times each earlier row k, and `finish` then gives the row's final value.
pub fn substitute<'b>(
    x: Array<'b>,
    count: impl Operand,
    a: impl Factor<'b>,
    finish: impl FnOnce(Term<'b>, Number<'b>) -> Number<'b>,
) {
    let (code, j) = (x.code(), x.whole_row());
    code.each_by(0, count, TILE_ROWS, |top| {
        subtract_product(x, (top, top + TILE_ROWS), a, x, (0, top));
        code.each(top, top + TILE_ROWS, |i| {
            let row = code.variable(x.at(i).get(j));
            code.each(top, i, |k| row.update(|row| row.less_product(a(i, k), x.at(k).get(j))));
            x.at(i).set(j, finish(i, row.get()));
        });
    });
}
