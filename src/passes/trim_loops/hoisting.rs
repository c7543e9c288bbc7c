//! Finds the work in a loop that is the same on every trip, and does it before the loop.

use super::Loop;
use crate::array::{ElementType, Shape};
use crate::hlo::{
    Builder, Computation, Contraction, Inst, InstId, Module, Op, splat_value, state_position, trip_count,
};
use std::sync::Arc;

/// A reduction of so few terms fuses into its users as elementwise work does.
const FEW_TERMS: i64 = 8;

impl Loop<'_> {
    /// Copies the invariant work of the body or the condition into `b`. Returns those of its values that are worth
    /// passing in, ascending, with their copies.
    pub(super) fn hoist(&self, b: &mut Builder, code: &Computation) -> Vec<(InstId, InstId)> {
        let mut copies: Vec<Option<InstId>> = Vec::new();
        // The elements of the stored arrays that a value is made from. One that is larger is cheaper to make again.
        let mut source_sizes: Vec<i64> = Vec::new();
        let mut worthwhile = Vec::new();
        for (id, inst) in code.iter() {
            b.origin = Arc::clone(&inst.origin);
            let position = state_position(code, id);
            let copy = match position {
                Some(position) => self.invariant[position].then(|| self.initial[position]),
                None => Option::<Vec<InstId>>::from_iter(inst.operands.iter().map(|operand| copies[operand.index()]))
                    .and_then(|operands| self.copy_out(b, inst, &operands)),
            };
            copies.push(copy);
            let size = inst.shape.as_array().map_or(0, |shape| shape.element_count());
            let sources = inst.operands.iter().map(|operand| source_sizes[operand.index()]);
            let source_size = match inst.op {
                _ if is_stored(code, id) => size,
                Op::Concatenate { .. } => sources.fold(0, i64::saturating_add),
                // A margin is no reason to pad again on every trip.
                Op::Pad(_) if size / 2 <= source_sizes[inst.operands[0].index()] => size,
                _ => sources.max().unwrap_or(1),
            };
            source_sizes.push(source_size);
            let is_candidate = position.is_none() && inst.shape.as_array().is_some() && !is_free_to_repeat(code, inst);
            worthwhile.extend(copy.filter(|_| is_candidate && size <= source_size).map(|copy| (id, copy)));
        }
        // A value is passed in if something that is still done in the loop reads it.
        let mut is_needed = vec![false; code.insts.len()];
        for (id, inst) in code.iter().rev() {
            let is_passed_in = worthwhile.binary_search_by_key(&id, |&(id, _)| id).is_ok();
            is_needed[id.index()] |= id == code.root || copies[id.index()].is_none();
            if is_needed[id.index()] && !is_passed_in {
                inst.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            }
        }
        worthwhile.retain(|(id, _)| is_needed[id.index()]);
        worthwhile
    }

    /// An instruction with invariant operands, before the loop. `None` if it must stay.
    fn copy_out(&self, b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
        if self.effects.has(&inst.op)
            || calls_out(b.module, &inst.op)
            || matches!(inst.op, Op::Parameter(_) | Op::AfterAll)
        {
            return None;
        }
        let trips = || trip_count(&self.condition, &self.body, |position| splat_value(b, self.initial[position]));
        if !holds_loop(b.module, &inst.op) || trips().is_some_and(|trips| trips > 0) {
            return Some(b.push(inst.op.clone(), operands, inst.shape.clone()));
        }
        let can_test_twice = !self.condition.insts.iter().any(|inst| self.effects.has(&inst.op));
        can_test_twice.then(|| self.if_entered(b, inst, operands))
    }

    /// Runs `inst` only if this loop has a first trip. Otherwise an inner loop might get values on which it never ends.
    fn if_entered(&self, b: &mut Builder, inst: &Inst, operands: &[InstId]) -> InstId {
        let state = b.tuple(&self.initial);
        let is_entered = b.inline(&self.condition, &[state]);
        let [first, second] = [0, 1].map(|number| b.int(ElementType::S32, number));
        let selector = b.select(is_entered, first, second);
        let shapes: Vec<Shape> = operands.iter().map(|&operand| b[operand].shape.clone()).collect();
        let arrays: Vec<InstId> = operands.iter().flat_map(|&operand| b.leaves(operand)).collect();
        let (arrays, nothing) = (b.tuple(&arrays), b.tuple(&[]));
        let entered = b.computation("entered", &[b[arrays].shape.clone()], |b, parameters| {
            let mut arrays = b.elements(parameters[0]).into_iter();
            let operands: Vec<InstId> = shapes.iter().map(|shape| b.nest(shape, &mut arrays)).collect();
            let result = b.push(inst.op.clone(), &operands, inst.shape.clone());
            let results = b.elements(result);
            b.tuple(&results)
        });
        let skipped = b.computation("skipped", &[b[nothing].shape.clone()], |b, _| {
            let zeros: Vec<InstId> = inst.shape.arrays().into_iter().map(|shape| b.full(shape, 0.0)).collect();
            b.tuple(&zeros)
        });
        b.apply(Op::Conditional(vec![entered, skipped]), &[selector, arrays, nothing])
    }
}

/// Even a call with no side effect can fail, so it must not run if the loop has no trip.
fn calls_out(module: &Module, op: &Op) -> bool {
    matches!(op, Op::CustomCall(_))
        || op.callees().iter().any(|&callee| module[callee].insts.iter().any(|inst| calls_out(module, &inst.op)))
}

fn holds_loop(module: &Module, op: &Op) -> bool {
    match op {
        Op::While { .. } => true,
        Op::Conditional(branches) => {
            branches.iter().any(|&branch| module[branch].insts.iter().any(|inst| holds_loop(module, &inst.op)))
        }
        _ => false,
    }
}

/// Whether a value lies whole in memory, or would be computed whole on every trip, however little of it is read.
fn is_stored(code: &Computation, id: InstId) -> bool {
    let inst = &code[id];
    match &inst.op {
        Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } => false,
        Op::Size(_) => false,
        Op::Slice(_) | Op::DynamicSlice | Op::Gather(_) | Op::Pad(_) | Op::Concatenate { .. } => false,
        Op::Reduce { dims, .. } => {
            dims.iter().map(|&dim| code.array(inst.operands[0]).dims[dim]).product::<i64>() > FEW_TERMS
        }
        op => match Contraction::of(code, id) {
            Some(contraction) => contraction.tiles().is_some() || contraction.sizes().k > FEW_TERMS,
            None => !op.is_elementwise() && *op != Op::BitcastConvert,
        },
    }
}

/// Whether a kernel gets a value from its operand as quickly as it would from memory.
fn is_free_to_repeat(code: &Computation, inst: &Inst) -> bool {
    match inst.op {
        Op::Constant(_) | Op::Iota { .. } | Op::Size(_) | Op::Broadcast { .. } | Op::Reshape | Op::Slice(_) => true,
        Op::Convert => inst.shape.array().ty.bytes() > code.array(inst.operands[0]).ty.bytes(),
        _ => false,
    }
}
