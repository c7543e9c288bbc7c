//! The steps that start and end an exchange between devices.

use super::{Assigned, Planner};
use crate::array::{ArrayShape, ElementType};
use crate::artifact::{Exchange, Reducer, Reduction, Route, Step};
use crate::hlo::{BinaryOp, CollectiveKind, ExchangeKind, ExchangeSpec, InstId, Op, PlainCombiner};
use crate::plan::arena::{Arena, Purpose};
use crate::plan::graph::Node;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

/// The ids of a computation's exchanges that have started and not ended.
#[derive(Default)]
pub struct Exchanges(FxHashMap<InstId, u64>);

impl Exchanges {
    pub(super) fn end(&mut self, steps: &mut Vec<Step>, assigned: &Assigned, end: &Node) {
        steps.push(Step::EndExchange { id: self.0.remove(&end.inst).expect("a start before each end") });
        steps.extend(assigned.slices_of(&end.reads).into_iter().map(Arena::keep_alive));
    }
}

impl Planner<'_, '_> {
    /// `position` is that of the start in the schedule.
    pub(super) fn start_exchange(&mut self, started: &mut Exchanges, assigned: &Assigned, position: usize) -> Step {
        let Assigned { computation, graph, .. } = assigned;
        let node = &graph.nodes[position];
        let inst = &computation[node.inst];
        let Op::Exchange(spec) = &inst.op else { unreachable!("only an exchange has a start") };
        let id = self.exchange_count;
        self.exchange_count += 1;
        started.0.insert(node.inst, id);

        let mut sent = assigned.slices_of(&node.reads);
        let operands = if spec.kind == ExchangeKind::Gather { sent.split_off(node.writes.len()) } else { Vec::new() };
        let arrays: Vec<&ArrayShape> = match spec.kind {
            ExchangeKind::Receive => inst.shape.arrays(),
            _ => inst.operands[..sent.len()].iter().map(|&operand| computation.array(operand)).collect(),
        };
        let reduction = reduction(spec, arrays[0].ty).filter(|_| !self.flags.xla_gpu_deterministic_ops);
        let (route, is_split) = (route(spec), spec.kind == ExchangeKind::Parts);
        let part_count = |shape: &ArrayShape| if is_split { shape.dims[0] as u64 } else { 1 };
        let table_bytes = (node.reads.len() + node.writes.len()) * size_of::<u64>();
        Step::StartExchange(Box::new(Exchange {
            name: format!("{} `{}`", spec.purpose.split(' ').next().unwrap_or_default(), inst.origin.name),
            signature: signature(spec, is_split, &route, &arrays, reduction, operands.len()),
            id,
            channel: spec.channel.unwrap_or(0) as u32,
            route,
            is_split,
            overlaps: graph.nodes[position + 1].inst != node.inst,
            part_bytes: arrays.iter().map(|shape| shape.byte_size() as u64 / part_count(shape)).collect(),
            table: self.arena.buffer(table_bytes as u64, Purpose::ExchangeTable),
            sent,
            received: assigned.slices_of(&node.writes),
            reduction,
            operands,
        }))
    }
}

fn route(spec: &ExchangeSpec) -> Route {
    let groups = spec.groups.iter().map(|group| group.iter().map(|&device| device as usize));
    match spec.kind {
        ExchangeKind::Gather | ExchangeKind::Parts => Route::Groups(groups.map(Iterator::collect).collect()),
        _ => Route::Pairs(spec.groups.iter().map(|pair| [pair[0] as usize, pair[1] as usize]).collect()),
    }
}

/// None unless the exchange's purpose is an opcode and a plain reducer.
fn reduction(spec: &ExchangeSpec, ty: ElementType) -> Option<Reduction> {
    let (opcode, reducer) = spec.purpose.split_once(' ')?;
    let op = |reducer| match reducer {
        Reducer::Add => BinaryOp::Add,
        Reducer::Multiply => BinaryOp::Multiply,
        Reducer::Minimum => BinaryOp::Minimum,
        Reducer::Maximum => BinaryOp::Maximum,
        Reducer::And => BinaryOp::And,
        Reducer::Or => BinaryOp::Or,
        Reducer::Xor => BinaryOp::Xor,
    };
    let reducer = Reducer::ALL.into_iter().find(|&known| op(known).name() == reducer)?;
    let identity = PlainCombiner(op(reducer)).identity(ty);
    Some(Reduction {
        reducer,
        ty,
        identity: identity.bytes().iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        is_first_half: spec.kind == ExchangeKind::Parts && opcode == CollectiveKind::AllReduce.name(),
    })
}

/// A hash of what an exchange does, by which the runtime sees that devices disagree. It leaves out the instruction's
/// name, as devices in different branches may meet in different instructions.
fn signature(
    spec: &ExchangeSpec,
    is_split: bool,
    route: &Route,
    arrays: &[&ArrayShape],
    reduction: Option<Reduction>,
    operands: usize,
) -> u64 {
    let purpose = if spec.channel.is_some() { "transfer" } else { &spec.purpose };
    let contents: Vec<(&str, usize)> = arrays.iter().map(|shape| (shape.ty.name(), shape.byte_size())).collect();
    let reduction = reduction.map(|reduction| format!(" {reduction:?} {operands}")).unwrap_or_default();
    let digest = Sha256::digest(format!("{purpose} {is_split} {route:?} {contents:?}{reduction}"));
    u64::from_le_bytes(digest.as_chunks().0[0])
}
