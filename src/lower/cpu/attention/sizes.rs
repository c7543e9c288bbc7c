//! Chooses the sizes of attention's loops, and how its work is divided into tasks.

use super::rounded;
use crate::hlo::{Axis, Sweep};
use crate::kernel::Prim;
use crate::lower::ceil_div;
use crate::lower::cpu::register_tile::TileShape;
use crate::lower::cpu::tasks::{Grid, TASKS_PER_THREAD};
use crate::lower::cpu::vectors::register_lanes;
use crate::lower::summation::LONGEST_CHAIN;
use crate::machine::Machine;

/// A chunk's keys and values should stay in the L1 cache together, so it has about this many.
const USUAL_KEYS: i64 = 64;
/// Each register of a row's scores has its own copy of the softmax's code.
pub const MOST_CHUNK_VECTORS: i64 = 8;
const MOST_STRIP_ROWS: i64 = 6;
/// With this many rows in a task, packing the keys and values takes about 2% of its time.
const MOST_TASK_ROWS: i64 = 256;
/// With fewer strips, the packing would take as long as the products.
const FEWEST_TASK_STRIPS: i64 = 2;
/// The keys are split if the batches and rows give fewer tasks than this, into enough parts to give this many.
const WANTED_TASKS: i64 = 16;
/// A shorter part of the keys would not pay for its merging.
const FEWEST_PART_KEYS: i64 = 512;
/// A chunk of an unusual width is taken to cost this much more for each key.
const UNUSUAL_COST: f64 = 1.07;

/// The sizes of the loops. Keys and columns are padded to whole vectors.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub lanes: i64,
    pub strip_rows: i64,
    pub task_strips: i64,
    pub chunk_vectors: i64,
    /// The keys in each chunk. The last is moved back until it is whole, and so may repeat some.
    pub chunk_keys: i64,
    pub chunks: i64,
    /// Into how many parts the chunks are [split](super::split). It does not depend on the threads.
    pub key_parts: i64,
    /// Of the first dot.
    pub depth: i64,
    /// Of the values.
    pub column_vectors: i64,
    /// Whether a task keeps the products of all its keys.
    pub keeps_products: bool,
}

impl Sizes {
    pub fn of(machine: &Machine, sweep: &Sweep) -> Self {
        let last = sweep.last_dots().next().expect("a softmax's last dot");
        let (lanes, rows, keys) = (register_lanes(machine), sweep.size(Axis::Rows), sweep.size(Axis::Keys));
        let (usual, vectors) = ((USUAL_KEYS / lanes).min(MOST_CHUNK_VECTORS), ceil_div(keys, lanes));
        let choices = [usual, usual + 1, usual - 1].map(|choice| choice.min(vectors));
        let cost =
            |choice| (ceil_div(vectors, choice) * choice) as f64 * if choice == usual { 1.0 } else { UNUSUAL_COST };
        let chunk_vectors = choices.into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b))).expect("a choice");
        let fits = |&rows: &i64| TileShape { rows, vectors: 1 }.fits(machine, Prim::F32);
        let strips = ceil_div(rows, (1..=MOST_STRIP_ROWS).rfind(fits).expect("a tile"));
        let strip_rows = ceil_div(rows, strips);
        let keeping_rows = rounded::rows_that_fit(sweep);
        let tasks = sweep.size(Axis::Batch) * ceil_div(strips, FEWEST_TASK_STRIPS);
        let may_split = machine.has_threads && keeping_rows.is_none();
        Self {
            key_parts: if may_split { (WANTED_TASKS / tasks).min(keys / FEWEST_PART_KEYS).max(1) } else { 1 },
            lanes,
            strip_rows,
            task_strips: strips.min(keeping_rows.unwrap_or(i64::MAX).min(MOST_TASK_ROWS) / strip_rows),
            keeps_products: keeping_rows.is_some(),
            chunk_vectors,
            chunk_keys: keys.min(chunk_vectors * lanes),
            chunks: ceil_div(vectors, chunk_vectors),
            depth: sweep.products[0].dot.contraction.sizes().k,
            column_vectors: ceil_div(last.width(), lanes),
        }
    }

    /// In f64, any number of chunks adds no error.
    pub fn total_prim(&self) -> Prim {
        if self.chunks > LONGEST_CHAIN { Prim::F64 } else { Prim::F32 }
    }

    /// Each has parts along the batches, of which each counts `key_parts` times, and along the strips. Rows are cut only
    /// to fill the threads, since each part packs the keys again.
    pub fn grids(&self, machine: &Machine, sweep: &Sweep, key_parts: i64) -> Vec<Grid> {
        let (batches, strips) = (sweep.size(Axis::Batch), ceil_div(sweep.size(Axis::Rows), self.strip_rows));
        let for_vector = self.depth + self.column_vectors * self.lanes;
        let multiply_adds = batches * sweep.size(Axis::Rows) * self.chunks * self.chunk_vectors * for_vector;
        let most = (multiply_adds as f64 / machine.cpu().fmas_per_cycle / machine.cpu().least_thread_cycles) as i64;
        let parts = |threads: i64| {
            let tasks = most.clamp(1, TASKS_PER_THREAD * threads);
            let row_parts = ceil_div(tasks, batches * key_parts).min(ceil_div(strips, FEWEST_TASK_STRIPS));
            vec![most.clamp(1, batches * key_parts), row_parts.max(ceil_div(strips, self.task_strips))]
        };
        Grid::for_threads(machine, parts)
    }
}
