//! Formulas on a kernel's values, written with operators.

use crate::array::{ElementType, FloatFormat};
use crate::kernel::{Binary, Builder, Cast, Operand, Predicate, Prim, Unary, Value};
use crate::machine::Machine;
use std::cell::{RefCell, RefMut};
use std::ops;

/// The most terms of a polynomial that each wait for the one before.
const LONGEST_HORNER_CHAIN: usize = 9;

/// Hides the lifetime of the borrowed builder, so that a [`Term`] has only one.
trait SharedBuilder {
    fn get(&self) -> RefMut<'_, Builder>;
}

impl SharedBuilder for RefCell<&mut Builder> {
    fn get(&self) -> RefMut<'_, Builder> {
        RefMut::map(self.borrow_mut(), |builder| &mut **builder)
    }
}

/// A value with its builder. Numbers beside it take its type, and `>>` shifts zeros in.
#[derive(Clone, Copy)]
pub struct Term<'b> {
    builder: &'b dyn SharedBuilder,
    value: Value,
}

/// The value of a formula in `operand`. [`Term::with`] brings in other values.
pub fn formula(b: &mut Builder, operand: Value, build: impl FnOnce(Term<'_>) -> Term<'_>) -> Value {
    build(Term { builder: &RefCell::new(b), value: operand }).value
}

/// `usual`, but in the lanes that are rare, what `formula` makes of `operands`. See [`Builder::patch_rare_lanes`].
pub fn patch_rare_lanes<'b, const RESULTS: usize, const OPERANDS: usize>(
    is_rare: Term<'b>,
    usual: [Term<'b>; RESULTS],
    operands: [Term<'b>; OPERANDS],
    formula: impl for<'c> Fn([Term<'c>; OPERANDS]) -> [Term<'c>; RESULTS],
) -> [Term<'b>; RESULTS] {
    let patched = is_rare.builder.get().patch_rare_lanes(is_rare.value, &usual.map(Term::value), |b| {
        let builder = &RefCell::new(b);
        formula(operands.map(|operand| Term { builder, value: operand.value })).map(Term::value).to_vec()
    });
    std::array::from_fn(|number| is_rare.with(patched[number]))
}

impl Operand for Term<'_> {
    fn to_value(self, b: &mut Builder, prim: Prim) -> Value {
        self.value.to_value(b, prim)
    }
}

impl<'b> Term<'b> {
    pub fn value(self) -> Value {
        self.value
    }

    /// Another value of the same kernel.
    pub fn with(self, value: Value) -> Self {
        Self { value, ..self }
    }

    pub fn build(self, build: impl FnOnce(&mut Builder, Value) -> Value) -> Self {
        self.with(build(&mut self.builder.get(), self.value))
    }

    pub fn prim(self) -> Prim {
        self.builder.get().prim(self.value)
    }

    pub fn lanes(self) -> u32 {
        self.builder.get().lanes(self.value)
    }

    pub fn machine(self) -> Machine {
        self.builder.get().machine
    }

