//! Triangular and tridiagonal systems.

use super::blocked;
use super::matrices::{COLUMNS, Panels, ROWS};
use super::steps::takes_steps;
use crate::hlo::formula::{Term, epsilon_and_tiniest, repeat};
use crate::hlo::{MatrixTranspose, TriangularSolveSpec};
use crate::machine::Machine;

/// Each case is a triangle on the left, once its matrices are transposed; and a lower one, once they are reversed.
pub fn triangular<'f>(spec: TriangularSolveSpec, a: Term<'f>, b: Term<'f>, machine: &Machine) -> Term<'f> {
    let a = if spec.transpose == MatrixTranspose::Adjoint { a.conj() } else { a };
    let transposed = (spec.transpose != MatrixTranspose::None) == spec.left_side;
    // Each product of an element and an unknown is of b's size, whatever a's is.
    let (b, scales) = if spec.left_side { b } else { b.transposed() }.with_safe_columns();
    let oriented = if transposed { a.transposed() } else { a };
    let x = if takes_steps(machine, a) {
        blocked::solve(a, [spec.lower, transposed, spec.unit_diagonal], b)
    } else if spec.lower != transposed {
        lower_triangular(oriented, spec.unit_diagonal, b)
    } else {
        lower_triangular(oriented.reverse(&[ROWS, COLUMNS]), spec.unit_diagonal, b.reverse(&[ROWS])).reverse(&[ROWS])
    };
    let x = x.times_real(scales);
    if spec.left_side { x } else { x.transposed() }
}

fn lower_triangular<'f>(a: Term<'f>, unit_diagonal: bool, b: Term<'f>) -> Term<'f> {
    let [batch, n, count] = b.sizes();
    let panels = Panels::covering(n);
    let (a, b) = (a.resize(&[batch, panels.extent(), panels.extent()]), b.resize(&[batch, panels.extent(), count]));
    let [x] = repeat(panels.count, [a, b], [b.filled(0.0)], |panel, [a, b], [x]| {
        let start = panels.start(panel);
        let (rows, mut rest) = (a.window(ROWS, start, panels.width), b.window(ROWS, start, panels.width));
        if panels.count > 1 {
            rest = rest - rows.unless(rows.positions(COLUMNS).ge(start), 0.0).matmul(x);
        }
        [x.with_window(ROWS, start, substitute(rows.window(COLUMNS, start, panels.width), unit_diagonal, rest))]
    });
    x.resize(&[batch, n, count])
}

/// Forward substitution with the lower triangle of a small matrix.
pub fn substitute<'f>(a: Term<'f>, unit_diagonal: bool, b: Term<'f>) -> Term<'f> {
    let [x] = repeat(a.dims()[ROWS], [a], [b], |k, [a], [x]| {
        let (column, rest, row) = (a.window(COLUMNS, k, 1), x.window(ROWS, k, 1), x.positions(ROWS));
        let solved = if unit_diagonal { rest } else { rest / column.window(ROWS, k, 1) };
        [x.unless(row.gt(k), x - column * solved).unless(row.eq(k), solved)]
    });
    x
}

/// `gtsv`: elimination with partial pivoting. The diagonals are rows.
pub fn tridiagonal<'f>([lower, main, upper]: [Term<'f>; 3], b: Term<'f>, perturbs: bool) -> [Term<'f>; 5] {
    let [batch, n, count] = b.sizes();
    let width = 3 + count;
    let is_last = upper.positions(COLUMNS).eq((n - 1) as u64);
    let is_first = lower.positions(COLUMNS).eq(0);
    let bands = Term::concatenate(&[lower.unless(is_first, 0.0), main, upper.unless(is_last, 0.0)], ROWS);
    let (band_scale, (b, scales)) = match perturbs {
        false => (bands.largest_part(COLUMNS).greatest(ROWS).safe_scale(), b.with_safe_columns()),
        // Perturbing keeps the quotients just finite, which would not survive being scaled back.
        true => {
            let one = b.zeros(b.ty.part(), &[1, 1, 1]).filled(1.0);
            (one, (b, one))
        }
    };
    let bands = bands.times_real(band_scale).transposed();
    // [equation, three coefficients and the right-hand sides, batch]: the batch is what can run side by side.
    let equations = Term::concatenate(&[bands, b], COLUMNS).transpose(&[1, 2, 0]);
    let first = without_first_unknown(equations.slice(0, 0, 1));
    let following = equations.resize(&[n + 1, width, batch]).slice(0, 1, n + 1);
    let [_, reduced] = repeat(n, [following], [first, equations.filled(0.0)], |i, [following], [current, reduced]| {
        let next = following.window(0, i, 1);
        let swap = current.slice(1, 0, 1).taxicab_size().lt(next.slice(1, 0, 1).taxicab_size());
        let (top, bottom) = (current.unless(swap, next), next.unless(swap, current));
        let factor = bottom.slice(1, 0, 1) / top.slice(1, 0, 1);
        let factor = if perturbs { factor.unless(top.slice(1, 0, 1).eq(0.0), 0.0) } else { factor };
        [without_first_unknown(bottom - factor * top), reduced.with_window(0, i, top)]
    });

    let unknown = b.zeros(b.ty, &[1, count, batch]);
    let largest = reduced.slice(1, 0, 3).abs().greatest(0).greatest(1);
    let state = [b.zeros(b.ty, &[n, count, batch]), unknown, unknown];
    let [x, ..] = repeat(n, [reduced, largest], state, |step, [reduced, largest], [x, next, after_next]| {
        let i = (n - 1) as f64 - step;
        let equation = reduced.window(0, i, 1);
        let [own, second, third] = [0, 1, 2].map(|at| equation.slice(1, at, at + 1));
        let rest = equation.slice(1, 3, width) - second * next - third * after_next;
        let solved = rest / if perturbs { perturbed(own, rest.abs().greatest(1), largest) } else { own };
        [x.with_window(0, i, solved), solved, next]
    });

    let [pivots, second, third] =
        [0, 1, 2].map(|at| reduced.slice(1, at, at + 1).transpose(&[2, 1, 0]).times_real(1.0 / band_scale));
    let shifted = Term::concatenate(&[lower.slice(COLUMNS, 0, 1), third], COLUMNS).slice(COLUMNS, 0, n);
    let [beyond, second] = [shifted.unless(is_last, lower), second.unless(is_last, upper)];
    [beyond, pivots, second, x.transpose(&[2, 0, 1]).times_real(scales * band_scale), pivots.eq(0.0).info()]
}

/// A pivot by which numbers up to `dividend` can be divided. `largest` is the size of U's largest element.
fn perturbed<'f>(pivot: Term<'f>, dividend: Term<'f>, largest: Term<'f>) -> Term<'f> {
    let (epsilon, tiniest) = epsilon_and_tiniest(pivot.ty);
    let least = (dividend * tiniest).max(tiniest).min(1.0);
    let moved = (largest * epsilon).max(least).times_sign_of(pivot.real());
    pivot.unless(pivot.abs().lt(least), pivot.filled(1.0).times_real(moved))
}

/// Moves an equation's window of three coefficients on by one unknown.
fn without_first_unknown(equation: Term) -> Term {
    let [_, width, batch] = equation.sizes();
    Term::concatenate(&[equation.slice(1, 1, 3).resize(&[1, 3, batch]), equation.slice(1, 3, width)], 1)
}
