//! The skeleton for a softmax's [`Sweep`]: attention in one pass over the keys, a chunk of them at a time.
//!
//! ```text
//! for each batch and block of rows               one task each. Grouped heads are rows, and so share their keys
//!   pack the queries
//!   for each chunk of keys
//!     for each strip of rows that the masks do not hide it from
//!       pack the chunk's keys and values         the first time
//!       scores = queries × keys                  register tiles
//!       weights = the online softmax             a row at a time
//!       totals += weights × values               register tiles
//!   store the totals over the sums of the weights
//! ```
//!
//! Hidden keys weigh nothing only beside a far greater score. So a strip with a row that has found none goes round
//! again, through the chunks that it skipped. A wholly masked row then gets what the module gives it.
//!
//! A softmax of narrow floats keeps its products instead, and weighs the values afterwards, as `rounded` describes.

mod masks;
mod operands;
mod rounded;
mod softmax;

use super::register_tile::{Matrix, TileShape};
use super::tasks::{Grid, Part, Share, TASKS_PER_THREAD};
use super::vectors::{overlapping_start, register_lanes};
use crate::hlo::{Axis, FirstDot, LastDot, Sweep, Total};
use crate::index::Expr;
use crate::kernel::{Builder, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::summation::LONGEST_CHAIN;
use crate::lower::{Fusion, Lowered, ceil_div};
use crate::machine::Machine;
use masks::Masks;

/// A chunk's keys and values should stay in the L1 cache together, so it has about this many.
const USUAL_KEYS: i64 = 64;
/// Each register of a row's scores has its own copy of the softmax's code.
const MOST_CHUNK_VECTORS: i64 = 8;
const MOST_STRIP_ROWS: i64 = 6;
/// With this many rows in a task, packing the keys and values takes about 2% of its time.
const MOST_TASK_ROWS: i64 = 256;
/// With fewer strips, the packing would take as long as the products.
const FEWEST_TASK_STRIPS: i64 = 2;

/// The sizes of the loops. Keys and columns are padded to whole vectors.
#[derive(Clone, Copy)]
struct Sizes {
    lanes: i64,
    strip_rows: i64,
    task_strips: i64,
    chunk_vectors: i64,
    /// The keys in each chunk. The last is moved back until it is whole, and so may repeat some.
    chunk_keys: i64,
    chunks: i64,
    /// Of the first dot.
    depth: i64,
    /// Of the values.
    column_vectors: i64,
    /// Whether a task keeps the products of all its keys.
    keeps_products: bool,
}

impl Sizes {
    fn of(machine: &Machine, sweep: &Sweep, last: &LastDot) -> Self {
        let (lanes, rows, keys) = (register_lanes(machine), sweep.size(Axis::Rows), sweep.size(Axis::Keys));
        let (usual, vectors) = ((USUAL_KEYS / lanes).min(MOST_CHUNK_VECTORS), ceil_div(keys, lanes));
        let choices = [usual, usual + 1, usual - 1].map(|choice| choice.min(vectors));
        // A little padding is better than an unusual width.
        let cost = |&choice: &i64| ceil_div(vectors, choice) * choice * if choice == usual { 15 } else { 16 };
        let chunk_vectors = choices.into_iter().min_by_key(cost).expect("a choice");
        let strips = ceil_div(rows, MOST_STRIP_ROWS);
        let strip_rows = ceil_div(rows, strips);
        let keeping_rows = rounded::rows_that_fit(sweep);
        Self {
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

    /// Each has parts along the batches and the strips. Rows are cut only to fill the threads, since each part packs
    /// the keys again.
    fn grids(&self, machine: &Machine, sweep: &Sweep) -> Vec<Grid> {
        let (batches, strips) = (sweep.size(Axis::Batch), ceil_div(sweep.size(Axis::Rows), self.strip_rows));
        let for_vector = self.depth + self.column_vectors * self.lanes;
        let multiply_adds = batches * sweep.size(Axis::Rows) * self.chunks * self.chunk_vectors * for_vector;
        let most = (multiply_adds as f64 / machine.cpu().fmas_per_cycle / machine.cpu().least_thread_cycles) as i64;
        let parts = |threads: i64| {
            let tasks = most.clamp(1, TASKS_PER_THREAD * threads);
            let row_parts = ceil_div(tasks, batches).min(ceil_div(strips, FEWEST_TASK_STRIPS));
            vec![most.clamp(1, batches), row_parts.max(ceil_div(strips, self.task_strips))]
        };
        Grid::for_threads(machine, parts)
    }
}

/// One batch's block of rows, as its kernel is being built. Its matrices are in the task's workspace.
struct Block<'a, 'f> {
    e: &'a mut Elements<'f>,
    sweep: &'a Sweep<'f>,
    first: &'a FirstDot<'f>,
    last: &'a LastDot<'f>,
    total: &'a Total<'f>,
    sizes: Sizes,
    batch: Expr,
    first_strip: Expr,
    /// Rows × depth.
    queries: Matrix,
    /// Depth × the chunk's keys.
    keys: Matrix,
    /// The chunk's keys × columns.
    values: Matrix,
    /// The products, and then the weights, of a strip and a chunk; or if they are kept, of all.
    scores: Matrix,
    /// If the products are kept, a byte for each strip and chunk that says whether it has them.
    visited: Matrix,
    /// For each row, what is taken from its scores before their exponential.
    offsets: Matrix,
    /// For each row, the weighted values so far, and then a vector whose lanes add up to the sum of the weights.
    totals: Matrix,
}

/// The keys of a chunk.
struct Chunk {
    number: Expr,
    start: Expr,
    /// How many of them the chunk before has too.
    repeated: Expr,
}

pub fn attention<'f>(fusion: Fusion<'f>, sweep: &Sweep<'f>) -> Lowered {
    let total = &sweep.totals[0];
    let last = total.dot.as_ref().expect("a softmax's last dot");
    let ((mut e, mut b), sizes) = (Elements::start(fusion), Sizes::of(&fusion.machine, sweep, last));
    let parts = Part::declare(&mut b, &sizes.grids(&fusion.machine, sweep));
    let dims = &sweep.computation.array(total.output).dims;
    let [batches, rows] = [Axis::Batch, Axis::Rows]
        .map(|axis| Extent::of_axis(sweep, axis, &total.output_index, dims, &fusion.limits.outputs));
    let all_strips = (rows.end(&e, &mut b) + (sizes.strip_rows - 1)).floor_div(sizes.strip_rows);
    let (first_strip, strips) = Share::of(&mut b, &parts[1], &all_strips).start_and_count(&mut b, sizes.task_strips);
    let needed_batches = batches.count(&e, &mut b);
    Share::of(&mut b, &parts[0], &needed_batches).for_each(&mut b, |b, number| {
        // In f64, any number of chunks adds no error.
        let total_prim = if sizes.chunks > LONGEST_CHAIN { Prim::F64 } else { Prim::F32 };
        let task_rows = sizes.task_strips * sizes.strip_rows;
        let [keys, columns] = [sizes.chunk_vectors, sizes.column_vectors].map(|vectors| vectors * sizes.lanes);
        let mut block = Block {
            batch: batches.position(&e, b, &number),
            e: &mut e,
            sweep,
            first: &sweep.products[0],
            last,
            total,
            sizes,
            first_strip,
            queries: Matrix::local(b, Prim::F32, task_rows, sizes.depth),
            keys: Matrix::local(b, Prim::F32, sizes.depth, keys),
            values: Matrix::local(b, Prim::F32, keys, columns),
            scores: match sizes.keeps_products {
                // One vector more, or the rows could all meet in one set of the cache.
                true => Matrix::local(b, Prim::F32, task_rows, sizes.chunks * keys + sizes.lanes),
                false => Matrix::local(b, Prim::F32, sizes.strip_rows, keys),
            },
            visited: Matrix::local(b, Prim::I8, sizes.task_strips, if sizes.keeps_products { sizes.chunks } else { 0 }),
            offsets: Matrix::local(b, Prim::F32, task_rows, 1),
            totals: Matrix::local(b, total_prim, task_rows, columns + sizes.lanes),
        };
        block.attend(b, &Masks::of(fusion, sweep, sizes, rows), &strips);
    });
    e.finish(b)
}

impl Block<'_, '_> {
    fn attend(&mut self, b: &mut Builder, masks: &Masks, strips: &Expr) {
        let (sizes, all_rows) = (self.sizes, self.sweep.size(Axis::Rows));
        let rows = strips * sizes.strip_rows;
        b.repeat(&rows, |b, row| {
            self.pack_query(b, &row);
            self.start_row(b, &row);
        });
        if sizes.keeps_products {
            self.forget_visits(b, strips);
        }
        b.repeat(2, |b, round| {
            let range = masks.chunks(self, b, &round, strips);
            let visits = |block: &mut Self, b: &mut Builder, strip: &Expr, chunk: &Chunk| {
                masks.visits(block, b, &round, strip, chunk)
            };
            if sizes.keeps_products {
                return self.for_visits(b, &range, strips, visits, Self::pack_keys, Self::keep_products);
            }
            let pack = |block: &mut Self, b: &mut Builder, chunk: &Chunk| {
                block.pack_keys(b, chunk);
                block.pack_values(b, chunk);
            };
            self.for_visits(b, &range, strips, visits, pack, Self::add_online);
        });
        if sizes.keeps_products {
            self.add_rounded(b, strips);
        }
        b.repeat(&rows, |b, row| {
            let exists = b.is_less(&(&self.first_strip * sizes.strip_rows + &row), &all_rows.into());
            b.when(exists, |b| self.finish_row(b, &row));
        });
    }

    fn chunk(&self, b: &mut Builder, number: &Expr) -> Chunk {
        let (keys, Sizes { chunk_keys, chunks, .. }) = (self.sweep.size(Axis::Keys), self.sizes);
        let number = b.assume_within(number, chunks);
        let start = overlapping_start(b, &number, chunk_keys, keys);
        let repeated = if keys % chunk_keys == 0 {
            0.into()
        } else {
            b.assume_within(&(&number * chunk_keys - &start), chunk_keys)
        };
        Chunk { number, start, repeated }
    }

    /// Calls `visit` for each chunk in `range` and each strip that `visits` it, and `pack` before a chunk's first.
    fn for_visits(
        &mut self,
        b: &mut Builder,
        [first, end]: &[Expr; 2],
        strips: &Expr,
        visits: impl Fn(&mut Self, &mut Builder, &Expr, &Chunk) -> Value,
        pack: impl Fn(&mut Self, &mut Builder, &Chunk),
        visit: impl Fn(&mut Self, &mut Builder, &Expr, &Chunk),
    ) {
        b.for_range(first, end, |b, number| {
            let (chunk, not_yet) = (self.chunk(b, &number), b.boolean(true));
            b.fold(strips, &[not_yet], |b, strip, is_unpacked| {
                let visits = visits(self, b, &strip, &chunk);
                b.branch(visits, |b, visits| {
                    if !visits {
                        return is_unpacked.to_vec();
                    }
                    // Otherwise LLVM takes the packing for the hottest loop, and spills a tile's sums for its constants.
                    b.when_rare(is_unpacked[0], |b| pack(self, b, &chunk));
                    visit(self, b, &strip, &chunk);
                    vec![b.boolean(false)]
                })
            });
        });
    }

    /// The part of `scores` for a strip and a chunk.
    fn scores_of(&self, strip: &Expr, chunk: &Chunk) -> Matrix {
        let Sizes { keeps_products, strip_rows, chunk_vectors, lanes, .. } = self.sizes;
        let (row, column) = (strip * strip_rows, &chunk.number * (chunk_vectors * lanes));
        if keeps_products { self.scores.from(&row, &column) } else { self.scores.clone() }
    }

    fn multiply_keys(&self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        let (sizes, zero, replaces) = (self.sizes, &Expr::from(0), b.boolean(true));
        self.for_tiles(b, sizes.chunk_vectors, |b, tile, column| {
            let operands = [&self.queries.from(&(strip * sizes.strip_rows), zero), &self.keys.from(zero, column)];
            let products = tile.multiply(b, operands, &sizes.depth.into(), |_, _| {});
            tile.add_to(b, &self.scores_of(strip, chunk).from(zero, column), &products, replaces);
        });
    }

    fn multiply_values(&self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        let (sizes, replaces) = (self.sizes, b.boolean(false));
        let weights = self.scores_of(strip, chunk).from(&0.into(), &chunk.repeated);
        self.for_tiles(b, sizes.column_vectors, |b, tile, column| {
            let operands = [&weights, &self.values.from(&chunk.repeated, column)];
            let products = tile.multiply(b, operands, &(Expr::from(sizes.chunk_keys) - &chunk.repeated), |_, _| {});
            tile.add_to(b, &self.totals.from(&(strip * sizes.strip_rows), column), &products, replaces);
        });
    }

    /// Cuts a strip of so many `vectors` into nearly equal register tiles, and gives `body` each with its first column.
    fn for_tiles(&self, b: &mut Builder, vectors: i64, body: impl Fn(&mut Builder, TileShape, &Expr)) {
        let (shape, lanes) = (|vectors| TileShape { rows: self.sizes.strip_rows, vectors }, self.sizes.lanes);
        let widest = (1..=MOST_CHUNK_VECTORS).rfind(|&it| shape(it).fits(&b.machine, Prim::F32)).expect("a tile");
        let tiles = ceil_div(vectors, widest);
        let (narrow, wider) = (vectors / tiles, vectors % tiles);
        b.repeat(wider, |b, tile| body(b, shape(narrow + 1), &(tile * (narrow + 1) * lanes)));
        b.for_range(&wider.into(), &tiles.into(), |b, tile| body(b, shape(narrow), &((tile * narrow + wider) * lanes)));
    }

    /// A last strip that is not whole repeats the last row.
    fn row_in_batch(&self, b: &mut Builder, row: &Expr) -> Expr {
        b.index_min(&(&self.first_strip * self.sizes.strip_rows + row), self.sweep.size(Axis::Rows) - 1)
    }

    /// One of the sweep's indices, for a row of the block.
    fn index(&self, b: &mut Builder, index: &[Expr], row: &Expr, key: &Expr, inner: &Expr) -> Vec<Expr> {
        let row = self.row_in_batch(b, row);
        self.sweep.index_at(index, [&self.batch, &row, key], inner)
    }
}
