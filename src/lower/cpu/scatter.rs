//! Two ways to speed up a scatter whose windows may collide. Both keep the updates in order.
//!
//! *Staging* is for windows that are too short to fill a vector. The lanes run across windows, and only the last step
//! takes one element at a time:
//!
//! ```text
//! for each vector of updates             compute them and their offsets, and store both in the workspace
//!   for each lane                        destination[offset] = combine(destination[offset], update)
//! ```
//!
//! *Partitioning* is for long windows, in a scatter that would otherwise be one task. A *row* is an index along the
//! longest of the destination's indexed dimensions. Each task owns a range of rows, and applies the windows that fall
//! there.
//!
//! ```text
//! for each task
//!   for each batch of windows
//!     for each window of the batch       append it to a list if its row is the task's, without a branch
//!     for each window on the list
//!       for each vector of the window    destination = combine(destination, update)
//! ```

use super::tasks::even_part;
use super::vectors::register_lanes;
use crate::hlo::Op;
use crate::hlo::indexing::{assemble_index, other_dims};
use crate::index::{Expr, delinearize, lanes_of};
use crate::kernel::{Builder, Cast, Predicate, Prim, Value, vector_pieces};
use crate::lower::Lowered;
use crate::lower::element::{Elements, load};
use crate::lower::extent::Extent;
use crate::lower::math::to_memory;
use crate::lower::skeleton::{Loops, scatter_inputs};

/// Every task reads the index of every window, so a window must have this many vectors for each task. A guess.
const LEAST_VECTORS_PER_TASK: i64 = 4;
/// The registers that each trip of the loop over a window fills. A guess.
const UNROLL_FACTOR: i64 = 4;
/// The windows that are filtered at a time. A guess: their list takes 8 KiB, which stays in L1.
const BATCH: i64 = 1024;
/// The staged updates that each trip applies, as a loop for one would be bound by its branches.
const STAGED_PER_TRIP: i64 = 4;

/// Whether the nest is a scatter that may gain from staging.
pub fn may_stage(loops: &Loops) -> bool {
    let window_length: i64 = loops.dims[loops.first_vector_dim..].iter().product();
    // A vector may reach past a limit, where the indices are not computed.
    window_length < register_lanes(&loops.fusion.machine) && !loops.extents.iter().any(Extent::has_limits)
}

/// The body of a scatter's nest, at an `index` whose lanes are in different windows.
pub fn staged_body(e: &mut Elements, b: &mut Builder, loops: &Loops, index: &[Expr]) {
    let (lanes, (root, _)) = (lanes_of(index), loops.scatter());
    let stage = |b: &mut Builder, value: Value| {
        let buffer = b.local(b.prim(value), lanes.into());
        b.store(buffer, &Expr::lane(lanes), value);
        buffer
    };
    let (target, inside) = loops.scatter_target(e, b, index);
    let last = target.high();
    let offsets = b.narrow_index_value(&target);
    let offsets = b.select(inside, offsets, -1);
    let offsets = stage(b, offsets);
    let types = scatter_inputs(root).1.iter().map(|&update| loops.fusion.computation.array(update).ty);
    let mut updates = Vec::new();
    for (ty, value) in types.zip(loops.scatter_updates(e, b, index)) {
        let stored = to_memory(b, ty, value);
        updates.push((ty, value, (b.lanes(value) > 1).then(|| stage(b, stored))));
    }
    let unrolled = if i64::from(lanes) % STAGED_PER_TRIP == 0 { STAGED_PER_TRIP } else { 1 };
    b.repeat(i64::from(lanes) / unrolled, |b, trip| {
        for lane in (0..unrolled).map(|step| &trip * unrolled + step) {
            let offset = b.load(offsets, &lane);
            let is_inside = b.compare(Predicate::ULe, offset, last);
            b.when(is_inside, |b| {
                let offset = b.cast(Cast::Unsigned, offset, Prim::I64);
                let offset = b.as_index(offset, 0, last);
                let own = updates.iter().map(|&(ty, all, staged)| staged.map_or(all, |it| load(b, it, ty, &lane)));
                let own = Vec::from_iter(own);
                loops.combine_at(e, b, &offset, &own);
            });
        }
    });
}

