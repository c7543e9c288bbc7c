//! Finds a [`Sweep`], by following a term of each total back to the first dots.

use super::matcher::{Element, Matcher, Reduced, Steps, is_usual_float};
use super::sweep::*;
use crate::hlo::indexing::{assemble_index, mentions, other_dims, pick};
use crate::hlo::{BinaryOp, Computation, Dot, InstId, Module, Op, Operand, Operands, UnaryOp};
use crate::index::{Expr, delinearize, reshape};
use rustc_hash::FxHashMap;

/// Past so many elements, work that is not on products is not looked into.
const MOST_ELEMENTS: usize = 200;

impl<'a> Sweep<'a> {
    /// The sweep with these outputs, if there is one. Each is a chain from a dot or a reduction to what is stored.
    /// `is_of_products` tells the first dots, and the values that have their elements.
    pub fn of(
        module: &'a Module,
        computation: &'a Computation,
        outputs: &[Vec<InstId>],
        is_of_products: &dyn Fn(InstId) -> bool,
    ) -> Option<Self> {
        let matcher = Matcher { module, computation, allows_padding: true };
        let ([others, keys], first, term) = total_of(matcher, outputs.first()?[0], is_of_products)?;
        let sweep = Self {
            module,
            computation,
            coordinates: [&others[..], &keys].concat(),
            axes: [
                Vec::new(),
                Vec::from_iter(0..others.len()),
                Vec::from_iter(others.len()..others.len() + keys.len()),
            ],
            nodes: Vec::new(),
            products: Vec::new(),
            totals: Vec::new(),
            softmax: None,
            powers: Vec::new(),
        };
        let mut tracer = Tracer { matcher, is_of_products, sweep, seen: FxHashMap::default(), visits: 0 };
        let online = tracer.online_softmax(&first, &term);
        for chain in outputs {
            let total = match &online {
                Some((scores, statistics)) => {
                    let term = tracer.trace(scores.clone())?;
                    let totals = [&first, &statistics.largest, &statistics.sum];
                    let [leader, largest, sum] = totals.map(|total| Total { term, ..total.clone() });
                    let total = [&leader, &largest, &sum].into_iter().find(|total| total.id == chain[0])?.clone();
                    tracer.sweep.softmax = Some(Statistics { largest, sum, ..*statistics });
                    total
                }
                None => {
                    let (sizes, total, term) = total_of(matcher, chain[0], is_of_products)?;
                    (sizes[0] == others && sizes[1] == keys).then_some(())?;
                    Total { term: tracer.trace(term)?, ..total }
                }
            };
            tracer.sweep.totals.push(chain[1..].iter().try_fold(total, |total, &id| extended(computation, total, id))?);
        }
        let mut sweep = tracer.sweep;
        // Rows share the streamed operands, so any other coordinate of those is part of the batch.
        let streamed = sweep.products.iter().map(|product| &product.factors[product.keys]);
        let streamed = Vec::from_iter(streamed.chain(sweep.last_dots().map(|dot| &dot.value_index)).flatten().cloned());
        let (batch, rows) = (0..others.len()).partition(|&it| mentions(&streamed, &coordinate(it, others[it])));
        [sweep.axes[Axis::Batch as usize], sweep.axes[Axis::Rows as usize]] = [batch, rows];
        Some(sweep)
    }
}

