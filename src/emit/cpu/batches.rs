//! Finds the neighbouring steps that may share one launch of the thread pool, and so one wait for its end.
//!
//! It works on the finished program, where every buffer has its place. Steps are put together only if none writes a byte
//! that another touches, so any order of their tasks leaves what the audited order does.

use crate::artifact::{Slice, Step};
use crate::machine::Machine;
use crate::plan::Program;

/// Copies of this size in all are shared between threads, if the call has enough of them.
const PARALLEL_COPY_BYTES: u64 = 64 << 10;
/// It bounds the time to compare a copy with the others of its batch.
const MOST_COPIES: usize = 256;
/// As in `support/launch.c`. It bounds the frame.
const MOST_LAUNCHES: usize = 8;

/// Steps that the host program runs with one call.
#[derive(Clone, Copy)]
pub enum Batch<'a> {
    Alone(&'a Step),
    Copies(&'a [Step]),
    Launches(&'a [Step]),
}

pub struct Batcher<'a> {
    program: &'a Program,
    /// For each kernel, whether it is long enough to be worth running on another thread.
    is_long: Vec<bool>,
}

impl<'a> Batcher<'a> {
    pub fn new(program: &'a Program, machine: &Machine) -> Self {
        let least_cycles = 2.0 * machine.cpu().least_task_cycles;
        let is_long =
            program.kernels.iter().map(|(_, kernel)| kernel.tasks > 1 || kernel.cycles(machine) >= least_cycles);
        Self { program, is_long: is_long.collect() }
    }

    pub fn batches<'s>(&self, mut steps: &'s [Step]) -> Vec<Batch<'s>> {
        let mut batches = Vec::new();
        while !steps.is_empty() {
            let copies = self.independent(steps, MOST_COPIES, |step| matches!(step, Step::Copy { .. }));
            let is_long = |step: &Step| matches!(step, Step::Launch { kernel, .. } if self.is_long[*kernel]);
            let launches = self.independent(steps, MOST_LAUNCHES, is_long);
            let (taken, rest) = steps.split_at(copies.max(launches).max(1));
            let bytes = |step: &Step| if let Step::Copy { to, .. } = step { to.bytes } else { 0 };
            if taken.iter().map(bytes).sum::<u64>() >= PARALLEL_COPY_BYTES {
                batches.push(Batch::Copies(taken));
            } else if launches > 1 {
                batches.push(Batch::Launches(taken));
            } else {
                batches.extend(taken.iter().map(Batch::Alone));
            }
            steps = rest;
        }
        batches
    }

    /// How many steps from the first are `suitable`, and independent of each other.
    fn independent(&self, steps: &[Step], most: usize, suitable: impl Fn(&Step) -> bool) -> usize {
        let mut earlier: Vec<(Slice, bool)> = Vec::new();
        let mut is_independent = |step: &Step| {
            let own = touched(step, self.program);
            let conflicts = own.iter().any(|&(slice, is_written)| {
                earlier.iter().any(|&(other, was_written)| (is_written || was_written) && overlap(slice, other))
            });
            earlier.extend(own);
            !conflicts
        };
        steps.iter().take(most).take_while(|step| suitable(step) && is_independent(step)).count()
    }
}

/// The memory of a launch, a copy, or the test of a loop or branch, each slice with whether it is written.
pub fn touched(step: &Step, program: &Program) -> Vec<(Slice, bool)> {
    match step {
        Step::Launch { kernel, args } => {
            args.iter().copied().zip(program.kernels[*kernel].1.arguments.iter().map(|access| access.written)).collect()
        }
        Step::Copy { from, to } => vec![(*from, false), (*to, true)],
        Step::While { predicate: read, .. } | Step::Branch { selector: read, .. } => vec![(*read, false)],
        _ => Vec::new(),
    }
}

/// A donated parameter may be its result's memory. But the one step that reads it is its copy to the result, with
/// which any other step that touches the result conflicts.
fn overlap(a: Slice, b: Slice) -> bool {
    a.space == b.space && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes
}
