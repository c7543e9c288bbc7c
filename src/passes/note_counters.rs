//! Tells each dot that takes slices in a counted loop which of its operands change by a fixed step on each trip.
//!
//! The host knows such integers without asking the device, so a library can be given the slices that they start.

use crate::hlo::progression::{Progressions, follow};
use crate::hlo::{Computation, ComputationId, Counters, FusionKind, Inst, InstId, Module, Op, Progression};

/// Runs on a fused module.
pub fn note_counters(module: &mut Module) {
    for caller in module.post_order() {
        for CountedLoop { body, trips, values } in counted_loops(module, &module[caller]) {
            for id in module[body].ids() {
                if !is_dot_of_slices(module, &module[body][id].op) {
                    continue;
                }
                let inst = &mut module[body].insts[id.index()];
                if let Op::Fusion(spec) = &mut inst.op
                    && let FusionKind::Contraction(contraction) = &mut spec.kind
                {
                    let operands = inst.operands.iter().map(|operand| values[operand.index()][0]).collect();
                    contraction.counters = Some(Counters { trips, operands });
                }
            }
        }
    }
}

fn is_dot_of_slices(module: &Module, op: &Op) -> bool {
    let Op::Fusion(spec) = op else { return false };
    let has = |is_wanted: fn(&Op) -> bool| module[spec.body].insts.iter().any(|inst| is_wanted(&inst.op));
    has(|op| matches!(op, Op::Dot(_))) && has(|op| matches!(op, Op::DynamicSlice | Op::DynamicUpdateSlice))
}

struct CountedLoop {
    body: ComputationId,
    trips: u64,
    /// Of the body's instructions.
    values: Progressions,
}

fn counted_loops(module: &Module, caller: &Computation) -> Vec<CountedLoop> {
    let counted = |inst: &Inst| {
        let Op::While { body, trip_count, .. } = inst.op else { return None };
        Some((body, trip_count?, inst.operands[0]))
    };
    let loops: Vec<_> = caller.insts.iter().filter_map(counted).collect();
    let outer = if loops.is_empty() { Vec::new() } else { follow(module, caller, 1, &|_| Vec::new()) };
    let with_values = |(body, trips, first): (_, _, InstId)| CountedLoop {
        body,
        trips,
        values: follow_body(module, &module[body], trips, &outer[first.index()]),
    };
    loops.into_iter().map(with_values).collect()
}

/// Guesses each step from the first trip, and then drops guesses until those left prove each other by induction.
fn follow_body(module: &Module, body: &Computation, trips: u64, first: &[Option<Progression>]) -> Progressions {
    let second = follow(module, body, 1, &|_| first.to_vec()).swap_remove(body.root.index());
    let guess = |(first, second): (&Option<Progression>, Option<Progression>)| {
        Some(Progression { start: (*first)?.start, step: second?.start.checked_sub((*first)?.start)? })
    };
    let mut state: Vec<Option<Progression>> = first.iter().zip(second).map(guess).collect();
    loop {
        let values = follow(module, body, trips, &|_| state.clone());
        let holds = |(now, next): (&Option<Progression>, &Option<Progression>)| {
            now.filter(|now| {
                next.is_some_and(|next| next.step == now.step && next.start.checked_sub(now.step) == Some(now.start))
            })
        };
        let proven: Vec<Option<Progression>> = state.iter().zip(&values[body.root.index()]).map(holds).collect();
        if proven == state {
            return values;
        }
        state = proven;
    }
}
