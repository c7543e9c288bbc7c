//! The skeleton for dots and convolutions: a blocked matrix multiplication with packed operands, in the style of BLIS.
//!
//! It is chosen for every fusion of kind `Contraction`. Each task computes a rectangle of one batch's M×N result:
//!
//! ```text
//! for each block of K                  pack the columns' operand into panels; they stay in L2
//!   for each block of rows             pack the rows' operand, unless it can be read in place
//!     for each strip of rows           it stays in L1
//!       for each panel of columns      the microkernel: a register tile of sums, added to the strip's sums
//!       after many blocks of K         the strip's sums move up a level of the blocked summation
//!       after the last block of K      the fused epilogue, over the strip's sums
//! ```
//!
//! If K is short and the epilogue small, the epilogue runs on each register tile instead.
//!
//! A *strip* is as many rows as the register tile has, and a *panel* is as many columns. Where the result is too small
//! to keep many threads busy, K is split among tasks too. They then store their sums, and the epilogue runs later.
//!
//! | Files | Job |
//! |---|---|
//! | `choice`, `sizes`, `task_size`, `operands` | Decide on a [`Tiling`], by estimate or as a tuner says |
//! | this one, `microkernel`, `packing`, `prefetch` | Build the kernel for a tiling |
//! | `squares` | The microkernel's loop for matrix instructions |
//! | `split_k` | Adds the parts of a split K |
//! | `parts` | Splits a product whose columns are a concatenation |
//! | `sliding`, `winograd` | Skeletons of their own, for convolutions of few channels and for 3×3 ones |
//! | `panels` | Answers the pass `prepack` |

mod choice;
mod microkernel;
mod operands;
mod packing;
mod panels;
mod parts;
mod prefetch;
mod sizes;
mod sliding;
mod span;
mod split_k;
mod squares;
mod task_size;
mod tiling;
mod winograd;

pub use choice::{Choice, choices, contraction};
pub use panels::{fusion_cycles, panel_width, tile_widths};
pub use winograd::suits_winograd;

use crate::index::{Expr, vector_at};
use crate::kernel::{BufferId, Builder, Prim, Value};
use crate::lower::Lowered;
use crate::lower::cpu::tasks::Part;
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::partial_sums::PartialSums;
use crate::lower::product::{KSplit, Product, Side, add_sums};
use crate::lower::summation::Blocks;
use span::Span;
use tiling::{Source, Tiling};

/// A block of K: all of the inner dimension for some outer steps, or a part of it for one.
type KBlock = KSplit<Span>;

/// The rows of one register tile.
struct Strip {
    rows: Span,
    /// Where each of its rows is along M, if they are read in place and are not neighbours.
    positions: Vec<Expr>,
    /// Its number among the task's strips.
    number: Expr,
    /// The number of its first row within the packed block.
    row_in_block: Expr,
    /// The number of its first row within [`Gemm::sums`].
    row_in_sums: Expr,
}

/// The part of the result that a task computes.
struct Task {
    batch: Expr,
    /// Its part of K, and the numbers of the blocks in that.
    k_part: Expr,
    k_blocks: Span,
    /// Counts only the rows in `numbered_rows`.
    rows: Span,
    columns: Span,
    /// With sizes in ranges, the needed rows may have padding between them, as when M is a batch of sequences. Leaving
    /// that out of their numbers keeps every strip full.
    numbered_rows: Extent,
}

