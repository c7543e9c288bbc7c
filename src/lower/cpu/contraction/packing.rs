//! Packing: copies a block of each operand into the workspace, in the order in which the microkernel reads it.
//!
//! Whatever is fused into an operand is computed here. The loops depend on the operand's [`Source`], and the layouts
//! are those of `Tiling::packed_offset`. "Free" means along M for the rows' operand, and along N for the columns'.
//!
//! ```text
//! AlongFree, either operand      for each k, for each vector of rows or columns:   load it, store it
//! AlongK, the rows' operand      for each row, for each vector of k:               load it, store it
//! AlongK, the columns' operand   for each `lanes` columns, for each vector of k:   load a vector from each column,
//!                                                                                  transpose the tile with shuffles,
//!                                                                                  store a vector for each k
//! ```

use super::operands::{is_contiguous_across_k, sliding_rows};
use super::sliding::Sliding;
use super::span::Span;
use super::tiling::Source;
use super::{Gemm, KBlock};
use crate::index::{Expr, delinearize, vector_at};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::element::round_sum;
use crate::lower::product::{KSplit, Side};

impl Gemm<'_, '_> {
    pub(super) fn pack_rows(&mut self, b: &mut Builder, rows: &Span, block: &KBlock) {
        match self.tiling.rows.source {
            Source::InPlace => {}
            Source::AlongFree => self.pack_along_free(b, Side::M, rows, block),
            Source::AlongK => match sliding_rows(self.product).filter(|it| it.width() % self.tiling.tile_rows == 0) {
                Some(sliding) => self.pack_sliding_rows(b, &sliding, rows, block),
                None => self.pack_rows_along_k(b, rows, block),
            },
        }
    }

    pub(super) fn pack_columns(&mut self, b: &mut Builder, block: &KBlock) {
        let columns = &self.task.columns;
        match self.tiling.columns.source {
            Source::InPlace => {}
            Source::AlongFree => self.pack_along_free(b, Side::N, columns, block),
            Source::AlongK => self.pack_columns_along_k(b, columns, block),
        }
    }

    fn pack_along_free(&mut self, b: &mut Builder, side: Side, free: &Span, block: &KBlock) {
        let (tiling, lanes) = (self.tiling, self.tiling.lanes);
        let (is_windowed, has_panels) = (self.product.is_windowed(side), self.product.panel_width().is_some());
        let chunk_width = if side == Side::N && !is_windowed { tiling.tile_columns } else { lanes };
        let unrolled = if side == Side::N { tiling.unrolled_steps } else { 1 };
        let mut pack = |b: &mut Builder, first: &Expr, width: i64, k: KSplit<&Expr>, steps: i64| {
            let position = free.chunk_start(b, first, chunk_width);
            self.unless_padding(b, side, &position, width, |gemm, b| {
                if tiling.reading(side).prefetches_while_packing {
                    gemm.prefetch_ahead(b, side, &position, width, block, k);
                }
                for start in (0..width).step_by(lanes as usize) {
                    let vector = Expr::lane(lanes.min(width - start) as u32) + start;
                    for step in 0..steps {
                        let k = KSplit { outer: k.outer, inner: &(k.inner + step) };
                        let factors = gemm.read(b, side, &(&position + &vector), block, k);
                        gemm.store_packed(b, side, &(first + &vector), k, factors);
                    }
                }
            });
        };
        // Finding a pixel takes divisions, which the first order hoists. It also goes through a panel as that lies.
        if is_windowed || side == Side::N && has_panels {
            free.for_chunks(b, chunk_width, |b, first, width| {
                for_steps(b, block, unrolled, |b, k, steps| pack(b, &first, width, k, steps))
            });
        } else {
            for_steps(b, block, 1, |b, k, _| {
                free.for_chunks(b, chunk_width, |b, first, width| pack(b, &first, width, k, 1))
            });
        }
    }

    fn pack_rows_along_k(&mut self, b: &mut Builder, rows: &Span, block: &KBlock) {
        let (lanes, inner_length) = (self.tiling.lanes, self.tiling.block_k_shape.inner);
        let is_one_run = self.tiling.block_k_shape.outer > 1 && is_contiguous_across_k(self.product, lanes);
        b.repeat(&rows.count, |b, row| {
            let position = self.task.numbered_rows.position(&self.e, b, &(&rows.start + &row));
            let mut pack = |b: &mut Builder, k: KSplit<&Expr>| {
                let factors = self.read(b, Side::M, &position, block, k);
                self.store_packed(b, Side::M, &row, k, factors);
            };
            if !is_one_run {
                return b.repeat(&block.outer.count, |b, outer| {
                    block.inner.for_vectors(b, lanes, |b, inner| pack(b, KSplit { outer: &outer, inner: &inner }));
                });
            }
            let mut pack_steps = |b: &mut Builder, steps: Expr| {
                pack(b, KSplit { outer: &steps.floor_div(inner_length), inner: &steps.modulo(inner_length) });
            };
            let length = &block.outer.count * inner_length;
            b.repeat(length.floor_div(lanes), |b, vector| pack_steps(b, vector_at(&vector, lanes)));
            b.for_range(&(length.floor_div(lanes) * lanes), &length, pack_steps);
        });
    }

