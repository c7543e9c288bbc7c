//! Balancing: exact similarity transformations that make a matrix's eigenvalues easier to find, by LAPACK's rules.

use super::Arguments;
use super::notation::{Array, Number, Term};
use crate::kernel::Prim;

/// Far more than a matrix needs. It is a similar matrix whenever the passes stop.
const MOST_PASSES: i64 = 1000;

/// Arrays: A, whose squares must not overflow, and which becomes D^-1 P^T A P D; the original row of each row; the
/// inverse of that permutation; and the diagonal of D, which is all ones unless `with_scaling`.
pub fn balance(arguments: &mut Arguments, with_scaling: bool) {
    let (code, [a], [order, places, scales]) = (arguments.code, arguments.numbers(), arguments.terms());
    let [batch, n] = order.dims();
    code.in_parallel([batch], 10 * n * n, |[matrix]| {
        let (a, [order, places, scales]) = (a.at(matrix), [order, places, scales].map(|array| array.at(matrix)));
        code.each(0, n, |i| {
            order.set_position(i, i);
            scales.set(i, code.float(a.prim(), 1.0));
        });
        let block = isolate_eigenvalues(a, order);
        code.each(0, n, |i| places.set_position(order.position(i), i));
        if with_scaling {
            equalise_norms(a, block, scales);
        }
    });
}

/// Permutes the matrix so that it is upper triangular but for one diagonal block, and gives that block's range.
fn isolate_eigenvalues<'b>(a: Array<'b>, order: Array<'b, Term<'b>>) -> (Term<'b>, Term<'b>) {
    let (code, n) = (a.code(), order.length());
    let (start, end) = (code.variable(code.int(0)), code.variable(code.int(n)));
    // Rows that are zero off the diagonal go to the end, last first. Then such columns go to the start.
    code.each(0, 2, |phase| {
        let by_rows = phase.eq(0);
        code.repeat_while(n, |_| {
            let (low, high) = (start.get(), end.get());
            code.each(low, high, |count| {
                let i = (low + high - 1 - count).if_else(by_rows, count);
                let is_coupled = code.variable(code.int(0));
                code.repeat_while(end.get() - start.get(), |step| {
                    let k = start.get() + step;
                    let is_clear = a.at(i.if_else(by_rows, k)).get(k.if_else(by_rows, i)).is_zero() | k.eq(i);
                    is_coupled.set((!is_clear).unsigned_to(Prim::I64));
                    is_clear
                });
                code.when(is_coupled.get().eq(0), || {
                    let j = (end.get() - 1).if_else(by_rows, start.get());
                    code.each(0, n, |k| a.at(i).swap(k, a.at(j), k));
                    code.each(0, n, |k| a.at(k).swap(i, a.at(k), j));
                    order.swap(i, order, j);
                    start.update(|start| start.if_else(by_rows, j + 1));
                    end.update(|end| end.unless(by_rows, j));
                });
            });
            (end.get() - start.get()).lt(high - low)
        });
    });
    (start.get(), end.get())
}

/// Scales by powers of two until each row of the block has about the norm of its column.
fn equalise_norms<'b>(a: Array<'b>, (start, end): (Term<'b>, Term<'b>), scales: Array<'b, Term<'b>>) {
    let (code, n, zero) = (a.code(), scales.length(), scales.zero(1));
    // Keeps the elements outside the block, and the eigenvectors, finite.
    let widest_exponent = zero.by_width(60, 500);
    let widest = 2f64.powi(widest_exponent);
    let norm = |element: &dyn Fn(Term<'b>) -> Number<'b>| {
        let [squares, largest] = [zero; 2].map(|zero| code.variable(zero));
        code.each(start, end, |k| {
            let x = element(k);
            squares.update(|sum| sum + x.squared_size());
            largest.update(|largest| largest.larger(x.largest_part()));
        });
        // If the squares underflow, the largest element is near enough.
        squares.get().sqrt().larger(largest.get())
    };
    code.repeat_while(MOST_PASSES, |_| {
        let changes = code.variable(code.int(0));
        code.each(start, end, |i| {
            let (column, row) = (norm(&|k| a.at(k).get(i)), norm(&|k| a.at(i).get(k)));
            let factor = code.variable(zero.like(1.0));
            code.repeat_while(i64::from(2 * widest_exponent), |_| {
                let (old, scale) = (factor.get(), factor.get() * scales.get(i));
                let grows = (column * old * 2.0).lt(row / old) & scale.lt(widest);
                let shrinks = (column * old).ge(row / old * 2.0) & scale.gt(1.0 / widest);
                factor.set(old.unless(grows, old * 2.0).unless(shrinks, old * 0.5));
                grows | shrinks
            });
            let (factor, inverse) = (factor.get(), 1.0 / factor.get());
            let is_better = (column * factor + row * inverse).lt((column + row) * 0.95);
            code.when(is_better & column.smaller(row).gt(0.0), || {
                let diagonal = a.at(i).get(i);
                code.each(0, n, |k| {
                    a.at(k).update(i, |x| x * factor);
                    a.at(i).update(k, |x| x * inverse);
                });
                a.at(i).set(i, diagonal);
                scales.update(i, |scale| scale * factor);
                changes.update(|changes| changes + 1);
            });
        });
        changes.get().gt(0)
    });
}
