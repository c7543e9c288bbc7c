//! The Schur form and the eigenvectors of general matrices, by steps on every target.
//!
//! As in LAPACK: balancing, the Hessenberg form, the QR iteration, and back substitution. A matrix that is not finite,
//! or does not converge, gets NaN results and an info of 1.

use super::householder::multiply_by_reflectors;
use super::matrices::{COLUMNS, ROWS};
use super::reductions::{hessenberg, padded_order, padded_square};
use super::steps::step;
use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::Term;
use crate::hlo::linalg::EigResults;
use crate::hlo::{Algorithm, BinaryOp};
use crate::machine::Machine;

/// The results of `Routine::Schur`.
pub fn gees<'f>(a: Term<'f>, vectors: bool, machine: &Machine) -> Vec<Option<Term<'f>>> {
    let ([batch, n, _], form) = (a.sizes(), Schur::of(a, Algorithm::Isolate, true, machine));
    let t = form.or_nan(form.t.resize(&[batch, n, n]).times_real(form.scale));
    let z = vectors.then(|| form.or_nan(form.z().take_each(ROWS, form.places)));
    [vec![Some(t), z], form.lapack_values(), vec![None, Some(form.info())]].concat()
}

/// The results of `Routine::Eig`.
pub fn geev<'f>(
    a: Term<'f>,
    [left, right]: [bool; 2],
    results: EigResults,
    machine: &Machine,
) -> Vec<Option<Term<'f>>> {
    let form = Schur::of(a, Algorithm::Balance, left || right, machine);
    let is_packed = results == EigResults::PackedVectors && !a.ty.is_complex();
    let vectors = [left.then(|| form.left_vectors()), right.then(|| form.right_vectors())].map(|side| {
        let vectors = form.normalised(side?);
        let packed = || vectors.real().unless(form.values[1].lt(0.0), -vectors.imag());
        Some(form.or_nan(if is_packed { packed() } else { vectors }))
    });
    let leading = match results {
        EigResults::ComplexVectors => form.lapack_values(),
        EigResults::PackedVectors => vec![None, Some(complex(form.value_parts()))],
    };
    [leading, vectors.to_vec(), vec![Some(form.info())]].concat()
}

fn complex([real, imaginary]: [Term; 2]) -> Term {
    real.binary(BinaryOp::Complex, imaginary)
}

/// A = scale P D Z T Z^H D^-1 P^T.
struct Schur<'f> {
    scale: Term<'f>,
    /// Where P^T puts each row.
    places: Term<'f>,
    /// The diagonal of D, as a column.
    balance: Term<'f>,
    /// Padded.
    t: Term<'f>,
    /// Padded. Without it, T has only its diagonal blocks.
    adjoint_z: Option<Term<'f>>,
    /// The real and the imaginary parts of T's eigenvalues, as rows.
    values: [Term<'f>; 2],
    failed: Term<'f>,
}

impl<'f> Schur<'f> {
    fn of(a: Term<'f>, balancing: Algorithm, with_vectors: bool, machine: &Machine) -> Self {
        let [batch, n, _] = a.sizes();
        // Squares must not overflow, but scaling down further would lose small elements that balancing can save.
        let magnitude = a.largest_part(COLUMNS).greatest(ROWS).power_of_two_below();
        let largest = 2f64.powi(if a.ty.part() == ElementType::F32 { 40 } else { 460 });
        let scale = magnitude.unless(magnitude.gt(1.0), (magnitude / largest).max(1.0));
        let a = padded_square(a.map_parts(|part| part / scale).unless(!scale.is_finite(), 0.0));

        let (integers, reals) = (ArrayShape::new(ElementType::S32, [batch, n]), ArrayShape::new(scale.ty, [batch, n]));
        let [a, _, places, balance] = step(balancing, &[a], &[], &[integers.clone(), integers, reals.clone()]);
        let (h, q) = hessenberg(a, n);
        let made = [reals.clone(), reals, ArrayShape::new(ElementType::S32, [batch])];
        let (t, adjoint_z, [real, imaginary, missing]) = if with_vectors {
            let adjoint_q = multiply_by_reflectors(q.vectors, q.taus, true, a.identity(n, n), machine);
            let [t, adjoint_z, rest @ ..] = step::<5>(Algorithm::Schur, &[h, padded_square(adjoint_q)], &[], &made);
            (t, Some(adjoint_z), rest)
        } else {
            let [t, rest @ ..] = step::<4>(Algorithm::HessenbergEigenvalues, &[h], &[], &made);
            (t, None, rest)
        };
        let failed = missing.reshape(&[batch, 1, 1]).ne(0) | !scale.is_finite();
        let (balance, values) = (balance.as_row().transposed(), [real.as_row(), imaginary.as_row()]);
        Self { scale, places, balance, t, adjoint_z, values, failed }
    }

