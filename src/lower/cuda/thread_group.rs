//! Thread groups, as in CUDA's cooperative groups: threads of one block that compute the same results together, by
//! sharing the terms of each reduction.
//!
//! A group's threads are `stride` apart, so that either a group or its neighbours lie along contiguous memory:
//!
//! ```text
//! thread                      0 1 2 3 4 5 6 7
//! size 4, stride 1    group   0 0 0 0 1 1 1 1      for rows
//!                     rank    0 1 2 3 0 1 2 3
//! size 4, stride 2    group   0 1 0 1 0 1 0 1      for columns
//!                     rank    0 0 1 1 2 2 3 3
//! ```
//!
//! To reduce, each thread combines its own terms in registers. Butterfly shuffles then combine the threads within a
//! warp, and a group that spans several warps combines those through shared memory.

use super::grid::{BLOCK_THREADS, WARP_SIZE, ceil_power_of_two};
use crate::hlo::BinaryOp;
use crate::index::{Expr, delinearize, lanes_of, vector_at};
use crate::kernel::{Builder, Cast, Prim, Type, Value};
use crate::lower::ceil_div;
use crate::lower::element::{Combiner, Elements, Reduction, SharedReducer};
use crate::lower::summation::{Blocks, Merge};

/// The most by which a loop over terms is unrolled, which is how many loads a thread has in flight. An estimate.
const MOST_UNROLL_FACTOR: i64 = 4;

/// How a grid is divided into thread groups.
pub struct GroupLayout {
    /// The groups that have work to do.
    pub count: i64,
    /// The threads in a group: a power of two.
    pub size: i64,
    /// The distance between consecutive threads of a group: a power of two.
    pub stride: i64,
}

/// The group to which the current thread belongs.
///
/// Its reductions use shuffles and barriers, so all threads of the block must reach them, outside any loop or branch.
#[derive(Clone)]
pub struct ThreadGroup {
    /// The thread's index in its block.
    thread: Expr,
    /// The thread's index in its group. Whatever does not depend on it is the same throughout the group.
    pub rank: Expr,
    /// The group's index in the grid.
    pub index: Expr,
    /// False for the groups that only fill up the last block. They repeat the last group's work, so as to take part in
    /// barriers and shuffles, and must store nothing.
    pub is_active: Value,
    pub size: i64,
    stride: i64,
    /// How many consecutive terms a thread loads at once.
    pub lanes: i64,
    /// A loop with no more iterations than this is fully unrolled, so that later passes over a row find its values in
    /// registers.
    pub unroll_limit: i64,
}

/// The `count` indices from `start`, less any from `end` on.
pub struct Span {
    pub start: Expr,
    pub count: i64,
    pub end: i64,
}

/// What a thread gets from its partner in a butterfly shuffle.
pub struct Partner {
    pub values: Vec<Value>,
    /// Whether the partner has the lower rank.
    pub is_lower: Value,
}

impl Partner {
    /// Combines the partner's values with the thread's `own`, passing those of the lower rank first.
    pub fn merge_in_order(&self, b: &mut Builder, own: &[Value], merge: Merge) -> Vec<Value> {
        let lower = b.select_all(self.is_lower, &self.values, own);
        let upper = b.select_all(self.is_lower, own, &self.values);
        merge(b, &lower, &upper)
    }
}

impl GroupLayout {
    pub fn block_threads(&self) -> i64 {
        ceil_power_of_two(self.count * self.size).clamp(WARP_SIZE, BLOCK_THREADS)
    }
}

impl ThreadGroup {
    /// Sets the kernel's grid and block sizes, and returns the current thread's group.
    pub fn launch(b: &mut Builder, GroupLayout { count, size, stride }: GroupLayout) -> Self {
        let block_threads = GroupLayout { count, size, stride }.block_threads();
        let thread = b.threads(block_threads);
        let rank = b.index_value(&thread.floor_div(stride).modulo(size));
        let rank = b.as_index(rank, 0, size - 1);
        let groups_per_block = block_threads / size;
        let index_in_block = thread.floor_div(size * stride) * stride + thread.modulo(stride);
        let unclamped = b.tasks(ceil_div(count, groups_per_block)) * groups_per_block + index_in_block;
        let index = b.index_min(&unclamped, count - 1);
        let is_active = b.is_within(&unclamped, count);
        Self { thread, rank, index, is_active, size, stride, lanes: 1, unroll_limit: 1 }
    }

