//! Checks the finished steps against the HLO, in every compilation.
//!
//! The audit runs the steps symbolically, with their final offsets. Every array that the HLO defines is a distinct
//! *value*, and `memory.rs` tracks which slice holds which. A copy moves a value. Any other step must be the one that its
//! instruction calls for, and must find the values of the instruction's operands in the slices that it is given. At the
//! end of a computation, its results must hold the values of its root.
//!
//! Steps do not name their instructions, so the planner hands over a [`Claim`]. Nothing in it is trusted: with a wrong
//! claim the audit fails. What is trusted is the HLO, and what lowering says of each fusion's kernels.
//!
//! A loop's body or a branch is checked once, as a function would be: from a memory that holds only its parameters. All
//! that it writes then counts as overwritten in its caller. So the time is that of a map lookup for each slice of each
//! step, times the depth of nesting.

mod control_flow;
mod fusion;
mod host;
mod memory;
#[cfg(test)]
mod tests;
mod values;

use super::{LoweredFusions, Program, Routine, profile};
use crate::artifact::{Slice, Space, Step};
use crate::error::Internal;
use crate::hlo::{Computation, Effects, InstId, Module, Op};
use anyhow::{Context, Result, ensure};
use host::InFlight;
use memory::{Memory, Spaces};
use rustc_hash::FxHashMap;
use values::{SymbolicValue, ValueSource, Values};

/// What the planner says that the steps of one computation do.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The instructions, in the order of their steps. An exchange stands where it starts.
    pub order: Vec<InstId>,
    /// Where the arrays of the parameters are at the start, and those of the root at the end. For the entry, the audit
    /// goes by the calling convention instead.
    pub parameters: Vec<Slice>,
    pub results: Vec<Slice>,
    /// One for each list of steps nested in these, in order.
    pub callees: Vec<Claim>,
}

impl Claim {
    pub fn for_each_slice(&mut self, visit: &impl Fn(&mut Slice)) {
        self.parameters.iter_mut().chain(&mut self.results).for_each(visit);
        self.callees.iter_mut().for_each(|callee| callee.for_each_slice(visit));
    }
}

pub fn audit(
    module: &Module,
    lowered: &LoweredFusions,
    program: &Program,
    routine: &Routine,
    claim: &Claim,
) -> Result<()> {
    let spaces = Spaces::of(module, routine.scratch_bytes, &program.constants);
    let effects = Effects::of(module);
    let audit = Audit { module, lowered, program, effects, spaces, source: ValueSource::default() };
    audit.entry(&routine.steps, claim).map_err(|fault| Internal(format!("the plan is wrong: {fault:#}")).into())
}

/// What the checks of all computations share.
struct Audit<'a> {
    module: &'a Module,
    lowered: &'a LoweredFusions,
    program: &'a Program,
    effects: Effects,
    spaces: Spaces<'a>,
    source: ValueSource,
}

/// The check of one list of steps, part of the way through.
struct Frame<'a> {
    audit: &'a Audit<'a>,
    computation: &'a Computation,
    values: Values<'a>,
    memory: Memory<'a>,
    /// Those that are still to come.
    steps: &'a [Step],
    callees: std::slice::Iter<'a, Claim>,
    /// By the exchange's id.
    in_flight: FxHashMap<u64, InFlight<'a>>,
}

impl<'a> Audit<'a> {
    fn entry(&'a self, steps: &'a [Step], claim: &'a Claim) -> Result<()> {
        let entry = self.module.entry();
        let whole = |space| Slice { space, offset: 0, bytes: self.spaces.size(space) };
        let parameters: Vec<Slice> = (0..entry.parameters.len()).map(Space::Parameter).map(whole).collect();
        let results: Vec<Slice> = (0..entry.result_shape().arrays().len()).map(Space::Result).map(whole).collect();
        let arguments: Vec<SymbolicValue> = parameters.iter().map(|slice| self.source.fresh(slice.bytes)).collect();
        let mut frame = self.frame(entry, steps, claim, &parameters, &arguments)?;
        frame.run(&claim.order, &results)
    }

