//! Gathers a GPU's small kernels into *waves*: neighbours in the schedule that do not depend on each other, and so can
//! share a launch.
//!
//! Each small node first moves up to the earliest wave that comes after all that it depends on. Then each wave moves
//! down in the same way, as a whole. So the scales of a network's batch norms, which depend only on weights, meet at
//! its start, and the updates of its biases, on which nothing depends, meet at its end.

use super::graph::{ArrayId, Graph, Node};
use super::sharing::MOST_ARGUMENTS;
use rustc_hash::FxHashMap;

/// A node that moves keeps arrays live for longer. These two bound what that adds to the arena: the bytes for one
/// wave, and how many of the latest waves may still be joined. Both are guesses.
const MOST_MOVED_BYTES: u64 = 2 << 20;
const OPEN_WAVES: usize = 8;

/// Reorders a scheduled graph, and sets [`Node::wave`]. `overwritten` is as for the schedule.
pub fn gather_waves(graph: &mut Graph, overwritten: &[Option<ArrayId>], is_small: impl Fn(&Node) -> bool) {
    if !graph.nodes.iter().any(&is_small) {
        return;
    }
    let predecessors = predecessors(graph, overwritten);
    let mut successors = vec![Vec::new(); graph.nodes.len()];
    for (node, earlier) in predecessors.iter().enumerate() {
        earlier.iter().for_each(|&earlier| successors[earlier].push(node));
    }

    // What lives longer if the node that writes it goes sooner, or one that reads it later.
    let mut arena_bytes = graph.bytes.clone();
    graph.parameters.iter().chain(&graph.outputs).for_each(|&array| arena_bytes[array] = 0);
    let bytes = |arrays: &[ArrayId]| arrays.iter().map(|&array| arena_bytes[array]).sum::<u64>();
    // An update's operands come first, as do its results, and they take no new memory.
    let written = |node: usize| bytes(&graph.nodes[node].writes[graph.nodes[node].updates.len()..]);
    let read = |node: usize| bytes(&graph.nodes[node].reads[graph.nodes[node].updates.len()..]);

    let alone = graph.nodes.iter().enumerate().map(|(number, node)| Group {
        nodes: vec![number],
        is_small: is_small(node),
        arguments: node.reads.len() + node.writes.len(),
    });
    let raised = join(alone, &predecessors, written);
    let lowered = join(raised.into_iter().rev(), &successors, read);

    let mut order = Vec::new();
    for (wave, Group { mut nodes, .. }) in lowered.into_iter().rev().enumerate() {
        nodes.sort_unstable();
        if nodes.len() > 1 {
            keep_apart(graph, &nodes, wave);
        }
        order.extend(nodes);
    }
    graph.reorder(&order);
}

/// A wave, or a node that is not small.
struct Group {
    nodes: Vec<usize>,
    is_small: bool,
    arguments: usize,
}

/// Moves each small group into the first wave that has room, and comes after all the nodes that it `follows`.
fn join(groups: impl Iterator<Item = Group>, follows: &[Vec<usize>], bytes: impl Fn(usize) -> u64) -> Vec<Group> {
    let (mut joined, mut places) = (Vec::<Group>::new(), vec![0; follows.len()]);
    // Each one's place in `joined`, and the bytes that have moved there.
    let mut waves: Vec<(usize, u64)> = Vec::new();
    for group in groups {
        let earlier = group.nodes.iter().flat_map(|&node| &follows[node]);
        let earliest = earlier.map(|&node| places[node] + 1).max().unwrap_or(0);
        let own_bytes = if group.is_small { group.nodes.iter().map(|&node| bytes(node)).sum() } else { 0 };
        let open = waves.len().saturating_sub(OPEN_WAVES);
        let wave = waves[open..].iter_mut().find(|(place, moved)| {
            group.is_small
                && *place >= earliest
                && moved + own_bytes <= MOST_MOVED_BYTES
                && joined[*place].arguments + group.arguments <= MOST_ARGUMENTS
        });
        let place = wave.as_ref().map_or(joined.len(), |(place, _)| *place);
        group.nodes.iter().for_each(|&node| places[node] = place);
        if let Some((_, moved)) = wave {
            *moved += own_bytes;
            joined[place].arguments += group.arguments;
            joined[place].nodes.extend(group.nodes);
        } else {
            waves.extend(group.is_small.then_some((place, 0)));
            joined.push(group);
        }
    }
    joined
}

/// For each node, those that write what it reads, and those that read what it would like to overwrite: to pass one of
/// these would cost a copy.
fn predecessors(graph: &Graph, overwritten: &[Option<ArrayId>]) -> Vec<Vec<usize>> {
    let replaced: FxHashMap<ArrayId, ArrayId> =
        graph.outputs.iter().zip(overwritten).filter_map(|(&output, &old)| Some((output, old?))).collect();
    let (mut writers, mut readers) = (vec![None; graph.bytes.len()], vec![Vec::new(); graph.bytes.len()]);
    let mut predecessors = Vec::new();
    for (number, node) in graph.nodes.iter().enumerate() {
        let mut earlier = Vec::from_iter(node.reads.iter().filter_map(|&array| writers[array]));
        for array in node.updated_arrays().chain(node.writes.iter().filter_map(|array| replaced.get(array).copied())) {
            earlier.append(&mut readers[array]);
        }
        node.reads.iter().for_each(|&array| readers[array].push(number));
        node.writes.iter().for_each(|&array| writers[array] = Some(number));
        predecessors.push(earlier);
    }
    predecessors
}

/// Marks the nodes of a wave. None of them may write over an operand that another reads.
fn keep_apart(graph: &mut Graph, nodes: &[usize], wave: usize) {
    let mut sole_readers: FxHashMap<ArrayId, Option<usize>> = FxHashMap::default();
    for &node in nodes {
        for &array in &graph.nodes[node].reads {
            sole_readers.entry(array).or_insert(Some(node)).take_if(|reader| *reader != node);
        }
    }
    for &node in nodes {
        graph.nodes[node].wave = Some(wave);
        graph.nodes[node].may_alias.retain(|pair| sole_readers[&pair.read].is_some());
    }
}
