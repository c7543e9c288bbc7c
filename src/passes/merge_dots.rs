//! Merges independent dots that share an operand: their other operands are concatenated, and the one result sliced.
//!
//! Fusion never stores such a concatenation, so the dot reads each part where it lies. Where launches are costly, work
//! that all the dots go on to, such as adding a bias, is merged too, so that it can be the one dot's epilogue.

use super::weights::is_decoded_weight;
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
    /// The steps that follow them, each with an instruction for every dot.
    epilogue: Vec<Vec<InstId>>,
}

impl Group {
    /// The dots, and then each step of the epilogue.
    fn members(&self) -> Vec<InstId> {
        [self.dots.clone(), self.epilogue.concat()].concat()
    }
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
    let is_constant = matches!(computation[own].op, Op::Constant(_)) || is_decoded_weight(computation, own);
    let saved_bytes = computation.array(shared).byte_size() + machine.costs.launch_bytes;
    (machine.skeletons.prepacked_operands && is_constant)
        || (has_epilogue && computation.array(dot).byte_size() > saved_bytes)
}

/// The elementwise steps that all the dots take alike, with nothing else but broadcasts that are ready before the dots.
fn common_epilogue(
    computation: &Computation,
    dots: &[InstId],
    users: &[Vec<InstId>],
    stages: &[Stage],
) -> Vec<Vec<InstId>> {
    let stage = stages[dots[0].index()];
    let is_ready =
        |id: InstId| matches!(computation[id].op, Op::Broadcast { .. }) && stages[id.index()].dots < stage.dots;
    // The value's only user, and all that the same step after another dot must have in common with it.
    let step_after = |&value: &InstId| {
        let (&user, inst) = users[value.index()].first().map(|user| (user, &computation[*user]))?;
        let suits = users[value.index()].iter().all(|&other| other == user)
            && inst.op.is_elementwise()
            && stages[user.index()] == stage
            && inst.operands.iter().all(|&operand| operand == value || is_ready(operand));
        let operands = inst.operands.iter().map(|&operand| (operand == value, computation.array(operand).ty));
        suits.then(|| (user, (&inst.op, inst.shape.array().ty, Vec::from_iter(operands))))
    };
    let next = |values: &Vec<InstId>| {
        let (step, forms): (Vec<_>, Vec<_>) = values.iter().map(step_after).collect::<Option<_>>()?;
        forms.iter().all(|form| *form == forms[0]).then_some(step)
    };
    std::iter::successors(Some(dots.to_vec()), next).skip(1).collect()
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
                    let epilogue = match machine.costs.merges_epilogues {
                        true => common_epilogue(computation, &members, &users, &stages),
                        false => Vec::new(),
                    };
                    groups.push(Group { dots: members, side, epilogue });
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
        groups.iter().flat_map(|group| group.members().into_iter().map(move |id| (id, group))).collect();
    let mut b = Builder::new(module);
    let mut values: Vec<Option<InstId>> = vec![None; old.insts.len()];
    let mut pending: Vec<InstId> = old.ids().rev().collect();
    while let Some(next) = pending.pop() {
        if values[next.index()].is_some() {
            continue;
        }
        let group = group_of.get(&next);
        let members = group.map_or_else(|| vec![next], |group| group.members());
        let needed = || members.iter().flat_map(|&member| &old[member].operands).filter(|id| !members.contains(id));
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

/// `operands` holds the two of each dot in turn, and then the broadcasts of each instruction in the epilogue. Returns
/// the value of each member.
fn merge(b: &mut Builder, old: &Computation, group: &Group, operands: &[InstId]) -> Vec<InstId> {
    let Group { dots, side, epilogue } = group;
    let [dim, result_dim] = joined_dims(old, dots[0], *side).expect("a free dimension");
    let (factors, mut rest) = operands.split_at(2 * dots.len());
    let parts: Vec<InstId> = factors.chunks(2).map(|pair| pair[*side]).collect();
    let mut joined = [factors[0], factors[1]];
    joined[*side] = b.concatenate(&parts, dim);
    let mut shape = old.array(dots[0]).clone();
    shape.dims[result_dim] = b.array(joined[*side]).dims[dim];
    let (mut whole, mut last) = (b.push(old[dots[0]].op.clone(), &joined, shape.clone()), dots);
    let mut values = slices(b, old, whole, dots, result_dim);
    for step in epilogue {
        let inst = &old[step[0]];
        let count = inst.operands.iter().filter(|&&operand| operand != last[0]).count();
        let broadcasts = rest.split_off(..count * step.len()).expect("an operand for each");
        let mut parts = (0..count).map(|at| Vec::from_iter(broadcasts[at..].iter().copied().step_by(count)));
        b.origin = Arc::clone(&inst.origin);
        let join = |&operand: &InstId| match operand == last[0] {
            true => whole,
            false => b.concatenate(&parts.next().expect("a broadcast"), result_dim),
        };
        let joined = Vec::from_iter(inst.operands.iter().map(join));
        (whole, last) =
            (b.push(inst.op.clone(), &joined, ArrayShape::new(inst.shape.array().ty, shape.dims.clone())), step);
        values.extend(slices(b, old, whole, step, result_dim));
    }
    values
}

/// Cuts `whole` along `dim` into the values of the instructions that it stands for.
fn slices(b: &mut Builder, old: &Computation, whole: InstId, parts: &[InstId], dim: usize) -> Vec<InstId> {
    let mut end = 0;
    let slice = |&part: &InstId| {
        let start = end;
        end += old.array(part).dims[dim];
        b.origin = Arc::clone(&old[part].origin);
        b.slice_in_dim(whole, dim, start, end)
    };
    parts.iter().map(slice).collect()
}
