//! Between a convolution's arrays and their points: the transforms in two dimensions, with the fused work round them.

use super::plan::{Plan, Sizes};
use super::transforms::{self, OUTPUTS, POINTS, TAPS};
use crate::hlo::{ConvSpec, Dot, Operand};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Predicate, Prim, Unary, Value};
use crate::lower::Fusion;
use crate::lower::cpu::contraction::span::Span;
use crate::lower::cpu::register_tile::Matrix;
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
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
        let ((image, corner), dims) = (self.locate(patch), &self.dot.contraction.shapes.lhs.dims);
        let half = Matrix::local(b, Prim::F32, super::GRID_POINTS, channels.count.high());
        // The nearest coordinate that exists, and whether it is the one that is wanted.
        let coordinate = |b: &mut Builder, axis: usize, offset: &Expr| {
            let at = &corner[axis] + offset - self.spec.window[axis].pad_low;
            let size = dims[self.spec.input.spatial[axis]];
            // Negative padding crops pixels, which must then not be mixed in.
            let kept = (size + self.spec.window[axis].pad_high.min(0)).max(0);
            (b.clamp_index(&at, size), b.is_within(&at, kept))
        };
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
                let pixels =
                    self.directly_unless_finite(e, b, pixels, |b, x| index(b.index_min(&(&corner[1] + x), width - 1)));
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

    /// The transforms spread an infinity or a NaN over its whole patch, and may overflow where the result would not.
    /// So a row of pixels that shows one is computed again, term by term.
    fn directly_unless_finite(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        pixels: [Value; OUTPUTS],
        index: impl Fn(&mut Builder, &Expr) -> Vec<Expr>,
    ) -> Vec<Value> {
        let total = pixels.into_iter().reduce(|sum, pixel| b.add(sum, pixel)).expect("a pixel");
        let (size, infinity) = (b.unary(Unary::Abs, total), b.float(Prim::F32, f64::INFINITY));
        let is_not_finite = b.compare(Predicate::ULe, infinity, size);
        let (is_spoilt, lanes) = (b.any(is_not_finite), b.lanes(total));
        b.rare_branch(is_spoilt, |b, is_spoilt| {
            if !is_spoilt {
                return pixels.to_vec();
            }
            let direct = Matrix::local(b, Prim::F32, OUTPUTS as i64, lanes.into());
            b.repeat(OUTPUTS as i64, |b, x| {
                let index = index(b, &x);
                let value = e.value(b, self.dot.id, &index);
                direct.store(b, &x, &Expr::lane(lanes), value);
            });
            (0..OUTPUTS as i64).map(|x| direct.load(b, &x.into(), &Expr::lane(lanes))).collect()
        })
    }
}