impl Task {
    /// Declares the kernel's tasks, and returns the current one.
    fn declare(e: &Elements, b: &mut Builder, product: &Product, tiling: &Tiling) -> Self {
        let (m, n) = (product.size(Side::M), product.size(Side::N));
        // A thread gets consecutive tasks. The shorter side varies fastest, so that it rereads the smaller operand.
        let (row_axis, column_axis) = if m >= n { (2, 3) } else { (3, 2) };
        let mut grids = task_size::grids(tiling, product);
        grids.iter_mut().for_each(|grid| grid.parts.swap(2, row_axis));
        let parts = Part::declare(b, &grids);
        let (batch, k_part) = (&parts[0].number, parts[1].number.clone());
        let batches = product.needed_batches();
        let needed_batches = batches.count(e, b);
        let is_needed = b.is_less(batch, &needed_batches);
        b.stop_unless(is_needed);
        // Rows that are read as vectors must stay neighbours.
        let (needed_rows, is_vectorised) = (product.needed(Side::M), tiling.rows.source == Source::AlongFree);
        let row_end = if is_vectorised { needed_rows.end(e, b) } else { needed_rows.count(e, b) };
        let column_end = product.needed(Side::N).end(e, b);
        Self {
            batch: batches.position(e, b, batch),
            k_blocks: Span::new(b, &k_part * tiling.task_k_blocks, tiling.task_k_blocks, tiling.k_block_count(product)),
            k_part,
            rows: Span::of_task(b, &parts[row_axis], [tiling.task_rows, tiling.block_rows], m, &row_end),
            columns: Span::of_task(b, &parts[column_axis], [tiling.task_columns, tiling.tile_columns], n, &column_end),
            numbered_rows: if is_vectorised { Extent::new(m, Vec::new()) } else { needed_rows },
        }
    }
}

/// A contraction's kernel, as it is being built. Its buffers are in the task's workspace.
struct Gemm<'a, 'f> {
    product: &'a Product<'f>,
    tiling: &'a Tiling,
    e: Elements<'f>,
    task: &'a Task,
    packed_rows: BufferId,
    packed_columns: BufferId,
    /// The sums so far, row by row: of the whole task, or of one strip if it has a single block of K.
    sums: BufferId,
    /// How the blocks of K are added up.
    summation: Blocks,
    /// A buffer like `sums` for each level of `summation`.
    levels: Vec<BufferId>,
    /// Where finished sums go if K is split.
    partial_sums: Option<PartialSums>,
    /// If the rows have a [bias](Product::row_bias), each column's initial sum in this block of K, which cancels it.
    corrections: Option<BufferId>,
    /// Holds [`Strip::positions`], if strips have those.
    row_positions: Option<BufferId>,
    needed_k: KSplit<Extent>,
    /// The needed rows and columns, where their numbers have gaps. That takes reading them as vectors.
    gapped_rows: Option<Extent>,
    gapped_columns: Option<Extent>,
    /// Whether the epilogue runs on each register tile, and `sums` is not used.
    finishes_tiles: bool,
}

impl<'a, 'f> Gemm<'a, 'f> {
    fn build(product: &Product<'f>, tiling: &Tiling) -> Lowered {
        log::debug!("{tiling:?}");
        let (e, mut b) = Elements::start(product.fusion);
        let task = Task::declare(&e, &mut b, product, tiling);
        for span in [&task.rows, &task.columns].into_iter().filter(|span| span.ends_early) {
            let has_work = b.is_less(&0.into(), &span.count);
            b.stop_unless(has_work);
        }
        let mut gemm = Gemm::new(e, &mut b, product, tiling, &task);
        b.repeat(&task.k_blocks.count, |b, step| gemm.multiply_k_block(b, &step));
        let lowered = gemm.e.finish(b);
        if tiling.k_parts(product) > 1 { split_k::with_parts_added(lowered, product, tiling) } else { lowered }
    }

    fn new(e: Elements<'f>, b: &mut Builder, product: &'a Product<'f>, tiling: &'a Tiling, task: &'a Task) -> Self {
        let (prim, k_blocks, k_parts) = (product.prim(), tiling.task_k_blocks, tiling.k_parts(product));
        let packed_len = |source, size: i64| if source == Source::InPlace { 0 } else { size * tiling.block_k() };
        let finishes_tiles = finishes_tiles(product, tiling);
        let rows_of_sums = if k_blocks == 1 { tiling.tile_rows } else { tiling.task_rows };
        let sums_len = if finishes_tiles { 0 } else { rows_of_sums * tiling.task_columns };
        let summation = product.blocks(k_blocks, 1);
        Self {
            product,
            tiling,
            e,
            task,
            packed_rows: b.local(prim, packed_len(tiling.rows.source, tiling.block_rows)),
            packed_columns: b.local(prim, packed_len(tiling.columns.source, tiling.task_columns)),
            sums: b.local(prim, sums_len),
            summation,
            levels: (0..summation.levels()).map(|_| b.local(prim, sums_len)).collect(),
            partial_sums: (k_parts > 1).then(|| PartialSums::declare(b, product, k_parts, true)),
            corrections: product.row_bias().map(|_| b.local(prim, tiling.task_columns)),
            row_positions: (tiling.rows.source == Source::InPlace && task.numbered_rows.has_gaps())
                .then(|| b.local(Prim::I64, tiling.tile_rows)),
            needed_k: product.needed_k(),
            gapped_rows: Some(product.needed(Side::M)).filter(|rows| rows.has_gaps() && !task.numbered_rows.has_gaps()),
            finishes_tiles,
            gapped_columns: Some(product.needed(Side::N)).filter(Extent::has_gaps),
        }
    }

