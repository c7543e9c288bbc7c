//! Stands in for a GPU. [`xla_aot_emulator`] executes the artifact's PTX, and device memory is the host's.

mod allocator;
mod host_object;
mod matmul;

pub use allocator::PoisoningAllocator;

use super::queue::{CommandQueue, Rows};
use super::tensor_map;
use crate::artifact::{Artifact, CudaArgument, CudaBuild, CudaKernel, Matmul, TensorMap};
use crate::error::MachineLacks;
use crate::runtime::device::pointer;
use anyhow::{Context, Result, ensure};
use host_object::HostObject;
use std::convert::Infallible;
use std::ptr;
use xla_aot_emulator::{Launch, Module, Parameter, Region};

pub struct Emulator {
    code: Code,
    kernels: Vec<CudaKernel>,
}

enum Code {
    Ptx(Module),
    Host(HostObject),
}

impl Emulator {
    /// Takes the PTX of the build's oldest architecture.
    pub fn load(artifact: &Artifact, build: &CudaBuild) -> Result<Self> {
        xla_aot_emulator::check_processor().map_err(|error| MachineLacks(error.to_string()))?;
        let oldest = build.architectures.first().context("the manifest names no architecture")?;
        let file = oldest.ptx_file(&artifact.manifest.name);
        let (object, kernels) = (format!("{}.emulator.o", artifact.manifest.name), build.kernels.clone());
        let has_object = artifact.files.contains_key(&object);
        if has_object && !artifact.files.contains_key(&file) {
            log::warn!("the artifact has no PTX, so {object} runs instead, which is not the code that a GPU would run");
            let host =
                HostObject::load(artifact.file(&object)?, &kernels).with_context(|| format!("cannot load {object}"))?;
            return Ok(Self { code: Code::Host(host), kernels });
        }
        ensure!(
            artifact.files.contains_key(&file),
            "the emulator runs PTX, and the artifact has only cubins; compile it again, adding --emit=emulator"
        );
        log::info!("emulating {file}");
        let parse = || Module::parse(str::from_utf8(artifact.file(&file)?)?);
        let mut module = parse().with_context(|| format!("cannot load {file}"))?;
        // In the releases that wrote such objects, a reduction's idle threads load what others overwrite, and ignore it.
        module.checks_global_races = !has_object;
        Ok(Self { code: Code::Ptx(module), kernels })
    }
}

/// `address` is that of the map's argument.
fn encode(map: &TensorMap, address: u64) -> Result<[u8; TensorMap::PARAMETER_BYTES]> {
    let (data_type, swizzle, l2_promotion) = tensor_map::modes(map);
    let operands = xla_aot_emulator::TensorMap {
        data_type: data_type as u32,
        address: address + map.offset,
        dims: map.dims.clone(),
        strides: map.strides.clone(),
        box_dims: map.box_dims.clone(),
        element_strides: vec![1; map.dims.len()],
        swizzle: swizzle as u32,
        l2_promotion: l2_promotion as u32,
        ..Default::default()
    };
    operands.encode()
}

impl CommandQueue for Emulator {
    type Graph = Infallible;

    fn workspace_bytes(&self) -> u64 {
        0
    }

    unsafe fn use_stream(&mut self, _: Option<usize>) {}

    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), pointer(to), bytes.len()) };
        Ok(())
    }

    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(pointer(from), bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes as usize) };
        Ok(())
    }

    unsafe fn copy_rows(&self, from: Rows, to: Rows, bytes: u64, count: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        (0..count).try_for_each(|row| unsafe { self.copy(from.at(row), to.at(row), bytes) })
    }

    unsafe fn set_word(&self, to: u64, value: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.upload(to, &value.to_le_bytes()) }
    }

    unsafe fn launch(&self, number: usize, arguments: &[u64]) -> Result<()> {
        let kernel = &self.kernels[number];
        let module = match &self.code {
            Code::Ptx(module) => module,
            // SAFETY: the caller's promise.
            Code::Host(object) => return unsafe { object.launch(number, kernel, arguments) },
        };
        let region = |(number, (&address, &CudaArgument { bytes, written, .. })): (usize, (&u64, &CudaArgument))| {
            Region { address, host: address, bytes, is_writable: written, name: format!("argument {number}") }
        };
        let memory = Vec::from_iter(arguments.iter().zip(&kernel.arguments).enumerate().map(region));
        let maps = kernel.tensor_maps.iter().map(|map| encode(map, arguments[map.argument]));
        let maps = maps.collect::<Result<Vec<_>>>();
        let maps = maps.with_context(|| format!("cannot encode a tensor map for kernel {}", kernel.symbol))?;
        let pointers = (0..memory.len()).map(Parameter::Pointer);
        let parameters = Vec::from_iter(pointers.chain(maps.iter().map(|map| Parameter::Bytes(map))));
        let (grid, block, shared_bytes) = ([kernel.blocks, 1, 1], [kernel.threads, 1, 1], kernel.shared_bytes);
        let launch = Launch { grid, block, shared_bytes, parameters: &parameters, memory: &memory };
        // SAFETY: the caller's promise.
        unsafe { module.launch(&kernel.symbol, &launch) }
    }

    unsafe fn matmul(&self, call: &Matmul, addresses: [u64; 3], _: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { matmul::multiply(&call.gemm, addresses) };
        Ok(())
    }

    fn record(&self, _: impl FnOnce() -> Result<()>) -> Result<Option<Infallible>> {
        Ok(None)
    }

    unsafe fn replay(&self, graph: &Infallible) -> Result<()> {
        match *graph {}
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
