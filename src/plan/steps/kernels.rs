//! The steps of a fusion: its launches, and perhaps a library call among them.

use super::Planner;
use crate::artifact::{Matmul, Slice, Step};
use crate::hlo::FusionSpec;
use crate::kernel::Kernel;
use crate::lower::{Argument, LibraryCall};
use crate::plan::arena::Purpose;
use crate::plan::sizes_slice;
use crate::plan::work::main_instruction;
use rustc_hash::FxHashMap;

/// The program's kernels, each with a name. Equal kernels have one number, and so are compiled once.
#[derive(Default)]
pub struct KernelTable<'a> {
    pub kernels: Vec<(String, Kernel)>,
    numbers: FxHashMap<&'a Kernel, usize>,
}

impl<'a> KernelTable<'a> {
    fn number_of(&mut self, kernel: &'a Kernel, name: impl FnOnce() -> String) -> usize {
        *self.numbers.entry(kernel).or_insert_with(|| {
            self.kernels.push((name(), kernel.clone()));
            self.kernels.len() - 1
        })
    }
}

impl Planner<'_, '_> {
    pub(super) fn launch(&mut self, steps: &mut Vec<Step>, spec: &FusionSpec, operands: &[Slice], outputs: &[Slice]) {
        let lowered = &self.lowered[spec];
        let temporaries: Vec<Slice> =
            lowered.temporaries.iter().map(|&bytes| self.arena.buffer(bytes, Purpose::KernelTemporary)).collect();
        let slice = |argument: &Argument| match *argument {
            Argument::Operand(number) => operands[number],
            Argument::Output(number) => outputs[number],
            Argument::Temporary(number) => temporaries[number],
            Argument::Sizes => sizes_slice(self.module),
        };
        let name = || main_instruction(self.module, spec).op.name().replace('-', "_");
        let first = steps.len();
        for launch in &lowered.launches {
            let kernel = self.kernels.number_of(&launch.kernel, name);
            steps.push(Step::Launch { kernel, args: launch.arguments.iter().map(slice).collect() });
        }
        if let Some(LibraryCall { position, gemm, arguments }) = lowered.library {
            let call = Matmul { gemm, slices: arguments.each_ref().map(slice) };
            steps.insert(first + position, Step::Matmul(Box::new(call)));
        }
    }
}
