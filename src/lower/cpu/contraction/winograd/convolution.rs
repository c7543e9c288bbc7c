//! Between a convolution's arrays and their points: the transforms in two dimensions, with the fused work round them.

use super::plan::{Plan, Sizes};
use super::transforms::{self, OUTPUTS, POINTS, TAPS};
use crate::hlo::{ConvSpec, Dot, Operand};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Predicate, Prim, Unary, Value};
use crate::lower::cpu::contraction::span::Span;
use crate::lower::cpu::register_tile::Matrix;
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::summation::LONGEST_CHAIN;
use crate::lower::{Fusion, ceil_div};
use std::array::from_fn;

pub struct Convolution<'a> {
    dot: Dot<'a>,
    spec: &'a ConvSpec,
    sizes: Sizes,
    lanes: i64,
    needed_images: Extent,
}

impl<'a> Convolution<'a> {
    /// `None` unless the channels are last, and all of each image is needed. Otherwise the kernels before may leave
    /// anything in its padding, and a huge number would swamp the rest of its patch.
    pub fn of(fusion: Fusion<'a>, dot: Dot<'a>, plan: &Plan) -> Option<Self> {
        let (spec, dims) = (dot.contraction.convolution()?, &dot.contraction.result.dims);
        let mut extents = Extent::of_each(dims, &fusion.limits.outputs);
        let needed_images = extents.remove(spec.output.batch);
        let suits = [spec.input.feature, spec.output.feature] == [dims.len() - 1; 2]
            && fusion.limits.of(dot.id).is_empty()
            && fusion.limits.outputs.iter().all(|it| it.in_dim(dims).is_some_and(|(dim, _)| dim == spec.output.batch));
        suits.then_some(Self { dot, spec, sizes: plan.sizes, lanes: plan.lanes, needed_images })
    }

    pub fn needed_patches(&self, e: &Elements, b: &mut Builder) -> Expr {
        self.needed_images.end(e, b) * (self.sizes.grid[0] * self.sizes.grid[1])
    }

    /// A patch's image, and its first pixel in the result.
    fn locate(&self, patch: &Expr) -> (Expr, [Expr; 2]) {
        let index = delinearize(patch, &[self.sizes.images, self.sizes.grid[0], self.sizes.grid[1]]);
        (index[0].clone(), from_fn(|axis| &index[1 + axis] * OUTPUTS as i64))
    }

    /// For a position in the padded input: the nearest coordinate that exists, and whether that is the very one.
    fn coordinate(&self, b: &mut Builder, axis: usize, position: &Expr) -> (Expr, Value) {
        let (window, size) =
            (self.spec.window[axis], self.dot.contraction.shapes.lhs.dims[self.spec.input.spatial[axis]]);
        // Negative padding crops pixels, which must then not be mixed in.
        let (at, kept) = (position - window.pad_low, (size + window.pad_high.min(0)).max(0));
        (b.clamp_index(&at, size), b.is_within(&at, kept))
    }

    pub fn weight(&self, e: &mut Elements, b: &mut Builder, tap: [Expr; 2], channel: &Expr, feature: &Expr) -> Value {
        let tap = [0, 1].map(|axis| self.spec.window[axis].tap(&tap[axis]));
        e.factor(b, &self.dot.contraction, Operand::Rhs, &self.spec.kernel.index(feature, &tap, channel))
    }

    /// Transforms the filters from one channel to some features. `to` gives the row for each point.
    pub fn transform_filters(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        channel: &Expr,
        features: &Span,
        to: impl Fn(&Expr) -> Matrix,
    ) {
        features.for_vectors(b, self.lanes, |b, vector| {
            let feature = &features.start + &vector;
            let columns: [_; TAPS] = from_fn(|x| {
                let taps = from_fn(|y| self.weight(e, b, [y, x].map(|it| (it as i64).into()), channel, &feature));
                transforms::of_filter(b, taps)
            });
            for y in 0..POINTS {
                for (x, value) in transforms::of_filter(b, columns.map(|column| column[y])).into_iter().enumerate() {
                    to(&((y * POINTS + x) as i64).into()).store(b, &0.into(), &vector, value);
                }
            }
        });
    }

    /// The same for some channels of a patch. Its columns and then its rows are loops, with a buffer between them: 36
    /// vectors would not fit the registers, and each would need a copy of the fused work.
    pub fn transform_input(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        patch: &Expr,
        channels: &Span,
        to: impl Fn(&Expr) -> Matrix,
    ) {
        let (image, corner) = self.locate(patch);
        let half = Matrix::local(b, Prim::F32, super::GRID_POINTS, channels.count.high());
        let coordinate =
            |b: &mut Builder, axis: usize, offset: &Expr| self.coordinate(b, axis, &(&corner[axis] + offset));
        b.repeat(POINTS as i64, |b, x| {
            let (column, has_column) = coordinate(b, 1, &x);
            channels.for_vectors(b, self.lanes, |b, vector| {
                let pixels = from_fn(|y| {
                    let (row, has_row) = coordinate(b, 0, &(y as i64).into());
                    let index = self.spec.input.index(&image, &[row, column.clone()], &(&channels.start + &vector));
                    let (value, exists) =
                        (e.factor(b, &self.dot.contraction, Operand::Lhs, &index), b.and(has_column, has_row));
                    b.zero_unless(exists, value)
                });
                for (value, y) in transforms::of_input(b, pixels).into_iter().zip(0..) {
                    half.store(b, &(&x + y * POINTS as i64), &vector, value);
                }
            });
        });
        b.repeat(POINTS as i64, |b, y| {
            channels.for_vectors(b, self.lanes, |b, vector| {
                let row = from_fn(|x| half.load(b, &(&y * POINTS as i64 + x as i64), &vector));
                for (value, x) in transforms::of_input(b, row).into_iter().zip(0..) {
                    to(&(&y * POINTS as i64 + x)).store(b, &0.into(), &vector, value);
                }
            });
        });
    }