/// The sizes of a total's coordinates, with those that it combines apart; the total, as yet without a node; and its
/// term.
fn total_of<'a>(
    matcher: Matcher<'a>,
    id: InstId,
    is_of_products: &dyn Fn(InstId) -> bool,
) -> Option<([Vec<i64>; 2], Total<'a>, Element)> {
    let (computation, inst) = (matcher.computation, &matcher.computation[id]);
    is_usual_float(inst.shape.as_array()?.ty).then_some(())?;
    let total = |op, dot, term_index, term_dims, output_index| Total {
        id,
        op,
        dot,
        term: 0,
        term_index,
        term_dims,
        output: id,
        output_index,
    };
    if let Some((op, dims)) = matcher.reduction(id) {
        let (operand, shape) = (inst.operands[0], computation.array(inst.operands[0]));
        let (sizes, [kept, keys]) = numbered(&inst.shape.array().dims, &pick(&shape.dims, dims));
        let index = assemble_index(shape.rank(), [(&other_dims(shape.rank(), dims)[..], &kept[..]), (dims, &keys[..])]);
        return Some((sizes, total(op, None, index.clone(), shape.dims.clone(), kept), Element { id: operand, index }));
    }
    let dot = Dot::of(computation, id).filter(|dot| !dot.contraction.is_convolution())?;
    let last = &dot.contraction;
    let values = Operand::BOTH.into_iter().find(|&side| !is_of_products(last.operands[side]))?;
    let weights = values.other();
    let (sizes, [kept, keys]) = numbered(&[&last.batch[..], &last.free[weights]].concat(), &last.depth);
    let (batch, rows) = kept.split_at(last.batch.len());
    let columns = inner_index(&last.free[values]);
    let free = Operands::from_fn(|side| if side == values { &columns[..] } else { rows });
    let index = |side| last.operand_index(side, batch, free[side], &keys).index;
    let term = Element { id: last.operands[weights], index: index(weights) };
    let last_dot = LastDot { dot: dot.clone(), values, value_index: index(values), weight_index: index(weights) };
    let result = last.result_index(batch, free.lhs, free.rhs);
    Some((sizes, total(BinaryOp::Add, Some(last_dot), keys, last.depth.clone(), result), term))
}

/// Gives a coordinate to each dimension of several elements. Returns their sizes, and an index for each list.
///
/// The longest of the `keys` is outermost. Where the others are grouped heads, a mask then leaves one run of keys.
fn numbered(kept: &[i64], keys: &[i64]) -> ([Vec<i64>; 2], [Vec<Expr>; 2]) {
    let long = |sizes: &[i64]| Vec::from_iter((0..sizes.len()).filter(|&dim| sizes[dim] > 1));
    let (kept_order, mut key_order) = (long(kept), long(keys));
    key_order.sort_by_key(|&dim| -keys[dim]);
    let index = |sizes: &[i64], order: &[usize], first: usize| {
        let place = |dim| order.iter().position(|&other| other == dim);
        Vec::from_iter((0..sizes.len()).map(|dim| place(dim).map_or(0.into(), |at| coordinate(first + at, sizes[dim]))))
    };
    (
        [pick(kept, &kept_order), pick(keys, &key_order)],
        [index(kept, &kept_order, 0), index(keys, &key_order, kept_order.len())],
    )
}

/// The inner coordinate, as an index in dimensions of these sizes.
fn inner_index(sizes: &[i64]) -> Vec<Expr> {
    delinearize(&coordinate(INNER as usize, sizes.iter().product()), sizes)
}

/// The total, with its output taken on through one more instruction.
fn extended<'a>(computation: &Computation, total: Total<'a>, id: InstId) -> Option<Total<'a>> {
    let output_index = match &computation[id].op {
        Op::Transpose { permutation } => pick(&total.output_index, permutation),
        Op::Reshape => reshape(&total.output_index, &computation.array(total.output).dims, &computation.array(id).dims),
        op => op.is_elementwise().then(|| total.output_index.clone())?,
    };
    Some(Total { output: id, output_index, ..total })
}

struct Tracer<'a, 't> {
    matcher: Matcher<'a>,
    is_of_products: &'t dyn Fn(InstId) -> bool,
    sweep: Sweep<'a>,
    seen: FxHashMap<Element, NodeId>,
    visits: usize,
}