    /// The body of the outermost loop: adds the products of one of the task's blocks of K to all of its sums.
    fn multiply_k_block(&mut self, b: &mut Builder, step: &Expr) {
        let (product, tiling, task) = (self.product, self.tiling, self.task);
        let (needed, number) = (&self.needed_k, &b.assume_within(&(&task.k_blocks.start + step), task.k_blocks.total));
        let start = tiling.k_block_start(product, number);
        // Like the rows, the outer steps are numbered without the padding between them.
        let ends = KSplit { outer: needed.outer.count(&self.e, b), inner: needed.inner.end(&self.e, b) };
        let block = KBlock {
            outer: Span::up_to(b, start.outer, tiling.block_k_shape.outer, needed.outer.total, &ends.outer),
            inner: Span::up_to(b, start.inner, tiling.block_k_shape.inner, needed.inner.total, &ends.inner),
        };
        let starts_sums = self.summation.starts_block(b, step);
        let is_last = b.is_within(&(step + 1 - &task.k_blocks.count), 1);
        self.pack_columns(b, &block);
        self.compute_corrections(b, &block);
        self.make_squares(b, Side::N, &task.columns, &block);
        let next = tiling.prefetches_next_block.then(|| self.block_after(b, number, is_last));
        b.repeat(task.rows.chunks(tiling.block_rows), |b, row_block| {
            let block_start = row_block * tiling.block_rows;
            let block_rows = task.rows.part(b, &block_start, tiling.block_rows);
            self.unless_padding(b, Side::M, &block_rows.start, tiling.block_rows, |gemm, b| {
                gemm.pack_rows(b, &block_rows, &block);
                gemm.make_squares(b, Side::M, &block_rows, &block);
                b.repeat(block_rows.chunks(tiling.tile_rows), |b, strip| {
                    let row_in_block = strip * tiling.tile_rows;
                    let row_in_task = &block_start + &row_in_block;
                    let rows = block_rows.part(b, &row_in_block, tiling.tile_rows);
                    let strip = Strip {
                        positions: gemm.locate_rows(b, &rows),
                        rows,
                        number: row_in_task.floor_div(tiling.tile_rows),
                        row_in_block,
                        row_in_sums: if tiling.task_k_blocks == 1 { 0.into() } else { row_in_task },
                    };
                    gemm.multiply_strip(b, &strip, &block, starts_sums, next.as_ref());
                    gemm.carry_strip(b, &strip, step);
                    if !gemm.finishes_tiles {
                        b.when(is_last, |b| gemm.finish_strip(b, &strip));
                    }
                });
            });
        });
    }

    /// Skips `body` if so many rows or columns from `start` lie in the padding between needed ones.
    fn unless_padding(
        &mut self,
        b: &mut Builder,
        side: Side,
        start: &Expr,
        length: i64,
        body: impl FnOnce(&mut Self, &mut Builder),
    ) {
        let gapped = if side == Side::M { &self.gapped_rows } else { &self.gapped_columns };
        let Some(needed) = gapped else { return body(self, b) };
        let is_needed = needed.may_need(&self.e, b, start, length);
        b.when(is_needed, |b| body(self, b));
    }

