//! A `reduce-window` in phases, one dimension at a time.
//!
//! It has no weights, so outputs differ only in where they start and how many elements they cover, which is one of two
//! numbers. A dense window of each size slides over the input, and every output takes its value from one of them.
//! A window that is far wider than its input, as in a global pool's gradient, is narrowed in the same way.

use super::phases::{Phase, Phases, stepped, table, window_from};
use crate::array::{ElementType, Shape};
use crate::hlo::formula::Formula;
use crate::hlo::{BinaryOp, Builder, ComputationId, InstId, Op, PadDim, PlainCombiner, WindowDim, splat_value};
use std::collections::BTreeSet;

/// With fewer taps than this for each that meets an element, skipping holes one by one is as quick.
const FEWEST_TAPS_PER_ELEMENT: f64 = 8.0;

/// `None` unless the windows lie mostly on holes or padding.
pub fn in_phases(
    b: &mut Builder,
    window: &[WindowDim],
    combiner: ComputationId,
    operands: &[InstId],
    result: &Shape,
) -> Option<InstId> {
    let (mut window, mut operands) = (window.to_vec(), operands.to_vec());
    if let Some((unpadded, dilated)) = without_zeros(b, &window, combiner, &operands) {
        (operands[0], window) = (unpadded, dilated);
    }
    let dims = &result.arrays()[0].dims;
    let inputs = b.dims(operands[0]);
    let sparsity: f64 = (0..dims.len()).map(|dim| sparsity(window[dim], inputs[dim], dims[dim])).product();
    (sparsity >= FEWEST_TAPS_PER_ELEMENT).then(|| {
        let values = build(b, window, combiner, &operands, dims);
        b.results(result, &values)
    })
}

/// How many times fewer terms the dense windows have along one dimension.
fn sparsity(window: WindowDim, inputs: i64, outputs: i64) -> f64 {
    let (places, taps) = match Narrowed::of(window, inputs, outputs) {
        Some(narrowed) => (narrowed.places, inputs),
        None => {
            let phases = Phases::of(window, outputs);
            (phases.steps * phases.stride, (window.size + phases.tap_spacing - 1) / phases.tap_spacing)
        }
    };
    let fewer_taps = window.size as f64 / taps as f64;
    (fewer_taps * outputs as f64 / places as f64).clamp(1.0, fewer_taps)
}

/// A dense window that is wider than its input covers the same elements as one that is just as wide, at some start.
struct Narrowed {
    first: i64,
    places: i64,
}

impl Narrowed {
    fn of(window: WindowDim, inputs: i64, outputs: i64) -> Option<Self> {
        let start = |output: i64| {
            let start = output * window.stride - window.pad_low;
            (start.max(0) + (start + window.size - inputs).min(0)).clamp(-inputs, inputs)
        };
        let is_wider = window.base_dilation == 1 && window.window_dilation == 1 && (1..window.size).contains(&inputs);
        is_wider.then(|| Self { first: start(0), places: start(outputs - 1) - start(0) + 1 })
    }

    /// The place of each output, unclamped.
    fn positions(&self, b: &mut Builder, window: WindowDim, inputs: i64, outputs: i64) -> InstId {
        let [before, excess, first] =
            [window.pad_low, window.size - inputs, self.first].map(|value| b.int(ElementType::S64, value));
        let output = b.iota(ElementType::S64, &[outputs], 0);
        let formula = Formula::new(b);
        let start = formula.term(output) * window.stride as u64 - formula.term(before);
        (start.max(0) + (start + formula.term(excess)).min(0) - formula.term(first)).id
    }
}

