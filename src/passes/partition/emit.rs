//! Builds the device's program, block by block.

use super::Partitioned;
use super::boundary::Boundary;
use super::choose::{Holdings, choose, cost_of_work};
use super::graph::{Block, Graph, Kind, Node, ValueId};
use super::local::{self, Site};
use super::reshard::cost_of_resharding;
use super::rule::{Assignment, Role};
use super::spmd::{Spmd, Tile};
use crate::array::{ArrayShape, Shape};
use crate::hlo::sharding::{AxisSet, Sharding};
use crate::hlo::*;
use indicatif::BinaryBytes;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A guess at how often a loop's body runs.
const TRIPS: f64 = 8.0;
/// An operation that replicates an array of this size is noted.
const LARGE_BYTES: usize = 1 << 20;

pub fn emit(source: &Module, graph: &Graph, shardings: &[Sharding], boundary: &Boundary) -> Partitioned {
    let (mut module, entry) = (source.clone(), source.entry());
    let mut b = Builder::new(&mut module);
    let mut emitter = Emitter::new(&mut b, graph, shardings);
    let mut parameters = graph.entry.parameters.iter().zip(&boundary.parameters);
    for &id in &entry.parameters {
        let own = Vec::from_iter(parameters.by_ref().take(entry[id].shape.arrays().len()));
        let tiles = Vec::from_iter(own.iter().map(|&(&value, sharding)| graph.tile_shape(value, sharding)));
        emitter.spmd.b.origin = Arc::clone(&entry[id].origin);
        let parameter = emitter.spmd.b.parameter(with_arrays(&entry[id].shape, tiles));
        for (array, (&value, sharding)) in emitter.spmd.b.arrays(parameter).into_iter().zip(own) {
            emitter.define(value, array, sharding);
        }
    }
    let results = emitter.block(&graph.entry, &Vec::from_iter(&boundary.results));
    let (cost, notes) = emitter.finish();
    let root = b.nest_arrays(entry.result_shape(), &mut results.into_iter());
    let local = b.finish(&entry.name, root);
    module.entry = module.add(local);
    module.aliases.clone_from(&boundary.aliases);
    // The other donors can still lend their memory to any result whose tiles fit.
    module.pair_donors(source.aliases.iter().map(|alias| alias.parameter));
    Partitioned { module, tilings: boundary.tilings(graph), cost, notes }
}

/// `shape`, with these in the places of its arrays.
pub fn with_arrays(shape: &Shape, arrays: Vec<ArrayShape>) -> Shape {
    let arrays = std::cell::RefCell::new(arrays.into_iter());
    shape.map_arrays(&|_| arrays.borrow_mut().next().expect("a shape for each array").into())
}

/// Builds one computation.
struct Emitter<'a, 'm, 'g> {
    spmd: Spmd<'a, 'm>,
    graph: &'a Graph<'g>,
    /// What propagation has found for each value.
    shardings: &'a [Sharding],
    /// Each value in every sharding that has been made of it, first the one in which it was computed.
    tiles: FxHashMap<ValueId, Vec<Tile>>,
    /// The cost of the arithmetic, and of all that callees do.
    work: f64,
    notes: Vec<String>,
}

impl<'a, 'm, 'g> Emitter<'a, 'm, 'g> {
    fn new(b: &'a mut Builder<'m>, graph: &'a Graph<'g>, shardings: &'a [Sharding]) -> Self {
        let spmd = Spmd { b, mesh: &graph.mesh, received: 0.0 };
        Self { spmd, graph, shardings, tiles: FxHashMap::default(), work: 0.0, notes: Vec::new() }
    }

    fn finish(self) -> (f64, Vec<String>) {
        (self.work + self.spmd.received, self.notes)
    }

