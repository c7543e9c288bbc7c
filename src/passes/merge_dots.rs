//! Merges independent dots that share an operand: their other operands are concatenated, and the one result sliced.
//!
//! Fusion never stores such a concatenation, so the dot reads each part where it lies.

use super::weights::is_plain_weight;
use crate::array::{ArrayShape, ElementType};
use crate::hlo::{Builder, Computation, ComputationId, DotSpec, Effects, InstId, Module, Op};
use crate::machine::Machine;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Dots of very different widths want different tiles.
const GREATEST_WIDTH_RATIO: i64 = 20;
/// Each part has its own code in the kernel.
const MOST_PARTS: usize = 8;

/// A group grows, narrowest dot first, while its unshared operands and its results are within `threshold_mib`.
pub fn merge_dots(module: &mut Module, machine: &Machine, threshold_mib: i32) {
    let effects = Effects::of(module);
    for id in module.post_order() {
        let groups = find_groups(&module[id], &effects, machine, i64::from(threshold_mib) << 20);
        if !groups.is_empty() {
            rebuild(module, id, &groups);
        }
    }
}

/// What dots must have in common to be merged.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind<'a> {
    shared: InstId,
    spec: &'a DotSpec,
    /// The unshared operand, without its size in the dimension that is joined.
    part: ArrayShape,
    result: ElementType,
    stage: Stage,
}

/// Dots at one stage do not depend on each other, and can move together past no side effect.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stage {
    /// The most dots on any path to the instruction, itself included.
    dots: u32,
    earlier_effects: u32,
}

struct Group {
    dots: Vec<InstId>,
    /// The operand that they do not share.
    side: usize,
}

fn stages(computation: &Computation, effects: &Effects) -> Vec<Stage> {
    let (mut stages, mut earlier_effects): (Vec<Stage>, u32) = Default::default();
    for inst in &computation.insts {
        let before = inst.operands.iter().map(|operand| stages[operand.index()].dots).max().unwrap_or(0);
        stages.push(Stage { dots: before + u32::from(matches!(inst.op, Op::Dot(_))), earlier_effects });
        earlier_effects += u32::from(effects.has(&inst.op));
    }
    stages
}

/// An operand's first free dimension, and the result's dimension for it.
fn joined_dims(computation: &Computation, dot: InstId, side: usize) -> Option<[usize; 2]> {
    let Op::Dot(spec) = &computation[dot].op else { return None };
    let rank = |side: usize| computation.array(computation[dot].operands[side]).rank();
    let free = [spec.lhs_free(rank(0)), spec.rhs_free(rank(1))];
    Some([*free[side].first()?, spec.lhs_batch.len() + side * free[0].len()])
}

/// Merging saves a launch and a read of the shared operand. But a constant may be stored in the order of one dot's
/// tiles, and elementwise work that would have run in those tiles costs a pass over the result instead.
fn is_better_alone(computation: &Computation, dot: InstId, side: usize, users: &[InstId], machine: &Machine) -> bool {
    let [own, shared] = [side, 1 - side].map(|number| computation[dot].operands[number]);
    let has_epilogue = users.iter().all(|&user| computation[user].op.is_elementwise());
    let is_constant = matches!(computation[own].op, Op::Constant(_)) || is_plain_weight(computation, own);
    let saved_bytes = computation.array(shared).byte_size() + machine.costs.launch_bytes;
    (machine.skeletons.prepacked_operands && is_constant)
        || (has_epilogue && computation.array(dot).byte_size() > saved_bytes)
}

