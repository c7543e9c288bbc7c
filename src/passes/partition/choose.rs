//! Chooses the axes of each factor of one operation, so that the devices exchange the least and share the work.

use super::graph::{Graph, Kind, Node};
use super::reshard::cost_of_resharding;
use super::rule::{Assignment, Role, Rule};
use crate::hlo::sharding::{AxisSet, Mesh, Sharding};
use crate::hlo::{Op, ops};

/// How much arithmetic costs as much as receiving one byte. Links are slower than this, but a device that repeats
/// another's work also holds its arrays.
const FLOPS_PER_BYTE: f64 = 4.0;
/// Every order of this many arrays' wishes is tried.
const MOST_WISHES: usize = 3;

/// The shardings in which an operand is at hand.
pub struct Holdings<'a> {
    pub shardings: Vec<&'a Sharding>,
    /// The share of its bytes that resharding moves. A broadcast is made again of its smaller operand.
    pub share: f64,
}

/// `wanted` has a sharding for each result.
pub fn choose(graph: &Graph, node: &Node, operands: &[Holdings], wanted: &[&Sharding]) -> Assignment {
    let (mesh, rule) = (&graph.mesh, &node.rule);
    let manual = node.arrays().fold(AxisSet::default(), |axes, id| axes | graph[id].manual);
    let mut sources =
        Vec::from_iter(operands.iter().enumerate().filter_map(|(at, it)| Some((at, *it.shardings.first()?))));
    sources.sort_by_key(|&(at, _)| std::cmp::Reverse(graph[node.operands[at]].shape.byte_size()));
    let sources = Vec::from_iter((operands.len()..).zip(wanted.iter().copied()).chain(sources));
    let in_use = sources.iter().fold(AxisSet::default(), |axes, (_, sharding)| axes | sharding.axes()) - manual;
    if in_use.is_empty() || rule.factors.is_empty() {
        return rule.blank();
    }
    let mut wishes: Vec<Assignment> = Vec::new();
    for wish in sources.iter().map(|&(array, sharding)| rule.project(mesh, array, sharding)) {
        if wish.iter().any(|axes| !axes.is_empty()) && !wishes.contains(&wish) && wishes.len() < MOST_WISHES {
            wishes.push(wish);
        }
    }
    let search = Search { mesh, rule, manual };
    let mut candidates = Vec::new();
    search.grant_in_each_order(rule.blank(), &Vec::from_iter(&wishes), &mut candidates);
    // An axis that lay on a factor which cannot be cut may serve another.
    let spread = Vec::from_iter(candidates.iter().flat_map(|candidate| search.spread(candidate, in_use)));
    spread.into_iter().for_each(|candidate| search.offer(candidate, &mut candidates));

    let cost = |assignment: &Assignment| {
        let operand = |(array, holdings): (usize, &Holdings)| {
            let (shape, to) = (graph[node.operands[array]].shape, rule.sharding(array, assignment));
            let each =
                holdings.shardings.iter().map(|from| cost_of_resharding(mesh, shape, from, AxisSet::default(), &to));
            holdings.share * each.reduce(f64::min).unwrap_or(0.0)
        };
        let result = |(position, to): (usize, &&Sharding)| {
            let from = rule.sharding(operands.len() + position, assignment);
            cost_of_resharding(mesh, graph[node.results[position]].shape, &from, rule.reduced_axes(assignment), to)
        };
        operands.iter().enumerate().map(operand).chain(wanted.iter().enumerate().map(result)).sum::<f64>()
            + cost_of_work(graph, node, assignment)
    };
    let costed = candidates.into_iter().map(|candidate| (cost(&candidate), candidate));
    costed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a candidate").1
}

/// What one device's arithmetic costs, in bytes received.
pub fn cost_of_work(graph: &Graph, node: &Node, assignment: &Assignment) -> f64 {
    let elements = |id| graph[id].shape.element_count() as f64;
    let flops = match (&node.kind, &node.inst.op) {
        (Kind::Operation, Op::Dot(_) | Op::RaggedDot(_)) => {
            node.rule.factors.iter().map(|factor| factor.size as f64).product::<f64>() * 2.0
        }
        (Kind::Operation, Op::Convolution(spec)) => {
            let features = graph[node.operands[1]].shape.dims[spec.kernel.batch].max(1) as f64;
            2.0 * elements(node.results[0]) * elements(node.operands[1]) / features
        }
        (Kind::Operation, ops!(View | Indexing)) => elements(node.results[0]),
        _ => node.arrays().map(elements).fold(0.0, f64::max),
    };
    flops / graph.mesh.size(&assignment.concat()) as f64 / FLOPS_PER_BYTE
}

struct Search<'a> {
    mesh: &'a Mesh,
    rule: &'a Rule,
    manual: AxisSet,
}

impl Search<'_> {
    fn offer(&self, mut candidate: Assignment, candidates: &mut Vec<Assignment>) {
        self.rule.trim(self.mesh, &mut candidate);
        if !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }

    /// Offers what comes of granting any of the wishes in any order, as far as each agrees with those before it.
    fn grant_in_each_order(&self, granted: Assignment, wishes: &[&Assignment], candidates: &mut Vec<Assignment>) {
        for (position, wish) in wishes.iter().enumerate() {
            let mut next = granted.clone();
            for (factor, axes) in wish.iter().enumerate().filter(|&(factor, _)| self.can_cut(factor)) {
                let taken = self.manual | next.iter().flatten().copied().collect();
                if let Some(more) = axes.strip_prefix(&next[factor][..]) {
                    next[factor].extend(more.iter().take_while(|&&axis| !taken.contains(axis)));
                }
            }
            self.grant_in_each_order(next, &[&wishes[..position], &wishes[position + 1..]].concat(), candidates);
        }
        self.offer(granted, candidates);
    }

    /// For each parallel factor, the assignment in which it takes those of the axes that are left and divide it.
    fn spread(&self, assignment: &Assignment, axes: AxisSet) -> Vec<Assignment> {
        let left = axes - assignment.iter().flatten().copied().collect();
        let onto = |factor: usize| {
            let mut spread = assignment.clone();
            for axis in left.iter() {
                if self.rule.factors[factor].size % (self.mesh.size(&spread[factor]) * self.mesh.size(&[axis])) == 0 {
                    spread[factor].push(axis);
                }
            }
            spread
        };
        let is_parallel = |&factor: &usize| !left.is_empty() && self.rule.factors[factor].role == Role::Parallel;
        (0..assignment.len()).filter(is_parallel).map(onto).collect()
    }

    fn can_cut(&self, factor: usize) -> bool {
        matches!(self.rule.factors[factor].role, Role::Parallel | Role::Reduced)
    }
}
