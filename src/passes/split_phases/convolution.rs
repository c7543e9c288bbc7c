//! A convolution in phases, one dimension at a time.
//!
//! Phases that read the same input become output features of one dense convolution. Where few do, as in resampling by
//! a ratio such as 160/147, each phase gathers its own input and becomes a group of one convolution.

use super::phases::{Phase, Phases, Run, stepped, table, window_from};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::indexing::pick;
use crate::hlo::{BinaryOp, Builder, ConvSpec, Direction, InstId, Op, PadDim, SliceDim, WindowDim};

/// Each run of phases is a kernel to compile. This allows three runs in each of three dimensions.
const MOST_CONVOLUTIONS: usize = 27;

pub fn in_phases(b: &mut Builder, spec: &ConvSpec, input: InstId, kernel: InstId, result: &ArrayShape) -> InstId {
    Convolution { spec: spec.clone(), input, kernel, result: result.clone() }.build(b, MOST_CONVOLUTIONS)
}

#[derive(Clone)]
struct Convolution {
    spec: ConvSpec,
    input: InstId,
    kernel: InstId,
    result: ArrayShape,
}

impl Convolution {
    /// As at most `budget` convolutions, none of which has a dilated input.
    fn build(mut self, b: &mut Builder, budget: usize) -> InstId {
        let Some(axis) = self.spec.window.iter().position(|dim| dim.base_dilation > 1) else {
            return b.push(Op::Convolution(Box::new(self.spec)), &[self.input, self.kernel], self.result);
        };
        if self.spec.window[axis].reversed {
            self.kernel = b.apply(Op::Reverse { dims: vec![self.spec.kernel.spatial[axis]] }, &[self.kernel]);
        }
        let dim = self.spec.output.spatial[axis];
        let outputs = self.result.dims[dim];
        let phases = Phases::of(self.spec.window[axis], outputs);
        self.result.dims[dim] = phases.steps;

        // Each of these has a dimension of phases after that of steps.
        let runs: Vec<Run> = phases.runs().take(2 * budget + 2).collect();
        let with_taps = runs.iter().filter(|run| run.last.taps > 0).count();
        let by_phase = if with_taps <= budget && runs.len() <= 2 * budget + 1 {
            let part = |run| self.as_features(b, axis, &phases, run, budget / with_taps.max(1));
            let parts: Vec<InstId> = runs.into_iter().map(part).collect();
            b.concatenate(&parts, dim + 1)
        } else {
            self.as_groups(b, axis, &phases, budget)
        };
        let interleaved = merge_dims(b, by_phase, dim);
        b.slice_in_dim(interleaved, dim, 0, outputs)
    }

    fn zeros(&self, b: &mut Builder, axis: usize, phases: i64) -> InstId {
        let mut shape = self.result.clone();
        shape.dims.insert(self.spec.output.spatial[axis] + 1, phases);
        b.full(&shape, 0.0)
    }

    /// Repeats the groups for each phase along the dimension `phases` of `inputs`, which the convolution then reads.
    fn take_groups(&mut self, b: &mut Builder, inputs: InstId, phases: usize) {
        let (grouped, groups) = match self.spec.batch_groups {
            1 => (self.spec.input.feature, &mut self.spec.feature_groups),
            _ => (self.spec.input.batch, &mut self.spec.batch_groups),
        };
        *groups *= b.dims(inputs)[phases];
        self.input = into_features(b, inputs, phases, grouped, 1);
    }

    /// The phases of a run have equally many taps, so no zero is added to the kernel, to meet an infinity in the input.
    fn as_features(&self, b: &mut Builder, axis: usize, phases: &Phases, run: Run, budget: usize) -> InstId {
        let Phase { taps, start, .. } = run.last;
        if taps == 0 {
            return self.zeros(b, axis, run.length);
        }
        let ConvSpec { input, kernel, output, .. } = &self.spec;
        let (mut groups, mut dense) = (self.spec.feature_groups * self.spec.batch_groups, self.clone());
        // A depthwise convolution is quickest if it stays one, so its phases become further groups.
        if groups > 1 && groups == self.result.dims[output.feature] {
            let dims = [vec![run.length], b.dims(self.input)].concat();
            let repeated = b.broadcast(self.input, &dims, &Vec::from_iter(1..dims.len()));
            dense.take_groups(b, repeated, 0);
            groups = 1;
        }
        let weights = taps_of_run(b, self.kernel, kernel.spatial[axis], phases.tap_spacing, run);
        dense.kernel = into_features(b, weights, kernel.spatial[axis] + 1, kernel.batch, groups);
        let window =
            WindowDim { stride: phases.stride, window_dilation: phases.input_spacing, ..WindowDim::of_size(taps) };
        dense.spec.window[axis] = window_from(start, b.dims(self.input)[input.spatial[axis]], phases.steps, window);
        dense.result.dims[output.feature] *= run.length;
        let features = dense.build(b, budget);
        out_of_features(b, features, output.feature, groups, run.length, output.spatial[axis] + 1)
    }

