//! Each operation on tiles. Its operands come in the shardings that its rule and the chosen axes give them.

mod calls;
mod contraction;
mod indexing;
mod movement;
mod reduction;

pub use reduction::Fold;

use super::emit::with_arrays;
use super::graph::{Graph, Kind, Node};
use super::spmd::{Spmd, Tile};
use crate::array::ArrayShape;
use crate::hlo::sharding::{AxisSet, Sharding};
use crate::hlo::{BinaryOp, InstId, Op};

/// One operation while it is built.
pub struct Site<'s, 'a, 'm, 'g> {
    pub spmd: &'s mut Spmd<'a, 'm>,
    pub graph: &'s Graph<'g>,
    pub node: &'s Node<'g>,
    pub operands: Vec<Tile>,
    /// The sharding in which each result is computed.
    pub computed: Vec<Sharding>,
    /// The axes along which the devices find only parts of the results.
    pub partial: AxisSet,
    /// The sharding to which those parts are combined.
    pub wanted: &'s [&'s Sharding],
}

pub fn build(site: &mut Site) -> Vec<Tile> {
    let node = site.node;
    match &node.kind {
        &Kind::OnOneDevice(device) => return site.on_one_device(device),
        Kind::Edge { enters, foreign, .. } => return vec![site.edge(*enters, foreign.as_ref())],
        _ => {}
    }
    let is_whole = site.operands.iter().map(|tile| &tile.sharding).chain(&site.computed).all(Sharding::is_replicated);
    let result = match &node.inst.op {
        &Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)) if let Some(sum) = site.one_reduction(op) => sum,
        op if is_whole => return site.unchanged(op.clone()),
        &Op::Iota { dim } => site.iota(dim),
        Op::Reverse { dims } => site.reverse(dims),
        Op::Slice(slice) => site.slice(slice),
        Op::Pad(padding) => site.pad(padding),
        &Op::Concatenate { dim } => site.concatenate(dim),
        Op::DynamicSlice => site.dynamic_slice(),
        Op::DynamicUpdateSlice => site.dynamic_update_slice(),
        Op::Gather(spec) => site.gather(spec),
        Op::Scatter(spec) => return site.scatter(spec),
        Op::Reduce { dims, combiner } => return site.reduce(dims, *combiner),
        Op::ReduceWindow { window, combiner } => return site.reduce_window(window, *combiner),
        Op::SelectAndScatter { window, scatter, .. } => site.select_and_scatter(window, *scatter),
        &Op::TopK { k, largest } if !site.partial.is_empty() => return site.top_k(k, largest),
        Op::Dot(spec) => site.dot(spec),
        Op::RaggedDot(spec) => site.ragged_dot(spec),
        Op::Convolution(spec) => site.convolution(spec),
        op => return site.unchanged(op.clone()),
    };
    vec![result]
}

impl Site<'_, '_, '_, '_> {
    fn ids(&self) -> Vec<InstId> {
        self.operands.iter().map(|tile| tile.id).collect()
    }

    /// The shape of a result's tile.
    fn shape(&self, result: usize) -> ArrayShape {
        self.graph.tile_shape(self.node.results[result], &self.computed[result])
    }

    fn result(&self, result: usize, id: InstId) -> Tile {
        let whole = self.graph[self.node.results[result]].shape.dims.clone();
        Tile { id, sharding: self.computed[result].clone(), whole }
    }

    fn results(&mut self, value: InstId) -> Vec<Tile> {
        self.spmd.b.arrays(value).into_iter().enumerate().map(|(result, id)| self.result(result, id)).collect()
    }

    /// The first result, of which each device has found the part `id`.
    fn combined(&mut self, id: InstId, reducer: BinaryOp) -> Tile {
        let part = self.result(0, id);
        match self.partial.is_empty() {
            true => part,
            false => self.spmd.reduce_and_reshard(&part, self.partial, reducer, self.wanted[0]),
        }
    }

    /// The operands, in their tuples and with their tokens.
    fn nested_operands(&mut self) -> Vec<InstId> {
        let (Node { inst, computation, .. }, mut arrays) = (self.node, self.ids().into_iter());
        inst.operands.iter().map(|&operand| self.spmd.b.nest_arrays(&computation[operand].shape, &mut arrays)).collect()
    }

    /// `op` on these values, with the tiles of the results for its shape.
    fn apply(&mut self, op: Op, operands: &[InstId]) -> InstId {
        let shape = with_arrays(&self.node.inst.shape, (0..self.computed.len()).map(|it| self.shape(it)).collect());
        self.spmd.b.push(op, operands, shape)
    }

    fn unchanged(&mut self, op: Op) -> Vec<Tile> {
        let operands = self.nested_operands();
        let value = self.apply(op, &operands);
        self.results(value)
    }
}
