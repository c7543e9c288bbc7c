//! The merge path search, which lets each thread start in the middle of a merge of two sorted runs.
//!
//! After `count` elements have been merged, some `i` have come from the left run and `count - i` from the right. A
//! binary search finds `i` without merging them.

use crate::index::Expr;
use crate::kernel::{Binary, BufferId, Builder, Cast, Predicate, Prim, Value};
use crate::lower::skeleton::{MergeInput, Sort};

/// In a shorter row than this, positions are 32-bit: a sum of up to eight stays below 2^31.
const LONGEST_32_BIT_ROW: i64 = 1 << 28;

/// A position in each of the two runs, counted from the start of the row.
#[derive(Clone, Copy)]
struct Positions {
    left: Value,
    right: Value,
}

impl Positions {
    /// As the values that a loop carries.
    fn to_state(self) -> Vec<Value> {
        vec![self.left, self.right]
    }

    fn from_state(state: &[Value]) -> Self {
        let &[left, right] = state else { unreachable!("a position in each run") };
        Self { left, right }
    }

    fn select(b: &mut Builder, condition: Value, on_true: Self, on_false: Self) -> Self {
        Self::from_state(&b.select_all(condition, &on_true.to_state(), &on_false.to_state()))
    }
}

/// The part of each run that is still to be merged.
#[derive(Clone, Copy)]
struct Ranges {
    heads: Positions,
    /// One past the last.
    ends: Positions,
}

impl Ranges {
    fn to_state(self) -> Vec<Value> {
        [self.heads.to_state(), self.ends.to_state()].concat()
    }

    fn from_state(state: &[Value]) -> Self {
        let (heads, ends) = state.split_at(state.len() / 2);
        Self { heads: Positions::from_state(heads), ends: Positions::from_state(ends) }
    }
}

/// One pass over a row, which merges each pair of neighbouring runs.
pub struct MergePass<'a> {
    pub sort: &'a Sort<'a>,
    /// A buffer for each array.
    pub inputs: &'a [BufferId],
    /// Where a position of the row lies in those buffers.
    pub offset: &'a dyn Fn(&Expr) -> Expr,
    /// Of every run but the row's last, which may be shorter.
    pub log2_run_length: Expr,
}

