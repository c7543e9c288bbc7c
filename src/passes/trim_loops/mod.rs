//! Trims flattened loops: invariant work moves out, invariant scalars move in, and unused state goes.

mod hoisting;

use super::rewrite::rewrite_computation;
use crate::hlo::indexing::pick;
use crate::hlo::*;
use std::sync::Arc;

pub fn trim_loops(module: &mut Module) {
    let mut effects = Effects::of(module);
    for id in module.post_order() {
        effects.catch_up(module);
        let mut used_results = used_elements(&module[id]).into_iter();
        rewrite_computation(module, id, |b, inst, operands| {
            let used = used_results.next().expect("an entry for each instruction");
            let Op::While { condition, body, .. } = inst.op else { return None };
            let (condition, body) = (b.module[condition].clone(), b.module[body].clone());
            let looped = Loop {
                invariant: invariant_state(&body),
                initial: b.elements(operands[0]),
                condition,
                body,
                effects: &effects,
            };
            Some(looped.rebuild(b, &used))
        });
    }
}

/// For each instruction, the elements that are taken from it.
fn used_elements(computation: &Computation) -> Vec<Vec<usize>> {
    let mut used = vec![Vec::new(); computation.insts.len()];
    for inst in &computation.insts {
        if let Op::GetTupleElement(position) = inst.op {
            used[inst.operands[0].index()].push(position);
        }
    }
    used
}

struct Loop<'a> {
    condition: Computation,
    body: Computation,
    initial: Vec<InstId>,
    invariant: Vec<bool>,
    effects: &'a Effects,
}

impl Loop<'_> {
    fn rebuild(&self, b: &mut Builder, used: &[usize]) -> InstId {
        let origin = Arc::clone(&b.origin);
        let kept = self.needed_state(used);
        let [from_condition, from_body] = [&self.condition, &self.body].map(|code| self.hoist(b, code));
        b.origin = origin;
        let outer: Vec<Inst> = self.initial.iter().map(|&id| b[id].clone()).collect();
        let splats: Vec<Option<Inst>> = self
            .initial
            .iter()
            .map(|&id| splat_value(b, id).map(|_| b[*b[id].operands.first().unwrap_or(&id)].clone()))
            .collect();

        // The old state, from the new one. What is not kept is never read.
        let restore = |b: &mut Builder, state: &[InstId]| {
            let element = |position: usize| match (&splats[position], kept.binary_search(&position)) {
                (Some(scalar), _) if self.invariant[position] => {
                    let scalar = b.push(scalar.op.clone(), &[], scalar.shape.clone());
                    b.broadcast(scalar, &outer[position].shape.array().dims, &[])
                }
                (_, Ok(new_position)) => state[new_position],
                (_, Err(_)) => b.full(outer[position].shape.array(), 0.0),
            };
            let elements: Vec<InstId> = (0..outer.len()).map(element).collect();
            b.tuple(&elements)
        };
        let hoisted = from_condition.iter().chain(&from_body).map(|&(_, value)| value);
        let state = [pick(&self.initial, &kept), hoisted.collect()].concat();
        let last = b.while_loop(
            &state,
            |b, state| {
                let old = restore(b, state);
                copy_in(b, &self.condition, old, &from_condition, &state[kept.len()..])[self.condition.root.index()]
            },
            |b, state| {
                let old = restore(b, state);
                let values = copy_in(b, &self.body, old, &from_body, &state[kept.len() + from_condition.len()..]);
                let next = |(&position, &same): (&usize, &InstId)| {
                    if self.invariant[position] { same } else { values[self.body.outputs()[position].index()] }
                };
                kept.iter().zip(state).map(next).chain(state[kept.len()..].iter().copied()).collect()
            },
        );
        let result = |position: usize| match kept.binary_search(&position) {
            Ok(new_position) if !self.invariant[position] => last[new_position],
            _ => self.initial[position],
        };
        b.tuple(&(0..outer.len()).map(result).collect::<Vec<_>>())
    }

    /// The positions that the condition, a side effect or a used result depends on, ascending.
    fn needed_state(&self, used: &[usize]) -> Vec<usize> {
        let tested = self.condition.ids().filter_map(|id| state_position(&self.condition, id));
        let results = used.iter().copied().filter(|&position| !self.invariant[position]);
        let mut pending: Vec<InstId> =
            self.body.iter().filter(|(_, inst)| self.effects.has(&inst.op)).map(|(id, _)| id).collect();
        let mut needed = vec![false; self.initial.len()];
        for position in tested.chain(results) {
            needed[position] = true;
            pending.push(self.body.outputs()[position]);
        }
        let mut seen = vec![false; self.body.insts.len()];
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut seen[id.index()], true) {
                continue;
            }
            pending.extend(&self.body[id].operands);
            if let Some(position) = state_position(&self.body, id) {
                needed[position] = true;
                pending.push(self.body.outputs()[position]);
            }
        }
        (0..needed.len()).filter(|&position| needed[position]).collect()
    }
}

/// Copies the body or the condition into `b`, with the values that are `passed` in place of those that were hoisted.
/// Returns the value of each of its instructions.
fn copy_in(
    b: &mut Builder,
    code: &Computation,
    parameter: InstId,
    hoisted: &[(InstId, InstId)],
    passed: &[InstId],
) -> Vec<InstId> {
    let mut values: Vec<InstId> = Vec::new();
    for (id, inst) in code.iter() {
        b.origin = Arc::clone(&inst.origin);
        let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
        values.push(match hoisted.binary_search_by_key(&id, |&(inner, _)| inner) {
            Ok(number) => passed[number],
            Err(_) if id == code.parameters[0] => parameter,
            Err(_) => b.push(inst.op.clone(), &operands, inst.shape.clone()),
        });
    }
    values
}
