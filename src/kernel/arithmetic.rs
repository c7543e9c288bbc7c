//! Arithmetic on values. Scalars and vectors mix freely: a scalar stands for itself in every lane.

use super::*;
use crate::machine::DotOpcode;

/// A value, or a number that takes the type of the value beside it.
pub trait Operand: Copy {
    fn to_value(self, b: &mut Builder, prim: Prim) -> Value;
}

impl Operand for Value {
    fn to_value(self, b: &mut Builder, prim: Prim) -> Value {
        debug_assert_eq!(b.prim(self), prim, "operands differ in type");
        self
    }
}

impl Operand for f64 {
    fn to_value(self, b: &mut Builder, prim: Prim) -> Value {
        b.float(prim, self)
    }
}

impl Operand for i64 {
    fn to_value(self, b: &mut Builder, prim: Prim) -> Value {
        if prim.is_float() { b.float(prim, self as f64) } else { b.bits(prim, self as u64) }
    }
}

macro_rules! binary_methods {
    ($($method:ident $op:ident,)*) => {$(
        pub fn $method(&mut self, lhs: Value, rhs: impl Operand) -> Value {
            self.binary(Binary::$op, lhs, rhs)
        }
    )*};
}

impl Builder {
    /// A scalar constant with these low bits.
    pub fn bits(&mut self, prim: Prim, bits: u64) -> Value {
        self.pure(Node::Constant(bits & (u64::MAX >> (64 - prim.bits()))), Type { prim, lanes: 1 })
    }

    pub fn float(&mut self, prim: Prim, value: f64) -> Value {
        debug_assert!(matches!(prim, Prim::F32 | Prim::F64));
        self.bits(prim, if prim == Prim::F32 { (value as f32).to_bits().into() } else { value.to_bits() })
    }

    pub fn boolean(&mut self, value: bool) -> Value {
        self.bits(Prim::I1, value.into())
    }

