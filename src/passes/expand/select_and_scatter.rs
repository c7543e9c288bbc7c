//! `select-and-scatter`: a `reduce-window` makes each window's choice once, and the source then goes to those positions.

use super::map::vectorise;
use crate::array::{ArrayShape, ElementType, Shape, row_major_strides};
use crate::hlo::formula::Formula;
use crate::hlo::{
    BinaryOp, Builder, ComputationId, Direction, GatherSpec, InstId, Op, PadDim, ScatterSpec, SliceDim, SliceIndexing,
    WindowDim,
};

/// Each element of a window this small makes the choice for itself, which takes less than storing it.
const LARGEST_REPEATED_WINDOW: i64 = 4;

pub fn select_and_scatter(
    b: &mut Builder,
    window: &[WindowDim],
    select: ComputationId,
    scatter: ComputationId,
    operands: &[InstId],
) -> InstId {
    let &[operand, source, init] = operands else { unreachable!("three operands") };
    let result = b.array(operand).clone();
    if result.element_count() == 0 || b.array(source).element_count() == 0 {
        return b.broadcast(init, &result.dims, &[]);
    }
    let index_type = if i32::try_from(result.element_count()).is_ok() { ElementType::S32 } else { ElementType::S64 };
    let positions = b.iota(index_type, &[result.element_count()], 0);
    let positions = b.reshape(positions, &result.dims);
    let chosen = choose(b, window, select, operand, positions, init);
    if b.module[scatter].plain_combiner() != Some(BinaryOp::Add) {
        return scatter_in_order(b, scatter, chosen, source, init, &result.dims);
    }

    // Unlike a scatter, a sum for each element runs in parallel, fuses with its users, and is as precise as any other.
    let wide = result.ty.accumulator();
    let (source, init) = (b.convert(source, wide), b.convert(init, wide));
    let nothing = b.float(wide, -0.0);
    let sums = if window.iter().any(|dim| dim.size > 1 && dim.window_dilation > 1) {
        // But an element lies within the span of many more dilated windows than cover it.
        let add = b.combiner(BinaryOp::Add, wide);
        scatter_in_order(b, add, chosen, source, init, &result.dims)
    } else if window.iter().any(|dim| dim.size > dim.stride || dim.base_dilation > 1) {
        let [chosen, source] = [chosen, source].map(|array| covering_windows(b, window, array, &result.dims));
        let term_dims = b.dims(chosen);
        let positions = b.broadcast(positions, &term_dims, &Vec::from_iter(0..result.rank()));
        let is_chosen = b.compare(Direction::Eq, chosen, positions);
        let terms = b.select(is_chosen, source, nothing);
        b.reduce(BinaryOp::Add, terms, init, &Vec::from_iter(result.rank()..term_dims.len()))
    } else {
        let is_chosen = chosen_in_small_windows(b, window, select, operand, &b.dims(source)).unwrap_or_else(|| {
            let nowhere = b.int(index_type, -1);
            let chosen = sole_window(b, window, chosen, nowhere, &result.dims);
            b.compare(Direction::Eq, chosen, positions)
        });
        let source = sole_window(b, window, source, nothing, &result.dims);
        let term = b.select(is_chosen, source, nothing);
        b.binary(BinaryOp::Add, init, term)
    };
    b.convert(sums, result.ty)
}

