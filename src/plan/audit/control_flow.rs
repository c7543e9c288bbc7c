//! Checks loops and conditionals.
//!
//! A loop is checked by induction. The state's slices hold its initial values on entry. If they hold any state at the
//! start of a trip, the condition leaves it intact and the body replaces it with the next. So they hold the loop's
//! result at the end, whatever the number of trips.

use super::values::SymbolicValue;
use super::{Claim, Frame};
use crate::artifact::{Slice, Step};
use crate::hlo::{Computation, ComputationId, InstId};
use anyhow::{Context, Result, ensure};

/// A nested list of steps, with the computation that it must carry out.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    computation: &'a Computation,
    steps: &'a [Step],
    claim: &'a Claim,
}

impl<'a> Frame<'a> {
    /// Takes the next of the planner's claims.
    pub(super) fn callee(&mut self, id: ComputationId, steps: &'a [Step]) -> Result<Callee<'a>> {
        let claim = self.callees.next().context("the planner claims nothing of a callee")?;
        Ok(Callee { computation: &self.audit.module[id], steps, claim })
    }

    /// Checks that a callee finds its arguments, and leaves its root at `results`. Returns every slice that it writes.
    fn call(&self, callee: Callee<'a>, arguments: &[SymbolicValue<'a>], results: &[Slice]) -> Result<Vec<Slice>> {
        let Callee { computation, steps, claim } = callee;
        let found = self.memory.expect(&claim.parameters, arguments);
        found.with_context(|| format!("the parameters of `{}`", computation.name))?;
        let mut frame = self.audit.frame(computation, steps, claim, &claim.parameters, arguments)?;
        frame.run(&claim.order, results)?;
        Ok(frame.memory.into_written())
    }

    pub(super) fn counted_loop(&mut self, id: InstId, body: Callee<'a>) -> Result<()> {
        let state = self.enter_loop(id, body)?;
        self.loop_body(body, &state)
    }

    pub(super) fn while_loop(
        &mut self,
        id: InstId,
        condition: Callee<'a>,
        predicate: Slice,
        body: Callee<'a>,
    ) -> Result<()> {
        let state = self.enter_loop(id, body)?;
        // Only the body's parameters are known to hold the state on later trips.
        ensure!(condition.claim.parameters == body.claim.parameters, "its condition and body disagree on the state");
        let written = self.call(condition, &state, &[predicate])?;
        self.memory.clobber(&written)?;
        self.loop_body(body, &state)
    }

    /// Checks the initial state, and returns that of any trip. The loop's own result stands for it, as it is unknown
    /// except where it is invariant.
    fn enter_loop(&mut self, id: InstId, body: Callee<'a>) -> Result<Vec<SymbolicValue<'a>>> {
        let (initial, state) = (self.values.arrays_of_all(&self.computation[id].operands), self.values.arrays(id));
        self.memory.expect(&body.claim.parameters, &initial).context("the initial state")?;
        self.memory.assume(&body.claim.parameters, &state)?;
        Ok(state)
    }

    fn loop_body(&mut self, body: Callee<'a>, state: &[SymbolicValue<'a>]) -> Result<()> {
        let slices = &body.claim.parameters;
        let written = self.call(body, state, slices)?;
        self.memory.clobber(&written)?;
        self.memory.assume(slices, state)
    }

    /// Each branch starts from the same memory. Afterwards, whatever any of them writes is lost.
    pub(super) fn conditional(&mut self, id: InstId, selector: Slice, branches: &[Callee<'a>]) -> Result<()> {
        let operands = &self.computation[id].operands;
        self.memory.expect(&[selector], &self.values.arrays(operands[0])).context("the selector")?;
        let results = &branches[0].claim.results;
        let mut written = Vec::new();
        for (&branch, &operand) in branches.iter().zip(&operands[1..]) {
            written.extend(self.call(branch, &self.values.arrays(operand), results)?);
        }
        self.memory.clobber(&written)?;
        self.memory.assume(results, &self.values.arrays(id))
    }
}
