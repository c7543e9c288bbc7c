//! Waits for the workers' replies to a job, and makes one result of them.

use crate::runtime::collectives::{PeerFailed, list_devices};
use anyhow::{Error, Result, anyhow};
use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// After one rank has failed, how long to wait for those that are still computing, and may be in an endless loop.
/// A guess: long enough for most to reach their next exchange and say where they stopped, and short to a person.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

pub struct Reply<T> {
    pub rank: usize,
    pub outcome: Result<T>,
}

/// By rank.
pub struct Replies<T> {
    values: BTreeMap<usize, T>,
    errors: BTreeMap<usize, Error>,
    /// Whether every worker replied.
    pub is_complete: bool,
}

impl<T> Replies<T> {
    pub fn receive(receiver: &Receiver<Reply<T>>, count: usize) -> Self {
        let (mut values, mut errors, mut deadline) = (BTreeMap::new(), BTreeMap::new(), None::<Instant>);
        for _ in 0..count {
            let reply = match deadline {
                Some(deadline) => receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok(),
                None => receiver.recv().ok(),
            };
            match reply {
                Some(Reply { rank, outcome: Ok(value) }) => drop(values.insert(rank, value)),
                Some(Reply { rank, outcome: Err(error) }) => {
                    deadline.get_or_insert(Instant::now() + GRACE_PERIOD);
                    errors.insert(rank, error);
                }
                None => return Self { values, errors, is_complete: false },
            }
        }
        Self { values, errors, is_complete: true }
    }

    /// The value of each rank in order, or else the cause of the failure.
    pub fn into_result(self) -> Result<Vec<T>> {
        if self.is_complete && self.errors.is_empty() {
            Ok(self.values.into_values().collect())
        } else {
            Err(root_cause(self.errors))
        }
    }
}

/// The error of the first rank that failed by itself, with where the others stopped.
fn root_cause(mut errors: BTreeMap<usize, Error>) -> Error {
    let culprit = errors.iter().find(|(_, error)| !error.is::<PeerFailed>()).map(|(&rank, _)| rank);
    let Some((culprit, error)) = culprit.and_then(|rank| errors.remove_entry(&rank)) else {
        return match errors.pop_first() {
            Some((rank, error)) => error.context(format!("device {rank}")),
            None => anyhow!("the thread of a device has died"),
        };
    };
    let mut stopped: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (&rank, error) in &errors {
        if let Some(PeerFailed { stopped_at, .. }) = error.downcast_ref() {
            stopped.entry(stopped_at).or_default().push(rank);
        }
    }
    let stopped = stopped.iter().map(|(at, ranks)| format!(", and {} stopped at {at}", list_devices(ranks)));
    error.context(format!("device {culprit} failed{}", stopped.collect::<String>()))
}