    /// Where a phase has a tap fewer than others, both its input and its kernel get a zero.
    fn as_groups(&self, b: &mut Builder, axis: usize, phases: &Phases, budget: usize) -> InstId {
        let all: Vec<Phase> = (0..phases.count).map(|number| phases.phase(number)).collect();
        let kept: Vec<Phase> = all.iter().copied().filter(|phase| phase.taps > 0).collect();
        let Some(taps) = kept.iter().map(|phase| phase.taps).max() else { return self.zeros(b, axis, phases.count) };
        let ConvSpec { input, kernel, output, .. } = &self.spec;
        let (count, mut dense) = (kept.len() as i64, self.clone());

        let dims = [count, phases.steps, taps];
        let starts = table(b, kept.iter().map(|phase| phase.start), &dims, 0);
        let starts = stepped(b, starts, 1, phases.stride);
        let positions = stepped(b, starts, 2, phases.input_spacing);
        let (tap, own_taps) =
            (b.iota(ElementType::S64, &dims, 2), table(b, kept.iter().map(|phase| phase.taps), &dims, 0));
        let (is_own, outside) = (b.compare(Direction::Lt, tap, own_taps), b.int(ElementType::S64, -1));
        let positions = b.select(is_own, positions, outside);
        let windows = take_or_zero(b, self.input, input.spatial[axis], positions);
        let windows = merge_dims(b, windows, input.spatial[axis] + 1);
        dense.take_groups(b, windows, input.spatial[axis]);

        let first_taps = table(b, kept.iter().map(|phase| phase.first_tap), &[count, taps], 0);
        let positions = stepped(b, first_taps, 1, phases.tap_spacing);
        let weights = take_or_zero(b, self.kernel, kernel.spatial[axis], positions);
        dense.kernel = into_features(b, weights, kernel.spatial[axis], kernel.batch, 1);

        dense.spec.window[axis] = WindowDim { stride: taps, ..WindowDim::of_size(taps) };
        dense.result.dims[output.feature] *= count;
        let features = dense.build(b, budget);
        let by_phase = out_of_features(b, features, output.feature, 1, count, output.spatial[axis] + 1);
        if count == phases.count {
            return by_phase;
        }
        let mut numbers = 0..;
        let places = all.iter().map(|phase| if phase.taps > 0 { numbers.next() } else { None }.unwrap_or(-1));
        let places = table(b, places, &[phases.count], 0);
        take_or_zero(b, by_phase, output.spatial[axis] + 1, places)
    }
}

/// The kernel with a phase's taps along `dim`, and the run's phases along a new dimension after it.
fn taps_of_run(b: &mut Builder, kernel: InstId, dim: usize, spacing: i64, run: Run) -> InstId {
    let Phase { taps, first_tap, .. } = run.last;
    let mut dims = b.dims(kernel);
    let size = dims[dim];
    // The taps are laid out in rows of `spacing`. A lone row need not be filled, nor a lone column cut from them.
    let used = (run.length - 1) * run.tap_step + 1;
    let (rows, width) = match run.length {
        1 => (b.strided_slice_in_dim(kernel, dim, SliceDim { start: first_tap, limit: size, stride: spacing }), 1),
        _ if taps == 1 => (b.slice_in_dim(kernel, dim, first_tap, first_tap + used), used),
        _ => {
            let padding = PadDim { low: -first_tap, high: first_tap + taps * spacing - size, interior: 0 };
            let zero = b.float(b.ty(kernel), 0.0);
            (b.pad_in_dim(kernel, zero, dim, padding), spacing)
        }
    };
    dims.splice(dim..=dim, [taps, width]);
    let rows = b.reshape(rows, &dims);
    let backwards =
        b.strided_slice_in_dim(rows, dim + 1, SliceDim { start: 0, limit: used, stride: run.tap_step.max(1) });
    b.apply(Op::Reverse { dims: vec![dim + 1] }, &[backwards])
}

/// As [`Builder::take`], with zeros for positions out of bounds.
fn take_or_zero(b: &mut Builder, array: InstId, dim: usize, positions: InstId) -> InstId {
    let (zero, one) = (b.float(b.ty(array), 0.0), b.int(ElementType::S64, 1));
    let padded = b.pad_in_dim(array, zero, dim, PadDim { low: 1, high: 1, interior: 0 });
    let positions = b.binary(BinaryOp::Add, positions, one);
    b.take(padded, dim, positions)
}

/// Removes the dimension of `phases`, so that each group along `features` has its features once for each phase.
/// `features` is a dimension of the result.
fn into_features(b: &mut Builder, array: InstId, phases: usize, features: usize, groups: i64) -> InstId {
    let adjacent = move_dim(b, array, phases, features);
    let mut dims = b.dims(adjacent);
    dims.splice(features + 1..=features + 1, [groups, dims[features + 1] / groups]);
    let by_group = b.reshape(adjacent, &dims);
    let groups_first = move_dim(b, by_group, features, features + 1);
    let merged = merge_dims(b, groups_first, features);
    merge_dims(b, merged, features)
}

/// The inverse of [`into_features`], for `count` phases.
fn out_of_features(b: &mut Builder, array: InstId, features: usize, groups: i64, count: i64, phases: usize) -> InstId {
    let mut dims = b.dims(array);
    dims.splice(features..=features, [groups, count, dims[features] / (groups * count)]);
    let by_group = b.reshape(array, &dims);
    let phases_first = move_dim(b, by_group, features + 1, features);
    let adjacent = merge_dims(b, phases_first, features + 1);
    move_dim(b, adjacent, features, phases)
}

fn move_dim(b: &mut Builder, array: InstId, from: usize, to: usize) -> InstId {
    let dims = b.dims(array);
    let mut permutation: Vec<usize> = (0..dims.len()).filter(|&dim| dim != from).collect();
    permutation.insert(to, from);
    // A reshape needs no kernel.
    if permutation.iter().filter(|&&dim| dims[dim] > 1).is_sorted() {
        return b.reshape(array, &pick(&dims, &permutation));
    }
    b.transpose(array, &permutation)
}

/// Makes one dimension of `dim` and the next.
fn merge_dims(b: &mut Builder, array: InstId, dim: usize) -> InstId {
    let mut dims = b.dims(array);
    dims[dim] *= dims.remove(dim + 1);
    b.reshape(array, &dims)
}
