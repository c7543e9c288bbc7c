//! Steps that combine or order elements.

use super::{Generator, SMALL};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::indexing::other_dims;
use crate::hlo::{BinaryOp, ComputationId, Direction, InstId, Op, WindowDim};

pub fn scalars(types: &[ElementType]) -> Vec<Shape> {
    types.iter().map(|&ty| ArrayShape::scalar(ty).into()).collect()
}

impl Generator<'_, '_> {
    /// For results that round at each step, which the narrow floats cannot do exactly.
    pub(super) fn stepwise_op(&mut self, ty: ElementType) -> BinaryOp {
        if ty.accumulator() != ty || self.one_in(4) { BinaryOp::Maximum } else { BinaryOp::Add }
    }

    /// The operands of a reduction of `input`, and an associative combiner for them.
    fn reduction(&mut self, input: InstId) -> (Vec<InstId>, ComputationId) {
        let (ty, dims) = (self.b.ty(input), self.b.dims(input));
        match self.rng.u32(..7) {
            0 => {
                let (labels, label_ty) = (self.small(ElementType::S32, &dims), ElementType::S32);
                let inits = [self.small(ty, &[]), self.small(label_ty, &[])];
                // As JAX writes it: the first NaN wins.
                let combiner = self.b.computation("argmax", &scalars(&[ty, label_ty, ty, label_ty]), |b, p| {
                    let [greater, is_nan, equal, earlier] =
                        [(Direction::Gt, 0, 2), (Direction::Ne, 0, 0), (Direction::Eq, 0, 2), (Direction::Lt, 1, 3)]
                            .map(|(direction, lhs, rhs)| b.compare(direction, p[lhs], p[rhs]));
                    let wins = b.binary(BinaryOp::Or, greater, is_nan);
                    let keeps_label = b.select(equal, earlier, wins);
                    let best = [b.select(wins, p[0], p[2]), b.select(keeps_label, p[1], p[3])];
                    b.tuple(&best)
                });
                (vec![input, labels, inits[0], inits[1]], combiner)
            }
            1 => {
                let op = self.stepwise_op(ty);
                let combiner = self.b.computation("disguised", &scalars(&[ty, ty]), |b, p| {
                    let sides = [BinaryOp::Minimum, BinaryOp::Maximum].map(|side| b.binary(side, p[0], p[1]));
                    b.binary(op, sides[0], sides[1])
                });
                (vec![input, self.b.int(ty, 0)], combiner)
            }
            2 => {
                let op = self.one_of(&[BinaryOp::Maximum, BinaryOp::Minimum]);
                (vec![input, self.small(ty, &[])], self.b.combiner(op, ty))
            }
            3 => {
                let combiner = self.b.computation("last_nonzero", &scalars(&[ty, ty]), |b, p| {
                    let zero = b.int(ty, 0);
                    let is_zero = b.compare(Direction::Eq, p[1], zero);
                    b.select(is_zero, p[0], p[1])
                });
                (vec![input, self.b.int(ty, 0)], combiner)
            }
            _ => (vec![input, self.b.int(ty, 0)], self.b.combiner(BinaryOp::Add, ty)),
        }
    }

    pub(super) fn reduce(&mut self) {
        let input = self.any_small();
        let (shape, (operands, combiner)) = (self.b.array(input).clone(), self.reduction(input));
        let mut dims = self.permutation(shape.rank());
        dims.truncate(self.one_of(&[1, 1, 1, 2, 2, 4]));
        let kept = other_dims(shape.rank(), &dims);
        let result = self.b.apply(Op::Reduce { dims, combiner }, &operands);
        let bound = SMALL * (shape.element_count() + 2) as f64;
        self.keep(result, bound);
        if self.rng.bool() {
            let first = self.b.elements(result)[0];
            let spread = self.b.broadcast(first, &shape.dims, &kept);
            let centred = self.b.binary(BinaryOp::Subtract, input, spread);
            self.keep(centred, bound);
        }
    }

    /// A window over a dimension of `extent` elements.
    pub(super) fn window_dim(&mut self, size: i64, extent: i64) -> WindowDim {
        let [stride, base_dilation, window_dilation] =
            [2, 5, 4].map(|odds| if self.one_in(odds) { self.rng.i64(2..4) } else { 1 });
        let [pad_low, pad_high] =
            [(); 2].map(|()| if self.rng.bool() { self.rng.i64(-(extent / 2).min(1)..=size) } else { 0 });
        WindowDim { size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed: false }
    }

    fn window(&mut self, dims: &[i64]) -> Vec<WindowDim> {
        let mut window = vec![WindowDim::of_size(1); dims.len()];
        let longest = if dims.iter().product::<i64>() < 1000 { 7 } else { 3 };
        for dim in self.permutation(dims.len()).into_iter().take(2) {
            let size = self.rng.i64(1..=longest.min(dims[dim].max(1)));
            window[dim] = self.window_dim(size, dims[dim]);
        }
        window
    }

    pub(super) fn reduce_window(&mut self) {
        let input = self.any_small();
        let (window, (operands, combiner)) = (self.window(&self.b.dims(input)), self.reduction(input));
        let result = self.b.apply(Op::ReduceWindow { window, combiner }, &operands);
        self.keep(result, 50.0 * SMALL);
    }

    pub(super) fn select_and_scatter(&mut self) {
        let input = self.any_small();
        let (ty, window) = (self.b.ty(input), self.window(&self.b.dims(input)));
        let (op, direction) = (self.stepwise_op(ty), self.one_of(&[Direction::Ge, Direction::Gt, Direction::Le]));
        let (init, scatter) = (self.small(ty, &[]), self.b.combiner(op, ty));
        let pooled = self.b.apply(Op::ReduceWindow { window: window.clone(), combiner: scatter }, &[input, init]);
        let source = self.small(ty, &self.b.dims(pooled));
        let select = self.b.computation("select", &scalars(&[ty, ty]), |b, p| b.compare(direction, p[0], p[1]));
        let result = self.b.apply(Op::SelectAndScatter { window, select, scatter }, &[input, source, init]);
        self.keep(result, 50.0 * SMALL);
    }

    pub(super) fn sort(&mut self) {
        let keys = self.any_small();
        let keys = self.finite(keys);
        let dims = self.b.dims(keys);
        if dims.is_empty() || dims.iter().product::<i64>() > 20_000 {
            return self.keep(keys, SMALL);
        }
        let mut operands = vec![keys];
        for _ in 0..self.rng.u32(..3) {
            let ty = self.one_of(&[self.ty, ElementType::S32, ElementType::S8]);
            operands.push(self.small(ty, &dims));
        }
        let types: Vec<ElementType> = operands.iter().flat_map(|&id| [self.b.ty(id); 2]).collect();
        let direction = self.one_of(&[Direction::Lt, Direction::Gt]);
        let comparator = self.b.computation("order", &scalars(&types), |b, p| b.compare(direction, p[0], p[1]));
        let sorted = self.b.apply(Op::Sort { dim: self.rng.usize(..dims.len()), stable: true, comparator }, &operands);
        self.keep(sorted, SMALL);
    }
}
