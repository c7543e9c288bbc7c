//! Finds the neighbouring steps that may share one launch of the thread pool, and so one wait for its end, and the
//! stretches of steps for which the pool may not be worth while.
//!
//! It works on the finished program, where every buffer has its place. Steps are put together only if none writes a byte
//! that another touches, so any order of their tasks leaves what the audited order does.

use crate::artifact::Step;
use crate::machine::Machine;
use crate::plan::Program;
use crate::plan::footprint::{conflict, touched};

/// Copies of this size in all are shared between threads, if the call has enough of them.
const PARALLEL_COPY_BYTES: u64 = 64 << 10;
/// It bounds the time to compare a copy with the others of its batch.
const MOST_COPIES: usize = 256;
/// As in `support/launch.c`. It bounds the frame.
const MOST_LAUNCHES: usize = 8;
/// About a millisecond. A longer stretch is not tried on one thread, since those runs would be too late.
const MOST_PACED_CYCLES: f64 = 4e6;
/// A guess.
const COPIED_BYTES_PER_CYCLE: f64 = 32.0;

/// Steps that the host program runs with one call.
#[derive(Clone, Copy)]
pub enum Batch<'a> {
    Alone(&'a Step),
    Copies(&'a [Step]),
    Launches(&'a [Step]),
}

pub struct Batcher<'a> {
    program: &'a Program,
    /// Of each kernel.
    cycles: Vec<f64>,
    /// A kernel this long is worth running on another thread.
    long_cycles: f64,
    has_threads: bool,
}

impl<'a> Batcher<'a> {
    pub fn new(program: &'a Program, machine: &Machine) -> Self {
        let cycles = program.kernels.iter().map(|(_, kernel)| kernel.cycles(machine)).collect();
        Self { program, cycles, long_cycles: 2.0 * machine.cpu().least_task_cycles, has_threads: machine.has_threads }
    }

    fn is_divided(&self, step: &Step) -> bool {
        matches!(step, Step::Launch { kernel, .. } if self.program.kernels[*kernel].1.tasks > 1)
    }

    fn is_long(&self, step: &Step) -> bool {
        self.is_divided(step) || matches!(step, Step::Launch { kernel, .. } if self.cycles[*kernel] >= self.long_cycles)
    }

    pub fn batches<'s>(&self, mut steps: &'s [Step]) -> Vec<Batch<'s>> {
        if !self.has_threads {
            return steps.iter().map(Batch::Alone).collect();
        }
        let mut batches = Vec::new();
        while !steps.is_empty() {
            let copies = self.independent(steps, MOST_COPIES, |step| matches!(step, Step::Copy { .. }));
            let launches = self.independent(steps, MOST_LAUNCHES, |step| self.is_long(step));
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

    /// The cycles of a routine or a loop's body, if `support/pace.c` is to time it with threads and without.
    pub fn paced_cycles(&self, steps: &[Step]) -> Option<f64> {
        self.steady_cycles(steps).filter(|&cycles| cycles <= MOST_PACED_CYCLES && self.is_shared(steps))
    }

    /// Whether a batch goes to the pool. The steps within a loop or a branch do not count.
    pub fn uses_pool(&self, batch: Batch) -> bool {
        match batch {
            Batch::Alone(step) => self.is_divided(step),
            Batch::Copies(_) | Batch::Launches(_) => true,
        }
    }

    fn is_shared(&self, steps: &[Step]) -> bool {
        self.has_threads && self.batches(steps).into_iter().any(|batch| self.uses_pool(batch))
    }

    /// The cycles of steps that do the same work in every run. A loop that uses the pool is left to be paced by itself.
    fn steady_cycles(&self, steps: &[Step]) -> Option<f64> {
        let cycles = |step: &Step| match step {
            Step::Launch { kernel, .. } if !self.program.kernels[*kernel].1.work_varies => Some(self.cycles[*kernel]),
            Step::Copy { to, .. } | Step::Seed { to } | Step::DeviceNumber { to } => {
                Some(to.bytes as f64 / COPIED_BYTES_PER_CYCLE)
            }
            Step::Repeat { count, body } if !self.is_shared(body) => Some(*count as f64 * self.steady_cycles(body)?),
            _ => None,
        };
        steps.iter().map(cycles).sum()
    }

    /// How many steps from the first are `suitable`, and independent of each other.
    fn independent(&self, steps: &[Step], most: usize, suitable: impl Fn(&Step) -> bool) -> usize {
        let mut earlier = Vec::new();
        let mut is_independent = |step: &Step| {
            let own = touched(step, self.program);
            let conflicts = conflict(&own, &earlier);
            earlier.extend(own);
            !conflicts
        };
        steps.iter().take(most).take_while(|step| suitable(step) && is_independent(step)).count()
    }
}
