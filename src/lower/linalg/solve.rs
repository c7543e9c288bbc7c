//! Triangular systems. Each step takes the diagonal apart from its matrix, so that it may be all ones.

use super::Arguments;
use super::notation::{Array, Term};
use super::strips::{product_cycles, substitute};

/// The registers in each trip along a row, which hide the latency of its sum.
const REGISTERS: i64 = 4;

/// Arrays: B in strips, which becomes X; a lower triangle A with A X = B; and its diagonal.
pub fn strips(arguments: &mut Arguments) {
    let (code, [x, a, diagonal]) = (arguments.code, arguments.numbers());
    let [batch, strips, rows, _] = x.dims();
    code.in_parallel([batch, strips], product_cycles(x, rows, rows), |[matrix, number]| {
        let (a, diagonal) = (a.at(matrix), diagonal.at(matrix));
        substitute(x.at(matrix).at(number), rows, |i, k| a.at(i).get(k), |i, row| row / diagonal.get(i));
    });
}

/// Solves A x = b for each of a few vectors, which takes little more than reading A where it lies.
///
/// Arrays: each b as a row, which becomes x; A; and its diagonal.
pub fn by_rows(arguments: &mut Arguments, lower: bool) {
    each_row(arguments, lower, lower, |x, row, i, (start, end), pivot| {
        let known = x.sum(start, end, |j| row.get(j) * x.get(j));
        x.update(i, |rest| (rest - known) / pivot.get(i));
    });
}

/// Solves A^T x = b, with the arrays of [`by_rows`].
pub fn by_columns(arguments: &mut Arguments, lower: bool) {
    each_row(arguments, lower, !lower, |x, row, i, (start, end), pivot| {
        let solved = x.get(i) / pivot.get(i);
        x.each_vector(start, end, |j| x.update(j, |rest| rest.less_product(solved, row.get(j.unmasked()))));
        x.set(i, solved);
    });
}

/// Gives `body` a vector, and in turn each row of A, its number, its part of the triangle and the diagonal.
fn each_row<'b>(
    arguments: &mut Arguments<'b, '_>,
    lower: bool,
    from_first: bool,
    body: impl FnOnce(Array<'b>, Array<'b>, Term<'b>, (Term<'b>, Term<'b>), Array<'b>),
) {
    let (code, [x, a, diagonal]) = (arguments.code, arguments.numbers());
    let [batch, count, n] = x.dims();
    code.in_parallel([batch, count], n * (n / x.lanes + 20), |[matrix, number]| {
        code.each(0, n, |step| {
            let i = if from_first { step } else { code.int(n - 1) - step };
            let part = if lower { (code.int(0), i) } else { (i + 1, code.int(n)) };
            body(x.at(matrix).at(number).in_registers(REGISTERS), a.at(matrix).at(i), i, part, diagonal.at(matrix));
        });
    });
}
