//! `wgmma`: a product of 64 rows, of which each warp of a warpgroup has 16.
//!
//! A warp's registers are laid out as for a row of `mma` instructions, one for each 8 columns. The sums are as exact
//! as theirs too, though a GPU keeps fewer bits than an f32's when the factors are f8.

use super::descriptor::{Descriptor, K_BYTES};
use super::in_flight::Role;
use super::proxy::View;
use super::swizzle::CHUNK;
use super::warpgroup::{Event, WARPS};
use crate::decode::Decoder;
use crate::instructions::matrix::{MAX_DEPTH, Product, factors, unpack};
use crate::kernel::Flow;
use crate::memory::{Access, Memory};
use crate::races::Accessor;
use crate::registers::{ALL_LANES, LANES, Register, per_lane};
use crate::syntax::Operand;
use crate::types::{Space, Type};
use crate::warp::Warp;
use anyhow::{Context, Result, bail, ensure};

const WARP_ROWS: usize = 16;
const MAX_COLUMNS: usize = 256;

pub fn decode(d: &mut Decoder) -> Result<()> {
    ["sync", "aligned"].into_iter().try_for_each(|name| d.require(name))?;
    match d.require_one_of(&["mma_async", "fence", "commit_group", "wait_group"])? {
        "mma_async" => return multiply(d),
        "fence" => synchronize(d, |warp| warp.products.fence()),
        "commit_group" => synchronize(d, |warp| warp.products.commit()),
        _ => {
            let left = u32::try_from(d.immediate()?)?;
            synchronize(d, move |warp| warp.products.wait(left, &mut warp.timeline));
        }
    }
    Ok(())
}

fn synchronize(d: &mut Decoder, function: impl Fn(&mut Warp) + Send + Sync + 'static) {
    let event = Event::Wgmma { position: d.position, descriptors: [0; 2] };
    d.emit(move |warp, block, mask| {
        if !warp.has_gathered(ALL_LANES, mask)? {
            return Ok(Flow::Blocked);
        }
        function(warp);
        block.hopper.warpgroups.agree(warp, event).map(|()| Flow::Next)
    });
}

/// Some rows of A or columns of B in shared memory.
struct Tile {
    descriptor: Descriptor,
    ty: Type,
    is_mn_major: bool,
    first: usize,
    lines: usize,
}

impl Tile {
    /// Fills in `factor`, by depth and then by line. Each lane reads one chunk at a time.
    #[inline(always)]
    fn read<const GROUPS: usize>(
        &self,
        factor: &mut [[[f32; 8]; GROUPS]],
        warp: &Warp,
        memory: &mut Memory,
        by: Accessor,
    ) -> Result<()> {
        let Self { descriptor, ty, is_mn_major, first, lines } = *self;
        let (per_word, per_chunk) = (32 / ty.bits as usize, CHUNK / ty.bytes() as usize);
        let (rounds, count) = if is_mn_major { (1, lines / per_chunk) } else { (lines.div_ceil(LANES), lines) };
        for round in 0..rounds {
            let (start, count) = (round * LANES, (count - round * LANES).min(LANES));
            for step in 0..if is_mn_major { factor.len() } else { K_BYTES / CHUNK } {
                let addresses = if is_mn_major {
                    per_lane(|lane| descriptor.mn_major(first / per_chunk + lane, step) as u64)
                } else {
                    per_lane(|lane| descriptor.k_major(first + start + lane, step) as u64)
                };
                let access =
                    Access { by, ..warp.access(Space::Shared, &addresses, CHUNK, ALL_LANES >> (LANES - count)) };
                let mut words = [[0; LANES]; CHUNK / 4];
                memory.load(&access, |lane, chunk| {
                    words
                        .iter_mut()
                        .zip(chunk.as_chunks().0)
                        .for_each(|(row, &word)| row[lane] = u32::from_le_bytes(word));
                })?;
                for element in 0..per_chunk {
                    let values = factors(ty, &words[element / per_word], (element % per_word) as u32 * ty.bits);
                    if is_mn_major {
                        factor[step]
                            .iter_mut()
                            .zip(&values[..count])
                            .for_each(|(group, &value)| group[element] = value);
                    } else {
                        let line = factor[step * per_chunk + element].as_flattened_mut();
                        line[start..start + count].copy_from_slice(&values[..count]);
                    }
                }
            }
        }
        Ok(())
    }
}

