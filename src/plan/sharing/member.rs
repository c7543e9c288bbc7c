//! The launches and copies that can be members of a composed kernel.

use crate::artifact::{CUDA_ALIGNMENT, Slice, Step};
use crate::index::vector_at;
use crate::kernel::{Access, Builder, Kernel, MOST_SHARING_THREADS, Prim, WARP_THREADS};
use crate::machine::Machine;
use crate::plan::Program;
use crate::plan::footprint::Touch;
use rustc_hash::FxHashMap;
use std::rc::Rc;

pub struct Member {
    pub code: Rc<Code>,
    pub arguments: Vec<Slice>,
}

/// A small kernel.
pub struct Code {
    /// The same for equal kernels.
    pub number: usize,
    pub name: String,
    pub kernel: Kernel,
    pub is_copy: bool,
    /// For each argument.
    is_loaded: Vec<bool>,
    /// Whether its threads need a block to themselves, for barriers or shared memory.
    pub is_cooperative: bool,
    /// With the GPU to itself.
    pub cycles: f64,
}

impl Member {
    pub fn touched(&self) -> impl Iterator<Item = Touch> {
        self.arguments.iter().copied().zip(self.code.kernel.arguments.iter().map(|access| access.written))
    }

    pub fn written(&self) -> impl Iterator<Item = Slice> {
        self.touched().filter_map(|(slice, is_written)| is_written.then_some(slice))
    }

    pub fn loaded(&self) -> impl Iterator<Item = Slice> {
        self.arguments.iter().zip(&self.code.is_loaded).filter_map(|(&slice, is_loaded)| is_loaded.then_some(slice))
    }
}

pub struct Members<'a> {
    program: &'a Program,
    machine: Machine,
    /// By the kernel's number, for those that are small.
    kernels: Vec<Option<Rc<Code>>>,
    /// By their bytes, and those that a thread copies.
    copies: FxHashMap<(u64, u32), Option<Rc<Code>>>,
}

impl<'a> Members<'a> {
    pub fn new(program: &'a Program, machine: Machine) -> Self {
        let kernels = program.kernels.iter().enumerate();
        let kernels =
            kernels.map(|(number, (name, kernel))| Code::new(number, name, kernel, machine).map(Rc::new)).collect();
        Self { program, machine, kernels, copies: FxHashMap::default() }
    }

    /// A copy takes the widest accesses that leave work for so many `blocks`, if any do.
    pub fn of(&mut self, step: &Step, blocks: u64) -> Option<Member> {
        match *step {
            Step::Launch { kernel, ref args } => {
                Some(Member { code: self.kernels[kernel].clone()?, arguments: args.clone() })
            }
            Step::Copy { from, to } => {
                let widest = copy_unit(&[from, to]);
                let fills = |unit: &u32| to.bytes.div_ceil((unit * MOST_SHARING_THREADS).into()) >= blocks;
                let unit = (0..=widest.ilog2()).map(|halvings| widest >> halvings).find(fills).unwrap_or(widest);
                let number = self.program.kernels.len() + self.copies.len();
                let new = || {
                    let code = Code::new(number, "copy", &copy_kernel(to.bytes, unit, self.machine), self.machine)?;
                    Some(Rc::new(Code { is_copy: true, ..code }))
                };
                let code = self.copies.entry((to.bytes, unit)).or_insert_with(new).clone()?;
                Some(Member { code, arguments: vec![from, to] })
            }
            _ => None,
        }
    }
}

impl Code {
    fn new(number: usize, name: &str, kernel: &Kernel, machine: Machine) -> Option<Self> {
        kernel.is_small(machine.gpu()).then(|| Self {
            number,
            name: name.to_owned(),
            kernel: kernel.clone(),
            is_copy: false,
            is_loaded: kernel.loaded_arguments(),
            is_cooperative: kernel.workspace_bytes > 0 || kernel.has_barrier(),
            cycles: kernel.gpu_cycles(machine.gpu()),
        })
    }
}

/// The widest access that divides these slices and is aligned in them.
pub fn copy_unit(slices: &[Slice]) -> u32 {
    let bits = slices.iter().fold(u64::from(CUDA_ALIGNMENT), |bits, slice| bits | slice.offset | slice.bytes);
    1 << bits.trailing_zeros()
}

/// Copies its first argument to its second, `unit` bytes in each thread.
pub fn copy_kernel(bytes: u64, unit: u32, machine: Machine) -> Kernel {
    let (mut b, prim) = (Builder::new(machine), Prim::integer(8 * unit.min(4)));
    let len = (bytes / u64::from(prim.bytes())) as i64;
    let [from, to] = [false, true].map(|written| b.argument(prim, len, Access { written, may_alias: false }));
    let count = bytes / u64::from(unit);
    let threads = count.next_multiple_of(WARP_THREADS.into()).min(MOST_SHARING_THREADS.into());
    let thread = b.tasks(count.div_ceil(threads) as i64) * threads as i64 + b.threads(threads as i64);
    let is_active = b.is_within(&thread, count as i64);
    b.when(is_active, |b| {
        let offset = vector_at(&b.assume_within(&thread, count as i64), (unit / prim.bytes()).into());
        let value = b.load(from, &offset);
        b.store(to, &offset, value);
    });
    b.finish()
}
