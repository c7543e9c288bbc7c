//! The steps of loops and conditionals.
//!
//! A callee has no memory of its own for parameters and results. It is planned anew for each caller, to read and write
//! the caller's slices. A loop's body leaves the next state in the slices where it found the last.

use super::{Assigned, Block, Planner};
use crate::artifact::{Slice, Step};
use crate::hlo::ComputationId;
use crate::plan::arena::Purpose;
use crate::plan::assignment::Input;
use crate::plan::graph::{ArrayId, Node};
use rustc_hash::FxHashSet;

/// A loop's state, at `slices`, as its body's parameters. The body may overwrite what is not invariant.
pub fn loop_state(node: &Node, slices: &[Slice]) -> Vec<Input> {
    let mut state: Vec<Input> = slices.iter().copied().map(Input::read_only).collect();
    node.updates.iter().for_each(|update| state[update.operand].is_writable = true);
    state
}

impl Planner<'_, '_> {
    pub(super) fn counted_loop(&mut self, block: &mut Block, count: u64, body: ComputationId, state: &[Input]) {
        let body = self.loop_body(block, body, state);
        block.steps.push(Step::Repeat { count, body });
    }

    pub(super) fn while_loop(
        &mut self,
        block: &mut Block,
        condition: ComputationId,
        body: ComputationId,
        state: &[Input],
    ) {
        let predicate = self.arena.buffer(size_of::<bool>() as u64, Purpose::LoopPredicate);
        let read_only: Vec<Input> = state.iter().map(|input| Input::read_only(input.slice)).collect();
        let condition = self.callee(block, condition, &read_only, &[predicate]);
        let body = self.loop_body(block, body, state);
        block.steps.push(Step::While { condition, predicate, body });
    }

    pub(super) fn conditional(
        &mut self,
        block: &mut Block,
        assigned: &Assigned,
        node: &Node,
        callees: &[ComputationId],
    ) {
        let Assigned { computation, graph, slices } = assigned;
        // A branch may overwrite an operand that has the memory of a result.
        let updates = node.updates.iter().zip(node.updated_arrays());
        let writable: FxHashSet<ArrayId> =
            updates.filter(|&(update, old)| slices[update.written] == slices[old]).map(|(_, old)| old).collect();
        let input = |array: &ArrayId| Input { slice: slices[*array], is_writable: writable.contains(array) };
        let results = assigned.slices_of(&node.writes);
        let mut branches = Vec::new();
        for (&callee, operand) in callees.iter().zip(&computation[node.inst].operands[1..]) {
            let parameters: Vec<Input> = graph.arrays[operand.index()].iter().map(input).collect();
            branches.push(self.callee(block, callee, &parameters, &results));
        }
        block.steps.push(Step::Branch { selector: slices[node.reads[0]], branches });
    }

    fn loop_body(&mut self, caller: &mut Block, body: ComputationId, state: &[Input]) -> Vec<Step> {
        let slices: Vec<Slice> = state.iter().map(|input| input.slice).collect();
        self.callee(caller, body, state, &slices)
    }

    fn callee(&mut self, caller: &mut Block, id: ComputationId, parameters: &[Input], results: &[Slice]) -> Vec<Step> {
        let Block { steps, claim } = self.computation(id, parameters, results);
        caller.claim.callees.push(claim);
        steps
    }
}
