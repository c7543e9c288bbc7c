//! Finds the sequences of steps that need nothing of the host, and replays those that come again as graphs.

use super::queue::CommandQueue;
use crate::artifact::Step;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::hash_map::Entry;

/// A shorter sequence gets no graph. A guess at how many launches cost as much as a graph's.
const LEAST_LAUNCHES: u64 = 3;
/// A longer `repeat` is not unrolled into a graph; its body is one. A guess too, which bounds the time and the
/// memory that recording takes.
const MOST_LAUNCHES: u64 = 2048;

/// Steps that ask the same of the device every time, and never wait for it.
#[derive(Clone, Copy)]
pub struct Sequence<'a> {
    pub steps: &'a [Step],
    launches: u64,
}

impl<'a> Sequence<'a> {
    /// The longest that `steps` begin with, unless it is empty.
    pub fn leading(steps: &'a [Step]) -> Option<Self> {
        let mut sequence = Self { steps: &[], launches: 0 };
        for (position, step) in steps.iter().enumerate() {
            let Some(launches) = launches(step, false).filter(|more| *more <= MOST_LAUNCHES - sequence.launches) else {
                break;
            };
            sequence = Self { steps: &steps[..=position], launches: sequence.launches + launches };
        }
        (!sequence.steps.is_empty()).then_some(sequence)
    }
}

/// How many launches and copies a step comes to, if a graph can hold it. `is_unrolled` says that its trip is fixed.
fn launches(step: &Step, is_unrolled: bool) -> Option<u64> {
    match step {
        Step::Launch { .. } | Step::Copy { .. } => Some(1),
        Step::Matmul(call) => (is_unrolled || !call.gemm.moves()).then_some(1),
        Step::Repeat { count, body } => {
            body.iter().try_fold(0_u64, |sum, step| sum.checked_add(launches(step, true)?))?.checked_mul(*count)
        }
        _ => None,
    }
}

/// The graphs of one program at one set of addresses. A sequence is known by its first step, and has no graph until it
/// comes a second time, since recording costs more than launching.
pub struct Graphs<Q: CommandQueue>(RefCell<FxHashMap<usize, Option<Q::Graph>>>);

impl<Q: CommandQueue> Default for Graphs<Q> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Q: CommandQueue> Graphs<Q> {
    /// Has the queue do what `enqueue` asks of it.
    ///
    /// # Safety
    /// For the same sequence, `enqueue` always asks the same, on memory that is allocated when it does.
    pub unsafe fn submit(&self, queue: &Q, sequence: Sequence, enqueue: impl Fn() -> Result<()>) -> Result<()> {
        if sequence.launches < LEAST_LAUNCHES {
            return enqueue();
        }
        let mut graphs = self.0.borrow_mut();
        let graph = match graphs.entry(sequence.steps.as_ptr().addr()) {
            Entry::Vacant(first_time) => first_time.insert(None),
            Entry::Occupied(known) if known.get().is_some() => known.into_mut(),
            Entry::Occupied(mut second_time) => {
                second_time.insert(queue.record(&enqueue)?);
                second_time.into_mut()
            }
        };
        // SAFETY: the caller's promise.
        graph.as_ref().map_or_else(enqueue, |graph| unsafe { queue.replay(graph) })
    }
}