impl<'a> Tracer<'a, '_> {
    /// If a total is a softmax's last dot or its sum: the scores, and their statistics.
    fn online_softmax(&self, total: &Total<'a>, term: &Element) -> Option<(Element, Statistics<'a>)> {
        let [key] = &Vec::from_iter(self.sweep.coordinates_of(Axis::Keys))[..] else { return None };
        let computation = self.matcher.computation;
        let as_total = |op, Reduced { result: Element { id, index }, term, .. }| Total {
            id,
            op,
            dot: None,
            term: 0,
            term_index: term,
            term_dims: computation.array(computation[id].operands[0]).dims.clone(),
            output: id,
            output_index: index,
        };
        let (scores, largest, sum, guarded_power) = if total.dot.is_some() {
            let Steps { scores, largest, power, sum, guard } = self.matcher.softmax(term, key)?;
            guard.iter().all(|guard| !(self.is_of_products)(guard.condition.id)).then_some(())?;
            (scores, largest, as_total(BinaryOp::Add, sum), guard.map(|_| power))
        } else {
            let (power, size) = self.matcher.without_padding(term, 0.0, key);
            let (scores, largest) = self.matcher.power(&power, key)?;
            (total.op == BinaryOp::Add && largest.size == size).then_some(())?;
            (scores, largest, total.clone(), None)
        };
        let largest = as_total(BinaryOp::Maximum, largest);
        (self.is_of_products)(scores.id).then_some((scores, Statistics { largest, sum, guarded_power }))
    }

    /// An index that depends on every coordinate of a key.
    fn key(&self) -> Expr {
        Expr::sum(self.sweep.coordinates_of(Axis::Keys))
    }

    fn trace(&mut self, element: Element) -> Option<NodeId> {
        let element = self.matcher.before_views(element);
        if let Some(&node) = self.seen.get(&element) {
            return Some(node);
        }
        self.visits += 1;
        let (inst, is_of_products) = (&self.matcher.computation[element.id], (self.is_of_products)(element.id));
        let source = if inst.op.is_elementwise() && (is_of_products || self.visits < MOST_ELEMENTS) {
            let operands = inst.operands.iter().map(|&id| self.trace(Element { id, index: element.index.clone() }));
            Source::Elementwise(operands.collect::<Option<_>>()?)
        } else if is_of_products {
            Source::Product(self.add_product(&element)?)
        } else {
            Source::Other
        };
        if is_of_products && inst.op == Op::Unary(UnaryOp::Exp) {
            self.note_power(&element)?;
        }
        let varies_with_keys = match &source {
            Source::Elementwise(operands) => operands.iter().any(|&it| self.sweep.nodes[it].varies_with_keys),
            _ => mentions(&element.index, &self.key()),
        };
        let (node, Element { id, index }) = (self.sweep.nodes.len(), element.clone());
        self.sweep.nodes.push(Node { id, index, source, is_of_products, varies_with_keys });
        self.seen.insert(element, node);
        Some(node)
    }

    /// Notes if the next node is a softmax's power. Its operands have been traced.
    fn note_power(&mut self, power: &Element) -> Option<()> {
        let matched =
            |(along, &size): (usize, &i64)| Some((along, self.matcher.power(power, &coordinate(along, size))?));
        if let Some((along, (scores, _))) = self.sweep.coordinates.iter().enumerate().find_map(matched) {
            let scores = self.trace(scores)?;
            self.sweep.powers.push(Power { node: self.sweep.nodes.len(), scores, along });
        }
        Some(())
    }

    /// `None` unless just one operand depends on the key, and a score reads just one of the dot's elements.
    fn add_product(&mut self, element: &Element) -> Option<usize> {
        let dot = Dot::of(self.matcher.computation, element.id)?;
        let (first, key) = (&dot.contraction, self.key());
        let ((batch, free), term) = (first.split_result_index(&element.index), inner_index(&first.depth));
        let factors = Operands::from_fn(|side| first.operand_index(side, &batch, &free[side], &term).index);
        let keys = Operand::BOTH.into_iter().find(|&side| mentions(&factors[side], &key))?;
        let is_new = self.sweep.products.iter().all(|other| other.dot.id != dot.id);
        (is_new && !mentions(&factors[keys.other()], &key)).then_some(())?;
        self.sweep.products.push(FirstDot { dot, keys, factors });
        Some(self.sweep.products.len() - 1)
    }
}
