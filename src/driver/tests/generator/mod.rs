//! Seeded, well-typed modules whose results do not depend on the order of any sum.
//!
//! Integers wrap. Floats hold whole numbers of a known bound, and are brought back to small ones before they could round.
//! Some arguments have NaN, infinities and negative zeros too, which are kept from operations that leave them open.

mod contraction;
mod control;
mod indexing;
mod local_changes;
mod movement;
mod reduction;

use super::shrink::Case;
use crate::array::ElementType::{self, *};
use crate::array::{Array, ArrayShape, Scalar};
use crate::hlo::{Alias, BinaryOp, Builder, Direction, InstId, Module, UnaryOp};
use fastrand::Rng;

/// The bound on the floats of an argument, and on those that go into a sum.
const SMALL: f64 = 7.0;
const MOST_STEPS: u64 = 10;
/// Larger values are results, but no operands.
const MOST_ELEMENTS: i64 = 150_000;

pub fn whole_numbers(shape: &ArrayShape, rng: &mut Rng) -> Array {
    let range = match shape.ty {
        Pred => 0..=1,
        ty if ty.is_float() => -SMALL as i128..=SMALL as i128,
        ty if ty.is_signed() => -100..=100,
        _ => 0..=200,
    };
    Array::from_values(shape.clone(), (0..shape.element_count()).map(|_| Scalar::Int(rng.i128(range.clone()))))
}

pub fn random_case(seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed);
    let has_specials = rng.u8(..4) == 0;
    let module = random_module(rng.fork(), has_specials);
    let argument = |shape: &crate::array::Shape| {
        let numbers = whole_numbers(shape.array(), &mut rng);
        // About one in a row, so that not every sum is NaN.
        let odds =
            if has_specials && shape.array().ty.is_float() { 2 + numbers.element_count().isqrt() * 4 } else { 0 };
        let special = |number| match rng.usize(..=odds) {
            _ if odds == 0 => number,
            choice @ 0..3 => Scalar::Float([f64::NAN, f64::INFINITY, f64::NEG_INFINITY][choice]),
            _ if number == Scalar::Float(0.0) && rng.bool() => Scalar::Float(-0.0),
            _ => number,
        };
        Array::from_values(shape.array().clone(), numbers.values().map(special))
    };
    Case { arguments: module.entry().parameter_shapes().map(argument).collect(), module }
}

fn random_module(rng: Rng, has_specials: bool) -> Module {
    let mut module = Module::new("random");
    let mut b = Builder::new(&mut module);
    let mut g = Generator { b: &mut b, rng, values: Vec::new(), depth: 0, ty: F32, has_specials };
    g.ty = g.one_of(&[F32, F32, F32, F32, S32, S32, S32, F64, Bf16, F16, S8, U8, S16, U32, S64]);
    (0..g.rng.u64(1..=MOST_STEPS)).for_each(|_| g.step());

    let used: Vec<InstId> = (0..=g.b.int(S32, 0).0).flat_map(|id| g.b[InstId(id)].operands.clone()).collect();
    let mut results: Vec<InstId> = g.values.iter().map(|value| value.id).filter(|id| !used.contains(id)).collect();
    for _ in 0..g.rng.usize(..3) {
        results.push(g.values[g.rng.usize(..g.values.len())].id);
    }
    g.rng.shuffle(&mut results);
    let (mut rng, root) = (g.rng, b.tuple(&results));
    let entry = b.finish("main", root);

    let mut free: Vec<_> = entry.parameter_shapes().enumerate().collect();
    rng.shuffle(&mut free);
    for (result, &id) in results.iter().enumerate() {
        if let Some(place) = free.iter().position(|&(_, shape)| *shape == entry[id].shape).filter(|_| rng.bool()) {
            module.aliases.push(Alias { result, parameter: free.remove(place).0 });
        }
    }
    module.entry = module.add(entry);
    module
}

#[derive(Clone, Copy)]
struct Generated {
    id: InstId,
    /// On the magnitude of a float.
    bound: f64,
}

struct Generator<'a, 'm> {
    b: &'a mut Builder<'m>,
    rng: Rng,
    /// What later steps may use.
    values: Vec<Generated>,
    /// How many loops and branches are round this computation.
    depth: usize,
    /// The type of most new values.
    ty: ElementType,
    /// Whether floats may be NaN or infinite.
    has_specials: bool,
}

