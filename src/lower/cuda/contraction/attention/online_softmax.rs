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
//! Everything is laid out as the accumulators of an `mma`: a thread has two rows, and shares each with its quad.

use crate::array::ElementType::F32;
use crate::hlo::{Op, UnaryOp};
use crate::kernel::{Binary, Builder, Predicate, Prim, Value};
use crate::lower::cuda::contraction::mma::{ACCUMULATOR_LANES, QUAD_SIZE};
use crate::lower::math;
use crate::lower::product::add_sums;
use std::array::from_fn;

/// The rows that a thread has of an accumulator, and the consecutive columns that it has in each.
const ROWS: usize = 2;
pub const COLUMNS: usize = ACCUMULATOR_LANES / ROWS;

/// A value for each of the thread's rows.
type PerRow = [Value; ROWS];
/// The lanes of one accumulator as scalars, row by row.
pub type Lanes = [Value; ACCUMULATOR_LANES];

/// A thread's state after some of the keys.
pub struct OnlineSoftmax {
    /// The greatest score so far. It is the same throughout the quad.
    max: PerRow,
    /// The sum of this thread's weights alone.
    sum: PerRow,
    /// The accumulators of weights × values, one for each eight columns.
    pub output: Vec<Value>,
}

impl OnlineSoftmax {
    /// The state before any key, with so many accumulators.
    pub fn new(b: &mut Builder, accumulators: usize) -> Self {
        let (zero, least) = (b.float(Prim::F32, 0.0), b.float(Prim::F32, f64::NEG_INFINITY));
        let output = vec![b.splat(zero, ACCUMULATOR_LANES as u32); accumulators];
        Self { max: [least; ROWS], sum: [zero; ROWS], output }
    }

    /// As the values that a loop carries.
    pub fn to_state(&self) -> Vec<Value> {
        [&self.max[..], &self.sum, &self.output].concat()
    }

    pub fn from_state(state: &[Value]) -> Self {
        let (&max, rest) = state.split_first_chunk().expect("a maximum for each row");
        let (&sum, output) = rest.split_first_chunk().expect("a sum for each row");
        Self { max, sum, output: output.to_vec() }
    }

    /// Takes in a tile's scores, and returns their weights. The caller adds weights × values to the output.
    pub fn update(&mut self, b: &mut Builder, scores: &[Lanes]) -> Vec<Lanes> {
        let max = from_fn(|row| {
            let own = in_row(scores, row).fold(self.max[row], |max, score| b.binary(Binary::Max, max, score));
            reduce_quad(b, Binary::Max, own)
        });
        let offsets = self.rescale(b, max);
        let weigh = |scores: &Lanes| from_fn(|lane| exp_of_difference(b, scores[lane], offsets[lane / COLUMNS]));
        let weights: Vec<Lanes> = scores.iter().map(weigh).collect();
        for (row, sum) in self.sum.iter_mut().enumerate() {
            let tile_sum = in_row(&weights, row).reduce(|sum, weight| b.add(sum, weight)).expect("a tile has keys");
            *sum = b.add(*sum, tile_sum);
        }
        weights
    }

    /// Combines the states of two ranges of keys.
    pub fn merge(b: &mut Builder, earlier: &[Value], later: &[Value]) -> Vec<Value> {
        let (mut earlier, mut later) = (Self::from_state(earlier), Self::from_state(later));
        let max = from_fn(|row| b.binary(Binary::Max, earlier.max[row], later.max[row]));
        earlier.rescale(b, max);
        later.rescale(b, max);
        let sum = from_fn(|row| b.add(earlier.sum[row], later.sum[row]));
        Self { max, sum, output: add_sums(b, &earlier.output, &later.output) }.to_state()
    }

    /// Each row's sum over the whole quad, by which its output is to be divided.
    pub fn denominators(&self, b: &mut Builder) -> PerRow {
        self.sum.map(|sum| reduce_quad(b, Binary::Add, sum))
    }

    /// Raises the maxima to `max`, and scales the sums and output to suit. Returns what to subtract from new scores.
    fn rescale(&mut self, b: &mut Builder, max: PerRow) -> PerRow {
        let offsets = max.map(|max| {
            // A row that is all masked so far must have weights of zero, and -inf - -inf is NaN.
            let (is_masked, zero) = (b.compare(Predicate::Eq, max, f64::NEG_INFINITY), b.float(Prim::F32, 0.0));
            b.select(is_masked, zero, max)
        });
        let scales: PerRow = from_fn(|row| exp_of_difference(b, self.max[row], offsets[row]));
        self.sum = from_fn(|row| b.binary(Binary::Mul, self.sum[row], scales[row]));
        let scales = b.vector((0..ACCUMULATOR_LANES).map(|lane| scales[lane / COLUMNS]).collect());
        self.output.iter_mut().for_each(|output| *output = b.binary(Binary::Mul, *output, scales));
        self.max = max;
        offsets
    }
}

/// The values that the thread has in one of its rows.
fn in_row(accumulators: &[Lanes], row: usize) -> impl Iterator<Item = Value> {
    accumulators.iter().flat_map(move |lanes| &lanes[row * COLUMNS..][..COLUMNS]).copied()
}

/// `exp(score - offset)`.
fn exp_of_difference(b: &mut Builder, score: Value, offset: Value) -> Value {
    let exponent = b.binary(Binary::Sub, score, offset);
    math::elementwise(b, &Op::Unary(UnaryOp::Exp), &[F32], F32, &[exponent])
}

/// An all-reduce over the four threads that share a row, by butterfly shuffles.
fn reduce_quad(b: &mut Builder, op: Binary, value: Value) -> Value {
    (0..QUAD_SIZE.ilog2()).fold(value, |own, bit| {
        let other = b.warp_exchange(own, 1 << bit);
        b.binary(op, own, other)
    })
}
