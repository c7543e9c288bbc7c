//! Elementwise arithmetic written with operators, for expansions that are long formulas.

mod arrays;
mod loops;
mod range;

pub use loops::{repeat, repeat_while};
pub use range::epsilon_and_tiniest;

use crate::array::ElementType;
use crate::hlo::{BinaryOp, Builder, Direction, InstId, UnaryOp};
use std::cell::RefCell;
use std::ops;

/// The Bernoulli numbers B2, B4, ..., for asymptotic series.
pub const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// The positive root of digamma, as the sum of two numbers.
pub const DIGAMMA_ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];

/// Lends a builder to the terms of a formula.
pub struct Formula<'b, 'm>(RefCell<&'b mut Builder<'m>>);

impl<'b, 'm> Formula<'b, 'm> {
    pub fn new(builder: &'b mut Builder<'m>) -> Self {
        Self(RefCell::new(builder))
    }

    pub fn term(&self, id: InstId) -> Term<'_> {
        Term { formula: self, id, ty: self.0.borrow().ty(id) }
    }
}

/// Hides the builder's lifetimes from [`Term`].
trait Build {
    fn lend(&self, step: &mut dyn FnMut(&mut Builder));
}

impl Build for Formula<'_, '_> {
    fn lend(&self, step: &mut dyn FnMut(&mut Builder)) {
        step(&mut self.0.borrow_mut());
    }
}

/// An array in a formula. Each operation on it adds instructions, broadcasting scalars and sizes of 1 as needed.
#[derive(Clone, Copy)]
pub struct Term<'f> {
    formula: &'f dyn Build,
    pub id: InstId,
    pub ty: ElementType,
}

/// A term, or a number that takes the type of the term it meets.
pub trait Operand<'f>: Copy {
    fn beside(self, other: Term<'f>) -> Term<'f>;
}

impl<'f> Operand<'f> for Term<'f> {
    fn beside(self, _: Term<'f>) -> Term<'f> {
        self
    }
}

impl<'f> Operand<'f> for f64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        other.build(|b| b.float(other.ty, self))
    }
}

impl<'f> Operand<'f> for u64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        other.build(|b| b.int(other.ty, self))
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*;
     compare: $($compare:ident $direction:ident),*) => {
        $(pub fn $unary(self) -> Self {
            self.unary(UnaryOp::$unary_op)
        })*
        $(pub fn $binary(self, other: impl Operand<'f>) -> Self {
            self.binary(BinaryOp::$binary_op, other)
        })*
        $(pub fn $compare(self, other: impl Operand<'f>) -> Self {
            let other = other.beside(self);
            self.build(|b| b.compare(Direction::$direction, self.id, other.id))
        })*
    };
}

impl<'f> Term<'f> {
    /// Anything else that the builder can make.
    pub fn build(self, step: impl FnOnce(&mut Builder) -> InstId) -> Self {
        let id = self.lend(step);
        Self { id, ty: self.lend(|b| b.ty(id)), ..self }
    }

    /// Runs `step` on the builder. No term of this formula may be used meanwhile.
    pub fn lend<R>(self, step: impl FnOnce(&mut Builder) -> R) -> R {
        let (mut step, mut result) = (Some(step), None);
        self.formula.lend(&mut |b| result = step.take().map(|step| step(b)));
        result.expect("the step has run")
    }

    /// `value` everywhere, with this term's shape.
    pub fn filled(self, value: f64) -> Self {
        self.build(|b| b.full_like(self.id, value))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.build(|b| b.unary(op, self.id))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'f>) -> Self {
        let other = other.beside(self);
        self.build(|b| b.binary(op, self.id, other.id))
    }

    pub fn convert(self, ty: ElementType) -> Self {
        self.build(|b| b.convert(self.id, ty))
    }

    methods! {
        unary: abs Abs, cos Cos, cosh Cosh, exp Exp, expm1 Expm1, floor Floor, is_finite IsFinite, log Log,
            log1p Log1p, sin Sin, sinh Sinh, sqrt Sqrt;
        binary: atan2 Atan2, max Maximum, min Minimum, pow Power;
        compare: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge
    }

    /// `value` where `condition` holds, and this term elsewhere.
    pub fn unless(self, condition: Self, value: impl Operand<'f>) -> Self {
        let value = value.beside(self);
        self.build(|b| b.select(condition.id, value.id, self.id))
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// Whether a float's sign bit is set, as it is in -0.
    pub fn is_sign_negative(self) -> Self {
        let signed = ElementType::integer(crate::array::TypeClass::Signed, self.ty.bits()).expect("a float's width");
        self.build(|b| b.bitcast(self.id, signed)).lt(0)
    }

    /// Negated where the sign bit of `sign` is set.
    pub fn times_sign_of(self, sign: Self) -> Self {
        self.unless(sign.is_sign_negative(), -self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'f, O: Operand<'f>> ops::$trait<O> for Term<'f> {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'f> ops::$trait<Term<'f>> for f64 {
            type Output = Term<'f>;

            fn $method(self, other: Term<'f>) -> Term<'f> {
                self.beside(other).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
