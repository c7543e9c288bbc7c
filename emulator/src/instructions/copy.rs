//! `cp.async`.
//!
//! The bytes move at once, but as the work of an agent of their own, which only a wait puts in order. So touching the
//! destination before the wait is a race.

use super::load::cache_hints;
use crate::decode::Decoder;
use crate::hopper::{mbarrier, tma};
use crate::kernel::Flow;
use crate::memory::Access;
use crate::races::{Accessor, Agent, History};
use crate::registers::{LANES, Mask, Register, lanes, lanes_where};
use crate::syntax::Operand;
use crate::types::{Space, Type};
use anyhow::{Result, ensure};
use std::collections::VecDeque;

/// A warp's copies. Each commit ends one time of their agent.
#[derive(Default)]
pub struct Copies {
    agent: Option<Agent>,
    commits: u32,
    /// The lanes that made each of the last commits, which have not been awaited.
    groups: VecDeque<Mask>,
}

impl Copies {
    /// The agent of the copies, and the time of those that start now.
    pub fn present(&mut self, history: &mut History) -> (Agent, u32) {
        (*self.agent.get_or_insert_with(|| history.new_agent("cp.async")), self.commits + 1)
    }

    pub fn commit(&mut self, mask: Mask) {
        self.commits += 1;
        self.groups.push_back(mask);
    }

    /// The time up to which copies are complete, once each lane has no more than `left` groups pending.
    fn complete(&mut self, left: usize, mask: Mask) -> u32 {
        let mut later = [0; LANES];
        let last = self.groups.iter().rposition(|group| {
            lanes(group & mask).any(|lane| {
                later[lane] += 1;
                later[lane] > left
            })
        });
        self.groups.drain(..last.map_or(0, |last| last + 1));
        self.commits - self.groups.len() as u32
    }
}

pub fn decode(d: &mut Decoder) -> Result<()> {
    d.require("async")?;
    match d.one_of(&["bulk", "mbarrier"]) {
        Some("bulk") => return tma::decode(d),
        Some(_) => return mbarrier::arrive_after_copies(d),
        None => {}
    }
    let name = d.require_one_of(&["ca", "cg", "commit_group", "wait_group", "wait_all"])?;
    if let "ca" | "cg" = name {
        return start(d, name == "cg");
    }
    if name != "wait_group" {
        d.emit(|warp, _, mask| {
            warp.copies.commit(mask);
            Ok(Flow::Next)
        });
    }
    if name != "commit_group" {
        let left = if name == "wait_all" { 0 } else { d.immediate()? as usize };
        d.emit(move |warp, _, mask| {
            let time = warp.copies.complete(left, mask);
            warp.copies.agent.into_iter().for_each(|agent| warp.timeline.await_own(agent, time));
            Ok(Flow::Next)
        });
    }
    Ok(())
}

fn start(d: &mut Decoder, passes_l1: bool) -> Result<()> {
    ensure!([d.space(), d.space()] == [Space::Shared, Space::Global], "it copies from .global to .shared");
    let has_policy = cache_hints(d);
    let (to, from, bytes) = (d.address(Space::Shared)?, d.address(Space::Global)?, d.immediate()? as usize);
    ensure!(bytes == 16 || !passes_l1 && matches!(bytes, 4 | 8), "it cannot copy {bytes} bytes");
    let size =
        if d.operands_left() > usize::from(has_policy) { source_size(d, bytes)? } else { d.constant(bytes as u64) };
    has_policy.then(|| d.source(Type::B64)).transpose()?;
    d.emit(
        #[inline(always)]
        move |warp, block, mask| {
            let (agent, time) = warp.copies.present(&mut block.memory.history);
            let by = Accessor { agent, time, ..warp.timeline.accessor() };
            let (sources, sizes, mut data) =
                (from.get(&warp.registers), warp.registers.row(size.low), [[0; 16]; LANES]);
            let whole = mask & lanes_where(|lane| sizes[lane] == bytes as u32);
            let access = Access { by, ..warp.access(Space::Global, &sources, bytes, whole) };
            block.memory.load(&access, |lane, found| data[lane][..bytes].copy_from_slice(found))?;
            for lane in lanes(mask & !whole & lanes_where(|lane| sizes[lane] != 0)) {
                let (thread, size) = (warp.thread(lane), sizes[lane] as usize);
                ensure!(size < bytes, "thread {thread} reads {size} bytes for a copy of {bytes}");
                ensure!(sources[lane].is_multiple_of(bytes as u64), "thread {thread} uses a misaligned address");
                block.memory.read(Space::Global, sources[lane], &mut data[lane][..size], thread, &by)?;
            }
            let access = Access { space: Space::Shared, addresses: &to.get(&warp.registers), mask, ..access };
            block.memory.store(&access, |lane, place| place.copy_from_slice(&data[lane][..bytes]))?;
            Ok(Flow::Next)
        },
    );
    Ok(())
}

/// How many bytes come from the source, the rest being zeros. The operand is that number, or a predicate for none.
fn source_size(d: &mut Decoder, bytes: usize) -> Result<Register> {
    let operand = d.operand()?;
    if !matches!(operand, Operand::Literal(_))
        && let Ok(is_ignored) = d.read(operand, Type::PRED)
    {
        let size = d.temporary();
        d.unary(size, is_ignored, move |is_ignored: bool| if is_ignored { 0 } else { bytes as u32 });
        return Ok(size);
    }
    d.read(operand, Type::U32)
}
