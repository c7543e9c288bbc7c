//! Eigenvalues and singular values by steps, through a tridiagonal or a bidiagonal matrix.
//!
//! The values come from bisection and the vectors from divide and conquer. So if a program uses only the values, the
//! rest is dead code, and the values are the same.

use super::householder::{multiply_by_q, multiply_by_reflectors, qr_in_range};
use super::matrices::{COLUMNS, ROWS};
use super::spectra::{Spectrum, sorted};
use super::steps::{rounded_up, step, strip_width};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::{Term, repeat};
use crate::hlo::{Algorithm, LinalgStep};
use crate::machine::Machine;

/// From this ratio of rows to columns on, QR first is quicker: it is blocked, and leaves a square.
const TALL: f64 = 1.25;

/// The product of some reflectors.
#[derive(Clone, Copy)]
pub struct Reflectors<'f> {
    /// Whole, as columns.
    pub vectors: Term<'f>,
    /// A column.
    pub taus: Term<'f>,
}

impl<'f> Reflectors<'f> {
    /// From a step's padded rows and taus.
    pub fn new(rows: Term<'f>, taus: Term<'f>, length: i64) -> Self {
        Self { vectors: rows.slice(COLUMNS, 0, length).transposed(), taus: taus.as_row().transposed() }
    }

    fn times(self, c: Term<'f>, machine: &Machine) -> Term<'f> {
        multiply_by_reflectors(self.vectors, self.taus, false, c.convert(self.vectors.ty), machine)
    }
}

/// A real matrix with two diagonals, each as a row: the main one, and the one beside it, which ends in a zero.
#[derive(Clone, Copy)]
pub struct Bands<'f> {
    pub diagonal: Term<'f>,
    pub beside: Term<'f>,
}

/// A length that is a whole number of vectors.
pub fn padded(length: i64) -> i64 {
    rounded_up(length, LinalgStep::MOST_LANES.min((length as u64).next_power_of_two() as i64))
}

/// A = Q T Q^H, for a whole Hermitian matrix that is far from both ends of the range. As in `sytrd` of a lower
/// triangle, vector k has its 1 in row k + 1. The last is zero.
pub fn tridiagonalise(a: Term) -> (Reflectors, Bands) {
    let [batch, n, _] = a.sizes();
    let (order, band) = (padded(n), ArrayShape::new(a.ty.part(), [batch, n]));
    let numbers = |dims: &[i64]| ArrayShape::new(a.ty, [&[batch], dims].concat());
    let made = [numbers(&[n, order]), numbers(&[n]), numbers(&[3, order]), band.clone(), band];
    let [_, vectors, taus, _, diagonal, beside] =
        step(Algorithm::Tridiagonalise, &[a.conj().resize(&[batch, order, order])], &[], &made);
    (Reflectors::new(vectors, taus, n), Bands { diagonal: diagonal.as_row(), beside: beside.as_row() })
}

/// A = Q B P^H, with Q first.
fn bidiagonalise(a: Term) -> ([Reflectors; 2], Bands) {
    let [batch, m, n] = a.sizes();
    let (rows, columns, band) = (padded(m), padded(n), ArrayShape::new(a.ty.part(), [batch, n]));
    let numbers = |dims: &[i64]| ArrayShape::new(a.ty, [&[batch], dims].concat());
    let made = [numbers(&[n, rows]), numbers(&[n]), numbers(&[n, columns]), numbers(&[n]), band.clone(), band];
    let [_, left, left_taus, right, right_taus, diagonal, beside] =
        step(Algorithm::Bidiagonalise, &[a.resize(&[batch, rows, columns])], &[], &made);
    let sides = [Reflectors::new(left, left_taus, m), Reflectors::new(right, right_taus, n)];
    (sides, Bands { diagonal: diagonal.as_row(), beside: beside.as_row() })
}

impl<'f> Bands<'f> {
    /// `beside`, moved on by one place.
    fn before(self) -> Term<'f> {
        let n = self.beside.dims()[COLUMNS];
        Term::concatenate(&[self.beside.slice(COLUMNS, n - 1, n), self.beside.slice(COLUMNS, 0, n - 1)], COLUMNS)
    }

    /// Of the symmetric tridiagonal matrix, as a descending row.
    fn greatest_eigenvalues(self, count: i64) -> Term<'f> {
        let lanes = (4 * LinalgStep::MOST_LANES).min((count as u64).next_power_of_two() as i64);
        let made = ArrayShape::new(self.diagonal.ty, [self.diagonal.dims()[0], rounded_up(count, lanes)]);
        let [values] = step(Algorithm::Bisect, &[], &[self.diagonal.flattened(), self.before().flattened()], &[made]);
        values.as_row().slice(COLUMNS, 0, count)
    }

    /// Of the bidiagonal matrix. They and their negatives are the eigenvalues of Golub and Kahan's tridiagonal one.
    fn singular_values(self) -> Term<'f> {
        let [batch, _, n] = self.diagonal.sizes();
        let beside = Term::concatenate(&[self.diagonal, self.beside], ROWS).transposed().reshape(&[batch, 1, 2 * n]);
        Self { diagonal: beside.filled(0.0), beside }.greatest_eigenvalues(n).max(0.0)
    }

    /// Divide and conquer, from the values of the blocks of order 1. Gives a row of values in no order, and each
    /// side's vectors as rows.
    fn merged<const SIDES: usize>(self, merge: Algorithm, leaves: Term<'f>) -> (Term<'f>, [Term<'f>; SIDES]) {
        let ([batch, _, n], sides) = (leaves.sizes(), SIDES as i64);
        let (rows, levels) = (rounded_up(n, LinalgStep::MOST_LANES) + LinalgStep::MOST_LANES, (2 * n - 1).ilog2());
        let identity = leaves.identity(rows, n).in_strips(strip_width(n));
        let [_, strips, _, width] = identity.sizes();
        let vectors = identity.reshape(&[batch, 1, strips, rows, width]).stretch(&[batch, sides, strips, rows, width]);
        let bands = [self.diagonal, self.beside].map(|band| band.resize(&[batch, 1, n]).flattened());
        let state = [leaves.flattened(), leaves.zeros(leaves.ty, &[batch, sides, rows, rows]), vectors];
        let [values, _, vectors] = repeat(levels.into(), bands, state, |level, [diagonal, beside], state| {
            let (depth, [values, mixing, vectors]) = (f64::from(levels) - 1.0 - level, state);
            let [values, mixing] = step(merge, &[values, mixing], &[vectors, diagonal, beside, depth], &[]);
            let [vectors] = step(Algorithm::MixVectors, &[vectors], &[mixing, values, depth], &[]);
            [values, mixing, vectors]
        });
        let side = |side: i64| vectors.slice(1, side, side + 1).reshape(&[batch, strips, rows, width]);
        (values.as_row(), std::array::from_fn(|at| side(at as i64).out_of_strips(n, n)))
    }
}

