//! Schedules for the CPU: explicit vectors, and tasks for the thread pool.
//!
//! The tasks are fixed when compiling, so results never depend on the number of threads.

mod blocks;
mod contraction;
mod fourier;
mod loops;
mod scan;
mod scatter;
mod sort;
mod top_k;
mod transposing;

pub use contraction::{Choice, contraction_cycles, panel_width};

use super::product::Product;
use super::skeleton::{Loops, Scan, Sort};
use super::{Backend, Fusion, Lowered, Schedule};
use crate::hlo::FusionKind;
use crate::index::Expr;
use crate::kernel::Builder;
use crate::machine::Machine;

pub struct Cpu;

impl Backend for Cpu {
    fn lower(&self, fusion: Fusion, schedule: Option<Schedule>) -> Lowered {
        match fusion.kind {
            FusionKind::Loop => loops::loops(&Loops::of(fusion)),
            FusionKind::Contraction(_) => {
                let choice = schedule.map(|schedule| match schedule {
                    Schedule::Cpu(choice) => choice,
                    Schedule::Cuda(_) | Schedule::Cublas => unreachable!("{schedule} is not for the CPU"),
                });
                contraction::contraction(&Product::of(fusion), choice)
            }
            FusionKind::BlockLoop => blocks::blocks(fusion),
            FusionKind::Sort => sort::sort(&Sort::of(fusion)),
            FusionKind::TopK => top_k::top_k(fusion),
            FusionKind::Scan => scan::scan(&Scan::of(fusion)),
            FusionKind::Fourier => fourier::fourier(fusion),
            FusionKind::Attention => unreachable!("the CPU's model has no such skeleton"),
        }
    }

    fn schedules(&self, product: &Product) -> Vec<Schedule> {
        contraction::choices(product).into_iter().map(Schedule::Cpu).collect()
    }
}

const MOST_TASKS: f64 = 64.0;

/// A power of two.
fn task_count(machine: &Machine, cycles: f64) -> i64 {
    1 << (cycles / machine.cpu().least_task_cycles).clamp(1.0, MOST_TASKS).log2() as u32
}

/// The bounds of one of `parts` nearly equal parts of `0..size`.
fn share(part: &Expr, parts: i64, size: i64) -> (Expr, Expr) {
    ((part * size).floor_div(parts), ((part + 1) * size).floor_div(parts))
}

fn cycles(lowered: &Lowered, machine: &Machine) -> f64 {
    lowered.launches.iter().map(|launch| launch.kernel.cycles(machine)).sum()
}

/// How many values of 32 bits a register holds.
fn register_lanes(machine: &Machine) -> i64 {
    i64::from(machine.vector_bytes / 4)
}

/// Goes through `0..length` in vectors. The last may overlap the one before, so that there is one copy of `body`.
fn for_overlapping_vectors(b: &mut Builder, length: i64, body: impl FnOnce(&mut Builder, Expr)) {
    let lanes = register_lanes(&b.machine).min(length);
    for_overlapping_runs(b, length, lanes, |b, start| body(b, start + Expr::lane(lanes as u32)));
}

/// The start of each run of `width` in `0..length`. The last may overlap the one before.
fn for_overlapping_runs(b: &mut Builder, length: i64, width: i64, body: impl FnOnce(&mut Builder, Expr)) {
    b.repeat((length + width - 1) / width, |b, run| {
        let start = b.index_min(&(run * width), length - width);
        body(b, start);
    });
}
