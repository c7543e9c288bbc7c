//! Spreads code generation over the cores. Nothing that comes out depends on their number.

use crate::error::MachineLacks;
use crate::plan::Program;
use anyhow::Result;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// LLVM recurses over expressions, and is made for the stack of a main thread.
const LLVM_STACK_BYTES: usize = 64 << 20;

/// The numbers of the kernels, in runs that each end once they have `values` values.
pub fn partition(program: &Program, values: usize) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let (mut start, mut sum) = (0, 0);
    for (number, (_, kernel)) in program.kernels.iter().enumerate() {
        sum += kernel.value_count();
        if sum >= values || number + 1 == program.kernels.len() {
            runs.push(start..number + 1);
            (start, sum) = (number + 1, 0);
        }
    }
    runs
}

pub fn value_count(program: &Program, numbers: &Range<usize>) -> usize {
    program.kernels[numbers.clone()].iter().map(|(_, kernel)| kernel.value_count()).sum()
}

/// A function to call as each item is done, which reports how many are.
pub fn counter(report: impl Fn(usize) + Sync) -> impl Fn() + Sync {
    let done = AtomicUsize::new(0);
    move || report(done.fetch_add(1, Ordering::Relaxed) + 1)
}

pub fn core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// [`map_on`] every core.
pub fn map<T: Sync, R: Send, W: FnMut(&T) -> Result<R>>(
    items: &[T],
    cost: impl Fn(&T) -> usize,
    new_worker: impl Fn() -> Result<W> + Sync,
) -> Result<Vec<R>> {
    map_on(core_count(), items, cost, new_worker)
}

/// The result for each item, in their order. Each thread makes one worker, which may keep state from item to item.
///
/// The costliest items go first, so that no thread is left with one at the end.
pub fn map_on<T: Sync, R: Send, W: FnMut(&T) -> Result<R>>(
    threads: usize,
    items: &[T],
    cost: impl Fn(&T) -> usize,
    new_worker: impl Fn() -> Result<W> + Sync,
) -> Result<Vec<R>> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_cached_key(|&number| cost(&items[number]));
    let taken = AtomicUsize::new(0);
    let work = || {
        let mut worker = new_worker()?;
        std::iter::from_fn(|| order.iter().nth_back(taken.fetch_add(1, Ordering::Relaxed)))
            .map(|&number| Ok((number, worker(&items[number])?)))
            .collect::<Result<Vec<_>>>()
    };
    let threads = threads.min(items.len());
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().stack_size(LLVM_STACK_BYTES).spawn_scoped(scope, work);
        let mut results = BTreeMap::new();
        let started = (0..threads).map(spawn).collect::<Result<Vec<_>, _>>();
        for thread in started.map_err(|error| MachineLacks(format!("cannot start a thread: {error}")))? {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results.into_values().collect())
    })
}
