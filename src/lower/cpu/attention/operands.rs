//! Packs the queries, the keys and the values as f32, with whatever work is fused into them.

use super::{Block, Chunk};
use crate::hlo::{Axis, Dot, Operand};
use crate::index::{Expr, vector_at};
use crate::kernel::{Builder, Prim, Value};
use crate::lower::cpu::vectors::{for_overlapping_chunks, for_overlapping_vectors};

impl Block<'_, '_> {
    pub(super) fn pack_query(&mut self, b: &mut Builder, row: &Expr) {
        let operand = self.first.keys.other();
        for_overlapping_vectors(b, self.sizes.depth, |b, inner| {
            let index = self.index(b, &self.first.factors[operand], row, &0.into(), &inner);
            let factors = self.e.factor(b, &self.first.dot.contraction, operand, &index);
            self.queries.store(b, row, &inner, factors);
        });
    }

    pub(super) fn pack_keys(&mut self, b: &mut Builder, chunk: &Chunk) {
        let (sizes, first) = (self.sizes, self.first);
        let steps = sizes.lanes.min(sizes.depth);
        // The keys are transposed in squares, which are filled up with repeats.
        b.repeat(sizes.chunk_vectors, |b, vector| {
            for_overlapping_chunks(b, sizes.depth, steps, |b, start| {
                let (inner, columns) = (&start + Expr::lane(steps as u32), vector_at(&vector, sizes.lanes));
                let read_key = |lane: i64| {
                    let key = &chunk.start + b.index_min(&(&vector * sizes.lanes + lane), sizes.chunk_keys - 1);
                    let factors = self.read(b, &first.dot, first.keys, &first.factors[first.keys], [&key, &inner]);
                    let factors = b.splat(factors, steps as u32);
                    b.shuffle(factors, factors, (0..sizes.lanes as u32).map(|lane| lane % steps as u32))
                };
                let square = (0..sizes.lanes).map(read_key).collect();
                for (factors, step) in b.transpose(square).into_iter().zip(0..steps) {
                    self.keys.store(b, &(&start + step), &columns, factors);
                }
            });
        });
        self.prefetch_next_chunk(b, chunk, &first.dot, first.keys, &first.factors[first.keys]);
    }

    pub(super) fn pack_values(&mut self, b: &mut Builder, chunk: &Chunk) {
        let last = self.last;
        // A module clears the padding with a mask, and masked loads from pages that were never touched are very slow.
        let real = b.clamp_index(&(&self.keys_end - &chunk.start), self.sizes.chunk_keys + 1);
        let zero = b.float(Prim::F32, 0.0);
        b.for_range(&real, &self.sizes.chunk_keys.into(), |b, key| {
            for_overlapping_vectors(b, last.width(), |b, columns| self.values.store(b, &key, &columns, zero));
        });
        b.repeat(&real, |b, key| {
            for_overlapping_vectors(b, last.width(), |b, columns| {
                let in_sweep = b.assume_within(&(&chunk.start + &key), self.sweep.size(Axis::Keys));
                let factors = self.read(b, &last.dot, last.values, &last.value_index, [&in_sweep, &columns]);
                let factors = b.mul(factors, 1.0 / self.headroom());
                self.values.store(b, &key, &columns, factors);
            });
        });
        self.prefetch_next_chunk(b, chunk, &last.dot, last.values, &last.value_index);
    }

    /// The factors of an operand that spans the keys, at a key and an inner coordinate.
    fn read(&mut self, b: &mut Builder, dot: &Dot, operand: Operand, index: &[Expr], at: [&Expr; 2]) -> Value {
        let index = self.sweep.index_at(index, [&self.batch, &0.into(), at[0]], at[1]);
        self.e.factor(b, &dot.contraction, operand, &index)
    }

    /// Each key is a short stretch of memory, and the hardware does not see the next chunk's coming.
    fn prefetch_next_chunk(&mut self, b: &mut Builder, chunk: &Chunk, dot: &Dot, operand: Operand, index: &[Expr]) {
        let (sizes, keys) = (self.sizes, self.sweep.size(Axis::Keys));
        let width = if dot.id == self.first.dot.id { sizes.depth } else { self.last.width() };
        b.repeat(if sizes.chunks > 1 { sizes.chunk_keys } else { 0 }, |b, key| {
            let key = b.index_min(&(&chunk.start + key + sizes.chunk_keys), keys - 1);
            self.e.prefetch(b, |e, b| {
                for inner in (0..width).step_by(sizes.lanes as usize) {
                    let index = self.sweep.index_at(index, [&self.batch, &0.into(), &key], &inner.into());
                    e.factor(b, &dot.contraction, operand, &index);
                }
            });
        });
    }
}
