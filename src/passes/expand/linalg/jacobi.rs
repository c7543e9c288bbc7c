//! Eigenvalues and singular values by Jacobi rotations, with every row rotated at once.
//!
//! It suits batches of small matrices, and GPUs. The elements must be at most about 1.

use super::householder::{form_q, multiply_by_q, qr_in_range};
use super::matrices::{COLUMNS, ROWS};
use super::spectra::{Spectrum, sorted};
use crate::array::ElementType;
use crate::hlo::formula::{Term, epsilon_and_tiniest, repeat, repeat_while};
use crate::machine::Machine;

/// Convergence is quadratic, and takes about ten.
const MOST_SWEEPS: u64 = 60;

/// Of a whole Hermitian matrix, with the values ascending.
pub fn eigh(a: Term) -> Spectrum<1> {
    let [batch, n, _] = a.sizes();
    let (epsilon, tiniest) = epsilon_and_tiniest(a.ty);

    // The diagonal is kept apart, so that rounding at its scale never reaches the elements that are to vanish.
    let state = [a.unless(a.on_diagonal(), 0.0), a.diagonal().real().transposed(), a.identity(n, n)];
    let ([_, values, vectors], failed) = sweep_until_settled(state, |partner, [rest, diagonal, vectors]| {
        let coupling = rest.reshape(&[batch, n * n, 1]).take(ROWS, rest.positions(ROWS) * n as u64 + partner);
        let root = diagonal.abs().sqrt();
        let negligible = (root * root.take(ROWS, partner) * epsilon).max(tiniest / epsilon);
        let rotation = Rotation::decoupling(partner, diagonal, coupling, negligible);
        let rest = rotation.conj().mix(rotation.mix(rest, COLUMNS), ROWS);
        let rest = rest.unless(rest.on_diagonal() | rest.positions(COLUMNS).eq(partner), 0.0);
        ([rest, diagonal - rotation.shift, rotation.mix(vectors, ROWS)], rotation.active)
    });

    let (values, order) = sorted(values.transposed(), false);
    Spectrum { values, vectors: [vectors.take_each(ROWS, order).transposed()], failed }
}

/// Of a matrix with no fewer rows than columns. U has `width` columns.
///
/// With A = Q R, rotates the columns of R^H until they are orthogonal: R^H J = V S, so U = Q J.
pub fn svd<'f>(a: Term<'f>, width: i64, machine: &Machine) -> Spectrum<'f, 2> {
    let [_, m, n] = a.sizes();
    let (epsilon, _) = epsilon_and_tiniest(a.ty);
    let tolerance = epsilon * (n as f64).sqrt().max(2.0);
    let [factors, taus] = qr_in_range(a, machine);
    let r = factors.slice(ROWS, 0, n);

    // Columns are held as rows, to be contiguous.
    let columns = r.unless(r.below_diagonal(), 0.0).conj();
    let state = [columns, columns.squared_size().sum(COLUMNS), a.identity(n, n)];
    let ([columns, _, rotations], failed) = sweep_until_settled(state, |partner, [columns, squares, rotations]| {
        let coupling = (columns.conj() * columns.take(ROWS, partner)).sum(COLUMNS);
        let (norm, other_norm) = (squares.sqrt(), squares.sqrt().take(ROWS, partner));
        // What rounding leaves of a dependent column may never become orthogonal, only smaller.
        let negligible =
            (norm * other_norm * tolerance).unless(norm.min(other_norm).lt(epsilon * epsilon), f64::INFINITY);
        let rotation = Rotation::decoupling(partner, squares, coupling, negligible);
        let columns = rotation.mix(columns, ROWS);
        ([columns, columns.squared_size().sum(COLUMNS), rotation.mix(rotations, ROWS)], rotation.active)
    });

    let (values, order) = sorted(columns.row_norms().transposed(), true);
    let j = rotations.take_each(ROWS, order).transposed();
    let u = multiply_by_q(factors, taus, false, j.beside_identity(m, width), machine);
    // QR normalises the columns, and finds directions for those that are zero.
    let [factors, taus] = qr_in_range(columns.take_each(ROWS, order).transposed(), machine);
    Spectrum { values, vectors: [u, form_q(factors, taus, machine) * factors.diagonal().phase()], failed }
}