/// For each window, the position of the element that it selects, or -1 if it covers only padding.
/// `filler` is any scalar of the operand's type.
fn choose(
    b: &mut Builder,
    window: &[WindowDim],
    select: ComputationId,
    operand: InstId,
    positions: InstId,
    filler: InstId,
) -> InstId {
    let inits = [filler, b.int(b.ty(positions), -1)];
    // Padded windows can look like a scan's, which may regroup its terms. A selection is not associative if it meets a NaN.
    let edges = |dim: &WindowDim| PadDim { low: dim.pad_low, high: dim.pad_high, interior: dim.base_dilation - 1 };
    let padding: Vec<PadDim> = window.iter().map(edges).collect();
    let is_padded = padding.iter().any(|&pad| pad != PadDim::default());
    let padded = [(operand, inits[0]), (positions, inits[1])]
        .map(|(array, init)| b.apply(Op::Pad(padding.clone()), &[array, init]));
    let window = window.iter().map(|&dim| WindowDim { pad_low: 0, pad_high: 0, base_dilation: 1, ..dim }).collect();

    let scalars: Vec<Shape> = inits.iter().chain(&inits).map(|&init| b[init].shape.clone()).collect();
    let select = b.module[select].clone();
    let combiner = b.computation("choose", &scalars, |b, sides| {
        let (held, offered) = sides.split_at(2);
        let preferred = b.inline(&select, &[held[0], offered[0]]);
        let formula = Formula::new(b);
        let [preferred, held_at, offered_at] = [preferred, held[1], offered[1]].map(|id| formula.term(id));
        let keeps = held_at.ge(0) & preferred;
        let keeps = if is_padded { keeps | offered_at.lt(0) } else { keeps }.id;
        let chosen = [0, 1].map(|field| b.select(keeps, held[field], offered[field]));
        b.tuple(&chosen)
    });
    let chosen = b.apply(Op::ReduceWindow { window, combiner }, &[padded, inits].concat());
    b.element(chosen, 1)
}

fn scatter_in_order(
    b: &mut Builder,
    combiner: ComputationId,
    chosen: InstId,
    source: InstId,
    init: InstId,
    dims: &[i64],
) -> InstId {
    let indexing = SliceIndexing {
        window_dims: Vec::new(),
        collapsed_dims: vec![0],
        indexed_dims: vec![0],
        operand_batch_dims: Vec::new(),
        indices_batch_dims: Vec::new(),
        index_vector_dim: dims.len(),
        indices_are_sorted: false,
    };
    let start = b.broadcast(init, &[dims.iter().product()], &[]);
    let spec = ScatterSpec { indexing, unique_indices: false, combiner };
    let scattered = b.apply(Op::Scatter(Box::new(spec)), &[start, chosen, source]);
    b.reshape(scattered, dims)
}

/// For each element, whether its window selects it. The windows do not overlap, and there are `counts` of them.
/// `None` unless they are small, with no padding and no gaps.
fn chosen_in_small_windows(
    b: &mut Builder,
    window: &[WindowDim],
    select: ComputationId,
    operand: InstId,
    counts: &[i64],
) -> Option<InstId> {
    let (dims, sizes) = (b.dims(operand), Vec::from_iter(window.iter().map(|dim| dim.size)));
    let terms = sizes.iter().fold(1, |terms: i64, &size| terms.saturating_mul(size));
    let is_tiling = window.iter().all(|dim| *dim == WindowDim { stride: dim.size, ..WindowDim::of_size(dim.size) });
    if terms > LARGEST_REPEATED_WINDOW || !is_tiling {
        return None;
    }
    let (strides, zero) = (row_major_strides(&sizes), b.float(b.ty(operand), 0.0));
    let candidate = |b: &mut Builder, term: i64| {
        let part = |dim: usize| SliceDim {
            start: term / strides[dim] % sizes[dim],
            limit: counts[dim] * sizes[dim],
            stride: sizes[dim],
        };
        let values = b.apply(Op::Slice((0..dims.len()).map(part).collect()), &[operand]);
        [sole_window(b, window, values, zero, &dims), b.int(ElementType::U32, term)]
    };
    let first = candidate(b, 0);
    let [_, chosen] = (1..terms).try_fold(first, |held, term| {
        let offered = candidate(b, term);
        let keeps = vectorise(b, select, &[held[0], offered[0]])?;
        Some([0, 1].map(|field| b.select(keeps, held[field], offered[field])))
    })?;
    let mut own = b.full(&ArrayShape::new(ElementType::U32, &dims[..]), 0.0);
    for dim in (0..dims.len()).filter(|&dim| sizes[dim] > 1) {
        let along = b.iota(ElementType::U32, &dims, dim);
        let formula = Formula::new(b);
        own = (formula.term(own) + formula.term(along) % sizes[dim] as u64 * strides[dim] as u64).id;
    }
    Some(b.compare(Direction::Eq, chosen, own))
}

