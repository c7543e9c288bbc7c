//! The transport between threads of one process.
//!
//! Each rank has a mailbox. A small message is copied into its request. A large one stays in the sender's memory, from
//! which the receiver copies it and then acknowledges it.

use super::transport::{Packet, Payload, SendRequest, Transfer, Transport, pack, unpack};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

/// A smaller message is sent eagerly. A guess at where copying it twice costs as much as waiting for its
/// acknowledgement.
const EAGER_LIMIT: usize = 16 << 10;
/// How long a waiting rank polls before it sleeps. A guess at how long it takes to wake a thread.
const SPIN: Duration = Duration::from_micros(30);
/// Mail ends a sleep at once, so this only bounds how late a timeout is noticed. Any small value would do.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

enum Mail {
    Packet {
        sender: usize,
        packet: Packet,
    },
    /// A receiver has copied its message of the transfer with that sequence number.
    Ack {
        sequence: u64,
    },
}

/// What all ranks have in common.
struct Shared {
    mailboxes: Vec<Sender<Mail>>,
    /// The last call that a rank aborted, after which it may free its memory. Receivers hold the read lock while they
    /// copy from a sender, so an abort waits for copies that have begun, and no other begins.
    last_aborted: RwLock<Option<u64>>,
}

pub struct ThreadTransport {
    rank: usize,
    shared: Arc<Shared>,
    mailbox: Receiver<Mail>,
    /// How long it polls before it sleeps.
    spin: Duration,
    /// What ended a sleep, and is the next for `poll`.
    peeked: Option<Mail>,
    /// By sequence number, how many acknowledgements are still to come.
    missing_acks: FxHashMap<u64, usize>,
}

impl ThreadTransport {
    /// One for each of `size` ranks. Unless they `have_own_cpus`, one that polled would keep its peers from running.
    pub fn connect(size: usize, have_own_cpus: bool) -> Vec<Self> {
        let (mailboxes, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| channel()).unzip();
        let shared = Arc::new(Shared { mailboxes, last_aborted: RwLock::default() });
        let transport = |(rank, mailbox)| Self {
            rank,
            shared: shared.clone(),
            mailbox,
            spin: if have_own_cpus { SPIN } else { Duration::ZERO },
            peeked: None,
            missing_acks: FxHashMap::default(),
        };
        receivers.into_iter().enumerate().map(transport).collect()
    }

    /// Mail to a rank that has ended is dropped. Whoever waits for that rank reports it.
    fn mail(&self, peer: usize, mail: Mail) {
        self.shared.mailboxes[peer].send(mail).ok();
    }

    fn mail_packet(&self, peer: usize, packet: Packet) {
        self.mail(peer, Mail::Packet { sender: self.rank, packet });
    }
}

impl Transport for ThreadTransport {
    unsafe fn post_sends(&mut self, Transfer { envelope, sends, .. }: &Transfer) -> Result<()> {
        for message in sends {
            let payload = if envelope.is_buffered() || message.bytes() < EAGER_LIMIT {
                // SAFETY: the caller's promise.
                Payload { eager: unsafe { pack(&message.segments) }, in_place: Vec::new() }
            } else {
                *self.missing_acks.entry(envelope.sequence).or_default() += 1;
                Payload { eager: Vec::new(), in_place: message.segments.clone() }
            };
            self.mail_packet(message.peer, Packet::Send(SendRequest { envelope: envelope.clone(), payload }));
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<(usize, Packet)>> {
        while let Some(mail) = self.peeked.take().or_else(|| self.mailbox.try_recv().ok()) {
            match mail {
                Mail::Packet { sender, packet } => return Ok(Some((sender, packet))),
                Mail::Ack { sequence } => {
                    self.missing_acks.get_mut(&sequence).into_iter().for_each(|count| *count -= 1)
                }
            }
        }
        Ok(None)
    }

    unsafe fn post_receives(&mut self, transfer: &Transfer, requests: Vec<SendRequest>) -> Result<()> {
        let last_aborted = self.shared.last_aborted.read().unwrap_or_else(PoisonError::into_inner);
        for (message, SendRequest { envelope, payload }) in transfer.receives.iter().zip(requests) {
            if payload.in_place.is_empty() {
                // SAFETY: the caller's promise.
                unsafe { unpack(&payload.eager, &message.segments) }?;
                continue;
            }
            if *last_aborted >= Some(envelope.call) {
                // The sender's memory may be gone. This keeps the transfer incomplete until the abort packet ends it.
                *self.missing_acks.entry(transfer.envelope.sequence).or_default() += 1;
                break;
            }
            let lengths = message.segments.iter().map(|segment| segment.bytes);
            ensure!(lengths.eq(payload.in_place.iter().map(|segment| segment.bytes)), "a message has the wrong length");
            for (from, to) in payload.in_place.iter().zip(&message.segments) {
                // SAFETY: the sender keeps its segments until the acknowledgement, or until it aborts, which it has
                // not.
                unsafe { std::ptr::copy_nonoverlapping(from.pointer(), to.pointer(), to.bytes) };
            }
            self.mail(message.peer, Mail::Ack { sequence: envelope.sequence });
        }
        Ok(())
    }

    fn is_complete(&mut self, sequence: u64) -> Result<bool> {
        let is_complete = self.missing_acks.get(&sequence).is_none_or(|&count| count == 0);
        if is_complete {
            self.missing_acks.remove(&sequence);
        }
        Ok(is_complete)
    }

    fn back_off(&mut self, waited: Duration) {
        // To yield on a busy machine would cost a whole time slice, where a sleeping thread is woken at once.
        if waited < self.spin {
            std::hint::spin_loop();
        } else if self.peeked.is_none() {
            self.peeked = self.mailbox.recv_timeout(LONGEST_SLEEP).ok();
        }
    }

    fn abort(&mut self, call: u64, reason: &str) {
        let mut last_aborted = self.shared.last_aborted.write().unwrap_or_else(PoisonError::into_inner);
        *last_aborted = last_aborted.max(Some(call));
        self.missing_acks.clear();
        for peer in (0..self.shared.mailboxes.len()).filter(|&peer| peer != self.rank) {
            self.mail_packet(peer, Packet::Abort { call, reason: reason.into() });
        }
    }
}
