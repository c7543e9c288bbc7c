//! `cvt`. Its `.ftz` acts on f32 operands and results, and on no others.

use super::arithmetic::{self, Flush, Treatment};
use crate::decode::Decoder;
use crate::float::{Format, Rounding, f16_to_f32};
use crate::registers::Register;
use crate::types::{Kind, Type};
use anyhow::{Context, Result, ensure};

/// The bits of an f32 that TF32 lacks.
const TF32_SHIFT: u32 = 13;

pub fn decode(d: &mut Decoder) -> Result<()> {
    let (result, ty) = (d.ty()?, d.ty()?);
    let is_number = |ty: Type| !matches!(ty.kind, Kind::Bits | Kind::Predicate);
    ensure!(is_number(result) && is_number(ty) && ty != Type::TF32, "it does not take these types");
    let flushes = [result, ty].contains(&Type::F32) && d.flag("ftz");
    let treat = |format| Treatment { flushes: flushes && format == Format::F32, ..Treatment::plain(format) };
    let (to, a) = (d.destination(result)?, d.source(ty)?);
    match (result.format().map(treat), ty.format().map(treat)) {
        (None, None) => between_integers(d, result, ty, to, a),
        (None, Some(input)) => to_integer(d, result, input, to, a)?,
        (Some(output), None) => from_integer(d, output, ty, to, a)?,
        (Some(output), Some(input)) => between_floats(d, [result, ty], [output, input], to, a)?,
    }
    Ok(())
}

/// A register that is wider than the result's type gets the result extended.
fn between_integers(d: &mut Decoder, result: Type, ty: Type, to: Register, a: Register) {
    if d.flag("sat") {
        return d.scalar(to, &[a], move |[a, ..]| result.saturate(ty.integer(a)));
    }
    let narrower = if result.bits <= ty.bits { result } else { ty };
    let (unused, is_signed) = (32u32.saturating_sub(narrower.bits), narrower.is_signed());
    let extend =
        move |word: u32| if is_signed { ((word << unused) as i32 >> unused) as u32 } else { word << unused >> unused };
    match narrower.bits {
        64 => d.unary(to, a, |bits: u64| bits),
        _ if is_signed && !result.is_signed() && result.bits < 64 => {
            d.scalar(to, &[a], move |[a, ..]| result.truncate(ty.integer(a) as u64))
        }
        _ if to.high == Register::SINK.high => d.unary(to, a, extend),
        _ if is_signed => d.unary(to, a, move |word| i64::from(extend(word) as i32)),
        _ => d.unary(to, a, move |word| u64::from(extend(word))),
    }
}

fn integer_rounding(d: &mut Decoder) -> Option<Rounding> {
    d.modifier(|name| name.strip_suffix('i').and_then(arithmetic::rounding))
}

