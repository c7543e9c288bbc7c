//! `gehrd`, `sytrd` and `geqp3`, by steps on every target, with their results stored as LAPACK stores them.

use super::matrices::{COLUMNS, ROWS};
use super::reduced::{Reflectors, padded, tridiagonalise};
use super::steps::{rounded_up, step};
use crate::array::ArrayShape;
use crate::hlo::formula::Term;
use crate::hlo::{Algorithm, LinalgStep};

/// The length of the padded rows of a square matrix.
pub fn padded_order(n: i64) -> i64 {
    if n <= LinalgStep::LARGEST_UNWINDOWED {
        return padded(n);
    }
    // An odd multiple, since rows that are a large power of two apart would evict each other from the cache.
    let multiple = rounded_up(n + LinalgStep::SWEEP_WINDOW, LinalgStep::SWEEP_LANES) / LinalgStep::SWEEP_LANES;
    (multiple | i64::from(multiple > 2)) * LinalgStep::SWEEP_LANES
}

/// With the zeros that the Hessenberg reduction and the QR iteration need.
pub fn padded_square(a: Term) -> Term {
    let [batch, n, _] = a.sizes();
    a.resize(&[batch, padded_order(n), padded_order(n)])
}

/// H and Q, where A = Q H Q^H, for a padded matrix of order `n`. Vector k has its 1 in row k + 1, and the last is zero.
pub fn hessenberg(a: Term, n: i64) -> (Term, Reflectors) {
    let [batch, _, order] = a.sizes();
    let made = [&[batch, n, order][..], &[batch, n], &[batch, 4, order]].map(|dims| ArrayShape::new(a.ty, dims));
    let [h, vectors, taus, _] = step(Algorithm::Hessenberg, &[a], &[], &made);
    (h, Reflectors::new(vectors, taus, n))
}

/// The matrices moved away from the ends of the range, and the factors that undo that.
fn in_range(a: Term) -> (Term, Term) {
    let scale = a.largest_part(COLUMNS).greatest(ROWS).safe_scale();
    (a.times_real(scale), 1.0 / scale)
}

/// The vectors below the subdiagonal of `form`, and the taus as a row.
fn stored<'f>(form: Term<'f>, q: Reflectors<'f>) -> [Term<'f>; 2] {
    let is_below = form.positions(ROWS).gt(form.positions(COLUMNS) + 1);
    [form.unless(is_below, q.vectors), q.taus.transposed().slice(COLUMNS, 0, form.dims()[ROWS] - 1)]
}

pub fn gehrd(a: Term) -> [Term; 2] {
    let (scaled, scale) = in_range(a);
    let (h, q) = hessenberg(padded_square(scaled), a.dims()[ROWS]);
    stored(h.resize(&a.dims()).times_real(scale), q)
}

pub fn sytrd(a: Term, lower: bool) -> [Term; 4] {
    if !lower {
        return sytrd(a.reverse(&[ROWS, COLUMNS]), true).map(|result| result.reverse(&[ROWS, COLUMNS]));
    }
    let (scaled, scale) = in_range(a.hermitian(true));
    let (q, bands) = tridiagonalise(scaled);
    let (diagonal, beside) = (bands.diagonal * scale, bands.beside * scale);
    let form = a.unless(a.on_diagonal(), diagonal.convert(a.ty)).unless(a.below_diagonal(), beside.convert(a.ty));
    let [form, taus] = stored(form, q);
    [form, diagonal, beside.slice(COLUMNS, 0, a.dims()[ROWS] - 1), taus]
}

/// `leading` is a row that is not 0 for the columns that must go first.
pub fn geqp3<'f>(a: Term<'f>, leading: Term<'f>) -> [Term<'f>; 3] {
    let ([batch, m, n], (scaled, scale)) = (a.sizes(), in_range(a));
    let (count, length) = (rounded_up(n, LinalgStep::ROW_MULTIPLE.min(padded(n))), padded(m));
    let columns = scaled.transposed().resize(&[batch, count, length]);
    let made =
        [(a.ty, m.min(n)), (a.ty, length), (scale.ty, count)].map(|(ty, size)| ArrayShape::new(ty, [batch, size]));
    let [columns, order, taus, _, _] = step(Algorithm::PivotedQr, &[columns, leading.flattened()], &[], &made);
    let factors = columns.resize(&[batch, n, m]).transposed();
    [factors.times_real(scale).unless(factors.below_diagonal(), factors), order, taus]
}
