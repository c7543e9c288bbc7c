//! Executes PTX on the CPU, and checks it for what a GPU would fault on or get wrong only now and then.
//!
//! | Module | Job |
//! |---|---|
//! | `syntax` | Text to declarations and statements |
//! | `decode` | A kernel's statements to a `Kernel` of steps, on its first launch |
//! | `instructions` | What each instruction means, as steps |
//! | `hopper` | The same for `wgmma`, TMA and mbarriers |
//! | `block`, `warp` | Run the steps: one block after another, and 32 lanes at a time |
//! | `memory` | State spaces, bounds and alignment |
//! | `races` | Which accesses happen before which |

mod block;
mod decode;
mod float;
mod hopper;
mod instructions;
mod kernel;
mod memory;
mod races;
mod registers;
mod syntax;
mod types;
mod warp;

pub use hopper::TensorMap;

use anyhow::{Context, Result, ensure};
use kernel::Kernel;
use std::sync::OnceLock;
use syntax::{Declarations, Function};

/// What memory holds before anything writes it. As a float of any IEEE type it is a NaN.
pub const POISON: u8 = 0xff;

/// A PTX file. Threads may share it.
pub struct Module {
    text: String,
    declarations: Declarations,
    /// For each function that has been launched.
    kernels: Vec<OnceLock<Kernel>>,
    /// Whether a race on global memory is an error, as it is at first.
    pub checks_global_races: bool,
}

/// Global memory that a launch may use.
#[derive(Clone, Debug)]
pub struct Region {
    /// What kernels know it by.
    pub address: u64,
    /// Where it lies in this process, which may be the same. The two agree in their last five bits.
    pub host: u64,
    pub bytes: u64,
    pub is_writable: bool,
    /// What errors call it, such as `argument 1`.
    pub name: String,
}

/// The value of a kernel's parameter.
#[derive(Clone, Copy, Debug)]
pub enum Parameter<'a> {
    /// An address among these bytes may be used to reach any region.
    Bytes(&'a [u8]),
    /// The address of the region of this number. What is computed from it must stay within that very region.
    Pointer(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The dynamic shared memory of each block.
    pub shared_bytes: u32,
    pub parameters: &'a [Parameter<'a>],
    /// Regions may overlap.
    pub memory: &'a [Region],
}

/// Fails on a processor that lacks the vector instructions which the emulator is compiled with.
pub fn check_processor() -> Result<()> {
    ensure!(kernel::has_vector_instructions(), "the emulator needs a processor of level x86-64-v3");
    Ok(())
}

impl Module {
    /// Reads the declarations. A kernel's body is read when it is first launched.
    pub fn parse(text: impl Into<String>) -> Result<Self> {
        check_processor()?;
        let text = text.into();
        let declarations = syntax::declarations(&text)?;
        let kernels = declarations.functions.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { text, declarations, kernels, checks_global_races: true })
    }

    fn entry(&self, name: &str) -> Result<(usize, &Function)> {
        let found = self.declarations.function(name).filter(|(_, function)| function.is_entry);
        found.with_context(|| format!("the PTX has no kernel {name}"))
    }

    /// The size in bytes of each parameter of a kernel.
    pub fn parameter_sizes(&self, name: &str) -> Result<Vec<usize>> {
        Ok(self.entry(name)?.1.parameters.iter().map(|parameter| parameter.bytes as usize).collect())
    }

    /// Refuses a grid or a block that a driver would refuse for this kernel.
    pub fn check_sizes(&self, name: &str, grid: [u32; 3], block: [u32; 3]) -> Result<()> {
        self.entry(name)?.1.limits.check(grid, block).with_context(|| format!("kernel {name}"))
    }

    /// Runs a kernel to its end, or to its first fault.
    ///
    /// # Safety
    /// Each region is allocated, and writable if it says so. Meanwhile nothing else writes a region, or reads one that
    /// is writable. The same goes for the module's `.global` variables, if a kernel writes them.
    pub unsafe fn launch(&self, name: &str, launch: &Launch) -> Result<()> {
        let (number, function) = self.entry(name)?;
        let context = || format!("kernel {name}");
        let kernel = match self.kernels[number].get() {
            Some(kernel) => kernel,
            None => {
                let kernel = decode::kernel(&self.text, &self.declarations, function).with_context(context)?;
                self.kernels[number].get_or_init(|| kernel)
            }
        };
        self.check_sizes(name, launch.grid, launch.block)?;
        // SAFETY: the caller's promise, and the kernel's variables live as long as `self`.
        let memory = unsafe { memory::Memory::new(kernel, launch, self.checks_global_races) }.with_context(context)?;
        block::run_grid(&self.text, name, kernel, launch, memory)
    }
}
