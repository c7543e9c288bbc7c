//! Makes one replica of many, so that groups, pairs and `partition-id` all hold the numbers of devices.
//!
//! What the later passes here would only trip over is lowered at once, while its parts can still be expanded.

use super::{among_partitions, lower};
use crate::array::ElementType;
use crate::hlo::*;
use crate::passes::expand::copy_ragged_rows;
use crate::passes::rewrite::rewrite_module;
use rustc_hash::FxHashMap;

pub fn number_devices(module: &mut Module) {
    let grid = Grid::declared(module);
    (module.replica_count, module.partition_count) = (1, grid.count() as i64);
    let mut channels = FxHashMap::default();
    rewrite_module(module, |b, inst, operands| match &inst.op {
        Op::ReplicaId | Op::PartitionId => {
            let (device, width) = (b.apply(Op::PartitionId, &[]), b.int(ElementType::U32, grid.partitions));
            Some(match inst.op {
                Op::ReplicaId => b.binary(BinaryOp::Divide, device, width),
                _ if grid.replicas == 1 => device,
                _ => b.binary(BinaryOp::Remainder, device, width),
            })
        }
        &Op::Send(channel) | &Op::Recv(channel) if !channel.is_host => {
            let pairs = grid.transfer_pairs(channel, &inst.origin).expect("pairs that the grid has checked");
            let next = channels.len() as i64 + 1;
            let channel = *channels.entry((channel.id.unwrap_or(0), pairs.clone())).or_insert(next);
            Some(lower::transfer(b, inst, operands, channel, pairs))
        }
        Op::Collective(spec) => {
            let groups = grid.groups(spec).expect("groups that the grid has checked");
            let spec = CollectiveSpec { dim: spec.dim, combiner: spec.combiner, ..among_partitions(spec.kind, groups) };
            let is_unusual = operands.iter().any(|&operand| b.ty(operand).is_complex())
                || spec.combiner.is_some_and(|combiner| PlainCombiner::of(&b.module[combiner]).is_none());
            Some(match spec.kind {
                CollectiveKind::RaggedAllToAll => ragged_all_to_all(b, &spec.groups, operands),
                _ if is_unusual => lower::collective(b, &spec, operands, &inst.shape),
                _ => b.push(Op::Collective(Box::new(spec)), operands, inst.shape.clone()),
            })
        }
        Op::CustomCall(_) | Op::Infeed | Op::Outfeed | Op::Send(_) | Op::Recv(_) | Op::Exchange(_) => None,
        ops!(Plumbing | InKernel | Fusion | ControlFlow | Call | DynamicSize | Expanded | Barrier) => None,
    });
}

/// Messages have fixed sizes, so each device gets its group's whole inputs, and copies out the rows that are its own.
fn ragged_all_to_all(b: &mut Builder, groups: &[Vec<i64>], operands: &[InstId]) -> InstId {
    let (input, members) = (b.dims(operands[0]), groups[0].len() as i64);
    let inputs = lower::among_groups(b, ExchangeKind::Gather, groups, "ragged-all-to-all", &operands[..1])[0];
    let rows = b.reshape(inputs, &[&[members * input[0]], &input[1..]].concat());
    let by_member = [members, b.array(operands[2]).element_count() / members];
    let runs = [2, 3, 4].map(|operand| {
        let wide = b.convert(operands[operand], ElementType::S64);
        b.reshape(wide, &by_member)
    });
    let mut runs = lower::among_groups(b, ExchangeKind::Parts, groups, "ragged-all-to-all", &runs);
    let (member, length) = (b.iota(ElementType::S64, &by_member, 0), b.int(ElementType::S64, input[0]));
    let first_row = b.binary(BinaryOp::Multiply, member, length);
    runs[0] = b.binary(BinaryOp::Add, runs[0], first_row);
    let runs: Vec<InstId> = runs.into_iter().map(|run| b.reshape(run, &[by_member[0] * by_member[1]])).collect();
    copy_ragged_rows(b, &[&[rows, operands[1]], &runs[..]].concat())
}
