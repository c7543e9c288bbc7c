//! The schedule and the arena's buffers, for `inspect` and for dumps.

use super::arena::{LiveRange, Request};
use super::steps::{Draft, Pools};
use super::{LoweredFusions, profile};
use crate::artifact::Site;
use crate::hlo::Module;
use crate::options::Flags;
use serde::Serialize;

pub struct MemoryReport {
    /// Each kernel, call, loop and branch in order. A loop's body stands once.
    pub schedule: Vec<Site>,
    /// In the order in which their live ranges start.
    pub buffers: Vec<Buffer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Buffer {
    pub offset: u64,
    pub bytes: u64,
    /// Its live range, as positions in the schedule. Both ends are included.
    pub first: usize,
    pub last: usize,
    /// Why the first array in it is stored.
    pub reason: String,
}

impl MemoryReport {
    /// Plans the module again with a profile's marks, which tie steps to instructions and do not change any offset.
    pub fn of(module: &Module, lowered: &LoweredFusions, flags: &Flags) -> Self {
        let mut schedule = Vec::new();
        let Draft { mut steps, arena, .. } =
            Draft::of(module, lowered, flags, &mut Pools::default(), Some(&mut schedule));
        let layout = arena.pack(&mut steps);
        let mut buffers = Vec::new();
        for (number, range) in arena.live_ranges(&mut steps, profile::is_mark).into_iter().enumerate() {
            let Some(LiveRange { first, last }) = range else { continue };
            // Time counts the marks that have passed, so it is 1 within the first site.
            let (first, last) = (first.saturating_sub(1), last.saturating_sub(1));
            let Request { bytes, purpose } = arena.requests[number];
            buffers.push(Buffer { offset: layout.offsets[number], bytes, first, last, reason: purpose.to_string() });
        }
        buffers.sort_by_key(|buffer| (buffer.first, buffer.offset));
        Self { schedule, buffers }
    }

    /// The bytes that are live at each position in the schedule.
    pub fn live_bytes(&self) -> Vec<u64> {
        let (mut starting, mut ending) = (vec![0; self.schedule.len()], vec![0; self.schedule.len()]);
        for buffer in &self.buffers {
            starting[buffer.first] += buffer.bytes;
            ending[buffer.last] += buffer.bytes;
        }
        let mut carried = 0;
        let live = |(starting, ending): (u64, u64)| {
            let live = carried + starting;
            carried = live - ending;
            live
        };
        starting.into_iter().zip(ending).map(live).collect()
    }
}
