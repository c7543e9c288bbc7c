//! Elements of the operations that slide a window.

use super::reduction::Reduction;
use super::{Combiner, Elements, call, round_results, zero};
use crate::array::ElementType;
use crate::hlo::indexing::{GuardedIndex, window_index};
use crate::hlo::{ComputationId, Inst, WindowDim};
use crate::index::{Expr, lanes_of, linearize};
use crate::kernel::{Builder, Predicate, Value};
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
        let (extents, initial) = (sizes(window), self.terms(b, inits, &[]));
        let step = |e: &mut Self, b: &mut Builder, offsets: &[Expr], partial: &[Value]| {
            let read = window_index(window, &shape.dims, index, offsets);
            e.guarded(b, &read.guards, |e, b, inside| {
                if !inside {
                    return partial.to_vec();
                }
                let term = e.terms(b, inputs, &read.index);
                combiner.merge(b, partial, &term)
            })
        };
        // Where a custom combiner needs a term in the padding, it gets the initial value, as HLO says.
        let term = |e: &mut Self, b: &mut Builder, offsets: &[Expr]| {
            let read = window_index(window, &shape.dims, index, offsets);
            e.guarded(
                b,
                &read.guards,
                |e, b, inside| if inside { e.terms(b, inputs, &read.index) } else { initial.clone() },
            )
        };
        let reduction = Reduction { extents: &extents, initial: initial.clone(), combiner, step: &step, term: &term };
        // Neighbouring windows of an ordinary size share their loads, so only a vast one is spread over lanes or threads.
        let result = match extents.iter().product::<i64>() {
            ..=LONGEST_CHAIN => self.in_each_lane(b, &reduction, lanes_of(index)),
            _ => self.run(b, &reduction, index),
        };
        round_results(b, inst.shape.arrays().iter().map(|array| array.ty), &result)
    }

    /// Each element asks the windows that cover it, in order, whether they select it. So no two threads write one place.
    pub(super) fn select_and_scatter(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        window: &[WindowDim],
        [select, scatter]: [ComputationId; 2],
        index: &[Expr],
    ) -> Vec<Value> {
        let (source, scatter) = (inst.operands[1], &self.fusion.module[scatter]);
        let source_dims = &self.fusion.computation.array(source).dims;
        let spans = window.iter().map(|dim| (dim.size - 1) * dim.window_dilation + 1);
        let covering: Vec<i64> = spans.zip(window).map(|(span, dim)| (span - 1) / dim.stride + 1).collect();
        let init = self.value(b, inst.operands[2], &[]);
        let init = b.splat(init, lanes_of(index));
        self.fold_in_order(b, &covering, &[init], &|e, b, candidate, sum| {
            // The window, and this element's offsets within it.
            let (mut cover, mut offsets) = (GuardedIndex::default(), Vec::new());
            for (dim, window) in window.iter().enumerate() {
                let (position, back) =
                    (&index[dim] * window.base_dilation + window.pad_low, &candidate[dim] * -1 + (covering[dim] - 1));
                let number = cover.spaced_coordinate(position.floor_div(window.stride) - &back, 1, source_dims[dim]);
                cover.index.push(number);
                offsets.push(cover.spaced_coordinate(
                    position.modulo(window.stride) + back * window.stride,
                    window.window_dilation,
                    window.size,
                ));
            }
            e.guarded(b, &cover.guards, |e, b, is_covered| {
                if !is_covered {
                    return sum.to_vec();
                }
                let selected = e.selected_offset(b, inst, window, select, &cover.index);
                let own = b.index_value(&linearize(&offsets, &sizes(window)));
                let own = b.cast(crate::kernel::Cast::Signed, own, b.prim(selected));
                let is_selected = b.compare(Predicate::Eq, selected, own);
                let scattered = e.value(b, source, &cover.index);
                let added = call(b, scatter, &[sum[0], scattered])[0];
                vec![b.select(is_selected, added, sum[0])]
            })
        })
    }

    /// The row-major offset of the element that the window at `index` selects.
    fn selected_offset(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        window: &[WindowDim],
        select: ComputationId,
        index: &[Expr],
    ) -> Value {
        let (operand, select) = (inst.operands[0], &self.fusion.module[select]);
        let (shape, sizes) = (self.fusion.computation.array(operand), sizes(window));
        let none = zero(b, ElementType::S32);
        let initial = [zero(b, shape.ty), b.not(none)].map(|value| b.splat(value, lanes_of(index)));
        let last = self.fold_in_order(b, &sizes, &initial, &|e, b, offsets, best| {
            let read = window_index(window, &shape.dims, index, offsets);
            e.guarded(b, &read.guards, |e, b, inside| {
                if !inside {
                    return best.to_vec();
                }
                let (value, offset) =
                    (e.value(b, operand, &read.index), b.narrow_index_value(&linearize(offsets, &sizes)));
                let (prefers_best, has_best) =
                    (call(b, select, &[best[0], value])[0], b.compare(Predicate::Ne, best[1], -1));
                let keeps = b.and(prefers_best, has_best);
                vec![b.select(keeps, best[0], value), b.select(keeps, best[1], offset)]
            })
        });
        last[1]
    }
}

fn sizes(window: &[WindowDim]) -> Vec<i64> {
    window.iter().map(|dim| dim.size).collect()
}
