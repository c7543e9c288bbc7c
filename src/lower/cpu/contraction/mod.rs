//! Schedules a contraction: tasks of rows and columns, blocks of the depth, and tiles of registers.
//!
//! ```text
//! for each block of the depth          pack the columns' operand; it stays in L2
//!   for each block of rows             pack the rows' operand, unless it can be read where it is
//!     for each strip of rows           it stays in L1
//!       for each panel of columns      a tile of sums in registers, added to the strip's sums
//!       after many blocks              the strip's sums move up a level of the blocked summation
//!       after the last block           the fused epilogue, over the strip's sums
//! ```

mod choice;
mod operands;
mod packing;
mod panels;
mod parts;
mod tiling;

pub use choice::{Choice, choices, contraction};
pub use panels::{contraction_cycles, panel_width};

use super::cycles;
use crate::index::{Expr, delinearize};
use crate::kernel::{BufferId, Builder, Value, vector_pieces};
use crate::lower::element::Elements;
use crate::lower::product::{KSplit, Product, Side, add_sums};
use crate::lower::summation::Blocks;
use crate::lower::{Lowered, ceil_div};
use operands::Source;
use packing::NextBlock;
use tiling::Tiling;

/// One of the pieces of `0..total` when it is cut at every `step`.
#[derive(Clone)]
struct Span {
    start: Expr,
    count: Expr,
    step: i64,
    total: i64,
}

impl Span {
    fn new(b: &mut Builder, start: Expr, step: i64, total: i64) -> Self {
        let count = if total % step == 0 { step.into() } else { b.index_min(&(Expr::from(total) - &start), step) };
        Self { start, count, step, total }
    }

    /// How many pieces of `step` cover it.
    fn pieces(&self, step: i64) -> Expr {
        (&self.count + (step - 1)).floor_div(step)
    }

    /// Calls `body` with the offset of each run of `lanes` in the span, and the lanes that it has.
    /// `lanes` divides the step unless one span is the whole, so only the last run of all can be short.
    fn for_runs(&self, b: &mut Builder, lanes: i64, mut body: impl FnMut(&mut Builder, Expr, i64)) {
        b.repeat(self.count.floor_div(lanes), |b, run| body(b, run * lanes, lanes));
        let (last_start, rest) = ((self.total - 1) / self.step * self.step, self.total % lanes);
        if rest > 0 {
            let is_last = b.is_within(&(&self.start - last_start), 1);
            b.when(is_last, |b| body(b, (self.total - rest - last_start).into(), rest));
        }
    }

    /// The same, with an offset in each lane.
    fn for_vectors(&self, b: &mut Builder, lanes: i64, mut body: impl FnMut(&mut Builder, Expr)) {
        self.for_runs(b, lanes, |b, offset, lanes| body(b, offset + Expr::lane(lanes as u32)));
    }
}

/// A block of the depth: some whole runs, or a part of one.
struct DepthBlock {
    runs: Span,
    places: Span,
}

/// One task's kernel, as it is being built.
struct Gemm<'a, 'f> {
    product: &'a Product<'f>,
    tiling: &'a Tiling,
    e: Elements<'f>,
    batch: Expr,
    columns: Span,
    packed_rows: BufferId,
    packed_columns: BufferId,
    sums: BufferId,
    /// How the blocks of the depth are summed, and a buffer like `sums` for each of its levels.
    summation: Blocks,
    levels: Vec<BufferId>,
    /// What the sums of each column start as in this block of the depth, if not zero.
    corrections: Option<BufferId>,
}

