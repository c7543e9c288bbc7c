//! Reduces a matrix with no fewer rows than columns to a real upper bidiagonal one: A = Q B P^H.
//!
//! Each column has a reflector u from the left and one v from the right, which take A to A - u y - x v^H. One pass
//! applies them and forms the next y. A second forms x, from the bottom up, since those rows are still in the cache.

use super::Arguments;
use super::householder::reflector;
use super::notation::{Array, Number, Term};

/// Arrays: A, whose sides are multiples of the lanes, and which is lost; then each u as a row, with its 1 on the
/// diagonal, and their taus; each v, with its 1 just past it, and theirs; and B's diagonal and superdiagonal, which
/// ends in zero.
pub fn reduce(arguments: &mut Arguments) {
    let (code, [a, left, left_taus, right, right_taus]) = (arguments.code, arguments.numbers());
    let ([diagonal, superdiagonal], [batch, m, width]) = (arguments.terms(), a.dims());
    let n = diagonal.length();
    code.in_parallel([batch], m * n * (n / a.lanes + 10), |[matrix]| {
        let [a, left, left_taus, right, right_taus] = [a, left, left_taus, right, right_taus].map(|it| it.at(matrix));
        let [diagonal, superdiagonal] = [diagonal, superdiagonal].map(|array| array.at(matrix));
        let [x, y, products] = [m, width, width].map(|length| a.scratch(&[length]));
        [left, right, right_taus, x, y, products].into_iter().for_each(Array::clear);
        superdiagonal.clear();
        code.each(0, m, |i| left.at(0).set(i, a.at(i).get(0)));
        code.each(0, n, |k| {
            let (u, v, before) = (left.at(k), right.at(k), (k - 1).larger(0));
            let from_left = reflector(u, k, m);
            diagonal.set(k, from_left.beta);
            left_taus.set(k, from_left.tau);
            code.when(k.lt(n - 1), || {
                let pending = Update { u: left.at(before), y, x, v: right.at(before) };
                update_and_project(a, k, pending, u, products);
                y.each_whole_vector(k, width, |j| {
                    let is_later = j.past(k).gt(0);
                    y.set(j, (products.get(j) * from_left.tau.conj()).only_if(is_later));
                    v.set(j, (a.at(k).get(j) - y.get(j)).conj().only_if(is_later));
                    products.set(j, products.zero(1));
                });
                let from_right = reflector(v, k + 1, n);
                superdiagonal.set(k, from_right.beta);
                right_taus.set(k, from_right.tau);
                finish_update(a, k, Update { u, y, x, v }, from_right.tau, left.at(k + 1));
            });
        });
    });
}

/// A pair of reflectors that the matrix has yet to see.
#[derive(Clone, Copy)]
struct Update<'b> {
    u: Array<'b>,
    y: Array<'b>,
    x: Array<'b>,
    v: Array<'b>,
}

/// The rows that a pass takes together, each with three numbers in registers.
fn height(a: Array) -> i64 {
    (a.code().registers() / 8 / a.parts()).min(a.lanes)
}

/// Applies `pending` from row `k` and column `k + 1` on, and adds u^H times the new matrix to `products`.
fn update_and_project<'b>(a: Array<'b>, k: Term<'b>, pending: Update<'b>, u: Array<'b>, products: Array<'b>) {
    let (height, [m, width]) = (height(a), a.dims());
    a.code().each_by(k.rounded_down(height), m, height, |top| {
        let rows = (0..height).map(|row| (a.at(top + row), [pending.u, pending.x, u].map(|it| it.get(top + row))));
        let rows = Vec::from_iter(rows);
        a.each_whole_vector(k + 1, width, |j| {
            let (y, v, mut total) = (pending.y.get(j), pending.v.get(j).conj(), products.get(j));
            for &(row, [earlier_u, x, u]) in &rows {
                let element = row.get(j).less_product(earlier_u, y).less_product(x, v);
                row.set(j, element);
                total = u.conj().mul_add(element, total);
            }
            products.set(j, total);
        });
    });
}

/// Finds the update's x, which is `tau` (A - u y) v, and with it the next column as it will be.
fn finish_update<'b>(a: Array<'b>, k: Term<'b>, Update { u, y, x, v }: Update<'b>, tau: Number<'b>, column: Array<'b>) {
    let (code, height, [m, width]) = (a.code(), (2 * height(a)).min(a.lanes), a.dims());
    code.each_down((k + 1).quotient(height), m / height, |group| {
        let top = group * height;
        let sums = Vec::from_iter((0..height).map(|_| code.variable(a.zero(a.lanes))));
        a.each_whole_vector(k + 1, width, |j| {
            let v = v.get(j);
            sums.iter().zip(0..).for_each(|(sum, row)| sum.update(|sum| a.at(top + row).get(j).mul_add(v, sum)));
        });
        for (sum, row) in sums.iter().zip(0..) {
            x.set(top + row, sum.get().sum_of_lanes());
            column.set(top + row, a.at(top + row).get(k + 1));
        }
    });
    let (overlap, next_y) = (y.sum(k + 1, width, |j| y.get(j) * v.get(j)), y.get(k + 1));
    x.each_whole_vector(k, m, |i| {
        let is_later = i.past(k).gt(0);
        x.update(i, |product| (product.less_product(u.get(i), overlap) * tau).only_if(is_later));
        column.update(i, |element| (element.less_product(u.get(i), next_y) - x.get(i)).only_if(is_later));
    });
}
