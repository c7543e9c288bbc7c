//! Copies blocks of the operands into the order in which tiles read them. Whatever is fused into an operand runs here.

use super::operands::Source;
use super::{DepthBlock, Gemm, Span, ceil_div};
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::product::{KSplit, Side};

/// Each step of the depth is a short run in another page, which the hardware's prefetchers do not follow.
const STEPS_AHEAD: i64 = 8;

/// Where the block of the columns' operand after the current one starts.
pub struct NextBlock {
    pub column: Expr,
    pub run: Expr,
    pub place: Expr,
}

impl Gemm<'_, '_> {
    pub(super) fn pack_rows(&mut self, b: &mut Builder, rows: &Span, depth: &DepthBlock) {
        let tiling = self.tiling;
        match tiling.rows {
            Source::InPlace => {}
            Source::AlongFree => self.pack_along_free(b, Side::M, rows, depth),
            Source::AlongDepth => b.repeat(&rows.count, |b, row| {
                b.repeat(&depth.runs.count, |b, run| {
                    depth.places.for_vectors(b, tiling.lanes, |b, place| {
                        let value = self.read(b, Side::M, &(&rows.start + &row), depth, [&run, &place]);
                        let (buffer, offset) = self.packed(Side::M, &row, [&run, &place]);
                        b.store(buffer, &offset, value);
                    });
                });
            }),
        }
    }

    pub(super) fn pack_columns(&mut self, b: &mut Builder, depth: &DepthBlock) {
        let columns = self.columns.clone();
        match self.tiling.columns {
            Source::InPlace => {}
            Source::AlongFree => self.pack_along_free(b, Side::N, &columns, depth),
            Source::AlongDepth => self.pack_transposing(b, &columns, depth),
        }
    }

    /// One step of prefetching the columns that this thread will probably pack next, so that memory is busy while it
    /// multiplies. A tile asks for its strip's share of its own panel, at an even pace.
    pub(super) fn prefetch_columns(
        &mut self,
        b: &mut Builder,
        next: &NextBlock,
        strip: &Expr,
        panel: &Expr,
        step: &Expr,
    ) {
        let (tiling, per_line) =
            (self.tiling, self.product.fusion.machine.cpu().cache_line_bytes / self.product.element_bytes(Side::N));
        let strips = tiling.task_rows / tiling.tile_rows;
        let (columns, depth): (Vec<Expr>, Expr) = if tiling.columns == Source::AlongDepth {
            let share = ceil_div(tiling.tile_columns, strips);
            ((0..share).map(|column| strip * share + column).collect(), step.clone())
        } else {
            let lines = (0..ceil_div(tiling.tile_columns, per_line)).map(|line| (line * per_line).into());
            (lines.collect(), strip * ceil_div(tiling.block_depth(), strips) + step.floor_div(self.prefetch_pace()))
        };
        // Past the end of a run lies the next, in all but odd layouts.
        let place = &next.place + depth;
        for column in columns {
            let column = &next.column + panel + column;
            self.e.prefetch(b, |e, b| {
                self.product.factor(e, b, Side::N, &self.batch, &column, KSplit { outer: &next.run, inner: &place })
            });
        }
    }

    /// How many steps of the depth go by between prefetches.
    pub(super) fn prefetch_pace(&self) -> i64 {
        match self.tiling.columns {
            Source::AlongDepth => {
                self.product.fusion.machine.cpu().cache_line_bytes / self.product.element_bytes(Side::N)
            }
            _ => 1 << (self.tiling.task_rows / self.tiling.tile_rows).ilog2(),
        }
    }

    fn pack_along_free(&mut self, b: &mut Builder, side: Side, free: &Span, depth: &DepthBlock) {
        let lanes = if side == Side::N { self.tiling.tile_columns } else { self.tiling.lanes };
        let (looks_ahead, per_line) = (
            self.tiling.looks_ahead[usize::from(side == Side::N)],
            self.product.fusion.machine.cpu().cache_line_bytes / self.product.element_bytes(side),
        );
        b.repeat(&depth.runs.count, |b, run| {
            b.repeat(&depth.places.count, |b, place| {
                free.for_runs(b, lanes, |b, first, lanes| {
                    for start in (0..lanes).step_by(per_line as usize).filter(|_| looks_ahead) {
                        let ahead = KSplit {
                            outer: &(&depth.runs.start + &run),
                            inner: &(&depth.places.start + &place + STEPS_AHEAD),
                        };
                        let at = &free.start + &first + start;
                        self.e.prefetch(b, |e, b| self.product.factor(e, b, side, &self.batch, &at, ahead));
                    }
                    for start in (0..lanes).step_by(self.tiling.lanes as usize) {
                        let at = &first + start + Expr::lane(self.tiling.lanes.min(lanes - start) as u32);
                        let value = self.read(b, side, &(&free.start + &at), depth, [&run, &place]);
                        let (buffer, offset) = self.packed(side, &at, [&run, &place]);
                        b.store(buffer, &offset, value);
                    }
                });
            });
        });
    }

    /// Reads squares of a vector's width along the depth, and turns them in registers.
    fn pack_transposing(&mut self, b: &mut Builder, columns: &Span, depth: &DepthBlock) {
        let width = self.tiling.lanes;
        b.repeat(columns.pieces(width), |b, square| {
            b.repeat(&depth.runs.count, |b, run| {
                depth.places.for_runs(b, width, |b, place, count| {
                    let read = |column: i64| {
                        let column = b.index_min(&(&columns.start + &square * width + column), columns.total - 1);
                        let vector =
                            self.read(b, Side::N, &column, depth, [&run, &(&place + Expr::lane(count as u32))]);
                        let vector = b.splat(vector, count as u32);
                        b.shuffle(vector, vector, (0..width as u32).map(|lane| lane % count as u32))
                    };
                    let vectors: Vec<Value> = (0..width).map(read).collect();
                    for (vector, step) in b.transpose(vectors).into_iter().zip(0..count) {
                        let (buffer, offset) = self.packed(
                            Side::N,
                            &(&square * width + Expr::lane(width as u32)),
                            [&run, &(&place + step)],
                        );
                        b.store(buffer, &offset, vector);
                    }
                });
            });
        });
    }

    pub(super) fn read(
        &mut self,
        b: &mut Builder,
        side: Side,
        free: &Expr,
        depth: &DepthBlock,
        [run, place]: [&Expr; 2],
    ) -> Value {
        self.product.factor(
            &mut self.e,
            b,
            side,
            &self.batch,
            free,
            KSplit { outer: &(&depth.runs.start + run), inner: &(&depth.places.start + place) },
        )
    }

    pub(super) fn packed(&self, side: Side, free: &Expr, [run, place]: [&Expr; 2]) -> (BufferId, Expr) {
        let in_block = run * self.tiling.block_places + place;
        match side {
            Side::M => (self.packed_rows, self.tiling.packed_row_offset(free, &in_block)),
            Side::N => (self.packed_columns, self.tiling.packed_column_offset(free, &in_block)),
        }
    }
}
