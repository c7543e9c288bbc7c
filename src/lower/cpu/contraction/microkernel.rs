//! The innermost loop of a contraction, which keeps a tile of sums in vector registers.
//!
//! ```text
//! tile = 0
//! for each k in the block
//!   load the panel's columns at k, as a few vectors
//!   for each row of the strip          unrolled
//!     tile[row] += broadcast(the row's factor at k) × columns
//! the strip's sums += tile           or, if K is short, the epilogue of the tile
//! ```

use super::prefetch::NextBlock;
use super::squares::{self, ROUND};
use super::tiling::Source;
use super::{Gemm, KBlock, Strip};
use crate::index::Expr;
use crate::kernel::{Builder, Value, vector_pieces};
use crate::lower::product::{KSplit, Side, add_sums};

/// One more set of sums costs code and an addition, so it must get this many steps of K. A guess.
const LEAST_STEPS_PER_SET: i64 = 32;

/// What one call of the microkernel multiplies. Its sums are listed row by row, with one for each of `vectors`.
#[derive(Clone, Copy)]
pub(super) struct RegisterTile<'t> {
    pub strip: &'t Strip,
    /// The columns in each register of a row, counted from the task's first.
    pub vectors: &'t [Expr],
    block: &'t KBlock,
}

impl Gemm<'_, '_> {
    /// Runs the microkernel on a strip and each panel. Its results replace the strip's sums where `starts_sums` holds,
    /// and are added to them elsewhere; unless it [finishes tiles](Gemm::finishes_tiles).
    pub(super) fn multiply_strip(
        &mut self,
        b: &mut Builder,
        strip: &Strip,
        block: &KBlock,
        starts_sums: Value,
        next: Option<&NextBlock>,
    ) {
        let (tiling, columns, finishes_tiles) = (self.tiling, &self.task.columns, self.finishes_tiles);
        let mut multiply_panel = |b: &mut Builder, first_column: Expr, width: i64| {
            let pieces = vector_pieces(width, tiling.lanes).into_iter();
            let vectors = Vec::from_iter(pieces.map(|(start, lanes)| &first_column + start + Expr::lane(lanes as u32)));
            let tile = RegisterTile { strip, vectors: &vectors, block };
            self.unless_padding(b, Side::N, &(&columns.start + &first_column), width, |gemm, b| {
                let sums = gemm.microkernel(b, tile, next);
                if gemm.finishes_tiles {
                    gemm.finish_tile(b, tile, &sums)
                } else {
                    gemm.add_to_sums(b, tile, &sums, starts_sums)
                }
            });
        };
        let width = tiling.tile_columns;
        if tiling.columns.source == Source::InPlace || finishes_tiles {
            columns.for_chunks(b, width, multiply_panel);
        } else {
            // The last packed panel is computed whole. Its spare columns hold anything, and are never used.
            b.repeat(columns.chunks(width), |b, panel| multiply_panel(b, panel * width, width));
        }
    }

    /// Runs the epilogue on a tile in registers, so that its stores overlap the next tile's products.
    fn finish_tile(&mut self, b: &mut Builder, tile: RegisterTile, sums: &[Value]) {
        let rows = &tile.strip.rows;
        for (row_sums, row) in sums.chunks(tile.vectors.len()).zip(0..) {
            let exists = b.is_less(&row.into(), &rows.count);
            b.when(exists, |b| {
                let number = b.assume_within(&(&rows.start + row), rows.total);
                let m = self.task.numbered_rows.position(&self.e, b, &number);
                for (columns, &sum) in tile.vectors.iter().zip(row_sums) {
                    self.finish_vector(b, &m, columns, |_, _| sum);
                }
            });
        }
    }

    /// Moves a finished tile from registers to the buffer of sums.
    fn add_to_sums(&self, b: &mut Builder, tile: RegisterTile, sums: &[Value], starts_sums: Value) {
        let mut offsets = Vec::new();
        for row in 0..self.tiling.tile_rows {
            offsets.extend(tile.vectors.iter().map(|columns| self.sum_offset(tile.strip, &row.into(), columns)));
        }
        let totals = b.branch(starts_sums, |b, starts_sums| {
            if starts_sums {
                return sums.to_vec();
            }
            let total = |(offset, &sum): (&Expr, &Value)| {
                let earlier = b.load(self.sums, offset);
                b.add(earlier, sum)
            };
            offsets.iter().zip(sums).map(total).collect()
        });
        offsets.iter().zip(totals).for_each(|(offset, total)| b.store(self.sums, offset, total));
    }

