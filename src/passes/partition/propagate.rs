//! Spreads the annotations to every array, along the factors of the rules.
//!
//! An array only ever gains axes, so this ends. What reaches an array first stays, so the surest moves go first.

use super::classes::Classes;
use super::graph::{Graph, Kind, Node, Value, ValueId};
use super::rule::{Assignment, Role};
use crate::hlo::sharding::{Axis, AxisSet, Sharding};
use crate::hlo::{Op, ops};
use std::collections::BTreeSet;

/// Which of two factors gets an axis that both are offered, as when a batch meets a weight that is cut along the same.
#[derive(Clone, Copy)]
pub enum Precedence {
    /// The one that runs through the fewer bytes of parameters. That is the batch, so weights are gathered for use.
    Data,
    /// The one of the larger array, which then stays where it is.
    LargerArray,
}

impl Precedence {
    pub const ALL: [Self; 2] = [Self::Data, Self::LargerArray];
}

/// A node is visited in a phase only when none is left to visit in an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Constraint,
    /// Either way through an operation whose arrays have the same factors.
    PassThrough,
    /// From the operands to the results. Through a broadcast, only a batch goes on.
    Forward,
    /// To the operands, from the results and each other.
    Backward,
    /// From a small array to a large one, or from a parameter to the result that overwrites it.
    Guess,
}

impl Phase {
    fn all_of(node: &Node) -> &'static [Self] {
        let factors_of = |array: usize| node.rule.arrays[array].iter().flatten().count();
        match (&node.kind, &node.inst.op) {
            _ if node.rule.factors.is_empty() => &[],
            (Kind::Constraint, _) => &[Self::Constraint],
            (Kind::Donation, _) => &[Self::Guess],
            (Kind::Operation, Op::Broadcast { .. }) if factors_of(0) == node.rule.factors.len() => &[Self::PassThrough],
            (Kind::Operation, Op::Broadcast { .. }) => &[Self::Forward, Self::Backward, Self::Guess],
            (Kind::Operation, ops!(Elementwise) | Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. })
            | (Kind::Operation, Op::Slice(_) | Op::Pad(_) | Op::Concatenate { .. })
            | (Kind::Operation, Op::DynamicSlice | Op::DynamicUpdateSlice) => &[Self::PassThrough],
            (Kind::Operation, _) => &[Self::Forward, Self::Backward],
            _ => &[Self::PassThrough],
        }
    }
}

/// A sharding for each value.
pub fn propagate(graph: &Graph, precedence: Precedence) -> Vec<Sharding> {
    let start = |value: &Value| match &value.declared {
        Some((sharding, _)) => sharding.clone(),
        None => Sharding::replicated(value.shape.rank()),
    };
    let classes = matches!(precedence, Precedence::Data).then(|| Classes::of(graph));
    let mut state = Propagation { graph, shardings: graph.values.iter().map(start).collect(), classes };
    let phases = |id: usize| Phase::all_of(&graph.nodes[id]).iter().map(move |&phase| (phase, id));
    let mut touching = vec![Vec::new(); graph.values.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        node.arrays().for_each(|value| touching[value.0].push(id));
    }
    let mut pending = BTreeSet::from_iter((0..graph.nodes.len()).flat_map(phases));
    while let Some((phase, id)) = pending.pop_first() {
        for changed in state.take(phase, &graph.nodes[id]) {
            pending.extend(touching[changed.0].iter().copied().flat_map(phases));
        }
    }
    state.shardings
}

struct Propagation<'g, 'm> {
    graph: &'g Graph<'m>,
    shardings: Vec<Sharding>,
    /// With [`Precedence::Data`].
    classes: Option<Classes>,
}

/// The axes that a node's arrays have for one factor.
#[derive(Clone, Default)]
struct Offer {
    axes: Vec<Axis>,
    /// The size of the array that they come from.
    bytes: usize,
}

