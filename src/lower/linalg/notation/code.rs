//! Tasks, loops, branches and variables.

use super::{Element, Lanes, Number, Term};
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Operand, Prim};
use crate::lower::cpu::Share;
use crate::machine::Processor;
use std::marker::PhantomData;

/// The trips that estimates assume of a loop whose bounds are found at run time.
const USUAL_TRIPS: u64 = 16;

/// The kernel that is being built. Statements are added in the order of the calls.
#[derive(Clone, Copy)]
pub struct Code<'b>(Term<'b>);

impl<'b> Term<'b> {
    pub fn code(self) -> Code<'b> {
        Code(self.build(|b, _| b.bits(Prim::I64, 0)))
    }
}

impl<'b> Code<'b> {
    pub fn int(self, value: impl Operand) -> Term<'b> {
        self.0.like(value)
    }

    pub fn float(self, prim: Prim, value: f64) -> Term<'b> {
        self.0.build(|b, _| b.float(prim, value))
    }

    pub(super) fn with_builder<T>(self, use_it: impl FnOnce(&mut Builder) -> T) -> T {
        let mut result = None;
        self.0.build(|b, value| {
            result = Some(use_it(b));
            value
        });
        result.expect("the closure has run")
    }

    /// Takes the builder away from the terms, for one of its methods that has a body.
    fn nest(self, method: impl FnOnce(&mut Builder)) {
        let mut taken = self.with_builder(|b| std::mem::replace(b, Builder::new(b.machine)));
        method(&mut taken);
        self.with_builder(|b| *b = taken);
    }

    /// Gives it back to them within that body.
    fn inside<T>(self, taken: &mut Builder, body: impl FnOnce() -> T) -> T {
        self.with_builder(|b| std::mem::swap(b, taken));
        let result = body();
        self.with_builder(|b| std::mem::swap(b, taken));
        result
    }

    /// How many values of a type fill a register. A GPU's thread works on one at a time.
    pub fn register_lanes(self, prim: Prim) -> i64 {
        let machine = self.0.machine();
        if machine.instructions.has_parallel_lanes { (machine.vector_bytes / prim.bytes()).into() } else { 1 }
    }

    /// How many vectors can be held at once.
    pub fn registers(self) -> i64 {
        match self.0.machine().processor {
            // The steps' tiles take at least 16, so a processor with fewer spills some.
            Processor::Cpu(cpu) => cpu.vector_registers.max(16).into(),
            // A thread may have 255 words.
            Processor::Gpu(_) => 32,
        }
    }

    /// Runs `body` for each index in an array of sizes `dims`, in any order. One run takes about `cycles`.
    /// It must enclose all else that the kernel does.
    pub fn in_parallel<const RANK: usize>(self, dims: [i64; RANK], cycles: i64, body: impl FnOnce([Term<'b>; RANK])) {
        let count: i64 = dims.iter().product();
        let run = |b: &mut Builder, number: Expr| {
            let number = self.0.with(b.index_value(&number));
            let index = |at: usize| number.quotient(dims[at + 1..].iter().product()).modulo(dims[at]);
            self.inside(b, || body(std::array::from_fn(index)));
        };
        self.nest(|b| match b.machine.processor {
            Processor::Cpu(_) => Share::declare(b, count as f64 * cycles as f64, &count.into()).for_each(b, run),
            Processor::Gpu(_) => {
                let block = b.tasks(count);
                run(b, block);
            }
        });
    }

    fn counted(self, start: Term<'b>, end: Term<'b>, body: impl FnOnce(Term<'b>) -> Option<Term<'b>>) {
        let trips = start.as_constant().zip(end.as_constant()).map_or(USUAL_TRIPS, |(a, z)| z.saturating_sub(a));
        self.nest(|b| {
            b.for_range_while([start.value(), end.value()], trips, |b, counter| {
                self.inside(b, || body(self.0.with(counter)).map(Term::value))
            })
        });
    }

    /// For each position from `start` up to `end`, which is left out.
    pub fn each(self, start: impl Operand, end: impl Operand, body: impl FnOnce(Term<'b>)) {
        self.counted(self.int(start), self.int(end), |position| {
            body(position);
            None
        });
    }

    /// For the same positions, last first.
    pub fn each_down(self, start: impl Operand, end: impl Operand, body: impl FnOnce(Term<'b>)) {
        self.each(start, end, |position| body(self.int(start) + end - 1 - position));
    }

    /// For `start`, `start + step` and so on, below `end`.
    pub fn each_by(self, start: impl Operand, end: impl Operand, step: i64, body: impl FnOnce(Term<'b>)) {
        let count = (self.int(end) - start + (step - 1)) / step;
        self.each(0, count, |trip| body(trip * step + start));
    }

    /// Runs `body` until it gives false, but at most `most` times, so that no input can make a kernel hang.
    pub fn repeat_while(self, most: impl Operand, body: impl FnOnce(Term<'b>) -> Term<'b>) {
        self.counted(self.int(0), self.int(most), |trip| Some(body(trip)));
    }

    pub fn when(self, condition: Term<'b>, body: impl FnOnce()) {
        self.nest(|b| b.when(condition.value(), |b| self.inside(b, body)));
    }

    pub fn either(self, condition: Term<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.when(condition, then);
        self.when(!condition, otherwise);
    }

    /// It has the lanes of its first value, and is complex only if that is.
    pub fn variable<T: Element<'b>>(self, first: T) -> Variable<'b, T> {
        let declare = |part: Term| self.with_builder(|b| b.variable(b.type_of(part.value())));
        let Number { re, im } = first.to_number();
        let place = Place { re: declare(re), im: im.map(declare) };
        let variable = Variable { code: self, place, lanes: re.lanes().into(), element: PhantomData };
        variable.set(first);
        variable
    }
}

/// The buffers of the parts of some numbers.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub re: BufferId,
    pub im: Option<BufferId>,
}

impl Place {
    fn offset(self, b: &mut Builder, at: Lanes) -> Expr {
        // A range that passes the end keeps the load within the loops that make it safe.
        b.as_index(at.first.value(), 0, b.describe(self.re).len) + Expr::lane(at.count as u32)
    }

    pub fn load(self, at: Lanes) -> Number {
        let load = |buffer| {
            at.first.build(|b, _| {
                let offset = self.offset(b, at);
                b.load(buffer, &offset)
            })
        };
        Number { re: load(self.re), im: self.im.map(load) }
    }

    pub fn store(self, at: Lanes, number: Number) {
        debug_assert!(self.im.is_some() || number.im.is_none(), "a complex number is stored as a real one");
        let parts = [Some((self.re, number.re)), self.im.map(|buffer| (buffer, number.imag()))];
        for (buffer, part) in parts.into_iter().flatten() {
            part.code().with_builder(|b| {
                let offset = self.offset(b, at);
                b.store(buffer, &offset, part.value());
            });
        }
    }
}

#[derive(Clone, Copy)]
pub struct Variable<'b, T = Term<'b>> {
    code: Code<'b>,
    place: Place,
    lanes: i64,
    element: PhantomData<T>,
}

impl<'b, T: Element<'b>> Variable<'b, T> {
    pub fn get(self) -> T {
        T::from_number(self.place.load(Lanes::new(self.code.int(0), self.lanes)))
    }

    pub fn set(self, value: T) {
        self.place.store(Lanes::new(self.code.int(0), self.lanes), value.to_number());
    }

    pub fn update(self, next: impl FnOnce(T) -> T) {
        self.set(next(self.get()));
    }
}
