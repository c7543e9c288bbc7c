//! Operations on arrays that are shorter than their bounds.
//!
//! Operands are first cropped or padded until they suit the operation, which then runs as on static arrays.
//! What lies between an array's size and its bound is unspecified in HLO, and here it is zero.

use super::element::{Element, collect};
use super::indexing::{batch_dims, spanned_dims};
use super::machine::Machine;
use super::movement::{self, resize, strided_count};
use super::value::RuntimeValue;
use super::walk::{other_dims, sizes_of};
use super::window::Sliding;
use super::{custom_call, dispatch};
use crate::array::{Array, ArrayShape, ElementType, Shape};
use crate::hlo::{DotSpec, Op};
use anyhow::{Result, ensure};

/// The arrays of a value, at full size along the dimensions that `shape` declares static.
pub fn as_declared(value: RuntimeValue, shape: &Shape) -> Vec<Array> {
    let restore = |(array, declared): (&Array, &ArrayShape)| {
        let mut dims = declared.dims.clone();
        declared.dynamic_dims.iter().for_each(|&dim| dims[dim] = array.shape().dims[dim]);
        movement::reshape(&resize(array, &dims), &dims)
    };
    RuntimeValue::flatten([value]).iter().zip(shape.arrays()).map(restore).collect()
}

pub fn size(array: &Array, dim: usize) -> Array {
    collect(ElementType::S32, &[], [Element::from_int(ElementType::S32, array.shape().dims[dim].into())])
}

pub fn read_size(size: &Array, bound: i64) -> i64 {
    Element::at(size, 0).int().clamp(0, bound.into()) as i64
}

/// Takes a size for every dimension of `shape`, and heeds those of the dynamic ones.
pub fn read_sizes(sizes: &[Array], shape: &ArrayShape) -> Vec<i64> {
    let mut dims = shape.dims.clone();
    shape.dynamic_dims.iter().for_each(|&dim| dims[dim] = read_size(&sizes[dim], dims[dim]));
    dims
}

/// A reshape that tolerates another number of elements.
pub fn reshape(array: &Array, dims: &[i64]) -> Array {
    let flat = movement::reshape(array, &[array.element_count() as i64]);
    movement::reshape(&resize(&flat, &[dims.iter().product()]), dims)
}

/// Crops arrays of one rank to their common sizes, but for dimension `free`.
pub fn agree_but_for(mut arrays: Vec<Array>, free: usize) -> Vec<Array> {
    let count = arrays.len();
    for dim in other_dims(arrays[0].shape().rank(), &[free]) {
        agree(&mut arrays, (0..count).map(|array| (array, dim)));
    }
    arrays
}

/// Crops dimensions that must be equal, each given as an operand and its dimension, to the shortest of them.
fn agree(operands: &mut [Array], dims: impl IntoIterator<Item = (usize, usize)>) {
    let dims: Vec<(usize, usize)> = dims.into_iter().collect();
    let shortest = dims.iter().map(|&(operand, dim)| operands[operand].shape().dims[dim]).min().unwrap_or(0);
    for (operand, dim) in dims {
        let mut sizes = operands[operand].shape().dims.clone();
        sizes[dim] = shortest;
        operands[operand] = resize(&operands[operand], &sizes);
    }
}

/// Crops the operands of the highest rank to their common sizes.
fn agree_everywhere(operands: &mut [Array]) {
    let rank = operands.iter().map(|operand| operand.shape().rank()).max().unwrap_or(0);
    let full: Vec<usize> = (0..operands.len()).filter(|&operand| operands[operand].shape().rank() == rank).collect();
    (0..rank).for_each(|dim| agree(operands, full.iter().map(|&operand| (operand, dim))));
}

fn agree_for_dot(operands: &mut [Array], spec: &DotSpec) {
    let pairs =
        spec.lhs_batch.iter().zip(&spec.rhs_batch).chain(spec.lhs_contracting.iter().zip(&spec.rhs_contracting));
    pairs.for_each(|(&lhs, &rhs)| agree(operands, [(0, lhs), (1, rhs)]));
}

fn pad_to_bounds(operands: &mut [Array], bounds: &[&ArrayShape]) {
    operands.iter_mut().zip(bounds).for_each(|(operand, bound)| *operand = resize(operand, &bound.dims));
}

fn pad_dim_to_bound(operand: &mut Array, dim: usize, bound: &ArrayShape) {
    let mut dims = operand.shape().dims.clone();
    if let Some(size) = dims.get_mut(dim) {
        *size = bound.dims[dim];
    }
    *operand = resize(operand, &dims);
}

