//! Programmatic dependent launch, by which a kernel's blocks start while the kernel before it ends.
//!
//! Such a kernel's first act is `griddepcontrol.wait`, which returns when the kernel before it has ended and its stores
//! are visible. No block ends or lets the next kernel start before that, so only two neighbours ever overlap.
//!
//! Only the program's own kernels do. Nothing is assumed of cuBLASLt's, NCCL's or the caller's.

use crate::artifact::{CudaKernel, Slice, Step};
use crate::kernel::{HopperNode, Kernel, Node, Statement};
use crate::options::Flags;
use crate::plan::Program;
use anyhow::{Context, Result};
use inkwell::builder::Builder;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;

/// How a kernel overlaps its neighbours, in all of its launches.
#[derive(Clone, Debug, Default)]
pub struct Overlap {
    /// Whether it may start early, and so waits.
    pub waits: bool,
    /// The arguments that the kernel before may still be writing when it starts. `ld.global.nc` is only for memory
    /// that nothing writes while the kernel runs.
    pub unsettled: Vec<usize>,
    /// The statement before which it lets the next kernel start. Otherwise that starts when every block has ended.
    signal: Option<usize>,
}

/// A kernel with its arguments, or else None for work that is not one of the program's kernels.
type Launch<'a> = Option<(usize, &'a [Slice])>;

/// What may run after what.
struct Order<'a> {
    kernels: &'a [CudaKernel],
    /// As they stand in the program.
    launches: Vec<Launch<'a>>,
    /// The last and the first launch of each counted loop's body.
    back_edges: Vec<[Launch<'a>; 2]>,
}

impl<'a> Order<'a> {
    fn add(&mut self, steps: &'a [Step]) {
        for step in steps {
            match step {
                // A copy is skipped if it has nothing to do, and otherwise overlaps neither neighbour.
                Step::Copy { .. } | Step::Repeat { count: 0, .. } => {}
                Step::Launch { kernel, .. } if self.kernels[*kernel].blocks == 0 => {}
                Step::Launch { kernel, args } => self.launches.push(Some((*kernel, args))),
                Step::Repeat { body, .. } => {
                    let start = self.launches.len();
                    self.add(body);
                    let body = &self.launches[start..];
                    self.back_edges.extend(body.last().map(|&last| [last, body[0]]));
                }
                _ => {
                    self.launches.push(None);
                    for nested in step.nested() {
                        self.add(nested);
                        self.launches.push(None);
                    }
                }
            }
        }
    }

    fn neighbours(&self) -> impl Iterator<Item = [Launch<'a>; 2]> {
        self.launches.array_windows().chain(&self.back_edges).copied()
    }
}

/// For each of a program's kernels, which `kernels` describe.
pub fn overlaps(program: &Program, kernels: &[CudaKernel], flags: &Flags) -> Vec<Overlap> {
    let mut order = Order { kernels, launches: vec![None], back_edges: Vec::new() };
    for routine in &program.routines {
        order.add(&routine.steps);
        order.launches.push(None);
    }
    let mut overlaps = vec![Overlap { waits: true, ..Overlap::default() }; kernels.len()];
    let mut may_signal = vec![flags.xla_gpu_enable_pdl_launch; kernels.len()];
    for neighbours in order.neighbours() {
        match neighbours {
            [Some((earlier, outputs)), Some((later, inputs))] => {
                let written = kernels[earlier].arguments.iter().zip(outputs).filter(|(argument, _)| argument.written);
                for (_, output) in written {
                    overlaps[later].unsettled.extend((0..inputs.len()).filter(|&it| inputs[it].overlaps(*output)));
                }
            }
            [None, Some((later, _))] => overlaps[later].waits = false,
            [Some((earlier, _)), None] => may_signal[earlier] = false,
            [None, None] => {}
        }
    }
    for ((overlap, may_signal), (_, kernel)) in overlaps.iter_mut().zip(may_signal).zip(&program.kernels) {
        overlap.unsettled.retain(|_| overlap.waits);
        overlap.signal = may_signal.then(|| after_products(kernel)).flatten();
    }
    overlaps
}

