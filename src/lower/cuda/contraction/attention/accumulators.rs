//! Work on a warp's 16 rows as they lie in accumulators, which is the same for `mma` and `wgmma`.
//!
//! An accumulator has eight columns. A thread has four lanes of it: two columns in each of two rows, eight apart. It
//! shares those rows with its quad.

use crate::array::ElementType::{self, F32};
use crate::index::Expr;
use crate::kernel::{Binary, Builder, Prim, Value};
use crate::lower::cuda::contraction::math_unit::MathUnit;
use crate::lower::cuda::contraction::mma::{ACCUMULATOR_LANES, HALF_FRAGMENT, QUAD_SIZE, round_to_tf32};
use crate::lower::math;

/// The rows that a thread has of an accumulator, and the columns that it has in each.
pub const ROWS: usize = 2;
pub const COLUMNS: usize = ACCUMULATOR_LANES / ROWS;

/// A value for each of the thread's rows.
pub type PerRow = [Value; ROWS];

/// Which of the warp's rows is one of a thread's.
pub fn row_of(lane_id: &Expr, row: usize) -> Expr {
    lane_id.floor_div(QUAD_SIZE) + row as i64 * HALF_FRAGMENT
}

/// Which of a product's columns each accumulator has.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnOrder {
    /// Eight in a row.
    Plain,
    /// The same eight in the order 0 4 1 5 2 6 3 7, which is what a product needs if it is a TF32 operand of the next.
    Interleaved,
    /// So many accumulators have the columns in turn, as `WarpFragments` deals them out.
    Dealt(i64),
}

impl ColumnOrder {
    /// The product's column that is one of a thread's in an accumulator.
    pub fn column(self, lane_id: &Expr, accumulator: usize, column: usize) -> Expr {
        let (thread, accumulator, column) = (lane_id.modulo(QUAD_SIZE), accumulator as i64, column as i64);
        let plain = |accumulator| &thread * COLUMNS as i64 + column + accumulator * HALF_FRAGMENT;
        match self {
            Self::Plain => plain(accumulator),
            Self::Interleaved => &thread + column * QUAD_SIZE + accumulator * HALF_FRAGMENT,
            Self::Dealt(run) => plain(accumulator / run) * run + accumulator % run,
        }
    }

    /// How many of a thread's columns are side by side, up to a vector of them.
    pub fn neighbours(self) -> usize {
        match self {
            Self::Plain => COLUMNS,
            Self::Interleaved => 1,
            Self::Dealt(run) => run as usize,
        }
    }
}

/// An accumulator with each row's value in all of its columns.
pub fn spread(b: &mut Builder, values: PerRow) -> Value {
    b.vector((0..ACCUMULATOR_LANES).map(|lane| values[lane / COLUMNS]).collect())
}

/// Combines the values that the thread has in one of its rows, as a tree.
pub fn in_row(b: &mut Builder, op: Binary, accumulators: &[Value], row: usize) -> Value {
    let [first, second] = match accumulators.split_at(accumulators.len() / 2) {
        ([], &[lanes]) => [0, 1].map(|column| b.lane(lanes, (row * COLUMNS + column) as u32)),
        (first, second) => [first, second].map(|half| in_row(b, op, half, row)),
    };
    b.binary(op, first, second)
}

/// An all-reduce over the four threads that share a row, by butterfly shuffles.
pub fn reduce_quad(b: &mut Builder, op: Binary, value: Value) -> Value {
    (0..QUAD_SIZE.ilog2()).fold(value, |own, bit| {
        let other = b.warp_exchange(own, 1 << bit);
        b.binary(op, own, other)
    })
}

/// Turns accumulators, whose lanes are of type `ty`, into the M side's fragments for another product, in order of K. No
/// value has to move between threads.
pub fn as_fragments(b: &mut Builder, unit: MathUnit, ty: ElementType, accumulators: &[Value]) -> Vec<Value> {
    let factor = unit.factor_type();
    let accumulators = Vec::from_iter(accumulators.iter().map(|&lanes| math::convert(b, ty, factor, lanes)));
    if factor == F32 {
        // An accumulator's lanes go row by row, and a fragment's registers column by column.
        let fragment = |&lanes: &Value| {
            let words = b.shuffle(lanes, lanes, [0, 2, 1, 3]);
            round_to_tf32(b, words)
        };
        return accumulators.iter().map(fragment).collect();
    }
    // A 16-bit fragment is two accumulators, with two lanes to a word.
    let fragment = |pair: &[Value]| {
        let halves = b.shuffle(pair[0], pair[1], 0..2 * ACCUMULATOR_LANES as u32);
        b.reinterpret(halves, Prim::I32)
    };
    accumulators.chunks(2).map(fragment).collect()
}
