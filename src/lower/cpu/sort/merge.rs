//! A bottom-up merge sort that calls the comparator. It is the fallback, for sorts that cannot be done by keys.
//!
//! ```text
//! for each row                              divided among tasks
//!   copy it to one half of a workspace
//!   for each width 1, 2, 4, ...             a pass, from one half to the other
//!     for each pair of sorted runs of that width
//!       for each slot of the merged run     take the lesser of the two heads, without a branch
//!   copy it to the outputs
//! ```

use crate::index::Expr;
use crate::kernel::{Binary, BufferId, Builder, Cast, Prim, Value};
use crate::lower::Lowered;
use crate::lower::cpu::tasks::OwnRows;
use crate::lower::element::Elements;
use crate::lower::math::memory_prim;
use crate::lower::skeleton::{MergeInput, Sort};

/// The cycles for one element in one pass. A guess, which only sets the number of tasks.
const CYCLES_PER_MERGED_ELEMENT: f64 = 15.0;

pub fn sort(sort: &Sort) -> Lowered {
    let (mut e, mut b) = Elements::start(sort.fusion);
    let (length, passes) = (sort.length, sort.passes());
    // A run that is used up is still read, one element past its end.
    let halves: Vec<BufferId> = sort.types.iter().map(|&ty| b.local(memory_prim(ty), 2 * length + 1)).collect();
    let outputs: Vec<BufferId> = (0..sort.types.len()).map(|number| e.output(number)).collect();
    let cycles = (sort.rows * length * passes) as f64 * CYCLES_PER_MERGED_ELEMENT;
    let rows = OwnRows::declare(&e, &mut b, cycles, sort.needed_rows());
    rows.for_each(&mut e, &mut b, |e, b, row| {
        b.repeat(length, |b, position| {
            let values = sort.unsorted(e, b, &row, &position);
            sort.store(b, &halves, &position, &values);
        });
        b.repeat(passes, |b, pass| merge_pass(b, sort, &halves, &pass));
        let sorted_half = passes % 2 * length;
        b.repeat(length, |b, slot| {
            let values = sort.load(b, &halves, &(&slot + sorted_half));
            sort.store(b, &outputs, &sort.offset(&row, &slot), &values);
        });
    });
    e.finish(b)
}

/// Merges each pair of runs of 2^`pass` elements. The last pair may be short.
fn merge_pass(b: &mut Builder, sort: &Sort, halves: &[BufferId], pass: &Expr) {
    let length = sort.length;
    let (from, to) = (pass.modulo(2) * length, (pass + 1).modulo(2) * length);
    let (one, last_slot, pass) = (b.bits(Prim::I64, 1), b.bits(Prim::I64, length as u64 - 1), b.index_value(pass));
    let (run_width, log2_pair_width) = (b.shl(one, pass), b.add(pass, 1));
    let last_pair = b.lshr(last_slot, log2_pair_width);
    let pairs = b.as_index(last_pair, 0, length / 2) + 1;
    let end_of_run = |b: &mut Builder, start: Value| {
        let end = b.add(start, run_width);
        b.binary(Binary::Min, end, length)
    };
    let load_head = |b: &mut Builder, head: Value| {
        let head = b.as_index(head, 0, length);
        sort.load(b, halves, &(head + &from))
    };
    b.repeat(pairs, |b, pair| {
        let pair = b.index_value(&pair);
        let start = b.shl(pair, log2_pair_width);
        let middle = end_of_run(b, start);
        let end = end_of_run(b, middle);
        let slots = b.as_index(start, 0, length - 1)..b.as_index(end, 0, length);
        b.fold_range(&slots.start, &slots.end, &[start, middle], |b, slot, heads| {
            let &[left_head, right_head] = heads else { unreachable!("two heads") };
            let left = MergeInput { head: left_head, end: middle, element: &load_head(b, left_head) };
            let right = MergeInput { head: right_head, end, element: &load_head(b, right_head) };
            let (takes_right, taken) = sort.take_next(b, left, right);
            sort.store(b, halves, &(slot + &to), &taken);
            let right_step = b.cast(Cast::Unsigned, takes_right, Prim::I64);
            let left_step = b.xor(right_step, 1);
            vec![b.add(left_head, left_step), b.add(right_head, right_step)]
        });
    });
}
