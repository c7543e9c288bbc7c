//! Matches the steps of a softmax.
//!
//! A match follows one element back through the instructions by its index, so transposes and reshapes do not hide it.

use crate::array::ElementType;
use crate::hlo::indexing::rearranged_index;
use crate::hlo::{BinaryOp, Computation, InstId, Module, Op, UnaryOp, splat_value};
use crate::index::{Expr, linearize};

/// An array, and an index in terms of the coordinates of a score.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Element {
    pub id: InstId,
    pub index: Vec<Expr>,
}

/// An element of a `reduce`, and the index of one of its terms.
pub struct Reduced {
    pub result: Element,
    pub term: Vec<Expr>,
}

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
}

impl Matcher<'_> {
    /// Looks through rearrangements.
    pub fn before_views(&self, mut element: Element) -> Element {
        loop {
            let inst = &self.computation[element.id];
            let earlier = inst.operands.first().and_then(|&id| {
                let index = rearranged_index(inst, &self.computation[id].shape.as_array()?.dims, &element.index)?;
                Some(Element { id, index })
            });
            let Some(earlier) = earlier else { return element };
            element = earlier;
        }
    }

    /// Looks through conversions between the usual floats too.
    pub fn source(&self, mut element: Element) -> Element {
        loop {
            element = self.before_views(element);
            let inst = &self.computation[element.id];
            let is_usual = |id| is_usual_float(self.computation.array(id).ty);
            if !(inst.op == Op::Convert && is_usual(element.id) && is_usual(inst.operands[0])) {
                return element;
            }
            element.id = inst.operands[0];
        }
    }

    fn operands_of<const COUNT: usize>(&self, op: Op, element: &Element) -> Option<[Element; COUNT]> {
        let Element { id, index } = self.source(element.clone());
        let inst = Some(&self.computation[id]).filter(|inst| inst.op == op && is_usual_float(inst.shape.array().ty))?;
        Some(std::array::from_fn(|position| Element { id: inst.operands[position], index: index.clone() }))
    }

    /// The operation and the dimensions of a plain sum or maximum.
    pub fn reduction(&self, id: InstId) -> Option<(BinaryOp, &[usize])> {
        let inst = &self.computation[id];
        let (Op::Reduce { dims, combiner }, &[_, initial]) = (&inst.op, &inst.operands[..]) else { return None };
        let (op, initial) = (self.module[*combiner].plain_combiner()?, splat_value(self.computation, initial)?);
        let identities = [(BinaryOp::Add, 0.0), (BinaryOp::Maximum, f64::NEG_INFINITY)];
        identities.contains(&(op, initial.to_f64())).then_some((op, dims))
    }

    /// The reduction that `total` is, if it combines `term` over all values of the coordinate `key`.
    fn reduces(&self, op: BinaryOp, total: &Element, term: &Element, key: &Expr) -> Option<Reduced> {
        let result = self.source(total.clone());
        let (combiner, &[dim]) = self.reduction(result.id)? else { return None };
        let (operand, mut index) = (self.computation[result.id].operands[0], result.index.clone());
        let spans_keys = self.computation.array(operand).dims[dim] == key.high() + 1 && !mentions(&index, key);
        index.insert(dim, key.clone());
        let [reduced, term] = [Element { id: operand, index: index.clone() }, term.clone()].map(|it| self.source(it));
        (combiner == op && spans_keys && self.are_same(&reduced, &term)).then_some(Reduced { result, term: index })
    }

    pub fn are_same(&self, one: &Element, other: &Element) -> bool {
        let position = |element: &Element| linearize(&element.index, &self.computation.array(element.id).dims);
        one.id == other.id && position(one) == position(other)
    }

    /// If `power` is `exp(scores - max(scores))` along `key`: the scores, and their maximum.
    pub fn power(&self, power: &Element, key: &Expr) -> Option<(Element, Reduced)> {
        let [exponent] = self.operands_of(Op::Unary(UnaryOp::Exp), power)?;
        let [scores, largest] = self.operands_of(Op::Binary(BinaryOp::Subtract), &exponent)?;
        let largest = self.reduces(BinaryOp::Maximum, &largest, &scores, key)?;
        Some((scores, largest))
    }

    /// If `weights` is a softmax along `key`: its scores, and their maximum and the sum of their powers.
    pub fn softmax(&self, weights: &Element, key: &Expr) -> Option<(Element, [Reduced; 2])> {
        let [power, sum] = self.operands_of(Op::Binary(BinaryOp::Divide), weights)?;
        let (scores, largest) = self.power(&power, key)?;
        Some((scores, [largest, self.reduces(BinaryOp::Add, &sum, &power, key)?]))
    }
}

pub fn is_usual_float(ty: ElementType) -> bool {
    matches!(ty, ElementType::F32 | ElementType::F16 | ElementType::Bf16)
}

/// Whether `index` depends on any coordinate of `other`.
pub fn mentions(index: &[Expr], other: &Expr) -> bool {
    let (mut ids, mut is_found) = (Vec::new(), false);
    other.visit_vars(&mut |var| ids.push(var.id));
    index.iter().for_each(|at| at.visit_vars(&mut |var| is_found |= ids.contains(&var.id)));
    is_found
}
