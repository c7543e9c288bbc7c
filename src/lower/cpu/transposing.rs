//! The schedule for a nest that reads some operand across the rows that it writes.
//!
//! It goes through squares of a register's width, in blocks that fit the cache. A square is unrolled, so that
//! its rows can share contiguous loads that are turned in registers.

use super::{cycles, register_lanes, share, task_count};
use crate::hlo::Op;
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Value};
use crate::lower::Lowered;
use crate::lower::element::access::Accesses;
use crate::lower::element::{Elements, OperandRead, OperandSource};
use crate::lower::skeleton::Loops;
use std::ops::Range;
use std::rc::Rc;

/// Rows and columns. A block reads whole cache lines, and writes runs that are long enough to stream.
const BLOCK: [i64; 2] = [32, 256];
/// A longer body hides its scattered loads, and is not worth compiling for each row of a square.
const MOST_VALUES_TO_UNROLL: usize = 64;
/// The estimate of cycles knows nothing of caches, so blocks are worth this much more of them.
const WORTH_OF_BLOCKS: f64 = 1.3;

/// `None` unless some operand is transposed, and this looks better than `plain_cycles`.
pub fn transposing(loops: &Loops, plain_cycles: f64) -> Option<Lowered> {
    let squares = Squares::of(loops)?;
    let lowered = squares.build(task_count(&loops.fusion.machine, plain_cycles));
    (cycles(&lowered, &loops.fusion.machine) < WORTH_OF_BLOCKS * plain_cycles).then_some(lowered)
}

struct Squares<'a> {
    loops: &'a Loops<'a>,
    /// The merged dimensions that the operand is contiguous along, and those that the outputs are.
    sides: [Range<usize>; 2],
    width: i64,
    is_unrolled: bool,
}

impl<'a> Squares<'a> {
    fn of(loops: &'a Loops) -> Option<Self> {
        let (computation, dims) = (loops.fusion.computation, &loops.dims);
        if matches!(computation[computation.root].op, Op::Scatter(_)) {
            return None;
        }
        let (width, last) = (register_lanes(&loops.fusion.machine), dims.iter().rposition(|&size| size > 1)?);
        let length = |side: &Range<usize>| dims[side.clone()].iter().product::<i64>();
        let loads = strides_of_loads(loops);
        let sides = loads.iter().filter(|strides| strides[last].abs() > 1).find_map(|strides| {
            // Short dimensions are merged with those before them, where the operand allows.
            let side_ending_at = |end: usize| {
                let mut side = end..end + 1;
                while side.start > 0
                    && length(&side) % width != 0
                    && (dims[side.start - 1] == 1 || strides[side.start - 1] == strides[end] * length(&side))
                {
                    side.start -= 1;
                }
                side
            };
            let sides = [strides.iter().position(|&stride| stride == 1)?, last].map(side_ending_at);
            (sides[0].end <= sides[1].start && sides.iter().all(|side| length(side) >= width)).then_some(sides)
        })?;
        Some(Self { loops, sides, width, is_unrolled: body_size(loops) <= MOST_VALUES_TO_UNROLL })
    }

    fn build(&self, tasks: i64) -> Lowered {
        let (mut e, mut b) = Elements::start(self.loops.fusion);
        let (dims, width) = (&self.loops.dims, self.width);
        let lengths = self.sides.clone().map(|side| dims[side].iter().product::<i64>());
        // The last square of a side overlaps the one before, which is in the same block.
        let squares = lengths.map(|length| (length + width - 1) / width);
        let blocks = [0, 1].map(|side| (squares[side] * width / BLOCK[side]).max(1));
        let mut counts = dims.clone();
        for (side, blocks) in self.sides.iter().zip(blocks) {
            counts[side.clone()].fill(1);
            counts[side.start] = blocks;
        }
        let count: i64 = counts.iter().product();
        let (first, last) = share(&b.tasks(tasks.min(count)), tasks.min(count), count);
        b.for_range(&first, &last, |b, block| {
            let block = delinearize(&block, &counts);
            let for_squares = |b: &mut Builder, side: usize, body: &mut dyn FnMut(&mut Builder, Expr)| {
                let (first, last) = share(&block[self.sides[side].start], blocks[side], squares[side]);
                b.for_range(&first, &last, |b, square| {
                    let start = b.index_min(&(square * width), lengths[side] - width);
                    body(b, start);
                });
            };
            for_squares(b, 0, &mut |b, row| {
                for_squares(b, 1, &mut |b, column| self.square(&mut e, b, &block, &row, &column));
            });
        });
        let mut lowered = e.finish(b);
        if lengths.iter().any(|length| length % width != 0) {
            // An element that is computed twice must find its operands unchanged.
            lowered.may_share.clear();
        }
        lowered
    }

    fn square(&self, e: &mut Elements, b: &mut Builder, block: &[Expr], first_row: &Expr, first_column: &Expr) {
        let body = |e: &mut Elements, b: &mut Builder, row: Expr| {
            let mut index = block.to_vec();
            for (side, at) in self.sides.iter().zip([first_row + row, first_column + Expr::lane(self.width as u32)]) {
                index.splice(side.clone(), delinearize(&at, &self.loops.dims[side.clone()]));
            }
            self.loops.body(e, b, &index);
        };
        if !self.is_unrolled {
            return b.repeat(self.width, |b, row| body(e, b, row));
        }
        for row in 0..self.width {
            e.reading_from(Rc::new(SquareRow { first: first_row.clone(), row }), |e| body(e, b, row.into()));
        }
    }
}

/// Gives one row of a square its operands. Where the lanes of a load are far apart, it loads a contiguous vector for
/// each lane instead, and transposes those with shuffles. The square's other rows then find that work done.
struct SquareRow {
    /// The coordinate of the square's first row.
    first: Expr,
    row: i64,
}

impl OperandSource for SquareRow {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        let steps_with_rows =
            read.mask.is_none() && self.first.terms().iter().all(|term| read.offset.terms().contains(term));
        match steps_with_rows.then(|| b.load_from_square(read.buffer, read.offset, self.row)).flatten() {
            Some(transposed) => read.decode(b, transposed),
            None => read.load(b),
        }
    }
}

/// For each load in the body, its constant stride along each dimension, or 0 if it has none.
fn strides_of_loads(loops: &Loops) -> Vec<Vec<i64>> {
    let mut accesses = Accesses::new(loops.fusion);
    let index = accesses.any_index(&loops.dims);
    loops.follow(&mut accesses, &index);
    let stride = |offset: &Expr, at: &Expr| {
        let term = offset.terms().iter().find(|(atom, _)| at.terms().iter().any(|(own, _)| own == atom));
        term.map_or(0, |term| term.1)
    };
    accesses.loads.iter().map(|load| index.iter().map(|at| stride(&load.offset, at)).collect()).collect()
}

/// The number of values in the code for one element.
fn body_size(loops: &Loops) -> usize {
    let (mut e, mut b) = Elements::start(loops.fusion);
    let index = Vec::from_iter(loops.dims.iter().map(|&size| b.unknown_index(size)));
    loops.body(&mut e, &mut b, &index);
    b.finish().values.len()
}