    /// Chooses by whether this is an f32 or an f64.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.prim() == Prim::F32 { single } else { double }
    }

    pub fn format(self) -> FloatFormat {
        self.by_width(ElementType::F32, ElementType::F64).float_format().expect("a float type")
    }

    /// The float of this type just below a positive `number`.
    pub fn below(self, number: f64) -> f64 {
        self.format().decode(self.format().encode(number) - 1)
    }

    pub fn as_constant(self) -> Option<u64> {
        self.builder.get().as_constant(self.value)
    }

    pub fn as_float_constant(self) -> Option<f64> {
        self.as_constant().map(|bits| self.format().decode(bits))
    }

    /// A number of this term's type.
    pub fn like(self, number: impl Operand) -> Self {
        self.build(|b, value| number.to_value(b, b.prim(value)))
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|b, value| b.unary(op, value))
    }

    pub fn binary(self, op: Binary, rhs: impl Operand) -> Self {
        self.build(|b, value| b.binary(op, value, rhs))
    }

    pub fn compare(self, predicate: Predicate, rhs: impl Operand) -> Self {
        self.build(|b, value| b.compare(predicate, value, rhs))
    }

    pub fn eq(self, rhs: impl Operand) -> Self {
        self.compare(Predicate::Eq, rhs)
    }

    pub fn ne(self, rhs: impl Operand) -> Self {
        self.compare(Predicate::Ne, rhs)
    }

    pub fn lt(self, rhs: impl Operand) -> Self {
        self.compare(Predicate::Lt, rhs)
    }

    pub fn le(self, rhs: impl Operand) -> Self {
        self.compare(Predicate::Le, rhs)
    }

    pub fn gt(self, rhs: impl Operand) -> Self {
        self.like(rhs).lt(self)
    }

    pub fn ge(self, rhs: impl Operand) -> Self {
        self.like(rhs).le(self)
    }

    /// Unsigned `<`.
    pub fn is_below(self, rhs: impl Operand) -> Self {
        self.compare(Predicate::ULt, rhs)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// This term where `condition` holds, and `otherwise` elsewhere.
    pub fn if_else(self, condition: Self, otherwise: impl Operand) -> Self {
        self.build(|b, value| b.select(condition.value, value, otherwise))
    }

    /// This term, but `replacement` where `condition` holds.
    pub fn unless(self, condition: Self, replacement: impl Operand) -> Self {
        self.like(replacement).if_else(condition, self)
    }

    /// Converts, taking integers as signed.
    pub fn signed_to(self, prim: Prim) -> Self {
        self.build(|b, value| b.cast(Cast::Signed, value, prim))
    }

    pub fn unsigned_to(self, prim: Prim) -> Self {
        self.build(|b, value| b.cast(Cast::Unsigned, value, prim))
    }

    pub fn bits_as(self, prim: Prim) -> Self {
        self.build(|b, value| b.cast(Cast::Bits, value, prim))
    }

    pub fn to_bits(self) -> Self {
        self.bits_as(Prim::integer(self.prim().bits()))
    }

    /// The f32 or f64 with this integer's bits.
    pub fn to_float_bits(self) -> Self {
        self.bits_as(if self.prim() == Prim::I32 { Prim::F32 } else { Prim::F64 })
    }

    pub fn ashr(self, amount: impl Operand) -> Self {
        self.binary(Binary::AShr, amount)
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    /// An integer with a float's sign bit and no other.
    pub fn sign_bit(self) -> Self {
        self.to_bits() & (1 << (self.prim().bits() - 1))
    }

    /// Negated where `other` has its sign bit set.
    pub fn times_sign_of(self, other: Self) -> Self {
        (self.to_bits() ^ other.sign_bit()).to_float_bits()
    }

    /// For floats. NaN stays NaN.
    pub fn at_most(self, limit: f64) -> Self {
        self.unless(self.gt(limit), limit)
    }

    pub fn at_least(self, limit: f64) -> Self {
        self.unless(self.lt(limit), limit)
    }

    pub fn within(self, limit: f64) -> Self {
        self.at_least(-limit).at_most(limit)
    }

    /// `self × factor + addend`, fused where the machine can.
    pub fn mul_add(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.build(|b, value| b.mul_add(value, factor, addend))
    }

    /// With the lowest power's coefficient first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let horner = |x: Self, terms: Vec<Self>| {
            terms.into_iter().rev().reduce(|sum, term| sum.mul_add(x, term)).expect("a coefficient")
        };
        let mut terms = Vec::from_iter(coefficients.iter().map(|&coefficient| self.like(coefficient)));
        if terms.len() > LONGEST_HORNER_CHAIN {
            // The higher terms go in pairs, which halves the latency. The first few decide the rounding error.
            let higher = terms.split_off(3);
            terms.push(horner(self * self, higher.chunks(2).map(|pair| horner(self, pair.to_vec())).collect()));
        }
        horner(self, terms)
    }

    /// `x + x³ P(x²)`, which may lose the sign of zero.
    pub fn odd_polynomial(self, coefficients: &[f64]) -> Self {
        let square = self * self;
        (self * square).mul_add(square.polynomial(coefficients), self)
    }

    /// A function of libm with this as its first argument.
    pub fn library(self, name: &str, others: &[Self]) -> Self {
        let arguments: Vec<Value> = [self].iter().chain(others).map(|term| term.value).collect();
        self.build(|b, _| b.library(name, &arguments))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident,)*) => {$(
        impl<T: Operand> ops::$name<T> for Term<'_> {
            type Output = Self;

            fn $method(self, rhs: T) -> Self {
                self.binary(Binary::$op, rhs)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl Shl,
    Shr shr LShr,
}

impl<'b> ops::Sub<Term<'b>> for f64 {
    type Output = Term<'b>;

    fn sub(self, rhs: Term<'b>) -> Term<'b> {
        rhs.like(self) - rhs
    }
}

impl<'b> ops::Div<Term<'b>> for f64 {
    type Output = Term<'b>;

    fn div(self, rhs: Term<'b>) -> Term<'b> {
        rhs.like(self) / rhs
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.prim().is_float() { self.unary(Unary::Neg) } else { self.like(0) - self }
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.build(Builder::not)
    }
}
