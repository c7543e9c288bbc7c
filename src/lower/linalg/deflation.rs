//! Deflation: takes out of a merge the values that it would not change, so that the rest are well apart.
//!
//! A value is unchanged if its z is negligible. Of two values that are close, a rotation makes that so for one.
//! Each is judged beside its own size, so that the small values of a graded matrix get accurate vectors too.

use super::notation::{Array, Code, Term, Variable};
use super::secular::{Secular, Spectrum};
use crate::kernel::Prim;

type Terms<'b> = Array<'b, Term<'b>>;

/// Lists with room for a whole matrix. A *source* is the position of a vector within the block that is being merged.
#[derive(Clone, Copy)]
pub struct Deflation<'b> {
    /// Of the matrix's type.
    epsilon: f64,
    /// Of each source, to be filled in first.
    pub values: Terms<'b>,
    pub z: Terms<'b>,
    order: Terms<'b>,
    /// What is left to solve, and the source of each of its poles.
    pub secular: Secular<'b>,
    pub pole_sources: Terms<'b>,
    pub poles: Variable<'b>,
    /// The sources that are unchanged. `values` has their values.
    pub unchanged_sources: Terms<'b>,
    pub unchanged: Variable<'b>,
    /// The source that each rotation keeps and the one that it frees; and its cosine and sine.
    pub rotated_sources: Terms<'b>,
    pub turns: Terms<'b>,
    pub rotations: Variable<'b>,
}

impl<'b> Deflation<'b> {
    pub fn new(code: Code<'b>, spectrum: Spectrum, most: i64, epsilon: f64) -> Self {
        let [values, z] = [(); 2].map(|()| code.scratch(Prim::F64, &[most]));
        let [order, pole_sources, unchanged_sources] = [(); 3].map(|()| code.scratch(Prim::I32, &[most]));
        let [rotated_sources, turns] = [Prim::I32, Prim::F64].map(|prim| code.scratch(prim, &[most, 2]));
        let [poles, unchanged, rotations] = [(); 3].map(|()| code.variable(code.int(0)));
        let secular = Secular::new(code, spectrum, most);
        Self {
            epsilon,
            values,
            z,
            order,
            secular,
            pole_sources,
            poles,
            unchanged_sources,
            unchanged,
            rotated_sources,
            turns,
            rotations,
        }
    }

    /// What is negligible beside a scaled value. The floor keeps the secular equation within the range of f64.
    fn tolerance(self, value: Term<'b>) -> Term<'b> {
        value.abs().larger(self.epsilon * self.epsilon) * (2.0 * self.epsilon)
    }

    /// Counts the values before each one, which takes less time than one iteration on the secular equation.
    fn sort(self, count: Term<'b>) {
        count.code().each(0, count, |i| {
            let own = self.values.get(i);
            let rank = self.values.sum(0, count, |j| {
                let other = self.values.get(j.unmasked());
                let is_before = other.lt(own) | (other.eq(own) & j.past(i).lt(0));
                own.like(1.0).if_else(j.mask.map_or(is_before, |mask| mask & is_before), 0.0).into()
            });
            self.order.set_position(rank.signed_to(Prim::I64), i);
        });
    }

    fn add_pole(self, source: Term<'b>, value: Term<'b>, z: Term<'b>) {
        let at = self.poles.get();
        self.pole_sources.set_position(at, source);
        self.secular.poles.set(at, value);
        self.secular.z.set(at, z);
        self.poles.set(at + 1);
    }

    fn add_unchanged(self, source: Term<'b>) {
        self.unchanged_sources.set_position(self.unchanged.get(), source);
        self.unchanged.update(|count| count + 1);
    }

    fn add_rotation(self, sources: [Term<'b>; 2], turn: [Term<'b>; 2]) {
        let at = self.rotations.get();
        for column in 0..2 {
            self.rotated_sources.at(at).set_position(column as i64, sources[column]);
            self.turns.at(at).set(column as i64, turn[column]);
        }
        self.rotations.set(at + 1);
    }

    /// For singular values, before [`Self::run`]. Each half has a null vector. A first rotation, of the right vectors
    /// alone, leaves the second as the null vector of the whole, and makes the first a pole at zero.
    pub fn join_null_vectors(self, sources: [Term<'b>; 2]) {
        let [kept, freed] = sources.map(|source| self.z.get(source));
        let length = kept.mul_add(kept, freed * freed).sqrt();
        let tolerance = self.tolerance(length.like(0.0));
        let is_negligible = length.le(tolerance);
        let turn = [(kept / length).unless(is_negligible, 1.0), (freed / length).unless(is_negligible, 0.0)];
        self.add_rotation(sources, turn);
        self.add_pole(sources[0], length.like(0.0), length.larger(tolerance));
        // They sort first, and are skipped.
        sources.into_iter().for_each(|source| self.values.set(source, length.like(-1.0)));
    }

    /// The matrix is the diagonal plus `rho` z z^T, in units of `scale`, which `values` are not in yet.
    pub fn run(self, count: Term<'b>, rho: Term<'b>, scale: Term<'b>) {
        let (code, Secular { poles, z: pole_z, .. }) = (count.code(), self.secular);
        let is_singular = self.secular.spectrum == Spectrum::SingularValues;
        let fixed_poles = i64::from(is_singular);
        // Even if a value were NaN, every position would be in range.
        code.each(0, count, |i| self.order.set_position(i, i));
        self.sort(count);
        code.each(2 * fixed_poles, count, |rank| {
            let source = self.order.position(rank);
            let (value, z) = (self.values.get(source) / scale, self.z.get(source));
            let tolerance = self.tolerance(value);
            let value = if is_singular { value.larger(tolerance) } else { value };
            let is_negligible = (z * rho).abs().le(tolerance);
            code.when(is_negligible, || self.add_unchanged(source));
            code.when(!is_negligible, || {
                let (last, z) = ((self.poles.get() - 1).larger(0), z * rho.sqrt());
                let (earlier, earlier_z) = (poles.get(last), pole_z.get(last));
                let tolerance = tolerance.larger(self.tolerance(earlier));
                let (gap, squares) = (value - earlier, z.mul_add(z, earlier_z * earlier_z));
                let is_close = self.poles.get().gt(fixed_poles) & (gap * z * earlier_z).abs().le(squares * tolerance);
                let rotate = || {
                    let (freed, length) = (self.pole_sources.position(last), squares.sqrt());
                    let moved = gap * (earlier_z * earlier_z / squares);
                    self.add_rotation([source, freed], [z / length, earlier_z / length]);
                    self.values.set(freed, (earlier + moved) * scale);
                    self.add_unchanged(freed);
                    self.poles.set(last);
                    self.add_pole(source, value - moved, length);
                };
                code.either(is_close, rotate, || self.add_pole(source, value, z));
            });
        });
    }
}
