//! A sweep: one pass over a matrix of scores that is never stored, which leaves totals for each of its rows.
//!
//! ```text
//! products[row, key]  = Σ stationary[row, i] × streamed[key, i]        one or more first dots
//! terms[row, key]     = elementwise work on the products, and on anything else
//! totals[row, column] = Σ terms[row, key] × values[key, column]        last dots,
//! totals[row]         = Σ or max of terms[row, key]                    or a reduction
//! ```
//!
//! | Sweep | Rows | Keys | Products | Totals |
//! |---|---|---|---|---|
//! | Attention | queries | keys | `Q Kᵀ` | `P V`, with the softmax's maximum and sum |
//! | The softmax's gradient | queries | keys | `Q Kᵀ`, `dO Vᵀ` | `Σ P dP` |
//! | `dQ` | queries | keys | the same | `dS K` |
//! | `dK` and `dV` | keys | queries | the same | `dSᵀ Q`, `Pᵀ dO` |
//!
//! A score has a *coordinate* for each of its dimensions. Indices here are expressions in those, and in one more, the
//! *inner* coordinate, which is `i` for a first dot and the column for a last one.

use super::matcher::{Element, Matcher};
use crate::array::ElementType;
use crate::hlo::indexing::pick;
use crate::hlo::{BinaryOp, Computation, Dot, InstId, Module, Op, Operand, Operands};
use crate::index::{Expr, Var, delinearize};
use std::collections::BTreeSet;

/// The id of the inner coordinate. The others are numbered from 0.
pub(super) const INNER: u32 = Var::LANE - 1;

pub struct Sweep<'a> {
    pub(super) module: &'a Module,
    pub computation: &'a Computation,
    /// The size of each coordinate.
    pub(super) coordinates: Vec<i64>,
    /// The coordinates that make up each [`Axis`], the outermost first.
    pub(super) axes: [Vec<usize>; 3],
    /// The work on one score, operands first.
    pub nodes: Vec<Node>,
    pub products: Vec<FirstDot<'a>>,
    /// One for each output.
    pub totals: Vec<Total<'a>>,
    /// Present if the sweep finds a softmax's maximum and sum as it goes. The term of each total is then the score, and
    /// the totals are some of those two and the last dot.
    pub softmax: Option<Statistics<'a>>,
    /// The nodes that are a softmax's powers, from a maximum that an earlier sweep found.
    pub(super) powers: Vec<Power>,
}

#[derive(Clone, Copy)]
pub enum Axis {
    Batch,
    Rows,
    Keys,
}

/// A place in [`Sweep::nodes`].
pub type NodeId = usize;

/// An element of an array that is no mere view.
pub struct Node {
    pub id: InstId,
    pub index: Vec<Expr>,
    pub source: Source,
    /// Whether it is made from a product.
    pub is_of_products: bool,
    pub varies_with_keys: bool,
}

pub enum Source {
    /// The first dot of this number.
    Product(usize),
    Elementwise(Vec<NodeId>),
    /// Anything else, such as a constant, an `iota` or an input.
    Other,
}

pub struct FirstDot<'a> {
    pub dot: Dot<'a>,
    /// Which operand spans the keys. The other spans the rows.
    pub keys: Operand,
    /// The index of a factor in each operand.
    pub factors: Operands<Vec<Expr>>,
}

#[derive(Clone)]
pub struct Total<'a> {
    /// The dot or the reduction.
    pub id: InstId,
    /// How it combines its terms: `Add` or `Maximum`.
    pub op: BinaryOp,
    pub dot: Option<LastDot<'a>>,
    pub term: NodeId,
    /// The index of a term in a reduction's operand or in a dot's depth, and the sizes of that.
    pub term_index: Vec<Expr>,
    pub term_dims: Vec<i64>,
    /// What is stored: the total itself, or the end of a chain of elementwise work and rearrangements from it.
    pub output: InstId,
    pub output_index: Vec<Expr>,
}

#[derive(Clone)]
pub struct LastDot<'a> {
    pub dot: Dot<'a>,
    /// Which operand the values are, and the index of one.
    pub values: Operand,
    pub value_index: Vec<Expr>,
    /// The index of a weight, in the other operand.
    pub weight_index: Vec<Expr>,
}

impl LastDot<'_> {
    pub fn weights(&self) -> InstId {
        self.dot.contraction.operands[self.values.other()]
    }

    /// How many columns the values have.
    pub fn width(&self) -> i64 {
        self.dot.contraction.sizes().free(self.values)
    }
}

pub struct Statistics<'a> {
    pub largest: Total<'a>,
    pub sum: Total<'a>,
    /// The exponential, if a guard may keep its NaN from the results of a row of -inf alone.
    pub guarded_power: Option<InstId>,
}

/// `exp(scores - max(scores))`, where the maximum is along one coordinate.
pub(super) struct Power {
    pub node: NodeId,
    pub scores: NodeId,
    pub along: usize,
}

