//! QR with column pivoting, on the transpose, so that a column is contiguous.
//!
//! The pass that reflects a column also finds the norm of what is left of it. So norms are never downdated, and cannot
//! suffer from cancellation.

use super::Arguments;
use super::householder::reflector;
use super::notation::{Array, Number, Term};

/// Arrays: the transpose of A, padded with zeros to whole tiles and vectors, which becomes that of R above the vectors;
/// an s32 for each column, not 0 if it must go first, which becomes the original number of each column, counting from
/// 1; the taus; a row of scratch; and a real number of scratch for each padded column.
pub fn factor(arguments: &mut Arguments) {
    let (code, [a], [order]) = (arguments.code, arguments.numbers(), arguments.terms());
    let ([taus, v], [norms]) = (arguments.numbers(), arguments.terms());
    let ([batch, _, m], n, count) = (a.dims(), order.length(), taus.length());
    code.in_parallel([batch], count * n * (m / a.lanes + 20), |[matrix]| {
        let ([a, taus, v], [order, norms]) =
            ([a, taus, v].map(|it| it.at(matrix)), [order, norms].map(|it| it.at(matrix)));
        let swap = |first: Term, second: Term| {
            let [first, second] = [first, second].map(|column| code.int(column));
            a.each_whole_vector(0, m, |i| a.at(first).swap(i, a.at(second), i));
            [order, norms].into_iter().for_each(|row| row.swap(first, row, second));
        };
        let leading = code.variable(code.int(0));
        code.each(0, n, |j| {
            let is_leading = order.get(j).ne(0);
            order.set_position(j, j + 1);
            norms.set(j, scaled_norm(a.at(j), code.int(0)));
            code.when(is_leading, || {
                swap(j, leading.get());
                leading.update(|count| count + 1);
            });
        });
        code.each(0, count, |k| {
            let (pivot, longest) = (code.variable(k), code.variable(norms.get(k)));
            code.each(k + 1, k.if_else(k.lt(leading.get()), n), |j| {
                pivot.update(|pivot| pivot.unless(norms.get(j).gt(longest.get()), j));
                longest.update(|longest| longest.larger(norms.get(j)));
            });
            swap(k, pivot.get());
            let reflector = reflector(a.at(k), k, m);
            v.each_whole_vector(k, m, |i| v.set(i, a.at(k).get(i).only_if(i.past(k).ge(0))));
            a.at(k).set(k, reflector.beta.into());
            taus.set(k, reflector.tau);
            reflect_columns(a, k, (v, reflector.tau), norms);
            code.each(k + 1, n, |j| {
                let squares = norms.get(j);
                norms.set(j, squares.sqrt());
                code.when(!squares.is_safe_sum_of_squares(), || norms.set(j, scaled_norm(a.at(j), k + 1)));
            });
        });
    });
}

/// Applies a reflector's adjoint to the columns after k, and gives the sum of each one's `squares` below row k.
fn reflect_columns<'b>(a: Array<'b>, k: Term<'b>, (v, tau): (Array<'b>, Number<'b>), squares: Array<'b, Term<'b>>) {
    let (code, [n, m]) = (a.code(), a.dims());
    // Several columns go side by side, so that their sums do not wait for each other.
    let count = (4 / a.parts()).min(n).min(a.lanes);
    let start = (k + 1).rounded_down(count);
    code.each_by(start, n, count, |first| {
        // Every other pass goes backwards, to begin with the columns that are still in the cache.
        let first = first.unless((k & 1).eq(1), start + (n - count) - first);
        let columns = Vec::from_iter((0..count).map(|j| (first + j, code.variable(a.zero(a.lanes)))));
        a.each_whole_vector(k, m, |i| {
            columns.iter().for_each(|&(j, sum)| sum.update(|sum| a.at(j).get(i).mul_add(v.get(i).conj(), sum)));
        });
        let columns = Vec::from_iter(columns.into_iter().map(|(j, sum)| {
            (j, (sum.get().sum_of_lanes() * -tau.conj()).only_if(j.gt(k)), code.variable(a.zero(a.lanes).re))
        }));
        a.each_whole_vector(k, m, |i| {
            let v_i = v.get(i);
            for &(j, weight, sum) in &columns {
                let element = v_i.mul_add(weight, a.at(j).get(i));
                a.at(j).set(i, element);
                sum.update(|sum| sum + element.squared_size().if_else(i.past(k).gt(0), 0));
            }
        });
        columns.iter().for_each(|&(j, _, sum)| squares.set(j, sum.get().combine_lanes(|x, y| x + y)));
    });
}

/// The norm of a row from `start` on, without overflow or underflow.
fn scaled_norm<'b>(x: Array<'b>, start: Term<'b>) -> Term<'b> {
    let largest = x.code().variable(x.zero(x.lanes).re);
    x.each_vector(start, x.length(), |i| largest.update(|largest| largest.larger(x.get(i).largest_part())));
    let scale = largest.get().combine_lanes(Term::larger).power_of_two_below();
    x.sum(start, x.length(), |i| (x.get(i) * (1.0 / scale)).squared_size().into()).re.sqrt() * scale
}
