//! Which convolutions get other layouts, and which layouts they get.

use super::{Layouts, reordered_shape, with_last};
use crate::array::ArrayShape;
use crate::hlo::indexing::{inverse, pick};
use crate::hlo::{Builder, Computation, ConvDims, ConvSpec, Dot, InstId, Op, OpClass};
use crate::lower::suits_winograd;
use crate::machine::Machine;
use rustc_hash::FxHashSet;

/// Fewer channels than this would leave a vector mostly empty, so it does better along the pixels. A guess.
const FEWEST_CHANNELS: i64 = 8;

/// The convolutions with their channels not last that are linked to another, or that would then take less arithmetic.
/// For any other, the transposes would cost what the layout gains.
pub fn worth_changing(computation: &Computation, machine: &Machine) -> FxHashSet<InstId> {
    let is_convolution = |id: InstId| matches!(computation[id].op, Op::Convolution(_));
    // Whether a convolution has its images, and its filter, in another layout.
    let differs = |id: InstId| {
        let Op::Convolution(spec) = &computation[id].op else { return [false; 2] };
        let last = spec.window.len() + 1;
        [[spec.input.feature, spec.output.feature] != [last; 2], spec.kernel.batch != last]
    };
    let mut chosen = FxHashSet::from_iter(computation.ids().filter(|&id| differs(id).contains(&true)));
    if chosen.is_empty() {
        return chosen;
    }
    let links = |id: InstId| {
        let op = &computation[id].op;
        is_convolution(id)
            || matches!(op.class(), OpClass::Elementwise | OpClass::View)
            || matches!(op, Op::Pad(_) | Op::Concatenate { .. } | Op::ReduceWindow { .. })
    };
    // Whether only such links lead to an instruction from a convolution, and from it to one.
    let (mut follows, mut precedes) = (vec![false; computation.insts.len()], vec![false; computation.insts.len()]);
    for (id, inst) in computation.iter().filter(|&(id, _)| links(id)) {
        follows[id.index()] = inst.operands.iter().any(|&it| is_convolution(it) || follows[it.index()]);
    }
    for (id, inst) in computation.iter().rev().filter(|&(id, _)| links(id)) {
        let leads_on = is_convolution(id) || precedes[id.index()];
        inst.operands.iter().for_each(|operand| precedes[operand.index()] |= leads_on);
    }
    chosen.retain(|&id| {
        let saves_arithmetic = || Dot::of(computation, id).is_some_and(|dot| suits_winograd(&dot.contraction, machine));
        differs(id)[0] && (follows[id.index()] || precedes[id.index()]) || saves_arithmetic()
    });
    chosen
}

impl Layouts {
    pub(super) fn convolve(
        &mut self,
        b: &mut Builder,
        spec: &ConvSpec,
        result: &ArrayShape,
        operands: &[InstId],
    ) -> InstId {
        let [input, filter] = [0, 1].map(|number| b.array(operands[number]).clone());
        let last_if = |holds: bool, dim: usize| with_last(result.rank(), holds.then_some(dim).as_slice());
        // A filter's gradient slides one image over another. Its "features" are the batch, and its result is a filter.
        let slides_image = spec.window.iter().map(|dim| dim.size).product::<i64>()
            > pick(&result.dims, &spec.output.spatial).iter().product::<i64>()
            && spec.window.iter().any(|dim| dim.size > FEWEST_CHANNELS);
        let has_outputs = result.dims[spec.output.feature] >= FEWEST_CHANNELS;
        let has_inputs = input.dims[spec.input.feature] >= FEWEST_CHANNELS && has_outputs && !slides_image;

        let input_order = match self.0.get(&operands[0]) {
            Some(known) if !has_inputs => known.order.clone(),
            _ => last_if(has_inputs, spec.input.feature),
        };
        // Vectors run along the output's channels, and failing that along the input's.
        let filter_order = match input_order[input.rank() - 1] == spec.input.feature {
            true if !has_outputs => with_last(filter.rank(), &[spec.kernel.feature]),
            _ => last_if(has_outputs, spec.kernel.batch),
        };
        let order = last_if(has_outputs, spec.output.feature);
        let spec = ConvSpec {
            input: reordered_dims(&spec.input, &input_order),
            kernel: reordered_dims(&spec.kernel, &filter_order),
            output: reordered_dims(&spec.output, &order),
            ..spec.clone()
        };
        let operands = [self.in_order(b, operands[0], &input_order), self.in_order(b, operands[1], &filter_order)];
        let value = b.push(Op::Convolution(Box::new(spec)), &operands, reordered_shape(result, &order));
        if slides_image { b.transpose(value, &inverse(&order)) } else { self.restore(b, value, order) }
    }
}

fn reordered_dims(dims: &ConvDims, order: &[usize]) -> ConvDims {
    let position = inverse(order);
    ConvDims { batch: position[dims.batch], feature: position[dims.feature], spatial: pick(&position, &dims.spatial) }
}
