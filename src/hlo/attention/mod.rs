//! Recognises attention: a dot whose left operand, the weights, is made from the result of another dot.
//!
//! ```text
//! scores  = queries · keys        the first dot         [batch, row, key]
//! weights = work on the scores    masks, a softmax ...  [batch, row, key]
//! result  = weights · values      the last dot          [batch, row, column]
//! ```
//!
//! The work may be anything, so an attention's gradients are attention too. Where it is exactly a softmax of one
//! dot's elements, [`Softmax`] says more, and the keys can be taken in a single pass.
//!
//! A [`Sweep`] is the part of an attention, or of its gradient, that one kernel computes with the scores in registers.

mod band;
mod hiding;
mod interval;
mod masks;
mod matcher;
mod softmax;
mod sweep;
mod trace;

pub use band::Band;
pub use hiding::{Condition, HIDDEN_SCORE};
pub use masks::ClearKeys;
pub use sweep::{Axis, FirstDot, LastDot, NodeId, Source, Statistics, Sweep, Total, keeps_elements};

use super::{BinaryOp, Computation, Dot, InstId, Module, Op};
use softmax::Softmax;
use std::collections::BTreeSet;

/// Bounds the search from a dot that may be no attention at all, which would otherwise make the time quadratic.
const MOST_INSTRUCTIONS: usize = 1000;

pub struct Attention<'a> {
    computation: &'a Computation,
    /// Its M counts the rows, its K the keys, and its N the columns of the values.
    pub last: Dot<'a>,
    /// From the first dots to the last.
    pub extent: Extent,
    pub softmax: Option<Softmax>,
}

/// The instructions of an attention.
pub struct Extent {
    /// The last dot, and then any work on its result that still belongs to the attention.
    pub tail: Vec<InstId>,
    /// What the end of the tail is made from, back to other dots: the values that are as large as the weights, and
    /// those, such as a row's maximum, that are made from one that is.
    pub members: BTreeSet<InstId>,
}

impl<'a> Attention<'a> {
    pub fn ending_at(module: &Module, computation: &'a Computation, id: InstId) -> Option<Self> {
        let last = Dot::of(computation, id).filter(|last| !last.contraction.is_convolution())?;
        let softmax = Softmax::of(module, computation, &last);
        let extent = Extent::of(computation, vec![id], if softmax.is_some() { usize::MAX } else { MOST_INSTRUCTIONS })?;
        let has_first_dot =
            extent.members.iter().any(|&other| other != id && matches!(computation[other].op, Op::Dot(_)));
        has_first_dot.then_some(Self { computation, last, extent, softmax })
    }

    /// The extent that goes on to where the result's rows are scaled, as they are if a softmax's division is left
    /// until after the last dot.
    pub fn extent_to_scaling(&self, users: &[Vec<InstId>]) -> Option<Extent> {
        let mut tail = vec![self.last.id];
        loop {
            let &[user] = &users[tail[tail.len() - 1].index()][..] else { return None };
            tail.push(user);
            match self.computation[user].op {
                Op::Binary(BinaryOp::Divide | BinaryOp::Multiply) => {
                    return Extent::of(self.computation, tail, MOST_INSTRUCTIONS);
                }
                Op::Convert | Op::Transpose { .. } => {}
                _ => return None,
            }
        }
    }
}

impl Extent {
    /// `None` if there are more than `limit` instructions to look through.
    fn of(computation: &Computation, tail: Vec<InstId>, limit: usize) -> Option<Self> {
        let (last, end) = (tail[0], tail[tail.len() - 1]);
        // The search goes back through the last dot's weights, and stops at any other dot.
        let sources = |id: InstId| {
            let operands = match computation[id].op {
                Op::Dot(_) => &computation[id].operands[..usize::from(id == last)],
                _ => &computation[id].operands[..],
            };
            operands.iter().copied().filter(|&operand| computation[operand].shape.as_array().is_some())
        };
        let (mut pending, mut earlier) = (vec![end], BTreeSet::new());
        while let Some(id) = pending.pop() {
            if earlier.insert(id) {
                pending.extend(sources(id));
            }
            if earlier.len() > limit {
                return None;
            }
        }
        let weights = computation.array(computation[last].operands[0]).element_count();
        let mut members = BTreeSet::new();
        for id in earlier {
            if computation.array(id).element_count() >= weights || sources(id).any(|source| members.contains(&source)) {
                members.insert(id);
            }
        }
        Some(Self { tail, members })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::parse_text;

    /// Attention whose scores get a bias that takes `steps` instructions to make, and then become `weights`.
    fn recognise(steps: usize, weights: &str) -> Option<bool> {
        let chain = String::from_iter((0..steps).map(|step| format!("b{} = negate(b{step})\n", step + 1)));
        let module = parse_text(&format!(
            "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
             max {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }}
             ENTRY main {{
               q = f32[32,8] parameter(0)  k = f32[64,8] parameter(1)  v = f32[64,8] parameter(2)  b0 = f32[63] parameter(3)
               qk = f32[32,64] dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
               least = f32[] constant(-inf)  zero = f32[] constant(0)
               {chain}  padded = f32[64] pad(b{steps}, zero), padding=0_1
               bias = f32[32,64] broadcast(padded), dimensions={{1}}  scores = add(qk, bias)
               top = f32[32] reduce(scores, least), dimensions={{1}}, to_apply=max
               tops = f32[32,64] broadcast(top), dimensions={{0}}  shifted = subtract(scores, tops)  e = exponential(shifted)
               sum = f32[32] reduce(e, zero), dimensions={{1}}, to_apply=add
               sums = f32[32,64] broadcast(sum), dimensions={{0}}
               weights = {weights}
               ROOT y = f32[32,8] dot(weights, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
             }}"
        ))
        .unwrap();
        Attention::ending_at(&module, module.entry(), module.entry().root).map(|attention| attention.softmax.is_some())
    }

    #[test]
    fn attention_needs_a_first_dot_but_no_softmax() {
        assert_eq!(recognise(2, "divide(e, sums)"), Some(true));
        assert_eq!(recognise(2, "logistic(scores)"), Some(false));
        assert_eq!(recognise(2, "logistic(bias)"), None);
    }

    #[test]
    fn a_softmax_is_found_however_long_its_bias_takes_to_make() {
        assert_eq!(recognise(2 * MOST_INSTRUCTIONS, "divide(e, sums)"), Some(true));
    }
}
