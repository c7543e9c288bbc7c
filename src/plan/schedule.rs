//! Orders a graph's nodes, by list scheduling.
//!
//! Nodes keep the order of the HLO, with two exceptions:
//!
//! - One that writes much less to the arena than it reads from it goes as soon as it can, as it may end its operands'
//!   live ranges. An optimiser's update thus runs right after its gradient, and the gradients are never all live.
//! - One that would overwrite an array waits for the array's other readers, which saves a copy.

use super::graph::{ArrayId, Graph, Node};
use std::collections::BTreeSet;

/// A node goes early if it reads more than this many times the arena bytes that it writes. The value is a guess: well
/// over 1, so that ordinary kernels stay next to their producers, whose results are in the cache.
const EARLY_READ_RATIO: u64 = 4;

/// `overwritten[i]` is the array that is in the memory where output `i` belongs. Nodes with effects keep their order.
pub fn schedule(graph: &mut Graph, overwritten: &[Option<ArrayId>], has_effect: impl Fn(&Node) -> bool) {
    let mut scheduler = Scheduler::new(graph, overwritten, has_effect);
    let order: Vec<usize> = (0..graph.nodes.len()).map(|_| scheduler.schedule_next()).collect();
    graph.reorder(&order);
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    can_wait: bool,
    node: usize,
}

struct NodeState {
    priority: Priority,
    reads: BTreeSet<ArrayId>,
    /// The arrays whose memory it would like to write to.
    overwrites: Vec<ArrayId>,
    successors: Vec<usize>,
    unscheduled_predecessors: usize,
}

#[derive(Clone, Default)]
struct ArrayState {
    writer: Option<usize>,
    unscheduled_readers: usize,
    /// The nodes that were deferred because they would overwrite it.
    deferred: Vec<usize>,
}

struct Scheduler {
    nodes: Vec<NodeState>,
    arrays: Vec<ArrayState>,
    /// Nodes whose predecessors are all scheduled are in one of these two.
    ready: BTreeSet<Priority>,
    deferred: BTreeSet<usize>,
}

impl Scheduler {
    fn new(graph: &Graph, overwritten: &[Option<ArrayId>], has_effect: impl Fn(&Node) -> bool) -> Self {
        let mut arrays = vec![ArrayState::default(); graph.bytes.len()];
        let mut nodes: Vec<NodeState> = Vec::with_capacity(graph.nodes.len());
        let outputs: BTreeSet<ArrayId> = graph.outputs.iter().copied().collect();
        let mut last_effect = None;
        for (number, node) in graph.nodes.iter().enumerate() {
            let reads: BTreeSet<ArrayId> = node.reads.iter().copied().collect();
            let earlier_effect = if has_effect(node) { last_effect.replace(number) } else { None };
            let mut unscheduled_predecessors = 0;
            for predecessor in reads.iter().filter_map(|&array| arrays[array].writer).chain(earlier_effect) {
                nodes[predecessor].successors.push(number);
                unscheduled_predecessors += 1;
            }
            reads.iter().for_each(|&array| arrays[array].unscheduled_readers += 1);
            node.writes.iter().for_each(|&array| arrays[array].writer = Some(number));

            let is_in_arena = |array: &&ArrayId| arrays[**array].writer.is_some() && !outputs.contains(array);
            let arena_bytes = |ids: &[ArrayId]| ids.iter().filter(is_in_arena).map(|&id| graph.bytes[id]).sum::<u64>();
            let can_wait = EARLY_READ_RATIO * arena_bytes(&node.writes) >= arena_bytes(&node.reads);
            nodes.push(NodeState {
                priority: Priority { can_wait, node: number },
                reads,
                overwrites: node.updated_arrays().collect(),
                successors: Vec::new(),
                unscheduled_predecessors,
            });
        }
        for (&output, &overwritten) in graph.outputs.iter().zip(overwritten) {
            if let Some(writer) = arrays[output].writer {
                nodes[writer].overwrites.extend(overwritten);
            }
        }
        let ready = nodes.iter().filter(|node| node.unscheduled_predecessors == 0).map(|node| node.priority).collect();
        Self { nodes, arrays, ready, deferred: BTreeSet::new() }
    }

    fn schedule_next(&mut self) -> usize {
        let next = self.choose();
        for &array in &self.nodes[next].reads {
            let array = &mut self.arrays[array];
            array.unscheduled_readers -= 1;
            // The one reader that is left may be the deferred node itself.
            if array.unscheduled_readers <= 1 {
                let woken = array.deferred.drain(..).filter(|node| self.deferred.remove(node));
                self.ready.extend(woken.map(|node| self.nodes[node].priority));
            }
        }
        for successor in std::mem::take(&mut self.nodes[next].successors) {
            let successor = &mut self.nodes[successor];
            successor.unscheduled_predecessors -= 1;
            if successor.unscheduled_predecessors == 0 {
                self.ready.insert(successor.priority);
            }
        }
        next
    }

    fn choose(&mut self) -> usize {
        while let Some(Priority { node, .. }) = self.ready.pop_first() {
            let NodeState { reads, overwrites, .. } = &self.nodes[node];
            let has_other_readers =
                |array: &&ArrayId| self.arrays[**array].unscheduled_readers > usize::from(reads.contains(array));
            let Some(&array) = overwrites.iter().find(has_other_readers) else { return node };
            self.deferred.insert(node);
            self.arrays[array].deferred.push(node);
        }
        // All wait for each other, so the first goes ahead, at the cost of a copy.
        self.deferred.pop_first().expect("an acyclic graph")
    }
}
