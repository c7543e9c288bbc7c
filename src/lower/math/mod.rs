//! The maths on single elements that both targets share, for any number of lanes. `docs/numerics.md` describes it.
//!
//! The functions are vector code, with minimax polynomials from `scripts/fit-polynomials`. They branch only for rare
//! arguments: huge angles and quotients, and negative arguments of the gamma functions. A GPU keeps f64 denormals, which
//! our routines do not expect, so its f64 functions call libdevice.
//!
//! Every test run checks each function at 4,099 arguments, drawn from its working range, from all bit patterns, and
//! from beside the zeros of `sine` and the ends of `exponential`.
//!
//! A value is held in its storage form: `pred` as `I1`, an integer as the type of its bytes with zeros above its bits,
//! f32 and f64 as themselves, and a narrower float as its bits. Complex numbers are expanded before they get here.

mod coefficients;
mod conversion;
mod exponential;
mod float;
mod gamma;
mod integer;
mod logarithm;
mod narrow;
mod pair;
mod power;
mod quadrant;
mod remainder;
pub mod term;
#[cfg(test)]
mod tests;
mod trigonometry;

use crate::array::{Array, ElementType, TypeClass};
use crate::hlo::{BinaryOp, CompareOrder, Direction, Op, TernaryOp, ops};
use crate::kernel::{Builder, Cast, Predicate, Prim, Value};
use term::{Term, formula};

pub fn register_prim(ty: ElementType) -> Prim {
    match ty {
        ElementType::F32 => Prim::F32,
        ElementType::F64 => Prim::F64,
        _ => Prim::integer(ty.bits()),
    }
}

pub fn memory_prim(ty: ElementType) -> Prim {
    if ty == ElementType::Pred { Prim::I8 } else { register_prim(ty) }
}

/// Any nonzero byte is true, and bits above a sub-byte type's are ignored.
pub fn from_memory(b: &mut Builder, ty: ElementType, loaded: Value) -> Value {
    formula(b, loaded, |byte| if ty == ElementType::Pred { byte.ne(0) } else { integer::wrap(byte, ty) })
}

pub fn to_memory(b: &mut Builder, ty: ElementType, value: Value) -> Value {
    narrow::top_halves_by_shuffle(b, value).unwrap_or_else(|| b.cast(Cast::Unsigned, value, memory_prim(ty)))
}

/// The element at a row-major position.
pub fn constant(b: &mut Builder, array: &Array, position: usize) -> Value {
    let (ty, bits) = (array.shape().ty, array.bits(position) as u64);
    if ty == ElementType::Pred {
        return b.boolean(bits != 0);
    }
    b.bits(register_prim(ty), bits & (u64::MAX >> (64 - ty.bits())))
}

/// Rounds to nearest, by way of f32 where XLA:CPU does. Integers wrap; floats saturate to integers, with NaN as 0.
pub fn convert(b: &mut Builder, from: ElementType, to: ElementType, value: Value) -> Value {
    formula(b, value, |x| conversion::convert(x, from, to))
}

/// Any operation that [`Op::is_elementwise`], or a `bitcast-convert` between types of one width.
pub fn elementwise(
    b: &mut Builder,
    op: &Op,
    operand_types: &[ElementType],
    result: ElementType,
    operands: &[Value],
) -> Value {
    let ty = operand_types[0];
    formula(b, operands[0], |x| {
        let operand = |number: usize| x.with(operands[number]);
        match *op {
            Op::Unary(op) if ty.is_float() => float::unary(op, ty, x),
            Op::Unary(op) => integer::unary(op, ty, x),
            Op::Binary(op) => binary(op, ty, x, operand(1)),
            Op::Ternary(TernaryOp::Select) => operand(1).if_else(x, operand(2)),
            Op::Ternary(TernaryOp::Clamp) => {
                binary(BinaryOp::Minimum, ty, binary(BinaryOp::Maximum, ty, operand(1), x), operand(2))
            }
            Op::Ternary(TernaryOp::Fma) if ty.is_float() => float::fma(ty, x, operand(1), operand(2)),
            Op::Ternary(TernaryOp::Fma) => {
                binary(BinaryOp::Add, ty, binary(BinaryOp::Multiply, ty, x, operand(1)), operand(2))
            }
            Op::Lgamma => in_f64(gamma::lgamma, ty, x),
            Op::Digamma => in_f64(gamma::digamma, ty, x),
            Op::Compare { direction, order } => compare(direction, order, ty, x, operand(1)),
            Op::Convert => conversion::convert(x, ty, result),
            Op::BitcastConvert => x.bits_as(register_prim(result)),
            Op::StochasticConvert => conversion::stochastic(x, ty, operand(1), operand_types[1], result),
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                conversion::reduce_precision(x, ty, exponent_bits, mantissa_bits)
            }
            Op::Iota { .. }
            | Op::Size(_)
            | Op::Pad(_)
            | Op::Concatenate { .. }
            | Op::DynamicSlice
            | Op::Gather(_)
            | Op::KeptRow
            | ops!(View | Reduction | Contraction | Root | Plumbing | Fusion | ControlFlow | HostCall | Removed) => {
                unreachable!("{} is not elementwise", op.name())
            }
        }
    })
}

/// An unsigned integer that is ordered as `value` is. The partial order leaves NaN open, and here it is greatest.
pub fn sort_key(b: &mut Builder, ty: ElementType, order: CompareOrder, value: Value) -> Value {
    formula(b, value, |x| {
        if !ty.is_float() && !ty.is_signed() {
            return x.unsigned_to(memory_prim(ty));
        }
        let signed = if ty.is_float() { float::total_order_key(ty, x) } else { integer::extend(x, ty) };
        let sign_bit = (1u64 << (signed.prim().bits() - 1)) as i64;
        if !ty.is_float() || order == CompareOrder::Total {
            return signed ^ sign_bit;
        }
        let number = narrow::widen(x, ty);
        (signed.unless(number.eq(0.0), 0) ^ sign_bit).unless(number.is_nan(), -1)
    })
}

fn in_f64<'b>(function: fn(Term<'b>) -> Term<'b>, ty: ElementType, x: Term<'b>) -> Term<'b> {
    conversion::convert(function(conversion::convert(x, ty, ElementType::F64)), ElementType::F64, ty)
}

fn binary<'b>(op: BinaryOp, ty: ElementType, x: Term<'b>, y: Term<'b>) -> Term<'b> {
    if ty.is_float() { float::binary(op, ty, x, y) } else { integer::binary(op, ty, x, y) }
}

fn compare<'b>(direction: Direction, order: CompareOrder, ty: ElementType, x: Term<'b>, y: Term<'b>) -> Term<'b> {
    let [x, y] = [x, y].map(|operand| match (ty.is_float(), order) {
        (true, CompareOrder::Total) => float::total_order_key(ty, operand),
        (true, CompareOrder::Partial) => narrow::widen(operand, ty),
        (false, _) => integer::extend(operand, ty),
    });
    let is_unsigned = matches!(ty.class(), TypeClass::Pred | TypeClass::Unsigned);
    let (less, at_most) = if is_unsigned { (Predicate::ULt, Predicate::ULe) } else { (Predicate::Lt, Predicate::Le) };
    match direction {
        Direction::Eq => x.eq(y),
        Direction::Ne => x.ne(y),
        Direction::Lt => x.compare(less, y),
        Direction::Le => x.compare(at_most, y),
        Direction::Gt => y.compare(less, x),
        Direction::Ge => y.compare(at_most, x),
    }
}
