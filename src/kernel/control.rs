//! Loops, branches and parallel instances.

use super::*;
use crate::index::Expr;

#[derive(Clone, Copy, PartialEq)]
enum BranchKind {
    Plain,
    Speculative,
    Rare,
}

impl Builder {
    /// Runs the kernel as `count` independent tasks or blocks; returns which one this is.
    pub fn tasks(&mut self, count: i64) -> Expr {
        self.kernel.tasks = count as u64;
        self.coordinate(Coordinate::Task, count)
    }

    /// Gives each GPU block `count` threads; returns which one this is.
    pub fn threads(&mut self, count: i64) -> Expr {
        self.kernel.threads = count as u32;
        self.coordinate(Coordinate::Thread, count)
    }

    pub(super) fn coordinate(&mut self, coordinate: Coordinate, count: i64) -> Expr {
        let value = self.shared(Node::Coordinate(coordinate), Type { prim: Prim::I64, lanes: 1 }, 0);
        self.as_index(value, 0, count - 1)
    }

    /// Ends the task or block here unless `condition` holds, which it must do for all of a block's threads or for none.
    pub fn stop_unless(&mut self, condition: Value) {
        debug_assert_eq!(self.depth(), 0);
        if self.as_constant(condition) != Some(1) {
            self.guards.push((condition, self.scopes[0].statements.len()));
        }
    }

    pub fn barrier(&mut self) {
        self.push(Statement::Barrier);
    }

    /// Threads a state through `body` for each index in `start..end`. The state keeps its types, lanes included.
    pub fn fold_range(
        &mut self,
        start: &Expr,
        end: &Expr,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let span = end - start;
        if span.high() <= 0 {
            return initial.to_vec();
        }
        if span.as_constant() == Some(1) {
            let next = body(self, start.clone(), initial);
            return self.with_lanes_of(&next, initial);
        }
        self.fold_in_loop(start, end, initial, body)
    }

    /// [`Self::fold`], as a loop even if it has one trip, so that whatever depends on the index is one level deeper.
    pub fn fold_opaque(
        &mut self,
        count: &Expr,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.fold_in_loop(&0.into(), count, initial, body)
    }

    fn fold_in_loop(
        &mut self,
        start: &Expr,
        end: &Expr,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (first, limit) = (self.index_value(start), self.index_value(end));
        self.open_scope(false);
        let counter = self.bind(&[first])[0];
        let carried = self.bind(initial);
        let index = self.as_index(counter, start.low(), (end.high() - 1).max(start.low() + 1));
        let next = body(self, index, &carried);
        let next = self.with_lanes_of(&next, initial);
        let body = self.close_scope(next);
        let results = self.bind(initial);
        // Bounds that move together, as a task's share does, are nearer each other than their ranges tell.
        let trips = (end - start).high().min(end.high() - start.high()).max(1) as u64;
        let initial = initial.to_vec();
        let looped = Loop {
            counter,
            start: first,
            end: limit,
            always_runs: (end - start).low() > 0,
            trips,
            initial,
            carried,
            body,
            goes_on: None,
            results: results.clone(),
        };
        self.push(Statement::Loop(Box::new(looped)));
        results
    }

    /// A loop from `start` up to `end` that stops early unless the condition that `body` may give holds.
    /// `trips` is an estimate.
    pub fn for_range_while(
        &mut self,
        [start, end]: [Value; 2],
        trips: u64,
        body: impl FnOnce(&mut Self, Value) -> Option<Value>,
    ) {
        self.open_scope(false);
        let counter = self.bind(&[start])[0];
        let goes_on = body(self, counter);
        let (body, [initial, carried, results]) = (self.close_scope(Vec::new()), Default::default());
        let looped = Loop { counter, start, end, always_runs: false, trips, initial, carried, body, goes_on, results };
        self.push(Statement::Loop(Box::new(looped)));
    }

    /// [`Self::fold_range`] from zero.
    pub fn fold(
        &mut self,
        count: impl Into<Expr>,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.fold_range(&0.into(), &count.into(), initial, body)
    }

    pub fn for_range(&mut self, start: &Expr, end: &Expr, body: impl FnOnce(&mut Self, Expr)) {
        self.fold_range(start, end, &[], |b, index, _| {
            body(b, index);
            Vec::new()
        });
    }

    pub fn repeat(&mut self, count: impl Into<Expr>, body: impl FnOnce(&mut Self, Expr)) {
        self.for_range(&0.into(), &count.into(), body);
    }

    /// Builds `arm(true)` for when the scalar `condition` holds and `arm(false)` for when it does not.
    pub fn branch(&mut self, condition: Value, arm: impl FnMut(&mut Self, bool) -> Vec<Value>) -> Vec<Value> {
        self.branch_of_kind(condition, BranchKind::Plain, arm)
    }

