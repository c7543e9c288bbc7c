//! Moves a loop's collectives into a neighbouring trip, where there is work that they can overlap.
//!
//! The body is cut into a head and a tail, such that the next trip's head needs nothing of this trip's tail. The loop
//! then runs the tail of one trip beside the head of the next, with the first head before it and the last tail after.
//! A reduction and what follows from it form the tail; an all-gather and what leads to it form the head.

use crate::hlo::*;
use crate::passes::rewrite::rewrite_module;
use crate::passes::{flatten_tuples::flatten_tuples, simplify::simplify};
use std::sync::Arc;

/// Takes the collectives of that kind, or `only_marked` those with the frontend attribute `is_pipelineable`.
pub fn pipeline_loops(module: &mut Module, kind: CollectiveKind, only_marked: bool) {
    let is_chosen = |inst: &Inst| {
        let is_marked = inst.origin.frontend_attributes.get("is_pipelineable").is_some_and(|value| value != "false");
        matches!(&inst.op, Op::Collective(spec) if spec.kind == kind) && (is_marked || !only_marked)
    };
    let (effects, mut is_changed) = (Effects::of(module), false);
    rewrite_module(module, |b, inst, operands| {
        let Op::While { condition, body, .. } = inst.op else { return None };
        let chosen: Vec<InstId> = b.module[body].iter().filter(|(_, inst)| is_chosen(inst)).map(|(id, _)| id).collect();
        if chosen.is_empty() || effects.has(&Op::Call(condition)) {
            return None;
        }
        let (condition, body, initial) = (b.module[condition].clone(), b.module[body].clone(), b.elements(operands[0]));
        trip_count(&condition, &body, |position| splat_value(b, initial[position])).filter(|&trips| trips > 1)?;
        let looped = Loop::new(&condition, &body, &effects);
        let is_early = kind == CollectiveKind::AllGather;
        let in_head = if is_early { looped.head_before(&chosen) } else { looped.head_without(&chosen) }?;
        is_changed = true;
        Some(looped.rotate(b, &in_head, &initial, is_early))
    });
    if is_changed {
        // Each copy of an inner loop or branch gets callees of its own, and the counters start from constants again.
        flatten_tuples(module);
        simplify(module);
    }
}

struct Loop<'a> {
    condition: &'a Computation,
    body: &'a Computation,
    effects: &'a Effects,
    /// The instructions that read each position of the state.
    readers: Vec<Vec<InstId>>,
    /// What has the same value on every trip, and is made again wherever it is needed.
    is_fixed: Vec<bool>,
}

/// Which instructions, and which positions of the state, belong to the head. It reads only its own positions.
struct Head {
    insts: Vec<bool>,
    positions: Vec<bool>,
}

impl<'a> Loop<'a> {
    fn new(condition: &'a Computation, body: &'a Computation, effects: &'a Effects) -> Self {
        let invariant = invariant_state(body);
        let mut looped =
            Self { condition, body, effects, readers: vec![Vec::new(); invariant.len()], is_fixed: Vec::new() };
        looped.is_fixed = looped.depends_only_on(&invariant);
        body.ids()
            .for_each(|id| state_position(body, id).into_iter().for_each(|position| looped.readers[position].push(id)));
        looped
    }

    /// Which instructions are plain work on constants and on those positions of the state.
    fn depends_only_on(&self, positions: &[bool]) -> Vec<bool> {
        let mut found: Vec<bool> = Vec::with_capacity(self.body.insts.len());
        for (id, inst) in self.body.iter() {
            let is_plain = !self.effects.has(&inst.op)
                && !is_heavy(&inst.op)
                && !matches!(inst.op, Op::Parameter(_) | Op::Collective(_));
            found.push(match state_position(self.body, id) {
                Some(position) => positions[position],
                None => is_plain && inst.operands.iter().all(|operand| found[operand.index()]),
            });
        }
        found
    }

    fn tested_positions(&self) -> impl Iterator<Item = usize> {
        self.condition.ids().filter_map(|id| state_position(self.condition, id))
    }

