//! Shares between tasks a scatter whose windows may collide.
//!
//! Each task owns a range of the destination's rows, and applies in order the windows that fall there. So the bits are
//! those of a single thread.

use super::register_lanes;
use crate::hlo::Op;
use crate::hlo::indexing::{assemble_index, other_dims};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Cast, Predicate, Prim, vector_pieces};
use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::skeleton::Loops;

/// Every task looks at every index, so a window must be this many vectors for each task.
const VECTORS_PER_TASK: i64 = 4;
/// How many windows are sifted at a time. A list of the task's own spares it a branch that nothing could predict.
const BATCH: i64 = 1024;

/// `None` unless the nest is such a scatter, with windows long enough to pay for the search.
pub fn by_owners(loops: &Loops, most_tasks: i64) -> Option<Lowered> {
    let (computation, first) = (loops.fusion.computation, loops.first_vector_dim);
    let root = &computation[computation.root];
    let Op::Scatter(spec) = &root.op else { return None };
    let (indexing, count) = (&spec.indexing, root.operands.len() / 2);
    let [whole, indices, updates] = [0, count, count + 1].map(|number| computation.array(root.operands[number]));
    let (index_dims, window_dims) = loops.dims.split_at(first);
    let [windows, length] = [index_dims, window_dims].map(|dims| dims.iter().product::<i64>());
    let sizes = indexing.window_sizes(whole.rank(), &updates.dims);
    let (component, &dim) = indexing.indexed_dims.iter().enumerate().max_by_key(|&(_, &dim)| whole.dims[dim])?;
    let (rows, register) = (whole.dims[dim], register_lanes(&loops.fusion.machine));
    let tasks = most_tasks.min(rows).min(length / (register * VECTORS_PER_TASK));
    if tasks < 2 || indexing.indexed_dims.iter().any(|&dim| sizes[dim] > 1) {
        return None;
    }

    let (mut e, mut b) = Elements::start(loops.fusion);
    let tasks = 1 << tasks.ilog2();
    let (task, own) = (b.tasks(tasks), b.local(Prim::I64, BATCH));
    let (low, high) = super::share(&task, tasks, rows);
    let (low, owned) = (b.index_value(&low), b.index_value(&(high - &low)));
    b.repeat((windows + BATCH - 1) / BATCH, |b, batch| {
        let (end, none) = (b.index_min(&((&batch + 1) * BATCH), windows), b.bits(Prim::I64, 0));
        let found = b.fold_range(&(batch * BATCH), &end, &[none], |b, window, found| {
            let outside = other_dims(updates.rank(), &indexing.window_dims);
            let index = assemble_index(updates.rank(), [(outside, &delinearize(&window, index_dims)[..])]);
            let start = indexing.start_index(indices.rank(), &index, component);
            let row = e.clamped_start(b, root.operands[count], &start, rows - 1).0;
            let (row, window, slot) = (b.index_value(&row), b.index_value(&window), b.as_index(found[0], 0, BATCH - 1));
            b.store(own, &slot, window);
            let past_low = b.sub(row, low);
            let is_own = b.compare(Predicate::ULt, past_low, owned);
            let step = b.cast(Cast::Unsigned, is_own, Prim::I64);
            vec![b.add(found[0], step)]
        });
        let found = b.as_index(found[0], 0, BATCH);
        b.repeat(found, |b, slot| {
            let window = b.load(own, &slot);
            let window = delinearize(&b.as_index(window, 0, windows - 1), index_dims);
            let mut apply = |b: &mut Builder, start: Expr, lanes: i64| {
                let within = delinearize(&(start + Expr::lane(lanes as u32)), window_dims);
                loops.body(&mut e, b, &[&window[..], &within].concat());
            };
            let lanes = VECTORS_PER_TASK * register;
            b.repeat(length / lanes, |b, vector| apply(b, vector * lanes, lanes));
            for (start, rest) in vector_pieces(length % lanes, register) {
                apply(b, (length / lanes * lanes + start).into(), rest);
            }
        });
    });
    Some(e.finish(b))
}
