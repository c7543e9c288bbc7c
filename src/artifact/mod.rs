//! What a compilation leaves behind: the manifest, the host program and the C header.

mod arguments;
mod cuda;
mod devices;
mod folder;
mod header;
mod manifest;
mod matmul;
mod program;
mod ranges;
mod results;
mod signature;
mod size;
mod slice;

pub use arguments::{LOADER, LOADER_FILE, string_literal};
pub use cuda::{Architecture, CudaArgument, CudaKernel, CudaManifest, MAX_SHARED_BYTES};
pub use devices::*;
#[cfg(any(fuzzing, test))]
pub use folder::reseal;
pub use header::{EntryPoints, Header, SCRATCH_ALIGNMENT};
pub use manifest::*;
pub use matmul::{Compute, Gemm, Matmul, Matrix};
pub use program::*;
pub use ranges::{Constraint, Dimension, Ranges};
pub use signature::{Input, Output, Parameter, Signature};
pub use size::{Factor, Function, Size};
pub use slice::{CUDA_ALIGNMENT, Slice, Space};

/// A compiled model: its manifest and the files that the manifest lists, by name.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub manifest: Manifest,
    pub files: std::collections::BTreeMap<String, Vec<u8>>,
}
