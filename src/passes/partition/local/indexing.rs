//! Operations at positions that are known only at run time. Each device subtracts its tile's offset from them.

use super::{Fold, Site};
use crate::array::ElementType;
use crate::hlo::formula::Formula;
use crate::hlo::indexing::other_dims;
use crate::hlo::*;
use crate::passes::expand::word;
use crate::passes::partition::spmd::{Tile, position_type};

impl Site<'_, '_, '_, '_> {
    /// Indices of any type, brought into `least..=most`.
    fn clamped(&mut self, indices: InstId, least: i64, most: i64, ty: ElementType) -> InstId {
        let b = &mut *self.spmd.b;
        let (lowest, highest) = b.ty(indices).integer_range();
        let bounds = [
            (BinaryOp::Maximum, lowest.max(least.into()) as i64),
            (BinaryOp::Minimum, highest.min(most.into()) as i64),
        ];
        let within = b.integer_steps(indices, &bounds);
        b.convert(within, ty)
    }

    /// Positions along `dim` in the first operand, as positions in its tile, and whether each lies in that.
    fn in_tile(&mut self, positions: InstId, dim: usize) -> (InstId, InstId) {
        let offset = self.spmd.offset(&self.operands[0], dim, self.spmd.b.ty(positions));
        let length = self.spmd.b.dims(self.operands[0].id)[dim] as u64;
        let formula = Formula::new(self.spmd.b);
        let local = formula.term(positions) - formula.term(offset);
        (local.id, (local.ge(0) & local.lt(length)).id)
    }

