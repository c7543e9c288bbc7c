//! Atomics and fences, and the order that they give to other accesses.

use super::arithmetic::Treatment;
use super::load::{cache_hints, vector};
use crate::block::Block;
use crate::decode::Decoder;
use crate::float::{Exact, Format, Rounding};
use crate::kernel::Flow;
use crate::memory::Access;
use crate::races::{Clock, Semantics};
use crate::registers::{LANES, Mask, Register, lanes};
use crate::types::{Space, Type};
use crate::warp::Warp;
use anyhow::{Result, bail};

/// A fence and a relaxed write after it release. A relaxed read and a fence after it acquire.
#[derive(Default)]
pub struct Fences {
    /// What the last fence released, if there was one.
    released: Option<Clock>,
    /// Whether any fence reached past the block.
    reaches_grid: bool,
    /// What the next fence acquires.
    observed: Clock,
}

/// The modifiers of a strong access.
#[derive(Clone, Copy)]
pub struct Order {
    acquires: bool,
    releases: bool,
    reaches_grid: bool,
}

fn reaches_grid(d: &mut Decoder) -> bool {
    !matches!(d.one_of(&["cta", "cluster", "gpu", "gl", "sys"]), Some("cta" | "cluster"))
}

impl Order {
    /// Of a load or store, which may have `strongest`. None if it is weak.
    pub fn decode(d: &mut Decoder, strongest: &str) -> Option<Self> {
        let name = d.one_of(&["weak", "volatile", "relaxed", strongest]).filter(|&name| name != "weak")?;
        Some(Self::named(d, name))
    }

    fn named(d: &mut Decoder, name: &str) -> Self {
        let (acquires, releases) = (matches!(name, "acquire" | "acq_rel"), matches!(name, "release" | "acq_rel"));
        Self { acquires, releases, reaches_grid: reaches_grid(d) }
    }

    pub fn after_read(
        self,
        warp: &mut Warp,
        block: &mut Block,
        space: Space,
        at: &[u64; LANES],
        mask: Mask,
    ) -> Result<()> {
        for lane in lanes(mask) {
            let flag = block.memory.identity(space, at[lane], warp.thread(lane))?;
            block.memory.flags.observe(flag, &mut warp.fences.observed);
        }
        if self.acquires {
            warp.timeline.acquire(&warp.fences.observed);
        }
        Ok(())
    }

    pub fn after_write(
        self,
        warp: &mut Warp,
        block: &mut Block,
        space: Space,
        at: &[u64; LANES],
        mask: Mask,
    ) -> Result<()> {
        let (first_thread, memory) = (warp.thread(0), &mut block.memory);
        let released = if self.releases { Some(warp.timeline.release()) } else { warp.fences.released.as_ref() };
        let Some(released) = released else { return Ok(()) };
        for lane in lanes(mask) {
            let flag = memory.identity(space, at[lane], first_thread + lane)?;
            memory.flags.release(flag, released);
            if self.reaches_grid && (self.releases || warp.fences.reaches_grid) {
                memory.flags.release_to_grid(flag, &mut memory.history);
            }
        }
        Ok(())
    }
}

pub fn fence(d: &mut Decoder) -> Result<()> {
    // It is for the other blocks of a cluster, and there are none.
    if d.flag("mbarrier_init") {
        return ["release", "cluster"].into_iter().try_for_each(|name| d.require(name));
    }
    let name = d.one_of(&["sc", "acq_rel", "acquire", "release"]).filter(|&name| name != "sc");
    let order = Order::named(d, name.unwrap_or("acq_rel"));
    d.emit(move |warp, _, _| {
        if order.acquires {
            warp.timeline.acquire(&warp.fences.observed);
        }
        if order.releases {
            warp.fences.released.get_or_insert_default().join(warp.timeline.release());
            warp.fences.reaches_grid |= order.reaches_grid;
        }
        Ok(Flow::Next)
    });
    Ok(())
}

/// From what memory held, and the operands.
type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