    /// See [`Strip::positions`]. They pass through memory, or LLVM would compute them again in the microkernel's loop.
    fn locate_rows(&self, b: &mut Builder, rows: &Span) -> Vec<Expr> {
        let Some(table) = self.row_positions else { return Vec::new() };
        b.repeat(self.tiling.tile_rows, |b, row| {
            let position = self.task.numbered_rows.position(&self.e, b, &(&rows.start + &row));
            let position = b.index_value(&position);
            b.store(table, &row, position);
        });
        let load = |row: i64| {
            let position = b.load(table, &row.into());
            b.as_index(position, 0, rows.total - 1)
        };
        (0..self.tiling.tile_rows).map(load).collect()
    }

    /// The offset in `sums`, or in one of `levels`, for a row of a strip and a column of the task.
    fn sum_offset(&self, strip: &Strip, row: &Expr, column: &Expr) -> Expr {
        (&strip.row_in_sums + row) * self.tiling.task_columns + column
    }

    /// If this block of K ends a block of the summation, passes the strip's sums up the levels.
    fn carry_strip(&self, b: &mut Builder, strip: &Strip, k_block: &Expr) {
        if self.levels.is_empty() {
            return;
        }
        let ends = self.summation.ends_block(b, k_block);
        let summed_block = k_block.floor_div(self.summation.length);
        b.when(ends, |b| {
            b.repeat(&strip.rows.count, |b, row| {
                self.task.columns.for_vectors(b, self.tiling.lanes, |b, column| {
                    let offset = self.sum_offset(strip, &row, &column);
                    let sum = b.load(self.sums, &offset);
                    let levels = Vec::from_iter(self.levels.iter().map(|&level| b.load(level, &offset)));
                    let levels = self.summation.carry(b, &summed_block, &[sum], &levels, &add_sums);
                    self.levels.iter().zip(levels).for_each(|(&level, sum)| b.store(level, &offset, sum));
                });
            });
        });
    }

    /// Runs the fused epilogue on a strip's finished sums, and stores the outputs. If K is split, stores the sums.
    fn finish_strip(&mut self, b: &mut Builder, strip: &Strip) {
        let (task, totals) = (self.task, self.levels.last().copied().unwrap_or(self.sums));
        b.repeat(&strip.rows.count, |b, row| {
            let m = task.numbered_rows.position(&self.e, b, &(&strip.rows.start + &row));
            task.columns.for_vectors(b, self.tiling.lanes, |b, column| {
                self.finish_vector(b, &m, &column, |gemm, b| b.load(totals, &gemm.sum_offset(strip, &row, &column)));
            });
        });
    }

    /// The same for some of the task's columns in row `m` of the result.
    fn finish_vector(
        &mut self,
        b: &mut Builder,
        m: &Expr,
        columns: &Expr,
        sum: impl FnOnce(&Self, &mut Builder) -> Value,
    ) {
        let (task, n) = (self.task, &self.task.columns.start + columns);
        self.unless_padding(b, Side::N, &n.split_lanes().1, n.lanes().into(), |gemm, b| {
            let sum = sum(gemm, b);
            match gemm.partial_sums {
                Some(all) => all.store(b, &[&task.k_part, &task.batch, m, &n].map(Expr::clone), sum),
                None => gemm.product.finish(&mut gemm.e, b, &task.batch, m, &n, sum),
            }
        });
    }
}

/// With a short K, the trip of the sums through memory is a large part of the time. To save it takes a copy of the
/// epilogue for each register of the tile, so that must be small.
fn finishes_tiles(product: &Product, tiling: &Tiling) -> bool {
    // At this K the gain measured 3 to 7%.
    const LONGEST_K: i64 = 64;
    const MOST_EPILOGUE_VALUES: usize = 24;
    let vectors = product.size(Side::N) / tiling.lanes;
    if tiling.k_block_count(product) > 1 || tiling.block_k() > LONGEST_K || vectors == 0 {
        return false;
    }
    let (mut e, mut b) = Elements::start(product.fusion);
    let sums = b.local(product.prim(), tiling.lanes);
    b.repeat(product.size(Side::M), |b, row| {
        b.repeat(vectors, |b, vector| {
            let sum = b.load(sums, &Expr::lane(tiling.lanes as u32));
            product.finish(&mut e, b, &0.into(), &row, &vector_at(&vector, tiling.lanes), sum);
        })
    });
    e.finish(b).launches[0].kernel.value_count() <= MOST_EPILOGUE_VALUES
}
