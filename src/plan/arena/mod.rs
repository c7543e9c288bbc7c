//! Gives each buffer an offset in the arena, so that buffers whose live ranges overlap do not.
//!
//! It goes through the program in order: a buffer takes the smallest gap that fits when its live range starts, and
//! leaves a gap when that ends. XLA's heap simulator replays allocations and frees in the same way.

mod heap;
mod live_ranges;
mod purpose;

pub use live_ranges::LiveRange;
pub use purpose::Purpose;

use crate::artifact::{Slice, Space, Step};
use heap::Heap;

/// A cache line, so that no two buffers share one, and the size of the widest vector.
const ALIGNMENT: u64 = 64;

/// The buffers that were asked for. Until [`Layout::resolve`], a slice of the arena holds its buffer's number in its
/// `offset`.
#[derive(Default)]
pub struct Arena {
    pub requests: Vec<Request>,
}

#[derive(Clone, Copy)]
pub struct Request {
    /// With its padding.
    pub bytes: u64,
    pub purpose: Purpose,
}

/// The number of the buffer that an unresolved slice stands for.
fn buffer_of(slice: &Slice) -> Option<usize> {
    (slice.space == Space::Scratch && slice.bytes > 0).then_some(slice.offset as usize)
}

/// At one time, all buffers start before any ends, as a step needs its operands and its results together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    time: usize,
    is_end: bool,
    buffer: usize,
}

impl Arena {
    /// The slice of an array that has no bytes.
    pub const NOWHERE: Slice = Slice { space: Space::Scratch, offset: 0, bytes: 0 };

    pub fn buffer(&mut self, bytes: u64, purpose: Purpose) -> Slice {
        if bytes == 0 {
            return Self::NOWHERE;
        }
        self.requests.push(Request { bytes: bytes.next_multiple_of(ALIGNMENT), purpose });
        Slice { space: Space::Scratch, offset: self.requests.len() as u64 - 1, bytes }
    }

    /// A step that does nothing but extend a buffer's live range. [`Layout::resolve_steps`] removes it.
    pub fn keep_alive(slice: Slice) -> Step {
        Step::Copy { from: slice, to: slice }
    }

    /// For each buffer that the steps use. Time advances by one at each step for which `takes_time` holds.
    pub fn live_ranges(&self, steps: &mut [Step], takes_time: fn(&Step) -> bool) -> Vec<Option<LiveRange>> {
        live_ranges::live_ranges(steps, self.requests.len(), takes_time)
    }

    pub fn pack(&self, steps: &mut [Step]) -> Layout {
        let mut events = Vec::new();
        for (buffer, range) in self.live_ranges(steps, |_| true).into_iter().enumerate() {
            let Some(LiveRange { first, last }) = range else { continue };
            events.extend([Event { time: first, is_end: false, buffer }, Event { time: last, is_end: true, buffer }]);
        }
        events.sort_unstable();
        let (mut heap, mut offsets) = (Heap::default(), vec![0; self.requests.len()]);
        for Event { is_end, buffer, .. } in events {
            if is_end {
                heap.free(offsets[buffer], self.requests[buffer].bytes);
            } else {
                offsets[buffer] = heap.allocate(self.requests[buffer].bytes);
            }
        }
        Layout { offsets, bytes: heap.size() }
    }
}

/// The packed arena.
pub struct Layout {
    /// By buffer.
    pub offsets: Vec<u64>,
    pub bytes: u64,
}

impl Layout {
    /// Replaces a buffer's number with its offset.
    pub fn resolve(&self, slice: &mut Slice) {
        if let Some(buffer) = buffer_of(slice) {
            slice.offset = self.offsets[buffer];
        }
    }

    pub fn resolve_steps(&self, steps: &mut Vec<Step>) {
        steps.retain(|step| !matches!(step, Step::Copy { from, to } if from == to));
        for step in steps {
            let (slices, blocks) = step.parts_mut();
            slices.into_iter().for_each(|slice| self.resolve(slice));
            blocks.into_iter().for_each(|block| self.resolve_steps(block));
        }
    }
}
