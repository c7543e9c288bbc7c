//! Chooses how many rows and columns each task of a contraction computes.
//!
//! Large tasks pack the same data fewer times, and small ones keep more threads busy. The search tries the sizes that
//! fit the caches, and keeps the one with the least estimated time.

use super::tiling::{Source, Tiling, most_packed_column_bytes};
use crate::lower::ceil_div;
use crate::lower::product::{Product, Side};

/// How many of the largest sizes are tried along each side, and how many of the smallest. A guess, to bound the search.
const SIZES_TO_TRY: i64 = 64;
/// The cycles to load one vector of an operand that is read in place. A guess.
const IN_PLACE_CYCLES: f64 = 1.0;
/// The cycles to pack one vector. A guess.
const PACKING_CYCLES: f64 = 3.0;
/// Starting on a new stretch of memory costs as much as this many vectors, until the prefetcher follows. A guess.
const STREAM_START_VECTORS: f64 = 6.0;

/// `smallest` has tasks of one block of rows and one panel. It is kept unless a size with `least_tasks` is quicker.
pub fn with_best_task_size(smallest: Tiling, product: &Product, least_tasks: i64) -> Tiling {
    let row_fraction = product.needed(Side::M).usual_fraction(product.fusion.dimensions);
    let (mut best, mut least_cycles) = (smallest, elapsed_cycles(&smallest, product, row_fraction));
    for task_columns in sizes_to_try(product.size(Side::N), smallest.tile_columns) {
        for task_rows in sizes_to_try(product.size(Side::M), smallest.block_rows) {
            let tiling = Tiling { task_rows, task_columns, ..smallest };
            if fits_caches(&tiling, product) && task_count(&tiling, product) >= least_tasks {
                let cycles = elapsed_cycles(&tiling, product, row_fraction);
                if cycles < least_cycles {
                    (best, least_cycles) = (tiling, cycles);
                }
            }
        }
    }
    best
}

/// Multiples of `unit`, in ascending order: the smallest ones, and those that cut `total` into a few even parts.
fn sizes_to_try(total: i64, unit: i64) -> Vec<i64> {
    let units = ceil_div(total, unit);
    let counts = 1..=units.min(SIZES_TO_TRY);
    let even_parts = counts.clone().map(|parts| ceil_div(units, parts));
    let mut sizes: Vec<i64> = even_parts.chain(counts).map(|units| units * unit).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Whether a task's block of columns and its sums stay in the caches.
fn fits_caches(tiling: &Tiling, product: &Product) -> bool {
    let cpu = product.fusion.machine.cpu();
    let row_bytes = tiling.task_columns * i64::from(product.prim().bytes());
    let rows_of_sums = if tiling.block_k() >= product.k() { tiling.tile_rows } else { tiling.task_rows };
    // A skinny product has short blocks of K, and so revisits its sums often. Both fractions are guesses.
    let is_skinny = tiling.columns.source == Source::InPlace && product.panel_width().is_none();
    let most_sum_bytes = if is_skinny { cpu.l1_bytes / 2 } else { cpu.l2_bytes * 3 / 4 };
    tiling.block_k() * row_bytes <= most_packed_column_bytes(cpu) && rows_of_sums * row_bytes <= most_sum_bytes
}

fn task_count(tiling: &Tiling, product: &Product) -> i64 {
    product.batches()
        * ceil_div(product.size(Side::M), tiling.task_rows)
        * ceil_div(product.size(Side::N), tiling.task_columns)
}

/// The estimated cycles until the last task ends, as a weighted mean over the model's numbers of threads.
fn elapsed_cycles(tiling: &Tiling, product: &Product, row_fraction: f64) -> f64 {
    let (machine, cpu) = (&product.fusion.machine, product.fusion.machine.cpu());
    let (tasks, cycles) = (task_count(tiling, product), task_cycles(tiling, product, row_fraction));
    if !machine.has_threads {
        return tasks as f64 * cycles;
    }
    let rounds: f64 = cpu.threads.iter().map(|count| count.weight * ceil_div(tasks, count.threads) as f64).sum();
    rounds * cycles + if tasks > 1 { cpu.dispatch_cycles } else { 0.0 }
}

/// The estimated cycles of one task, when that fraction of the rows is needed.
fn task_cycles(tiling: &Tiling, product: &Product, row_fraction: f64) -> f64 {
    let cpu = product.fusion.machine.cpu();
    let padded_m = ceil_div(product.size(Side::M), tiling.tile_rows) * tiling.tile_rows;
    let rows = (tiling.task_rows.min(padded_m) as f64 * row_fraction).max(tiling.tile_rows as f64);
    let vectors = (tiling.task_columns / tiling.lanes) as f64;
    let cycles_per_vector = |source| if source == Source::InPlace { IN_PLACE_CYCLES } else { PACKING_CYCLES };
    // Each of these is for one step of K.
    let multiplying = rows * vectors / cpu.fmas_per_cycle;
    let reading_rows = rows * (cycles_per_vector(tiling.rows.source) / tiling.lanes as f64);
    let reading_columns = (vectors + STREAM_START_VECTORS) * cycles_per_vector(tiling.columns.source);
    product.k() as f64 * (multiplying + reading_rows + reading_columns) + cpu.task_cycles
}
