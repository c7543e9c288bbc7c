//! The skeleton for a loop nest that transposes: some operand is contiguous along other dimensions than the outputs.
//!
//! `loops` tries it when its own best schedule gathers. The *columns* are the dimensions along which the outputs are
//! contiguous, and the *rows* those along which that operand is. A tile is `lanes` × `lanes`, such as 8×8.
//!
//! ```text
//! for each block, at each index of the other dimensions     divided among tasks; a block fits the cache
//!   for each tile down the block
//!     for each tile across it
//!       load the operand's tile as contiguous vectors, and transpose it with shuffles
//!       for each row of the tile                            unrolled
//!         body(row, a vector of columns)
//! ```
//!
//! A long body is not unrolled. It keeps its strided loads, and gains only from the blocks.

use super::cycles;
use super::tasks::{Share, even_part};
use super::vectors::{overlapping_start, register_lanes};
use crate::hlo::Op;
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Value};
use crate::lower::element::{Elements, OperandRead, OperandSource};
use crate::lower::extent::Extent;
use crate::lower::skeleton::Loops;
use crate::lower::{Lowered, ceil_div};
use std::ops::Range;
use std::rc::Rc;

/// The height of a block. A guess: each of its columns then reads two cache lines' worth of an f32 operand.
const BLOCK_ROWS: i64 = 32;
/// The width of a block. A guess at what makes the stores long enough to stream.
const BLOCK_COLUMNS: i64 = 256;
/// A body with more values hides the cost of its strided loads, and is not worth compiling for each row. A guess.
const MOST_VALUES_TO_UNROLL: usize = 64;
/// The estimate of cycles ignores caches, so this skeleton wins even at so many times the plain loops' cycles. A guess.
const CACHE_ALLOWANCE: f64 = 1.3;

/// `None` unless some operand is transposed, and this looks better than plain loops that take `plain_cycles`.
pub fn transposing(loops: &Loops, plain_cycles: f64) -> Option<Lowered> {
    let machine = &loops.fusion.machine;
    let lowered = Transpose::of(loops)?.build(plain_cycles);
    (cycles(&lowered, machine) < CACHE_ALLOWANCE * plain_cycles).then_some(lowered)
}

/// The rows or the columns: neighbouring dimensions of the nest, merged into one.
struct Axis {
    dims: Range<usize>,
    length: i64,
    /// The size of a tile.
    lanes: i64,
    /// The usual size of a block.
    block_length: i64,
}

impl Axis {
    /// The axis whose innermost dimension is `last`. Until it is a whole number of tiles, it takes in the dimension
    /// before it, if an operand with these `strides` steps evenly through both.
    fn ending_at(loops: &Loops, strides: &[i64], last: usize, block_length: i64) -> Self {
        let (sizes, lanes) = (&loops.dims, register_lanes(&loops.fusion.machine));
        let (mut first, mut length) = (last, sizes[last]);
        while first > 0
            && length % lanes != 0
            && (sizes[first - 1] == 1 || strides[first - 1] == strides[last] * length)
        {
            first -= 1;
            length *= sizes[first];
        }
        Self { dims: first..last + 1, length, lanes, block_length }
    }

    fn tiles(&self) -> i64 {
        ceil_div(self.length, self.lanes)
    }

    fn blocks(&self) -> i64 {
        (self.tiles() * self.lanes / self.block_length).max(1)
    }

    /// Calls `body` with the start of each tile of a block along this axis. The last tile of all may overlap the one
    /// before, which is in the same block and so in the same task.
    fn for_tiles(&self, b: &mut Builder, block: &[Expr], body: impl FnOnce(&mut Builder, Expr)) {
        let tiles = even_part(&block[self.dims.start], self.blocks(), self.tiles());
        b.for_range(&tiles.start, &tiles.end, |b, tile| {
            let start = overlapping_start(b, &tile, self.lanes, self.length);
            body(b, start);
        });
    }

    /// Sets its coordinates in an index of the nest.
    fn set(&self, loops: &Loops, index: &mut [Expr], position: &Expr) {
        index[self.dims.clone()].clone_from_slice(&delinearize(position, &loops.dims[self.dims.clone()]));
    }
}

struct Transpose<'a> {
    loops: &'a Loops<'a>,
    rows: Axis,
    columns: Axis,
    /// Whether a tile's rows are unrolled, which lets them share one transpose.
    is_unrolled: bool,
}

