//! Terms for the kernels of `lower/linalg/`, and the choice between those and loops of ordinary operations.

use super::matrices::{COLUMNS, ROWS};
use crate::array::{ArrayShape, Shape};
use crate::hlo::formula::Term;
use crate::hlo::{Algorithm, LinalgStep, Op};
use crate::machine::Machine;

/// Up to this many rows or columns, loops of ordinary operations are quicker even for one small matrix, since they
/// unroll and fuse.
const TINY_SIDE: i64 = 4;
/// Up to these, they are quicker where they fill their lanes: along a long side, and across a batch.
const THIN_SIDE: i64 = 8;
const SMALL_SIDE: i64 = 10;

/// Whether to work on these matrices with steps.
pub fn takes_steps(machine: &Machine, a: Term) -> bool {
    let [batch, m, n] = a.sizes();
    let is_thin = m.max(n) >= LinalgStep::MOST_LANES * m.min(n);
    let most = if batch >= LinalgStep::MOST_LANES {
        SMALL_SIDE
    } else if is_thin {
        THIN_SIDE
    } else {
        TINY_SIDE
    };
    machine.skeletons.factorisations && m.min(n) > most
}

/// The same for eigh and the SVD, whose loops do several times the work, and so fall behind sooner.
pub fn spectrum_takes_steps(machine: &Machine, a: Term) -> bool {
    let [_, m, n] = a.sizes();
    takes_steps(machine, a) || (machine.skeletons.factorisations && m.min(n) > THIN_SIDE)
}

/// Gives the `updated` operands as the step leaves them, and then the arrays that it has `made`.
pub fn step<'f, const RESULTS: usize>(
    algorithm: Algorithm,
    updated: &[Term<'f>],
    read: &[Term<'f>],
    made: &[ArrayShape],
) -> [Term<'f>; RESULTS] {
    let shapes = updated.iter().map(|term| ArrayShape::new(term.ty, term.dims())).chain(made.iter().cloned());
    let (shapes, operands) = (Vec::from_iter(shapes.map(Shape::from)), Vec::from_iter([updated, read].concat()));
    assert_eq!(shapes.len(), RESULTS);
    let op = Op::Linalg(LinalgStep { algorithm, updated: updated.len(), is_split: false });
    let results =
        operands[0].lend(|b| b.push(op, &Vec::from_iter(operands.iter().map(|it| it.id)), Shape::Tuple(shapes)));
    std::array::from_fn(|at| operands[0].build(|b| b.element(results, at)))
}

pub fn rounded_up(size: i64, multiple: i64) -> i64 {
    (size as u64).next_multiple_of(multiple as u64) as i64
}

/// The width of the strips for so many columns. At 32, a row is a register tile's width, or a few of those.
pub fn strip_width(columns: i64) -> i64 {
    ((columns as u64).next_power_of_two() as i64).clamp(LinalgStep::ROW_MULTIPLE, 32)
}

impl Term<'_> {
    /// As [batch, strip, row, column of the strip], with zeros to fill the last strip and the last tile of rows.
    pub(super) fn in_strips(self, width: i64) -> Self {
        let [batch, m, n] = self.sizes();
        let (rows, columns) = (rounded_up(m, LinalgStep::ROW_MULTIPLE), rounded_up(n, width));
        self.resize(&[batch, rows, columns]).reshape(&[batch, rows, columns / width, width]).transpose(&[0, 2, 1, 3])
    }

    /// The first rows and columns of matrices in strips.
    pub(super) fn out_of_strips(self, m: i64, n: i64) -> Self {
        let [batch, strips, rows, width] = self.sizes();
        self.transpose(&[0, 2, 1, 3]).reshape(&[batch, rows, strips * width]).slice(ROWS, 0, m).slice(COLUMNS, 0, n)
    }

    /// A row or a column of each matrix, as [batch, length].
    pub(super) fn flattened(self) -> Self {
        let [batch, m, n] = self.sizes();
        self.reshape(&[batch, m * n])
    }

    /// The inverse of that, as a row.
    pub(super) fn as_row(self) -> Self {
        let [batch, length] = self.sizes();
        self.reshape(&[batch, 1, length])
    }
}
