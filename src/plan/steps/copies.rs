//! Copies between slices.

use crate::artifact::{Slice, Step};
use crate::plan::arena::{Arena, Purpose};
use rustc_hash::FxHashSet;

/// Adds a copy, unless there is nothing to move.
pub fn copy(steps: &mut Vec<Step>, from: Slice, to: Slice) {
    if from != to && to.bytes > 0 {
        steps.push(Step::Copy { from, to });
    }
}

struct Move {
    from: Slice,
    to: Slice,
}

/// Copies each source to its destination as if all at once, as when a loop's body swaps two arrays of its state.
pub fn parallel_copy(steps: &mut Vec<Step>, sources: &[Slice], destinations: &[Slice], arena: &mut Arena) {
    let moves = sources.iter().zip(destinations).map(|(&from, &to)| Move { from, to });
    let moves: Vec<Move> = moves.filter(|Move { from, to }| from != to).collect();
    // The moves that overwrite no source go first.
    let read: FxHashSet<Slice> = moves.iter().map(|each| each.from).collect();
    let (mut overwriting, harmless): (Vec<_>, Vec<_>) = moves.into_iter().partition(|each| read.contains(&each.to));
    harmless.into_iter().for_each(|Move { from, to }| copy(steps, from, to));
    // Of the rest, one whose source another overwrites goes through a temporary buffer.
    let overwritten: FxHashSet<Slice> = overwriting.iter().map(|each| each.to).collect();
    for Move { from, .. } in overwriting.iter_mut().filter(|each| overwritten.contains(&each.from)) {
        let temporary = arena.buffer(from.bytes, Purpose::Swap);
        copy(steps, *from, temporary);
        *from = temporary;
    }
    overwriting.into_iter().for_each(|Move { from, to }| copy(steps, from, to));
}
