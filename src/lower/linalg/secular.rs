//! The eigenproblem of a diagonal matrix plus one of rank one, which each merge of divide and conquer comes to.
//!
//! Its eigenvalues are the roots of the secular equation 1 + sum of w_i / (p_i - x) = 0, one after each pole p_i.
//! Each lane finds one, by Li's rational interpolation within a bracket. The vectors are those of the weights for which
//! these roots are exact, as Gu and Eisenstat showed, so they are orthogonal. All of it is in f64.

use super::notation::{Array, Code, Lanes, Term};
use crate::hlo::LinalgStep;
use crate::kernel::Prim;

/// Five are usual. Bisection alone would need about sixty.
const MOST_ITERATIONS: i64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spectrum {
    Eigenvalues,
    /// The poles and roots are their squares.
    SingularValues,
}

type Reals<'b> = Array<'b, Term<'b>>;

#[derive(Clone, Copy)]
pub struct Secular<'b> {
    pub spectrum: Spectrum,
    /// Ascending, well apart, and at most about 1.
    pub poles: Reals<'b>,
    /// The square roots of the weights, with signs. None is negligible.
    pub z: Reals<'b>,
    /// Each root is held as its nearer pole and its distance from that, so that differences are accurate.
    origins: Reals<'b>,
    shifts: Reals<'b>,
}

/// The sums over the poles on either side of a point, the left one first.
struct Sums<'b> {
    values: [Term<'b>; 2],
    slopes: [Term<'b>; 2],
}

impl<'b> Sums<'b> {
    fn value(&self) -> Term<'b> {
        self.values[0] + 1.0 + self.values[1]
    }

    /// To the root of a function with the same value and slope here, and with only the poles at these two distances.
    /// `slopes` says how much of the slope each of them gives.
    fn step(&self, [left, right]: [Term<'b>; 2], slopes: [Term<'b>; 2]) -> Term<'b> {
        let value = self.value();
        let quadratic = value - left * slopes[0] - right * slopes[1];
        let linear = (left + right) * value - left * right * (slopes[0] + slopes[1]);
        let constant = left * right * value;
        let root = (linear * linear - constant * quadratic * 4.0).abs().sqrt();
        ((linear - root) / (quadratic * 2.0)).unless(linear.gt(0.0), constant * 2.0 / (linear + root))
    }
}

impl<'b> Secular<'b> {
    /// With room for so many poles.
    pub fn new(code: Code<'b>, spectrum: Spectrum, most: i64) -> Self {
        let length = (most as u64 + 1).next_multiple_of(LinalgStep::MOST_LANES as u64) as i64 + LinalgStep::MOST_LANES;
        let [poles, z, origins, shifts] = [(); 4].map(|()| code.scratch(Prim::F64, &[length]));
        Self { spectrum, poles, z, origins, shifts }
    }

