//! A real GPU and its memory, through the CUDA driver.

mod allocator;
mod context;
pub mod launch_lock;
pub mod status;
pub mod stream;

pub use allocator::releases;
pub use context::{Context, OR_EMULATE, visible_count};

use super::CachingAllocator;
use allocator::allocator_in;
use anyhow::Result;
use status::warn_of;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use stream::Stream;

/// The GPUs that are open, by ordinal. Each is closed with the last handle on it.
static OPEN: Mutex<BTreeMap<usize, Weak<Gpu>>> = Mutex::new(BTreeMap::new());

/// A process has at most one for each GPU, which all of its models and arrays use.
pub struct Gpu {
    /// Only for copies from and to the host, so that none is ever recorded in a model's graph.
    transfers: Stream,
    collectives: OnceLock<Stream>,
    pub(super) allocator: CachingAllocator,
    /// Last, so that it is dropped after what lives in it.
    pub context: Arc<Context>,
}

// SAFETY: the driver's functions may be called from any thread, and each method enters the context first.
unsafe impl Send for Gpu {}
// SAFETY: and from several at once.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub(super) fn open(ordinal: usize) -> Result<Arc<Self>> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.get(&ordinal).and_then(Weak::upgrade) {
            return Ok(gpu);
        }
        let context = Arc::new(Context::open(ordinal)?);
        context.enter()?;
        let (transfers, allocator) = (Stream::new()?, allocator_in(context.clone()));
        let gpu = Arc::new(Self { transfers, collectives: OnceLock::new(), allocator, context });
        open.insert(ordinal, Arc::downgrade(&gpu));
        Ok(gpu)
    }

    /// Where the collectives of all models run, in one order. The context must be current.
    pub fn collective_stream(&self) -> Result<&Stream> {
        match self.collectives.get() {
            Some(stream) => Ok(stream),
            None => Stream::new().map(|stream| self.collectives.get_or_init(|| stream)),
        }
    }

    /// # Safety
    /// The range is allocated, and not empty.
    pub(super) unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the caller's promise, and the stream lives as long as `self`.
        unsafe { stream::upload(to, bytes, self.transfers.0) }
    }

    /// # Safety
    /// The range is allocated, and not empty.
    pub(super) unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        self.context.enter()?;
        // SAFETY: as for `upload`.
        unsafe { stream::download(from, bytes, self.transfers.0) }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // The streams are dropped next, and need their context.
        warn_of(self.context.enter());
    }
}
