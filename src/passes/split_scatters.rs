//! Keeps the precision of a scatter that adds many floats to few, as a histogram or `segment_sum` does.
//!
//! Its sums lie in memory, and only the indices tell which terms meet, so a kernel cannot block them. Instead each block
//! of the updates is scattered to a copy of its own, and an ordinary `reduce` adds the copies. Narrow floats are summed in
//! f32. Both take a pass over the destination, so a scatter that touches only a small part of an existing array is left as it is.

use super::rewrite::rewrite_module;
use crate::hlo::indexing::other_dims;
use crate::hlo::{BinaryOp, Builder, InstId, Module, Op, ScatterSpec, is_small_part, splat_value};

/// The scatter is cut into blocks if an element gets more terms than this on average.
const MOST_TERMS: i64 = 256;
/// A block then has so many terms for each element, so that the copies cost little beside the updates.
const TERMS_IN_A_BLOCK: i64 = 64;

pub fn split_scatters(module: &mut Module) {
    rewrite_module(module, |b, inst, operands| {
        let (Op::Scatter(spec), &[destination, indices, updates]) = (&inst.op, operands) else { return None };
        let (shape, count) = (inst.shape.array(), b.array(updates).element_count());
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
            _ => in_blocks(b, spec, [destination, indices, updates], terms / TERMS_IN_A_BLOCK),
        };
        Some(b.convert(sums, shape.ty))
    });
}

fn in_blocks(b: &mut Builder, spec: ScatterSpec, [destination, indices, updates]: [InstId; 3], blocks: i64) -> InstId {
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

    // Adding -0 changes nothing, whereas +0 would change a -0.
    let nothing = b.float(b.ty(updates), -0.0);
    let copies = b.broadcast(nothing, &[&[blocks], &b.dims(destination)[..]].concat(), &[]);
    let copies = b.apply(Op::Scatter(Box::new(batched)), &[copies, index_blocks, update_blocks]);
    let total = b.reduce(BinaryOp::Add, copies, nothing, &[0]);
    let rest = b.broadcast(nothing, &b.dims(destination), &[]);
    let rest = b.apply(Op::Scatter(Box::new(spec)), &[rest, last_indices, last_updates]);
    let total = b.binary(BinaryOp::Add, total, rest);
    b.binary(BinaryOp::Add, destination, total)
}
