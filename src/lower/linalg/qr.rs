//! QR by Householder reflections, and products with Q, a panel of reflectors at a time.

use super::Arguments;
use super::householder::reflector;
use super::notation::{Array, Number, Term};
use super::strips::{product_cycles, substitute, subtract_product};
use crate::hlo::Algorithm;

/// The vectors that are summed before they meet the total, to keep a long sum accurate.
const VECTORS_IN_A_SUM: i64 = 128;
/// The columns that a reflector is applied to together, which hides the latency of their sums.
const COLUMNS_TOGETHER: i64 = 4;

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

    /// Fills in the vectors and their products, from a factored strip whose diagonal starts at row `start`.
    fn take_from(self, strip: Array<'b>, start: Term<'b>) {
        let (v, j, [rows, width]) = (self.vectors, strip.whole_row(), strip.dims());
        strip.code().each(start, rows, |i| {
            let (row, past_diagonal) = (strip.at(i).get(j), j.past(i - start));
            v.at(i).set(j, row.only_if(past_diagonal.lt(0)).unless(past_diagonal.eq(0), row.like(1.0)));
        });
        subtract_product(self.gram, (0, width), |i, k| -v.at(k).get(i).conj(), v, (start, rows));
    }

    /// Applies them, or their adjoints, to a strip, first to last. They are zero above row `top`, and the strip
    /// is zero from row `bottom` on.
    ///
    /// Reflector i subtracts v_i y_i, where y_i = tau_i v_i^H (c - the sum of v_k y_k for k < i): a triangular system.
    fn reflect(self, c: Array<'b>, (top, bottom): (Term<'b>, Term<'b>), adjoint: bool) {
        let (v, [rows, count]) = (self.vectors, self.vectors.dims());
        let y = c.scratch(&[count, c.length()]);
        y.clear();
        subtract_product(y, (0, count), |i, k| -v.at(k).get(i).conj(), c, (top, bottom));
        let tau = |i| if adjoint { self.taus.get(i).conj() } else { self.taus.get(i) };
        substitute(y, count, |i, k| self.gram.at(i).get(k), |i, row| row * tau(i));
        subtract_product(c, (top, rows), |i, k| v.at(i).get(k), y, (0, count));
    }
}

/// Arrays: A in strips, which becomes R above the vectors; the [`Reflectors`] of each panel, at first zero; a panel's
/// number; and scratch for a panel's columns as rows, and for one more.
///
/// It applies the panel before that one to the later strips, and then factors that panel.
pub fn panel(arguments: &mut Arguments) {
    let (code, [a], all) = (arguments.code, arguments.numbers(), Reflectors::take(arguments));
    let (panel, [batch, strips, rows, width], [_, panels, _]) = (arguments.counter(), a.dims(), all.taus.dims());
    let [columns] = arguments.numbers();
    code.in_parallel([batch, strips], product_cycles(a, rows, 2 * width), |[matrix, number]| {
        let (strip, all, done) = (a.at(matrix).at(number), all.at(matrix), panel - 1);
        code.when(done.ge(0) & number.gt(done), || all.at(done).reflect(strip, (done * width, code.int(rows)), true));
        code.when(number.eq(panel) & panel.lt(panels), || {
            let (found, start) = (all.at(panel), panel * width);
            factor_strip(strip, start, columns.at(matrix), found.taus);
            if strips > 1 {
                found.take_from(strip, start);
            }
        });
    });
}

/// Works on the transpose, in which a reflector is contiguous.
fn factor_strip<'b>(strip: Array<'b>, start: Term<'b>, columns: Array<'b>, taus: Array<'b>) {
    let (code, [rows, _], [count, length]) = (strip.code(), strip.dims(), columns.dims());
    let (count, v) = (count - 1, columns.at(count - 1));
    // Whole vectors reach above `start` and past the last row, which the transposes do not fill.
    code.each(0, count, |k| {
        for (first, end) in [(start, start + 1), (code.int(rows - 1), code.int(length))] {
            v.each_whole_vector(first, end, |i| columns.at(k).set(i, v.zero(1)));
        }
    });
    each_tile(start, rows, count, |i, k| strip.transpose_tile(i, k, columns));
    code.each(start, (start + count).smaller(rows), |top| {
        let (k, column) = (top - start, columns.at(top - start));
        v.each_whole_vector(top, length, |i| v.set(i, column.get(i).only_if(i.past(top).ge(0))));
        let reflector = reflector(v, top, rows);
        taus.set(k, reflector.tau);
        code.when(!reflector.tau.is_zero(), || {
            code.each_by((k + 1).rounded_down(COLUMNS_TOGETHER), count, COLUMNS_TOGETHER, |first| {
                let group = Vec::from_iter((0..COLUMNS_TOGETHER).map(|at| columns.at(first + at)));
                let products = project(v, top, &group).into_iter().zip(0..);
                let y = products.map(|(product, at)| (product * reflector.tau.conj()).only_if((first + at).gt(k)));
                let y = Vec::from_iter(y);
                v.each_whole_vector(top, length, |i| {
                    let v = v.get(i);
                    group.iter().zip(y).for_each(|(column, y)| column.update(i, |old| old.less_product(v, y)));
                });
            });
            v.each_vector(top, rows, |i| column.set(i, v.get(i).unless(i.past(top).eq(0), reflector.beta.into())));
        });
    });
    each_tile(start, rows, count, |i, k| columns.transpose_tile(k, i, strip));
}

fn each_tile<'b>(start: Term<'b>, rows: i64, columns: i64, body: impl FnOnce(Term<'b>, Term<'b>)) {
    let code = start.code();
    code.each_by(start, rows, Array::TILE, |i| code.each_by(0, columns, Array::TILE, |k| body(i, k)));
}

/// v^H times each of some columns, where v is zero above `top`.
fn project<'b>(v: Array<'b>, top: Term<'b>, columns: &[Array<'b>]) -> Vec<Number<'b>> {
    let (code, step) = (v.code(), VECTORS_IN_A_SUM * v.lanes);
    let zeros = |lanes| Vec::from_iter(columns.iter().map(|_| code.variable(v.zero(lanes))));
    let totals = zeros(v.lanes);
    code.each_by(top.rounded_down(v.lanes), v.length(), step, |first| {
        let sums = zeros(v.lanes);
        v.each_whole_vector(first, (first + step).smaller(v.length()), |i| {
            let v = v.get(i).conj();
            sums.iter().zip(columns).for_each(|(sum, column)| sum.update(|sum| v.mul_add(column.get(i), sum)));
        });
        totals.iter().zip(sums).for_each(|(total, sum)| total.update(|total| total + sum.get()));
    });
    totals.iter().map(|total| total.get().sum_of_lanes()).collect()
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
            let is_still_identity = panel.eq(first) & code.int(i64::from(algorithm == Algorithm::FormQ)).ne(0);
            let bottom = ((number + 1) * width).smaller(rows).if_else(is_still_identity, rows);
            all.at(matrix).at(panel).reflect(c.at(matrix).at(number), (top, bottom), adjoint);
        });
    });
}
