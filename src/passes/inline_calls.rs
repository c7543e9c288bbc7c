//! Replaces each `call`, and each `fusion` of the input, with its callee's instructions.

use super::rewrite::rewrite_computation;
use crate::hlo::{Builder, Inst, InstId, Module};

/// Callers go first, and what only they call is never rewritten, so the work is linear in the result.
pub fn inline_calls(module: &mut Module) {
    let (mut pending, mut is_done) = (vec![module.entry], vec![false; module.computations.len()]);
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut is_done[id.index()], true) {
            rewrite_computation(module, id, inline);
            pending.extend(module[id].insts.iter().flat_map(|inst| inst.op.callees()));
        }
    }
}

fn inline(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
    let callee = b.module[inst.op.called_body()?].clone();
    Some(b.inline_with(&callee, operands, inline))
}
