//! Data movement that depends on a condition or on data.

use super::{Elements, store};
use crate::array::ElementType;
use crate::hlo::indexing::padded_index;
use crate::hlo::{GatherSpec, Inst, InstId, PadDim};
use crate::index::{Expr, linearize, reshape};
use crate::kernel::{Binary, Builder, Value};
use crate::lower::math;

impl Elements<'_> {
    pub(super) fn pad(&mut self, b: &mut Builder, inst: &Inst, padding: &[PadDim], index: &[Expr]) -> Vec<Value> {
        let read = padded_index(padding, &self.fusion.computation.array(inst.operands[0]).dims, index);
        let filler = self.values(b, inst.operands[1], &[]);
        self.guarded(
            b,
            &read.guards,
            |e, b, inside| if inside { e.values(b, inst.operands[0], &read.index) } else { filler.clone() },
        )
    }

    /// Finds the part by bisection.
    pub(super) fn concatenate(&mut self, b: &mut Builder, parts: &[InstId], dim: usize, index: &[Expr]) -> Vec<Value> {
        if let [only] = parts {
            return self.values(b, *only, index);
        }
        let (first, second) = parts.split_at(parts.len() / 2);
        let boundary: i64 = first.iter().map(|&part| self.fusion.computation.array(part).dims[dim]).sum();
        let mut shifted = index.to_vec();
        shifted[dim] = &index[dim] - boundary;
        self.guarded(b, &[(index[dim].clone(), boundary)], |e, b, in_first| {
            if in_first { e.concatenate(b, first, dim, index) } else { e.concatenate(b, second, dim, &shifted) }
        })
    }

    pub(super) fn dynamic_slice(&mut self, b: &mut Builder, inst: &Inst, index: &[Expr]) -> Value {
        let whole = &self.fusion.computation.array(inst.operands[0]).dims;
        let source = self.offset_by_starts(b, &inst.operands[1..], whole, &inst.shape.array().dims, index);
        self.value(b, inst.operands[0], &source)
    }

    /// One element of a `dynamic-update-slice`, at `index` in an array of sizes `dims` that is as large as the update.
    pub(super) fn store_update(&mut self, b: &mut Builder, inst: &Inst, index: &[Expr], dims: &[i64]) {
        let (whole, part) = (inst.shape.array(), &self.fusion.computation.array(inst.operands[1]).dims);
        let index = reshape(index, dims, part);
        let target = self.offset_by_starts(b, &inst.operands[2..], &whole.dims, part, &index);
        let value = self.value(b, inst.operands[1], &index);
        store(b, self.output(0), whole.ty, &linearize(&target, &whole.dims), value);
    }

    /// The index in an array of sizes `whole` for `index` in a part of it that begins at the scalars `starts`.
    pub(super) fn offset_by_starts(
        &mut self,
        b: &mut Builder,
        starts: &[InstId],
        whole: &[i64],
        part: &[i64],
        index: &[Expr],
    ) -> Vec<Expr> {
        (0..index.len())
            .map(|dim| self.clamped_start(b, starts[dim], &[], whole[dim] - part[dim]) + &index[dim])
            .collect()
    }

    pub(super) fn gather(&mut self, b: &mut Builder, inst: &Inst, spec: &GatherSpec, index: &[Expr]) -> Value {
        let (indexing, [operand, indices]) =
            (&spec.indexing, [0, 1].map(|number| self.fusion.computation.array(inst.operands[number])));
        let start = |(component, &dim): (usize, &usize)| {
            let last = operand.dims[dim] - spec.slice_sizes[dim].max(1);
            self.clamped_start(b, inst.operands[1], &indexing.start_index(indices.rank(), index, component), last)
        };
        let starts: Vec<Expr> = indexing.indexed_dims.iter().enumerate().map(start).collect();
        self.value(b, inst.operands[0], &indexing.operand_index(operand.rank(), indices.rank(), index, &starts))
    }

    /// An element of an integer array, in 32 bits or more, and in enough to hold `last`.
    pub fn given_start(&mut self, b: &mut Builder, id: InstId, index: &[Expr], last: i64) -> Value {
        let (ty, given) = (self.fusion.computation.array(id).ty, self.value(b, id, index));
        let wide = if ty.bits() <= 32 && i32::try_from(last).is_ok() { ElementType::S32 } else { ElementType::S64 };
        math::convert(b, ty, wide, given)
    }

    /// An element of an integer array, clamped to `0..=last`.
    pub fn clamped_start(&mut self, b: &mut Builder, id: InstId, index: &[Expr], last: i64) -> Expr {
        let (ty, given) = (self.fusion.computation.array(id).ty, self.given_start(b, id, index, last));
        let raised = if ty.is_signed() { b.binary(Binary::Max, given, 0) } else { given };
        let clamped = b.binary(Binary::UMin, raised, last);
        b.as_index(clamped, 0, last)
    }
}
