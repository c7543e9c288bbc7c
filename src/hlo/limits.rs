//! Limits on a module as a whole. They keep recursion over callees shallow, and what inlining makes within memory.

use super::{Diagnostic, Module};

pub const MOST_CALL_DEPTH: u32 = 100;
pub const MOST_INSTRUCTIONS: u64 = 4_000_000;

pub fn check_limits(module: &Module) -> Result<(), Diagnostic> {
    // For each computation, with a copy of its callees for every call.
    let mut extents = vec![(0, 0); module.computations.len()];
    for id in module.post_order() {
        let (name, mut depth, mut count) = (&module[id].name, 0, module[id].insts.len() as u64);
        for callee in module[id].insts.iter().flat_map(|inst| inst.op.callees()) {
            let (below, within) = extents[callee.index()];
            (depth, count) = (depth.max(below + 1), count + within);
        }
        let refuse = |message| Err(Diagnostic::new(None, message));
        if depth > MOST_CALL_DEPTH {
            return refuse(format!(
                "calls, loops and branches nest more than {MOST_CALL_DEPTH} deep in `{name}`, which is the limit"
            ));
        }
        if count > MOST_INSTRUCTIONS {
            return refuse(format!(
                "with its calls inlined, `{name}` has {count} instructions, and the limit is {MOST_INSTRUCTIONS}"
            ));
        }
        extents[id.index()] = (depth, count);
    }
    Ok(())
}
