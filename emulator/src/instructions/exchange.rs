//! Instructions by which the lanes of a warp see each other's registers. None of them orders memory.

use crate::POISON;
use crate::decode::Decoder;
use crate::kernel::Flow;
use crate::registers::{LANES, Mask, Register, Registers, first_lane, lanes, lanes_where, per_lane};
use crate::types::Type;
use anyhow::{Result, ensure};

/// Takes `.sync` and the last operand, which names each lane's partners. `function` runs once they have all come.
fn with_members(
    d: &mut Decoder,
    function: impl Fn(&mut Registers, &[Mask; LANES], Mask) + Send + Sync + 'static,
) -> Result<()> {
    d.require("sync")?;
    let members = d.source(Type::B32)?;
    d.emit(move |warp, _, mask| {
        let members = *warp.registers.row(members.low);
        let strangers = mask & lanes_where(|lane| members[lane] & 1 << lane == 0);
        ensure!(strangers == 0, "thread {} is not in its own member mask", warp.thread(first_lane(strangers)));
        let named = per_lane(|lane| if mask & 1 << lane != 0 { members[lane] } else { 0 });
        if !warp.has_gathered(named.iter().fold(0, |all, some| all | some), mask)? {
            return Ok(Flow::Blocked);
        }
        function(&mut warp.registers, &members, mask);
        Ok(Flow::Next)
    });
    Ok(())
}

pub fn shuffle(d: &mut Decoder) -> Result<()> {
    let mode = d.require_one_of(&["up", "down", "bfly", "idx"])?;
    let [is_up, is_down, is_butterfly] = ["up", "down", "bfly"].map(|name| name == mode);
    d.require("b32")?;
    let ([to, in_range], [a, b, c]) = (d.destination_and_predicate(Type::B32)?, d.inputs(Type::B32)?);
    with_members(d, move |registers, members, mask| {
        let (a, b, c) = (registers.get::<u32>(a), registers.get::<i32>(b), registers.get::<i32>(c));
        let sources = per_lane(|at| {
            let (lane, b, clamp, segment) = (at as i32, b[at] & 31, c[at] & 31, c[at] >> 8 & 31);
            let limit = lane & segment | clamp & !segment;
            let source = match () {
                () if is_up => lane - b,
                () if is_down => lane + b,
                () if is_butterfly => lane ^ b,
                () => lane & segment | b & !segment,
            };
            let is_in_range = if is_up { source >= limit } else { source <= limit };
            if is_in_range { source } else { -1 }
        });
        let values = per_lane(|lane| {
            let source = usize::try_from(sources[lane]).unwrap_or(lane) % LANES;
            if members[lane] & 1 << source != 0 { a[source] } else { u32::from_ne_bytes([POISON; 4]) }
        });
        registers.set(to, &values, mask);
        if in_range != Register::SINK {
            registers.set(in_range, &per_lane(|lane| sources[lane] >= 0), mask);
        }
    })
}

pub fn vote(d: &mut Decoder) -> Result<()> {
    let count: fn(Mask, Mask) -> u32 = match d.require_one_of(&["all", "any", "uni", "ballot"])? {
        "all" => |ayes, members| (ayes == members).into(),
        "any" => |ayes, _| (ayes != 0).into(),
        "uni" => |ayes, members| (ayes == 0 || ayes == members).into(),
        _ => |ayes, _| ayes,
    };
    let ty = d.ty()?;
    let (to, vote) = (d.destination(ty)?, d.source(Type::PRED)?);
    with_members(d, move |registers, members, mask| {
        let ayes = registers.mask(vote);
        registers.set(to, &per_lane(|lane| count(ayes & members[lane], members[lane])), mask);
    })
}

pub fn reduce(d: &mut Decoder) -> Result<()> {
    let combine: fn(i128, i128) -> i128 = match d.require_one_of(&["add", "min", "max", "and", "or", "xor"])? {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let ty = d.ty()?;
    ensure!(matches!(ty, Type::B32 | Type::U32 | Type::S32), "it does not take this type");
    let (to, a) = (d.destination(ty)?, d.source(ty)?);
    with_members(d, move |registers, members, mask| {
        let a = registers.get::<u64>(a);
        let total = |lane: usize| lanes(members[lane]).map(|member| ty.integer(a[member])).reduce(combine);
        registers.set(to, &per_lane(|lane| total(lane).unwrap_or(0) as u32), mask);
    })
}

pub fn elect(d: &mut Decoder) -> Result<()> {
    let [leader, is_leader] = d.destination_and_predicate(Type::B32)?;
    with_members(d, move |registers, members, mask| {
        registers.set(leader, &per_lane(|lane| first_lane(members[lane]) as u32), mask);
        registers.set(is_leader, &per_lane(|lane| first_lane(members[lane]) == lane), mask);
    })
}

pub fn active_mask(d: &mut Decoder) -> Result<()> {
    d.require("b32")?;
    let to = d.destination(Type::B32)?;
    d.emit(move |warp, _, mask| {
        warp.registers.set(to, &[mask; LANES], mask);
        Ok(Flow::Next)
    });
    Ok(())
}
