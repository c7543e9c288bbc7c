//! Logic, shifts and bit fields.

use crate::decode::Decoder;
use crate::types::{Kind, Type};
use anyhow::{Result, ensure};

pub fn decode(d: &mut Decoder) -> Result<()> {
    let ty = d.ty()?;
    let is_valid = match d.opcode {
        "and" | "or" | "xor" | "not" => matches!(ty.kind, Kind::Bits | Kind::Predicate),
        "lop3" | "shf" | "prmt" | "bmsk" => ty == Type::B32,
        _ => ty.format().is_none() && ty.bits >= 16,
    };
    ensure!(is_valid, "it does not take this type");
    let to = d.destination(if matches!(d.opcode, "popc" | "clz" | "bfind") { Type::U32 } else { ty })?;
    let a = d.source(ty)?;
    match d.opcode {
        "and" | "or" | "xor" | "not" => {
            let b = if d.opcode == "not" { d.constant(ty.truncate(u64::MAX)) } else { d.source(ty)? };
            match (d.opcode, ty.bits) {
                ("and", 64) => d.binary(to, [a, b], |a: u64, b: u64| a & b),
                ("or", 64) => d.binary(to, [a, b], |a: u64, b: u64| a | b),
                (_, 64) => d.binary(to, [a, b], |a: u64, b: u64| a ^ b),
                ("and", _) => d.binary(to, [a, b], |a: u32, b: u32| a & b),
                ("or", _) => d.binary(to, [a, b], |a: u32, b: u32| a | b),
                _ => d.binary(to, [a, b], |a: u32, b: u32| a ^ b),
            }
        }
        "cnot" => d.scalar(to, &[a], move |[a, ..]| u64::from(ty.truncate(a) == 0)),
        "lop3" => {
            let ([b, c], table) = (d.inputs(ty)?, d.immediate()?);
            let rows: [u32; 8] = std::array::from_fn(|row| if table >> row & 1 == 1 { u32::MAX } else { 0 });
            let choose = |by: u32, one: u32, zero: u32| by & one | !by & zero;
            d.ternary(to, [a, b, c], move |a, b, c| {
                let half =
                    |at: usize| choose(b, choose(c, rows[at + 3], rows[at + 2]), choose(c, rows[at + 1], rows[at]));
                choose(a, half(4), half(0))
            });
        }
        "shl" | "shr" => {
            let (operands, unused) = ([a, d.source(Type::U32)?], 32u32.saturating_sub(ty.bits));
            match (d.opcode, ty.bits, ty.is_signed()) {
                ("shl", 64, _) => d.binary(to, operands, u64::unbounded_shl),
                ("shl", ..) => d.binary(to, operands, u32::unbounded_shl),
                (_, 64, true) => d.binary(to, operands, |a: i64, by: u32| a >> by.min(63)),
                (_, 64, false) => d.binary(to, operands, u64::unbounded_shr),
                (.., true) => d.binary(to, operands, move |a: i32, by: u32| a << unused >> unused >> by.min(31)),
                (.., false) => d.binary(to, operands, move |a: u32, by| (a << unused >> unused).unbounded_shr(by)),
            }
        }
        "shf" => {
            let (is_left, [b, c]) = (d.require_one_of(&["l", "r"])? == "l", d.inputs(ty)?);
            let kept = if d.require_one_of(&["wrap", "clamp"])? == "wrap" { 31 } else { u32::MAX };
            d.ternary(to, [a, b, c], move |low: u32, high: u32, by: u32| {
                let by = (by & kept).min(32);
                let right = if is_left { 32 - by } else { by };
                low.unbounded_shr(right) | high.unbounded_shl(32 - right)
            });
        }
        "popc" => d.scalar(to, &[a], move |[a, ..]| ty.truncate(a).count_ones().into()),
        "clz" => d.scalar(to, &[a], move |[a, ..]| (ty.truncate(a).leading_zeros() - (64 - ty.bits)).into()),
        "brev" => d.scalar(to, &[a], move |[a, ..]| a.reverse_bits() >> (64 - ty.bits)),
        "bfind" => {
            let gives_shift = d.flag("shiftamt");
            d.scalar(to, &[a], move |[a, ..]| {
                let top = ty.integer(a).max(!ty.integer(a)).checked_ilog2();
                top.map_or(u32::MAX, |top| if gives_shift { ty.bits - 1 - top } else { top }).into()
            });
        }
        "bfe" => {
            let [start, length] = d.inputs(Type::U32)?;
            if ty == Type::U32 {
                d.ternary(to, [a, start, length], |a: u32, start: u32, length: u32| {
                    a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(length & 0xff)
                });
            } else {
                d.scalar(to, &[a, start, length], move |[a, start, length, _]| {
                    let (field, length) = (ty.integer(a).unbounded_shr(start as u8 as u32), (length as u8).min(64));
                    if length == 0 { 0 } else { Type::new(ty.kind, length.into()).integer(field as u64) as u64 }
                });
            }
        }
        "bfi" => {
            let (b, [start, length]) = (d.source(ty)?, d.inputs(Type::U32)?);
            d.scalar(to, &[a, b, start, length], |[a, b, start, length]| {
                let [start, length] = [start, length].map(|count| count as u32 & 0xff);
                let field = (!u64::MAX.unbounded_shl(length)).unbounded_shl(start);
                b & !field | a.unbounded_shl(start) & field
            });
        }
        "bmsk" | "szext" => {
            let (b, wraps) = (d.source(Type::U32)?, d.require_one_of(&["wrap", "clamp"])? == "wrap");
            let count = move |bits: u64| if wraps { bits as u32 % 32 } else { (bits as u32).min(32) };
            match d.opcode {
                "bmsk" => d.scalar(to, &[a, b], move |[start, length, ..]| ((1 << count(length)) - 1) << count(start)),
                _ => d.scalar(to, &[a, b], move |[a, bits, ..]| match count(bits) {
                    0 => 0,
                    bits => Type::new(ty.kind, bits).integer(a) as u64,
                }),
            }
        }
        _ => {
            let [b, mut selectors] = d.inputs(ty)?;
            if let Some(table) = d.modifier(permutation_mode) {
                let (mode, chosen) = (selectors, d.temporary());
                d.scalar(chosen, &[mode], move |[mode, ..]| table[mode as usize % 4]);
                selectors = chosen;
            }
            d.ternary(to, [a, b, selectors], permute);
        }
    }
    Ok(())
}

/// The selectors that a mode of `prmt` stands for.
fn permutation_mode(name: &str) -> Option<[u64; 4]> {
    Some(match name {
        "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
        "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
        "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
        "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
        "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
        "rc16" => [0x1010, 0x3232, 0x1010, 0x3232],
        _ => return None,
    })
}

#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u32 {
    let byte = |at: u32| {
        let selector = selectors >> (4 * at);
        let top = (if selector & 4 == 0 { a } else { b }) << (24 - 8 * (selector & 3));
        (if selector & 8 == 0 { top } else { (top as i32 >> 31) as u32 }) >> 24 << (8 * at)
    };
    byte(0) | byte(1) | byte(2) | byte(3)
}
