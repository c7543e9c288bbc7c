//! Keeps an attention's scores out of memory, by making a fusion of each [`Sweep`] over them.
//!
//! Attention alone is one sweep. Its gradient takes more, each of which computes the scores again from the queries, the
//! keys and the softmax's statistics. Either every reader of the scores becomes part of a sweep, or none does.

use super::scores::Scores;
use super::sources::{MOST_STEPS, is_generated, is_scaled_or_cleared, sources};
use super::suitability::{are_worth_fusing, has_kernel, suits_first_dot};
use crate::array::Shape;
use crate::hlo::{
    Band, BinaryOp, Builder, Computation, Dot, FusionKind, InstId, Module, Op, OpClass, Sweep, keeps_elements,
};
use crate::machine::{Machine, Sweeps};
use crate::passes::rewrite::{rewrite_computation, unfused_computations};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Bounds the search for the inputs that must move to an earlier place.
const MOST_MOVED: usize = 100;

pub fn fuse_attention(module: &mut Module, machine: &Machine) {
    for id in unfused_computations(module) {
        let (computation, users) = (&module[id], &module[id].users());
        let suits_first = |id| Dot::of(computation, id).is_some_and(|dot| suits_first_dot(&dot.contraction, machine));
        let mut plans = Vec::new();
        for scores in &Scores::all_in(module, computation, users, suits_first) {
            let statistics = scores.statistics(computation, users);
            plans.extend(
                Planner { module, computation, users, machine, scores, statistics }.plans().unwrap_or_default(),
            );
        }
        if plans.is_empty() {
            continue;
        }
        let outputs = plans.iter().flat_map(|plan| plan.outputs.iter().map(move |&output| (output, plan)));
        let old = computation.clone();
        let mut rebuilder = Rebuilder { old: &old, plans: outputs.collect(), values: vec![None; old.insts.len()] };
        let mut ids = old.ids();
        rewrite_computation(module, id, |b, _, _| ids.next().map(|id| rebuilder.value(b, id)));
    }
}

/// The fusion of one sweep.
struct Plan {
    outputs: Vec<InstId>,
    body: BTreeSet<InstId>,
    inputs: Vec<InstId>,
    needed_keys: Band,
}

/// Divides the totals of one attention among sweeps.
struct Planner<'p> {
    module: &'p Module,
    computation: &'p Computation,
    users: &'p [Vec<InstId>],
    machine: &'p Machine,
    scores: &'p Scores,
    statistics: BTreeSet<InstId>,
}

impl<'p> Planner<'p> {
    fn plans(&self) -> Option<Vec<Plan>> {
        let (mut left, mut sweeps) = (self.scores.totals.clone(), Vec::new());
        // From the last, so that a softmax's dot comes before its statistics, which it finds too.
        while let Some(leader) = left.pop_last() {
            let (mut totals, mut sweep) = (vec![leader], self.sweep(&[leader])?);
            let companions = match &sweep.softmax {
                Some(softmax) => {
                    let statistics = [softmax.largest.id, softmax.sum.id];
                    if !self.has_outside_readers(&sweep) {
                        left.retain(|id| !statistics.contains(id));
                    }
                    statistics.into()
                }
                None => Vec::from_iter(left.iter().copied().filter(|&id| self.is_dot(id) && self.is_dot(leader))),
            };
            for companion in companions {
                let is_alike = |other: Sweep| other.softmax.is_none() || sweep.softmax.is_some();
                if left.contains(&companion)
                    && self.sweep(&[companion]).is_some_and(is_alike)
                    && let Some(joint) = self.sweep(&[&totals[..], &[companion]].concat())
                    && self.may_join(&joint)
                {
                    left.remove(&companion);
                    totals.push(companion);
                    sweep = joint;
                }
            }
            sweeps.push(sweep);
        }
        let needs_exact_bits = sweeps.len() > 1 && self.scores.needs_exact_bits(self.computation);
        (are_worth_fusing(&sweeps, self.machine) && !needs_exact_bits).then_some(())?;
        let plan = |sweep: &Sweep| {
            let (body, inputs) = self.body(sweep);
            let outputs = sweep.totals.iter().map(|total| total.output).collect();
            Plan { outputs, body, inputs, needed_keys: sweep.needed_keys() }
        };
        Some(sweeps.iter().map(plan).collect())
    }

