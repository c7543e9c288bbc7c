//! Operations that move elements by amounts that are known when compiling.

use super::Site;
use crate::hlo::{BinaryOp, InstId, Op, PadDim, SliceDim, WindowDim};
use crate::passes::partition::halo::Sliding;
use crate::passes::partition::spmd::{Tile, position_type};

impl Site<'_, '_, '_, '_> {
    /// A tile of zeros like `like`, but of the result's size along `dim`.
    fn blank(&mut self, like: InstId, dim: usize) -> InstId {
        let mut shape = self.spmd.b.array(like).clone();
        shape.dims[dim] = self.shape(0).dims[dim];
        self.spmd.b.full(&shape, 0.0)
    }

    pub(super) fn iota(&mut self, dim: usize) -> Tile {
        let shape = self.shape(0);
        let id = if self.computed[0].cuts(dim) {
            let positions = self.spmd.positions(&shape.dims, dim, &self.computed[0].dims[dim]);
            self.spmd.b.convert(positions, shape.ty)
        } else {
            self.spmd.b.iota(shape.ty, &shape.dims, dim)
        };
        self.result(0, id)
    }

    pub(super) fn reverse(&mut self, dims: &[usize]) -> Tile {
        let (mut tile, sharding) = (self.operands[0].clone(), self.computed[0].clone());
        for &dim in dims.iter().filter(|&&dim| sharding.cuts(dim)) {
            let (base, size, length) = (self.blank(tile.id, dim), tile.whole[dim], self.shape(0).dims[dim]);
            tile.id = self.spmd.fetch(base, &tile, dim, &sharding.dims[dim], |position| size - (position + 1) * length);
        }
        let id = self.apply(self.node.inst.op.clone(), &[tile.id]);
        self.result(0, id)
    }

    pub(super) fn slice(&mut self, slice: &[SliceDim]) -> Tile {
        let (mut tile, sizes) = (self.operands[0].clone(), self.shape(0).dims);
        let zero = self.spmd.b.float(self.spmd.b.ty(tile.id), 0.0);
        let (mut picked, mut moved) = (Vec::new(), Vec::new());
        // What needs no other device is cut first, so that less is sent.
        for (dim, &part) in slice.iter().enumerate() {
            if !tile.sharding.cuts(dim) {
                tile.id = self.spmd.b.strided_slice_in_dim(tile.id, dim, part);
            } else if self.computed[0].cuts(dim) {
                moved.push((dim, part));
            } else {
                let steps = self.spmd.b.iota(position_type(tile.whole[dim]), &[sizes[dim]], 0);
                let scale = [(BinaryOp::Multiply, part.stride.min(tile.whole[dim])), (BinaryOp::Add, part.start)];
                picked.push((dim, self.spmd.b.integer_steps(steps, &scale)));
            }
        }
        for (dim, SliceDim { start, stride, .. }) in moved {
            let window = WindowDim { stride, pad_low: -start, ..WindowDim::of_size(1) };
            let sliding = Sliding { dim, axes: &self.computed[0].dims[dim], window, places: sizes[dim] };
            let covered = self.spmd.with_halo(&tile, &sliding, zero).0.id;
            let limit = self.spmd.b.dims(covered)[dim];
            tile.id = self.spmd.b.strided_slice_in_dim(covered, dim, SliceDim { start: 0, limit, stride });
        }
        self.pick(tile.id, &picked)
    }

    pub(super) fn pad(&mut self, padding: &[PadDim]) -> Tile {
        let (mut tile, fill, mut local) = (self.operands[0].clone(), self.operands[1].id, padding.to_vec());
        for (dim, own) in local.iter_mut().enumerate() {
            if self.computed[0].cuts(dim) && *own != PadDim::default() {
                let window = WindowDim { pad_low: own.low, base_dilation: own.interior + 1, ..WindowDim::of_size(1) };
                let sliding =
                    Sliding { dim, axes: &self.computed[0].dims[dim], window, places: self.shape(0).dims[dim] };
                let (covered, window) = self.spmd.with_halo(&tile, &sliding, fill);
                tile = covered;
                *own = PadDim { low: window.pad_low, high: window.pad_high, interior: window.base_dilation - 1 };
            }
        }
        let id = self.apply(Op::Pad(local), &[tile.id, fill]);
        self.result(0, id)
    }

    pub(super) fn concatenate(&mut self, dim: usize) -> Tile {
        if !self.computed[0].cuts(dim) {
            return self.unchanged(Op::Concatenate { dim }).remove(0);
        }
        let (mut joined, length, mut before) = (self.blank(self.operands[0].id, dim), self.shape(0).dims[dim], 0);
        // Short parts are whole on every device. There may be thousands, so each run of them is fetched as one.
        for run in self.operands.chunk_by(|a, b| !a.sharding.cuts(dim) && !b.sharding.cuts(dim)) {
            let id = self.spmd.b.concatenate(&Vec::from_iter(run.iter().map(|part| part.id)), dim);
            let mut part = Tile { id, ..run[0].clone() };
            part.whole[dim] = run.iter().map(|part| part.whole[dim]).sum();
            joined =
                self.spmd.fetch(joined, &part, dim, &self.computed[0].dims[dim], |position| position * length - before);
            before += part.whole[dim];
        }
        self.result(0, joined)
    }
}
