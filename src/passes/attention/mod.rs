//! Two passes that keep an [`Attention`](crate::hlo::Attention)'s scores out of memory. `fuse-attention` makes
//! kernels that hold a tile of them at a time, and `tile-attention` computes the rest a block at a time.

mod block;
mod block_loop;
mod chunks;
mod fuse;
mod region;
mod scores;
mod sources;
mod suitability;
mod tile;

pub use fuse::fuse_attention;
pub use tile::tile_attention;

use super::rewrite::{rewrite_computation, unfused_computations};
use crate::hlo::{Builder, Computation, Dot, InstId, Module, Op};
use rustc_hash::FxHashMap;

/// Offers each dot to `choose`, with the users of every instruction. It may answer with an instruction to replace, and
/// a plan for that. `build` follows the plan, given the old computation and the new values of its instructions so far.
fn replace_attention<Plan>(
    module: &mut Module,
    choose: impl Fn(&Module, &Computation, &[Vec<InstId>], Dot) -> Option<(InstId, Plan)>,
    build: impl Fn(&mut Builder, &Computation, Plan, &[InstId]) -> InstId,
) {
    for id in unfused_computations(module) {
        let (computation, users) = (&module[id], module[id].users());
        let dots = computation.ids().filter(|&id| matches!(computation[id].op, Op::Dot(_)));
        let plans = dots.filter_map(|dot| choose(module, computation, &users, Dot::of(computation, dot)?));
        let mut plans: FxHashMap<InstId, Plan> = plans.collect();
        if plans.is_empty() {
            continue;
        }
        let (old, mut values) = (computation.clone(), Vec::new());
        rewrite_computation(module, id, |b, inst, operands| {
            let value = plans.remove(&InstId(values.len() as u32)).map(|plan| build(b, &old, plan, &values));
            values.push(value.unwrap_or_else(|| b.push(inst.op.clone(), operands, inst.shape.clone())));
            values.last().copied()
        });
    }
}
