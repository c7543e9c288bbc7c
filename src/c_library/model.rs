//! A model as the C library holds it.

use crate::array::ArrayShape;
use crate::artifact::{Artifact, CUDA_ALIGNMENT, SCRATCH_ALIGNMENT, TargetManifest};
use crate::runtime::LoadOptions;
use crate::runtime::backend::{Addresses, Backend};
use crate::runtime::device::{Device, Memory};
use crate::runtime::load::load_backend;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// `xla_aot_array_info`.
#[repr(C)]
pub struct ArrayInfo {
    name: *const c_char,
    ty: *const c_char,
    rank: usize,
    dims: *const i64,
    bytes: usize,
    alias: isize,
}

pub struct Described {
    pub info: ArrayInfo,
    alignment: u64,
    /// What `info` points to.
    _name: CString,
    _ty: CString,
    _dims: Vec<i64>,
}

pub struct Model {
    pub parameters: Vec<Described>,
    pub results: Vec<Described>,
    scratch_alignment: u64,
    allocations: Mutex<BTreeMap<u64, Memory>>,
    pub backend: Box<dyn Backend>,
    pub device: Device,
}

impl Model {
    pub fn load(folder: &Path, options: &LoadOptions) -> Result<Self> {
        let artifact = Artifact::read(folder)?;
        let manifest = &artifact.manifest;
        ensure!(
            manifest.device_count().is_none(),
            "{} is for several devices, and this library runs one",
            folder.display()
        );
        let on_cuda = matches!(manifest.target, TargetManifest::Cuda(_)).then_some(u64::from(CUDA_ALIGNMENT));
        let describe = |name: &str, shape: &ArrayShape, alias: Option<usize>| {
            let (name, ty, dims) = (c_text(name), c_text(&shape.ty.to_string()), shape.dims.clone());
            let (rank, bytes, alias) = (dims.len(), shape.buffer_size(), alias.map_or(-1, |alias| alias as isize));
            let info = ArrayInfo { name: name.as_ptr(), ty: ty.as_ptr(), rank, dims: dims.as_ptr(), bytes, alias };
            let parts = if shape.ty.is_complex() { 2 } else { 1 };
            Described {
                info,
                alignment: on_cuda.unwrap_or(shape.ty.bytes() as u64 / parts),
                _name: name,
                _ty: ty,
                _dims: dims,
            }
        };
        let signature = &manifest.entries[0].signature;
        let device = options.open_devices(manifest)?.local()[0].clone();
        Ok(Self {
            parameters: signature.parameters.iter().map(|array| describe(&array.name, &array.shape, None)).collect(),
            results: signature
                .results
                .iter()
                .map(|array| describe(array.name.as_deref().unwrap_or_default(), &array.shape, array.alias))
                .collect(),
            scratch_alignment: on_cuda.unwrap_or(SCRATCH_ALIGNMENT),
            allocations: Mutex::default(),
            backend: load_backend(&artifact, &device, options, None)?,
            device,
        })
    }

    pub fn allocations(&self) -> MutexGuard<'_, BTreeMap<u64, Memory>> {
        self.allocations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses what can be seen to be wrong: a null or a misaligned pointer.
    pub fn check(&self, addresses: &Addresses) -> Result<()> {
        let check = |what: std::fmt::Arguments, address: u64, bytes: usize, alignment: u64| {
            ensure!(address != 0 || bytes == 0, "{what} is null");
            ensure!(address.is_multiple_of(alignment), "{what} is not aligned to {alignment} bytes");
            Ok(())
        };
        let sides = [("args", &self.parameters, &addresses.parameters), ("results", &self.results, &addresses.results)];
        for (table, arrays, addresses) in sides {
            for (index, (array, &address)) in arrays.iter().zip(addresses).enumerate() {
                check(format_args!("{table}[{index}]"), address, array.info.bytes, array.alignment)?;
            }
        }
        check(format_args!("scratch"), addresses.scratch, self.backend.scratch_bytes(), self.scratch_alignment)
    }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no zero is left")
}
