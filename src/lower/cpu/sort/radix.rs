//! A least-significant-digit radix sort of one row within one task. It is chosen for all but short rows.
//!
//! ```text
//! for each word of the keys, the least significant first
//!   for each slot                     item = (position, that word of the position's keys)
//!   for each byte of the word         a radix pass, from one half of a workspace to the other
//!     for each item                   histogram[its lowest byte] += 1
//!     for each digit                  cursors[digit] = the number of items with a lesser digit
//!     for each item                   to[cursors[its lowest byte]++] = item >> 8
//! ```
//!
//! An *item* is a position, shifted up to make room for a word. Each pass shifts out the byte that it sorts by, so all
//! passes have the same code, and at the end of a word only the positions are left.

use super::keys::Keys;
use super::order::Order;
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Cast, Prim, Value};
use crate::lower::cpu::vectors::for_overlapping_vectors;
use crate::lower::element::Elements;
use crate::lower::skeleton::Sort;
use std::ops::Range;

/// The number of different digits. A digit is a byte.
pub const RADIX: i64 = 256;
/// The cycles to count and to move one item in one pass. A guess.
const CYCLES_PER_ITEM: f64 = 6.0;
/// The cycles to clear and to sum one bin of the histogram. A guess.
const CYCLES_PER_BIN: f64 = 2.0;

/// The estimated cycles to sort one row.
pub fn row_cycles(sort: &Sort, keys: &Keys) -> f64 {
    let passes: u32 = keys.prims.iter().map(|prim| prim.bytes()).sum();
    f64::from(passes) * (CYCLES_PER_ITEM * sort.length as f64 + CYCLES_PER_BIN * RADIX as f64)
}

/// Sorts the positions of a row.
pub fn order_row(e: &mut Elements, b: &mut Builder, sort: &Sort, keys: &Keys, row: &Expr) -> Order {
    let (length, items) = (sort.length, Items::of(sort, keys));
    // The histogram becomes the cursors in place.
    let (halves, histogram) = (b.local(items.prim, 2 * length), b.local(Prim::I32, RADIX));
    // Each step, which makes items or is a pass, reads one half and writes the other.
    let half = |step: Expr| Order { buffer: halves, start: step.modulo(2) * length };
    let (slots, mut steps) = (Expr::from(0)..Expr::from(length), 0);
    for (word, prim) in keys.prims.iter().enumerate().rev() {
        let (so_far, to) = ((steps > 0).then(|| half(steps.into())), half((steps + 1).into()));
        for_overlapping_vectors(b, length, |b, slot| {
            let item = items.make(e, b, word, so_far.as_ref(), row, &slot);
            to.store(b, &slot, item);
        });
        steps += 1;
        let passes = i64::from(prim.bytes());
        b.repeat(passes, |b, pass| {
            let pass = Pass { from: half(&pass + steps), to: half(pass + steps + 1) };
            fill_histogram(b, &pass.from, &slots, histogram, &0.into());
            start_cursors(b, histogram, |b, digit| DigitCount {
                total: b.load(histogram, digit),
                in_earlier_parts: b.bits(Prim::I32, 0),
            });
            pass.distribute(b, sort, &slots, histogram);
        });
        steps += passes;
    }
    half(steps.into())
}

/// Makes the items of a sort.
pub struct Items<'a> {
    sort: &'a Sort<'a>,
    keys: &'a Keys,
    /// The narrowest type that holds a position and any word.
    pub prim: Prim,
}

impl<'a> Items<'a> {
    pub fn of(sort: &'a Sort<'a>, keys: &'a Keys) -> Self {
        let fits = keys.prims.iter().all(|word| sort.length <= 1 << (32 - word.bits()));
        Self { sort, keys, prim: if fits { Prim::I32 } else { Prim::I64 } }
    }

    /// The item for a slot, with one `word` of the keys. `so_far` is the order by the less significant words, if any.
    pub fn make(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        word: usize,
        so_far: Option<&Order>,
        row: &Expr,
        slot: &Expr,
    ) -> Value {
        let position = so_far.map_or(slot.clone(), |order| order.position(b, self.sort, slot));
        let element = self.sort.unsorted(e, b, row, &position);
        let (position, key) = (b.narrow_index_value(&position), self.keys.words(b, &element)[word]);
        let (position, key) = (b.cast(Cast::Unsigned, position, self.prim), b.cast(Cast::Unsigned, key, self.prim));
        let high = b.shl(position, i64::from(self.keys.prims[word].bits()));
        b.or(high, key)
    }
}

fn lowest_digit(b: &mut Builder, item: Value) -> Expr {
    let digit = b.and(item, RADIX - 1);
    b.as_index(digit, 0, RADIX - 1)
}

/// Counts the lowest digits of the items in `slots`, in the histogram that is at `start` in `histograms`.
pub fn fill_histogram(b: &mut Builder, items: &Order, slots: &Range<Expr>, histograms: BufferId, start: &Expr) {
    let zero = b.bits(Prim::I32, 0);
    for_overlapping_vectors(b, RADIX, |b, digit| b.store(histograms, &(start + digit), zero));
    b.for_range(&slots.start, &slots.end, |b, slot| {
        let item = items.load(b, &slot);
        let bin = start + lowest_digit(b, item);
        let count = b.load(histograms, &bin);
        let count = b.add(count, 1);
        b.store(histograms, &bin, count);
    });
}

/// How many of a row's items have some digit.
pub struct DigitCount {
    pub total: Value,
    /// How many of those belong to tasks before this one.
    pub in_earlier_parts: Value,
}

/// Sets each digit's cursor to the slot for this task's first item with that digit, by an exclusive prefix sum.
pub fn start_cursors(b: &mut Builder, cursors: BufferId, count: impl FnOnce(&mut Builder, &Expr) -> DigitCount) {
    let zero = b.bits(Prim::I32, 0);
    b.fold(RADIX, &[zero], |b, digit, state| {
        let (lesser, count) = (state[0], count(b, &digit));
        let slot = b.add(lesser, count.in_earlier_parts);
        b.store(cursors, &digit, slot);
        vec![b.add(lesser, count.total)]
    });
}

/// The items before and after one radix pass.
pub struct Pass {
    pub from: Order,
    pub to: Order,
}

impl Pass {
    /// Moves each item in `slots` to its lowest digit's cursor, and shifts that digit out.
    pub fn distribute(&self, b: &mut Builder, sort: &Sort, slots: &Range<Expr>, cursors: BufferId) {
        b.for_range(&slots.start, &slots.end, |b, slot| {
            let item = self.from.load(b, &slot);
            let digit = lowest_digit(b, item);
            let cursor = b.load(cursors, &digit);
            let (advanced, shifted) = (b.add(cursor, 1), b.lshr(item, i64::from(RADIX.ilog2())));
            b.store(cursors, &digit, advanced);
            let target = b.as_index(cursor, 0, sort.length - 1);
            self.to.store(b, &target, shifted);
        });
    }
}
