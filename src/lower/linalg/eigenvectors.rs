//! The right eigenvectors of a Schur form, by back substitution, a row of all of them at a time.

use super::Arguments;
use super::notation::{Array, Number, Term};

/// A vector is scaled down before an element would exceed this, so nothing overflows.
const LARGEST_ELEMENT: f64 = 4096.0;

/// Arrays: T; the real and the imaginary parts of its eigenvalues; and the vectors as columns, not normalised, with
/// rows of a whole number of vectors. If T is real, a conjugate pair's columns hold the parts of its first vector.
pub fn back_substitute(arguments: &mut Arguments) {
    let (code, [t], [real, imaginary]) = (arguments.code, arguments.numbers(), arguments.terms());
    let ([x], [batch, n]) = (arguments.numbers(), real.dims());
    code.in_parallel([batch], n * n * (n / x.lanes / 4 + 20), |[matrix]| {
        let ([t, x], [real, imaginary]) = ([t, x].map(|it| it.at(matrix)), [real, imaginary].map(|it| it.at(matrix)));
        let value = |j| Number { re: real.get(j), im: Some(imaginary.get(j)) };
        // How many rows the diagonal block has that starts at row j; 0 for the second row of a pair.
        let width = |j| match t.parts() {
            1 => code.int(1).unless(imaginary.get(j).gt(0.0), 2).unless(imaginary.get(j).lt(0.0), 0),
            _ => code.int(1),
        };
        x.clear();
        code.each_down(0, n, |first| {
            let end = first + width(first);
            code.each(first, end, |i| negated_product(t.at(i), x, (end, n), x.at(i)));
            code.when(end.gt(first), || {
                let is_pair = end.gt(first + 1);
                Vector { x, column: first, is_pair }.start(t, imaginary.get(first));
                code.each(end, n, |column| {
                    code.when(width(column).gt(0), || {
                        Vector { x, column, is_pair: width(column).gt(1) }.solve(t, value(column), first, is_pair)
                    });
                });
            });
        });
    });
}

/// Sets `result` to minus the product of a row of T and X, both from `start` up to `n`.
fn negated_product<'b>(row: Array<'b>, x: Array<'b>, (start, n): (Term<'b>, i64), result: Array<'b>) {
    let (code, wide) = (x.code(), result.in_registers(4 / x.parts()));
    wide.each_vector(start, n, |j| {
        let sum = code.variable(x.zero(j.count));
        // X is zero below its diagonal.
        code.each(start, (j.first + j.count).smaller(n), |k| {
            sum.update(|sum| sum.less_product(row.get(k), x.at(k).get(j.unmasked())))
        });
        wide.set(j, sum.get());
    });
}

/// One eigenvector. Its elements are complex even if X is real.
#[derive(Clone, Copy)]
struct Vector<'b> {
    x: Array<'b>,
    column: Term<'b>,
    /// Whether its imaginary part is the next column.
    is_pair: Term<'b>,
}

impl<'b> Vector<'b> {
    fn last_column(self) -> Term<'b> {
        self.column.unless(self.is_pair, self.column + 1)
    }

    fn get(self, i: Term<'b>) -> Number<'b> {
        let (row, own) = (self.x.at(i), self.x.at(i).get(self.column));
        Number { im: own.im.or_else(|| Some(row.get(self.last_column()).only_if(self.is_pair).re)), ..own }
    }

    fn set(self, i: Term<'b>, value: Number<'b>) {
        if self.x.parts() == 2 {
            return self.x.at(i).set(self.column, value);
        }
        self.x.at(i).set(self.last_column(), value.imag().into());
        self.x.at(i).set(self.column, value.re.into());
    }

    /// Sets its elements in its own diagonal block. `imaginary` is that part of its eigenvalue.
    fn start(self, t: Array<'b>, imaginary: Term<'b>) {
        let (k, one) = (self.column, imaginary.like(1.0));
        self.set(k, one.into());
        if t.parts() == 1 {
            t.code().when(self.is_pair, || {
                let ratio = imaginary / t.at(k).get(k + 1).re;
                let is_large = ratio.abs().gt(1.0);
                self.set(k, one.unless(is_large, 1.0 / ratio).into());
                self.set(k + 1, Number { re: one.like(0.0), im: Some(ratio.unless(is_large, one)) });
            });
        }
    }

    /// Solves with the diagonal block of T - value that starts at row `first`. Those rows hold the right-hand side.
    fn solve(self, t: Array<'b>, value: Number<'b>, first: Term<'b>, has_two_rows: Term<'b>) {
        // A repeated eigenvalue is perturbed, so that there is a solution.
        let least = (value.taxicab_size() * value.re.epsilon()).larger(value.re.negligible());
        let perturbed = |pivot: Number<'b>| pivot.unless(pivot.taxicab_size().lt(least), least.into());
        let (code, a) = (t.code(), t.at(first).get(first) - value);
        let pivot = code.variable(perturbed(a));
        if t.parts() == 1 {
            code.when(has_two_rows, || {
                let last = first + 1;
                let (b, c, d) = (t.at(first).get(last), t.at(last).get(first), t.at(last).get(last) - value);
                let is_swapped = c.taxicab_size().gt(a.taxicab_size());
                let ordered = |x: Number<'b>, y: Number<'b>| (x.unless(is_swapped, y), y.unless(is_swapped, x));
                let ((a, c), (b, d)) = (ordered(a, c), ordered(b, d));
                let (upper, lower) = ordered(self.get(first), self.get(last));
                pivot.set(perturbed(a));
                let factor = c / pivot.get();
                self.set(first, upper);
                self.set(last, lower.less_product(factor, upper));
                self.divide(last, perturbed(d.less_product(factor, b)), first);
                self.set(first, self.get(first).less_product(b, self.get(last)));
            });
        }
        self.divide(first, pivot.get(), first);
    }

    /// Divides element i by `pivot`. If that would make it large, all the elements from `top` are scaled down first.
    fn divide(self, i: Term<'b>, pivot: Number<'b>, top: Term<'b>) {
        let (code, element) = (i.code(), self.get(i));
        let (size, limit) = (element.taxicab_size(), pivot.taxicab_size());
        let dividend = code.variable(element);
        code.when(size.gt(limit * LARGEST_ELEMENT), || {
            code.each(top, self.last_column() + 1, |k| self.set(k, self.get(k) * (limit / size)));
            // That ratio may have underflowed.
            dividend.set(element / size * limit);
        });
        self.set(i, dividend.get() / pivot);
    }
}
