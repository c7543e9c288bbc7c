//! Which tiles of keys each tile of rows visits, and the order in which the tiles of rows start.
//!
//! ```text
//! keys ->             causal        a sliding window
//! rows    |           m . . . .     m . . . .             c   clear: its masks are known, and are left out
//!         v           c m . . .     m m . . .             m   masked
//!                     c c m . .     m c m . .             .   skipped
//!                     c c c m .     . m c m .
//! ```

use crate::hlo::{Axis, ClearKeys, FusionKind, NodeId, Sweep, Total};
use crate::index::{Expr, delinearize};
use crate::kernel::{Binary, Builder, Value};
use crate::lower::cuda::contraction::axes::Mn;
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::{Fusion, ceil_div};
use std::ops::Range;

/// The batches that run together should stream no more elements than this, so that those stay in L2. An estimate.
const CACHED_ELEMENTS: i64 = 4 << 20;

pub struct KeyTiles<'k> {
    pub fusion: Fusion<'k>,
    pub sweep: &'k Sweep<'k>,
    /// The rows and the keys in a tile.
    pub tile: Mn<i64>,
    /// The masks whose values are known in a clear tile.
    pub conditions: Vec<(NodeId, bool)>,
    /// For each tile of rows.
    needed: Vec<Range<i64>>,
    clear: Vec<Range<i64>>,
}

impl<'k> KeyTiles<'k> {
    pub fn new(fusion: Fusion<'k>, sweep: &'k Sweep<'k>, tile: Mn<i64>) -> Self {
        let FusionKind::Attention(band) = fusion.kind else { unreachable!("a fused attention") };
        let ClearKeys { conditions, band: clear } = sweep.clear_keys(band);
        let rows = (0..sweep.size(Axis::Rows)).step_by(tile.m as usize).map(|first| first..first + tile.m);
        let touched = |keys: Range<i64>| keys.start / tile.n..ceil_div(keys.end, tile.n);
        // A last tile that is not whole is not clear.
        let covered = |keys: Range<i64>| ceil_div(keys.start, tile.n)..keys.end / tile.n;
        let needed = rows.clone().map(|rows| touched(band.of_any(rows))).collect();
        let clear = rows.map(|rows| covered(clear.of_all(rows))).collect();
        Self { fusion, sweep, tile, conditions, needed, clear }
    }

    /// How many tiles of rows there are, in all batches.
    pub fn tasks(&self) -> i64 {
        self.sweep.size(Axis::Batch) * self.needed.len() as i64
    }

    /// The batch and the tile of rows of a task. If some tiles of rows need more keys than others, the longest start
    /// first, so that short ones fill the gaps at the end.
    pub fn place(&self, b: &mut Builder, task: &Expr) -> [Expr; 2] {
        let (batches, lengths) = (self.sweep.size(Axis::Batch), Vec::from_iter(self.lengths()));
        let mut order = Vec::from_iter(0..lengths.len() as i64);
        order.sort_by_key(|&tile| -lengths[tile as usize]);
        let depths = self.sweep.products.iter().map(|product| product.dot.contraction.sizes().k);
        let width: i64 = depths.chain(self.sweep.last_dots().map(|last| last.width())).sum();
        let is_even = lengths.iter().all(|&length| length == lengths[0]);
        let most = if is_even { 1 } else { CACHED_ELEMENTS / (width * self.sweep.size(Axis::Keys)) };
        let together = (1..=most.min(batches)).rfind(|count| batches % count == 0).unwrap_or(1);
        let index = delinearize(task, &[batches / together, order.len() as i64, together]);
        [&index[0] * together + &index[2], look_up(b, order, &index[1])]
    }

    /// False if the sizes of this call leave no use for a tile of rows.
    pub fn is_needed(&self, e: &Elements, b: &mut Builder, batch: &Expr, row_tile: &Expr) -> Value {
        let (computation, leader) = (self.sweep.computation, &self.sweep.totals[0]);
        let dims = &computation.array(leader.output).dims;
        // One set of limits serves all the outputs, so it tells of rows only if they lie alike in all.
        let is_alike =
            |total: &Total| total.output_index == leader.output_index && computation.array(total.output).dims == *dims;
        let limits = if self.sweep.totals.iter().all(is_alike) { &self.fusion.limits.outputs[..] } else { &[] };
        let extent = |axis| Extent::of_axis(self.sweep, axis, &leader.output_index, dims, limits);
        let has_batch = extent(Axis::Batch).may_need(e, b, batch, 1);
        let has_rows = extent(Axis::Rows).may_need(e, b, &(row_tile * self.tile.m), self.tile.m);
        b.and(has_batch, has_rows)
    }

    /// The first tile of keys that a tile of rows needs, and how many it needs, which may be none.
    pub fn range(&self, e: &Elements, b: &mut Builder, row_tile: &Expr) -> (Expr, Expr) {
        let first = look_up(b, self.needed.iter().map(|tiles| tiles.start).collect(), row_tile);
        let count = look_up(b, self.lengths().collect(), row_tile);
        let deciding =
            self.sweep.softmax.as_ref().map_or(&self.sweep.totals[..], |it| std::slice::from_ref(&it.largest));
        let extents = Vec::from_iter(deciding.iter().map(|total| {
            Extent::of_axis(
                self.sweep,
                Axis::Keys,
                &total.term_index,
                &total.term_dims,
                self.fusion.limits.of(total.id),
            )
        }));
        if !extents.iter().all(Extent::has_limits) {
            return (first, count);
        }
        let left = extents.iter().fold(b.index_value(&0.into()), |most, extent| {
            let end = (extent.end(e, b) + (self.tile.n - 1)).floor_div(self.tile.n);
            let left = b.index_value(&(end - &first));
            b.binary(Binary::Max, left, most)
        });
        let unlimited = b.index_value(&count);
        let limited = b.binary(Binary::Min, unlimited, left);
        (first, b.as_index(limited, 0, count.high()))
    }

    /// The most tiles of keys that any tile of rows needs.
    pub fn longest(&self) -> i64 {
        self.lengths().fold(0, i64::max)
    }

    /// Whether a tile is whole along the keys, and the `conditions` hold throughout it.
    pub fn is_clear(&self, b: &mut Builder, row_tile: &Expr, key_tile: &Expr) -> Value {
        if self.clear.iter().all(Range::is_empty) {
            return b.boolean(false);
        }
        let start = look_up(b, self.clear.iter().map(|tiles| tiles.start).collect(), row_tile);
        let end = look_up(b, self.clear.iter().map(|tiles| tiles.end).collect(), row_tile);
        let (has_started, goes_on) = (b.is_less(&(start - 1), key_tile), b.is_less(key_tile, &end));
        b.and(goes_on, has_started)
    }

    fn lengths(&self) -> impl Iterator<Item = i64> {
        self.needed.iter().map(|tiles| tiles.end - tiles.start)
    }
}

/// An entry of a table, which is computed if the entries go in equal steps, as a causal mask's do.
fn look_up(b: &mut Builder, table: Vec<i64>, index: &Expr) -> Expr {
    let step = table.get(1).map_or(0, |second| second - table[0]);
    if table.is_sorted_by(|one, next| next - one == step) { index * step + table[0] } else { b.look_up(table, index) }
}
