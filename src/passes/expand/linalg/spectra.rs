//! What all methods for eigh and the SVD share: scaling, failure, and the choice among equally good vectors.
//!
//! A matrix that is not finite, or does not converge, gets NaN results and an info of 1.

use super::matrices::{COLUMNS, ROWS};
use super::steps::spectrum_takes_steps;
use super::{jacobi, reduced};
use crate::array::ElementType;
use crate::hlo::Op;
use crate::hlo::formula::Term;
use crate::hlo::linalg::SingularVectors;
use crate::machine::Machine;

pub struct Spectrum<'f, const SIDES: usize> {
    /// A sorted row.
    pub values: Term<'f>,
    /// As columns: the eigenvectors, or U and V.
    pub vectors: [Term<'f>; SIDES],
    pub failed: Term<'f>,
}

impl<'f, const SIDES: usize> Spectrum<'f, SIDES> {
    /// Runs `method` on each matrix divided by a power of two near its largest element.
    fn of(a: Term<'f>, method: impl FnOnce(Term<'f>) -> Self) -> Self {
        let scale = a.largest_part(COLUMNS).greatest(ROWS).power_of_two_below();
        let found = method(a.map_parts(|part| part / scale).unless(!scale.is_finite(), 0.0));
        let failed = found.failed | !scale.is_finite();
        Self { values: (found.values * scale).unless(failed, f64::NAN), vectors: found.vectors, failed }
    }

    /// Makes the first element of each of the last side's vectors real and not negative.
    fn with_usual_phases(self) -> Self {
        let [batch, _, count] = self.values.sizes();
        let phases = self.vectors[SIDES - 1].slice(ROWS, 0, 1).slice(COLUMNS, 0, count).phase().conj();
        let vectors = self.vectors.map(|side| {
            let factors = phases.resize(&[batch, 1, side.dims()[COLUMNS]]);
            let unpaired = side.positions(COLUMNS).ge(count as u64);
            (side * factors.unless(unpaired, 1.0)).unless(self.failed, f64::NAN)
        });
        Self { vectors, ..self }
    }

    pub fn info(&self) -> Term<'f> {
        self.failed.convert(ElementType::S32)
    }
}

/// From one triangle of a Hermitian matrix, with the values ascending.
pub fn eigh<'f>(triangle: Term<'f>, lower: bool, machine: &Machine) -> Spectrum<'f, 1> {
    let method = |a| if spectrum_takes_steps(machine, a) { reduced::eigh(a, machine) } else { jacobi::eigh(a) };
    Spectrum::of(triangle.hermitian(lower), method).with_usual_phases()
}

/// With the values descending.
pub fn svd<'f>(a: Term<'f>, size: SingularVectors, machine: &Machine) -> Spectrum<'f, 2> {
    let [_, m, n] = a.sizes();
    let width = if size == SingularVectors::Full { m.max(n) } else { m.min(n) };
    let method = |a| {
        if spectrum_takes_steps(machine, a) { reduced::svd(a, width, machine) } else { jacobi::svd(a, width, machine) }
    };
    let mut found = Spectrum::of(if m >= n { a } else { a.adjoint() }, method);
    if m < n {
        found.vectors.reverse();
    }
    found.with_usual_phases()
}

/// A row of values sorted, and where each came from.
pub fn sorted(row: Term, descending: bool) -> (Term, Term) {
    let k = row.dims()[COLUMNS];
    let both = row.lend(|b| b.apply(Op::TopK { k, largest: descending }, &[row.id]));
    (row.build(|b| b.element(both, 0)), row.build(|b| b.element(both, 1)))
}
