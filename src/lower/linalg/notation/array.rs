//! Row-major arrays in memory, and loops of vectors along their rows.

use super::code::Place;
use super::{Code, Element, Number, Term};
use crate::kernel::{BufferId, Operand, Prim};
use std::marker::PhantomData;

const MOST_RANK: usize = 5;

/// Consecutive positions in a row, one for each lane.
#[derive(Clone, Copy)]
pub struct Lanes<'b> {
    pub first: Term<'b>,
    pub count: i64,
    /// The other lanes read as zero and keep what they hold, but must lie within the array.
    pub mask: Option<Term<'b>>,
}

impl<'b> Lanes<'b> {
    pub fn new(first: Term<'b>, count: i64) -> Self {
        Self { first, count, mask: None }
    }

    /// Each lane's position less `position`, to be compared with zero. It is an `I32`, which every vector unit compares.
    pub fn past(self, position: impl Operand) -> Term<'b> {
        let steps = self.first.build(|b, _| b.integers(Prim::I32, &Vec::from_iter(0..self.count)));
        steps + (self.first - position).signed_to(Prim::I32)
    }

    pub fn unmasked(self) -> Self {
        Self { mask: None, ..self }
    }
}

/// One position, or one for each lane.
pub trait Position<'b> {
    fn lanes(self, code: Code<'b>) -> Lanes<'b>;
}

impl<'b, T: Operand> Position<'b> for T {
    fn lanes(self, code: Code<'b>) -> Lanes<'b> {
        Lanes::new(code.int(self), 1)
    }
}

impl<'b> Position<'b> for Lanes<'b> {
    fn lanes(self, _: Code<'b>) -> Lanes<'b> {
        self
    }
}

/// An element of a matrix is `a.at(row).get(column)`. Nothing checks the bounds.
#[derive(Clone, Copy)]
pub struct Array<'b, T = Number<'b>> {
    place: Place,
    offset: Term<'b>,
    /// The last `rank` are its own.
    sizes: [i64; MOST_RANK],
    rank: usize,
    /// Of the vectors in its loops. A power of two, no longer than a row.
    pub lanes: i64,
    element: PhantomData<T>,
}

impl<'b, T: Element<'b>> Array<'b, T> {
    pub fn new(code: Code<'b>, re: BufferId, im: Option<BufferId>, dims: &[i64]) -> Self {
        let mut sizes = [1; MOST_RANK];
        sizes[MOST_RANK - dims.len()..].copy_from_slice(dims);
        let (place, offset) = (Place { re, im }, code.int(0));
        Self { place, offset, sizes, rank: dims.len(), lanes: 1, element: PhantomData }.in_registers(1)
    }

    /// With vectors that fill so many registers, if its rows are long enough.
    pub fn in_registers(self, count: i64) -> Self {
        Self { lanes: (count * self.code().register_lanes(self.prim())).min(1 << self.length().ilog2()), ..self }
    }

    /// A task's own array of the same elements, with undefined contents. A GPU has room only for small ones.
    pub fn scratch(self, dims: &[i64]) -> Self {
        let declare = || self.code().local_buffer(self.prim(), dims);
        Self::new(self.code(), declare(), self.place.im.map(|_| declare()), dims)
    }

