//! The transport between processes, over MPI's non-blocking point-to-point calls.
//!
//! A packet is one MPI message with the tag 0:
//!
//! ```text
//! | the eager segments | the packet in JSON | the length of the JSON, a usize |
//! ```
//!
//! Each larger segment follows as a message of its own, under a tag from the sender's sequence number. The receiver
//! posts its `MPI_Irecv`, straight into the array, once it has matched the packet.

use crate::runtime::collectives::transport::{
    Envelope, Packet, Payload, Segment, SendRequest, Transfer, Transport, pack, unpack,
};
use anyhow::{Context, Result, ensure};
use mpi_sys::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::zeroed;

const PACKET_TAG: c_int = 0;
/// The MPI standard promises tags up to this.
const LAST_TAG: u64 = 32767;
/// A smaller segment is copied into its packet. A guess at where two more copies cost as much as one more message.
const EAGER_LIMIT: usize = 64 << 10;
/// MPI's counts are of type `int`, and this is the largest power of two that one holds.
const LONGEST_MESSAGE: usize = 1 << 30;

/// A send or a receive under way, with its buffer if that is the transport's own.
struct Request {
    handle: MPI_Request,
    buffer: Vec<u8>,
}

// SAFETY: MPI was started for calls from any thread, one at a time, and a communicator's lock sees to that.
unsafe impl Send for Request {}

impl Request {
    /// `buffer` is kept until the request completes.
    ///
    /// # Safety
    /// The segment can be read until the request completes, and its length fits an `int`.
    unsafe fn send(segment: Segment, peer: usize, tag: c_int, buffer: Vec<u8>) -> Self {
        let (start, count, peer) = (segment.pointer().cast(), segment.bytes as c_int, peer as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            let mut handle = RSMPI_REQUEST_NULL;
            MPI_Isend(start, count, RSMPI_UINT8_T, peer, tag, RSMPI_COMM_WORLD, &mut handle);
            Self { handle, buffer }
        }
    }

    /// # Safety
    /// The segment can be written until the request completes, and its length fits an `int`.
    unsafe fn receive(segment: Segment, peer: usize, tag: c_int) -> Self {
        let (start, count, peer) = (segment.pointer().cast(), segment.bytes as c_int, peer as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            let mut handle = RSMPI_REQUEST_NULL;
            MPI_Irecv(start, count, RSMPI_UINT8_T, peer, tag, RSMPI_COMM_WORLD, &mut handle);
            Self { handle, buffer: Vec::new() }
        }
    }

    fn is_complete(&mut self) -> bool {
        let mut flag = 0;
        // SAFETY: the handle is a live request, or the null one that a completed test leaves.
        unsafe { MPI_Test(&mut self.handle, &mut flag, RSMPI_STATUS_IGNORE) };
        flag != 0
    }
}

impl Drop for Request {
    /// Leaks the buffer of a request that has not completed, since MPI may still use it.
    fn drop(&mut self) {
        // SAFETY: this reads a constant.
        if self.handle != unsafe { RSMPI_REQUEST_NULL } {
            std::mem::forget(std::mem::take(&mut self.buffer));
        }
    }
}

pub struct MpiTransport {
    size: usize,
    /// No call is made after a failure, so that MPI never touches the memory of an aborted transfer.
    has_failed: bool,
    /// Packets that are being received, after their senders' ranks.
    incoming: VecDeque<(usize, Request)>,
    /// By sequence number, the requests that each transfer waits for.
    in_flight: FxHashMap<u64, Vec<Request>>,
    /// Packets that are being sent, and that nothing waits for.
    detached: Vec<Request>,
}

impl MpiTransport {
    /// MPI must have started, with `size` processes.
    pub fn new(size: usize) -> Self {
        let (incoming, in_flight, detached) = Default::default();
        Self { size, has_failed: false, incoming, in_flight, detached }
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
        let chunks = |Segment { address, bytes }| {
            let chunk =
                move |start| Segment { address: address + start as u64, bytes: LONGEST_MESSAGE.min(bytes - start) };
            (0..bytes).step_by(LONGEST_MESSAGE).map(chunk)
        };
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
        Ok(())
    }

    fn is_complete(&mut self, sequence: u64) -> Result<bool> {
        let requests = self.in_flight.entry(sequence).or_default();
        while requests.pop_if(Request::is_complete).is_some() {}
        Ok(requests.is_empty() && self.in_flight.remove(&sequence).is_some())
    }

    fn abort(&mut self, call: u64, reason: &str) {
        if !std::mem::replace(&mut self.has_failed, true) {
            let packet = Packet::Abort { call, reason: reason.into() };
            self.detached.extend((0..self.size).filter_map(|peer| send_packet(&packet, Vec::new(), peer).ok()));
            self.detached.retain_mut(|request| !request.is_complete());
        }
    }
}
