//! Checks the steps of a fusion.
//!
//! They must be the launches and the library call that lowering made. Each must find the fusion's operands, and what
//! earlier steps left in its outputs and temporaries. What it writes must overlap no other of its arguments, except
//! where lowering allows an output to alias an operand.

use super::Frame;
use super::values::SymbolicValue;
use crate::artifact::{Slice, Step};
use crate::hlo::InstId;
use crate::kernel::{Kernel, Statement, Storage};
use crate::lower::{Argument, Launch, LibraryCall, Lowered};
use crate::plan::{arena::Arena, sizes_slice};
use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

/// An output or a temporary. It has one value from its first write on, although later steps may add to it.
#[derive(Clone, Copy)]
struct Written<'a> {
    value: SymbolicValue<'a>,
    /// Known once a step has mentioned it.
    slice: Option<Slice>,
    /// What it must hold by now: nothing at first, unless it is an update of an operand.
    contents: Option<SymbolicValue<'a>>,
}

/// An argument of one step.
struct Passed {
    argument: Argument,
    slice: Slice,
    /// A kernel may be given an output that only a later kernel writes.
    is_written: bool,
}

/// The arrays of a fusion.
struct Arrays<'a> {
    lowered: &'a Lowered,
    operands: Vec<SymbolicValue<'a>>,
    outputs: Vec<Written<'a>>,
    temporaries: Vec<Written<'a>>,
}

impl<'a> Frame<'a> {
    pub(super) fn fusion(&mut self, id: InstId, lowered: &'a Lowered) -> Result<()> {
        let (outputs, unwritten) = (self.values.arrays(id), |value| Written { value, slice: None, contents: None });
        let mut arrays = Arrays {
            lowered,
            operands: self.values.arrays_of_all(&self.computation[id].operands),
            outputs: outputs.iter().copied().map(unwritten).collect(),
            temporaries: lowered.temporaries.iter().map(|&bytes| unwritten(self.audit.source.fresh(bytes))).collect(),
        };
        for (output, &operand) in arrays.outputs.iter_mut().zip(&arrays.operands).take(lowered.updated) {
            output.contents = Some(operand);
        }
        let (before, after) = lowered.launches.split_at(lowered.library.map_or(0, |call| call.position));
        before.iter().try_for_each(|launch| self.launch(launch, &mut arrays))?;
        lowered.library.iter().try_for_each(|call| self.library_call(call, &mut arrays))?;
        after.iter().try_for_each(|launch| self.launch(launch, &mut arrays))?;
        let slices: Vec<Slice> = arrays.outputs.iter().map(|output| output.slice.unwrap_or(Arena::NOWHERE)).collect();
        for (&slice, output) in slices.iter().zip(&arrays.outputs) {
            output
                .contents
                .map_or(Ok(()), |contents| self.memory.expect(&[slice], &[contents]))
                .context("its outputs")?;
        }
        // Also those that no kernel stores to, as when an update changes no element.
        self.memory.write(&slices, &outputs)
    }

    fn launch(&mut self, launch: &Launch, arrays: &mut Arrays<'a>) -> Result<()> {
        let Step::Launch { kernel, args } = self.next_step()? else {
            bail!("another step stands in place of a launch")
        };
        let is_its_kernel = self.audit.program.kernels.get(*kernel).is_some_and(|(_, found)| *found == launch.kernel);
        ensure!(is_its_kernel, "kernel {kernel} is not its kernel");
        ensure!(args.len() == launch.arguments.len(), "a launch has the wrong number of arguments, {}", args.len());
        let mut is_written = vec![false; args.len()];
        mark_written(&launch.kernel, &mut is_written);
        let passed = launch.arguments.iter().zip(args).zip(is_written);
        self.step(passed.map(|((&argument, &slice), is_written)| Passed { argument, slice, is_written }), arrays)
    }

