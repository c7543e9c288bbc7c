//! Streams, which keep their work until the host waits for it, and the events that order one after another.

use crate::api::{Out, Result, export, give, require, valid};
use crate::driver::{Handle, driver};
use crate::graph::Capture;
use crate::report::trace;
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

#[derive(Clone)]
pub struct Work {
    /// For the trace. An address is written as `@ALLOCATION+OFFSET`.
    pub description: Arc<str>,
    /// The modules and the allocations that must live until it has run.
    pub uses: Arc<[Handle]>,
    pub run: Arc<dyn Fn() -> Result + Send + Sync>,
}

#[derive(Default)]
pub struct Stream {
    handle: Handle,
    state: Mutex<State>,
    has_advanced: Condvar,
}

#[derive(Default)]
pub struct State {
    /// The first stays here while it runs.
    pub pending: VecDeque<Work>,
    /// Takes the work instead.
    pub capture: Option<Capture>,
    finished: usize,
    is_running: bool,
    /// Once work has failed, no more runs.
    fault: Option<CUresult>,
}

/// The end of so much of a stream's work.
#[derive(Clone)]
pub struct Point(Arc<Stream>, usize);

impl Work {
    pub fn new(description: String, uses: &[Handle], run: impl Fn() -> Result + Send + Sync + 'static) -> Self {
        Self { description: description.into(), uses: uses.into(), run: Arc::new(run) }
    }
}

impl Stream {
    /// One of the current context's.
    pub fn find(handle: Handle) -> Result<Arc<Self>> {
        driver().current()?.stream(handle)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic in the driver")
    }

    pub fn enqueue(&self, work: Work) -> Result {
        let state = &mut *self.state();
        if let Some(capture) = &mut state.capture {
            return capture.add(work);
        }
        trace(format_args!("stream {}: {}", self.handle, work.description));
        state.pending.push_back(work);
        Ok(())
    }

    /// For what a graph cannot hold. That spoils a capture.
    pub fn refuse_capture(&self) -> Result {
        self.state().capture.as_mut().map_or(Ok(()), Capture::spoil)
    }

    fn end(self: &Arc<Self>) -> Result<Point> {
        self.refuse_capture()?;
        let state = self.state();
        Ok(Point(self.clone(), state.finished + state.pending.len()))
    }

    fn synchronize(self: &Arc<Self>) -> Result {
        let end = self.end()?;
        if self.state().finished < end.1 {
            driver().counts.waits += 1;
            trace(format_args!("stream {}: wait", self.handle));
        }
        end.reach()
    }
}

impl Point {
    /// Runs the work up to here. No lock is held while it runs, so it may wait for another thread's.
    fn reach(&self) -> Result {
        let Self(stream, end) = self;
        let mut state = stream.state();
        while state.finished < *end {
            if state.is_running {
                state = stream.has_advanced.wait(state).expect("no panic in the driver");
                continue;
            }
            state.is_running = true;
            let (work, fault) = (state.pending[0].clone(), state.fault);
            drop(state);
            let fault = fault.or_else(|| (work.run)().err());
            state = stream.state();
            state.pending.pop_front();
            (state.finished, state.is_running, state.fault) = (state.finished + 1, false, fault);
            stream.has_advanced.notify_all();
        }
        state.fault.map_or(Ok(()), Err)
    }
}

fn recorded(event: Handle) -> Result<Option<Point>> {
    driver().current()?.events.get(&event).cloned().ok_or(CUDA_ERROR_INVALID_HANDLE)
}

export! {
    // Only streams that do not wait for the default one are modelled.
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) {
        valid(flags == CU_STREAM_NON_BLOCKING as u32)?;
        let mut driver = driver();
        let handle = driver.new_handle();
        driver.current()?.streams.insert(handle, Arc::new(Stream { handle, ..Stream::default() }));
        give(stream, handle)
    }

    // Its work still runs.
    fn cuStreamDestroy_v2(stream: Handle) {
        let end = Stream::find(stream)?.end()?;
        require(driver().current()?.streams.remove(&stream).is_some(), CUDA_ERROR_INVALID_HANDLE)?;
        end.reach()
    }

    #[fails_afterwards]
    fn cuStreamSynchronize(stream: Handle) {
        Stream::find(stream)?.synchronize()
    }

    #[fails_afterwards]
    fn cuCtxSynchronize() {
        let streams = Vec::from_iter(driver().current()?.all_streams().cloned());
        streams.iter().try_for_each(Stream::synchronize)
    }

    fn cuEventCreate(event: Out<Handle>, _flags: u32) {
        let mut driver = driver();
        let handle = driver.new_handle();
        driver.current()?.events.insert(handle, None);
        give(event, handle)
    }

    fn cuEventDestroy_v2(event: Handle) {
        require(driver().current()?.events.remove(&event).is_some(), CUDA_ERROR_INVALID_HANDLE)
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        let end = Stream::find(stream)?.end()?;
        *driver().current()?.events.get_mut(&event).ok_or(CUDA_ERROR_INVALID_HANDLE)? = Some(end);
        Ok(())
    }

    // Nothing else would make the work advance.
    fn cuEventQuery(event: Handle) {
        recorded(event)?.map_or(Ok(()), |point| point.reach())
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        valid(flags == 0)?;
        let (stream, Some(point)) = (Stream::find(stream)?, recorded(event)?) else { return Ok(()) };
        stream.refuse_capture()?;
        stream.enqueue(Work::new(format!("follow stream {}", point.0.handle), &[], move || point.reach()))
    }
}
