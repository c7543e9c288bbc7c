//! One rank's progress engine: matches its receives with its peers' sends, and finds where the ranks disagree.
//!
//! It works only when it is called, by a rank that waits for a transfer or by the communicator's progress thread.

use super::transport::{COLLECTIVE_CHANNEL, Envelope, Packet, SendRequest, Transfer, Transport};
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

/// The signature of the barrier that ends each execution.
pub const END_OF_PROGRAM: u64 = 0;

/// The error of a rank that did nothing wrong itself.
#[derive(Debug)]
pub struct PeerFailed {
    /// The instruction that this rank was in.
    pub stopped_at: String,
    failure: Failure,
}

#[derive(Clone, Debug)]
struct Failure {
    peer: usize,
    reason: String,
}

impl fmt::Display for PeerFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stopped_at, failure: Failure { peer, reason } } = self;
        write!(f, "stopped at {stopped_at}, because device {peer} failed: {reason}")
    }
}

impl std::error::Error for PeerFailed {}

/// A transfer between its start and its end.
struct Pending {
    /// Of its exchange.
    id: u64,
    transfer: Transfer,
    state: State,
}

enum State {
    /// Its sends are posted. For each of its receives, the matching request once that has come.
    Matching(Vec<Option<SendRequest>>),
    /// Its receives are posted too.
    Moving,
    Complete,
}

/// Requests that no receive has matched yet, in the order in which they came. MPI calls these unexpected messages.
#[derive(Default)]
struct Unmatched(BTreeMap<Source, VecDeque<SendRequest>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    peer: usize,
    channel: u32,
}

pub struct ProgressEngine {
    pub transport: Box<dyn Transport>,
    /// The number of the current call, and its launch id.
    call: u64,
    launch_id: i32,
    /// The sequence number of the latest transfer.
    sequence: u64,
    /// In the order of their starts.
    pending: Vec<Pending>,
    unmatched: Unmatched,
    /// By call, the first failure of a peer. A peer may be a call ahead of this rank.
    failures: BTreeMap<u64, Failure>,
    /// What went wrong on the progress thread, for the next `end` to report.
    deferred: Option<Error>,
}

