//! The driver's state: its contexts, and the objects that live in them.

use crate::api::{Result, require};
use crate::memory::Allocation;
use crate::module::{Function, Module};
use crate::report::Counts;
use crate::stream::{Point, Stream, Work};
use cudarc::driver::sys::CUresult::*;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

/// Of a context or an object. It is no address, and no two objects ever have the same.
pub type Handle = usize;

/// The handles below this are the default streams'.
const FIRST_HANDLE: Handle = 0x100;

pub struct Driver {
    /// The primary context of each GPU. There are none before `cuInit`.
    pub contexts: Vec<Context>,
    pub counts: Counts,
    next_handle: Handle,
}

#[derive(Default)]
pub struct Context {
    pub capability: u32,
    pub retains: usize,
    /// It changes with each reset, as the context's handle does not.
    pub id: u64,
    pub default_stream: Arc<Stream>,
    pub streams: BTreeMap<Handle, Arc<Stream>>,
    pub events: BTreeMap<Handle, Option<Point>>,
    pub modules: BTreeMap<Handle, Module>,
    pub functions: BTreeMap<Handle, Function>,
    pub graphs: BTreeMap<Handle, Vec<Work>>,
    pub launchable_graphs: BTreeMap<Handle, Vec<Work>>,
    /// By address.
    pub allocations: BTreeMap<u64, Allocation>,
    /// What the trace says for the bytes of each that was encoded.
    pub tensor_maps: BTreeMap<Vec<u8>, String>,
}

thread_local! {
    /// The GPU whose context is current.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// It is never held while a stream's work runs.
pub fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: Mutex<Driver> =
        Mutex::new(Driver { contexts: Vec::new(), counts: Counts::NONE, next_handle: FIRST_HANDLE });
    DRIVER.lock().expect("no panic in the driver")
}

impl Driver {
    pub fn new_handle(&mut self) -> Handle {
        self.next_handle += 1;
        self.next_handle
    }

    pub fn gpu(&mut self, device: i32) -> Result<&mut Context> {
        require(!self.contexts.is_empty(), CUDA_ERROR_NOT_INITIALIZED)?;
        self.contexts.get_mut(device as usize).ok_or(CUDA_ERROR_INVALID_DEVICE)
    }

    pub fn current(&mut self) -> Result<&mut Context> {
        let context = self.gpu(CURRENT.get().ok_or(CUDA_ERROR_INVALID_CONTEXT)? as i32)?;
        require(context.retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED)?;
        Ok(context)
    }
}

impl Context {
    pub fn stream(&self, handle: Handle) -> Result<Arc<Stream>> {
        let stream = if handle <= 2 { Some(&self.default_stream) } else { self.streams.get(&handle) };
        stream.cloned().ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    pub fn all_streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.streams.values().chain([&self.default_stream])
    }

    /// How many objects its user has made and not destroyed.
    pub fn object_count(&self) -> usize {
        let graphs = self.graphs.len() + self.launchable_graphs.len();
        self.streams.len() + self.events.len() + self.modules.len() + self.allocations.len() + graphs
    }
}
