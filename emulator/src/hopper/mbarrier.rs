//! Barriers in shared memory, whose phases end when enough threads have arrived and enough bytes have been copied.
//!
//! A wait names a phase only by its parity. So each use is checked to fall in the same phase in whatever order the
//! warps run.

use crate::block::Block;
use crate::decode::{Address, Decoder};
use crate::kernel::Flow;
use crate::races::{Accessor, Agent, Clock};
use crate::registers::{LANES, Mask, Register, first_lane, lanes, lanes_where};
use crate::types::{Space, Type};
use crate::warp::Warp;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::mem::take;

/// Of arrivals, and of bytes.
const MAX_COUNT: u32 = (1 << 20) - 1;
/// What a barrier's memory holds. Its state lies elsewhere.
const MARK: [u8; 8] = *b"mbarrier";

pub struct Mbarrier {
    /// Makes the copies that the barrier counts. Its time is the number of phases that have ended.
    agent: Agent,
    phase: u32,
    expected: u32,
    pending: u32,
    /// Expected and not yet copied. A copy may come before it is expected.
    bytes: i64,
    /// What came before this phase's arrivals, and before the end of the last phase.
    arriving: Clock,
    arrived: Clock,
    /// The waits that have seen the last phase end: the warp, its time, and one of its threads.
    waits: Vec<(Agent, u32, usize)>,
    /// The time of the last copy that no wait has seen, and its thread.
    unawaited: Option<(u32, usize)>,
}

impl Mbarrier {
    /// Fails unless the thread comes after the end of so many phases.
    fn follows(&self, phases: u32, warp: &Warp, lane: usize, verb: &str) -> Result<()> {
        ensure!(
            warp.timeline.accessor().own.get(self.agent) >= phases,
            "thread {} {verb} an mbarrier, but does not come after a wait for its phase {}",
            warp.thread(lane),
            phases - 1
        );
        Ok(())
    }

    fn count(&mut self, arrivals: u32, bytes: i64) -> Result<()> {
        let left = self.pending;
        self.pending = left.checked_sub(arrivals).with_context(|| {
            format!("{arrivals} more arrive at an mbarrier whose phase lacks {left} of its {}", self.expected)
        })?;
        self.bytes += bytes;
        ensure!(self.bytes.abs() <= MAX_COUNT.into(), "an mbarrier cannot count {} bytes", self.bytes.abs());
        if self.pending > 0 || self.bytes > 0 {
            return Ok(());
        }
        ensure!(self.bytes == 0, "the copies bring {} bytes more than the mbarrier expects", -self.bytes);
        for (agent, time, thread) in self.waits.drain(..) {
            ensure!(
                self.arriving.get(agent) >= time,
                "phase {} of an mbarrier can end before thread {thread} has waited for the one before",
                self.phase
            );
        }
        self.phase += 1;
        self.pending = self.expected;
        self.arrived.join(&take(&mut self.arriving));
        self.arrived.advance(self.agent, self.phase);
        Ok(())
    }

    fn arrive(&mut self, warp: &mut Warp, lane: usize, arrivals: u32, bytes: u32) -> Result<()> {
        self.follows(self.phase, warp, lane, "arrives at")?;
        self.arriving.join(warp.timeline.release());
        self.count(arrivals, bytes.into())
    }

    /// Counts a copy, and gives its agent and time.
    pub fn complete(&mut self, warp: &Warp, lane: usize, bytes: usize) -> Result<(Agent, u32)> {
        self.follows(self.phase, warp, lane, "starts a copy for")?;
        let time = self.phase + 1;
        self.unawaited = Some((time, warp.thread(lane)));
        self.count(0, -(bytes as i64)).map(|()| (self.agent, time))
    }

    /// Whether the last phase to end has this parity. A new barrier counts as having ended an odd one.
    fn test(&mut self, warp: &mut Warp, lane: usize, parity: u32) -> Result<bool> {
        ensure!(parity <= 1, "thread {} waits for a parity of {parity}", warp.thread(lane));
        if self.phase % 2 == parity {
            return Ok(false);
        }
        self.follows(self.phase.saturating_sub(1), warp, lane, "may be two phases early at")?;
        let Accessor { agent, time, .. } = warp.timeline.accessor();
        self.waits.retain(|&(other, ..)| other != agent);
        self.waits.push((agent, time, warp.thread(lane)));
        self.unawaited.take_if(|&mut (time, _)| time <= self.phase);
        warp.timeline.acquire(&self.arrived);
        Ok(true)
    }