impl MergePass<'_> {
    /// Hands `store` the elements that belong at `count` positions from `start`, which lie in one pair of runs or past the
    /// row's end. With an inconsistent comparator, a search is only good for one.
    pub fn merge(&self, b: &mut Builder, start: &Expr, count: i64, store: impl Fn(&mut Builder, &Expr, &[Value])) {
        let ranges @ Ranges { heads, ends } = self.seek(b, start);
        if count == 1 {
            let (_, element) = self.next_element(b, ranges);
            return store(b, start, &element);
        }
        let end = b.index_min(&(start + count), self.sort.length);
        b.fold_range(start, &end, &heads.to_state(), |b, position, state| {
            let heads = Positions::from_state(state);
            let (takes_right, element) = self.next_element(b, Ranges { heads, ends });
            store(b, &position, &element);
            let right_step = b.cast(Cast::Unsigned, takes_right, b.prim(heads.left));
            let left_step = b.xor(right_step, 1);
            Positions { left: b.add(heads.left, left_step), right: b.add(heads.right, right_step) }.to_state()
        });
    }

    /// The state of the merge when its next element is the one that belongs at `position`.
    fn seek(&self, b: &mut Builder, position: &Expr) -> Ranges {
        let (position, run_length) = (self.integer(b, position), self.run_length(b));
        let pair_length = b.add(run_length, run_length);
        let mask = b.sub(pair_length, 1);
        let merged_count = b.and(position, mask);
        let start = b.sub(position, merged_count);
        let mut end_after = |length| {
            let end = b.add(start, length);
            b.binary(Binary::Min, end, self.sort.length)
        };
        let ends = Positions { left: end_after(run_length), right: end_after(pair_length) };
        let runs = Ranges { heads: Positions { left: start, right: ends.left }, ends };
        if self.sort.is_consistent() {
            Ranges { heads: self.heads_after(b, runs, merged_count), ends }
        } else {
            self.isolate(b, runs, merged_count)
        }
    }

    /// Whether the next element is the right run's, and that element.
    fn next_element(&self, b: &mut Builder, Ranges { heads, ends }: Ranges) -> (Value, Vec<Value>) {
        let (left, right) = (self.load(b, heads.left), self.load(b, heads.right));
        let left = MergeInput { head: heads.left, end: ends.left, element: &left };
        let right = MergeInput { head: heads.right, end: ends.right, element: &right };
        self.sort.take_next(b, left, right)
    }

    /// An index as a value of the type in which positions are computed.
    fn integer(&self, b: &mut Builder, index: &Expr) -> Value {
        let value = b.index_value(index);
        b.cast(Cast::Signed, value, if self.sort.length < LONGEST_32_BIT_ROW { Prim::I32 } else { Prim::I64 })
    }

    fn run_length(&self, b: &mut Builder) -> Value {
        let (one, log2) = (self.integer(b, &1.into()), self.integer(b, &self.log2_run_length));
        b.shl(one, log2)
    }

    /// The element at `position`, which is clamped to be in the row.
    fn load(&self, b: &mut Builder, position: Value) -> Vec<Value> {
        let position = b.binary(Binary::UMin, position, self.sort.length - 1);
        let position = b.as_index(position, 0, self.sort.length - 1);
        self.sort.load(b, self.inputs, &(self.offset)(&position))
    }

    /// The heads once `count` more elements have been merged: a binary search for the left one.
    fn heads_after(&self, b: &mut Builder, Ranges { heads, ends }: Ranges, count: Value) -> Positions {
        let if_all_left = b.add(heads.left, count);
        // The new heads add up to this, wherever they are.
        let diagonal = b.add(if_all_left, heads.right);
        let if_right_exhausted = b.sub(diagonal, ends.right);
        let low = b.binary(Binary::Max, if_right_exhausted, heads.left);
        let high = b.binary(Binary::Min, if_all_left, ends.left);
        let left = b.fold(&self.log2_run_length + 1, &[low, high], |b, _, bounds| {
            let &[low, high] = bounds else { unreachable!("two bounds") };
            let sum = b.add(low, high);
            let middle = b.lshr(sum, 1);
            let past_middle = b.add(middle, 1);
            let opposite = b.sub(diagonal, past_middle);
            let (left, right) = (self.load(b, middle), self.load(b, opposite));
            let right_is_less = self.sort.is_less(b, &right, &left);
            let has_converged = b.compare(Predicate::Eq, low, high);
            let keeps_low = b.or(right_is_less, has_converged);
            vec![b.select(keeps_low, low, past_middle), b.select(keeps_low, middle, high)]
        })[0];
        Positions { left, right: b.sub(diagonal, left) }
    }

    /// Ranges that hold only the element with `merged_count` others before it, for an inconsistent comparator.
    ///
    /// With NaNs, independent searches could disagree, and so lose or repeat elements. This one halves the merge
    /// recursively. All threads in the same part compute the same split, so the result is always a permutation.
    fn isolate(&self, b: &mut Builder, runs: Ranges, merged_count: Value) -> Ranges {
        let last = b.fold(&self.log2_run_length + 1, &runs.to_state(), |b, level, state| {
            let ranges @ Ranges { heads, ends } = Ranges::from_state(state);
            let (run_length, level) = (self.run_length(b), self.integer(b, &level));
            let half = b.lshr(run_length, level);
            let (left_length, right_length) = (b.sub(ends.left, heads.left), b.sub(ends.right, heads.right));
            let length = b.add(left_length, right_length);
            let first_half_length = b.binary(Binary::Min, half, length);
            let split = self.heads_after(b, ranges, first_half_length);
            let bit = b.and(merged_count, half);
            let is_in_first_half = b.compare(Predicate::Eq, bit, 0);
            let heads = Positions::select(b, is_in_first_half, heads, split);
            Ranges { heads, ends: Positions::select(b, is_in_first_half, split, ends) }.to_state()
        });
        Ranges::from_state(&last)
    }
}