impl<'a, 'f> Gemm<'a, 'f> {
    fn build(product: &'a Product<'f>, tiling: &'a Tiling) -> Lowered {
        log::debug!("{tiling:?}");
        let (e, mut b) = Elements::start(product.fusion);
        let (KSplit { outer: runs, inner: run_length }, [row_count, column_count]) =
            (product.k_shape(), [Side::M, Side::N].map(|side| product.size(side)));
        let (row_tasks, column_tasks) =
            (ceil_div(row_count, tiling.task_rows), ceil_div(column_count, tiling.task_columns));
        let task = b.tasks(product.batches() * row_tasks * column_tasks);
        // A thread gets consecutive tasks, which should share the smaller operand.
        let (batch, row_task, column_task) = if row_count >= column_count {
            let index = delinearize(&task, &[product.batches(), row_tasks, column_tasks]);
            (index[0].clone(), index[1].clone(), index[2].clone())
        } else {
            let index = delinearize(&task, &[product.batches(), column_tasks, row_tasks]);
            (index[0].clone(), index[2].clone(), index[1].clone())
        };
        let rows = Span::new(&mut b, row_task * tiling.task_rows, tiling.task_rows, row_count);
        let columns = Span::new(&mut b, column_task * tiling.task_columns, tiling.task_columns, column_count);

        let blocks = [ceil_div(runs, tiling.block_runs), ceil_div(run_length, tiling.block_places)];
        let block_count = blocks[0] * blocks[1];
        let mut packed = |source, size: i64| {
            b.local(product.prim(), if source == Source::InPlace { 0 } else { size * tiling.block_depth() })
        };
        let (packed_rows, packed_columns) =
            (packed(tiling.rows, tiling.block_rows), packed(tiling.columns, tiling.task_columns));
        let sum_count = tiling.task_columns * if block_count == 1 { tiling.tile_rows } else { tiling.task_rows };
        let (sums, summation) = (b.local(product.prim(), sum_count), product.blocks(block_count, 1));
        let levels = (0..summation.levels()).map(|_| b.local(product.prim(), sum_count)).collect();
        let corrections = product.row_bias().map(|_| b.local(product.prim(), tiling.task_columns));
        let mut gemm = Self {
            product,
            tiling,
            e,
            batch,
            columns,
            packed_rows,
            packed_columns,
            sums,
            summation,
            levels,
            corrections,
        };

        b.repeat(block_count, |b, block| {
            let at = delinearize(&block, &blocks);
            let depth = DepthBlock {
                runs: Span::new(b, &at[0] * tiling.block_runs, tiling.block_runs, runs),
                places: Span::new(b, &at[1] * tiling.block_places, tiling.block_places, run_length),
            };
            let (is_first, is_last) =
                (summation.starts_block(b, &block), b.is_within(&(&block - (block_count - 1)), 1));
            gemm.pack_columns(b, &depth);
            gemm.correct_row_bias(b, &depth);
            let next = tiling.prefetches.then(|| {
                let at = delinearize(&(&block + 1).modulo(block_count), &blocks);
                let column = &gemm.columns.start + (&block + 1).floor_div(block_count) * tiling.task_columns;
                NextBlock { column, run: &at[0] * tiling.block_runs, place: &at[1] * tiling.block_places }
            });
            b.repeat(rows.pieces(tiling.block_rows), |b, row_block| {
                let block_rows =
                    Span::new(b, &rows.start + &row_block * tiling.block_rows, tiling.block_rows, row_count);
                gemm.pack_rows(b, &block_rows, &depth);
                b.repeat(block_rows.pieces(tiling.tile_rows), |b, strip| {
                    let in_block = strip * tiling.tile_rows;
                    let rows = Span::new(b, &block_rows.start + &in_block, tiling.tile_rows, row_count);
                    let in_sums = if block_count == 1 { 0.into() } else { &row_block * tiling.block_rows + &in_block };
                    let number = (&row_block * tiling.block_rows + &in_block).floor_div(tiling.tile_rows);
                    let strip = Strip { rows, number, in_block, in_sums };
                    gemm.multiply_strip(b, &strip, &depth, is_first, next.as_ref());
                    gemm.carry_strip(b, &strip, &block);
                    b.when(is_last, |b| gemm.finish_strip(b, &strip));
                });
            });
        });
        gemm.e.finish(b)
    }

