//! GPU threads that work on the same elements, and share the terms of their reductions.

use crate::hlo::BinaryOp;
use crate::index::{Expr, delinearize, lanes_of};
use crate::kernel::{Builder, Cast, Prim, Type, Value};
use crate::lower::ceil_div;
use crate::lower::element::{Combiner, Elements, Reduction, SharedReducer};
use crate::lower::summation::{Blocks, Merge};

pub const WARP: i64 = 32;
/// A loop keeps this many loads under way.
const MOST_TURNS_IN_A_TRIP: i64 = 4;

/// Every thread of the block must reach what its team does outside all loops and branches.
#[derive(Clone)]
pub struct Team {
    thread: Expr,
    /// The thread's number within its team. Whatever does not depend on it is the same throughout the team.
    pub member: Expr,
    /// Both are powers of two: the number of members, and the distance between their threads.
    pub size: i64,
    stride: i64,
    /// How many neighbouring terms a member takes at once.
    pub lanes: i64,
    /// With no more turns than this, there is no loop. Later passes over a row then find its values in registers.
    pub unrolled_turns: i64,
}

impl Team {
    /// Divides a block's threads into teams. Returns this thread's, and its number within the block.
    pub fn form(b: &mut Builder, threads: i64, size: i64, stride: i64) -> (Self, Expr) {
        let thread = b.threads(threads);
        let member = b.index_value(&thread.floor_div(stride).modulo(size));
        let (member, number) =
            (b.as_index(member, 0, size - 1), thread.floor_div(size * stride) * stride + thread.modulo(stride));
        (Self { thread, member, size, stride, lanes: 1, unrolled_turns: 1 }, number)
    }

