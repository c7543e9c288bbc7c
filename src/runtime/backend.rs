//! What each target provides to run an artifact. Everything here is raw bytes, laid out as in [`super::buffer`].

use super::device::Memory;
use super::host_io::HostIo;
use anyhow::Result;

/// Where one device's arrays lie for a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Addresses {
    pub parameters: Vec<u64>,
    pub results: Vec<u64>,
    pub scratch: u64,
}

/// What a call runs.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The entry's position in the manifest.
    pub entry: usize,
    /// The size of each of its dimensions, if it has ranges. They have passed their check.
    pub sizes: Vec<i64>,
}

/// Addresses, and the memory that keeps them valid.
pub struct Frame {
    pub addresses: Addresses,
    _memory: Vec<Memory>,
}

impl Frame {
    pub fn new(parameters: Vec<Memory>, results: Vec<Memory>, scratch: Memory) -> Self {
        let of = |memory: &[Memory]| memory.iter().map(Memory::address).collect();
        let addresses = Addresses { parameters: of(&parameters), results: of(&results), scratch: scratch.address() };
        Self { addresses, _memory: [parameters, results, vec![scratch]].concat() }
    }
}

/// An artifact whose code is loaded on one device.
pub trait Backend: Send + Sync {
    fn scratch_bytes(&self) -> usize;

    /// Runs an entry to its end. On a GPU, with a `stream` other than the default, 0, it waits only at the steps that
    /// copy a value from or to the host, and leaves the rest queued.
    ///
    /// # Safety
    /// Each address is of memory on the backend's device, with the size and alignment that the selection asks for.
    /// Nothing else writes it, or reads the results or the scratch, until the model ends. These overlap nothing, except
    /// that a result may be the parameter that it aliases. The stream exists.
    unsafe fn execute(
        &self,
        selection: &Selection,
        addresses: &Addresses,
        host: &mut HostIo,
        stream: Option<usize>,
    ) -> Result<()>;
}
