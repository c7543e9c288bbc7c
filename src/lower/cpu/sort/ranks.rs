//! Rank sort: an element's slot is the number of elements that go before it.
//!
//! That takes quadratic time, but it is all in vectors and has no branches, so it is chosen for short rows.
//!
//! ```text
//! for each vector of positions       words[position] = its keys
//! for each vector of positions
//!   for each other position          rank += (words[other], other) < (words[position], position)
//!   order[rank] = position
//! ```

use super::keys::Keys;
use super::order::Order;
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Cast, Predicate, Prim, Value};
use crate::lower::cpu::vectors::{for_overlapping_vectors, register_lanes};
use crate::lower::element::Elements;
use crate::lower::skeleton::Sort;

/// The cycles of a trip of the innermost loop, besides its comparisons of words. A guess.
const CYCLES_PER_TRIP: f64 = 0.75;
/// The cycles to compare one word with a vector of them. A guess.
const CYCLES_PER_WORD: f64 = 1.0;

/// The estimated cycles to sort one row.
pub fn row_cycles(sort: &Sort, keys: &Keys) -> f64 {
    let vectors = (sort.length as f64 / register_lanes(&sort.fusion.machine) as f64).ceil();
    vectors * sort.length as f64 * (CYCLES_PER_TRIP + CYCLES_PER_WORD * keys.prims.len() as f64)
}

/// Sorts the positions of a row.
pub fn order_row(e: &mut Elements, b: &mut Builder, sort: &Sort, keys: &Keys, row: &Expr) -> Order {
    let length = sort.length;
    let words: Vec<BufferId> = keys.prims.iter().map(|_| b.local(Prim::I32, length)).collect();
    for_overlapping_vectors(b, length, |b, position| {
        let element = sort.unsorted(e, b, row, &position);
        for (&buffer, word) in words.iter().zip(keys.words(b, &element)) {
            // With the top bit flipped, words order as signed integers, which every instruction set can compare.
            let word = b.cast(Cast::Unsigned, word, Prim::I32);
            let signed = b.xor(word, i64::from(i32::MIN));
            b.store(buffer, &position, signed);
        }
    });

    let order = Order { buffer: b.local(Prim::I32, length), start: 0.into() };
    let load_words =
        |b: &mut Builder, position: &Expr| -> Vec<Value> { words.iter().map(|&word| b.load(word, position)).collect() };
    for_overlapping_vectors(b, length, |b, position| {
        let (own_words, own_position) = (load_words(b, &position), b.narrow_index_value(&position));
        let zero = b.bits(Prim::I32, 0);
        let zeros = b.splat(zero, position.lanes());
        let rank = b.fold(length, &[zeros], |b, other, count| {
            // A lexicographic comparison, built from its least significant part: the positions, which make it stable.
            let other_position = b.narrow_index_value(&other);
            let mut precedes = b.compare(Predicate::Lt, other_position, own_position);
            for (word, &own) in load_words(b, &other).into_iter().zip(&own_words).rev() {
                let (is_less, is_equal) = (b.compare(Predicate::Lt, word, own), b.compare(Predicate::Eq, word, own));
                let wins_tie = b.and(is_equal, precedes);
                precedes = b.or(is_less, wins_tie);
            }
            let increment = b.cast(Cast::Unsigned, precedes, Prim::I32);
            vec![b.add(count[0], increment)]
        });
        let rank = b.as_index(rank[0], 0, length - 1);
        order.store(b, &rank, own_position);
    });
    order
}