/// `None` unless the nest is a scatter whose windows each lie in one row, and are long enough to pay for the filtering.
pub fn partitioned_scatter(loops: &Loops, most_tasks: i64) -> Option<Lowered> {
    let computation = loops.fusion.computation;
    let root = &computation[computation.root];
    let Op::Scatter(spec) = &root.op else { return None };
    let (indexing, (indices, updates)) = (&spec.indexing, scatter_inputs(root));
    let (destination, updates) = (computation.array(root.operands[0]), computation.array(updates[0]));
    let (index_dims, window_dims) = loops.dims.split_at(loops.first_vector_dim);
    let (windows, window_length): (i64, i64) = (index_dims.iter().product(), window_dims.iter().product());

    let indexed_dims = indexing.indexed_dims.iter().enumerate();
    let (row_component, &row_dim) = indexed_dims.max_by_key(|&(_, &dim)| destination.dims[dim])?;
    let (rows, register) = (destination.dims[row_dim], register_lanes(&loops.fusion.machine));
    let tasks = most_tasks.min(rows).min(window_length / (register * LEAST_VECTORS_PER_TASK));
    let window_sizes = indexing.window_sizes(destination.rank(), &updates.dims);
    if tasks < 2 || indexing.indexed_dims.iter().any(|&dim| window_sizes[dim] > 1) {
        return None;
    }
    let row_of_window = |e: &mut Elements, b: &mut Builder, window: &Expr| {
        let numbering_dims = other_dims(updates.rank(), &indexing.window_dims);
        let update_index = assemble_index(updates.rank(), [(numbering_dims, &delinearize(window, index_dims)[..])]);
        let start_index = indexing.start_index(computation.array(indices).rank(), &update_index, row_component);
        let row = e.clamped_start(b, indices, &start_index, rows - 1);
        b.index_value(&row)
    };

    let (mut e, mut b) = Elements::start(loops.fusion);
    let tasks = 1 << tasks.ilog2();
    let own_rows = even_part(&b.tasks(tasks), tasks, rows);
    let list = b.local(Prim::I64, BATCH);
    let (first_row, row_count) = (b.index_value(&own_rows.start), b.index_value(&(own_rows.end - &own_rows.start)));
    let needed = Extent::merged(&loops.extents[..index_dims.len()]).end(&e, &mut b);
    b.repeat((needed + (BATCH - 1)).floor_div(BATCH), |b, batch| {
        let (end, zero) = (b.index_min(&((&batch + 1) * BATCH), windows), b.bits(Prim::I64, 0));
        let listed = b.fold_range(&(batch * BATCH), &end, &[zero], |b, window, listed| {
            // Every window is stored, but only the task's own lengthen the list. A branch here could not be predicted.
            let (row, window) = (row_of_window(&mut e, b, &window), b.index_value(&window));
            let slot = b.as_index(listed[0], 0, BATCH - 1);
            b.store(list, &slot, window);
            let row_in_task = b.sub(row, first_row);
            let is_own = b.compare(Predicate::ULt, row_in_task, row_count);
            let increment = b.cast(Cast::Unsigned, is_own, Prim::I64);
            vec![b.add(listed[0], increment)]
        });
        let listed = b.as_index(listed[0], 0, BATCH);
        b.repeat(listed, |b, slot| {
            let window = b.load(list, &slot);
            let window = delinearize(&b.as_index(window, 0, windows - 1), index_dims);
            apply_window(&mut e, b, loops, &window);
        });
    });
    Some(e.finish(b))
}

/// Combines all of one window with the destination. `window` is its index in the nest's leading dimensions.
fn apply_window(e: &mut Elements, b: &mut Builder, loops: &Loops, window: &[Expr]) {
    let (dims, register) = (&loops.dims[window.len()..], register_lanes(&b.machine));
    let mut apply = |b: &mut Builder, start: Expr, lanes: i64| {
        let within = delinearize(&(start + Expr::lane(lanes as u32)), dims);
        loops.body(e, b, &[window, &within].concat());
    };
    let (length, lanes) = (dims.iter().product::<i64>(), UNROLL_FACTOR * register);
    b.repeat(length / lanes, |b, vector| apply(b, vector * lanes, lanes));
    let remainder = length % lanes;
    for (start, lanes) in vector_pieces(remainder, register) {
        apply(b, (length - remainder + start).into(), lanes);
    }
}
