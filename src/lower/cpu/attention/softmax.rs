//! The online softmax, which weighs the values in one pass over the keys.
//!
//! A row's weights are `exp(score - offset)`, for any offset near its greatest score. So the offset is raised, and the
//! totals so far are scaled to suit, only when a score passes it by some margin. Most chunks then need no maximum across
//! lanes.

use super::{Block, Chunk};
use crate::array::ElementType::F32;
use crate::hlo::{Axis, InstId, Op, UnaryOp};
use crate::index::{Expr, linearize, vector_at};
use crate::kernel::{Builder, Cast, Predicate, Prim, Value};
use crate::lower::cpu::vectors::for_overlapping_vectors;
use crate::lower::element::{round_sum, store};
use crate::lower::{empty_row, math};

/// Weights are at most the exponential of this.
const MARGIN: f64 = 8.0;

/// The scores of one row of a strip, for a chunk's keys.
pub(super) struct Row<'r> {
    pub strip: &'r Expr,
    pub row: &'r Expr,
    pub chunk: &'r Chunk,
}

impl Block<'_, '_> {
    pub(super) fn start_row(&self, b: &mut Builder, row: &Expr) {
        let (least, zero) = (b.float(Prim::F32, f64::NEG_INFINITY), b.float(self.sizes.total_prim(), 0.0));
        self.offsets.store(b, row, &0.into(), least);
        b.repeat(self.sizes.column_vectors + 1, |b, vector| {
            self.totals.store(b, row, &vector_at(&vector, self.sizes.lanes), zero)
        });
    }

    /// Adds a chunk to a strip's totals.
    pub(super) fn add_online(&mut self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        self.multiply_keys(b, strip, chunk);
        b.repeat(self.sizes.strip_rows, |b, row| self.weigh(b, &Row { strip, row: &row, chunk }));
        self.multiply_values(b, strip, chunk);
    }

    /// Turns a row's products into weights.
    fn weigh(&mut self, b: &mut Builder, at: &Row) {
        let row = &(at.strip * self.sizes.strip_rows + at.row);
        let (scores, offset) = self.scores_and_offset(b, at, MARGIN);
        // Scores that are all -inf so far must weigh zero, and -inf - -inf is NaN.
        let has_score = b.compare(Predicate::Ne, offset, f64::NEG_INFINITY);
        let offset = b.select(has_score, offset, 0.0);
        let weights = Vec::from_iter(scores.into_iter().map(|scores| exp_of_difference(b, scores, offset)));
        self.store_weights(b, at, &weights);
        self.add_to_sum(b, row, &weights);
    }

    pub(super) fn store_weights(&self, b: &mut Builder, at: &Row, weights: &[Value]) {
        for (&weights, vector) in weights.iter().zip(0..) {
            self.scores_of(at.strip, at.chunk).store(b, at.row, &vector_at(&vector.into(), self.sizes.lanes), weights);
        }
    }

    pub(super) fn add_to_sum(&self, b: &mut Builder, row: &Expr, weights: &[Value]) {
        let (own, earlier) = (combine(b, weights, sum), self.totals.load(b, row, &self.sum_columns()));
        let own = b.cast(Cast::Signed, own, self.sizes.total_prim());
        let total = b.add(earlier, own);
        self.totals.store(b, row, &self.sum_columns(), total);
    }

    /// The sum of all a row's weights.
    pub(super) fn sum_of(&self, b: &mut Builder, row: &Expr) -> Value {
        let sums = self.totals.load(b, row, &self.sum_columns());
        across_lanes(b, sums, sum)
    }

    /// A row's scores, and its offset once that is within `margin` of them all.
    pub(super) fn scores_and_offset(&mut self, b: &mut Builder, at: &Row, margin: f64) -> (Vec<Value>, Value) {
        let (row, node) = (&(at.strip * self.sizes.strip_rows + at.row), &self.sweep.nodes[self.total.term]);
        let scores = self.of_products(b, at, (node.id, &node.index), &[], f64::NEG_INFINITY);
        let (largest, offset) = (combine(b, &scores, greater), self.offsets.load(b, row, &0.into()));
        let limit = b.add(offset, margin);
        let passes = b.compare(Predicate::Lt, limit, largest);
        let rises = b.any(passes);
        let raise = |b: &mut Builder, rises| vec![if rises { self.raise(b, row, offset, largest) } else { offset }];
        (scores, b.rare_branch(rises, raise)[0])
    }

