//! One rank's interface to the others: the exchanges of its model, and the runtime's own all-gather and barrier.

use super::collective::{Buffers, Collective, Operation};
use super::progress::{END_OF_PROGRAM, ProgressEngine};
use super::transport::{COLLECTIVE_CHANNEL, Envelope, Message, Segment, Transfer, Transport};
use crate::artifact::Reduction;
use anyhow::{Context, Result, ensure};
use rustc_hash::FxBuildHasher;
use std::any::Any;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How often the progress thread polls while the rank computes. A guess: often enough for the exchanges that are worth
/// overlapping, and seldom enough to leave the cores to the kernels.
const PROGRESS_PERIOD: Duration = Duration::from_micros(200);

/// The id of the runtime's own exchanges, which no program uses.
const RUNTIME_ID: u64 = u64::MAX;
/// The signature of the runtime's gathers.
const GATHER: u64 = 1;

/// An [`Exchange`](crate::artifact::Exchange) as one rank sees it. The fields that both have mean the same.
pub struct ExchangeStart<'a> {
    pub name: &'a str,
    pub signature: u64,
    pub id: u64,
    pub channel: u32,
    pub is_split: bool,
    pub overlaps: bool,
    pub part_bytes: &'a [u64],
    /// The ranks that this one sends to.
    pub targets: Vec<usize>,
    /// The ranks that it receives from.
    pub sources: Vec<usize>,
    /// The address of each array that is sent.
    pub sent: &'a [u64],
    /// The address of each array that is received into.
    pub received: &'a [u64],
    pub reduction: Option<Reduction>,
    /// The address of each.
    pub operands: &'a [u64],
}

impl ExchangeStart<'_> {
    /// The message that is part number `part` of each array.
    fn message(&self, peer: usize, arrays: &[u64], part: usize) -> Message {
        let segment =
            |(&start, &bytes): (&u64, &u64)| Segment { address: start + part as u64 * bytes, bytes: bytes as usize };
        Message { peer, segments: arrays.iter().zip(self.part_bytes).map(segment).collect() }
    }

    /// The library's operation that can do this exchange, if there is one.
    fn operation(&self, transport: &dyn Transport) -> Option<Operation> {
        if self.channel != COLLECTIVE_CHANNEL || self.targets != self.sources {
            return None;
        }
        let reducing = self.reduction.map(|reduction| match self.is_split && !reduction.is_first_half {
            true => Operation::ReduceScatter(reduction),
            false => Operation::AllReduce(reduction),
        });
        let mut operations = reducing.into_iter().chain((!self.is_split).then_some(Operation::AllGather));
        operations.find(|&operation| transport.offers(operation, &self.sources, self.part_bytes))
    }

    /// The memory that `operation` works on for the array of that number.
    fn buffers(&self, operation: Operation, array: usize) -> Buffers {
        let part = self.part_bytes[array] as usize;
        let whole = part * self.sources.len();
        let (from, sent, received) = match (operation, self.operands.get(array)) {
            (Operation::AllGather, _) => (self.sent[array], part, whole),
            (Operation::AllReduce(_), Some(&operand)) => (operand, whole, whole),
            (Operation::AllReduce(_), None) => (self.sent[array], part, part),
            (Operation::ReduceScatter(_), _) => (self.sent[array], whole, part),
        };
        Buffers {
            sent: Segment { address: from, bytes: sent },
            received: Segment { address: self.received[array], bytes: received },
            padding: Segment { address: self.received[array] + received as u64, bytes: whole - received },
        }
    }

    fn transfer(&self, envelope: Envelope, transport: &dyn Transport) -> Transfer {
        let envelope = Envelope { channel: self.channel, is_on_host: false, ..envelope };
        match self.operation(transport) {
            None => self.point_to_point(envelope),
            Some(Operation::AllReduce(Reduction { is_first_half: true, .. })) => {
                Transfer { envelope, sends: Vec::new(), receives: Vec::new(), collective: None }
            }
            Some(operation) => {
                let arrays = (0..self.part_bytes.len()).map(|array| self.buffers(operation, array)).collect();
                let collective = Some(Collective { operation, group: self.sources.clone(), arrays });
                let messages = Vec::from_iter(self.sources.iter().copied().map(Message::empty));
                Transfer { envelope, sends: messages.clone(), receives: messages, collective }
            }
        }
    }

    fn point_to_point(&self, envelope: Envelope) -> Transfer {
        let send = |(k, &peer)| self.message(peer, self.sent, if self.is_split { k } else { 0 });
        let receive = |(k, &peer)| self.message(peer, self.received, k);
        let mut sends: Vec<_> = self.targets.iter().enumerate().map(send).collect();
        let mut receives: Vec<_> = self.sources.iter().enumerate().map(receive).collect();
        // Where data goes only one way, as in a permute, an empty message goes the other, so that both ends see a
        // mismatch.
        if self.channel == COLLECTIVE_CHANNEL && self.targets != self.sources {
            let empty = |&peer: &usize| Message::empty(peer);
            sends.extend(self.sources.iter().filter(|peer| !self.targets.contains(peer)).map(empty));
            receives.extend(self.targets.iter().filter(|peer| !self.sources.contains(peer)).map(empty));
        }
        Transfer { envelope, sends, receives, collective: None }
    }
}

