//! Elements that are loops: reductions and sums of products.
//!
//! If the lanes hold different elements, each runs through its own terms. If they all want the same
//! element, the terms are spread over the lanes, or over threads by a [`SharedReducer`],
//! and merged at the end.
//! Either way, long sums are [blocked](crate::lower::summation).

use super::{Combiner, Elements};
use crate::array::{ElementType, Scalar};
use crate::hlo::indexing::{pick, reduced_index};
use crate::hlo::{BinaryOp, ComputationId, Contraction, Dot, InstId, Limits, Operand, Operands, PlainCombiner};
use crate::index::{Expr, delinearize, lanes_of, linearize};
use crate::kernel::{Builder, Value, vector_pieces};
use crate::lower::extent::{Extent, is_within, limited_taps};
use crate::lower::math;
use crate::lower::summation::{LONGEST_CHAIN, fold_nest};

/// The most copies of a reduction's step that unrolling makes, nested reductions together. It covers a 3×3 window.
pub const MOST_UNROLLED_TERMS: i64 = 12;
/// Shorter reductions are not spread over lanes: the first gain nothing, and the second go from left to right, as
/// XLA's do, in case a custom combiner is not associative.
const FEWEST_PLAIN_TERMS_IN_LANES: i64 = 8;
const FEWEST_CUSTOM_TERMS_IN_LANES: i64 = 32;
/// In a [reduction by rows](super::row_reduction), a shorter row is straight code.
const MOST_UNROLLED_REGISTERS: i64 = 8;

/// A skeleton's way to share the terms of a reduction among several threads.
pub trait SharedReducer {
    /// All the terms combined, without the initial value, for the result at `index`. `None` if it cannot share these.
    fn reduce<'a>(
        &self,
        e: &mut Elements<'a>,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        index: &[Expr],
    ) -> Option<Vec<Value>>;
}

/// Adds the term at some coordinates to a partial result.
type Step<'s, 'a> = &'s dyn Fn(&mut Elements<'a>, &mut Builder, &[Expr], &[Value]) -> Vec<Value>;

type Term<'s, 'a> = &'s dyn Fn(&mut Elements<'a>, &mut Builder, &[Expr]) -> Vec<Value>;

/// One result of a reduction, as its terms and the way to combine them.
pub struct Reduction<'s, 'a> {
    pub extents: &'s [i64],
    /// For each of the `extents`, the terms that may change the result.
    pub needed: Vec<Extent>,
    pub initial: Vec<Value>,
    pub combiner: Combiner<'a>,
    pub step: Step<'s, 'a>,
    /// The term alone, with which a combiner that has no known identity starts.
    pub term: Term<'s, 'a>,
}

impl<'a> Elements<'a> {
    /// The elements of several operands at one index, as partial results.
    pub fn terms(&mut self, b: &mut Builder, combiner: Combiner, operands: &[InstId], index: &[Expr]) -> Vec<Value> {
        let term = |&operand: &InstId| {
            let (ty, value) = (self.fusion.computation.array(operand).ty, self.value(b, operand, index));
            math::convert(b, ty, combiner.wide(ty), value)
        };
        operands.iter().map(term).collect()
    }

