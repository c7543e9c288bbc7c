//! Merges independent collectives of one kind into one with several operands, which waits for its peers once.

use crate::array::Shape;
use crate::hlo::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// As in XLA.
const MOST_COMBINED: usize = 2048;
/// The operands of a merged reduce-scatter are all live at once, and take at most this many times the threshold.
const MOST_OPERANDS_PER_RESULT: usize = 8;

/// The results of a merged collective take at most `threshold` bytes.
pub fn combine(module: &mut Module, kind: CollectiveKind, threshold: i64) {
    let effects = Effects::of(module);
    for id in module.post_order() {
        let leaders = leaders(&module[id], &effects);
        let groups = find_groups(module, &module[id], &leaders, kind, threshold.max(0) as usize);
        if !groups.is_empty() {
            let old = module[id].clone();
            module[id] = merge(Builder::new(module), &old, &leaders, &groups);
        }
    }
}

/// What each instruction must follow: its operands, and the side effect before its own.
fn leaders(computation: &Computation, effects: &Effects) -> Vec<Vec<InstId>> {
    let mut last_effect = None;
    let of = |(id, inst): (InstId, &Inst)| {
        let earlier = if effects.has(&inst.op) { last_effect.replace(id) } else { None };
        inst.operands.iter().copied().chain(earlier).collect()
    };
    computation.iter().map(of).collect()
}

/// A group that later collectives may join.
struct OpenGroup {
    number: usize,
    bytes: usize,
    /// Those of all collectives of its kind that come before its first.
    bytes_before: usize,
}

fn find_groups(
    module: &Module,
    computation: &Computation,
    leaders: &[Vec<InstId>],
    kind: CollectiveKind,
    threshold: usize,
) -> Vec<Vec<InstId>> {
    let of_kind = |id: InstId| {
        let Inst { op: Op::Collective(spec), shape: Shape::Array(shape), operands, .. } = &computation[id] else {
            return None;
        };
        let operand_bytes = computation.array(operands[0]).byte_size();
        (spec.kind == kind).then(|| (spec, shape, shape.byte_size().max(operand_bytes / MOST_OPERANDS_PER_RESULT)))
    };
    let candidate = |id: InstId| of_kind(id).filter(|&(.., bytes)| threshold > 0 && bytes <= threshold);
    // Those at one level are independent, and merging them makes no cycle. Gathers tend to be wanted early, so their
    // level counts the candidates on a path before them; for reductions it counts those after.
    let mut levels = vec![0; leaders.len()];
    let step = |id: InstId| usize::from(candidate(id).is_some());
    if kind == CollectiveKind::AllGather {
        for id in computation.ids() {
            let after = leaders[id.index()].iter().map(|&leader| levels[leader.index()] + step(leader));
            levels[id.index()] = after.max().unwrap_or(0);
        }
    } else {
        for id in computation.ids().rev() {
            let level = levels[id.index()] + step(id);
            leaders[id.index()].iter().for_each(|leader| levels[leader.index()] = level.max(levels[leader.index()]));
        }
    }

    let (mut groups, mut open): (Vec<Vec<InstId>>, _) = (Vec::new(), FxHashMap::default());
    let mut all_bytes = 0;
    for (id, (spec, shape, bytes)) in computation.ids().filter_map(|id| Some((id, of_kind(id)?))) {
        all_bytes += bytes;
        if candidate(id).is_none() {
            continue;
        }
        let reduction = spec.combiner.map(|combiner| (module[combiner].plain_combiner(), shape.ty));
        let key = (levels[id.index()], &spec.groups, spec.dim, reduction);
        // The work on a group's first gather waits for its last, so all the gathers between them are live too.
        let size = |group: &OpenGroup| match kind {
            CollectiveKind::AllGather => all_bytes - group.bytes_before,
            _ => group.bytes + bytes,
        };
        match open.get_mut(&key) {
            Some(group) if size(group) <= threshold && groups[group.number].len() < MOST_COMBINED => {
                group.bytes += bytes;
                groups[group.number].push(id);
            }
            _ => {
                open.insert(key, OpenGroup { number: groups.len(), bytes, bytes_before: all_bytes - bytes });
                groups.push(vec![id]);
            }
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// Each group stands where its last member did, and what needs an earlier member waits for it.
fn merge(mut b: Builder, old: &Computation, leaders: &[Vec<InstId>], groups: &[Vec<InstId>]) -> Computation {
    let mut members: Vec<Vec<InstId>> = old.ids().map(|id| vec![id]).collect();
    let mut places: Vec<usize> = (0..old.insts.len()).collect();
    for group in groups {
        let last = group[group.len() - 1].index();
        group.iter().for_each(|member| places[member.index()] = last);
        members[last] = group.clone();
    }
    let (mut unmet, mut followers) = (vec![0_usize; places.len()], vec![Vec::new(); places.len()]);
    for (leaders, &place) in leaders.iter().zip(&places) {
        unmet[place] += leaders.len();
        leaders.iter().for_each(|leader| followers[places[leader.index()]].push(place));
    }
    let is_free = |&place: &usize| places[place] == place && unmet[place] == 0;
    let mut ready: BinaryHeap<Reverse<usize>> = (0..places.len()).filter(is_free).map(Reverse).collect();
    let mut values = vec![InstId(0); places.len()];
    while let Some(Reverse(place)) = ready.pop() {
        let (insts, first) = (members[place].iter().map(|&id| &old[id]), &old[members[place][0]]);
        let operands: Vec<InstId> =
            insts.clone().flat_map(|inst| &inst.operands).map(|id| values[id.index()]).collect();
        b.origin = Arc::clone(&first.origin);
        if insts.len() == 1 {
            values[place] = b.push(first.op.clone(), &operands, first.shape.clone());
        } else {
            let merged =
                b.push(first.op.clone(), &operands, Shape::Tuple(insts.map(|inst| inst.shape.clone()).collect()));
            for (position, &member) in members[place].iter().enumerate() {
                b.origin = Arc::clone(&old[member].origin);
                values[member.index()] = b.element(merged, position);
            }
        }
        for &follower in &followers[place] {
            unmet[follower] -= 1;
            ready.extend((unmet[follower] == 0).then_some(Reverse(follower)));
        }
    }
    b.finish(&old.name, values[old.root.index()])
}
