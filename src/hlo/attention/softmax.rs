//! Matches `softmax(scores) · values`, where the scores are a dot of queries and keys and any elementwise work on that.

use super::matcher::{Element, Matcher, Steps};
use crate::hlo::indexing::{mentions, pick};
use crate::hlo::{Computation, Dot, InstId, Module, Op, Operand};
use crate::index::{Expr, Var, linearize};

/// How far we look through the work on the scores.
const MOST_VISITS: usize = 200;

/// Its batches, rows and keys are the batches, rows and depth of the last dot.
pub struct Softmax {
    /// The sizes of the last dot's batch dimensions, and of those that make up its rows.
    batch_sizes: Vec<i64>,
    row_sizes: Vec<i64>,
    /// The reductions that give a row's maximum and its sum.
    statistics: [Element; 2],
    /// The coordinates of a batch and a row.
    rows: Vec<Expr>,
}

impl Matcher<'_> {
    /// The one element of a dot, with `count` elements, that `scores` is computed from.
    fn product_in(&self, scores: &Element, count: i64) -> Option<Element> {
        let (mut pending, mut found) = (vec![scores.clone()], None::<Element>);
        for _ in 0..MOST_VISITS {
            let Some(element) = pending.pop().map(|element| self.source(element)) else { return found };
            let inst = &self.computation[element.id];
            if inst.op.is_elementwise() {
                pending.extend(inst.operands.iter().map(|&id| Element { id, index: element.index.clone() }));
            } else if matches!(inst.op, Op::Dot(_)) && inst.shape.array().element_count() == count {
                if found.as_ref().is_some_and(|found| !self.are_same(found, &element)) {
                    return None;
                }
                found = Some(element);
            }
        }
        None
    }
}

impl Softmax {
    pub(super) fn of(module: &Module, computation: &Computation, last: &Dot) -> Option<Self> {
        let last = Some(&last.contraction).filter(|last| last.depth.len() == 1)?;
        let mut numbers = 0..;
        let [batch, row, key] = [&last.batch, &last.free.lhs, &last.depth].map(|sizes| {
            let coordinate = |(&size, id): (&i64, u32)| {
                if size > 1 { Var { id, low: 0, high: size - 1, lanes: 1 }.into() } else { 0.into() }
            };
            sizes.iter().zip(&mut numbers).map(coordinate).collect::<Vec<Expr>>()
        });
        let matcher = Matcher { module, computation, allows_padding: false };
        let weights =
            Element { id: last.operands.lhs, index: last.operand_index(Operand::Lhs, &batch, &row, &key).index };
        let Steps { scores, largest, sum, .. } = matcher.softmax(&weights, &key[0]).filter(|it| it.guard.is_none())?;
        let statistics = [largest.result, sum.result];
        let rows = [&batch[..], &row].concat();
        let product = matcher.product_in(&scores, computation.array(weights.id).element_count())?;

        let first = Dot::of(computation, product.id)?;
        let (first_batch, free) = first.contraction.split_result_index(&product.index);
        let (row, key) = (Expr::sum(row), &key[0]);
        let keys = Operand::BOTH.into_iter().find(|&operand| mentions(&free[operand], key))?;
        let is_apart = !mentions(&[&first_batch[..], &free[keys]].concat(), &row)
            && !mentions(&[&first_batch[..], &free[keys.other()]].concat(), key);
        is_apart.then_some(Self { batch_sizes: last.batch.clone(), row_sizes: last.free.lhs.clone(), statistics, rows })
    }

    /// The reductions that give the softmax's maximum and sum, each with the order in which it has the last dot's
    /// dimensions of batches and rows. `None` if one has them in no plain order.
    pub fn row_statistics(&self, computation: &Computation) -> Option<[(InstId, Vec<usize>); 2]> {
        let sizes = &[&self.batch_sizes[..], &self.row_sizes].concat();
        let [largest, sum] = self.statistics.each_ref().map(|Element { id, index }| {
            let shape = computation.array(*id);
            let position = linearize(index, &shape.dims);
            let stride = |dim: usize| position.substitute(&|var| i64::from(var.id as usize == dim).into()).low();
            let mut order = Vec::from_iter(0..sizes.len());
            order.sort_by_key(|&dim| -stride(dim));
            let is_plain = position == linearize(&pick(&self.rows, &order), &pick(sizes, &order));
            (is_plain && shape.element_count() == position.high() + 1).then_some((*id, order))
        });
        Some([largest?, sum?])
    }
}