    pub(super) fn reduce(
        &mut self,
        b: &mut Builder,
        id: InstId,
        dims: &[usize],
        callee: ComputationId,
        index: &[Expr],
    ) -> Vec<Value> {
        let inst = &self.fusion.computation[id];
        let (inputs, inits) = inst.operands.split_at(inst.operands.len() / 2);
        let (shape, combiner) = (self.fusion.computation.array(inputs[0]), Combiner::of(&self.fusion.module[callee]));
        let mut dims = dims.to_vec();
        dims.sort_unstable();
        let limits = self.fusion.limits.of(id);
        let masks = if Limits::are_masks_for(self.fusion.computation, inputs) { limits } else { &[] };
        // Each reduced dimension is one loop, or several if there is padding between its terms.
        let loops = Vec::from_iter(pick(&Extent::of_each(&shape.dims, limits), &dims).iter().map(Extent::without_gaps));
        let totals = |extents: &[Extent]| Vec::from_iter(extents.iter().map(|extent| extent.total));
        let term_of = |e: &mut Self, b: &mut Builder, index: &[Expr], mut at: &[Expr]| {
            let coordinate = |own: &Vec<Extent>| linearize(at.split_off(..own.len()).expect("counters"), &totals(own));
            let index = reduced_index(&dims, index, &Vec::from_iter(loops.iter().map(coordinate)));
            masks.iter().fold(e.terms(b, combiner, inputs, &index), |terms, limit| {
                let (is_within, initial) =
                    (is_within(e, b, limit, &linearize(&index, &shape.dims)), e.terms(b, combiner, inits, &[]));
                b.select_all(is_within, &terms, &initial)
            })
        };
        let step_of = |e: &mut Self, b: &mut Builder, index: &[Expr], at: &[Expr], partial: &[Value]| {
            let term = term_of(e, b, index, at);
            combiner.merge(b, partial, &term)
        };
        let needed = loops.concat();
        let reduction = Reduction {
            extents: &totals(&needed),
            needed,
            initial: self.terms(b, combiner, inits, &[]),
            combiner,
            step: &|e, b, at, partial| step_of(e, b, index, at, partial),
            term: &|e, b, at| term_of(e, b, index, at),
        };
        let result = self.reduce_rows(b, &reduction, index, &step_of);
        combiner.round(b, inst.shape.arrays().iter().map(|array| array.ty), &result)
    }

    pub(super) fn sum_of_products(&mut self, b: &mut Builder, id: InstId, index: &[Expr]) -> Value {
        let dot = Dot::of(self.fusion.computation, id).expect("a dot or convolution");
        let contraction = &dot.contraction;
        let ty = contraction.accumulator();
        let initial = vec![zero(b, ty)];
        let step_of = |e: &mut Self, b: &mut Builder, index: &[Expr], at: &[Expr], sum: &[Value]| {
            let (batch, free) = contraction.split_result_index(index);
            let Operands { mut lhs, rhs } =
                Operands::from_fn(|side| contraction.operand_index(side, &batch, &free[side], at));
            lhs.guards.extend(limited_taps(&e.fusion, &dot, at).iter().map(|(extent, tap)| extent.guard(e, b, tap)));
            e.guarded(b, &lhs.guards, |e, b, inside| {
                if !inside {
                    return sum.to_vec();
                }
                let (lhs, rhs) = (
                    e.factor(b, contraction, Operand::Lhs, &lhs.index),
                    e.factor(b, contraction, Operand::Rhs, &rhs.index),
                );
                vec![b.mul_add(lhs, rhs, sum[0])]
            })
        };
        let reduction = Reduction {
            extents: &contraction.depth,
            needed: Extent::of_each(&contraction.depth, self.fusion.limits.of(id)),
            initial: initial.clone(),
            combiner: Combiner::Plain(BinaryOp::Add, ty),
            step: &|e, b, at, sum| step_of(e, b, index, at, sum),
            term: &|e, b, at| step_of(e, b, index, at, &initial),
        };
        let sum = self.reduce_rows(b, &reduction, index, &step_of);
        round_sum(b, contraction, sum[0])
    }

    /// An element of a contraction's operand, in its accumulator's type.
    pub fn factor(&mut self, b: &mut Builder, contraction: &Contraction, side: Operand, index: &[Expr]) -> Value {
        let operand = contraction.operands[side];
        let value = self.value(b, operand, index);
        math::convert(b, self.fusion.computation.array(operand).ty, contraction.accumulator(), value)
    }

    /// Computes the result at `index`, with its terms shared among threads or lanes if they can be.
    pub(super) fn reduce_terms(
        &mut self,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        index: &[Expr],
    ) -> Vec<Value> {
        let (terms, lanes): (i64, u32) = (reduction.extents.iter().product(), lanes_of(index));
        let fewest =
            if reduction.combiner.is_plain() { FEWEST_PLAIN_TERMS_IN_LANES } else { FEWEST_CUSTOM_TERMS_IN_LANES };
        let suits_lanes = b.machine.instructions.has_parallel_lanes && lanes == 1 && terms >= fewest;
        let partial = match self.reducer.clone() {
            Some(reducer) => reducer.reduce(self, b, reduction, index),
            None => suits_lanes.then(|| self.spread_over_lanes(b, reduction)),
        };
        match partial {
            Some(partial) => reduction.combiner.merge(b, &reduction.initial, &partial),
            None => self.in_each_lane(b, reduction, lanes),
        }
    }

