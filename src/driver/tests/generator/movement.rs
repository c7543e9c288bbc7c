//! Steps that move elements to places known in advance.

use super::{Generated, Generator};
use crate::hlo::indexing::other_dims;
use crate::hlo::{BinaryOp, InstId, Op, PadDim, SliceDim};

impl Generator<'_, '_> {
    pub(super) fn movement(&mut self) {
        let mut value = self.any();
        for _ in 0..self.rng.u32(1..4) {
            if self.b.array(value.id).element_count() <= super::MOST_ELEMENTS {
                value = self.moved(value);
            }
        }
        self.keep(value.id, value.bound);
    }

    fn moved(&mut self, Generated { id, mut bound }: Generated) -> Generated {
        let (ty, dims) = (self.b.ty(id), self.b.dims(id));
        let id = match self.rng.u32(..9) {
            0 | 1 => {
                let dims = self.factors(dims.iter().product());
                self.b.reshape(id, &dims)
            }
            2 => {
                let slice = dims.iter().map(|&size| self.slice_dim(size)).collect();
                self.b.apply(Op::Slice(slice), &[id])
            }
            3 => {
                let (padding, filler) = (dims.iter().map(|&size| self.pad_dim(size)).collect(), self.small(ty, &[]));
                self.b.apply(Op::Pad(padding), &[id, filler])
            }
            4 if !dims.is_empty() => {
                let (dim, mut parts) = (self.rng.usize(..dims.len()), vec![id]);
                for _ in 0..self.rng.u32(1..4) {
                    let mut dims = dims.clone();
                    dims[dim] = self.one_of(&[dims[dim], dims[dim], dims[dim] / 2, dims[dim].min(1)]);
                    parts.push(self.small(ty, &dims));
                }
                self.rng.shuffle(&mut parts);
                self.b.concatenate(&parts, dim)
            }
            5 => self.reversed(id),
            6 if dims.len() < 5 => {
                let (dim, mut dims) = (self.rng.usize(..=dims.len()), dims);
                dims.insert(dim, self.rng.i64(1..6));
                self.b.broadcast(id, &dims, &other_dims(dims.len(), &[dim]))
            }
            7 if !dims.is_empty() => {
                let iota = self.b.iota(ty, &dims, self.rng.usize(..dims.len()));
                bound += *dims.iter().max().expect("a dimension") as f64;
                self.b.binary(BinaryOp::Maximum, id, iota)
            }
            _ => {
                let permutation = self.permutation(dims.len());
                self.b.transpose(id, &permutation)
            }
        };
        Generated { id, bound: bound.max(super::SMALL) }
    }

    pub(super) fn reversed(&mut self, id: InstId) -> InstId {
        let dims = self.subset(self.b.array(id).rank());
        self.b.apply(Op::Reverse { dims }, &[id])
    }

    fn factors(&mut self, mut count: i64) -> Vec<i64> {
        let mut dims = Vec::new();
        for _ in 0..self.rng.u32(..4) {
            let divisors: Vec<i64> = (1..=count.isqrt().max(1)).filter(|divisor| count % divisor == 0).collect();
            let size = self.one_of(&divisors);
            dims.push(size);
            count /= size;
        }
        dims.push(count);
        self.rng.shuffle(&mut dims);
        dims
    }

    fn slice_dim(&mut self, size: i64) -> SliceDim {
        if self.one_in(3) {
            return SliceDim { start: 0, limit: size, stride: 1 };
        }
        let (start, cut) = (self.rng.i64(0..=size / 2), self.rng.i64(0..=size / 3));
        SliceDim { start, limit: size - cut, stride: self.one_of(&[1, 1, 1, 2, 3]) }
    }

    fn pad_dim(&mut self, size: i64) -> PadDim {
        if self.one_in(3) {
            return PadDim::default();
        }
        let [low, high] = [(); 2].map(|()| self.rng.i64(-(size / 2).min(3)..4));
        PadDim { low, high, interior: self.one_of(&[0, 0, 0, 1, 2]) }
    }
}