    /// The trips of the microkernel's two loops. K is contiguous in a packed operand, so if both are packed, the inner
    /// loop serves for all of it.
    pub(super) fn trips(&self, block: &KBlock) -> KSplit<Expr> {
        let shape = self.tiling.block_k_shape;
        if self.tiling.packs_both() && shape.outer > 1 && !block.inner.ends_early {
            KSplit { outer: 1.into(), inner: &block.outer.count * shape.inner }
        } else {
            KSplit { outer: block.outer.count.clone(), inner: block.inner.count.clone() }
        }
    }

    /// A tile's sums over one block of K.
    fn microkernel(&mut self, b: &mut Builder, tile: RegisterTile, next: Option<&NextBlock>) -> Vec<Value> {
        let trips = self.trips(tile.block);
        if let Some(instruction) = self.square_instruction() {
            let whole = KSplit { outer: trips.outer.clone(), inner: trips.inner.floor_div(ROUND) * ROUND };
            let zeros = self.zero_squares(b, tile);
            let sums = self.fold_intervals(b, tile, next, &whole, &zeros, |gemm, b, first, steps, sums| {
                gemm.multiply_squares(b, instruction, tile, [first.inner, steps], sums)
            });
            let sums = squares::rows_of(b, instruction, tile, &sums);
            return b.fold(&trips.outer, &sums, |b, outer, sums| {
                let first = KSplit { outer: &outer, inner: &whole.inner };
                self.multiply_steps(b, tile, first, &trips.inner.modulo(ROUND), sums)
            });
        }
        let zero = self.product.zero(b);
        let initial_sum = |columns: &Expr| match self.corrections {
            Some(corrections) => b.load(corrections, columns),
            None => b.splat(zero, columns.lanes()),
        };
        let initial = Vec::from_iter(tile.vectors.iter().map(initial_sum)).repeat(self.tiling.tile_rows as usize);
        self.fold_intervals(b, tile, next, &trips, &initial, |gemm, b, first, steps, sums| {
            gemm.multiply_steps(b, tile, first, steps, sums)
        })
    }