    /// Deals the numbers from `start`, `count` of them but none from `end` on, to the members in turn.
    /// `body` gets each with its turn, and builds within bounds even where it will not run.
    pub fn deal(
        &self,
        b: &mut Builder,
        (start, count, end): (&Expr, i64, i64),
        initial: &[Value],
        mut body: impl FnMut(&mut Builder, Expr, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let turns = ceil_div(count, self.size);
        if turns > 1 && self.unrolled_turns == 1 {
            let available = b.index_min(&(Expr::from(end) - start), count);
            let turns = (available - &self.member + (self.size - 1)).floor_div(self.size);
            return b.fold_opaque(&turns, initial, |b, turn, state| {
                let number = b.index_value(&(&turn * self.size + &self.member + start));
                let number = b.as_index(number, 0, end - 1);
                body(b, number, &turn, state)
            });
        }
        let mut take_turn = |b: &mut Builder, turn: Expr, state: Vec<Value>| {
            let dealt = &turn * self.size + &self.member;
            let number = &dealt + start;
            let (is_dealt, exists) = (b.is_within(&dealt, count), b.is_within(&number, end));
            let (runs, number) = (both(b, is_dealt, exists), b.index_min(&number, end - 1));
            b.speculative_branch(
                runs,
                |b, runs| if runs { body(b, number.clone(), &turn, &state) } else { state.clone() },
            )
        };
        let per_trip = self.unrolled_turns.min(MOST_TURNS_IN_A_TRIP);
        let trips = if turns <= self.unrolled_turns { 0 } else { count / (self.size * per_trip) };
        let state = b.fold(trips, initial, |b, trip, state| {
            (0..per_trip).fold(state.to_vec(), |state, turn| take_turn(b, &trip * per_trip + turn, state))
        });
        (trips * per_trip..turns).fold(state, |state, turn| take_turn(b, turn.into(), state))
    }

    /// Gives each member a run of consecutive numbers below `count`, so that the members' partial results are in order.
    /// There must be a number for each. `extend` gets each number, and how many its partial result has taken.
    pub fn deal_in_runs(
        &self,
        b: &mut Builder,
        count: i64,
        roundings: i64,
        empty: &[Value],
        merge: Merge,
        mut extend: impl FnMut(&mut Builder, Expr, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        // The first `longer` members have one more turn.
        let (turns, longer) = (count / self.size, count % self.size);
        let start = &self.member * turns + b.index_min(&self.member, longer);
        let per_trip = turns.min(self.unrolled_turns).min(MOST_TURNS_IN_A_TRIP);
        let trips = turns / per_trip;
        let partial = Blocks::of(trips, per_trip * roundings).fold(b, empty, merge, &mut |b, trip, taken, partial| {
            (0..per_trip).fold(partial.to_vec(), |partial, turn| {
                extend(b, &start + &trip[0] * per_trip + turn, &(taken + turn), &partial)
            })
        });
        let partial =
            (trips * per_trip..turns).fold(partial, |partial, turn| extend(b, &start + turn, &turn.into(), &partial));
        let (is_longer, last) = (b.is_within(&self.member, longer), b.index_min(&(start + turns), count - 1));
        b.speculative_branch(is_longer, |b, is_longer| {
            if is_longer { extend(b, last.clone(), &turns.into(), &partial) } else { partial.clone() }
        })
    }

    /// The partial result of the member `distance` away by xor, which is in the same warp; and whether that is the lower.
    pub fn exchange(&self, b: &mut Builder, partial: &[Value], distance: i64) -> (Vec<Value>, Value) {
        let other = partial.iter().map(|&value| b.warp_exchange(value, (distance * self.stride) as u32)).collect();
        (other, b.is_within(&(self.member.floor_div(distance).modulo(2) - 1), 1))
    }

    /// Merges the members' partial results, neighbours first, which keeps their order. All members end with the same bits.
    pub fn merge(&self, b: &mut Builder, combiner: Combiner, mut partial: Vec<Value>) -> Vec<Value> {
        let in_warp = (WARP / self.stride).clamp(1, self.size);
        for distance in (0..in_warp.ilog2()).map(|bit| 1 << bit) {
            let (other, other_is_lower) = self.exchange(b, &partial, distance);
            partial = if let Combiner::Plain(BinaryOp::Add, _) = combiner {
                combiner.merge(b, &partial, &other)
            } else {
                let [lower, upper] =
                    [(&other, &partial), (&partial, &other)].map(|(x, y)| b.select_all(other_is_lower, x, y));
                combiner.merge(b, &lower, &upper)
            };
        }
        if in_warp == self.size { partial } else { self.merge_warps(b, combiner, &partial, in_warp) }
    }

    fn merge_warps(&self, b: &mut Builder, combiner: Combiner, partial: &[Value], in_warp: i64) -> Vec<Value> {
        let (warps, types) = (self.size / in_warp, Vec::from_iter(partial.iter().map(|&value| b.type_of(value))));
        let offset = |warp: &Expr, lanes: u32| {
            let first = self.thread.floor_div(self.size * self.stride) * warps;
            ((first + warp) * self.stride + self.thread.modulo(self.stride)) * i64::from(lanes) + Expr::lane(lanes)
        };
        if b.retire_locals() {
            b.barrier();
        }
        let slots = (self.thread.high() + 1) / in_warp;
        let allocate =
            |&Type { prim, lanes }| b.local(if prim == Prim::I1 { Prim::I8 } else { prim }, slots * i64::from(lanes));
        let buffers = Vec::from_iter(types.iter().map(allocate));
        let speaks_for_warp = b.is_within(&self.member.modulo(in_warp), 1);
        b.when(speaks_for_warp, |b| {
            for (&buffer, &value) in buffers.iter().zip(partial) {
                let stored = b.cast(Cast::Unsigned, value, b.describe(buffer).prim);
                b.store(buffer, &offset(&self.member.floor_div(in_warp), b.lanes(value)), stored);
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

impl SharedReducer for Team {
    /// `None` also if some member would have no first term for a custom combiner.
    fn reduce<'a>(
        &self,
        e: &mut Elements<'a>,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        index: &[Expr],
    ) -> Option<Vec<Value>> {
        let (terms, combiner) = (reduction.extents.iter().product::<i64>(), reduction.combiner);
        // Every member must get here, and want the same result.
        if terms < WARP || b.depth() > 0 || b.may_depend(index, &self.member) {
            return None;
        }
        let own_lanes = lanes_of(index);
        let suits = |&lanes: &i64| terms % lanes == 0 && (combiner.is_plain() || terms / lanes >= self.size);
        let lanes = [if own_lanes == 1 { self.lanes } else { 1 }, 1].into_iter().find(suits)?;
        let (width, vectors) = (lanes as u32, terms / lanes);
        let empty = e.empty_partial(b, reduction, own_lanes * width);
        let merge = |b: &mut Builder, x: &[Value], y: &[Value]| combiner.merge_vectors(b, x, y, width);
        let mut extend = |b: &mut Builder, vector: Expr, taken: &Expr, partial: &[Value]| {
            let at = delinearize(&(vector * lanes + Expr::lane(width)), reduction.extents);
            e.extend_partial(b, reduction, &at, partial, (taken, width))
        };
        let partial = if combiner.is_plain() {
            let blocks = Blocks::of(ceil_div(vectors, self.size), combiner.roundings());
            blocks.fold_blocks(b, &empty, &merge, |b, first_turn| {
                let share = (&(first_turn * self.size), vectors.min(blocks.length * self.size), vectors);
                self.deal(b, share, &empty, extend)
            })
        } else {
            self.deal_in_runs(b, vectors, combiner.roundings(), &empty, &merge, &mut extend)
        };
        let partial = combiner.merge_lanes(b, &partial, width);
        Some(self.merge(b, combiner, partial))
    }
}

/// A constant if the ranges of indices decide both.
fn both(b: &mut Builder, first: Value, second: Value) -> Value {
    if b.as_constant(first) == Some(1) { second } else { b.and(first, second) }
}
