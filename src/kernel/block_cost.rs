//! An estimate of how long a GPU kernel takes, to decide whether it should have a launch of its own.
//!
//! It is meant for small kernels, whose time is mostly spent waiting: for loads, and for the instruction before.

use super::*;
use crate::machine::GpuModel;

/// The cycles until an arithmetic instruction's result can be used.
const INSTRUCTION_LATENCY: f64 = 4.0;
/// The cycles of a load from shared memory or the L1 cache. An estimate.
const NEAR_FETCH_CYCLES: f64 = 40.0;
/// A kernel that stands beside others gives them its need for shared memory, and this much leaves room for 8 blocks
/// on a multiprocessor.
const MOST_SMALL_WORKSPACE_BYTES: u64 = 16 << 10;
/// In the largest block in which each thread can still have its 255 registers.
pub const MOST_SHARING_THREADS: u32 = 256;
pub const WARP_THREADS: u32 = 32;

/// The time of one block, in cycles.
#[derive(Clone, Copy, Debug)]
pub struct BlockCost {
    /// Spent waiting, while other blocks could run.
    pub latency: f64,
    /// In which it has the multiprocessor's schedulers or its path to memory to itself.
    pub busy: f64,
}

/// What one thread does.
#[derive(Clone, Copy, Default)]
struct Work {
    instructions: f64,
    waiting_cycles: f64,
    memory_cycles: f64,
}

impl Work {
    fn add(&mut self, other: Self, times: f64) {
        self.instructions += times * other.instructions;
        self.waiting_cycles += times * other.waiting_cycles;
        self.memory_cycles += times * other.memory_cycles;
    }
}

impl Kernel {
    /// Whether a launch costs much beside it, and it can run as a part of another kernel.
    pub fn is_small(&self, gpu: &GpuModel) -> bool {
        (1..=MOST_SHARING_THREADS).contains(&self.threads)
            && self.tasks > 0
            && self.workspace_bytes <= MOST_SMALL_WORKSPACE_BYTES
            && self.is_plain()
            && (self.threads.is_multiple_of(WARP_THREADS) || !self.has_barrier())
            && (self.tasks <= gpu.multiprocessors as u64 || self.gpu_cycles(gpu) <= gpu.launch_cycles)
    }

    /// Whether it does without tensor cores and asynchronous copies, whose kernels are tuned to have a whole block.
    fn is_plain(&self) -> bool {
        self.body.all_statements().into_iter().all(|statement| match statement {
            Statement::Let(value) => {
                !matches!(self.values[value.index()].0, Node::MatrixProduct(..) | Node::LoadMatrices { .. })
            }
            Statement::Store { .. } | Statement::Loop(_) | Statement::If { .. } | Statement::Barrier => true,
            _ => false,
        })
    }

    /// With the GPU to itself, and without its launch.
    pub fn gpu_cycles(&self, gpu: &GpuModel) -> f64 {
        let BlockCost { latency, busy } = self.gpu_block_cost(gpu, &|_| false);
        latency + busy * self.tasks.div_ceil(gpu.multiprocessors as u64) as f64
    }

    /// `is_near` tells whether the argument of that number is in the multiprocessor's own memory.
    pub fn gpu_block_cost(&self, gpu: &GpuModel, is_near: &dyn Fn(usize) -> bool) -> BlockCost {
        let Work { instructions, waiting_cycles, memory_cycles } = self.work(&self.body, gpu, is_near);
        let issue_cycles = instructions * f64::from(self.threads.div_ceil(WARP_THREADS)) / gpu.schedulers as f64;
        BlockCost {
            latency: waiting_cycles + INSTRUCTION_LATENCY * instructions,
            busy: issue_cycles.max(memory_cycles * f64::from(self.threads)),
        }
    }

    fn work(&self, block: &Block, gpu: &GpuModel, is_near: &dyn Fn(usize) -> bool) -> Work {
        // The wait for an access, and its share of the bandwidth.
        let access = |buffer: BufferId, value: Value| {
            let ty = self.values[value.index()].1;
            let bytes = f64::from(ty.lanes * ty.prim.bytes());
            match self.buffers[buffer.0 as usize].storage {
                Storage::Variable => (0.0, 0.0),
                Storage::Argument(number) if !is_near(number) => (gpu.fetch_cycles, bytes / gpu.global_bytes_per_cycle),
                _ => (NEAR_FETCH_CYCLES, bytes / gpu.shared_bytes_per_cycle),
            }
        };
        // The loads of straight code are all in flight together, so only the slowest is waited for.
        let (mut work, mut slowest_load) = (Work::default(), 0.0_f64);
        for statement in &block.statements {
            work.instructions += 1.0;
            match statement {
                Statement::Let(value) => match &self.values[value.index()] {
                    (Node::Load { buffer, .. }, _) => {
                        let (waiting, memory) = access(*buffer, *value);
                        slowest_load = slowest_load.max(waiting);
                        work.memory_cycles += memory;
                    }
                    (node, ty) => work.instructions += instructions(node, ty.lanes) - 1.0,
                },
                Statement::Store { buffer, value, .. } => work.memory_cycles += access(*buffer, *value).1,
                Statement::Loop(looped) => work.add(self.work(&looped.body, gpu, is_near), looped.trips as f64),
                Statement::If { is_rare, then, otherwise, .. } => {
                    // A warp may take both arms.
                    work.add(self.work(then, gpu, is_near), if *is_rare { 0.0 } else { 1.0 });
                    work.add(self.work(otherwise, gpu, is_near), 1.0);
                }
                Statement::Barrier => work.waiting_cycles += gpu.barrier_cycles,
                _ => {}
            }
        }
        Work { waiting_cycles: work.waiting_cycles + slowest_load, ..work }
    }
}

/// Round guesses.
fn instructions(node: &Node, lanes: u32) -> f64 {
    let in_each_lane = match node {
        Node::Splat(_) | Node::Vector(_) | Node::Lane(..) | Node::Shuffle(..) => 0.0,
        Node::Library(..) => 50.0,
        Node::Unary(Unary::Sqrt, _) | Node::Binary(Binary::Div | Binary::Rem, ..) | Node::WarpExchange(..) => 8.0,
        _ => 1.0,
    };
    in_each_lane * f64::from(lanes)
}
