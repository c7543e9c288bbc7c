//! `gather` and `scatter` on dynamic arrays. As in XLA, indices range over the bounds. Padding that is read gives zeros.

use super::movement::widened;
use super::value::{Padded, SizedValue, shared_sizes};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::Formula;
use crate::hlo::{Builder, GatherSpec, InstId, Op, ScatterSpec, SliceIndexing};

/// The operand's dimensions that a slice keeps, each with its place in the slices' array.
fn window_dims(indexing: &SliceIndexing, rank: usize) -> Vec<(usize, usize)> {
    let kept =
        (0..rank).filter(|dim| !indexing.collapsed_dims.contains(dim) && !indexing.operand_batch_dims.contains(dim));
    kept.zip(indexing.window_dims.iter().copied()).collect()
}

/// The indices' dimensions that count slices, each with its place in the slices' array.
fn batch_dims(indexing: &SliceIndexing, indices: &Padded) -> Result<Vec<(usize, usize)>, String> {
    if indices.sizes.get(indexing.index_vector_dim).is_some_and(Option::is_some) {
        return Err("an index vector cannot have a dynamic length".into());
    }
    let own = (0..indices.sizes.len()).filter(|&dim| dim != indexing.index_vector_dim);
    Ok(own.zip((0..).filter(|dim| !indexing.window_dims.contains(dim))).collect())
}

pub fn gather(
    b: &mut Builder,
    spec: &GatherSpec,
    operand: &Padded,
    indices: &Padded,
    result: &ArrayShape,
) -> Result<Padded, String> {
    let (indexing, bounds) = (&spec.indexing, b.dims(operand.data));
    let mut sizes = vec![None; result.rank()];
    for (dim, place) in window_dims(indexing, bounds.len()) {
        sizes[place] = operand.sizes[dim].filter(|_| spec.slice_sizes[dim] == bounds[dim]);
    }
    for (dim, place) in batch_dims(indexing, indices)? {
        sizes[place] = indices.sizes[dim];
    }
    let zeroed = operand.zeroed(b, (0..bounds.len()).filter(|dim| !indexing.operand_batch_dims.contains(dim)));
    let spec = GatherSpec { indexing: SliceIndexing { indices_are_sorted: false, ..indexing.clone() }, ..spec.clone() };
    let shape = ArrayShape::new(result.ty, &result.dims[..]);
    Ok(Padded { data: b.push(Op::Gather(Box::new(spec)), &[zeroed, indices.data], shape), sizes })
}

/// Slices that are padding get a negative index, which drops them.
pub fn scatter(b: &mut Builder, spec: &ScatterSpec, operands: &[&Padded]) -> Result<SizedValue, String> {
    let (indexing, count) = (&spec.indexing, operands.len() / 2);
    let operand = Padded { data: operands[0].data, sizes: shared_sizes(&operands[..count]) };
    let (mut indices, update_sizes) = (operands[count].clone(), shared_sizes(&operands[count + 1..]));
    let (bounds, update_bounds) = (b.dims(operand.data), b.dims(operands[count + 1].data));

    for (dim, place) in window_dims(indexing, bounds.len()) {
        let spans_operand = operand.sizes[dim].is_some() && update_bounds[place] == bounds[dim];
        if update_sizes[place].is_some() && (!spans_operand || indexing.indexed_dims.contains(&dim)) {
            return Err("a window may be dynamic only where it spans a dynamic dimension that is not indexed".into());
        }
    }
    for (dim, place) in batch_dims(indexing, &indices)? {
        indices.sizes[dim] = indices.sizes[dim].or(update_sizes[place]);
    }

    if indices.is_dynamic() && indexing.indexed_dims.is_empty() {
        return Err("a dynamic number of updates needs an indexed dimension".into());
    }
    indices.data = widened(Formula::new(b).term(indices.data)).id;
    let dropped = b.int(ElementType::S64, -1);
    let mut data: Vec<InstId> = operands.iter().map(|operand| operand.data).collect();
    data[count] = indices.masked(b, 0..indices.sizes.len(), dropped);
    let indexing = SliceIndexing { indices_are_sorted: false, ..indexing.clone() };
    let scattered = b.apply(Op::Scatter(Box::new(ScatterSpec { indexing, unique_indices: false, ..*spec })), &data);
    Ok(SizedValue::sized(b, scattered, operand.sizes))
}
