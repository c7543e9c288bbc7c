//! The top-k operations, as stable sorts of which the start is kept.

use crate::array::{Array, ArrayShape, ElementType, Scalar, Shape};
use crate::hlo::formula::Formula;
use crate::hlo::{Builder, CompareOrder, ComputationId, Direction, InstId, LONGEST_SELECTION, Op, PadDim};

const POSITION: ElementType = ElementType::S32;
/// Narrowing a row down first pays once its blocks are this long.
const SHORTEST_BLOCK: i64 = 8;
/// Beside the sort of a row that is too long for the CPU's kernel, the further kernels cost nothing.
const SHORTEST_BLOCK_OF_LONG_ROW: i64 = 4;

/// Whether the top-k skeleton selects the values one by one, which is quicker than sorting for a small part of a row.
pub fn suits_kernel(operand: &ArrayShape, k: i64) -> bool {
    let length = operand.dims[operand.rank() - 1];
    operand.element_count() > 0
        && operand.ty.bits() <= 32
        && length <= LONGEST_SELECTION
        && (1..=length / 4).contains(&k)
        // Each value that is taken costs a search of about the square root of the row.
        && k * (32 + length.isqrt()) <= 12 * length
}

/// The first `k` values along the last dimension, with their positions. Of equal values the earlier wins.
pub fn top_k(b: &mut Builder, operand: InstId, k: i64, largest: bool) -> InstId {
    let (ty, dims) = (b.ty(operand), b.dims(operand));
    let last = dims.len() - 1;
    let block = dims[last].checked_div(k).unwrap_or(0).isqrt();
    let shortest = if dims[last] > LONGEST_SELECTION { SHORTEST_BLOCK_OF_LONG_ROW } else { SHORTEST_BLOCK };
    let candidates = match block >= shortest && !dims.contains(&0) {
        true => best_blocks(b, operand, k, largest, block),
        false => [operand, b.iota(POSITION, &dims, last)],
    };
    let scalars = [ty, ty, POSITION, POSITION].map(|ty| Shape::from(ArrayShape::scalar(ty)));
    let comparator = b.computation("precedes", &scalars, |b, sides| precedes(b, sides[0], sides[1], largest));
    let kept = sorted_start(b, &candidates, last, k, comparator);
    b.tuple(&kept)
}

fn precedes(b: &mut Builder, lhs: InstId, rhs: InstId, largest: bool) -> InstId {
    let direction = if largest { Direction::Gt } else { Direction::Lt };
    let order = if b.ty(lhs).is_float() { CompareOrder::Total } else { CompareOrder::Partial };
    b.apply(Op::Compare { direction, order }, &[lhs, rhs])
}

/// The value that precedes no other.
pub fn last_in_order(b: &mut Builder, ty: ElementType, largest: bool) -> InstId {
    let mut value = Array::scalar(ty, Scalar::Float(if largest { f64::NEG_INFINITY } else { f64::INFINITY }));
    if let Some(format) = ty.float_format() {
        value.set_bits(0, (format.magnitude_mask() | if largest { format.sign_bit() } else { 0 }).into());
    }
    b.constant(value)
}

/// Cuts each row into blocks, and gives the values and positions in the `k` blocks with the best leaders, in order.
/// Any other value is preceded by those `k` leaders. So only some `sqrt(length * k)` values are ever sorted.
fn best_blocks(b: &mut Builder, operand: InstId, k: i64, largest: bool, block: i64) -> [InstId; 2] {
    let (ty, dims) = (b.ty(operand), b.dims(operand));
    let (&length, outer) = dims.split_last().expect("a last dimension");
    let (rows, count) = (outer.iter().product::<i64>(), (length + block - 1) / block);
    let filler = last_in_order(b, ty, largest);
    let padded =
        b.pad_in_dim(operand, filler, outer.len(), PadDim { high: count * block - length, ..PadDim::default() });
    let blocks = b.reshape(padded, &[rows * count, block]);

    let pair = |ty| vec![Shape::from(ArrayShape::scalar(ty)); 2];
    let combiner = b.computation("leader", &pair(ty), |b, sides| {
        let leads = precedes(b, sides[0], sides[1], largest);
        b.select(leads, sides[0], sides[1])
    });
    let leaders = b.apply(Op::Reduce { dims: vec![1], combiner }, &[blocks, filler]);
    let leaders = b.reshape(leaders, &[rows, count]);
    let best = b.apply(Op::TopK { k, largest }, &[leaders]);
    let best = b.element(best, 1);
    let ascending = b.computation("ascending", &pair(POSITION), |b, sides| precedes(b, sides[0], sides[1], false));
    let chosen = sorted_start(b, &[best], 1, k, ascending)[0];

    let (row, offset) = (b.iota(ElementType::S64, &[rows, k], 0), b.iota(POSITION, &[rows, k, block], 2));
    let spread = b.broadcast(chosen, &[rows, k, block], &[0, 1]);
    let formula = Formula::new(b);
    let [row, offset, chosen, spread] = [row, offset, chosen, spread].map(|id| formula.term(id));
    let (numbers, positions) = ((row * count as u64 + chosen.convert(row.ty)).id, (spread * block as u64 + offset).id);
    [b.take(blocks, 0, numbers), positions].map(|array| b.reshape(array, &[outer, &[k * block]].concat()))
}

/// The first `length` elements of each array along `dim`, once they are sorted together.
pub fn sorted_start(b: &mut Builder, arrays: &[InstId], dim: usize, length: i64, by: ComputationId) -> Vec<InstId> {
    let sorted = b.apply(Op::Sort { dim, stable: true, comparator: by }, arrays);
    b.elements(sorted).into_iter().map(|array| b.slice_in_dim(array, dim, 0, length)).collect()
}