    /// How far one pole lies past another.
    fn gap(self, pole: Term<'b>, origin: Term<'b>) -> Term<'b> {
        match self.spectrum {
            Spectrum::Eigenvalues => pole - origin,
            Spectrum::SingularValues => (pole - origin) * (pole + origin),
        }
    }

    /// How far a pole lies past a root.
    pub fn distance(self, pole: Term<'b>, root: Lanes<'b>) -> Term<'b> {
        self.gap(pole, self.origins.get(root)) - self.shifts.get(root)
    }

    /// An eigenvalue or a singular value.
    pub fn value(self, root: Term<'b>) -> Term<'b> {
        let (origin, shift) = (self.origins.get(root), self.shifts.get(root));
        match self.spectrum {
            Spectrum::Eigenvalues => origin + shift,
            Spectrum::SingularValues => origin.mul_add(origin, shift).sqrt(),
        }
    }

    /// Finds the roots for the first `count` poles, to a precision of `epsilon`, and makes `z` agree with them.
    pub fn solve(self, count: Term<'b>, epsilon: f64) {
        let code = count.code();
        let weight = self.z.sum(0, count, |i| (self.z.get(i) * self.z.get(i)).into());
        // Rounding leaves a sum of many terms no nearer to zero than the second.
        let tolerance = (count.to_double().sqrt() + 4.0).mul_add(f64::EPSILON, epsilon / 4.0);
        self.poles.each_whole_vector(0, count, |roots| self.find_roots(roots, count, weight, tolerance));
        self.z.each_whole_vector(0, count, |i| {
            let (pole, square) = (self.poles.get(i), code.variable(weight.like(1.0).spread(i.count)));
            code.each(0, count, |j| {
                let gap = self.gap(pole, self.poles.get(j)).unless(i.past(j).eq(0), 1.0);
                square.update(|product| product * (self.distance(pole, Lanes::new(j, 1)) / gap));
            });
            self.z.update(i, |z| square.get().abs().sqrt().times_sign_of(z));
        });
    }

    fn sums(self, count: Term<'b>, origin: Term<'b>, shift: Term<'b>) -> Sums<'b> {
        let zero = origin.like(0.0).spread(origin.lanes().into());
        let [values, slopes] = [(); 2].map(|()| [zero; 2].map(|zero| count.code().variable(zero)));
        count.code().each(0, count, |i| {
            let distance = self.gap(self.poles.get(i), origin) - shift;
            let ratio = self.z.get(i) / distance;
            for (side, is_there) in [distance.lt(0.0), !distance.lt(0.0)].into_iter().enumerate() {
                let ratio = ratio.if_else(is_there, 0.0);
                values[side].update(|sum| ratio.mul_add(self.z.get(i), sum));
                slopes[side].update(|sum| ratio.mul_add(ratio, sum));
            }
        });
        Sums { values: values.map(|sum| sum.get()), slopes: slopes.map(|sum| sum.get()) }
    }

    fn find_roots(self, roots: Lanes<'b>, count: Term<'b>, weight: Term<'b>, tolerance: Term<'b>) {
        let (code, next) = (count.code(), Lanes::new(roots.first + 1, roots.count));
        let (is_last, left_pole) = (roots.past(count - 1).eq(0), self.poles.get(roots));
        // The last root lies within the whole weight of its pole, and so in the near half of this.
        let width = self.gap(self.poles.get(next), left_pole).unless(is_last, weight * 4.0);
        let is_open = code.variable(roots.past(count).lt(0));
        let [origin, shift] = [left_pole, width * 0.5].map(|first| code.variable(first));
        // Of the distance from the origin.
        let [least, most] = [width * 0.0, width * 0.5].map(|first| code.variable(first));
        // The origin's own weight is best where it dominates the sum, and a share of the slope where it does not.
        let (is_shared, error) = (code.variable(is_last), code.variable(width * f64::INFINITY));
        code.repeat_while(MOST_ITERATIONS, |iteration| {
            let sums = self.sums(count, origin.get(), shift.get());
            let value = sums.value();
            // The first point is midway, and tells which pole is nearer.
            let turns = iteration.eq(0) & value.lt(0.0) & !is_last;
            origin.update(|origin| origin.unless(turns, self.poles.get(next)));
            let at = shift.get().unless(turns, -shift.get());
            let (is_right, is_too_far) = (at.lt(0.0), value.times_sign_of(at).gt(0.0));
            most.update(|most| most.unless(is_too_far, at.abs()));
            least.update(|least| least.unless(!is_too_far, at.abs()));

            let is_slow = (value / error.get()).gt(0.1);
            is_shared.update(|is_shared| is_shared ^ is_slow);
            error.set(value);
            let own = self.z.get(roots).unless(is_right, self.z.get(next)) / at;
            let (own, rest) = (own * own, sums.slopes[0] + sums.slopes[1] - own * own);
            let fixed = [own.unless(is_right, rest), rest.unless(is_right, own)];
            let slopes = [0, 1].map(|side| fixed[side].unless(is_shared.get(), sums.slopes[side]));
            let distances = [(-at).unless(is_right, -width - at), (width - at).unless(is_right, -at)];
            let proposed = (at + sums.step(distances, slopes)).times_sign_of(at);

            let (least, most) = (least.get(), most.get());
            let is_found = value.abs().le((sums.values[1] - sums.values[0] + 1.0) * tolerance)
                | (most - least).le(most * (4.0 * f64::EPSILON));
            // A root may lie many orders of magnitude nearer its pole, so the bracket is halved on a log scale.
            let between = ((least / most).larger(1e-12).sqrt() * most).unless(is_found, at.abs());
            let distance = between.unless(proposed.gt(least) & proposed.lt(most), proposed);
            shift.set(at.unless(is_open.get(), distance.times_sign_of(at)));
            is_open.update(|is_open| is_open & !is_found);
            is_open.get().build(|b, mask| b.any(mask))
        });
        self.origins.set(roots, origin.get());
        self.shifts.set(roots, shift.get());
    }
}
