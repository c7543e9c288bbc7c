//! Finds the scores that a [`Sweep`]'s masks hide, and those that they leave alone.
//!
//! It bounds each value over a block of scores by [interval arithmetic](Interval), so a mask may be any function of
//! indices and constants. A key is not needed if every term that it gives is zero.
//!
//! A softmax's power is zero where the score is far below its row's maximum. So a score that a mask sets to a finite
//! *floor* counts as hidden only if each row is sure to have a score well above that. Otherwise a row could be all
//! masked, and its weights would be equal.

use super::band::{Band, Cells};
use super::interval::Interval;
use super::sweep::{Axis, NodeId, Source, Sweep, coordinate};
use crate::array::{Array, ElementType, row_major_strides};
use crate::hlo::indexing::mentions;
use crate::hlo::{BinaryOp, Op};
use crate::index::{Expr, Var};
use std::cell::Cell;
use std::ops::Range;

/// The exponential of less than minus this is 0 in f32.
const UNDERFLOW: f64 = 128.0;
/// Products are taken to be smaller than this, and than a sixteenth of their type's greatest value.
const GREATEST_PRODUCT: f64 = (1 << 24) as f64;
/// Proving that each row sees a key may bound so many blocks for each key, of at least [`FEWEST_BUDGETED_KEYS`]. That is
/// enough for a window of 32. A periodic mask would take a search for each row, and leaves no tile to skip anyway.
const PROOF_BLOCKS_PER_KEY: i64 = 6;
const FEWEST_BUDGETED_KEYS: i64 = 1024;

/// A range of each coordinate.
type Block = Vec<Range<i64>>;

/// The keys for which some conditions, which depend on indices alone, are known.
pub struct ClearKeys {
    /// The node and the value of each.
    pub conditions: Vec<(NodeId, bool)>,
    pub band: Band,
}

impl Sweep<'_> {
    /// The keys outside which no term changes a total.
    pub fn needed_keys(&self) -> Band {
        let mut bounds = Bounds::new(self);
        bounds.hidden_below = self.powers.iter().map(|power| bounds.hidden_below(power.scores, power.along)).collect();
        // A row of -inf alone gives NaN however few of its keys are visited.
        let online = self.softmax.as_ref().map(|softmax| {
            bounds.hidden_below(softmax.sum.term, self.axes[Axis::Keys as usize][0]).unwrap_or(f64::NEG_INFINITY)
        });
        Band::new(self.size(Axis::Rows), self.size(Axis::Keys), |rows, cells| {
            cells.hull(&|keys, _| {
                let values = bounds.over(&self.block(rows, keys));
                self.totals.iter().any(|total| match (online, total.op) {
                    (Some(hidden_below), _) => values[total.term].high > hidden_below,
                    (None, BinaryOp::Add) => values[total.term] != Interval::ZERO,
                    (None, _) => values[total.term].high > f64::NEG_INFINITY,
                })
            })
        })
    }

    /// Where the masks are as they are in the midst of the `needed` keys, so that they need not be computed.
    pub fn clear_keys(&self, needed: &Band) -> ClearKeys {
        let (bounds, nodes) = (Bounds::new(self), self.index_conditions());
        let (rows, keys) = (Cells::new(self.size(Axis::Rows)), Cells::new(self.size(Axis::Keys)));
        let in_middle = |strip: i64| {
            let strip = rows.span(strip..strip + 1);
            let run = Some(needed.of_any(strip.clone())).filter(|run| !run.is_empty())?;
            let cell = run.start.midpoint(run.end - 1) / keys.size;
            let values = bounds.over(&self.block(&strip, &keys.span(cell..cell + 1)));
            let known = nodes.iter().filter_map(|&node| Some((node, values[node].truth()?)));
            Some((run.end - run.start, Vec::from_iter(known)))
        };
        let best = (0..rows.count()).filter_map(in_middle).max_by_key(|(length, known)| (known.len(), *length));
        let conditions = best.map_or(Vec::new(), |(_, known)| known);
        let may_be_clear = |rows: &Range<i64>, keys: &Range<i64>, surely: bool| {
            let values = bounds.over(&self.block(rows, keys));
            conditions.iter().all(|&(node, wanted)| values[node].truth().map_or(!surely, |value| value == wanted))
        };
        let band = Band::new(rows.total, keys.total, |rows, cells| {
            let run = cells.hull(&|keys, is_single| may_be_clear(rows, keys, is_single));
            if !run.is_empty() && may_be_clear(rows, &run, true) { run } else { 0..0 }
        });
        ClearKeys { conditions, band }
    }

    /// The `pred` nodes that are made of integer indices and constants alone, but for those that only make others.
    fn index_conditions(&self) -> Vec<NodeId> {
        let ty = |node: NodeId| self.computation.array(self.nodes[node].id).ty;
        let (mut is_of_indices, mut conditions) = (Vec::<bool>::new(), Vec::new());
        for (number, node) in self.nodes.iter().enumerate() {
            let (operands, is_known) = match &node.source {
                Source::Elementwise(operands) => (&operands[..], operands.iter().all(|&it| is_of_indices[it])),
                _ => (&[][..], matches!(self.op(number), Op::Iota { .. } | Op::Constant(_))),
            };
            is_of_indices.push(is_known && !ty(number).is_float());
            if !is_of_indices[number] {
                conditions.extend(operands.iter().filter(|&&it| is_of_indices[it] && ty(it) == ElementType::Pred));
            }
        }
        conditions
    }

    /// A block that holds these rows and keys of every batch.
    fn block(&self, rows: &Range<i64>, keys: &Range<i64>) -> Block {
        let at = [any_in(0, &(0..self.size(Axis::Batch))), any_in(1, rows), any_in(2, keys)];
        self.coordinates_at(at.each_ref()).iter().map(|it| it.low()..it.high() + 1).collect()
    }
}