/// Runs sweeps until one rotates nothing; also says which matrices did not get there.
///
/// Step s of a sweep pairs row i with row s - i modulo n, so that every two rows meet once. `step` gets the column
/// of partners, and gives the next state and the rows that it rotated.
fn sweep_until_settled<'f>(
    [first, second, third]: [Term<'f>; 3],
    step: impl for<'g> FnOnce(Term<'g>, [Term<'g>; 3]) -> ([Term<'g>; 3], Term<'g>),
) -> ([Term<'f>; 3], Term<'f>) {
    let [batch, n, _] = first.sizes();
    let everything = !first.zeros(ElementType::Pred, &[batch, n, 1]);
    let [_, rotated, state @ ..] = repeat_while(
        [first.zeros(ElementType::S32, &[]), everything, first, second, third],
        |[sweeps, rotated, ..]| sweeps.lt(MOST_SWEEPS) & rotated.reshape(&[batch * n]).any(0).reshape(&[]),
        |[sweeps, rotated, first, second, third]| {
            let state = [rotated.filled(0.0), first, second, third];
            let [rotated, first, second, third] = repeat(n, [], state, |s, [], [rotated, state @ ..]| {
                let partner = s - rotated.positions(ROWS);
                let ([first, second, third], active) = step(partner.unless(partner.lt(0), partner + n as u64), state);
                [rotated | active, first, second, third]
            });
            [sweeps + 1, rotated, first, second, third]
        },
    );
    (state, rotated.any(ROWS))
}

/// A rotation for each pair of rows, as columns that say what each row's half of it is.
#[derive(Clone, Copy)]
struct Rotation<'f> {
    partner: Term<'f>,
    active: Term<'f>,
    /// 1 - cosine. A cosine rounded to 1 would let every vector grow.
    versine: Term<'f>,
    /// How much of its partner a vector gains.
    sine: Term<'f>,
    /// What the diagonal element loses.
    shift: Term<'f>,
}

impl<'f> Rotation<'f> {
    /// The smaller rotation that makes each pair's Hermitian 2x2 matrix diagonal, unless its coupling is negligible.
    fn decoupling(partner: Term<'f>, diagonal: Term<'f>, coupling: Term<'f>, negligible: Term<'f>) -> Self {
        let own = diagonal.positions(ROWS);
        // Both halves must come from the very same numbers.
        let coupling = coupling.unless(own.gt(partner), coupling.take(ROWS, partner).conj());
        let (size, half_gap) = (coupling.abs(), (diagonal.take(ROWS, partner) - diagonal) * 0.5);
        let active = size.gt(negligible) & own.ne(partner);
        let slope = (size / (half_gap.abs() + half_gap.hypot(size))).unless(!active, 0.0);
        let tangent = slope.unless(half_gap.lt(0.0) | (half_gap.eq(0.0) & own.gt(partner)), -slope);
        let secant = (tangent * tangent + 1.0).sqrt();
        let sine = tangent / secant;
        Self {
            partner,
            active,
            versine: sine * tangent / (secant + 1.0),
            sine: coupling.conj().phase().map_parts(|part| -sine * part),
            shift: tangent * size,
        }
    }

    fn conj(self) -> Self {
        Self { sine: self.sine.conj(), ..self }
    }

    /// Rotates the rows, or the columns.
    fn mix(self, a: Term<'f>, dim: usize) -> Term<'f> {
        let [versine, sine] = [self.versine, self.sine].map(|term| if dim == ROWS { term } else { term.transposed() });
        a + (sine * a.take(dim, self.partner) - a.map_parts(|part| versine * part))
    }
}
