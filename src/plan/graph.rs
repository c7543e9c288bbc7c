//! A computation as the planner sees it: nodes that read and write arrays.
//!
//! Tuples, their elements and reshapes only give arrays new names, so they are not nodes. Nor are parameters and
//! constants, whose arrays exist before the computation starts.

use super::LoweredFusions;
use super::branch_aliases::BranchAliases;
use crate::array::Shape;
use crate::artifact::Slice;
use crate::hlo::{Computation, InstId, Module, Op, invariant_state};
use crate::lower::Lowered;
use rustc_hash::FxHashMap;

/// An array's number in its graph.
pub type ArrayId = usize;

pub struct Graph {
    /// The size of each array.
    pub bytes: Vec<u64>,
    /// For each instruction, the arrays of its value, depth first.
    pub arrays: Vec<Vec<ArrayId>>,
    /// In the order in which they run. A node comes after those that write what it reads.
    pub nodes: Vec<Node>,
    pub parameters: Vec<ArrayId>,
    pub outputs: Vec<ArrayId>,
}

pub struct Node {
    pub inst: InstId,
    pub kind: NodeKind,
    /// The arrays of the operands, in order. One array may stand several times.
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
    pub updates: Vec<Update>,
    pub may_alias: Vec<MayAlias>,
    /// The same for neighbours that are to share a launch.
    pub wave: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// A fusion, a loop, or a call of the host.
    Plain,
    /// Where an update cannot be in place, its branches make the copy themselves.
    Conditional,
    /// The two halves of an exchange between devices. Until it is split, the start stands for both.
    ExchangeStart,
    ExchangeEnd,
}

/// A written array that *must* start with an operand's contents: that of a `dynamic-update-slice` or a `scatter`, or a
/// loop's state. It aliases the operand, or else the operand is first copied to it.
#[derive(Clone, Copy)]
pub struct Update {
    pub written: ArrayId,
    /// A position in [`Node::reads`].
    pub operand: usize,
}

/// A written array that *may* have the memory of a read one, as the kernel reads each element just before it writes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MayAlias {
    pub written: ArrayId,
    pub read: ArrayId,
}

impl Graph {
    /// `parameters` has the slice of each array of the computation's parameters.
    pub fn of(module: &Module, computation: &Computation, lowered: &LoweredFusions, parameters: &[Slice]) -> Self {
        let (mut bytes, mut nodes) = (Vec::new(), Vec::new());
        let mut arrays: Vec<Vec<ArrayId>> = Vec::with_capacity(computation.insts.len());
        for (id, inst) in computation.iter() {
            if let Op::GetTupleElement(position) = inst.op {
                let tuple = inst.operands[0];
                arrays.push(element_arrays(computation, tuple, position, &arrays[tuple.index()]).to_vec());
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
            let mut node = Node::new(id, NodeKind::Plain, reads, results.clone());
            match &inst.op {
                Op::Fusion(spec) => node.alias_as_kernels_allow(&lowered[spec]),
                // State that the body hands on unchanged is the same array before and after the loop.
                Op::While { body, .. } => {
                    for (position, is_invariant) in invariant_state(&module[*body]).into_iter().enumerate() {
                        if is_invariant {
                            results[position] = node.reads[position];
                        } else {
                            node.updates.push(Update { written: results[position], operand: position });
                        }
                    }
                    node.writes = node.updates.iter().map(|update| update.written).collect();
                }
                Op::Conditional(_) => {
                    let aliases = BranchAliases { module, lowered };
                    let source = |result| Some(arrays[aliases.source_of_result(computation, id, result)?.index()][0]);
                    node.kind = NodeKind::Conditional;
                    node.update_sources((0..results.len()).map(source));
                }
                Op::Exchange(_) => node.kind = NodeKind::ExchangeStart,
                // Only a loop or a branch has a tuple for its parameter, and only those can be given one array twice.
                Op::Parameter(_) if inst.shape.as_array().is_none() => merge_repeated(&mut results, parameters),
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

    /// `order` lists each node's present position once.
    pub fn reorder(&mut self, order: &[usize]) {
        let mut nodes: Vec<Option<Node>> = std::mem::take(&mut self.nodes).into_iter().map(Some).collect();
        self.nodes = order.iter().map(|&number| nodes[number].take().expect("each node once")).collect();
    }
}

impl Node {
    pub fn new(inst: InstId, kind: NodeKind, reads: Vec<ArrayId>, writes: Vec<ArrayId>) -> Self {
        Self { inst, kind, reads, writes, updates: Vec::new(), may_alias: Vec::new(), wave: None }
    }

    /// The arrays whose old contents its updates start from.
    pub fn updated_arrays(&self) -> impl Iterator<Item = ArrayId> {
        self.updates.iter().map(|update| self.reads[update.operand])
    }

    /// Makes each result an update of its source, if it has one. Of results with the same source, only the first is.
    fn update_sources(&mut self, sources: impl Iterator<Item = Option<ArrayId>>) {
        let mut positions: FxHashMap<ArrayId, usize> = self.reads.iter().copied().zip(0..).collect();
        let update = |(&written, source): (&ArrayId, Option<ArrayId>)| {
            Some(Update { written, operand: positions.remove(&source?)? })
        };
        self.updates = self.writes.iter().zip(sources).filter_map(update).collect();
    }

    fn alias_as_kernels_allow(&mut self, lowered: &Lowered) {
        self.updates =
            (0..lowered.updated).map(|number| Update { written: self.writes[number], operand: number }).collect();
        for &(output, operand) in &lowered.may_share {
            // One array can be several operands, through reshapes. The kernel must allow it for them all.
            let mut same = (0..self.reads.len()).filter(|&other| self.reads[other] == self.reads[operand]);
            if same.all(|other| lowered.may_share.contains(&(output, other))) {
                self.may_alias.push(MayAlias { written: self.writes[output], read: self.reads[operand] });
            }
        }
    }
}

/// Gives one id to arrays that are in the same memory, so that none is overwritten while another is live.
fn merge_repeated(arrays: &mut [ArrayId], slices: &[Slice]) {
    let mut firsts = FxHashMap::default();
    for (array, slice) in arrays.iter_mut().zip(slices).filter(|(_, slice)| slice.bytes > 0) {
        *array = *firsts.entry(slice).or_insert(*array);
    }
}

/// Those of a tuple's `arrays` that belong to the element at `position`.
fn element_arrays<'a>(
    computation: &Computation,
    tuple: InstId,
    position: usize,
    arrays: &'a [ArrayId],
) -> &'a [ArrayId] {
    let Shape::Tuple(elements) = &computation[tuple].shape else { unreachable!("a verified operand") };
    // These tuples are flat and can be long, so counting the arrays before each element would take quadratic time.
    if matches!(computation[tuple].op, Op::Parameter(_) | Op::While { .. } | Op::Conditional(_) | Op::Exchange(_)) {
        return &arrays[position..=position];
    }
    let start = elements[..position].iter().map(|shape| shape.arrays().len()).sum();
    &arrays[start..][..elements[position].arrays().len()]
}
