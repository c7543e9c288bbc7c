//! Replaces each `call`, and each `fusion` of the input, with its callee's instructions.

use super::rewrite::rewrite_computation;
use crate::hlo::{Builder, Computation, Inst, InstId, Module, Origin, SourceLine};
use std::sync::Arc;

/// Callers go first, and what only they call is never rewritten, so the work is linear in the result.
pub fn inline_calls(module: &mut Module) {
    let (mut pending, mut is_done) = (vec![(module.entry, None)], vec![false; module.computations.len()]);
    while let Some((id, caller)) = pending.pop() {
        if !std::mem::replace(&mut is_done[id.index()], true) {
            inherit_source_line(&mut module[id], caller.as_ref());
            rewrite_computation(module, id, inline);
            for inst in &module[id].insts {
                pending.extend(inst.op.callees().into_iter().map(|callee| (callee, inst.origin.source_line.clone())));
            }
        }
    }
}

fn inline(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
    let mut callee = b.module[inst.op.called_body()?].clone();
    inherit_source_line(&mut callee, inst.origin.source_line.as_ref());
    Some(b.inline_with(&callee, operands, inline))
}

fn inherit_source_line(callee: &mut Computation, caller: Option<&SourceLine>) {
    callee.insts.iter_mut().for_each(|inst| inst.origin = with_callers_line(&inst.origin, caller));
}

/// JAX's call stacks stop at each `jit`, so within a function such as `jnp.sort` only the call knows the user's line.
pub fn with_callers_line(origin: &Arc<Origin>, caller: Option<&SourceLine>) -> Arc<Origin> {
    match caller.map(|caller| SourceLine::of_stack(origin.source_line.iter().chain([caller]).cloned())) {
        Some(source_line) if source_line != origin.source_line => {
            Arc::new(Origin { source_line, ..Origin::clone(origin) })
        }
        _ => Arc::clone(origin),
    }
}