impl Generator<'_, '_> {
    fn step(&mut self) {
        match self.rng.u32(..if self.depth < 2 { 37 } else { 33 }) {
            0..=4 => self.elementwise(),
            5..=12 => self.movement(),
            13..=15 => self.reduce(),
            16 => self.reduce_window(),
            17 => self.select_and_scatter(),
            18 => self.sort(),
            19..=21 => self.dot(),
            22..=23 => self.convolution(),
            24 => self.gather(),
            25 => self.scatter(),
            26 => self.dynamic_slice(),
            27..=28 => self.dynamic_update_slice(),
            29..=31 => self.local_change(),
            32 => self.barrier(),
            33..=34 => self.repeat(),
            _ => self.branch(),
        }
    }

    fn elementwise(&mut self) {
        use BinaryOp::*;
        let x = self.any();
        let (ty, dims) = (self.b.ty(x.id), self.b.dims(x.id));
        let y = self.shaped(ty, &dims);
        let [x, y] = [x, y].map(|value| self.within(value, 200.0));
        let id = match self.rng.u32(..8) {
            0 => {
                let direction = self.one_of(Direction::ALL);
                let (condition, negated) = (self.b.compare(direction, x.id, y.id), self.b.unary(UnaryOp::Negate, y.id));
                self.b.select(condition, x.id, negated)
            }
            1 => {
                let ty = self.one_of(&[F32, F64, Bf16, F16, S8, U8, S16, S32, U32, S64, U64]);
                let converted = self.converted(x, ty);
                return self.keep(converted.id, converted.bound);
            }
            _ => {
                let op = self.one_of(&[Add, Add, Subtract, Multiply, Maximum, Minimum]);
                self.b.binary(op, x.id, y.id)
            }
        };
        self.keep(id, (x.bound * y.bound).max(x.bound + y.bound));
    }

    /// Offers an array, or each of a tuple's, to later steps.
    fn keep(&mut self, id: InstId, bound: f64) {
        self.values.extend(self.b.elements(id).into_iter().map(|id| Generated { id, bound }));
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut dims = Vec::from_iter(0..rank);
        if !self.one_in(3) {
            self.rng.shuffle(&mut dims);
        }
        dims
    }

    fn subset(&mut self, rank: usize) -> Vec<usize> {
        (0..rank).filter(|_| self.rng.bool()).collect()
    }

    /// Sizes whose product is at most `most`.
    fn sizes(&mut self, rank: usize, mut most: i64) -> Vec<i64> {
        let mut sizes = Vec::new();
        for remaining in (1..=rank).rev() {
            let fair = (most as f64).powf(1.0 / remaining as f64) as i64;
            let size = match self.rng.u32(..100) {
                0 => 0,
                1..10 => 1,
                10..25 => self.rng.i64(2..6),
                25..45 => 1 << fair.max(1).ilog2(),
                _ => self.rng.i64(fair / 2 + 1..=fair * 2 + 1),
            };
            sizes.push(size.min(most));
            most /= size.clamp(1, most);
        }
        self.rng.shuffle(&mut sizes);
        sizes
    }

