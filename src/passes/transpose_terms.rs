//! Transposes a small operand of many short sums, such as the points in the distances between all pairs of points.
//!
//! Vectors run across those sums, since each has too few terms to fill one. An operand that has its terms side by side
//! would be gathered, and again for each row of the result. Transposed, and stored once by fusion, it is loaded whole.

use super::rewrite::rewrite_computation;
use crate::hlo::{Builder, Computation, Contraction, DotSpec, Inst, InstId, Module, Op, Operand};
use crate::machine::Machine;
use rustc_hash::FxHashSet;

pub fn transpose_terms(module: &mut Module, machine: &Machine) {
    for id in module.post_order() {
        let (computation, users) = (&module[id], module[id].users());
        let of_instruction = |id| match computation[id].op {
            Op::Dot(_) if is_gathering_dot(computation, id, machine) => vec![id],
            Op::Reduce { .. } => gathering_broadcasts(computation, &users, id, machine).unwrap_or_default(),
            _ => Vec::new(),
        };
        let chosen = FxHashSet::from_iter(computation.ids().flat_map(of_instruction));
        if chosen.is_empty() {
            continue;
        }
        let mut ids = (0..).map(InstId);
        rewrite_computation(module, id, |b, inst, operands| {
            chosen.contains(&ids.next()?).then(|| of_transposed_operand(b, inst, operands))
        });
    }
}

/// Whether a dot is too shallow for tiles, and its right side has the terms last and the columns before them.
fn is_gathering_dot(computation: &Computation, id: InstId, machine: &Machine) -> bool {
    let (Some(dot), Op::Dot(spec)) = (Contraction::of(computation, id), &computation[id].op) else { return false };
    let (rhs, sizes) = (computation.array(dot.operands[Operand::Rhs]), dot.sizes());
    !machine.tiles(&dot)
        && machine.stores_transposed(rhs, sizes.multiply_adds() as f64)
        && spec.rhs_contracting == [rhs.rank() - 1]
        && !spec.rhs_batch.contains(&(rhs.rank() - 2))
}

/// The broadcasts that a reduction along the last dimension would gather from, if all its terms come from broadcasts.
fn gathering_broadcasts(
    computation: &Computation,
    users: &[Vec<InstId>],
    id: InstId,
    machine: &Machine,
) -> Option<Vec<InstId>> {
    let Inst { op: Op::Reduce { dims, .. }, operands, .. } = &computation[id] else { return None };
    let terms = computation.array(operands[0]);
    let last_two = [terms.rank().checked_sub(2)?, terms.rank() - 1];
    if dims[..] != last_two[1..] {
        return None;
    }
    let (mut found, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![(operands[0], id)]);
    while let Some((id, reader)) = pending.pop() {
        let inst = &computation[id];
        match &inst.op {
            Op::Broadcast { dims } if !dims.ends_with(&last_two) => {}
            // Another reader may want the terms as they are.
            _ if users[id.index()].iter().any(|&user| user != reader) => return None,
            Op::Broadcast { .. } => {
                let is_worth_it =
                    machine.stores_transposed(computation.array(inst.operands[0]), terms.element_count() as f64);
                found.push(is_worth_it.then_some(id)?);
            }
            op if op.is_elementwise() => pending
                .extend(inst.operands.iter().filter(|&&operand| seen.insert(operand)).map(|&operand| (operand, id))),
            _ => return None,
        }
    }
    Some(found)
}

/// The value of a dot or a broadcast, from its last operand with the last two dimensions swapped.
fn of_transposed_operand(b: &mut Builder, inst: &Inst, operands: &[InstId]) -> InstId {
    let transposed = swap_last_two(b, operands[operands.len() - 1]);
    match &inst.op {
        Op::Dot(spec) => {
            let spec = DotSpec { rhs_contracting: vec![b.array(transposed).rank() - 2], ..(**spec).clone() };
            b.push(Op::Dot(Box::new(spec)), &[operands[0], transposed], inst.shape.clone())
        }
        broadcast => {
            let mut shape = inst.shape.array().clone();
            let rank = shape.rank();
            shape.dims.swap(rank - 2, rank - 1);
            let spread = b.push(broadcast.clone(), &[transposed], shape);
            swap_last_two(b, spread)
        }
    }
}

fn swap_last_two(b: &mut Builder, array: InstId) -> InstId {
    let rank = b.array(array).rank();
    b.transpose(array, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
}
