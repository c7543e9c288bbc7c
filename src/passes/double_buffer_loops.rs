//! Runs the body of a counted loop twice in each trip, so that state can alternate between two buffers without a copy.

use super::flatten_tuples::flatten_tuples;
use super::remove_dead_code::remove_dead_code;
use super::rewrite::rewrite_module;
use super::simplify::simplify;
use super::trim_loops::trim_loops;
use crate::hlo::{Builder, Computation, Effects, InstId, Module, Op, splat_value, trip_count};

/// An odd count has its first trip peeled.
pub fn double_buffer_loops(module: &mut Module) {
    let effects = Effects::of(module);
    rewrite_module(module, |b, inst, operands| {
        let Op::While { condition, body, .. } = inst.op else { return None };
        let initial = |position: usize| splat_value(b, *b[operands[0]].operands.get(position)?);
        let trips = trip_count(&b.module[condition], &b.module[body], initial)?;
        // The new loop counts in s32.
        let pairs = i32::try_from(trips / 2).ok().filter(|&pairs| pairs > 0 && !effects.has(&Op::Call(condition)))?;
        let body = b.module[body].clone();
        let mut state = b.elements(operands[0]);
        if trips % 2 == 1 {
            state = run_once(b, &body, &state);
        }
        let last = b.counted_loop(pairs.into(), &state, |b, _, state| {
            let middle = run_once(b, &body, state);
            run_once(b, &body, &middle)
        });
        Some(b.tuple(&last))
    });
    // This gives each copy of an inner loop or branch callees of its own.
    flatten_tuples(module);
    simplify(module);
    remove_dead_code(module);
    // The old counter goes, unless the body uses it.
    trim_loops(module);
}

fn run_once(b: &mut Builder, body: &Computation, state: &[InstId]) -> Vec<InstId> {
    let state = b.tuple(state);
    let next = b.inline(body, &[state]);
    b.elements(next)
}
