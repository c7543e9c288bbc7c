//! Finds the results of a `conditional` that should alias an operand.
//!
//! A branch often returns an operand unchanged, or with a few elements updated. If the result has the operand's memory,
//! that branch copies nothing.

use super::LoweredFusions;
use crate::hlo::{Computation, InstId, Module, Op, state_position};

pub struct BranchAliases<'a> {
    pub module: &'a Module,
    pub lowered: &'a LoweredFusions,
}

impl BranchAliases<'_> {
    /// The value in `caller` that some branch returns as this result, unchanged or updated in place.
    pub fn source_of_result(&self, caller: &Computation, conditional: InstId, result: usize) -> Option<InstId> {
        let inst = &caller[conditional];
        inst.op.callees().into_iter().zip(&inst.operands[1..]).find_map(|(branch, &operand)| {
            let branch = &self.module[branch];
            Some(caller[operand].operands[self.source_in_parameter(branch, branch.outputs()[result])?])
        })
    }

    /// The position in a branch's parameter from which a value comes, by in-place updates alone.
    fn source_in_parameter(&self, branch: &Computation, mut id: InstId) -> Option<usize> {
        loop {
            if let Some(position) = state_position(branch, id) {
                return Some(position);
            }
            let (producer, result) = match branch[id].op {
                Op::GetTupleElement(position) => (branch[id].operands[0], position),
                _ => (id, 0),
            };
            let inst = &branch[producer];
            id = match &inst.op {
                Op::Reshape => inst.operands[0],
                Op::Fusion(spec) if result < self.lowered[spec].updated => inst.operands[result],
                Op::While { .. } => branch[inst.operands[0]].operands[result],
                Op::Conditional(_) => self.source_of_result(branch, producer, result)?,
                _ => return None,
            };
        }
    }
}
