//! The general skeleton: a nest of loops whose innermost one is vectorised.
//!
//! It is chosen for every fusion of kind `Loop`: maps, reductions, updates of slices and scatters.
//!
//! ```text
//! for each index of the other dimensions            the leading loops are divided among tasks
//!   for each vector along the vector dimensions     body(index), with an element in each lane
//!   for what is left of them, in narrower vectors   body(index)
//! ```
//!
//! The schedule comes from building candidates and comparing their estimated cycles: first the vector dimensions, then
//! the width, then the tasks. A nest over many narrow parts may go to `concatenating`, and one that gathers to
//! `transposing`. `scatter` has two forms for scatters.

use super::concatenating::concatenating;
use super::cycles;
use super::scatter::{may_stage, partitioned_scatter, staged_body};
use super::tasks::{Grid, Part, Share, task_count};
use super::transposing::transposing;
use super::vectors::register_lanes;
use crate::array::ElementType;
use crate::hlo::Op;
use crate::index::{Expr, delinearize, vector_at};
use crate::kernel::{Builder, Kernel, Node, vector_pieces};
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::skeleton::Loops;
use crate::lower::{Lowered, ceil_div};
use std::ops::Range;

/// The widths to try for the innermost loop besides one register, in registers. A wider loop is an unrolled one.
const UNROLL_FACTORS: [i64; 3] = [2, 4, 8];
/// A body with more vector values than this would spill if it were unrolled. A guess.
const MOST_VECTORS_TO_UNROLL: usize = 150;
/// The fraction of the time that each further copy of the body must save, to pay for its code. A guess.
const UNROLL_PENALTY: f64 = 0.04;
/// Each task repeats what was hoisted out of the loops. Tasks are used unless the work grows by this factor. A guess.
const MOST_PARALLEL_WORK: f64 = 1.5;
/// How many registers of a scatter's updates are staged at a time. With one, their misses in L1 measured not to overlap.
const STAGED_REGISTERS: i64 = 4;

#[derive(Clone)]
struct LoopSchedule {
    /// The dimensions that are merged into the innermost loop, which the lanes run along.
    vector_dims: Range<usize>,
    /// The elements in each trip of the innermost loop. They may fill several registers.
    lanes: i64,
    /// The work that is divided among tasks. With none, there is one task.
    shared_cycles: f64,
    /// See [`Elements::reduce_by_rows`].
    reduces_by_rows: bool,
}

impl LoopSchedule {
    /// One task, with vectors along `vector_dims`. They are at most one register, unless they are staged.
    fn along(loops: &Loops, vector_dims: Range<usize>) -> Self {
        let (register, length) = (register_lanes(&loops.fusion.machine), merged_length(loops, &vector_dims));
        let mut schedule =
            Self { vector_dims, lanes: register.min(length), shared_cycles: 0.0, reduces_by_rows: false };
        if schedule.is_staged(loops) {
            schedule.lanes = 1 << length.min(STAGED_REGISTERS * register).ilog2();
        }
        schedule
    }

    /// Whether the lanes run across the windows of a scatter.
    fn is_staged(&self, loops: &Loops) -> bool {
        self.vector_dims.start < loops.first_vector_dim
    }
}

/// A schedule with its kernel and that kernel's estimated cost.
struct Candidate {
    schedule: LoopSchedule,
    lowered: Lowered,
    cycles: f64,
}

impl Candidate {
    fn new(loops: &Loops, schedule: LoopSchedule) -> Self {
        let lowered = build(loops, &schedule);
        Self { cycles: cycles(&lowered, &loops.fusion.machine), schedule, lowered }
    }

    fn along(loops: &Loops, vector_dims: Range<usize>) -> Self {
        Self::new(loops, LoopSchedule::along(loops, vector_dims))
    }

    /// A tie goes to `self`.
    fn quicker(self, other: Self) -> Self {
        if other.cycles < self.cycles { other } else { self }
    }

    fn kernel(&self) -> &Kernel {
        &self.lowered.launches[0].kernel
    }

    /// Whether it assembles vectors from scalars or takes them apart, as strided loads and stores do.
    fn gathers(&self) -> bool {
        self.kernel().values.iter().any(|(node, _)| matches!(node, Node::Vector(_) | Node::Lane(..)))
    }
}

