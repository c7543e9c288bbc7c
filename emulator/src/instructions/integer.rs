//! Integer arithmetic.

use crate::decode::Decoder;
use crate::registers::Register;
use crate::types::{Kind, Type};
use anyhow::{Result, ensure};

pub fn decode(d: &mut Decoder, ty: Type) -> Result<()> {
    ensure!(matches!(ty.kind, Kind::Signed | Kind::Unsigned) && ty.bits >= 16, "it does not take this type");
    if matches!(d.opcode, "mul" | "mad" | "madc" | "mul24" | "mad24") {
        return multiply(d, ty);
    }
    let to = d.destination(ty)?;
    if let "abs" | "neg" = d.opcode {
        let a = d.source(ty)?;
        match (d.opcode, ty.bits) {
            ("neg", 64) => d.unary(to, a, u64::wrapping_neg),
            ("neg", _) => d.unary(to, a, u32::wrapping_neg),
            _ => d.scalar(to, &[a], move |[a, ..]| ty.integer(a).unsigned_abs() as u64),
        }
        return Ok(());
    }
    let operands = d.inputs(ty)?;
    let exactly = |d: &mut Decoder, function: fn(i128, i128) -> i128| {
        d.scalar(to, &operands, move |[a, b, ..]| function(ty.integer(a), ty.integer(b)) as u64)
    };
    match (d.opcode, ty.bits, ty.is_signed()) {
        ("add" | "sub" | "addc" | "subc", ..) => add(d, ty, to, operands),
        ("min", 32, true) if d.flag("relu") => d.binary(to, operands, |a: i32, b| a.min(b).max(0)),
        ("max", 32, true) if d.flag("relu") => d.binary(to, operands, |a: i32, b| a.max(b).max(0)),
        ("min", 32, true) => d.binary(to, operands, i32::min),
        ("max", 32, true) => d.binary(to, operands, i32::max),
        ("min", 32, false) => d.binary(to, operands, u32::min),
        ("max", 32, false) => d.binary(to, operands, u32::max),
        ("min", 64, true) => d.binary(to, operands, i64::min),
        ("max", 64, true) => d.binary(to, operands, i64::max),
        ("min", ..) => exactly(d, i128::min),
        ("max", ..) => exactly(d, i128::max),
        // The ISA leaves division by zero unspecified. It does not trap.
        ("div", ..) => exactly(d, |a, b| a.checked_div(b).unwrap_or(-1)),
        ("rem", ..) => exactly(d, |a, b| a.checked_rem(b).unwrap_or(-1)),
        _ => {
            let sources = [operands[0], operands[1], d.source(ty)?];
            d.scalar(to, &sources, move |[a, b, c, _]| c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64));
        }
    }
    Ok(())
}

/// `addc`, `subc` and `madc` read the carry, and `.cc` writes it.
fn add(d: &mut Decoder, ty: Type, to: Register, [a, b]: [Register; 2]) {
    let (subtracts, reads_carry, writes_carry) = (d.opcode.starts_with("sub"), d.opcode.ends_with('c'), d.flag("cc"));
    let sign = if subtracts { -1 } else { 1 };
    if reads_carry || writes_carry {
        let carry_in = if reads_carry { Register::CARRY } else { Register::ZERO };
        let carry_out = if writes_carry { Register::CARRY } else { Register::SINK };
        let function = move |[a, b, carry, _]: [u64; 4]| {
            let sum = i128::from(ty.truncate(a)) + sign * (i128::from(ty.truncate(b)) + i128::from(carry & 1));
            [sum as u64, (sum >> ty.bits) as u64 & 1]
        };
        return d.scalar_pair([to, carry_out], &[a, b, carry_in], Box::new(function));
    }
    if ty == Type::S32 && d.flag("sat") {
        return d.scalar(to, &[a, b], move |[a, b, ..]| ty.saturate(ty.integer(a) + sign * ty.integer(b)));
    }
    match (subtracts, ty.bits) {
        (false, 64) => d.binary(to, [a, b], u64::wrapping_add),
        (true, 64) => d.binary(to, [a, b], u64::wrapping_sub),
        (false, _) => d.binary(to, [a, b], u32::wrapping_add),
        (true, _) => d.binary(to, [a, b], u32::wrapping_sub),
    }
}

fn multiply(d: &mut Decoder, ty: Type) -> Result<()> {
    let is_short = d.opcode.ends_with("24");
    let part = d.require_one_of(if ty.bits == 64 || is_short { &["lo", "hi"] } else { &["lo", "hi", "wide"] })?;
    let result = if part == "wide" { Type::new(ty.kind, 2 * ty.bits) } else { ty };
    let (to, [a, b]) = (d.destination(result)?, d.inputs(ty)?);
    let addend = d.opcode.starts_with("mad").then(|| d.source(result)).transpose()?;
    let product = if addend.is_some() { d.temporary() } else { to };
    match (part, ty.bits, ty.is_signed()) {
        _ if is_short => {
            let (short, shift) = (Type::new(ty.kind, 24), if part == "hi" { 16 } else { 0 });
            d.scalar(product, &[a, b], move |[a, b, ..]| ((short.integer(a) * short.integer(b)) >> shift) as u64)
        }
        ("lo", 64, _) => d.binary(product, [a, b], u64::wrapping_mul),
        ("lo", ..) => d.binary(product, [a, b], u32::wrapping_mul),
        ("wide", 32, true) => d.binary(product, [a, b], |a: i32, b: i32| i64::from(a) * i64::from(b)),
        ("wide", 32, false) => d.binary(product, [a, b], |a: u32, b: u32| u64::from(a) * u64::from(b)),
        ("hi", 32, true) => d.binary(product, [a, b], |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        ("hi", 32, false) => d.binary(product, [a, b], |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        (_, 16, is_signed) => {
            let extend = move |word: i32| if is_signed { word << 16 >> 16 } else { word & 0xffff };
            let shift = if part == "hi" { 16 } else { 0 };
            d.binary(product, [a, b], move |a, b| extend(a).wrapping_mul(extend(b)) >> shift)
        }
        _ => d.scalar(product, &[a, b], move |[a, b, ..]| (ty.integer(a).wrapping_mul(ty.integer(b)) >> 64) as u64),
    }
    if let Some(addend) = addend {
        add(d, result, to, [product, addend]);
    }
    Ok(())
}

pub fn dot_product(d: &mut Decoder) -> Result<()> {
    let (count, first) =
        if d.opcode == "dp4a" { (4, 0) } else { (2, 2 * u32::from(d.require_one_of(&["lo", "hi"])? == "hi")) };
    let (lhs, rhs) = (Type::new(d.ty()?.kind, 32 / count), Type::new(d.ty()?.kind, 8));
    let (to, sources) = (d.destination(Type::B32)?, d.inputs::<3>(Type::B32)?);
    d.scalar(to, &sources, move |[a, b, c, _]| {
        let product = |at| lhs.integer(a >> (at * lhs.bits)) * rhs.integer(b >> ((first + at) * 8));
        c.wrapping_add((0..count).map(product).sum::<i128>() as u64)
    });
    Ok(())
}