/// As [`dispatch::apply`], where some operand is shorter than its shape in `bounds`.
pub fn apply(
    machine: &mut Machine,
    op: &Op,
    mut operands: Vec<Array>,
    bounds: &[&ArrayShape],
    results: &[&ArrayShape],
) -> Result<Vec<Array>> {
    let x = &mut operands[..];
    let (actual, bound) = (x[0].shape().dims.clone(), &bounds[0].dims);
    // For operations that run on padded operands, the sizes to crop the results to.
    let mut limits = vec![i64::MAX; results.iter().map(|result| result.rank()).max().unwrap_or(0)];
    match op {
        Op::Broadcast { dims: positions } => {
            let mut dims = results[0].dims.clone();
            for dim in (0..actual.len()).filter(|&dim| actual[dim] < bound[dim]) {
                dims[positions[dim]] = actual[dim];
            }
            return Ok(vec![movement::broadcast(&x[0], &dims, positions)]);
        }
        Op::Reshape => return Ok(vec![reshape(&x[0], &reshaped_dims(&actual, bound, results[0]))]),
        Op::Concatenate { dim } => operands = agree_but_for(operands, *dim),
        Op::Slice(slice) => {
            pad_to_bounds(x, bounds);
            for dim in
                (0..actual.len()).filter(|&dim| results[0].dims[dim] > 1 || results[0].dynamic_dims.contains(&dim))
            {
                limits[dim] = strided_count(actual[dim] - slice[dim].start, slice[dim].stride);
            }
        }
        Op::DynamicSlice => {
            pad_to_bounds(x, bounds);
            (0..actual.len())
                .filter(|&dim| results[0].dims[dim] == bound[dim])
                .for_each(|dim| limits[dim] = actual[dim]);
        }
        Op::DynamicUpdateSlice => {
            pad_to_bounds(&mut x[..1], bounds);
            limits = actual;
        }
        Op::Gather(spec) => {
            let indexing = &spec.indexing;
            pad_dim_to_bound(&mut x[1], indexing.index_vector_dim, bounds[1]);
            for (&operand_dim, &indices_dim) in indexing.operand_batch_dims.iter().zip(&indexing.indices_batch_dims) {
                agree(x, [(0, operand_dim), (1, indices_dim)]);
            }
            pad_to_bounds(&mut x[..1], bounds);
            for (&window_dim, dim) in indexing.window_dims.iter().zip(spanned_dims(indexing, actual.len())) {
                if spec.slice_sizes[dim] == bound[dim] {
                    limits[window_dim] = actual[dim];
                }
            }
        }
        Op::Scatter(spec) => {
            let (indices, updates) = (results.len(), results.len() + 1..x.len());
            pad_dim_to_bound(&mut x[indices], spec.indexing.index_vector_dim, bounds[indices]);
            agree_everywhere(&mut x[..indices]);
            agree_everywhere(&mut x[updates.clone()]);
            let update_dims = other_dims(x[updates.start].shape().rank(), &spec.indexing.window_dims);
            for (indices_dim, dim) in batch_dims(&spec.indexing, bounds[indices]).into_iter().zip(update_dims) {
                agree(x, updates.clone().map(|update| (update, dim)).chain([(indices, indices_dim)]));
            }
            limits.clone_from(&x[0].shape().dims);
            pad_to_bounds(&mut x[..indices], bounds);
        }
        Op::SelectAndScatter { window, .. } => x[1] = resize(&x[1], &Sliding::new(window, &actual).dims),
        Op::Scan { dim, carry_count, .. } => agree(x, (0..x.len() - carry_count).map(|input| (input, *dim))),
        Op::Dot(spec) => agree_for_dot(x, spec),
        Op::RaggedDot(spec) => {
            let ragged = spec.lhs_ragged[0];
            let has_groups = spec.dot.lhs_contracting.contains(&ragged);
            let groups = x[2].shape().dims.last().copied().filter(|_| has_groups);
            limits = groups.into_iter().chain(dot_dims(x, &spec.dot, &spec.rhs_group)).collect();
            pad_to_bounds(x, bounds);
        }
        Op::ScaledDot(spec) => {
            limits = dot_dims(x, spec, &[]);
            pad_to_bounds(x, bounds);
        }
        Op::Convolution(spec) => {
            // Missing input features and window elements are zeros, which add nothing.
            limits[spec.output.feature] = x[1].shape().dims[spec.kernel.batch];
            pad_to_bounds(&mut x[1..], &bounds[1..]);
            pad_dim_to_bound(&mut x[0], spec.input.feature, bounds[0]);
        }
        Op::BatchNormInference(spec) | Op::BatchNormTraining(spec) | Op::BatchNormGrad(spec) => {
            agree_everywhere(x);
            let feature_dim = |operand: usize| if bounds[operand].rank() == 1 { 0 } else { spec.feature_dim };
            agree(x, (0..x.len()).map(|operand| (operand, feature_dim(operand))));
        }
        Op::Fft { lengths, .. } => {
            let batch = actual.len() - lengths.len();
            limits[..batch].copy_from_slice(&actual[..batch]);
            pad_to_bounds(x, bounds);
        }
        Op::Cholesky { .. } => agree(x, [(0, actual.len() - 2), (0, actual.len() - 1)]),
        Op::TriangularSolve(spec) => {
            let (rows, columns) = (actual.len() - 2, actual.len() - 1);
            (0..rows).for_each(|dim| agree(x, [(0, dim), (1, dim)]));
            agree(x, [(0, rows), (0, columns), (1, if spec.left_side { rows } else { columns })]);
        }
        Op::CustomCall(spec) if custom_call::takes_actual_sizes(spec) => {}
        Op::CustomCall(spec) => {
            let is_batch = |dim: usize| dim + 2 < actual.len();
            let whole_matrices = x.iter().zip(bounds).all(|(operand, bound)| {
                (0..bound.rank()).all(|dim| is_batch(dim) || operand.shape().dims[dim] == bound.dims[dim])
            });
            ensure!(whole_matrices, "only the batch dimensions of `{}` may be dynamic", spec.target);
            (0..limits.len()).filter(|&dim| is_batch(dim)).for_each(|dim| limits[dim] = actual[dim]);
            pad_to_bounds(x, bounds);
        }
        Op::BitcastConvert => pad_dim_to_bound(&mut x[0], results[0].rank(), bounds[0]),
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Ternary(_)
        | Op::Compare { .. }
        | Op::Convert
        | Op::StochasticConvert
        | Op::Lgamma
        | Op::Digamma
        | Op::ReducePrecision { .. }
        | Op::Map(_)
        | Op::Reduce { .. }
        | Op::ReduceWindow { .. }
        | Op::Sort { .. } => agree_everywhere(x),
        // These take every size from one operand, or have no array for an operand.
        Op::Transpose { .. }
        | Op::Reverse { .. }
        | Op::Pad(_)
        | Op::Dft(_)
        | Op::Linalg(_)
        | Op::TopK { .. }
        | Op::GetDimensionSize { .. }
        | Op::SetDimensionSize { .. }
        | Op::DynamicReshape
        | Op::Parameter(_)
        | Op::Constant(_)
        | Op::Iota { .. }
        | Op::Size(_)
        | Op::Rng(_)
        | Op::RngBitGenerator(_)
        | Op::RngGetAndUpdateState { .. }
        | Op::Tuple
        | Op::GetTupleElement(_)
        | Op::Copy
        | Op::KeptRow
        | Op::OptimizationBarrier
        | Op::AddDependency
        | Op::AfterAll
        | Op::Call(_)
        | Op::Fusion(_)
        | Op::While { .. }
        | Op::Conditional(_)
        | Op::Infeed
        | Op::Outfeed
        | Op::Send(_)
        | Op::Recv(_)
        | Op::Collective(_)
        | Op::Exchange(_)
        | Op::ReplicaId
        | Op::PartitionId => {}
    }
    let crop = |result: &Array| {
        let dims: Vec<i64> = result.shape().dims.iter().zip(&limits).map(|(&size, &limit)| size.min(limit)).collect();
        resize(result, &dims)
    };
    Ok(dispatch::apply(machine, op, operands, results)?.iter().map(crop).collect())
}

