//! `fence.proxy.async`.
//!
//! TMA and `wgmma` reach memory through the async proxy. A thread's ordinary access comes before theirs only if such a
//! fence lies between the two, in any thread. The other way round, the wait is enough.

use crate::block::Block;
use crate::decode::Decoder;
use crate::kernel::Flow;
use crate::races::{Accessor, Agent, Clock, History};
use crate::types::Space;
use crate::warp::Warp;
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

/// By warp and state space. Each fence is one time of an agent, and has what happened before it.
#[derive(Default)]
pub struct Fences(FxHashMap<(usize, Space), (Agent, Vec<Clock>)>);

impl Fences {
    /// The part of `clock` that the async proxy has seen in `space`.
    fn seen(&self, clock: &Clock, space: Space, history: &History) -> Clock {
        let mut seen = Clock::default();
        history.async_agents().for_each(|agent| seen.advance(agent, clock.get(agent)));
        for (_, (agent, fences)) in self.0.iter().filter(|((_, fenced), _)| *fenced == space) {
            fences[..clock.get(*agent) as usize].last().into_iter().for_each(|fence| seen.join(fence));
        }
        seen
    }
}

/// What comes before the work that a warp now hands to the async proxy.
pub struct View {
    known: Clock,
    own: Clock,
}

impl View {
    pub fn new(warp: &Warp, block: &Block, space: Space) -> Self {
        let Accessor { known, own, .. } = warp.timeline.accessor();
        let [known, own] = [known, own].map(|clock| block.hopper.fences.seen(clock, space, &block.memory.history));
        Self { known, own }
    }

    /// For work that one thread starts.
    pub fn of_thread(&self, agent: Agent, time: u32) -> Accessor<'_> {
        Accessor { agent, time, known: &self.known, own: &self.own }
    }

    /// For work that all the lanes start together.
    pub fn of_warp(&self, agent: Agent, time: u32) -> Accessor<'_> {
        Accessor { agent, time, known: &self.own, own: &self.own }
    }
}

pub fn fence(d: &mut Decoder) -> Result<()> {
    d.require("async")?;
    let named = d.space();
    ensure!(matches!(named, Space::Generic | Space::Shared | Space::Global), "it does not take this state space");
    d.emit(move |warp, block, _| {
        for space in [Space::Shared, Space::Global].into_iter().filter(|&it| named == it || named == Space::Generic) {
            let new = || (block.memory.history.new_agent("fence"), Vec::new());
            let (agent, fences) = block.hopper.fences.0.entry((warp.number, space)).or_insert_with(new);
            fences.push(warp.timeline.accessor().own.clone());
            warp.timeline.await_own(*agent, fences.len() as u32);
        }
        warp.timeline.tick();
        Ok(Flow::Next)
    });
    Ok(())
}