    /// A constant vector of integers.
    pub fn integers(&mut self, prim: Prim, lanes: &[i64]) -> Value {
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.bits(prim, lanes[0] as u64);
        }
        let bits = lanes.iter().map(|&lane| lane as u64 & (u64::MAX >> (64 - prim.bits()))).collect();
        self.pure(Node::Constants(bits), Type { prim, lanes: lanes.len() as u32 })
    }

    /// The bits of a value that is one constant in every lane.
    pub fn as_constant(&self, value: Value) -> Option<u64> {
        match self.node(value) {
            Node::Constant(bits) => Some(*bits),
            _ => None,
        }
    }

    /// Gives a scalar `lanes` lanes. A vector must have them already.
    pub fn splat(&mut self, value: Value, lanes: u32) -> Value {
        let ty = self.type_of(value);
        if ty.lanes == lanes {
            return value;
        }
        assert_eq!(ty.lanes, 1, "vectors differ in lanes");
        let node = self.as_constant(value).map_or(Node::Splat(value), Node::Constant);
        self.pure(node, Type { lanes, ..ty })
    }

    /// The values with equal lanes, and the type of the last.
    fn matched<const N: usize>(&mut self, values: [Value; N]) -> ([Value; N], Type) {
        let lanes = values.iter().map(|&value| self.lanes(value)).fold(1, u32::max);
        let values = values.map(|value| self.splat(value, lanes));
        (values, self.type_of(values[N - 1]))
    }

    pub fn unary(&mut self, op: Unary, operand: Value) -> Value {
        self.pure(Node::Unary(op, operand), self.type_of(operand))
    }

    pub fn binary(&mut self, op: Binary, lhs: Value, rhs: impl Operand) -> Value {
        let rhs = rhs.to_value(self, self.prim(lhs));
        let ([lhs, rhs], ty) = self.matched([lhs, rhs]);
        let is_identity = !ty.prim.is_float()
            && match (op, self.as_constant(rhs)) {
                (Binary::Add | Binary::Sub | Binary::Or | Binary::Xor | Binary::Shl | Binary::LShr, Some(0)) => true,
                (Binary::Mul, Some(1)) => true,
                (Binary::And, Some(1)) => ty.prim == Prim::I1,
                _ => false,
            };
        if is_identity { lhs } else { self.pure(Node::Binary(op, lhs, rhs), ty) }
    }

    binary_methods! { add Add, sub Sub, mul Mul, div Div, and And, or Or, xor Xor, shl Shl, lshr LShr, ashr AShr, }

    pub fn not(&mut self, operand: Value) -> Value {
        self.xor(operand, -1)
    }

    /// `a × b + c`, rounded once whatever that costs.
    pub fn fma(&mut self, a: Value, b: impl Operand, c: impl Operand) -> Value {
        let prim = self.prim(a);
        let (b, c) = (b.to_value(self, prim), c.to_value(self, prim));
        let ([a, b, c], ty) = self.matched([a, b, c]);
        self.pure(Node::Fma(a, b, c), ty)
    }

    /// `a × b + c` for any type, fused where the machine can.
    pub fn mul_add(&mut self, a: Value, b: impl Operand, c: impl Operand) -> Value {
        if self.machine.instructions.has_fma && self.prim(a).is_float() {
            return self.fma(a, b, c);
        }
        let product = self.mul(a, b);
        self.add(product, c)
    }

    /// In each `I32` lane, the product of the operands' low signed halves plus that of their high ones.
    pub fn sum_of_half_products(&mut self, lhs: Value, rhs: Value) -> Value {
        let (words, Type { lanes, .. }) = self.matched([lhs, rhs]);
        let [lhs, rhs] = words.map(|word| {
            let halves = self.reinterpret(word, Prim::I16);
            self.cast(Cast::Signed, halves, Prim::I32)
        });
        // LLVM knows this form as x86's pmaddwd.
        let products = self.mul(lhs, rhs);
        let [low, high] = [0, 1].map(|half| self.shuffle(products, products, (0..lanes).map(|lane| 2 * lane + half)));
        self.add(low, high)
    }

    /// A dot instruction on two factors and a sum. One that multiplies word by word may have any number of lanes.
    pub fn dot(&mut self, opcode: DotOpcode, [lhs, rhs, sum]: [Value; 3]) -> Value {
        let words = match opcode {
            // Only their second factor can be a lane.
            DotOpcode::Sdot | DotOpcode::Udot => [rhs, self.as_element(lhs, sum), sum],
            DotOpcode::Usdot => [self.as_element(lhs, sum), self.as_element(rhs, sum), sum],
            _ => [lhs, rhs, sum],
        };
        self.dot_in_whole_registers(opcode, words)
    }

    /// A scalar factor for each lane of `sum`, in the form that gives Arm's by-element instructions. A plain splat would
    /// be loaded by `ld1r`, which takes a vector pipe and has no offset.
    fn as_element(&mut self, factor: Value, sum: Value) -> Value {
        let ty = self.type_of(factor);
        if ty.lanes > 1 || self.as_constant(factor).is_some() {
            return factor;
        }
        let register = self.pure(Node::FirstLane(factor), Type { lanes: self.machine.vector_bytes / 4, ..ty });
        self.shuffle(register, register, vec![0; self.lanes(sum) as usize])
    }

    fn dot_in_whole_registers(&mut self, opcode: DotOpcode, words: [Value; 3]) -> Value {
        let (words, ty) = self.matched(words);
        let lanes = self.machine.vector_bytes / 4;
        if ty.lanes > lanes {
            let half = ty.lanes.div_ceil(2);
            let [low, high] = [0, half].map(|start| {
                let part = |word| self.shuffle(word, word, (start..start + half).map(|lane| lane % ty.lanes));
                let parts = words.map(part);
                self.dot_in_whole_registers(opcode, parts)
            });
            return self.shuffle(low, high, 0..ty.lanes);
        }
        let [lhs, rhs, sum] = words.map(|word| self.shuffle(word, word, (0..lanes).map(|lane| lane % ty.lanes)));
        let whole = self.pure(Node::Dot(opcode, lhs, rhs, sum), Type { lanes, ..ty });
        self.lane_range(whole, 0, ty.lanes)
    }

    pub fn compare(&mut self, predicate: Predicate, lhs: Value, rhs: impl Operand) -> Value {
        let rhs = rhs.to_value(self, self.prim(lhs));
        let ([lhs, rhs], ty) = self.matched([lhs, rhs]);
        self.pure(Node::Compare(predicate, lhs, rhs), Type { prim: Prim::I1, ..ty })
    }

    pub fn select(&mut self, condition: Value, on_true: Value, on_false: impl Operand) -> Value {
        let on_false = on_false.to_value(self, self.prim(on_true));
        if let Some(bit) = self.as_constant(condition) {
            return if bit == 1 { on_true } else { on_false };
        }
        let ([condition, on_true, on_false], ty) = self.matched([condition, on_true, on_false]);
        self.pure(Node::Select(condition, on_true, on_false), ty)
    }

    /// Converts each lane; with [`Cast::Bits`], to a type of the same width.
    pub fn cast(&mut self, cast: Cast, operand: Value, prim: Prim) -> Value {
        let ty = self.type_of(operand);
        if ty.prim == prim { operand } else { self.pure(Node::Cast(cast, operand), Type { prim, ..ty }) }
    }

    /// The same bits as lanes of another width, little-endian.
    pub fn reinterpret(&mut self, operand: Value, prim: Prim) -> Value {
        let ty = self.type_of(operand);
        self.pure(Node::Cast(Cast::Bits, operand), Type { prim, lanes: ty.lanes * ty.prim.bits() / prim.bits() })
    }

    /// Whether any lane of a mask is set.
    pub fn any(&mut self, mask: Value) -> Value {
        let lanes = self.lanes(mask);
        if lanes == 1 {
            return mask;
        }
        if lanes > 64 {
            let (low, high) = (self.lane_range(mask, 0, 64), self.lane_range(mask, 64, lanes - 64));
            let (low, high) = (self.any(low), self.any(high));
            return self.or(low, high);
        }
        let prim = Prim::integer(lanes);
        let padded = self.shuffle(mask, mask, (0..prim.bits()).map(|lane| lane % lanes));
        let word = self.reinterpret(padded, prim);
        self.compare(Predicate::Ne, word, 0)
    }

    pub fn lane(&mut self, vector: Value, lane: u32) -> Value {
        let ty = self.type_of(vector);
        match *self.node(vector) {
            _ if ty.lanes == 1 => vector,
            Node::Splat(scalar) => scalar,
            Node::Vector(ref scalars) => scalars[lane as usize],
            _ => self.pure(Node::Lane(vector, lane), Type { lanes: 1, ..ty }),
        }
    }

    pub fn vector(&mut self, scalars: Vec<Value>) -> Value {
        let ty = Type { prim: self.prim(scalars[0]), lanes: scalars.len() as u32 };
        if ty.lanes == 1 { scalars[0] } else { self.pure(Node::Vector(scalars), ty) }
    }

    /// Picks lanes from two vectors, numbered through both.
    pub fn shuffle(&mut self, first: Value, second: Value, picks: impl IntoIterator<Item = u32>) -> Value {
        let picks: Vec<u32> = picks.into_iter().collect();
        let ([first, second], ty) = self.matched([first, second]);
        if picks.iter().copied().eq(0..ty.lanes) {
            return first;
        }
        if picks.len() == 1 || ty.lanes == 1 {
            let pick = |pick: &u32| self.lane(if *pick < ty.lanes { first } else { second }, pick % ty.lanes);
            let scalars = picks.iter().map(pick).collect();
            return self.vector(scalars);
        }
        let lanes = picks.len() as u32;
        // LLVM 22 can loop for ever on a shuffle of 64 bytes, but not on one of as many words, in whole vectors.
        if ty.prim == Prim::I8 && lanes > 32 && !picks.iter().copied().eq(picks[0]..picks[0] + lanes) {
            let [first, second] = [first, second].map(|bytes| self.cast(Cast::Unsigned, bytes, Prim::I16));
            let padding = std::iter::repeat_n(0, (lanes.next_power_of_two() - lanes) as usize);
            let words = self.shuffle(first, second, Vec::from_iter(picks.into_iter().chain(padding)));
            let bytes = self.cast(Cast::Unsigned, words, Prim::I8);
            return self.lane_range(bytes, 0, lanes);
        }
        self.pure(Node::Shuffle(first, second, picks), Type { lanes, ..ty })
    }

    /// In each lane, the entry of a table that fills a register. Only the low bits of the `I32` `positions` count, and
    /// they fill a power of two of registers.
    pub fn permute(&mut self, table: &[f32], positions: Value) -> Value {
        let (ty, lanes) = (Type { prim: Prim::F32, lanes: table.len() as u32 }, self.lanes(positions));
        if lanes > ty.lanes {
            let [low, high] = [0, lanes / 2].map(|start| {
                let half = self.lane_range(positions, start, lanes / 2);
                self.permute(table, half)
            });
            return self.shuffle(low, high, 0..lanes);
        }
        let table = self.pure(Node::Constants(table.iter().map(|entry| entry.to_bits().into()).collect()), ty);
        self.pure(Node::Permute(table, positions), ty)
    }

    /// `I32` lanes whose low `bits` are those of an integer. If that was cut from such a word, it is the word.
    pub fn word_with_low_bits(&mut self, value: Value, bits: u32) -> Value {
        let mask = (1 << bits) - 1;
        match *self.node(value) {
            Node::Binary(Binary::And, whole, kept) if self.as_constant(kept).is_some_and(|it| it & mask == mask) => {
                self.word_with_low_bits(whole, bits)
            }
            Node::Cast(Cast::Unsigned | Cast::Signed, wide) if self.prim(wide) == Prim::I32 => wide,
            _ => self.cast(Cast::Unsigned, value, Prim::I32),
        }
    }

    pub fn lane_range(&mut self, vector: Value, start: u32, count: u32) -> Value {
        self.shuffle(vector, vector, start..start + count)
    }

    /// Transposes a square of vectors, a power of two of them, by exchanging one bit of row and lane at a time.
    pub fn transpose(&mut self, mut rows: Vec<Value>) -> Vec<Value> {
        let size = rows.len() as u32;
        for bit in (0..size.ilog2()).rev().map(|bit| 1 << bit) {
            for low in (0..size).filter(|row| row & bit == 0).map(|row| row as usize) {
                let (first, second) = (rows[low], rows[low + bit as usize]);
                let picks = |half: u32| {
                    (0..size).map(move |lane| (lane & !bit) + half + if lane & bit == 0 { 0 } else { size })
                };
                rows[low] = self.shuffle(first, second, picks(0));
                rows[low + bit as usize] = self.shuffle(first, second, picks(bit));
            }
        }
        rows
    }

    /// Calls the f32 or f64 form of a function of libm (libdevice on the GPU), named as for f64, on each lane.
    pub fn library(&mut self, name: &str, arguments: &[Value]) -> Value {
        let prim = self.prim(arguments[0]);
        let name = if prim == Prim::F32 { format!("{name}f") } else { name.to_owned() };
        let lanes = arguments.iter().map(|&argument| self.lanes(argument)).fold(1, u32::max);
        let call = |lane| {
            let scalars = arguments.iter().map(|&argument| self.lane(argument, lane)).collect();
            self.pure(Node::Library(name.clone(), scalars), Type { prim, lanes: 1 })
        };
        let results = (0..lanes).map(call).collect();
        self.vector(results)
    }
}
