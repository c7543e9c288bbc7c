//! Splits long reductions in two stages, so that the first can run in parallel.

use super::rewrite::{rewrite_computation, unfused_computations};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{Builder, Inst, InstId, Module, Op, PlainCombiner};
use crate::machine::Machine;

/// Where there are rows enough, only very long ones are split, to even out the work. It is a guess.
const LONGEST_ROW_PART: i64 = 1 << 16;

pub fn split_reductions(module: &mut Module, machine: &Machine) {
    let split = |b: &mut Builder, inst: &Inst, operands: &[InstId]| {
        let (Op::Reduce { dims, combiner }, &[input, init]) = (&inst.op, operands) else { return None };
        let combiner = PlainCombiner::of(&b.module[*combiner])?;
        let length = part_length(&b.array(input).dims, dims, machine)?;
        let ty = b.ty(input);
        let (input, init) = (b.convert(input, ty.accumulator()), b.convert(init, ty.accumulator()));
        let result = reduce_in_parts(b, combiner, input, init, dims, length);
        let result = b.reshape(result, &inst.shape.array().dims);
        Some(b.convert(result, ty))
    };
    // A fused attention has its own way through a softmax's reductions.
    unfused_computations(module).into_iter().for_each(|id| rewrite_computation(module, id, split));
}

/// How many terms each partial result should hold, if the reduction is to be split.
fn part_length(sizes: &[i64], dims: &[usize], machine: &Machine) -> Option<i64> {
    let terms: i64 = pick(sizes, dims).iter().product();
    let results: i64 = pick(sizes, &other_dims(sizes.len(), dims)).iter().product();
    // Along rows, the lanes of a vector or the threads of a group each keep a sum of their own.
    let along_rows = sizes.iter().rposition(|&size| size > 1).is_some_and(|minor| dims.contains(&minor));
    let parts = &machine.costs.reductions;
    let longest = match along_rows {
        true if results >= parts.enough_rows => LONGEST_ROW_PART,
        true => parts.row_terms,
        false => (parts.column_elements / results.max(1)).clamp(parts.least_column_terms, parts.most_column_terms),
    };
    (terms > 2 * longest).then(|| longest.max(terms.isqrt()))
}

fn reduce_in_parts(
    b: &mut Builder,
    combiner: PlainCombiner,
    input: InstId,
    init: InstId,
    dims: &[usize],
    length: i64,
) -> InstId {
    // Neighbouring reduced dimensions become one, and the longest is cut.
    let (mut sizes, mut reduced): (Vec<i64>, Vec<usize>) = Default::default();
    for (dim, size) in b.dims(input).into_iter().enumerate() {
        let is_reduced = dims.contains(&dim);
        match sizes.last_mut() {
            Some(last) if is_reduced && dims.contains(&(dim - 1)) => *last *= size,
            _ => {
                reduced.extend(is_reduced.then_some(sizes.len()));
                sizes.push(size);
            }
        }
    }
    let input = b.reshape(input, &sizes);
    let cut = reduced.iter().copied().max_by_key(|&dim| sizes[dim]).expect("a reduced dimension");
    let others: i64 = pick(&sizes, &reduced).iter().product::<i64>() / sizes[cut];
    let wanted = (length / others).clamp(1, sizes[cut]);
    let part = (wanted.div_euclid(2) + 1..=wanted).rev().find(|part| sizes[cut] % part == 0).unwrap_or(wanted);
    let (size, parts) = (sizes[cut], sizes[cut] / part);

    let identity = b.constant(combiner.identity(b.ty(input)));
    let whole = b.slice_in_dim(input, cut, 0, parts * part);
    sizes.splice(cut..=cut, [parts, part]);
    let whole = b.reshape(whole, &sizes);
    let within: Vec<usize> = reduced.iter().map(|&dim| dim + usize::from(dim >= cut)).collect();
    let partial = b.reduce(combiner.0, whole, identity, &within);
    let parts_dim = cut - reduced.iter().filter(|&&dim| dim < cut).count();
    let result = b.reduce(combiner.0, partial, init, &[parts_dim]);
    if parts * part == size {
        return result;
    }
    let rest = b.slice_in_dim(input, cut, parts * part, size);
    let rest = b.reduce(combiner.0, rest, identity, &reduced);
    b.binary(combiner.0, result, rest)
}
