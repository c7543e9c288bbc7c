//! The transport between GPUs. Packets go over the host's transport, and NCCL then moves the data on a stream of its
//! own.
//!
//! So NCCL is only ever given transfers that all ends have agreed on, and cannot hang on a mismatch. A buffered
//! transfer, whose sender must not wait for its receiver, is staged through host memory instead.

mod clique;
mod library;

use crate::runtime::collectives::{
    Communicator, Message, Operation, Packet, Segment, SendRequest, Transfer, Transport,
};
use crate::runtime::device::gpu::Gpu;
use crate::runtime::device::gpu::status::{Status, warn_of};
use crate::runtime::device::gpu::stream::{Event, Stream};
use anyhow::{Context, Result, ensure};
use clique::{Clique, Part};
use cudarc::driver::result as cu;
use cudarc::driver::sys::CUstream;
use library::{Nccl, UniqueId, in_nccl};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

struct NcclTransport {
    host: Box<dyn Transport>,
    nccl: &'static Nccl,
    rank: usize,
    size: usize,
    /// Those of the model's collectives.
    groups: BTreeSet<Vec<usize>>,
    has_failed: bool,
    /// Where the kernels run. It is used only during calls, which its owner outlives.
    compute: CUstream,
    /// By sequence number, the end of the kernels before each transfer whose receives are not posted yet.
    ready: FxHashMap<u64, Event>,
    /// The sequence numbers of the transfers that the clique has.
    submitted: FxHashSet<u64>,
    /// The end of the kernels before the latest transfer.
    backlog: Option<Event>,
    /// For the copies of buffered transfers.
    staging: Stream,
    /// After those, since dropping it changes the current context.
    clique: Arc<Mutex<Clique>>,
    /// Last, so that it is dropped after what lives in it.
    gpu: Arc<Gpu>,
}

// SAFETY: any thread may use the driver's handles, one at a time, and each method enters the context first.
unsafe impl Send for NcclTransport {}

/// Has NCCL carry the data of `communicator`, which must [join its groups](Communicator::join_groups) next.
pub fn connect(communicator: &Communicator, gpu: Arc<Gpu>, compute: &Stream) -> Result<()> {
    let (nccl, &Communicator { rank, size, .. }) = (Nccl::get()?, communicator);
    gpu.context.enter()?;
    let (staging, clique) = (Stream::new()?, communicator.process_state::<Mutex<Clique>>());
    communicator.wrap_transport(|host| {
        let (groups, ready, submitted) = Default::default();
        let (has_failed, compute, backlog) = (false, compute.0, None);
        let transport = NcclTransport {
            host,
            nccl,
            rank,
            size,
            clique,
            groups,
            has_failed,
            compute,
            ready,
            submitted,
            backlog,
            staging,
            gpu,
        };
        transport.clique().add(nccl, rank, size, transport.gpu.clone());
        Box::new(transport)
    });
    Ok(())
}

/// The transfer with each message in a buffer of the host, or with nothing in it if there are no buffers.
fn on_host(transfer: &Transfer, sent: &[Vec<u8>], received: &mut [Vec<u8>]) -> Transfer {
    let (mut sent, mut received) =
        (sent.iter().map(|bytes| Segment::of(bytes)), received.iter_mut().map(|bytes| Segment::of_mut(bytes)));
    let moved =
        |message: &Message, segment: Option<Segment>| Message { peer: message.peer, segments: Vec::from_iter(segment) };
    Transfer {
        envelope: transfer.envelope.clone(),
        sends: transfer.sends.iter().map(|message| moved(message, sent.next())).collect(),
        receives: transfer.receives.iter().map(|message| moved(message, received.next())).collect(),
        collective: None,
    }
}

/// A buffer for each message of a buffered transfer.
fn buffers(transfer: &Transfer, messages: &[Message]) -> Vec<Vec<u8>> {
    messages.iter().filter(|_| transfer.envelope.is_buffered()).map(|message| vec![0; message.bytes()]).collect()
}

impl NcclTransport {
    /// Calls `copy` on each segment of the messages, with its part of their buffers, and waits for the stream.
    fn stage(
        &self,
        messages: &[Message],
        buffers: &mut [Vec<u8>],
        copy: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let copied = messages.iter().zip(buffers).try_for_each(|(message, buffer)| {
            let mut rest = &mut buffer[..];
            message
                .segments
                .iter()
                .try_for_each(|segment| copy(segment.address, rest.split_off_mut(..segment.bytes).expect("room")))
        });
        self.staging.synchronize().and(copied)
    }

    fn clique(&self) -> MutexGuard<'_, Clique> {
        self.clique.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The groups that get a communicator: these, and all ranks in order.
    fn with_everyone(&self, groups: &[Vec<usize>]) -> BTreeSet<Vec<usize>> {
        groups.iter().cloned().chain([(0..self.size).collect()]).collect()
    }
}

