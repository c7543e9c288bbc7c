//! Moves between registers.

use crate::decode::Decoder;
use crate::kernel::Flow;
use crate::memory::generic_base;
use crate::registers::per_lane;
use crate::syntax::Operand;
use crate::types::{Kind, Space, Type};
use anyhow::{Result, ensure};

/// The type and number of the parts, if the next operand is a vector of several.
fn parts(d: &Decoder, whole: Type) -> Result<Option<(Type, usize)>> {
    let Some(Operand::Vector(items)) = d.peek() else { return Ok(None) };
    ensure!(
        matches!(items.len(), 1 | 2 | 4) && whole.bits >= 8 * items.len() as u32,
        "the vector does not fit the type"
    );
    Ok((items.len() > 1).then(|| (Type::new(Kind::Bits, whole.bits / items.len() as u32), items.len())))
}

pub fn mov(d: &mut Decoder) -> Result<()> {
    let ty = d.ty()?;
    if let Some((part, count)) = parts(d, ty)? {
        let (parts, whole) = (d.destinations(part, count)?, d.source(ty)?);
        d.emit(move |warp, _, mask| {
            let whole = warp.registers.get::<u64>(whole);
            for (&to, number) in parts.iter().zip(0..) {
                warp.registers.set(to, &per_lane(|lane| (whole[lane] >> (number * part.bits)) as u32), mask);
            }
            Ok(Flow::Next)
        });
        return Ok(());
    }
    let to = d.destination(ty)?;
    if let Some((part, count)) = parts(d, ty)? {
        let parts = d.sources(part, count)?;
        d.emit(move |warp, _, mask| {
            let whole = parts.iter().rev().fold(per_lane(|_| 0), |whole, &from| {
                let words = warp.registers.row(from.low);
                per_lane(|lane| whole[lane] << part.bits | part.truncate(words[lane].into()))
            });
            warp.registers.set(to, &whole, mask);
            Ok(Flow::Next)
        });
        return Ok(());
    }
    let from = d.source(ty)?;
    if ty.bits == 64 {
        d.unary(to, from, |bits: u64| bits)
    } else {
        d.unary(to, from, |bits: u32| bits)
    }
    Ok(())
}

/// `cvta`.
pub fn convert_address(d: &mut Decoder) -> Result<()> {
    let (is_from_generic, space) = (d.flag("to"), d.space());
    ensure!(space != Space::Generic, "it needs a state space");
    d.require("u64")?;
    let base = d.constant(if is_from_generic { generic_base(space).wrapping_neg() } else { generic_base(space) });
    let (to, from) = (d.destination(Type::B64)?, d.source(Type::B64)?);
    d.binary(to, [from, base], u64::wrapping_add);
    Ok(())
}
