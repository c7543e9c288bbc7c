//! Cuts a scatter of many updates into blocks. Each block is scattered to a copy of its own, and an ordinary `reduce`
//! combines the copies. That serves two ends:
//!
//! - Precision, where many floats are added to few, as in a histogram or `segment_sum`. The sums lie in memory, and only
//!   the indices tell which terms meet, so a kernel cannot block them. Narrow floats are also summed in f32.
//! - Parallelism, where scalars are combined without rounding, so that their order does not matter.
//!
//! Both take a pass over the destination, so a scatter that touches only a small part of an array is left as it is.

use super::rewrite::rewrite_module;
use crate::array::ArrayShape;
use crate::hlo::indexing::other_dims;
use crate::hlo::{BinaryOp, Builder, InstId, Module, Op, PlainCombiner, ScatterSpec, is_small_part, splat_value};
use crate::machine::Machine;

/// The scatter is cut into blocks if an element gets more terms than this on average.
const MOST_TERMS: i64 = 256;
/// A block then has so many terms for each element, so that the copies cost little beside the updates.
const TERMS_IN_A_BLOCK: i64 = 64;
/// Vectors fill and reduce a copy, while scalar updates go one at a time. So for them this many terms pay for it.
const SCALAR_TERMS_IN_A_BLOCK: i64 = 2;
/// Bounds on the copies that are made for parallelism: their number, and their scratch memory. Guesses.
const MOST_COPIES: i64 = 64;
const MOST_BYTES_OF_COPIES: usize = 2 << 20;

pub fn split_scatters(module: &mut Module, machine: &Machine) {
    rewrite_module(module, |b, inst, operands| {
        let (Op::Scatter(spec), &[destination, indices, updates]) = (&inst.op, operands) else { return None };
        let (shape, count) = (inst.shape.array(), b.array(updates).element_count());
        if let Some((op, blocks)) = parallel_blocks(b.module, spec, shape, b.array(updates), machine) {
            return Some(in_blocks(b, (**spec).clone(), op, [destination, indices, updates], blocks));
        }
        let affords_a_pass = !is_small_part(count, shape) || splat_value(b, destination).is_some();
        if !spec.is_long_sum(b.module, b.array(updates)) || !affords_a_pass {
            return None;
        }
        let (wide, terms) = (shape.ty.accumulator(), count / shape.element_count().max(1));
        if wide == shape.ty && terms <= MOST_TERMS {
            return None;
        }
        let [destination, updates] = [destination, updates].map(|array| b.convert(array, wide));
        let spec = ScatterSpec { combiner: b.combiner(BinaryOp::Add, wide), ..(**spec).clone() };
        let sums = match terms {
            ..=MOST_TERMS => b.apply(Op::Scatter(Box::new(spec)), &[destination, indices, updates]),
            _ => in_blocks(b, spec, BinaryOp::Add, [destination, indices, updates], terms / TERMS_IN_A_BLOCK),
        };
        Some(b.convert(sums, shape.ty))
    });
}

/// The combiner and the number of blocks, for a scatter that would be one task and gives the same bits in any order.
fn parallel_blocks(
    module: &Module,
    spec: &ScatterSpec,
    shape: &ArrayShape,
    updates: &ArrayShape,
    machine: &Machine,
) -> Option<(BinaryOp, i64)> {
    let (PlainCombiner(op), count) = (PlainCombiner::of(&module[spec.combiner])?, updates.element_count());
    let is_exact = !shape.ty.is_float() || matches!(op, BinaryOp::Maximum | BinaryOp::Minimum);
    let are_scalars = spec.indexing.window_dims.iter().all(|&dim| updates.dims[dim] == 1);
    let is_serial = !spec.unique_indices && spec.indexing.indices_batch_dims.is_empty();
    let blocks = (count / machine.costs.updates_per_scatter_copy?)
        .min(count / shape.element_count().max(1) / SCALAR_TERMS_IN_A_BLOCK)
        .min((MOST_BYTES_OF_COPIES / shape.byte_size().max(1)) as i64)
        .min(MOST_COPIES);
    let keeps_type = shape.ty == updates.ty && shape.ty == shape.ty.accumulator();
    (is_exact && are_scalars && is_serial && keeps_type && blocks > 1).then(|| (op, 1 << blocks.ilog2()))
}

fn in_blocks(
    b: &mut Builder,
    spec: ScatterSpec,
    op: BinaryOp,
    [destination, indices, updates]: [InstId; 3],
    blocks: i64,
) -> InstId {
    // The longest of the dimensions that list the updates is cut, in the indices and in the updates alike.
    let (indexing, index_dims) = (&spec.indexing, b.dims(indices));
    let listing = other_dims(index_dims.len(), &[indexing.index_vector_dim]).into_iter();
    let longest = (listing.zip(other_dims(b.array(updates).rank(), &indexing.window_dims)))
        .filter(|(dim, _)| !indexing.indices_batch_dims.contains(dim))
        .max_by_key(|&(dim, _)| index_dims[dim]);
    let (index_dim, update_dim) = longest.expect("updates that meet are listed along some dimension");
    let size = index_dims[index_dim];
    let length = (size / blocks).max(1);
    let blocks = size / length;
    let [(index_blocks, last_indices), (update_blocks, last_updates)] = [(indices, index_dim), (updates, update_dim)]
        .map(|(array, dim)| {
            let (whole, mut dims) = (b.slice_in_dim(array, dim, 0, blocks * length), b.dims(array));
            dims.splice(dim..=dim, [blocks, length]);
            (b.reshape(whole, &dims), b.slice_in_dim(array, dim, blocks * length, size))
        });

    // The block's number is a new batch dimension, which is the first of the copies.
    let mut batched = spec.clone();
    let new = &mut batched.indexing;
    let in_operand = [&mut new.collapsed_dims, &mut new.indexed_dims, &mut new.operand_batch_dims];
    in_operand.into_iter().flatten().for_each(|dim| *dim += 1);
    let in_indices = new.indices_batch_dims.iter_mut().chain([&mut new.index_vector_dim]);
    in_indices.for_each(|dim| *dim += usize::from(*dim > index_dim));
    new.window_dims.iter_mut().for_each(|dim| *dim += usize::from(*dim > update_dim));
    new.operand_batch_dims.insert(0, 0);
    new.indices_batch_dims.insert(0, index_dim);

    let nothing = b.constant(PlainCombiner(op).identity(b.ty(updates)));
    let copies = b.broadcast(nothing, &[&[blocks], &b.dims(destination)[..]].concat(), &[]);
    let copies = b.apply(Op::Scatter(Box::new(batched)), &[copies, index_blocks, update_blocks]);
    let total = b.reduce(op, copies, nothing, &[0]);
    let rest = b.broadcast(nothing, &b.dims(destination), &[]);
    let rest = b.apply(Op::Scatter(Box::new(spec)), &[rest, last_indices, last_updates]);
    let total = b.binary(op, total, rest);
    b.binary(op, destination, total)
}