/// `array` has a value for each of some windows that do not overlap. Each element gets that of the last window that
/// starts at or before it, or `filler` beyond them.
fn sole_window(b: &mut Builder, window: &[WindowDim], array: InstId, filler: InstId, dims: &[i64]) -> InstId {
    let counts = b.dims(array);
    let widths: Vec<i64> =
        window.iter().zip(&counts).map(|(dim, &count)| if count == 1 { dim.size } else { dim.stride }).collect();
    let repeats: Vec<i64> = counts.iter().zip(&widths).flat_map(|(&count, &width)| [count, width]).collect();
    let repeated = b.broadcast(array, &repeats, &Vec::from_iter((0..repeats.len()).step_by(2)));
    let spans: Vec<i64> = counts.iter().zip(&widths).map(|(count, width)| count * width).collect();
    let repeated = b.reshape(repeated, &spans);
    let edges = |dim: usize| PadDim {
        low: -window[dim].pad_low,
        high: dims[dim] + window[dim].pad_low - spans[dim],
        interior: 0,
    };
    b.apply(Op::Pad((0..dims.len()).map(edges).collect()), &[repeated, filler])
}

/// `array` has a value for each window. The result has sizes `dims`, and then a block of those values for each element,
/// which includes all windows that cover it.
fn covering_windows(b: &mut Builder, window: &[WindowDim], array: InstId, dims: &[i64]) -> InstId {
    let (rank, mut slice_sizes) = (dims.len(), b.dims(array));
    let moving: Vec<usize> = (0..rank).filter(|&dim| window[dim] != WindowDim::of_size(1)).collect();
    let grid: Vec<i64> = moving.iter().map(|&dim| dims[dim]).collect();
    let mut starts = Vec::new();
    for (axis, &dim) in moving.iter().enumerate() {
        let WindowDim { size, stride, pad_low, base_dilation, .. } = window[dim];
        let covering = (size + stride - 1) / stride;
        slice_sizes[dim] = slice_sizes[dim].min(covering);
        // The last window that covers an element starts at or before it. The gather clamps blocks that overhang.
        let steps = [
            (BinaryOp::Multiply, base_dilation),
            (BinaryOp::Add, pad_low),
            (BinaryOp::Divide, stride),
            (BinaryOp::Subtract, covering - 1),
        ];
        let along = b.iota(ElementType::S64, &[dims[dim]], 0);
        let start = b.integer_steps(along, &steps);
        starts.push(b.broadcast(start, &grid, &[axis]));
    }
    let starts = b.stack(&starts);

    // The gather gives the grid, and then a slice that is whole along the dimensions where the window is trivial.
    let sizes = [grid, slice_sizes.clone()].concat();
    let indexing = SliceIndexing {
        window_dims: (moving.len()..sizes.len()).collect(),
        collapsed_dims: Vec::new(),
        indexed_dims: moving.clone(),
        operand_batch_dims: Vec::new(),
        indices_batch_dims: Vec::new(),
        index_vector_dim: moving.len(),
        indices_are_sorted: false,
    };
    let shape = ArrayShape::new(b.ty(array), sizes);
    let blocks = b.push(Op::Gather(Box::new(GatherSpec { indexing, slice_sizes })), &[array, starts], shape);
    let of_element = (0..rank).map(|dim| moving.iter().position(|&other| other == dim).unwrap_or(moving.len() + dim));
    b.transpose(blocks, &Vec::from_iter(of_element.chain(moving.iter().map(|dim| moving.len() + dim))))
}