impl Propagation<'_, '_> {
    /// Gives the values that have changed.
    fn take(&mut self, phase: Phase, node: &Node) -> Vec<ValueId> {
        let (graph, rule, first_result) = (self.graph, &node.rule, node.operands.len());
        let project = |(array, id): (usize, ValueId)| rule.project(&graph.mesh, array, &self.shardings[id.0]);
        let seen = Vec::from_iter(node.arrays().enumerate().map(project));
        let offers = self.offers(node, &seen);
        if offers.iter().all(|offer| offer.axes.is_empty()) {
            return Vec::new();
        }
        let mut changed = Vec::new();
        for (array, id) in node.arrays().enumerate() {
            let is_reached = match phase {
                Phase::Forward | Phase::Guess => array >= first_result,
                Phase::Backward => array < first_result,
                Phase::Constraint | Phase::PassThrough => true,
            };
            if !is_reached || graph[id].is_free {
                continue;
            }
            let places = rule.arrays[array].iter().enumerate();
            let mut places = Vec::from_iter(places.flat_map(|(dim, factors)| factors.iter().map(move |&it| (dim, it))));
            places.sort_by_cached_key(|&(dim, factor)| self.rank(node, factor, &offers[factor], (id, dim)));
            if phase == Phase::Forward && matches!(node.inst.op, Op::Broadcast { .. }) {
                let classes = self.classes.as_ref();
                places.retain(|&(dim, factor)| classes.is_some_and(|it| it.is_lightest(id, dim, &offers[factor].axes)));
            }
            for (dim, factor) in places {
                // An operand that took the axis which a result has for another factor would only have to give it up.
                let of_results = seen[first_result..].iter().flat_map(|own| own.iter().enumerate());
                let others = of_results.filter(|&(other, _)| other != factor && array < first_result);
                let barred = others.flat_map(|(_, axes)| axes).copied().collect();
                changed
                    .extend(self.extend(node, (array, id), (dim, factor), &offers[factor].axes, barred).then_some(id));
            }
        }
        changed
    }

    /// For each factor, the longest list of axes that agrees with a result's, or else with the largest operand's.
    fn offers(&self, node: &Node, seen: &[Assignment]) -> Vec<Offer> {
        let sized = node.arrays().map(|id| self.graph[id].shape.byte_size());
        let mut sources = Vec::from_iter(sized.zip(seen).enumerate());
        sources.sort_by_key(|&(array, (bytes, _))| std::cmp::Reverse((array >= node.operands.len(), bytes)));
        let mut offers = Vec::from_iter(node.rule.blank().into_iter().map(|axes| Offer { axes, bytes: 0 }));
        for (_, (bytes, assignment)) in sources {
            for (offer, axes) in offers.iter_mut().zip(assignment) {
                if axes.len() > offer.axes.len() && axes.starts_with(&offer.axes) {
                    *offer = Offer { axes: axes.clone(), bytes: bytes.max(offer.bytes) };
                }
            }
        }
        offers
    }

    /// The factor with the least rank gets the first choice of axes. That is one which all operands have, such as the
    /// experts of a batched dot: along it, none need be gathered.
    fn rank(&self, node: &Node, factor: usize, offer: &Offer, (id, dim): (ValueId, usize)) -> (bool, bool, i64) {
        let has = |dims: &Vec<Vec<usize>>| dims.is_empty() || dims.iter().any(|factors| factors.contains(&factor));
        let is_manual = matches!(node.rule.factors[factor].role, Role::Manual(_));
        let is_shared = node.rule.arrays[..node.operands.len()].iter().all(has);
        (!is_manual, !is_shared, self.classes.as_ref().map_or(-(offer.bytes as i64), |classes| classes.bytes(id, dim)))
    }

    /// Gives a factor in one dimension of an array as many of the `offered` axes as it can take. Says whether any.
    fn extend(
        &mut self,
        Node { rule, .. }: &Node,
        (array, id): (usize, ValueId),
        (dim, factor): (usize, usize),
        offered: &[Axis],
        barred: AxisSet,
    ) -> bool {
        let (mesh, value, sharding) = (&self.graph.mesh, &self.graph[id], &mut self.shardings[id.0]);
        if offered.is_empty() || value.declared.as_ref().is_some_and(|(_, open)| !open[dim]) {
            return false;
        }
        let own = rule.project(mesh, array, sharding);
        let slower = Vec::from_iter(rule.arrays[array][dim].iter().take_while(|&&other| other != factor));
        let (held, before) = (own[factor].len(), slower.iter().map(|&&other| own[other].len()).sum::<usize>());
        let is_next = slower.iter().all(|&&other| rule.is_full(mesh, other, &own[other]));
        if !is_next || before + held != sharding.dims[dim].len() || !offered.starts_with(&own[factor]) {
            return false;
        }
        let taken = sharding.axes() | value.manual | barred;
        sharding.dims[dim].extend(offered[held..].iter().take_while(|&&axis| !taken.contains(axis)));
        sharding.dims[dim].len() > before + held
    }
}
