//! Comparisons and selection.

use super::arithmetic::{self, Flush, Treatment};
use crate::decode::Decoder;
use crate::float::Rounding;
use crate::registers::Register;
use crate::types::{Kind, Type};
use anyhow::{Context, Result, ensure};

const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

/// The outcomes for which a comparison is true.
#[derive(Clone, Copy)]
struct Relation(u32);

impl Relation {
    fn named(name: &str, ty: Type) -> Option<Self> {
        let outcomes = match (name, ty.kind) {
            ("eq", _) => EQUAL,
            ("ne", _) => LESS | GREATER,
            (_, Kind::Bits) => return None,
            ("lt", _) | ("lo", Kind::Unsigned) => LESS,
            ("le", _) | ("ls", Kind::Unsigned) => LESS | EQUAL,
            ("gt", _) | ("hi", Kind::Unsigned) => GREATER,
            ("ge", _) | ("hs", Kind::Unsigned) => GREATER | EQUAL,
            ("num", Kind::Float(_)) => LESS | EQUAL | GREATER,
            ("nan", Kind::Float(_)) => UNORDERED,
            ("equ" | "neu" | "ltu" | "leu" | "gtu" | "geu", Kind::Float(_)) => {
                Self::named(&name[..2], ty)?.0 | UNORDERED
            }
            _ => return None,
        };
        Some(Self(outcomes))
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let flag = |is: bool, outcome: u32| if is { outcome } else { 0 };
        let outcome = flag(a < b, LESS) | flag(a == b, EQUAL) | flag(a > b, GREATER);
        (outcome | flag(outcome == 0, UNORDERED)) & self.0 != 0
    }
}

/// `setp` and `set`.
pub fn compare(d: &mut Decoder) -> Result<()> {
    let result = if d.opcode == "set" { d.ty()? } else { Type::PRED };
    let ty = d.ty()?;
    ensure!(ty.bits >= 16, "it does not take this type");
    let relation = d.modifier(|name| Relation::named(name, ty)).context("the comparison is missing or unknown")?;
    let combination = d.one_of(&["and", "or", "xor"]);
    let (to, sources) = (d.destination_and_predicate(result)?, d.inputs(ty)?);
    if result == Type::PRED && combination.is_none() && to[1] == Register::SINK && ty.elements == 1 {
        return test(d, ty, relation, to[0], sources);
    }
    let outcomes = d.temporary();
    test(d, ty, relation, outcomes, sources)?;
    let other = combination.map_or(Ok(Register::ZERO), |_| d.source(Type::PRED))?;
    let combine: fn(bool, bool) -> bool = match combination {
        Some("and") => |a, b| a & b,
        Some("xor") => |a, b| a ^ b,
        _ => |a, b| a | b,
    };
    let width = result.bits / ty.elements;
    let truth = result.format().map_or_else(|| u64::MAX >> (64 - width.max(1)), |it| it.encode(1.0, Rounding::Zero));
    let function = move |[outcomes, other, ..]: [u64; 4]| {
        let second = if ty.elements == 2 { outcomes >> 1 } else { !outcomes };
        let [first, second] = [outcomes, second].map(|bit| u64::from(combine(bit & 1 == 1, other & 1 == 1)) * truth);
        if result != Type::PRED && ty.elements == 2 { [first | second << width, 0] } else { [first, second] }
    };
    d.scalar_pair(to, &[outcomes, other], Box::new(function));
    Ok(())
}

/// Gives a bit for each element.
fn test(d: &mut Decoder, ty: Type, relation: Relation, to: Register, sources: [Register; 2]) -> Result<()> {
    if ty.format().is_none() {
        // Moved to the top of a word, where flipping the sign makes an unsigned comparison a signed one.
        let (unused, flip) = (32u32.saturating_sub(ty.bits), if ty.is_signed() { 0 } else { i64::MIN });
        let key = move |word: i32| (word << unused) ^ (flip >> 32) as i32;
        match ty.bits {
            64 => d.binary(to, sources, move |a: i64, b: i64| relation.holds(a ^ flip, b ^ flip)),
            _ => d.binary(to, sources, move |a, b| relation.holds(key(a), key(b))),
        }
        return Ok(());
    }
    let format = arithmetic::format(ty)?;
    let treatment = Treatment { flushes: arithmetic::flushes(d, format), ..Treatment::plain(format) };
    let (flush, element) = (Flush::new(treatment.flushes), Type::new(ty.kind, ty.element_bits()));
    match ty {
        Type::F32 => d.binary(to, sources, move |a, b| relation.holds(flush.input(a), flush.input(b))),
        Type::F64 => d.binary(to, sources, move |a: f64, b: f64| relation.holds(a, b)),
        _ => d.scalar(to, &sources, move |[a, b, ..]| {
            let value = |bits: u64, at: u32| treatment.input(element.truncate(bits >> (at * element.bits)));
            (0..ty.elements).map(|at| u64::from(relation.holds(value(a, at), value(b, at))) << at).sum()
        }),
    }
    Ok(())
}

pub fn select(d: &mut Decoder) -> Result<()> {
    let ty = d.ty()?;
    let (to, sources) = (d.destination(ty)?, [d.source(ty)?, d.source(ty)?, d.source(Type::PRED)?]);
    match ty.bits {
        64 => d.ternary(to, sources, |a: u64, b: u64, takes_a: bool| if takes_a { a } else { b }),
        _ => d.ternary(to, sources, |a: u32, b: u32, takes_a: bool| if takes_a { a } else { b }),
    }
    Ok(())
}

/// `testp`, for which zero is normal.
pub fn classify(d: &mut Decoder) -> Result<()> {
    let test: fn(f64, bool) -> bool =
        match d.require_one_of(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])? {
            "finite" => |value, _| value.is_finite(),
            "infinite" => |value, _| value.is_infinite(),
            "number" => |value, _| !value.is_nan(),
            "notanumber" => |value, _| value.is_nan(),
            "normal" => |value, is_denormal| value.is_finite() && !is_denormal,
            _ => |_, is_denormal| is_denormal,
        };
    let ty = d.ty()?;
    let (format, to, a) = (arithmetic::format(ty)?, d.destination(Type::PRED)?, d.source(ty)?);
    d.scalar(to, &[a], move |[a, ..]| test(format.decode(a), format.is_denormal(a)).into());
    Ok(())
}