    /// The rows of a strip are a run of pixels, which a depthwise convolution computes together.
    fn pack_sliding_rows(&mut self, b: &mut Builder, sliding: &Sliding, rows: &Span, block: &KBlock) {
        let (pixels, contraction) = (self.tiling.tile_rows, &sliding.dot.contraction);
        let (strip, runs) = (rows.start.floor_div(pixels), sliding.width() / pixels);
        let line = delinearize(&strip.floor_div(runs), &contraction.result.dims[..contraction.result.rank() - 2]);
        let (start, operand) = (strip.modulo(runs) * pixels, self.product.operand(Side::M));
        block.inner.for_vectors(b, self.tiling.lanes, |b, inner| {
            let channels = [&block.inner.start + &inner];
            for (sum, pixel) in sliding.sums(&mut self.e, b, &line, &start, pixels, &channels).into_iter().zip(0..) {
                let (index, sum) = ([&line[..], &[&start + pixel], &channels].concat(), round_sum(b, contraction, sum));
                let factors = self.e.value_given(b, operand, &index, &[(sliding.dot.id, sum)]);
                self.store_packed(b, Side::M, &pixel.into(), KSplit { outer: &0.into(), inner: &inner }, factors);
            }
        });
    }

    /// Loads tiles of `lanes` × `lanes` factors as vectors along K, and transposes each with shuffles.
    fn pack_columns_along_k(&mut self, b: &mut Builder, columns: &Span, block: &KBlock) {
        let lanes = self.tiling.lanes;
        b.repeat(columns.chunks(lanes), |b, chunk| {
            let first_column = chunk * lanes;
            let position = columns.chunk_start(b, &first_column, lanes);
            self.unless_padding(b, Side::N, &position, lanes, |gemm, b| {
                b.repeat(&block.outer.count, |b, outer| {
                    block.inner.for_chunks(b, lanes, |b, first_inner, steps| {
                        let all_steps = KSplit { outer: &outer, inner: &(&first_inner + Expr::lane(steps as u32)) };
                        // At the edges of the operand, the tile is filled up with repeats.
                        let read_column = |column: i64| {
                            let column = b.index_min(&(&position + column), columns.total - 1);
                            let vector = gemm.read(b, Side::N, &column, block, all_steps);
                            let vector = b.splat(vector, steps as u32);
                            b.shuffle(vector, vector, (0..lanes as u32).map(|lane| lane % steps as u32))
                        };
                        let tile: Vec<Value> = (0..lanes).map(read_column).collect();
                        let all_columns = &first_column + Expr::lane(lanes as u32);
                        for (vector, step) in b.transpose(tile).into_iter().zip(0..steps) {
                            let k = KSplit { outer: &outer, inner: &(&first_inner + step) };
                            gemm.store_packed(b, Side::N, &all_columns, k, vector);
                        }
                    });
                });
            });
        });
    }

    /// Computes factors from the operand itself. `free` counts from the start of the operand, and `k` from the block's.
    pub(super) fn read(&mut self, b: &mut Builder, side: Side, free: &Expr, block: &KBlock, k: KSplit<&Expr>) -> Value {
        let outer = self.needed_k.outer.position(&self.e, b, &(&block.outer.start + k.outer));
        let k = KSplit { outer: &outer, inner: &(&block.inner.start + k.inner) };
        self.product.factor(&mut self.e, b, side, &self.task.batch, free, k)
    }

    /// Loads factors from the packed block. Both `free` and `k` count from its start.
    pub(super) fn load_packed(&self, b: &mut Builder, side: Side, free: &Expr, k: KSplit<&Expr>) -> Value {
        b.load(self.packed_buffer(side), &self.tiling.packed_offset(side, free, k))
    }

    pub(super) fn store_packed(&self, b: &mut Builder, side: Side, free: &Expr, k: KSplit<&Expr>, factors: Value) {
        b.store(self.packed_buffer(side), &self.tiling.packed_offset(side, free, k), factors);
    }

    fn packed_buffer(&self, side: Side) -> BufferId {
        match side {
            Side::M => self.packed_rows,
            Side::N => self.packed_columns,
        }
    }
}

/// Gives `body` the first of each run of steps, and its length: `unrolled`, or 1 for those that are left over.
fn for_steps(b: &mut Builder, block: &KBlock, unrolled: i64, mut body: impl FnMut(&mut Builder, KSplit<&Expr>, i64)) {
    b.repeat(&block.outer.count, |b, outer| {
        let (count, runs) = (&block.inner.count, block.inner.count.floor_div(unrolled));
        b.repeat(&runs, |b, run| body(b, KSplit { outer: &outer, inner: &(run * unrolled) }, unrolled));
        if unrolled > 1 && !block.inner.is_multiple_of(unrolled) {
            b.for_range(&(runs * unrolled), count, |b, inner| body(b, KSplit { outer: &outer, inner: &inner }, 1));
        }
    });
}