    /// Each of the `lanes` goes through all the terms of its own result.
    pub(super) fn in_each_lane(&mut self, b: &mut Builder, reduction: &Reduction<'_, 'a>, lanes: u32) -> Vec<Value> {
        let &Reduction { extents, combiner, .. } = reduction;
        let counts = &Vec::from_iter(reduction.needed.iter().map(|extent| extent.end(self, b)));
        if extents.iter().product::<i64>() * combiner.roundings() <= LONGEST_CHAIN {
            let initial: Vec<Value> = reduction.initial.iter().map(|&value| b.splat(value, lanes)).collect();
            return self.fold_in_order(b, counts, &initial, reduction.step);
        }
        let empty = self.empty_partial(b, reduction, lanes);
        let merge = |b: &mut Builder, earlier: &[Value], later: &[Value]| combiner.merge(b, earlier, later);
        let total = fold_nest(b, counts, 1, &empty, &merge, &mut |b, outer, taken, partial| {
            let inner_extents = &extents[outer.len()..];
            self.fold_in_order(b, &counts[outer.len()..], partial, &|e, b, inner, partial| {
                let taken = taken + linearize(inner, inner_extents);
                e.extend_partial(b, reduction, &[outer, inner].concat(), partial, (&taken, 1))
            })
        });
        combiner.merge(b, &reduction.initial, &total)
    }

    /// Threads a state through `step` at each index within `counts`, in row-major order. Short loops are unrolled, and
    /// then go as far as the counts can be.
    pub(super) fn fold_in_order(
        &mut self,
        b: &mut Builder,
        counts: &[Expr],
        initial: &[Value],
        step: Step<'_, 'a>,
    ) -> Vec<Value> {
        let extents = &Vec::from_iter(counts.iter().map(Expr::high));
        let count: i64 = extents.iter().product();
        if count <= self.unroll_budget.max(1) {
            let budget = self.unroll_budget;
            self.unroll_budget /= count.max(1);
            let last =
                (0..count).fold(initial.to_vec(), |state, at| step(self, b, &delinearize(&at.into(), extents), &state));
            self.unroll_budget = budget;
            return last;
        }
        b.fold(&counts[0], initial, |b, outer, state| {
            let step = |e: &mut Self, b: &mut Builder, inner: &[Expr], state: &[Value]| {
                step(e, b, &[std::slice::from_ref(&outer), inner].concat(), state)
            };
            self.fold_in_order(b, &counts[1..], state, &step)
        })
    }

    /// What a partial result starts as. For a custom combiner it only gives the types, and the first term replaces it.
    pub fn empty_partial(&self, b: &mut Builder, reduction: &Reduction, lanes: u32) -> Vec<Value> {
        let scalars = match reduction.combiner {
            Combiner::Plain(op, ty) => vec![math::constant(b, &PlainCombiner(op).identity(ty), 0)],
            Combiner::Custom(_) => reduction.initial.clone(),
        };
        scalars.into_iter().map(|scalar| b.splat(scalar, lanes)).collect()
    }

    /// One step of a partial result that has taken `taken` steps so far, and is spread over `lanes`.
    pub fn extend_partial(
        &mut self,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        at: &[Expr],
        partial: &[Value],
        (taken, lanes): (&Expr, u32),
    ) -> Vec<Value> {
        if reduction.combiner.is_plain() {
            return (reduction.step)(self, b, at, partial);
        }
        let next = (lanes == 1).then(|| (reduction.step)(self, b, at, partial));
        let (term, is_first) = ((reduction.term)(self, b, at), b.is_within(taken, 1));
        let next = next.unwrap_or_else(|| reduction.combiner.merge_vectors(b, partial, &term, lanes));
        b.select_all(is_first, &term, &next)
    }

    /// Each lane keeps a partial result of its own, and the lanes are merged at the end.
    fn spread_over_lanes(&mut self, b: &mut Builder, reduction: &Reduction<'_, 'a>) -> Vec<Value> {
        let (combiner, mut merged) = (reduction.combiner, None::<Vec<Value>>);
        self.for_partials_in_lanes(b, reduction, |b, partial, lanes| {
            let partial = combiner.merge_lanes(b, partial, lanes);
            merged = Some(merged.take().map_or(partial.clone(), |earlier| combiner.merge(b, &earlier, &partial)));
        });
        merged.expect("at least one vector")
    }