    fn finish(&self) -> Result<()> {
        let Some((_, thread)) = self.unawaited else { return Ok(()) };
        anyhow::bail!("nothing waits for a TMA load of thread {thread}")
    }
}

#[derive(Default)]
pub struct Mbarriers {
    live: BTreeMap<u64, Mbarrier>,
    /// By thread, the instruction and address of its last `try_wait`, if that failed.
    failures: BTreeMap<usize, (usize, u64)>,
}

impl Mbarriers {
    pub fn finish(&self) -> Result<()> {
        self.live.values().try_for_each(Mbarrier::finish)
    }
}

/// An operand that names an mbarrier.
#[derive(Clone, Copy)]
pub struct Operand(Address);

impl Operand {
    pub fn decode(d: &mut Decoder, space: Space) -> Result<Self> {
        ensure!(matches!(space, Space::Shared | Space::Generic), "an mbarrier lies in shared memory");
        d.address(space).map(Self)
    }

    /// A lane's address in shared memory.
    fn address(self, warp: &Warp, lane: usize) -> Result<u64> {
        let base = if self.0.space == Space::Generic { crate::memory::generic_base(Space::Shared) } else { 0 };
        let address = self.0.get(&warp.registers)[lane].wrapping_sub(base);
        ensure!(address.is_multiple_of(MARK.len() as u64), "thread {} uses a misaligned mbarrier", warp.thread(lane));
        Ok(address)
    }

    /// To find a barrier is to read its memory, which must come after `mbarrier.init` and before any other write.
    pub fn find<'b>(self, warp: &Warp, block: &'b mut Block, lane: usize) -> Result<&'b mut Mbarrier> {
        let (address, thread, mut found) = (self.address(warp, lane)?, warp.thread(lane), [0; MARK.len()]);
        block.memory.read(Space::Shared, address, &mut found, thread, &warp.timeline.accessor())?;
        let barrier = block.hopper.mbarriers.live.get_mut(&address).filter(|_| found == MARK);
        barrier.with_context(|| format!("thread {thread} uses an mbarrier that is not initialised, or is overwritten"))
    }
}

/// Emits a step that runs `function` for one lane after another.
fn for_each_lane(
    d: &mut Decoder,
    function: impl Fn(&mut Warp, &mut Block, usize) -> Result<()> + Send + Sync + 'static,
) {
    d.emit(move |warp, block, mask| lanes(mask).try_for_each(|lane| function(warp, block, lane)).map(|()| Flow::Next));
}

pub fn decode(d: &mut Decoder) -> Result<()> {
    let name = d.require_one_of(&["init", "inval", "arrive", "expect_tx", "try_wait", "test_wait"])?;
    d.require("b64")?;
    let space = d.space();
    // A cluster is one block.
    d.one_of(&["cta", "cluster"]);
    match name {
        "init" => initialize(d, space),
        "inval" => invalidate(d, space),
        "arrive" => arrive(d, space),
        "expect_tx" => expect(d, space),
        _ => wait(d, space, name == "try_wait"),
    }
}

fn initialize(d: &mut Decoder, space: Space) -> Result<()> {
    let (operand, count) = (Operand::decode(d, space)?, d.source(Type::U32)?);
    for_each_lane(d, move |warp, block, lane| {
        let (address, thread) = (operand.address(warp, lane)?, warp.thread(lane));
        let expected = warp.registers.lane(count, lane);
        ensure!((1..=MAX_COUNT).contains(&expected), "an mbarrier cannot count {expected} arrivals");
        block.memory.write(Space::Shared, address, &MARK, thread, &warp.timeline.accessor())?;
        let barrier = Mbarrier {
            agent: block.memory.history.new_async_agent("TMA load"),
            phase: 0,
            expected,
            pending: expected,
            bytes: 0,
            arriving: Clock::default(),
            arrived: Clock::default(),
            waits: Vec::new(),
            unawaited: None,
        };
        let old = block.hopper.mbarriers.live.insert(address, barrier);
        ensure!(old.is_none(), "thread {thread} initialises an mbarrier again, without mbarrier.inval");
        Ok(())
    });
    Ok(())
}