#[inline(always)]
fn to_integral(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::NearestEven => value.round_ties_even(),
        Rounding::NearestAway => value.round(),
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

fn to_integer(d: &mut Decoder, result: Type, input: Treatment, to: Register, a: Register) -> Result<()> {
    let rounding = integer_rounding(d).context("it needs a mode of rounding to an integer")?;
    // It saturates anyway.
    d.flag("sat");
    if (result, input.format, to.high) == (Type::S32, Format::F32, Register::SINK.high) {
        let flush = Flush::new(input.flushes);
        d.unary(to, a, move |a| to_integral(flush.input(a).into(), rounding) as i32);
        return Ok(());
    }
    let of_nan = if input.format == Format::F64 || result.bits == 64 { 1 << (result.bits - 1) } else { 0 };
    d.scalar(to, &[a], move |[a, ..]| match input.input(a) {
        value if value.is_nan() => result.integer(of_nan) as u64,
        value => result.saturate(to_integral(value, rounding) as i128),
    });
    Ok(())
}

fn from_integer(d: &mut Decoder, mut output: Treatment, ty: Type, to: Register, a: Register) -> Result<()> {
    let rounding = d.modifier(arithmetic::rounding).context("it needs a rounding mode")?;
    output.saturates = d.flag("sat");
    match (output.format, ty, rounding, output.saturates) {
        (Format::F32, Type::S32, Rounding::NearestEven, false) => d.unary(to, a, |a: i32| a as f32),
        (Format::F32, Type::U32, Rounding::NearestEven, false) => d.unary(to, a, |a: u32| a as f32),
        _ => d.scalar(to, &[a], move |[a, ..]| output.result(output.format.round(ty.integer(a).into(), rounding))),
    }
    Ok(())
}

/// Rounds away the last bits of an f32, to the nearest.
#[inline(always)]
fn shorten(value: f32, dropped: u32, ties_away: bool) -> u32 {
    let bits = value.to_bits();
    let bias = (1 << (dropped - 1)) - 1 + (bits >> dropped & 1 | u32::from(ties_away));
    (if value.is_nan() { u32::MAX >> 1 } else { bits.wrapping_add(bias) }) >> dropped
}

fn between_floats(
    d: &mut Decoder,
    [result, ty]: [Type; 2],
    [mut output, input]: [Treatment; 2],
    to: Register,
    a: Register,
) -> Result<()> {
    let format = output.format;
    let integral = (result == ty).then(|| integer_rounding(d)).flatten();
    let rounding = d.modifier(|name| match name {
        "rna" if result == Type::TF32 => Some(Rounding::NearestAway),
        _ => arithmetic::rounding(name),
    });
    let is_narrowing = result.element_bits() < ty.element_bits() || result == Type::TF32;
    ensure!(rounding.is_some() || !is_narrowing, "it needs a rounding mode");
    let rounding = rounding.unwrap_or(Rounding::NearestEven);
    (output.saturates, output.is_rectified) = (d.flag("sat"), d.flag("relu"));
    let stays_finite = d.flag("satfinite");
    ensure!(stays_finite || result.element_bits() > 8, "it needs the modifier .satfinite");
    // Of two operands, the first goes to the upper half.
    let b = if result.elements > ty.elements { d.source(ty)? } else { Register::ZERO };

    let is_plain = !(output.saturates || output.is_rectified || stays_finite || integral.is_some());
    let (is_nearest, ties_away) = (rounding == Rounding::NearestEven, rounding == Rounding::NearestAway);
    let flush = Flush::new(input.flushes || output.flushes);
    match (format, result.elements, ty) {
        (Format::F32, 1, Type::F16) if is_plain => d.unary(to, a, move |a| flush.result(f16_to_f32(a))),
        (Format::F32, 1, Type::BF16) if is_plain => d.unary(to, a, move |a: u32| flush.input(f32::from_bits(a << 16))),
        (Format::F64, 1, Type::F32) if is_plain => d.unary(to, a, move |a| f64::from(flush.input(a))),
        (Format::F32, 1, Type::F64) if is_plain && is_nearest => d.unary(to, a, move |a: f64| flush.input(a as f32)),
        (Format::BF16, 1, Type::F32) if is_plain && is_nearest => {
            d.unary(to, a, move |a| shorten(flush.input(a), 16, false))
        }
        (Format::BF16, 2, Type::F32) if is_plain && is_nearest => d.binary(to, [a, b], move |a, b| {
            shorten(flush.input(a), 16, false) << 16 | shorten(flush.input(b), 16, false)
        }),
        (Format::TF32, 1, Type::F32) if is_plain && (is_nearest || ties_away) => {
            d.unary(to, a, move |a| shorten(flush.input(a), TF32_SHIFT, ties_away) << TF32_SHIFT)
        }
        _ => {
            let element = Type::new(ty.kind, ty.element_bits());
            let convert = move |bits| {
                let value = input.input(element.truncate(bits));
                let bits = format.encode(integral.map_or(value, |mode| to_integral(value, mode)), rounding);
                let bits =
                    output.result(if stays_finite && !value.is_nan() { format.clamp_finite(bits) } else { bits });
                if format == Format::TF32 { bits << TF32_SHIFT } else { bits }
            };
            d.scalar(to, &[a, b], move |[a, b, ..]| match (result.elements, ty.elements) {
                (1, _) => convert(a),
                (_, 1) => convert(a) << result.element_bits() | convert(b),
                _ => convert(a >> element.bits) << result.element_bits() | convert(a),
            });
        }
    }
    Ok(())
}
