//! The functions of `xla_aot_runtime.h`, which gives their contracts. Each `unsafe` block here rests on those.

mod model;

use crate::artifact::Space;
use crate::error::{ErrorKind, message, panics_as_internal};
use crate::runtime::backend::{Addresses, Selection};
use crate::runtime::{HostIo, LoadOptions};
use anyhow::{Context, Result, ensure};
use model::{ArrayInfo, DimensionInfo, Model, c_text};
use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

#[derive(Default)]
#[repr(C)]
struct CLoadOptions {
    size: usize,
    emulate: usize,
    gpu: usize,
    threads: usize,
}

#[derive(Default)]
#[repr(C)]
struct CLaunchOptions {
    size: usize,
    stream: usize,
    seed: u64,
    /// A `const int64_t *`.
    sizes: usize,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Turns an error or a panic into a status.
fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    let Err(error) = panics_as_internal(work) else { return 0 };
    // A thread that is ending may have lost its message already.
    LAST_ERROR.try_with(|last| last.replace(c_text(&message(&error)))).ok();
    ErrorKind::of(&error).status().into()
}

/// Members that the caller's header lacks are zero.
///
/// # Safety
/// `T` is made of integers, the first a `usize`. `options` is null, or has as many bytes as that says.
unsafe fn read_options<T: Default>(options: *const T) -> Result<T> {
    let mut read = T::default();
    // SAFETY: the caller's promise, and no more is copied than either has.
    unsafe {
        if let Some(&size) = options.cast::<usize>().as_ref() {
            ensure!(size >= size_of::<usize>(), "options->size is not set");
            ptr::copy_nonoverlapping(options.cast::<u8>(), (&raw mut read).cast(), size.min(size_of::<T>()));
        }
    }
    Ok(read)
}

/// # Safety
/// `start` is null, or points to `count` values that outlive `'a`.
unsafe fn elements<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    ensure!(count == 0 || !start.is_null(), "{name} is null");
    // SAFETY: the caller's promise.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } })
}

