//! Finds the results of a `conditional` that can take over the memory of an operand.

use crate::hlo::{Computation, FusionSpec, InstId, Module, Op, state_position};
use crate::lower::Lowered;
use rustc_hash::FxHashMap;

pub struct Origins<'a> {
    pub module: &'a Module,
    pub lowered: &'a FxHashMap<FusionSpec, Lowered>,
}

impl Origins<'_> {
    /// The value in `caller` that some branch hands on as this result, unchanged or updated in place.
    pub fn of_result(&self, caller: &Computation, conditional: InstId, result: usize) -> Option<InstId> {
        let inst = &caller[conditional];
        inst.op.callees().into_iter().zip(&inst.operands[1..]).find_map(|(branch, &operand)| {
            let branch = &self.module[branch];
            Some(caller[operand].operands[self.parameter_of(branch, branch.outputs()[result])?])
        })
    }

    /// The position in a branch's parameter from which a value comes, by updates in place alone.
    fn parameter_of(&self, branch: &Computation, mut id: InstId) -> Option<usize> {
        loop {
            if let Some(position) = state_position(branch, id) {
                return Some(position);
            }
            let (producer, result) = match branch[id].op {
                Op::GetTupleElement(position) => (branch[id].operands[0], position),
                _ => (id, 0),
            };
            let inst = &branch[producer];
            id = match inst.op {
                Op::Reshape => inst.operands[0],
                Op::Fusion(ref spec) if result < self.lowered[spec].updated => inst.operands[result],
                Op::While { .. } => branch[inst.operands[0]].operands[result],
                Op::Conditional(_) => self.of_result(branch, producer, result)?,
                _ => return None,
            };
        }
    }
}
