//! Blocked summation, which every skeleton uses for its long sums.
//!
//! A float that takes terms one after another loses precision in proportion to their number, and in the end stops
//! growing. So the steps of a long loop are cut into blocks. Each block is summed from nothing, and the blocks' sums
//! are the terms of a shorter sum, one level up, which is cut in its turn:
//!
//! ```text
//! for each block
//!   partial = nothing
//!   for each step of the block     partial += term
//!   level 1 += partial             and after each block of blocks: level 2 += level 1, and so on
//! ```
//!
//! Terms keep their order, so this serves any associative combiner. Above the first level it needs no identity.

use super::ceil_div;
use crate::index::Expr;
use crate::kernel::{Builder, Value};

/// No accumulator takes more additions than this. Equal terms, the worst case, then lose about 1e-5 of an f32 sum.
pub const LONGEST_CHAIN: i64 = 1024;
/// The additions in a block: enough that ending one, which takes a few instructions, costs about 1%.
const BLOCK_ADDITIONS: i64 = 256;

/// Combines an earlier partial result with a later one.
pub type Merge<'m> = &'m dyn Fn(&mut Builder, &[Value], &[Value]) -> Vec<Value>;

/// Extends a partial result by a step. It gets the step's coordinates, and how many steps the partial result has taken.
pub type Extend<'e> = &'e mut dyn FnMut(&mut Builder, &[Expr], &Expr, &[Value]) -> Vec<Value>;

/// How the steps of a loop are cut into blocks.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    steps: i64,
    /// The steps in each block but the last.
    pub length: i64,
}

impl Blocks {
    /// For steps that each round an accumulator `roundings` times. Sums of integers never do, and stay whole.
    pub fn of(steps: i64, roundings: i64) -> Self {
        let is_short = steps.saturating_mul(roundings) <= LONGEST_CHAIN;
        Self { steps, length: if is_short { steps } else { BLOCK_ADDITIONS / roundings }.max(1) }
    }

    fn count(self) -> i64 {
        ceil_div(self.steps, self.length)
    }

    /// The sum whose steps are these blocks.
    fn level_above(self) -> Self {
        Self::of(self.count(), 1)
    }

    /// How many accumulators there are beside that of the current block.
    pub fn levels(self) -> usize {
        if self.count() <= 1 { 0 } else { 1 + self.level_above().levels() }
    }

    pub fn starts_block(self, b: &mut Builder, step: &Expr) -> Value {
        b.is_within(&step.modulo(self.length), 1)
    }

    pub fn ends_block(self, b: &mut Builder, step: &Expr) -> Value {
        let fills = b.is_within(&(step.modulo(self.length) - (self.length - 1)), 1);
        let is_last = b.is_within(&(step - (self.steps - 1)), 1);
        b.or(fills, is_last)
    }

    /// Passes the sum of a finished block up the `levels`, which stand one after another, the lowest first.
    /// They may start as anything. After the last block, the highest is the total.
    pub fn carry(self, b: &mut Builder, block: &Expr, sum: &[Value], levels: &[Value], merge: Merge) -> Vec<Value> {
        let (above, (lowest, higher)) = (self.level_above(), levels.split_at(sum.len()));
        let (merged, is_first) = (merge(b, lowest, sum), above.starts_block(b, block));
        let lowest = b.select_all(is_first, sum, &merged);
        if higher.is_empty() {
            return lowest;
        }
        let ends = above.ends_block(b, block);
        let higher = b.branch(ends, |b, ends| {
            if ends { above.carry(b, &block.floor_div(above.length), &lowest, higher, merge) } else { higher.to_vec() }
        });
        [lowest, higher].concat()
    }

    /// The total, where `sum_block` gives the sum of the block that starts at a step, in values of the types of `like`.
    pub fn fold_blocks(
        self,
        b: &mut Builder,
        like: &[Value],
        merge: Merge,
        sum_block: impl FnOnce(&mut Builder, Expr) -> Vec<Value>,
    ) -> Vec<Value> {
        if self.levels() == 0 {
            return sum_block(b, 0.into());
        }
        let levels = b.fold(self.count(), &like.repeat(self.levels()), |b, block, levels| {
            let sum = sum_block(b, &block * self.length);
            self.carry(b, &block, &sum, levels, merge)
        });
        Self::total(&levels, like.len()).to_vec()
    }

