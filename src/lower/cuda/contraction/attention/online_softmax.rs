//! The online softmax, which weighs the values by `softmax(scores)` in one pass over the keys.
//!
//! ```text
//! for each tile of keys
//!   new max = max(max, the tile's scores)
//!   sum, output ×= exp(max - new max)
//!   weights = exp(scores - new max)
//!   sum += Σ weights;  output += weights × values
//! output / sum
//! ```
//!
//! A score costs four instructions: a maximum, an FMA that scales it and subtracts the maximum, `ex2` and an addition.

use super::accumulators::{PerRow, in_row, reduce_quad, spread};
use crate::kernel::{Binary, Builder, Predicate, Prim, Unary, Value};
use std::array::from_fn;
use std::f64::consts::LOG2_E;

/// The FMA is off by the rounding of the maximum times log2(e). Below this maximum that is under 2^-17, which weights
/// of 11 bits do not show. A mask's floor would make it huge, or overflow.
const GREATEST_FUSED_MAXIMUM: f64 = 128.0;

/// A tile's scores: accumulators, which may have yet to be multiplied or divided by a positive constant.
pub struct Scores {
    pub unscaled: Vec<Value>,
    pub scale: Option<(Binary, f64)>,
}

impl Scores {
    fn scaled(&self, b: &mut Builder, unscaled: Value) -> Value {
        self.scale.map_or(unscaled, |(op, constant)| b.binary(op, unscaled, constant))
    }

    /// The maxima that `so_far` become, and the base-2 logarithms of the weights, which are relative to those.
    pub fn exponents(&self, b: &mut Builder, so_far: PerRow) -> (PerRow, Vec<Value>) {
        let max = from_fn(|row| {
            let own = in_row(b, Binary::Max, &self.unscaled, row);
            let of_tile = reduce_quad(b, Binary::Max, own);
            let of_tile = self.scaled(b, of_tile);
            b.binary(Binary::Max, so_far[row], of_tile)
        });
        let offsets = max.map(|max| offset(b, max));
        let [upper, lower] = offsets.map(|offset| b.unary(Unary::Abs, offset));
        let size = b.binary(Binary::Max, upper, lower);
        let is_small = b.compare(Predicate::Lt, size, GREATEST_FUSED_MAXIMUM);
        let is_large = b.not(is_small);
        let factor = self.scale.map_or(1.0, |(op, constant)| if op == Binary::Div { 1.0 / constant } else { constant });
        let exponents = b.rare_branch(is_large, |b, is_large| {
            let offsets = offsets.map(|offset| if is_large { offset } else { b.mul(offset, -LOG2_E) });
            let offsets = spread(b, offsets);
            let exponent = |&unscaled: &Value| {
                if !is_large {
                    return b.fma(unscaled, factor * LOG2_E, offsets);
                }
                let scores = self.scaled(b, unscaled);
                let differences = b.sub(scores, offsets);
                b.mul(differences, LOG2_E)
            };
            self.unscaled.iter().map(exponent).collect()
        });
        (max, exponents)
    }
}

/// A thread's statistics after some of the keys.
#[derive(Clone, Copy)]
pub struct OnlineSoftmax {
    /// The greatest score so far. It is the same throughout the quad.
    pub max: PerRow,
    /// The sum of this thread's weights alone.
    sum: PerRow,
}

impl OnlineSoftmax {
    /// The state before any key.
    pub fn new(b: &mut Builder) -> Self {
        Self { max: [b.float(Prim::F32, f64::NEG_INFINITY); 2], sum: [b.float(Prim::F32, 0.0); 2] }
    }

    /// As the values that a loop carries.
    pub fn to_state(self) -> Vec<Value> {
        [self.max, self.sum].concat()
    }

    pub fn from_state(state: &[Value]) -> Self {
        Self { max: [state[0], state[1]], sum: [state[2], state[3]] }
    }

    /// Raises the maxima to `max`. Returns the factors, as an accumulator, by which the output is to be scaled to suit.
    pub fn raise(&mut self, b: &mut Builder, max: PerRow) -> Value {
        let scales: PerRow = from_fn(|row| {
            let offset = offset(b, max[row]);
            let fall = b.sub(self.max[row], offset);
            exp(b, fall)
        });
        *self = Self { max, sum: from_fn(|row| b.mul(self.sum[row], scales[row])) };
        spread(b, scales)
    }

    /// Takes in a tile's [exponents](Scores::exponents), and returns their weights.
    pub fn weigh(&mut self, b: &mut Builder, exponents: &[Value]) -> Vec<Value> {
        let weights = Vec::from_iter(exponents.iter().map(|&exponents| b.unary(Unary::RoughExp2, exponents)));
        for (row, sum) in self.sum.iter_mut().enumerate() {
            let of_tile = in_row(b, Binary::Add, &weights, row);
            *sum = b.add(*sum, of_tile);
        }
        weights
    }

    /// Combines the states of two ranges of keys. Also returns the factors for the output of each.
    pub fn merge(mut self, b: &mut Builder, mut later: Self) -> (Self, [Value; 2]) {
        let max = from_fn(|row| b.binary(Binary::Max, self.max[row], later.max[row]));
        let scales = [self.raise(b, max), later.raise(b, max)];
        (Self { max, sum: from_fn(|row| b.add(self.sum[row], later.sum[row])) }, scales)
    }

    /// Each row's sum over the whole quad. It is zero only for a row of -inf alone.
    pub fn sums(self, b: &mut Builder) -> PerRow {
        self.sum.map(|sum| reduce_quad(b, Binary::Add, sum))
    }
}

/// What to subtract from a row's scores. One that is all -inf so far must have weights of zero, and -inf - -inf is NaN.
fn offset(b: &mut Builder, max: Value) -> Value {
    let has_score = b.compare(Predicate::Ne, max, f64::NEG_INFINITY);
    b.select(has_score, max, 0.0)
}

/// Its relative error is about 2^-23 of `x`, which for a softmax is large only where the weight is tiny.
pub fn exp(b: &mut Builder, x: Value) -> Value {
    let exponent = b.mul(x, LOG2_E);
    b.unary(Unary::RoughExp2, exponent)
}
