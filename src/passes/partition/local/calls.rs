//! The edges of a `shard_map`, and calls that one device makes for all.

use super::Site;
use crate::array::ElementType;
use crate::artifact::Tiling;
use crate::hlo::{CollectiveKind, Direction, Op};
use crate::passes::collectives::among_partitions;
use crate::passes::partition::spmd::Tile;

impl Site<'_, '_, '_, '_> {
    /// Both sides have the same tiles, which need only be moved if the mesh cannot say who holds them.
    pub(super) fn edge(&mut self, enters: bool, foreign: Option<&Tiling>) -> Tile {
        let mut id = self.operands[0].id;
        if let Some(Tiling { holders: theirs, .. }) = foreign {
            let ours =
                self.graph.mesh.tiling(if enters { &self.operands[0].sharding } else { &self.computed[0] }).holders;
            id = if enters { self.spmd.relocate(id, &ours, theirs) } else { self.spmd.relocate(id, theirs, &ours) };
        }
        self.result(0, id)
    }

    /// The others skip the call, and are sent its results.
    pub(super) fn on_one_device(&mut self, device: i64) -> Vec<Tile> {
        let (inst, operands) = (self.node.inst, self.nested_operands());
        let b = &mut *self.spmd.b;
        let (arguments, nothing) = (b.tuple(&operands), b.tuple(&[]));
        let calls = b.computation("calls_back", &[b[arguments].shape.clone()], |b, parameters| {
            let operands = b.elements(parameters[0]);
            b.push(inst.op.clone(), &operands, inst.shape.clone())
        });
        let skips = b.computation("skips_callback", &[b[nothing].shape.clone()], |b, _| b.zeros(&inst.shape));
        let (own, chosen) = (b.apply(Op::PartitionId, &[]), b.int(ElementType::U32, device));
        let is_chosen = b.compare(Direction::Eq, own, chosen);
        let value = b.apply(Op::Conditional(vec![calls, skips]), &[is_chosen, arguments, nothing]);
        let from_caller = (device..b.module.partition_count).chain(0..device).collect();
        let broadcast = Op::Collective(Box::new(among_partitions(CollectiveKind::Broadcast, vec![from_caller])));
        let value =
            b.map_arrays(value, &inst.shape, &mut |b, array, shape| b.push(broadcast.clone(), &[array], shape.clone()));
        self.results(value)
    }
}
