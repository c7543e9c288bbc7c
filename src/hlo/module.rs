//! Modules, computations and instructions.

use super::{BinaryOp, FrontendAttributes, Op, Origin};
use crate::array::{ArrayShape, Shape};
use crate::artifact::Ranges;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// An instruction's position in its computation, and the name of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstId(pub u32);

impl InstId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A computation's position in its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputationId(pub u32);

impl ComputationId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub operands: Vec<InstId>,
    pub shape: Shape,
    pub origin: Arc<Origin>,
}

/// Instructions follow their operands, and those with side effects take effect in this order.
#[derive(Clone, Debug)]
pub struct Computation {
    pub name: String,
    pub insts: Vec<Inst>,
    /// The `parameter` instructions, by number.
    pub parameters: Vec<InstId>,
    pub root: InstId,
}

impl Computation {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = InstId> + ExactSizeIterator + use<> {
        (0..self.insts.len() as u32).map(InstId)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (InstId, &Inst)> {
        self.ids().zip(&self.insts)
    }

    /// The shape of a value that is known to be an array.
    #[track_caller]
    pub fn array(&self, id: InstId) -> &ArrayShape {
        self[id].shape.array()
    }

    pub fn parameter_shapes(&self) -> impl ExactSizeIterator<Item = &Shape> {
        self.parameters.iter().map(|&id| &self[id].shape)
    }

    pub fn result_shape(&self) -> &Shape {
        &self[self.root].shape
    }

    /// The operands of a root tuple, or else the root.
    pub fn outputs(&self) -> &[InstId] {
        match self[self.root].op {
            Op::Tuple => &self[self.root].operands,
            _ => std::slice::from_ref(&self.root),
        }
    }

    /// The operation, if this computation only applies one to its two parameters, in either order.
    pub fn plain_combiner(&self) -> Option<BinaryOp> {
        let root = &self[self.root];
        let takes_both = self.parameters.len() == 2 && self.parameters.iter().all(|id| root.operands.contains(id));
        match root.op {
            Op::Binary(op) if takes_both => Some(op),
            _ => None,
        }
    }

    /// Keeps the instructions that are wanted, of which the root must be one, and those that they are computed from.
    pub fn retain(&mut self, is_wanted: impl Fn(InstId, &Inst) -> bool) {
        let mut live = vec![false; self.insts.len()];
        for (id, inst) in self.iter().rev() {
            live[id.index()] |= is_wanted(id, inst);
            if live[id.index()] {
                inst.operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        self.parameters.retain(|id| live[id.index()]);
        let mut renamed: Vec<InstId> = Vec::with_capacity(live.len());
        for (mut inst, live) in std::mem::take(&mut self.insts).into_iter().zip(live) {
            renamed.push(InstId(self.insts.len() as u32));
            if live {
                inst.operands.iter_mut().for_each(|operand| *operand = renamed[operand.index()]);
                self.insts.push(inst);
            }
        }
        for id in self.parameters.iter_mut().chain([&mut self.root]) {
            *id = renamed[id.index()];
        }
    }

    /// Puts the instructions in `order`, in which each must still follow its operands.
    pub fn reorder(&mut self, order: &[InstId]) {
        let mut renamed = vec![InstId(0); order.len()];
        order.iter().zip(self.ids()).for_each(|(old, new)| renamed[old.index()] = new);
        self.insts = order.iter().map(|&old| self[old].clone()).collect();
        let operands = self.insts.iter_mut().flat_map(|inst| &mut inst.operands);
        operands.chain(&mut self.parameters).chain([&mut self.root]).for_each(|id| *id = renamed[id.index()]);
    }

    /// For each instruction, those that use it: in order, once each.
    pub fn users(&self) -> Vec<Vec<InstId>> {
        let mut users = vec![Vec::new(); self.insts.len()];
        for (id, inst) in self.iter() {
            for operand in &inst.operands {
                if users[operand.index()].last() != Some(&id) {
                    users[operand.index()].push(id);
                }
            }
        }
        users
    }
}

impl Index<InstId> for Computation {
    type Output = Inst;

    fn index(&self, id: InstId) -> &Inst {
        &self.insts[id.index()]
    }
}

/// A result that may overwrite a parameter. Both count the entry computation's arrays depth first, skipping tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alias {
    pub result: usize,
    pub parameter: usize,
}

/// Computations stand in any order, and none calls itself, however indirectly.
#[derive(Clone, Debug)]
pub struct Module {
    pub name: String,
    pub computations: Vec<Computation>,
    pub entry: ComputationId,
    pub aliases: Vec<Alias>,
    pub replica_count: i64,
    pub partition_count: i64,
    pub frontend_attributes: FrontendAttributes,
    /// How many constants the source left out, and import filled with random values.
    pub random_constant_count: usize,
    /// Set if it takes sizes in ranges. The entry's arrays are then padded to their bounds, with anything in the
    /// padding, and it has one more parameter, last: an `s32` vector with the size of each of these dimensions.
    pub ranges: Option<Ranges>,
}

impl Module {
    /// A single-device module whose first computation will be its entry, unless `entry` is set.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            computations: Vec::new(),
            entry: ComputationId(0),
            aliases: Vec::new(),
            replica_count: 1,
            partition_count: 1,
            frontend_attributes: FrontendAttributes::new(),
            random_constant_count: 0,
            ranges: None,
        }
    }