fn invalidate(d: &mut Decoder, space: Space) -> Result<()> {
    let operand = Operand::decode(d, space)?;
    for_each_lane(d, move |warp, block, lane| {
        operand.find(warp, block, lane)?.finish()?;
        let address = operand.address(warp, lane)?;
        block.hopper.mbarriers.live.remove(&address);
        let poison = [crate::POISON; MARK.len()];
        block.memory.write(Space::Shared, address, &poison, warp.thread(lane), &warp.timeline.accessor())
    });
    Ok(())
}

fn arrive(d: &mut Decoder, space: Space) -> Result<()> {
    d.flag("release");
    let (expects, state, operand) = (d.flag("expect_tx"), d.destination(Type::B64)?, Operand::decode(d, space)?);
    let bytes = if expects { d.source(Type::U32)? } else { Register::ZERO };
    let count = if !expects && d.operands_left() > 0 { d.source(Type::U32)? } else { d.constant(1) };
    for_each_lane(d, move |warp, block, lane| {
        let barrier = operand.find(warp, block, lane)?;
        let [count, bytes] = [count, bytes].map(|register| warp.registers.lane(register, lane));
        warp.registers.set(state, &[u64::from(barrier.phase % 2); LANES], 1 << lane);
        barrier.arrive(warp, lane, count, bytes)
    });
    Ok(())
}

fn expect(d: &mut Decoder, space: Space) -> Result<()> {
    d.flag("relaxed");
    let (operand, bytes) = (Operand::decode(d, space)?, d.source(Type::U32)?);
    for_each_lane(d, move |warp, block, lane| {
        let barrier = operand.find(warp, block, lane)?;
        barrier.follows(barrier.phase, warp, lane, "expects bytes at")?;
        barrier.count(0, warp.registers.lane::<u32>(bytes, lane).into())
    });
    Ok(())
}

/// `cp.async.mbarrier.arrive`, which makes the phase wait for the thread's copies so far.
pub fn arrive_after_copies(d: &mut Decoder) -> Result<()> {
    ["arrive", "b64"].into_iter().try_for_each(|name| d.require(name))?;
    let (counts, space) = (d.flag("noinc"), d.space());
    let operand = Operand::decode(d, space)?;
    d.emit(move |warp, block, mask| {
        let (agent, time) = warp.copies.present(&mut block.memory.history);
        // A group of no lanes ends the time, and is not one of those that `cp.async.wait_group` counts.
        warp.copies.commit(0);
        for lane in lanes(mask) {
            let barrier = operand.find(warp, block, lane)?;
            barrier.arriving.advance(agent, time);
            barrier.arrive(warp, lane, counts.into(), 0)?;
        }
        Ok(Flow::Next)
    });
    Ok(())
}

/// `try_wait` may block for a while. It does when it is tried twice in a row, so that a deadlock is seen at once.
fn wait(d: &mut Decoder, space: Space, may_block: bool) -> Result<()> {
    d.flag("acquire");
    // The state that an arrival gives is the parity too.
    let ty = if d.flag("parity") { Type::U32 } else { Type::B64 };
    let (has_ended, operand, parity) = (d.destination(Type::PRED)?, Operand::decode(d, space)?, d.source(ty)?);
    if may_block && d.operands_left() > 0 {
        // How long to block.
        d.source(Type::U32)?;
    }
    let position = d.position;
    d.emit(move |warp, block, mask| {
        let (addresses, parities) = (operand.0.get(&warp.registers), warp.registers.get::<u32>(parity));
        let (mut left, mut passed): (Mask, Mask) = (mask, 0);
        while left != 0 {
            let lane = first_lane(left);
            let alike =
                left & lanes_where(|other| (addresses[other], parities[other]) == (addresses[lane], parities[lane]));
            if operand.find(warp, block, lane)?.test(warp, lane, parities[lane])? {
                passed |= alike;
            }
            left &= !alike;
        }
        let (failures, lane) = (&mut block.hopper.mbarriers.failures, first_lane(mask));
        let attempt = (position, addresses[lane]);
        if passed != 0 {
            failures.remove(&warp.thread(lane));
        } else if may_block && failures.insert(warp.thread(lane), attempt) == Some(attempt) {
            return Ok(Flow::Blocked);
        }
        warp.registers.set(has_ended, &std::array::from_fn(|lane| passed & 1 << lane != 0), mask);
        // A loop may poll for either answer.
        Ok(Flow::Yield)
    });
    Ok(())
}
