//! A model as the C library holds it.

use crate::array::ArrayShape;
use crate::artifact::{
    Artifact, CUDA_ALIGNMENT, Entry, Manifest, Parameter, SCRATCH_ALIGNMENT, Space, TargetManifest, is_symbolic,
};
use crate::runtime::LoadOptions;
use crate::runtime::backend::{Addresses, Backend, Selection};
use crate::runtime::device::{Device, Memory};
use crate::runtime::load::load_backend;
use anyhow::{Context, Result, ensure};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// `xla_aot_array_info`.
#[repr(C)]
pub struct ArrayInfo {
    name: *const c_char,
    ty: *const c_char,
    pub rank: usize,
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

/// `xla_aot_dimension_info`.
#[repr(C)]
pub struct DimensionInfo {
    name: *const c_char,
    least: i64,
    most: i64,
}

/// What the models of one artifact's entries share.
pub struct Loaded {
    manifest: Manifest,
    pub entry_names: Vec<CString>,
    allocations: Mutex<BTreeMap<u64, Memory>>,
    pub backend: Box<dyn Backend>,
    pub device: Device,
}

/// One entry of a loaded artifact.
pub struct Model {
    entry: usize,
    pub parameters: Vec<Described>,
    pub results: Vec<Described>,
    /// Each with the name that it points to.
    pub dimensions: Vec<(DimensionInfo, CString)>,
    scratch_alignment: u64,
    pub loaded: Arc<Loaded>,
}

impl Model {
    pub fn load(folder: &Path, options: &LoadOptions) -> Result<Self> {
        let artifact = Artifact::read(folder)?;
        let is_alone = artifact.manifest.device_count().is_none();
        ensure!(
            is_alone,
            "{} is for several devices, and this library runs one; compile it with --num_partitions=1",
            folder.display()
        );
        let device = options.open_devices(&artifact.manifest)?.local()[0].clone();
        let (backend, manifest) = (load_backend(&artifact, &device, options, None)?, artifact.manifest);
        let entry_names =
            manifest.entries.iter().map(|it| c_text(it.name.as_ref().unwrap_or(&manifest.name))).collect();
        Ok(Self::of(Arc::new(Loaded { manifest, entry_names, allocations: Mutex::default(), backend, device }), 0))
    }

    pub fn entry(&self, name: &str) -> Result<Self> {
        Ok(Self::of(self.loaded.clone(), self.loaded.manifest.find_entry(Some(name))?))
    }

    fn of(loaded: Arc<Loaded>, entry: usize) -> Self {
        let on_cuda = matches!(loaded.manifest.target, TargetManifest::Cuda(_)).then_some(u64::from(CUDA_ALIGNMENT));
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
        let Entry { signature, ranges, .. } = &loaded.manifest.entries[entry];
        let dimensions = ranges.iter().flat_map(|ranges| &ranges.dimensions).map(|dimension| {
            let name = c_text(&dimension.name);
            (DimensionInfo { name: name.as_ptr(), least: dimension.least, most: dimension.most }, name)
        });
        Self {
            entry,
            dimensions: dimensions.collect(),
            parameters: signature.parameters.iter().map(|array| describe(&array.name, &array.shape, None)).collect(),
            results: signature
                .results
                .iter()
                .map(|array| describe(array.name.as_deref().unwrap_or_default(), &array.shape, array.alias))
                .collect(),
            scratch_alignment: on_cuda.unwrap_or(SCRATCH_ALIGNMENT),
            loaded,
        }
    }

    /// The size of each dimension in a launch whose arguments have these shapes.
    pub fn sizes_for(&self, dims: &[&[i64]]) -> Result<Vec<i64>> {
        let Entry { signature, ranges: Some(ranges), .. } = &self.loaded.manifest.entries[self.entry] else {
            return Ok(Vec::new());
        };
        let shape = |(parameter, &dims): (&Parameter, &&[i64])| ArrayShape::new(parameter.shape.ty, dims);
        ranges.sizes_for(signature, Vec::from_iter(signature.parameters.iter().zip(dims).map(shape)).iter())
    }

    /// What a launch with these sizes runs, unless the entry does not take them.
    pub fn select(&self, sizes: &[i64]) -> Result<Selection> {
        let Entry { signature, ranges, .. } = &self.loaded.manifest.entries[self.entry];
        ranges.iter().try_for_each(|ranges| ranges.check(signature, sizes))?;
        Ok(Selection { entry: self.entry, sizes: sizes.to_vec() })
    }

    /// The real shape of an array in that launch.
    pub fn shape_in(&self, selection: &Selection, array: Space) -> Result<Cow<'_, ArrayShape>> {
        let Entry { signature, ranges, .. } = &self.loaded.manifest.entries[self.entry];
        let shape = signature.shape_of(array).context("the model has no array of that index")?;
        Ok(match ranges.as_ref().filter(|ranges| is_symbolic(ranges.sizes_of(array))) {
            Some(ranges) => Cow::Owned(ArrayShape::new(shape.ty, ranges.dims_at(array, &selection.sizes))),
            None => Cow::Borrowed(shape),
        })
    }

    pub fn allocations(&self) -> MutexGuard<'_, BTreeMap<u64, Memory>> {
        self.loaded.allocations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses what can be seen to be wrong: a null or a misaligned pointer.
    pub fn check(&self, selection: &Selection, addresses: &Addresses) -> Result<()> {
        let check = |what: std::fmt::Arguments, address: u64, bytes: usize, alignment: u64| {
            ensure!(address != 0 || bytes == 0, "{what} is null");
            ensure!(address.is_multiple_of(alignment), "{what} is not aligned to {alignment} bytes");
            Ok(())
        };
        for (index, (array, &address)) in self.parameters.iter().zip(&addresses.parameters).enumerate() {
            let bytes = self.shape_in(selection, Space::Parameter(index))?.buffer_size();
            check(format_args!("args[{index}]"), address, bytes, array.alignment)?;
        }
        for (index, (array, &address)) in self.results.iter().zip(&addresses.results).enumerate() {
            let bytes = self.shape_in(selection, Space::Result(index))?.buffer_size();
            check(format_args!("results[{index}]"), address, bytes, array.alignment)?;
        }
        check(format_args!("scratch"), addresses.scratch, self.loaded.backend.scratch_bytes(), self.scratch_alignment)
    }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no zero is left")
}