    fn correct_row_bias(&mut self, b: &mut Builder, depth: &DepthBlock) {
        let Some((bias, corrections)) = self.product.row_bias().zip(self.corrections) else { return };
        let (zero, bias) = (self.product.zero(b), b.bits(self.product.prim(), bias.into()));
        self.columns.clone().for_vectors(b, self.tiling.lanes, |b, columns| {
            let zeros = b.splat(zero, columns.lanes());
            let excess = b.fold(&depth.runs.count, &[zeros], |b, run, sum| {
                b.fold(&depth.places.count, sum, |b, place, sum| {
                    let factor = self.column_factor(b, &columns, depth, [&run, &place]);
                    vec![self.product.accumulate(b, bias, factor, sum[0])]
                })
            });
            let correction = b.sub(zeros, excess[0]);
            b.store(corrections, &columns, correction);
        });
    }

    fn multiply_strip(
        &mut self,
        b: &mut Builder,
        strip: &Strip,
        depth: &DepthBlock,
        is_first_block: Value,
        next: Option<&NextBlock>,
    ) {
        let (columns, width) = (self.columns.clone(), self.tiling.tile_columns);
        let is_packed = self.tiling.columns != Source::InPlace;
        let mut tile = |b: &mut Builder, column: Expr, lanes: i64| {
            let vector = |(start, lanes): (i64, i64)| &column + start + Expr::lane(lanes as u32);
            let vectors: Vec<Expr> = vector_pieces(lanes, self.tiling.lanes).into_iter().map(vector).collect();
            let sums = self.multiply_tile(b, Tile { strip, vectors: &vectors, depth }, next);
            let offset = |number: usize| {
                (&strip.in_sums + (number / vectors.len()) as i64) * self.tiling.task_columns
                    + &vectors[number % vectors.len()]
            };
            let sums = b.branch(is_first_block, |b, is_first| {
                let total = |(number, &sum): (usize, &Value)| {
                    let earlier = (!is_first).then(|| b.load(self.sums, &offset(number)));
                    earlier.map_or(sum, |earlier| b.add(earlier, sum))
                };
                sums.iter().enumerate().map(total).collect()
            });
            sums.into_iter().enumerate().for_each(|(number, sum)| b.store(self.sums, &offset(number), sum));
        };
        if is_packed {
            // The last panel is computed whole. Its spare columns hold anything, and are never used.
            b.repeat(columns.pieces(width), |b, panel| tile(b, panel * width, width));
        } else {
            columns.for_runs(b, width, tile);
        }
    }

    /// The sums of one block of the depth: for each row of the strip, one for each of the `vectors` of columns.
    fn multiply_tile(&mut self, b: &mut Builder, tile: Tile, next_block: Option<&NextBlock>) -> Vec<Value> {
        let Tile { strip, vectors, depth } = tile;
        let (product, tiling) = (self.product, self.tiling);
        let zero = product.zero(b);
        let start = |columns: &Expr| match self.corrections {
            Some(corrections) => b.load(corrections, columns),
            None => b.splat(zero, columns.lanes()),
        };
        let starts: Vec<Value> = vectors.iter().map(start).collect();
        // Packed runs follow each other, so one loop serves for all.
        let is_flat = tiling.rows != Source::InPlace && tiling.columns != Source::InPlace && tiling.block_runs > 1;
        let (runs, places) = if is_flat {
            (1.into(), &depth.runs.count * tiling.block_places)
        } else {
            (depth.runs.count.clone(), depth.places.count.clone())
        };
        b.fold(runs, &starts.repeat(tiling.tile_rows as usize), |b, run, sums| {
            let Some(block) = next_block else { return self.multiply_places(b, tile, &run, [0.into(), places], sums) };
            let pace = self.prefetch_pace();
            b.fold((&places + (pace - 1)).floor_div(pace), sums, |b, piece, sums| {
                let first = piece * pace;
                self.prefetch_columns(
                    b,
                    block,
                    &strip.number,
                    &vectors[0].split_lanes().1,
                    &(&run * tiling.block_places + &first),
                );
                let count =
                    if places.modulo(pace) == 0.into() { pace.into() } else { b.index_min(&(&places - &first), pace) };
                self.multiply_places(b, tile, &run, [first, count], sums)
            })
        })
    }

