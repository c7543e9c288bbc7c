//! The skeleton for convolutions whose results each read few channels: depthwise ones, narrow groups, and a network's
//! first. Packing their windows would cost as much as multiplying them, so they read their input in place.
//!
//! ```text
//! for each line of the result                     divided among tasks
//!   for each run of pixels along it
//!     for each vector or two of features          a register for each pixel's sums
//!       for each row of the window, and channel
//!         load the row's weights
//!         for each input pixel under the run      unrolled: loaded once, and added to every pixel that it reaches
//!       for each pixel of the run                 the fused epilogue
//! ```

use super::span::Span;
use crate::hlo::indexing::{GuardedIndex, assemble_index, pick};
use crate::hlo::{ConvSpec, Dot, Operand, Tiles, WindowDim};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Prim, Value};
use crate::lower::cpu::register_tile::Matrix;
use crate::lower::cpu::tasks::OwnRows;
use crate::lower::cpu::vectors::{overlapping_start, register_lanes};
use crate::lower::element::{Elements, round_sum};
use crate::lower::extent::Extent;
use crate::lower::{Fusion, Lowered, ceil_div};

/// More sums would hide no more latency, and save few loads for their code.
const MOST_SUMS: i64 = 16;

pub struct Sliding<'a> {
    fusion: Fusion<'a>,
    pub dot: Dot<'a>,
    spec: &'a ConvSpec,
    /// Which of the window's dimensions runs along a line.
    axis: usize,
    lanes: i64,
    /// Those of one group.
    channels: i64,
}

impl<'a> Sliding<'a> {
    /// `None` for other contractions, and where a filter's size is in a range.
    pub fn of(fusion: Fusion<'a>, dot: Dot<'a>) -> Option<Self> {
        let spec = dot.contraction.convolution()?;
        (fusion.machine.tiles_of(&dot.contraction) == Some(Tiles::Sliding) && fusion.limits.of(dot.id).is_empty()).then(
            || {
                let axis = spec.output.spatial.iter().position(|&dim| dim + 1 == spec.output.feature).expect("a line");
                let channels = dot.contraction.shapes.rhs.dims[spec.kernel.feature];
                Self { fusion, dot, spec, axis, lanes: register_lanes(&fusion.machine), channels }
            },
        )
    }

    /// The sizes of the dimensions that number the lines; the pixels in a line; and the features.
    fn sizes(&self) -> (&'a [i64], i64, i64) {
        let [ref lines @ .., width, features] = self.dot.contraction.result.dims[..] else { unreachable!("an image") };
        (lines, width, features)
    }

    pub fn width(&self) -> i64 {
        self.sizes().1
    }

    /// Whether a vector of features has several groups, so that its input is a vector too.
    fn spans_groups(&self) -> bool {
        self.spec.feature_groups > 1 && self.dot.contraction.sizes().n < self.lanes
    }

    /// The pixels of a run, and the vectors of features of each, with the least work on a line.
    fn tile(&self) -> (i64, i64) {
        let (cpu, window, (_, width, features)) =
            (self.fusion.machine.cpu(), self.spec.window[self.axis], self.sizes());
        let room = |vectors: i64| (i64::from(cpu.vector_registers) - 2) / vectors - window.size;
        // Two vectors share each broadcast of an input.
        let vectors = if !self.spans_groups() && features >= 2 * self.lanes && room(2) >= 4 { 2 } else { 1 };
        // The inputs that are shuffled for each channel of a group stay in registers too.
        let sharing = if self.spans_groups() && self.channels > 1 { 1 + window.stride } else { 1 };
        let most = (room(vectors) / sharing).clamp(1, MOST_SUMS / vectors).min(width);
        // A run with few sums waits on them, and any run first loads its weights.
        let cost = |&pixels: &i64| ceil_div(width, pixels) * ((pixels * vectors).max(cpu.sums_to_hide_latency - 1) + 2);
        ((1..=most).min_by_key(cost).expect("a pixel"), vectors)
    }

