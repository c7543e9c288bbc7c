//! Cholesky, LU, QR and triangular solves by steps, on matrices in strips.

use super::matrices::{COLUMNS, ROWS};
use super::steps::{rounded_up, step, strip_width};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::{Term, repeat};
use crate::hlo::{Algorithm, LinalgStep};

/// Up to so many right-hand sides are solved one by one.
const FEW_COLUMNS: i64 = 3;

/// Each step applies one panel and factors the next. So it takes one more than the panels, unless there is only one
/// strip.
fn step_count(strips: Term, panels: i64) -> i64 {
    panels + i64::from(strips.dims()[1] > 1)
}

/// The width of a panel that need not be a whole strip, where there are only so many columns.
fn narrowed(width: i64, columns: i64) -> i64 {
    width.min(rounded_up(columns, LinalgStep::ROW_MULTIPLE))
}

/// U with U^H U = A, from the upper triangle. A pivot that is not positive leaves its sign on the diagonal.
pub fn cholesky(a: Term) -> Term {
    let n = a.dims()[ROWS];
    let strips = a.in_strips(strip_width(n));
    let [strips] = repeat(strips.dims()[1], [], [strips], |panel, [], state| {
        step(Algorithm::CholeskyPanel, &state, &[panel], &[])
    });
    strips.out_of_strips(n, n).unless(a.below_diagonal(), 0.0)
}

/// The factors, and a row of pivots counting from 0.
pub fn lu(a: Term) -> [Term; 2] {
    let [batch, m, n] = a.sizes();
    let (count, width) = (m.min(n), strip_width(n));
    let state = [a.in_strips(width), a.zeros(ElementType::S32, &[batch, count])];
    let steps = step_count(state[0], rounded_up(count, width) / width);
    let [strips, pivots] = repeat(steps, [], state, |panel, [], state| step(Algorithm::LuPanel, &state, &[panel], &[]));
    [strips.out_of_strips(m, n), pivots.as_row()]
}

/// The factors, and a column of taus.
pub fn qr(a: Term) -> [Term; 2] {
    let [batch, m, n] = a.sizes();
    let (count, width) = (m.min(n), strip_width(n));
    let (strips, panels) = (a.in_strips(width), rounded_up(count, width) / width);
    let zeros = |dims: &[i64]| a.zeros(a.ty, &[&[batch, panels], dims].concat());
    let state = [strips, zeros(&strips.dims()[2..]), zeros(&[width, width]), zeros(&[width])];
    let columns = [batch, narrowed(width, n) + 1, rounded_up(m, LinalgStep::MOST_LANES)];
    let [strips, _, _, taus] = repeat(step_count(strips, panels), [], state, |panel, [], state| {
        let [state @ .., _] = step::<5>(Algorithm::QrPanel, &state, &[panel], &[ArrayShape::new(a.ty, columns)]);
        state
    });
    [strips.out_of_strips(m, n), taus.reshape(&[batch, panels * width, 1]).slice(ROWS, 0, count)]
}

/// One of the products with Q, from its whole vectors as columns, and a column of taus.
pub fn multiply_by_q<'f>(algorithm: Algorithm, vectors: Term<'f>, taus: Term<'f>, c: Term<'f>) -> Term<'f> {
    let ([batch, m, n], count) = (c.sizes(), taus.dims()[ROWS]);
    let width = narrowed(strip_width(count), count);
    let (vectors, panels) = (vectors.in_strips(width), rounded_up(count, width) / width);
    let taus = taus.resize(&[batch, panels * width, 1]).reshape(&[batch, panels, width]);
    let (vectors, taus) = match algorithm {
        Algorithm::MultiplyByAdjointQ => (vectors, taus),
        _ => (vectors.reverse(&[1, 3]), taus.reverse(&[1, 2])),
    };
    let gram = vectors.conj().dot(vectors, &[0, 1], &[2], &[2]);
    let [product] = step(algorithm, &[c.in_strips(strip_width(n))], &[vectors, gram, taus], &[]);
    product.out_of_strips(m, n)
}

/// X with A X = B, or with A^T X = B, from one triangle of A.
pub fn solve<'f>(a: Term<'f>, [lower, transposed, unit_diagonal]: [bool; 3], b: Term<'f>) -> Term<'f> {
    let [batch, n, count] = b.sizes();
    let diagonal = if unit_diagonal { a.diagonal().filled(1.0) } else { a.diagonal() }.flattened();
    if count <= FEW_COLUMNS {
        let algorithm = match (lower, transposed) {
            (true, false) => Algorithm::SolveLower,
            (false, false) => Algorithm::SolveUpper,
            (true, true) => Algorithm::SolveLowerTransposed,
            (false, true) => Algorithm::SolveUpperTransposed,
        };
        let [x] = step(algorithm, &[b.transposed()], &[a, diagonal], &[]);
        return x.transposed();
    }
    // Reversing the order of the unknowns makes an upper triangle a lower one.
    let ordered = |term: Term<'f>, dims: &[usize]| if lower == transposed { term.reverse(dims) } else { term };
    let rows = rounded_up(n, LinalgStep::ROW_MULTIPLE);
    let triangle = ordered(if transposed { a.transposed() } else { a }, &[ROWS, COLUMNS]);
    // Rows a power of two apart would compete for the same lines of the cache.
    let operands = [triangle.resize(&[batch, rows, rows | 16]), ordered(diagonal, &[1]).resize(&[batch, rows])];
    let [x] = step(Algorithm::SolveStrips, &[ordered(b, &[ROWS]).in_strips(strip_width(count))], &operands, &[]);
    ordered(x.out_of_strips(n, count), &[ROWS])
}
