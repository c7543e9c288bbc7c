//! The transport between GPUs. Packets go over the host's transport, and NCCL then moves the data on a stream of its
//! own.
//!
//! So NCCL is only ever given transfers that both ends have agreed on, and cannot hang on a mismatch. A buffered
//! transfer, whose sender must not wait for its receiver, is staged through host memory instead.

use crate::error::MachineLacks;
use crate::runtime::collectives::{Communicator, Message, Packet, Segment, SendRequest, Transfer, Transport};
use crate::runtime::device::gpu::Context;
use crate::runtime::device::gpu::status::{Status, warn_of};
use crate::runtime::device::gpu::stream::{Event, Stream};
use anyhow::{Result, anyhow, ensure};
use cudarc::driver::result as cu;
use cudarc::driver::sys::CUstream;
use cudarc::nccl::result::{self as nccl, NcclError};
use cudarc::nccl::sys::{self, ncclDataType_t::ncclUint8};
use rustc_hash::FxHashMap;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

fn check<T>(outcome: Result<T, NcclError>, action: &str) -> Result<T> {
    outcome.map_err(|NcclError(status)| anyhow!("NCCL cannot {action}: {status:?}; NCCL_DEBUG=WARN says more"))
}

struct NcclTransport {
    host: Box<dyn Transport>,
    /// NCCL's communicator. Null once it has been aborted.
    comm: sys::ncclComm_t,
    /// Where the kernels run. It is used only during calls, which its owner outlives.
    compute: CUstream,
    /// For each transfer, by sequence number: the end of the kernels before it, and once its receives are posted, its
    /// own end.
    events: FxHashMap<u64, Event>,
    /// The end of the kernels before the latest transfer.
    backlog: Option<Event>,
    stream: Stream,
    /// Last, so that it is dropped after what lives in it.
    context: Arc<Context>,
}

// SAFETY: any thread may use the driver's and NCCL's handles, one at a time, and each method enters the context first.
unsafe impl Send for NcclTransport {}

/// Has NCCL carry the data of `communicator`. Every rank calls this together.
pub fn connect(communicator: &Communicator, context: Arc<Context>, compute: &Stream) -> Result<()> {
    // SAFETY: this only loads the library. Without it, every other function of cudarc for it panics.
    let is_present = unsafe { sys::is_culib_present() };
    let advice = "install NCCL with that name on LD_LIBRARY_PATH (libnccl-dev has it), or use --emulate";
    ensure!(is_present, MachineLacks(format!("several GPUs need libnccl.so, which cannot be loaded; {advice}")));
    context.enter()?;
    let stream = Stream::new()?;
    let own = match communicator.rank {
        0 => check(nccl::get_uniqueid(), "start")?.internal.map(|byte| byte.to_ne_bytes()[0]).to_vec(),
        _ => Vec::new(),
    };
    // This also shows that every rank has come this far, which NCCL would wait for without a limit.
    let first = communicator.all_gather("the start of NCCL", &own)?.swap_remove(0);
    let first: [u8; 128] = first.try_into().map_err(|_| anyhow!("device 0 sent no id for NCCL"))?;
    let (id, mut comm) = (sys::ncclUniqueId { internal: first.map(|byte| byte as _) }, null_mut());
    // SAFETY: the variable for the handle is live, and the device's context is current.
    let started =
        unsafe { nccl::comm_init_rank(&mut comm, communicator.size as c_int, id, communicator.rank as c_int) };
    check(started, "start")?;
    communicator.wrap_transport(|host| {
        Box::new(NcclTransport {
            host,
            comm,
            compute: compute.0,
            events: FxHashMap::default(),
            backlog: None,
            stream,
            context,
        })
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
        self.stream.synchronize().and(copied)
    }

    /// # Safety
    /// The segments are on this GPU, and stay there until the stream has done with them.
    unsafe fn enqueue(&self, transfer: &Transfer) -> Result<()> {
        let each = |messages: &'_ [Message]| {
            let segments = |message: &Message| {
                message.segments.iter().map(|&segment| (message.peer as c_int, segment)).collect::<Vec<_>>()
            };
            messages.iter().flat_map(segments).collect::<Vec<_>>().into_iter()
        };
        let (comm, stream) = (self.comm, self.stream.0.cast());
        // In one group, so that no send waits for a receive that comes after it.
        check(nccl::group_start(), "exchange data")?;
        // SAFETY: the caller's promise.
        let enqueued = unsafe {
            let send = |(peer, segment): (c_int, Segment)| {
                nccl::send(segment.pointer().cast(), segment.bytes, ncclUint8, peer, comm, stream).map(drop)
            };
            let receive = |(peer, segment): (c_int, Segment)| {
                nccl::recv(segment.pointer().cast(), segment.bytes, ncclUint8, peer, comm, stream).map(drop)
            };
            each(&transfer.sends).try_for_each(send).and_then(|()| each(&transfer.receives).try_for_each(receive))
        };
        check(enqueued.and(nccl::group_end().map(drop)), "exchange data")
    }
}

