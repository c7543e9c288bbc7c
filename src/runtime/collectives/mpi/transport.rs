//! The transport between processes, over MPI's non-blocking calls.
//!
//! A packet is one MPI message with the tag 0:
//!
//! ```text
//! | the eager segments | the packet in JSON | the length of the JSON, a usize |
//! ```
//!
//! Each larger segment follows as a message of its own, under a tag from the sender's sequence number. The receiver
//! posts its `MPI_Irecv`, straight into the array, once it has matched the packet.

use super::collectives::{Groups, Running};
use super::request::{EAGER_LIMIT, Request, chunks};
use super::{Membership, Session, with_watchdog};
use crate::runtime::collectives::Operation;
use crate::runtime::collectives::transport::{
    Envelope, Packet, Payload, Segment, SendRequest, Transfer, Transport, pack, unpack,
};
use anyhow::{Context, Result, ensure};
use mpi_sys::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::zeroed;
use std::time::Duration;

const PACKET_TAG: c_int = 0;
/// The MPI standard promises tags up to this.
const LAST_TAG: u64 = 32767;

pub struct MpiTransport {
    world: Membership,
    timeout: Duration,
    groups: Groups,
    /// No call is made after a failure, so that MPI never touches the memory of an aborted transfer.
    has_failed: bool,
    /// Packets that are being received, after their senders' ranks.
    incoming: VecDeque<(usize, Request)>,
    /// By sequence number, the requests that each transfer waits for.
    in_flight: FxHashMap<u64, Vec<Request>>,
    /// Likewise, their collectives.
    collectives: FxHashMap<u64, Running>,
    /// Packets that are being sent, and that nothing waits for.
    detached: Vec<Request>,
}

impl MpiTransport {
    pub fn new(&Session { world, timeout, .. }: &Session) -> Self {
        let (groups, incoming, in_flight, collectives, detached) = Default::default();
        Self { world, timeout, groups, has_failed: false, incoming, in_flight, collectives, detached }
    }
}

impl Drop for MpiTransport {
    fn drop(&mut self) {
        if !self.has_failed {
            self.groups.leave();
        }
    }
}

/// How the segments of a message travel. Sender and receiver each work this out, from the same sizes.
struct Protocol {
    /// Within the packet.
    eager: Vec<Segment>,
    /// Each as one MPI message.
    rendezvous: Vec<Segment>,
}

impl Protocol {
    fn choose(envelope: &Envelope, segments: &[Segment]) -> Self {
        let (eager, large): (_, Vec<Segment>) =
            segments.iter().partition(|segment| envelope.is_buffered() || segment.bytes < EAGER_LIMIT);
        Self { eager, rendezvous: large.into_iter().flat_map(chunks).collect() }
    }
}

fn rendezvous_tag(envelope: &Envelope) -> c_int {
    (1 + envelope.sequence % LAST_TAG) as c_int
}

fn send_packet(packet: &Packet, eager: Vec<u8>, peer: usize) -> Result<Request> {
    let (eager_length, mut bytes) = (eager.len(), eager);
    serde_json::to_writer(&mut bytes, packet)?;
    bytes.extend((bytes.len() - eager_length).to_le_bytes());
    ensure!(c_int::try_from(bytes.len()).is_ok(), "MPI cannot buffer a message of {eager_length} bytes");
    // SAFETY: the request owns the bytes.
    Ok(unsafe { Request::send(Segment::of(&bytes), peer, PACKET_TAG, bytes) })
}

fn decode_packet(mut bytes: Vec<u8>) -> Option<Packet> {
    let (rest, json_length) = bytes.split_last_chunk()?;
    let eager_length = rest.len().checked_sub(usize::from_le_bytes(*json_length))?;
    let mut packet = serde_json::from_slice(&rest[eager_length..]).ok()?;
    if let Packet::Send(request) = &mut packet {
        bytes.truncate(eager_length);
        request.payload.eager = bytes;
    }
    Some(packet)
}

impl Transport for MpiTransport {
    fn invite(&mut self, groups: &[Vec<usize>]) -> Result<Option<Vec<u8>>> {
        Ok((!groups.is_empty()).then(Vec::new))
    }

    fn join(&mut self, groups: &[Vec<usize>], _: &[Vec<u8>]) -> Result<()> {
        self.groups = with_watchdog(self.timeout, "form groups", || Groups::join(groups, self.world.rank));
        Ok(())
    }