fn operator(d: &mut Decoder, name: &str, ty: Type, space: Space) -> Result<Update> {
    if let Some(format) = ty.format() {
        if ty.element_bits() == 16 {
            d.require("noftz")?;
        }
        let treatment =
            Treatment { flushes: format == Format::F32 && space != Space::Shared, ..Treatment::plain(format) };
        let rounding = Rounding::NearestEven;
        let element: Box<dyn Fn(f64, f64) -> u64 + Send + Sync> = match name {
            "add" => Box::new(move |a, b| match a.is_finite() && b.is_finite() {
                true => format.round(Exact::from(a).plus(b.into(), rounding), rounding),
                false => format.encode(a + b, rounding),
            }),
            "min" => Box::new(move |a, b| format.encode(a.min(b), rounding)),
            "max" => Box::new(move |a, b| format.encode(a.max(b), rounding)),
            _ => bail!("it does not take this type"),
        };
        return Ok(Box::new(move |old, b, _| {
            ty.map_elements([old, b, 0], |[old, b, _]| {
                treatment.result(element(treatment.input(old), treatment.input(b)))
            })
        }));
    }
    let function: fn(i128, i128, i128) -> i128 = match name {
        "and" => |old, b, _| old & b,
        "or" => |old, b, _| old | b,
        "xor" => |old, b, _| old ^ b,
        "exch" => |_, b, _| b,
        "cas" => |old, b, c| if old == b { c } else { old },
        "add" => |old, b, _| old + b,
        "inc" => |old, b, _| if old >= b { 0 } else { old + 1 },
        "dec" => |old, b, _| if old == 0 || old > b { b } else { old - 1 },
        "min" => |old, b, _| old.min(b),
        _ => |old, b, _| old.max(b),
    };
    Ok(Box::new(move |old, b, c| function(ty.integer(old), ty.integer(b), ty.integer(c)) as u64))
}

/// `atom` and `red`.
pub fn update(d: &mut Decoder) -> Result<()> {
    let name = d.one_of(&["relaxed", "acquire", "release", "acq_rel"]).unwrap_or("relaxed");
    let (order, space, (ty, count), has_policy) = (Order::named(d, name), d.space(), vector(d)?, cache_hints(d));
    let name = d.require_one_of(&["and", "or", "xor", "exch", "cas", "add", "inc", "dec", "min", "max"])?;
    let (update, is_read) = (operator(d, name, ty, space)?, d.opcode == "atom");
    let to = if is_read { d.destinations(ty, count)? } else { Vec::new() };
    let (address, operands) = (d.address(space)?, d.sources(ty, count)?);
    let replacement = if name == "cas" { d.source(ty)? } else { Register::ZERO };
    has_policy.then(|| d.source(Type::B64)).transpose()?;
    let bytes = ty.bytes() as usize;
    d.emit(move |warp, block, mask| {
        let (addresses, mut found, mut has_changed) = (address.get(&warp.registers), vec![[0; LANES]; count], false);
        let access =
            Access { semantics: Semantics::Strong, ..warp.access(address.space, &addresses, count * bytes, mask) };
        block.memory.store(&access, |lane, elements| {
            for ((element, found), &operand) in elements.chunks_mut(bytes).zip(&mut found).zip(&operands) {
                found[lane] = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let new =
                    update(found[lane], warp.registers.lane(operand, lane), warp.registers.lane(replacement, lane));
                has_changed |= ty.truncate(new) != found[lane];
                element.copy_from_slice(&new.to_le_bytes()[..bytes]);
            }
        })?;
        to.iter().zip(&found).for_each(|(&to, found)| warp.registers.set(to, found, mask));
        if is_read {
            order.after_read(warp, block, address.space, &addresses, mask)?;
        }
        order.after_write(warp, block, address.space, &addresses, mask)?;
        if has_changed || !is_read {
            return Ok(Flow::Next);
        }
        // It only looked, as a thread does that spins on a lock.
        block.memory.writes -= 1;
        Ok(Flow::Yield)
    });
    Ok(())
}
