//! The memory that steps touch, once every buffer has its place.

use super::Program;
use crate::artifact::{Slice, Step};

/// A slice, and whether it is written.
pub type Touch = (Slice, bool);

/// The memory of a launch, a copy, or the test of a loop or branch.
pub fn touched(step: &Step, program: &Program) -> Vec<Touch> {
    match step {
        Step::Launch { kernel, args } => {
            args.iter().copied().zip(program.kernels[*kernel].1.arguments.iter().map(|access| access.written)).collect()
        }
        Step::Copy { from, to } => vec![(*from, false), (*to, true)],
        Step::While { predicate: read, .. } | Step::Branch { selector: read, .. } => vec![(*read, false)],
        _ => Vec::new(),
    }
}

/// Whether one side writes a byte that the other touches.
///
/// A donated parameter may be its result's memory. But the one step that reads it is its copy to the result, with
/// which any other step that touches the result conflicts.
pub fn conflict(ones: &[Touch], others: &[Touch]) -> bool {
    ones.iter().any(|&(slice, is_written)| {
        others.iter().any(|&(other, is_other_written)| (is_written || is_other_written) && slice.overlaps(other))
    })
}

/// The same memory in ranges that do not overlap, in rising order.
pub fn disjoint_ranges(mut touched: Vec<Touch>) -> Vec<Touch> {
    touched.sort_by_key(|(slice, _)| (slice.space, slice.offset));
    touched.dedup_by(|(next, is_next_written), (range, is_written)| {
        let overlaps = next.space == range.space && next.offset < range.offset + range.bytes;
        if overlaps {
            range.bytes = range.bytes.max(next.offset + next.bytes - range.offset);
            *is_written |= *is_next_written;
        }
        overlaps
    });
    touched
}
