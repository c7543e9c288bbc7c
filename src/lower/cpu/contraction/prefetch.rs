//! Software prefetching, for operands that are too large to be in the L2 cache. There are two kinds:
//!
//! - The microkernel prefetches the next block of the columns' operand, so that memory is busy while it multiplies.
//! - Packing along rows or columns prefetches a few steps of K ahead. Each step is a short stretch of another page,
//!   which the hardware's prefetchers do not follow.

use super::tiling::Source;
use super::{Gemm, KBlock};
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use crate::lower::ceil_div;
use crate::lower::product::{KSplit, Side};

/// How many steps of K ahead packing prefetches. A guess at what covers the latency of memory.
const PREFETCH_DISTANCE: i64 = 8;

/// The start of the block of the columns' operand that this thread will probably read next.
pub struct NextBlock {
    column: Expr,
    k: KSplit<Expr>,
}

impl Gemm<'_, '_> {
    /// The block after the given block of K. After the task's last comes the first of the next task: that of the
    /// columns to the right, or else that of the next part of K.
    pub(super) fn block_after(&self, b: &mut Builder, k_block: &Expr, is_last: Value) -> NextBlock {
        let (columns, width) = (&self.task.columns, self.tiling.tile_columns);
        let (panels, blocks) = (ceil_div(columns.total, width), self.tiling.k_block_count(self.product));
        let own_panel = columns.start.floor_div(width);
        let next_panel = (&own_panel + columns.chunks(width)).modulo(panels);
        let has_next_panel = b.is_less(&0.into(), &next_panel);
        let goes_right = b.and(is_last, has_next_panel);
        let mut select = |condition, on_true: &Expr, on_false: &Expr, size: i64| {
            let (on_true, on_false) = (b.index_value(on_true), b.index_value(on_false));
            let chosen = b.select(condition, on_true, on_false);
            b.as_index(chosen, 0, size - 1)
        };
        let block = select(goes_right, &self.task.k_blocks.start, &(k_block + 1).modulo(blocks), blocks);
        NextBlock {
            column: select(is_last, &next_panel, &own_panel, panels) * width,
            k: self.tiling.k_block_start(self.product, &block),
        }
    }

    /// How many steps of K the microkernel takes between calls of [`Self::prefetch_next_block`].
    pub(super) fn prefetch_interval(&self) -> i64 {
        match self.tiling.columns.source {
            Source::AlongK => self.elements_per_line(Side::N),
            Source::AlongFree | Source::InPlace => self.tiling.unrolled_steps << self.tiling.strips_per_task().ilog2(),
        }
    }

    /// Prefetches a few cache lines of the next block, when the microkernel is at `step` of the current one.
    ///
    /// Each tile prefetches from the panel that corresponds to its own. The task's strips divide that panel among them:
    /// by columns if the operand is contiguous along K, and otherwise by K.
    pub(super) fn prefetch_next_block(
        &mut self,
        b: &mut Builder,
        next: &NextBlock,
        strip: &Expr,
        panel_start: &Expr,
        step: &Expr,
    ) {
        let (tiling, strips) = (self.tiling, self.tiling.strips_per_task());
        let (columns, k_offset): (Vec<Expr>, Expr);
        if tiling.columns.source == Source::AlongK {
            let columns_per_strip = ceil_div(tiling.tile_columns, strips);
            columns = (0..columns_per_strip).map(|column| strip * columns_per_strip + column).collect();
            k_offset = step.clone();
        } else {
            columns = self.line_starts(Side::N, tiling.tile_columns).map(Expr::from).collect();
            let runs = ceil_div(tiling.block_k(), strips * tiling.unrolled_steps);
            k_offset = (strip * runs + step.floor_div(self.prefetch_interval())) * tiling.unrolled_steps;
        }
        // This may run past the inner dimension's end. In all but odd layouts, the next outer step lies there.
        let inner = &next.k.inner + k_offset;
        self.e.prefetch(b, |e, b| {
            for step in 0..tiling.unrolled_steps {
                for column in &columns {
                    let k = KSplit { outer: &next.k.outer, inner: &(&inner + step) };
                    self.product.factor(e, b, Side::N, &self.task.batch, &(&next.column + panel_start + column), k);
                }
            }
        });
    }

    /// Prefetches `width` rows or columns from `first`, a few steps after `k` within the block.
    pub(super) fn prefetch_ahead(
        &mut self,
        b: &mut Builder,
        side: Side,
        first: &Expr,
        width: i64,
        block: &KBlock,
        k: KSplit<&Expr>,
    ) {
        let (outer, inner) = (&block.outer.start + k.outer, &block.inner.start + k.inner + PREFETCH_DISTANCE);
        let starts = self.line_starts(side, width);
        self.e.prefetch(b, |e, b| {
            for start in starts {
                self.product.factor(
                    e,
                    b,
                    side,
                    &self.task.batch,
                    &(first + start),
                    KSplit { outer: &outer, inner: &inner },
                );
            }
        });
    }

    /// One offset for each cache line of so many contiguous elements.
    fn line_starts(&self, side: Side, elements: i64) -> impl Iterator<Item = i64> + use<> {
        (0..elements).step_by(self.elements_per_line(side) as usize)
    }

    fn elements_per_line(&self, side: Side) -> i64 {
        self.product.fusion.machine.cpu().cache_line_bytes / self.product.element_bytes(side)
    }
}
