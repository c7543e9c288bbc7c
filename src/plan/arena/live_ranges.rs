//! Finds when each buffer is live, from the steps that mention it.
//!
//! The whole program is one timeline, on which a loop's body stands once and branches follow each other.

use super::buffer_of;
use crate::artifact::Step;

/// The first and the last time at which a buffer is needed.
#[derive(Clone, Copy)]
pub struct LiveRange {
    pub first: usize,
    pub last: usize,
}

/// The steps are not changed; only [`Step::parts_mut`] lists their slices.
pub fn live_ranges(steps: &mut [Step], buffer_count: usize, takes_time: fn(&Step) -> bool) -> Vec<Option<LiveRange>> {
    let mut timeline = Timeline { ranges: vec![None; buffer_count], now: 0, takes_time };
    timeline.visit(steps);
    timeline.ranges
}

struct Timeline {
    ranges: Vec<Option<LiveRange>>,
    now: usize,
    takes_time: fn(&Step) -> bool,
}

impl Timeline {
    /// Returns the buffers that the steps mention.
    fn visit(&mut self, steps: &mut [Step]) -> Vec<usize> {
        let mut mentioned = Vec::new();
        for step in steps {
            self.now += usize::from((self.takes_time)(step));
            let (start, is_loop) = (self.now, matches!(step, Step::Repeat { .. } | Step::While { .. }));
            let (slices, blocks) = step.parts_mut();
            let mut buffers: Vec<usize> = slices.into_iter().filter_map(|slice| buffer_of(slice)).collect();
            for &buffer in &buffers {
                self.ranges[buffer].get_or_insert(LiveRange { first: start, last: start }).last = start;
            }
            blocks.into_iter().for_each(|block| buffers.extend(self.visit(block)));
            // A buffer that is live on entry to a loop is needed again on the next trip, so it lasts to the loop's end.
            for &buffer in buffers.iter().filter(|_| is_loop) {
                if let Some(range) = self.ranges[buffer].as_mut().filter(|range| range.first <= start) {
                    range.last = self.now;
                }
            }
            mentioned.extend(buffers);
        }
        mentioned
    }
}
