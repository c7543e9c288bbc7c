//! The microkernel's loop for matrix instructions, such as Arm's `smmla` and `bfmmla`.
//!
//! Each register holds a *square* of 2 × 2 words. One instruction multiplies two rows by two columns, over two steps of
//! K, and so does the work of two dot instructions:
//!
//! ```text
//! [r0·k0 r0·k1 r1·k0 r1·k1] × [c0·k0 c0·k1 c1·k0 c1·k1]  is added to  [r0·c0 r0·c1 r1·c0 r1·c1]
//! ```
//!
//! Packing stays as it is. A second pass over the packed block, which is still in the cache, turns each two vectors into
//! two squares in place. It leaves the steps after the last whole round, which the dot instruction takes.

use super::microkernel::RegisterTile;
use super::span::Span;
use super::tiling::Source;
use super::{Gemm, KBlock};
use crate::index::{Expr, vector_at};
use crate::kernel::{Builder, Value};
use crate::lower::ceil_div;
use crate::lower::product::{Instruction, KSplit, Side};

/// The words in a register.
const LANES: i64 = 4;
/// The steps of K that the loop takes at once: a vector of them, as a row that is packed along K has.
pub const ROUND: i64 = LANES;

impl Gemm<'_, '_> {
    /// The matrix instruction, if the tiling suits it.
    pub(super) fn square_instruction(&self) -> Option<Instruction> {
        let tiling = self.tiling;
        let suits = tiling.packs_both() && tiling.tile_rows % 2 == 0 && tiling.block_k() >= ROUND;
        // Squares start from zero, and take K as one run: no limit cuts the inner dimension of grouped factors.
        let instruction = self.product.matrix_instruction().filter(|_| suits);
        instruction.inspect(|_| debug_assert!(self.corrections.is_none() && !self.needed_k.inner.has_limits()))
    }

    /// Rearranges the packed factors of those rows or columns, if the microkernel takes them as squares.
    pub(super) fn make_squares(&self, b: &mut Builder, side: Side, free: &Span, block: &KBlock) {
        if self.square_instruction().is_none() {
            return;
        }
        let (outer, rounds) = (&Expr::from(0), self.trips(block).inner.floor_div(ROUND));
        let interleave = |b: &mut Builder, places: [(Expr, Expr); 2], picks: [[u32; 4]; 2]| {
            let [first, second] =
                places.each_ref().map(|(free, k)| self.load_packed(b, side, free, KSplit { outer, inner: k }));
            for ((free, k), picks) in places.iter().zip(picks) {
                let square = b.shuffle(first, second, picks);
                self.store_packed(b, side, free, KSplit { outer, inner: k }, square);
            }
        };
        if self.has_vectors_along_k(side) {
            b.repeat(free.chunks(2), |b, pair| {
                b.repeat(&rounds, |b, round| {
                    let places = [0, 1].map(|row| (&pair * 2 + row, vector_at(&round, LANES)));
                    interleave(b, places, [[0, 1, 4, 5], [2, 3, 6, 7]]);
                })
            });
        } else {
            b.repeat(free.chunks(LANES), |b, vector| {
                b.repeat(&rounds * (ROUND / 2), |b, pair| {
                    let places = [0, 1].map(|step| (vector_at(&vector, LANES), &pair * 2 + step));
                    interleave(b, places, [[0, 4, 1, 5], [2, 6, 3, 7]]);
                })
            });
        }
    }

    fn has_vectors_along_k(&self, side: Side) -> bool {
        side == Side::M && self.tiling.rows.source == Source::AlongK
    }

    /// The square of the two rows or columns from the even `free`, for the first or second `half` of a round.
    fn load_square(&self, b: &mut Builder, side: Side, free: &Expr, round: &Expr, half: i64) -> Value {
        let (free, k) = if self.has_vectors_along_k(side) {
            (free + half, vector_at(round, LANES))
        } else {
            (vector_at(&free.floor_div(LANES), LANES), round * ROUND + 2 * half + free.floor_div(2).modulo(2))
        };
        self.load_packed(b, side, &free, KSplit { outer: &0.into(), inner: &k })
    }

    /// A tile's squares of sums, listed by pairs of rows, before any step.
    pub(super) fn zero_squares(&self, b: &mut Builder, tile: RegisterTile) -> Vec<Value> {
        let zero = self.product.zero(b);
        vec![b.splat(zero, LANES as u32); (self.tiling.tile_rows / 2 * column_pairs(tile)) as usize]
    }

    /// Adds to `squares` the products of so many `steps` from `first`. Both are multiples of [`ROUND`].
    pub(super) fn multiply_squares(
        &self,
        b: &mut Builder,
        instruction: Instruction,
        tile: RegisterTile,
        [first, steps]: [&Expr; 2],
        squares: &[Value],
    ) -> Vec<Value> {
        let (first_column, pairs) = (tile.vectors[0].split_lanes().1, column_pairs(tile));
        b.fold(steps.floor_div(ROUND), squares, |b, number, squares| {
            let (round, mut squares) = (first.floor_div(ROUND) + number, squares.to_vec());
            for half in 0..2 {
                // The rows stay in registers and the columns pass by, as a tile has fewer pairs of rows.
                let load_rows =
                    |pair| self.load_square(b, Side::M, &(&tile.strip.row_in_block + 2 * pair), &round, half);
                let all_rows = Vec::from_iter((0..self.tiling.tile_rows / 2).map(load_rows));
                for pair in 0..pairs {
                    let columns = self.load_square(b, Side::N, &(&first_column + 2 * pair), &round, half);
                    for (&rows, own) in all_rows.iter().zip(squares.chunks_mut(pairs as usize)) {
                        own[pair as usize] = instruction.accumulate(b, rows, columns, own[pair as usize]);
                    }
                }
            }
            squares
        })
    }
}

fn column_pairs(tile: RegisterTile) -> i64 {
    ceil_div(tile.vectors.iter().map(|columns| i64::from(columns.lanes())).sum(), 2)
}

/// The sums in a tile's squares, listed as those of a [`RegisterTile`] are.
pub(super) fn rows_of(b: &mut Builder, instruction: Instruction, tile: RegisterTile, squares: &[Value]) -> Vec<Value> {
    let (row_stride, column_stride) = if instruction.takes_columns_first { (1, 2) } else { (2, 1) };
    let mut sums = Vec::new();
    for (mut rest, row) in squares.chunks(column_pairs(tile) as usize).flat_map(|own| [(own, 0), (own, 1)]) {
        for lanes in tile.vectors.iter().map(Expr::lanes) {
            let own;
            (own, rest) = rest.split_at(lanes.div_ceil(2) as usize);
            let all = concatenate(b, own);
            let lane_of = |column| column / 2 * LANES as u32 + column % 2 * column_stride + row * row_stride;
            sums.push(b.shuffle(all, all, (0..lanes).map(lane_of)));
        }
    }
    sums
}

/// Of a power of two of vectors.
fn concatenate(b: &mut Builder, vectors: &[Value]) -> Value {
    if let [vector] = vectors {
        return *vector;
    }
    let (low, high) = vectors.split_at(vectors.len() / 2);
    let (low, high) = (concatenate(b, low), concatenate(b, high));
    b.shuffle(low, high, 0..2 * b.lanes(low))
}
