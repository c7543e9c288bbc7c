//! Vector clocks.

/// What makes accesses in an order of its own: a warp, or a unit that works asynchronously.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agent(pub(super) u32);

impl Agent {
    /// Stands for the blocks that have finished. Its time counts those among them that released their accesses.
    pub(super) const GRID: Self = Self(0);

    pub fn of_warp(warp: usize) -> Self {
        Self(1 + warp as u32)
    }
}

/// For each agent, the last of its times that has happened before. Times start at 1.
#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<u32>);

impl Clock {
    pub fn get(&self, agent: Agent) -> u32 {
        self.0.get(agent.0 as usize).copied().unwrap_or(0)
    }

    /// Never goes back.
    pub fn advance(&mut self, agent: Agent, time: u32) {
        let at = agent.0 as usize;
        self.0.resize(self.0.len().max(at + 1), 0);
        self.0[at] = self.0[at].max(time);
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(time, &other)| *time = other.max(*time));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Who makes an access, and what has happened before it.
#[derive(Clone, Copy)]
pub struct Accessor<'a> {
    /// A later access is in order if its clock has reached this time of this agent.
    pub agent: Agent,
    pub time: u32,
    /// What has happened before, whichever thread did it.
    pub known: &'a Clock,
    /// What has happened before if this very thread did it. It includes `known`.
    pub own: &'a Clock,
}

/// What has happened before the present point of a warp.
///
/// The lanes share it, so what one lane releases or acquires counts for all. That can miss a race within a warp, but
/// never reports a false one.
pub struct Timeline {
    agent: Agent,
    known: Clock,
    own: Clock,
}

impl Timeline {
    pub fn new(agent: Agent) -> Self {
        let mut timeline = Self { agent, known: Clock::default(), own: Clock::default() };
        timeline.restart();
        timeline
    }

    pub fn restart(&mut self) {
        self.known.clear();
        self.own.clear();
        self.own.advance(self.agent, 1);
    }

    pub fn accessor(&self) -> Accessor<'_> {
        Accessor { agent: self.agent, time: self.own.get(self.agent), known: &self.known, own: &self.own }
    }

    /// Orders the lanes among themselves. Whoever acquires the result comes after all that the warp has done and seen.
    pub fn release(&mut self) -> &Clock {
        self.known.join(&self.own);
        self.tick();
        &self.known
    }

    /// Tells the warp's later accesses from its earlier ones.
    pub fn tick(&mut self) {
        self.own.advance(self.agent, self.own.get(self.agent) + 1);
    }

    pub fn acquire(&mut self, clock: &Clock) {
        self.own.join(clock);
        self.release();
    }

    /// Each thread comes after what `agent` did for that thread up to `time`, but not yet after what it did for others.
    pub fn await_own(&mut self, agent: Agent, time: u32) {
        self.own.advance(agent, time);
    }
}
