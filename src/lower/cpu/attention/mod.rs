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
//! Where there are few tasks, the keys are [`split`] among more.

mod masks;
mod operands;
mod rounded;
mod sizes;
mod softmax;
mod split;

use super::register_tile::{Matrix, TileShape};
use super::tasks::{Part, Share};
use super::vectors::overlapping_start;
use crate::hlo::{Axis, FirstDot, LastDot, Sweep, Total};
use crate::index::Expr;
use crate::kernel::{Builder, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::{Fusion, Lowered, ceil_div};
use masks::Masks;
use sizes::{MOST_CHUNK_VECTORS, Sizes};
use split::Partials;
use std::ops::Range;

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
    /// Any keys from here on are padding.
    keys_end: Expr,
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

/// What one kernel does.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    Whole,
    /// The first round, over one part of the keys.
    Part,
    /// Merges the parts, and does the rest.
    Merge,
}

pub fn attention<'f>(fusion: Fusion<'f>, sweep: &Sweep<'f>) -> Lowered {
    let sizes = Sizes::of(&fusion.machine, sweep);
    if sizes.key_parts == 1 {
        return kernel(fusion, sweep, sizes, Job::Whole);
    }
    let [parts, merge] = [Job::Part, Job::Merge].map(|job| kernel(fusion, sweep, sizes, job));
    merge.after(parts, Partials::bytes(sweep, sizes))
}

fn kernel<'f>(fusion: Fusion<'f>, sweep: &Sweep<'f>, sizes: Sizes, job: Job) -> Lowered {
    let ((mut e, mut b), total) = (Elements::start(fusion), &sweep.totals[0]);
    let partials = (job != Job::Whole).then(|| Partials::declare(&mut b, sweep, sizes, job == Job::Part));
    let key_parts = if job == Job::Part { sizes.key_parts } else { 1 };
    let parts = Part::declare(&mut b, &sizes.grids(&fusion.machine, sweep, key_parts));
    let dims = &sweep.computation.array(total.output).dims;
    let [batches, rows] = [Axis::Batch, Axis::Rows]
        .map(|axis| Extent::of_axis(sweep, axis, &total.output_index, dims, &fusion.limits.outputs));
    let all_strips = (rows.end(&e, &mut b) + (sizes.strip_rows - 1)).floor_div(sizes.strip_rows);
    let (first_strip, strips) = Share::of(&mut b, &parts[1], &all_strips).start_and_count(&mut b, sizes.task_strips);
    let largest = &sweep.softmax.as_ref().expect("a softmax").largest;
    let keys =
        Extent::of_axis(sweep, Axis::Keys, &largest.term_index, &largest.term_dims, fusion.limits.of(largest.id));
    let keys_end = keys.end(&e, &mut b);
    let needed_batches = batches.count(&e, &mut b) * key_parts;
    Share::of(&mut b, &parts[0], &needed_batches).for_each(&mut b, |b, number| {
        let task_rows = sizes.task_strips * sizes.strip_rows;
        let [keys, columns] = [sizes.chunk_vectors, sizes.column_vectors].map(|vectors| vectors * sizes.lanes);
        let mut block = Block {
            batch: batches.position(&e, b, &number.floor_div(key_parts)),
            keys_end,
            e: &mut e,
            sweep,
            first: &sweep.products[0],
            last: total.dot.as_ref().expect("a softmax's last dot"),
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
            totals: Matrix::local(b, sizes.total_prim(), task_rows, columns + sizes.lanes),
        };
        let masks = &Masks::of(fusion, sweep, sizes, rows);
        block.start(b, &strips);
        match &partials {
            None => block.go_round(b, masks, &strips, 0..2, None),
            Some(partials) if job == Job::Part => {
                let part = number.modulo(key_parts);
                block.go_round(b, masks, &strips, 0..1, Some(&part));
                return block.store_part(b, partials, &strips, &part);
            }
            Some(partials) => {
                block.merge_parts(b, partials, &strips);
                block.go_round(b, masks, &strips, 1..2, None);
            }
        }
        block.finish(b, &strips);
    });
    e.finish(b)
}

impl Block<'_, '_> {
    fn start(&mut self, b: &mut Builder, strips: &Expr) {
        b.repeat(strips * self.sizes.strip_rows, |b, row| {
            self.pack_query(b, &row);
            self.start_row(b, &row);
        });
        if self.sizes.keeps_products {
            self.forget_visits(b, strips);
        }
    }

    /// Makes some of the two `rounds`, over one `part` of the keys or over all.
    fn go_round(&mut self, b: &mut Builder, masks: &Masks, strips: &Expr, rounds: Range<i64>, part: Option<&Expr>) {
        b.for_range(&rounds.start.into(), &rounds.end.into(), |b, round| {
            let range = masks.chunks(self, b, &round, strips);
            let range = part.map_or(range.clone(), |part| self.within_part(b, &range, part));
            let visits = |block: &mut Self, b: &mut Builder, strip: &Expr, chunk: &Chunk| {
                masks.visits(block, b, &round, strip, chunk)
            };
            if self.sizes.keeps_products {
                return self.for_visits(b, &range, strips, visits, Self::pack_keys, Self::keep_products);
            }
            let pack = |block: &mut Self, b: &mut Builder, chunk: &Chunk| {
                block.pack_keys(b, chunk);
                block.pack_values(b, chunk);
            };
            self.for_visits(b, &range, strips, visits, pack, Self::add_online);
        });
    }

    fn finish(&mut self, b: &mut Builder, strips: &Expr) {
        let (strip_rows, all_rows) = (self.sizes.strip_rows, self.sweep.size(Axis::Rows));
        if self.sizes.keeps_products {
            self.add_rounded(b, strips);
        }
        b.repeat(strips * strip_rows, |b, row| {
            let exists = b.is_less(&(&self.first_strip * strip_rows + &row), &all_rows.into());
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
        if keeps_products { self.scores.part(&row, &column) } else { self.scores.clone() }
    }

    fn multiply_keys(&self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        let (sizes, zero, replaces) = (self.sizes, &Expr::from(0), b.boolean(true));
        self.for_tiles(b, sizes.chunk_vectors, |b, tile, column| {
            let operands = [&self.queries.part(&(strip * sizes.strip_rows), zero), &self.keys.part(zero, column)];
            let products = tile.multiply(b, operands, &sizes.depth.into(), |_, _| {});
            tile.add_to(b, &self.scores_of(strip, chunk).part(zero, column), &products, replaces);
        });
    }

    fn multiply_values(&self, b: &mut Builder, strip: &Expr, chunk: &Chunk) {
        let (sizes, replaces) = (self.sizes, b.boolean(false));
        let weights = self.scores_of(strip, chunk).part(&0.into(), &chunk.repeated);
        self.for_tiles(b, sizes.column_vectors, |b, tile, column| {
            let operands = [&weights, &self.values.part(&chunk.repeated, column)];
            let products = tile.multiply(b, operands, &(Expr::from(sizes.chunk_keys) - &chunk.repeated), |_, _| {});
            tile.add_to(b, &self.totals.part(&(strip * sizes.strip_rows), column), &products, replaces);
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
