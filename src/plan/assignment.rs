//! Buffer assignment: gives a slice to each array of a scheduled graph.
//!
//! 1. An update whose operand is not needed afterwards is made in place. Arrays that are so linked form an *alias set*,
//!    whose members follow each other in one slice.
//! 2. A set that ends in an output is put where the output belongs, if that memory is free when the set starts.
//! 3. Any other set takes the buffer of an operand that it may alias and that ends there, or else a new buffer.
//!
//! Time is a node's position in the schedule.

use super::arena::{Arena, Purpose};
use super::graph::{ArrayId, Graph, MayAlias, NodeKind};
use crate::artifact::Slice;
use crate::hlo::Computation;
use rustc_hash::FxHashMap;

/// The memory of an array that exists before the computation starts: a parameter or a constant.
#[derive(Clone, Copy)]
pub struct Input {
    pub slice: Slice,
    /// Whether the computation may overwrite it. Only an input that lies where an output belongs is writable.
    pub is_writable: bool,
}

impl Input {
    pub fn read_only(slice: Slice) -> Self {
        Self { slice, is_writable: false }
    }
}

/// The slice of each array. `destinations` are where the outputs belong; one that is given another slice must be copied
/// there at the end. An update whose two arrays get different slices must start with a copy.
pub fn assign_buffers(
    computation: &Computation,
    graph: &Graph,
    inputs: &FxHashMap<ArrayId, Input>,
    destinations: &[Slice],
    arena: &mut Arena,
) -> Vec<Slice> {
    let mut assignment = Assignment::new(graph, inputs);
    assignment.alias_updates();
    assignment.assign_outputs(inputs, destinations);
    assignment.assign_arena_buffers(computation, arena);
    assignment.set_of.iter().map(|&set| assignment.sets[set].slice.unwrap_or(Arena::NOWHERE)).collect()
}

/// An alias set has the number of its first array.
type SetId = ArrayId;

struct AliasSet {
    last: ArrayId,
    /// When its first array is written. `None` for an input.
    start: Option<usize>,
    is_writable: bool,
    slice: Option<Slice>,
}

struct Assignment<'a> {
    graph: &'a Graph,
    /// When each array's live range ends. `None`, which is less than any time, for an input that nothing reads.
    last_use: Vec<Option<usize>>,
    sets: Vec<AliasSet>,
    set_of: Vec<SetId>,
}

impl<'a> Assignment<'a> {
    /// Each array starts in a set of its own.
    fn new(graph: &'a Graph, inputs: &FxHashMap<ArrayId, Input>) -> Self {
        let singleton = |array| {
            let input = inputs.get(&array);
            let is_writable = input.is_none_or(|input| input.is_writable);
            AliasSet { last: array, start: None, is_writable, slice: input.map(|input| input.slice) }
        };
        let mut sets: Vec<AliasSet> = (0..graph.bytes.len()).map(singleton).collect();
        let mut last_use = vec![None; graph.bytes.len()];
        for (time, node) in graph.nodes.iter().enumerate() {
            node.writes.iter().for_each(|&array| sets[array].start = Some(time));
            node.reads.iter().chain(&node.writes).for_each(|&array| last_use[array] = Some(time));
        }
        graph.outputs.iter().for_each(|&array| last_use[array] = Some(graph.nodes.len()));
        Self { graph, last_use, sets, set_of: (0..graph.bytes.len()).collect() }
    }

    fn alias_updates(&mut self) {
        for (time, node) in self.graph.nodes.iter().enumerate() {
            let mut read_counts: FxHashMap<ArrayId, usize> = FxHashMap::default();
            node.reads.iter().for_each(|&array| *read_counts.entry(array).or_default() += 1);
            for (update, old) in node.updates.iter().zip(node.updated_arrays()) {
                // A kernel or a loop would still read the old value as its other operand. A branch's own plan sees that
                // the two are one array.
                let is_sole_read = node.kind == NodeKind::Conditional || read_counts[&old] == 1;
                let set = self.set_of[old];
                if self.sets[set].is_writable && self.last_use[old] == Some(time) && is_sole_read {
                    self.set_of[update.written] = set;
                    self.sets[set].last = update.written;
                }
            }
        }
    }

    fn assign_outputs(&mut self, inputs: &FxHashMap<ArrayId, Input>, destinations: &[Slice]) {
        let sized_inputs = inputs.iter().filter(|(_, input)| input.slice.bytes > 0);
        let occupants: FxHashMap<Slice, SetId> = sized_inputs.map(|(&array, input)| (input.slice, array)).collect();
        for (&output, destination) in self.graph.outputs.iter().zip(destinations) {
            // An operand that the output may alias can be there too, and so on back through the schedule.
            let mut next = Some(self.set_of[output]).filter(|&set| self.sets[set].slice.is_none());
            while let Some(set) = next {
                if occupants.get(destination).is_some_and(|&occupant| !self.can_follow(occupant, set)) {
                    break;
                }
                next = self.reusable_operands(set).find(|&operand| self.sets[operand].slice.is_none());
                self.sets[set].slice = Some(*destination);
            }
        }
    }

    /// Reusing an operand's buffer keeps the arena small, and writes to lines that are already in the cache.
    fn assign_arena_buffers(&mut self, computation: &Computation, arena: &mut Arena) {
        // Whether a set has a buffer of the arena that no later set has taken.
        let mut owns_buffer = vec![false; self.sets.len()];
        for node in &self.graph.nodes {
            for (position, &array) in node.writes.iter().enumerate() {
                if self.sets[self.set_of[array]].slice.is_some() {
                    continue;
                }
                let reused = self.reusable_operands(array).find(|&operand| owns_buffer[operand]);
                self.sets[array].slice = match reused {
                    Some(operand) => {
                        owns_buffer[operand] = false;
                        self.sets[operand].slice
                    }
                    None => {
                        let purpose = Purpose::of_result(&computation[node.inst], position);
                        Some(arena.buffer(self.graph.bytes[array], purpose))
                    }
                };
                owns_buffer[array] = true;
            }
        }
    }

    /// Whether `later` may have the memory of `earlier`.
    fn can_follow(&self, earlier: SetId, later: SetId) -> bool {
        let last = self.sets[earlier].last;
        let start = self.sets[later].start.expect("a set without a slice is written by a node");
        let may_alias = || self.graph.nodes[start].may_alias.contains(&MayAlias { written: later, read: last });
        self.last_use[last] < Some(start) || (self.last_use[last] == Some(start) && may_alias())
    }

    /// The sets that end where `set` starts, and that it may alias.
    fn reusable_operands(&self, set: SetId) -> impl Iterator<Item = SetId> {
        let start = self.sets[set].start;
        let pairs = start.into_iter().flat_map(|start| &self.graph.nodes[start].may_alias);
        let ending = pairs.filter(move |pair| pair.written == set && self.last_use[pair.read] == start);
        ending.map(|pair| self.set_of[pair.read])
    }
}
