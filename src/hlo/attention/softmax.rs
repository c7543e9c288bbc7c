//! Matches `softmax(scores) · values`, where the scores are a dot of queries and keys and any elementwise work on that.
//!
//! The match follows one element back through the instructions by its index, so transposes and reshapes do not hide it.

use crate::array::ElementType;
use crate::hlo::indexing::{pick, rearranged_index};
use crate::hlo::{BinaryOp, Computation, Dot, InstId, Module, Op, Operand, UnaryOp, splat_value};
use crate::index::{Expr, Var, delinearize, linearize};

/// How far we look through the work on the scores.
const MOST_VISITS: usize = 200;

/// Its batches, rows and keys are the batches, rows and depth of the last dot.
pub struct Softmax<'a> {
    /// The dot of queries and keys.
    pub first: Dot<'a>,
    /// Which of its operands the keys are.
    pub keys: Operand,
    /// The sizes of the last dot's batch dimensions, and of those that make up its rows.
    batch_sizes: Vec<i64>,
    row_sizes: Vec<i64>,
    /// What the softmax is taken of.
    scores: Element,
    /// The reductions that give a row's maximum and its sum.
    statistics: [Element; 2],
    /// The coordinates of a batch and a row.
    rows: Vec<Expr>,
    /// The first dot's element in that.
    product_index: Vec<Expr>,
}

/// An array, and an index in terms of the coordinates of a batch, a row and a key, which are numbered in that order.
#[derive(Clone)]
struct Element {
    id: InstId,
    index: Vec<Expr>,
}

struct Matcher<'a> {
    module: &'a Module,
    computation: &'a Computation,
    key: Expr,
}

impl Matcher<'_> {
    /// Looks through rearrangements, and conversions between the usual floats.
    fn source(&self, mut element: Element) -> Element {
        loop {
            let inst = &self.computation[element.id];
            let Some((&id, shape)) =
                inst.operands.first().and_then(|id| Some((id, self.computation[*id].shape.as_array()?)))
            else {
                return element;
            };
            let converts = inst.op == Op::Convert && [shape.ty, inst.shape.array().ty].into_iter().all(is_usual_float);
            match rearranged_index(inst, &shape.dims, &element.index) {
                Some(index) => element = Element { id, index },
                None if converts => element.id = id,
                None => return element,
            }
        }
    }

    fn operands_of<const COUNT: usize>(&self, op: Op, element: &Element) -> Option<[Element; COUNT]> {
        let Element { id, index } = self.source(element.clone());
        let inst = Some(&self.computation[id]).filter(|inst| inst.op == op && is_usual_float(inst.shape.array().ty))?;
        Some(std::array::from_fn(|position| Element { id: inst.operands[position], index: index.clone() }))
    }

    /// The reduction that `total` is, if it combines `term` over all keys.
    fn reduces(&self, op: BinaryOp, identity: f64, total: &Element, term: &Element) -> Option<Element> {
        let total = self.source(total.clone());
        let Element { id, mut index } = total.clone();
        let inst = &self.computation[id];
        let (Op::Reduce { dims, combiner }, &[operand, initial]) = (&inst.op, &inst.operands[..]) else { return None };
        let is_plain = self.module[*combiner].plain_combiner() == Some(op)
            && splat_value(self.computation, initial)?.to_f64() == identity;
        let &[dim] = &dims[..] else { return None };
        let spans_keys =
            self.computation.array(operand).dims[dim] == self.key.high() + 1 && !mentions(&index, &self.key);
        index.insert(dim, self.key.clone());
        let [reduced, term] = [Element { id: operand, index }, term.clone()].map(|element| self.source(element));
        (is_plain && spans_keys && self.are_same(&reduced, &term)).then_some(total)
    }

    fn are_same(&self, one: &Element, other: &Element) -> bool {
        let position = |element: &Element| linearize(&element.index, &self.computation.array(element.id).dims);
        one.id == other.id && position(one) == position(other)
    }

    /// The scores of which `weights` is the softmax, and its maximum and sum.
    fn scores_of(&self, weights: &Element) -> Option<(Element, [Element; 2])> {
        let [power, total] = self.operands_of(Op::Binary(BinaryOp::Divide), weights)?;
        let [exponent] = self.operands_of(Op::Unary(UnaryOp::Exp), &power)?;
        let [scores, largest] = self.operands_of(Op::Binary(BinaryOp::Subtract), &exponent)?;
        let total = self.reduces(BinaryOp::Add, 0.0, &total, &power)?;
        let largest = self.reduces(BinaryOp::Maximum, f64::NEG_INFINITY, &largest, &scores)?;
        Some((scores, [largest, total]))
    }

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