    fn shardings_of(&self, values: &[ValueId]) -> Vec<&'a Sharding> {
        values.iter().map(|value| &self.shardings[value.0]).collect()
    }

    fn define(&mut self, value: ValueId, id: InstId, sharding: &Sharding) {
        let tile = Tile { id, sharding: sharding.clone(), whole: self.graph[value].shape.dims.clone() };
        self.tiles.entry(value).or_default().push(tile);
    }

    /// Defines each value as an element of a tuple, in the sharding that propagation has found.
    fn unpack(&mut self, values: &[ValueId], tuple: InstId) {
        for (&value, id) in values.iter().zip(self.spmd.b.elements(tuple)) {
            self.define(value, id, &self.shardings[value.0]);
        }
    }

    /// A value in this sharding.
    fn get(&mut self, value: ValueId, sharding: &Sharding) -> Tile {
        let made = |tiles: &FxHashMap<ValueId, Vec<Tile>>| {
            tiles.get(&value)?.iter().find(|tile| tile.sharding == *sharding).cloned()
        };
        if let Some(recipe) = self.graph[value].recipe.filter(|_| made(&self.tiles).is_none()) {
            let user = Arc::clone(&self.spmd.b.origin);
            self.operation(&self.graph.nodes[recipe.node], &[sharding]);
            self.spmd.b.origin = user;
        }
        made(&self.tiles).unwrap_or_else(|| {
            let (mesh, shape) = (&self.graph.mesh, self.graph[value].shape);
            let cost = |tile: &Tile| cost_of_resharding(mesh, shape, &tile.sharding, AxisSet::default(), sharding);
            let nearest = self.tiles[&value].iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("a definition");
            let tile = self.spmd.reshard(nearest, sharding);
            self.define(value, tile.id, sharding);
            tile
        })
    }

    fn get_all(&mut self, values: &[ValueId], shardings: &[&Sharding]) -> Vec<InstId> {
        values.iter().zip(shardings).map(|(&value, sharding)| self.get(value, sharding).id).collect()
    }

    /// A tuple of the values, each in the sharding of the one that it is handed to.
    fn pack(&mut self, values: &[ValueId], receivers: &[ValueId]) -> InstId {
        let arrays = self.get_all(values, &self.shardings_of(receivers));
        self.spmd.b.tuple(&arrays)
    }

    /// Gives its results in the `wanted` shardings.
    fn block(&mut self, block: &Block, wanted: &[&Sharding]) -> Vec<InstId> {
        block.nodes.iter().for_each(|&id| self.node(&self.graph.nodes[id]));
        self.spmd.b.origin = Arc::clone(&block.computation[block.computation.root].origin);
        self.get_all(&block.results, wanted)
    }

    /// A computation that takes a tuple, and gives a tuple for `receivers`, or without those its one scalar.
    fn callee(&mut self, block: &Block, receivers: Option<&[ValueId]>, runs: f64) -> ComputationId {
        let (graph, shardings, parameter) = (self.graph, self.shardings, self.tuple_shape(&block.parameters));
        let wanted = self.shardings_of(receivers.unwrap_or(&block.results));
        self.spmd.b.computation(&block.computation.name, &[parameter], |b, parameters| {
            let mut inner = Emitter::new(b, graph, shardings);
            inner.unpack(&block.parameters, parameters[0]);
            let results = inner.block(block, &wanted);
            let (cost, notes) = inner.finish();
            self.work += runs * cost;
            self.notes.extend(notes);
            if receivers.is_some() { b.tuple(&results) } else { results[0] }
        })
    }

    fn tuple_shape(&self, values: &[ValueId]) -> Shape {
        Shape::Tuple(
            values.iter().map(|&value| self.graph.tile_shape(value, &self.shardings[value.0]).into()).collect(),
        )
    }

    fn node(&mut self, node: &Node) {
        self.spmd.b.origin = Arc::clone(&node.origin);
        let (op, operands) = match &node.kind {
            Kind::Operation | Kind::OnOneDevice(_) | Kind::Edge { .. } => {
                return self.operation(node, &self.shardings_of(&node.results));
            }
            Kind::Constraint => {
                let tile = self.get(node.operands[0], &self.shardings[node.results[0].0]);
                return self.define(node.results[0], tile.id, &tile.sharding);
            }
            Kind::While { condition, body } => {
                let (condition, body) =
                    (self.callee(condition, None, TRIPS), self.callee(body, Some(&node.results), TRIPS));
                (Op::while_loop(condition, body), vec![self.pack(&node.operands, &node.results)])
            }
            Kind::Conditional(branches) => {
                let mut operands = vec![self.get(node.operands[0], &Sharding::replicated(0)).id];
                let mut arguments = &node.operands[1..];
                for Block { parameters, .. } in branches {
                    operands
                        .push(self.pack(arguments.split_off(..parameters.len()).expect("its arguments"), parameters));
                }
                let callees = branches.iter().map(|branch| self.callee(branch, Some(&node.results), 1.0));
                (Op::Conditional(callees.collect()), operands)
            }
            Kind::Barrier => (Op::OptimizationBarrier, vec![self.pack(&node.operands, &node.results)]),
            Kind::Link | Kind::Donation => unreachable!("it is in no block"),
        };
        let shape = self.tuple_shape(&node.results);
        let tuple = self.spmd.b.push(op, &operands, shape);
        self.unpack(&node.results, tuple);
    }

    fn holdings(&self, value: ValueId) -> Holdings<'_> {
        let bytes = |value: ValueId| self.graph[value].shape.byte_size().max(1) as f64;
        match self.graph[value].recipe {
            _ if self.graph[value].is_free => Holdings { shardings: Vec::new(), share: 0.0 },
            Some(recipe) => {
                let share = bytes(self.graph.nodes[recipe.node].operands[0]) / bytes(value);
                Holdings { shardings: vec![&self.shardings[value.0]], share }
            }
            None => Holdings { shardings: self.tiles[&value].iter().map(|tile| &tile.sharding).collect(), share: 1.0 },
        }
    }

    /// A result stays as it is computed, unless parts of it must be combined. That brings it to the `wanted` sharding.
    fn operation(&mut self, node: &Node, wanted: &[&Sharding]) {
        let (graph, rule) = (self.graph, &node.rule);
        let holdings = Vec::from_iter(node.operands.iter().map(|&operand| self.holdings(operand)));
        let assignment = choose(graph, node, &holdings, wanted);
        let note = replication_note(graph, node, &holdings, wanted, &assignment);
        self.notes.extend(note);
        self.work += cost_of_work(graph, node, &assignment);

        self.spmd.b.origin = Arc::clone(&node.origin);
        let operand = |(array, &value): (usize, &ValueId)| self.get(value, &rule.sharding(array, &assignment));
        let operands = Vec::from_iter(node.operands.iter().enumerate().map(operand));
        let computed =
            (node.operands.len()..rule.arrays.len()).map(|array| rule.sharding(array, &assignment)).collect();
        let partial = rule.reduced_axes(&assignment);
        let results =
            local::build(&mut Site { spmd: &mut self.spmd, graph, node, operands, computed, partial, wanted });
        for (&value, tile) in node.results.iter().zip(results) {
            self.define(value, tile.id, &tile.sharding);
        }
    }
}

