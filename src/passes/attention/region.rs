//! Finds which part of each instruction of an attention a block needs.

use super::sources::{MOST_STEPS, is_generated, sources};
use crate::hlo::indexing::other_dims;
use crate::hlo::{Computation, DotSpec, Extent, InstId, Module, Op, PlainCombiner};
use std::collections::{BTreeMap, BTreeSet};

/// Bounds the code of a block.
const MOST_INSTRUCTIONS: usize = 1000;

/// A dimension of the result that is cut into blocks.
#[derive(Clone)]
pub struct Cut {
    pub dim: usize,
    pub block: i64,
    pub count: i64,
}

/// The part of a value that a block needs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub id: InstId,
    /// For each cut, the value's dimension that it goes across, if there is one.
    pub dims: Vec<Option<usize>>,
    /// The dimension of the keys, if it has one and they are taken in chunks.
    pub key_dim: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Chunks {
    pub keys: i64,
    pub length: i64,
}

pub struct Region {
    /// What the loop computes, its result last, with the part of each operand that it takes.
    pub inside: BTreeMap<Part, Vec<Part>>,
    /// What it reads: the values that it takes as they are, and those that it makes again from them for nothing.
    pub inputs: Vec<InstId>,
    pub remade: BTreeSet<InstId>,
    pub cuts: Vec<Cut>,
    pub chunks: Option<Chunks>,
    /// If its totals are a softmax's maximum and sum and the last dot: the order in which each of the first two has
    /// that dot's dimensions of batches and rows.
    pub softmax: Option<[Vec<usize>; 2]>,
}

impl Region {
    /// `None` if some instruction mixes the blocks, or if anything else needs its work.
    /// With `chunk`, a block takes at most so many keys at a time.
    pub fn of(
        module: &Module,
        computation: &Computation,
        users: &[Vec<InstId>],
        Extent { tail, members }: &Extent,
        cuts: Vec<Cut>,
        chunk: Option<i64>,
    ) -> Option<Self> {
        let (dot, root) = (tail[0], tail[tail.len() - 1]);
        let (Op::Dot(spec), &[scores, _]) = (&computation[dot].op, &computation[dot].operands[..]) else { return None };
        let scores = computation.array(scores);
        let keys = spec.lhs_contracting.iter().map(|&dim| scores.dims[dim]).max()?;
        // A length that divides the keys leaves no shorter chunk to compile.
        let even = |most: i64| (most / 2 + 1..=most).rev().find(|length| keys % length == 0 && length % 16 == 0);
        let chunks = chunk.map(|most| Chunks { keys, length: even(most).unwrap_or(most).min(keys) });

        let is_large = |id: InstId| computation.array(id).element_count() >= scores.element_count();
        let is_wanted = |id: InstId| members.contains(&id) && !is_generated(computation, id, MOST_STEPS);
        let mut inside = BTreeMap::new();
        let in_root = |cut: &Cut| {
            tail[1..].iter().try_fold(cut.dim, |dim, &id| match &computation[id].op {
                Op::Transpose { permutation } => permutation.iter().position(|&from| from == dim),
                _ => Some(dim),
            })
        };
        let mut pending = vec![Part { id: root, dims: cuts.iter().map(in_root).collect(), key_dim: None }];
        while let Some(part) = pending.pop() {
            let id = part.id;
            if inside.contains_key(&part) || (!tail.contains(&id) && !is_wanted(id)) {
                continue;
            }
            let Some(mut operands) = operand_parts(computation, &part) else { continue };
            if chunks.is_some() && part.key_dim.is_none() {
                if is_large(id) {
                    return None;
                }
                if operands.first().is_some_and(|operand| is_large(operand.id)) {
                    cut_summed_keys(module, computation, id, keys, &mut operands)?;
                }
            }
            // The region goes back through the last dot's scores, and ends at any other dot.
            let followed = if matches!(computation[id].op, Op::Dot(_)) { usize::from(id == dot) } else { usize::MAX };
            pending.extend(operands.iter().take(followed).cloned());
            inside.insert(part, operands);
            if inside.len() > MOST_INSTRUCTIONS {
                return None;
            }
        }
        // If anything else needed the work, it would be done twice.
        let computed: BTreeSet<InstId> = inside.keys().map(|part| part.id).collect();
        let is_work = |id: &InstId| *id != root && !matches!(computation[*id].op, Op::Broadcast { .. });
        let work: BTreeSet<InstId> = computed.iter().copied().filter(is_work).collect();
        let is_private = |id: &InstId| users[id.index()].iter().all(|user| computed.contains(user));
        let outside = || inside.values().flatten().filter(|part| !inside.contains_key(part)).map(|part| part.id);
        if outside().any(|id| work.contains(&id)) || !work.iter().all(is_private) {
            return None;
        }
        let (remade, inputs) = sources(computation, outside().collect(), |_| false);
        Some(Self { inside, inputs, remade, cuts, chunks, softmax: None })
    }