fn given(model: Option<&Model>) -> Result<&Model> {
    model.context("the model is null")
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_load(
    folder: *const c_char,
    options: *const CLoadOptions,
    model: *mut *mut Model,
) -> c_int {
    status(|| {
        ensure!(!folder.is_null() && !model.is_null(), "the folder or the place for the model is null");
        // SAFETY: the header's contract.
        unsafe {
            model.write(ptr::null_mut());
            let CLoadOptions { size: _, emulate, gpu, threads } = read_options(options)?;
            let options =
                LoadOptions { emulate: emulate != 0, gpu, threads: NonZeroUsize::new(threads), ..Default::default() };
            let folder = Path::new(OsStr::from_bytes(CStr::from_ptr(folder).to_bytes()));
            model.write(Box::into_raw(Box::new(Model::load(folder, &options)?)));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_entry(model: Option<&Model>, name: *const c_char, entry: *mut *mut Model) -> c_int {
    status(|| {
        ensure!(!name.is_null() && !entry.is_null(), "the name or the place for the entry is null");
        // SAFETY: the header's contract.
        unsafe {
            entry.write(ptr::null_mut());
            entry.write(Box::into_raw(Box::new(given(model)?.entry(&CStr::from_ptr(name).to_string_lossy())?)));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_entry_name(model: Option<&Model>, index: usize) -> *const c_char {
    model.and_then(|model| model.loaded.entry_names.get(index)).map_or(ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_unload(model: Option<Box<Model>>) {
    status(|| {
        drop(model);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_parameter(model: Option<&Model>, index: usize) -> Option<&ArrayInfo> {
    Some(&model?.parameters.get(index)?.info)
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_result(model: Option<&Model>, index: usize) -> Option<&ArrayInfo> {
    Some(&model?.results.get(index)?.info)
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_dimension(model: Option<&Model>, index: usize) -> Option<&DimensionInfo> {
    Some(&model?.dimensions.get(index)?.0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_sizes_for(model: Option<&Model>, dims: *const *const i64, sizes: *mut i64) -> c_int {
    status(|| {
        let model = given(model)?;
        // SAFETY: the header's contract.
        unsafe {
            let lists = elements("dims", dims, model.parameters.len())?.iter().zip(&model.parameters);
            let lists = lists.map(|(&list, parameter)| elements("a list in dims", list, parameter.info.rank));
            let found = model.sizes_for(&lists.collect::<Result<Vec<_>>>()?)?;
            ensure!(found.is_empty() || !sizes.is_null(), "sizes is null");
            found.into_iter().enumerate().for_each(|(at, size)| sizes.add(at).write(size));
        }
        Ok(())
    })
}

/// # Safety
/// `sizes` is null, or has one for each of the model's dimensions.
unsafe fn select(model: &Model, sizes: *const i64) -> Result<Selection> {
    // SAFETY: the caller's promise.
    model.select(unsafe { elements("the model has ranges, but `sizes`", sizes, model.dimensions.len()) }?)
}

/// # Safety
/// As the header asks for `xla_aot_parameter_at`.
unsafe fn array_at(model: Option<&Model>, array: Space, sizes: *const i64, dims: *mut i64, bytes: *mut usize) -> c_int {
    status(|| {
        let model = given(model)?;
        // SAFETY: the caller's promise.
        unsafe {
            let shape = model.shape_in(&select(model, sizes)?, array)?;
            if !dims.is_null() {
                ptr::copy_nonoverlapping(shape.dims.as_ptr(), dims, shape.rank());
            }
            if !bytes.is_null() {
                bytes.write(shape.buffer_size());
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_parameter_at(
    model: Option<&Model>,
    index: usize,
    sizes: *const i64,
    dims: *mut i64,
    bytes: *mut usize,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { array_at(model, Space::Parameter(index), sizes, dims, bytes) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_result_at(
    model: Option<&Model>,
    index: usize,
    sizes: *const i64,
    dims: *mut i64,
    bytes: *mut usize,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { array_at(model, Space::Result(index), sizes, dims, bytes) }
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_scratch_bytes(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.loaded.backend.scratch_bytes())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_launch(
    model: Option<&Model>,
    args: *const u64,
    results: *const u64,
    scratch: u64,
    options: *const CLaunchOptions,
) -> c_int {
    status(|| {
        let (model, mut host) = (given(model)?, HostIo::default());
        // SAFETY: the header's contract.
        unsafe {
            let CLaunchOptions { size: _, stream, seed, sizes } = read_options(options)?;
            let parameters = elements("args", args, model.parameters.len())?.to_vec();
            let addresses =
                Addresses { parameters, results: elements("results", results, model.results.len())?.to_vec(), scratch };
            let selection = select(model, ptr::with_exposed_provenance(sizes))?;
            model.check(&selection, &addresses)?;
            host.seed = seed;
            model.loaded.backend.execute(&selection, &addresses, &mut host, Some(stream))?;
        }
        ensure!(host.sent().is_empty(), "the model sends arrays to its host, which this library does not serve");
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_allocate(model: Option<&Model>, bytes: usize, address: *mut u64) -> c_int {
    status(|| {
        ensure!(!address.is_null(), "the place for the pointer is null");
        let model = given(model)?;
        let memory = model.loaded.device.allocate(bytes)?;
        // SAFETY: the header's contract.
        unsafe { address.write(memory.address()) };
        model.allocations().insert(memory.address(), memory);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn xla_aot_free(model: Option<&Model>, address: u64) -> c_int {
    status(|| {
        let is_known = address == 0 || given(model)?.allocations().remove(&address).is_some();
        ensure!(is_known, "that is not memory from xla_aot_allocate for this model");
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_upload(model: Option<&Model>, to: u64, from: *const u8, bytes: usize) -> c_int {
    status(|| {
        ensure!(to != 0 || bytes == 0, "`to` is null");
        // SAFETY: the header's contract.
        unsafe { given(model)?.loaded.device.upload(to, elements("`from`", from, bytes)?) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn xla_aot_download(model: Option<&Model>, to: *mut u8, from: u64, bytes: usize) -> c_int {
    status(|| {
        let device = &given(model)?.loaded.device;
        if bytes == 0 {
            return Ok(());
        }
        ensure!(!to.is_null() && from != 0, "`to` or `from` is null");
        // SAFETY: the header's contract.
        unsafe { device.download(from, slice::from_raw_parts_mut(to, bytes)) }
    })
}
