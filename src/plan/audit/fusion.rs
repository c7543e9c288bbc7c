//! Checks the steps of a fusion.
//!
//! Its launches count as one operation. They must be those that lowering made, and agree on the slice of each operand,
//! output and temporary. What they write must overlap nothing that they read, except where lowering allows it.

use super::Frame;
use super::values::Value;
use crate::artifact::{Slice, Step};
use crate::hlo::InstId;
use crate::lower::{Argument, Launch, LibraryCall, Lowered};
use crate::plan::arena::Arena;
use anyhow::{Context, Result, bail, ensure};

/// The slices that the steps give to a fusion's arrays. `None` for an array that no step mentions.
struct Bindings {
    operands: Vec<Option<Slice>>,
    outputs: Vec<Option<Slice>>,
    temporaries: Vec<Option<Slice>>,
    /// The first operands are updated in place, so each has the slice of the output of its number.
    updated: usize,
}

impl Bindings {
    fn bind(&mut self, arguments: &[Argument], slices: &[Slice]) -> Result<()> {
        ensure!(arguments.len() == slices.len(), "a step has {} arguments, not {}", slices.len(), arguments.len());
        for (&argument, &slice) in arguments.iter().zip(slices) {
            let binding = match argument {
                Argument::Operand(number) if number < self.updated => &mut self.outputs[number],
                Argument::Operand(number) => &mut self.operands[number],
                Argument::Output(number) => &mut self.outputs[number],
                Argument::Temporary(number) => &mut self.temporaries[number],
            };
            ensure!(*binding.get_or_insert(slice) == slice, "its steps disagree on the slice of {argument:?}");
        }
        Ok(())
    }
}

impl Frame<'_> {
    pub(super) fn fusion(&mut self, id: InstId, lowered: &Lowered) -> Result<()> {
        let (operands, outputs) = (self.values.arrays_of_all(&self.computation[id].operands), self.values.arrays(id));
        let mut bindings = Bindings {
            operands: vec![None; operands.len()],
            outputs: vec![None; outputs.len()],
            temporaries: vec![None; lowered.temporaries.len()],
            updated: lowered.updated,
        };
        let (before, after) = lowered.launches.split_at(lowered.library.map_or(0, |call| call.position));
        before.iter().try_for_each(|launch| self.launch(launch, &mut bindings))?;
        lowered.library.iter().try_for_each(|call| self.library_call(call, &mut bindings))?;
        after.iter().try_for_each(|launch| self.launch(launch, &mut bindings))?;
        bindings.operands[..lowered.updated].copy_from_slice(&bindings.outputs[..lowered.updated]);

        let read = || bindings.operands.iter().enumerate().filter_map(|(number, slice)| Some((number, (*slice)?)));
        for (number, slice) in read() {
            self.memory.expect(&[slice], &[operands[number]]).with_context(|| format!("operand {number}"))?;
        }

        let mut slices: Vec<Slice> = bindings.outputs.iter().map(|slice| slice.unwrap_or(Arena::NOWHERE)).collect();
        let mut values: Vec<Value> = outputs;
        for (slice, &bytes) in bindings.temporaries.iter().zip(&lowered.temporaries) {
            slices.extend(slice);
            values.extend(slice.map(|_| self.audit.source.fresh(bytes)));
        }
        self.memory.write(&slices, &values).context("its outputs and temporaries")?;

        let mut may_be_overwritten: Vec<bool> = (0..operands.len()).map(|number| number < lowered.updated).collect();
        for &(output, operand) in &lowered.may_share {
            may_be_overwritten[operand] |= bindings.outputs[output] == bindings.operands[operand];
        }
        for (number, slice) in read().filter(|&(number, _)| !may_be_overwritten[number]) {
            let intact = self.memory.expect(&[slice], &[operands[number]]);
            intact.with_context(|| format!("it writes over operand {number}"))?;
        }
        Ok(())
    }

    fn launch(&mut self, launch: &Launch, bindings: &mut Bindings) -> Result<()> {
        let Step::Launch { kernel, args } = self.next_step()? else {
            bail!("another step stands in place of a launch")
        };
        let is_its_kernel = self.audit.program.kernels.get(*kernel).is_some_and(|(_, found)| *found == launch.kernel);
        ensure!(is_its_kernel, "kernel {kernel} is not its kernel");
        bindings.bind(&launch.arguments, args)
    }

    fn library_call(&mut self, call: &LibraryCall, bindings: &mut Bindings) -> Result<()> {
        match self.next_step()? {
            Step::Matmul(step) if step.gemm == call.gemm => bindings.bind(&call.arguments, &step.slices),
            _ => bail!("another step stands in place of its library call"),
        }
    }
}
