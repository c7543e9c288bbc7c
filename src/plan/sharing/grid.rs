//! Finds out whether a loop can run in several blocks that never wait for each other, as one over a batch can.
//!
//! Each block runs the whole loop, with its own share of each member's blocks. That is right if no block touches a byte
//! of a written array that another block touches. A loop's counter is not so, and so each block has a *private* copy of
//! such small arrays, and runs the members that write them itself.

use super::member::Member;
use super::memory::Residence;
use super::parts::Part;
use super::reach::{Reach, Span};
use crate::artifact::Slice;
use crate::artifact::gcd;
use crate::plan::footprint::disjoint_ranges;

/// It bounds the time to compile: the values of all members' blocks together.
const MOST_FOLLOWED_VALUES: u64 = 1 << 22;

pub struct Grid {
    pub blocks: u64,
    /// Its resident ranges are the private ones.
    pub residence: Residence,
}

/// How many of a member's blocks each of so many `blocks` runs. Those are neighbours.
pub fn share(member: &Member, blocks: u64) -> u64 {
    member.code.kernel.tasks.div_ceil(blocks)
}

impl Grid {
    pub fn of_one_block(looped: &Part) -> Self {
        Self { blocks: 1, residence: Residence::choose(looped, &[]) }
    }

    /// As many as the kernel with the fewest has, of those with several.
    pub fn blocks_for(looped: &Part) -> Option<u64> {
        let members = Part::members(std::slice::from_ref(looped)).into_iter();
        members.filter(|member| !member.code.is_copy).map(|member| member.code.kernel.tasks).filter(|&it| it > 1).min()
    }

    pub fn new(looped: &Part, blocks: u64) -> Self {
        let members = Part::members(std::slice::from_ref(looped)).into_iter();
        let divided = members.filter(|member| member.code.kernel.tasks > 1).flat_map(Member::written);
        Self { blocks, residence: Residence::choose(looped, &Vec::from_iter(divided)) }
    }

    fn is_private(&self, slice: Slice) -> bool {
        self.residence.resident.iter().any(|&range| range.overlaps(slice))
    }

    /// Whether every block runs all of it.
    pub fn repeats(&self, member: &Member) -> bool {
        member.written().any(|slice| self.is_private(slice))
    }

    pub fn are_blocks_independent(&self, looped: &Part) -> bool {
        let looped = std::slice::from_ref(looped);
        let written = disjoint_ranges(Part::touched(looped)).into_iter().filter(|(_, is_written)| *is_written);
        let divided = Vec::from_iter(written.map(|(range, _)| range).filter(|&range| !self.is_private(range)));
        let range_of = |slice: Slice| divided.iter().position(|&range| range.overlaps(slice));

        // What every block does must give the same in all of them.
        let (repeated, members): (Vec<&Member>, Vec<&Member>) =
            Part::members(looped).into_iter().partition(|member| self.repeats(member));
        let tests = Part::all(looped).into_iter().filter_map(Part::tested);
        let mut common = repeated.iter().flat_map(|member| member.arguments.iter().copied()).chain(tests);
        let values = members.iter().map(|member| member.code.kernel.tasks * member.code.kernel.value_count() as u64);
        if common.any(|slice| range_of(slice).is_some()) || values.sum::<u64>() > MOST_FOLLOWED_VALUES {
            return false;
        }

        let mut touches = vec![Vec::new(); divided.len()];
        for member in members {
            let reach = Reach::new(&member.code.kernel);
            let ranges = Vec::from_iter(member.arguments.iter().map(|&slice| range_of(slice)));
            for task in 0..member.code.kernel.tasks {
                for (argument, span) in reach.of_block(task as i64) {
                    let Some(range) = ranges[argument] else { continue };
                    let start = (member.arguments[argument].offset - divided[range].offset) as i64;
                    let (low, high) = (span.low.saturating_add(start), span.high.saturating_add(start));
                    touches[range].push((Span { low, high, ..span }, task / share(member, self.blocks)));
                }
            }
        }
        touches.iter().all(|touches| are_apart(touches))
    }
}

/// Whether no byte is in the spans of two blocks.
fn are_apart(touches: &[(Span, u64)]) -> bool {
    // Bytes are told apart by their remainders, and a span may wrap round.
    let period = touches.iter().map(|(span, _)| span.period).fold(0, gcd);
    let mut intervals = Vec::new();
    for &(Span { low, high, .. }, block) in touches {
        let Some(start) = low.checked_rem_euclid(period) else {
            intervals.push((low, high, block));
            continue;
        };
        let end = start.saturating_add(high.saturating_sub(low));
        intervals.push((start, end.min(period - 1), block));
        intervals.extend((end >= period).then_some((0, end - period, block)));
    }
    intervals.sort_unstable();
    let mut farthest: Option<(i64, u64)> = None;
    intervals.into_iter().all(|(low, high, block)| {
        let is_apart = farthest.is_none_or(|(end, owner)| end < low || owner == block);
        farthest = farthest.max(Some((high, block)));
        is_apart
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_compared_by_their_remainders() {
        let apart = |spans: &[(i64, i64, i64, u64)]| {
            let touch = |&(low, high, period, block): &(i64, i64, i64, u64)| (Span { low, high, period }, block);
            are_apart(&Vec::from_iter(spans.iter().map(touch)))
        };
        assert!(apart(&[(0, 9, 0, 0), (3, 5, 0, 0), (10, 19, 0, 1)]));
        assert!(!apart(&[(0, 10, 0, 0), (3, 5, 0, 0), (10, 19, 0, 1)]));
        // Halves of any row of 20, and of the third.
        assert!(apart(&[(0, 9, 20, 0), (10, 19, 20, 1), (40, 49, 0, 0)]));
        assert!(!apart(&[(0, 9, 20, 0), (10, 19, 20, 1), (50, 50, 0, 0)]));
        assert!(!apart(&[(0, 9, 20, 0), (10, 20, 20, 1)]));
        assert!(!apart(&[(0, 9, 20, 0), (10, 19, 30, 1)]));
    }
}
