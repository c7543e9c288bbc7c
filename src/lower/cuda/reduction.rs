//! The skeleton for a loop fusion with a long reduction, whose terms a [thread group](ThreadGroup) shares.
//!
//! It is chosen when some reduction has at least 32 terms, one for each thread of a warp. There are two layouts.
//!
//! A *row reduction* has its terms next to each other in memory, or its result broadcast along a row of the output.
//! The group goes on to compute that row, which makes a softmax or a norm one kernel:
//!
//! ```text
//! grid      a group of up to 256 consecutive threads for each row, or for each segment of a very long one
//! thread    for each reduction
//!             for v in rank, rank + size, ...     partial += vector v of the terms   in registers
//!             all-reduce the partials                                                shuffles, then shared memory
//!           for v in rank, rank + size, ...       compute and store vector v         a short row is still in registers
//! ```
//!
//! A *column reduction*, such as a vector times a matrix, has its results next to each other. Neighbouring threads are
//! then in different groups, so that loads still coalesce. It is chosen only if the results alone make too few threads:
//!
//! ```text
//! block     `stride` groups side by side, each with one vector of columns
//!
//!                         columns ->
//!           rows 0, size, ...       thread 0        thread 1          ...     rank 0
//!           rows 1, size + 1, ...   thread stride   thread stride + 1 ...     rank 1
//!
//! thread    sums its rows in registers; the group all-reduces; rank 0 stores
//! ```
//!
//! In both, the terms may need other reductions, as those of a norm times a matrix do. Each group does these first.

use super::grid::{
    BLOCK_THREADS, REGISTER_BYTES, WARP_SIZE, ceil_power_of_two, floor_power_of_two, power_of_two_dividing,
};
use super::thread_group::{GroupLayout, Span, ThreadGroup};
use super::vectorize::{arrays_of, build_vectorized, most_body_copies, most_lanes, most_trailing_lanes};
use crate::array::Shape;
use crate::hlo::Inst;
use crate::index::{Var, delinearize, vector_at};
use crate::kernel::Builder;
use crate::lower::element::access::{ReductionAccess, is_large};
use crate::lower::extent::Extent;
use crate::lower::skeleton::Loops;
use crate::lower::{Lowered, ceil_div};
use crate::machine::GpuModel;

/// An output row longer than this, and than its reductions, is cut into segments. Each has its own group, which repeats
/// the reductions. An estimate: it is 32 elements for each thread of a block.
const LONGEST_SEGMENT: i64 = 8192;
/// The threads that keep global memory busy. An estimate: it is about 600 for each of an A100's 108 multiprocessors.
const ENOUGH_THREADS: i64 = 1 << 16;
/// The registers in which a thread may keep its part of a row. An estimate: a quarter of the 255 that it can have.
const MOST_ROW_REGISTERS: i64 = 64;
/// Each element of such a row is counted as at least an input and an output register.
const FEWEST_REGISTERS_PER_ELEMENT: i64 = 2;
/// Groups are sized to give a thread about so many iterations, over which to spread the all-reduce. An estimate.
const TARGET_ITERATIONS: i64 = 4;
/// The most iterations that are fully unrolled. An estimate.
const MOST_UNROLLED_ITERATIONS: i64 = 8;
/// In a column reduction, neighbouring threads read at least so many consecutive elements: two 32-byte sectors of f32.
/// An estimate of what coalescing needs.
const FEWEST_COALESCED_ELEMENTS: i64 = 16;
/// They are also at least so many threads, which fill two sectors when each reads 16 bytes.
const FEWEST_COALESCED_THREADS: i64 = 4;

/// `None` if no reduction is long enough, or if a thread for each result is enough.
pub fn with_thread_groups(loops: &Loops) -> Option<Lowered> {
    let reductions = long_reductions(loops);
    let terms = reductions.iter().map(|reduction| reduction.terms).max()?;
    let is_row_reduction = |reduction: &&LongReduction| {
        let is_broadcast = loops.dims[reduction.row_dims..].iter().any(|&size| size > 1);
        reduction.is_contiguous || is_broadcast
    };
    let Some(row_dims) = reductions.iter().filter(is_row_reduction).map(|reduction| reduction.row_dims).max() else {
        return column_reduction(loops, terms);
    };
    // With both kinds, as in a norm times a matrix, the one that does the most work decides.
    let work = |it: &&LongReduction| loops.dims[..it.row_dims].iter().product::<i64>().saturating_mul(it.terms);
    match reductions.iter().max_by_key(work).filter(|heaviest| !is_row_reduction(heaviest)) {
        None => Some(row_reduction(loops, row_dims, terms)),
        Some(heaviest) => column_reduction(loops, heaviest.terms)
            // A thread for each result would repeat a longer reduction too often.
            .or_else(|| (terms > heaviest.terms).then(|| row_reduction(loops, row_dims, terms))),
    }
}