    fn offers(&self, operation: Operation, group: &[usize], part_bytes: &[u64]) -> bool {
        self.groups.offer(operation, group, part_bytes)
    }

    unsafe fn post_sends(&mut self, Transfer { envelope, sends, .. }: &Transfer) -> Result<()> {
        ensure!(!self.has_failed, "MPI cannot be used again after a failure");
        let packet = Packet::Send(SendRequest { envelope: envelope.clone(), payload: Payload::default() });
        let requests = if envelope.is_buffered() {
            &mut self.detached
        } else {
            self.in_flight.entry(envelope.sequence).or_default()
        };
        for message in sends {
            let Protocol { eager, rendezvous } = Protocol::choose(envelope, &message.segments);
            // SAFETY: the caller's promise, and no segment is longer than an `int` counts.
            unsafe {
                requests.push(send_packet(&packet, pack(&eager), message.peer)?);
                let send = |segment| Request::send(segment, message.peer, rendezvous_tag(envelope), Vec::new());
                requests.extend(rendezvous.into_iter().map(send));
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<(usize, Packet)>> {
        self.detached.retain_mut(|request| !request.is_complete());
        // SAFETY: each call is given variables for its results, and the buffer has the probed length and goes with its
        // request.
        unsafe {
            let (mut flag, mut message, mut status, mut count) = (0, RSMPI_MESSAGE_NULL, zeroed::<MPI_Status>(), 0);
            loop {
                MPI_Improbe(RSMPI_ANY_SOURCE, PACKET_TAG, RSMPI_COMM_WORLD, &mut flag, &mut message, &mut status);
                if flag == 0 {
                    break;
                }
                MPI_Get_count(&status, RSMPI_UINT8_T, &mut count);
                let mut request = Request { handle: RSMPI_REQUEST_NULL, buffer: vec![0; count as usize] };
                MPI_Imrecv(request.buffer.as_mut_ptr().cast(), count, RSMPI_UINT8_T, &mut message, &mut request.handle);
                self.incoming.push_back((status.MPI_SOURCE as usize, request));
            }
        }
        let Some((peer, mut request)) = self.incoming.pop_front_if(|(_, request)| request.is_complete()) else {
            return Ok(None);
        };
        let packet = decode_packet(std::mem::take(&mut request.buffer));
        Ok(Some((peer, packet.with_context(|| format!("process {peer} does not run this version of xla-aot"))?)))
    }

    unsafe fn post_receives(&mut self, transfer: &Transfer, requests: Vec<SendRequest>) -> Result<()> {
        let in_flight = self.in_flight.entry(transfer.envelope.sequence).or_default();
        for (message, SendRequest { envelope, payload }) in transfer.receives.iter().zip(requests) {
            let Protocol { eager, rendezvous } = Protocol::choose(&envelope, &message.segments);
            // SAFETY: the caller's promise, and no segment is longer than an `int` counts.
            unsafe {
                unpack(&payload.eager, &eager)?;
                let receive = |segment| Request::receive(segment, message.peer, rendezvous_tag(&envelope));
                in_flight.extend(rendezvous.into_iter().map(receive));
            }
        }
        if let Some(collective) = &transfer.collective {
            // SAFETY: the caller's promise.
            self.collectives.insert(transfer.envelope.sequence, unsafe { self.groups.start(collective) });
        }
        Ok(())
    }

    fn is_complete(&mut self, sequence: u64) -> Result<bool> {
        if let Some(running) = self.collectives.get_mut(&sequence) {
            // SAFETY: the promise made to `post_sends` holds until this says that the transfer is complete.
            if !unsafe { running.try_finish() }? {
                return Ok(false);
            }
            self.collectives.remove(&sequence);
        }
        let requests = self.in_flight.entry(sequence).or_default();
        while requests.pop_if(Request::is_complete).is_some() {}
        Ok(requests.is_empty() && self.in_flight.remove(&sequence).is_some())
    }

    fn abort(&mut self, call: u64, reason: &str) {
        if !std::mem::replace(&mut self.has_failed, true) {
            let packet = Packet::Abort { call, reason: reason.into() };
            self.detached.extend((0..self.world.size).filter_map(|peer| send_packet(&packet, Vec::new(), peer).ok()));
            self.detached.retain_mut(|request| !request.is_complete());
        }
    }
}
