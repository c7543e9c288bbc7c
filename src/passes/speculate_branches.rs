//! If-conversion: in a loop, tiny branches are all computed, and a `select` picks the results.
//!
//! That costs less than one mispredicted jump, and the work can then fuse with what is round it.

use super::rewrite::{loop_bodies, rewrite_computation};
use crate::hlo::{Builder, Computation, Direction, InstId, Module, Op, OpClass, arithmetic_cost};
use crate::machine::Machine;

/// For all the branches together. A core does about so many simple operations in the time that a misprediction takes.
const MOST_OPERATIONS: u32 = 40;

pub fn speculate_branches(module: &mut Module, machine: &Machine) {
    for body in loop_bodies(module) {
        rewrite_computation(module, body, |b, inst, operands| {
            let Op::Conditional(branches) = &inst.op else { return None };
            let costs = branches.iter().map(|&branch| operations(&b.module[branch], machine));
            costs.sum::<Option<u32>>().filter(|&total| total <= MOST_OPERATIONS)?;
            let compute = |b: &mut Builder, number: usize| {
                let results = b.inline(&b.module[branches[number]].clone(), &[operands[number + 1]]);
                b.elements(results)
            };
            // The last branch also takes any selector that is out of range.
            let mut results = compute(b, branches.len() - 1);
            for number in 0..branches.len() - 1 {
                let own_number = b.int(b.ty(operands[0]), number as i64);
                let is_taken = b.compare(Direction::Eq, operands[0], own_number);
                let pairs: Vec<(InstId, InstId)> = compute(b, number).into_iter().zip(results).collect();
                results = pairs.into_iter().map(|(own, others)| b.select(is_taken, own, others)).collect();
            }
            Some(b.tuple(&results))
        });
    }
}

/// The cost of a branch and of selecting its results, if it is straight code on tiny arrays, with no side effect.
fn operations(branch: &Computation, machine: &Machine) -> Option<u32> {
    let mut total = branch.outputs().len() as u32;
    for inst in &branch.insts {
        if inst.shape.arrays().iter().any(|array| array.element_count() > machine.costs.latency_bound_elements) {
            return None;
        }
        total += match inst.op.class() {
            OpClass::Plumbing | OpClass::View => 0,
            OpClass::Elementwise | OpClass::Indexing => arithmetic_cost(&inst.op, inst.shape.array().ty),
            _ if inst.op == Op::DynamicUpdateSlice => 1,
            _ => return None,
        };
    }
    Some(total)
}