    /// The counters, and those of the gathers whose operands follow from counters and invariants alone.
    fn head_before(&self, gathers: &[InstId]) -> Option<Head> {
        let (body, invariant) = (self.body, invariant_state(self.body));
        let is_scalar = |position: usize| body.array(body.outputs()[position]).element_count() == 1;
        let mut positions: Vec<bool> =
            (0..invariant.len()).map(|position| invariant[position] || is_scalar(position)).collect();
        let is_early = loop {
            let is_early = self.depends_only_on(&positions);
            let kept: Vec<bool> =
                positions.iter().zip(body.outputs()).map(|(&kept, next)| kept && is_early[next.index()]).collect();
            if std::mem::replace(&mut positions, kept) == positions {
                break is_early;
            }
        };
        let mut pending: Vec<InstId> = gathers.to_vec();
        pending.retain(|&id| body[id].operands.iter().all(|operand| is_early[operand.index()]));
        if pending.is_empty() || !self.tested_positions().all(|position| positions[position]) {
            return None;
        }
        for position in (0..positions.len()).filter(|&position| positions[position]) {
            pending.extend(self.readers[position].iter().chain([&body.outputs()[position]]));
        }
        let mut insts = vec![false; body.insts.len()];
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut insts[id.index()], true) {
                pending.extend(&body[id].operands);
            }
        }
        Some(Head { insts, positions })
    }

    /// All but those of the reductions that only feed light work on state that nothing else reads, and that work.
    fn head_without(&self, reductions: &[InstId]) -> Option<Head> {
        let (body, users) = (self.body, self.body.users());
        let mut head = Head { insts: vec![true; body.insts.len()], positions: vec![true; self.readers.len()] };
        for &reduction in reductions {
            let (mut tail, mut positions, mut pending) = (vec![false; body.insts.len()], Vec::new(), vec![reduction]);
            let mut can_wait = true;
            while let Some(id) = pending.pop().filter(|_| can_wait) {
                if id == body.root || std::mem::replace(&mut tail[id.index()], true) {
                    continue;
                }
                can_wait = !self.effects.has(&body[id].op) && !is_heavy(&body[id].op);
                pending.extend(&users[id.index()]);
                for position in (0..self.readers.len()).filter(|&position| body.outputs()[position] == id) {
                    positions.push(position);
                    pending.extend(&self.readers[position]);
                }
            }
            let feeds_itself = body[reduction].operands.iter().any(|operand| tail[operand.index()]);
            if can_wait && !feeds_itself && !self.tested_positions().any(|position| positions.contains(&position)) {
                head.insts.iter_mut().zip(tail).for_each(|(in_head, in_tail)| *in_head &= !in_tail);
                positions.into_iter().for_each(|position| head.positions[position] = false);
            }
        }
        head.insts.contains(&false).then_some(head)
    }

    fn rotate(&self, b: &mut Builder, head: &Head, initial: &[InstId], head_goes_first: bool) -> InstId {
        let body = self.body;
        let tail_insts = body.iter().filter(|&(id, _)| !head.insts[id.index()] && id != body.root);
        let tail_outputs = body.outputs().iter().zip(&head.positions).filter(|&(_, &in_head)| !in_head);
        let mut carried: Vec<InstId> = tail_insts
            .flat_map(|(_, inst)| &inst.operands)
            .chain(tail_outputs.map(|(next, _)| next))
            .copied()
            .collect();
        carried.retain(|&id| head.insts[id.index()] && !self.is_fixed[id.index()] && id != body.parameters[0]);
        carried.sort_unstable();
        carried.dedup();

        // Both halves update `state`. The head gives the arrays that the tail of its trip takes.
        let run_head = |b: &mut Builder, state: &mut [InstId]| -> Vec<InstId> {
            let values = self.copy_half(b, head, true, state, vec![None; body.insts.len()]);
            carried.iter().flat_map(|id| b.leaves(values[id.index()].expect("a value of the head"))).collect()
        };
        let run_tail = |b: &mut Builder, state: &mut [InstId], arrays: &[InstId]| {
            let (mut values, mut arrays) = (vec![None; body.insts.len()], arrays.iter().copied());
            carried.iter().for_each(|&id| values[id.index()] = Some(b.nest(&body[id].shape, &mut arrays)));
            self.copy_half(b, head, false, state, values);
        };
        let (origin, width, mut state) = (Arc::clone(&b.origin), initial.len(), initial.to_vec());
        let first = run_head(b, &mut state);
        b.origin = origin;
        let last = b.while_loop(
            &[state, first].concat(),
            |b, all| {
                let state = b.tuple(&all[..width]);
                b.inline(self.condition, &[state])
            },
            |b, all| {
                let mut state = all[..width].to_vec();
                let early = head_goes_first.then(|| run_head(b, &mut state));
                run_tail(b, &mut state, &all[width..]);
                let next = early.unwrap_or_else(|| run_head(b, &mut state));
                [state, next].concat()
            },
        );
        let mut state = last[..width].to_vec();
        run_tail(b, &mut state, &last[width..]);
        b.tuple(&state)
    }

    /// Copies the head or the tail, given the `values` that it takes from the other, and advances its part of `state`.
    fn copy_half(
        &self,
        b: &mut Builder,
        head: &Head,
        is_head: bool,
        state: &mut [InstId],
        mut values: Vec<Option<InstId>>,
    ) -> Vec<Option<InstId>> {
        let body = self.body;
        for (id, inst) in body.iter().filter(|&(id, _)| id != body.root && id != body.parameters[0]) {
            if head.insts[id.index()] != is_head && !self.is_fixed[id.index()] {
                continue;
            }
            b.origin = Arc::clone(&inst.origin);
            values[id.index()] = Some(match state_position(body, id) {
                Some(position) => state[position],
                None => {
                    let operands: Vec<InstId> =
                        inst.operands.iter().map(|id| values[id.index()].expect("a value of this half")).collect();
                    b.push(inst.op.clone(), &operands, inst.shape.clone())
                }
            });
        }
        for (position, next) in
            body.outputs().iter().enumerate().filter(|&(position, _)| head.positions[position] == is_head)
        {
            state[position] = values[next.index()].expect("a value of this half");
        }
        values
    }
}

fn is_heavy(op: &Op) -> bool {
    matches!(op, Op::Dot(_) | Op::Convolution(_) | Op::While { .. } | Op::Conditional(_) | Op::CustomCall(_))
}
