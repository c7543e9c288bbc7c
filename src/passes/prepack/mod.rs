//! Packs an operand of a contraction ahead of time, into the panels that its tiles read: a constant when compiling,
//! and a loop's invariant before the loop.
//!
//! The fusion then takes the panels, and views them as the array that they were. So it is right under any tiling. Under
//! one whose tiles are a panel wide, the view's index arithmetic folds away and each tile reads contiguous memory.

mod hoisting;
mod layout;
#[cfg(test)]
mod tests;
mod versions;

use super::rewrite::{rewrite_computation, unfused_computations};
use crate::hlo::{Module, Op};
use crate::machine::Machine;
use crate::options::Flags;
use hoisting::hoist_packing;
use versions::{Versions, constant};

/// Runs on a fused module.
pub fn prepack(module: &mut Module, machine: &Machine, flags: &Flags) {
    let mut versions = Versions::new(*machine, flags);
    let may_gain =
        |op: &Op| matches!(op, Op::While { .. }) || matches!(op, Op::Constant(array) if array.element_count() > 1);
    for caller in unfused_computations(module) {
        if !module[caller].insts.iter().any(|inst| may_gain(&inst.op)) {
            continue;
        }
        rewrite_computation(module, caller, |b, inst, operands| {
            let Op::Fusion(spec) = &inst.op else { return hoist_packing(b, inst, *operands.first()?, &mut versions) };
            let is_constant = operands.iter().map(|&operand| constant(b, operand).is_some()).collect();
            let (version, mut operands) = (versions.best(b.module, spec, is_constant)?, operands.to_vec());
            operands[version.parameter] = versions.pack_constant(b, operands[version.parameter], &version.layout)?;
            Some(b.push(Op::Fusion(Box::new(version.spec)), &operands, inst.shape.clone()))
        });
    }
}
