//! Four warps that must execute the same `wgmma` and `setmaxnreg` instructions, and the registers that they trade.
//!
//! Each warp does its quarter of the work when its turn comes. So one warp's wait says nothing of the others' quarters.

use crate::decode::Decoder;
use crate::kernel::Flow;
use crate::registers::ALL_LANES;
use crate::warp::Warp;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, VecDeque};

pub const WARPS: usize = 4;

/// What the four warps must agree on.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Wgmma { position: usize, descriptors: [u64; 2] },
    Registers(u32),
}

#[derive(Default)]
struct Warpgroup {
    /// What some warps have executed and others have not, and how far each has come in it.
    events: VecDeque<Event>,
    progress: [usize; WARPS],
    /// Of each thread, once they have changed.
    registers: [Option<u32>; WARPS],
}

#[derive(Default)]
pub struct Warpgroups {
    groups: BTreeMap<usize, Warpgroup>,
    /// Given up by some warps and not taken by others, for each lane.
    spare_registers: u32,
}

impl Warpgroups {
    fn of(&mut self, warp: &Warp) -> &mut Warpgroup {
        self.groups.entry(warp.number / WARPS).or_default()
    }

    pub fn agree(&mut self, warp: &Warp, event: Event) -> Result<()> {
        let Warpgroup { events, progress, .. } = self.of(warp);
        let own = &mut progress[warp.number % WARPS];
        match events.get(*own) {
            None => events.push_back(event),
            Some(&other) if other == event => {}
            Some(_) => bail!("warp {} differs from its warpgroup in the instruction or its operands", warp.number),
        }
        *own += 1;
        if progress.iter().all(|&done| done > 0) {
            events.pop_front();
            *progress = progress.map(|done| done - 1);
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        let Some((number, _)) = self.groups.iter().find(|(_, group)| !group.events.is_empty()) else { return Ok(()) };
        bail!("only part of warpgroup {number} executes a wgmma or setmaxnreg")
    }
}

/// `setmaxnreg`. Whether the code fits the registers is ptxas's concern, but to ask for too many is a deadlock.
pub fn set_registers(d: &mut Decoder) -> Result<()> {
    ["sync", "aligned", "u32"].into_iter().try_for_each(|name| d.require(name))?;
    let (grows, count) = (d.require_one_of(&["inc", "dec"])? == "inc", d.immediate()?);
    ensure!((24..=256).contains(&count) && count.is_multiple_of(8), "a thread cannot have {count} registers");
    let (count, initial) = (count as u32, d.most_registers().context("the kernel needs .maxnreg")?);
    d.emit(move |warp, block, mask| {
        if !warp.has_gathered(ALL_LANES, mask)? {
            return Ok(Flow::Blocked);
        }
        let groups = &mut block.hopper.warpgroups;
        let held = groups.of(warp).registers[warp.number % WARPS].unwrap_or(initial);
        ensure!(if grows { count >= held } else { count <= held }, "warp {} has {held} registers", warp.number);
        let Some(spare) = (groups.spare_registers + held).checked_sub(count) else { return Ok(Flow::Blocked) };
        groups.spare_registers = spare;
        groups.of(warp).registers[warp.number % WARPS] = Some(count);
        groups.agree(warp, Event::Registers(count)).map(|()| Flow::Next)
    });
    Ok(())
}
