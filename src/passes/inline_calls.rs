//! Replaces each `call`, and each `fusion` of the input, with its callee's instructions.

use super::rewrite::rewrite_computation;
use crate::hlo::{Builder, Computation, Inst, InstId, Module, SourceLine};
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

/// JAX's call stacks stop at each `jit`, so within a function such as `jnp.sort` only the call knows the user's line.
fn inherit_source_line(callee: &mut Computation, caller: Option<&SourceLine>) {
    let Some(caller) = caller else { return };
    for inst in &mut callee.insts {
        let line = SourceLine::of_stack(inst.origin.source_line.iter().chain([caller]).cloned());
        if line != inst.origin.source_line {
            Arc::make_mut(&mut inst.origin).source_line = line;
        }
    }
}