/// The input and window of a sum over an array with zeros put between its elements, as JAX writes an average pool's
/// gradient. Exact, as a sum that starts from +0 is never -0.
fn without_zeros(
    b: &Builder,
    window: &[WindowDim],
    combiner: ComputationId,
    operands: &[InstId],
) -> Option<(InstId, Vec<WindowDim>)> {
    let &[padded, init] = operands else { return None };
    let Op::Pad(padding) = &b[padded].op else { return None };
    let is_zero = |id: InstId| splat_value(b, id).is_some_and(|value| value.to_f64().to_bits() == 0);
    let is_sum = PlainCombiner::of(&b.module[combiner])?.0 == BinaryOp::Add;
    let dilated = |(dim, pad): (&WindowDim, &PadDim)| {
        // Padding must not bring back what was cropped.
        let is_kept = (pad.low >= 0 || dim.pad_low <= 0) && (pad.high >= 0 || dim.pad_high <= 0);
        let (pad_low, pad_high) = (dim.pad_low + pad.low, dim.pad_high + pad.high);
        let dilated = WindowDim { pad_low, pad_high, base_dilation: pad.interior + 1, ..*dim };
        (is_kept && dim.base_dilation == 1).then_some(dilated)
    };
    let window = window.iter().zip(padding).map(dilated).collect::<Option<_>>()?;
    (is_sum && is_zero(init) && is_zero(b[padded].operands[1])).then_some((b[padded].operands[0], window))
}

/// One result, of sizes `dims`, for each input.
fn build(
    b: &mut Builder,
    mut window: Vec<WindowDim>,
    combiner: ComputationId,
    operands: &[InstId],
    dims: &[i64],
) -> Vec<InstId> {
    let input_dims = b.dims(operands[0]);
    let Some(dim) = (0..dims.len()).find(|&dim| sparsity(window[dim], input_dims[dim], dims[dim]) > 1.0) else {
        let dense = b.apply(Op::ReduceWindow { window, combiner }, operands);
        return b.elements(dense);
    };
    let (inputs, inits) = (input_dims[dim], &operands[operands.len() / 2..]);
    let resized = |places: i64| [&dims[..dim], &[places], &dims[dim + 1..]].concat();
    if let Some(narrowed) = Narrowed::of(window[dim], inputs, dims[dim]) {
        let positions = narrowed.positions(b, window[dim], inputs, dims[dim]);
        window[dim] = window_from(narrowed.first, inputs, narrowed.places, WindowDim::of_size(inputs));
        let results = build(b, window, combiner, operands, &resized(narrowed.places));
        return results.into_iter().map(|result| b.take(result, dim, positions)).collect();
    }

    let phases = Phases::of(window[dim], dims[dim]);
    let all: Vec<Phase> = (0..phases.count).map(|number| phases.phase(number)).collect();
    let starts = || all.iter().filter(|phase| phase.taps > 0).map(|phase| phase.start);
    let first = starts().min().unwrap_or(0);
    let places = starts().max().unwrap_or(0) - first + (phases.steps - 1) * phases.stride + 1;
    let sizes: BTreeSet<i64> = all.iter().map(|phase| phase.taps).collect();

    let part_dims = resized(places);
    let of_size = |&size: &i64| {
        if size == 0 {
            return inits.iter().map(|&init| b.broadcast(init, &part_dims, &[])).collect();
        }
        let mut window = window.clone();
        let dense = WindowDim { window_dilation: phases.input_spacing, ..WindowDim::of_size(size) };
        window[dim] = window_from(first, inputs, places, dense);
        build(b, window, combiner, operands, &part_dims)
    };
    let parts: Vec<Vec<InstId>> = sizes.iter().map(of_size).collect();

    let position = |phase: &Phase| {
        sizes.range(..phase.taps).count() as i64 * places + if phase.taps > 0 { phase.start - first } else { 0 }
    };
    let positions = table(b, all.iter().map(position), &[phases.steps, phases.count], 1);
    let positions = stepped(b, positions, 0, phases.stride);
    let positions = b.reshape(positions, &[phases.steps * phases.count]);
    let positions = b.slice_in_dim(positions, 0, 0, dims[dim]);
    let result = |number: usize| {
        let joined = b.concatenate(&Vec::from_iter(parts.iter().map(|part| part[number])), dim);
        b.take(joined, dim, positions)
    };
    (0..inits.len()).map(result).collect()
}