    /// Mostly a recent value, so that chains form.
    fn any(&mut self) -> Generated {
        let usable = self.values.iter().filter(|value| self.b.array(value.id).element_count() <= MOST_ELEMENTS);
        let usable: Vec<Generated> = usable.copied().collect();
        match (usable.last(), self.rng.u32(..10)) {
            (Some(&last), 0..6) => last,
            (Some(_), 6..9) => self.one_of(&usable),
            _ => {
                let most = self.one_of(&[12, 100, 100, 1000, 1000, 6000, 6000, 70_000]);
                let rank = self.one_of(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]);
                let dims = self.sizes(rank, if self.depth == 0 { most } else { most.min(300) });
                self.fresh(self.ty, &dims)
            }
        }
    }

    fn fresh(&mut self, ty: ElementType, dims: &[i64]) -> Generated {
        let shape = ArrayShape::new(ty, dims);
        let id = if self.depth > 0 || (shape.element_count() < 50 && self.one_in(5)) {
            self.b.constant(whole_numbers(&shape, &mut self.rng))
        } else {
            self.b.parameter(shape)
        };
        self.keep(id, SMALL);
        Generated { id, bound: SMALL }
    }

    /// A value of this shape: one that exists, one made from another, or a new one.
    fn shaped(&mut self, ty: ElementType, dims: &[i64]) -> Generated {
        let alike: Vec<Generated> = self.values.iter().copied().filter(|value| self.b.dims(value.id) == dims).collect();
        let value = match self.rng.u32(..10) {
            0..6 if !alike.is_empty() => self.one_of(&alike),
            6 if !dims.is_empty() => {
                let dim = self.rng.usize(..dims.len());
                let line = self.shaped(ty, &dims[dim..=dim]);
                Generated { id: self.b.broadcast(line.id, dims, &[dim]), ..line }
            }
            choice if choice > 7 || (self.depth > 0 && choice > 1) => {
                let source = self.any();
                self.resized(source, dims)
            }
            _ => self.fresh(ty, dims),
        };
        self.converted(value, ty)
    }

    /// The elements of `source`, repeated or cut short.
    fn resized(&mut self, source: Generated, dims: &[i64]) -> Generated {
        let (have, want) = (self.b.array(source.id).element_count(), dims.iter().product::<i64>());
        if have == 0 {
            return self.fresh(self.ty, dims);
        }
        let (flat, copies) = (self.b.reshape(source.id, &[have]), want / have + 1);
        let repeated = self.b.broadcast(flat, &[copies, have], &[1]);
        let repeated = self.b.reshape(repeated, &[copies * have]);
        let start = self.rng.i64(0..=copies * have - want);
        let part = self.b.slice_in_dim(repeated, 0, start, start + want);
        Generated { id: self.b.reshape(part, dims), ..source }
    }

    fn converted(&mut self, value: Generated, ty: ElementType) -> Generated {
        let value = match (self.b.ty(value.id).is_float(), ty.is_float()) {
            (false, true) => self.made_small(value),
            (true, true) => self.within(value, 200.0),
            (true, false) => Generated { id: self.b.convert(value.id, S32), ..value },
            (false, false) => value,
        };
        Generated { id: self.b.convert(value.id, ty), ..value }
    }

    fn within(&mut self, value: Generated, bound: f64) -> Generated {
        if value.bound > bound && self.b.ty(value.id).is_float() { self.made_small(value) } else { value }
    }

    fn made_small(&mut self, value: Generated) -> Generated {
        let (whole, modulus) = (self.b.convert(value.id, S32), self.b.int(S32, SMALL as i32));
        let small = self.b.binary(BinaryOp::Remainder, whole, modulus);
        let ty = self.b.ty(value.id);
        Generated { id: self.b.convert(small, if ty.is_float() { ty } else { S32 }), bound: SMALL }
    }

    fn finite(&mut self, id: InstId) -> InstId {
        if self.has_specials && self.b.ty(id).is_float() {
            self.made_small(Generated { id, bound: SMALL }).id
        } else {
            id
        }
    }

    /// A value of this shape that may go into a sum.
    fn small(&mut self, ty: ElementType, dims: &[i64]) -> InstId {
        let value = self.shaped(ty, dims);
        self.within(value, SMALL).id
    }

    fn any_small(&mut self) -> InstId {
        let value = self.any();
        self.within(value, SMALL).id
    }

    /// Indices, of which some are at or near the ends of their type.
    fn wild_indices(&mut self, ty: ElementType, dims: &[i64], last: i64) -> InstId {
        let indices = self.indices(ty, dims, last);
        if !self.one_in(3) {
            return indices;
        }
        let (least, greatest) = ty.integer_range();
        let (usual, extreme) = (
            self.rng.i64(0..=last.min(2)),
            self.one_of(&[least, greatest, greatest - 1, greatest / 2 + 1, (1 << 32).min(greatest)]),
        );
        let (usual, extreme) = (self.b.int(ty, usual), self.b.int(ty, extreme));
        let is_replaced = self.b.compare(Direction::Le, indices, usual);
        self.b.select(is_replaced, extreme, indices)
    }

    /// Indices, mostly in `0..=last`.
    fn indices(&mut self, ty: ElementType, dims: &[i64], last: i64) -> InstId {
        let (source, modulus, one) = (self.shaped(S32, dims), self.b.int(S32, last + 3), self.b.int(S32, 1));
        let magnitude = self.b.unary(UnaryOp::Abs, source.id);
        let reduced = self.b.binary(BinaryOp::Remainder, magnitude, modulus);
        let shifted = self.b.binary(BinaryOp::Subtract, reduced, one);
        self.b.convert(shifted, ty)
    }

    fn index_type(&mut self) -> ElementType {
        self.one_of(&[S32, S32, S32, S64, U32, S8, U8, U64])
    }
}
