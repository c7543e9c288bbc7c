//! Which sweeps each kind of back end can make a kernel of, and when that is the quicker way. All limits are estimates.

use crate::array::ElementType;
use crate::hlo::{Axis, Contraction, Sweep};
use crate::machine::{DotInstruction, Machine, Sweeps};

/// A warp takes this many rows, the height of a tensor-core tile.
const FEWEST_WARP_ROWS: i64 = 16;
/// More columns of sums, or more products, would not fit in a warp's registers.
const WIDEST_WARP_HEAD: i64 = 128;
const MOST_PRODUCTS: usize = 2;
/// A warp goes through all the keys. With more of them than this, it takes many rows to keep the device busy, and more
/// still to pay for computing the scores several times.
const MOST_KEYS_FOR_FEW_ROWS: i64 = 8192;
const FEW_ROWS: i64 = 64;
const FEW_ROWS_TO_RECOMPUTE: i64 = 2048;

/// On the CPU, a task's queries and totals would leave the L2 cache with a wider head.
const WIDEST_HEAD: i64 = 256;
/// With a narrower head or fewer keys, vectors would be mostly empty.
const NARROWEST_HEAD: i64 = 8;
const FEWEST_KEYS: i64 = 16;
/// With fewer rows, transposing the keys pays only if masks let some be skipped.
const FEWEST_UNMASKED_ROWS: i64 = 8;

pub fn suits_first_dot(dot: &Contraction, machine: &Machine) -> bool {
    match machine.skeletons.sweeps {
        Sweeps::OnTensorCores => has_dot_instruction(dot, machine) && dot.sizes().k <= WIDEST_WARP_HEAD,
        Sweeps::Softmax => suits_head(dot, dot.sizes().k),
    }
}

pub fn has_kernel(sweep: &Sweep, machine: &Machine) -> bool {
    match machine.skeletons.sweeps {
        Sweeps::OnTensorCores => {
            sweep.last_dots().all(|last| has_dot_instruction(&last.dot.contraction, machine))
                && sweep.last_dots().map(|last| last.width()).sum::<i64>() <= WIDEST_WARP_HEAD
                && (1..=MOST_PRODUCTS).contains(&sweep.products.len())
                && sweep.size(Axis::Rows) >= FEWEST_WARP_ROWS
        }
        Sweeps::Softmax => {
            let is_last_dot = sweep.last_dots().any(|last| suits_head(&last.dot.contraction, last.width()));
            sweep.softmax.is_some() && is_last_dot && sweep.totals.len() == 1 && sweep.products.len() == 1
        }
    }
}

/// `sweeps` are all those of one attention.
pub fn are_worth_fusing(sweeps: &[Sweep], machine: &Machine) -> bool {
    match (machine.skeletons.sweeps, sweeps) {
        (Sweeps::OnTensorCores, _) => {
            let few_rows = if sweeps.len() > 1 { FEW_ROWS_TO_RECOMPUTE } else { FEW_ROWS };
            sweeps.iter().all(|sweep| {
                sweep.size(Axis::Keys) <= MOST_KEYS_FOR_FEW_ROWS
                    || sweep.size(Axis::Batch) * sweep.size(Axis::Rows) >= few_rows
            })
        }
        (Sweeps::Softmax, [sweep]) => {
            // With no keys to skip, ordinary kernels do better on narrow floats, for which they have dot instructions.
            let suits_unmasked = || !sweep.rounds_weights() && sweep.size(Axis::Rows) >= FEWEST_UNMASKED_ROWS;
            sweep.size(Axis::Keys) >= FEWEST_KEYS && (sweep.hiding().is_some() || suits_unmasked())
        }
        (Sweeps::Softmax, _) => false,
    }
}

fn suits_head(dot: &Contraction, width: i64) -> bool {
    dot.accumulator() == ElementType::F32 && (NARROWEST_HEAD..=WIDEST_HEAD).contains(&width)
}

/// Whether it is tiled, and an instruction takes its factors as they are, or widened from an 8-bit float.
fn has_dot_instruction(dot: &Contraction, machine: &Machine) -> bool {
    let is_f8 = |ty| matches!(ty, ElementType::F8E4M3Fn | ElementType::F8E5M2);
    let takes = |factor: ElementType, ty| factor == ty || is_f8(ty) && factor.bits() == 16;
    let takes_factors = |DotInstruction { factors, .. }: &DotInstruction| {
        takes(factors.lhs, dot.shapes.lhs.ty) && takes(factors.rhs, dot.shapes.rhs.ty)
    };
    dot.accumulator() == ElementType::F32 && machine.tiles(dot) && machine.dots_for(dot).any(takes_factors)
}
