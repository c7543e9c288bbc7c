//! Chooses how much of M, N and K each task of a contraction computes.
//!
//! Large tasks pack the same data fewer times, and small ones keep more threads busy. The search tries the sizes that
//! fit the caches, and keeps the one with the least estimated time. The size for two threads is the tiling's, and sets
//! the workspace. More threads get fewer rows and columns, but the same part of K, since that decides the bits.

use super::tiling::{Source, Tiling};
use crate::lower::ceil_div;
use crate::lower::cpu::tasks::{Grid, THREAD_COUNTS};
use crate::lower::product::{Product, Side};
use crate::machine::CpuModel;

/// How many of the largest sizes are tried along each side, and how many of the smallest. A guess, to bound the search.
const SIZES_TO_TRY: i64 = 64;
/// Likewise, no size is tried for more threads that gives more tasks than this.
const MOST_FINER_TASKS: i64 = 1024;
/// The cycles to load one vector of an operand that is read in place. A guess.
const IN_PLACE_CYCLES: f64 = 1.0;
/// The cycles to pack one vector. A guess.
const PACKING_CYCLES: f64 = 3.0;
/// Starting on a new stretch of memory costs as much as this many vectors, until the prefetcher follows. A guess.
const STREAM_START_VECTORS: f64 = 6.0;
/// The bytes that a skinny product gets in a cycle, of an operand that is too large for L2. A guess between L3 and memory.
const STREAMED_BYTES_PER_CYCLE: f64 = 12.0;
/// The slowest thread ends this fraction of a task late if there are two, and later by the second for each doubling.
/// Both are guesses.
const LATENESS: f64 = 0.05;
const LATENESS_PER_DOUBLING: f64 = 0.15;

/// The cycles to store one byte of partial sums and to load it again, likely on another core. A guess.
const PARTIAL_BYTE_CYCLES: f64 = 0.2;
/// The numbers of parts of K that are tried.
const K_PARTS: [i64; 7] = [2, 4, 8, 16, 32, 64, 128];
/// A split of K is judged by its time on two threads, times its time on this many to the power of the weight. So
/// halving the second time is worth 2% of the first.
const MANY_THREADS: i64 = 32;
const MANY_THREADS_WEIGHT: f64 = 0.03;
/// A product that takes less time than so many dispatches is not split, as the estimate is too rough for it. A guess.
const LEAST_SPLIT_DISPATCHES: f64 = 16.0;
/// A split is not searched if its partial sums alone cost more than this fraction of the product. A guess.
const MOST_PARTIAL_FRACTION: f64 = 0.1;

/// `smallest` has tasks of one block of rows, one panel and one block of K. Its rows and columns are kept unless a size
/// with `least_tasks` is quicker.
pub fn with_best_task_size(smallest: Tiling, product: &Product, least_tasks: i64) -> Tiling {
    let best_with = |task_k_blocks| {
        let estimate = Estimate::new(Tiling { task_k_blocks, ..smallest }, product);
        let sizes = estimate.sizes(|size| estimate.fits_caches(size) && estimate.tasks(size) >= least_tasks);
        let TaskSize { rows, columns, .. } = estimate.quickest(&sizes, 2);
        Estimate { tiling: Tiling { task_rows: rows, task_columns: columns, ..estimate.tiling }, ..estimate }
    };
    let whole = best_with(smallest.k_block_count(product));
    let splits = whole.k_splits(product);
    if splits.is_empty() {
        return whole.tiling;
    }
    let scored = [whole].into_iter().chain(splits.into_iter().map(best_with)).map(|it| (it.score(), it.tiling));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a tiling").1
}

/// The grids of a tiling's tasks, each with parts along the batches, K, M and N.
pub fn grids(tiling: &Tiling, product: &Product) -> Vec<Grid> {
    let estimate = Estimate::new(*tiling, product);
    let grid = |threads, size: TaskSize| Grid {
        threads,
        parts: vec![estimate.batches, tiling.k_parts(product), size.row_parts, size.column_parts],
    };
    let mut grids = vec![grid(1, estimate.own_size())];
    if product.fusion.machine.has_threads && estimate.tasks(&estimate.own_size()) > 1 {
        let sizes = estimate.finer_sizes();
        grids.extend(THREAD_COUNTS.map(|threads| grid(threads, estimate.quickest(&sizes, threads))));
    }
    grids.dedup_by(|next, kept| next.parts == kept.parts);
    grids
}

