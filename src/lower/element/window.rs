//! Elements of the operations that slide a window.

use super::reduction::Reduction;
use super::{Combiner, Elements};
use crate::hlo::indexing::window_index;
use crate::hlo::{ComputationId, Inst, WindowDim};
use crate::index::{Expr, lanes_of};
use crate::kernel::{Builder, Value};
use crate::lower::extent::Extent;
use crate::lower::summation::LONGEST_CHAIN;

impl Elements<'_> {
    pub(super) fn reduce_window(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        window: &[WindowDim],
        callee: ComputationId,
        index: &[Expr],
    ) -> Vec<Value> {
        let (inputs, inits) = inst.operands.split_at(inst.operands.len() / 2);
        let (shape, combiner) = (self.fusion.computation.array(inputs[0]), Combiner::of(&self.fusion.module[callee]));
        let (extents, initial) = (sizes(window), self.terms(b, combiner, inits, &[]));
        let step = |e: &mut Self, b: &mut Builder, offsets: &[Expr], partial: &[Value]| {
            let read = window_index(window, &shape.dims, index, offsets);
            e.guarded(b, &read.guards, |e, b, inside| {
                if !inside {
                    return partial.to_vec();
                }
                let term = e.terms(b, combiner, inputs, &read.index);
                combiner.merge(b, partial, &term)
            })
        };
        // Where a custom combiner needs a term in the padding, it gets the initial value, as HLO says.
        let term =
            |e: &mut Self, b: &mut Builder, offsets: &[Expr]| {
                let read = window_index(window, &shape.dims, index, offsets);
                e.guarded(b, &read.guards, |e, b, inside| {
                    if inside { e.terms(b, combiner, inputs, &read.index) } else { initial.clone() }
                })
            };
        let reduction = Reduction {
            extents: &extents,
            needed: Extent::of_each(&extents, &[]),
            initial: initial.clone(),
            combiner,
            step: &step,
            term: &term,
        };
        let result = if may_share_window(combiner, &extents) {
            self.reduce_terms(b, &reduction, index)
        } else {
            self.in_each_lane(b, &reduction, lanes_of(index))
        };
        combiner.round(b, inst.shape.arrays().iter().map(|array| array.ty), &result)
    }
}

/// Neighbouring windows of an ordinary size share their loads, so only a vast one is spread over lanes or threads.
/// One that chooses never is: the choice of a `select-and-scatter` is not associative if it meets a NaN.
pub fn may_share_window(combiner: Combiner, extents: &[i64]) -> bool {
    (combiner.is_plain() || combiner.roundings() > 0) && extents.iter().product::<i64>() > LONGEST_CHAIN
}

fn sizes(window: &[WindowDim]) -> Vec<i64> {
    window.iter().map(|dim| dim.size).collect()
}
