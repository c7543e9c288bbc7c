//! Goes through the keys of a block a chunk at a time, so that its workspace does not grow with them.
//!
//! Each *total*, a reduction over the keys or the last dot, takes a pass that computes the scores again. A softmax
//! needs only one: each chunk is normalised by its own maximum, and rescaled as it joins the rest (an online softmax).

use super::block::Block;
use super::region::{Chunks, Part};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::{Formula, Term};
use crate::hlo::indexing::pick;
use crate::hlo::{BinaryOp, Builder, InstId, Op, PlainCombiner};

/// Gives the block its parts of the totals that anything after them needs.
pub fn add_totals(b: &mut Builder, block: &mut Block, chunks: Chunks) {
    let (region, old) = (block.region, block.old);
    let totals: Vec<&Part> = region.totals().collect();
    if let Some(orders) = &region.softmax {
        let products = online_softmax(b, block, chunks, [totals[0], totals[1], totals[2]], orders);
        block.parts.insert(totals[2], products);
        return;
    }
    let mut known: Vec<(&Part, InstId)> = Vec::new();
    for total in totals {
        let (combiner, empty) = (combiner_of(b, block, total), empty_total(b, block, total));
        let mut value = fold_chunks(b, block, chunks, &known, &[empty], |b, chunk, so_far| {
            let partial = partial_total(b, chunk, total);
            let partial = b.convert(partial, b.ty(so_far[0]));
            vec![b.binary(combiner.0, so_far[0], partial)]
        })[0];
        if let Op::Reduce { .. } = old[total.id].op {
            let init = block.read(b, &region.inside[total][1]);
            let init = b.convert(init, b.ty(value));
            value = b.binary(combiner.0, init, value);
        }
        known.push((total, b.convert(value, old.array(total.id).ty)));
    }
    block.parts.extend(known);
}

fn online_softmax<'a>(
    b: &mut Builder,
    block: &Block<'a>,
    chunks: Chunks,
    totals: [&'a Part; 3],
    orders: &[Vec<usize>; 2],
) -> InstId {
    let [largest, sum, dot] = totals;
    let rows = &block.shape(dot).dims[..orders[0].len()];
    let by_row = |b: &mut Builder, [largest, sum, dot]: [InstId; 3]| {
        let [largest, sum] = [(largest, &orders[0]), (sum, &orders[1])].map(|(values, order)| {
            let values = b.reshape(values, &pick(rows, order));
            b.broadcast(values, rows, order)
        });
        [largest, sum, dot]
    };
    let empty = totals.map(|total| empty_total(b, block, total));
    let empty = by_row(b, empty);
    let last = fold_chunks(b, block, chunks, &[], &empty, |b, chunk, so_far| {
        let own_largest = partial_total(b, chunk, largest);
        let shift = shift_for(Formula::new(b).term(own_largest)).id;
        chunk.parts.insert(largest, b.convert(shift, chunk.shape(largest).ty));
        let own_sum = partial_total(b, chunk, sum);
        chunk.parts.insert(sum, b.full(&chunk.shape(sum), 1.0));
        let own = [own_largest, own_sum, partial_total(b, chunk, dot)];
        let own = by_row(b, own);

        let formula = Formula::new(b);
        let [held, own] = [[so_far[0], so_far[1], so_far[2]], own]
            .map(|totals| totals.map(|total| formula.term(total).convert(ElementType::F64)));
        let largest = held[0].max(own[0]);
        let scales = [held, own].map(|totals| (totals[0] - shift_for(largest)).exp());
        let merged = |total: usize| {
            held[total] * along_rows(scales[0], held[total]) + own[total] * along_rows(scales[1], own[total])
        };
        vec![largest.id, merged(1).id, merged(2).id]
    });
    let formula = Formula::new(b);
    let [sums, products] = [last[1], last[2]].map(|total| formula.term(total));
    // A wholly masked row gives 0 / 0, a NaN, as it does in the module.
    (products / along_rows(sums, products)).convert(block.shape(dot).ty).id
}

/// What to subtract from scores whose maximum is `largest`. Keys that are all masked with -inf must weigh 0, not NaN.
fn shift_for(largest: Term) -> Term {
    largest.unless(largest.eq(f64::NEG_INFINITY), 0.0)
}

/// Repeats a value for each row along the rows of `like`.
fn along_rows<'f>(values: Term<'f>, like: Term<'f>) -> Term<'f> {
    let dims = like.dims();
    values.build(|b| b.broadcast(values.id, &dims, &Vec::from_iter(0..b.array(values.id).rank())))
}

/// Threads a state through `step` for each chunk of keys. The chunk starts with the parts that are `known`.
fn fold_chunks<'a>(
    b: &mut Builder,
    block: &Block<'a>,
    Chunks { keys, length }: Chunks,
    known: &[(&'a Part, InstId)],
    initial: &[InstId],
    step: impl Fn(&mut Builder, &mut Block<'a>, &[InstId]) -> Vec<InstId>,
) -> Vec<InstId> {
    // A loop's body sees only its state.
    let invariants = [vec![block.trip], known.iter().map(|&(_, value)| value).collect(), block.inputs.clone()].concat();
    let step_at = |b: &mut Builder, number: InstId, keys_in_chunk: i64, state: &[InstId]| {
        let (varying, invariants) = state.split_at(initial.len());
        let (totals, inputs) = invariants[1..].split_at(known.len());
        let mut chunk = Block::new(b, block.old, block.region, invariants[0], inputs);
        let number = b.convert(number, ElementType::S64);
        chunk.chunk = Some((b.integer_steps(number, &[(BinaryOp::Multiply, length)]), keys_in_chunk));
        chunk.parts.extend(known.iter().map(|&(part, _)| part).zip(totals.iter().copied()));
        [&step(b, &mut chunk, varying), invariants].concat()
    };
    let whole = keys / length;
    let mut state =
        b.counted_loop(whole, &[initial, &invariants].concat(), |b, number, state| step_at(b, number, length, state));
    if keys % length > 0 {
        let number = b.int(ElementType::S32, whole);
        state = step_at(b, number, keys % length, &state);
    }
    state[..initial.len()].to_vec()
}

fn combiner_of(b: &Builder, block: &Block, total: &Part) -> PlainCombiner {
    match block.old[total.id].op {
        Op::Reduce { combiner, .. } => PlainCombiner::of(&b.module[combiner]).expect("a total's plain combiner"),
        _ => PlainCombiner(BinaryOp::Add),
    }
}

/// A total of no keys. Floats are held in f64, so that any number of chunks adds no error.
fn empty_total(b: &mut Builder, block: &Block, total: &Part) -> InstId {
    let ArrayShape { ty, dims, .. } = block.shape(total);
    let identity = b.constant(combiner_of(b, block, total).identity(if ty.is_float() { ElementType::F64 } else { ty }));
    b.broadcast(identity, &dims, &[])
}

/// A total over one chunk's keys, without its initial value, and not rounded to a narrow type.
fn partial_total(b: &mut Builder, chunk: &mut Block, total: &Part) -> InstId {
    let (operands, shape) = (chunk.operands_of(b, total), chunk.shape(total));
    let (combiner, wide) = (combiner_of(b, chunk, total), shape.ty.accumulator());
    match &chunk.old[total.id].op {
        Op::Reduce { dims, .. } => {
            let (terms, identity) = (b.convert(operands[0], wide), b.constant(combiner.identity(wide)));
            b.reduce(combiner.0, terms, identity, dims)
        }
        dot => b.push(dot.clone(), &operands, shape.with_type(wide)),
    }
}
