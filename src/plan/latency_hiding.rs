//! Splits each exchange of a scheduled graph into a start and an end, and can put work between the two.

use super::graph::{ArrayId, Graph, Node, NodeKind};
use std::collections::BTreeSet;

// Time is simulated, in the cycles of one core. All five constants are guesses of the right order, and not measured.

/// Two fused multiply-adds of eight floats each.
const FLOPS_PER_CYCLE: u64 = 32;
/// 24 GB/s at 3 GHz.
const BYTES_PER_CYCLE: u64 = 8;
/// At 3 GHz, a link of 3 Gbit/s with a latency of 33 µs. It is slow on purpose: an end that comes too late costs only
/// memory, but one that comes too soon costs time.
const LINK_CYCLES_PER_BYTE: u64 = 8;
const LINK_LATENCY_CYCLES: u64 = 100_000;
/// No exchange starts early while others are moving this much, which bounds the growth of the arena.
const MOST_BYTES_IN_FLIGHT: u64 = 256 << 20;

/// A roofline estimate of a kernel's time.
pub fn cycles(flops: u64, bytes: u64) -> u64 {
    (flops / FLOPS_PER_CYCLE).max(bytes / BYTES_PER_CYCLE)
}

/// Puts an end right after each start. The end reads all that the start touches, which keeps it live until then.
pub fn split_exchanges(graph: &mut Graph) {
    for node in std::mem::take(&mut graph.nodes) {
        let end = (node.kind == NodeKind::ExchangeStart)
            .then(|| Node::new(node.inst, NodeKind::ExchangeEnd, [&node.reads[..], &node.writes].concat(), Vec::new()));
        graph.nodes.push(node);
        graph.nodes.extend(end);
    }
}

/// An end whose start is scheduled. The least is due first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyEnd {
    due: u64,
    node: usize,
}

/// A node that is no half of an exchange. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyWork {
    /// The earliest start that depends on it, or `usize::MAX`.
    first_start_fed: usize,
    node: usize,
}

/// The latency-hiding scheduler. It starts each exchange as soon as it can, and ends it once it has had its time or
/// nothing else is left to do. Other nodes keep their order, except that those which feed an earlier exchange go first.
pub fn hide_latency(graph: &mut Graph, keeps_order: impl Fn(&Node) -> bool, cycles: impl Fn(&Node) -> u64) {
    let nodes = &graph.nodes;
    let successors = successors(graph, keeps_order);
    let mut unscheduled_predecessors = vec![0_usize; nodes.len()];
    successors.iter().flatten().for_each(|&successor| unscheduled_predecessors[successor] += 1);
    let mut first_start_fed = vec![usize::MAX; nodes.len()];
    for node in (0..nodes.len()).rev() {
        let fed = successors[node].iter().map(|&successor| first_start_fed[successor]).min().unwrap_or(usize::MAX);
        first_start_fed[node] = if nodes[node].kind == NodeKind::ExchangeStart { node } else { fed };
    }
    let bytes = |start: usize| {
        let total = |arrays: &[ArrayId]| arrays.iter().map(|&array| graph.bytes[array]).sum::<u64>();
        total(&nodes[start].reads).max(total(&nodes[start].writes))
    };

    let (mut starts, mut ends, mut work) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let (mut now, mut link_is_free_at, mut bytes_in_flight) = (0, 0, 0);
    let mut newly_ready: Vec<usize> = (0..nodes.len()).filter(|&node| unscheduled_predecessors[node] == 0).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while order.len() < nodes.len() {
        for node in newly_ready.drain(..) {
            match nodes[node].kind {
                NodeKind::ExchangeStart => starts.insert(node),
                NodeKind::ExchangeEnd => ends.insert(ReadyEnd { due: link_is_free_at, node }),
                NodeKind::Plain | NodeKind::Conditional => {
                    work.insert(ReadyWork { first_start_fed: first_start_fed[node], node })
                }
            };
        }
        let next = if let Some(start) = starts.first().copied().filter(|_| bytes_in_flight < MOST_BYTES_IN_FLIGHT) {
            starts.remove(&start);
            bytes_in_flight += bytes(start);
            link_is_free_at = link_is_free_at.max(now + LINK_LATENCY_CYCLES) + bytes(start) * LINK_CYCLES_PER_BYTE;
            start
        } else if ends.first().is_some_and(|end| end.due <= now || work.is_empty()) {
            let end = ends.pop_first().expect("the end that was just seen");
            now = now.max(end.due);
            bytes_in_flight -= bytes(start_of(end.node));
            end.node
        } else {
            let ReadyWork { node, .. } = work.pop_first().expect("an acyclic graph");
            now += cycles(&nodes[node]);
            node
        };
        order.push(next);
        for &successor in &successors[next] {
            unscheduled_predecessors[successor] -= 1;
            newly_ready.extend((unscheduled_predecessors[successor] == 0).then_some(successor));
        }
    }
    graph.reorder(&order);
}

/// Holds until the graph is reordered.
fn start_of(end: usize) -> usize {
    end - 1
}

/// For each node, those that must come after it.
fn successors(graph: &Graph, keeps_order: impl Fn(&Node) -> bool) -> Vec<Vec<usize>> {
    let mut successors = vec![Vec::new(); graph.nodes.len()];
    let mut writer: Vec<Option<usize>> = vec![None; graph.bytes.len()];
    let mut readers = vec![Vec::new(); graph.bytes.len()];
    let mut last_in_order = None;
    for (number, node) in graph.nodes.iter().enumerate() {
        if node.kind == NodeKind::ExchangeEnd {
            successors[start_of(number)].push(number);
            // What an exchange receives can be read only after its end.
            graph.nodes[start_of(number)].writes.iter().for_each(|&array| writer[array] = Some(number));
        } else {
            // An update stays after the readers of its old value, or it would have to be made on a copy.
            let old_readers = node.updated_arrays().flat_map(|array| &readers[array]).copied();
            let earlier = if keeps_order(node) { last_in_order.replace(number) } else { None };
            let predecessors = node.reads.iter().filter_map(|&array| writer[array]).chain(old_readers).chain(earlier);
            predecessors.for_each(|predecessor| successors[predecessor].push(number));
            node.writes.iter().for_each(|&array| writer[array] = Some(number));
        }
        node.reads.iter().for_each(|&array| readers[array].push(number));
    }
    successors
}
