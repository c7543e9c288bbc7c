//! The backward analysis: which elements of each array can reach a result.

use super::dims::{Link, links, to_operand};
use super::known::Known;
use crate::array::Shape;
use crate::artifact::{Dimension, Function, Size};
use crate::hlo::indexing::other_dims;
use crate::hlo::{Computation, Inst, InstId, Limit, Op, ScatterSpec, TRIP, TernaryOp, ops};
use std::ops::Range;

/// The elements within all of the limits, or none at all.
pub type Needed = Option<Vec<Limit>>;

pub const ALL: Needed = Some(Vec::new());

/// A limit with more terms and factors is dropped. Each operation could double them.
pub const MOST_LENGTH: usize = 60;

/// The least or the greatest of two sizes, which is one of them if the ranges decide it.
fn extreme(function: Function, a: &Size, b: &Size, dimensions: &[Dimension]) -> Size {
    let excess = if function == Function::Max { a - b } else { b - a };
    match (excess.least(dimensions), excess.most(dimensions)) {
        (0.., _) => a.clone(),
        (_, ..=0) => b.clone(),
        _ => Size::call(function, a.clone(), b.clone()),
    }
}

/// With one limit for each coordinate, and none that always holds.
pub fn within(mut limits: Vec<Limit>, dimensions: &[Dimension]) -> Needed {
    limits.retain(|limit| limit.size.length() <= MOST_LENGTH);
    // The last trip for the least sizes nearly always tells, and far sooner than a search.
    let smallest = |name: &str| {
        dimensions.iter().find(|it| it.name == name).map_or(0, |it| if name == TRIP { it.most } else { it.least })
    };
    limits.retain(|Limit { count, size, .. }| size.evaluate(&smallest) < *count || size.least(dimensions) < *count);
    limits.sort();
    limits.dedup_by(|next, kept| {
        let is_same =
            (next.stride, next.count) == (kept.stride, kept.count) && (kept.count > 1 || next.size == kept.size);
        if is_same {
            kept.size = extreme(Function::Min, &kept.size, &next.size, dimensions);
        }
        is_same
    });
    Some(limits)
}

/// Holds what either holds.
pub fn unite(a: &Needed, b: &Needed, dimensions: &[Dimension]) -> Needed {
    let (Some(a), Some(b)) = (a, b) else { return a.clone().or(b.clone()) };
    let looser = |limit: &Limit| {
        if b.contains(limit) {
            return Some(limit.clone());
        }
        let other =
            b.iter().find(|other| (other.stride, other.count) == (limit.stride, limit.count) && limit.count > 1)?;
        Some(Limit { size: extreme(Function::Max, &limit.size, &other.size, dimensions), ..limit.clone() })
    };
    within(a.iter().filter_map(looser).collect(), dimensions)
}

/// For each array of each instruction, nothing so far, apart from the root's.
pub fn table(computation: &Computation, result: &[Needed]) -> Vec<Vec<Needed>> {
    let mut table = Vec::from_iter(computation.insts.iter().map(|inst| vec![None; inst.shape.arrays().len()]));
    table[computation.root.index()] = result.to_vec();
    table
}

pub fn add(table: &mut [Vec<Needed>], operands: &[InstId], needed: Vec<Vec<Needed>>, dimensions: &[Dimension]) {
    for (operand, needed) in operands.iter().zip(needed) {
        table[operand.index()]
            .iter_mut()
            .zip(needed)
            .for_each(|(so_far, more)| *so_far = unite(so_far, &more, dimensions));
    }
}

/// Which of its operand's arrays a `get-tuple-element` gives.
pub fn element_range(computation: &Computation, inst: &Inst) -> Range<usize> {
    let (Op::GetTupleElement(position), Shape::Tuple(elements)) = (&inst.op, &computation[inst.operands[0]].shape)
    else {
        unreachable!("an element of a tuple")
    };
    let start = elements[..*position].iter().map(|element| element.arrays().len()).sum();
    start..start + inst.shape.arrays().len()
}

/// What an instruction needs of each array of each operand, to give what is needed of its `own`.
pub fn of_operands(
    computation: &Computation,
    id: InstId,
    known: &[Vec<Known>],
    own: &[Needed],
    dimensions: &[Dimension],
) -> Vec<Vec<Needed>> {
    let inst = &computation[id];
    let counts = inst.operands.iter().map(|&operand| computation[operand].shape.arrays().len());
    match &inst.op {
        Op::Tuple => {
            let mut own = own.iter().cloned();
            counts.map(|count| own.by_ref().take(count).collect()).collect()
        }
        Op::GetTupleElement(_) => {
            let mut arrays: Vec<Vec<Needed>> = counts.map(|count| vec![None; count]).collect();
            arrays[0][element_range(computation, inst)].clone_from_slice(own);
            arrays
        }
        // A step does all of its work, and takes positions from its arrays.
        _ if matches!(inst.op, Op::Linalg(_)) => counts.map(|count| vec![ALL; count]).collect(),
        ops!(InKernel) => {
            let Some(limits) = own.iter().fold(None, |all, array| unite(&all, array, dimensions)) else {
                return vec![vec![None]; inst.operands.len()];
            };
            let of_operand = |(position, &operand): (usize, &InstId)| {
                let (from, to) = (&inst.shape.arrays()[0].dims, &computation.array(operand).dims);
                let mut read = match inst.op.is_elementwise() || inst.op == Op::Reshape {
                    true => limits.clone(),
                    false => to_operand(&limits, &links(computation, id, position, known, dimensions), from, to),
                };
                if inst.op == Op::Ternary(TernaryOp::Select) && position == 1 {
                    read.extend_from_slice(known[inst.operands[0].index()][0].nonzero_within());
                }
                if let Op::Scatter(spec) = &inst.op
                    && position > inst.operands.len() / 2
                {
                    let indices = inst.operands[inst.operands.len() / 2];
                    read.extend(kept_updates(spec, &known[indices.index()][0], &computation.array(indices).dims, to));
                }
                vec![within(read, dimensions)]
            };
            inst.operands.iter().enumerate().map(of_operand).collect()
        }
        Op::Parameter(_) | Op::Constant(_) | Op::AfterAll | ops!(Fusion | ControlFlow | HostCall | Removed) => {
            counts.map(|count| vec![ALL; count]).collect()
        }
    }
}

/// The limits on a scatter's updates outside which its indices are negative, and so drop them.
fn kept_updates(spec: &ScatterSpec, indices: &Known, index_dims: &[i64], update_dims: &[i64]) -> Vec<Limit> {
    let Known::Masked(limits, fill) = indices else { return Vec::new() };
    if spec.indexing.indexed_dims.is_empty() || fill.get(0).as_int().is_none_or(|index| index >= 0) {
        return Vec::new();
    }
    let listing = other_dims(index_dims.len(), &[spec.indexing.index_vector_dim]).into_iter();
    let pairs = listing.zip(other_dims(update_dims.len(), &spec.indexing.window_dims));
    to_operand(limits, &Vec::from_iter(pairs.map(Link::same)), index_dims, update_dims)
}
