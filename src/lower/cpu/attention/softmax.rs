//! The online softmax, which weighs the values in one pass over the keys.
//!
//! A row's weights are `exp(score - offset)`, for any offset near its greatest score. So the offset is raised, and the
//! totals so far are scaled to suit, only when a score passes it by some margin. Most chunks then need no maximum across
//! lanes.

use super::{Block, Chunk};
use crate::array::ElementType::F32;
use crate::hlo::{Op, UnaryOp};
use crate::index::{Expr, linearize, vector_at};
use crate::kernel::{Builder, Cast, Predicate, Prim, Value};
use crate::lower::cpu::vectors::for_overlapping_vectors;
use crate::lower::element::{round_sum, store};
use crate::lower::math;

/// Weights are at most the exponential of this.
const MARGIN: f64 = 8.0;

impl Block<'_, '_> {
    pub(super) fn start_row(&self, b: &mut Builder, row: &Expr) {
        let (least, zero) = (b.float(Prim::F32, f64::NEG_INFINITY), b.float(self.total_prim(b), 0.0));
        self.offsets.store(b, row, &0.into(), least);
        b.repeat(self.sizes.column_vectors + 1, |b, vector| {
            self.totals.store(b, row, &vector_at(&vector, self.sizes.lanes), zero)
        });
    }

    /// Turns the products of one row of the strip from `first_row` into weights.
    pub(super) fn weigh(&mut self, b: &mut Builder, first_row: &Expr, row_in_strip: &Expr, chunk: &Chunk) {
        let (row, lanes) = (&(first_row + row_in_strip), self.sizes.lanes);
        let scores = self.scores_of(b, row, row_in_strip, chunk);
        let (largest, offset) = (combine(b, &scores, greater), self.offsets.load(b, row, &0.into()));
        let limit = b.add(offset, MARGIN);
        let passes = b.compare(Predicate::Lt, limit, largest);
        let rises = b.any(passes);
        let offset =
            b.rare_branch(rises, |b, rises| vec![if rises { self.raise(b, row, offset, largest) } else { offset }])[0];
        // Scores that are all -inf so far must weigh zero, and -inf - -inf is NaN.
        let has_score = b.compare(Predicate::Ne, offset, f64::NEG_INFINITY);
        let offset = b.select(has_score, offset, 0.0);
        let weights = Vec::from_iter(scores.iter().zip(0..).map(|(&scores, vector)| {
            let weights = exp_of_difference(b, scores, offset);
            self.scores.store(b, row_in_strip, &vector_at(&Expr::from(vector), lanes), weights);
            weights
        }));
        let (own, earlier) = (combine(b, &weights, sum), self.totals.load(b, row, &self.sum_columns()));
        let own = b.cast(Cast::Signed, own, self.total_prim(b));
        let total = b.add(earlier, own);
        self.totals.store(b, row, &self.sum_columns(), total);
    }

    /// A row's scores in whole registers, with -inf for keys that are repeated or padding.
    fn scores_of(&mut self, b: &mut Builder, row: &Expr, row_in_strip: &Expr, chunk: &Chunk) -> Vec<Value> {
        let (sizes, node) = (self.sizes, &self.sweep.nodes[self.total.term]);
        let in_register = |start: i64| {
            let count = sizes.lanes.min(sizes.chunk_keys - start) as u32;
            let keys = Expr::lane(count) + start;
            let products = self.scores.load(b, row_in_strip, &keys);
            let products = (self.first.dot.id, round_sum(b, &self.first.dot.contraction, products));
            let index = self.index(b, &node.index, row, &(&chunk.start + &keys), &0.into());
            let scores = self.e.value_given(b, node.id, &index, products);
            let scores = math::convert(b, self.sweep.computation.array(node.id).ty, F32, scores);
            let (is_new, least) =
                (b.is_within(&(keys - &chunk.repeated), sizes.chunk_keys), b.float(Prim::F32, f64::NEG_INFINITY));
            let scores = b.select(is_new, scores, least);
            b.shuffle(scores, least, (0..sizes.lanes as u32).map(|lane| lane.min(count)))
        };
        (0..sizes.chunk_keys).step_by(sizes.lanes as usize).map(in_register).collect()
    }

    /// Makes the greatest lane of `largest` the row's offset, and returns that.
    fn raise(&self, b: &mut Builder, row: &Expr, offset: Value, largest: Value) -> Value {
        let raised = across_lanes(b, largest, greater);
        self.offsets.store(b, row, &0.into(), raised);
        // Before a row's first score, there is nothing to scale.
        let has_totals = b.compare(Predicate::Ne, offset, f64::NEG_INFINITY);
        b.when(has_totals, |b| {
            let scale = exp_of_difference(b, offset, raised);
            let scale = b.cast(Cast::Signed, scale, self.total_prim(b));
            b.repeat(self.sizes.column_vectors + 1, |b, vector| {
                let columns = vector_at(&vector, self.sizes.lanes);
                let totals = self.totals.load(b, row, &columns);
                let scaled = b.mul(totals, scale);
                self.totals.store(b, row, &columns, scaled);
            });
        });
        raised
    }

    /// A row of -inf alone has no weights, and gives NaN as it does in the module.
    pub(super) fn finish_row(&mut self, b: &mut Builder, row: &Expr) {
        let (total, output) = (self.total, self.sweep.computation.array(self.total.output));
        let (sums, one) = (self.totals.load(b, row, &self.sum_columns()), b.float(self.total_prim(b), 1.0));
        let sum = across_lanes(b, sums, sum);
        let scale = b.div(one, sum);
        for_overlapping_vectors(b, self.last.width(), |b, columns| {
            let totals = self.totals.load(b, row, &columns);
            let results = b.mul(totals, scale);
            let results = b.cast(Cast::Signed, results, Prim::F32);
            let results = round_sum(b, &self.last.dot.contraction, results);
            let index = self.index(b, &total.output_index, row, &0.into(), &columns);
            let value = self.e.value_given(b, total.output, &index, (total.id, results));
            store(b, self.e.output(0), output.ty, &linearize(&index, &output.dims), value);
        });
    }

    fn sum_columns(&self) -> Expr {
        vector_at(&self.sizes.column_vectors.into(), self.sizes.lanes)
    }

    fn total_prim(&self, b: &Builder) -> Prim {
        b.describe(self.totals.buffer).prim
    }
}

type Combiner = fn(&mut Builder, Value, Value) -> Value;

/// It may drop a NaN, which the sum of the weights still shows.
fn greater(b: &mut Builder, x: Value, y: Value) -> Value {
    let is_less = b.compare(Predicate::Lt, x, y);
    b.select(is_less, y, x)
}

fn sum(b: &mut Builder, x: Value, y: Value) -> Value {
    b.add(x, y)
}

fn combine(b: &mut Builder, values: &[Value], combiner: Combiner) -> Value {
    values[1..].iter().fold(values[0], |all, &value| combiner(b, all, value))
}

fn across_lanes(b: &mut Builder, mut vector: Value, combiner: Combiner) -> Value {
    while let half @ 1.. = b.lanes(vector) / 2 {
        let [low, high] = [0, half].map(|start| b.lane_range(vector, start, half));
        vector = combiner(b, low, high);
    }
    vector
}

fn exp_of_difference(b: &mut Builder, x: Value, y: Value) -> Value {
    let difference = b.sub(x, y);
    math::elementwise(b, &Op::Unary(UnaryOp::Exp), &[F32], F32, &[difference])
}