impl Transport for NcclTransport {
    unsafe fn post_sends(&mut self, transfer: &Transfer) -> Result<()> {
        if transfer.envelope.is_on_host {
            // SAFETY: the caller's promise.
            return unsafe { self.host.post_sends(transfer) };
        }
        ensure!(!self.comm.is_null(), "NCCL cannot be used again after a failure");
        self.context.enter()?;
        // SAFETY: this is within a call.
        let (ready, backlog) = unsafe { (Event::after(self.compute)?, Event::after(self.compute)?) };
        self.backlog = Some(backlog);
        let mut sent = buffers(transfer, &transfer.sends);
        if !sent.is_empty() {
            self.stream.wait_for(&ready)?;
            // SAFETY: the caller's promise, and the copies end before the buffers do.
            let download =
                |from, to: &mut [u8]| unsafe { cu::memcpy_dtoh_async(to, from, self.stream.0) }.to("copy from the GPU");
            self.stage(&transfer.sends, &mut sent, download)?;
        }
        self.events.insert(transfer.envelope.sequence, ready);
        // SAFETY: the messages are empty, or are buffered and so copied at once.
        unsafe { self.host.post_sends(&on_host(transfer, &sent, &mut [])) }
    }

    fn poll(&mut self) -> Result<Option<(usize, Packet)>> {
        self.host.poll()
    }

    unsafe fn post_receives(&mut self, transfer: &Transfer, requests: Vec<SendRequest>) -> Result<()> {
        let Some(ready) = self.events.get(&transfer.envelope.sequence) else {
            // SAFETY: the caller's promise, for a transfer on the host.
            return unsafe { self.host.post_receives(transfer, requests) };
        };
        let mut received = buffers(transfer, &transfer.receives);
        // SAFETY: the messages are empty, or are buffered and so copied at once.
        unsafe { self.host.post_receives(&on_host(transfer, &[], &mut received), requests) }?;
        self.context.enter()?;
        self.stream.wait_for(ready)?;
        if transfer.envelope.is_buffered() {
            // SAFETY: the caller's promise, and the copies end before the buffers do.
            let upload =
                |to, from: &mut [u8]| unsafe { cu::memcpy_htod_async(to, from, self.stream.0) }.to("copy to the GPU");
            self.stage(&transfer.receives, &mut received, upload)?;
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.enqueue(transfer) }?;
        }
        // SAFETY: the stream lives as long as `self`.
        self.events.insert(transfer.envelope.sequence, unsafe { Event::after(self.stream.0) }?);
        Ok(())
    }

    fn is_complete(&mut self, sequence: u64) -> Result<bool> {
        if let Some(end) = self.events.get(&sequence) {
            self.context.enter()?;
            if !end.has_passed()? {
                let mut status = sys::ncclResult_t::ncclSuccess;
                // SAFETY: the communicator is live while a transfer is.
                let asked = unsafe { sys::ncclCommGetAsyncError(self.comm, &mut status) }.result();
                return check(asked.and(status.result()), "exchange data").map(|_| false);
            }
            self.events.remove(&sequence);
        }
        self.host.is_complete(sequence)
    }

    fn is_computing(&mut self) -> Result<bool> {
        let Some(backlog) = &self.backlog else { return Ok(false) };
        self.context.enter().and_then(|()| Ok(!backlog.has_passed()?))
    }

    fn abort(&mut self, call: u64, reason: &str) {
        self.host.abort(call, reason);
        self.close(nccl::comm_abort);
    }
}

impl NcclTransport {
    fn close(&mut self, close: unsafe fn(sys::ncclComm_t) -> Result<nccl::NcclStatus, NcclError>) {
        warn_of(self.context.enter());
        let comm = std::mem::replace(&mut self.comm, null_mut());
        if !comm.is_null() {
            // SAFETY: the communicator is live, and is not used again.
            warn_of(check(unsafe { close(comm) }, "stop").map(drop));
        }
        self.events.clear();
        self.backlog = None;
    }
}

impl Drop for NcclTransport {
    fn drop(&mut self) {
        self.close(nccl::comm_destroy);
    }
}
