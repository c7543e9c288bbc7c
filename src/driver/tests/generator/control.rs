//! Loops and branches, whose bodies are random too, and barriers.

use super::{Generated, Generator, SMALL};
use crate::array::ElementType::S32;
use crate::hlo::{BinaryOp, Builder, Direction, InstId, Op};

impl Generator<'_, '_> {
    /// Several values, often of one shape so that they can change places.
    fn state(&mut self) -> Vec<InstId> {
        let mut state = vec![self.any_small()];
        let (ty, dims) = (self.b.ty(state[0]), self.b.dims(state[0]));
        for _ in 0..self.rng.u32(..4) {
            state.push(if self.one_in(3) { self.any_small() } else { self.small(ty, &dims) });
        }
        state
    }

    /// Makes the next state in another computation, from the last and from any other values there.
    fn body(&mut self) -> impl FnOnce(&mut Builder, &[InstId], &[InstId]) -> Vec<InstId> + use<> {
        let (rng, depth, ty, has_specials) = (self.rng.fork(), self.depth + 1, self.ty, self.has_specials);
        move |b, state, others| {
            let values = others.iter().chain(state).map(|&id| Generated { id, bound: SMALL }).collect();
            let mut g = Generator { b, rng, values, depth, ty, has_specials };
            (0..g.rng.u32(..3)).for_each(|_| g.step());
            state.iter().map(|&id| g.successor(id)).collect()
        }
    }

    fn successor(&mut self, id: InstId) -> InstId {
        let (ty, dims) = (self.b.ty(id), self.b.dims(id));
        match self.rng.u32(..11) {
            0 => id,
            1 | 2 => self.updated(id),
            3 | 4 => {
                let own = if self.rng.bool() { self.reversed(id) } else { id };
                let other = self.small(ty, &dims);
                let sum = self.b.binary(BinaryOp::Add, own, other);
                self.within(Generated { id: sum, bound: 2.0 * SMALL }, SMALL).id
            }
            5 | 6 => self.changed_locally(id),
            7 if self.depth < 2 => self.branches_on(&[id])[0],
            _ => self.small(ty, &dims),
        }
    }

    pub(super) fn repeat(&mut self) {
        let (state, body) = (self.state(), self.body());
        let last = if self.rng.bool() {
            let count = self.one_of(&[0, 1, 2, 3, 5, 9]);
            self.b.counted_loop(count, &state, |b, counter, state| body(b, state, &[counter]))
        } else {
            let count = self.indices(S32, &[], 3);
            let condition = |b: &mut Builder, state: &[InstId]| {
                let zero = b.int(S32, 0);
                b.compare(Direction::Gt, state[0], zero)
            };
            let count_down = |b: &mut Builder, state: &[InstId]| {
                let one = b.int(S32, 1);
                [vec![b.binary(BinaryOp::Subtract, state[0], one)], body(b, &state[1..], &state[..1])].concat()
            };
            self.b.while_loop(&[&[count], &state[..]].concat(), condition, count_down).split_off(1)
        };
        last.into_iter().for_each(|id| self.keep(id, SMALL));
    }

    pub(super) fn branch(&mut self) {
        let state = self.state();
        self.branches_on(&state).into_iter().for_each(|id| self.keep(id, SMALL));
    }

    fn branches_on(&mut self, state: &[InstId]) -> Vec<InstId> {
        let count = self.rng.usize(1..4);
        let (state, mut selector) = (self.b.tuple(state), self.indices(S32, &[], count as i64 - 1));
        if count == 2 && self.rng.bool() {
            selector = self.b.convert(selector, crate::array::ElementType::Pred);
        }
        let shape = [self.b[state].shape.clone()];
        let branch = |_| {
            let body = self.body();
            self.b.computation("branch", &shape, |b, parameters| {
                let state = b.elements(parameters[0]);
                let next = body(b, &state, &[]);
                b.tuple(&next)
            })
        };
        let branches = (0..count).map(branch).collect();
        let result = self.b.apply(Op::Conditional(branches), &[vec![selector], vec![state; count]].concat());
        self.b.elements(result)
    }

    pub(super) fn barrier(&mut self) {
        let state = self.state();
        let held = if state.len() == 1 { state[0] } else { self.b.tuple(&state) };
        let passed = self.b.apply(Op::OptimizationBarrier, &[held]);
        self.keep(passed, SMALL);
    }
}
