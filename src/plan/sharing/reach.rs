//! Bounds the bytes that one block of a kernel touches, by running its index arithmetic on intervals.

use crate::artifact::gcd;
use crate::kernel::{
    Binary, Block, BufferId, Cast, Coordinate, Kernel, Node, Predicate, Prim, Statement, Storage, Type, Value,
};
use rustc_hash::FxHashMap;

/// The integers from `low` to `high`, plus any multiple of `period`. So a thread's element in a row that is chosen at
/// run time has the row's length as its period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub low: i64,
    pub high: i64,
    pub period: i64,
}

impl Span {
    const ANY: Self = Self { low: 0, high: 0, period: 1 };

    fn between(low: i64, high: i64) -> Self {
        Self { low, high, period: 0 }
    }

    fn bounds(self) -> Option<(i64, i64)> {
        (self.period == 0).then_some((self.low, self.high))
    }

    fn constant(self) -> Option<i64> {
        self.bounds().filter(|(low, high)| low == high).map(|(low, _)| low)
    }

    fn plus(self, other: Self) -> Option<Self> {
        let (low, high) = (self.low.checked_add(other.low)?, self.high.checked_add(other.high)?);
        Some(Self { low, high, period: gcd(self.period, other.period) })
    }

    fn times(self, factor: i64) -> Option<Self> {
        let (a, b) = (self.low.checked_mul(factor)?, self.high.checked_mul(factor)?);
        Some(Self { low: a.min(b), high: a.max(b), period: self.period.checked_mul(factor)?.checked_abs()? })
    }

    /// Whether no member has wrapped round in that type. Offsets are summed in 64 bits, which they never leave.
    fn fits(self, prim: Prim) -> bool {
        let is_in_range = |bound: i64| matches!(bound >> (prim.bits() - 1), -1 | 0);
        prim == Prim::I64 || self.period == 0 && is_in_range(self.low) && is_in_range(self.high)
    }
}

pub struct Reach<'a> {
    kernel: &'a Kernel,
    /// The start and the end of each loop's counter.
    counters: FxHashMap<Value, [Value; 2]>,
}

