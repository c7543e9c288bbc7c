//! Reduces a square matrix to upper Hessenberg form: A = Q H Q^H.
//!
//! Reflector k takes A to A - y v^H - v w, where the column y comes from A v and the row w from v^H A. One pass over
//! the matrix applies a reflector and forms both products for the next.

use super::Arguments;
use super::householder::reflector;
use super::notation::{Array, Number, Position, Term};

/// Arrays: A, padded with zeros to a multiple of the lanes, which becomes H; each v as a row, with its 1 just past the
/// diagonal; their taus; and four rows of scratch. The last v is zero.
pub fn reduce(arguments: &mut Arguments) {
    let (code, [a, vectors, taus, scratch]) = (arguments.code, arguments.numbers());
    let [batch, n] = taus.dims();
    code.in_parallel([batch], n * n * (n / a.lanes + 10), |[matrix]| {
        let [a, vectors, taus, scratch] = [a, vectors, taus, scratch].map(|array| array.at(matrix));
        [vectors, taus, scratch].into_iter().for_each(Array::clear);
        let [y, adjoint_v, w, product] = [0, 1, 2, 3].map(|row| scratch.at(row));
        code.each(0, n, |k| {
            let pending = Update { y, v: vectors.at((k - 1).unless(k.eq(0), n - 1)), adjoint_v, w };
            let (next, of_column) = (vectors.at(k), pending.of_column(k));
            code.each(0, n, |i| {
                let element = apply(a.at(i).get(k), pending.of_row(i), of_column);
                a.at(i).set(k, element.only_if(i.le(k)));
                next.set(i, element.only_if(i.gt(k)));
            });
            code.when(k.lt(n - 1), || {
                let reflector = reflector(next, k + 1, n);
                a.at(k + 1).set(k, reflector.beta.into());
                taus.set(k, reflector.tau);
                // Column k is finished, though it shares a vector with later ones.
                [adjoint_v, w].into_iter().for_each(|row| row.set(k, row.zero(1)));
                update_and_multiply(a, (k + 1, n), pending, (next, reflector.tau), product);
                let overlap = y.sum(k + 1, n, |i| next.get(i).conj() * y.get(i));
                w.each_whole_vector(k, n, |j| {
                    let v = next.get(j).conj();
                    w.set(j, (product.get(j).less_product(overlap, v) * reflector.tau.conj()).only_if(j.past(k).gt(0)));
                    adjoint_v.set(j, v);
                    product.set(j, product.zero(1));
                });
            });
        });
    });
}

/// A reflector that the matrix has yet to see.
#[derive(Clone, Copy)]
struct Update<'b> {
    y: Array<'b>,
    v: Array<'b>,
    adjoint_v: Array<'b>,
    w: Array<'b>,
}

impl<'b> Update<'b> {
    fn of_row(self, i: Term<'b>) -> [Number<'b>; 2] {
        [self.y.get(i), self.v.get(i)]
    }

    fn of_column(self, j: impl Position<'b> + Copy) -> [Number<'b>; 2] {
        [self.adjoint_v.get(j), self.w.get(j)]
    }
}

fn apply<'b>(element: Number<'b>, of_row: [Number<'b>; 2], of_column: [Number<'b>; 2]) -> Number<'b> {
    element.less_product(of_row[0], of_column[0]).less_product(of_row[1], of_column[1])
}

/// Applies `pending` to the columns `start..n`. Replaces its y with tau A v, and adds v^H A to `product`.
fn update_and_multiply<'b>(
    a: Array<'b>,
    (start, n): (Term<'b>, i64),
    pending: Update<'b>,
    (v, tau): (Array<'b>, Number<'b>),
    product: Array<'b>,
) {
    let code = a.code();
    // Each row needs four numbers in registers.
    let height = (code.registers() / 8 / a.parts()).min(a.lanes);
    code.each_by(0, n, height, |top| {
        let rows = Vec::from_iter(
            (0..height).map(|row| top + row).map(|i| (i, pending.of_row(i), v.get(i), code.variable(a.zero(a.lanes)))),
        );
        a.each_whole_vector(start, n, |j| {
            let (of_column, v_j, mut total) = (pending.of_column(j), v.get(j), product.get(j));
            for &(i, of_row, v_i, sum) in &rows {
                let element = apply(a.at(i).get(j), of_row, of_column);
                a.at(i).set(j, element);
                total = v_i.conj().mul_add(element, total);
                sum.update(|sum| element.mul_add(v_j, sum));
            }
            product.set(j, total);
        });
        rows.iter().for_each(|&(i, .., sum)| pending.y.set(i, sum.get().sum_of_lanes() * tau));
    });
}
