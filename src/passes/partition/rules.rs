//! The [`Rule`] of each operation. `local/` keeps the promises that these make.

use super::local::Fold;
use super::rule::Role::{Parallel, Reduced, Whole};
use super::rule::{Place, Role, Rule};
use crate::array::{ArrayShape, ElementType};
use crate::artifact::gcd;
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::indexing::other_dims;
use crate::hlo::*;

/// An operand shorter than this fraction of its result is replicated, since each of its tiles would go to many devices.
const LEAST_SHARE: i64 = 8;

/// `arrays` are the operands, of which there are `operands`, and then the results.
pub fn rule_of(module: &Module, op: &Op, arrays: &[&ArrayShape], operands: usize) -> Rule {
    let mut r = Rules { rule: Rule::new(arrays.iter().map(|array| array.rank())), arrays, result: operands };
    if arrays.is_empty() || arrays.iter().any(|array| array.element_count() == 0 || !array.dynamic_dims.is_empty()) {
        return r.rule;
    }
    let (rank, result) = (arrays[0].rank(), operands);
    match op {
        ops!(Elementwise) | Op::Map(_) | Op::Copy | Op::Iota { .. } | Op::Reverse { .. } => r.alike(|_| Parallel),
        Op::BitcastConvert => r.batch(rank.min(arrays[1].rank())),
        Op::Broadcast { dims } => {
            for dim in 0..arrays[1].rank() {
                let source = dims.iter().position(|&position| position == dim).map(|own| (0, own));
                r.add(Parallel, [(1, dim)].into_iter().chain(source));
            }
        }
        Op::Reshape => r.reshape(),
        Op::Transpose { permutation } => {
            permutation.iter().enumerate().for_each(|(dim, &source)| r.add(Parallel, [(1, dim), (0, source)]));
        }
        Op::Slice(_) => r.slice(is_short_slice),
        Op::DynamicSlice => r.slice(|whole, part| whole != part),
        Op::Pad(_) => r.assembled(1),
        Op::Concatenate { .. } => r.assembled(operands),
        Op::DynamicUpdateSlice => {
            for dim in 0..rank {
                let update = (arrays[1].dims[dim] == arrays[0].dims[dim]).then_some((1, dim));
                r.add(Parallel, [(result, dim), (0, dim)].into_iter().chain(update));
            }
        }
        Op::Gather(spec) => r.gather(spec),
        Op::Scatter(spec) => {
            let is_plain = matches!(Fold::of(module, spec.combiner), Some(Fold::Plain(_)));
            r.scatter(&spec.indexing, if is_plain { Reduced } else { Whole });
        }
        Op::Reduce { dims, combiner } => {
            let inputs = |dim| (0..operands / 2).map(move |input| (input, dim));
            for (position, dim) in other_dims(rank, dims).into_iter().enumerate() {
                r.add(Parallel, inputs(dim).chain(r.results(position)));
            }
            let (fold, slowest) =
                (Fold::of(module, *combiner), dims.iter().filter(|&&dim| arrays[0].dims[dim] > 1).min());
            for dim in dims {
                // A choice may depend on the order of its terms, which only parts of the slowest dimension keep.
                let is_shared = matches!(fold, Some(Fold::Plain(_))) || fold.is_some() && Some(dim) == slowest;
                r.add(if is_shared { Reduced } else { Whole }, inputs(*dim));
            }
        }
        Op::ReduceWindow { window, combiner } => {
            let fold = Fold::of(module, *combiner);
            let scans = matches!(fold, Some(Fold::Plain(_))) && Cumulative::of(window, &arrays[0].dims).is_some();
            for (dim, window) in window.iter().enumerate() {
                let slides = fold.is_some() && has_halo(window, arrays[0].dims[dim], arrays[result].dims[dim]);
                let role = if scans || slides || *window == WindowDim::of_size(1) { Parallel } else { Whole };
                r.add(role, r.results(dim).chain((0..operands / 2).map(|input| (input, dim))));
            }
        }
        Op::SelectAndScatter { window, scatter, .. } => {
            let is_plain = matches!(Fold::of(module, *scatter), Some(Fold::Plain(_)));
            for (dim, window) in window.iter().enumerate() {
                // No value can stand for padding, since the selection might choose it. JAX pads the operand itself.
                let is_dense = *window == WindowDim { stride: window.stride, ..WindowDim::of_size(window.size) };
                let windows = arrays[1].dims[dim];
                let slides = is_plain && is_dense && windows > 1 && has_halo(window, arrays[0].dims[dim], windows);
                let role = if slides || *window == WindowDim::of_size(1) { Parallel } else { Whole };
                r.add(role, [(result, dim), (0, dim), (1, dim)]);
            }
        }
        &Op::Sort { dim: sorted, .. } => r.alike(|dim| if dim == sorted { Whole } else { Parallel }),
        Op::TopK { .. } => {
            r.batch(rank - 1);
            r.add(Reduced, [(0, rank - 1)]);
        }
        // This type has no zero to fill padding and halos with.
        ops!(Contraction) | Op::RaggedDot(_) if arrays.iter().any(|array| array.ty == ElementType::F8E8M0Fnu) => {}
        Op::Dot(spec) => r.dot(spec),
        Op::RaggedDot(spec) => r.ragged_dot(spec),
        Op::Convolution(spec) => r.convolution(spec),
        Op::Fft { lengths, .. } => {
            let same = (0..rank).take_while(|&dim| arrays[0].dims[dim] == arrays[1].dims[dim]);
            same.for_each(|dim| r.add(if dim + lengths.len() < rank { Parallel } else { Whole }, [(0, dim), (1, dim)]));
        }
        Op::Cholesky { .. } | Op::TriangularSolve(_) => r.matrices(rank - 2),
        Op::CustomCall(spec) => match classify(spec) {
            Ok(CustomCallKind::Lgamma | CustomCallKind::Digamma) => r.alike(|_| Parallel),
            Ok(CustomCallKind::Linalg(call)) if rank >= 2 => r.matrices(call.routine.batch_rank(arrays[0])),
            Ok(CustomCallKind::ApproxTopK { dim: searched }) => {
                let ranked = Vec::from_iter((0..arrays.len()).filter(|&array| arrays[array].rank() == rank));
                for dim in (0..rank).filter(|&dim| dim != searched) {
                    r.add(Parallel, ranked.iter().map(|&array| (array, dim)));
                }
            }
            _ => {}
        },
        // In a `shard_map` that leaves some axes to us.
        Op::Collective(spec) if spec.kind != CollectiveKind::RaggedAllToAll => {
            let agree =
                |dim: &usize| arrays.iter().all(|it| it.rank() == rank && it.dims[*dim] == arrays[0].dims[*dim]);
            for dim in (0..rank).filter(|&dim| Some(dim) != spec.dim).filter(agree) {
                r.add(Parallel, (0..arrays.len()).map(|array| (array, dim)));
            }
        }
        _ => {}
    }
    r.rule
}