fn any_in(id: u32, range: &Range<i64>) -> Expr {
    Var { id, low: range.start, high: range.end - 1, lanes: 1 }.into()
}

/// Bounds the nodes of a sweep.
struct Bounds<'b> {
    sweep: &'b Sweep<'b>,
    /// For each node without operands, the values that it has anywhere.
    anywhere: Vec<Interval>,
    /// The coordinates that any bound depends on.
    telling: Vec<usize>,
    /// For each of the sweep's powers, the score at or below which it is zero.
    hidden_below: Vec<Option<f64>>,
}

impl<'b> Bounds<'b> {
    fn new(sweep: &'b Sweep<'b>) -> Self {
        let dimensions = sweep.module.ranges.as_ref().map_or(&[][..], |ranges| &ranges.dimensions);
        let anywhere = sweep.nodes.iter().map(|node| {
            let ty = sweep.computation.array(node.id).ty;
            let values = match (&node.source, &sweep.computation[node.id].op, ty.float_format()) {
                (Source::Product(_), _, Some(format)) => {
                    let high = GREATEST_PRODUCT.min(format.decode(format.max_finite()) / 16.0);
                    Interval { low: -high, high }
                }
                (_, Op::Size(size), _) => {
                    Interval { low: size.least(dimensions) as f64, high: size.most(dimensions) as f64 }
                }
                (_, Op::Constant(array), _) => hull_of_run(array, 0..array.shape().element_count() as usize),
                _ => Interval::any(ty),
            };
            values.in_type(ty)
        });
        let telling = sweep.nodes.iter().flat_map(|node| match sweep.computation[node.id].op {
            Op::Iota { dim } => &node.index[dim..=dim],
            Op::Constant(_) => &node.index[..],
            _ => &[],
        });
        let (indices, sizes) = (Vec::from_iter(telling.cloned()), &sweep.coordinates);
        let telling = (0..sizes.len()).filter(|&number| mentions(&indices, &coordinate(number, sizes[number])));
        Self { sweep, anywhere: anywhere.collect(), telling: telling.collect(), hidden_below: Vec::new() }
    }

    /// The values of each node in a block.
    fn over(&self, block: &Block) -> Vec<Interval> {
        let (sweep, mut values) = (self.sweep, Vec::<Interval>::with_capacity(self.sweep.nodes.len()));
        let range = |at: &Expr| {
            let narrowed = at.substitute(&|var| any_in(var.id, &block[var.id as usize]));
            narrowed.low()..narrowed.high() + 1
        };
        for (number, node) in sweep.nodes.iter().enumerate() {
            let (inst, ty) = (&sweep.computation[node.id], sweep.computation.array(node.id).ty);
            let power = sweep.powers.iter().zip(&self.hidden_below).find(|(power, _)| power.node == number);
            values.push(match (&node.source, &inst.op, power) {
                (.., Some((power, &Some(floor)))) if values[power.scores].high <= floor => Interval::ZERO,
                (Source::Elementwise(operands), op, _) => {
                    let operands = Vec::from_iter(operands.iter().map(|&operand| values[operand]));
                    Interval::of(op, sweep.computation.array(inst.operands[0]).ty, ty, &operands)
                }
                (_, Op::Iota { dim }, _) => {
                    let Range { start, end } = range(&node.index[*dim]);
                    Interval { low: start as f64, high: (end - 1) as f64 }.in_type(ty)
                }
                (_, Op::Constant(array), _) if array.element_count() > 1 => {
                    hull_of(array, &Vec::from_iter(node.index.iter().map(range)), self.anywhere[number]).in_type(ty)
                }
                _ => self.anywhere[number],
            });
        }
        values
    }

