//! A CUDA artifact as one self-contained object and its header.
//!
//! The object holds the artifact's cubins, PTX and constants, its manifest as tables, and the C in `support/`, which
//! opens the driver and follows those tables. Only the function of each entry is generated code.

mod build;
mod model;
mod steps;
mod support;

use crate::artifact::{CudaManifest, Header, HeaderTarget, Manifest, SCRATCH_ALIGNMENT};
use crate::emit::cpu::{CpuTarget, object_code};
use crate::emit::link::link;
use crate::emit::llvm::{retarget, verify};
use crate::emit::merge::Merger;
use crate::emit::tables::Tables;
use crate::error::into_internal;
use crate::options::CompileOptions;
use crate::runtime::cuda::{check, cublas};
use anyhow::{Context as _, Result, ensure};
use inkwell::context::Context;
use inkwell::values::BasicValueEnum;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use support::{Layout, Support};

type Files = BTreeMap<String, Vec<u8>>;

/// The functions that the support code defines as `xla_aot_FUNCTION`, and the header declares as `NAME_FUNCTION`.
const FUNCTIONS: [&str; 4] = ["scratch_bytes", "load", "unload", "last_error"];

/// The processor that the object is for, if the options ask for one.
pub fn host(options: &CompileOptions, has_devices: bool) -> Result<Option<CpuTarget>> {
    if !options.has_cuda_object() {
        return Ok(None);
    }
    ensure!(
        !has_devices,
        "a CUDA object runs one device, but the module is for several; use xla-aot run, or give --num_partitions=1"
    );
    let host = CpuTarget::new(options.triple.as_deref(), Some("generic"))?;
    ensure!(
        host.triple.hosts_cuda(),
        "a CUDA object is for Linux on x86-64 or AArch64, so {} is not supported",
        host.triple.name
    );
    Ok(Some(host))
}

/// Adds `NAME.o`, `NAME.h` and the libraries that the options ask for to the files of an artifact.
pub fn add_object(
    files: &mut Files,
    manifest: &Manifest,
    cuda: &CudaManifest,
    host: &CpuTarget,
    options: &CompileOptions,
) -> Result<()> {
    // The object trusts its tables, so it is checked now as `run` would check it on loading.
    for build in &cuda.builds {
        let constant_bytes = build.constants.as_ref().map_or(0, |file| files[file].len() as u64);
        check::program(manifest, build, constant_bytes, 1).context("cannot make a CUDA object")?;
    }
    let workspace_bytes =
        if cuda.matmuls().is_empty() { 0 } else { cublas::WORKSPACE_BYTES + cublas::WORKSPACE_ALIGNMENT };
    // Never zero, which the driver refuses to allocate.
    let scratch_bytes = (manifest.scratch_bytes + workspace_bytes).max(SCRATCH_ALIGNMENT);
    let object = object(files, manifest, cuda, host, scratch_bytes).map_err(into_internal)?;

    let Manifest { name, entries, .. } = manifest;
    let header = Header { name, entries, scratch_bytes, target: HeaderTarget::Cuda { cuda, triple: host.triple.name } };
    files.extend([(format!("{name}.o"), object), (format!("{name}.h"), header.to_string().into_bytes())]);
    link(files, options, name, entries, host.triple, &[])
}

fn object(
    files: &Files,
    manifest: &Manifest,
    cuda: &CudaManifest,
    host: &CpuTarget,
    scratch_bytes: u64,
) -> Result<Vec<u8>> {
    let (context, support) = (Context::create(), Support::of(host.triple));
    let (module, used_files) = (context.create_module("host"), RefCell::default());
    let tables = Tables::new(&module, host.triple);
    let writer = Writer { tables, layout: &support.layout, manifest, cuda, files, used_files: &used_files };
    writer.define_model(scratch_bytes)?;
    let generator = host.baseline_code_generator()?;
    retarget(&module, &generator);
    verify(&module)?;

    let with_zero = |file: &String| file.ends_with(".ptx").then(|| [&files[file][..], &[0]].concat());
    let used_files = Vec::from_iter(used_files.take().into_iter().map(|file| (with_zero(&file), file)));
    let mut merger = Merger::new(host.triple);
    merger.add_object(&object_code(&module, &generator)?)?;
    support.add_to(&mut merger)?;
    for (text, file) in &used_files {
        merger.add_constants(&file_symbol(file), text.as_ref().unwrap_or(&files[file]), SCRATCH_ALIGNMENT);
    }

    let name = &manifest.name;
    let entries = manifest.entries.iter().enumerate().map(|(at, entry)| (entry.symbol(name), Tables::entry_symbol(at)));
    let functions = FUNCTIONS.map(|function| (format!("{name}_{function}"), format!("xla_aot_{function}")));
    let exports = BTreeMap::from_iter(entries.chain(functions));
    exports.iter().for_each(|(exported, defined)| merger.rename(defined, exported));
    merger.finish(|symbol| exports.contains_key(symbol))
}

/// Names with a dot cannot meet a user's.
fn file_symbol(file: &str) -> String {
    format!("xla_aot.{file}")
}

/// Writes the structs of `support/support.h`.
#[derive(Clone, Copy)]
struct Writer<'c, 'a> {
    tables: Tables<'c, 'a>,
    layout: &'static Layout,
    manifest: &'a Manifest,
    cuda: &'a CudaManifest,
    files: &'a Files,
    /// Those that the tables point to. Their bytes bypass LLVM.
    used_files: &'a RefCell<BTreeSet<String>>,
}

impl<'c> Writer<'c, '_> {
    /// The address of its bytes, unless the artifact has no such file. A zero follows PTX.
    fn file(self, file: &str) -> Option<BasicValueEnum<'c>> {
        self.files.contains_key(file).then(|| {
            self.used_files.borrow_mut().insert(file.into());
            self.tables.declare_data(&file_symbol(file))
        })
    }

    /// The address of a function of the support code. Tables only hold it, so its type does not matter.
    fn function(self, name: &str) -> BasicValueEnum<'c> {
        let function = self.tables.declare(name, self.tables.pointer_type().fn_type(&[], false));
        function.as_global_value().as_pointer_value().into()
    }
}
