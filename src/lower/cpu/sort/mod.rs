//! Sorts. Where the comparator orders by keys, positions are sorted by the keys' bits, and the operands are then read in
//! that order. Any other comparator is called by a merge sort.

mod keys;
mod merge;
mod radix;
mod ranks;

use super::{for_overlapping_vectors, share, task_count};
use crate::index::Expr;
use crate::kernel::{BufferId, Builder};
use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::skeleton::Sort;
use keys::Keys;

/// Fewer rows than this are each shared between tasks, if they are long enough.
const FEW_ROWS: i64 = 8;

pub fn sort(sort: &Sort) -> Lowered {
    let Some(keys) = Keys::of(sort).filter(|_| i32::try_from(sort.length).is_ok()) else { return merge::sort(sort) };
    if sort.rows < FEW_ROWS && sort.length >= 2 * radix::SHORTEST_PART {
        return radix::sort_in_parts(sort, &keys);
    }
    let (mut e, mut b) = Elements::start(sort.fusion);
    let [by_ranks, by_digits] = [ranks::cycles(sort, &keys), radix::cycles(sort, &keys)];
    let tasks = task_count(&sort.fusion.machine, sort.rows as f64 * by_ranks.min(by_digits)).min(sort.rows);
    let (first, last) = share(&b.tasks(tasks), tasks, sort.rows);
    b.for_range(&first, &last, |b, row| {
        let order_row = if by_ranks < by_digits { ranks::order_row } else { radix::order_row };
        let order = order_row(&mut e, b, sort, &keys, &row);
        for_overlapping_vectors(b, sort.length, |b, place| store_in_order(&mut e, b, sort, &order, &row, &place));
    });
    e.finish(b)
}

/// For each place in a sorted row, the position that its element had.
struct Order {
    buffer: BufferId,
    start: Expr,
}

impl Order {
    fn position(&self, b: &mut Builder, sort: &Sort, place: &Expr) -> Expr {
        let position = b.load(self.buffer, &(&self.start + place));
        b.as_index(position, 0, sort.length - 1)
    }
}

fn store_in_order(e: &mut Elements, b: &mut Builder, sort: &Sort, order: &Order, row: &Expr, place: &Expr) {
    let position = order.position(b, sort, place);
    let values = sort.unsorted(e, b, row, &position);
    let outputs: Vec<BufferId> = (0..values.len()).map(|number| e.output(number)).collect();
    sort.store(b, &outputs, &sort.offset(row, place), &values);
}
