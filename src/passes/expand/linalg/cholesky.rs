//! The Cholesky factorisation.

use super::blocked;
use super::matrices::{COLUMNS, Panels, ROWS};
use super::steps::takes_steps;
use crate::hlo::formula::{Term, repeat};
use crate::machine::Machine;

/// `potrf`: the other triangle is kept. As in OpenBLAS, a NaN spreads but is not reported.
pub fn in_place<'f>(a: Term<'f>, lower: bool, machine: &Machine) -> [Term<'f>; 2] {
    let a = oriented(a, lower);
    let factor = upper_factor(a, machine);
    [oriented(factor.unless(a.below_diagonal(), a), lower), factor.diagonal().real().le(0.0).info()]
}

/// The opcode: zeros in the other triangle, and NaN throughout a matrix that is not positive definite.
pub fn or_nan<'f>(a: Term<'f>, lower: bool, machine: &Machine) -> Term<'f> {
    let factor = upper_factor(oriented(a, lower), machine);
    oriented(factor.unless((!factor.diagonal().real().gt(0.0)).any(COLUMNS), f64::NAN), lower)
}

/// The transpose of a matrix's lower factor is the upper factor of its transpose.
fn oriented(a: Term, lower: bool) -> Term {
    if lower { a.transposed() } else { a }
}

/// U with U^H U = A, from the upper triangle. A pivot that is not positive leaves its sign on the diagonal.
fn upper_factor<'f>(a: Term<'f>, machine: &Machine) -> Term<'f> {
    // Scaling a row and its column by one number scales that column of U.
    let scales = a.diagonal().real().abs().safe_scale().sqrt().power_of_two_below();
    let a = a.times_real(scales * scales.transposed());
    if takes_steps(machine, a) { blocked::cholesky(a) } else { in_loops(a) }.times_real(1.0 / scales)
}

fn in_loops(a: Term) -> Term {
    let [batch, n, _] = a.sizes();
    let panels = Panels::covering(n);
    let a = a.resize(&[batch, panels.extent(), panels.extent()]);
    let [factor] = repeat(panels.count, [a], [a.filled(0.0)], |panel, [a], [factor]| {
        let start = panels.start(panel);
        let mut rows = a.window(ROWS, start, panels.width);
        if panels.count > 1 {
            rows = rows - factor.window(COLUMNS, start, panels.width).adjoint().matmul(factor);
        }
        [factor.with_window(ROWS, start, factor_panel(rows, start))]
    });
    factor.resize(&[batch, n, n])
}

fn factor_panel<'f>(rows: Term<'f>, start: Term<'f>) -> Term<'f> {
    let width = rows.dims()[ROWS];
    let [rows] = repeat(width, [start], [rows], |k, [start], [rows]| {
        let (line, column, diagonal) = (rows.positions(ROWS), rows.positions(COLUMNS), start + k);
        let row = rows.window(ROWS, k, 1);
        let pivot = row.window(COLUMNS, diagonal, 1).real();
        let root = pivot.sqrt();
        let finished = row
            .map_parts(|part| part / root)
            .unless(column.lt(diagonal), 0.0)
            .unless(column.eq(diagonal), root.unless(pivot.le(0.0), pivot).convert(rows.ty));
        let multipliers = finished.window(COLUMNS, start, width).adjoint();
        [rows.unless(line.gt(k), rows - multipliers * finished).unless(line.eq(k), finished)]
    });
    rows
}
