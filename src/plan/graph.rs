//! A computation as the planner sees it: nodes that read and write arrays. Tuples and reshapes only rename them.

use super::audit::Tag;
use super::branches::Origins;
use crate::hlo::{Computation, FusionSpec, InstId, Module, Op, invariant_state};
use crate::lower::Lowered;
use rustc_hash::FxHashMap;

/// An array's number in its graph.
pub type ArrayId = usize;

pub struct Node {
    pub inst: InstId,
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
    /// Pairs of a written array and a position in `reads`: the first starts as the second, and is changed in place.
    pub updates: Vec<(ArrayId, usize)>,
    /// Whether it is a `conditional`. Its branches copy what cannot be updated in place themselves, and they know
    /// which of their operands are one array.
    pub is_branching: bool,
    /// Pairs of a written array and a read one that may share memory.
    pub may_share: Vec<(ArrayId, ArrayId)>,
    /// Set once an exchange is two nodes.
    pub half: Option<Half>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Half {
    Start,
    End,
}

pub struct Graph {
    /// The size of each array.
    pub bytes: Vec<u64>,
    /// The arrays of each instruction's value.
    pub arrays: Vec<Vec<ArrayId>>,
    pub nodes: Vec<Node>,
    pub parameters: Vec<ArrayId>,
    pub outputs: Vec<ArrayId>,
}

impl Graph {
    /// Those of the parameters' arrays that have the same one of `tags` are one array.
    pub fn of(
        module: &Module,
        computation: &Computation,
        lowered: &FxHashMap<FusionSpec, Lowered>,
        tags: &[Tag],
    ) -> Self {
        let (mut bytes, mut nodes) = (Vec::new(), Vec::new());
        let mut arrays: Vec<Vec<ArrayId>> = Vec::with_capacity(computation.insts.len());
        for (id, inst) in computation.iter() {
            if let Op::GetTupleElement(position) = inst.op {
                arrays.push(
                    element_arrays(computation, inst.operands[0], position, &arrays[inst.operands[0].index()]).to_vec(),
                );
                continue;
            }
            let reads: Vec<ArrayId> =
                inst.operands.iter().flat_map(|operand| arrays[operand.index()].iter().copied()).collect();
            if matches!(inst.op, Op::Tuple | Op::Reshape) {
                arrays.push(reads);
                continue;
            }
            let first = bytes.len();
            bytes.extend(inst.shape.arrays().into_iter().map(|shape| shape.byte_size() as u64));
            let mut results: Vec<ArrayId> = (first..bytes.len()).collect();
            let mut node = Node::new(id, reads, results.clone());
            match inst.op {
                Op::Fusion(ref spec) => node.share_as(&lowered[spec]),
                Op::While { body, .. } => {
                    for (position, is_invariant) in invariant_state(&module[body]).into_iter().enumerate() {
                        if is_invariant {
                            results[position] = node.reads[position];
                        } else {
                            node.updates.push((results[position], position));
                        }
                    }
                    node.writes = node.updates.iter().map(|&(written, _)| written).collect();
                }
                Op::Conditional(_) => {
                    let origins = Origins { module, lowered };
                    let origin = |result| Some(arrays[origins.of_result(computation, id, result)?.index()][0]);
                    node.take_over((0..results.len()).map(origin));
                }
                // The entry's parameters are single arrays, and never the same.
                Op::Parameter(_) if inst.shape.as_array().is_none() => {
                    let mut firsts = FxHashMap::default();
                    results.iter_mut().zip(tags).for_each(|(array, tag)| *array = *firsts.entry(tag).or_insert(*array));
                }
                _ => {}
            }
            if !matches!(inst.op, Op::Parameter(_) | Op::Constant(_) | Op::AfterAll) {
                nodes.push(node);
            }
            arrays.push(results);
        }
        let parameters = computation.parameters.iter().flat_map(|id| arrays[id.index()].clone()).collect();
        Self { bytes, nodes, parameters, outputs: arrays[computation.root.index()].clone(), arrays }
    }
}

impl Node {
    pub fn new(inst: InstId, reads: Vec<ArrayId>, writes: Vec<ArrayId>) -> Self {
        Self { inst, reads, writes, updates: Vec::new(), is_branching: false, may_share: Vec::new(), half: None }
    }

    /// For a `conditional`, given the array that each result comes from, if any. Only one result can have its memory.
    fn take_over(&mut self, origins: impl Iterator<Item = Option<ArrayId>>) {
        self.is_branching = true;
        let mut positions: FxHashMap<ArrayId, usize> = self.reads.iter().copied().zip(0..).collect();
        let update = |(&written, origin): (&ArrayId, Option<ArrayId>)| Some((written, positions.remove(&origin?)?));
        self.updates = self.writes.iter().zip(origins).filter_map(update).collect();
    }

    fn share_as(&mut self, lowered: &Lowered) {
        self.updates = self.writes.iter().copied().zip(0..lowered.updated).collect();
        for &(output, operand) in &lowered.may_share {
            // One array can be several operands, through reshapes.
            let mut same = (0..self.reads.len()).filter(|&other| self.reads[other] == self.reads[operand]);
            if same.all(|other| lowered.may_share.contains(&(output, other))) {
                self.may_share.push((self.writes[output], self.reads[operand]));
            }
        }
    }
}

fn element_arrays<'a>(
    computation: &Computation,
    tuple: InstId,
    position: usize,
    arrays: &'a [ArrayId],
) -> &'a [ArrayId] {
    let crate::array::Shape::Tuple(elements) = &computation[tuple].shape else { unreachable!("a verified operand") };
    // Only calls to the host have nested tuples or tokens, and other tuples can be long.
    if matches!(computation[tuple].op, Op::Parameter(_) | Op::While { .. } | Op::Conditional(_) | Op::Exchange(_)) {
        return &arrays[position..=position];
    }
    let start = elements[..position].iter().map(|shape| shape.arrays().len()).sum();
    &arrays[start..][..elements[position].arrays().len()]
}
