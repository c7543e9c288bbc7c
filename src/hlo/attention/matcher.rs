//! Matches the steps of a softmax.
//!
//! A match follows one element back through the instructions by its index, so transposes and reshapes do not hide it.

use crate::array::ElementType;
use crate::hlo::indexing::{mentions, rearranged_index};
use crate::hlo::{BinaryOp, Computation, Direction, InstId, Module, Op, TernaryOp, UnaryOp, splat_value};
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
    /// The `size` past which its terms are padding, which it leaves out.
    pub size: Option<InstId>,
}

/// The steps of a softmax.
pub struct Steps {
    pub scores: Element,
    pub largest: Reduced,
    pub power: InstId,
    pub sum: Reduced,
    /// What keeps a wholly masked row from being NaN, as in PyTorch's attention and `jax.nn.softmax(where=...)`. The
    /// weights are zero where it fails, which changes no row that has a score above -inf.
    pub guard: Option<Test>,
}

/// That a `pred` has a value.
pub struct Test {
    pub condition: Element,
    wanted: bool,
}

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
    /// Whether the number of keys may be known only at run time, so that each total masks its terms.
    pub allows_padding: bool,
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
    pub fn source(&self, element: Element) -> Element {
        self.before_conversions(element, is_usual_float)
    }

    /// Looks through rearrangements, and conversions of usual floats to a type that `may_pass`.
    fn before_conversions(&self, mut element: Element, may_pass: fn(ElementType) -> bool) -> Element {
        loop {
            element = self.before_views(element);
            let inst = &self.computation[element.id];
            let ty = |id| self.computation.array(id).ty;
            if !(inst.op == Op::Convert && may_pass(ty(element.id)) && is_usual_float(ty(inst.operands[0]))) {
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
        (matches!(op, BinaryOp::Add | BinaryOp::Maximum) && initial.to_f64() == identity(op)).then_some((op, dims))
    }

    /// If a term is `fill` for the keys past a `size`: what it is for the others, and that size. Otherwise, the term.
    pub fn without_padding(&self, term: &Element, fill: f64, key: &Expr) -> (Element, Option<InstId>) {
        let matched = || {
            let dimensions = &self.module.ranges.as_ref().filter(|_| self.allows_padding)?.dimensions;
            let [mask, real, padding] = self.operands_of(Op::Ternary(TernaryOp::Select), term)?;
            let Element { id, index } = self.before_views(mask);
            let mask = &self.computation[id];
            let Op::Compare { direction: Direction::Lt, .. } = mask.op else { return None };
            let [position, size] =
                [0, 1].map(|at| self.before_views(Element { id: mask.operands[at], index: index.clone() }));
            let (Op::Iota { dim }, Op::Size(keys)) = (&self.computation[position.id].op, &self.computation[size.id].op)
            else {
                return None;
            };
            // With no keys at all, the sums are 0, and not a softmax's NaN.
            let is_padding = position.index[*dim] == *key && keys.least(dimensions) > 0;
            (is_padding && self.is_splat(&padding, fill)).then_some((real, Some(size.id)))
        };
        matched().unwrap_or((term.clone(), None))
    }

    /// If an element is selected or else is `fill`: the test that selects it, and what is selected.
    fn selection(&self, element: &Element, fill: f64) -> Option<(Test, Element)> {
        let [condition, on_true, on_false] = self.operands_of(Op::Ternary(TernaryOp::Select), element)?;
        let mut wanted = self.is_splat(&on_false, fill);
        let selected = if wanted { on_true } else { self.is_splat(&on_true, fill).then_some(on_false)? };
        let mut condition = self.before_views(condition);
        while self.computation[condition.id].op == Op::Unary(UnaryOp::Not) {
            let negated = Element { id: self.computation[condition.id].operands[0], index: condition.index };
            (condition, wanted) = (self.before_views(negated), !wanted);
        }
        Some((Test { condition, wanted }, selected))
    }

    /// What is selected, if an element is `fill` where a `test` fails.
    fn selected_by(&self, test: &Test, element: &Element, fill: f64) -> Option<Element> {
        let (own, selected) = self.selection(element, fill)?;
        (own.wanted == test.wanted && self.are_same(&own.condition, &test.condition)).then_some(selected)
    }

    /// Whether a test is that the maximum of a row's `scores` is not -inf.
    fn tests_for_a_score(&self, Test { condition, wanted }: &Test, scores: &Element, largest: &Reduced) -> bool {
        // Rounding may turn a finite score into -inf.
        let exact = |element: &Element| self.before_conversions(element.clone(), |ty| ty == ElementType::F32);
        let terms = Element { id: self.computation[largest.result.id].operands[0], index: largest.term.clone() };
        let inst = &self.computation[condition.id];
        let operand = |at: usize| Element { id: inst.operands[at], index: condition.index.clone() };
        let expected = if *wanted { Direction::Ne } else { Direction::Eq };
        matches!(inst.op, Op::Compare { direction, .. } if direction == expected)
            && self.are_same(&exact(&operand(0)), &largest.result)
            && self.are_same(&exact(&terms), &exact(scores))
            && self.is_splat(&operand(1), f64::NEG_INFINITY)
    }

    fn is_splat(&self, element: &Element, value: f64) -> bool {
        splat_value(self.computation, element.id).is_some_and(|splat| splat.to_f64() == value)
    }

    /// The reduction that `total` is, if it combines a term that `is_term` accepts over all of the coordinate `key`.
    fn reduces(
        &self,
        op: BinaryOp,
        total: &Element,
        key: &Expr,
        is_term: impl Fn(&Element) -> bool,
    ) -> Option<Reduced> {
        let result = self.source(total.clone());
        let (combiner, &[dim]) = self.reduction(result.id)? else { return None };
        let (operand, mut index) = (self.computation[result.id].operands[0], result.index.clone());
        let spans_keys = self.computation.array(operand).dims[dim] == key.high() + 1 && !mentions(&index, key);
        index.insert(dim, key.clone());
        let whole = Element { id: operand, index: index.clone() };
        let terms = [(whole.clone(), None), self.without_padding(&whole, identity(op), key)];
        let (_, size) = terms.into_iter().find(|(term, _)| is_term(term))?;
        (combiner == op && spans_keys).then_some(Reduced { result, term: index, size })
    }

    pub fn are_same(&self, one: &Element, other: &Element) -> bool {
        let position = |element: &Element| linearize(&element.index, &self.computation.array(element.id).dims);
        one.id == other.id && position(one) == position(other)
    }

    fn have_same_source(&self, one: &Element, other: &Element) -> bool {
        self.are_same(&self.source(one.clone()), &self.source(other.clone()))
    }

    /// If `power` is `exp(scores - max(scores))` along `key`: the scores, with -inf for any padding, and their maximum.
    pub fn power(&self, power: &Element, key: &Expr) -> Option<(Element, Reduced)> {
        let [exponent] = self.operands_of(Op::Unary(UnaryOp::Exp), power)?;
        let [scores, largest] = self.operands_of(Op::Binary(BinaryOp::Subtract), &exponent)?;
        let largest = self.reduces(BinaryOp::Maximum, &largest, key, |term| self.have_same_source(term, &scores))?;
        let padded = Element { id: self.computation[largest.result.id].operands[0], index: largest.term.clone() };
        Some((if largest.size.is_some() { padded } else { scores }, largest))
    }

    /// If `weights` is a softmax along `key`, its steps.
    pub fn softmax(&self, weights: &Element, key: &Expr) -> Option<Steps> {
        let (weights, size) = self.without_padding(weights, 0.0, key);
        let (guard, quotient) = self.selection(&weights, 0.0).unzip();
        let [power, sum] = self.operands_of(Op::Binary(BinaryOp::Divide), &quotient.unwrap_or(weights))?;
        let (scores, largest) = self.power(&power, key)?;
        let mask = guard.as_ref().filter(|guard| !self.tests_for_a_score(guard, &scores, &largest));
        if let Some(mask) = mask {
            self.selected_by(mask, &self.without_padding(&scores, f64::NEG_INFINITY, key).0, f64::NEG_INFINITY)?;
        }
        let sum = self.reduces(BinaryOp::Add, &sum, key, |term| {
            let unmasked = mask.and_then(|mask| self.selected_by(mask, term, 0.0));
            self.have_same_source(unmasked.as_ref().unwrap_or(term), &power)
        })?;
        let power = self.source(power).id;
        ([largest.size, sum.size] == [size; 2]).then_some(Steps { scores, largest, power, sum, guard })
    }
}

fn identity(op: BinaryOp) -> f64 {
    if op == BinaryOp::Maximum { f64::NEG_INFINITY } else { 0.0 }
}

pub fn is_usual_float(ty: ElementType) -> bool {
    matches!(ty, ElementType::F32 | ElementType::F16 | ElementType::Bf16)
}
