//! Makes one fusion of each attention that tensor cores can compute, so that its scores stay in a GPU's registers.

use super::rewrite::rewrite_computation;
use super::tile_attention::is_remade;
use crate::array::{ElementType, Shape};
use crate::hlo::{Attention, Builder, Computation, Contraction, InstId, Module, Op, Precision};
use crate::options::Machine;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A warp takes this many rows.
const FEWEST_ROWS: i64 = 16;
/// The sums of a wider head would not fit in a warp's registers.
const WIDEST_HEAD: i64 = 128;
/// A warp goes through all the keys. With more of them than this, it takes many rows to keep the device busy.
const MOST_KEYS_FOR_FEW_ROWS: i64 = 8192;
const FEW_ROWS: i64 = 64;

pub fn fuse_attention(module: &mut Module, machine: &Machine) {
    for id in module.post_order() {
        let (computation, users) = (&module[id], module[id].users());
        let region =
            |dot| Some((dot, members(&Attention::ending_at(module, computation, dot)?, computation, &users, machine)?));
        let mut regions: FxHashMap<InstId, BTreeSet<InstId>> = computation.ids().filter_map(region).collect();
        if regions.is_empty() {
            continue;
        }
        let (old, mut values) = (module[id].clone(), Vec::new());
        rewrite_computation(module, id, |b, inst, operands| {
            let value = regions.remove(&InstId(values.len() as u32)).map(|members| outline(b, &old, members, &values));
            values.push(value.unwrap_or_else(|| b.push(inst.op.clone(), operands, inst.shape.clone())));
            values.last().copied()
        });
    }
}

/// The two dots and all between them, if the kernel suits them and nothing else needs any of it.
fn members(
    attention: &Attention,
    computation: &Computation,
    users: &[Vec<InstId>],
    machine: &Machine,
) -> Option<BTreeSet<InstId>> {
    let ((first_id, first), (last_id, last)) = (&attention.first, &attention.last);
    let has_tensor_cores = |dot: &Contraction| {
        let may_round = machine.allows_tf32 && dot.precision() == Precision::Default;
        let takes_factors = match dot.operands.map(|operand| computation.array(operand).ty) {
            [ElementType::Bf16, ElementType::Bf16] | [ElementType::F16, ElementType::F16] => true,
            types => may_round && types == [ElementType::F32; 2],
        };
        machine.has_tensor_cores && dot.is_tiled(true) && dot.accumulator() == ElementType::F32 && takes_factors
    };
    let [batches, rows, width, keys] = last.counts();
    if !has_tensor_cores(first)
        || !has_tensor_cores(last)
        || rows < FEWEST_ROWS
        || (keys > MOST_KEYS_FOR_FEW_ROWS && batches * rows < FEW_ROWS)
        || width.max(first.counts()[3]) > WIDEST_HEAD
    {
        return None;
    }
    let (mut members, mut pending, mut reductions) = (BTreeSet::from([*last_id]), vec![*first_id], 0);
    while let Some(id) = pending.pop() {
        if members.insert(id) {
            let op = &computation[id].op;
            let is_view = matches!(op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. });
            // The softmax has two, and any other would need scores that the kernel does not have.
            reductions += usize::from(matches!(op, Op::Reduce { .. }));
            if id > *last_id
                || reductions > 2
                || !(is_view || op.is_elementwise() || id == *first_id || matches!(op, Op::Reduce { .. }))
            {
                return None;
            }
            pending.extend(&users[id.index()]);
        }
    }
    (!members.contains(&last.operands[1])).then_some(members)
}

fn outline(b: &mut Builder, old: &Computation, mut members: BTreeSet<InstId>, values: &[InstId]) -> InstId {
    let (root, mut inputs) = (*members.last().expect("the last dot"), BTreeSet::new());
    let mut pending: Vec<InstId> = members.iter().flat_map(|&id| old[id].operands.clone()).collect();
    while let Some(id) = pending.pop() {
        if !members.contains(&id) && !is_remade(old, id) {
            inputs.insert(id);
        } else if members.insert(id) {
            pending.extend(&old[id].operands);
        }
    }
    let shapes: Vec<Shape> = inputs.iter().map(|&id| old[id].shape.clone()).collect();
    let fused = b.computation("attention", &shapes, |b, parameters| {
        let mut copies: FxHashMap<InstId, InstId> = inputs.iter().copied().zip(parameters.to_vec()).collect();
        for id in members {
            let operands: Vec<InstId> = old[id].operands.iter().map(|operand| copies[operand]).collect();
            b.origin = Arc::clone(&old[id].origin);
            copies.insert(id, b.push(old[id].op.clone(), &operands, old[id].shape.clone()));
        }
        copies[&root]
    });
    let operands: Vec<InstId> = inputs.iter().map(|id| values[id.index()]).collect();
    b.push(Op::Fusion(fused), &operands, old[root].shape.clone())
}
