//! Stands in for a GPU. Its kernels are the artifact's host object, and its memory is the host's.
//!
//! Blocks run one after another, and the order of warps reverses from block to block. The threads of a kernel with
//! barriers or shuffles are coroutines, and those of other kernels are plain calls.

pub mod abi;
mod allocator;
mod block;
mod copies;
mod denormals;
mod matmul;
mod warp;

pub use allocator::PoisoningAllocator;

use super::queue::{CommandQueue, Rows};
use crate::artifact::{Artifact, CudaBuild, CudaKernel, Matmul};
use crate::error::MachineLacks;
use crate::runtime::device::pointer;
use crate::runtime::loader::{Image, system_symbol};
use anyhow::{Context, Result, ensure};
use block::{Block, Threads};
use denormals::Flushing;
use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::mem::transmute;
use std::ptr;

struct HostKernel {
    launch: CudaKernel,
    entry: abi::ThreadEntry,
    is_cooperative: bool,
    poison_shared: unsafe extern "C" fn(),
}

pub struct Emulator {
    kernels: Vec<HostKernel>,
    /// The order of the next block's threads. It alternates across launches too, for kernels of one block.
    backwards: Cell<bool>,
    /// Holds the kernels' code.
    _image: Image,
}

impl Emulator {
    pub fn load(artifact: &Artifact, build: &CudaBuild) -> Result<Self> {
        let file = (build.emulator.as_ref())
            .context("the artifact has no kernels for the emulator; compile it with --emit=emulator")?;
        ensure!(has_processor(), MachineLacks(format!("the emulator needs a processor of level {}", abi::PROCESSOR)));
        let image = Image::load(artifact.file(file)?, system_symbol).with_context(|| format!("cannot load {file}"))?;
        let find = |launch: &CudaKernel| {
            let symbol = |suffix| image.function(&format!("{}{suffix}", launch.symbol));
            let cooperative = symbol(abi::COOPERATIVE).ok();
            let entry = cooperative.map_or_else(|| symbol(abi::INDEPENDENT), Ok)?;
            let poison_shared = symbol(abi::POISON_SHARED)?;
            // SAFETY: the compiler defines functions of these names with these types.
            let (entry, poison_shared) = unsafe {
                (transmute::<usize, abi::ThreadEntry>(entry), transmute::<usize, unsafe extern "C" fn()>(poison_shared))
            };
            Ok(HostKernel { launch: launch.clone(), entry, is_cooperative: cooperative.is_some(), poison_shared })
        };
        Ok(Self {
            kernels: build.kernels.iter().map(find).collect::<Result<_>>()?,
            backwards: Cell::new(false),
            _image: image,
        })
    }
}

fn has_processor() -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::is_x86_feature_detected as has;
            has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("movbe")
        }
        _ => true,
    }
}

thread_local! {
    /// Coroutines cannot move between the host's threads, and an emulator can.
    static THREADS: RefCell<Threads> = RefCell::default();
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

    unsafe fn launch(&self, kernel: usize, arguments: &[u64]) -> Result<()> {
        let HostKernel { launch, entry, is_cooperative, poison_shared } = &self.kernels[kernel];
        let flushing = Flushing::start();
        (0..launch.blocks).try_for_each(|number| {
            let backwards = self.backwards.replace(!self.backwards.get());
            let threads = launch.threads as usize;
            let block = Block { entry: *entry, arguments: arguments.as_ptr(), number, threads, backwards };
            // SAFETY: the caller's promise; the object is loaded, and its names tell which kernels cooperate.
            let outcome = unsafe {
                poison_shared();
                if *is_cooperative {
                    THREADS.with_borrow_mut(|threads| threads.run(block, &flushing))
                } else {
                    block.run_independent()
                }
            };
            outcome.with_context(|| format!("kernel {}, block {number}", launch.symbol))
        })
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
