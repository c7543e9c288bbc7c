//! The interface that threads, MPI and NCCL each provide, and what passes through it.

use super::collective::{Collective, Operation};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

/// The channel of every collective. The others belong to pairs of HLO's `send` and `recv`.
pub const COLLECTIVE_CHANNEL: u32 = 0;

/// How long a waiting rank polls without sleeping. A guess at how late a peer is that is in step with it.
const SPIN: Duration = Duration::from_millis(2);
/// How long it then sleeps between polls. This is Linux's default timer slack, so a shorter sleep would gain little.
const NAP: Duration = Duration::from_micros(50);

/// One rank's connection to all the others, and to itself. No method waits for a peer but `join` and
/// `back_off`.
///
/// A transfer goes through `post_sends`, then `post_receives` once `poll` has given a request from each of its sources,
/// and then `is_complete` until that is true.
pub trait Transport: Send {
    /// What this rank must tell all others before they [join](Transport::join) these groups. None if the transport has
    /// no collectives of its own, and so no use for groups.
    fn invite(&mut self, _groups: &[Vec<usize>]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Makes the library's communicator for each group that this rank is in, given every rank's invitation. All ranks
    /// have come this far, and have the same groups.
    fn join(&mut self, _groups: &[Vec<usize>], _invitations: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    /// Whether its library does that among that group, on arrays with such parts, and with HLO's results but for the
    /// order of a sum. All members must answer alike. For an all-reduce, the parts must not matter.
    fn offers(&self, _operation: Operation, _group: &[usize], _part_bytes: &[u64]) -> bool {
        false
    }

    /// Gives each peer of `transfer.sends` a [`SendRequest`].
    ///
    /// # Safety
    /// The transfer's memory is allocated, and nothing else writes it or reads what it receives, until it
    /// [is complete](Transport::is_complete) or [aborted](Transport::abort).
    unsafe fn post_sends(&mut self, transfer: &Transfer) -> Result<()>;

    /// The next packet that has come, after its sender's rank. Those of one sender keep their order.
    fn poll(&mut self) -> Result<Option<(usize, Packet)>>;

    /// Starts to fill `transfer.receives`, given the request that matches each, and starts any collective. So a library
    /// is given only collectives that all members have agreed on, and in the same order on each.
    ///
    /// # Safety
    /// The transfer's sends were posted, and the requests came from this transport in the current call.
    unsafe fn post_receives(&mut self, transfer: &Transfer, requests: Vec<SendRequest>) -> Result<()>;

    /// Whether the transfer with that [sequence number](Envelope::sequence) is done with its memory. It says so once.
    fn is_complete(&mut self, sequence: u64) -> Result<bool>;

    /// Whether the device is still running kernels from before its latest transfer. That time does not count towards
    /// the timeout, since the rank is not yet waiting for anyone.
    fn is_computing(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Pauses between two polls, in a wait that has lasted `waited`.
    ///
    /// The default suits a transport that cannot wake a thread: MPI moves data only within its calls, and a GPU must be
    /// asked.
    fn back_off(&mut self, waited: Duration) {
        if waited < SPIN { std::thread::yield_now() } else { std::thread::sleep(NAP) }
    }

    /// Gives up every transfer of that call, and sends [`Packet::Abort`] to the peers.
    fn abort(&mut self, call: u64, reason: &str);
}

/// One rank's part in an exchange.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub envelope: Envelope,
    pub sends: Vec<Message>,
    pub receives: Vec<Message>,
    /// One that the transport [offers](Transport::offers). It moves the data, and the messages are empty.
    pub collective: Option<Collective>,
}

/// The data that goes to one peer, or comes from it: a segment for each array of the exchange.
#[derive(Clone, Debug)]
pub struct Message {
    pub peer: usize,
    pub segments: Vec<Segment>,
}

/// A contiguous range of memory, like an `iovec`.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: u64,
    pub bytes: usize,
}

/// Identifies a transfer, so that a receiver can match its messages and check that it is in the same exchange.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// Counts the sender's calls.
    pub call: u64,
    /// Counts the sender's transfers.
    pub sequence: u64,
    /// The user's name for the execution. Both ends must have the same.
    pub launch_id: i32,
    /// Messages between two ranks on one channel match in order.
    pub channel: u32,
    /// Stands for what the exchange does. Both ends must have the same.
    pub signature: u64,
    /// The instruction, for errors.
    pub name: Arc<str>,
    /// Whether the segments are in host memory, whatever the rank's device.
    pub is_on_host: bool,
}

/// A control message between ranks.
#[derive(Debug, Serialize, Deserialize)]
pub enum Packet {
    Send(SendRequest),
    /// The sender has failed in that call.
    Abort {
        call: u64,
        reason: String,
    },
}

/// Announces a message to its receiver: the "request to send" of a rendezvous.
#[derive(Debug, Serialize, Deserialize)]
pub struct SendRequest {
    pub envelope: Envelope,
    #[serde(skip)]
    pub payload: Payload,
}

#[derive(Debug, Default)]
pub struct Payload {
    /// A copy of the segments that are sent eagerly, one after another.
    pub eager: Vec<u8>,
    /// Between threads, the segments that the receiver reads from the sender's memory.
    pub in_place: Vec<Segment>,
}

impl Envelope {
    /// Whether the sends must complete without their receivers, as HLO's `send` must. They are then eager at any size.
    pub fn is_buffered(&self) -> bool {
        self.channel != COLLECTIVE_CHANNEL
    }
}

impl Segment {
    pub fn of(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance() as u64, bytes: bytes.len() }
    }

    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self { address: bytes.as_mut_ptr().expose_provenance() as u64, bytes: bytes.len() }
    }

    pub fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

impl Message {
    pub fn empty(peer: usize) -> Self {
        Self { peer, segments: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }
}

/// Copies the segments into one buffer.
///
/// # Safety
/// The segments can be read.
pub unsafe fn pack(segments: &[Segment]) -> Vec<u8> {
    // SAFETY: the caller's promise.
    let bytes =
        |segment: &Segment| unsafe { std::slice::from_raw_parts(segment.pointer().cast_const(), segment.bytes) };
    segments.iter().map(bytes).collect::<Vec<_>>().concat()
}

/// The inverse of [`pack`].
///
/// # Safety
/// The segments can be written.
pub unsafe fn unpack(mut packed: &[u8], segments: &[Segment]) -> Result<()> {
    let room: usize = segments.iter().map(|segment| segment.bytes).sum();
    ensure!(packed.len() == room, "a message has the wrong length");
    for segment in segments {
        // SAFETY: the caller's promise, and `packed` holds enough for this segment and the rest.
        unsafe { ptr::copy_nonoverlapping(packed.as_ptr(), segment.pointer(), segment.bytes) };
        packed = &packed[segment.bytes..];
    }
    Ok(())
}
