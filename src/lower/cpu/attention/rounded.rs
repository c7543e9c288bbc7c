//! A softmax of narrow floats, with each rounding that the module has.
//!
//! Those depend on a row's final maximum and sum, which an online softmax does not know in time. So the task keeps its
//! products, and runs the module's own instructions on those of the chunks that it visited:
//!
//! ```text
//! for each visit    keep the products, and find each row's maximum
//! for each row      sum the powers
//! for each visit    totals += weights × values
//! ```

use super::softmax::{Row, combine, sum};
use super::{Block, Chunk};
use crate::array::ElementType::F32;
use crate::hlo::{Axis, InstId, Statistics, Sweep};
use crate::index::Expr;
use crate::kernel::{Builder, Predicate, Prim, Value};
use crate::lower::math;

/// The products that a task may keep, in 1 MiB.
const MOST_PRODUCTS: i64 = 1 << 18;
/// With fewer rows in a task, packing the keys again for each would cost too much.
const FEWEST_TASK_ROWS: i64 = 32;
/// With more, the sum of a row's powers would be too long a chain.
const MOST_KEYS: i64 = 1 << 15;

/// If a sweep's tasks are to keep their products, the most rows that each may have.
pub fn rows_that_fit(sweep: &Sweep) -> Option<i64> {
    let (keys, rows) = (sweep.size(Axis::Keys), MOST_PRODUCTS / sweep.size(Axis::Keys));
    let fit = keys <= MOST_KEYS && rows >= sweep.size(Axis::Rows).min(FEWEST_TASK_ROWS);
    (fit && sweep.rounds_weights()).then_some(rows)
}

impl<'a, 'f> Block<'a, 'f> {
    pub(super) fn forget_visits(&self, b: &mut Builder, strips: &Expr) {
        let no = b.bits(Prim::I8, 0);
        b.repeat(strips * self.sizes.chunks, |b, flag| self.visited.store(b, &0.into(), &flag, no));
    }

    pub(super) fn keep_products(&mut self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        let yes = b.bits(Prim::I8, 1);
        self.visited.store(b, strip, &chunk.number, yes);
        self.multiply_keys(b, strip, chunk);
        b.repeat(self.sizes.strip_rows, |b, row| {
            let (scores, _) = self.scores_and_offset(b, &Row { strip, row: &row, chunk }, 0.0);
            // A guard reads the maximum, and must not take a row of NaN for an empty one.
            let total = combine(b, &scores, sum);
            let are_nan = b.compare(Predicate::Ne, total, total);
            let (has_nan, nan) = (b.any(are_nan), b.float(Prim::F32, f64::NAN));
            b.when_rare(has_nan, |b| self.offsets.store(b, &(strip * self.sizes.strip_rows + &row), &0.into(), nan));
        });
    }

    pub(super) fn add_rounded(&mut self, b: &mut Builder, strips: &Expr) {
        let (all, sum) = ([0, self.sizes.chunks].map(Expr::from), &self.statistics().sum);
        let add_powers = |block: &mut Self, b: &mut Builder, strip: &Expr, chunk: &Chunk| {
            b.repeat(block.sizes.strip_rows, |b, row| {
                let (at, in_block) = (Row { strip, row: &row, chunk }, strip * block.sizes.strip_rows + &row);
                let (terms, given) = (block.sweep.computation[sum.id].operands[0], [block.largest(b, &in_block)]);
                let powers = block.of_products(b, &at, (terms, &sum.term_index), &given, 0.0);
                block.add_to_sum(b, &in_block, &powers);
            })
        };
        self.for_visits(b, &all, strips, Self::was_visited, |_, _, _| {}, add_powers);
        self.for_visits(b, &all, strips, Self::was_visited, Self::pack_values, Self::add_weighted_values);
    }

    fn add_weighted_values(&mut self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        let (last, sum_id) = (self.last, self.statistics().sum.id);
        b.repeat(self.sizes.strip_rows, |b, row| {
            let (at, in_block) = (Row { strip, row: &row, chunk }, strip * self.sizes.strip_rows + &row);
            let sum = self.sum_of(b, &in_block);
            let given = [self.largest(b, &in_block), self.as_element_of(b, sum_id, sum)];
            let weights = self.of_products(b, &at, (last.weights(), &last.weight_index), &given, 0.0);
            self.store_weights(b, &at, &weights);
        });
        self.multiply_values(b, strip, chunk);
    }

    fn was_visited(&mut self, b: &mut Builder, strip: &Expr, chunk: &Chunk) -> Value {
        let flag = self.visited.load(b, strip, &chunk.number);
        b.compare(Predicate::Ne, flag, 0)
    }

    fn statistics(&self) -> &'a Statistics<'f> {
        self.sweep.softmax.as_ref().expect("a softmax")
    }

    fn largest(&self, b: &mut Builder, row: &Expr) -> (InstId, Value) {
        let largest = self.offsets.load(b, row, &0.into());
        self.as_element_of(b, self.statistics().largest.id, largest)
    }

    fn as_element_of(&self, b: &mut Builder, id: InstId, value: Value) -> (InstId, Value) {
        (id, math::convert(b, F32, self.sweep.computation.array(id).ty, value))
    }
}