impl ProgressEngine {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        let (pending, unmatched, failures) = Default::default();
        Self { transport, call: 0, launch_id: 0, sequence: 0, pending, unmatched, failures, deferred: None }
    }

    /// Forgets what is left of earlier calls.
    pub fn begin_call(&mut self, launch_id: i32) {
        (self.call, self.launch_id) = (self.call + 1, launch_id);
        self.failures = self.failures.split_off(&self.call);
        self.unmatched.0.values_mut().for_each(|queue| queue.retain(|request| request.envelope.call >= self.call));
    }

    /// The envelope for the next transfer, as a collective on host memory.
    pub fn next_envelope(&mut self, name: &str, signature: u64) -> Envelope {
        self.sequence += 1;
        let &mut Self { call, launch_id, sequence, .. } = self;
        Envelope {
            call,
            sequence,
            launch_id,
            channel: COLLECTIVE_CHANNEL,
            signature,
            name: name.into(),
            is_on_host: true,
        }
    }

    /// # Safety
    /// As for [`Transport::post_sends`], until `end` or `abort`.
    pub unsafe fn start(&mut self, id: u64, transfer: Transfer) -> Result<()> {
        let state = if transfer.sends.is_empty() && transfer.receives.is_empty() {
            State::Complete
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.transport.post_sends(&transfer) }?;
            State::Matching(transfer.receives.iter().map(|_| None).collect())
        };
        self.pending.push(Pending { id, transfer, state });
        Ok(())
    }

    /// Makes progress on every transfer, until the one with that id is complete.
    pub fn end(&mut self, id: u64, timeout: Duration) -> Result<()> {
        let Some(position) = self.pending.iter().position(|pending| pending.id == id) else {
            bail!("exchange {id} ends without having started");
        };
        self.deferred.take().map_or(Ok(()), Err)?;
        let (began, mut computing) = (Instant::now(), Duration::ZERO);
        loop {
            self.progress()?;
            if let State::Complete = self.pending[position].state {
                self.pending.remove(position);
                return Ok(());
            }
            let waited = began.elapsed();
            if self.transport.is_computing()? {
                computing = waited;
            }
            if waited - computing > timeout {
                return Err(self.timed_out(timeout));
            }
            self.transport.back_off(waited);
        }
    }

    /// Returns whether there is more to do.
    pub fn progress_in_background(&mut self) -> bool {
        if self.deferred.is_none() && self.first_incomplete().is_some() {
            self.deferred = self.progress().err();
        }
        self.deferred.is_none() && self.first_incomplete().is_some()
    }

    /// Gives up the current call, and tells the peers why.
    pub fn abort(&mut self, cause: &Error) {
        self.transport.abort(self.call, &format!("{cause:#}"));
        self.pending.clear();
        self.deferred = None;
    }

    /// For when every rank has come to the end of the program.
    pub fn check_nothing_is_left(&self) -> Result<()> {
        ensure!(self.pending.is_empty(), "an exchange started but never ended");
        for (Source { peer, .. }, queue) in &self.unmatched.0 {
            if let Some(SendRequest { envelope, .. }) = queue.front()
                && envelope.call == self.call
                && envelope.channel != COLLECTIVE_CHANNEL
            {
                bail!("nothing received what device {peer} sent in {}", envelope.name);
            }
        }
        Ok(())
    }

    fn first_incomplete(&self) -> Option<&Pending> {
        self.pending.iter().find(|pending| !matches!(pending.state, State::Complete))
    }

    /// Takes every transfer as far as it can go without waiting.
    fn progress(&mut self) -> Result<()> {
        self.take_packets()?;
        if let Some((failure, pending)) = self.failures.get(&self.call).zip(self.first_incomplete()) {
            bail!(PeerFailed { stopped_at: pending.transfer.envelope.name.to_string(), failure: failure.clone() });
        }
        // A channel's messages match in order, so a transfer that lacks one holds up the later ones on its channel.
        let mut blocked_channels = Vec::new();
        for Pending { transfer, state, .. } in &mut self.pending {
            let own = &transfer.envelope;
            if let State::Matching(matched) = state
                && !blocked_channels.contains(&own.channel)
            {
                for (message, slot) in transfer.receives.iter().zip(&mut *matched).filter(|(_, slot)| slot.is_none()) {
                    *slot = self.unmatched.take_match(own, message.peer)?;
                }
                if matched.iter().any(Option::is_none) {
                    blocked_channels.push(own.channel);
                    continue;
                }
                // SAFETY: `start` posted the sends, and requests of earlier calls are dropped as they come.
                unsafe { self.transport.post_receives(transfer, matched.drain(..).flatten().collect()) }
                    .with_context(|| own.name.to_string())?;
                *state = State::Moving;
            }
            if let State::Moving = state
                && self.transport.is_complete(own.sequence).with_context(|| own.name.to_string())?
            {
                *state = State::Complete;
            }
        }
        Ok(())
    }

    fn take_packets(&mut self) -> Result<()> {
        while let Some((peer, packet)) = self.transport.poll()? {
            match packet {
                Packet::Send(request) if request.envelope.call < self.call => {}
                Packet::Send(request) => {
                    let source = Source { peer, channel: request.envelope.channel };
                    self.unmatched.0.entry(source).or_default().push_back(request);
                }
                Packet::Abort { call, reason } => _ = self.failures.entry(call).or_insert(Failure { peer, reason }),
            }
        }
        Ok(())
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        let Pending { transfer, state, .. } = self.first_incomplete().expect("the transfer that is waited for");
        let missing = match state {
            State::Matching(matched) => {
                let silent = transfer.receives.iter().zip(matched).filter(|(_, request)| request.is_none());
                list_devices(&silent.map(|(message, _)| message.peer).collect::<Vec<_>>())
            }
            State::Moving | State::Complete => "its data to move".into(),
        };
        anyhow!("{} waited {timeout:?} for {missing}; --collective-timeout sets the limit", transfer.envelope.name)
    }
}

impl Unmatched {
    /// The next request of `peer` on the channel of `own`, if it has come. It fails if that is for another exchange, or
    /// if none ever can come.
    fn take_match(&mut self, own: &Envelope, peer: usize) -> Result<Option<SendRequest>> {
        let Some(request) = self.0.get_mut(&Source { peer, channel: own.channel }).and_then(VecDeque::pop_front) else {
            ensure!(
                !self.has_ended(peer, own.call),
                "{} waits for device {peer}, which came to the end of the program without sending",
                own.name
            );
            return Ok(None);
        };
        let theirs = &request.envelope;
        ensure!(
            theirs.launch_id == own.launch_id,
            "{} has launch id {} here, but {} on device {peer}",
            own.name,
            own.launch_id,
            theirs.launch_id
        );
        let difference = if theirs.name == own.name { ", with other shapes or groups" } else { "" };
        ensure!(
            theirs.signature == own.signature,
            "mismatched collectives: this device is at {}, but device {peer} is at {}{difference}",
            own.name,
            theirs.name
        );
        Ok(Some(request))
    }

    /// Whether `peer` waits in the barrier at the end of that call.
    fn has_ended(&self, peer: usize, call: u64) -> bool {
        let mut requests = self.0.get(&Source { peer, channel: COLLECTIVE_CHANNEL }).into_iter().flatten();
        requests.any(|SendRequest { envelope, .. }| envelope.call == call && envelope.signature == END_OF_PROGRAM)
    }
}

/// Ranks as messages name them, such as "devices 1 and 3".
pub fn list_devices(ranks: &[usize]) -> String {
    /// Keeps a message to about a line.
    const MOST_NAMED: usize = 8;
    let mut words: Vec<String> = ranks.iter().take(MOST_NAMED).map(usize::to_string).collect();
    if ranks.len() > MOST_NAMED {
        words.push(format!("{} more", ranks.len() - MOST_NAMED));
    }
    match words.split_last() {
        Some((last, others @ [_, ..])) => format!("devices {} and {last}", others.join(", ")),
        _ => format!("device {}", words.concat()),
    }
}
