//! Gives numbers to sets of moments, so that a cell of shadow memory can name any number of accesses in one word.

use super::clock::{Accessor, Agent, Clock};
use std::ops::Range;

/// The number of a set of moments. Stamps rise through a launch.
pub type Stamp = u32;
pub const NEVER: Stamp = 0;

const CACHED_UNIONS: usize = 128;

#[derive(Clone, Copy)]
pub struct Moment {
    pub agent: Agent,
    pub time: u32,
}

impl Moment {
    pub fn is_before(self, clock: &Clock) -> bool {
        self.time <= clock.get(self.agent)
    }
}

#[derive(Clone, Copy, Default)]
struct AgentState {
    /// Empty for a warp.
    name: &'static str,
    /// Whether it reaches memory through the async proxy.
    is_async: bool,
    /// Its last time that got a stamp, and that stamp.
    time: u32,
    stamp: Stamp,
    latest_time: u32,
}

pub struct History {
    agents: Vec<AgentState>,
    /// The first stamp of each block so far.
    block_starts: Vec<Stamp>,
    /// Earlier stamps are of earlier blocks.
    pub block_start: Stamp,
    /// The block's earlier stamps have happened before all that its threads will do, and their sets are forgotten.
    pub settled: Stamp,
    /// False if the kernel uses the async proxy, for which a barrier alone orders nothing.
    may_settle: bool,
    sets: Vec<Range<u32>>,
    moments: Vec<Moment>,
    /// Two stamps, and their union.
    unions: Vec<[Stamp; 3]>,
    /// The stamps that blocks have released to later blocks, in rising order.
    released: Vec<Range<Stamp>>,
}

impl History {
    pub fn new(may_settle: bool) -> Self {
        Self {
            may_settle,
            agents: Vec::new(),
            block_starts: Vec::new(),
            block_start: NEVER + 1,
            settled: NEVER + 1,
            sets: Vec::new(),
            moments: Vec::new(),
            unions: vec![[NEVER; 3]; CACHED_UNIONS],
            released: Vec::new(),
        }
    }

    fn next(&self) -> Stamp {
        self.settled + self.sets.len() as Stamp
    }

    /// Leaves room for what one instruction can add.
    pub fn is_full(&self) -> bool {
        self.next().max(self.moments.len() as Stamp) > Stamp::MAX / 16 * 15
    }

    fn forget(&mut self) {
        self.settled = self.next();
        self.sets.clear();
        self.moments.clear();
    }

    pub fn start_block(&mut self, warps: usize) {
        self.forget();
        self.block_start = self.settled;
        self.block_starts.push(self.settled);
        self.agents.clear();
        self.agents.resize(Agent::of_warp(warps).0 as usize, AgentState::default());
    }

    /// To be called when every warp is about to acquire `clock`.
    pub fn settle(&mut self, clock: &Clock) {
        if self.may_settle
            && self.agents.iter().zip(0..).all(|(state, agent)| state.latest_time <= clock.get(Agent(agent)))
        {
            self.forget();
        }
    }

    /// One that lasts until the block ends. Errors call it "the NAME of thread 3".
    pub fn new_agent(&mut self, name: &'static str) -> Agent {
        self.agents.push(AgentState { name, ..AgentState::default() });
        Agent(self.agents.len() as u32 - 1)
    }

    pub fn new_async_agent(&mut self, name: &'static str) -> Agent {
        let agent = self.new_agent(name);
        self.agents[agent.0 as usize].is_async = true;
        agent
    }

    pub fn is_async(&self, agent: Agent) -> bool {
        self.agents[agent.0 as usize].is_async
    }

    pub fn async_agents(&self) -> impl Iterator<Item = Agent> {
        (0..self.agents.len() as u32).map(Agent).filter(|&agent| self.is_async(agent))
    }

    pub fn agent_name(&self, agent: Agent) -> &'static str {
        self.agents[agent.0 as usize].name
    }

    /// The position in the launch of the block that made a stamp.
    pub fn block_of(&self, stamp: Stamp) -> usize {
        self.block_starts.partition_point(|&start| start <= stamp) - 1
    }

    /// Makes a set of the moments from `start` on.
    fn close(&mut self, start: usize) -> Stamp {
        self.sets.push(start as u32..self.moments.len() as u32);
        self.next() - 1
    }

    pub fn stamp(&mut self, &Accessor { agent, time, .. }: &Accessor) -> Stamp {
        let state = self.agents[agent.0 as usize];
        if state.time == time && state.stamp >= self.settled {
            return state.stamp;
        }
        self.moments.push(Moment { agent, time });
        let stamp = self.close(self.moments.len() - 1);
        self.agents[agent.0 as usize] = AgentState { time, stamp, latest_time: state.latest_time.max(time), ..state };
        stamp
    }

    /// Empty if the stamp is settled or of an earlier block.
    pub fn moments(&self, stamp: Stamp) -> &[Moment] {
        let Some(set) = stamp.checked_sub(self.settled).map(|at| &self.sets[at as usize]) else { return &[] };
        &self.moments[set.start as usize..set.end as usize]
    }

    /// Adds an access, whose stamp is `own`, to an unsettled set. It replaces those that happened before it.
    pub fn union(&mut self, set: Stamp, own: Stamp, by: &Accessor) -> Stamp {
        let slot = set.wrapping_add(own.wrapping_mul(37)) as usize % CACHED_UNIONS;
        if self.unions[slot][..2] == [set, own] {
            return self.unions[slot][2];
        }
        let (start, mut time) = (self.moments.len(), by.time);
        for at in self.sets[(set - self.settled) as usize].clone() {
            let moment = self.moments[at as usize];
            if moment.agent == by.agent {
                time = time.max(moment.time);
            } else if !moment.is_before(by.known) {
                self.moments.push(moment);
            }
        }
        let union = if self.moments.len() == start && time == by.time {
            own
        } else {
            self.moments.push(Moment { agent: by.agent, time });
            self.close(start)
        };
        self.unions[slot] = [set, own, union];
        // Adding the same access again changes nothing.
        self.unions[union.wrapping_add(own.wrapping_mul(37)) as usize % CACHED_UNIONS] = [union, own, union];
        union
    }

    /// Offers what the block has done so far to later blocks, whose clocks must reach this time of [`Agent::GRID`].
    pub fn release_to_grid(&mut self) -> u32 {
        self.released.pop_if(|stamps| stamps.start == self.block_start);
        self.released.push(self.block_start..self.next());
        self.released.len() as u32
    }

    /// For a stamp of an earlier block.
    pub fn is_acquired(&self, stamp: Stamp, clock: &Clock) -> bool {
        let acquired = &self.released[..clock.get(Agent::GRID) as usize];
        acquired.get(acquired.partition_point(|stamps| stamps.end <= stamp)).is_some_and(|it| it.contains(&stamp))
    }
}