impl Transport for NcclTransport {
    /// The id of each group whose first member this is.
    fn invite(&mut self, groups: &[Vec<usize>]) -> Result<Option<Vec<u8>>> {
        let mut ids = Vec::new();
        for _ in self.with_everyone(groups).iter().filter(|group| group[0] == self.rank) {
            let mut id = UniqueId([0; _]);
            // SAFETY: the variable is live.
            self.nccl.check(unsafe { (self.nccl.get_unique_id)(&mut id) }, "start")?;
            ids.extend(id.0);
        }
        Ok(Some(ids))
    }

    fn join(&mut self, groups: &[Vec<usize>], invitations: &[Vec<u8>]) -> Result<()> {
        self.groups = groups.iter().cloned().collect();
        let mut ids = Vec::from_iter(invitations.iter().map(|bytes| bytes.as_chunks().0.iter()));
        let with_id = |group: Vec<usize>| {
            let id = ids[group[0]].next().with_context(|| format!("device {} sent no id for NCCL", group[0]))?;
            Ok((group, UniqueId(*id)))
        };
        let groups = self.with_everyone(groups).into_iter().map(with_id).collect::<Result<Vec<_>>>()?;
        // The clique may leave another rank's context current.
        self.clique().join(self.nccl, &groups).and(self.gpu.context.enter())
    }

    fn offers(&self, operation: Operation, group: &[usize], _: &[u64]) -> bool {
        operation.reduction().is_none_or(|reduction| in_nccl(reduction).is_some()) && self.groups.contains(group)
    }

    unsafe fn post_sends(&mut self, transfer: &Transfer) -> Result<()> {
        if transfer.envelope.is_on_host {
            // SAFETY: the caller's promise.
            return unsafe { self.host.post_sends(transfer) };
        }
        ensure!(!self.has_failed, "NCCL cannot be used again after a failure");
        self.gpu.context.enter()?;
        // SAFETY: this is within a call.
        let (ready, backlog) = unsafe { (Event::after(self.compute)?, Event::after(self.compute)?) };
        self.backlog = Some(backlog);
        let mut sent = buffers(transfer, &transfer.sends);
        if !sent.is_empty() {
            self.staging.wait_for(&ready)?;
            let stream = self.staging.0;
            // SAFETY: the caller's promise, and the copies end before the buffers do.
            let download =
                |from, to: &mut [u8]| unsafe { cu::memcpy_dtoh_async(to, from, stream) }.to("copy from the GPU");
            self.stage(&transfer.sends, &mut sent, download)?;
        }
        self.ready.insert(transfer.envelope.sequence, ready);
        // SAFETY: the messages are empty, or are buffered and so copied at once.
        unsafe { self.host.post_sends(&on_host(transfer, &sent, &mut [])) }
    }

    fn poll(&mut self) -> Result<Option<(usize, Packet)>> {
        self.host.poll()
    }

    unsafe fn post_receives(&mut self, transfer: &Transfer, requests: Vec<SendRequest>) -> Result<()> {
        if transfer.envelope.is_on_host {
            // SAFETY: the caller's promise.
            return unsafe { self.host.post_receives(transfer, requests) };
        }
        self.gpu.context.enter()?;
        let ready = self.ready.remove(&transfer.envelope.sequence).expect("a transfer whose sends were posted");
        let mut received = buffers(transfer, &transfer.receives);
        // SAFETY: the messages are empty, or are buffered and so copied at once.
        unsafe { self.host.post_receives(&on_host(transfer, &[], &mut received), requests) }?;
        if transfer.envelope.is_buffered() {
            self.staging.wait_for(&ready)?;
            // SAFETY: the caller's promise, and the copies end before the buffers do.
            let upload =
                |to, from: &mut [u8]| unsafe { cu::memcpy_htod_async(to, from, self.staging.0) }.to("copy to the GPU");
            return self.stage(&transfer.receives, &mut received, upload);
        }
        self.submitted.insert(transfer.envelope.sequence);
        // SAFETY: the caller's promise.
        let submitted =
            unsafe { self.clique().submit(self.nccl, self.rank, Part { transfer: transfer.clone(), ready }) };
        submitted.and(self.gpu.context.enter())
    }

    fn is_complete(&mut self, sequence: u64) -> Result<bool> {
        if self.submitted.contains(&sequence) {
            self.gpu.context.enter()?;
            if !self.clique().is_complete(self.rank, sequence)? {
                return Ok(false);
            }
            self.submitted.remove(&sequence);
        }
        self.host.is_complete(sequence)
    }

    fn is_computing(&mut self) -> Result<bool> {
        let Some(backlog) = &self.backlog else { return Ok(false) };
        self.gpu.context.enter().and_then(|()| Ok(!backlog.has_passed()?))
    }

    fn abort(&mut self, call: u64, reason: &str) {
        self.host.abort(call, reason);
        self.has_failed = true;
        self.clique().abort();
        warn_of(self.gpu.context.enter());
        self.ready.clear();
        self.submitted.clear();
        self.backlog = None;
    }
}

impl Drop for NcclTransport {
    fn drop(&mut self) {
        // The events and the stream are dropped next, and need their context.
        warn_of(self.gpu.context.enter());
    }
}