    fn multiply_places(
        &mut self,
        b: &mut Builder,
        tile: Tile,
        run: &Expr,
        [first, count]: [Expr; 2],
        sums: &[Value],
    ) -> Vec<Value> {
        let Tile { strip, vectors, depth } = tile;
        b.fold(count, sums, |b, step, sums| {
            let at = [run, &(&first + step)];
            let columns: Vec<Value> = vectors.iter().map(|columns| self.column_factor(b, columns, depth, at)).collect();
            let mut next = Vec::new();
            for (sums, row) in sums.chunks(vectors.len()).zip(0..) {
                let scale = self.row_factor(b, strip, row, depth, at);
                next.extend(
                    columns.iter().zip(sums).map(|(&columns, &sum)| self.product.accumulate(b, scale, columns, sum)),
                );
            }
            next
        })
    }

    fn column_factor(&mut self, b: &mut Builder, columns: &Expr, depth: &DepthBlock, at: [&Expr; 2]) -> Value {
        if self.tiling.columns == Source::InPlace {
            return self.read(b, Side::N, &(&self.columns.start + columns), depth, at);
        }
        let (buffer, offset) = self.packed(Side::N, columns, at);
        b.load(buffer, &offset)
    }

    fn row_factor(&mut self, b: &mut Builder, strip: &Strip, row: i64, depth: &DepthBlock, at: [&Expr; 2]) -> Value {
        if self.tiling.rows != Source::InPlace {
            let (buffer, offset) = self.packed(Side::M, &(&strip.in_block + row), at);
            return b.load(buffer, &offset);
        }
        // Rows past the end repeat the last.
        let (rows, is_past_in_last_strip) = (&strip.rows, row > (strip.rows.total - 1) % self.tiling.tile_rows);
        let row =
            if is_past_in_last_strip { b.index_min(&(&rows.start + row), rows.total - 1) } else { &rows.start + row };
        self.read(b, Side::M, &row, depth, at)
    }

    /// Where this block of the depth ends a block of the summation, passes the strip's sums up.
    fn carry_strip(&self, b: &mut Builder, strip: &Strip, block: &Expr) {
        if self.levels.is_empty() {
            return;
        }
        let (ends, number) = (self.summation.ends_block(b, block), block.floor_div(self.summation.length));
        b.when(ends, |b| {
            b.repeat(&strip.rows.count, |b, row| {
                self.columns.for_vectors(b, self.tiling.lanes, |b, column| {
                    let offset = (&strip.in_sums + &row) * self.tiling.task_columns + &column;
                    let sum = b.load(self.sums, &offset);
                    let levels = Vec::from_iter(self.levels.iter().map(|&level| b.load(level, &offset)));
                    let levels = self.summation.carry(b, &number, &[sum], &levels, &add_sums);
                    self.levels.iter().zip(levels).for_each(|(&level, sum)| b.store(level, &offset, sum));
                });
            });
        });
    }

    fn finish_strip(&mut self, b: &mut Builder, strip: &Strip) {
        let (columns, totals) = (self.columns.clone(), self.levels.last().copied().unwrap_or(self.sums));
        b.repeat(&strip.rows.count, |b, row| {
            columns.for_vectors(b, self.tiling.lanes, |b, column| {
                let sum = b.load(totals, &((&strip.in_sums + &row) * self.tiling.task_columns + &column));
                self.product.finish(
                    &mut self.e,
                    b,
                    &self.batch,
                    &(&strip.rows.start + &row),
                    &(&columns.start + column),
                    sum,
                );
            });
        });
    }
}

/// What is multiplied in registers at one time.
#[derive(Clone, Copy)]
struct Tile<'t> {
    strip: &'t Strip,
    /// The columns in each register.
    vectors: &'t [Expr],
    depth: &'t DepthBlock,
}

/// The rows of one tile.
struct Strip {
    rows: Span,
    /// Its number within the task.
    number: Expr,
    /// Its first row's number within the packed block, and within the task's sums.
    in_block: Expr,
    in_sums: Expr,
}
