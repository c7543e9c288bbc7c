//! Checks the steps that the runtime carries out: transfers, custom calls, and exchanges between devices.

use super::Frame;
use super::values::SymbolicValue;
use crate::artifact::{Argument, Exchange, Slice, Step, Transfer};
use crate::hlo::custom_call::SEED_TARGET;
use crate::hlo::{InstId, Op};
use anyhow::{Context, Result, bail, ensure};

/// An exchange that has started and not ended.
pub struct InFlight<'a> {
    inst: InstId,
    step: &'a Exchange,
    /// What the received slices hold meanwhile. No instruction has these values, so none can read them.
    partial: Vec<SymbolicValue<'a>>,
}

impl<'a> Frame<'a> {
    /// The step must be of the instruction's kind, and write over none of its operands.
    pub(super) fn host_call(&mut self, id: InstId, step: &Step) -> Result<()> {
        let inst = &self.computation[id];
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let slices = |arrays: &[Transfer]| arrays.iter().map(|array| array.slice).collect();
        match (&inst.op, step) {
            (Op::Infeed, Step::Receive { channel: None, arrays })
            | (Op::Recv(_), Step::Receive { channel: Some(_), arrays }) => writes = slices(arrays),
            (Op::Outfeed, Step::Send { channel: None, arrays })
            | (Op::Send(_), Step::Send { channel: Some(_), arrays }) => reads = slices(arrays),
            (Op::PartitionId, Step::DeviceNumber { to }) => writes.push(*to),
            (Op::CustomCall(spec), Step::Seed { to }) if spec.target == SEED_TARGET => writes.push(*to),
            (Op::CustomCall(spec), Step::CustomCall(call)) if spec.target == call.symbol => {
                call.operands.iter().for_each(|operand| flatten_into(operand, &mut reads));
                flatten_into(&call.result, &mut writes);
            }
            (Op::CustomCall(spec), Step::HostCall(call)) if spec.interface.is_some() => {
                reads.extend(call.operands.iter().flatten().map(|array| array.slice).chain(call.sizes));
                writes.extend(call.results.iter().flatten().map(|array| array.slice));
            }
            _ => bail!("another step stands in its place"),
        }
        // A custom call is given an empty slice for each token, which is no array.
        let (mut operands, mut results) = (self.values.arrays_of_all(&inst.operands), self.values.arrays(id));
        [&mut reads, &mut writes].into_iter().for_each(|slices| slices.retain(|slice| slice.bytes > 0));
        [&mut operands, &mut results].into_iter().for_each(|values| values.retain(|value| value.bytes() > 0));

        self.memory.expect(&reads, &operands).context("its operands")?;
        self.memory.write(&writes, &results).context("its results")?;
        self.memory.expect(&reads, &operands).context("it writes over an operand")
    }

    pub(super) fn start_exchange(&mut self, id: InstId, step: &'a Exchange) -> Result<()> {
        let sent = self.values.arrays_of_all(&self.computation[id].operands);
        self.memory.expect(&[&step.sent[..], &step.operands].concat(), &sent).context("what it sends")?;
        let partial: Vec<SymbolicValue> =
            self.values.arrays(id).iter().map(|value| self.audit.source.fresh(value.bytes())).collect();
        self.memory.write(&step.received, &partial).context("what it receives")?;
        // The table of addresses is needed only during the start. If it overlaps an array, the end finds that.
        self.memory.clobber(&[step.table])?;
        ensure!(self.in_flight.insert(step.id, InFlight { inst: id, step, partial }).is_none(), "its id is in use");
        Ok(())
    }

    pub(super) fn end_exchange(&mut self, exchange_id: u64) -> Result<()> {
        let InFlight { inst, step, partial } = self.in_flight.remove(&exchange_id).context("it has not started")?;
        let sent = self.values.arrays_of_all(&self.computation[inst].operands);
        self.memory
            .expect(&[&step.sent[..], &step.operands].concat(), &sent)
            .context("what it sends was written meanwhile")?;
        self.memory.expect(&step.received, &partial).context("what it receives was written meanwhile")?;
        self.memory.write(&step.received, &self.values.arrays(inst))
    }
}

fn flatten_into(argument: &Argument, slices: &mut Vec<Slice>) {
    match argument {
        Argument::Array(slice) => slices.push(*slice),
        Argument::Tuple(elements) => elements.iter().for_each(|element| flatten_into(element, slices)),
    }
}
