//! Packs the queries, the keys and the values as f32, with whatever work is fused into them.

use super::{Block, Chunk};
use crate::hlo::{Axis, Dot, Operand};
use crate::index::{Expr, vector_at};
use crate::kernel::{Builder, Value};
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

    pub(super) fn pack_chunk(&mut self, b: &mut Builder, chunk: &Chunk) {
        let (sizes, first, last) = (self.sizes, self.first, self.last);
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
        b.repeat(sizes.chunk_keys, |b, number| {
            let key = &chunk.start + &number;
            // Each key is a short stretch of memory, and the hardware does not see the next chunk's coming.
            let next = b.index_min(&(&key + sizes.chunk_keys), self.sweep.size(Axis::Keys) - 1);
            for_overlapping_vectors(b, last.width(), |b, columns| {
                let factors = self.read(b, &last.dot, last.values, &last.value_index, [&key, &columns]);
                self.values.store(b, &number, &columns, factors);
                self.prefetch(b, &last.dot, last.values, &last.value_index, [&next, &columns.split_lanes().1]);
            });
            for_overlapping_vectors(b, sizes.depth, |b, inner| {
                self.prefetch(b, &first.dot, first.keys, &first.factors[first.keys], [&next, &inner.split_lanes().1]);
            });
        });
    }

    /// The factors of an operand that spans the keys, at a key and an inner coordinate.
    fn read(&mut self, b: &mut Builder, dot: &Dot, operand: Operand, index: &[Expr], at: [&Expr; 2]) -> Value {
        let index = self.sweep.index_at(index, [&self.batch, &0.into(), at[0]], at[1]);
        self.e.factor(b, &dot.contraction, operand, &index)
    }

    fn prefetch(&mut self, b: &mut Builder, dot: &Dot, operand: Operand, index: &[Expr], at: [&Expr; 2]) {
        let index = self.sweep.index_at(index, [&self.batch, &0.into(), at[0]], at[1]);
        self.e.prefetch(b, |e, b| e.factor(b, &dot.contraction, operand, &index));
    }
}