    /// Transforms a patch's sums for some features back, and stores the fusion's outputs for its pixels.
    pub fn finish_patch(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        patch: &Expr,
        features: &Span,
        from: impl Fn(&Expr) -> Matrix,
    ) {
        let ((image, corner), dims) = (self.locate(patch), &self.dot.contraction.result.dims);
        let [height, width] = [0, 1].map(|axis| dims[self.spec.output.spatial[axis]]);
        let half = Matrix::local(b, Prim::F32, (OUTPUTS * POINTS) as i64, features.count.high());
        b.repeat(POINTS as i64, |b, x| {
            features.for_vectors(b, self.lanes, |b, vector| {
                let column = from_fn(|y| from(&(&x + (y * POINTS) as i64)).load(b, &0.into(), &vector));
                for (value, y) in transforms::of_output(b, column).into_iter().zip(0..) {
                    half.store(b, &(&x + y * POINTS as i64), &vector, value);
                }
            });
        });
        let rows = Span::new(b, corner[0].clone(), OUTPUTS as i64, height);
        b.repeat(&rows.count, |b, y| {
            let row = b.assume_within(&(&rows.start + &y), height);
            features.for_vectors(b, self.lanes, |b, vector| {
                let feature = &features.start + &vector;
                let index = |column: Expr| self.spec.output.index(&image, &[row.clone(), column], &feature);
                let sums = from_fn(|x| half.load(b, &(&y * POINTS as i64 + x as i64), &vector));
                let pixels = transforms::of_output(b, sums);
                let is_spoilt = has_non_finite(b, pixels);
                let pixels = b.rare_branch(is_spoilt, |b, is_spoilt| match is_spoilt {
                    true => self.direct_sums(e, b, &image, [&row, &corner[1]], &feature),
                    false => pixels.to_vec(),
                });
                for (value, x) in pixels.into_iter().zip(0..) {
                    let exists = if x <= (width - 1) % OUTPUTS as i64 {
                        b.boolean(true)
                    } else {
                        b.is_less(&(&corner[1] + x), &width.into())
                    };
                    b.when_speculative(exists, |b| {
                        e.store_outputs(b, &index(&corner[1] + x), dims, Some((self.dot.id, value)))
                    });
                }
            });
        });
    }

    /// The row of a patch from `pixel` on, term by term. The transforms spread an infinity or a NaN over a whole patch,
    /// and may overflow where the result would not, so a row that shows one is computed again in this way.
    fn direct_sums(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        image: &Expr,
        pixel: [&Expr; 2],
        features: &Expr,
    ) -> Vec<Value> {
        let (zero, channels) = (b.float(Prim::F32, 0.0), self.sizes.channels);
        let zeros = [b.splat(zero, features.lanes()); OUTPUTS];
        let blocks = [TAPS as i64, TAPS as i64, ceil_div(channels, LONGEST_CHAIN)];
        b.fold(blocks.iter().product::<i64>(), &zeros, |b, block, totals| {
            let [y, x, block] = delinearize(&block, &blocks).try_into().expect("three coordinates");
            let (row, has_row) = self.coordinate(b, 0, &(pixel[0] + &y));
            let channels = Span::new(b, block * LONGEST_CHAIN, LONGEST_CHAIN.min(channels), channels);
            let columns: [_; OUTPUTS] = from_fn(|offset| self.coordinate(b, 1, &(pixel[1] + &x + offset as i64)));
            let sums = b.fold(&channels.count, &zeros, |b, channel, sums| {
                let channel = &channels.start + channel;
                let weight = self.weight(e, b, [y.clone(), x.clone()], &channel, features);
                let add = |((column, _), &sum): (&(Expr, _), &Value)| {
                    let index = self.spec.input.index(image, &[row.clone(), column.clone()], &channel);
                    let input = e.factor(b, &self.dot.contraction, Operand::Lhs, &index);
                    b.mul_add(input, weight, sum)
                };
                columns.iter().zip(sums).map(add).collect()
            });
            let add = |(number, (_, has_column)): (usize, (_, Value))| {
                let exists = b.and(has_row, has_column);
                let sum = b.zero_unless(exists, sums[number]);
                b.add(totals[number], sum)
            };
            columns.into_iter().enumerate().map(add).collect()
        })
    }
}

fn has_non_finite(b: &mut Builder, pixels: [Value; OUTPUTS]) -> Value {
    let total = pixels.into_iter().reduce(|sum, pixel| b.add(sum, pixel)).expect("a pixel");
    let (size, infinity) = (b.unary(Unary::Abs, total), b.float(Prim::F32, f64::INFINITY));
    let is_not_finite = b.compare(Predicate::ULe, infinity, size);
    b.any(is_not_finite)
}
