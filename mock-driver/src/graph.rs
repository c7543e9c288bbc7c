//! Capturing a stream's work in a graph, and what may not be done meanwhile.

use crate::api::{Out, Result, export, give, require, valid};
use crate::driver::{Context, Handle, driver};
use crate::libraries::announce;
use crate::stream::{Stream, Work};
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstreamCaptureMode::{self, *};
use cudarc::driver::sys::CUstreamCaptureStatus::{self, *};
use std::cell::Cell;
use std::thread::{self, ThreadId};

pub struct Capture {
    /// None once it is spoilt.
    work: Option<Vec<Work>>,
    mode: CUstreamCaptureMode,
    thread: ThreadId,
}

thread_local! {
    static MODE: Cell<CUstreamCaptureMode> = const { Cell::new(CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

impl Capture {
    pub fn add(&mut self, work: Work) -> Result {
        self.work.as_mut().ok_or(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?.push(work);
        Ok(())
    }

    pub fn spoil(&mut self) -> Result {
        self.work = None;
        Err(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Whether it forbids the calling thread what `cuda.h` calls potentially unsafe.
    fn forbids(&self) -> bool {
        match [self.mode, MODE.get()] {
            modes if modes.contains(&CU_STREAM_CAPTURE_MODE_RELAXED) => false,
            modes => self.thread == thread::current().id() || modes == [CU_STREAM_CAPTURE_MODE_GLOBAL; 2],
        }
    }
}

impl Context {
    /// For a call that takes effect at once, such as an allocation.
    pub fn check_captures(&self) -> Result {
        self.all_streams()
            .try_for_each(|it| it.state().capture.as_mut().filter(|it| it.forbids()).map_or(Ok(()), Capture::spoil))
    }

    /// Refuses to destroy what queued work needs. A real driver might wait instead, but does not promise to.
    pub fn check_unused(&self, object: Handle) -> Result {
        let is_used = self.all_streams().any(|it| it.state().pending.iter().any(|work| work.uses.contains(&object)));
        require(!is_used, CUDA_ERROR_ILLEGAL_STATE)
    }

    fn has(&self, object: Handle) -> bool {
        self.modules.contains_key(&object) || self.allocations.values().any(|it| it.handle == object)
    }
}

export! {
    fn cuThreadExchangeStreamCaptureMode(mode: &mut CUstreamCaptureMode) {
        *mode = MODE.replace(*mode);
        Ok(())
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: CUstreamCaptureMode) {
        require(stream > 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        let stream = Stream::find(stream)?;
        let capture = &mut stream.state().capture;
        require(capture.is_none(), CUDA_ERROR_ILLEGAL_STATE)?;
        *capture = Some(Capture { work: Some(Vec::new()), mode, thread: thread::current().id() });
        Ok(())
    }

    fn cuStreamIsCapturing(stream: Handle, status: Out<CUstreamCaptureStatus>) {
        give(status, match &Stream::find(stream)?.state().capture {
            None => CU_STREAM_CAPTURE_STATUS_NONE,
            Some(Capture { work: None, .. }) => CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            Some(_) => CU_STREAM_CAPTURE_STATUS_ACTIVE,
        })
    }

    fn cuGraphDestroy(graph: Handle) {
        valid(driver().current()?.graphs.remove(&graph).is_some())
    }

    fn cuGraphInstantiateWithFlags(launchable: Out<Handle>, graph: Handle, flags: u64) {
        announce(c"cuGraphInstantiateWithFlags");
        valid(flags == 0)?;
        let mut driver = driver();
        let handle = driver.new_handle();
        let context = driver.current()?;
        let work = context.graphs.get(&graph).cloned().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        context.launchable_graphs.insert(handle, work);
        driver.counts.recordings += 1;
        give(launchable, handle)
    }

    fn cuGraphExecDestroy(launchable: Handle) {
        announce(c"cuGraphExecDestroy");
        valid(driver().current()?.launchable_graphs.remove(&launchable).is_some())
    }

    fn cuGraphLaunch(launchable: Handle, stream: Handle) {
        let mut driver = driver();
        let context = driver.current()?;
        let (stream, work) = (context.stream(stream)?, context.launchable_graphs.get(&launchable));
        let work = work.ok_or(CUDA_ERROR_INVALID_VALUE)?;
        stream.refuse_capture()?;
        valid(work.iter().flat_map(|work| work.uses.iter()).all(|&object| context.has(object)))?;
        work.iter().try_for_each(|work| stream.enqueue(work.clone()))?;
        driver.counts.replays += 1;
        Ok(())
    }
}

/// The capture ends even if this is planned to fail, and then there is no graph.
#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> u32 {
    let planned = crate::api::planned_status("cuStreamEndCapture");
    let end = || {
        let capture = Stream::find(stream)?.state().capture.take().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        let work = capture.work.filter(|_| planned == 0).ok_or(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?;
        let mut driver = driver();
        let handle = driver.new_handle();
        driver.current()?.graphs.insert(handle, work);
        give(graph, handle)
    };
    end().map_or_else(|status| if planned == 0 { status as u32 } else { planned }, |()| 0)
}