    /// The score at or below which a softmax along a coordinate gives no weight, if there is one.
    fn hidden_below(&self, scores: NodeId, along: usize) -> Option<f64> {
        // A mask that leaves a band hides a corner.
        let corner = |[key_is_last, others_are_last]: [bool; 2]| {
            let is_last = |number| if number == along { key_is_last } else { others_are_last };
            let sizes = self.sweep.coordinates.iter().enumerate();
            let block = sizes.map(|(number, &size)| if is_last(number) { size - 1..size } else { 0..1 });
            self.over(&block.collect())[scores].high
        };
        let floor =
            [[true, false], [false, true], [true, true], [false, false]].map(corner).into_iter().reduce(f64::min)?;
        let midway = floor.max(f32::MIN.into()) / 2.0;
        let all = self.sweep.coordinates.iter().map(|&size| 0..size).collect();
        let budget = Cell::new(PROOF_BLOCKS_PER_KEY * self.sweep.coordinates[along].max(FEWEST_BUDGETED_KEYS));
        (midway < -UNDERFLOW && self.each_row_reaches(scores, along, midway + UNDERFLOW, all, &budget))
            .then_some(midway)
    }

    /// Whether each row of a block is sure to have a score above `least`. It gives up once it has bounded as many
    /// blocks as the `budget` allows.
    fn each_row_reaches(&self, scores: NodeId, along: usize, least: f64, block: Block, budget: &Cell<i64>) -> bool {
        let at_keys = |block: &Block, keys: &Range<i64>| {
            budget.set(budget.get() - 1);
            let mut block = block.clone();
            block[along] = keys.clone();
            self.over(&block)[scores]
        };
        // The last key that the first row sees is likely to be seen by the rows after it.
        let first_row = block.iter().map(|range| range.start..range.start + 1).collect();
        let key = Cells { total: block[along].end, size: 1 }.find(true, &|keys, is_single| {
            let Interval { low, high } = at_keys(&first_row, keys);
            budget.get() > 0 && (if is_single { low } else { high }) > least
        });
        let Some(key) = key else { return false };
        if at_keys(&block, &key).low > least {
            return true;
        }
        let others = self.telling.iter().copied().filter(|&number| number != along);
        let widest = others.max_by_key(|&number| block[number].end - block[number].start).expect("several rows");
        let Range { start, end } = block[widest];
        [start..start.midpoint(end), start.midpoint(end)..end].into_iter().all(|half| {
            let mut block = block.clone();
            block[widest] = half;
            self.each_row_reaches(scores, along, least, block, budget)
        })
    }
}

/// The values of an array within a range of each dimension. It stops once it has found `all` that the array has.
fn hull_of(array: &Array, ranges: &[Range<i64>], all: Interval) -> Interval {
    let (dims, strides) = (&array.shape().dims, row_major_strides(&array.shape().dims));
    let ranges = Vec::from_iter(ranges.iter().zip(dims).map(|(range, &size)| range.start.max(0)..range.end.min(size)));
    let mut index = Vec::from_iter(ranges.iter().map(|range| range.start));
    let innermost = ranges.last().expect("an array of several elements");
    let mut hull = Interval { low: f64::INFINITY, high: f64::NEG_INFINITY };
    loop {
        let start = index.iter().zip(&strides).map(|(at, stride)| at * stride).sum::<i64>() as usize;
        hull = hull.hull(hull_of_run(array, start..start + (innermost.end - innermost.start) as usize));
        let next = (0..index.len() - 1).rfind(|&dim| index[dim] + 1 < ranges[dim].end);
        let Some(dim) = next.filter(|_| hull != all) else { return hull };
        index[dim] += 1;
        (dim + 1..index.len()).for_each(|inner| index[inner] = ranges[inner].start);
    }
}

/// The values at some consecutive positions. A mask has long runs of one value, which are quick to compare as bytes.
fn hull_of_run(array: &Array, Range { start, end }: Range<usize>) -> Interval {
    let width = array.shape().ty.bytes();
    let bytes = &array.bytes()[start * width..end * width];
    if bytes[width..] == bytes[..bytes.len() - width] {
        return Interval::point(array.get(start).to_f64());
    }
    hull_of_run(array, start..start.midpoint(end)).hull(hull_of_run(array, start.midpoint(end)..end))
}
