//! Steps that read or write at positions known only at run time.

use super::reduction::scalars;
use super::{Generator, SMALL};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{GatherSpec, InstId, Op, ScatterSpec, SliceIndexing};

impl Generator<'_, '_> {
    fn part_of(&mut self, dims: &[i64]) -> Vec<i64> {
        if self.one_in(3) {
            return dims.iter().map(|&size| size.min(1)).collect();
        }
        dims.iter().map(|&size| if self.rng.bool() { size } else { self.rng.i64(size.min(1)..=size) }).collect()
    }

    pub(super) fn starts(&mut self, whole: &[i64], part: &[i64]) -> Vec<InstId> {
        let ty = self.index_type();
        whole.iter().zip(part).map(|(whole, part)| self.wild_indices(ty, &[], whole - part)).collect()
    }

    pub(super) fn dynamic_slice(&mut self) {
        let source = self.any();
        let whole = self.b.dims(source.id);
        let part = self.part_of(&whole);
        let starts = self.starts(&whole, &part);
        let slice = self.b.dynamic_slice(source.id, &starts, &part);
        self.keep(slice, source.bound);
    }

    pub(super) fn dynamic_update_slice(&mut self) {
        let target = self.any_small();
        let updated = self.updated(target);
        self.keep(updated, SMALL);
    }

    /// Often with a part of `target` itself, from the same place or another.
    pub(super) fn updated(&mut self, target: InstId) -> InstId {
        let (ty, whole) = (self.b.ty(target), self.b.dims(target));
        let part = self.part_of(&whole);
        let (starts, mut update) = (self.starts(&whole, &part), self.small(ty, &part));
        if !self.one_in(3) {
            let from = if self.rng.bool() { starts.clone() } else { self.starts(&whole, &part) };
            let own = self.b.dynamic_slice(target, &from, &part);
            let own = if self.one_in(3) { self.reversed(own) } else { own };
            update = self.b.binary(crate::hlo::BinaryOp::Maximum, own, update);
        }
        self.b.dynamic_update_slice(target, update, &starts)
    }

    /// A gather from an array of sizes `whole`, and its indices.
    pub(super) fn slices(&mut self, whole: &[i64]) -> (GatherSpec, InstId) {
        let mut slice_sizes = self.part_of(whole);
        let (mut operand_batch_dims, mut indexed_dims, mut collapsed_dims) = (Vec::new(), Vec::new(), Vec::new());
        for dim in self.permutation(whole.len()).into_iter().filter(|&dim| whole[dim] > 0) {
            let role = self.rng.u32(..8);
            operand_batch_dims.extend((role == 0).then_some(dim));
            collapsed_dims.extend((1..=3).contains(&role).then_some(dim));
            indexed_dims.extend((2..=5).contains(&role).then_some(dim));
            slice_sizes[dim] = if role <= 3 { 1 } else { slice_sizes[dim] };
        }
        collapsed_dims.sort_unstable();
        operand_batch_dims.sort_unstable();
        let batch = pick(whole, &operand_batch_dims);
        let (each, rank) = (slice_sizes.iter().chain(&batch).product::<i64>(), self.rng.usize(..3));
        let listed = [batch, self.sizes(rank, (20_000 / each.max(1)).clamp(1, 70))].concat();
        let order = self.permutation(listed.len());
        let mut index_dims = pick(&listed, &order);
        let is_implicit = indexed_dims.len() == 1 && self.rng.bool();
        let index_vector_dim = if is_implicit { listed.len() } else { self.rng.usize(..=listed.len()) };
        if !is_implicit {
            index_dims.insert(index_vector_dim, indexed_dims.len() as i64);
        }
        let place = |number| order.iter().position(|&dim| dim == number).expect("a permutation");
        let indices_batch_dims =
            (0..operand_batch_dims.len()).map(place).map(|dim| dim + usize::from(dim >= index_vector_dim)).collect();
        let spanned = other_dims(whole.len(), &[&collapsed_dims[..], &operand_batch_dims].concat()).len();
        let mut window_dims = self.permutation(spanned + listed.len()).split_off(listed.len());
        window_dims.sort_unstable();
        let last = indexed_dims.iter().map(|&dim| whole[dim] - slice_sizes[dim]).min().unwrap_or(0);
        let ty = self.index_type();
        let indexing = SliceIndexing {
            window_dims,
            collapsed_dims,
            indexed_dims,
            operand_batch_dims,
            indices_batch_dims,
            index_vector_dim,
            indices_are_sorted: false,
        };
        (GatherSpec { indexing, slice_sizes }, self.wild_indices(ty, &index_dims, last))
    }

    pub(super) fn gather(&mut self) {
        let source = self.any();
        let (spec, indices) = self.slices(&self.b.dims(source.id));
        let gathered = self.b.apply(Op::Gather(Box::new(spec)), &[source.id, indices]);
        self.keep(gathered, source.bound);
    }

    pub(super) fn scatter(&mut self) {
        let target = self.any_small();
        let (ty, whole) = (self.b.ty(target), self.b.dims(target));
        let (spec, indices) = self.slices(&whole);
        let indexing = spec.indexing.clone();
        let own = self.b.apply(Op::Gather(Box::new(spec)), &[target, indices]);
        let dims = self.b.dims(own);
        let updates = if self.one_in(3) { own } else { self.small(ty, &dims) };
        let op = self.stepwise_op(ty);
        let (operands, combiner) = if self.one_in(4) {
            let combiner = self.b.computation("both", &scalars(&[ty; 4]), |b, p| {
                let results = [b.binary(op, p[0], p[2]), b.binary(op, p[1], p[3])];
                b.tuple(&results)
            });
            (vec![target, self.small(ty, &whole), indices, updates, self.small(ty, &dims)], combiner)
        } else {
            (vec![target, indices, updates], self.b.combiner(op, ty))
        };
        let spec = ScatterSpec { indexing, unique_indices: false, combiner };
        let scattered = self.b.apply(Op::Scatter(Box::new(spec)), &operands);
        self.keep(scattered, 100.0 * SMALL);
    }
}