    pub fn lower(&self) -> Lowered {
        let ((mut e, mut b), (pixels, vectors)) = (Elements::start(self.fusion), self.tile());
        let (dims, (line_dims, width, features)) = (&self.dot.contraction.result.dims, self.sizes());
        let extents = Extent::of_each(dims, &self.fusion.limits.outputs);
        let runs = (extents[line_dims.len()].end(&e, &mut b) + (pixels - 1)).floor_div(pixels);
        let sums = Matrix::local(&mut b, Prim::F32, pixels, vectors * self.lanes);
        let cycles = self.dot.contraction.sizes().multiply_adds() as f64 / self.lanes as f64;
        let features = Span::new(&mut b, 0.into(), features, features);
        let lines = OwnRows::declare(&e, &mut b, cycles, Extent::merged(&extents[..line_dims.len()]));
        lines.for_each(&mut e, &mut b, |e, b, line| {
            let line = delinearize(&line, line_dims);
            b.repeat(&runs, |b, run| {
                // The last run is moved back until it is whole. Only its new pixels are finished.
                let start = overlapping_start(b, &run, pixels, width);
                let repeated =
                    if width % pixels == 0 { 0.into() } else { b.assume_within(&(run * pixels - &start), pixels) };
                features.for_chunks(b, vectors * self.lanes, |b, first, count| {
                    let starts = (0..count).step_by(self.lanes as usize);
                    let own = Vec::from_iter(starts.map(|at| Expr::lane(self.lanes.min(count - at) as u32) + at));
                    let all = Vec::from_iter(own.iter().map(|vector| &first + vector));
                    for (of_pixel, pixel) in self.sums(e, b, &line, &start, pixels, &all).chunks(own.len()).zip(0..) {
                        of_pixel.iter().zip(&own).for_each(|(&sum, vector)| sums.store(b, &pixel.into(), vector, sum));
                    }
                    b.for_range(&repeated, &pixels.into(), |b, pixel| {
                        for vector in &own {
                            let sum = sums.load(b, &pixel, vector);
                            let given = (self.dot.id, round_sum(b, &self.dot.contraction, sum));
                            e.store_outputs(
                                b,
                                &[&line[..], &[&start + &pixel, &first + vector]].concat(),
                                dims,
                                Some(given),
                            );
                        }
                    });
                });
            });
        });
        e.finish(b)
    }

    /// The sums of so many `pixels` of a line from `start`, each for some vectors of `features`.
    pub fn sums(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        line: &[Expr],
        start: &Expr,
        pixels: i64,
        features: &[Expr],
    ) -> Vec<Value> {
        let (spec, contraction, zero) = (self.spec, &self.dot.contraction, b.float(Prim::F32, 0.0));
        let zeros = Vec::from_iter(features.iter().map(|vector| b.splat(zero, vector.lanes()))).repeat(pixels as usize);
        let others = Vec::from_iter((0..spec.window.len()).filter(|&axis| axis != self.axis));
        let sizes = Vec::from_iter(pick(&spec.window, &others).iter().map(|window| window.size));
        self.prefetch_next_run(e, b, line, start, pixels, features);
        b.fold(sizes.iter().product::<i64>(), &zeros, |b, row, sums| {
            let mut input = GuardedIndex::unguarded(vec![0.into(); line.len() + 2]);
            input.index[spec.input.batch] = line[spec.output.batch].clone();
            let taps = assemble_index(spec.window.len(), [(&others, delinearize(&row, &sizes))]);
            for &axis in &others {
                let (dim, at) = (spec.input.spatial[axis], &line[spec.output.spatial[axis]]);
                let size = contraction.shapes.lhs.dims[dim];
                input.index[dim] = input.window_coordinate(&spec.window[axis], at, &taps[axis], size);
            }
            e.guarded(b, &input.guards, |e, b, is_inside| {
                let mut add = |b: &mut Builder, channel: Expr, sums: &[Value]| {
                    self.add_row(e, b, WindowRow { input: &input.index, taps: &taps, channel }, start, features, sums)
                };
                match (is_inside, self.spans_groups()) {
                    (false, _) => sums.to_vec(),
                    (true, false) => b.fold(self.channels, sums, add),
                    (true, true) => {
                        (0..self.channels).fold(sums.to_vec(), |sums, channel| add(b, channel.into(), &sums))
                    }
                }
            })
        })
    }

