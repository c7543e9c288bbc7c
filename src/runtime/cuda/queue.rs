//! What the executor asks of a GPU, or of the emulator.

use crate::artifact::Matmul;
use anyhow::Result;

/// Rows in the device's memory, which start `pitch` bytes apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: u64,
    pub pitch: u64,
}

impl Rows {
    /// The address of a row.
    pub fn at(self, row: u64) -> u64 {
        self.start + row * self.pitch
    }
}

/// Takes work for a device on which an artifact's kernels are loaded. Work takes effect in the order in which it is
/// asked for, though perhaps after the call returns, so a fault may be reported by a later call.
pub trait CommandQueue: Send {
    /// Work that was recorded, to be done any number of times.
    type Graph: Send;

    /// How much memory `matmul` needs for itself.
    fn workspace_bytes(&self) -> u64;

    /// Later work goes to that stream of the caller's, or else to the queue's own.
    ///
    /// # Safety
    /// The stream exists until this is called again.
    unsafe fn use_stream(&mut self, stream: Option<usize>);

    /// # Safety
    /// The range is allocated, and not empty.
    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()>;

    /// Waits for earlier work.
    ///
    /// # Safety
    /// The range is allocated, and not empty.
    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()>;

    /// # Safety
    /// The ranges are allocated, disjoint and not empty.
    unsafe fn copy(&self, from: u64, to: u64, bytes: u64) -> Result<()>;

    /// Copies `bytes` of each of `count` rows.
    ///
    /// # Safety
    /// Those ranges are allocated, disjoint and not empty.
    unsafe fn copy_rows(&self, from: Rows, to: Rows, bytes: u64, count: u64) -> Result<()>;

    /// Unlike an upload, this does not wait.
    ///
    /// # Safety
    /// Four aligned bytes are allocated there.
    unsafe fn set_word(&self, to: u64, value: u32) -> Result<()>;

    /// # Safety
    /// Each argument is the address of allocated memory, as the manifest's kernel of that number asks.
    unsafe fn launch(&self, kernel: usize, arguments: &[u64]) -> Result<()>;

    /// # Safety
    /// `call` is in the manifest's program, and its matrices lie at these addresses. The workspace is aligned to 256.
    unsafe fn matmul(&self, call: &Matmul, addresses: [u64; 3], workspace: u64) -> Result<()>;

    /// Keeps the launches, copies and products that `enqueue` asks for, and does none of them.
    /// A queue that has no graphs does not call it.
    fn record(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Option<Self::Graph>>;

    /// # Safety
    /// This queue recorded the graph, and the memory that it names is still allocated.
    unsafe fn replay(&self, graph: &Self::Graph) -> Result<()>;

    /// Waits for earlier work.
    fn synchronize(&self) -> Result<()>;
}