fn is_usual_float(ty: ElementType) -> bool {
    matches!(ty, ElementType::F32 | ElementType::F16 | ElementType::Bf16)
}

/// Whether `index` depends on any coordinate of `other`.
fn mentions(index: &[Expr], other: &Expr) -> bool {
    let (mut ids, mut is_found) = (Vec::new(), false);
    other.visit_vars(&mut |var| ids.push(var.id));
    index.iter().for_each(|at| at.visit_vars(&mut |var| is_found |= ids.contains(&var.id)));
    is_found
}

impl<'a> Softmax<'a> {
    pub(super) fn of(module: &Module, computation: &'a Computation, last: &Dot) -> Option<Self> {
        let last = Some(&last.contraction).filter(|last| last.depth.len() == 1)?;
        let mut numbers = 0..;
        let [batch, row, key] = [&last.batch, &last.free.lhs, &last.depth].map(|sizes| {
            let coordinate = |(&size, id): (&i64, u32)| {
                if size > 1 { Var { id, low: 0, high: size - 1, lanes: 1 }.into() } else { 0.into() }
            };
            sizes.iter().zip(&mut numbers).map(coordinate).collect::<Vec<Expr>>()
        });
        let matcher = Matcher { module, computation, key: key[0].clone() };
        let weights =
            Element { id: last.operands.lhs, index: last.operand_index(Operand::Lhs, &batch, &row, &key).index };
        let (scores, statistics) = matcher.scores_of(&weights)?;
        let rows = [&batch[..], &row].concat();
        let product = matcher.product_in(&scores, computation.array(weights.id).element_count())?;

        let first = Dot::of(computation, product.id)?;
        let (first_batch, free) = first.contraction.split_result_index(&product.index);
        let (row, key) = (Expr::sum(row), &key[0]);
        let keys = Operand::BOTH.into_iter().find(|&operand| mentions(&free[operand], key))?;
        let is_apart = !mentions(&[&first_batch[..], &free[keys]].concat(), &row)
            && !mentions(&[&first_batch[..], &free[keys.other()]].concat(), key);
        is_apart.then_some(Self {
            first,
            keys,
            batch_sizes: last.batch.clone(),
            row_sizes: last.free.lhs.clone(),
            scores,
            statistics,
            rows,
            product_index: product.index,
        })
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

    fn at(&self, index: &[Expr], [batch, row, key]: [&Expr; 3]) -> Vec<Expr> {
        let coordinates =
            [delinearize(batch, &self.batch_sizes), delinearize(row, &self.row_sizes), vec![key.clone()]].concat();
        index.iter().map(|at| at.substitute(&|var| coordinates[var.id as usize].clone())).collect()
    }

    /// The score of a batch, a row and a key.
    pub fn score(&self, at: [&Expr; 3]) -> (InstId, Vec<Expr>) {
        (self.scores.id, self.at(&self.scores.index, at))
    }

    /// Where an operand of the first dot has the factor for that score and one term.
    pub fn factor_index(&self, side: Operand, at: [&Expr; 3], term: &Expr) -> Vec<Expr> {
        let first = &self.first.contraction;
        let (batch, free) = first.split_result_index(&self.at(&self.product_index, at));
        first.operand_index(side, &batch, &free[side], &delinearize(term, &first.depth)).index
    }
}
