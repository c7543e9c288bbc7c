//! An artifact's kernels on a real GPU. All work of a call goes to one stream, which keeps it in order.

use super::code::{Code, Modules};
use super::cublas::{Cublas, WORKSPACE_BYTES};
use super::queue::{CommandQueue, Rows};
use super::tensor_map;
use crate::artifact::{CudaKernel, Matmul};
use crate::runtime::collectives::Communicator;
use crate::runtime::device::gpu::status::{Status, warn_of};
use crate::runtime::device::gpu::stream::{self, Graph, Stream};
use crate::runtime::device::gpu::{Gpu, launch_lock};
use anyhow::Result;
use cudarc::driver::result as cu;
use cudarc::driver::sys;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`, which every GPU that we compile for has.
const MOST_PITCH: u64 = i32::MAX as u64;

pub struct Driver {
    kernels: Vec<(CudaKernel, sys::CUfunction)>,
    /// Holds the kernels' code.
    _modules: Modules,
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
    /// The code's build must have passed [`super::check::program`].
    pub fn load(code: &Code, gpu: Arc<Gpu>, communicator: Option<&Communicator>) -> Result<Self> {
        gpu.context.enter()?;
        let shared = launch_lock::shared();
        let (stream, calls) = (Stream::new()?, code.build.matmuls());
        let cublas = (!calls.is_empty()).then(|| Cublas::load(&calls)).transpose()?;
        let modules = code.load(&gpu.context)?;
        let with_function = |kernel: &CudaKernel| Ok((kernel.clone(), modules.function(kernel)?));
        let kernels = code.build.kernels.iter().map(with_function).collect::<Result<_>>()?;
        let driver = Self { kernels, _modules: modules, cublas, current: stream.0, stream, gpu };
        drop(shared);
        if let Some(communicator) = communicator {
            super::nccl::connect(communicator, driver.gpu.clone(), &driver.stream)?;
        }
        Ok(driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // The fields are dropped next, and need their context.
        warn_of(self.gpu.context.enter());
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
        let (kernel, function) = &self.kernels[kernel];
        if kernel.blocks == 0 {
            return Ok(());
        }
        self.gpu.context.enter()?;
        // SAFETY: the maps were checked before loading.
        let maps = kernel.tensor_maps.iter().map(|map| unsafe { tensor_map::encode(map, arguments[map.argument]) });
        let maps: Vec<_> =
            maps.collect::<Result<_, _>>().to(format_args!("encode a tensor map for kernel {}", kernel.symbol))?;
        // The driver takes the address of each parameter's value.
        let mut values: Vec<*mut c_void> = (arguments.iter().map(|address| ptr::from_ref(address).cast_mut().cast()))
            .chain(maps.iter().map(|map| ptr::from_ref(map).cast_mut().cast()))
            .collect();
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; _],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: kernel.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: kernel.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes,
            hStream: self.current,
            attrs: &mut overlap,
            numAttrs: kernel.overlaps_previous.into(),
        };
        let _shared = launch_lock::shared();
        // SAFETY: the caller's promise. The driver only reads the configuration and the values, and before it returns.
        unsafe { sys::cuLaunchKernelEx(&config, *function, values.as_mut_ptr(), ptr::null_mut()) }
            .result()
            .to(format_args!("launch kernel {}", kernel.symbol))
    }

    unsafe fn matmul(&self, call: &Matmul, addresses: [u64; 3], workspace: u64) -> Result<()> {
        self.gpu.context.enter()?;
        let _shared = launch_lock::shared();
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
