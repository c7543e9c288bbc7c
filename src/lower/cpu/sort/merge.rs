//! Sorts each row by merging runs back and forth between the halves of a workspace.

use crate::index::Expr;
use crate::kernel::{Binary, BufferId, Builder, Cast, Prim, Value};
use crate::lower::Lowered;
use crate::lower::cpu::{share, task_count};
use crate::lower::element::Elements;
use crate::lower::math::memory_prim;
use crate::lower::skeleton::{MergeInput, Sort};

const CYCLES_PER_MERGED_ELEMENT: f64 = 15.0;

pub fn sort(sort: &Sort) -> Lowered {
    let (mut e, mut b) = Elements::start(sort.fusion);
    let (length, passes) = (sort.length, sort.passes());
    // A run that is used up is still read, one element past its end.
    let halves: Vec<BufferId> = sort.types.iter().map(|&ty| b.local(memory_prim(ty), 2 * length + 1)).collect();
    let outputs: Vec<BufferId> = (0..sort.types.len()).map(|number| e.output(number)).collect();
    let tasks = task_count(&sort.fusion.machine, (sort.rows * length * passes) as f64 * CYCLES_PER_MERGED_ELEMENT)
        .min(sort.rows);
    let (first, last) = share(&b.tasks(tasks), tasks, sort.rows);
    b.for_range(&first, &last, |b, row| {
        b.repeat(length, |b, place| {
            let values = sort.unsorted(&mut e, b, &row, &place);
            sort.store(b, &halves, &place, &values);
        });
        b.repeat(passes, |b, pass| merge_pass(b, sort, &halves, &pass));
        b.repeat(length, |b, place| {
            let values = sort.load(b, &halves, &(&place + passes % 2 * length));
            sort.store(b, &outputs, &sort.offset(&row, &place), &values);
        });
    });
    e.finish(b)
}

fn merge_pass(b: &mut Builder, sort: &Sort, halves: &[BufferId], pass: &Expr) {
    let length = sort.length;
    let (from, to) = (pass.modulo(2) * length, (pass + 1).modulo(2) * length);
    let (one, last, pass) = (b.bits(Prim::I64, 1), b.bits(Prim::I64, length as u64 - 1), b.index_value(pass));
    let (width, next_pass) = (b.shl(one, pass), b.add(pass, 1));
    let last_pair = b.lshr(last, next_pass);
    let pairs = b.as_index(last_pair, 0, length / 2) + 1;
    b.repeat(pairs, |b, pair| {
        let pair = b.index_value(&pair);
        let start = b.shl(pair, next_pass);
        let mut after = |run: Value| {
            let end = b.add(run, width);
            b.binary(Binary::Min, end, length)
        };
        let middle = after(start);
        let end = after(middle);
        let (first, limit) = (b.as_index(start, 0, length - 1), b.as_index(end, 0, length));
        b.fold_range(&first, &limit, &[start, middle], |b, place, heads| {
            let [left, right] = [heads[0], heads[1]].map(|head| {
                let head = b.as_index(head, 0, length);
                sort.load(b, halves, &(head + &from))
            });
            let left = MergeInput { head: heads[0], end: middle, element: &left };
            let (takes_right, taken) = sort.take_next(b, left, MergeInput { head: heads[1], end, element: &right });
            sort.store(b, halves, &(place + &to), &taken);
            let right_step = b.cast(Cast::Unsigned, takes_right, Prim::I64);
            let left_step = b.xor(right_step, 1);
            vec![b.add(heads[0], left_step), b.add(heads[1], right_step)]
        });
    });
}
