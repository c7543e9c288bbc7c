//! An artifact's kernels on a real GPU. All work of a call goes to one stream, which keeps it in order.

use super::cublas::{Cublas, WORKSPACE_BYTES};
use super::queue::{CommandQueue, Rows};
use crate::artifact::{Architecture, Artifact, CudaKernel, CudaManifest, Matmul};
use crate::error::MachineLacks;
use crate::runtime::collectives::Communicator;
use crate::runtime::device::gpu::status::{Status, describe, warn_of};
use crate::runtime::device::gpu::stream::{self, Graph, Stream};
use crate::runtime::device::gpu::{Context, Gpu};
use anyhow::{Context as _, Result, bail};
use cudarc::driver::result::{self as cu, DriverError};
use cudarc::driver::sys::{self, CUresult};
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`, which every GPU that we compile for has.
const MOST_PITCH: u64 = i32::MAX as u64;

/// Loads the newest cubin that this GPU runs, or else the newest PTX.
fn load_module(context: &Context, artifact: &Artifact, manifest: &CudaManifest) -> Result<sys::CUmodule> {
    let (name, capability) = (&artifact.manifest.name, context.capability()?);
    let gpu = context.name()?;
    let mut built = manifest.architectures.iter().map(|text| text.parse()).collect::<Result<Vec<Architecture>>>()?;
    built.sort();
    let load = |file: &str| -> Result<Result<sys::CUmodule, DriverError>> {
        log::info!("loading {file} on {gpu} (sm_{capability})");
        // PTX must end in a zero; a cubin knows its own length.
        let image = [artifact.file(file)?, &[0]].concat();
        context.enter()?;
        // SAFETY: the image is a whole file, by its checksum, and the driver copies what it keeps.
        Ok(unsafe { cu::module::load_data(image.as_ptr().cast()) })
    };
    let newest = |runs_on: fn(Architecture, u32) -> bool, file: fn(Architecture, &str) -> String| {
        let files = built.iter().filter(|&&built| runs_on(built, capability)).map(|&built| file(built, name));
        files.rev().find(|file| artifact.files.contains_key(file))
    };
    let ptx = newest(Architecture::ptx_runs_on, Architecture::ptx_file);
    if let Some(file) = newest(Architecture::cubin_runs_on, Architecture::cubin_file) {
        match load(&file)? {
            // As a driver answers that is older than the ptxas.
            Err(error @ DriverError(CUresult::CUDA_ERROR_INVALID_IMAGE | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU))
                if ptx.is_some() =>
            {
                log::warn!("the driver refuses {file}: {}; compiling the PTX instead", describe(error))
            }
            module => return module.to(format_args!("load {file}")),
        }
    }
    let Some(file) = ptx else {
        bail!(MachineLacks(format!(
            "the kernels are compiled for {}, which {gpu} cannot run; compile with --arch=sm_{capability}",
            manifest.architectures.join(", ")
        )));
    };
    load(&file)?.to(format_args!("load {file}"))
}

pub struct Driver {
    module: sys::CUmodule,
    kernels: Vec<(CudaKernel, sys::CUfunction)>,
    cublas: Option<Cublas>,
    stream: Stream,
    /// Where work goes: `stream`, or one of the caller's.
    current: sys::CUstream,
    /// Last, so that its context is dropped after what lives in it.
    gpu: Arc<Gpu>,
}

// SAFETY: any thread may use the handles of the driver and of cuBLASLt, one at a time, and each method enters the
// context.
unsafe impl Send for Driver {}

impl Driver {
    pub fn load(
        artifact: &Artifact,
        manifest: &CudaManifest,
        gpu: Arc<Gpu>,
        communicator: Option<&Communicator>,
    ) -> Result<Self> {
        gpu.context.enter()?;
        let (stream, calls) = (Stream::new()?, manifest.matmuls());
        let cublas = (!calls.is_empty()).then(|| Cublas::load(&calls)).transpose()?;
        let module = load_module(&gpu.context, artifact, manifest)?;
        let mut driver = Self { module, kernels: Vec::new(), cublas, current: stream.0, stream, gpu };
        for kernel in &manifest.kernels {
            let symbol = CString::new(kernel.symbol.as_str()).context("a kernel's symbol is damaged")?;
            // SAFETY: the module is loaded until the driver is dropped.
            let function = unsafe { cu::module::get_function(driver.module, symbol) };
            let function = function.to(format_args!("find kernel {}", kernel.symbol))?;
            // Unless it asks, a kernel may have only 48 KB.
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is one of the loaded module's.
            unsafe { cu::function::set_function_attribute(function, limit, kernel.shared_bytes as i32) }
                .to(format_args!("give kernel {} its shared memory", kernel.symbol))?;
            driver.kernels.push((kernel.clone(), function));
        }
        if let Some(communicator) = communicator {
            super::nccl::connect(communicator, driver.gpu.context.clone(), &driver.stream)?;
        }
        Ok(driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, and its functions go with `self`.
        let unload = |()| unsafe { cu::module::unload(self.module) }.to("unload the kernels");
        warn_of(self.gpu.context.enter().and_then(unload));
    }
}

impl CommandQueue for Driver {
    type Graph = Graph;

    fn workspace_bytes(&self) -> u64 {
        self.cublas.as_ref().map_or(0, |_| WORKSPACE_BYTES)
    }

    unsafe fn use_stream(&mut self, stream: Option<usize>) {
        self.current = stream.map_or(self.stream.0, ptr::with_exposed_provenance_mut);
    }

    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { stream::upload(to, bytes, self.current) }
    }

    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { stream::download(from, bytes, self.current) }
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: u64) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { cu::memcpy_dtod_async(to, from, bytes as usize, self.current) }.to("copy within the GPU")
    }

    unsafe fn copy_rows(&self, from: Rows, to: Rows, bytes: u64, count: u64) -> Result<()> {
        if count == 1 || from.pitch.max(to.pitch) > MOST_PITCH {
            // SAFETY: the caller's promise.
            return (0..count).try_for_each(|row| unsafe { self.copy(from.at(row), to.at(row), bytes) });
        }
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: from.start,
            srcArray: ptr::null_mut(),
            srcPitch: from.pitch as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: ptr::null_mut(),
            dstDevice: to.start,
            dstArray: ptr::null_mut(),
            dstPitch: to.pitch as usize,
            WidthInBytes: bytes as usize,
            Height: count as usize,
        };
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise. The driver reads the description before it returns.
        unsafe { sys::cuMemcpy2DAsync_v2(&copy, self.current) }.result().to("copy rows within the GPU")
    }

    unsafe fn set_word(&self, to: u64, value: u32) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemsetD32Async(to, value, 1, self.current) }.result().to("write a size to the GPU")
    }

    unsafe fn launch(&self, kernel: usize, arguments: &[u64]) -> Result<()> {
        let (CudaKernel { symbol, blocks, threads, shared_bytes, .. }, function) = &self.kernels[kernel];
        if *blocks == 0 {
            return Ok(());
        }
        // The driver takes the address of each argument's value.
        let mut values: Vec<*mut c_void> =
            arguments.iter().map(|argument| std::ptr::from_ref(argument).cast_mut().cast()).collect();
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise. The driver only reads the values, and before it returns.
        unsafe {
            cu::launch_kernel(*function, (*blocks, 1, 1), (*threads, 1, 1), *shared_bytes, self.current, &mut values)
        }
        .to(format_args!("launch kernel {symbol}"))
    }

    unsafe fn matmul(&self, call: &Matmul, addresses: [u64; 3], workspace: u64) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            self.cublas.as_ref().expect("a program that calls it").multiply(call, addresses, workspace, self.current)
        }
    }

    fn record(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Option<Graph>> {
        self.gpu.context.enter()?;
        self.stream.record(enqueue).map(Some)
    }

    unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the caller's promise, and the kernels are loaded for as long as `self` lives.
        unsafe { self.stream.replay(graph) }
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.context.enter()?;
        // SAFETY: the promise made to `use_stream`.
        unsafe { stream::finish(self.current) }
    }
}