/// The actual sizes of a dot's result.
fn dot_dims(operands: &mut [Array], spec: &DotSpec, rhs_group: &[usize]) -> Vec<i64> {
    agree_for_dot(operands, spec);
    let (lhs, rhs) = (&operands[0], &operands[1]);
    let rhs_free = other_dims(rhs.shape().rank(), &[rhs_group, &spec.rhs_batch, &spec.rhs_contracting].concat());
    [sizes_of(lhs, &spec.lhs_batch), sizes_of(lhs, &spec.lhs_free(lhs.shape().rank())), sizes_of(rhs, &rhs_free)]
        .concat()
}

/// A reshape maps runs of dimensions to runs with as many elements. One dimension of each run takes up what is
/// missing: the one declared dynamic, or else the outermost that is longer than one.
fn reshaped_dims(actual: &[i64], bound: &[i64], result: &ArrayShape) -> Vec<i64> {
    let mut dims = result.dims.clone();
    if dims.contains(&0) {
        return dims;
    }
    let product = |sizes: &[i64]| sizes.iter().product::<i64>();
    let (mut from, mut to) = (0, 0);
    while to < dims.len() {
        let (mut from_end, mut to_end) = ((from + 1).min(bound.len()), to + 1);
        while product(&bound[from..from_end]) != product(&dims[to..to_end]) {
            if product(&bound[from..from_end]) < product(&dims[to..to_end]) {
                from_end += 1;
            } else {
                to_end += 1;
            }
        }
        let flexible =
            (to..to_end).min_by_key(|dim| (!result.dynamic_dims.contains(dim), dims[*dim] == 1)).unwrap_or(to);
        dims[flexible] = product(&actual[from..from_end]) / (product(&dims[to..to_end]) / dims[flexible]);
        (from, to) = (from_end, to_end);
    }
    dims
}