/// The estimated cycles to store and load the partial sums of so many parts of K.
pub fn partial_sum_cycles(product: &Product, parts: i64) -> f64 {
    let results = product.batches() * product.size(Side::M) * product.size(Side::N);
    results as f64 * (parts * i64::from(product.prim().bytes())) as f64 * PARTIAL_BYTE_CYCLES
}

/// Multiples of `unit`, in ascending order: the smallest ones, and those that cut `total` into a few even parts. Each is
/// the least that gives its number of parts.
fn sizes_to_try(total: i64, unit: i64) -> Vec<i64> {
    let units = ceil_div(total, unit);
    let counts = 1..=units.min(SIZES_TO_TRY);
    let parts = counts.clone().chain(counts.map(|size| ceil_div(units, size)));
    let mut sizes: Vec<i64> = parts.map(|parts| ceil_div(units, parts) * unit).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// The most rows and columns of a task, and the parts into which they cut M and N.
#[derive(Clone, Copy)]
struct TaskSize {
    rows: i64,
    columns: i64,
    row_parts: i64,
    column_parts: i64,
}

/// What the time of a tiling's tasks depends on, besides their size.
struct Estimate {
    tiling: Tiling,
    cpu: CpuModel,
    has_threads: bool,
    batches: i64,
    m: i64,
    n: i64,
    k_parts: i64,
    /// The steps of K in one task.
    task_k: i64,
    /// The fraction of the rows that a usual call needs.
    row_fraction: f64,
    /// The time that one column takes to arrive, at each step of K, where that sets the pace.
    streaming_cycles: f64,
    sum_bytes: i64,
    most_sum_bytes: i64,
    partial_sum_cycles: f64,
}

impl Estimate {
    fn new(tiling: Tiling, product: &Product) -> Self {
        let (cpu, k_parts) = (*product.fusion.machine.cpu(), tiling.k_parts(product));
        // A skinny product has short blocks of K, and so revisits its sums often. Both fractions are guesses.
        let is_skinny = tiling.columns.source == Source::InPlace && product.panel_width().is_none();
        let column_bytes = product.element_bytes(Side::N);
        let is_streamed = is_skinny && product.operand_bytes(Side::N) >= cpu.l2_bytes;
        Self {
            tiling,
            cpu,
            has_threads: product.fusion.machine.has_threads,
            batches: product.batches(),
            m: product.size(Side::M),
            n: product.size(Side::N),
            k_parts,
            task_k: ceil_div(product.k(), tiling.k_block_count(product)) * tiling.task_k_blocks,
            row_fraction: product.needed(Side::M).usual_fraction(product.fusion.dimensions),
            streaming_cycles: if is_streamed { column_bytes as f64 / STREAMED_BYTES_PER_CYCLE } else { 0.0 },
            sum_bytes: product.prim().bytes().into(),
            most_sum_bytes: if is_skinny { cpu.l1_bytes / 2 } else { cpu.l2_bytes * 3 / 4 },
            partial_sum_cycles: if k_parts > 1 { partial_sum_cycles(product, k_parts) } else { 0.0 },
        }
    }

    fn size(&self, rows: i64, columns: i64) -> TaskSize {
        TaskSize { rows, columns, row_parts: ceil_div(self.m, rows), column_parts: ceil_div(self.n, columns) }
    }

    fn own_size(&self) -> TaskSize {
        self.size(self.tiling.task_rows, self.tiling.task_columns)
    }

    /// The tiling's own size, and then the others that are `allowed`.
    fn sizes(&self, allowed: impl Fn(&TaskSize) -> bool) -> Vec<TaskSize> {
        let (mut sizes, all_rows) = (vec![self.own_size()], sizes_to_try(self.m, self.tiling.block_rows));
        for columns in sizes_to_try(self.n, self.tiling.tile_columns) {
            sizes.extend(all_rows.iter().map(|&rows| self.size(rows, columns)).filter(&allowed));
        }
        sizes
    }

    /// The sizes that fit the tiling's workspace.
    fn finer_sizes(&self) -> Vec<TaskSize> {
        let own = self.own_size();
        self.sizes(|size| size.rows <= own.rows && size.columns <= own.columns && self.tasks(size) <= MOST_FINER_TASKS)
    }

    /// The values of [`Tiling::task_k_blocks`] that are worth a search, for a tiling that does not split K.
    fn k_splits(&self, product: &Product) -> Vec<i64> {
        // The kernel that adds the parts cannot skip padding.
        if !self.has_threads || !product.fusion.limits.outputs.is_empty() {
            return Vec::new();
        }
        let (own, blocks) = (self.own_size(), self.tiling.task_k_blocks);
        let cycles = self.tasks(&own) as f64 * self.task_cycles(&own);
        let mut splits = Vec::from_iter(K_PARTS.map(|parts| ceil_div(blocks, parts)));
        splits.dedup();
        splits.retain(|&own_blocks| {
            own_blocks < blocks
                && cycles > LEAST_SPLIT_DISPATCHES * self.cpu.dispatch_cycles
                && partial_sum_cycles(product, ceil_div(blocks, own_blocks)) < MOST_PARTIAL_FRACTION * cycles
                && product.blocks(own_blocks, 1).levels() == 0
        });
        splits
    }

    /// Less is better.
    fn score(&self) -> f64 {
        let for_many = self.quickest(&self.finer_sizes(), MANY_THREADS);
        self.elapsed_cycles(&self.own_size(), 2)
            * self.elapsed_cycles(&for_many, MANY_THREADS).powf(MANY_THREADS_WEIGHT)
    }

    /// A tie goes to the earlier.
    fn quickest(&self, sizes: &[TaskSize], threads: i64) -> TaskSize {
        let timed = sizes.iter().map(|size| (self.elapsed_cycles(size, threads), size));
        *timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a size").1
    }

    /// Whether a task's block of columns and its sums stay in the caches.
    fn fits_caches(&self, size: &TaskSize) -> bool {
        let (tiling, row_bytes) = (&self.tiling, size.columns * self.sum_bytes);
        let rows_of_sums = if tiling.task_k_blocks == 1 { tiling.tile_rows } else { size.rows };
        tiling.block_k() * row_bytes <= self.cpu.packed_column_bytes && rows_of_sums * row_bytes <= self.most_sum_bytes
    }

    fn tasks(&self, size: &TaskSize) -> i64 {
        self.batches * self.k_parts * size.row_parts * size.column_parts
    }

    /// The estimated cycles until the last task ends, and any parts of K are added.
    fn elapsed_cycles(&self, size: &TaskSize, threads: i64) -> f64 {
        let (cpu, tasks, cycles) = (&self.cpu, self.tasks(size), self.task_cycles(size));
        if !self.has_threads || tasks == 1 {
            return tasks as f64 * cycles;
        }
        let rounds =
            ceil_div(tasks, threads) as f64 + LATENESS + LATENESS_PER_DOUBLING * f64::from(threads.ilog2() - 1);
        let dispatching = cpu.dispatch_cycles + cpu.dispatch_thread_cycles * threads.min(tasks) as f64;
        let adding = self.partial_sum_cycles.min(cpu.dispatch_cycles + self.partial_sum_cycles / threads as f64);
        rounds * cycles + dispatching + adding
    }

    fn task_cycles(&self, size: &TaskSize) -> f64 {
        let (tiling, cpu) = (&self.tiling, &self.cpu);
        let padded_m = ceil_div(self.m, tiling.tile_rows) * tiling.tile_rows;
        let rows = (size.rows.min(padded_m) as f64 * self.row_fraction).max(tiling.tile_rows as f64);
        let vectors = (size.columns / tiling.lanes) as f64;
        let cycles_per_vector = |source| if source == Source::InPlace { IN_PLACE_CYCLES } else { PACKING_CYCLES };
        // Each of these is for one step of K.
        let multiplying = rows * vectors / cpu.fmas_per_cycle;
        let reading_rows = rows * (cycles_per_vector(tiling.rows.source) / tiling.lanes as f64);
        let reading_columns = (vectors + STREAM_START_VECTORS) * cycles_per_vector(tiling.columns.source);
        let streaming = size.columns.min(self.n) as f64 * self.streaming_cycles;
        self.task_k as f64 * (multiplying + reading_rows + reading_columns + streaming) + cpu.task_cycles
    }
}
