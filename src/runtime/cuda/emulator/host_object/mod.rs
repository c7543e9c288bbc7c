//! Runs `NAME.emulator.o`, in which artifacts of format versions 1 and 2 may hold their kernels as code for the host.
//! One that was compiled with `--emit=cubin,emulator` has no PTX, so nothing else can emulate it. The compiler no longer
//! writes this file.
//!
//! Blocks run one after another, and the order of warps reverses from block to block. The threads of a kernel with
//! barriers or shuffles are coroutines, and those of other kernels are plain calls.

mod abi;
mod block;
mod copies;
mod denormals;
mod warp;

use crate::artifact::CudaKernel;
use crate::runtime::device::pointer;
use crate::runtime::loader::{Image, system_symbol};
use anyhow::{Context, Result};
use block::{Block, Threads};
use denormals::Flushing;
use std::cell::{Cell, RefCell};
use std::mem::transmute;

struct HostKernel {
    entry: abi::ThreadEntry,
    is_cooperative: bool,
    poison_shared: unsafe extern "C" fn(),
}

pub struct HostObject {
    kernels: Vec<HostKernel>,
    /// The order of the next block's threads. It alternates across launches too, for kernels of one block.
    backwards: Cell<bool>,
    /// Holds the kernels' code.
    _image: Image,
}

impl HostObject {
    /// The caller has checked the processor: the object needs what the emulator does.
    pub fn load(object: &[u8], kernels: &[CudaKernel]) -> Result<Self> {
        let image = Image::load(object, system_symbol)?;
        let find = |launch: &CudaKernel| {
            let symbol = |suffix| image.function(&format!("{}{suffix}", launch.symbol));
            let cooperative = symbol(abi::COOPERATIVE).ok();
            let entry = cooperative.map_or_else(|| symbol(abi::INDEPENDENT), Ok)?;
            let poison_shared = symbol(abi::POISON_SHARED)?;
            // SAFETY: the compiler defined functions of these names with these types.
            let (entry, poison_shared) = unsafe {
                (transmute::<usize, abi::ThreadEntry>(entry), transmute::<usize, unsafe extern "C" fn()>(poison_shared))
            };
            Ok(HostKernel { entry, is_cooperative: cooperative.is_some(), poison_shared })
        };
        Ok(Self {
            kernels: kernels.iter().map(find).collect::<Result<_>>()?,
            backwards: Cell::new(false),
            _image: image,
        })
    }

    /// # Safety
    /// `launch` is the kernel of that number, and each argument is the address of what it asks for.
    pub unsafe fn launch(&self, kernel: usize, launch: &CudaKernel, arguments: &[u64]) -> Result<()> {
        let HostKernel { entry, is_cooperative, poison_shared } = &self.kernels[kernel];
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
}

thread_local! {
    /// Coroutines cannot move between the host's threads, and an emulator can.
    static THREADS: RefCell<Threads> = RefCell::default();
}
