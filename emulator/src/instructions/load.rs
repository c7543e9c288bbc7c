//! Loads and stores.

use super::atomic::Order;
use crate::decode::{Address, Decoder};
use crate::kernel::Flow;
use crate::memory::{Access, MAX_ACCESS_BYTES};
use crate::races::Semantics;
use crate::registers::{LANES, Register, per_lane};
use crate::types::{Space, Type};
use anyhow::{Context, Result, ensure};

/// Takes the modifiers that only advise the caches, and tells whether a cache policy ends the operands.
pub fn cache_hints(d: &mut Decoder) -> bool {
    let is_hint = |name: &str| match name.split_once("::") {
        Some(("L1", "no_allocate") | ("L2", "64B" | "128B" | "256B")) => true,
        Some(("L1" | "L2", priority)) => {
            matches!(priority, "evict_normal" | "evict_unchanged" | "evict_first" | "evict_last")
        }
        _ => false,
    };
    while d.modifier(|name| is_hint(name).then_some(())).is_some() {}
    d.flag("L2::cache_hint")
}

/// The type and number of the elements.
pub fn vector(d: &mut Decoder) -> Result<(Type, usize)> {
    let count = d.one_of(&["v2", "v4", "v8"]).map_or(Ok(1), |name| name[1..].parse())?;
    let ty = d.ty()?;
    ensure!(ty != Type::PRED && count * ty.bytes() as usize <= MAX_ACCESS_BYTES, "it does not take this type");
    Ok((ty, count))
}

/// Calls a function whose constant parameters are the size of the access in bytes and in words, so that its copies are
/// single moves.
macro_rules! with_size {
    ($bytes:expr, $function:ident $arguments:tt) => {
        match $bytes {
            1 => $function::<1, 1> $arguments,
            2 => $function::<2, 1> $arguments,
            4 => $function::<4, 1> $arguments,
            8 => $function::<8, 2> $arguments,
            16 => $function::<16, 4> $arguments,
            _ => $function::<32, 8> $arguments,
        }
    };
}

pub fn load(d: &mut Decoder) -> Result<()> {
    let (space, order, (ty, count), has_policy) = (d.space(), Order::decode(d, "acquire"), vector(d)?, cache_hints(d));
    d.one_of(&["ca", "cg", "cs", "lu", "cv"]);
    let is_non_coherent = d.opcode == "ldu" || space == Space::Global && order.is_none() && d.flag("nc");
    let (to, address) = (d.destinations(ty, count)?, d.address(space)?);
    has_policy.then(|| d.source(Type::B64)).transpose()?;
    if let (Space::Parameter, Some(start), [to]) = (address.space, address.fixed, &to[..]) {
        ensure!(start.is_multiple_of(ty.bytes().into()), "the address is misaligned");
        load_parameter(d, *to, start as usize, ty);
        return Ok(());
    }
    let semantics = match order {
        Some(_) => Semantics::Strong,
        None if is_non_coherent => Semantics::NonCoherent,
        None => Semantics::Weak,
    };
    with_size!(count * ty.bytes() as usize, emit_load(d, to, ty, address, semantics, order));
    Ok(())
}

/// Every warp starts with these, and its lanes all read the same bytes.
fn load_parameter(d: &mut Decoder, to: Register, start: usize, ty: Type) {
    d.emit(
        #[inline(always)]
        move |warp, block, mask| {
            let bytes = block.memory.parameters().get(start..).and_then(|rest| rest.get(..ty.bytes() as usize));
            let bytes = bytes.context("it goes outside the bounds of the parameters")?;
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            warp.registers.set(to, &[ty.integer(bits) as u64; LANES], mask);
            Ok(Flow::Next)
        },
    );
}