    /// The start of a computation, with nothing in memory but its `arguments`, at `parameters`.
    fn frame(
        &'a self,
        computation: &'a Computation,
        steps: &'a [Step],
        claim: &'a Claim,
        parameters: &[Slice],
        arguments: &[SymbolicValue<'a>],
    ) -> Result<Frame<'a>> {
        let mut memory = Memory::new(&self.spaces);
        memory.assume(parameters, arguments)?;
        let values = Values::of(self.module, computation, arguments, &self.source);
        let (callees, in_flight) = (claim.callees.iter(), FxHashMap::default());
        Ok(Frame { audit: self, computation, values, memory, steps, callees, in_flight })
    }
}

impl<'a> Frame<'a> {
    /// Goes through all the steps, which must leave the root's arrays at `results`.
    fn run(&mut self, order: &[InstId], results: &[Slice]) -> Result<()> {
        let computation = self.computation;
        self.check_order(order).with_context(|| format!("the schedule of `{}`", computation.name))?;
        for &id in order {
            let inst = &computation[id];
            self.steps_between_instructions().with_context(|| format!("before `{}`", inst.origin.name))?;
            self.instruction(id).with_context(|| format!("{} `{}`", inst.op.name(), inst.origin.name))?;
        }
        self.finish(results).with_context(|| format!("at the end of `{}`", computation.name))
    }

    /// Each instruction that does work runs once, and side effects keep the order of the HLO. Only collectives may move,
    /// since they move alike on every device.
    fn check_order(&self, order: &[InstId]) -> Result<()> {
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        let working = self.computation.ids().filter(|&id| values::needs_steps(&self.computation[id].op));
        ensure!(working.eq(sorted), "it leaves out or repeats an instruction");
        let keeps_order = |id: &&InstId| match &self.computation[**id].op {
            Op::Exchange(spec) => spec.channel.is_some(),
            op => self.audit.effects.has(op),
        };
        ensure!(order.iter().filter(keeps_order).is_sorted(), "it reorders side effects");
        Ok(())
    }

    fn finish(&mut self, results: &[Slice]) -> Result<()> {
        self.steps_between_instructions()?;
        ensure!(self.steps.is_empty(), "{} steps belong to no instruction", self.steps.len());
        ensure!(self.in_flight.is_empty(), "an exchange has not ended");
        self.memory.expect(results, &self.values.arrays(self.computation.root)).context("the results")
    }

    /// Copies, the ends of exchanges and a profile's marks belong to no instruction.
    fn steps_between_instructions(&mut self) -> Result<()> {
        while let Some((step, rest)) = self.steps.split_first() {
            match *step {
                Step::Copy { from, to } => self.memory.copy(from, to).context("a copy")?,
                Step::EndExchange { id } => self.end_exchange(id).context("the end of an exchange")?,
                _ if profile::is_mark(step) => {}
                _ => break,
            }
            self.steps = rest;
        }
        Ok(())
    }

    fn next_step(&mut self) -> Result<&'a Step> {
        self.steps.split_off_first().context("its step is missing")
    }

    fn instruction(&mut self, id: InstId) -> Result<()> {
        let computation = self.computation;
        if let Op::Fusion(spec) = &computation[id].op {
            return self.fusion(id, &self.audit.lowered[spec]);
        }
        match (&computation[id].op, self.next_step()?) {
            (&Op::While { body, trip_count, .. }, Step::Repeat { count, body: steps }) => {
                ensure!(trip_count == Some(*count), "it has the wrong trip count, {count}");
                let body = self.callee(body, steps)?;
                self.counted_loop(id, body)
            }
            (
                &Op::While { condition, body, trip_count: None },
                Step::While { condition: test, predicate, body: steps },
            ) => {
                let condition = self.callee(condition, test)?;
                let body = self.callee(body, steps)?;
                self.while_loop(id, condition, *predicate, body)
            }
            (Op::Conditional(callees), Step::Branch { selector, branches }) => {
                ensure!(branches.len() == callees.len(), "it has {} branches, not {}", branches.len(), callees.len());
                let branches = callees.iter().zip(branches).map(|(&callee, steps)| self.callee(callee, steps));
                let branches = branches.collect::<Result<Vec<_>>>()?;
                self.conditional(id, *selector, &branches)
            }
            (Op::Exchange(_), Step::StartExchange(exchange)) => self.start_exchange(id, exchange),
            (_, step) => self.host_call(id, step),
        }
    }
}