    fn is_dot(&self, id: InstId) -> bool {
        matches!(self.computation[id].op, Op::Dot(_))
    }

    /// The sweep for these totals, if a kernel can make it.
    fn sweep(&self, totals: &[InstId]) -> Option<Sweep<'p>> {
        let outputs = Vec::from_iter(totals.iter().map(|&total| self.with_epilogue(total)));
        let sweep = Sweep::of(self.module, self.computation, &outputs, &|id| self.scores.members.contains(&id))?;
        has_kernel(&sweep, self.machine).then_some(sweep)
    }

    /// A total, and if it is a dot, the work on its result that costs nothing as that is stored.
    fn with_epilogue(&self, total: InstId) -> Vec<InstId> {
        let computation = self.computation;
        let next = |&id: &InstId| {
            let &[user] = &self.users[id.index()][..] else { return None };
            let is_at_hand = |&operand: &InstId| operand == id || is_generated(computation, operand, MOST_STEPS);
            let is_free = keeps_elements(computation, user)
                && !matches!(computation[user].op, Op::Broadcast { .. })
                && computation[user].operands.iter().all(is_at_hand);
            (is_free && self.is_dot(total) && id != computation.root).then_some(user)
        };
        let mut chain = Vec::from_iter(std::iter::successors(Some(total), next).take(MOST_STEPS as usize));
        // A reshape needs no kernel, and tensor cores' tiles are loaded as quickly through a transpose.
        let is_left = |id: &mut InstId| computation[*id].op == Op::Reshape || self.is_view_for_dot(*id);
        while chain.pop_if(is_left).is_some() {}
        chain
    }

    fn is_view_for_dot(&self, id: InstId) -> bool {
        self.machine.skeletons.sweeps == Sweeps::OnTensorCores
            && self.computation[id].op.class() == OpClass::View
            && self.users[id.index()].iter().any(|&user| self.is_dot(user) || self.is_view_for_dot(user))
    }

    /// The instructions in a sweep's fusion, and its inputs.
    fn body(&self, sweep: &Sweep) -> (BTreeSet<InstId>, Vec<InstId>) {
        let online = sweep.softmax.iter().flat_map(|softmax| [&softmax.largest, &softmax.sum]);
        let own = BTreeSet::from_iter(sweep.totals.iter().chain(online).flat_map(|total| self.with_epilogue(total.id)));
        let is_inside = |id: &InstId| {
            own.contains(id)
                || self.scores.members.contains(id)
                || self.statistics.contains(id) && !self.scores.totals.contains(id)
        };
        let (mut pending, mut body, mut outside) = (Vec::from_iter(own.iter().copied()), BTreeSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            if !is_inside(&id) {
                outside.push(id);
            } else if body.insert(id) {
                pending.extend(&self.computation[id].operands);
            }
        }
        // The CPU's kernel packs its operands anyway, where a GPU's copies them as they are.
        let packs = self.machine.skeletons.sweeps == Sweeps::Softmax;
        let (remade, inputs) =
            sources(self.computation, outside, |id| packs && is_scaled_or_cleared(self.computation, id));
        body.extend(remade);
        (body, inputs)
    }

    /// Whether anything but a softmax's own sweep needs its statistics.
    fn has_outside_readers(&self, sweep: &Sweep) -> bool {
        let (body, leader) = (self.body(sweep).0, sweep.totals[0].id);
        let mut pending = Vec::from_iter(sweep.softmax.iter().map(|softmax| softmax.largest.id));
        let mut seen = BTreeSet::from([leader]);
        while let Some(id) = pending.pop() {
            if !body.contains(&id) || id == self.computation.root && id != leader {
                return true;
            }
            if seen.insert(id) {
                pending.extend(&self.users[id.index()]);
            }
        }
        false
    }

    /// Whether a sweep's outputs can all be made where the first is. Any of its inputs that come later must move there.
    fn may_join(&self, sweep: &Sweep) -> bool {
        let first = sweep.totals.iter().map(|total| total.output).min().expect("an output");
        let (mut pending, mut seen) = (self.body(sweep).1, BTreeSet::new());
        while let Some(id) = pending.pop() {
            if id >= first && seen.insert(id) {
                if !self.may_move(id) || seen.len() > MOST_MOVED {
                    return false;
                }
                pending.extend(&self.computation[id].operands);
            }
        }
        true
    }

    /// Whether a value has no side effect, and is no output of a fusion with others, which would need their inputs too.
    fn may_move(&self, id: InstId) -> bool {
        let computation = self.computation;
        if self.scores.totals.contains(&id) {
            let is_lone_sum = |sweep: Sweep| sweep.softmax.is_none() && sweep.totals[0].op == BinaryOp::Add;
            return !self.is_dot(id) && self.sweep(&[id]).is_some_and(is_lone_sum);
        }
        let earlier = |&id: &InstId| {
            let mut operands = computation[id].operands.iter().copied();
            operands.find(|&it| keeps_elements(computation, id) && !is_generated(computation, it, MOST_STEPS))
        };
        let dot = std::iter::successors(earlier(&id), earlier).take(MOST_STEPS as usize).find(|&it| self.is_dot(it));
        let is_cheap = matches!(computation[id].op.class(), OpClass::Plumbing | OpClass::Elementwise | OpClass::View);
        self.scores.members.contains(&id)
            || self.statistics.contains(&id)
            || matches!(computation[id].op, Op::Iota { .. } | Op::Size(_))
            || is_cheap && dot.is_none_or(|dot| self.with_epilogue(dot).last() != Some(&id))
    }
}