    pub fn add(&mut self, computation: Computation) -> ComputationId {
        self.computations.push(computation);
        ComputationId(self.computations.len() as u32 - 1)
    }

    pub fn entry(&self) -> &Computation {
        &self[self.entry]
    }

    /// Lets each donor that has no alias yet be overwritten by a result that has none: one of its shape, or else of its size.
    pub fn pair_donors(&mut self, donors: impl IntoIterator<Item = usize>) {
        let entry = &self.computations[self.entry.index()];
        let parameters: Vec<&ArrayShape> = entry.parameter_shapes().flat_map(Shape::arrays).collect();
        let mut results: Vec<_> = entry.result_shape().arrays().into_iter().map(Some).collect();
        let mut donors: BTreeSet<usize> = donors.into_iter().collect();
        for alias in &self.aliases {
            results[alias.result] = None;
            donors.remove(&alias.parameter);
        }
        // Arrays of equal bounds may differ in their real sizes.
        let are_alike = |result: usize, parameter: usize| {
            self.ranges.as_ref().is_none_or(|ranges| ranges.results[result] == ranges.parameters[parameter])
        };
        let tests: [fn(&ArrayShape, &ArrayShape) -> bool; 2] =
            [|a, b| a == b, |a, b| a.buffer_size() == b.buffer_size()];
        for suits in tests {
            donors.retain(|&parameter| {
                let found = (0..results.len()).find(|&at| {
                    results[at].is_some_and(|free| suits(free, parameters[parameter]) && are_alike(at, parameter))
                });
                let Some(result) = found else { return true };
                results[result] = None;
                self.aliases.push(Alias { result, parameter });
                false
            });
        }
    }

    /// The computations that the entry reaches, each after those it calls.
    pub fn post_order(&self) -> Vec<ComputationId> {
        let mut order = Vec::new();
        let mut seen = vec![false; self.computations.len()];
        let mut pending = vec![(self.entry, false)];
        while let Some((id, callees_done)) = pending.pop() {
            if callees_done {
                order.push(id);
            } else if !std::mem::replace(&mut seen[id.index()], true) {
                pending.push((id, true));
                let callees = self[id].insts.iter().rev().flat_map(|inst| inst.op.callees().into_iter().rev());
                pending.extend(callees.map(|callee| (callee, false)));
            }
        }
        order
    }
}

impl Index<ComputationId> for Module {
    type Output = Computation;

    fn index(&self, id: ComputationId) -> &Computation {
        &self.computations[id.index()]
    }
}

impl IndexMut<ComputationId> for Module {
    fn index_mut(&mut self, id: ComputationId) -> &mut Computation {
        &mut self.computations[id.index()]
    }
}