    pub fn root(&self) -> &Part {
        self.inside.keys().next_back().expect("a root")
    }

    /// The values that combine all the chunks of keys, in order. The last dot is among them.
    pub fn totals(&self) -> impl Iterator<Item = &Part> {
        let is_total = |(part, operands): &(&Part, &Vec<Part>)| {
            part.key_dim.is_none() && operands.iter().any(|operand| operand.key_dim.is_some())
        };
        self.inside.iter().filter(is_total).map(|(part, _)| part)
    }
}

/// Marks the keys in the operands of a reduction or a dot. `None` unless it can combine them in any grouping.
fn cut_summed_keys(
    module: &Module,
    computation: &Computation,
    id: InstId,
    keys: i64,
    operands: &mut [Part],
) -> Option<()> {
    let sizes = &computation.array(operands[0].id).dims;
    match &computation[id].op {
        Op::Reduce { dims, combiner } if PlainCombiner::of(&module[*combiner]).is_some() => {
            operands[0].key_dim = Some(dims.iter().copied().rfind(|&dim| sizes[dim] == keys)?);
        }
        Op::Dot(spec) => {
            let pair = spec.lhs_contracting.iter().rposition(|&dim| sizes[dim] == keys)?;
            operands[0].key_dim = Some(spec.lhs_contracting[pair]);
            operands[1].key_dim = Some(spec.rhs_contracting[pair]);
        }
        _ => return None,
    }
    Some(())
}

/// The parts of its operands that give a part of a value, if there are such.
fn operand_parts(computation: &Computation, part: &Part) -> Option<Vec<Part>> {
    // A value that no cut goes across is the same for every block.
    if !part.dims.is_empty() && part.dims.iter().all(Option::is_none) {
        return None;
    }
    let operands = &computation[part.id].operands;
    let across = |dim: Option<usize>| {
        dim.map_or(Some(vec![None; operands.len()]), |dim| operand_dims(computation, part.id, dim))
    };
    let (dims, key_dims) =
        (part.dims.iter().map(|&dim| across(dim)).collect::<Option<Vec<_>>>()?, across(part.key_dim)?);
    let of_operand = |(position, &id): (usize, &InstId)| Part {
        id,
        dims: dims.iter().map(|dims| dims[position]).collect(),
        key_dim: key_dims[position],
    };
    Some(operands.iter().enumerate().map(of_operand).collect())
}

/// The dimension of each operand that stands for one of the result, if its steps are independent.
fn operand_dims(computation: &Computation, id: InstId, dim: usize) -> Option<Vec<Option<usize>>> {
    let inst = &computation[id];
    let operand = |position: usize| computation.array(inst.operands[position]);
    Some(match &inst.op {
        op if op.is_elementwise() => vec![Some(dim); inst.operands.len()],
        Op::Broadcast { dims } => vec![dims.iter().position(|&other| other == dim)],
        Op::Transpose { permutation } => vec![Some(permutation[dim])],
        Op::Reduce { dims, .. } => vec![Some(other_dims(operand(0).rank(), dims)[dim]), None],
        Op::Reshape => {
            let through = |dims: &[i64], dim: usize| (dims[dim], dims[..dim].iter().product::<i64>());
            let wanted = through(&inst.shape.array().dims, dim);
            vec![Some((0..operand(0).rank()).find(|&other| through(&operand(0).dims, other) == wanted)?)]
        }
        Op::Dot(spec) => dot_operand_dims(spec, [operand(0).rank(), operand(1).rank()], dim).into(),
        _ => return None,
    })
}

fn dot_operand_dims(spec: &DotSpec, ranks: [usize; 2], dim: usize) -> [Option<usize>; 2] {
    let batch = spec.lhs_batch.iter().zip(&spec.rhs_batch).map(|(&lhs, &rhs)| [Some(lhs), Some(rhs)]);
    let rows = spec.lhs_free(ranks[0]).into_iter().map(|lhs| [Some(lhs), None]);
    let columns = spec.rhs_free(ranks[1]).into_iter().map(|rhs| [None, Some(rhs)]);
    batch.chain(rows).chain(columns).nth(dim).expect("a dimension of the result")
}