impl<'a> Transpose<'a> {
    /// Finds the first load that is strided along the columns and contiguous along earlier dimensions.
    fn of(loops: &'a Loops) -> Option<Self> {
        let computation = loops.fusion.computation;
        if matches!(computation[computation.root].op, Op::Scatter(_)) {
            return None;
        }
        let last = loops.dims.iter().rposition(|&size| size > 1)?;
        strides_of_loads(loops).iter().filter(|strides| strides[last].abs() > 1).find_map(|strides| {
            let contiguous_dim = strides.iter().position(|&stride| stride == 1)?;
            let rows = Axis::ending_at(loops, strides, contiguous_dim, BLOCK_ROWS);
            let columns = Axis::ending_at(loops, strides, last, BLOCK_COLUMNS);
            let holds_a_tile = rows.length >= rows.lanes && columns.length >= columns.lanes;
            (rows.dims.end <= columns.dims.start && holds_a_tile).then(|| {
                let is_unrolled = body_size(loops) <= MOST_VALUES_TO_UNROLL;
                Self { loops, rows, columns, is_unrolled }
            })
        })
    }

    fn build(&self, cycles: f64) -> Lowered {
        let (mut e, mut b) = Elements::start(self.loops.fusion);
        let axes = [&self.rows, &self.columns];
        // The grid of blocks has the nest's dimensions, but the first of each axis counts its blocks.
        let mut grid = self.loops.dims.clone();
        for axis in axes {
            grid[axis.dims.clone()].fill(1);
            grid[axis.dims.start] = axis.blocks();
        }
        let blocks: i64 = grid.iter().product();
        Share::declare(&mut b, cycles, &blocks.into()).for_each(&mut b, |b, block| {
            let block = delinearize(&block, &grid);
            self.rows.for_tiles(b, &block, |b, row| {
                self.columns.for_tiles(b, &block, |b, column| {
                    let is_needed = self.may_need(&e, b, &block, [&row, &column]);
                    b.when_speculative(is_needed, |b| self.tile(&mut e, b, &block, &row, &column));
                });
            });
        });
        let mut lowered = e.finish(b);
        if axes.iter().any(|axis| axis.length % axis.lanes != 0) {
            // Overlapping tiles compute some elements twice, and must find their operands unchanged.
            lowered.may_share.clear();
        }
        lowered
    }

    /// False only if the tile that starts at this row and column is all padding.
    fn may_need(&self, e: &Elements, b: &mut Builder, block: &[Expr], starts: [&Expr; 2]) -> Value {
        let (axes, extents) = ([&self.rows, &self.columns], &self.loops.extents);
        let others = (0..extents.len()).filter(|dim| axes.iter().all(|axis| !axis.dims.contains(dim)));
        let along_axes = axes.iter().zip(starts).map(|(axis, start)| (axis.dims.clone(), start, axis.lanes));
        let spans = others.map(|dim| (dim..dim + 1, &block[dim], 1)).chain(along_axes);
        spans.fold(b.boolean(true), |all, (dims, start, length)| {
            let needs = Extent::merged(&extents[dims]).may_need(e, b, start, length);
            b.and(needs, all)
        })
    }

    /// Computes and stores one tile.
    fn tile(&self, e: &mut Elements, b: &mut Builder, block: &[Expr], first_row: &Expr, first_column: &Expr) {
        let body = |e: &mut Elements, b: &mut Builder, row: Expr| {
            let mut index = block.to_vec();
            self.rows.set(self.loops, &mut index, &(first_row + row));
            self.columns.set(self.loops, &mut index, &(first_column + Expr::lane(self.columns.lanes as u32)));
            self.loops.body(e, b, &index);
        };
        if !self.is_unrolled {
            return b.repeat(self.rows.lanes, |b, row| body(e, b, row));
        }
        for row in 0..self.rows.lanes {
            e.reading_from(Rc::new(TileRow { first_row: first_row.clone(), row }), |e| body(e, b, row.into()));
        }
    }
}

/// Gives one row of a tile its operands. Where the lanes of a load are far apart, it loads a contiguous vector for each
/// lane instead, and transposes those with shuffles. The builder shares equal values, so the other rows reuse them.
struct TileRow {
    /// The coordinate of the tile's first row.
    first_row: Expr,
    /// The number of this row within the tile.
    row: i64,
}

impl OperandSource for TileRow {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        let is_contiguous_along_rows = self.first_row.terms().iter().all(|term| read.offset.terms().contains(term));
        if read.mask.is_none()
            && is_contiguous_along_rows
            && let Some(transposed) = b.load_from_tile(read.buffer, read.offset, self.row)
        {
            return read.decode(b, transposed);
        }
        read.load(b)
    }
}

/// For each load in the body, its constant stride along each dimension, or 0 if it has none.
fn strides_of_loads(loops: &Loops) -> Vec<Vec<i64>> {
    let (index, accesses) = loops.accesses();
    let stride = |offset: &Expr, coordinate: &Expr| {
        let term = offset.terms().iter().find(|(atom, _)| coordinate.terms().iter().any(|(own, _)| own == atom));
        term.map_or(0, |&(_, coefficient)| coefficient)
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
