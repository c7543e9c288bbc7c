//! Swaps the operands of a dot that is only ever transposed, where that keeps its last dimension last; and of one that
//! has an attention's weights on its right, since the passes for attention look for them on the left.
//!
//! JAX writes weight gradients and attention's second product these ways.

use super::rewrite::rewrite_computation;
use crate::array::ArrayShape;
use crate::hlo::indexing::pick;
use crate::hlo::{Builder, Computation, DotSpec, Inst, InstId, Module, Op, UnaryOp};
use rustc_hash::FxHashMap;

/// Smaller weights stay in the cache whichever way they are used.
const FEWEST_WEIGHT_BYTES: usize = 512 << 10;
/// How far back from the weights we look for a softmax's exponential.
const MOST_STEPS: u32 = 6;

pub fn orient_dots(module: &mut Module) {
    for id in module.post_order() {
        let (computation, users) = (&module[id], module[id].users());
        let weights: FxHashMap<InstId, usize> =
            computation.ids().filter_map(|dot| Some((dot, side_of_weights(computation, &users, dot)?))).collect();
        let mut ids = (0..).map(InstId);
        rewrite_computation(module, id, |b, inst, operands| {
            if weights.get(&ids.next()?) == Some(&1) {
                let dot = Inst { operands: operands.to_vec(), ..inst.clone() };
                return swapped(b, dot, &Vec::from_iter(0..inst.shape.array().rank()));
            }
            let Op::Transpose { permutation } = &inst.op else { return None };
            let dot = b[operands[0]].clone();
            let Op::Dot(spec) = &dot.op else { return None };
            let batch = spec.lhs_batch.len();
            let rows = batch..batch + spec.lhs_free(b.array(dot.operands[0]).rank()).len();
            let minor = permutation.iter().rfind(|&&dim| dot.shape.array().dims[dim] > 1)?;
            let is_free = users[inst.operands[0].index()].len() == 1 && !weights.contains_key(&inst.operands[0]);
            (is_free && rows.contains(minor)).then(|| swapped(b, dot, permutation))?
        });
    }
}

/// A dot's result, transposed by `permutation`, from a dot with the operands the other way round.
fn swapped(b: &mut Builder, dot: Inst, permutation: &[usize]) -> Option<InstId> {
    let Op::Dot(spec) = dot.op else { return None };
    let (batch, rank) = (spec.lhs_batch.len(), permutation.len());
    let rows = batch..batch + spec.lhs_free(b.array(dot.operands[0]).rank()).len();
    let swapped_order: Vec<usize> = (0..batch).chain(rows.end..rank).chain(rows).collect();
    let swapped = DotSpec {
        lhs_batch: spec.rhs_batch,
        rhs_batch: spec.lhs_batch,
        lhs_contracting: spec.rhs_contracting,
        rhs_contracting: spec.lhs_contracting,
        ..*spec
    };
    let shape = ArrayShape::new(dot.shape.array().ty, pick(&dot.shape.array().dims, &swapped_order));
    b.origin = dot.origin;
    let swapped = b.push(Op::Dot(Box::new(swapped)), &[dot.operands[1], dot.operands[0]], shape);
    let position = |dim: &usize| swapped_order.iter().position(|other| other == dim);
    Some(b.transpose(swapped, &permutation.iter().map(position).collect::<Option<Vec<_>>>()?))
}

/// Which operand of a dot is a large array of exponentials that no other dot needs, if either is.
fn side_of_weights(computation: &Computation, users: &[Vec<InstId>], dot: InstId) -> Option<usize> {
    let Inst { op: Op::Dot(_), operands, shape, .. } = &computation[dot] else { return None };
    operands.iter().position(|&operand| {
        let weights = computation.array(operand);
        let is_own = |&user: &InstId| user == dot || matches!(computation[user].op, Op::Reduce { .. });
        weights.byte_size() > FEWEST_WEIGHT_BYTES
            && weights.element_count() >= 2 * shape.array().element_count()
            && users[operand.index()].iter().all(is_own)
            && follows_exponential(computation, operand, MOST_STEPS)
    })
}

fn follows_exponential(computation: &Computation, id: InstId, steps: u32) -> bool {
    let Inst { op, operands, .. } = &computation[id];
    let keeps_elements = op.is_elementwise() || matches!(op, Op::Reshape | Op::Transpose { .. });
    *op == Op::Unary(UnaryOp::Exp)
        || (steps > 0 && keeps_elements && operands.iter().any(|&id| follows_exponential(computation, id, steps - 1)))
}
