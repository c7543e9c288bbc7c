//! Loading cubins and PTX, and finding their kernels.

use crate::api::{Out, Result, export, give, require, valid};
use crate::driver::{Handle, driver};
use crate::libraries::announce;
use crate::report::{log, trace};
use cudarc::driver::sys::CUfunction_attribute::{self, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES};
use cudarc::driver::sys::CUresult::*;
use object::{Object, ObjectSymbol};
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

pub struct Module {
    ptx: Arc<xla_aot_emulator::Module>,
    /// Those of a cubin, which may hold only some of the PTX's kernels.
    symbols: Option<BTreeSet<String>>,
}

#[derive(Clone)]
pub struct Function {
    pub symbol: String,
    pub module: Handle,
    pub ptx: Arc<xla_aot_emulator::Module>,
    pub parameter_sizes: Vec<usize>,
    /// What `cuFuncSetAttribute` has allowed it.
    pub shared_bytes: u32,
}

/// `CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN`, from the programming guide.
fn most_shared_bytes(capability: u32) -> u32 {
    match capability {
        75 => 64 << 10,
        80 | 87 => 163 << 10,
        90..120 => 227 << 10,
        _ => 99 << 10,
    }
}

/// The capability in the PTX's `.target`, if a GPU with `capability` can run it.
fn target(ptx: &str, capability: u32) -> Result<u32> {
    let name = ptx.split_once(".target sm_").and_then(|(_, rest)| rest.split([',', '\n']).next());
    let name = name.ok_or(CUDA_ERROR_INVALID_PTX)?;
    let number: u32 = name.trim_end_matches(['a', 'f']).parse().map_err(|_| CUDA_ERROR_INVALID_PTX)?;
    let suits = match name.chars().last() {
        Some('a') => capability == number,
        Some('f') => capability / 10 == number / 10,
        _ => true,
    };
    require(suits && capability >= number, CUDA_ERROR_NO_BINARY_FOR_GPU).map(|()| number)
}

/// The file in `MOCK_ARTIFACTS` with the image's bytes, and those.
///
/// # Safety
/// The image is a whole cubin.
unsafe fn find_cubin(image: *const u8) -> (PathBuf, Vec<u8>) {
    let folders = env::var_os("MOCK_ARTIFACTS").expect("MOCK_ARTIFACTS");
    let files = env::split_paths(&folders).flat_map(|folder| folder.read_dir().expect("a folder in MOCK_ARTIFACTS"));
    let cubins =
        files.flatten().map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "cubin"));
    // SAFETY: a cubin's header says how long it is, so one of another length differs before either ends.
    let is_image = |bytes: &[u8]| bytes.iter().enumerate().all(|(at, &byte)| unsafe { *image.add(at) } == byte);
    let mut read = cubins.map(|path| (fs::read(&path).expect("a readable cubin"), path));
    let (bytes, path) = read.find(|(bytes, _)| is_image(bytes)).expect("the cubin is in MOCK_ARTIFACTS");
    (path, bytes)
}

/// # Safety
/// The image is a whole cubin, or text with a zero after it.
unsafe fn load(image: *const c_char, capability: u32) -> Result<Module> {
    // SAFETY: the caller's promise, and a cubin's header has zeros.
    let start = unsafe { CStr::from_ptr(image) };
    let (form, text, symbols) = if start.to_bytes().starts_with(b"\x7fELF") {
        // SAFETY: the caller's promise.
        let (path, bytes) = unsafe { find_cubin(image.cast()) };
        // NAME.ARCH.cubin, or NAME.ARCH.PART.cubin.
        let name = path.file_name().expect("a file").to_string_lossy();
        let ptx = path.with_file_name(Vec::from_iter(name.split('.').take(2).chain(["ptx"])).join("."));
        let cubin = object::File::parse(&*bytes).map_err(|_| CUDA_ERROR_INVALID_IMAGE)?;
        let defined = cubin.symbols().filter(|symbol| !symbol.is_undefined());
        let symbols = defined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect();
        ("cubin", fs::read_to_string(ptx).expect("the PTX beside the cubin"), Some(symbols))
    } else {
        ("ptx", start.to_string_lossy().into_owned(), None)
    };
    let target = target(&text, capability)?;
    require(symbols.is_none() || target / 10 == capability / 10, CUDA_ERROR_NO_BINARY_FOR_GPU)?;
    let ptx = xla_aot_emulator::Module::parse(text).map_err(|error| {
        eprintln!("the mock driver cannot read the PTX: {error:#}");
        CUDA_ERROR_INVALID_PTX
    })?;
    log(format_args!("{form} {target}"));
    Ok(Module { ptx: Arc::new(ptx), symbols })
}

export! {
    fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) {
        announce(c"cuModuleLoadData");
        let mut driver = driver();
        let handle = driver.new_handle();
        let context = driver.current()?;
        context.check_captures()?;
        // SAFETY: the caller's promise.
        context.modules.insert(handle, unsafe { load(image, context.capability) }?);
        give(module, handle)
    }

    fn cuModuleUnload(module: Handle) {
        announce(c"cuModuleUnload");
        let mut driver = driver();
        let context = driver.current()?;
        context.check_unused(module)?;
        context.functions.retain(|_, function| function.module != module);
        require(context.modules.remove(&module).is_some(), CUDA_ERROR_INVALID_HANDLE)
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, symbol: *const c_char) {
        // SAFETY: the caller gives a string.
        let symbol = unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned();
        let mut driver = driver();
        let handle = driver.new_handle();
        let context = driver.current()?;
        let Module { ptx, symbols } = context.modules.get(&module).ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        require(symbols.as_ref().is_none_or(|symbols| symbols.contains(&symbol)), CUDA_ERROR_NOT_FOUND)?;
        let parameter_sizes = ptx.parameter_sizes(&symbol).map_err(|_| CUDA_ERROR_NOT_FOUND)?;
        let found = Function { symbol, module, ptx: ptx.clone(), parameter_sizes, shared_bytes: 0 };
        context.functions.insert(handle, found);
        give(function, handle)
    }

    fn cuFuncSetAttribute(function: Handle, attribute: CUfunction_attribute, value: u32) {
        let mut driver = driver();
        let context = driver.current()?;
        valid(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?;
        valid(value <= most_shared_bytes(context.capability))?;
        let function = context.functions.get_mut(&function).ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        function.shared_bytes = value;
        trace(format_args!("allow {} {value} bytes of shared memory", function.symbol));
        Ok(())
    }
}
