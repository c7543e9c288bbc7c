//! Replaces short counted loops and decided branches with straight code, which can then fuse.

use super::rewrite::rewrite_module;
use crate::hlo::{Builder, InstId, Module, Op, splat_value, trip_count};

const MOST_TRIPS: u64 = 8;
const MOST_UNROLLED_INSTRUCTIONS: u64 = 1000;

pub fn unroll_control_flow(module: &mut Module) {
    let effects = crate::hlo::Effects::of(module);
    rewrite_module(module, |b, inst, operands| match &inst.op {
        Op::While { .. } if !effects.has(&inst.op) => unroll(b, &inst.op, operands[0]),
        Op::Conditional(branches) => {
            let selected = splat_value(b, operands[0])?.as_int()?;
            let taken = usize::try_from(selected).unwrap_or(usize::MAX).min(branches.len() - 1);
            let branch = b.module[branches[taken]].clone();
            Some(b.inline(&branch, &[operands[taken + 1]]))
        }
        _ => None,
    });
}

fn unroll(b: &mut Builder, op: &Op, initial: InstId) -> Option<InstId> {
    let &Op::While { condition, body, .. } = op else { return None };
    let body = &b.module[body];
    let trips = trip_count(&b.module[condition], body, |position| splat_value(b, b[initial].operands[position]))?;
    // Only elementwise work gains, as its trips fuse into one pass over memory.
    let fuses = |op: &Op| {
        op.callees().is_empty()
            && !matches!(
                op,
                Op::Dot(_) | Op::Convolution(_) | Op::Collective(_) | Op::DynamicUpdateSlice | Op::Linalg(_)
            )
    };
    let is_short = trips <= MOST_TRIPS && trips * body.insts.len() as u64 <= MOST_UNROLLED_INSTRUCTIONS;
    if trips > 1 && !(is_short && body.insts.iter().all(|inst| fuses(&inst.op))) {
        return None;
    }
    let body = body.clone();
    Some((0..trips).fold(initial, |state, _| b.inline(&body, &[state])))
}
