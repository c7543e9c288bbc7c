//! Chooses the sizes of a contraction's tiles, blocks and tasks.

use super::ceil_div;
use super::operands::{Source, is_affine, is_plain_load, packing};
use crate::index::Expr;
use crate::lower::product::{KSplit, Product, Side};
use crate::machine::CpuModel;
use serde::{Deserialize, Serialize};

const BLOCK_DEPTH: i64 = 512;
/// With columns read in place, this many of the operand's rows stream from memory at once, for each row of a tile.
const STREAMED_DEPTH: i64 = 8;
/// With more rows, fetching the columns is too small a part of the time to pay for prefetching them.
const MOST_ROWS_TO_PREFETCH: i64 = 256;
/// Cycles to pack one vector.
const PACKING_CYCLES: f64 = 3.0;

/// The packed columns take about half of a core's L2 cache.
fn packed_column_bytes(cpu: &CpuModel) -> i64 {
    cpu.l2_bytes / 2
}

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub rows: Source,
    pub columns: Source,
    /// Elements in a register.
    pub lanes: i64,
    pub tile_rows: i64,
    pub tile_columns: i64,
    /// A multiple of `tile_rows`, and of `lanes` where rows are packed in vectors.
    pub block_rows: i64,
    /// A multiple of `block_rows`.
    pub task_rows: i64,
    /// A multiple of `tile_columns`.
    pub task_columns: i64,
    /// A block of the depth has one run, or else whole runs.
    pub block_runs: i64,
    pub block_places: i64,
    /// Whether tiles prefetch the next block of the columns' operand.
    pub prefetches: bool,
    /// Whether packing prefetches a few steps ahead in the rows' operand, and in the columns'.
    pub looks_ahead: [bool; 2],
}

/// The sizes from which the rest of a tiling follows, and among which a tuner chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub tile_rows: i64,
    pub tile_columns: i64,
    /// The most that a block of the depth holds.
    pub block_depth: i64,
    /// The work is cut into at least this many tasks, if it has that many tiles.
    pub least_tasks: i64,
}

/// The tilings that one way round of a product allows.
pub struct Tilings<'a> {
    product: &'a Product<'a>,
    rows: Source,
    columns: Source,
    lanes: i64,
    is_skinny: bool,
    /// The rows and vectors of each tile that fits the registers, the quickest first.
    tiles: Vec<(i64, i64)>,
}

impl<'a> Tilings<'a> {
    pub fn of(product: &'a Product<'a>) -> Self {
        let (machine, cpu) = (product.fusion.machine, product.fusion.machine.cpu());
        let lanes = i64::from(machine.vector_bytes / product.prim().bytes());
        let registers =
            i64::from(cpu.vector_registers) - i64::from(!machine.instructions.has_fma || !product.prim().is_float());
        let (rows, columns) = (product.size(Side::M), product.size(Side::N));
        let [mut row_source, mut column_source] = [Side::M, Side::N].map(|side| packing(product, side, lanes));

        // With so few rows that one strip holds them all, each column is read once, and packing would be waste.
        let panel_width = product.panel_width();
        let is_skinny = panel_width.is_none() && column_source == Source::AlongFree && 2 * rows + 3 <= registers;
        let fits = |&(tile_rows, vectors): &(i64, i64)| {
            tile_rows * vectors + if tile_rows == 1 { 2 } else { vectors + 1 } <= registers
                && panel_width.is_none_or(|width| width == vectors * lanes)
        };
        let tile_cycles = |&(tile_rows, vectors): &(i64, i64)| {
            let per_step = (tile_rows * vectors).max(cpu.sums_to_hide_latency) as f64 / cpu.fmas_per_cycle
                + 0.04 * (tile_rows + 3 * vectors) as f64;
            (ceil_div(rows, tile_rows) * ceil_div(columns, vectors * lanes)) as f64 * per_step
        };
        let heights = if is_skinny { rows..=rows } else { 1..=8 };
        let tiles = heights.flat_map(|tile_rows| [1, 2, 3, 4, 8].map(|vectors| (tile_rows, vectors)));
        let mut tiles: Vec<_> = tiles.filter(fits).collect();
        tiles.sort_by(|a, b| tile_cycles(a).total_cmp(&tile_cycles(b)));
        if is_skinny || panel_width.is_some() {
            column_source = Source::InPlace;
        }
        if row_source == Source::AlongDepth && is_plain_load(product, lanes) {
            row_source = Source::InPlace;
        }
        Self { product, rows: row_source, columns: column_source, lanes, is_skinny, tiles }
    }

    /// The sizes that look quickest.
    pub fn usual(&self) -> Sizes {
        let (tile_rows, vectors) = self.tiles[0];
        let block_depth = if self.is_skinny { STREAMED_DEPTH * tile_rows.min(4) } else { BLOCK_DEPTH };
        Sizes { tile_rows, tile_columns: vectors * self.lanes, block_depth, least_tasks: 1 }
    }

    /// All sizes, each with how many steps it is from the usual ones.
    pub fn all(&self) -> Vec<(usize, Sizes)> {
        let depth = self.usual().block_depth;
        let mut all = Vec::new();
        for (rank, &(tile_rows, vectors)) in self.tiles.iter().enumerate() {
            for (depth_steps, block_depth) in [(0, depth), (1, depth / 2), (1, depth * 2)] {
                for (task_steps, least_tasks) in [(0, 1), (1, 16), (2, 64)] {
                    let sizes = Sizes { tile_rows, tile_columns: vectors * self.lanes, block_depth, least_tasks };
                    all.push((rank + depth_steps + task_steps, sizes));
                }
            }
        }
        all
    }