/// Holds what the ranks of one model in this process have in common, for a transport that needs such a thing.
pub type ProcessState = Arc<OnceLock<Arc<dyn Any + Send + Sync>>>;

pub struct Communicator {
    pub rank: usize,
    /// The number of ranks.
    pub size: usize,
    timeout: Duration,
    process_state: ProcessState,
    has_groups: AtomicBool,
    /// Emptied when the communicator is dropped, which tells the progress thread to end.
    engine: Arc<Mutex<Option<ProgressEngine>>>,
    /// Started by the first exchange that overlaps with kernels.
    progress_thread: OnceLock<std::io::Result<JoinHandle<()>>>,
}

fn lock(engine: &Mutex<Option<ProgressEngine>>) -> MutexGuard<'_, Option<ProgressEngine>> {
    engine.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Communicator {
    pub fn new(
        transport: Box<dyn Transport>,
        rank: usize,
        size: usize,
        timeout: Duration,
        process_state: ProcessState,
    ) -> Self {
        let engine = Arc::new(Mutex::new(Some(ProgressEngine::new(transport))));
        Self {
            rank,
            size,
            timeout,
            process_state,
            has_groups: AtomicBool::new(false),
            engine,
            progress_thread: OnceLock::new(),
        }
    }

    fn with_engine<T>(&self, act: impl FnOnce(&mut ProgressEngine) -> T) -> T {
        act(lock(&self.engine).as_mut().expect("a live communicator"))
    }

    /// Replaces the transport by one that is built on it.
    pub fn wrap_transport(&self, wrap: impl FnOnce(Box<dyn Transport>) -> Box<dyn Transport>) {
        let mut slot = lock(&self.engine);
        let mut engine = slot.take().expect("a live communicator");
        engine.transport = wrap(engine.transport);
        *slot = Some(engine);
    }

    /// The same value for each of the model's ranks in this process.
    pub fn process_state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.process_state.get_or_init(|| Arc::new(T::default())).clone().downcast().expect("state of one type")
    }

    /// Readies the transport for collectives among these groups. Every rank calls this once, within a call.
    pub fn join_groups(&self, groups: &[Vec<usize>]) -> Result<()> {
        let Some(own) = self.with_engine(|engine| engine.transport.invite(groups))? else { return Ok(()) };
        // This also shows that all ranks have come with the same groups. A library would wait for that for ever.
        let signature = FxBuildHasher.hash_one(groups).max(GATHER + 1);
        let invitations = self.gather_any_lengths("the forming of groups", signature, &own)?;
        self.has_groups.store(!groups.is_empty(), Ordering::Relaxed);
        self.with_engine(|engine| engine.transport.join(groups, &invitations))
    }

    /// Whether the model has groups, and the transport has collectives for them.
    pub fn has_groups(&self) -> bool {
        self.has_groups.load(Ordering::Relaxed)
    }

    /// Does `work` as the next call, as every other rank must. If it fails here, the call is aborted on all of them.
    pub fn call<T>(&self, launch_id: i32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.with_engine(|engine| engine.begin_call(launch_id));
        work().inspect_err(|error| self.with_engine(|engine| engine.abort(error)))
    }

    /// Starts an exchange, and does not wait for any peer.
    ///
    /// # Safety
    /// This is within a [`call`](Self::call). Each array holds the parts that the exchange gives it. Nothing else
    /// writes them, or reads those that are received, until [`end`](Self::end) or the end of the call.
    pub unsafe fn start(&self, exchange: &ExchangeStart) -> Result<()> {
        let peers_exist = exchange.targets.iter().chain(&exchange.sources).all(|&peer| peer < self.size);
        ensure!(peers_exist, "{} involves a device that does not exist", exchange.name);
        self.with_engine(|engine| {
            let envelope = engine.next_envelope(exchange.name, exchange.signature);
            let transfer = exchange.transfer(envelope, &*engine.transport);
            // SAFETY: the caller's promise.
            unsafe { engine.start(exchange.id, transfer) }.with_context(|| exchange.name.to_owned())
        })?;
        if exchange.overlaps { self.wake_progress_thread() } else { Ok(()) }
    }

    /// Waits until the exchange is done with its arrays.
    pub fn end(&self, id: u64) -> Result<()> {
        self.with_engine(|engine| engine.end(id, self.timeout))
    }

    /// The barrier at the end of the program, which is also an all-gather of `own`.
    pub fn finish(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let all = self.gather_any_lengths("the end of the program", END_OF_PROGRAM, own)?;
        self.with_engine(|engine| engine.check_nothing_is_left()).map(|()| all)
    }

    /// Gives rank 0 each rank's bytes, which are in host memory and of any length. `name` is for errors.
    pub fn gather_on_first(&self, name: &str, own: &[u8]) -> Result<Option<Vec<Vec<u8>>>> {
        let (lengths, is_first) = (self.gather_lengths(name, GATHER, own)?, self.rank == 0);
        let all = self.gather(name, GATHER, own, 0..1, if is_first { lengths } else { Vec::new() })?;
        Ok(is_first.then_some(all))
    }

    /// Gives every rank each rank's bytes. It gathers the lengths, and then the bytes if there are any.
    fn gather_any_lengths(&self, name: &str, signature: u64, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = self.gather_lengths(name, signature, own)?;
        if lengths.iter().all(|&length| length == 0) {
            return Ok(vec![Vec::new(); self.size]);
        }
        self.gather(name, GATHER, own, 0..self.size, lengths)
    }

    fn gather_lengths(&self, name: &str, signature: u64, own: &[u8]) -> Result<Vec<usize>> {
        let (length, widths) = (own.len().to_le_bytes(), vec![size_of::<usize>(); self.size]);
        let lengths = self.gather(name, signature, &length, 0..self.size, widths)?;
        Ok(lengths.iter().map(|bytes| usize::from_le_bytes(bytes.as_chunks().0[0])).collect())
    }

    /// Sends `own` to the `targets`, and receives from as many ranks as there are `lengths`.
    fn gather(
        &self,
        name: &str,
        signature: u64,
        own: &[u8],
        targets: Range<usize>,
        lengths: Vec<usize>,
    ) -> Result<Vec<Vec<u8>>> {
        let mut all: Vec<Vec<u8>> = lengths.into_iter().map(|length| vec![0; length]).collect();
        let sends = targets.map(|peer| Message { peer, segments: vec![Segment::of(own)] }).collect();
        let receive = |(peer, bytes): (usize, &mut Vec<u8>)| Message { peer, segments: vec![Segment::of_mut(bytes)] };
        let receives = all.iter_mut().enumerate().map(receive).collect();
        self.with_engine(|engine| {
            let transfer =
                Transfer { envelope: engine.next_envelope(name, signature), sends, receives, collective: None };
            // SAFETY: the buffers outlive the transfer, which ends or is aborted here.
            let started = unsafe { engine.start(RUNTIME_ID, transfer) };
            started.and_then(|()| engine.end(RUNTIME_ID, self.timeout)).inspect_err(|error| engine.abort(error))
        })?;
        Ok(all)
    }

    fn wake_progress_thread(&self) -> Result<()> {
        let thread = self.progress_thread.get_or_init(|| {
            let engine = Arc::clone(&self.engine);
            thread::Builder::new().name(format!("progress {}", self.rank)).spawn(move || {
                loop {
                    let has_more = lock(&engine).as_mut().map(ProgressEngine::progress_in_background);
                    match has_more {
                        Some(true) => thread::sleep(PROGRESS_PERIOD),
                        Some(false) => thread::park(),
                        None => return,
                    }
                }
            })
        });
        thread.as_ref().ok().context("cannot start a thread to run collectives")?.thread().unpark();
        Ok(())
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        drop(lock(&self.engine).take());
        if let Some(Ok(thread)) = self.progress_thread.take() {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
}