/// The first `row_dims` loops number the rows. The longest reduction has so many `terms`.
fn row_reduction(loops: &Loops, row_dims: usize, terms: i64) -> Lowered {
    let (row_sizes, column_sizes) = loops.dims.split_at(row_dims);
    let (rows, columns): (i64, i64) = (row_sizes.iter().product(), column_sizes.iter().product());
    let lanes = power_of_two_dividing(terms, most_lanes(loops.fusion, &arrays_of(loops.fusion)));
    build_vectorized(loops.fusion, lanes, |e, b, lanes| {
        let unroll_limit = unroll_limit(loops, lanes);
        let size = row_group_size(rows, terms, lanes, unroll_limit);
        let column_lanes = power_of_two_dividing(columns, lanes);
        let row_vectors = columns / column_lanes;
        let segment_vectors = columns.min(LONGEST_SEGMENT.max(terms)) / column_lanes;
        let segments = ceil_div(row_vectors, segment_vectors);

        let layout = GroupLayout { count: rows * segments, size, stride: 1 };
        let in_block = layout.block_threads() / size;
        let first_row = (b.tasks(ceil_div(layout.count, in_block)) * in_block).floor_div(segments);
        let is_needed = Extent::merged(&loops.extents[..row_dims]).may_need(e, b, &first_row, in_block);
        b.stop_unless(is_needed);
        let mut group = ThreadGroup::launch(b, layout);
        (group.lanes, group.unroll_limit) = (lanes, unroll_limit);
        e.share_reductions(group.clone());
        let row = delinearize(&group.index.floor_div(segments), row_sizes);
        let start = group.index.modulo(segments) * segment_vectors;
        let has_idle_threads = rows * segments % in_block + row_vectors % segment_vectors + segment_vectors % size > 0;
        if has_idle_threads && segment_vectors > size {
            // They read the row's last vector, perhaps after it is stored. So no output may take an operand's memory.
            loops.fusion.computation.parameters.iter().for_each(|&parameter| _ = e.whole_operand(parameter));
        }
        group.fold_strided(b, Span { start, count: segment_vectors, end: row_vectors }, &[], |b, vector, _, _| {
            let index = [row.clone(), delinearize(&vector_at(&vector, column_lanes), column_sizes)].concat();
            // The reductions do not depend on the column, so they are hoisted out of this branch and the loop.
            b.when_speculative(group.is_active, |b| {
                loops.body(e, b, &index);
                if segment_vectors <= size {
                    await_hoisted_loads(loops, b);
                }
            });
            Vec::new()
        });
    })
}

/// The threads for each row: few enough to give each several iterations, or more if there are too few rows to fill
/// the GPU. Each thread gets at least one vector.
fn row_group_size(rows: i64, terms: i64, lanes: i64, unroll_limit: i64) -> i64 {
    let vectors = terms / lanes;
    let mut size = ceil_power_of_two(vectors / unroll_limit.max(TARGET_ITERATIONS)).max(WARP_SIZE / lanes);
    while unroll_limit > 1 && rows * size < ENOUGH_THREADS && 2 * size <= vectors {
        size *= 2;
    }
    size.min(BLOCK_THREADS).min(floor_power_of_two(vectors))
}

/// `None` if the results alone make enough threads.
fn column_reduction(loops: &Loops, terms: i64) -> Option<Lowered> {
    let results: i64 = loops.dims.iter().product();
    let lanes = most_trailing_lanes(loops);
    (results / lanes < ENOUGH_THREADS).then(|| {
        build_vectorized(loops.fusion, lanes, |e, b, lanes| {
            let layout = column_groups(b.machine.gpu(), results / lanes, terms, lanes);
            let mut group = ThreadGroup::launch(b, layout);
            group.unroll_limit = column_unroll_limit(loops, lanes);
            let is_first = b.is_within(&group.rank, 1);
            let stores = b.and(is_first, group.is_active);
            let index = delinearize(&vector_at(&group.index, lanes), &loops.dims);
            e.share_reductions(group);
            // The reductions are hoisted out of this branch, so every thread takes part in them.
            b.with_early_loads(|b| {
                b.when_speculative(stores, |b| {
                    loops.body(e, b, &index);
                    await_hoisted_loads(loops, b);
                })
            });
        })
    })
}

