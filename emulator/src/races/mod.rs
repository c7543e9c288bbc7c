//! Finds data races: two accesses to the same bytes, at least one a write, of which neither happens before the other.
//!
//! Each warp has a vector [`Clock`], which barriers and atomics pass on. Shadow memory remembers who last wrote each
//! granule and who has read it since. So a race is found in whatever order the emulator happens to run the threads.

mod checker;
mod clock;
mod history;
mod shadow;

pub use checker::{Checker, Race, Semantics};
pub use clock::{Accessor, Agent, Clock, Timeline};
pub use history::History;
pub use shadow::{PAGE_BYTES, Shadow};

use rustc_hash::FxHashMap;

/// What atomics have released at each address, for whoever reads it there.
#[derive(Default)]
pub struct Flags {
    in_block: FxHashMap<u64, Clock>,
    /// A time of [`Agent::GRID`].
    in_grid: FxHashMap<u64, u32>,
}

impl Flags {
    pub fn start_block(&mut self) {
        self.in_block.clear();
    }

    pub fn release(&mut self, address: u64, clock: &Clock) {
        self.in_block.entry(address).or_default().join(clock);
    }

    pub fn release_to_grid(&mut self, address: u64, history: &mut History) {
        self.in_grid.insert(address, history.release_to_grid());
    }

    pub fn observe(&self, address: u64, observed: &mut Clock) {
        self.in_block.get(&address).into_iter().for_each(|clock| observed.join(clock));
        self.in_grid.get(&address).into_iter().for_each(|&time| observed.advance(Agent::GRID, time));
    }
}
