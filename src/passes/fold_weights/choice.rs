//! Chooses the values to store, in the [merged](super::merged) work of all the modules.
//!
//! A value is stored if it is no larger than its sources. That alone could still store a weight twice: as it is for one
//! reader, say, and transposed for another. So the weights are put in *families*, with all that is made from them, and
//! a family that would grow by more than the allowance stays as it is.

use crate::array::Shape;
use crate::hlo::{Computation, InstId, Op};
use crate::passes::weights::{Allowance, is_weight, stored_bytes};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Only the largest of a value's sources are remembered.
const MOST_SOURCES: usize = 64;

#[derive(Default)]
struct Family {
    weight_bytes: usize,
    /// What would be stored if all were folded that can be.
    stored: Vec<InstId>,
}

/// The values to compute when compiling, in order.
pub fn values_to_fold(work: &Computation, mut allowance: Allowance) -> Vec<InstId> {
    let bytes = |id: InstId| stored_bytes(work.array(id));
    let is_folded = |id: &InstId| !matches!(work[*id].op, Op::Constant(_));
    let (family_of, mut families) = (family_of(work), BTreeMap::<InstId, Family>::new());
    for (id, _) in work.iter().filter(|(_, inst)| is_weight(&inst.op)) {
        families.entry(family_of[id.index()].expect("a weight's family")).or_default().weight_bytes += bytes(id);
    }
    for id in stored_values(work, |_| true) {
        family_of[id.index()].into_iter().for_each(|family| families.entry(family).or_default().stored.push(id));
    }

    let growth =
        |family: &Family| family.stored.iter().map(|&id| bytes(id)).sum::<usize>().saturating_sub(family.weight_bytes);
    let mut families = Vec::from_iter(families);
    families.sort_by_cached_key(|(_, family)| growth(family));
    families.retain(|(_, family)| !allowance.take(growth(family)));
    // These families keep their weights, so each value that is stored besides counts in full.
    let mut exceptions =
        Vec::from_iter(families.iter().flat_map(|(_, family)| &family.stored).copied().filter(is_folded));
    exceptions.sort_by_key(|&id| bytes(id));
    exceptions.retain(|&id| allowance.take(bytes(id)));

    let unfolded: FxHashSet<InstId> = families.iter().map(|&(first, _)| first).collect();
    let exceptions = FxHashSet::from_iter(exceptions);
    let may_fold =
        |id: InstId| exceptions.contains(&id) || family_of[id.index()].is_none_or(|family| !unfolded.contains(&family));
    stored_values(work, may_fold).into_iter().filter(is_folded).collect()
}

/// For each value that depends on a weight, the first weight of its family. Weights that meet in a value are of one.
fn family_of(work: &Computation) -> Vec<Option<InstId>> {
    // A union-find forest, in which every link points to an earlier instruction.
    let mut links: Vec<Option<InstId>> = Vec::with_capacity(work.insts.len());
    let first = |links: &mut [Option<InstId>], mut id: InstId| {
        while links[id.index()]? != id {
            let next = links[links[id.index()]?.index()]?;
            (links[id.index()], id) = (Some(next), next);
        }
        Some(id)
    };
    for (id, inst) in work.iter() {
        let operands = if id == work.root { &[] } else { &inst.operands[..] };
        let joined: Vec<InstId> = operands.iter().filter_map(|&operand| first(&mut links, operand)).collect();
        let family = joined.iter().copied().min().or(is_weight(&inst.op).then_some(id));
        joined.iter().for_each(|other| links[other.index()] = family);
        links.push(family);
    }
    work.ids().map(|id| first(&mut links, id)).collect()
}

/// The constants and the values worth folding from which the root's elements are made, in order.
fn stored_values(work: &Computation, may_fold: impl Fn(InstId) -> bool) -> Vec<InstId> {
    let bytes = |id: InstId| stored_bytes(work.array(id));
    // For each value, the stored values that it is made from: itself, if it is one.
    let mut sources: Vec<Vec<InstId>> = Vec::with_capacity(work.insts.len());
    for (id, inst) in work.iter() {
        let mut all: Vec<InstId> = inst.operands.iter().flat_map(|id| &sources[id.index()]).copied().collect();
        all.sort_unstable_by_key(|&source| (Reverse(bytes(source)), source));
        all.dedup();
        all.truncate(MOST_SOURCES);
        let is_stored = match (&inst.op, &inst.shape) {
            (Op::Constant(_), _) => true,
            // These cost nothing where they are read.
            (Op::Reshape | Op::Broadcast { .. } | Op::Iota { .. }, _) | (_, Shape::Tuple(_) | Shape::Token) => false,
            (_, Shape::Array(shape)) => may_fold(id) && stored_bytes(shape) <= all.iter().map(|&id| bytes(id)).sum(),
        };
        sources.push(if is_stored { vec![id] } else { all });
    }

    let mut is_read = vec![false; work.insts.len()];
    is_read[work.root.index()] = true;
    let mut stored = Vec::new();
    for (id, inst) in work.iter().rev() {
        if !is_read[id.index()] {
            continue;
        }
        if sources[id.index()] == [id] {
            stored.push(id);
        } else {
            inst.operands.iter().for_each(|operand| is_read[operand.index()] = true);
        }
    }
    stored.reverse();
    stored
}
