//! Barriers among the warps of a block, and among the lanes of a warp.
//!
//! A GPU lets a barrier go when the threads that it lacks have exited. Here that is a deadlock, since it is almost
//! always a mistake.

use crate::decode::Decoder;
use crate::kernel::Flow;
use crate::races::{Clock, History};
use crate::registers::{LANES, Register, lanes};
use crate::types::Type;
use anyhow::{Context, Result, ensure};

const BARRIERS: usize = 16;

/// How many threads took part, and in how many of them the predicate of `bar.red` was true.
#[derive(Clone, Copy, Default)]
struct Votes {
    threads: u32,
    ayes: u32,
}

/// What the warps that meet must agree on.
#[derive(Clone, Copy, PartialEq)]
struct Terms {
    warps: usize,
    /// The instruction, if they must all execute the same one.
    position: Option<usize>,
}

#[derive(Default)]
struct Barrier {
    /// None until a warp arrives.
    terms: Option<Terms>,
    arrivals: usize,
    /// One bit for each warp.
    waiting: u32,
    votes: Votes,
    clock: Clock,
}

pub struct Barriers {
    barriers: [Barrier; BARRIERS],
    /// For each warp that has been let go and has not yet run.
    outcomes: Vec<(Option<Votes>, Clock)>,
}

impl Barriers {
    pub fn new(warps: usize) -> Self {
        Self { barriers: Default::default(), outcomes: vec![Default::default(); warps] }
    }

    pub fn start_block(&mut self) {
        self.barriers.iter_mut().filter(|it| it.terms.is_some()).for_each(|barrier| *barrier = Barrier::default());
    }

    fn complete(&mut self, number: usize, history: &mut History) {
        let barrier = &mut self.barriers[number];
        if barrier.waiting.count_ones() as usize == self.outcomes.len() {
            history.settle(&barrier.clock);
        }
        for warp in lanes(barrier.waiting) {
            let (votes, clock) = &mut self.outcomes[warp];
            *votes = Some(barrier.votes);
            clock.clear();
            clock.join(&barrier.clock);
        }
        barrier.clock.clear();
        *barrier = Barrier { clock: std::mem::take(&mut barrier.clock), ..Barrier::default() };
    }
}

pub fn decode(d: &mut Decoder) -> Result<()> {
    if d.opcode == "bar" && d.flag("warp") {
        return among_lanes(d);
    }
    d.flag("cta");
    let (is_aligned, kind) = (d.opcode == "bar" || d.flag("aligned"), d.require_one_of(&["sync", "arrive", "red"])?);
    let reduction = (kind == "red").then(|| d.require_one_of(&["popc", "and", "or"])).transpose()?;
    let to = reduction.map(|_| d.ty().and_then(|ty| d.destination(ty))).transpose()?;
    let number = d.source(Type::U32)?;
    let has_count = kind == "arrive" || d.operands_left() > usize::from(to.is_some());
    let count = has_count.then(|| d.source(Type::U32)).transpose()?;
    let vote = to.map_or(Ok(Register::ZERO), |_| d.source(Type::PRED))?;
    let (waits, position) = (kind != "arrive", (is_aligned && !has_count).then_some(d.position));
    d.emit(move |warp, block, mask| {
        if mask != warp.lanes {
            return Ok(Flow::Blocked);
        }
        let (number, all_warps) = (warp.uniform(number, mask)? as usize, block.barriers.outcomes.len());
        let threads = count.map_or(Ok(all_warps * LANES), |count| warp.uniform(count, mask).map(|it| it as usize))?;
        ensure!(threads > 0 && threads.is_multiple_of(LANES), "{threads} threads are not a number of whole warps");
        let terms = Terms { warps: threads / LANES, position };
        let barrier =
            block.barriers.barriers.get_mut(number).with_context(|| format!("there is no barrier {number}"))?;
        let agreed = *barrier.terms.get_or_insert(terms);
        ensure!(agreed.warps == terms.warps, "barrier {number} is in use for {} threads", agreed.warps * LANES);
        if agreed.position.zip(position).is_some_and(|(agreed, own)| agreed != own) {
            return Ok(Flow::Blocked);
        }
        barrier.arrivals += 1;
        barrier.waiting |= u32::from(waits) << warp.number;
        barrier.votes.threads += mask.count_ones();
        barrier.votes.ayes += (warp.registers.mask(vote) & mask).count_ones();
        barrier.clock.join(warp.timeline.release());
        if barrier.arrivals == terms.warps {
            block.barriers.complete(number, &mut block.memory.history);
        }
        Ok(Flow::Next)
    });
    let reduce: fn(Votes) -> u32 = match reduction {
        Some("and") => |votes| (votes.ayes == votes.threads).into(),
        Some("or") => |votes| (votes.ayes > 0).into(),
        _ => |votes| votes.ayes,
    };
    if waits {
        d.emit(move |warp, block, mask| {
            let (votes, clock) = &mut block.barriers.outcomes[warp.number];
            let Some(votes) = votes.take() else { return Ok(Flow::Blocked) };
            warp.timeline.acquire(clock);
            to.into_iter().for_each(|to| warp.registers.set(to, &[reduce(votes); LANES], mask));
            Ok(Flow::Next)
        });
    }
    Ok(())
}

fn among_lanes(d: &mut Decoder) -> Result<()> {
    d.require("sync")?;
    let members = d.source(Type::B32)?;
    d.emit(move |warp, _, mask| {
        let needed = lanes(mask).fold(0, |needed, lane| needed | warp.registers.lane::<u32>(members, lane));
        if !warp.has_gathered(needed & warp.lanes, mask)? {
            return Ok(Flow::Blocked);
        }
        warp.timeline.release();
        Ok(Flow::Next)
    });
    Ok(())
}