/// As in XLA and CUTLASS, the next kernel starts during a GEMM's epilogue. Earlier, its waiting blocks would only hold
/// registers and shared memory.
fn after_products(kernel: &Kernel) -> Option<usize> {
    let is_product = |statement: &&Statement| match statement {
        Statement::Let(value) => match &kernel.values[value.index()].0 {
            Node::Hopper(node) => matches!(**node, HopperNode::StartProducts(_)),
            node => matches!(node, Node::MatrixProduct(..)),
        },
        _ => false,
    };
    let multiplies = |statement: &Statement| statement.all_statements().iter().any(is_product);
    kernel.body.statements.iter().rposition(multiplies).map(|last| last + 1)
}

impl Overlap {
    /// Emits what goes before the statement at that position in the kernel's body, or after the last.
    pub fn emit<'c>(&self, module: &Module<'c>, builder: &Builder<'c>, position: usize) -> Result<()> {
        for (action, is_due) in
            [("wait", self.waits && position == 0), ("launch.dependents", self.signal == Some(position))]
        {
            if is_due {
                let name = format!("llvm.nvvm.griddepcontrol.{action}");
                let declaration = Intrinsic::find(&name).and_then(|it| it.get_declaration(module, &[]));
                builder.build_call(declaration.with_context(|| format!("LLVM lacks {name}"))?, &[], "")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::kernels::describe;
    use super::*;
    use crate::artifact::{Architecture, Space};
    use crate::kernel::{Access, Builder, Prim};
    use crate::machine::Machine;
    use crate::plan::Routine;

    const HOPPER: Architecture = Architecture { capability: 90, suffix: None };

    fn word(number: u64) -> Slice {
        Slice { space: Space::Scratch, offset: 4 * number, bytes: 4 }
    }

    /// Reads two words, and writes a third.
    fn launch(kernel: usize, words: [u64; 3]) -> Step {
        Step::Launch { kernel, args: words.map(word).into() }
    }

    /// For each of three kernels, its unsettled arguments if it starts early.
    fn unsettled(steps: Vec<Step>) -> Vec<Option<Vec<usize>>> {
        let mut b = Builder::new(Machine::for_gpu(HOPPER, true));
        for written in [false, false, true] {
            b.argument(Prim::F32, 1, Access { written, may_alias: false });
        }
        let kernels = vec![("k".to_owned(), b.finish()); 3];
        let routines = vec![Routine { steps, scratch_bytes: 64, work: Vec::new(), exchanges: Vec::new() }];
        let program = Program { kernels, constants: Vec::new(), routines, devices: 1 };
        let described = describe(&program, &[HOPPER], &Flags::default()).unwrap();
        described.into_iter().map(|it| it.launch.overlaps_previous.then_some(it.overlap.unsettled)).collect()
    }

    #[test]
    fn a_kernel_overlaps_each_kernel_that_may_come_just_before_it() {
        let [first, second, third] = [launch(0, [0, 0, 1]), launch(1, [1, 3, 2]), launch(2, [1, 2, 3])];
        let copy = Step::Copy { from: word(8), to: word(9) };
        assert_eq!(
            unsettled(vec![first.clone(), copy, second.clone(), third.clone()]),
            [None, Some(vec![0]), Some(vec![1])]
        );
        let repeat = Step::Repeat { count: 2, body: vec![second.clone(), third.clone()] };
        assert_eq!(unsettled(vec![first.clone(), repeat]), [None, Some(vec![0, 1]), Some(vec![1])]);
        let branch = Step::Branch { selector: word(0), branches: vec![vec![second.clone()]] };
        assert_eq!(unsettled(vec![first.clone(), branch, third.clone()]), [None, None, None]);
        let seed = Step::Seed { to: word(8) };
        assert_eq!(unsettled(vec![first, second.clone(), third, seed, second]), [None, None, Some(vec![1])]);
    }
}