    /// The result, of which each element is right in `found` on the one device where all the masks hold. The others
    /// add zero to its bits, so that every float arrives unchanged.
    fn shared_by_owners(&mut self, found: InstId, masks: &[InstId]) -> Tile {
        if masks.is_empty() {
            return self.result(0, found);
        }
        let b = &mut *self.spmd.b;
        let ty = b.ty(found);
        if ty.is_complex() {
            let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| b.unary(part, found));
            let [real, imaginary] = parts.map(|part| self.shared_by_owners(part, masks));
            return Tile { id: self.spmd.b.binary(BinaryOp::Complex, real.id, imaginary.id), ..real };
        }
        let bits = if ty.is_float() { b.bitcast(found, word(ty)) } else { found };
        let zero = b.int(b.ty(bits), 0);
        let own = masks.iter().fold(bits, |bits, &mask| b.select(mask, bits, zero));
        let all = self.combined(own, if ty == ElementType::Pred { BinaryOp::Or } else { BinaryOp::Add });
        Tile { id: self.spmd.b.bitcast(all.id, ty), ..all }
    }

    /// The result, which is `tile` at a list of global positions along each of some dimensions that are cut.
    pub(super) fn pick(&mut self, mut tile: InstId, positions: &[(usize, InstId)]) -> Tile {
        let (dims, mut masks) = (self.shape(0).dims, Vec::new());
        for &(dim, positions) in positions {
            let (local, is_here) = self.in_tile(positions, dim);
            tile = self.spmd.b.take(tile, dim, local);
            masks.push(self.spmd.b.broadcast(is_here, &dims, &[dim]));
        }
        self.shared_by_owners(tile, &masks)
    }

    pub(super) fn dynamic_slice(&mut self) -> Tile {
        let (operand, mut starts, mut sizes) = (self.operands[0].clone(), self.ids().split_off(1), self.shape(0).dims);
        let mut picked = Vec::new();
        for dim in 0..sizes.len() {
            if operand.sharding.cuts(dim) && !self.computed[0].cuts(dim) {
                let ty = position_type(operand.whole[dim]);
                let start = self.clamped(starts[dim], 0, operand.whole[dim] - sizes[dim], ty);
                let b = &mut *self.spmd.b;
                let steps = b.iota(ty, &[sizes[dim]], 0);
                picked.push((dim, b.binary(BinaryOp::Add, steps, start)));
                (starts[dim], sizes[dim]) = (b.int(b.ty(starts[dim]), 0), b.dims(operand.id)[dim]);
            }
        }
        let rest = self.spmd.b.dynamic_slice(operand.id, &starts, &sizes);
        self.pick(rest, &picked)
    }

    /// Every device rewrites a part of its tile that holds all that it has of the update, so this stays in place.
    pub(super) fn dynamic_update_slice(&mut self) -> Tile {
        let (operand, whole_update) = (self.operands[0].clone(), self.operands[1].clone());
        let (mut update, mut starts, mut masks) = (whole_update.id, self.ids().split_off(2), Vec::new());
        let ty = position_type(operand.whole.iter().copied().fold(0, i64::max));
        for (dim, start) in starts.iter_mut().enumerate() {
            let size = whole_update.whole[dim];
            *start = self.clamped(*start, 0, operand.whole[dim] - size, ty);
            if operand.sharding.cuts(dim) && !whole_update.sharding.cuts(dim) {
                let offset = self.spmd.offset(&operand, dim, ty);
                let length = self.spmd.b.dims(operand.id)[dim];
                let steps = self.spmd.b.iota(ty, &[size.min(length)], 0);
                let formula = Formula::new(self.spmd.b);
                let wanted = formula.term(*start) - formula.term(offset);
                let rewritten = wanted.max(0).min((length - size).max(0) as u64);
                let sources = formula.term(steps) + (rewritten - wanted);
                update = formula.term(update).take(dim, sources).id;
                masks.push((dim, (sources.ge(0) & sources.lt(size as u64)).id));
                *start = rewritten.id;
            }
        }
        let b = &mut *self.spmd.b;
        let dims = b.dims(update);
        let old = b.dynamic_slice(operand.id, &starts, &dims);
        for (dim, mask) in masks {
            let is_updated = b.broadcast(mask, &dims, &[dim]);
            update = b.select(is_updated, update, old);
        }
        let id = b.dynamic_update_slice(operand.id, update, &starts);
        self.result(0, id)
    }

    /// The indices, made local along each dimension of the operand that is cut and of which a slice is one element.
    /// They are first brought within `margin` of the array. Also gives, for each such dimension, which lie in the tile.
    fn local_indices(
        &mut self,
        indices: InstId,
        indexing: &SliceIndexing,
        sizes: &[i64],
        margin: i64,
    ) -> (InstId, Vec<InstId>) {
        let operand = self.operands[0].clone();
        let is_moved = |dim: usize| operand.sharding.cuts(dim) && sizes[dim] == 1;
        if !indexing.indexed_dims.iter().any(|&dim| is_moved(dim)) {
            return (indices, Vec::new());
        }
        let (dims, vector) = (self.spmd.b.dims(indices), indexing.index_vector_dim);
        let ty = position_type(operand.whole.iter().copied().fold(0, i64::max));
        let listed = Vec::from_iter(other_dims(dims.len(), &[vector]).into_iter().map(|dim| dims[dim]));
        let one_component = [&listed[..vector], &[1], &listed[vector..]].concat();
        let (mut components, mut masks) = (Vec::new(), Vec::new());
        for (number, &dim) in indexing.indexed_dims.iter().enumerate() {
            let given = if vector < dims.len() { self.spmd.b.pick(indices, vector, number as i64) } else { indices };
            let mut component = self.clamped(given, -margin, operand.whole[dim] - sizes[dim] + margin, ty);
            if is_moved(dim) {
                let (local, is_here) = self.in_tile(component, dim);
                component = local;
                masks.push(is_here);
            }
            components.push(self.spmd.b.reshape(component, &one_component));
        }
        (self.spmd.b.concatenate(&components, vector), masks)
    }

    pub(super) fn gather(&mut self, spec: &GatherSpec) -> Tile {
        let (operand, dims) = (self.operands[0].clone(), self.shape(0).dims);
        let (indices, masks) = self.local_indices(self.operands[1].id, &spec.indexing, &spec.slice_sizes, 0);
        let mut local = spec.clone();
        local.slice_sizes.iter_mut().zip(self.spmd.b.dims(operand.id)).for_each(|(size, most)| *size = most.min(*size));
        local.indexing.indices_are_sorted = false;
        let found = self.apply(Op::Gather(Box::new(local)), &[operand.id, indices]);
        let listed = other_dims(dims.len(), &spec.indexing.window_dims);
        let masks = Vec::from_iter(masks.into_iter().map(|mask| self.spmd.b.broadcast(mask, &dims, &listed)));
        self.shared_by_owners(found, &masks)
    }

    /// An update for another device's tile is out of bounds, and so dropped. If the updates are dealt out, each device
    /// applies its own, and the results are combined.
    pub(super) fn scatter(&mut self, spec: &ScatterSpec) -> Vec<Tile> {
        let (count, mut operands) = (self.operands.len() / 2, self.ids());
        let (indices, update) = (self.operands[count].clone(), self.operands[count + 1].clone());
        let sizes = spec.indexing.window_sizes(self.operands[0].whole.len(), &update.whole);
        operands[count] = self.local_indices(indices.id, &spec.indexing, &sizes, 1).0;
        let mut local = spec.clone();
        local.indexing.indices_are_sorted = false;
        // The indices in padding may be any.
        let has_padding =
            indices.whole.iter().zip(&indices.sharding.dims).any(|(size, axes)| size % self.graph.mesh.size(axes) != 0);
        local.unique_indices &= !has_padding;
        let plain = match Fold::of(self.spmd.b.module, spec.combiner) {
            Some(Fold::Plain(plain)) if !self.partial.is_empty() => plain,
            _ => {
                let value = self.apply(Op::Scatter(Box::new(local)), &operands);
                return self.results(value);
            }
        };
        let identity = self.spmd.b.constant(plain.identity(self.spmd.b.ty(update.id)));
        operands[2] = self.spmd.masked(&update, &other_dims(update.whole.len(), &spec.indexing.window_dims), identity);
        operands[0] = self.counted_once(operands[0], plain);
        let part = self.apply(Op::Scatter(Box::new(local)), &operands);
        vec![self.combined(part, plain.0)]
    }
}