/// Puts a barrier before the branch in which some threads store. Loads are hoisted out of it with the reductions, so
/// the other threads make them too, and an output may be in the memory that they read.
fn await_hoisted_loads(loops: &Loops, b: &mut Builder) {
    let computation = loops.fusion.computation;
    let outputs = computation.result_shape().arrays();
    let may_be_overwritten = |operand: &Shape| outputs.iter().any(|it| it.byte_size() == operand.array().byte_size());
    if b.depth() > 0 && computation.parameter_shapes().any(may_be_overwritten) {
        b.at_depth(0, Builder::barrier);
    }
}

/// A group for each of so many `vectors` of results: large enough to fill the GPU, if the terms and coalescing allow.
fn column_groups(gpu: &GpuModel, vectors: i64, terms: i64, lanes: i64) -> GroupLayout {
    let most_stride = ceil_power_of_two(vectors);
    let mut least_stride = most_stride.min((FEWEST_COALESCED_ELEMENTS / lanes).max(FEWEST_COALESCED_THREADS));
    // Narrower blocks waste some of each sector, which costs no time while each has a multiprocessor to itself.
    while least_stride > 1 && ceil_div(vectors, least_stride / 2) <= gpu.multiprocessors {
        least_stride /= 2;
    }
    let size = ceil_power_of_two(ENOUGH_THREADS / vectors)
        .min(ceil_power_of_two(terms / TARGET_ITERATIONS))
        .min(BLOCK_THREADS / least_stride);
    GroupLayout { count: vectors, size, stride: most_stride.min(BLOCK_THREADS / size) }
}

/// How many iterations a thread can unroll, given the size of the body and the registers that the largest arrays need.
fn unroll_limit(loops: &Loops, lanes: i64) -> i64 {
    let arrays = arrays_of(loops.fusion);
    let most_elements = arrays.iter().map(|array| array.element_count()).fold(0, i64::max);
    let largest = arrays.iter().filter(|array| array.element_count() == most_elements);
    let registers_per_element: i64 = largest.map(|array| ceil_div(array.ty.bytes() as i64, REGISTER_BYTES)).sum();
    let kept_elements =
        floor_power_of_two(MOST_ROW_REGISTERS / registers_per_element.max(FEWEST_REGISTERS_PER_ELEMENT));
    (most_body_copies(loops.fusion, &arrays).min(kept_elements) / lanes).clamp(1, MOST_UNROLLED_ITERATIONS)
}

/// The same for a column reduction, which keeps no row: how many iterations' loads a thread can have in flight.
fn column_unroll_limit(loops: &Loops, lanes: i64) -> i64 {
    let arrays = arrays_of(loops.fusion);
    let most_elements = arrays.iter().map(|array| array.element_count()).fold(0, i64::max);
    let large = arrays.iter().filter(|array| is_large(array.element_count(), most_elements));
    let registers: i64 = large.map(|array| ceil_div(lanes * array.ty.bytes() as i64, REGISTER_BYTES)).sum();
    // Work on the vector that multiplies a matrix is the same for all lanes.
    let is_in_each_lane =
        |inst: &Inst| inst.op.is_elementwise() && is_large(inst.shape.array().element_count(), most_elements);
    let copies_per_iteration = if loops.fusion.computation.insts.iter().any(is_in_each_lane) { lanes } else { 1 };
    let by_code = most_body_copies(loops.fusion, &arrays) / copies_per_iteration;
    by_code.min(floor_power_of_two(MOST_ROW_REGISTERS / registers)).clamp(1, MOST_UNROLLED_ITERATIONS)
}

/// A reduction with at least a term for each thread of a warp.
struct LongReduction {
    terms: i64,
    /// Whether consecutive terms lie next to each other in memory.
    is_contiguous: bool,
    /// How many of the outermost loops its result depends on. It is the same throughout the loops within those.
    row_dims: usize,
}

fn long_reductions(loops: &Loops) -> Vec<LongReduction> {
    let (index, accesses) = loops.accesses();
    // A variable that is not one of the loops' may depend on all of them.
    let dims_through = |var: Var| index.iter().position(|at| *at == var.into()).map_or(index.len(), |dim| dim + 1);
    let describe = |reduction: ReductionAccess| {
        let mut row_dims = 0;
        reduction.index.iter().for_each(|at| at.visit_vars(&mut |&var| row_dims = row_dims.max(dims_through(var))));
        LongReduction { terms: reduction.terms, is_contiguous: reduction.is_contiguous, row_dims }
    };
    accesses.reductions.into_iter().filter(|reduction| reduction.terms >= WARP_SIZE).map(describe).collect()
}