    pub fn code(self) -> Code<'b> {
        self.offset.code()
    }

    pub fn prim(self) -> Prim {
        self.code().with_builder(|b| b.describe(self.place.re).prim)
    }

    /// How many real numbers an element is.
    pub fn parts(self) -> i64 {
        if self.place.im.is_some() { 2 } else { 1 }
    }

    #[track_caller]
    pub fn dims<const RANK: usize>(self) -> [i64; RANK] {
        self.sizes[MOST_RANK - self.rank..].try_into().expect("an array of this rank")
    }

    /// Of a row.
    pub fn length(self) -> i64 {
        self.sizes[MOST_RANK - 1]
    }

    /// The same array, from a position in its first dimension on. Its sizes are not reduced.
    pub fn starting_at(self, position: impl Operand) -> Self {
        let stride: i64 = self.sizes[MOST_RANK - self.rank + 1..].iter().product();
        Self { offset: self.offset + self.code().int(position) * stride, ..self }
    }

    /// What lies at a position in its first dimension.
    pub fn at(self, position: impl Operand) -> Self {
        Self { rank: self.rank - 1, ..self.starting_at(position) }
    }

    /// All of a row whose length is a power of two.
    pub fn whole_row(self) -> Lanes<'b> {
        Lanes::new(self.code().int(0), self.length())
    }

    /// A zero in so many lanes, which is complex if the elements are.
    pub fn zero(self, lanes: i64) -> T {
        let zero = self.offset.build(|b, _| b.bits(b.describe(self.place.re).prim, 0)).spread(lanes);
        T::from_number(Number { re: zero, im: self.place.im.map(|_| zero) })
    }

    fn locate(self, position: impl Position<'b>) -> Lanes<'b> {
        debug_assert!(self.rank <= 1, "elements are taken from rows");
        let lanes = position.lanes(self.code());
        Lanes { first: self.offset + lanes.first, ..lanes }
    }

    pub fn get(self, position: impl Position<'b>) -> T {
        let lanes = self.locate(position);
        let loaded = self.place.load(lanes);
        T::from_number(lanes.mask.map_or(loaded, |mask| loaded.only_if(mask)))
    }

    pub fn set(self, position: impl Position<'b>, value: T) {
        let (lanes, value) = (self.locate(position), value.to_number());
        self.place.store(lanes, lanes.mask.map_or(value, |mask| self.place.load(lanes).unless(mask, value)));
    }

    pub fn update(self, position: impl Position<'b>, next: impl FnOnce(T) -> T) {
        let lanes = position.lanes(self.code());
        self.set(lanes, next(self.get(lanes.unmasked())));
    }

    /// Exchanges what it has at `position` with what `other` has at `other_position`.
    pub fn swap<P: Position<'b> + Copy>(self, position: P, other: Self, other_position: P) {
        let (own, others) = (self.get(position), other.get(other_position));
        self.set(position, others);
        other.set(other_position, own);
    }

    /// Covers the positions `start..end` of any row of this length, each once. A store rewrites the other positions in
    /// its vector, so no two tasks may share a row.
    pub fn each_vector(self, start: impl Operand, end: impl Operand, body: impl FnOnce(Lanes<'b>)) {
        let (code, count) = (self.code(), self.lanes);
        if count == 1 {
            return code.each(start, end, |position| body(Lanes::new(position, 1)));
        }
        code.each_by(code.int(start).rounded_down(count), end, count, |first| {
            // The last vector of a row moves back over the one before, to stay within it.
            let (first, start) = match self.length() % count {
                0 => (first, code.int(start)),
                _ => (first.smaller(self.length() - count), first.larger(start)),
            };
            let lanes = Lanes::new(first, count);
            body(Lanes { mask: Some(lanes.past(start).ge(0) & lanes.past(end).lt(0)), ..lanes });
        });
    }

    /// Covers `start..end` and the rest of the vectors that those lie in. A row must be a whole number of vectors.
    pub fn each_whole_vector(self, start: impl Operand, end: impl Operand, body: impl FnOnce(Lanes<'b>)) {
        assert_eq!(self.length() % self.lanes, 0, "the rows are not padded");
        let code = self.code();
        code.each_by(code.int(start).rounded_down(self.lanes), end, self.lanes, |first| {
            body(Lanes::new(first, self.lanes))
        });
    }

    /// The sum of `term` over the positions `start..end` of a row. It must be zero in the lanes that are masked.
    pub fn sum(self, start: impl Operand, end: impl Operand, term: impl FnOnce(Lanes<'b>) -> Number<'b>) -> T {
        let sum = self.code().variable(self.zero(self.lanes).to_number());
        self.each_vector(start, end, |lanes| sum.update(|sum| sum + term(lanes)));
        T::from_number(sum.get().sum_of_lanes())
    }

    /// Sets all of it to zero.
    pub fn clear(self) {
        let count = self.sizes[MOST_RANK - self.rank..].iter().product();
        let mut flat = Self { rank: 1, ..self };
        flat.sizes[MOST_RANK - 1] = count;
        let flat = flat.in_registers(1);
        self.code().each_by(0, count, flat.lanes, |first| {
            flat.set(Lanes::new(first.smaller(count - flat.lanes), flat.lanes), flat.zero(1))
        });
    }
}

impl<'b> Array<'b> {
    /// The side of a square that is transposed in registers.
    pub const TILE: i64 = 8;

    /// Copies the square of a matrix that starts at this row and column to its place in the transpose.
    pub fn transpose_tile(self, row: Term<'b>, column: Term<'b>, transpose: Self) {
        let rows = Vec::from_iter((0..Self::TILE).map(|i| self.at(row + i).get(Lanes::new(column, Self::TILE))));
        let transposed = |part: fn(Number<'b>) -> Term<'b>| {
            self.code().with_builder(|b| b.transpose(rows.iter().map(|&row| part(row).value()).collect()))
        };
        let (re, im) = (transposed(|it| it.re), self.place.im.map(|_| transposed(Number::imag)));
        for (i, at) in (0..Self::TILE).zip(0..) {
            let line = Number { re: row.with(re[at]), im: im.as_ref().map(|im| row.with(im[at])) };
            transpose.at(column + i).set(Lanes::new(row, Self::TILE), line);
        }
    }
}

impl<'b> Array<'b, Term<'b>> {
    /// An element of an array of s32, as a position.
    pub fn position(self, at: impl Operand) -> Term<'b> {
        self.get(at).signed_to(Prim::I64)
    }

    pub fn set_position(self, at: impl Operand, position: impl Operand) {
        self.set(at, self.code().int(position).signed_to(Prim::I32));
    }
}

impl<'b> Code<'b> {
    fn local_buffer(self, prim: Prim, dims: &[i64]) -> BufferId {
        self.with_builder(|b| b.local(prim, dims.iter().product()))
    }

    /// See [`Array::scratch`].
    pub fn scratch(self, prim: Prim, dims: &[i64]) -> Array<'b, Term<'b>> {
        Array::new(self, self.local_buffer(prim, dims), None, dims)
    }
}