fn emit_load<const BYTES: usize, const WORDS: usize>(
    d: &mut Decoder,
    to: Vec<Register>,
    ty: Type,
    address: Address,
    semantics: Semantics,
    order: Option<Order>,
) {
    d.emit(
        #[inline(always)]
        move |warp, block, mask| {
            let (addresses, words) = (address.get(&warp.registers), &mut [[0u32; LANES]; WORDS]);
            let access = Access { semantics, ..warp.access(address.space, &addresses, BYTES, mask) };
            block.memory.load(&access, |lane, bytes| {
                for (row, bytes) in words.iter_mut().zip(bytes[..BYTES].chunks(4)) {
                    let mut word = [0; 4];
                    word[..BYTES.min(4)].copy_from_slice(bytes);
                    row[lane] = u32::from_le_bytes(word);
                }
            })?;
            for (to, start) in to.iter().zip((0..).step_by(ty.bits as usize)) {
                let row = &words[start / 32];
                if ty.bits == 64 {
                    warp.registers.set_row(to.low, row, mask);
                    warp.registers.set_row(to.high, &words[start / 32 + 1], mask);
                    continue;
                }
                let (above, unused) = (32 - ty.bits - start as u32 % 32, 32 - ty.bits);
                let sign = if ty.is_signed() { -1 } else { 0 };
                let kept = sign | (u32::MAX >> unused) as i32;
                let values = per_lane(|lane| (row[lane] << above) as i32 >> unused & kept);
                warp.registers.set(*to, &values, mask);
                if to.high != Register::SINK.high {
                    warp.registers.set_row(to.high, &per_lane(|lane| (values[lane] >> 31 & sign) as u32), mask);
                }
            }
            let Some(order) = order else { return Ok(Flow::Next) };
            order.after_read(warp, block, address.space, &addresses, mask)?;
            Ok(Flow::Yield)
        },
    );
}

pub fn store(d: &mut Decoder) -> Result<()> {
    let (space, order, (ty, count), has_policy) = (d.space(), Order::decode(d, "release"), vector(d)?, cache_hints(d));
    d.one_of(&["wb", "cg", "cs", "wt"]);
    let (address, from) = (d.address(space)?, d.sources(ty, count)?);
    has_policy.then(|| d.source(Type::B64)).transpose()?;
    with_size!(count * ty.bytes() as usize, emit_store(d, from, ty, address, order));
    Ok(())
}

fn emit_store<const BYTES: usize, const WORDS: usize>(
    d: &mut Decoder,
    from: Vec<Register>,
    ty: Type,
    address: Address,
    order: Option<Order>,
) {
    let semantics = if order.is_some() { Semantics::Strong } else { Semantics::Weak };
    d.emit(
        #[inline(always)]
        move |warp, block, mask| {
            let (addresses, words) = (address.get(&warp.registers), &mut [[0u32; LANES]; WORDS]);
            for (from, start) in from.iter().zip((0..).step_by(ty.bits as usize)) {
                let (row, low) = (&mut words[start / 32], warp.registers.row(from.low));
                *row = per_lane(|lane| row[lane] | (low[lane] & ty.truncate(u64::MAX) as u32) << (start % 32));
                if ty.bits == 64 {
                    words[start / 32 + 1] = *warp.registers.row(from.high);
                }
            }
            let access = Access { semantics, ..warp.access(address.space, &addresses, BYTES, mask) };
            block.memory.store(&access, |lane, bytes| {
                for (row, bytes) in words.iter().zip(bytes[..BYTES].chunks_mut(4)) {
                    bytes.copy_from_slice(&row[lane].to_le_bytes()[..BYTES.min(4)]);
                }
            })?;
            order.map(|order| order.after_write(warp, block, address.space, &addresses, mask)).transpose()?;
            Ok(Flow::Next)
        },
    );
}

/// It never faults, and changes nothing that a thread can see.
pub fn prefetch(d: &mut Decoder) -> Result<()> {
    let space = d.space();
    d.require_one_of(&["L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"])?;
    d.address(space).map(drop)
}
