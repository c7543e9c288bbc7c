//! The skeleton for a loop nest over a concatenation of many narrow parts, side by side in each row.
//!
//! A vector along a row would straddle several parts, and compute each under a mask. Here each part has its own loop,
//! in which the ranges of the indices decide every test of the concatenation when compiling.
//!
//! ```text
//! for each block of rows                 divided among tasks; a block of the outputs fits the cache
//!   for each part                        unrolled
//!     for each row, or few rows          body(a vector of the part's columns, in those rows)
//! ```

use super::cycles;
use super::tasks::Share;
use super::vectors::{overlapping_start, register_lanes};
use crate::hlo::{Inst, Op};
use crate::index::{Expr, delinearize, vector_at};
use crate::kernel::{Builder, Kernel, vector_pieces};
use crate::lower::element::Elements;
use crate::lower::skeleton::Loops;
use crate::lower::{Lowered, ceil_div};

/// A multiple of any register's lanes. A guess at what reads a few cache lines of each part.
const BLOCK_ROWS: i64 = 32;
/// Masks serve well enough for fewer parts, and for parts of more registers than this on average. Guesses.
const FEWEST_PARTS: usize = 4;
const WIDEST_PART: i64 = 4;
/// The work after the concatenation is compiled once for each part, and may make the code this much larger. A guess.
const MOST_GROWTH: usize = 3;

/// `None` unless there is such a concatenation, and this looks better than the kernel of `plain` loops.
pub fn concatenating(loops: &Loops, plain: &Kernel) -> Option<Lowered> {
    let (computation, machine) = (loops.fusion.computation, &loops.fusion.machine);
    let is_update = matches!(computation[computation.root].op, Op::Scatter(_) | Op::DynamicUpdateSlice);
    if is_update || !loops.fusion.limits.outputs.is_empty() {
        return None;
    }
    let parts = computation.insts.iter().rev().find_map(|inst| Parts::of(loops, inst))?;
    let trials = [false, true].map(|joins_rows| (joins_rows, parts.build(joins_rows, 0.0)));
    let small =
        trials.iter().filter(|(_, it)| it.launches[0].kernel.value_count() <= MOST_GROWTH * plain.value_count());
    let costed = small.map(|(joins_rows, lowered)| (*joins_rows, cycles(lowered, machine)));
    let (joins_rows, least) = costed.min_by(|a, b| a.1.total_cmp(&b.1))?;
    (least < plain.cycles(machine)).then(|| parts.build(joins_rows, least))
}

struct Parts<'a> {
    loops: &'a Loops<'a>,
    /// The concatenation's sizes. The dimensions before `dim` number the rows, and the others the columns.
    dims: &'a [i64],
    dim: usize,
    /// The columns of each part.
    widths: Vec<i64>,
}

impl<'a> Parts<'a> {
    fn of(loops: &'a Loops, inst: &'a Inst) -> Option<Self> {
        let Op::Concatenate { dim } = inst.op else { return None };
        let (shape, computation) = (inst.shape.array(), loops.fusion.computation);
        let width = |&part| computation.array(part).dims[dim..].iter().product();
        let parts = Self { loops, dims: &shape.dims, dim, widths: inst.operands.iter().map(width).collect() };
        let (count, columns) = (parts.widths.len(), parts.widths.iter().sum::<i64>());
        let are_narrow =
            count >= FEWEST_PARTS && columns <= count as i64 * WIDEST_PART * register_lanes(&loops.fusion.machine);
        let spans_nest = shape.element_count() == loops.dims.iter().product::<i64>();
        (are_narrow && spans_nest && parts.rows() >= BLOCK_ROWS).then_some(parts)
    }

    fn rows(&self) -> i64 {
        self.dims[..self.dim].iter().product()
    }

    /// If it `joins_rows`, a vector takes a narrow part from several rows. That saves arithmetic, and costs shuffles.
    fn build(&self, joins_rows: bool, shared_cycles: f64) -> Lowered {
        let (mut e, mut b) = Elements::start(self.loops.fusion);
        let (rows, register) = (self.rows(), register_lanes(&b.machine));
        let blocks = Share::declare(&mut b, shared_cycles, &ceil_div(rows, BLOCK_ROWS).into());
        blocks.for_each(&mut b, |b, block| {
            let (first_row, mut first_column) = (overlapping_start(b, &block, BLOCK_ROWS, rows), 0);
            for &width in &self.widths {
                let mut body = |b: &mut Builder, row: &Expr, column: Expr| {
                    let (outer, inner) = self.dims.split_at(self.dim);
                    let index = [delinearize(&(&first_row + row), outer), delinearize(&(column + first_column), inner)];
                    e.store_outputs(b, &index.concat(), self.dims, None);
                };
                if joins_rows && 2 * width <= register {
                    let height = 1 << (register / width).ilog2();
                    let lane = Expr::lane((height * width) as u32);
                    b.repeat(BLOCK_ROWS / height, |b, step| {
                        body(b, &(step * height + lane.floor_div(width)), lane.modulo(width))
                    });
                } else {
                    b.repeat(BLOCK_ROWS, |b, row| {
                        b.repeat(width / register, |b, vector| body(b, &row, vector_at(&vector, register)));
                        for (start, lanes) in vector_pieces(width % register, register) {
                            body(b, &row, Expr::lane(lanes as u32) + (width / register * register + start));
                        }
                    });
                }
                first_column += width;
            }
        });
        let mut lowered = e.finish(b);
        if rows % BLOCK_ROWS != 0 {
            // The last block overlaps the one before. It stores the same bits again, if its operands are unchanged.
            lowered.may_share.clear();
        }
        lowered
    }
}
