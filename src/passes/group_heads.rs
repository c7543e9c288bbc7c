//! Makes a dot read an operand once, where that is repeated along a batch dimension.
//!
//! Grouped-query attention is often written by repeating each head of keys and values, and PyTorch expands an operand of
//! `matmul` to the other's batch. The repeats become more rows of the other operand.

use super::rewrite::rewrite_module;
use crate::array::ArrayShape;
use crate::hlo::indexing::{mentions, other_dims, pick, rearranged_index};
use crate::hlo::{Builder, DotSpec, InstId, Module, Op, SliceDim, splat_value};
use crate::index::{Expr, Var};

/// How far back from an operand we look for its broadcast.
const MOST_STEPS: usize = 12;
/// More rows pay for reading each copy.
const MOST_ROWS: i64 = 32;
/// The new reshapes hinder `tile-attention`, so the scores may be stored. Unless they are so few, the operand without its
/// copies must be so many times their size.
const FEW_SCORES: i64 = 1 << 20;
const OPERAND_OVER_SCORES: i64 = 8;

pub fn group_heads(module: &mut Module) {
    rewrite_module(module, |b, inst, operands| {
        let Op::Dot(spec) = &inst.op else { return None };
        let mut places = [1, 0].into_iter().flat_map(|side| (0..spec.lhs_batch.len()).map(move |batch| (side, batch)));
        places.find_map(|(side, batch)| {
            let other = b.array(operands[1 - side]);
            let free = if side == 0 { spec.rhs_free(other.rank()) } else { spec.lhs_free(other.rank()) };
            (pick(&other.dims, &free).iter().product::<i64>() <= MOST_ROWS).then_some(())?;
            let copies = copies_along(b, operands[side], [&spec.lhs_batch, &spec.rhs_batch][side][batch])?;
            let (result, distinct) = (inst.shape.array(), b.array(operands[side]).element_count() / copies);
            let scores = result.element_count().max(other.element_count());
            (scores <= FEW_SCORES.max(distinct / OPERAND_OVER_SCORES))
                .then(|| grouped(b, spec, [operands[0], operands[1]], result, Repeat { side, batch, copies }))
        })
    });
}

/// One operand has so many copies of each slice, side by side, along the batch dimension of this number.
struct Repeat {
    side: usize,
    batch: usize,
    copies: i64,
}

/// How many neighbours along a dimension are copies of each other, if any are.
fn copies_along(b: &Builder, operand: InstId, dim: usize) -> Option<i64> {
    // Each step has one operand that is no splat.
    let source = |&id: &InstId| {
        let varying = Vec::from_iter(b[id].operands.iter().copied().filter(|&it| splat_value(b, it).is_none()));
        let is_step = b[id].op.is_elementwise()
            || matches!(b[id].op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Slice(_));
        (is_step && varying.len() == 1).then(|| varying[0])
    };
    let chain = Vec::from_iter(std::iter::successors(Some(operand), source).take(MOST_STEPS));
    let added = chain.iter().flat_map(|&id| match &b[id].op {
        Op::Broadcast { dims } => pick(&b.dims(id), &other_dims(b.array(id).rank(), dims)),
        _ => Vec::new(),
    });
    let dims = b.dims(operand);
    let are_copies = |&copies: &i64| {
        let any = |id: usize, size: i64| Expr::from(Var { id: id as u32, low: 0, high: size - 1, lanes: 1 });
        let mut index = Vec::from_iter(dims.iter().enumerate().map(|(id, &size)| any(id, size)));
        let copy = any(dims.len(), copies);
        index[dim] = any(dim, dims[dim] / copies) * copies + &copy;
        for step in chain.windows(2) {
            // An elementwise step keeps the index.
            index = rearranged_index(&b[step[0]], &b.dims(step[1]), &index).unwrap_or(index);
        }
        !mentions(&index, &copy)
    };
    added.filter(|&copies| copies > 1 && dims[dim] % copies == 0).filter(are_copies).max()
}

fn grouped(b: &mut Builder, spec: &DotSpec, mut operands: [InstId; 2], result: &ArrayShape, repeat: Repeat) -> InstId {
    let (Repeat { side, batch, copies }, mut spec) = (repeat, spec.clone());
    let [repeated_dim, split_dim] = [side, 1 - side].map(|side| [&spec.lhs_batch, &spec.rhs_batch][side][batch]);
    let mut dims = b.dims(operands[1 - side]);
    let size = dims[split_dim];
    let firsts = SliceDim { start: 0, limit: size, stride: copies };
    operands[side] = b.strided_slice_in_dim(operands[side], repeated_dim, firsts);
    dims.splice(split_dim..=split_dim, [size / copies, copies]);
    operands[1 - side] = b.reshape(operands[1 - side], &dims);
    let named = match side {
        0 => [&mut spec.rhs_batch, &mut spec.rhs_contracting],
        _ => [&mut spec.lhs_batch, &mut spec.lhs_contracting],
    };
    named.into_iter().flatten().filter(|dim| **dim > split_dim).for_each(|dim| *dim += 1);

    let free = [spec.lhs_free(b.array(operands[0]).rank()), spec.rhs_free(b.array(operands[1]).rank())];
    let [lhs, rhs] = operands.map(|operand| b.dims(operand));
    let dims = [pick(&lhs, &spec.lhs_batch), pick(&lhs, &free[0]), pick(&rhs, &free[1])].concat();
    let earlier_sides = spec.lhs_batch.len() + if side == 0 { free[0].len() } else { 0 };
    let of_copies = earlier_sides + free[1 - side].partition_point(|&dim| dim <= split_dim);
    let mut permutation = other_dims(dims.len(), &[of_copies]);
    permutation.insert(batch + 1, of_copies);
    let dot = b.push(Op::Dot(Box::new(spec)), &operands, ArrayShape::new(result.ty, dims));
    let ordered = b.transpose(dot, &permutation);
    b.reshape(ordered, &result.dims)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::parse_text;

    #[test]
    fn many_scores_are_left_to_be_computed_in_blocks() {
        for (rows, rank) in [(1, 4), (32, 3)] {
            let mut module = parse_text(&format!(
                "ENTRY main {{ q = f32[64,{rows},64] parameter(0)  k = f32[16,32768,64] parameter(1)
                    copies = f32[16,4,32768,64] broadcast(k), dimensions={{0,2,3}}  all = f32[64,32768,64] reshape(copies)
                    ROOT s = dot(q, all), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}} }}"
            ))
            .unwrap();
            group_heads(&mut module);
            let dot = module.entry().insts.iter().find(|inst| matches!(inst.op, Op::Dot(_))).unwrap();
            assert_eq!(dot.shape.array().rank(), rank);
        }
    }

    /// `driver/tests` compares its results with the interpreter's.
    #[test]
    fn only_copies_that_lie_side_by_side_are_grouped() {
        let mut module = parse_text(include_str!("../../testdata/hlo/exact/repeated_heads.hlo")).unwrap();
        group_heads(&mut module);
        let dots = module.entry().insts.iter().filter(|inst| matches!(inst.op, Op::Dot(_)));
        let dims = Vec::from_iter(dots.map(|inst| &inst.shape.array().dims[..]));
        assert_eq!(dims, [&[2, 5, 3, 20][..], &[2, 8, 3, 5], &[6, 5, 20], &[1, 6, 5, 7]]);
    }
}
