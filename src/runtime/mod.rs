//! Loading and executing artifacts.
//!
//! | Type | What it is |
//! |---|---|
//! | [`device::Device`] | Host memory or a GPU. It allocates, uploads and downloads, with no model loaded |
//! | `Sharding` | How an array is divided among devices. The part that one device holds is a *shard* |
//! | [`DeviceArray`] | An array with its sharding, and a shard on each device |
//! | [`backend::Backend`] | An artifact's code on one device: a CPU object, or CUDA kernels on a GPU or emulated |
//! | [`Executable`] | An entry of an artifact that is loaded onto devices. It checks arguments, allocates results, and donates buffers |
//!
//! A model for several devices runs the same program on each. A device's number among them is its *rank*. `workers`
//! runs each rank of this process on a thread, and [`collectives`] moves data between ranks.

pub mod backend;
mod bound_shards;
pub mod buffer;
pub mod collectives;
mod cpu;
pub mod cuda;
pub mod device;
mod device_array;
mod executable;
mod execute_options;
mod host_io;
pub mod load;
mod load_options;
pub mod loader;
pub mod profile;
mod prototype;
mod sharding;
#[cfg(test)]
pub mod tests;
mod workers;

pub use device_array::DeviceArray;
pub use executable::{Executable, Execution};
pub use execute_options::{CustomOption, ExecuteOptions};
pub use host_io::{Callbacks, HostIo, Prints};
pub use load_options::LoadOptions;
#[cfg(any(feature = "c-library", feature = "compiler"))]
pub use sharding::Sharding;

/// What checking tools fill memory with, so that a read before any write shows: a NaN in most float types, and no
/// valid index.
pub const POISON: u8 = 0xff;
