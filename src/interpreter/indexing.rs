//! `gather` and `scatter`.

use super::callee::Callee;
use super::element::Element;
use super::machine::Machine;
use super::movement::clamp_start;
use super::walk::{Walk, advance, copy, other_dims, sizes_of};
use crate::array::{Array, ArrayShape, Scalar, row_major_strides};
use crate::hlo::{GatherSpec, ScatterSpec, SliceIndexing};
use anyhow::Result;
use num_complex::Complex64;
use rustc_hash::FxHashMap;

/// A slice that would leave the operand is moved back into it.
pub fn gather(spec: &GatherSpec, operand: &Array, indices: &Array) -> Array {
    let (indexing, bounds) = (&spec.indexing, &operand.shape().dims);
    let mut dims = sizes_of(indices, &batch_dims(indexing, indices.shape()));
    for (&dim, spanned) in indexing.window_dims.iter().zip(spanned_dims(indexing, bounds.len())) {
        dims.insert(dim, spec.slice_sizes[spanned]);
    }
    let mut result = Array::zeroed(ArrayShape::new(operand.shape().ty, dims.clone()));
    if operand.element_count() == 0 {
        return result;
    }
    let mut slices = Slices::new(indexing, bounds, indices, &dims);
    while let Some(in_result) = slices.advance() {
        let start = slices.clamped_start();
        copy(operand, slices.in_operand.restart(start), &mut result, slices.in_stack.restart(in_result));
    }
    result
}

/// Applies the updates in row-major order of their indices. A slice that would leave the operand is skipped whole.
pub fn scatter(
    machine: &mut Machine,
    spec: &ScatterSpec,
    operands: &mut [Array],
    indices: &Array,
    updates: &[Array],
) -> Result<()> {
    let mut combiner = Callee::new(machine.module, spec.combiner);
    let bounds = operands[0].shape().dims.clone();
    let mut slices = Slices::new(&spec.indexing, &bounds, indices, &updates[0].shape().dims);
    // A long sum is kept in f64, and rounded once.
    let mut sums = spec.is_long_sum(machine.module, updates[0].shape()).then(FxHashMap::<usize, Complex64>::default);
    while let Some(in_updates) = slices.advance() {
        if !slices.fits() {
            continue;
        }
        let start = slices.clamped_start();
        for (target, source) in slices.in_operand.restart(start).zip(slices.in_stack.restart(in_updates)) {
            if let Some(sums) = &mut sums {
                let number = |array, position| Element::at(array, position).value().to_complex();
                *sums.entry(target).or_insert_with(|| number(&operands[0], target)) += number(&updates[0], source);
                continue;
            }
            let old = operands.iter().map(|operand| Element::at(operand, target));
            let new = updates.iter().map(|update| Element::at(update, source));
            let combined = combiner.call(machine, old.chain(new))?;
            combined.iter().zip(&mut *operands).for_each(|(element, operand)| element.store(operand, target));
        }
    }
    for (target, sum) in sums.into_iter().flatten() {
        Element::rounded(updates[0].shape().ty, Scalar::Complex(sum)).store(&mut operands[0], target);
    }
    Ok(())
}

/// The dimensions of the indices that enumerate slices.
pub fn batch_dims(indexing: &SliceIndexing, indices: &ArrayShape) -> Vec<usize> {
    other_dims(indices.rank(), &[indexing.index_vector_dim])
}

/// The operand's dimensions that `window_dims` stand for, in order.
pub fn spanned_dims(indexing: &SliceIndexing, rank: usize) -> Vec<usize> {
    other_dims(rank, &[indexing.collapsed_dims.as_slice(), &indexing.operand_batch_dims].concat())
}

/// Steps through the slices of an operand that the indices name.
/// The stack is the array that holds them all: a gather's result, or a scatter's updates.
struct Slices<'a> {
    indexing: &'a SliceIndexing,
    indices: &'a Array,
    bounds: &'a [i64],
    strides: Vec<i64>,
    sizes: Vec<i64>,
    /// The current slice's least corner, as the indices give it.
    starts: Vec<i128>,
    /// The next slice's place in the indices, whose vector dimension is counted as of size one.
    index: Vec<i64>,
    index_bounds: Vec<i64>,
    vectors: Walk,
    vector_stride: usize,
    origins: Walk,
    /// The elements of one slice, in the operand and in the stack.
    in_operand: Walk,
    in_stack: Walk,
}

impl<'a> Slices<'a> {
    fn new(indexing: &'a SliceIndexing, bounds: &'a [i64], indices: &'a Array, stack_dims: &[i64]) -> Self {
        let spanned = spanned_dims(indexing, bounds.len());
        let strides = row_major_strides(bounds);
        let mut sizes = vec![1; bounds.len()];
        for (&dim, &window_dim) in spanned.iter().zip(&indexing.window_dims) {
            sizes[dim] = stack_dims[window_dim];
        }
        let index_dims = &indices.shape().dims;
        let mut index_bounds = index_dims.clone();
        if let Some(size) = index_bounds.get_mut(indexing.index_vector_dim) {
            *size = 1;
        }
        Self {
            indexing,
            indices,
            bounds,
            starts: vec![0; bounds.len()],
            index: vec![0; index_bounds.len()],
            index_bounds,
            vectors: Walk::along(index_dims, &batch_dims(indexing, indices.shape())),
            vector_stride: row_major_strides(index_dims).get(indexing.index_vector_dim).map_or(0, |&s| s as usize),
            origins: Walk::along(stack_dims, &other_dims(stack_dims.len(), &indexing.window_dims)),
            in_operand: Walk::new(0, spanned.iter().map(|&dim| (sizes[dim], strides[dim]))),
            in_stack: Walk::along(stack_dims, &indexing.window_dims),
            strides,
            sizes,
        }
    }

    /// Moves to the next slice, and gives the position of its first element in the stack.
    fn advance(&mut self) -> Option<usize> {
        let vector = self.vectors.next()?;
        for (component, &dim) in self.indexing.indexed_dims.iter().enumerate() {
            self.starts[dim] = Element::at(self.indices, vector + component * self.vector_stride).int();
        }
        for (&dim, &indices_dim) in self.indexing.operand_batch_dims.iter().zip(&self.indexing.indices_batch_dims) {
            self.starts[dim] = self.index[indices_dim].into();
        }
        advance(&mut self.index, &self.index_bounds);
        self.origins.next()
    }

    fn fits(&self) -> bool {
        let fits = |dim: usize| (0..=(self.bounds[dim] - self.sizes[dim]).into()).contains(&self.starts[dim]);
        (0..self.bounds.len()).all(fits)
    }

    fn clamped_start(&self) -> usize {
        let offset = |dim: usize| clamp_start(self.starts[dim], self.sizes[dim], self.bounds[dim]) * self.strides[dim];
        (0..self.bounds.len()).map(offset).sum::<i64>() as usize
    }
}