    fn or_nan(&self, result: Term<'f>) -> Term<'f> {
        result.unless(self.failed, f64::NAN)
    }

    fn info(&self) -> Term<'f> {
        self.failed.convert(ElementType::S32)
    }

    fn value_parts(&self) -> [Term<'f>; 2] {
        self.values.map(|part| self.or_nan(part * self.scale))
    }

    fn lapack_values(&self) -> Vec<Option<Term<'f>>> {
        let parts = self.value_parts();
        if self.t.ty.is_complex() { vec![Some(complex(parts))] } else { parts.map(Some).to_vec() }
    }

    fn z(&self) -> Term<'f> {
        let [batch, n] = self.places.sizes();
        self.adjoint_z.expect("vectors were asked for").resize(&[batch, n, n]).adjoint()
    }

    /// Not normalised. For a real matrix, a conjugate pair's columns hold the parts of its first vector.
    fn right_vectors(&self) -> Term<'f> {
        self.z().matmul(back_substitute(self.t, self.values)).times_real(self.balance).take_each(ROWS, self.places)
    }

    /// Likewise. Those of T are the right vectors of its adjoint, which is a Schur form when reversed.
    fn left_vectors(&self) -> Term<'f> {
        let ([batch, n], [real, imaginary]) = (self.places.sizes(), self.values);
        let reversed = self.t.resize(&[batch, n, n]).adjoint().reverse(&[ROWS, COLUMNS]);
        let x = back_substitute(reversed, [real, -imaginary].map(|part| part.reverse(&[COLUMNS])));
        // A pair's columns come out swapped, which makes i times the conjugate: a vector of the pair's other
        // eigenvalue.
        let product = self.z().matmul(x.reverse(&[ROWS, COLUMNS]));
        product.times_real(1.0 / self.balance).take_each(ROWS, self.places)
    }

    /// As complex columns of norm 1, whose largest element is real.
    fn normalised(&self, vectors: Term<'f>) -> Term<'f> {
        let v = if vectors.ty.is_complex() { vectors } else { unpacked(vectors, self.values[1]) };
        let scales = 1.0 / v.largest_part(ROWS).power_of_two_below();
        let (v, row) = (v.times_real(scales), v.positions(ROWS));
        let squares = v.squared_size();
        let is_largest = row.eq(squares.eq(squares.greatest(ROWS)).first_position(ROWS));
        let largest = v.unless(!is_largest, 0.0).sum(ROWS);
        let mut length = (largest.squared_size() * squares.sum(ROWS)).sqrt();
        if !vectors.ty.is_complex() {
            length = length.times_sign_of(largest.real());
        }
        let turned = v * largest.conj().map_parts(|part| part / length);
        complex([turned.real(), turned.imag().unless(is_largest, 0.0)])
    }
}

fn back_substitute<'f>(t: Term<'f>, values: [Term<'f>; 2]) -> Term<'f> {
    let [batch, _, n] = values[0].sizes();
    let made = ArrayShape::new(t.ty, [batch, n, padded_order(n)]);
    let [x] = step(Algorithm::SchurEigenvectors, &[], &[t, values[0].flattened(), values[1].flattened()], &[made]);
    x.slice(COLUMNS, 0, n)
}

/// Complex vectors from real ones. `imaginary` has that part of each eigenvalue.
fn unpacked<'f>(packed: Term<'f>, imaginary: Term<'f>) -> Term<'f> {
    let [batch, n, _] = packed.sizes();
    let edge = packed.zeros(packed.ty, &[batch, n, 1]);
    let wide = Term::concatenate(&[edge, packed, edge], COLUMNS);
    let (before, after, is_second) = (wide.slice(COLUMNS, 0, n), wide.slice(COLUMNS, 2, n + 2), imaginary.lt(0.0));
    complex([packed.unless(is_second, before), after.unless(imaginary.eq(0.0), 0.0).unless(is_second, -packed)])
}
