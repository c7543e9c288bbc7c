//! Decides which of an ordered graph's arrays share memory.
//!
//! An array that is updated in place when nothing else needs it continues a chain, and a chain has one place.
//! A chain that ends in an output goes straight where the output belongs, if that is free by then.

use super::arena::Arena;
use super::audit::Tag;
use super::graph::{ArrayId, Graph};
use crate::artifact::Slice;
use rustc_hash::FxHashMap;

/// An array that has its memory before the computation starts.
#[derive(Clone, Copy)]
pub struct Binding {
    pub slice: Slice,
    pub tag: Tag,
    /// Only an array that is in an output's place may be overwritten.
    pub is_writable: bool,
}

struct Chain {
    first: ArrayId,
    last: ArrayId,
    /// The node that writes its first array.
    start: Option<usize>,
    is_writable: bool,
    place: Option<Slice>,
}

/// The place of each array. An update whose two arrays get different places starts with a copy.
pub fn place_arrays(
    graph: &Graph,
    bound: &FxHashMap<ArrayId, Binding>,
    targets: &[Slice],
    arena: &mut Arena,
) -> Vec<Slice> {
    let last_uses = last_uses(graph);
    let chain = |array| {
        let binding = bound.get(&array);
        let is_writable = binding.is_none_or(|binding| binding.is_writable);
        Chain { first: array, last: array, start: None, is_writable, place: binding.map(|binding| binding.slice) }
    };
    let mut chains: Vec<Chain> = (0..graph.bytes.len()).map(chain).collect();
    let mut chain_of: Vec<usize> = (0..graph.bytes.len()).collect();
    for (time, node) in graph.nodes.iter().enumerate() {
        node.writes.iter().for_each(|&array| chains[array].start = Some(time));
        let mut read_counts: FxHashMap<ArrayId, usize> = FxHashMap::default();
        node.reads.iter().for_each(|&array| *read_counts.entry(array).or_default() += 1);
        for &(written, position) in &node.updates {
            let read = node.reads[position];
            let is_sole_use = node.is_branching || read_counts[&read] == 1;
            if chains[chain_of[read]].is_writable && last_uses[read] == Some(time) && is_sole_use {
                chain_of[written] = chain_of[read];
                chains[chain_of[read]].last = written;
            }
        }
    }

    let gives_way = |earlier: &Chain, later: &Chain| {
        let (end, start) = (last_uses[earlier.last], later.start.expect("an unplaced chain is written by a node"));
        end < Some(start) || (end == Some(start) && graph.nodes[start].may_share.contains(&(later.first, earlier.last)))
    };
    let occupants: FxHashMap<Slice, ArrayId> = bound
        .iter()
        .filter(|(_, binding)| binding.slice.bytes > 0)
        .map(|(&array, binding)| (binding.slice, array))
        .collect();
    for (&output, target) in graph.outputs.iter().zip(targets) {
        // Going back, an operand that the output takes over can be there too.
        let mut next = Some(chain_of[output]);
        while let Some(number) = next.filter(|&number| chains[number].place.is_none()) {
            let chain = &chains[number];
            if !occupants.get(target).is_none_or(|&occupant| gives_way(&chains[occupant], chain)) {
                break;
            }
            let shared = chain.start.iter().flat_map(|&start| &graph.nodes[start].may_share);
            let ending = shared.filter(|&&(written, read)| written == chain.first && last_uses[read] == chain.start);
            next = ending.map(|&(_, read)| chain_of[read]).find(|&operand| chains[operand].place.is_none());
            chains[number].place = Some(*target);
        }
    }

    // The rest take over the memory of an operand that ends where they start, as it is in the cache, or else get their own.
    let mut is_spare = vec![false; chains.len()];
    for (time, node) in graph.nodes.iter().enumerate() {
        for &array in &node.writes {
            if chains[chain_of[array]].place.is_none() {
                let ends_here = |&&(written, read): &&(ArrayId, ArrayId)| {
                    written == array && is_spare[chain_of[read]] && last_uses[read] == Some(time)
                };
                let taken = node.may_share.iter().find(ends_here).map(|&(_, read)| chain_of[read]);
                chains[array].place =
                    taken.map_or_else(|| Some(arena.buffer(graph.bytes[array])), |taken| chains[taken].place);
                taken.into_iter().for_each(|taken| is_spare[taken] = false);
                is_spare[array] = true;
            }
        }
    }
    chain_of.into_iter().map(|chain| chains[chain].place.unwrap_or(Arena::NOWHERE)).collect()
}

/// The last node that needs each array. Outputs outlast all nodes.
fn last_uses(graph: &Graph) -> Vec<Option<usize>> {
    let mut last_uses = vec![None; graph.bytes.len()];
    for (time, node) in graph.nodes.iter().enumerate() {
        node.reads.iter().chain(&node.writes).for_each(|&array| last_uses[array] = Some(time));
    }
    graph.outputs.iter().for_each(|&array| last_uses[array] = Some(graph.nodes.len()));
    last_uses
}
