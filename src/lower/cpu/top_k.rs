//! Selects the first few of each row by a tournament, without branches.
//!
//! A row is laid out as a table, and each column has a leader. The best leader is taken, and only its column is
//! searched again. An item holds a key and a position as a positive f64, since every machine has a minimum of those.

use super::{for_overlapping_vectors, register_lanes, share, task_count};
use crate::hlo::{CompareOrder, LONGEST_SELECTION, Op};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Cast, Predicate, Prim, Value};
use crate::lower::element::{Elements, store};
use crate::lower::{Fusion, Lowered, math};

/// Keeps an item from being a denormal.
const NORMAL_BIT: i64 = 1 << 61;
const CYCLES_PER_WINNER: i64 = 80;

pub fn top_k(fusion: Fusion) -> Lowered {
    let root = &fusion.computation[fusion.computation.root];
    let Op::TopK { k, largest } = root.op else { unreachable!("the root is a topk") };
    let (operand, shape) = (root.operands[0], fusion.computation.array(root.operands[0]));
    let (&length, outer) = shape.dims.split_last().expect("a last dimension");
    let (rows, lanes) = (outer.iter().product::<i64>(), register_lanes(&fusion.machine));
    let columns = ((2 * length.isqrt() as u64).next_power_of_two() as i64).max(lanes);
    let depth = (length + columns - 1) / columns;

    let (mut e, mut b) = Elements::start(fusion);
    let (items, leaders) = (b.local(Prim::F64, depth * columns), b.local(Prim::F64, columns));
    let tasks = task_count(&fusion.machine, (rows * (length + k * (CYCLES_PER_WINNER + columns))) as f64).min(rows);
    let (first, last) = share(&b.tasks(tasks), tasks, rows);
    let absent = b.float(Prim::F64, f64::INFINITY);
    b.for_range(&length.into(), &(depth * columns).into(), |b, spare| b.store(items, &spare, absent));
    let elect = |b: &mut Builder, column: &Expr| {
        let leader = least(b, depth, column.lanes(), |b, level| b.load(items, &(level * columns + column)));
        b.store(leaders, column, leader);
    };
    b.for_range(&first, &last, |b, row| {
        let index = |position: &Expr| [delinearize(&row, outer), vec![position.clone()]].concat();
        for_overlapping_vectors(b, length, |b, position| {
            let value = e.value(b, operand, &index(&position));
            let key = math::sort_key(b, shape.ty, CompareOrder::Total, value);
            let key = if largest { b.not(key) } else { key };
            let (key, place) = (b.cast(Cast::Unsigned, key, Prim::I64), b.index_value(&position));
            let (high, low) = (b.shl(key, i64::from(LONGEST_SELECTION.ilog2())), b.or(place, NORMAL_BIT));
            let item = b.or(high, low);
            let item = b.cast(Cast::Bits, item, Prim::F64);
            b.store(items, &position, item);
        });
        for_overlapping_vectors(b, columns, |b, column| elect(b, &column));
        b.repeat(k, |b, rank| {
            let all = Expr::lane(lanes as u32);
            let mut best = least(b, columns / lanes, all.lanes(), |b, at| b.load(leaders, &(at * lanes + all)));
            for half in (0..lanes.ilog2()).rev().map(|bit| 1 << bit) {
                let [low, high] = [0, half].map(|start| b.lane_range(best, start, half));
                best = lesser(b, low, high);
            }
            let item = b.cast(Cast::Bits, best, Prim::I64);
            let place = b.and(item, LONGEST_SELECTION - 1);
            let (position, offset) = (b.as_index(place, 0, length - 1), &row * k + rank);
            let (value, place) = (e.value(b, operand, &index(&position)), b.cast(Cast::Unsigned, place, Prim::I32));
            store(b, e.output(0), shape.ty, &offset, value);
            b.store(e.output(1), &offset, place);
            b.store(items, &position, absent);
            elect(b, &position.modulo(columns));
        });
    });
    e.finish(b)
}

fn least(b: &mut Builder, count: i64, lanes: u32, item: impl FnOnce(&mut Builder, Expr) -> Value) -> Value {
    let absent = b.float(Prim::F64, f64::INFINITY);
    let none = b.splat(absent, lanes);
    b.fold(count, &[none], |b, at, least| {
        let item = item(b, at);
        vec![lesser(b, least[0], item)]
    })[0]
}

fn lesser(b: &mut Builder, x: Value, y: Value) -> Value {
    let is_less = b.compare(Predicate::Lt, x, y);
    b.select(is_less, x, y)
}
