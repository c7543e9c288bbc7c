//! The functions that a GPU only approximates.
//!
//! The ISA bounds their errors but does not give their bits. Here they are within those bounds and wrong on purpose,
//! so that code which counts on more accuracy shows it. Results that the format holds exactly stay exact.

use super::arithmetic::{self, Flush, Treatment};
use crate::decode::Decoder;
use crate::float::{Format, Rounding};
use crate::types::Type;
use anyhow::{Result, bail};

/// The farther of the two f32 next to `value`: an error of under one ulp.
#[inline(always)]
fn misround(value: f64) -> f32 {
    let nearest = value as f32;
    let other = if f64::from(nearest) < value { nearest.next_up() } else { nearest.next_down() };
    if f64::from(nearest) == value || !nearest.is_normal() || !other.is_normal() { nearest } else { other }
}

/// Drops the last bits of an f64's mantissa.
fn truncate(value: f64, kept_bits: u32) -> f64 {
    if value.is_nan() { value } else { f64::from_bits(value.to_bits() & u64::MAX << (52 - kept_bits)) }
}

pub fn decode(d: &mut Decoder, ty: Type, is_full_range: bool) -> Result<()> {
    let (format, flushes) = (arithmetic::format(ty)?, d.opcode != "tanh" && d.flag("ftz"));
    let (to, a, flush) = (d.destination(ty)?, d.source(ty)?, Flush::new(flushes));
    if (d.opcode, ty) == ("div", Type::F32) {
        let b = d.source(ty)?;
        d.binary(to, [a, b], move |a, b| {
            let (a, b) = (f64::from(flush.input(a)), f64::from(flush.input(b)));
            // `div.approx` multiplies by a reciprocal, which may underflow.
            let underflows = !is_full_range && b.abs() > f64::from(f32::MIN_POSITIVE).recip();
            flush.result(misround(if underflows { a * 0f64.copysign(b) } else { a / b }))
        });
        return Ok(());
    }
    let function: fn(f64) -> f64 = match (d.opcode, format) {
        // These two work on the upper words alone.
        ("rcp", Format::F64) if flushes => |x| truncate(truncate(x, 20).recip(), 20),
        ("rsqrt", Format::F64) if flushes => |x| truncate(truncate(x, 20).sqrt().recip(), 20),
        ("rsqrt", Format::F32 | Format::F64) => |x| x.sqrt().recip(),
        ("rcp", Format::F32) => f64::recip,
        ("sqrt", Format::F32) => f64::sqrt,
        ("lg2", Format::F32) => f64::log2,
        ("sin", Format::F32) => f64::sin,
        ("cos", Format::F32) => f64::cos,
        ("ex2", Format::F32 | Format::F16 | Format::BF16) => f64::exp2,
        // Its relative error may reach 2^-11.
        ("tanh", Format::F32) => |x| if x.abs() < f32::MIN_POSITIVE.into() { x } else { truncate(x.tanh(), 12) },
        ("tanh", Format::F16 | Format::BF16) => f64::tanh,
        _ => bail!("it does not take this type"),
    };
    let treatment = Treatment { flushes, ..Treatment::plain(format) };
    match ty {
        Type::F32 => d.scalar(to, &[a], move |[a, ..]| {
            flush.result(misround(function(flush.input(f32::from_bits(a as u32)).into()))).to_bits().into()
        }),
        _ => d.scalar(to, &[a], move |[a, ..]| {
            ty.map_elements([a, 0, 0], |[a, ..]| {
                treatment.result(format.encode(function(treatment.input(a)), Rounding::NearestEven))
            })
        }),
    }
    Ok(())
}
