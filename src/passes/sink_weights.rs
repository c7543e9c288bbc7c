//! Makes a weight that is passed to a loop or a branch a constant of the callee.
//!
//! Every kernel that reads the weight then names it, so `prepack` can change the form in which it is stored. A narrow
//! weight is widened where it is read, and not into a copy before the loop.

use super::rewrite::rewrite_computation;
use super::weights::is_plain_weight;
use crate::hlo::indexing::pick;
use crate::hlo::{Builder, Computation, ComputationId, Inst, InstId, Module, Op, invariant_state, ops};
use std::sync::Arc;

/// Callers go first, so that a weight sinks through all the loops of a nest.
pub fn sink_weights(module: &mut Module) {
    let mut pending = vec![module.entry];
    while let Some(caller) = pending.pop() {
        rewrite_computation(module, caller, |b, inst, operands| match &inst.op {
            &Op::While { condition, body, .. } => into_loop(b, condition, body, operands[0]),
            Op::Conditional(branches) => into_branches(b, branches, operands),
            _ => None,
        });
        let control_flow = module[caller].insts.iter().filter(|inst| matches!(inst.op, ops!(ControlFlow)));
        pending.extend(control_flow.flat_map(|inst| inst.op.callees()));
    }
}

fn into_loop(b: &mut Builder, condition: ComputationId, body: ComputationId, initial: InstId) -> Option<InstId> {
    let invariant = invariant_state(&b.module[body]);
    let mut values = b.elements(initial);
    let arguments = Arguments::new(b, &values, |position| invariant[position]);
    if arguments.passed.len() == values.len() {
        return None;
    }
    let (condition, body) = (b.module[condition].clone(), b.module[body].clone());
    let last = b.while_loop(
        &pick(&values, &arguments.passed),
        |b, state| arguments.call(b, &condition, state),
        |b, state| {
            let next = arguments.call(b, &body, state);
            pick(&b.elements(next), &arguments.passed)
        },
    );
    arguments.passed.iter().zip(last).for_each(|(&position, value)| values[position] = value);
    Some(b.tuple(&values))
}

fn into_branches(b: &mut Builder, branches: &[ComputationId], operands: &[InstId]) -> Option<InstId> {
    let (mut callees, mut new_operands) = (branches.to_vec(), operands.to_vec());
    for (callee, operand) in callees.iter_mut().zip(&mut new_operands[1..]) {
        let values = b.elements(*operand);
        let arguments = Arguments::new(b, &values, |_| true);
        if arguments.passed.len() < values.len() {
            *operand = b.tuple(&pick(&values, &arguments.passed));
            let old = b.module[*callee].clone();
            *callee = b.computation(&old.name, &[b[*operand].shape.clone()], |b, parameters| {
                let passed = b.elements(parameters[0]);
                arguments.call(b, &old, &passed)
            });
        }
    }
    (callees != branches).then(|| b.apply(Op::Conditional(callees), &new_operands))
}

/// The elements of a callee's parameter.
struct Arguments {
    /// For each that is a weight: its constant, and then the instructions that reshape or widen it.
    weights: Vec<Option<Vec<Inst>>>,
    /// The positions of the others.
    passed: Vec<usize>,
}

impl Arguments {
    fn new(b: &Builder, values: &[InstId], is_invariant: impl Fn(usize) -> bool) -> Self {
        let weight = |(position, &value): (usize, &InstId)| {
            (is_invariant(position) && is_plain_weight(b, value)).then(|| {
                let chain = std::iter::successors(Some(&b[value]), |inst| Some(&b[*inst.operands.first()?]));
                Vec::from_iter(chain).into_iter().rev().cloned().collect()
            })
        };
        let weights: Vec<Option<Vec<Inst>>> = values.iter().enumerate().map(weight).collect();
        Self { passed: (0..values.len()).filter(|&position| weights[position].is_none()).collect(), weights }
    }

    /// Copies `callee` into `b`, with the weights and the values that are still `passed`. Returns its root.
    fn call(&self, b: &mut Builder, callee: &Computation, passed: &[InstId]) -> InstId {
        let mut passed = passed.iter().copied();
        let element = |weight: &Option<Vec<Inst>>| match weight {
            None => passed.next(),
            Some(chain) => chain.iter().fold(None, |operand: Option<InstId>, inst| {
                b.origin = Arc::clone(&inst.origin);
                Some(b.push(inst.op.clone(), operand.as_slice(), inst.shape.clone()))
            }),
        };
        let elements: Vec<InstId> = self.weights.iter().filter_map(element).collect();
        let parameter = b.tuple(&elements);
        b.inline_with(callee, &[parameter], |b, inst, operands| {
            let Op::GetTupleElement(position) = inst.op else { return None };
            Some(b.element(operands[0], position))
        })
    }
}
