//! What a compilation leaves behind: the manifest, the host program and the C header.

mod arguments;
mod bound_shards;
mod bundle;
mod cuda;
mod devices;
mod entry;
mod folder;
mod header;
mod keys;
mod manifest;
mod matmul;
mod program;
mod ranges;
mod results;
mod signature;
mod size;
mod slice;
mod solve;
mod tensor_map;
mod triple;
mod variant;

pub use arguments::{LOADER, LOADER_FILE, string_literal};
pub use bound_shards::{BoundShard, BoundShards, SHARD_ALIGNMENT};
pub use bundle::{Boundary, BoundaryValue, Bundle};
pub use cuda::{Architecture, CudaArgument, CudaBuild, CudaKernel, CudaManifest};
pub use devices::*;
pub use entry::Entry;
#[cfg(feature = "c-library")]
pub use folder::checksum;
#[cfg(any(fuzzing, test))]
pub use folder::reseal;
pub use header::{Header, HeaderTarget, SCRATCH_ALIGNMENT, scratch_symbol};
pub use manifest::*;
pub use matmul::{Compute, Gemm, Matmul, Matrix};
pub use program::*;
pub use ranges::{Constraint, Dimension, Ranges, is_symbolic, symbolic_shape};
pub use signature::{Input, Output, Parameter, Signature};
pub use size::{Factor, Function, Size, gcd};
pub use slice::{CUDA_ALIGNMENT, Slice, Space};
pub use solve::{SizedArgument, solve_sizes};
pub use tensor_map::TensorMap;
pub use triple::{CUDA_OBJECT_LIBRARIES, Family, System, Triple};
pub use variant::{Padded, Variant};

/// A compiled model: its manifest and the files that the manifest lists, by name.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub manifest: Manifest,
    pub files: std::collections::BTreeMap<String, Vec<u8>>,
}
