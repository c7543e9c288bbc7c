//! The driver's stream, on which work keeps its order, and the graphs that are recorded from it.

use super::launch_lock;
use super::status::{Status, warn_of};
use anyhow::Result;
use cudarc::driver::result::{self as cu, stream::StreamKind};
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};

/// Belongs to the context that was current when it was made, which must be current whenever it is used or dropped.
pub struct Stream(pub sys::CUstream);

/// Recorded work, ready to launch. It must not outlive its stream's context.
pub struct Graph(sys::CUgraphExec);

// SAFETY: any thread may use the driver's handles, one at a time.
unsafe impl Send for Graph {}

/// A point in a stream's work. It must not outlive the stream's context.
pub struct Event(sys::CUevent);

impl Event {
    /// The end of what `stream` has been asked for so far.
    ///
    /// # Safety
    /// The stream exists.
    pub unsafe fn after(stream: sys::CUstream) -> Result<Self> {
        let event =
            Self(cu::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).to("create an event on the GPU")?);
        // SAFETY: the caller's promise, and the event was just made.
        unsafe { cu::event::record(event.0, stream) }.to("record an event on the GPU").map(|()| event)
    }

    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        match unsafe { cu::event::query(self.0) } {
            Err(cu::DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            outcome => outcome.to("finish the GPU's work").map(|()| true),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the event's only owner, and the driver keeps what a waiting stream needs of it.
        warn_of(unsafe { cu::event::destroy(self.0) }.to("destroy an event on the GPU"));
    }
}

impl Stream {
    /// Non-blocking, since any use of the default stream elsewhere in the process would spoil a blocking one's
    /// recording.
    pub fn new() -> Result<Self> {
        let _shared = launch_lock::shared();
        cu::stream::create(StreamKind::NonBlocking).to("create a stream on the GPU").map(Self)
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { finish(self.0) }
    }

    /// Later work on this stream waits for the event.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both live as long as their owners.
        unsafe { cu::stream::wait_event(self.0, event.0, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT) }
            .to("order the GPU's work")
    }

    /// Sets each element of a range to the low `element_bytes` of `bits`: 1, 2, 4 or 8.
    ///
    /// # Safety
    /// The range is allocated until the stream gets there, and is aligned to its elements.
    pub unsafe fn fill(&self, to: u64, bytes: usize, bits: u64, element_bytes: usize) -> Result<()> {
        let count = bytes / element_bytes;
        // SAFETY: the caller's promise.
        unsafe {
            match element_bytes {
                1 => sys::cuMemsetD8Async(to, bits as u8, count, self.0).result(),
                2 => sys::cuMemsetD16Async(to, bits as u16, count, self.0).result(),
                4 => sys::cuMemsetD32Async(to, bits as u32, count, self.0).result(),
                // The driver sets at most 32 bits, so each half is a column of a matrix.
                _ => [0, 4].into_iter().try_for_each(|half| {
                    sys::cuMemsetD2D32Async(to + half, 8, (bits >> (8 * half)) as u32, 1, count, self.0).result()
                }),
            }
        }
        .to("fill memory on the GPU")
    }

    /// What `enqueue` asks of the stream goes into a graph, and does not run.
    pub fn record(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        const ACTION: &str = "record a CUDA graph";
        let _shared = launch_lock::shared();
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream lives as long as `self`.
        unsafe { cu::stream::begin_capture(self.0, mode) }.to(ACTION)?;
        let enqueued = enqueue();
        // SAFETY: the capture began on this thread. It ends even after a failure, or the stream would be of no more
        // use.
        let graph = unsafe { cu::stream::end_capture(self.0) }.to(ACTION);
        let launchable = graph.and_then(|graph| {
            // SAFETY: the driver gave this graph, and what it instantiates does not depend on it.
            unsafe {
                let launchable = cu::graph::instantiate(graph, CUgraphInstantiate_flags(0)).to(ACTION).map(Graph);
                cu::graph::destroy(graph).to(ACTION).and(launchable)
            }
        });
        enqueued.and(launchable)
    }

    /// # Safety
    /// The memory and the kernels that the graph names still exist.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        let _shared = launch_lock::shared();
        // SAFETY: the caller's promise.
        unsafe { cu::graph::launch(graph.0, self.0) }.to("launch a CUDA graph")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _shared = launch_lock::shared();
        // SAFETY: this is the stream's only owner.
        warn_of(unsafe { cu::stream::destroy(self.0) }.to("destroy a stream on the GPU"));
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let _shared = launch_lock::shared();
        // SAFETY: this is the graph's only owner, and the driver lets one that is running finish.
        warn_of(unsafe { cu::graph::exec_destroy(self.0) }.to("destroy a CUDA graph"));
    }
}

/// Copies after the stream's earlier work, and waits.
///
/// # Safety
/// The range is allocated and not empty, and the stream exists.
pub unsafe fn upload(to: u64, bytes: &[u8], stream: sys::CUstream) -> Result<()> {
    // SAFETY: the caller's promise, and the copy ends before this returns.
    unsafe { cu::memcpy_htod_async(to, bytes, stream).to("copy to the GPU").and_then(|()| finish(stream)) }
}

/// # Safety
/// As for [`upload`].
pub unsafe fn download(from: u64, bytes: &mut [u8], stream: sys::CUstream) -> Result<()> {
    // SAFETY: the caller's promise, and the copy ends before this returns.
    unsafe { cu::memcpy_dtoh_async(bytes, from, stream).to("copy from the GPU").and_then(|()| finish(stream)) }
}

/// # Safety
/// The stream exists.
pub unsafe fn finish(stream: sys::CUstream) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { cu::stream::synchronize(stream) }.to("finish the GPU's work")
}
