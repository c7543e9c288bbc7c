//! Steps in which each lane computes on its own operands.

use crate::decode::Decoder;
use crate::kernel::Flow;
use crate::registers::{LANES, Register, Value, lanes, per_lane};
use crate::types::Type;
use anyhow::Result;

type Scalar = dyn Fn([u64; 4]) -> [u64; 2] + Send + Sync;

impl Decoder<'_, '_> {
    /// The next operands, which are sources of one type.
    pub fn inputs<const N: usize>(&mut self, ty: Type) -> Result<[Register; N]> {
        let mut registers = [Register::ZERO; N];
        registers.iter_mut().try_for_each(|register| self.source(ty).map(|source| *register = source))?;
        Ok(registers)
    }

    /// A vectorised loop, for what kernels spend their time on. `function` also meets the lanes that are inactive.
    pub fn ternary<A: Value, B: Value, C: Value, D: Value>(
        &mut self,
        to: Register,
        [a, b, c]: [Register; 3],
        function: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) {
        self.emit(
            #[inline(always)]
            move |warp, _, mask| {
                let registers = &mut warp.registers;
                let (a, b, c) = (registers.get(a), registers.get(b), registers.get(c));
                registers.set(to, &per_lane(|lane| function(a[lane], b[lane], c[lane])), mask);
                Ok(Flow::Next)
            },
        );
    }

    pub fn binary<A: Value, B: Value, D: Value>(
        &mut self,
        to: Register,
        [a, b]: [Register; 2],
        function: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) {
        self.ternary(to, [a, b, Register::ZERO], move |a, b, ()| function(a, b));
    }

    pub fn unary<A: Value, D: Value>(
        &mut self,
        to: Register,
        a: Register,
        function: impl Fn(A) -> D + Send + Sync + 'static,
    ) {
        self.ternary(to, [a, Register::ZERO, Register::ZERO], move |a, (), ()| function(a));
    }

    /// A call for each active lane, on the bits of up to four operands. All such steps share one loop.
    pub fn scalar(
        &mut self,
        to: Register,
        sources: &[Register],
        function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) {
        self.scalar_pair([to, Register::SINK], sources, Box::new(move |operands| [function(operands), 0]));
    }

    pub fn scalar_pair(&mut self, to: [Register; 2], sources: &[Register], function: Box<Scalar>) {
        let sources: [_; 4] = std::array::from_fn(|number| sources.get(number).copied().unwrap_or(Register::ZERO));
        self.emit(
            #[inline(always)]
            move |warp, _, mask| {
                let (mut first, mut second) = ([0; LANES], [0; LANES]);
                let [a, b, c, d] = sources;
                let registers = &mut warp.registers;
                let (a, b, c, d) = (registers.get(a), registers.get(b), registers.get(c), registers.get(d));
                lanes(mask)
                    .for_each(|lane| [first[lane], second[lane]] = function([a[lane], b[lane], c[lane], d[lane]]));
                registers.set(to[0], &first, mask);
                if to[1] != Register::SINK {
                    registers.set(to[1], &second, mask);
                }
                Ok(Flow::Next)
            },
        );
    }
}
