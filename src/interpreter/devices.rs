//! Runs a module for several devices, each on a thread, and carries arrays between them.

use crate::array::Array;
use crate::hlo::Grid;
use crate::runtime::HostIo;
use anyhow::{Result, anyhow, bail};
use std::collections::{HashMap, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// One device, with its way to the others.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub grid: Grid,
    pub number: i64,
    post: &'a Post,
}

/// A sender, a receiver, and a name for what passes between them in order.
type Lane = (i64, i64, String);

#[derive(Default)]
struct Post {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    mail: HashMap<Lane, VecDeque<Vec<Array>>>,
    /// What each waiting device waits on.
    waiting: HashMap<i64, Lane>,
    ended: usize,
    /// The device whose error is the run's.
    first_failure: Option<usize>,
}

impl Post {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Device<'_> {
    /// Never waits.
    pub fn send(&self, to: i64, lane: &str, arrays: Vec<Array>) {
        self.post.lock().mail.entry((self.number, to, lane.into())).or_default().push_back(arrays);
        self.post.changed.notify_all();
    }

    pub fn receive(&self, from: i64, lane: &str) -> Result<Vec<Array>> {
        let (lane, mut state) = ((from, self.number, lane.to_owned()), self.post.lock());
        state.waiting.insert(self.number, lane.clone());
        loop {
            if let Some(arrays) = state.mail.get_mut(&lane).and_then(VecDeque::pop_front) {
                state.waiting.remove(&self.number);
                return Ok(arrays);
            }
            let is_empty = |lane| state.mail.get(lane).is_none_or(VecDeque::is_empty);
            let is_stuck =
                state.waiting.len() + state.ended == self.grid.count() && state.waiting.values().all(is_empty);
            if is_stuck || state.first_failure.is_some() {
                state.waiting.remove(&self.number);
                bail!("device {} waits for device {from}, which never gets there", self.number);
            }
            state = self.post.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

/// `run` is one device's part. Global arrays are the same on every device, and others are stacked.
pub fn run_all(
    grid: Grid,
    arguments: &[Array],
    host: &mut HostIo,
    run: impl Fn(Device, &[Array], &mut HostIo) -> Result<Vec<Array>> + Sync,
) -> Result<Vec<Array>> {
    let (post, mut hosts) = (Post::default(), host.split(grid.count(), !grid.is_global)?);
    let run_one = |number: usize, host: &mut HostIo| {
        let own: Vec<Array> =
            arguments.iter().map(|array| if grid.is_global { array.clone() } else { array.row(number) }).collect();
        run(Device { grid, number: number as i64, post: &post }, &own, host)
    };
    let end = |number: usize, has_failed: bool| {
        let mut state = post.lock();
        state.ended += 1;
        state.first_failure = state.first_failure.or(has_failed.then_some(number));
        post.changed.notify_all();
    };
    let mut outcomes: Vec<Result<Vec<Array>>> = thread::scope(|scope| {
        let start = |(number, host): (usize, _)| {
            let (run_one, end) = (&run_one, &end);
            let work = move || {
                let outcome = run_one(number, host);
                end(number, outcome.is_err());
                outcome
            };
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).inspect_err(|_| end(number, true))
        };
        let threads: Vec<_> = hosts.iter_mut().enumerate().map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread?.join().map_err(|_| anyhow!("the thread of a device has died"))?)
            .collect()
    });
    if let Some(first) = post.lock().first_failure {
        return outcomes.swap_remove(first);
    }
    host.merge(hosts, !grid.is_global)?;
    let mut results: Vec<Vec<Array>> = outcomes.into_iter().collect::<Result<_>>()?;
    if grid.is_global {
        return Ok(results.swap_remove(0));
    }
    (0..results[0].len())
        .map(|index| Array::stack(&Vec::from_iter(results.iter().map(|own| own[index].clone()))))
        .collect()
}
