//! Lets a branch read an array that it is given several times from one place in its parameter.
//!
//! JAX passes an array twice if a branch both takes it and closes over it. Unless the branch knows that the two are
//! one, it cannot read the one and update the other in place.

use crate::hlo::{Module, Op, state_position};
use rustc_hash::FxHashMap;

/// Callers go first, so that what they find reaches the branches within their branches.
pub fn merge_branch_operands(module: &mut Module) {
    for id in module.post_order().into_iter().rev() {
        let caller = &module[id];
        let mut merges = Vec::new();
        for inst in &caller.insts {
            let Op::Conditional(branches) = &inst.op else { continue };
            for (&branch, &tuple) in branches.iter().zip(&inst.operands[1..]) {
                let mut firsts = FxHashMap::default();
                let first_position =
                    |(position, &array)| *firsts.entry(state_position(caller, array).ok_or(array)).or_insert(position);
                merges.push((branch, Vec::from_iter(caller[tuple].operands.iter().enumerate().map(first_position))));
            }
        }
        for (branch, firsts) in merges {
            let branch = &mut module[branch];
            for id in branch.ids() {
                if let Some(position) = state_position(branch, id) {
                    branch.insts[id.index()].op = Op::GetTupleElement(firsts[position]);
                }
            }
        }
    }
}
