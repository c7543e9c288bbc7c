//! How passes change a computation: by building it again, front to back.

use crate::hlo::{Builder, Computation, ComputationId, Inst, InstId, Module, Op};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Rebuilds one computation. `replace` sees each instruction with its operands' new values, and
/// returns the value that stands for it, or `None` to keep it as it is.
pub fn rewrite_computation(
    module: &mut Module,
    id: ComputationId,
    mut replace: impl FnMut(&mut Builder, &Inst, &[InstId]) -> Option<InstId>,
) {
    let old = &mut module[id];
    let (name, insts, root) = (old.name.clone(), std::mem::take(&mut old.insts), old.root);
    let mut builder = Builder::new(module);
    let mut values: Vec<InstId> = Vec::with_capacity(insts.len());
    for inst in insts {
        let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
        builder.origin = Arc::clone(&inst.origin);
        let value = replace(&mut builder, &inst, &operands);
        values.push(value.unwrap_or_else(|| builder.push(inst.op, &operands, inst.shape)));
    }
    let rebuilt: Computation = builder.finish(name, values[root.index()]);
    module[id] = rebuilt;
}

/// Rebuilds every computation, callees first. Computations that `replace` adds are not visited.
pub fn rewrite_module(module: &mut Module, mut replace: impl FnMut(&mut Builder, &Inst, &[InstId]) -> Option<InstId>) {
    for id in module.post_order() {
        rewrite_computation(module, id, &mut replace);
    }
}

/// Every computation that is not a fusion's own, callees first.
pub fn unfused_computations(module: &Module) -> Vec<ComputationId> {
    let mut order = module.post_order();
    let insts = order.iter().flat_map(|&id| &module[id].insts);
    let fused: FxHashSet<ComputationId> =
        insts.filter_map(|inst| if let Op::Fusion(spec) = &inst.op { Some(spec.body) } else { None }).collect();
    order.retain(|id| !fused.contains(id));
    order
}

/// The body of every loop, once.
pub fn loop_bodies(module: &Module) -> BTreeSet<ComputationId> {
    let insts = module.post_order().into_iter().flat_map(|id| &module[id].insts);
    insts.filter_map(|inst| if let Op::While { body, .. } = inst.op { Some(body) } else { None }).collect()
}
