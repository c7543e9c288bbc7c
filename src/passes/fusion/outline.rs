//! Turns groups into `fusion` instructions.

use super::groups::Group;
use crate::hlo::{Builder, Computation, ComputationId, InstId, Module, Op, Origin, Reason, updated_operands};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub fn outline(module: &mut Module, id: ComputationId, groups: &[Group]) {
    let old = module[id].clone();
    let mut group_at: Vec<Option<&Group>> = vec![None; old.insts.len()];
    let mut is_stored = vec![false; old.insts.len()];
    for group in groups {
        group_at[group.root.index()] = Some(group);
        group.outputs.iter().for_each(|(output, _)| is_stored[output.index()] = true);
    }

    let mut b = Builder::new(module);
    let mut values: Vec<Option<InstId>> = vec![None; old.insts.len()];
    for (id, inst) in old.iter() {
        b.origin = Arc::clone(&inst.origin);
        if let Some(group) = group_at[id.index()] {
            let (fused, inputs) = fused_computation(b.module, &old, group);
            let operands: Vec<InstId> =
                inputs.iter().map(|input| values[input.index()].expect("a stored input")).collect();
            let (shape, fused) = (fused.result_shape().clone(), b.module.add(fused));
            // A root with several arrays, such as a sort, is the only output.
            let stored_because = match group.outputs[..] {
                [(_, reason)] => vec![reason; shape.arrays().len()],
                _ => group.outputs.iter().map(|&(_, reason)| reason).collect(),
            };
            b.origin = Arc::new(Origin { stored_because, ..Origin::clone(&inst.origin) });
            let fusion = b.push(Op::fusion(group.kind.clone(), fused), &operands, shape);
            let results = if group.outputs.len() == 1 { vec![fusion] } else { b.elements(fusion) };
            group.outputs.iter().zip(results).for_each(|((output, _), result)| values[output.index()] = Some(result));
        } else if !is_stored[id.index()] {
            if let Op::Fusion(_) = inst.op {
                b.origin =
                    Arc::new(Origin { stored_because: vec![Reason::OwnSkeleton], ..Origin::clone(&inst.origin) });
            }
            // Whatever is only computed inside kernels is left without users here, and removed with the dead code.
            let operands: Option<Vec<InstId>> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
            values[id.index()] = operands.map(|operands| b.push(inst.op.clone(), &operands, inst.shape.clone()));
        }
    }
    module[id] = b.finish(&old.name, values[old.root.index()].expect("a stored root"));
}

/// The group as a computation, and the values that its parameters stand for. Those that it updates in place come first.
fn fused_computation(module: &mut Module, old: &Computation, group: &Group) -> (Computation, Vec<InstId>) {
    let mut b = Builder::new(module);
    let mut inputs = Vec::new();
    let mut input = |b: &mut Builder, id: InstId| {
        inputs.push(id);
        b.origin = Arc::clone(&old[id].origin);
        b.parameter(old[id].shape.clone())
    };
    let root = group.root;
    let destinations: Vec<InstId> = updated_operands(&old[root]).iter().map(|&id| input(&mut b, id)).collect();
    let mut values: FxHashMap<InstId, InstId> = FxHashMap::default();
    for &id in group.members.iter().rev() {
        let mut operands = if id == root { destinations.clone() } else { Vec::new() };
        for &operand in &old[id].operands[operands.len()..] {
            operands.push(*values.entry(operand).or_insert_with(|| input(&mut b, operand)));
        }
        b.origin = Arc::clone(&old[id].origin);
        let value = b.push(old[id].op.clone(), &operands, old[id].shape.clone());
        values.insert(id, if group.kept_rows.contains(&id) { b.apply(Op::KeptRow, &[value]) } else { value });
    }
    let outputs: Vec<InstId> = group.outputs.iter().map(|(output, _)| values[output]).collect();
    let root = if outputs.len() == 1 { outputs[0] } else { b.tuple(&outputs) };
    (b.finish("fused", root), inputs)
}