fn find_groups(computation: &Computation, effects: &Effects, machine: &Machine, threshold_bytes: i64) -> Vec<Group> {
    let (stages, users) = (stages(computation, effects), computation.users());
    let mut is_merged = vec![false; computation.insts.len()];
    let mut groups = Vec::new();
    for side in [1, 0] {
        let mut kinds: FxHashMap<Kind, Vec<(i64, InstId)>> = FxHashMap::default();
        for (id, inst) in computation.iter().filter(|(id, _)| !is_merged[id.index()]) {
            let (Op::Dot(spec), Some([dim, _])) = (&inst.op, joined_dims(computation, id, side)) else { continue };
            if is_better_alone(computation, id, side, &users[id.index()], machine) {
                continue;
            }
            let mut part = computation.array(inst.operands[side]).clone();
            let width = std::mem::take(&mut part.dims[dim]);
            let (shared, result) = (inst.operands[1 - side], inst.shape.array().ty);
            kinds.entry(Kind { shared, spec, part, result, stage: stages[id.index()] }).or_default().push((width, id));
        }
        let bytes = |dot: InstId| {
            [dot, computation[dot].operands[side]].map(|id| computation.array(id).byte_size() as i64).iter().sum()
        };
        for mut dots in kinds.into_values() {
            dots.sort_unstable();
            let mut rest = &dots[..];
            while let Some(&(narrowest, _)) = rest.first() {
                let mut total = 0;
                let joins = |&&(width, dot): &&(i64, InstId)| {
                    let has_room = total <= threshold_bytes;
                    total = i64::saturating_add(total, bytes(dot));
                    has_room && width <= narrowest.saturating_mul(GREATEST_WIDTH_RATIO)
                };
                let mut members: Vec<InstId> =
                    rest.iter().take(MOST_PARTS).take_while(joins).map(|dot| dot.1).collect();
                rest = &rest[members.len().max(1)..];
                if members.len() > 1 {
                    members.sort_unstable();
                    members.iter().for_each(|dot| is_merged[dot.index()] = true);
                    groups.push(Group { dots: members, side });
                }
            }
        }
    }
    groups
}

/// A group takes the place of its first dot, and whatever the others need moves up before it.
fn rebuild(module: &mut Module, id: ComputationId, groups: &[Group]) {
    let old = module[id].clone();
    let group_of: FxHashMap<InstId, &Group> =
        groups.iter().flat_map(|group| group.dots.iter().map(move |&dot| (dot, group))).collect();
    let mut b = Builder::new(module);
    let mut values: Vec<Option<InstId>> = vec![None; old.insts.len()];
    let mut pending: Vec<InstId> = old.ids().rev().collect();
    while let Some(next) = pending.pop() {
        if values[next.index()].is_some() {
            continue;
        }
        let group = group_of.get(&next);
        let members = group.map_or(std::slice::from_ref(&next), |group| &group.dots);
        let needed = || members.iter().flat_map(|&member| &old[member].operands);
        let Some(operands) = needed().map(|operand| values[operand.index()]).collect::<Option<Vec<_>>>() else {
            pending.push(next);
            pending.extend(needed().rev());
            continue;
        };
        b.origin = Arc::clone(&old[next].origin);
        let built = match group {
            Some(group) => merge(&mut b, &old, group, &operands),
            None => vec![b.push(old[next].op.clone(), &operands, old[next].shape.clone())],
        };
        members.iter().zip(built).for_each(|(member, value)| values[member.index()] = Some(value));
    }
    module[id] = b.finish(&old.name, values[old.root.index()].expect("every instruction is built"));
}

/// `operands` holds the two of each dot in turn. Returns the value of each dot.
fn merge(b: &mut Builder, old: &Computation, Group { dots, side }: &Group, operands: &[InstId]) -> Vec<InstId> {
    let [dim, result_dim] = joined_dims(old, dots[0], *side).expect("a free dimension");
    let parts: Vec<InstId> = operands.chunks(2).map(|pair| pair[*side]).collect();
    let mut joined = [operands[0], operands[1]];
    joined[*side] = b.concatenate(&parts, dim);
    let mut shape = old.array(dots[0]).clone();
    shape.dims[result_dim] = b.array(joined[*side]).dims[dim];
    let whole = b.push(old[dots[0]].op.clone(), &joined, shape);
    let mut end = 0;
    let slice = |&dot: &InstId| {
        let start = end;
        end += old.array(dot).dims[result_dim];
        b.origin = Arc::clone(&old[dot].origin);
        b.slice_in_dim(whole, result_dim, start, end)
    };
    dots.iter().map(slice).collect()
}
