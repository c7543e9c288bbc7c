//! Turns each fusion into kernels. What an element is, both targets share; `cpu` and `cuda` say how to loop over them.

mod cpu;
mod cuda;
mod element;
mod math;
mod product;
mod schedule;
mod skeleton;
mod summation;

pub use cpu::prepack;
pub use cuda::note_counters;
pub use schedule::{Schedule, schedules};

use crate::artifact::Gemm;
use crate::hlo::{Attention, BlockLoop, Computation, Contraction, Cumulative, InstId, Module, Op, updated_operands};
use crate::kernel::Kernel;
use crate::options::{Flags, Machine};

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
}

/// A fused computation, and what it is compiled for.
#[derive(Clone, Copy)]
struct Fusion<'a> {
    module: &'a Module,
    computation: &'a Computation,
    machine: Machine,
    flags: &'a Flags,
}

impl<'a> Fusion<'a> {
    fn tiled_contraction(&self) -> Option<(InstId, Contraction<'a>)> {
        let tiled = |id| Contraction::of(self.computation, id).filter(|c| c.is_tiled(self.machine.is_gpu));
        self.computation.ids().find_map(|id| Some(id).zip(tiled(id)))
    }

    /// No other fusion has two contractions that are worth tiles.
    fn attention(&self) -> Option<Attention<'a>> {
        let attention = Attention::ending_at(self.module, self.computation, self.computation.root)?;
        [&attention.first, &attention.last]
            .iter()
            .all(|(_, dot)| dot.is_tiled(self.machine.is_gpu))
            .then_some(attention)
    }

    fn product(self) -> Option<product::Product<'a>> {
        self.tiled_contraction()
            .filter(|_| self.attention().is_none())
            .map(|(id, contraction)| product::Product::new(self, id, contraction))
    }

    fn updated_count(&self) -> usize {
        updated_operands(&self.computation[self.computation.root]).len()
    }
}

/// `schedule` is one of the fusion's [`schedules`]. Without it, the first of them is taken.
pub fn lower_fusion(
    module: &Module,
    computation: &Computation,
    machine: Machine,
    flags: &Flags,
    schedule: Option<Schedule>,
) -> Lowered {
    let fusion = Fusion { module, computation, machine, flags };
    if let Some(product) = fusion.product() {
        return schedule::lower_product(&product, schedule);
    }
    if let Some(attention) = fusion.attention() {
        return cuda::attention(fusion, &attention);
    }
    if let Some(looped) = BlockLoop::of(module, computation) {
        return cpu::blocks(fusion, &looped);
    }
    if let Op::Sort { .. } = computation[computation.root].op {
        let sort = skeleton::Sort::of(fusion);
        return if machine.is_gpu { cuda::sort(&sort) } else { cpu::sort(&sort) };
    }
    match computation[computation.root].op {
        Op::Dft(_) => return cpu::fourier(fusion),
        Op::TopK { .. } => return cpu::top_k(fusion),
        _ => {}
    }
    if let Some(cumulative) = Cumulative::scanned(computation, computation.root) {
        let scan = skeleton::Scan::of(fusion, cumulative);
        return if machine.is_gpu { cuda::scan(&scan) } else { cpu::scan(&scan) };
    }
    lower_untiled(module, computation, machine, flags)
}

/// As loops over the elements, of which even a large contraction's are each a plain sum.
pub fn lower_untiled(module: &Module, computation: &Computation, machine: Machine, flags: &Flags) -> Lowered {
    let loops = skeleton::Loops::of(Fusion { module, computation, machine, flags });
    if machine.is_gpu { cuda::loops(&loops) } else { cpu::loops(&loops) }
}

fn ceil_div(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}