/// Copies a computation, with fusions in place of their outputs.
struct Rebuilder<'r> {
    old: &'r Computation,
    plans: FxHashMap<InstId, &'r Plan>,
    values: Vec<Option<InstId>>,
}

impl Rebuilder<'_> {
    /// The new value of an instruction, which is built now if it has not been.
    fn value(&mut self, b: &mut Builder, id: InstId) -> InstId {
        if let Some(value) = self.values[id.index()] {
            return value;
        }
        let (inst, plan) = (&self.old[id], self.plans.get(&id).copied());
        let operands = plan.map_or(&inst.operands, |plan| &plan.inputs);
        let operands = Vec::from_iter(operands.iter().map(|&operand| self.value(b, operand)));
        let Some(plan) = plan else {
            b.origin = Arc::clone(&inst.origin);
            return *self.values[id.index()].insert(b.push(inst.op.clone(), &operands, inst.shape.clone()));
        };
        let fusion = outline(b, self.old, plan, &operands);
        let results = if plan.outputs.len() > 1 { b.elements(fusion) } else { vec![fusion] };
        for (output, result) in plan.outputs.iter().zip(results) {
            self.values[output.index()] = Some(result);
        }
        self.value(b, id)
    }
}

fn outline(b: &mut Builder, old: &Computation, plan: &Plan, operands: &[InstId]) -> InstId {
    let leader = plan.body.iter().rfind(|id| matches!(old[**id].op, Op::Dot(_) | Op::Reduce { .. })).expect("a total");
    b.origin = Arc::clone(&old[*leader].origin);
    let shapes: Vec<Shape> = plan.inputs.iter().map(|&id| old[id].shape.clone()).collect();
    let fused = b.computation("attention", &shapes, |b, parameters| {
        let mut copies: FxHashMap<InstId, InstId> = plan.inputs.iter().copied().zip(parameters.to_vec()).collect();
        for &id in &plan.body {
            let operands: Vec<InstId> = old[id].operands.iter().map(|operand| copies[operand]).collect();
            b.origin = Arc::clone(&old[id].origin);
            copies.insert(id, b.push(old[id].op.clone(), &operands, old[id].shape.clone()));
        }
        match Vec::from_iter(plan.outputs.iter().map(|output| copies[output]))[..] {
            [output] => output,
            ref outputs => b.tuple(outputs),
        }
    });
    let shape = b.module[fused].result_shape().clone();
    b.push(Op::fusion(FusionKind::Attention(plan.needed_keys.clone()), fused), operands, shape)
}