    pub fn with(&self, sizes: Sizes) -> Tiling {
        let &Self { product, rows: row_source, columns: column_source, lanes, is_skinny, .. } = self;
        let Sizes { tile_rows, tile_columns, block_depth: depth, least_tasks } = sizes;
        let (rows, cpu) = (product.size(Side::M), product.fusion.machine.cpu());
        let (KSplit { outer: runs, inner: run_length }, panel_width) = (product.k_shape(), product.panel_width());
        let (block_runs, block_places) = if run_length > depth {
            (1, ceil_div(ceil_div(run_length, ceil_div(run_length, depth)), lanes) * lanes)
        } else {
            (ceil_div(runs, ceil_div(runs, depth / run_length)), run_length)
        };
        let block_rows = if row_source == Source::AlongFree {
            (1..).map(|strips| strips * tile_rows).find(|rows| rows % lanes == 0 && *rows >= 24).expect("a multiple")
        } else {
            tile_rows
        };
        let bytes = |side| product.batches() * product.size(side) * product.k() * product.element_bytes(side);
        let is_predictable = |side| is_affine(product, side);
        let prefetches = bytes(Side::N) >= if is_skinny && rows > 2 { 4 } else { 1 } * packed_column_bytes(cpu)
            && rows <= MOST_ROWS_TO_PREFETCH
            && (panel_width.is_some() || is_predictable(Side::N));
        // A smaller operand is probably in L2 already.
        let is_far = |side, source| source == Source::AlongFree && bytes(side) >= cpu.l2_bytes && is_predictable(side);
        let unsplit = Tiling {
            prefetches,
            looks_ahead: [is_far(Side::M, row_source), !prefetches && is_far(Side::N, column_source)],
            rows: row_source,
            columns: column_source,
            lanes,
            tile_rows,
            tile_columns,
            block_rows,
            task_rows: 0,
            task_columns: 0,
            block_runs,
            block_places,
        };
        unsplit.with_best_tasks(product, least_tasks)
    }
}

impl Tiling {
    pub fn choose(product: &Product) -> Self {
        let tilings = Tilings::of(product);
        tilings.with(tilings.usual())
    }

    fn with_best_tasks(self, product: &Product, least_tasks: i64) -> Self {
        let sizes = |total: i64, unit: i64| {
            let units = ceil_div(total, unit);
            let mut sizes: Vec<i64> = (1..=units.min(64))
                .map(|parts| ceil_div(units, parts))
                .chain(1..=units.min(64))
                .map(|units| units * unit)
                .collect();
            sizes.sort_unstable();
            sizes.dedup();
            sizes
        };
        let (bytes, is_one_block) = (i64::from(product.prim().bytes()), self.block_depth() >= product.k());
        let cpu = product.fusion.machine.cpu();
        let mut best = Self { task_rows: self.block_rows, task_columns: self.tile_columns, ..self };
        let mut least = best.time(product);
        for task_columns in sizes(product.size(Side::N), self.tile_columns) {
            for task_rows in sizes(product.size(Side::M), self.block_rows) {
                let held_rows = if is_one_block { self.tile_rows } else { task_rows };
                let is_streamed = self.columns == Source::InPlace && product.panel_width().is_none();
                let sum_bytes = if is_streamed { cpu.l1_bytes / 2 } else { cpu.l2_bytes * 3 / 4 };
                if task_columns * self.block_depth() * bytes <= packed_column_bytes(cpu)
                    && held_rows * task_columns * bytes <= sum_bytes
                {
                    let other = Self { task_rows, task_columns, ..self };
                    let time = other.time(product);
                    if time < least && other.tasks(product) >= least_tasks {
                        (best, least) = (other, time);
                    }
                }
            }
        }
        best
    }

    fn tasks(&self, product: &Product) -> i64 {
        product.batches()
            * ceil_div(product.size(Side::M), self.task_rows)
            * ceil_div(product.size(Side::N), self.task_columns)
    }

    /// Cycles until the last task ends. The number of threads is not known, so it blends a few and many.
    fn time(&self, product: &Product) -> f64 {
        let (rows, depth, tasks) = (product.size(Side::M), product.k() as f64, self.tasks(product));
        let (rows, vectors) = (
            self.task_rows.min(ceil_div(rows, self.tile_rows) * self.tile_rows) as f64,
            (self.task_columns / self.lanes) as f64,
        );
        let row_reading = if self.rows == Source::InPlace { 1.0 } else { PACKING_CYCLES } / self.lanes as f64;
        // Each new stretch of memory costs a few vectors' worth before the prefetcher follows it.
        let column_reading = (vectors + 6.0) * if self.columns == Source::InPlace { 1.0 } else { PACKING_CYCLES };
        let cpu = product.fusion.machine.cpu();
        let task =
            depth * (rows * vectors / cpu.fmas_per_cycle + rows * row_reading + column_reading) + cpu.task_cycles;
        if !product.fusion.machine.has_threads {
            return tasks as f64 * task;
        }
        let rounds: f64 = cpu.threads.iter().map(|count| count.weight * ceil_div(tasks, count.threads) as f64).sum();
        rounds * task + if tasks > 1 { cpu.dispatch_cycles } else { 0.0 }
    }

    pub fn block_depth(&self) -> i64 {
        self.block_runs * self.block_places
    }

    pub fn packed_row_offset(&self, row: &Expr, depth: &Expr) -> Expr {
        if self.rows == Source::AlongFree { depth * self.block_rows + row } else { row * self.block_depth() + depth }
    }

    /// Panels follow each other, each holding a tile's columns for one step of the depth after another.
    pub fn packed_column_offset(&self, column: &Expr, depth: &Expr) -> Expr {
        (column.floor_div(self.tile_columns) * self.block_depth() + depth) * self.tile_columns
            + column.modulo(self.tile_columns)
    }
}