    /// The total of all steps. Each block starts from `empty`.
    pub fn fold(self, b: &mut Builder, empty: &[Value], merge: Merge, extend: Extend) -> Vec<Value> {
        self.fold_first(b, &self.steps.into(), empty, merge, extend)
    }

    /// The total of the first `steps`. Blocks after those are `empty`, which must then be the identity.
    fn fold_first(self, b: &mut Builder, steps: &Expr, empty: &[Value], merge: Merge, extend: Extend) -> Vec<Value> {
        if self.levels() == 0 {
            return b.fold(steps, empty, |b, step, partial| extend(b, std::slice::from_ref(&step), &step, partial));
        }
        self.fold_blocks(b, empty, merge, |b, first| {
            let count = b.index_min(&(steps - &first), self.length);
            b.fold(count, empty, |b, taken, partial| {
                let step = b.index_value(&(first + &taken));
                let step = b.as_index(step, 0, self.steps - 1);
                extend(b, &[step], &taken, partial)
            })
        })
    }

    /// For a loop that cannot be cut, such as a pipelined one: its state at the start. The block's own sum is first.
    pub fn flat_state(self, empty: &[Value]) -> Vec<Value> {
        empty.repeat(1 + self.levels())
    }

    /// One step of such a loop.
    pub fn flat_step(
        self,
        b: &mut Builder,
        step: &Expr,
        [empty, state]: [&[Value]; 2],
        merge: Merge,
        extend: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (partial, levels) = state.split_at(empty.len());
        let partial = extend(b, partial);
        if levels.is_empty() {
            return partial;
        }
        let ends = self.ends_block(b, step);
        b.branch(ends, |b, ends| match ends {
            true => [empty, &self.carry(b, &step.floor_div(self.length), &partial, levels, merge)].concat(),
            false => [&partial, levels].concat(),
        })
    }

    /// The total, in the last state of a sum of `width` values.
    pub fn total(state: &[Value], width: usize) -> &[Value] {
        &state[state.len() - width..]
    }

    /// For a cumulative sum, which needs its total after every step: its state at the start. The total is first, and if
    /// there are blocks, then come that of the earlier blocks and that of the current one.
    pub fn running_state(self, initial: &[Value]) -> Vec<Value> {
        initial.repeat(if self.levels() == 0 { 1 } else { 3 })
    }

    /// One step of a cumulative sum. It has one level only, as the `expand` pass has cut long lines already.
    pub fn running_step(
        self,
        b: &mut Builder,
        step: &Expr,
        state: &[Value],
        term: &[Value],
        merge: Merge,
    ) -> Vec<Value> {
        let [total, earlier, current] = Vec::from_iter(state.chunks(term.len()))[..] else {
            return merge(b, state, term);
        };
        let (starts, extended) = (self.starts_block(b, step), merge(b, current, term));
        let (earlier, current) = (b.select_all(starts, total, earlier), b.select_all(starts, term, &extended));
        [merge(b, &earlier, &current), earlier, current].concat()
    }
}

/// The total over a nest of loops, each of whose innermost steps rounds `roundings` times. The loops are built as far
/// in as blocks need, and `extend` gets the coordinates of those; it builds the loops within them itself.
/// Each loop has as many trips as its count, which may be known only at run time.
pub fn fold_nest(
    b: &mut Builder,
    counts: &[Expr],
    roundings: i64,
    empty: &[Value],
    merge: Merge,
    extend: Extend,
) -> Vec<Value> {
    let within = counts[1..].iter().map(Expr::high).product::<i64>() * roundings;
    if within <= LONGEST_CHAIN {
        return Blocks::of(counts[0].high(), within).fold_first(b, &counts[0], empty, merge, extend);
    }
    Blocks::of(counts[0].high(), 1).fold_first(b, &counts[0], empty, merge, &mut |b, outer, taken, partial| {
        let sum = fold_nest(b, &counts[1..], roundings, empty, merge, &mut |b, inner, taken, partial| {
            extend(b, &[outer, inner].concat(), taken, partial)
        });
        let (merged, is_first) = (merge(b, partial, &sum), b.is_within(taken, 1));
        b.select_all(is_first, &sum, &merged)
    })
}
