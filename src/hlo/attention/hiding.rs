//! The condition under which a softmax's masks hide a score, for a kernel to test at run time.
//!
//! It reads only what is not made from products, so the test costs little beside the work that it saves. Unlike a
//! [`Band`](super::Band), it sees masks that depend on inputs, such as the position up to which a cache is filled.

use super::matcher::is_usual_float;
use super::sweep::{NodeId, Source, Sweep};
use crate::array::ElementType;
use crate::hlo::{BinaryOp, Op, TernaryOp, splat_value};

/// No hidden score is greater. A mask that selects sets -10,000 or less.
pub const HIDDEN_SCORE: f64 = -4096.0;
/// A score to which a mask is added is taken to be finite, and smaller than this. No f16 mask could outweigh that.
const GREATEST_SCORE: f64 = (1 << 24) as f64;
const GREATEST_F16_SCORE: f64 = (1 << 15) as f64;
/// How far back from the scores we look for masks.
const MOST_STEPS: u32 = 10;

#[derive(Debug, PartialEq)]
pub enum Condition {
    Always,
    /// A `pred` has this value.
    Is(NodeId, bool),
    /// A float is at most this.
    AtMost(NodeId, f64),
    AtLeast(NodeId, f64),
    Both(Box<[Condition; 2]>),
    Either(Box<[Condition; 2]>),
}

/// `None` stands for a condition that never holds, here and in [`either`].
fn both(one: Option<Condition>, other: Option<Condition>) -> Option<Condition> {
    Some(match [one?, other?] {
        [Condition::Always, only] | [only, Condition::Always] => only,
        pair => Condition::Both(Box::new(pair)),
    })
}

fn either(one: Option<Condition>, other: Option<Condition>) -> Option<Condition> {
    match (one, other) {
        (Some(one), Some(other)) => Some(Condition::Either(Box::new([one, other]))),
        (one, other) => one.or(other),
    }
}

impl Sweep<'_> {
    /// Where the masks make a score at most [`HIDDEN_SCORE`]. `None` if it has no mask.
    pub fn hiding(&self) -> Option<Condition> {
        self.at_most(self.softmax.as_ref()?.sum.term, HIDDEN_SCORE, MOST_STEPS)
    }

    fn at_most(&self, node: NodeId, bound: f64, steps: u32) -> Option<Condition> {
        let constant = |node: NodeId| splat_value(self.computation, self.nodes[node].id).map(|value| value.to_f64());
        let is_of_products = |node: NodeId| self.nodes[node].is_of_products;
        is_usual_float(self.computation.array(self.nodes[node].id).ty).then_some(())?;
        if let Some(value) = constant(node) {
            return (value <= bound).then_some(Condition::Always);
        }
        if !is_of_products(node) {
            return Some(Condition::AtMost(node, bound));
        }
        let (Source::Elementwise(operands), 1..) = (&self.nodes[node].source, steps) else { return None };
        let at_most = |node, bound| self.at_most(node, bound, steps - 1);
        let is_f16 = self.computation.array(self.nodes[node].id).ty == ElementType::F16;
        let hiding_bias = bound - if is_f16 { GREATEST_F16_SCORE } else { GREATEST_SCORE };
        match (self.op(node), &operands[..]) {
            (Op::Convert, &[operand]) => at_most(operand, bound),
            (Op::Ternary(TernaryOp::Select), &[mask, x, y]) if !is_of_products(mask) => {
                let arm = |arm, holds| both(Some(Condition::Is(mask, holds)), at_most(arm, bound));
                either(arm(x, true), arm(y, false))
            }
            (Op::Binary(BinaryOp::Maximum), &[x, y]) => both(at_most(x, bound), at_most(y, bound)),
            (Op::Binary(BinaryOp::Add), &[score, bias] | &[bias, score]) if !is_of_products(bias) => {
                let stays_hidden = both(at_most(score, 2.0 * bound), at_most(bias, -bound));
                either(at_most(bias, hiding_bias), stays_hidden)
            }
            (Op::Binary(BinaryOp::Subtract), &[_, penalty])
                if !is_of_products(penalty) && constant(penalty).is_none() =>
            {
                Some(Condition::AtLeast(penalty, -hiding_bias))
            }
            (Op::Binary(BinaryOp::Multiply), &[score, scale] | &[scale, score]) if !is_of_products(scale) => {
                at_most(score, bound / constant(scale).filter(|&scale| scale > 0.0)?)
            }
            (Op::Binary(BinaryOp::Divide), &[score, scale]) => {
                at_most(score, bound * constant(scale).filter(|&scale| scale > 0.0)?)
            }
            _ => None,
        }
    }
}
