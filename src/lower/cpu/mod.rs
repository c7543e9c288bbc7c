//! The CPU's skeletons: loops over explicit vectors, cut into tasks for the thread pool.
//!
//! | Kind of fusion | Skeleton |
//! |---|---|
//! | `Loop` | `loops`, which may hand over to `concatenating`, `transposing` or `scatter` |
//! | `Contraction` | `contraction` |
//! | `Attention`, `BlockLoop` | `attention`, `blocks` |
//! | `Sort`, `TopK`, `Scan`, `Fourier` | `sort`, `top_k`, `scan`, `fourier` |
//!
//! The number of threads decides how independent work is grouped into `tasks`, but never the order of a sum, so results
//! do not depend on it. Throughout, `b` is the kernel's builder, and `e` computes the fusion's elements.
//!
//! Properties of the processor come from `machine.cpu()`. Each constant here says where its value comes from, and
//! "a guess" means that no derivation or measurement of it is on record.

mod attention;
mod blocks;
mod concatenating;
mod contraction;
mod fourier;
mod loops;
mod register_tile;
mod scan;
mod scatter;
mod sort;
mod tasks;
mod top_k;
mod transposing;
mod vectors;

pub use contraction::{Choice, fusion_cycles, panel_width, suits_winograd, tile_widths};
pub use tasks::Share;

use super::product::Product;
use super::skeleton::{Loops, Scan, Sort};
use super::{Backend, Fusion, Lowered, Schedule};
use crate::hlo::FusionKind;
use crate::machine::Machine;

pub struct Cpu;

impl Backend for Cpu {
    fn lower(&self, fusion: Fusion, schedule: Option<Schedule>) -> Lowered {
        match fusion.kind {
            FusionKind::Loop => loops::loops(&Loops::of(fusion)),
            FusionKind::Contraction(_) => {
                let choice = schedule.map(|schedule| match schedule {
                    Schedule::Cpu(choice) => choice,
                    Schedule::Cuda(_) | Schedule::CudaAttention | Schedule::Hopper(_) | Schedule::Cublas => {
                        unreachable!("{schedule} is not for the CPU")
                    }
                });
                contraction::contraction(&Product::of(fusion), choice)
            }
            FusionKind::BlockLoop => blocks::blocks(fusion),
            FusionKind::Sort => sort::sort(&Sort::of(fusion)),
            FusionKind::TopK => top_k::top_k(fusion),
            FusionKind::Scan => scan::scan(&Scan::of(fusion)),
            FusionKind::Fourier => fourier::fourier(fusion),
            FusionKind::Linalg => super::linalg::step(fusion),
            FusionKind::Attention(_) => attention::attention(fusion, &fusion.sweep()),
        }
    }

    fn schedules(&self, fusion: Fusion) -> Vec<Schedule> {
        let FusionKind::Contraction(_) = fusion.kind else { return Vec::new() };
        contraction::choices(&Product::of(fusion)).into_iter().map(Schedule::Cpu).collect()
    }
}

/// The estimated cycles of all the tasks of all the launches.
fn cycles(lowered: &Lowered, machine: &Machine) -> f64 {
    lowered.launches.iter().map(|launch| launch.kernel.cycles(machine)).sum()
}
