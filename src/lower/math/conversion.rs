//! From one element type to another, and to fewer bits of the same.

use super::narrow::{self, format_of};
use super::term::Term;
use super::{integer, register_prim};
use crate::array::{Array, ArrayShape, ElementType};
use crate::kernel::{Prim, Unary};

pub fn convert(x: Term<'_>, from: ElementType, to: ElementType) -> Term<'_> {
    if from == to {
        return x;
    }
    if to == ElementType::F32
        && let Some(number) = field_to_f32(x, from)
    {
        return number;
    }
    if !from.is_float() {
        return match to {
            ElementType::Pred => x.ne(0),
            ElementType::F32 | ElementType::F64 => integer::cast(x, from, register_prim(to)),
            _ if to.is_float() => narrow::round(integer::cast(x, from, Prim::F32), to),
            _ => integer::wrap(integer::cast(x, from, register_prim(to)), to),
        };
    }
    // The least f8e8m0fnu is an f32 denormal, which only operations on bits can see.
    let needs_f64 = from == ElementType::F8E8M0Fnu && matches!(to, ElementType::Pred | ElementType::F64);
    let number = if needs_f64 { narrow::widen_to(x, from, Prim::F64) } else { narrow::widen(x, from) };
    match to {
        ElementType::Pred => number.ne(0.0),
        ElementType::F16 | ElementType::Bf16 => narrow::round(number.signed_to(Prim::F32), to),
        _ if to.is_float() => narrow::round(number, to),
        _ => saturate(number, to),
    }
}

/// Converts an element of 4 bits or fewer in the word that it was packed in, with no step through bytes.
fn field_to_f32(x: Term<'_>, ty: ElementType) -> Option<Term<'_>> {
    let (bits, lanes, machine) = (ty.bits(), x.lanes(), x.machine());
    (bits <= 4 && (ty.is_integer() || ty.is_float())).then_some(())?;
    let (word, entries) = (x.build(|b, x| b.word_with_low_bits(x, bits)), machine.vector_bytes / Prim::F32.bytes());
    let has_table = machine.instructions.has_table_lookup && lanes >= entries && lanes.is_power_of_two();
    let number = |entry: u32| {
        let mut number = Array::zeroed(ArrayShape::scalar(ty));
        number.set_bits(0, (entry % (1 << bits)).into());
        number.get(0).to_f64() as f32
    };
    let look_up = |table: Vec<f32>| word.build(|b, positions| b.permute(&table, positions));
    Some(if has_table && entries >= 16 {
        look_up((0..entries).map(number).collect())
    } else if !ty.is_float() {
        integer::extend(integer::wrap(word, ty), ty).signed_to(Prim::F32)
    } else if has_table {
        // Eight entries hold only the magnitudes. The field's shift supplies the sign, and the table cancels its other bits.
        let shift = u32::BITS - bits;
        let table = (0..entries).map(|entry| f32::from_bits(number(entry).to_bits() ^ (entry << shift)));
        (look_up(table.collect()).to_bits() ^ (word << i64::from(shift))).to_float_bits()
    } else {
        narrow::widen(word & ((1 << bits) - 1), ty)
    })
}

/// Rounds an f32 or f64 toward zero, to the nearest integer that `to` holds. NaN gives 0.
fn saturate(x: Term<'_>, to: ElementType) -> Term<'_> {
    let (least, greatest) = to.integer_range();
    let limit = (greatest + 1) as f64;
    let last_within = x.below(limit);
    let within = x.unless(x.is_nan(), 0.0).at_least(least as f64).at_most(last_within);
    let prim = register_prim(to);
    let truncated = match to {
        ElementType::U32 | ElementType::U64 => within.unsigned_to(prim),
        _ => within.signed_to(Prim::integer(to.bits().max(32))).signed_to(prim),
    };
    let reaches_greatest = last_within as i128 == greatest;
    integer::wrap(if reaches_greatest { truncated } else { truncated.unless(x.ge(limit), greatest as i64) }, to)
}

/// Rounds away from zero where `random`, as a fraction of its range, is below the fraction that is cut off.
pub fn stochastic<'b>(
    x: Term<'b>,
    from: ElementType,
    random: Term<'b>,
    random_type: ElementType,
    to: ElementType,
) -> Term<'b> {
    let rounds_up = |fraction: Term<'b>| {
        random.is_below(saturate(fraction * libm::ldexp(1.0, random_type.bits() as i32), random_type))
    };
    let Some(format) = to.float_format() else {
        let x = narrow::widen(x, from);
        let whole = x.abs().unary(Unary::Floor);
        return saturate(whole.unless(rounds_up(x.abs() - whole), whole + 1.0).times_sign_of(x), to);
    };
    let number = narrow::widen_to(x, from, Prim::F64);
    let magnitude = number.abs();
    let decode = |bits: Term<'b>| narrow::widen_to(bits.bits_as(register_prim(to)), to, Prim::F64);
    let nearest = narrow::round(magnitude, to).to_bits();
    let last_below = nearest.unless(decode(nearest).gt(magnitude), nearest - 1);
    let (below, above) = (decode(last_below), decode(last_below + 1));
    let chosen = below.unless(rounds_up((magnitude - below) / (above - below)), above).times_sign_of(number);
    let is_between = magnitude.gt(format.decode(0)) & magnitude.lt(format.decode(format.max_finite()));
    narrow::round(chosen, to).if_else(is_between, convert(x, from, to))
}

/// Rounds as if to an IEEE format of these sizes that has no subnormals.
pub fn reduce_precision(x: Term<'_>, ty: ElementType, exponent_bits: u32, mantissa_bits: u32) -> Term<'_> {
    let format = format_of(ty);
    let wide = narrow::stand_in(ty);
    if wide != ty {
        return convert(reduce_precision(convert(x, ty, wide), wide, exponent_bits, mantissa_bits), wide, ty);
    }
    let infinity = format.overflow() as i64;
    let original = x.to_bits() & format.magnitude_mask() as i64;
    let mut magnitude = original;
    if mantissa_bits < format.mantissa_bits {
        let dropped = i64::from(format.mantissa_bits - mantissa_bits);
        magnitude = narrow::carry_to_nearest(magnitude, dropped) & (-1 << dropped);
    }
    if exponent_bits < format.exponent_bits {
        let reach = (1 << (exponent_bits - 1)) - 1;
        let power_of_two = |exponent: i32| i64::from(format.bias + exponent) << format.mantissa_bits;
        magnitude = magnitude
            .unless(magnitude.ge(power_of_two(reach + 1)), infinity)
            .unless(magnitude.lt(power_of_two(1 - reach)), 0);
    }
    (magnitude | (x.to_bits() ^ original)).bits_as(x.prim()).unless(original.gt(infinity), x)
}
