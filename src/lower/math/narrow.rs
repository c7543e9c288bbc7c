//! Between the bits of the floats below 32 bits, and f32 or f64.

use super::term::{Term, patch_rare_lanes};
use crate::array::{ElementType, FloatFormat, Specials};
use crate::kernel::{Binary, Builder, Cast, Node, Prim, Value};

pub fn format_of(ty: ElementType) -> FloatFormat {
    ty.float_format().expect("a float type")
}

pub fn wide_type(prim: Prim) -> ElementType {
    if prim == Prim::F32 { ElementType::F32 } else { ElementType::F64 }
}

/// A float in the type that it is computed in: f32, or f64 for f64.
pub fn widen(x: Term<'_>, ty: ElementType) -> Term<'_> {
    widen_to(x, ty, if ty == ElementType::F64 { Prim::F64 } else { Prim::F32 })
}

/// The number that a float stands for, in a type that holds it exactly.
pub fn widen_to(x: Term<'_>, ty: ElementType, prim: Prim) -> Term<'_> {
    if ty.bits() >= 32 {
        return x.signed_to(prim);
    }
    if let Some(bits) = x.as_constant() {
        let number = format_of(ty).decode(bits);
        // A NaN's bits and a denormal's treatment are left to the code below.
        if number == 0.0 || number.abs() >= f32::MIN_POSITIVE.into() {
            return x.build(|b, _| b.float(prim, number));
        }
    }
    match ty {
        ElementType::Bf16 => (x.unsigned_to(Prim::I32) << 16).to_float_bits().signed_to(prim),
        ElementType::F16 if x.machine().instructions.has_f16_conversion => {
            x.bits_as(Prim::F16).signed_to(Prim::F32).signed_to(prim)
        }
        _ if let Some(number) = widen_through_f16(x, ty) => number.signed_to(prim),
        _ => decode(x.unsigned_to(Prim::integer(prim.bits())), Formats::new(ty, prim)),
    }
}

/// An 8-bit float's fields fit in those of an f16, which one instruction then widens, denormals too.
fn widen_through_f16(x: Term<'_>, ty: ElementType) -> Option<Term<'_>> {
    /// The bits of the f16 that the f8's exponent and mantissa move to.
    const MAGNITUDE: i64 = 0x7f << 7;
    const F16_NAN: i64 = 0x7e00;
    let (format, instructions) = (format_of(ty), x.machine().instructions);
    (instructions.has_f16_conversion && instructions.has_parallel_lanes && ty.bits() == 8).then_some(())?;
    if ty == ElementType::F8E5M2 {
        return Some(widen(x.unsigned_to(Prim::I16) << 8, ElementType::F16));
    }
    // The sign is extended over the exponent's top bit, which is then cleared.
    let half = (x.signed_to(Prim::I16) << 7) & !0x4000;
    let (is_nan, nan) = match (format.exponent_bits, format.specials) {
        (4, Specials::AllOnesNan) => ((half & MAGNITUDE).eq(MAGNITUDE), half ^ (MAGNITUDE ^ F16_NAN)),
        (4, Specials::NegativeZeroNan) => (half.eq(0x8000), half | F16_NAN),
        _ => return None,
    };
    let scale = libm::ldexp(1.0, format_of(ElementType::F16).bias - format.bias);
    Some(widen(half.unless(is_nan, nan), ElementType::F16) * scale)
}

/// Rounds an f32 or f64 to the nearest float of type `ty`.
pub fn round(x: Term<'_>, ty: ElementType) -> Term<'_> {
    match (x.prim(), ty) {
        (_, ElementType::F32) => x.signed_to(Prim::F32),
        (_, ElementType::F64) => x.signed_to(Prim::F64),
        (Prim::F32, ElementType::Bf16) if x.machine().instructions.has_bf16_rounding => {
            x.build(|b, x| b.round_to_bf16(x))
        }
        (Prim::F32, ElementType::Bf16) => {
            let bits = x.to_bits();
            top_half(carry_to_nearest(bits, 16).unless(x.is_nan(), bits | 0x40_0000))
        }
        (Prim::F32, ElementType::F16) if x.machine().instructions.has_f16_conversion => {
            x.signed_to(Prim::F16).to_bits()
        }
        (prim, _) => encode(x, Formats::new(ty, prim)).unsigned_to(Prim::integer(ty.bits())),
    }
}

/// XLA:CPU has no operations on floats below 16 bits. It does them in this type, and converts the result.
pub fn stand_in(ty: ElementType) -> ElementType {
    match ty {
        ElementType::F8E8M0Fnu => ElementType::F32,
        _ if ty.bits() < 16 => ElementType::F16,
        _ => ty,
    }
}

/// [`round`] for the result of an operation, which passes through the [`stand_in`].
pub fn round_result(x: Term<'_>, ty: ElementType) -> Term<'_> {
    let through = stand_in(ty);
    round(if through == ty { x } else { widen(round(x, through), through) }, ty)
}

/// Whether `ty` is bf16, and a NaN that one instruction makes of it is an operand's or the default one. Its low half is
/// then zero, and no rounding carries out of that.
pub fn rounds_without_nan_test(x: Term<'_>, ty: ElementType) -> bool {
    ty == ElementType::Bf16 && x.machine().instructions.propagates_nan_payloads
}

/// [`round_result`] for one instruction on values of `ty`.
pub fn round_arithmetic(x: Term<'_>, ty: ElementType) -> Term<'_> {
    if rounds_without_nan_test(x, ty) { top_half(carry_to_nearest(x.to_bits(), 16)) } else { round_result(x, ty) }
}

/// An odd square is 1 modulo 4, so at a tie the even neighbour is always the lower.
pub fn bf16_square(x: Term<'_>) -> Term<'_> {
    top_half((x * x).to_bits() + 0x7fff)
}

/// A quotient of 8-bit numbers is never within 2^-17 of a tie. So rounding needs no rule for ties, and a divisor that
/// the lanes share may be inverted once.
pub fn bf16_quotient<'b>(x: Term<'b>, y: Term<'b>) -> Term<'b> {
    let quotient = if y.lanes() < x.lanes() {
        // The excess keeps the least normal quotient from being flushed. So would a huge divisor's reciprocal be.
        let (reciprocal, is_huge) = ((1.0 + libm::ldexp(1.0, -21)) / y, y.abs().gt(libm::ldexp(1.0, 126)));
        let [quotient] = patch_rare_lanes(is_huge, [x * reciprocal], [x, y], |[x, y]| [x / y]);
        quotient
    } else {
        x / y
    };
    top_half(quotient.to_bits() + 0x8000)
}

/// [`round`] for a number that `ty` holds.
pub fn round_exact(x: Term<'_>, ty: ElementType) -> Term<'_> {
    if ty == ElementType::Bf16 { top_half(x.to_bits()) } else { round(x, ty) }
}

fn top_half(bits: Term<'_>) -> Term<'_> {
    (bits >> 16).unsigned_to(Prim::I16)
}

/// `value` as one shuffle, if it is a [`top_half`] of words that fill two of AVX-512's registers. Shifting and then
/// narrowing each register takes five instructions, and LLVM does not find this.
pub fn top_halves_by_shuffle(b: &mut Builder, value: Value) -> Option<Value> {
    let Node::Cast(Cast::Unsigned, shifted) = *b.node(value) else { return None };
    let Node::Binary(Binary::LShr, words, amount) = *b.node(shifted) else { return None };
    let (lanes, is_top_half) = (b.lanes(value), [value, words].map(|it| b.prim(it)) == [Prim::I16, Prim::I32]);
    (is_top_half && b.as_constant(amount) == Some(16) && b.machine.vector_bytes == 64 && lanes % 32 == 0).then(|| {
        let halves = b.reinterpret(words, Prim::I16);
        b.shuffle(halves, halves, (0..lanes).map(|lane| 2 * lane + 1))
    })
}

/// Bits that are rounded to nearest, ties to even, once the lowest `dropped` of them are cut off.
pub fn carry_to_nearest(bits: Term<'_>, dropped: i64) -> Term<'_> {
    bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
}

/// A narrow format, and the wide one that it converts to and from.
#[derive(Clone, Copy)]
struct Formats {
    narrow: FloatFormat,
    wide: FloatFormat,
}

impl Formats {
    fn new(ty: ElementType, prim: Prim) -> Self {
        Self { narrow: format_of(ty), wide: format_of(wide_type(prim)) }
    }

    fn extra_mantissa_bits(self) -> i64 {
        (self.wide.mantissa_bits - self.narrow.mantissa_bits).into()
    }

    fn extra_bits(self) -> i64 {
        self.extra_mantissa_bits() + i64::from(self.wide.exponent_bits - self.narrow.exponent_bits)
    }

    /// The difference of the biases, in the wide exponent field.
    fn extra_bias(self) -> i64 {
        i64::from(self.wide.bias - self.narrow.bias) << self.wide.mantissa_bits
    }
}

/// `bits` has the wide type's width.
fn decode(bits: Term<'_>, formats: Formats) -> Term<'_> {
    let Formats { narrow, wide } = formats;
    let magnitude = bits & narrow.magnitude_mask() as i64;
    let shifted = magnitude << formats.extra_mantissa_bits();
    let normal = shifted + formats.extra_bias();
    let is_special = magnitude.gt(narrow.max_finite() as i64);
    if narrow.specials == Specials::PowersOfTwo {
        let least = wide.encode(narrow.decode(0)) as i64;
        return normal.binary(Binary::Max, least).unless(is_special, wide.nan() as i64).to_float_bits();
    }
    // Read as a normal number, a subnormal one is half-way to the least normal. Undoing that makes the others larger,
    // so the minimum is right for both.
    let least_normal = narrow.decode(1 << narrow.mantissa_bits);
    let finite = normal.binary(Binary::Min, normal.to_float_bits().mul_add(2.0, -least_normal).to_bits());
    let unsigned = match narrow.specials {
        Specials::Ieee => finite.unless(is_special, shifted | wide.overflow() as i64),
        Specials::AllOnesNan => finite.unless(is_special, wide.nan() as i64),
        Specials::NegativeZeroNan => finite.unless(bits.eq(narrow.nan() as i64), wide.nan() as i64),
        Specials::None | Specials::PowersOfTwo => finite,
    };
    (unsigned | ((bits ^ magnitude) << formats.extra_bits())).to_float_bits()
}

/// The result has the wide type's width.
fn encode(x: Term<'_>, formats: Formats) -> Term<'_> {
    let Formats { narrow, wide } = formats;
    if narrow.specials == Specials::PowersOfTwo {
        return encode_power_of_two(x, formats);
    }
    let dropped = formats.extra_mantissa_bits();
    let normal = (carry_to_nearest(x.abs().to_bits(), dropped) - formats.extra_bias()) >> dropped;
    // Adding a number whose last place is the subnormals' rounds to them.
    let aligner = libm::ldexp(narrow.decode(1), wide.mantissa_bits as i32);
    let subnormal = (x.abs() + aligner).to_bits() - wide.encode(aligner) as i64;
    let magnitude = normal
        .unless(x.abs().lt(narrow.decode(1 << narrow.mantissa_bits)), subnormal)
        .binary(Binary::Min, narrow.overflow() as i64)
        .unless(x.is_nan(), narrow.nan() as i64);
    let signed = magnitude | (x.sign_bit() >> formats.extra_bits());
    if narrow.specials == Specials::NegativeZeroNan { signed.unless(magnitude.eq(0), 0) } else { signed }
}

/// On the bits alone, as the least power is an f32 denormal. Ties round up.
fn encode_power_of_two(x: Term<'_>, formats: Formats) -> Term<'_> {
    let Formats { narrow, wide } = formats;
    let (bits, dropped) = (x.to_bits(), formats.extra_mantissa_bits());
    let is_positive_and_finite = (bits - 1).is_below(wide.max_finite() as i64);
    ((bits + (1 << (dropped - 1)) - formats.extra_bias()) >> dropped)
        .unless(bits.lt(wide.encode(1.5 * narrow.decode(0)) as i64), 0)
        .binary(Binary::Min, narrow.nan() as i64)
        .if_else(is_positive_and_finite, narrow.nan() as i64)
}
