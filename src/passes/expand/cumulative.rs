//! Cumulative operations along a long axis.
//!
//! The axis is cut into blocks. Each element becomes its prefix within its block, combined with the prefix of the
//! totals of the blocks before. That is a shorter cumulative operation, which is expanded in its turn.

use super::map::{is_all_scalar_code, vectorise};
use crate::array::Scalar;
use crate::hlo::{BinaryOp, Builder, ComputationId, Cumulative, InstId, Op, PadDim, WindowDim};
use crate::machine::Machine;

/// The length of a block, and the longest axis that is left whole. Each line is scanned in one pass, so blocks
/// are needed only to make enough lines, and for precision.
fn lengths(dims: &[i64], dim: usize, machine: &Machine) -> (i64, i64) {
    let lines = dims.iter().product::<i64>() / dims[dim].max(1);
    match dims[dim + 1..].iter().product() {
        1 if lines < machine.costs.enough_scan_rows => (1024, 2048),
        2.. if lines < machine.costs.enough_scan_columns => (64, 128),
        _ => (4096, 16384),
    }
}

/// `None` unless the windows are the prefixes or suffixes of a long axis.
pub fn in_blocks(
    b: &mut Builder,
    window: &[WindowDim],
    combiner: ComputationId,
    operands: &[InstId],
    machine: &Machine,
) -> Option<InstId> {
    let (arrays, inits) = operands.split_at(operands.len() / 2);
    let dims = b.dims(arrays[0]);
    let Cumulative { dim, reverse } = Cumulative::of(window, &dims)?;
    let (rank, length, (block, longest)) = (dims.len(), dims[dim], lengths(&dims, dim, machine));
    if length <= longest
        || !is_all_scalar_code(&b.module[combiner])
        || !inits.iter().all(|&init| may_repeat(b, combiner, init))
    {
        return None;
    }

    let count = (length + block - 1) / block;
    let mut padded_dims = dims.clone();
    padded_dims[dim] = count * block;
    let block_dims = [&dims[..dim], &[count, block], &dims[dim + 1..]].concat();
    let mut blocks: Vec<InstId> = std::iter::zip(arrays, inits)
        .map(|(&array, &init)| {
            let padded = b.pad_in_dim(array, init, dim, PadDim { high: count * block - length, ..PadDim::default() });
            b.reshape(padded, &block_dims)
        })
        .collect();
    blocks.extend(inits);

    let within = b.apply(
        Op::ReduceWindow { window: Cumulative { dim: dim + 1, reverse }.window(rank + 1, block), combiner },
        &blocks,
    );
    let totals = b.apply(Op::Reduce { dims: vec![dim + 1], combiner }, &blocks);
    let totals = [&b.elements(totals), inits].concat();
    let running =
        b.apply(Op::ReduceWindow { window: Cumulative { dim, reverse }.window(rank, count), combiner }, &totals);
    let shift = if reverse { -1 } else { 1 };
    let outside_block: Vec<usize> = (0..=rank).filter(|&position| position != dim + 1).collect();
    let others: Vec<InstId> = std::iter::zip(b.elements(running), inits)
        .map(|(running, &init)| {
            let excluding_own = b.pad_in_dim(running, init, dim, PadDim { low: shift, high: -shift, interior: 0 });
            b.broadcast(excluding_own, &block_dims, &outside_block)
        })
        .collect();
    let within = b.elements(within);
    let in_order = if reverse { [within, others] } else { [others, within] };
    let combined = vectorise(b, combiner, &in_order.concat())?;

    let results: Vec<InstId> = (b.elements(combined).into_iter())
        .map(|blocks| {
            let padded = b.reshape(blocks, &padded_dims);
            b.slice_in_dim(padded, dim, 0, length)
        })
        .collect();
    Some(if let [single] = results[..] { single } else { b.tuple(&results) })
}

/// Whether `init` may be combined in more than once. HLO requires an identity, but modules do start sums elsewhere.
fn may_repeat(b: &Builder, combiner: ComputationId, mut init: InstId) -> bool {
    while let Op::Reshape | Op::Broadcast { .. } | Op::Convert = b[init].op {
        init = b[init].operands[0];
    }
    let value = match &b[init].op {
        Op::Constant(value) => Some(value.get(0)),
        _ => None,
    };
    let is = |identity: f64| value.map(Scalar::to_complex) == Some(identity.into());
    match b.module[combiner].plain_combiner() {
        Some(BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or) => true,
        Some(BinaryOp::Add | BinaryOp::Xor) => is(0.0),
        Some(BinaryOp::Multiply) => is(1.0),
        Some(_) => false,
        None => value.is_some(),
    }
}