pub fn loops(loops: &Loops) -> Lowered {
    let (machine, rank) = (&loops.fusion.machine, loops.dims.len());
    let long_dims_from = |first: usize| (first..rank).filter(|&dim| loops.dims[dim] > 1).rev();

    // Try scalar code, and vectors along each number of trailing dimensions.
    let scalar = Candidate::along(loops, rank..rank);
    let has_gaps = |dim: &usize| Extent::merged(&loops.extents[*dim..]).has_gaps();
    let mut best = long_dims_from(if may_stage(loops) { 0 } else { loops.first_vector_dim })
        .filter(|dim| !has_gaps(dim))
        .map(|dim| Candidate::along(loops, dim..rank))
        .fold(scalar, Candidate::quicker);
    let gathers = best.gathers();
    if best.schedule.lanes == 1 || gathers {
        best = with_row_reductions(loops, best);
    }
    // If those vectors are poor, try each of the outer dimensions alone.
    if gathers || best.schedule.lanes < register_lanes(machine) {
        let along_outer =
            long_dims_from(loops.first_vector_dim).skip(1).map(|dim| Candidate::along(loops, dim..dim + 1));
        best = along_outer.fold(best, Candidate::quicker);
    }
    if let Some(lowered) = concatenating(loops, best.kernel()) {
        return lowered;
    }
    if gathers && let Some(lowered) = transposing(loops, best.cycles) {
        return lowered;
    }
    with_tasks(loops, with_best_width(loops, best))
}

/// `best`, or vectors whose lanes each hold the reduction of one row, if that looks quicker.
fn with_row_reductions(loops: &Loops, best: Candidate) -> Candidate {
    let reduces = loops.fusion.computation.insts.iter().any(|inst| matches!(inst.op, Op::Reduce { .. } | Op::Dot(_)));
    let all_dims = loops.first_vector_dim..loops.dims.len();
    if !reduces || merged_length(loops, &all_dims) == 1 || Extent::merged(&loops.extents).has_gaps() {
        return best;
    }
    best.quicker(Candidate::new(loops, LoopSchedule { reduces_by_rows: true, ..LoopSchedule::along(loops, all_dims) }))
}

/// `best`, or an unrolled form of it if that looks quicker.
fn with_best_width(loops: &Loops, mut best: Candidate) -> Candidate {
    let vectors = best.kernel().values.iter().filter(|(_, ty)| ty.lanes > 1).count();
    if vectors > MOST_VECTORS_TO_UNROLL || best.schedule.reduces_by_rows || best.schedule.is_staged(loops) {
        return best;
    }
    let (register, length) = (register_lanes(&loops.fusion.machine), merged_length(loops, &best.schedule.vector_dims));
    // Two registers of words are narrowed and stored as one, by a shuffle whose gain the estimate does not see.
    let is_bf16 = loops.fusion.computation.result_shape().arrays().iter().all(|array| array.ty == ElementType::Bf16);
    if is_bf16
        && loops.fusion.machine.vector_bytes == 64
        && best.schedule.lanes == register
        && length % (2 * register) == 0
    {
        best = Candidate::new(loops, LoopSchedule { lanes: 2 * register, ..best.schedule });
    }
    let narrowest = best.schedule.lanes.max(register);
    for lanes in
        UNROLL_FACTORS.map(|factor| factor * register).into_iter().filter(|&lanes| narrowest < lanes && lanes <= length)
    {
        let mut unrolled = Candidate::new(loops, LoopSchedule { lanes, ..best.schedule.clone() });
        // The remainder after the loop has copies of the body too.
        let copies = (lanes + length % lanes) / register;
        unrolled.cycles *= 1.0 + UNROLL_PENALTY * (copies - 1) as f64;
        best = best.quicker(unrolled);
    }
    best
}

/// Divides a candidate among as many tasks as its work is worth, if it can.
fn with_tasks(loops: &Loops, serial: Candidate) -> Lowered {
    let tasks = task_count(&loops.fusion.machine, serial.cycles);
    let shared = LoopSchedule { shared_cycles: serial.cycles, ..serial.schedule.clone() };
    let parallel = (tasks > 1).then(|| Candidate::new(loops, shared));
    let best = parallel.filter(|parallel| parallel.cycles < MOST_PARALLEL_WORK * serial.cycles).unwrap_or(serial);
    if best.kernel().tasks == 1
        && let Some(lowered) = partitioned_scatter(loops, tasks)
    {
        return lowered;
    }
    best.lowered
}

