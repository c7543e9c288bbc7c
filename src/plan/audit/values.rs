//! The symbolic value of each array of a computation, worked out from the HLO alone.

use crate::array::Shape;
use crate::hlo::{Computation, InstId, Module, Op, invariant_state, ops};
use std::cell::Cell;
use std::rc::Rc;

/// The contents of an array.
#[derive(Clone, Copy)]
pub enum SymbolicValue<'a> {
    /// Known only at run time, and equal only to a value of the same id.
    Computed { id: usize, bytes: u64 },
    /// Equal to any constant of the same bytes.
    Constant(&'a [u8]),
}

impl SymbolicValue<'_> {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Computed { bytes, .. } => bytes,
            Self::Constant(contents) => contents.len() as u64,
        }
    }
}

/// Makes values that differ from all others.
#[derive(Default)]
pub struct ValueSource(Cell<usize>);

impl ValueSource {
    pub fn fresh<'a>(&self, bytes: u64) -> SymbolicValue<'a> {
        SymbolicValue::Computed { id: self.0.replace(self.0.get() + 1), bytes }
    }
}

/// Whether an operation does anything at run time. The others only name arrays that exist already.
pub fn needs_steps(op: &Op) -> bool {
    !matches!(op, ops!(Plumbing) | Op::Reshape)
}

/// An instruction's value. A token is an empty tuple.
#[derive(Clone)]
enum Tree<'a> {
    Array(SymbolicValue<'a>),
    Tuple(Rc<[Tree<'a>]>),
}

impl<'a> Tree<'a> {
    /// `leaf` is given the size of each array, depth first.
    fn of_shape(shape: &Shape, leaf: &mut impl FnMut(u64) -> SymbolicValue<'a>) -> Self {
        match shape {
            Shape::Array(array) => Self::Array(leaf(array.byte_size() as u64)),
            Shape::Token => Self::Tuple(Rc::new([])),
            Shape::Tuple(elements) => Self::Tuple(elements.iter().map(|shape| Self::of_shape(shape, leaf)).collect()),
        }
    }

    fn element(&self, position: usize) -> Self {
        let Self::Tuple(elements) = self else { unreachable!("a verified operand") };
        elements[position].clone()
    }

    fn flatten_into(&self, values: &mut Vec<SymbolicValue<'a>>) {
        match self {
            Self::Array(value) => values.push(*value),
            Self::Tuple(elements) => elements.iter().for_each(|element| element.flatten_into(values)),
        }
    }
}

/// By instruction.
pub struct Values<'a>(Vec<Tree<'a>>);

impl<'a> Values<'a> {
    /// `arguments` are the arrays of all the parameters, depth first.
    pub fn of(
        module: &Module,
        computation: &'a Computation,
        arguments: &[SymbolicValue<'a>],
        source: &ValueSource,
    ) -> Self {
        let mut arguments = arguments.iter();
        let mut next_argument = |_| *arguments.next().expect("a verified call");
        let parameters: Vec<Tree> =
            computation.parameter_shapes().map(|shape| Tree::of_shape(shape, &mut next_argument)).collect();
        let mut trees: Vec<Tree> = Vec::with_capacity(computation.insts.len());
        for inst in &computation.insts {
            let operand = |number: usize| &trees[inst.operands[number].index()];
            let fresh = || Tree::of_shape(&inst.shape, &mut |bytes| source.fresh(bytes));
            let tree = match &inst.op {
                Op::Parameter(number) => parameters[*number].clone(),
                Op::Constant(array) => Tree::Array(SymbolicValue::Constant(array.bytes())),
                Op::Tuple => Tree::Tuple((0..inst.operands.len()).map(operand).cloned().collect()),
                Op::GetTupleElement(position) => operand(0).element(*position),
                Op::Reshape => operand(0).clone(),
                // Invariant state has its initial value on every trip, and after the last.
                Op::While { body, .. } => {
                    let changed = fresh();
                    let state = invariant_state(&module[*body]).into_iter().enumerate();
                    let element =
                        |(position, is_invariant)| if is_invariant { operand(0) } else { &changed }.element(position);
                    Tree::Tuple(state.map(element).collect())
                }
                _ => fresh(),
            };
            trees.push(tree);
        }
        Self(trees)
    }

    /// The arrays of an instruction's value, depth first.
    pub fn arrays(&self, id: InstId) -> Vec<SymbolicValue<'a>> {
        self.arrays_of_all(&[id])
    }

    pub fn arrays_of_all(&self, ids: &[InstId]) -> Vec<SymbolicValue<'a>> {
        let mut values = Vec::new();
        ids.iter().for_each(|id| self.0[id.index()].flatten_into(&mut values));
        values
    }
}