    /// Passes `sums` through `multiply` for each interval of the inner loop, given its first step and its length. With
    /// `next`, each interval starts with a prefetch. Otherwise there is only one.
    fn fold_intervals(
        &mut self,
        b: &mut Builder,
        tile: RegisterTile,
        next: Option<&NextBlock>,
        trips: &KSplit<Expr>,
        sums: &[Value],
        multiply: impl FnOnce(&mut Self, &mut Builder, KSplit<&Expr>, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        b.fold(&trips.outer, sums, |b, outer, sums| {
            let Some(next) = next else {
                return multiply(self, b, KSplit { outer: &outer, inner: &0.into() }, &trips.inner, sums);
            };
            let spacing = self.prefetch_interval();
            let interval = if self.square_instruction().is_some() { spacing.max(ROUND) } else { spacing };
            b.fold((&trips.inner + (interval - 1)).floor_div(interval), sums, |b, number, sums| {
                let first = KSplit { outer: &outer, inner: &(number * interval) };
                let (_, panel_start) = tile.vectors[0].split_lanes();
                for ahead in (0..interval).step_by(spacing as usize) {
                    let step = self.tiling.flat_k(first) + ahead;
                    self.prefetch_next_block(b, next, &tile.strip.number, &panel_start, &step);
                }
                let is_whole = trips.inner.modulo(interval) == 0.into();
                let steps =
                    if is_whole { interval.into() } else { b.index_min(&(&trips.inner - first.inner), interval) };
                multiply(self, b, first, &steps, sums)
            })
        })
    }

    /// Adds to `sums` the products of so many `steps` along the inner dimension of K, from `first` within the block.
    fn multiply_steps(
        &mut self,
        b: &mut Builder,
        tile: RegisterTile,
        first: KSplit<&Expr>,
        steps: &Expr,
        sums: &[Value],
    ) -> Vec<Value> {
        let step = |gemm: &mut Self, b: &mut Builder, step: Expr, sums: &[Value]| {
            gemm.multiply_step(b, tile, KSplit { outer: first.outer, inner: &(first.inner + step) }, sums)
        };
        // A small tile would wait on its own sums, so it keeps several sets of them, which take the steps in turn.
        let sets = (b.machine.cpu().sums_to_hide_latency / sums.len() as i64).min(steps.high() / LEAST_STEPS_PER_SET);
        let unrolled = if self.tiling.columns.source == Source::InPlace { self.tiling.unrolled_steps } else { 1 };
        let (sets, round) = if unrolled > 1 { (sets.clamp(1, unrolled), unrolled) } else { (sets, sets) };
        if round < 2 {
            return b.fold(steps, sums, |b, number, sums| step(self, b, number, sums));
        }
        let zero = self.product.zero(b);
        let zeros = Vec::from_iter(sums.iter().map(|&sum| b.splat(zero, b.lanes(sum))));
        let rounds = steps.floor_div(round);
        let all = b.fold(&rounds, &[sums, &zeros.repeat(sets as usize - 1)].concat(), |b, number, all| {
            let mut all = Vec::from_iter(all.chunks(sums.len()).map(<[Value]>::to_vec));
            for turn in 0..round {
                let own = &mut all[(turn % sets) as usize];
                *own = step(self, b, &number * round + turn, own);
            }
            all.concat()
        });
        let mut all = all.chunks(sums.len());
        let total = all.next().expect("a set").to_vec();
        let total = all.fold(total, |total, set| add_sums(b, &total, set));
        if unrolled > 1 && tile.block.inner.is_multiple_of(unrolled) {
            return total;
        }
        b.fold(steps.modulo(round), &total, |b, number, sums| {
            let number = b.assume_within(&(&rounds * round + number), steps.high());
            step(self, b, number, sums)
        })
    }

    /// Adds to `sums` the products at `k` within the block.
    fn multiply_step(&mut self, b: &mut Builder, tile: RegisterTile, k: KSplit<&Expr>, sums: &[Value]) -> Vec<Value> {
        let RegisterTile { strip, vectors, block } = tile;
        let column_factors = Vec::from_iter(vectors.iter().map(|columns| self.column_factor(b, columns, block, k)));
        let mut next_sums = Vec::new();
        for (row_sums, row) in sums.chunks(vectors.len()).zip(0..) {
            let row_factor = self.row_factor(b, strip, row, block, k);
            for (&column_factor, &sum) in column_factors.iter().zip(row_sums) {
                next_sums.push(self.product.accumulate(b, row_factor, column_factor, sum));
            }
        }
        next_sums
    }

    /// The factors for a vector of the task's columns, at `k` within the block.
    fn column_factor(&mut self, b: &mut Builder, columns: &Expr, block: &KBlock, k: KSplit<&Expr>) -> Value {
        if self.tiling.columns.source == Source::InPlace {
            return self.read(b, Side::N, &(&self.task.columns.start + columns), block, k);
        }
        self.load_packed(b, Side::N, columns, k)
    }

    /// The factor for one of a strip's rows, at `k` within the block.
    fn row_factor(&mut self, b: &mut Builder, strip: &Strip, row: i64, block: &KBlock, k: KSplit<&Expr>) -> Value {
        if self.tiling.rows.source != Source::InPlace {
            return self.load_packed(b, Side::M, &(&strip.row_in_block + row), k);
        }
        if let Some(position) = strip.positions.get(row as usize) {
            return self.read(b, Side::M, position, block, k);
        }
        // The last strip may reach past the end of the operand. It then reads the last row again.
        let last_row = strip.rows.total - 1;
        let may_be_past_end = row > last_row % self.tiling.tile_rows;
        let row = &strip.rows.start + row;
        let row = if may_be_past_end { b.index_min(&row, last_row) } else { row };
        self.read(b, Side::M, &row, block, k)
    }

    /// Fills [`Gemm::corrections`] for a block: minus the sum, over its K, of the rows' bias times the column's factor.
    pub(super) fn compute_corrections(&mut self, b: &mut Builder, block: &KBlock) {
        let Some((bias, corrections)) = self.product.row_bias().zip(self.corrections) else { return };
        let (zero, bias) = (self.product.zero(b), b.bits(self.product.prim(), bias.into()));
        self.task.columns.for_vectors(b, self.tiling.lanes, |b, columns| {
            let zeros = b.splat(zero, columns.lanes());
            let excess = b.fold(&block.outer.count, &[zeros], |b, outer, sum| {
                b.fold(&block.inner.count, sum, |b, inner, sum| {
                    let factor = self.column_factor(b, &columns, block, KSplit { outer: &outer, inner: &inner });
                    vec![self.product.accumulate(b, bias, factor, sum[0])]
                })
            });
            let correction = b.sub(zeros, excess[0]);
            b.store(corrections, &columns, correction);
        });
    }
}
