//! Fusion: decides which values are stored, and wraps the work between them in `fusion` instructions, one for each kernel.
//!
//! Afterwards the entry, loops and branches hold only fusions, reshapes of stored values, constants, tuples,
//! control flow and calls to the host.

mod estimate;
mod grouping;
mod outline;
mod reads;

use crate::hlo::{
    BlockLoop, Computation, ComputationId, Contraction, Cumulative, Effects, Inst, InstId, Module, Op, splat_value,
    trip_count,
};
use crate::options::Machine;

/// With `slices_in_place`, a contraction reads and writes slices of larger arrays where they lie.
pub fn fuse(module: &mut Module, machine: &Machine, slices_in_place: bool) {
    let mut pending: Vec<ComputationId> = vec![module.entry];
    let effects = Effects::of(module);
    let mut known_trips = Vec::new();
    while let Some(id) = pending.pop() {
        known_trips.extend(module[id].insts.iter().filter_map(|inst| count_trips(module, &module[id], inst, &effects)));
        let control_flow =
            module[id].insts.iter().filter(|inst| matches!(inst.op, Op::While { .. } | Op::Conditional(_)));
        pending.extend(control_flow.flat_map(|inst| inst.op.callees()));
        for inst in &module[id].insts {
            let Op::Fusion(blocks) = inst.op else { continue };
            let Some(looped) = BlockLoop::of(module, &module[blocks]) else { continue };
            known_trips.push((looped.body, looped.trips));
            pending.push(looped.body);
        }
        let groups = grouping::find_groups(&module[id], machine, slices_in_place);
        outline::outline(module, id, &groups);
    }
    known_trips.into_iter().for_each(|(body, trips)| module[body].known_trips = Some(trips));
}

/// The body of a loop whose condition need never run, and how often the body does.
fn count_trips(module: &Module, caller: &Computation, inst: &Inst, effects: &Effects) -> Option<(ComputationId, u64)> {
    let Op::While { condition, body } = inst.op else { return None };
    let initial = |position: usize| splat_value(caller, caller[inst.operands[0]].operands[position]);
    let trips = trip_count(&module[condition], &module[body], initial)?;
    (!effects.has(&Op::Call(condition))).then_some((body, trips))
}

/// How an instruction can take part in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// It is in no kernel; those that need it read it from memory.
    Outside,
    /// It only changes an index, or is a scalar constant or an iota.
    Free,
    /// Each element takes a fixed, small amount of work.
    Element,
    /// Each element is a loop.
    Reduction,
    /// A contraction that shapes its kernel, with its operands fused into packing and its users into each tile.
    Tiled,
    /// It shapes its kernel and ends it.
    Root,
}

impl Role {
    fn of(computation: &Computation, id: InstId, machine: &Machine) -> Self {
        let inst = &computation[id];
        match &inst.op {
            Op::Constant(array) if array.element_count() == 1 => Self::Free,
            Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } => Self::Free,
            Op::Reverse { .. } | Op::Slice(_) | Op::DynamicSlice => Self::Free,
            Op::BitcastConvert | Op::Pad(_) | Op::Concatenate { .. } | Op::Gather(_) => Self::Element,
            op if op.is_elementwise() => Self::Element,
            _ if Cumulative::scanned(computation, id).is_some() => Self::Root,
            Op::Reduce { .. } | Op::ReduceWindow { .. } if inst.shape.as_array().is_none() => Self::Root,
            Op::Reduce { .. } | Op::ReduceWindow { .. } => Self::Reduction,
            Op::DynamicUpdateSlice | Op::Scatter(_) | Op::Sort { .. } | Op::TopK { .. } | Op::Dft(_) => Self::Root,
            _ => match Contraction::of(computation, id) {
                Some(contraction) if contraction.is_tiled(machine.is_gpu) => Self::Tiled,
                Some(_) => Self::Reduction,
                None => Self::Outside,
            },
        }
    }
}