    /// A vector of features takes one cache line of each pixel, in an order that the hardware's prefetchers do not
    /// follow. So this asks for those of the next run, in the rows that no earlier line has read.
    fn prefetch_next_run(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        line: &[Expr],
        start: &Expr,
        pixels: i64,
        features: &[Expr],
    ) {
        let (spec, contraction) = (self.spec, &self.dot.contraction);
        let is_uncached = contraction.shapes.lhs.byte_size() >= 2 * b.machine.costs.uncached_bytes;
        let ([down, across], 1, true) = (&spec.window[..], self.axis, is_uncached && self.spans_groups()) else {
            return;
        };
        let top = &line[spec.output.spatial[0]] * down.stride - down.pad_low;
        b.for_range(&(down.size - down.stride).max(0).into(), &down.size.into(), |b, row| {
            e.prefetch(b, |e, b| {
                for offset in 0..pixels * across.stride {
                    let pixel = [&top + &row, (start + pixels) * across.stride + offset];
                    let index = spec.input.index(&line[spec.output.batch], &pixel, &features[0].split_lanes().1);
                    e.factor(b, contraction, Operand::Lhs, &index);
                }
            })
        });
    }

    fn add_row(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        row: WindowRow,
        start: &Expr,
        features: &[Expr],
        sums: &[Value],
    ) -> Vec<Value> {
        let WindowDim { size, stride, pad_low, window_dilation, .. } = self.spec.window[self.axis];
        let (pixels, mut sums) = ((sums.len() / features.len()) as i64, sums.to_vec());
        let uses = (0..pixels)
            .flat_map(|pixel| (0..size).map(move |tap| (pixel * stride + tap * window_dilation, pixel, tap)));
        let mut uses = Vec::from_iter(uses);
        uses.sort_unstable();
        for (offset, pixel, tap) in uses {
            let position = start * stride + offset - pad_low;
            let exists = b.is_within(&position, self.input_width());
            for (number, vector) in features.iter().enumerate() {
                // Over padding both are zero, so that an infinite weight adds nothing there either.
                let factors = [self.input(e, b, &row, &position, vector), self.weight(e, b, &row, tap, vector)];
                let [input, weight] = factors.map(|factor| b.zero_unless(exists, factor));
                let sum = &mut sums[pixel as usize * features.len() + number];
                *sum = b.mul_add(input, weight, *sum);
            }
        }
        sums
    }

    fn input_width(&self) -> i64 {
        self.dot.contraction.shapes.lhs.dims[self.spec.input.spatial[self.axis]]
    }

    /// What a vector of features reads at a position along the line, or at the nearest that exists.
    fn input(&self, e: &mut Elements, b: &mut Builder, row: &WindowRow, position: &Expr, features: &Expr) -> Value {
        let (contraction, dims, mut index) = (&self.dot.contraction, &self.spec.input, row.input.to_vec());
        index[dims.spatial[self.axis]] = b.clamp_index(position, self.input_width());
        let group = if self.spec.feature_groups > 1 { features.floor_div(contraction.sizes().n) } else { 0.into() };
        index[dims.feature] = if self.spans_groups() { features.clone() } else { group * self.channels + &row.channel };
        let value = e.factor(b, contraction, Operand::Lhs, &index);
        let Some(channel) = row.channel.as_constant().filter(|_| self.spans_groups()) else { return value };
        b.shuffle(value, value, (0..features.lanes()).map(|lane| lane - lane % self.channels as u32 + channel as u32))
    }

    fn weight(&self, e: &mut Elements, b: &mut Builder, row: &WindowRow, tap: i64, features: &Expr) -> Value {
        let (dims, mut taps) = (&self.spec.kernel, row.taps.to_vec());
        taps[self.axis] = tap.into();
        let taps = Vec::from_iter(self.spec.window.iter().zip(&taps).map(|(window, tap)| window.tap(tap)));
        e.factor(b, &self.dot.contraction, Operand::Rhs, &dims.index(features, &taps, &row.channel))
    }
}

/// One row of the window, for one channel of a group.
struct WindowRow<'r> {
    /// Its index in the input and in the window, but for the coordinates along the line and the channels.
    input: &'r [Expr],
    taps: &'r [Expr],
    channel: Expr,
}
