//! QR by Householder reflections, and products with Q, a panel of reflectors at a time.

use super::Arguments;
use super::householder::reflector;
use super::notation::{Array, Lanes, Number, Term};
use super::strips::{product_cycles, substitute, subtract_product};
use crate::hlo::Algorithm;

/// The rows that are summed before they meet the total, to keep a long sum accurate.
const ROWS_IN_A_SUM: i64 = 64;

/// A panel of reflectors I - tau v v^H.
#[derive(Clone, Copy)]
struct Reflectors<'b> {
    /// A strip with a whole v in each column.
    vectors: Array<'b>,
    /// V^H V, below its diagonal.
    gram: Array<'b>,
    taus: Array<'b>,
}

impl<'b> Reflectors<'b> {
    fn take(arguments: &mut Arguments<'b, '_>) -> Self {
        let [vectors, gram, taus] = arguments.numbers();
        Self { vectors, gram, taus }
    }

    fn at(self, position: Term<'b>) -> Self {
        Self { vectors: self.vectors.at(position), gram: self.gram.at(position), taus: self.taus.at(position) }
    }

    /// Applies them, or their adjoints, to a strip, first to last. They are zero above row `top`.
    ///
    /// Reflector i subtracts v_i y_i, where y_i = tau_i v_i^H (c - the sum of v_k y_k for k < i): a triangular system.
    fn reflect(self, c: Array<'b>, top: Term<'b>, adjoint: bool) {
        let (v, [rows, count]) = (self.vectors, self.vectors.dims());
        let y = c.scratch(&[count, c.length()]);
        y.clear();
        subtract_product(y, (0, count), |i, k| -v.at(k).get(i).conj(), c, (top, rows));
        let tau = |i| if adjoint { self.taus.get(i).conj() } else { self.taus.get(i) };
        substitute(y, count, |i, k| self.gram.at(i).get(k), |i, row| row * tau(i));
        subtract_product(c, (top, rows), |i, k| v.at(i).get(k), y, (0, count));
    }
}

/// Arrays: A in strips, which becomes R above the vectors; the [`Reflectors`] of each panel, at first zero; and a
/// panel's number. It applies the panel before that one to the later strips, and then factors that panel.
pub fn panel(arguments: &mut Arguments) {
    let (code, [a], all) = (arguments.code, arguments.numbers(), Reflectors::take(arguments));
    let (panel, [batch, strips, rows, width], [_, panels, _]) = (arguments.counter(), a.dims(), all.taus.dims());
    code.in_parallel([batch, strips], product_cycles(a, rows, 2 * width), |[matrix, number]| {
        let (strip, all, done) = (a.at(matrix).at(number), all.at(matrix), panel - 1);
        code.when(done.ge(0) & number.gt(done), || all.at(done).reflect(strip, done * width, true));
        code.when(number.eq(panel) & panel.lt(panels), || factor_strip(strip, panel * width, all.at(panel)));
    });
}

fn factor_strip<'b>(strip: Array<'b>, start: Term<'b>, found: Reflectors<'b>) {
    let (code, j, [rows, width]) = (strip.code(), strip.whole_row(), strip.dims());
    let v = strip.scratch(&[rows]);
    code.each(start, (start + width).smaller(rows), |top| {
        let k = top - start;
        code.each(top, rows, |i| v.set(i, strip.at(i).get(k)));
        let reflector = reflector(v, top, rows);
        found.taus.set(k, reflector.tau);
        code.when(!reflector.tau.is_zero(), || {
            // The earlier columns hold their own vectors, so this is a row of V^H V too.
            let products = project(strip, v, top, j);
            found.gram.at(k).set(j, products);
            let y = products * reflector.tau.conj();
            code.each(top, rows, |i| {
                strip.at(i).update(j, |old| old.unless(j.past(k).gt(0), old.less_product(v.get(i), y)));
                strip.at(i).set(k, v.get(i));
            });
            strip.at(top).set(k, reflector.beta.into());
        });
    });
    code.each(start, rows, |i| {
        let (row, past_diagonal) = (strip.at(i).get(j), j.past(i - start));
        found.vectors.at(i).set(j, row.only_if(past_diagonal.lt(0)).unless(past_diagonal.eq(0), row.like(1.0)));
    });
}

/// v^H times the rows of a strip from `top` down.
fn project<'b>(strip: Array<'b>, v: Array<'b>, top: Term<'b>, j: Lanes<'b>) -> Number<'b> {
    let (code, rows) = (strip.code(), v.length());
    let total = code.variable(strip.zero(j.count));
    code.each_by(top, rows, ROWS_IN_A_SUM, |first| {
        let sum = code.variable(strip.zero(j.count));
        code.each(first, (first + ROWS_IN_A_SUM).smaller(rows), |i| {
            sum.update(|sum| v.get(i).conj().mul_add(strip.at(i).get(j), sum))
        });
        total.update(|total| total + sum.get());
    });
    total.get()
}

/// Arrays: C in strips, which becomes Q C or Q^H C; and the [`Reflectors`] of each panel, in the order in which they
/// apply. To form Q, C is the identity.
pub fn multiply(arguments: &mut Arguments) {
    let (code, [c], all) = (arguments.code, arguments.numbers(), Reflectors::take(arguments));
    let ([batch, strips, rows, width], [_, panels, count]) = (c.dims(), all.taus.dims());
    let algorithm = arguments.step.algorithm;
    let adjoint = algorithm == Algorithm::MultiplyByAdjointQ;
    code.in_parallel([batch, strips], product_cycles(c, rows, 2 * panels * count), |[matrix, number]| {
        // The reflectors that lie below a column's 1 leave it as it is.
        let reaching = ((number + 1) * width + (count - 1)).quotient(count).smaller(panels);
        let first = if algorithm == Algorithm::FormQ { code.int(panels) - reaching } else { code.int(0) };
        code.each(first, panels, |panel| {
            let top = if adjoint { panel } else { code.int(panels - 1) - panel } * count;
            all.at(matrix).at(panel).reflect(c.at(matrix).at(number), top, adjoint);
        });
    });
}
