//! The skeleton for `topk`: tournament selection, without branches.
//!
//! It is chosen when k is much smaller than the row; `expand` rewrites any other `topk` as sorts. Each element becomes
//! an *item* that holds its sort key and its position, so the least item is the best and ties go to the earlier one.
//! A row's items are laid out as a table that is about the square root of the row in each direction.
//!
//! ```text
//! for each row                           divided among tasks
//!   for each vector of positions         items[position] = (key, position)
//!   for each vector of columns           minima[column] = the least item in that column of the table
//!   for each rank in 0..k
//!     winner = the least of the minima   its value and position are the outputs at that rank
//!     items[winner] = infinity
//!     find the minimum of the winner's column again
//! ```

use super::tasks::OwnRows;
use super::vectors::{for_overlapping_vectors, register_lanes};
use crate::hlo::{CompareOrder, LONGEST_SELECTION, Op};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Cast, Predicate, Prim, Value};
use crate::lower::element::{Elements, store};
use crate::lower::extent::Extent;
use crate::lower::{Fusion, Lowered, ceil_div, math};

/// A bit of an f64's exponent, which is set to keep an item from being a denormal.
const NORMAL_BIT: i64 = 1 << 61;
/// The cycles to take one winner, besides the search of the minima. A guess, which only sets the number of tasks.
const CYCLES_PER_WINNER: i64 = 80;
/// The table's width in square roots of the row. The minima are searched in vectors, but a column item by item, so a
/// wide table is quicker. A guess.
const WIDTH_FACTOR: u64 = 2;

pub fn top_k(fusion: Fusion) -> Lowered {
    let root = &fusion.computation[fusion.computation.root];
    let Op::TopK { k, largest } = root.op else { unreachable!("the root is a topk") };
    let (operand, shape) = (root.operands[0], fusion.computation.array(root.operands[0]));
    let (&length, row_dims) = shape.dims.split_last().expect("a last dimension");
    let (rows, lanes) = (row_dims.iter().product::<i64>(), register_lanes(&fusion.machine));
    let columns = ((WIDTH_FACTOR * length.isqrt() as u64).next_power_of_two() as i64).max(lanes);
    let height = ceil_div(length, columns);
    let row_cycles = length + k * (CYCLES_PER_WINNER + columns);

    let (mut e, mut b) = Elements::start(fusion);
    let (values_output, positions_output) = (e.output(0), e.output(1));
    let (items, minima) = (b.local(Prim::F64, height * columns), b.local(Prim::F64, columns));
    let needed = Extent::of_rows(&root.shape.arrays()[0].dims, row_dims.len(), &fusion.limits.outputs);
    let own_rows = OwnRows::declare(&e, &mut b, (rows * row_cycles) as f64, needed);
    let infinity = b.float(Prim::F64, f64::INFINITY);
    b.for_range(&length.into(), &(height * columns).into(), |b, padding| b.store(items, &padding, infinity));
    let update_minimum = |b: &mut Builder, column: &Expr| {
        let least = minimum_over(b, height, column.lanes(), |b, level| b.load(items, &(level * columns + column)));
        b.store(minima, column, least);
    };
    own_rows.for_each(&mut e, &mut b, |e, b, row| {
        let index = |position: &Expr| [delinearize(&row, row_dims), vec![position.clone()]].concat();
        for_overlapping_vectors(b, length, |b, position| {
            let value = e.value(b, operand, &index(&position));
            let key = math::sort_key(b, shape.ty, CompareOrder::Total, value);
            let key = if largest { b.not(key) } else { key };
            let item = encode_item(b, key, &position);
            b.store(items, &position, item);
        });
        for_overlapping_vectors(b, columns, |b, column| update_minimum(b, &column));
        b.repeat(k, |b, rank| {
            let lane = Expr::lane(lanes as u32);
            let least = minimum_over(b, columns / lanes, lane.lanes(), |b, at| b.load(minima, &(at * lanes + lane)));
            let winner = minimum_of_lanes(b, least);
            let position_bits = decode_position(b, winner);
            let (position, offset) = (b.as_index(position_bits, 0, length - 1), &row * k + rank);
            let value = e.value(b, operand, &index(&position));
            let narrow_position = b.cast(Cast::Unsigned, position_bits, Prim::I32);
            store(b, values_output, shape.ty, &offset, value);
            b.store(positions_output, &offset, narrow_position);
            b.store(items, &position, infinity);
            update_minimum(b, &position.modulo(columns));
        });
    });
    e.finish(b)
}

/// Puts a key above a position in the bits of a positive f64. Those order as integers do, and every instruction set has
/// a vector minimum of f64, which not all have for i64.
fn encode_item(b: &mut Builder, key: Value, position: &Expr) -> Value {
    let (key, position) = (b.cast(Cast::Unsigned, key, Prim::I64), b.index_value(position));
    let (high, low) = (b.shl(key, i64::from(LONGEST_SELECTION.ilog2())), b.or(position, NORMAL_BIT));
    let bits = b.or(high, low);
    b.cast(Cast::Bits, bits, Prim::F64)
}

fn decode_position(b: &mut Builder, item: Value) -> Value {
    let bits = b.cast(Cast::Bits, item, Prim::I64);
    b.and(bits, LONGEST_SELECTION - 1)
}

/// The least of `item(0)` to `item(count - 1)`, in each lane.
fn minimum_over(b: &mut Builder, count: i64, lanes: u32, item: impl FnOnce(&mut Builder, Expr) -> Value) -> Value {
    let infinity = b.float(Prim::F64, f64::INFINITY);
    let initial = b.splat(infinity, lanes);
    b.fold(count, &[initial], |b, at, least| {
        let item = item(b, at);
        vec![minimum(b, least[0], item)]
    })[0]
}

/// The least item in a vector whose length is a power of two, by halving it.
fn minimum_of_lanes(b: &mut Builder, mut items: Value) -> Value {
    for half in (0..b.lanes(items).ilog2()).rev().map(|bit| 1 << bit) {
        let (low, high) = (b.lane_range(items, 0, half), b.lane_range(items, half, half));
        items = minimum(b, low, high);
    }
    items
}

/// No item is a NaN, so a comparison and a select do.
fn minimum(b: &mut Builder, x: Value, y: Value) -> Value {
    let is_less = b.compare(Predicate::Lt, x, y);
    b.select(is_less, x, y)
}
