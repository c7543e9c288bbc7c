//! Makes one fusion of each attention with a softmax that dot instructions can compute, so that its scores stay in
//! registers.

use super::replace_attention;
use super::sources::sources;
use crate::array::{ElementType, Shape};
use crate::hlo::{Attention, Builder, Computation, Contraction, Dot, FusionKind, GemmSizes, InstId, Module, Op};
use crate::machine::{DotInstruction, Machine};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A warp takes this many rows, the height of a tensor-core tile.
const FEWEST_ROWS: i64 = 16;
/// The sums of a wider head would not fit in a warp's registers.
const WIDEST_HEAD: i64 = 128;
/// A warp goes through all the keys. With more of them than this, it takes many rows to keep the device busy.
/// Both are estimates.
const MOST_KEYS_FOR_FEW_ROWS: i64 = 8192;
const FEW_ROWS: i64 = 64;

pub fn fuse_attention(module: &mut Module, machine: &Machine) {
    let choose = |module: &Module, computation: &Computation, users: &[Vec<InstId>], last: Dot| {
        suits_last(&last.contraction, machine).then_some(())?;
        let attention = Attention::ending_at(module, computation, last.id)?;
        let first = &attention.softmax.as_ref()?.first;
        (has_dot_instruction(&first.contraction, machine) && first.contraction.sizes().k <= WIDEST_HEAD)
            .then_some(())?;
        Some((last.id, in_registers(&attention, first.id, computation, users)?))
    };
    replace_attention(module, choose, outline);
}

/// Whether it is tiled, and an instruction takes its factors as they are.
fn has_dot_instruction(dot: &Contraction, machine: &Machine) -> bool {
    let takes_factors = |instruction: &DotInstruction| instruction.factors == dot.shapes.map(|shape| shape.ty);
    dot.accumulator() == ElementType::F32 && machine.tiles(dot) && machine.dots_for(dot).any(takes_factors)
}

fn suits_last(last: &Contraction, machine: &Machine) -> bool {
    let GemmSizes { batch, m: rows, n: width, k: keys } = last.sizes();
    has_dot_instruction(last, machine)
        && rows >= FEWEST_ROWS
        && (keys <= MOST_KEYS_FOR_FEW_ROWS || batch * rows >= FEW_ROWS)
        && width <= WIDEST_HEAD
}

/// The two dots and all that lies between them, if the kernel can compute it and nothing else needs any of it.
fn in_registers(
    attention: &Attention,
    first: InstId,
    computation: &Computation,
    users: &[Vec<InstId>],
) -> Option<BTreeSet<InstId>> {
    let mut members = BTreeSet::from([first]);
    for &id in &attention.extent.members {
        if computation[id].operands.iter().any(|operand| members.contains(operand)) {
            members.insert(id);
        }
    }
    let Dot { id: last, contraction } = &attention.last;
    let between = || members.iter().filter(|&&id| id != first && id != *last).map(|&id| &computation[id].op);
    let is_reduce = |op: &Op| matches!(op, Op::Reduce { .. });
    let is_view = |op: &Op| matches!(op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. });
    // The softmax has two reductions, and any other would need scores that the kernel does not have.
    let suits = between().all(|op| is_view(op) || op.is_elementwise() || is_reduce(op))
        && between().filter(|op| is_reduce(op)).count() <= 2;
    let is_private = |id: &InstId| id == last || users[id.index()].iter().all(|user| members.contains(user));
    (suits && members.iter().all(is_private) && !members.contains(&contraction.operands.rhs)).then_some(members)
}

fn outline(b: &mut Builder, old: &Computation, mut members: BTreeSet<InstId>, values: &[InstId]) -> InstId {
    let root = *members.last().expect("the last dot");
    let operands = members.iter().flat_map(|&id| &old[id].operands).copied();
    let (remade, inputs) = sources(old, operands.filter(|id| !members.contains(id)).collect());
    members.extend(remade);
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
    b.push(Op::fusion(FusionKind::Attention, fused), &operands, old[root].shape.clone())
}