/// For arrays of one shape that pass through unchanged.
pub fn identity(shape: &ArrayShape) -> Rule {
    rule_of(&Module::new(""), &Op::Copy, &[shape, shape], 1)
}

/// Whether each tile of the result needs little more than the matching tile of the operand.
fn has_halo(window: &WindowDim, operand: i64, result: i64) -> bool {
    let (dilated, overlap) = ((operand - 1) * window.base_dilation + 1, (window.size - 1) * window.window_dilation);
    operand > 1 && overlap <= dilated / 2 && result * window.stride <= dilated * LEAST_SHARE
}

/// Whether a slice lies on so few devices that they had best give it to all, and not deal it out.
fn is_short_slice(whole: i64, part: i64) -> bool {
    part < whole && (part == 1 || part * LEAST_SHARE < whole)
}

struct Rules<'a> {
    rule: Rule,
    arrays: &'a [&'a ArrayShape],
    /// The position of the first result.
    result: usize,
}

impl Rules<'_> {
    /// The first place gives the size.
    fn add(&mut self, role: Role, places: impl IntoIterator<Item = Place>) {
        let mut places = places.into_iter().peekable();
        let &(array, dim) = places.peek().expect("a place");
        self.rule.add(self.arrays[array].dims[dim], role, places);
    }

    fn results(&self, dim: usize) -> impl Iterator<Item = Place> + use<> {
        (self.result..self.arrays.len()).map(move |array| (array, dim))
    }

    fn everywhere(&self, dim: usize) -> impl Iterator<Item = Place> + use<> {
        (0..self.arrays.len()).map(move |array| (array, dim))
    }

    /// For arrays that all have the same sizes.
    fn alike(&mut self, role: impl Fn(usize) -> Role) {
        if self.arrays.iter().all(|array| array.dims == self.arrays[0].dims) {
            (0..self.arrays[0].rank()).for_each(|dim| self.add(role(dim), self.everywhere(dim)));
        }
    }

    fn batch(&mut self, rank: usize) {
        (0..rank).for_each(|dim| self.add(Parallel, self.everywhere(dim)));
    }

    /// A batch of matrices has no padding, on which an iteration might not converge.
    fn matrices(&mut self, batch_rank: usize) {
        let batch = &self.arrays[0].dims[..batch_rank];
        if self.arrays.iter().all(|array| array.dims.starts_with(batch)) {
            (0..batch_rank).for_each(|dim| self.rule.add_even(batch[dim], Parallel, self.everywhere(dim)));
        }
    }

    fn reshape(&mut self) {
        // Each side's dimensions that are still to be matched, the next last, with what is left of their sizes.
        let [mut from, mut to] = [0, 1].map(|array| {
            Vec::from_iter(self.arrays[array].dims.iter().copied().enumerate().filter(|&(_, size)| size > 1).rev())
        });
        while let (Some((source, left)), Some((target, right))) = (from.pop(), to.pop()) {
            let (common, places) = (gcd(left, right), [(0, source), (1, target)]);
            match [self.arrays[0].dims[source], self.arrays[1].dims[target]] == [common; 2] {
                true => self.add(Parallel, places),
                false => self.rule.add_even(common, Parallel, places),
            }
            let (mut left, mut right) = (left / common, right / common);
            if left == 1 || right == 1 {
                from.extend((left > 1).then_some((source, left)));
                to.extend((right > 1).then_some((target, right)));
                continue;
            }
            // The sides share nothing until both end a dimension at the same element.
            while left != right {
                let (product, side) = if left < right { (&mut left, &mut from) } else { (&mut right, &mut to) };
                *product *= side.pop().expect("sides of equal size").1;
            }
        }
    }

    /// Where the part `is_picked`, the devices that have its elements give them to all.
    fn slice(&mut self, is_picked: fn(i64, i64) -> bool) {
        for (dim, (&whole, &part)) in self.arrays[0].dims.iter().zip(&self.arrays[self.result].dims).enumerate() {
            match is_picked(whole, part) {
                true => self.add(Reduced, [(0, dim)]),
                false => self.add(Parallel, [(self.result, dim), (0, dim)]),
            }
        }
    }

    /// For a result that is put together from the first `parts` operands.
    fn assembled(&mut self, parts: usize) {
        let arrays = self.arrays;
        for (dim, &size) in arrays[self.result].dims.iter().enumerate() {
            let is_comparable = |own: i64| own > 1 && own * LEAST_SHARE >= size && size * LEAST_SHARE >= own;
            let sources = (0..parts).filter(|&part| is_comparable(arrays[part].dims[dim])).map(|part| (part, dim));
            self.add(Parallel, self.results(dim).chain(sources));
        }
    }

    fn gather(&mut self, GatherSpec { indexing, slice_sizes }: &GatherSpec) {
        let [operand, indices, result] = [0, 1, 2].map(|array| self.arrays[array]);
        for (index_dim, dim, batch) in listed_dims(indexing, indices, result) {
            self.add(Parallel, [(1, index_dim), (2, dim)].into_iter().chain(batch.map(|dim| (0, dim))));
        }
        for (source, &dim) in indexing.operand_window_dims(operand.rank()).into_iter().zip(&indexing.window_dims) {
            if slice_sizes[source] == operand.dims[source] {
                self.add(Parallel, [(0, source), (2, dim)]);
            }
        }
        for &dim in indexing.indexed_dims.iter().filter(|&&dim| slice_sizes[dim] == 1) {
            self.add(Reduced, [(0, dim)]);
        }
    }

    /// `listed` is the role of the dimensions that only count updates.
    fn scatter(&mut self, indexing: &SliceIndexing, listed: Role) {
        let (count, first_result) = (self.result / 2, self.result);
        let [target, indices, update] = [0, count, count + 1].map(|array| self.arrays[array]);
        let targets = |dim| (0..count).chain(first_result..first_result + count).map(move |array| (array, dim));
        let updates = |dim| (count + 1..first_result).map(move |array| (array, dim));
        for (index_dim, dim, batch) in listed_dims(indexing, indices, update) {
            let role = if batch.is_some() { Parallel } else { listed.clone() };
            self.add(role, updates(dim).chain([(count, index_dim)]).chain(batch.into_iter().flat_map(targets)));
        }
        for (own, &dim) in indexing.operand_window_dims(target.rank()).into_iter().zip(&indexing.window_dims) {
            if update.dims[dim] == target.dims[own] {
                self.add(Parallel, targets(own).chain(updates(dim)));
            }
        }
        let window = indexing.window_sizes(target.rank(), &update.dims);
        indexing.indexed_dims.iter().filter(|&&dim| window[dim] == 1).for_each(|&dim| self.add(Parallel, targets(dim)));
    }

    fn summed(&self) -> Role {
        if self.arrays[self.result].ty == ElementType::Pred { Whole } else { Reduced }
    }

    fn dot(&mut self, spec: &DotSpec) {
        let batch = spec.lhs_batch.iter().zip(&spec.rhs_batch).map(|(&lhs, &rhs)| vec![(0, lhs), (1, rhs)]);
        let lhs = spec.lhs_free(self.arrays[0].rank()).into_iter().map(|dim| vec![(0, dim)]);
        let rhs = spec.rhs_free(self.arrays[1].rank()).into_iter().map(|dim| vec![(1, dim)]);
        for (dim, places) in batch.chain(lhs).chain(rhs).enumerate() {
            self.add(Parallel, places.into_iter().chain([(2, dim)]));
        }
        for (&lhs, &rhs) in spec.lhs_contracting.iter().zip(&spec.rhs_contracting) {
            self.add(self.summed(), [(0, lhs), (1, rhs)]);
        }
    }

    /// Only with one list of groups, which stay whole.
    fn ragged_dot(&mut self, RaggedDotSpec { dot, rhs_group, .. }: &RaggedDotSpec) {
        if self.arrays[2].rank() != 1 || !dot.lhs_batch.is_empty() {
            return;
        }
        let lhs = dot.lhs_free(self.arrays[0].rank()).into_iter().map(|dim| (0, dim));
        let rhs = dot.rhs_free(self.arrays[1].rank()).into_iter().filter(|dim| !rhs_group.contains(dim));
        // With a ragged depth, the result starts with the groups.
        for (place, dim) in lhs.chain(rhs.map(|dim| (1, dim))).zip(usize::from(rhs_group.is_empty())..) {
            self.add(Parallel, [place, (3, dim)]);
        }
        for (&lhs, &rhs) in dot.lhs_contracting.iter().zip(&dot.rhs_contracting) {
            self.add(self.summed(), [(0, lhs), (1, rhs)]);
        }
    }

    fn convolution(&mut self, spec: &ConvSpec) {
        let ConvSpec { input, kernel, output, .. } = spec;
        let (batches, outputs) = ([(0, input.batch), (2, output.batch)], [(1, kernel.batch), (2, output.feature)]);
        let (groups, grouped) = match spec.batch_groups {
            1 => (spec.feature_groups, (0, input.feature)),
            groups => (groups, (0, input.batch)),
        };
        if spec.batch_groups == 1 {
            self.add(Parallel, batches);
        }
        if spec.feature_groups == 1 {
            self.add(self.summed(), [(0, input.feature), (1, kernel.feature)]);
        }
        match groups {
            1 => self.add(Parallel, outputs),
            _ => self.rule.add_even(groups, Parallel, outputs.into_iter().chain([grouped])),
        }
        for (at, window) in spec.window.iter().enumerate() {
            let (source, result) = ((0, input.spatial[at]), (2, output.spatial[at]));
            let (length, places) = (self.arrays[0].dims[source.1], self.arrays[2].dims[result.1]);
            // For a filter's gradient the window is long and takes few places, so the two swap parts.
            let swapped =
                WindowDim { size: places, stride: window.window_dilation, window_dilation: window.stride, ..*window };
            if places >= window.size && has_halo(window, length, places) {
                self.add(Parallel, [result, source]);
            } else if !window.reversed && has_halo(&swapped, length, window.size) {
                // A tap of padding would multiply a real element by zero, which makes NaN of an infinity.
                self.rule.add_even(window.size, self.summed(), [(1, kernel.spatial[at]), source]);
            }
        }
    }
}

/// Each dimension over which the indices list slices: where it lies in them, where in the array of slices, and where in
/// the operand if it is a batch.
fn listed_dims(
    indexing: &SliceIndexing,
    indices: &ArrayShape,
    slices: &ArrayShape,
) -> Vec<(usize, usize, Option<usize>)> {
    let batch = |dim| Some(indexing.operand_batch_dims[indexing.indices_batch_dims.iter().position(|&it| it == dim)?]);
    let own = other_dims(indices.rank(), &[indexing.index_vector_dim]).into_iter();
    own.zip(other_dims(slices.rank(), &indexing.window_dims)).map(|(own, dim)| (own, dim, batch(own))).collect()
}
