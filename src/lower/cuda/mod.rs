//! Schedules for CUDA. Neighbouring threads touch neighbouring memory, and nothing uses atomics, so results repeat.

mod access;
mod contraction;
mod library;
mod loops;
mod reduction;
mod scan;
mod scatter;
mod sort;
mod team;
mod transposing;

pub use contraction::Tiling;

use super::product::Product;
use super::skeleton::{Loops, Scan, Sort};
use super::{Backend, Fusion, Lowered, Schedule, ceil_div};
use crate::hlo::FusionKind;
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use library::Library;
use team::{Team, WARP};

pub struct Cuda;

impl Backend for Cuda {
    fn lower(&self, fusion: Fusion, schedule: Option<Schedule>) -> Lowered {
        match fusion.kind {
            FusionKind::Loop => loops::loops(&Loops::of(fusion)),
            FusionKind::Contraction(_) => {
                let product = Product::of(fusion);
                match schedule.unwrap_or_else(|| self.schedules(&product)[0]) {
                    Schedule::Cuda(tiling) => contraction::contraction(&product.along_result(), tiling),
                    Schedule::Cublas => Library::of(fusion).expect("a legal schedule").lower(),
                    schedule @ Schedule::Cpu(_) => unreachable!("{schedule} is not for CUDA"),
                }
            }
            FusionKind::Attention => contraction::attention(fusion),
            FusionKind::Sort => sort::sort(&Sort::of(fusion)),
            FusionKind::Scan => scan::scan(&Scan::of(fusion)),
            FusionKind::BlockLoop | FusionKind::TopK | FusionKind::Fourier => {
                unreachable!("the GPU's model has no such skeleton")
            }
        }
    }

    /// The library comes second, so that it is on every shortlist.
    fn schedules(&self, product: &Product) -> Vec<Schedule> {
        let (flags, suits_library) = (product.fusion.flags, Library::of(product.fusion).is_some());
        if suits_library && !flags.xla_gpu_enable_triton_gemm {
            return vec![Schedule::Cublas];
        }
        let mut schedules =
            Vec::from_iter(contraction::tilings(&product.along_result()).into_iter().map(Schedule::Cuda));
        if suits_library && flags.xla_gpu_cublas_fallback {
            schedules.insert(1, Schedule::Cublas);
        }
        schedules
    }
}

const BLOCK_THREADS: i64 = 256;

/// The least that is at least `size`.
fn power_of_two_from(size: i64) -> i64 {
    (size as u64).next_power_of_two() as i64
}

/// Runs `body` in `count` threads.
fn for_threads(b: &mut Builder, count: i64, body: impl FnOnce(&mut Builder, Expr)) {
    let threads = BLOCK_THREADS.min(ceil_div(count, WARP) * WARP);
    let number = b.tasks(ceil_div(count, threads)) * threads + b.threads(threads);
    let (exists, number) = (b.is_within(&number, count), b.index_value(&number));
    b.when(exists, |b| {
        let number = b.as_index(number, 0, count - 1);
        body(b, number);
    });
}

/// Launches at least `count` teams. Returns this thread's, its number, and whether it is one of those.
/// Any others have the last number, so that they can take part in barriers and shuffles.
fn form_teams(b: &mut Builder, count: i64, size: i64, stride: i64) -> (Team, Expr, Value) {
    let threads = power_of_two_from(count * size).clamp(WARP, BLOCK_THREADS);
    let (team, within) = Team::form(b, threads, size, stride);
    let number = b.tasks(ceil_div(count, threads / size)) * (threads / size) + within;
    (team, b.index_min(&number, count - 1), b.is_within(&number, count))
}