fn descriptor_bits(warp: &Warp, register: Register) -> Result<u64> {
    let [low, high] = [register.low, register.high].map(|low| warp.uniform(Register { low, ..register }, ALL_LANES));
    Ok(u64::from(low?) | u64::from(high?) << 32)
}

/// An immediate that is `off` or `on`, if the instruction has it.
fn switch(d: &mut Decoder, is_present: bool, [off, on]: [i64; 2]) -> Result<bool> {
    let value = if is_present { d.immediate()? as i64 } else { off };
    ensure!(value == off || value == on, "expected {off} or {on}, but found {value}");
    Ok(value == on)
}

fn multiply(d: &mut Decoder) -> Result<()> {
    let shape = d.modifier(|name| {
        let (columns, depth) = name.strip_prefix("m64n")?.split_once('k')?;
        columns.parse::<usize>().ok().zip(depth.parse::<usize>().ok())
    });
    let (columns, depth) = shape.context("it needs a shape such as .m64n8k16")?;
    let [result, lhs, rhs] = [d.ty()?, d.ty()?, d.ty()?];
    let product = Product::new(d, result, [lhs, rhs])?;
    let (is_float, is_16_bit) = (result != Type::S32, lhs.bits == 16);
    ensure!(
        depth == K_BYTES / lhs.bytes() as usize && (lhs == rhs || lhs.bits == 8),
        "the shape does not fit the types"
    );
    let step = if is_float || columns <= 32 { 8 } else { 16 };
    ensure!((8..=MAX_COLUMNS).contains(&columns) && columns.is_multiple_of(step), "it cannot have {columns} columns");

    let words = result.bytes() as usize;
    let sums = d.held(columns / 8 * words)?;
    let (fragment, a) = match d.peek() {
        Some(Operand::Vector(_)) => (d.held(4)?, None),
        Some(_) => (Vec::new(), Some(d.source(Type::B64)?)),
        None => bail!("an operand is missing"),
    };
    let (b, accumulates) = (d.source(Type::B64)?, d.source(Type::PRED)?);
    let is_negated = switch(d, is_float, [1, -1])? != switch(d, is_float, [1, -1])?;
    let (is_m_major, is_n_major) = (switch(d, is_16_bit && a.is_some(), [0, 1])?, switch(d, is_16_bit, [0, 1])?);
    let position = d.position;
    d.use_async_proxy();
    // A closure this large gets vector instructions only if it is made to inline.
    d.emit(
        #[inline(always)]
        move |warp, block, mask| {
            if !warp.has_gathered(ALL_LANES, mask)? {
                return Ok(Flow::Blocked);
            }
            let descriptors = [a.map_or(Ok(0), |a| descriptor_bits(warp, a))?, descriptor_bits(warp, b)?];
            block.hopper.warpgroups.agree(warp, Event::Wgmma { position, descriptors })?;
            warp.products.hold(&sums, Role::Accumulator { columns, depth })?;
            warp.products.hold(&fragment, Role::Factor)?;
            let (agent, time) = warp.products.present(&mut block.memory.history);
            let view = View::new(warp, block, Space::Shared);
            let by = view.of_warp(agent, time);

            let mut left = unpack::<2>(&warp.registers, &fragment, lhs);
            if a.is_some() {
                let (descriptor, first) = (Descriptor::decode(descriptors[0])?, warp.number % WARPS * WARP_ROWS);
                let tile = Tile { descriptor, ty: lhs, is_mn_major: is_m_major, first, lines: WARP_ROWS };
                tile.read(&mut left[..depth], warp, &mut block.memory, by)?;
            }
            if is_negated {
                left.as_flattened_mut().as_flattened_mut().iter_mut().for_each(|value| *value = -*value);
            }
            let mut right = [[[0.0; 8]; MAX_COLUMNS / 8]; MAX_DEPTH];
            let descriptor = Descriptor::decode(descriptors[1])?;
            let tile = Tile { descriptor, ty: rhs, is_mn_major: is_n_major, first: 0, lines: columns };
            tile.read(&mut right[..depth], warp, &mut block.memory, by)?;

            let zeros = (warp.uniform(accumulates, mask)? == 0).then_some([Register::ZERO; 4]);
            for (group, sums) in sums.chunks(words).enumerate() {
                let addends = zeros.as_ref().map_or(sums, |zeros| &zeros[..words]);
                product.add(&mut warp.registers, &left[..depth], |k| &right[k][group], addends, sums);
            }
            Ok(Flow::Next)
        },
    );
    Ok(())
}
