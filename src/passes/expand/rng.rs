//! `rng` and `rng-get-and-update-state`, whose hidden state becomes a value that every loop, branch and call passes on.
//!
//! The state is a Threefry key, which is the run's seed, and a counter that starts at zero.

use super::random_bits::three_fry_bits;
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::formula::{Formula, Term};
use crate::hlo::{BinaryOp, Builder, ComputationId, CustomCallSpec, Inst, InstId, Module, Op, RngDistribution};
use std::sync::Arc;

/// Each computation that draws numbers, other than the entry, takes the counter last and gives `(result, counter)`.
pub fn thread_state(module: &mut Module) {
    let mut draws = vec![false; module.computations.len()];
    for id in module.post_order() {
        draws[id.index()] = module[id].insts.iter().any(|inst| uses_state(inst, &draws));
        if !draws[id.index()] {
            continue;
        }
        let (old, is_entry) = (module[id].clone(), id == module.entry);
        let mut b = Builder::new(module);
        let counter = match is_entry {
            true => b.int(ElementType::U64, 0),
            false => b.push(Op::Parameter(old.parameters.len()), &[], ArrayShape::scalar(ElementType::U64)),
        };
        let mut state = State { draws: &draws, counter };
        let mut values: Vec<InstId> = Vec::with_capacity(old.insts.len());
        for inst in &old.insts {
            let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
            b.origin = Arc::clone(&inst.origin);
            values.push(state.run(&mut b, inst, &operands));
        }
        let result = values[old.root.index()];
        let root = if is_entry { result } else { b.tuple(&[result, state.counter]) };
        module[id] = b.finish(old.name, root);
    }
}

fn uses_state(inst: &Inst, draws: &[bool]) -> bool {
    matches!(inst.op, Op::Rng(_) | Op::RngGetAndUpdateState { .. })
        || inst.op.callees().iter().any(|callee| draws[callee.index()])
}

#[derive(Clone, Copy)]
struct State<'a> {
    /// For each computation, whether it takes the counter.
    draws: &'a [bool],
    counter: InstId,
}

impl State<'_> {
    fn run(&mut self, b: &mut Builder, inst: &Inst, operands: &[InstId]) -> InstId {
        match &inst.op {
            Op::Rng(distribution) => self.sample(b, *distribution, operands, inst.shape.array()),
            Op::RngGetAndUpdateState { delta } => {
                let words = [key(b), self.counter];
                let delta = b.int(ElementType::U64, *delta);
                self.counter = b.binary(BinaryOp::Add, self.counter, delta);
                b.stack(&words)
            }
            Op::Call(callee) => self.call(b, *callee, operands),
            Op::While { condition, body, .. } if uses_state(inst, self.draws) => {
                // A condition cannot change a loop's state, so it runs before the loop and at the end of the body.
                let proceed = self.call(b, *condition, operands);
                let last = b.while_loop(
                    &[operands[0], proceed, self.counter],
                    |_, carried| carried[1],
                    |b, carried| {
                        let mut state = Self { counter: carried[2], ..*self };
                        let next = state.call(b, *body, &carried[..1]);
                        vec![next, state.call(b, *condition, &[next]), state.counter]
                    },
                );
                self.counter = last[2];
                last[0]
            }
            Op::Conditional(branches) if uses_state(inst, self.draws) => {
                let mut arguments = vec![operands[0]];
                let mut threaded = Vec::new();
                for (&branch, &argument) in branches.iter().zip(&operands[1..]) {
                    let pair = b.tuple(&[argument, self.counter]);
                    let shape: Shape = b[pair].shape.clone();
                    arguments.push(pair);
                    threaded.push(b.computation("branch", &[shape], |b, pair| {
                        let pair = b.elements(pair[0]);
                        let mut state = Self { counter: pair[1], ..*self };
                        let result = state.call(b, branch, &pair[..1]);
                        b.tuple(&[result, state.counter])
                    }));
                }
                let pair = b.apply(Op::Conditional(threaded), &arguments);
                self.unpack(b, pair)
            }
            op => b.push(op.clone(), operands, inst.shape.clone()),
        }
    }

    fn call(&mut self, b: &mut Builder, callee: ComputationId, arguments: &[InstId]) -> InstId {
        if !self.draws[callee.index()] {
            return b.apply(Op::Call(callee), arguments);
        }
        let pair = b.apply(Op::Call(callee), &[arguments, &[self.counter]].concat());
        self.unpack(b, pair)
    }

    fn unpack(&mut self, b: &mut Builder, pair: InstId) -> InstId {
        self.counter = b.element(pair, 1);
        b.element(pair, 0)
    }

    fn draw(&mut self, b: &mut Builder, shape: &ArrayShape) -> InstId {
        let key = key(b);
        let (counter, bits) = three_fry_bits(b, key, self.counter, &shape.dims, shape.ty.bits() == 64);
        self.counter = counter;
        bits
    }

    /// Floats are computed in f64 for f64 and in f32 for the rest, from fractions `u` (see [`fraction`]).
    ///
    /// - Uniform integers: `low + bits % (high - low)`, wrapping in the type of the bits.
    /// - Uniform floats: `low + (high - low) * u`, or `low` if that rounds to `high`.
    /// - Normal: `mean + deviation * sqrt(-2 log(1 - u1)) * cos(2 pi u2)`, from two draws in turn.
    fn sample(
        &mut self,
        b: &mut Builder,
        distribution: RngDistribution,
        operands: &[InstId],
        shape: &ArrayShape,
    ) -> InstId {
        let bits = self.draw(b, shape);
        match distribution {
            RngDistribution::Uniform => {
                let formula = Formula::new(b);
                let [low, high, bits] = [operands[0], operands[1], bits].map(|id| formula.term(id));
                if !shape.ty.is_float() {
                    let [low, high] = [low, high].map(|bound| bound.convert(bits.ty));
                    return (low + bits % (high - low)).convert(shape.ty).id;
                }
                let fraction = fraction(bits);
                let [start, end] = [low, high].map(|bound| bound.convert(fraction.ty));
                let value = (start + (end - start) * fraction).convert(shape.ty);
                value.unless(value.eq(high), low).id
            }
            RngDistribution::Normal => {
                let more_bits = self.draw(b, shape);
                let formula = Formula::new(b);
                let [first, second] = [bits, more_bits].map(|bits| fraction(formula.term(bits)));
                let [mean, deviation] = [operands[0], operands[1]].map(|id| formula.term(id).convert(first.ty));
                let standard = (-2.0 * (1.0 - first).log()).sqrt() * (std::f64::consts::TAU * second).cos();
                (mean + deviation * standard).convert(shape.ty).id
            }
        }
    }
}

fn key(b: &mut Builder) -> InstId {
    b.push(Op::CustomCall(Box::new(CustomCallSpec::seed())), &[], ArrayShape::scalar(ElementType::U64))
}

/// A number in [0, 1): the top 24 bits of a u32 as an f32, or the top 53 of a u64 as an f64.
fn fraction(bits: Term) -> Term {
    let (ty, kept) = if bits.ty == ElementType::U64 { (ElementType::F64, 53) } else { (ElementType::F32, 24) };
    (bits >> u64::from(bits.ty.bits() - kept)).convert(ty) / (1u64 << kept) as f64
}
