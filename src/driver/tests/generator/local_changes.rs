//! Work on a whole array that changes little of it: a choice among its updates, or the addition of a gradient of reads.

use super::{Generated, Generator, SMALL};
use crate::array::ElementType::{Pred, S32};
use crate::hlo::{BinaryOp, Direction, InstId, Op, PadDim, ScatterSpec, UnaryOp};

impl Generator<'_, '_> {
    pub(super) fn local_change(&mut self) {
        let target = self.any_small();
        let changed = self.changed_locally(target);
        self.keep(changed, SMALL);
    }

    pub(super) fn changed_locally(&mut self, target: InstId) -> InstId {
        let ty = self.b.ty(target);
        // Narrow floats would round differently in another order.
        if ty.accumulator() != ty || self.rng.bool() {
            return self.choice_of_updates(target, 2);
        }
        let (term, op) = (self.sparse(target, 2), self.one_of(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Subtract]));
        let sum = self.b.binary(op, target, term);
        self.within(Generated { id: sum, bound: f64::INFINITY }, SMALL).id
    }

    fn choice_of_updates(&mut self, target: InstId, levels: u32) -> InstId {
        if levels == 0 || (levels < 2 && self.rng.bool()) {
            return (0..self.rng.u32(..3)).fold(target, |array, _| self.with_few_changed(array, BinaryOp::Maximum));
        }
        let dims = self.b.dims(target);
        let varying = self.subset(dims.len());
        let (flags, zero) = (self.indices(S32, &crate::hlo::indexing::pick(&dims, &varying), 0), self.b.int(S32, 0));
        let flags = self.b.compare(Direction::Gt, flags, zero);
        let mask = self.b.broadcast(flags, &dims, &varying);
        let [on_true, on_false] = [(); 2].map(|()| self.choice_of_updates(target, levels - 1));
        self.b.select(mask, on_true, on_false)
    }

    /// `array` with one element set, or a few windows combined into it by `op`.
    fn with_few_changed(&mut self, array: InstId, op: BinaryOp) -> InstId {
        let (ty, whole) = (self.b.ty(array), self.b.dims(array));
        if self.rng.bool() {
            let part = Vec::from_iter(whole.iter().map(|&size| size.min(1)));
            let (starts, values) = (self.starts(&whole, &part), self.small(ty, &part));
            return self.b.dynamic_update_slice(array, values, &starts);
        }
        let (gather, indices) = self.slices(&whole);
        let spec =
            ScatterSpec { indexing: gather.indexing.clone(), unique_indices: false, combiner: self.b.combiner(op, ty) };
        let windows = self.b.apply(Op::Gather(Box::new(gather)), &[array, indices]);
        let values = self.small(ty, &self.b.dims(windows));
        self.b.apply(Op::Scatter(Box::new(spec)), &[array, indices, values])
    }

    /// Mostly zeros, in the shape of `like`.
    fn sparse(&mut self, like: InstId, levels: u32) -> InstId {
        let (shape, zeros) = (self.b.array(like).clone(), self.b.full_like(like, 0.0));
        match self.rng.u32(..if levels == 0 { 3 } else { 8 }) {
            0 if shape.rank() > 0 && shape.element_count() > 0 => {
                let (values, zero) = (self.small(shape.ty, &vec![1; shape.rank()]), self.b.int(shape.ty, 0));
                let lows = Vec::from_iter(shape.dims.iter().map(|&size| (self.rng.i64(0..size), size)));
                let padding = lows.into_iter().map(|(low, size)| PadDim { low, high: size - 1 - low, interior: 0 });
                self.b.apply(Op::Pad(padding.collect()), &[values, zero])
            }
            0..3 => self.with_few_changed(zeros, BinaryOp::Add),
            3 | 4 => {
                let [lhs, rhs] = [(); 2].map(|()| self.sparse(like, levels - 1));
                let op = self.one_of(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Subtract]);
                self.b.binary(op, lhs, rhs)
            }
            5 => {
                let flat = self.b.reshape(like, &[shape.element_count()]);
                let (term, three) = (self.sparse(flat, levels - 1), self.b.int(shape.ty, 3));
                let scaled = if self.rng.bool() {
                    self.b.binary(BinaryOp::Multiply, term, three)
                } else {
                    self.b.unary(UnaryOp::Negate, term)
                };
                self.b.reshape(scaled, &shape.dims)
            }
            _ if self.depth >= 2 => zeros,
            6 => {
                let (selector, argument) = (self.indices(Pred, &[], 0), self.b.tuple(&[like]));
                let parameter = [self.b[argument].shape.clone()];
                let branches = [(); 2].map(|()| {
                    let mut term = self.sparse_elsewhere(levels - 1);
                    self.b.computation("branch", &parameter, |b, parameters| {
                        let like = b.element(parameters[0], 0);
                        term(b, like)
                    })
                });
                self.b.apply(Op::Conditional(branches.into()), &[selector, argument, argument])
            }
            _ => {
                let mut term = self.sparse_elsewhere(levels - 1);
                self.b.counted_loop(3, &[zeros, like], |b, _, state| {
                    let term = term(b, state[1]);
                    vec![b.binary(BinaryOp::Add, state[0], term), state[1]]
                })[0]
            }
        }
    }

    /// [`Self::sparse`] in another computation.
    fn sparse_elsewhere(&mut self, levels: u32) -> impl FnMut(&mut crate::hlo::Builder, InstId) -> InstId + use<> {
        let (mut rng, depth, ty, has_specials) = (self.rng.fork(), self.depth + 1, self.ty, self.has_specials);
        move |b, like| {
            let values = vec![Generated { id: like, bound: SMALL }];
            Generator { b, rng: rng.fork(), values, depth, ty, has_specials }.sparse(like, levels)
        }
    }
}
