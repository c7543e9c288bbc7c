//! Algebraic simplification, constant folding and common subexpression elimination, in one sweep.
//!
//! Each instruction is rewritten as it is added, when its operands are as simple as they will get.

mod arithmetic;
mod empty;
mod folding;
mod movement;
mod reduction;
mod scatter;

use super::rewrite::rewrite_computation;
use crate::array::{ArrayShape, Scalar, Shape};
use crate::hlo::{Builder, Effects, InstId, Module, Op, splat_value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn simplify(module: &mut Module) {
    let effects = Effects::of(module);
    for id in module.post_order() {
        let mut memory = Memory::default();
        rewrite_computation(module, id, |b, inst, operands| {
            let mut simplifier = Simplifier { b, memory: &mut memory };
            (!effects.has(&inst.op)).then(|| simplifier.add(inst.op.clone(), operands, inst.shape.clone()))
        });
    }
}

/// An instruction that has not been added yet.
#[derive(PartialEq, Eq, Hash)]
struct Candidate {
    op: Op,
    operands: Vec<InstId>,
    shape: Shape,
}

#[derive(Default)]
struct Memory {
    added: FxHashMap<Candidate, InstId>,
    /// Small values that depend on no parameter.
    foldable: FxHashSet<InstId>,
}

struct Simplifier<'a, 'm> {
    b: &'a mut Builder<'m>,
    memory: &'a mut Memory,
}

/// Gives a simpler value for the candidate, if it knows one. It may add only simpler instructions, so rewriting ends.
type Rule = fn(&mut Simplifier, &Candidate) -> Option<InstId>;

const RULES: &[Rule] = &[
    movement::element_of_tuple,
    empty::empty_result,
    empty::empty_operand,
    movement::splat_constant,
    movement::identity,
    movement::rearranged_splat,
    movement::transposed_update_of_splat,
    movement::merge_rearrangements,
    movement::wide_concatenation,
    movement::broadcast_without_reshape,
    movement::constant_dynamic_slice,
    movement::transposed_dot_operand,
    movement::padded_convolution_input,
    arithmetic::elementwise_before_broadcast,
    arithmetic::neutral_operand,
    arithmetic::constant_operand,
    arithmetic::round_trip_convert,
    folding::fold_constant,
    reduction::all_least,
    scatter::single_scatter,
];

impl Simplifier<'_, '_> {
    fn add(&mut self, op: Op, operands: &[InstId], shape: impl Into<Shape>) -> InstId {
        let candidate = Candidate { op, operands: operands.to_vec(), shape: shape.into() };
        if let Some(&known) = self.memory.added.get(&candidate) {
            return known;
        }
        let value = RULES.iter().find_map(|rule| rule(self, &candidate)).unwrap_or_else(|| {
            let value = self.b.push(candidate.op.clone(), operands, candidate.shape.clone());
            if folding::is_foldable(self, &candidate) {
                self.memory.foldable.insert(value);
            }
            value
        });
        self.memory.added.insert(candidate, value);
        value
    }

    fn splat_value(&self, id: InstId) -> Option<Scalar> {
        splat_value(self.b, id)
    }

    fn broadcast_scalar(&mut self, scalar: InstId, shape: &ArrayShape) -> InstId {
        self.add(Op::Broadcast { dims: Vec::new() }, &[scalar], shape.clone())
    }

    fn full(&mut self, shape: &ArrayShape, value: Scalar) -> InstId {
        let scalar =
            self.add(Op::Constant(crate::array::Array::scalar(shape.ty, value)), &[], ArrayShape::scalar(shape.ty));
        self.broadcast_scalar(scalar, shape)
    }

    /// The results of an operation that gives a tuple only when it has several.
    fn results(&mut self, values: &[InstId], shape: &Shape) -> InstId {
        if shape.as_array().is_some() { values[0] } else { self.add(Op::Tuple, values, shape.clone()) }
    }
}
