//! Reduces a Hermitian matrix to a real tridiagonal one: A = Q T Q^H.
//!
//! Reflector k takes A to A - v w^H - w v^H, where w comes from A v. One pass over the triangle applies a reflector and
//! forms the product for the next, so each element is read once for each column, as in LAPACK's blocked method.

use super::Arguments;
use super::householder::reflector;
use super::notation::{Array, Lanes, Number, Position, Term};

/// Arrays: the transpose of A, whose order is a multiple of the lanes, and which is lost; then each v as a row, with
/// its 1 just past the diagonal; their taus; three rows of scratch; and T's diagonal and subdiagonal, which ends in zero.
pub fn reduce(arguments: &mut Arguments) {
    let (code, [a, vectors, taus, scratch]) = (arguments.code, arguments.numbers());
    let ([diagonal, subdiagonal], [batch, order, _]) = (arguments.terms(), a.dims());
    let n = diagonal.length();
    code.in_parallel([batch], n * n * (n / a.lanes + 10), |[matrix]| {
        let [a, vectors, taus, scratch] = [a, vectors, taus, scratch].map(|array| array.at(matrix));
        let [diagonal, subdiagonal] = [diagonal, subdiagonal].map(|array| array.at(matrix));
        [vectors, taus, scratch].into_iter().for_each(Array::clear);
        subdiagonal.clear();
        let [v, w, product] = [0, 1, 2].map(|row| scratch.at(row));
        let pending = Update { v, w };
        code.each(0, n, |k| {
            let (next, factors) = (vectors.at(k), pending.factors(k));
            next.each_vector(k, n, |j| next.set(j, pending.apply(a.at(k).get(j), factors, pending.factors(j))));
            diagonal.set(k, next.get(k).re);
            next.set(k, next.zero(1));
            code.when(k.lt(n - 1), || {
                let reflector = reflector(next, k + 1, n);
                subdiagonal.set(k, reflector.beta);
                taus.set(k, reflector.tau);
                update_and_multiply(a, (k + 1, n), pending, next, product);
                let overlap = product.sum(k + 1, n, |j| (product.get(j) * reflector.tau).conj() * next.get(j));
                let shift = reflector.tau * overlap * overlap.re.like(-0.5);
                w.each_whole_vector(k, order, |j| {
                    w.set(j, shift.mul_add(next.get(j), product.get(j) * reflector.tau).only_if(j.past(k).gt(0)));
                    v.set(j, next.get(j));
                    product.set(j, product.zero(1));
                });
            });
        });
    });
}

/// A reflector that the matrix has yet to see.
#[derive(Clone, Copy)]
struct Update<'b> {
    v: Array<'b>,
    w: Array<'b>,
}

impl<'b> Update<'b> {
    fn factors(self, at: impl Position<'b> + Copy) -> [Number<'b>; 2] {
        [self.v.get(at), self.w.get(at)]
    }

    fn apply(self, element: Number<'b>, of_row: [Number<'b>; 2], of_column: [Number<'b>; 2]) -> Number<'b> {
        element.less_product(of_row[1].conj(), of_column[0]).less_product(of_row[0].conj(), of_column[1])
    }
}

/// Applies `pending` to the rows `start..end`, and adds the new matrix times `x` to `product`.
///
/// The square blocks on the diagonal, one vector wide, are kept whole. Each element to their right stands for two.
fn update_and_multiply<'b>(
    a: Array<'b>,
    (start, end): (Term<'b>, i64),
    pending: Update<'b>,
    x: Array<'b>,
    product: Array<'b>,
) {
    let code = a.code();
    // Each row needs four numbers in registers.
    let height = (code.registers() / 8 / a.parts()).min(a.lanes);
    code.each_by(start.rounded_down(height), end, height, |top| {
        let rows = Vec::from_iter((0..height).map(|row| {
            let i = top + row;
            (a.at(i), pending.factors(i), x.get(i), code.variable(a.zero(a.lanes)))
        }));
        let pass = |j: Lanes<'b>, is_mirrored: bool| {
            let (of_column, x_j, mut total) = (pending.factors(j), x.get(j), product.get(j));
            for &(row, of_row, x_i, sum) in &rows {
                let element = pending.apply(row.get(j), of_row, of_column);
                row.set(j, element);
                total = element.mul_add(x_i, total);
                if is_mirrored {
                    sum.update(|sum| element.conj().mul_add(x_j, sum));
                }
            }
            product.set(j, total);
        };
        let block = top.rounded_down(a.lanes);
        pass(Lanes::new(block, a.lanes), false);
        a.each_whole_vector(block + a.lanes, end, |j| pass(j, true));
        for (&(.., sum), row) in rows.iter().zip(0..) {
            product.update(top + row, |total| total + sum.get().sum_of_lanes());
        }
    });
}
