//! A vector of reductions, each along a contiguous row.
//!
//! To run the lanes through their terms together would gather. To take one row at a time would merge the lanes of a
//! register for each, and leave whatever follows scalar, which is most of the work if the rows are short. So:
//!
//! ```text
//! for each lane              partials[lane] = its row, reduced to one vector
//! while several are left     merge pairs of the vectors, halving the lanes that each row has
//! ```

use super::{Combiner, Elements, Reduction};
use crate::index::{Expr, Var, lanes_of};
use crate::kernel::{Builder, Value};

/// A reduction's step, given the index of its result before the coordinates of the term.
type RowStep<'s, 'a> = &'s dyn Fn(&mut Elements<'a>, &mut Builder, &[Expr], &[Expr], &[Value]) -> Vec<Value>;

/// Shorter rows are loaded together and shuffled.
const FEWEST_TERMS: i64 = 5;
/// Beside a longer row, merging its lanes is not felt.
const MOST_TERMS: i64 = 512;
/// x86 shuffles quickest within blocks of so many 32-bit lanes.
const BLOCK_LANES: u32 = 4;

impl<'a> Elements<'a> {
    /// The results at `index`, by rows if the skeleton asks for that and it applies.
    pub(super) fn reduce_rows(
        &mut self,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        index: &[Expr],
        step: RowStep<'_, 'a>,
    ) -> Vec<Value> {
        let (combiner, lanes, terms) = (reduction.combiner, lanes_of(index), reduction.extents.iter().product());
        let mut depends_on_data = false;
        index.iter().for_each(|at| at.visit_vars(&mut |var| depends_on_data |= var.lanes > 1 && var.id != Var::LANE));
        let suits = self.reduces_by_rows && lanes > 1 && self.mask.is_none() && !depends_on_data;
        let prim = b.prim(reduction.initial[0]);
        if !suits || !combiner.is_plain() || prim.bits() < 8 || !(FEWEST_TERMS..=MOST_TERMS).contains(&terms) {
            return self.reduce_terms(b, reduction, index);
        }
        let width = (terms as u32).next_power_of_two().min(b.machine.vector_bytes / prim.bytes().max(4));
        let (partials, empty) = (b.local(prim, (lanes * width).into()), self.empty_partial(b, reduction, 1)[0]);
        let place = |lane: Expr| lane * i64::from(width) + Expr::lane(width);
        b.repeat(i64::from(lanes), |b, lane| {
            let in_lane = |var: &Var| if var.id == Var::LANE { lane.clone() } else { (*var).into() };
            let row = Vec::from_iter(index.iter().map(|at| at.substitute(&in_lane)));
            let own = Reduction {
                needed: reduction.needed.clone(),
                initial: reduction.initial.clone(),
                step: &|e, b, at, partial| step(e, b, &row, at, partial),
                ..*reduction
            };
            let mut registers = Vec::new();
            self.for_partials_in_lanes(b, &own, |b, partial, filled| {
                let [partial, empty] = [partial[0], empty].map(|value| b.splat(value, filled));
                for start in (0..filled).step_by(width as usize) {
                    registers.push(b.shuffle(partial, empty, (start..start + width).map(|lane| lane.min(filled))));
                }
            });
            let merged = registers.into_iter().reduce(|merged, next| combiner.merge(b, &[merged], &[next])[0]);
            b.store(partials, &place(lane.clone()), merged.expect("at least one vector"));
        });
        // A power of two of them, with repeats, and enough to fill a vector.
        let count = lanes.next_power_of_two().max(width);
        let rows = Vec::from_iter((0..lanes).map(|lane| b.load(partials, &place(i64::from(lane).into()))));
        let rows = Vec::from_iter(rows.into_iter().cycle().take(count as usize));
        let mut totals = Vec::from_iter(rows.chunks(width as usize).map(|square| merge_square(b, combiner, square)));
        while totals.len() > 1 {
            totals = totals.chunks(2).map(|pair| b.shuffle(pair[0], pair[1], 0..2 * b.lanes(pair[0]))).collect();
        }
        let totals = b.lane_range(totals[0], 0, lanes);
        combiner.merge(b, &reduction.initial, &[totals])
    }
}

/// From as many vectors as each has lanes, one in which lane `i` is all of vector `i` merged.
fn merge_square(b: &mut Builder, combiner: Combiner, square: &[Value]) -> Value {
    let (width, mut vectors) = (square.len() as u32, square.to_vec());
    while vectors.len() > 1 {
        // The first rounds merge neighbouring lanes within each block, and the later ones neighbouring blocks.
        let rows_in_each = width / vectors.len() as u32;
        let (unit, span) = if rows_in_each < BLOCK_LANES { (1, BLOCK_LANES.min(width)) } else { (BLOCK_LANES, width) };
        let pick = |parity: u32, lane: u32| {
            let (start, within) = (lane / span * span, lane % span);
            let from = (within / unit * 2 + parity) * unit + within % unit;
            start + from % span + from / span * width
        };
        let merge = |pair: &[Value]| {
            let [even, odd] = [0, 1].map(|parity| b.shuffle(pair[0], pair[1], (0..width).map(|at| pick(parity, at))));
            combiner.merge(b, &[even], &[odd])[0]
        };
        vectors = vectors.chunks(2).map(merge).collect();
    }
    vectors[0]
}
