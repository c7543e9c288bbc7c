//! QR by Householder reflections, stored as LAPACK stores them.
//!
//! Q is the product of the reflectors I - tau v v^H. Vector k is 0 above row k and 1 in it; the rest of it lies
//! below the diagonal of column k. The taus are one column.

use super::blocked;
use super::matrices::{COLUMNS, Panels, ROWS};
use super::solve::substitute;
use super::steps::takes_steps;
use crate::hlo::Algorithm;
use crate::hlo::formula::{Term, repeat};
use crate::machine::Machine;

/// `geqrf`: the factors and the taus.
pub fn qr<'f>(a: Term<'f>, machine: &Machine) -> [Term<'f>; 2] {
    // Scaling a column scales that of R, and leaves the reflectors alone.
    let (a, scales) = a.with_safe_columns();
    let [factors, taus] = qr_in_range(a, machine);
    [factors.times_real(scales).unless(factors.below_diagonal(), factors), taus]
}

/// `qr` of a matrix that is far from both ends of the range.
pub fn qr_in_range<'f>(a: Term<'f>, machine: &Machine) -> [Term<'f>; 2] {
    if takes_steps(machine, a) {
        return blocked::qr(a);
    }
    let [batch, m, n] = a.sizes();
    let panels = Panels::covering(m.min(n));
    let a = a.resize(&[batch, m.max(panels.extent()), n.max(panels.extent())]);
    let taus = a.zeros(a.ty, &[batch, panels.extent(), 1]);
    let [a, taus] = repeat(panels.count, [], [a, taus], |panel, [], [mut a, taus]| {
        let (start, width) = (panels.start(panel), panels.width);
        let [columns, own_taus] = factor_panel(a.window(COLUMNS, start, width).transposed(), start);
        if a.dims()[COLUMNS] > width {
            let reflected = reflect(vectors(columns, columns.positions(ROWS) + start), own_taus.conj(), a);
            a = a.unless(a.positions(COLUMNS).ge(start + width as u64), reflected);
        }
        [a.with_window(COLUMNS, start, columns.transposed()), taus.with_window(ROWS, start, own_taus)]
    });
    [a.resize(&[batch, m, n]), taus.resize(&[batch, m.min(n), 1])]
}

/// Factors columns, which come as rows to be contiguous.
fn factor_panel<'f>(columns: Term<'f>, start: Term<'f>) -> [Term<'f>; 2] {
    let [batch, width, _] = columns.sizes();
    let taus = columns.zeros(columns.ty, &[batch, width, 1]);
    repeat(width, [start], [columns, taus], |k, [start], [columns, taus]| {
        let (line, row, diagonal) = (columns.positions(ROWS), columns.positions(COLUMNS), start + k);
        let column = columns.window(ROWS, k, 1);
        let (head, in_tail) = (column.window(COLUMNS, diagonal, 1), row.gt(diagonal));
        let tail_norm = column.unless(!in_tail, 0.0).row_norms();
        let needed = tail_norm.ne(0.0) | head.imag().ne(0.0);
        let beta = -head.abs().hypot(tail_norm).times_sign_of(head.real());
        let gap = head - beta.convert(head.ty);
        let tau = (-gap).map_parts(|part| part / beta).unless(!needed, 0.0);
        let finished =
            column.unless(needed & in_tail, column / gap).unless(needed & row.eq(diagonal), beta.convert(head.ty));

        let v = vectors(finished, diagonal);
        let reflected = columns - (columns * v.conj()).sum(COLUMNS) * tau.conj() * v;
        [columns.unless(line.gt(k) & needed, reflected).unless(line.eq(k), finished), taus.with_window(ROWS, k, tau)]
    })
}

/// `orgqr`: as many columns of Q as the factors have.
pub fn form_q<'f>(factors: Term<'f>, taus: Term<'f>, machine: &Machine) -> Term<'f> {
    let [_, m, n] = factors.sizes();
    if taus.dims()[ROWS] > 0 && takes_steps(machine, factors) {
        return blocked::multiply_by_q(Algorithm::FormQ, whole_vectors(factors, taus), taus, factors.identity(m, n));
    }
    multiply_by_q(factors, taus, false, factors.identity(m, n), machine)
}

/// Q c, or Q^H c.
pub fn multiply_by_q<'f>(factors: Term<'f>, taus: Term<'f>, adjoint: bool, c: Term<'f>, machine: &Machine) -> Term<'f> {
    if taus.dims()[ROWS] == 0 {
        c
    } else {
        multiply_by_reflectors(whole_vectors(factors, taus), taus, adjoint, c, machine)
    }
}

/// As columns.
fn whole_vectors<'f>(factors: Term<'f>, taus: Term<'f>) -> Term<'f> {
    let columns = factors.slice(COLUMNS, 0, taus.dims()[ROWS]);
    columns.unless(!columns.below_diagonal(), 0.0).unless(columns.on_diagonal(), 1.0)
}

/// [`multiply_by_q`] from the whole vectors, as columns. Vector k is zero above row k.
pub fn multiply_by_reflectors<'f>(
    vectors: Term<'f>,
    taus: Term<'f>,
    adjoint: bool,
    c: Term<'f>,
    machine: &Machine,
) -> Term<'f> {
    if takes_steps(machine, vectors) {
        let algorithm = if adjoint { Algorithm::MultiplyByAdjointQ } else { Algorithm::MultiplyByQ };
        return blocked::multiply_by_q(algorithm, vectors, taus, c);
    }
    let [batch, m, count] = vectors.sizes();
    let (panels, v) = (Panels::covering(count), vectors.transposed());
    let (v, taus) = if adjoint { (v, taus.conj()) } else { (v.reverse(&[ROWS]), taus.reverse(&[ROWS])) };
    let padded = [v.resize(&[batch, panels.extent(), m]), taus.resize(&[batch, panels.extent(), 1])];
    let [c] = repeat(panels.count, padded, [c], |panel, padded, [c]| {
        let [v, taus] = padded.map(|all| all.window(ROWS, panels.start(panel), panels.width));
        [reflect(v, taus, c)]
    });
    c
}

/// The whole vectors, from columns of the factors that come as rows, and the places of their diagonal elements.
fn vectors<'f>(columns: Term<'f>, diagonal: Term<'f>) -> Term<'f> {
    let row = columns.positions(COLUMNS);
    columns.unless(row.lt(diagonal), 0.0).unless(row.eq(diagonal), 1.0)
}

/// Applies a panel of reflectors to c, first to last. Reflector i subtracts v_i y_i, where
/// y_i = tau_i v_i^H (c - the sum of v_j y_j for j < i): a triangular system for y.
fn reflect<'f>(v: Term<'f>, taus: Term<'f>, c: Term<'f>) -> Term<'f> {
    let projector = taus * v.conj();
    c - v.transposed().matmul(substitute(projector.matmul(v.transposed()), true, projector.matmul(c)))
}
