//! The CUDA back end: a skeleton for each kind of fusion, which maps its loops onto a grid of thread blocks.
//!
//! ```text
//! Loop          loops         a thread for each vector of elements, unless one of the next three applies
//!               reduction     a thread group for each long reduction
//!               transposing   a block for each tile, which it transposes in shared memory
//!               scatter       sorts the updates by target, then a thread for each target
//! Contraction   contraction   a block for each tile of the result, on tensor cores or with FMAs
//!               contraction/hopper   on sm_90a, a block for each multiprocessor, with `wgmma` and TMA
//!               library       a call of cuBLASLt
//! Attention     contraction/attention
//! Scan          scan
//! Sort          sort
//! ```
//!
//! `grid`, `thread_group` and `vectorize` are their shared parts. Every skeleton aims at coalesced accesses, in which
//! neighbouring threads touch neighbouring memory. None uses atomics, so results are the same on every run.
//!
//! The kernel IR is shared with the CPU, so `b.tasks` gives the block's index, `b.threads` the thread's, and `b.local`
//! allocates shared memory. A *lane* is an element of a vector that one thread holds. A thread's index in its warp is
//! always called `lane_id`.
//!
//! Each constant here follows from the hardware, was measured on an H100, or is marked as an estimate.

mod contraction;
mod grid;
mod library;
mod loops;
mod reduction;
mod scan;
mod scatter;
mod sort;
mod subfusion;
mod thread_group;
mod transposing;
mod vectorize;

pub use contraction::{Tiling, hopper};

use super::product::Product;
use super::skeleton::{Loops, Scan, Sort};
use super::{Backend, Fusion, Lowered, Schedule};
use crate::hlo::{FusionKind, Sweep};
use crate::options::Flags;
use library::CublasGemm;

/// So many of Hopper's tilings are put near the front, where a tuner's shortlist has them.
const SHORTLISTED_HOPPER_TILINGS: usize = 4;

pub struct Cuda;

impl Backend for Cuda {
    fn lower(&self, fusion: Fusion, schedule: Option<Schedule>) -> Lowered {
        match fusion.kind {
            FusionKind::Loop => loops::loops(&Loops::of(fusion)),
            FusionKind::Contraction(_) => {
                let product = Product::of(fusion);
                match schedule.unwrap_or_else(|| product_schedules(&product)[0]) {
                    Schedule::Cuda(tiling) => contraction::contraction(&product.along_result(), tiling),
                    Schedule::Hopper(tiling) => {
                        hopper::Gemm::of(&product.along_result()).expect("a legal schedule").lower(tiling)
                    }
                    Schedule::Cublas => CublasGemm::of(fusion).expect("a legal schedule").lower(),
                    schedule @ (Schedule::Cpu(_) | Schedule::CudaAttention) => {
                        unreachable!("{schedule} is not for this fusion")
                    }
                }
            }
            FusionKind::Attention(_) => {
                let sweep = &fusion.sweep();
                match schedule.unwrap_or_else(|| sweep_schedules(fusion, sweep)[0]) {
                    Schedule::CudaAttention => contraction::attention(fusion, sweep),
                    Schedule::Hopper(tiling) => {
                        hopper::Attention::of(fusion, sweep).expect("a legal schedule").lower(tiling)
                    }
                    schedule @ (Schedule::Cpu(_) | Schedule::Cuda(_) | Schedule::Cublas) => {
                        unreachable!("{schedule} is not for this fusion")
                    }
                }
            }
            FusionKind::Sort => sort::sort(&Sort::of(fusion)),
            FusionKind::Scan => scan::scan(&Scan::of(fusion)),
            FusionKind::Linalg => super::linalg::step(fusion),
            FusionKind::BlockLoop | FusionKind::TopK | FusionKind::Fourier => {
                unreachable!("the GPU's model has no such skeleton")
            }
        }
    }

    fn schedules(&self, fusion: Fusion) -> Vec<Schedule> {
        match fusion.kind {
            FusionKind::Contraction(_) => product_schedules(&Product::of(fusion)),
            FusionKind::Attention(_) => sweep_schedules(fusion, &fusion.sweep()),
            _ => Vec::new(),
        }
    }
}

/// The tilings, by estimated time. cuBLASLt has no estimate: it is put second, so that a tuner always tries it.
fn product_schedules(product: &Product) -> Vec<Schedule> {
    let (flags, suits_library) = (product.fusion.flags, CublasGemm::of(product.fusion).is_some());
    if suits_library && !flags.xla_gpu_enable_triton_gemm {
        return vec![Schedule::Cublas];
    }
    let product = &product.along_result();
    let tilings = contraction::tilings(product);
    let mut schedules = Vec::from_iter(tilings.iter().map(|&(_, tiling)| Schedule::Cuda(tiling)));
    if let Some(gemm) = hopper::Gemm::of(product) {
        let hopper = gemm.tilings();
        add_hopper_schedules(&mut schedules, &hopper, gemm.cycles(hopper[0]) < tilings[0].0, flags);
    }
    if suits_library && flags.xla_gpu_cublas_fallback {
        schedules.insert(1, Schedule::Cublas);
    }
    schedules
}

fn sweep_schedules(fusion: Fusion, sweep: &Sweep) -> Vec<Schedule> {
    let mut schedules = vec![Schedule::CudaAttention];
    if let Some(attention) = hopper::Attention::of(fusion, sweep) {
        add_hopper_schedules(&mut schedules, &attention.tilings(), attention.is_quicker(), fusion.flags);
    }
    schedules
}

/// They go before the first of `schedules` if they look quicker, and otherwise after it.
fn add_hopper_schedules(schedules: &mut Vec<Schedule>, tilings: &[hopper::Tiling], is_quicker: bool, flags: &Flags) {
    let position = usize::from(!is_quicker && !flags.xla_gpu_experimental_enable_hopper_kernels);
    let mut hopper = tilings.iter().copied().map(Schedule::Hopper);
    schedules.splice(position..position, hopper.by_ref().take(SHORTLISTED_HOPPER_TILINGS));
    schedules.extend(hopper);
}
