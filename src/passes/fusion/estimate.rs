//! What it costs to compute a value again, against storing it.
//!
//! The unit is the time of a simple operation on one element. The thresholds are guesses, as `policy`'s are.

use super::reads::{Read, SHORT_REDUCTION, terms};
use super::role::Role;
use crate::array::ArrayShape;
use crate::hlo::{Computation, Contraction, InstId, Op, Tiles, arithmetic_cost, ops};
use crate::machine::Machine;
use std::ops::RangeInclusive;

/// What one element of a value takes, back to the values that are likely to be stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// As [`arithmetic_cost`] counts them.
    operations: f64,
    bytes_read: f64,
    /// Whether it could be computed in the epilogue of a contraction, at no cost in memory traffic.
    pub is_epilogue: bool,
    /// Whether it is also all that becomes of the contraction, so that storing it takes the place of storing that.
    pub is_sole_epilogue: bool,
    /// Whether it is a large depthwise convolution, or all that becomes of one.
    pub is_depthwise: bool,
    /// Whether it is a concatenation that only a dot reads, as the parts of a merged dot are.
    pub is_merged_dot_operand: bool,
}

pub fn estimate_all(computation: &Computation, roles: &[Role], machine: &Machine) -> Vec<Estimate> {
    let users = computation.users();
    let mut estimates: Vec<Estimate> = Vec::with_capacity(roles.len());
    let keeps_order = |id: InstId| matches!(&computation[id].op, op if op.is_elementwise() || *op == Op::Reshape);
    // Thread groups shape a kernel as tiles do, so what follows their product is as good as its epilogue.
    let is_shared_by_threads = |id: InstId| {
        machine.skeletons.thread_groups.is_some()
            && matches!(computation[id].op, ops!(Contraction))
            && terms(computation, id) > SHORT_REDUCTION
    };
    for (id, inst) in computation.iter() {
        let is_merged_dot_operand = matches!(inst.op, Op::Concatenate { .. })
            && matches!(users[id.index()][..], [user] if matches!(computation[user].op, Op::Dot(_)));
        let only_user = if let [user] = users[id.index()][..] { Some(user) } else { None };
        let is_depthwise = only_user.is_some()
            && match Contraction::of(computation, id) {
                Some(contraction) => suits_packing_by_runs(&contraction, machine),
                None => {
                    inst.op.is_elementwise()
                        && inst.operands.iter().filter(|it| estimates[it.index()].is_depthwise).count() == 1
                }
            };
        let mut estimate = Estimate { is_merged_dot_operand, is_depthwise, ..Estimate::default() };
        if let (Some(shape), Role::Free | Role::Element | Role::Reduction) = (inst.shape.as_array(), roles[id.index()])
        {
            let repeats = terms(computation, id);
            let own = if roles[id.index()] == Role::Free { 0 } else { arithmetic_cost(&inst.op, shape.ty) };
            estimate.operations = f64::from(own) * repeats;
            for (position, &operand) in inst.operands.iter().enumerate() {
                if inst.operands[..position].contains(&operand) {
                    continue;
                }
                let (role, source, users) =
                    (roles[operand.index()], computation.array(operand), &users[operand.index()]);
                // An operand that is smaller is read again from the cache, or is not read for every element.
                let share = (source.element_count() as f64 / shape.element_count() as f64).min(repeats);
                if role == Role::Free || (role == Role::Element && users.len() == 1) {
                    estimate.operations += estimates[operand.index()].operations * share;
                    estimate.bytes_read += estimates[operand.index()].bytes_read * share;
                } else {
                    estimate.bytes_read += source.ty.bytes() as f64 * share;
                }
                let is_last_in_kernel =
                    role == Role::Tiled || is_shared_by_threads(operand) || estimates[operand.index()].is_sole_epilogue;
                estimate.is_sole_epilogue |= is_last_in_kernel && users.len() == 1 && keeps_order(id);
                let is_in_tiles = role == Role::Tiled || estimates[operand.index()].is_epilogue;
                estimate.is_epilogue |= is_in_tiles && users.iter().all(|&user| keeps_order(user));
            }
        }
        estimates.push(estimate);
    }
    estimates
}

/// Whether it slides, gives too much for the cache, and has lines that a tile of a few rows divides.
fn suits_packing_by_runs(contraction: &Contraction, machine: &Machine) -> bool {
    /// Those of the register tiles that keep the FMA units busy.
    const TILE_ROWS: RangeInclusive<i64> = 4..=8;
    let result = contraction.result;
    machine.tiles_of(contraction) == Some(Tiles::Sliding)
        && contraction.batch != [1]
        && result.byte_size() >= machine.costs.uncached_bytes
        && TILE_ROWS.into_iter().any(|rows| result.dims[result.rank() - 2] % rows == 0)
}

impl Estimate {
    /// Whether computing it again costs no more than a round trip through the L1 cache.
    pub fn is_cheaper_than_keeping(&self) -> bool {
        self.operations <= 2.5 && self.bytes_read <= 6.0
    }

    /// Whether it is large and made from far smaller arrays, as the differences between all pairs of points are.
    pub fn dwarfs_its_sources(&self, shape: &ArrayShape) -> bool {
        shape.byte_size() >= 4 << 20 && 16.0 * self.bytes_read <= shape.ty.bytes() as f64
    }

    /// Packing repeats, and an operand that is plain memory may need none; so only slight or widening work belongs there.
    pub fn suits_packing(&self, shape: &ArrayShape) -> bool {
        self.operations <= 2.0 || self.bytes_read < 0.75 * shape.ty.bytes() as f64
    }

    /// Whether evaluating a value at each of `reads` takes no longer than storing it and loading it there.
    pub fn is_cheaper_than_storing(
        &self,
        shape: &ArrayShape,
        reads: &[Read],
        kernels: usize,
        machine: &Machine,
    ) -> bool {
        let (count, bytes) = (shape.element_count() as f64, shape.ty.bytes() as f64);
        let repeated = reads.iter().map(|read| read.evaluations).sum::<f64>() - count;
        let extra_passes = (kernels as f64 - 1.0).min(repeated / count);
        let (per_byte, per_kernel) = (machine.costs.memory_byte, machine.costs.kernel);
        // Reads within a kernel hit the cache, where four bytes cost as much as an operation.
        let recomputing =
            repeated * (self.operations + self.bytes_read / 4.0) + extra_passes * count * self.bytes_read * per_byte;
        let storing = count * bytes * (2.0 + extra_passes) * per_byte + repeated + per_kernel;
        repeated <= 0.0 || recomputing <= storing
    }
}