/// Says so if an operation has every device hold a large array, because its rule cannot cut that as it lies.
fn replication_note(
    graph: &Graph,
    node: &Node,
    operands: &[Holdings],
    wanted: &[&Sharding],
    assignment: &Assignment,
) -> Option<String> {
    let (mesh, rule) = (&graph.mesh, &node.rule);
    let used: AxisSet = assignment.iter().flatten().copied().collect();
    let lying = operands.iter().map(|it| it.shardings.first().copied()).chain(wanted.iter().copied().map(Some));
    let is_replicated = |&(array, (value, sharding)): &(usize, (ValueId, Option<&Sharding>))| {
        let Some(sharding) = sharding.filter(|_| graph[value].shape.byte_size() >= LARGE_BYTES) else { return false };
        let factors = rule.factors.iter().zip(rule.project(mesh, array, sharding));
        let cuttable = factors.filter(|(factor, _)| factor.role != Role::Whole).flat_map(|(_, axes)| axes).collect();
        !(sharding.axes() - cuttable - used).is_empty()
    };
    let (_, (value, _)) =
        node.arrays().zip(lying).enumerate().find(is_replicated).filter(|_| !matches!(node.kind, Kind::Edge { .. }))?;
    let (shape, line) = (graph[value].shape, SourceLine::suffix(node.origin.source_line.as_ref()));
    Some(format!(
        "the {} `{}`{line} cannot be divided as its arrays are sharded, so it replicates {shape} ({})",
        node.inst.op.name(),
        node.origin.name.escape_debug(),
        BinaryBytes(shape.byte_size() as u64)
    ))
}