    /// The elements of an instruction that are made from a row's products and the `given` values, in whole registers of
    /// f32. Keys that are repeated or padding get `fill`.
    pub(super) fn of_products(
        &mut self,
        b: &mut Builder,
        at: &Row,
        (id, index): (InstId, &[Expr]),
        given: &[(InstId, Value)],
        fill: f64,
    ) -> Vec<Value> {
        let (sizes, fill) = (self.sizes, b.float(Prim::F32, fill));
        let in_register = |start: i64| {
            let count = sizes.lanes.min(sizes.chunk_keys - start) as u32;
            let keys = Expr::lane(count) + start;
            let products = self.scores_of(at.strip, at.chunk).load(b, at.row, &keys);
            let products = (self.first.dot.id, round_sum(b, &self.first.dot.contraction, products));
            let (row, key) = (at.strip * sizes.strip_rows + at.row, &at.chunk.start + &keys);
            let index = self.index(b, index, &row, &key, &0.into());
            let values = self.e.value_given(b, id, &index, &[given, &[products]].concat());
            let values = math::convert(b, self.sweep.computation.array(id).ty, F32, values);
            // Only the last chunk repeats keys.
            let most_repeated = sizes.chunks * sizes.chunk_keys - self.sweep.size(Axis::Keys);
            let is_new = match start < most_repeated {
                true => b.is_within(&(keys - &at.chunk.repeated), sizes.chunk_keys),
                false => b.boolean(true),
            };
            let values = b.select(is_new, values, fill);
            let values = b.splat(values, count);
            b.shuffle(values, fill, (0..sizes.lanes as u32).map(|lane| lane.min(count)))
        };
        (0..sizes.chunk_keys).step_by(sizes.lanes as usize).map(in_register).collect()
    }

    /// Makes the greatest lane of `largest` the row's offset, and returns that.
    fn raise(&self, b: &mut Builder, row: &Expr, offset: Value, largest: Value) -> Value {
        let raised = across_lanes(b, largest, greater);
        self.offsets.store(b, row, &0.into(), raised);
        if self.sizes.keeps_products {
            return raised;
        }
        // Before a row's first score, there is nothing to scale.
        let has_totals = b.compare(Predicate::Ne, offset, f64::NEG_INFINITY);
        b.when(has_totals, |b| {
            let scale = exp_of_difference(b, offset, raised);
            let scale = b.cast(Cast::Signed, scale, self.sizes.total_prim());
            b.repeat(self.sizes.column_vectors + 1, |b, vector| {
                let columns = vector_at(&vector, self.sizes.lanes);
                let totals = self.totals.load(b, row, &columns);
                let scaled = b.mul(totals, scale);
                self.totals.store(b, row, &columns, scaled);
            });
        });
        raised
    }

    pub(super) fn finish_row(&mut self, b: &mut Builder, row: &Expr) {
        let (total, output) = (self.total, self.sweep.computation.array(self.total.output));
        let mut scale = b.float(self.sizes.total_prim(), self.headroom());
        if !self.sizes.keeps_products {
            let sum = self.sum_of(b, row);
            let (usual, is_empty) = (b.div(scale, sum), b.compare(Predicate::Eq, sum, 0.0));
            let row = self.row_in_batch(b, row);
            let weight = empty_row::weight(self.e, b, self.sweep, [&self.batch, &row], is_empty);
            let weight = b.cast(Cast::Signed, weight, self.sizes.total_prim());
            scale = b.select(is_empty, weight, usual);
        }
        for_overlapping_vectors(b, self.last.width(), |b, columns| {
            let totals = self.totals.load(b, row, &columns);
            let results = b.mul(totals, scale);
            let results = b.cast(Cast::Signed, results, Prim::F32);
            let results = round_sum(b, &self.last.dot.contraction, results);
            let index = self.index(b, &total.output_index, row, &0.into(), &columns);
            let value = self.e.value_given(b, total.output, &index, &[(total.id, results)]);
            store(b, self.e.output(0), output.ty, &linearize(&index, &output.dims), value);
        });
    }

    /// A power of two that no sum of weights reaches. Values are packed over it, so that their totals cannot overflow.
    pub(super) fn headroom(&self) -> f64 {
        let most = self.sweep.size(Axis::Keys) as f64 * MARGIN.exp();
        if self.sizes.keeps_products { 1.0 } else { (most as u64).next_power_of_two() as f64 }
    }

    fn sum_columns(&self) -> Expr {
        vector_at(&self.sizes.column_vectors.into(), self.sizes.lanes)
    }
}

type Combiner = fn(&mut Builder, Value, Value) -> Value;

/// It may drop a NaN, which the sum of the weights still shows.
fn greater(b: &mut Builder, x: Value, y: Value) -> Value {
    let is_less = b.compare(Predicate::Lt, x, y);
    b.select(is_less, y, x)
}

pub(super) fn sum(b: &mut Builder, x: Value, y: Value) -> Value {
    b.add(x, y)
}

pub(super) fn combine(b: &mut Builder, values: &[Value], combiner: Combiner) -> Value {
    values[1..].iter().fold(values[0], |all, &value| combiner(b, all, value))
}

fn across_lanes(b: &mut Builder, mut vector: Value, combiner: Combiner) -> Value {
    while let half @ 1.. = b.lanes(vector) / 2 {
        let [low, high] = [0, half].map(|start| b.lane_range(vector, start, half));
        vector = combiner(b, low, high);
    }
    vector
}

pub(super) fn exp_of_difference(b: &mut Builder, x: Value, y: Value) -> Value {
    let difference = b.sub(x, y);
    math::elementwise(b, &Op::Unary(UnaryOp::Exp), &[F32], F32, &[difference])
}
