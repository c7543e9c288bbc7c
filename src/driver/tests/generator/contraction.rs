//! Dots and convolutions.

use super::{Generator, SMALL};
use crate::array::ElementType::{self, *};
use crate::hlo::{ConvDims, ConvSpec, DotSpec, InstId, Op, Precision, WindowDim, infer};

impl Generator<'_, '_> {
    /// An operand with these sizes in a random order, and where each of them went.
    fn shuffled_operand(&mut self, ty: ElementType, sizes: &[i64]) -> (InstId, Vec<usize>) {
        let (places, mut dims) = (self.permutation(sizes.len()), sizes.to_vec());
        places.iter().zip(sizes).for_each(|(&place, &size)| dims[place] = size);
        (self.small(ty, &dims), places)
    }

    /// A number of dimensions with at most one of `totals` elements.
    fn group(&mut self, totals: &[i64]) -> Vec<i64> {
        let total = self.one_of(totals);
        let rank = if total == 1 { self.rng.usize(..2) } else { self.one_of(&[1, 1, 1, 2]) };
        self.sizes(rank, total)
    }

    pub(super) fn dot(&mut self) {
        let (lhs, places, [batch, depth]) = if self.rng.bool() {
            let (batch, rows) = (self.group(&[1, 1, 1, 4]), self.group(&[1, 3, 8, 40, 40, 150]));
            let depth = self.group(&[1, 6, 30, 30, 100, 900]);
            let (lhs, places) = self.shuffled_operand(self.ty, &[&batch[..], &depth, &rows].concat());
            (lhs, places, [batch.len(), depth.len()])
        } else {
            let lhs = self.any_small();
            let rank = self.b.array(lhs).rank();
            let batch = usize::from(rank > 1 && self.one_in(3));
            (lhs, self.permutation(rank), [batch, self.one_of(&[1, 1, 2]).min(rank - batch)])
        };
        let shape = self.b.array(lhs).clone();
        let shared: Vec<i64> = places[..batch + depth].iter().map(|&dim| shape.dims[dim]).collect();
        let rows: i64 = places[..batch].iter().chain(&places[batch + depth..]).map(|&dim| shape.dims[dim]).product();
        let room = (1_500_000 / shape.element_count().max(1)).min(60_000 / rows.max(shared.iter().product()).max(1));
        let columns = self.group(&[1, 3, 8, 40, 40, 150, 600].map(|total: i64| total.min(room).max(1)));
        let (rhs, rhs_places) = self.shuffled_operand(shape.ty, &[shared, columns].concat());
        let spec = DotSpec {
            lhs_batch: places[..batch].to_vec(),
            rhs_batch: rhs_places[..batch].to_vec(),
            lhs_contracting: places[batch..batch + depth].to_vec(),
            rhs_contracting: rhs_places[batch..batch + depth].to_vec(),
            precision: Precision::Default,
            algorithm: None,
        };
        let mut other_dims = self.b.dims(rhs);
        if let Some(&dim) = spec.rhs_free(other_dims.len()).first().filter(|_| self.one_in(3)) {
            other_dims[dim] = (other_dims[dim] - self.rng.i64(0..3)).max(1);
            let other = self.small(shape.ty, &other_dims);
            self.contract(Op::Dot(Box::new(spec.clone())), lhs, other);
        }
        self.contract(Op::Dot(Box::new(spec)), lhs, rhs);
    }

    pub(super) fn convolution(&mut self) {
        let rank = self.one_of(&[0, 1, 1, 2, 2, 2, 3]);
        let (pixels, groups) = (self.sizes(rank, 120), self.one_of(&[1, 1, 1, 2, 3, 8]));
        let [feature_groups, batch_groups] = if self.one_in(3) { [1, groups] } else { [groups, 1] };
        let [inputs, outputs] = [(); 2].map(|()| (self.one_of(&[1, 3, 8, 17, 24]) / groups).max(1));
        let window_dim = |&extent: &i64| {
            let size = self.rng.i64(1..=extent.clamp(1, 3));
            WindowDim { reversed: self.one_in(4), ..self.window_dim(size, extent) }
        };
        let window: Vec<WindowDim> = pixels.iter().map(window_dim).collect();
        let (images, taps) = (self.rng.i64(1..3) * batch_groups, window.iter().map(|dim| dim.size).collect());
        let (lhs, input) = self.shuffled_operand(self.ty, &[vec![images, inputs * feature_groups], pixels].concat());
        let (rhs, kernel) = self.shuffled_operand(self.ty, &[vec![outputs * groups, inputs], taps].concat());
        let [input, kernel, output] = [input, kernel, self.permutation(rank + 2)].map(|places| ConvDims {
            batch: places[0],
            feature: places[1],
            spatial: places[2..].to_vec(),
        });
        // Winograd's sums are not exact.
        let precision =
            if window.iter().all(WindowDim::suits_winograd) { Precision::Highest } else { Precision::Default };
        let spec = ConvSpec { window, input, kernel, output, feature_groups, batch_groups, precision };
        // Whether padding is multiplied is left open.
        let rhs = self.finite(rhs);
        self.contract(Op::Convolution(Box::new(spec)), lhs, rhs);
    }

    fn contract(&mut self, op: Op, lhs: InstId, rhs: InstId) {
        let shape = infer::result_shape(self.b.module, &op, &[&self.b[lhs].shape, &self.b[rhs].shape], None).unwrap();
        let ty = match shape.array().ty {
            Bf16 | F16 if self.rng.bool() => F32,
            S8 | U8 | S16 if self.rng.bool() => S32,
            ty => ty,
        };
        let result = self.b.push(op, &[lhs, rhs], shape.array().with_type(ty));
        self.keep(result, SMALL * SMALL * (self.b.array(rhs).element_count() + 1) as f64);
        if self.rng.bool() {
            self.elementwise();
        }
    }
}