/// An order of the rows or the columns, with the large ones first. A reduction starts there, and so keeps the small
/// values of a graded matrix accurate, however it is graded.
#[derive(Clone, Copy)]
struct Grading<'f>(Term<'f>);

impl<'f> Grading<'f> {
    /// Lines of about one size keep their order, and with it any structure.
    fn of(a: Term<'f>, dim: usize) -> Self {
        let sizes = a.largest_part(if dim == ROWS { COLUMNS } else { ROWS }).flattened().as_row();
        Self(sorted((sizes.log() * 0.5).floor(), true).1)
    }

    fn undo(self, vectors: Term<'f>) -> Term<'f> {
        vectors.take_each(ROWS, sorted(self.0, false).1)
    }
}

/// Of a whole Hermitian matrix whose elements are at most about 1, with the values ascending.
pub fn eigh<'f>(a: Term<'f>, machine: &Machine) -> Spectrum<'f, 1> {
    let grading = Grading::of(a, COLUMNS);
    let (q, bands) = tridiagonalise(a.take_each(ROWS, grading.0).take_each(COLUMNS, grading.0));
    // What joins two blocks is taken off the diagonal on either side, to make it a matrix of rank one.
    let leaves = bands.diagonal - bands.beside.abs() - bands.before().abs();
    let (unsorted, [vectors]) = bands.merged(Algorithm::MergeTridiagonal, leaves);
    let vectors = q.times(vectors.take_each(ROWS, sorted(unsorted, false).1).transposed(), machine);
    Spectrum {
        values: bands.greatest_eigenvalues(a.dims()[ROWS]).reverse(&[COLUMNS]),
        vectors: [grading.undo(vectors)],
        failed: never(a),
    }
}

/// Of a matrix whose elements are at most about 1, with no fewer rows than columns. U has `width` columns.
pub fn svd<'f>(a: Term<'f>, width: i64, machine: &Machine) -> Spectrum<'f, 2> {
    let [rows, columns] = [ROWS, COLUMNS].map(|dim| Grading::of(a, dim));
    let found = graded_svd(a.take_each(ROWS, rows.0).take_each(COLUMNS, columns.0), width, machine);
    Spectrum { vectors: [rows.undo(found.vectors[0]), columns.undo(found.vectors[1])], ..found }
}

fn graded_svd<'f>(a: Term<'f>, width: i64, machine: &Machine) -> Spectrum<'f, 2> {
    let [batch, m, n] = a.sizes();
    if m as f64 >= TALL * n as f64 {
        let [factors, taus] = qr_in_range(a, machine);
        let r = factors.slice(ROWS, 0, n);
        let Spectrum { values, vectors: [u, v], failed } = graded_svd(r.unless(r.below_diagonal(), 0.0), n, machine);
        let u = multiply_by_q(factors, taus, false, u.beside_identity(m, width), machine);
        return Spectrum { values, vectors: [u, v], failed };
    }
    let ([q, p], bands) = bidiagonalise(a);
    // Blocks lack their last rows, so the whole is given a row and a column of zeros.
    let (unsorted, vectors) = bands.merged(Algorithm::MergeBidiagonal, a.zeros(a.ty.part(), &[batch, 1, n + 1]));
    let vectors = vectors.map(|rows| rows.resize(&[batch, n, n]));
    // Equal values go by where their vectors start, so that the identity has itself for U and V.
    let starts = vectors[1].abs().gt(0.5).first_position(COLUMNS);
    let by_start = sorted(starts.transposed(), false).1;
    let order = by_start.take_each(COLUMNS, sorted(unsorted.take_each(COLUMNS, by_start), true).1);
    let [u, v] = vectors.map(|rows| rows.take_each(ROWS, order).transposed());
    let vectors = [q.times(u.beside_identity(m, width), machine), p.times(v, machine)];
    Spectrum { values: bands.singular_values(), vectors, failed: never(a) }
}

fn never(a: Term) -> Term {
    a.zeros(ElementType::Pred, &[a.dims()[0], 1, 1])
}