    /// A branch whose `condition` seldom holds, so that the other arm has the straight path and gives the cost.
    pub fn rare_branch(&mut self, condition: Value, arm: impl FnMut(&mut Self, bool) -> Vec<Value>) -> Vec<Value> {
        self.branch_of_kind(condition, BranchKind::Rare, arm)
    }

    /// A branch out of which values are hoisted as out of a loop, so they must be safe to compute either way.
    pub fn speculative_branch(
        &mut self,
        condition: Value,
        arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        self.branch_of_kind(condition, BranchKind::Speculative, arm)
    }

    /// `usual`, but what `rare` builds in the lanes of `mask`. That runs only if there are any, and may read only what
    /// `mask` and `usual` depend on. Like other values, the results are shared: equal arguments must mean an equal `rare`.
    pub fn patch_rare_lanes(
        &mut self,
        mask: Value,
        usual: &[Value],
        rare: impl Fn(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let key = (mask, usual.to_vec());
        if let Some(known) = self.patched.get(&key).filter(|known| known.iter().all(|&value| self.is_visible(value))) {
            return known.clone();
        }
        let patched = self.at_depth(self.outermost_depth(usual.iter().copied().chain([mask])), |b| {
            let has_any = b.any(mask);
            b.branch_of_kind(has_any, BranchKind::Rare, |b, holds| {
                if !holds {
                    return usual.to_vec();
                }
                let patches = rare(b);
                b.select_all(mask, &patches, usual)
            })
        });
        self.patched.insert(key, patched.clone());
        patched
    }

    fn branch_of_kind(
        &mut self,
        condition: Value,
        kind: BranchKind,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(bit) = self.as_constant(condition) {
            return arm(self, bit == 1);
        }
        debug_assert_eq!(self.lanes(condition), 1);
        let (is_floor, is_rare) = (kind != BranchKind::Speculative, kind == BranchKind::Rare);
        self.open_scope(is_floor);
        let on_true = arm(self, true);
        let first = self.scopes.pop().expect("the scope just opened");
        self.open_scope(is_floor);
        let on_false = arm(self, false);
        let on_false = self.with_lanes_of(&on_false, &on_true);
        let otherwise = self.close_scope(on_false);
        self.scopes.push(first);
        let on_true = self.with_lanes_of(&on_true, &otherwise.yields);
        let then = self.close_scope(on_true);
        let results = self.bind(&then.yields);
        self.push(Statement::If { condition, is_rare, then, otherwise, results: results.clone() });
        results
    }

    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        self.branch(condition, only_if_true(body));
    }

    /// See [`Self::rare_branch`].
    pub fn when_rare(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        self.rare_branch(condition, only_if_true(body));
    }

    /// See [`Self::speculative_branch`].
    pub fn when_speculative(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        self.speculative_branch(condition, only_if_true(body));
    }

    /// `F32` lanes, or zeros if a scalar condition fails. LLVM would make a `select` a masked load, which is slow on AMD's
    /// processors.
    pub fn zero_unless(&mut self, condition: Value, value: Value) -> Value {
        if self.as_constant(condition).is_some() {
            return self.select(condition, value, 0.0);
        }
        let (mask, bits) = (self.cast(Cast::Signed, condition, Prim::I32), self.cast(Cast::Bits, value, Prim::I32));
        let mask = self.unary(Unary::Opaque, mask);
        let kept = self.and(bits, mask);
        self.cast(Cast::Bits, kept, Prim::F32)
    }

    /// A `select` for each pair of values.
    pub fn select_all(&mut self, condition: Value, on_true: &[Value], on_false: &[Value]) -> Vec<Value> {
        on_true.iter().zip(on_false).map(|(&on_true, &on_false)| self.select(condition, on_true, on_false)).collect()
    }

    /// New values of the same types, which a loop or branch will set.
    fn bind(&mut self, like: &[Value]) -> Vec<Value> {
        like.iter().map(|&value| self.fresh(Node::Bound, self.type_of(value), self.depth())).collect()
    }

    fn with_lanes_of(&mut self, values: &[Value], others: &[Value]) -> Vec<Value> {
        debug_assert_eq!(values.len(), others.len());
        let widen = |(&value, &other)| self.splat(value, self.lanes(value).max(self.lanes(other)));
        values.iter().zip(others).map(widen).collect()
    }
}

fn only_if_true(body: impl FnOnce(&mut Builder)) -> impl FnMut(&mut Builder, bool) -> Vec<Value> {
    let mut body = Some(body);
    move |b, holds| {
        if let Some(body) = body.take_if(|_| holds) {
            body(b);
        }
        Vec::new()
    }
}