/// Whether an instruction is elementwise, or has each element of its operand once.
pub fn keeps_elements(computation: &Computation, id: InstId) -> bool {
    let inst = &computation[id];
    match &inst.op {
        Op::Reshape | Op::Transpose { .. } => true,
        Op::Broadcast { .. } => {
            computation.array(inst.operands[0]).element_count() == inst.shape.array().element_count()
        }
        op => op.is_elementwise(),
    }
}

impl<'a> Sweep<'a> {
    /// The sweep that the body of a fusion of kind [`Attention`](crate::hlo::FusionKind::Attention) is.
    pub fn of_fusion(module: &'a Module, body: &'a Computation) -> Option<Self> {
        // For each value, the last dot or reduction of which it has the elements.
        let mut origins: Vec<Option<InstId>> = Vec::new();
        for (id, inst) in body.iter() {
            let inherited = inst.operands.iter().find_map(|operand| origins[operand.index()]);
            origins.push(match inst.op {
                Op::Dot(_) => Some(id),
                Op::Reduce { .. } => inherited.map(|_| id),
                _ => inherited.filter(|_| keeps_elements(body, id)),
            });
        }
        let chain = |&output: &InstId| {
            let source = |&id: &InstId| {
                let mut operands = body[id].operands.iter().copied();
                operands.find(|operand| origins[id.index()] != Some(id) && origins[operand.index()].is_some())
            };
            let mut chain = Vec::from_iter(std::iter::successors(Some(output), source));
            chain.reverse();
            chain
        };
        let mut is_of_products: Vec<bool> = Vec::new();
        for (id, inst) in body.iter() {
            let reads_products = inst.operands.iter().any(|operand| is_of_products[operand.index()]);
            let is_dot = matches!(inst.op, Op::Dot(_));
            is_of_products.push(if is_dot { !reads_products } else { reads_products && keeps_elements(body, id) });
        }
        Self::of(module, body, &Vec::from_iter(body.outputs().iter().map(chain)), &|id| is_of_products[id.index()])
    }

    /// The coordinates that make up an axis, the outermost first.
    pub fn coordinates_of(&self, axis: Axis) -> impl Iterator<Item = Expr> {
        self.axes[axis as usize].iter().map(|&number| coordinate(number, self.coordinates[number]))
    }

    pub fn size(&self, axis: Axis) -> i64 {
        self.axes[axis as usize].iter().map(|&number| self.coordinates[number]).product()
    }

    /// The coordinates of the score of a batch, a row and a key.
    pub(super) fn coordinates_at(&self, at: [&Expr; 3]) -> Vec<Expr> {
        let mut coordinates = vec![Expr::from(0); self.coordinates.len()];
        for (numbers, position) in self.axes.iter().zip(at) {
            for (&number, value) in numbers.iter().zip(delinearize(position, &pick(&self.coordinates, numbers))) {
                coordinates[number] = value;
            }
        }
        coordinates
    }

    /// One of this sweep's indices, for a batch, a row and a key, and a value of the inner coordinate.
    pub fn index_at(&self, index: &[Expr], at: [&Expr; 3], inner: &Expr) -> Vec<Expr> {
        let coordinates = self.coordinates_at(at);
        let value = |var: &Var| if var.id == INNER { inner.clone() } else { coordinates[var.id as usize].clone() };
        index.iter().map(|position| position.substitute(&value)).collect()
    }

    pub fn last_dots(&self) -> impl Iterator<Item = &LastDot<'a>> {
        self.totals.iter().filter_map(|total| total.dot.as_ref())
    }

    /// Whether a softmax has a narrow float between its scores and its last dot.
    pub fn rounds_weights(&self) -> bool {
        let Some(Total { dot: Some(last), term, .. }) = self.totals.first() else { return false };
        let (mut pending, mut seen) = (vec![last.weights()], BTreeSet::from([last.weights()]));
        while let Some(id) = pending.pop() {
            let later = self.computation[id].operands.iter().filter(|&&operand| operand > self.nodes[*term].id);
            pending.extend(later.filter(|&&operand| seen.insert(operand)));
        }
        let is_narrow = |ty: ElementType| ty.is_float() && ty.bits() < 32;
        seen.into_iter().any(|id| self.computation[id].shape.as_array().is_some_and(|shape| is_narrow(shape.ty)))
    }

    /// The first dot whose keys are the values of a last dot too, as they are in the gradient.
    pub fn product_of_values(&self, last: &LastDot) -> Option<usize> {
        let matcher = Matcher { module: self.module, computation: self.computation, allows_padding: true };
        let source = |dot: &Dot, side, index: &[Expr]| {
            matcher.before_views(Element { id: dot.contraction.operands[side], index: index.to_vec() })
        };
        let values = source(&last.dot, last.values, &last.value_index);
        self.products.iter().position(|it| matcher.are_same(&source(&it.dot, it.keys, &it.factors[it.keys]), &values))
    }

    pub fn op(&self, node: NodeId) -> &'a Op {
        &self.computation[self.nodes[node].id].op
    }
}

pub(super) fn coordinate(number: usize, size: i64) -> Expr {
    Var { id: number as u32, low: 0, high: size - 1, lanes: 1 }.into()
}
