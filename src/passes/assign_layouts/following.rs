//! Makes an operation follow the layout of its operands.

use super::{Layouts, Reordered, reordered_shape, with_last};
use crate::array::Shape;
use crate::hlo::indexing::{inverse, other_dims, pick};
use crate::hlo::{Builder, Inst, InstId, Op};
use std::ops::Range;

impl Layouts {
    /// `None` if no operand is at hand in another order, or if the operation needs the order that it has.
    pub(super) fn follow(&mut self, b: &mut Builder, inst: &Inst, operands: &[InstId]) -> Option<InstId> {
        if let Op::GetTupleElement(position) = inst.op {
            return (b[operands[0]].op == Op::Tuple).then(|| b[operands[0]].operands[position]);
        }
        let Reordered { order, .. } = operands.iter().find_map(|operand| self.0.get(operand))?.clone();
        let position = inverse(&order);
        let keeps_order = |dims: &[usize]| {
            let mut dims = dims.to_vec();
            dims.sort_unstable();
            pick(&position, &dims).is_sorted()
        };
        let (op, result_order) = match &inst.op {
            op if op.is_elementwise() => (op.clone(), order.clone()),
            Op::Slice(slice) => (Op::Slice(pick(slice, &order)), order.clone()),
            Op::Pad(padding) => (Op::Pad(pick(padding, &order)), order.clone()),
            Op::Reverse { dims } => (Op::Reverse { dims: pick(&position, dims) }, order.clone()),
            Op::Concatenate { dim } => (Op::Concatenate { dim: position[*dim] }, order.clone()),
            // The terms of a combiner that is not plain must keep their order.
            &Op::ReduceWindow { ref window, combiner } => {
                keeps_order(&Vec::from_iter((0..order.len()).filter(|&dim| window[dim].size > 1))).then_some(())?;
                (Op::ReduceWindow { window: pick(window, &order), combiner }, order.clone())
            }
            &Op::Reduce { ref dims, combiner } => {
                (b.module[combiner].plain_combiner().is_some() || keeps_order(dims)).then_some(())?;
                let (kept, mut dims) = (other_dims(order.len(), dims), pick(&position, dims));
                dims.sort_unstable();
                let among_kept = order.iter().filter_map(|dim| kept.iter().position(|other| other == dim));
                (Op::Reduce { dims, combiner }, among_kept.collect())
            }
            Op::Broadcast { .. } | Op::Transpose { .. } | Op::Reshape => return self.rearrange(b, inst, operands[0]),
            _ => return None,
        };
        let reorder = |&it: &InstId| if b.array(it).rank() > 0 { self.in_order(b, it, &order) } else { it };
        let operands = Vec::from_iter(operands.iter().map(reorder));
        let shape = inst.shape.map_arrays(&|array| Shape::from(reordered_shape(array, &result_order)));
        let value = b.push(op, &operands, shape);
        let results = if inst.shape.as_array().is_some() { vec![value] } else { b.elements(value) };
        let results = Vec::from_iter(results.into_iter().map(|result| self.restore(b, result, result_order.clone())));
        Some(b.results(&inst.shape, &results))
    }

    /// A view, with whatever becomes of the operand's minor dimension last.
    fn rearrange(&mut self, b: &mut Builder, inst: &Inst, operand: InstId) -> Option<InstId> {
        let (from, to) = (b.dims(operand), inst.shape.array());
        let minor = *self.0[&operand].order.iter().rfind(|&&dim| from[dim] > 1)?;
        let (value, order) = match &inst.op {
            Op::Transpose { permutation } => {
                let order = with_last(to.rank(), &[inverse(permutation)[minor]]);
                (self.in_order(b, operand, &pick(permutation, &order)), order)
            }
            Op::Broadcast { dims } => {
                let (order, source) = (with_last(to.rank(), &[dims[minor]]), &self.0[&operand]);
                let dims = pick(&inverse(&order), &pick(dims, &source.order));
                (b.push(Op::Broadcast { dims }, &[source.value], reordered_shape(to, &order)), order)
            }
            _ => {
                let [sources, results] = reshaped_group(&from, &to.dims, minor)?.map(Vec::from_iter);
                let order = with_last(to.rank(), &results);
                let source = self.in_order(b, operand, &with_last(from.len(), &sources));
                (b.reshape(source, &pick(&to.dims, &order)), order)
            }
        };
        Some(self.restore(b, value, order))
    }
}

/// The fewest dimensions up to `last` that a reshape makes into whole dimensions, and those. `None` if it merges `last`
/// with a later one.
fn reshaped_group(from: &[i64], to: &[i64], last: usize) -> Option<[Range<usize>; 2]> {
    let leading = |dims: &[i64], count: usize| dims[..count].iter().product::<i64>();
    let counts_in_to = |count: usize| (0..=to.len()).filter(move |&it| leading(to, it) == leading(from, count));
    let end = counts_in_to(last + 1).next()?;
    (0..=last).rev().find_map(|first| Some([first..last + 1, counts_in_to(first).next_back()?..end]))
}