impl<'a> Reach<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let counters = kernel.body.all_statements().into_iter().filter_map(|statement| match statement {
            Statement::Loop(looped) => Some((looped.counter, [looped.start, looped.end])),
            _ => None,
        });
        Self { kernel, counters: counters.collect() }
    }

    /// For each load and store of an argument, its number and at least the bytes that the block touches.
    pub fn of_block(&self, task: i64) -> Vec<(usize, Span)> {
        let (mut touched, mut block, mut threads) = (Vec::new(), &self.kernel.body, i64::from(self.kernel.threads));
        let mut spans = self.spans(task, Span::between(0, threads - 1));
        // The last block has threads that do nothing, whose offsets would lie in the next row.
        while let [before @ .., Statement::If { condition, then, otherwise, .. }] = &block.statements[..]
            && otherwise.statements.is_empty()
        {
            self.note(before, &spans, &mut touched);
            if let Node::Compare(Predicate::ULt, index, limit) = self.kernel.values[condition.index()].0
                && let Some(limit) = spans[limit.index()].constant().filter(|&limit| limit >= 0)
                && spans[index.index()].high >= limit
            {
                let may_pass = |&first: &i64| {
                    let index = self.spans(task, Span::between(first, threads - 1))[index.index()];
                    index.bounds().is_none_or(|(low, _)| low < limit)
                };
                threads = Vec::from_iter(0..threads).partition_point(may_pass).max(1) as i64;
                spans = self.spans(task, Span::between(0, threads - 1));
            }
            block = then;
        }
        self.note(&block.statements, &spans, &mut touched);
        touched
    }

    fn note(&self, statements: &[Statement], spans: &[Span], touched: &mut Vec<(usize, Span)>) {
        for statement in statements {
            match *statement {
                Statement::Let(value) => {
                    if let Node::Load { buffer, offset, .. } = self.kernel.values[value.index()].0 {
                        touched.extend(self.bytes(buffer, spans[offset.index()], value));
                    }
                }
                Statement::Store { buffer, offset, value } => {
                    touched.extend(self.bytes(buffer, spans[offset.index()], value))
                }
                Statement::Loop(ref looped) => self.note(&looped.body.statements, spans, touched),
                Statement::If { ref then, ref otherwise, .. } => [then, otherwise]
                    .into_iter()
                    .for_each(|Block { statements, .. }| self.note(statements, spans, touched)),
                Statement::Barrier => {}
                _ => unreachable!("a small kernel has no {statement:?}"),
            }
        }
    }

    fn bytes(&self, buffer: BufferId, offset: Span, value: Value) -> Option<(usize, Span)> {
        let buffer = self.kernel.buffers[buffer.0 as usize];
        let Storage::Argument(number) = buffer.storage else { return None };
        let ty = self.kernel.values[value.index()].1;
        let within = Span::between(0, i64::from(ty.lanes * ty.prim.bytes()) - 1);
        Some((
            number,
            offset.times(buffer.prim.bytes().into()).and_then(|start| start.plus(within)).unwrap_or(Span::ANY),
        ))
    }

    /// Of every value, taken as signed, in those threads of a block.
    fn spans(&self, task: i64, threads: Span) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::with_capacity(self.kernel.values.len());
        for (number, &(ref node, Type { prim, lanes })) in self.kernel.values.iter().enumerate() {
            let of = |value: Value| spans[value.index()];
            let span = || match *node {
                Node::Constant(bits) => {
                    let signed = (bits << (64 - prim.bits())) as i64 >> (64 - prim.bits());
                    Some(Span::between(signed, signed))
                }
                Node::Coordinate(Coordinate::Task) => Some(Span::between(task, task)),
                Node::Coordinate(Coordinate::Thread) => Some(threads),
                Node::Bound => {
                    let [start, end] = *self.counters.get(&Value(number as u32))?;
                    let (low, high) = (of(start).bounds()?.0, of(end).bounds()?.1);
                    Some(Span::between(low, high.saturating_sub(1).max(low)))
                }
                Node::Cast(Cast::Signed, operand) => Some(of(operand)),
                Node::Cast(Cast::Unsigned, operand) => {
                    Some(of(operand)).filter(|span| span.period == 0 && span.low >= 0)
                }
                Node::Binary(op, lhs, rhs) => binary(op, of(lhs), of(rhs)),
                _ => None,
            };
            let span = (lanes == 1 && !prim.is_float()).then(span).flatten();
            spans.push(span.filter(|span| span.fits(prim)).unwrap_or(Span::ANY));
        }
        spans
    }
}

fn binary(op: Binary, lhs: Span, rhs: Span) -> Option<Span> {
    match op {
        Binary::Add => lhs.plus(rhs),
        Binary::Sub => lhs.plus(rhs.times(-1)?),
        Binary::Mul => lhs.times(rhs.constant()?),
        Binary::Min | Binary::Max => {
            let ((a, b), pick) = ((lhs.bounds()?, rhs.bounds()?), if op == Binary::Min { i64::min } else { i64::max });
            Some(Span::between(pick(a.0, b.0), pick(a.1, b.1)))
        }
        Binary::UDiv | Binary::URem => {
            let divisor = rhs.constant().filter(|&divisor| divisor > 0)?;
            let bounds = lhs.bounds().filter(|(low, _)| *low >= 0);
            Some(match (op, bounds) {
                (Binary::UDiv, _) => Span::between(bounds?.0 / divisor, bounds?.1 / divisor),
                (_, Some((low, high))) if low / divisor == high / divisor => {
                    Span::between(low % divisor, high % divisor)
                }
                _ => Span::between(0, divisor - 1),
            })
        }
        _ => None,
    }
}
