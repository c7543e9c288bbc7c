//! Turns each fusion into kernels.
//!
//! ```text
//! Fusion::lower        picks the machine's back end, which matches on the fusion's kind
//!   cpu/, cuda/        a skeleton for each kind: its loops, tasks, threads and tiles
//!     skeleton/, product   what happens at one point of those loops             shared from here down
//!       element/       the element of any instruction at an index, back to loads
//!         math/        arithmetic on elements, for any number of lanes
//!   linalg/            the steps of factorisations, for both back ends
//! ```
//!
//! `element/access` tells a skeleton how the operands lie in memory, and `summation` keeps long sums accurate.
//! With sizes in ranges, `extent` tells it where its loops may stop. `partial_sums` serves a product whose K is split.

mod cpu;
mod cuda;
mod element;
mod empty_row;
mod extent;
mod linalg;
mod math;
mod partial_sums;
mod product;
mod schedule;
mod skeleton;
mod summation;

pub use cpu::{fusion_cycles, panel_width, suits_winograd, tile_widths};
pub use schedule::Schedule;

use crate::artifact::{Dimension, Gemm};
use crate::hlo::{Computation, Dot, FusionKind, FusionSpec, Limits, Module, Sweep, updated_operands};
use crate::kernel::Kernel;
use crate::machine::{Machine, Processor};
use crate::options::Flags;

/// The kernels that compute a fusion, and what they need of memory.
#[derive(Clone, Debug, Default)]
pub struct Lowered {
    pub launches: Vec<Launch>,
    pub library: Option<LibraryCall>,
    /// The size in bytes of each buffer that only these launches use.
    pub temporaries: Vec<u64>,
    /// How many outputs, from the first, must start as the operands of the same numbers, in the same memory.
    pub updated: usize,
    /// Pairs of an output and an operand that may share memory.
    pub may_share: Vec<(usize, usize)>,
    /// Whether it is one GPU kernel, so small that it should share a launch.
    pub is_small: bool,
}

impl Lowered {
    /// These kernels after those of `first`. Each has declared one last argument, a temporary of so many `bytes`.
    fn after(mut self, first: Self, bytes: u64) -> Self {
        self.launches.splice(..0, first.launches);
        self.launches.iter_mut().for_each(|launch| launch.arguments.push(Argument::Temporary(0)));
        self.temporaries.push(bytes);
        self
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub arguments: Vec<Argument>,
}

/// A call of cuBLASLt.
#[derive(Clone, Copy, Debug)]
pub struct LibraryCall {
    /// How many of the launches come before it.
    pub position: usize,
    pub gemm: Gemm,
    pub arguments: [Argument; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Operand(usize),
    Output(usize),
    Temporary(usize),
    /// In a module with ranges, the size of each symbolic dimension: the entry's last parameter.
    Sizes,
}

/// A fusion, and what it is compiled for.
#[derive(Clone, Copy)]
pub struct Fusion<'a> {
    module: &'a Module,
    computation: &'a Computation,
    kind: &'a FusionKind,
    limits: &'a Limits,
    machine: Machine,
    flags: &'a Flags,
    /// The symbolic dimensions whose sizes its kernels are given.
    dimensions: &'a [Dimension],
}

/// The skeletons of one kind of processor.
trait Backend {
    /// `schedule` is as for [`Fusion::lower`].
    fn lower(&self, fusion: Fusion, schedule: Option<Schedule>) -> Lowered;

    /// Every legal schedule of a fusion, the one that looks quickest first. Most kinds have none.
    fn schedules(&self, fusion: Fusion) -> Vec<Schedule>;
}

impl<'a> Fusion<'a> {
    pub fn new(module: &'a Module, spec: &'a FusionSpec, machine: Machine, flags: &'a Flags) -> Self {
        let dimensions = module.ranges.as_ref().map_or(&[][..], |ranges| &ranges.dimensions);
        Self {
            module,
            computation: &module[spec.body],
            kind: &spec.kind,
            limits: &spec.limits,
            machine,
            flags,
            dimensions,
        }
    }

    fn backend(&self) -> &'static dyn Backend {
        match self.machine.processor {
            Processor::Cpu(_) => &cpu::Cpu,
            Processor::Gpu(_) => &cuda::Cuda,
        }
    }

    /// `schedule` is one of [`Self::schedules`]. Without it, the first of them is taken.
    pub fn lower(self, schedule: Option<Schedule>) -> Lowered {
        let lowered = self.backend().lower(self, schedule);
        let is_small = match (self.machine.processor, &lowered.launches[..], &lowered.library) {
            (Processor::Gpu(gpu), [launch], None) => launch.kernel.is_small(gpu),
            _ => false,
        };
        Lowered { is_small, ..lowered }
    }

    /// The schedules among which a tuner chooses, the one that looks quickest first.
    pub fn schedules(self) -> Vec<Schedule> {
        self.backend().schedules(self)
    }

    /// The tiled dot or convolution of a fusion of kind [`FusionKind::Contraction`].
    pub fn contraction(&self) -> Dot<'a> {
        Dot::last_in(self.computation).expect("a contraction")
    }

    /// That of a fusion of kind [`FusionKind::Attention`].
    fn sweep(&self) -> Sweep<'a> {
        Sweep::of_fusion(self.module, self.computation).expect("a sweep")
    }

    /// How many of its operands, from the first, it updates in place.
    fn updated_count(&self) -> usize {
        updated_operands(&self.computation[self.computation.root]).len()
    }
}

fn ceil_div(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}