    /// A group-stride loop: the thread of rank `r` takes indices `r`, `r + size`, and so on, of the span.
    ///
    /// `body` gets the index, the thread's iteration and the state. The index is clamped to be in bounds even in an
    /// iteration that is skipped, so the body's loads may be hoisted.
    pub fn fold_strided(
        &self,
        b: &mut Builder,
        Span { start, count, end }: Span,
        initial: &[Value],
        mut body: impl FnMut(&mut Builder, Expr, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let iterations = ceil_div(count, self.size);
        if iterations > 1 && self.unroll_limit == 1 {
            // Without unrolling, each thread has its own trip count and needs no guard.
            let available = b.index_min(&(Expr::from(end) - &start), count);
            let own_iterations = (available - &self.rank + (self.size - 1)).floor_div(self.size);
            return b.fold_opaque(&own_iterations, initial, |b, iteration, state| {
                let index = b.index_value(&(&iteration * self.size + &self.rank + &start));
                let index = b.as_index(index, 0, end - 1);
                body(b, index, &iteration, state)
            });
        }
        let mut guarded_body = |b: &mut Builder, iteration: Expr, state: Vec<Value>| {
            let offset = &iteration * self.size + &self.rank;
            let index = &offset + &start;
            let (is_in_span, is_before_end) = (b.is_within(&offset, count), b.is_within(&index, end));
            let is_valid = and_unless_true(b, is_in_span, is_before_end);
            let index = b.index_min(&index, end - 1);
            b.speculative_branch(is_valid, |b, is_valid| {
                if is_valid { body(b, index.clone(), &iteration, &state) } else { state.clone() }
            })
        };
        // An unrolled loop, and then the remaining iterations in straight-line code.
        let unroll = self.unroll_limit.min(MOST_UNROLL_FACTOR);
        let trips = if iterations <= self.unroll_limit { 0 } else { count / (self.size * unroll) };
        let state = b.fold(trips, initial, |b, trip, state| {
            b.with_early_loads(|b| {
                (0..unroll).fold(state.to_vec(), |state, copy| guarded_body(b, &trip * unroll + copy, state))
            })
        });
        (trips * unroll..iterations).fold(state, |state, iteration| guarded_body(b, iteration.into(), state))
    }

    /// Gives each thread a contiguous range of the indices below `count`, so that the partial results are in order of
    /// rank, as a combiner that may not commute requires. `count` is at least the group's size.
    ///
    /// `extend` gets the index, how many terms the partial result has so far, and that result.
    fn fold_contiguous(
        &self,
        b: &mut Builder,
        count: i64,
        roundings: i64,
        empty: &[Value],
        merge: Merge,
        mut extend: impl FnMut(&mut Builder, Expr, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        // The first `remainder` threads have one more iteration.
        let (iterations, remainder) = (count / self.size, count % self.size);
        let start = &self.rank * iterations + b.index_min(&self.rank, remainder);
        let unroll = iterations.min(self.unroll_limit).min(MOST_UNROLL_FACTOR);
        let trips = iterations / unroll;
        let partial = Blocks::of(trips, unroll * roundings).fold(b, empty, merge, &mut |b, trip, taken, partial| {
            (0..unroll).fold(partial.to_vec(), |partial, copy| {
                extend(b, &start + &trip[0] * unroll + copy, &(taken + copy), &partial)
            })
        });
        let partial = (trips * unroll..iterations)
            .fold(partial, |partial, iteration| extend(b, &start + iteration, &iteration.into(), &partial));
        let has_extra = b.is_within(&self.rank, remainder);
        let extra = b.index_min(&(start + iterations), count - 1);
        b.speculative_branch(has_extra, |b, has_extra| {
            if has_extra { extend(b, extra.clone(), &iterations.into(), &partial) } else { partial.clone() }
        })
    }

    /// Exchanges values with the thread of rank `rank ^ distance`, which must be in the same warp.
    pub fn shuffle_xor(&self, b: &mut Builder, own: &[Value], distance: i64) -> Partner {
        let values = own.iter().map(|&value| b.warp_exchange(value, (distance * self.stride) as u32)).collect();
        let own_bit = self.rank.floor_div(distance).modulo(2);
        Partner { values, is_lower: b.is_within(&(own_bit - 1), 1) }
    }

    /// Combines the threads' partial results in order of rank. Every thread ends with the same bits.
    fn all_reduce(&self, b: &mut Builder, combiner: Combiner, mut partial: Vec<Value>) -> Vec<Value> {
        let ranks_per_warp = (WARP_SIZE / self.stride).clamp(1, self.size);
        for distance in (0..ranks_per_warp.ilog2()).map(|bit| 1 << bit) {
            let partner = self.shuffle_xor(b, &partial, distance);
            partial = if let Combiner::Plain(BinaryOp::Add, _) = combiner {
                combiner.merge(b, &partial, &partner.values)
            } else {
                partner.merge_in_order(b, &partial, &|b, lower, upper| combiner.merge(b, lower, upper))
            };
        }
        if ranks_per_warp == self.size { partial } else { self.reduce_warps(b, combiner, &partial, ranks_per_warp) }
    }

    /// The group's first thread in each warp stores its result in shared memory. Then all combine those.
    fn reduce_warps(&self, b: &mut Builder, combiner: Combiner, partial: &[Value], ranks_per_warp: i64) -> Vec<Value> {
        let warps = self.size / ranks_per_warp;
        let types = Vec::from_iter(partial.iter().map(|&value| b.type_of(value)));
        // Where the result of one of this group's warps lies.
        let offset = |warp: &Expr, lanes: u32| {
            let first_warp = self.thread.floor_div(self.size * self.stride) * warps;
            let slot = (first_warp + warp) * self.stride + self.thread.modulo(self.stride);
            slot * i64::from(lanes) + Expr::lane(lanes)
        };
        // An earlier reduction's shared memory is reused, once all threads have read it.
        if b.retire_locals() {
            b.barrier();
        }
        let slots = (self.thread.high() + 1) / ranks_per_warp;
        let allocate =
            |&Type { prim, lanes }| b.local(if prim == Prim::I1 { Prim::I8 } else { prim }, slots * i64::from(lanes));
        let buffers = Vec::from_iter(types.iter().map(allocate));
        let is_first_in_warp = b.is_within(&self.rank.modulo(ranks_per_warp), 1);
        b.when(is_first_in_warp, |b| {
            for (&buffer, &value) in buffers.iter().zip(partial) {
                let stored = b.cast(Cast::Unsigned, value, b.describe(buffer).prim);
                b.store(buffer, &offset(&self.rank.floor_div(ranks_per_warp), b.lanes(value)), stored);
            }
        });
        b.barrier();
        let load = |b: &mut Builder, warp: Expr| -> Vec<Value> {
            let load_one = |(&buffer, ty): (_, &Type)| {
                let stored = b.load(buffer, &offset(&warp, ty.lanes));
                b.cast(Cast::Unsigned, stored, ty.prim)
            };
            buffers.iter().zip(&types).map(load_one).collect()
        };
        let first = load(b, 0.into());
        b.fold_range(&1.into(), &warps.into(), &first, |b, warp, merged| {
            let next = load(b, warp);
            combiner.merge(b, merged, &next)
        })
    }
}

impl SharedReducer for ThreadGroup {
    fn reduce<'a>(
        &self,
        e: &mut Elements<'a>,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        index: &[Expr],
    ) -> Option<Vec<Value>> {
        let (terms, combiner) = (reduction.extents.iter().product::<i64>(), reduction.combiner);
        // Every thread of the group must get here, and want the same result.
        if terms < WARP_SIZE || b.depth() > 0 || b.may_depend(index, &self.rank) {
            return None;
        }
        // Lanes hold either several results or several terms of one result.
        let result_lanes = lanes_of(index);
        let preferred_lanes = if result_lanes == 1 { self.lanes } else { 1 };
        // A custom combiner has no known identity, so each thread needs a term to start from.
        let is_legal = |&lanes: &i64| terms % lanes == 0 && (combiner.is_plain() || terms / lanes >= self.size);
        let lanes = [preferred_lanes, 1].into_iter().find(is_legal)?;
        let (term_lanes, vectors) = (lanes as u32, terms / lanes);
        let empty = e.empty_partial(b, reduction, result_lanes * term_lanes);
        let merge = |b: &mut Builder, x: &[Value], y: &[Value]| combiner.merge_vectors(b, x, y, term_lanes);
        let mut extend = |b: &mut Builder, vector: Expr, taken: &Expr, partial: &[Value]| {
            let at = delinearize(&vector_at(&vector, lanes), reduction.extents);
            e.extend_partial(b, reduction, &at, partial, (taken, term_lanes))
        };
        let partial = if combiner.is_plain() {
            let summation = Blocks::of(ceil_div(vectors, self.size), combiner.roundings());
            summation.fold_blocks(b, &empty, &merge, |b, first_iteration| {
                let count = vectors.min(summation.length * self.size);
                self.fold_strided(b, Span { start: first_iteration * self.size, count, end: vectors }, &empty, extend)
            })
        } else {
            self.fold_contiguous(b, vectors, combiner.roundings(), &empty, &merge, &mut extend)
        };
        let partial = combiner.merge_lanes(b, &partial, term_lanes);
        Some(self.all_reduce(b, combiner, partial))
    }
}

/// `first && second`, with no instruction if `first` is the constant true.
fn and_unless_true(b: &mut Builder, first: Value, second: Value) -> Value {
    if b.as_constant(first) == Some(1) { second } else { b.and(first, second) }
}
