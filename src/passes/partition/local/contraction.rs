//! Dots and convolutions. Where a summed dimension is cut, each device sums its part, with zeros for the padding.

use super::Site;
use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::Formula;
use crate::hlo::*;
use crate::passes::partition::halo::Sliding;
use crate::passes::partition::spmd::{Tile, received_bytes};

impl Site<'_, '_, '_, '_> {
    fn zero_padded(&mut self, operand: usize, dims: &[usize]) -> InstId {
        let zero = self.spmd.b.float(self.spmd.b.ty(self.operands[operand].id), 0.0);
        self.spmd.masked(&self.operands[operand], dims, zero)
    }

    /// Parts travel in the result's type, as XLA's do, unless that is a float of under 16 bits or the highest precision
    /// is asked for.
    fn sum_of_parts(&mut self, op: Op, operands: &[InstId], precision: Precision) -> Tile {
        let shape = self.shape(0);
        let widens = (precision == Precision::Highest || shape.ty.bits() < 16) && !self.partial.is_empty();
        let part =
            self.spmd.b.push(op, operands, shape.with_type(if widens { shape.ty.accumulator() } else { shape.ty }));
        let mut sum = self.combined(part, BinaryOp::Add);
        // As on one device, such a float is rounded to f16 first.
        if widens && shape.ty.is_float() && shape.ty.bits() < 16 {
            sum.id = self.spmd.b.convert(sum.id, ElementType::F16);
        }
        Tile { id: self.spmd.b.convert(sum.id, shape.ty), ..sum }
    }

    pub(super) fn dot(&mut self, spec: &DotSpec) -> Tile {
        let operands = [self.zero_padded(0, &spec.lhs_contracting), self.zero_padded(1, &spec.rhs_contracting)];
        self.sum_of_parts(self.node.inst.op.clone(), &operands, spec.precision)
    }

    /// Adds the parts of two sums before they are combined, if nothing else needs either. So the gradients that meet at
    /// the input of a tensor-parallel layer take one collective.
    pub(super) fn one_reduction(&mut self, op: BinaryOp) -> Option<Tile> {
        let b = &mut *self.spmd.b;
        let sum = |position: usize| {
            let (inst, value) = (&b[self.operands[position].id], &self.graph[self.node.operands[position]]);
            let (Op::Collective(spec), &[parts]) = (&inst.op, &inst.operands[..]) else { return None };
            let adds = b.module[spec.combiner?].plain_combiner() == Some(BinaryOp::Add);
            (adds && spec.global_device_ids && value.uses == 1 && value.manual.is_empty())
                .then(|| (spec.clone(), parts))
        };
        let ((spec, lhs), (other, rhs)) = sum(0).zip(sum(1))?;
        if (spec.kind, &spec.groups, spec.dim) != (other.kind, &other.groups, other.dim) {
            return None;
        }
        let (parts, members) = (b.binary(op, lhs, rhs), spec.groups.first()?.len() as i64);
        // The two collectives that were counted are now dead, and this one is in their place.
        self.spmd.received -= received_bytes(spec.kind, b.array(parts).byte_size() as f64, members);
        let id = self.apply(Op::Collective(spec), &[parts]);
        Some(self.result(0, id))
    }

    /// Of each group, a device counts the rows that lie in its tile.
    pub(super) fn ragged_dot(&mut self, spec: &RaggedDotSpec) -> Tile {
        let (dot, ragged) = (&spec.dot, spec.lhs_ragged[0]);
        let mut operands =
            [self.zero_padded(0, &dot.lhs_contracting), self.zero_padded(1, &dot.rhs_contracting), self.operands[2].id];
        if self.operands[0].sharding.cuts(ragged) {
            let first = self.spmd.offset(&self.operands[0], ragged, ElementType::S64);
            let b = &mut *self.spmd.b;
            let ArrayShape { ty, dims: groups, .. } = b.array(operands[2]).clone();
            let (rows, sizes) = (b.dims(operands[0])[ragged] as u64, b.convert(operands[2], ElementType::S64));
            let window = Cumulative { dim: 0, reverse: false }.window(1, groups[0]);
            let (combiner, zero) = (b.combiner(BinaryOp::Add, ElementType::S64), b.int(ElementType::S64, 0));
            let ends = b.apply(Op::ReduceWindow { window, combiner }, &[sizes, zero]);
            let formula = Formula::new(b);
            let [first, sizes, ends] = [first, sizes, ends].map(|id| formula.term(id));
            operands[2] = ((ends - first).max(0).min(rows) - (ends - sizes - first).max(0).min(rows)).convert(ty).id;
        }
        self.sum_of_parts(self.node.inst.op.clone(), &operands, dot.precision)
    }

    pub(super) fn convolution(&mut self, spec: &ConvSpec) -> Tile {
        let (mut local, places) = (spec.clone(), self.shape(0).dims);
        let kernel = self.zero_padded(1, &[spec.kernel.feature]);
        let mut input = Tile { id: self.zero_padded(0, &[spec.input.feature]), ..self.operands[0].clone() };
        let tiles_of_features = self.graph.mesh.size(&self.computed[0].dims[spec.output.feature]);
        for groups in [&mut local.feature_groups, &mut local.batch_groups].into_iter().filter(|groups| **groups > 1) {
            *groups /= tiles_of_features;
        }
        let zero = self.spmd.b.float(self.spmd.b.ty(input.id), 0.0);
        for (at, window) in local.window.iter_mut().enumerate() {
            let (dim, places) = (spec.input.spatial[at], places[spec.output.spatial[at]]);
            let axes = &self.operands[0].sharding.dims[dim];
            if self.operands[1].sharding.cuts(spec.kernel.spatial[at]) {
                // Each device has some of the window's taps, which slide over the input as the places would.
                let (taps, WindowDim { stride, window_dilation, .. }) =
                    (self.spmd.b.dims(kernel)[spec.kernel.spatial[at]], *window);
                let swapped = WindowDim { size: places, stride: window_dilation, window_dilation: stride, ..*window };
                let (covered, own) =
                    self.spmd.with_halo(&input, &Sliding { dim, axes, window: swapped, places: taps }, zero);
                (input, *window) = (covered, WindowDim { size: taps, stride, window_dilation, ..own });
            } else if !axes.is_empty() {
                (input, *window) = self.spmd.with_halo(&input, &Sliding { dim, axes, window: *window, places }, zero);
            }
        }
        self.sum_of_parts(Op::Convolution(Box::new(local)), &[input.id, kernel], spec.precision)
    }
}
