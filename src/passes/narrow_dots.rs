//! Computes only the rows of a dot that a later slice keeps, as when a language model gives the last token's logits.
//!
//! A backward sweep finds the box of each value that is needed. Then each value that needs at most half of its elements,
//! and has a large dot behind it that does too, is computed on its box alone. Fusion already does this for all other work.

use super::rewrite::rewrite_computation;
use crate::array::ArrayShape;
use crate::hlo::indexing::{inverse, other_dims, pick};
use crate::hlo::{Builder, Computation, Contraction, Inst, InstId, Module, Op, SliceDim};
use std::ops::Range;

/// A smaller dot would save less than slices of its operands might cost. A guess.
const LEAST_MULTIPLY_ADDS: i64 = 1 << 20;

/// A range of each dimension.
type Region = Vec<Range<i64>>;

pub fn narrow_dots(module: &mut Module) {
    for id in module.post_order() {
        let plans = plans(&module[id]);
        if plans.iter().all(Option::is_none) {
            continue;
        }
        let mut ids = module[id].ids();
        rewrite_computation(module, id, |b, inst, operands| {
            let Plan { region, of_operands } = plans[ids.next()?.index()].as_ref()?;
            let cut = |((old, &value), wanted): ((&InstId, &InstId), &Region)| {
                part(b, value, plans[old.index()].as_ref().map(|plan| &plan.region), wanted)
            };
            let operands = Vec::from_iter(inst.operands.iter().zip(operands).zip(of_operands).map(cut));
            let dims = Vec::from_iter(region.iter().map(|range| range.end - range.start));
            Some(match inst.op {
                Op::Slice(_) => operands[0],
                _ => b.push(inst.op.clone(), &operands, ArrayShape::new(inst.shape.array().ty, dims)),
            })
        });
    }
}

/// The part of a value that is computed, and the part of each operand that this takes.
struct Plan {
    region: Region,
    of_operands: Vec<Region>,
}

/// For each instruction that changes: those that are narrowed, and the slices of those.
fn plans(computation: &Computation) -> Vec<Option<Plan>> {
    let has = |is_it: fn(&Op) -> bool| computation.insts.iter().any(|inst| is_it(&inst.op));
    if !has(|op| matches!(op, Op::Slice(_))) || !has(|op| matches!(op, Op::Dot(_))) {
        return Vec::new();
    }
    let mut needed: Vec<Option<Region>> = vec![None; computation.insts.len()];
    let mut plans = Vec::from_iter(computation.iter().rev().map(|(id, inst)| {
        let plan = inst.shape.as_array().and_then(|shape| {
            let is_narrow = |region: &Region| {
                2 * region.iter().map(|it| it.end - it.start).product::<i64>() <= shape.element_count()
            };
            let narrow = needed[id.index()].take().filter(|region| is_narrow(region) && id != computation.root);
            let region = narrow.or_else(|| matches!(inst.op, Op::Slice(_)).then(|| whole(&shape.dims)))?;
            Some(Plan { of_operands: of_operands(computation, inst, &region)?, region })
        });
        for (number, operand) in inst.operands.iter().enumerate() {
            let Some(shape) = computation[*operand].shape.as_array() else { continue };
            let read = plan.as_ref().map_or_else(|| whole(&shape.dims), |plan| plan.of_operands[number].clone());
            let hull = needed[operand.index()].get_or_insert_with(|| read.clone());
            hull.iter_mut().zip(read).for_each(|(all, own)| *all = all.start.min(own.start)..all.end.max(own.end));
        }
        plan
    }));
    plans.reverse();
    for (id, inst) in computation.iter() {
        let is_large =
            Contraction::of(computation, id).is_some_and(|it| it.sizes().multiply_adds() >= LEAST_MULTIPLY_ADDS);
        if !is_large && inst.operands.iter().all(|operand| plans[operand.index()].is_none()) {
            plans[id.index()] = None;
        }
    }
    plans
}

/// `None` if the same operation cannot make a part of its result from parts of its operands.
fn of_operands(computation: &Computation, inst: &Inst, region: &Region) -> Option<Vec<Region>> {
    let dims = |number: usize| &computation.array(inst.operands[number]).dims;
    let with = |number: usize, narrowed: &[usize], ranges: &[Range<i64>]| {
        let mut all = whole(dims(number));
        narrowed.iter().zip(ranges).for_each(|(&dim, range)| all[dim] = range.clone());
        all
    };
    Some(match &inst.op {
        op if op.is_elementwise() => (0..inst.operands.len()).map(|it| region[..dims(it).len()].to_vec()).collect(),
        Op::Broadcast { dims } => vec![pick(region, dims)],
        Op::Transpose { permutation } => vec![pick(region, &inverse(permutation))],
        Op::Slice(slice) => {
            let shifted = |(dim, range): (&SliceDim, &Range<i64>)| {
                (dim.stride == 1).then_some(dim.start + range.start..dim.start + range.end)
            };
            vec![slice.iter().zip(region).map(shifted).collect::<Option<_>>()?]
        }
        Op::Reshape => {
            // A dimension that is cut must be one of the operand's too.
            let (from, to) = (dims(0), &inst.shape.array().dims);
            let cut = Vec::from_iter((0..to.len()).filter(|&dim| region[dim] != (0..to[dim])));
            let leading = |dims: &[i64], dim: usize| (dims[..dim].iter().product::<i64>(), dims[dim]);
            let source = |&dim: &usize| (0..from.len()).find(|&it| leading(from, it) == leading(to, dim));
            vec![with(0, &cut.iter().map(source).collect::<Option<Vec<_>>>()?, &pick(region, &cut))]
        }
        Op::Reduce { dims: reduced, .. } => vec![with(0, &other_dims(dims(0).len(), reduced), region), Vec::new()],
        Op::Dot(spec) => {
            let (batch, rows) = (spec.lhs_batch.len(), spec.lhs_free(dims(0).len()));
            let (of_lhs, columns) = region.split_at(batch + rows.len());
            vec![
                with(0, &[&spec.lhs_batch[..], &rows].concat(), of_lhs),
                with(
                    1,
                    &[&spec.rhs_batch[..], &spec.rhs_free(dims(1).len())].concat(),
                    &[&region[..batch], columns].concat(),
                ),
            ]
        }
        _ => return None,
    })
}

fn whole(dims: &[i64]) -> Region {
    dims.iter().map(|&size| 0..size).collect()
}

/// The `wanted` part of an array, from a value that `has` a part of it, or else all.
fn part(b: &mut Builder, value: InstId, has: Option<&Region>, wanted: &Region) -> InstId {
    let within = |(dim, range): (usize, &Range<i64>)| {
        let first = has.map_or(0, |has| has[dim].start);
        SliceDim { start: range.start - first, limit: range.end - first, stride: 1 }
    };
    if *wanted == has.cloned().unwrap_or_else(|| whole(&b.dims(value))) {
        return value;
    }
    b.apply(Op::Slice(wanted.iter().enumerate().map(within).collect()), &[value])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::parse_text;

    /// `driver/tests` compares its results with the interpreter's.
    #[test]
    fn dots_shrink_to_the_rows_that_their_slices_need() {
        let mut module = parse_text(include_str!("../../testdata/hlo/exact/last_row.hlo")).unwrap();
        narrow_dots(&mut module);
        let dots = module.entry().insts.iter().filter(|inst| matches!(inst.op, Op::Dot(_)));
        assert_eq!(Vec::from_iter(dots.map(|inst| &inst.shape.array().dims[..])), [&[3, 96][..], &[2, 3, 12]]);
    }
}
