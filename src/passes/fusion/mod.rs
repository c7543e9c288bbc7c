//! Fusion: decides which arrays are stored, and wraps the work between them in `fusion` instructions, one a kernel.
//!
//! One sweep goes from the last instruction of a computation to the first. So on reaching an instruction it knows every
//! kernel that reads it, at which indices, and how often (`reads`). From that, and an estimate of its cost
//! (`estimate`), `policy` chooses a [`Placement`](groups::Placement), which `groups` records:
//!
//! ```text
//! e = exp(x)                  4. read by the sum and by the division, and costly: kept a row at a time
//! s = reduce(e), add          3. read once for each row: computed in the division's kernel
//! b = broadcast(s)            2. only changes an index: computed in the division's kernel
//! y = divide(e, b)            1. a result: stored, by a kernel of its own
//! ```
//!
//! A greedy sweep takes linear time and cannot form a cycle, which a queue ranked by time saved could. At the end,
//! `outline` turns each group into a fusion of the right [`FusionKind`](crate::hlo::FusionKind).

mod estimate;
mod groups;
mod outline;
mod policy;
mod reads;
mod role;
#[cfg(test)]
mod tests;
mod trip_counts;

use crate::hlo::{BlockLoop, Module, Op, ops};
use crate::machine::Machine;
use groups::Groups;
use policy::Policy;

/// With `slices_in_place`, a contraction reads and writes slices of larger arrays where they lie.
pub fn fuse(module: &mut Module, machine: &Machine, slices_in_place: bool) {
    trip_counts::count_trips(module);
    let mut pending = vec![module.entry];
    while let Some(id) = pending.pop() {
        let computation = &module[id];
        let control_flow = computation.insts.iter().filter(|inst| matches!(inst.op, ops!(ControlFlow)));
        pending.extend(control_flow.flat_map(|inst| inst.op.callees()));
        for inst in &computation.insts {
            let Op::Fusion(spec) = &inst.op else { continue };
            pending.extend(BlockLoop::of(module, spec).map(|looped| looped.body));
        }

        let mut groups = Groups::new(computation, machine);
        let policy = Policy::new(&groups, machine, slices_in_place);
        for id in computation.ids().rev() {
            let reads = groups.take_reads(id);
            let placement = policy.place(&groups, id, &reads);
            if let Some(reason) = placement.reason() {
                log::info!("fuse: {} is stored, because {reason}", computation[id].origin.name.escape_debug());
            }
            groups.apply(id, &reads, placement);
        }
        let groups = groups.finish();
        outline::outline(module, id, &groups);
    }
}
