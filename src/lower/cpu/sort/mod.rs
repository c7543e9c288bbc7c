//! The skeletons for `sort`. Every one is stable.
//!
//! | When | Skeleton |
//! |---|---|
//! | The comparator is not recognised as ordering by `keys`, or a position does not fit an i32 | `merge` |
//! | There are few rows, and they are long | `parallel_radix` |
//! | Otherwise | `ranks` or `radix`, whichever has the fewer estimated cycles |
//!
//! All but the merge sort find a permutation of the positions from the keys' bits, and move the operands only once:
//!
//! ```text
//! for each row                         divided among tasks
//!   order = the row's positions, sorted by their keys
//!   for each vector of slots           output[row, slot] = operand[row, order[slot]]
//! ```
//!
//! A *position* is where an element was in the unsorted row, and a *slot* is where it is at some stage of the sort.

mod comparator;
mod keys;
mod merge;
mod order;
mod parallel_radix;
mod radix;
mod ranks;

use super::tasks::OwnRows;
use super::vectors::for_overlapping_vectors;
use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::skeleton::Sort;
use keys::Keys;
use order::store_in_order;

pub fn sort(sort: &Sort) -> Lowered {
    let Some(keys) = Keys::of(sort).filter(|_| i32::try_from(sort.length).is_ok()) else { return merge::sort(sort) };
    if parallel_radix::suits(sort) {
        return parallel_radix::sort(sort, &keys);
    }
    let (rank_cycles, radix_cycles) = (ranks::row_cycles(sort, &keys), radix::row_cycles(sort, &keys));
    let order_row = if rank_cycles < radix_cycles { ranks::order_row } else { radix::order_row };
    let cycles = sort.rows as f64 * rank_cycles.min(radix_cycles);

    let (mut e, mut b) = Elements::start(sort.fusion);
    OwnRows::declare(&e, &mut b, cycles, sort.needed_rows()).for_each(&mut e, &mut b, |e, b, row| {
        let order = order_row(e, b, sort, &keys, &row);
        for_overlapping_vectors(b, sort.length, |b, slot| store_in_order(e, b, sort, &order, &row, &slot));
    });
    e.finish(b)
}