    /// Reduces the terms of one result to a few vectors, and calls `take` with each and its lanes, in order.
    pub(super) fn for_partials_in_lanes(
        &mut self,
        b: &mut Builder,
        reduction: &Reduction<'_, 'a>,
        mut take: impl FnMut(&mut Builder, &[Value], u32),
    ) {
        let &Reduction { extents, combiner, .. } = reduction;
        let register = i64::from(b.machine.vector_bytes / b.prim(reduction.initial[0]).bytes().max(4));
        // The lanes run along the last dimension, and as many before it as make a row of a fair length. The
        // remainders of all rows are taken last, so terms that must keep their order make a single row.
        let is_fair = |&dim: &usize| combiner.is_plain() && extents[dim..].iter().product::<i64>() >= 2 * register;
        let (outer, inner) = extents.split_at((0..extents.len()).rfind(is_fair).unwrap_or(0));
        let length: i64 = inner.iter().product();
        // Several registers hide the latency of the combiner.
        let fits = |&lanes: &i64| length >= 4 * lanes || (length >= 2 * lanes && length % lanes == 0);
        let lanes = [4 * register, 2 * register].into_iter().find(fits).unwrap_or(register.min(length));
        // The loop over rows hides that latency too, and would feel a loop of a few trips within it.
        let is_unrolled = self.reduces_by_rows && (register..MOST_UNROLLED_REGISTERS * register).contains(&length);
        let lanes = if is_unrolled { 1 << length.ilog2() } else { lanes };
        let rest = vector_pieces(length % lanes, register)
            .into_iter()
            .map(|(start, width)| (length / lanes * lanes + start, width, 1.into()));
        let (needed_rows, in_rows) = reduction.needed.split_at(outer.len());
        let (rows, vectors) =
            (Extent::merged(needed_rows).end(self, b), Extent::merged(in_rows).whole_chunks(self, b, lanes));
        for (start, lanes, vectors) in [(0, lanes, vectors)].into_iter().chain(rest) {
            // A vector of an odd width is slow to load and merge. A whole one that ends with the row takes its place,
            // and the lanes whose terms are counted already are emptied afterwards.
            let is_odd = lanes.count_ones() > 1 || (is_unrolled && lanes < register);
            let may_overlap = combiner.is_plain() && length > register && is_odd;
            let repeated = if may_overlap { register - lanes } else { 0 };
            let (start, lanes) = (start - repeated, lanes + repeated);
            let width = lanes as u32;
            let empty = self.empty_partial(b, reduction, width);
            let merge = |b: &mut Builder, x: &[Value], y: &[Value]| combiner.merge_vectors(b, x, y, width);
            let mut extend = |b: &mut Builder, [row, vector]: [&Expr; 2], taken: &Expr, partial: &[Value]| {
                let within = vector * lanes + start + Expr::lane(width);
                let at = [delinearize(row, outer), delinearize(&within, inner)].concat();
                self.extend_partial(b, reduction, &at, partial, (taken, width))
            };
            let roundings = combiner.roundings();
            let partial = fold_nest(
                b,
                &[rows.clone(), vectors.clone()],
                roundings,
                &empty,
                &merge,
                &mut |b, at, taken, partial| match at {
                    [row, vector] => extend(b, [row, vector], taken, partial),
                    _ => b.fold(&vectors, partial, |b, vector, partial| {
                        extend(b, [&at[0], &vector], &(taken + &vector), partial)
                    }),
                },
            );
            let is_new = b.is_within(&(Expr::lane(width) - repeated), lanes);
            let partial = b.select_all(is_new, &partial, &empty);
            take(b, &partial, width);
        }
    }
}

pub fn zero(b: &mut Builder, ty: ElementType) -> Value {
    math::constant(b, &crate::array::Array::scalar(ty, Scalar::Int(0)), 0)
}

/// A contraction's finished sum in its result's type. XLA computes the 8- and 4-bit floats in f16, so they round twice.
pub fn round_sum(b: &mut Builder, contraction: &Contraction, sum: Value) -> Value {
    let ty = contraction.result.ty;
    let through = if ty.is_float() && ty.bits() < 16 && ty != ElementType::F8E8M0Fnu { ElementType::F16 } else { ty };
    let sum = math::convert(b, contraction.accumulator(), through, sum);
    math::convert(b, through, ty, sum)
}