    fn library_call(&mut self, call: &LibraryCall, arrays: &mut Arrays<'a>) -> Result<()> {
        let slices = match self.next_step()? {
            Step::Matmul(step) if step.gemm == call.gemm => step.slices,
            _ => bail!("another step stands in place of its library call"),
        };
        // It reads A and B, and writes D.
        let passed = call.arguments.into_iter().zip(slices).zip([false, false, true]);
        self.step(passed.map(|((argument, slice), is_written)| Passed { argument, slice, is_written }), arrays)
    }

    fn step(&mut self, arguments: impl Iterator<Item = Passed>, arrays: &mut Arrays<'a>) -> Result<()> {
        let Arrays { lowered, operands, outputs, temporaries } = arrays;
        let (mut written_slices, mut written_values) = (Vec::new(), Vec::new());
        // What the step only reads, and so must leave as it is.
        let mut read = Vec::new();
        for Passed { argument, slice, is_written } in arguments {
            let array = match argument {
                Argument::Operand(number) if number >= lowered.updated => {
                    self.memory.expect(&[slice], &[operands[number]]).with_context(|| describe(argument))?;
                    read.push((argument, slice, operands[number]));
                    continue;
                }
                // Nothing writes a parameter that no result aliases.
                Argument::Sizes => {
                    ensure!(slice == sizes_slice(self.audit.module), "it is not given the sizes");
                    continue;
                }
                // An operand that is updated in place is one array with the output of its number.
                Argument::Operand(number) | Argument::Output(number) => &mut outputs[number],
                Argument::Temporary(number) => &mut temporaries[number],
            };
            ensure!(*array.slice.get_or_insert(slice) == slice, "its steps disagree on {}", describe(argument));
            if let Some(contents) = array.contents {
                self.memory.expect(&[slice], &[contents]).with_context(|| describe(argument))?;
            }
            if is_written {
                array.contents = Some(array.value);
                written_slices.push(slice);
                written_values.push(array.value);
            } else {
                read.extend(array.contents.map(|contents| (argument, slice, contents)));
            }
        }
        self.memory.write(&written_slices, &written_values).context("what it writes")?;

        let aliases = lowered.may_share.iter().map(|&(output, operand)| (operand, outputs[output].slice));
        let aliases: FxHashSet<(usize, Option<Slice>)> = aliases.collect();
        for (argument, slice, value) in read {
            if !matches!(argument, Argument::Operand(number) if aliases.contains(&(number, Some(slice)))) {
                self.memory
                    .expect(&[slice], &[value])
                    .with_context(|| format!("it writes over {}", describe(argument)))?;
            }
        }
        Ok(())
    }
}

/// Marks the arguments that a kernel stores to. A kernel declares every output of its fusion as written, even where only a
/// later kernel writes it, so its declarations do not tell.
fn mark_written(kernel: &Kernel, is_written: &mut [bool]) {
    for statement in kernel.body.all_statements() {
        match statement {
            Statement::Store { buffer, .. } => {
                if let Storage::Argument(number) = kernel.buffers[buffer.0 as usize].storage {
                    is_written[number] = true;
                }
            }
            // A callee may store to whatever its caller may.
            Statement::Call(_) => {
                is_written.iter_mut().zip(&kernel.arguments).for_each(|(mark, access)| *mark |= access.written);
            }
            // An asynchronous copy writes only shared memory.
            Statement::Let(_)
            | Statement::Loop(_)
            | Statement::If { .. }
            | Statement::Prefetch { .. }
            | Statement::Barrier
            | Statement::AsyncCopy(_)
            | Statement::Hopper(_) => {}
        }
    }
}

fn describe(argument: Argument) -> String {
    match argument {
        Argument::Operand(number) => format!("operand {number}"),
        Argument::Output(number) => format!("output {number}"),
        Argument::Temporary(number) => format!("temporary {number}"),
        Argument::Sizes => "the sizes".into(),
    }
}
