//! Checks the steps of a fusion.
//!
//! They must be the launches and the library call that lowering made. Each must find the fusion's operands, and what
//! earlier steps left in its outputs and temporaries. What it writes must overlap no other of its arguments, except
//! where lowering allows an output to alias an operand.

use super::Frame;
use super::values::Value;
use crate::artifact::{Slice, Step};
use crate::hlo::InstId;
use crate::lower::{Argument, Launch, LibraryCall, Lowered};
use crate::plan::arena::Arena;
use anyhow::{Context, Result, bail, ensure};

/// An output or a temporary. It has one value from its first step on, although later steps may add to it.
#[derive(Clone, Copy)]
struct Written<'a> {
    value: Value<'a>,
    /// Known once a step has mentioned it.
    slice: Option<Slice>,
}

/// The arrays of a fusion.
struct Arrays<'a> {
    lowered: &'a Lowered,
    operands: Vec<Value<'a>>,
    outputs: Vec<Written<'a>>,
    temporaries: Vec<Written<'a>>,
}

impl<'a> Frame<'a> {
    pub(super) fn fusion(&mut self, id: InstId, lowered: &'a Lowered) -> Result<()> {
        let (outputs, unwritten) = (self.values.arrays(id), |value| Written { value, slice: None });
        let mut arrays = Arrays {
            lowered,
            operands: self.values.arrays_of_all(&self.computation[id].operands),
            outputs: outputs.iter().copied().map(unwritten).collect(),
            temporaries: lowered.temporaries.iter().map(|&bytes| unwritten(self.audit.source.fresh(bytes))).collect(),
        };
        let (before, after) = lowered.launches.split_at(lowered.library.map_or(0, |call| call.position));
        before.iter().try_for_each(|launch| self.launch(launch, &mut arrays))?;
        lowered.library.iter().try_for_each(|call| self.library_call(call, &mut arrays))?;
        after.iter().try_for_each(|launch| self.launch(launch, &mut arrays))?;
        let slices: Vec<Slice> = arrays.outputs.iter().map(|output| output.slice.unwrap_or(Arena::NOWHERE)).collect();
        self.memory.expect(&slices, &outputs).context("its outputs")
    }

    fn launch(&mut self, launch: &Launch, arrays: &mut Arrays<'a>) -> Result<()> {
        let Step::Launch { kernel, args } = self.next_step()? else {
            bail!("another step stands in place of a launch")
        };
        let is_its_kernel = self.audit.program.kernels.get(*kernel).is_some_and(|(_, found)| *found == launch.kernel);
        ensure!(is_its_kernel, "kernel {kernel} is not its kernel");
        self.pass_arguments(&launch.arguments, args, arrays)
    }

    fn library_call(&mut self, call: &LibraryCall, arrays: &mut Arrays<'a>) -> Result<()> {
        match self.next_step()? {
            Step::Matmul(step) if step.gemm == call.gemm => self.pass_arguments(&call.arguments, &step.slices, arrays),
            _ => bail!("another step stands in place of its library call"),
        }
    }

    /// One step gives `slices` for `arguments`. It is taken to write every output and temporary among them.
    fn pass_arguments(&mut self, arguments: &[Argument], slices: &[Slice], arrays: &mut Arrays<'a>) -> Result<()> {
        ensure!(arguments.len() == slices.len(), "a step has {} arguments, not {}", slices.len(), arguments.len());
        let Arrays { lowered, operands, outputs, temporaries } = arrays;
        let (mut read, mut written_slices, mut written_values) = (Vec::new(), Vec::new(), Vec::new());
        for (&argument, &slice) in arguments.iter().zip(slices) {
            // An operand that is updated in place is one array with the output of its number.
            let (array, initial) = match argument {
                Argument::Operand(number) | Argument::Output(number) if number < lowered.updated => {
                    (&mut outputs[number], Some(operands[number]))
                }
                Argument::Output(number) => (&mut outputs[number], None),
                Argument::Temporary(number) => (&mut temporaries[number], None),
                Argument::Operand(number) => {
                    self.memory.expect(&[slice], &[operands[number]]).with_context(|| format!("operand {number}"))?;
                    read.push((number, slice));
                    continue;
                }
            };
            let contents = match array.slice.replace(slice) {
                Some(earlier) if earlier != slice => bail!("its steps disagree on the slice of {argument:?}"),
                Some(_) => Some(array.value),
                None => initial,
            };
            if let Some(contents) = contents {
                self.memory.expect(&[slice], &[contents]).with_context(|| format!("{argument:?}"))?;
            }
            written_slices.push(slice);
            written_values.push(array.value);
        }
        self.memory.write(&written_slices, &written_values).context("its outputs and temporaries")?;

        let mut aliases: Vec<Vec<Slice>> = vec![Vec::new(); operands.len()];
        lowered.may_share.iter().for_each(|&(output, operand)| aliases[operand].extend(outputs[output].slice));
        for (number, slice) in read.into_iter().filter(|(number, slice)| !aliases[*number].contains(slice)) {
            let intact = self.memory.expect(&[slice], &[operands[number]]);
            intact.with_context(|| format!("it writes over operand {number}"))?;
        }
        Ok(())
    }
}