/// The number of elements along several dimensions together.
fn merged_length(loops: &Loops, dims: &Range<usize>) -> i64 {
    loops.dims[dims.clone()].iter().product()
}

/// One loop of the nest.
struct Level {
    trips: i64,
    /// Whether its trips may touch the same memory, and so must run in order.
    is_ordered: bool,
}

/// Into how many parts each loop is cut to make about `tasks` tasks. Outer loops are cut first, up to an ordered one.
fn parts_of_levels(levels: &[Level], tasks: i64) -> Vec<i64> {
    let mut parts = vec![1; levels.len()];
    for (number, level) in levels.iter().take_while(|level| !level.is_ordered).enumerate() {
        parts[number] = level.trips.min(ceil_div(tasks, parts.iter().product()));
    }
    parts
}

fn build(loops: &Loops, schedule: &LoopSchedule) -> Lowered {
    let (mut e, mut b) = Elements::start(loops.fusion);
    e.reduce_by_rows(schedule.reduces_by_rows);
    let (vector_dims, lanes) = (&schedule.vector_dims, schedule.lanes);
    let length = merged_length(loops, vector_dims);

    let is_ordered = |dim: usize| loops.is_ordered[dim] && loops.dims[dim] > 1;
    let outer_dims = (0..loops.dims.len()).filter(|dim| !vector_dims.contains(dim));
    let mut levels =
        Vec::from_iter(outer_dims.clone().map(|dim| Level { trips: loops.dims[dim], is_ordered: is_ordered(dim) }));
    let innermost = levels.len();
    levels.push(Level { trips: length / lanes, is_ordered: vector_dims.clone().any(is_ordered) });

    let grids = Grid::for_work(&b.machine, schedule.shared_cycles, |tasks| parts_of_levels(&levels, tasks));
    let parts = Part::declare(&mut b, &grids);
    let mut needed = Vec::from_iter(outer_dims.map(|dim| loops.extents[dim].end(&e, &mut b)));
    needed.push(Extent::merged(&loops.extents[vector_dims.clone()]).whole_chunks(&e, &mut b, lanes));
    let ranges = Vec::from_iter(parts.iter().zip(&needed).map(|(part, trips)| Share::of(&mut b, part, trips)));

    nest(&mut b, &ranges[..innermost], &mut Vec::new(), &mut |b, outer_index| {
        let mut body = |b: &mut Builder, position: Expr| {
            let (before, after) = outer_index.split_at(vector_dims.start);
            let vector_index = delinearize(&position, &loops.dims[vector_dims.clone()]);
            let index = [before, &vector_index, after].concat();
            if schedule.is_staged(loops) && position.lanes() > 1 {
                staged_body(&mut e, b, loops, &index);
            } else {
                loops.body(&mut e, b, &index);
            }
        };
        ranges[innermost].for_each(b, |b, vector| body(b, vector_at(&vector, lanes)));
        let remainder = length % lanes;
        let is_last_part = b.is_within(&(&parts[innermost].number + 1 - &parts[innermost].count), 1);
        if schedule.is_staged(loops) {
            return b.when(is_last_part, |b| b.for_range(&(length - remainder).into(), &length.into(), body));
        }
        for (start, lanes) in vector_pieces(remainder, register_lanes(&b.machine)) {
            b.when(is_last_part, |b| body(b, Expr::lane(lanes as u32) + (length - remainder + start)));
        }
    });
    e.finish(b)
}

/// Builds a loop over each range, one within another. `index` holds the counters of the loops that are open.
fn nest(b: &mut Builder, ranges: &[Share], index: &mut Vec<Expr>, body: &mut dyn FnMut(&mut Builder, &[Expr])) {
    let Some(range) = ranges.get(index.len()) else { return body(b, index) };
    range.for_each(b, |b, counter| {
        index.push(counter);
        nest(b, ranges, index, body);
        index.pop();
    });
}
