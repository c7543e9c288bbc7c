//! Which dimension of an operand each dimension of a result reads, and so how limits pass between the two.

use super::known::Known;
use crate::artifact::{Dimension, Function, Size};
use crate::hlo::indexing::other_dims;
use crate::hlo::{Computation, InstId, Limit, Op, WindowDim, limits_by_dim, ops};

/// The first `n` positions along `result_dim` read only the first `n * scale + offset` along `operand_dim`.
/// Without a `result_dim`, `n` is 1.
pub struct Link {
    pub result_dim: Option<usize>,
    pub operand_dim: usize,
    pub scale: i64,
    pub offset: Size,
    /// Whether position `i` reads just position `i + offset`.
    pub is_shift: bool,
}

impl Link {
    fn shift(result_dim: usize, operand_dim: usize, offset: impl Into<Size>) -> Self {
        Self { result_dim: Some(result_dim), operand_dim, scale: 1, offset: offset.into(), is_shift: true }
    }

    pub fn same((result_dim, operand_dim): (usize, usize)) -> Self {
        Self::shift(result_dim, operand_dim, 0)
    }

    fn window(result_dim: usize, operand_dim: usize, window: &WindowDim) -> Option<Self> {
        let offset = (window.size - 1) * window.window_dilation + 1 - window.pad_low - window.stride;
        let link = Self { scale: window.stride, is_shift: false, ..Self::shift(result_dim, operand_dim, offset) };
        (window.base_dilation == 1).then_some(link)
    }

    /// For a slice whose start is data, which is clamped to `0..=last`.
    fn started(
        result_dim: Option<usize>,
        operand_dim: usize,
        start: &Known,
        last: i64,
        dimensions: &[Dimension],
    ) -> Option<Self> {
        let (mut offset, is_shift) = if last == 0 { (0.into(), true) } else { start.at_most()? };
        if offset.least(dimensions) < 0 {
            offset = Size::call(Function::Max, offset, 0.into());
        }
        if offset.most(dimensions) > last {
            offset = Size::call(Function::Min, offset, last.into());
        }
        Some(Self { result_dim, operand_dim, scale: 1, offset, is_shift })
    }
}

/// The links to the operand at `position`. A dimension of it that has none may be read anywhere.
pub fn links(
    computation: &Computation,
    id: InstId,
    position: usize,
    known: &[Vec<Known>],
    dimensions: &[Dimension],
) -> Vec<Link> {
    let inst = &computation[id];
    let dims_of = |position: usize| &computation.array(inst.operands[position]).dims;
    let (result, operand) = (&inst.shape.arrays()[0].dims, dims_of(position));
    let all_but = |dims: &[usize]| other_dims(operand.len(), dims).into_iter().map(|dim| Link::same((dim, dim)));
    let start = |position: usize| &known[inst.operands[position].index()][0];
    match &inst.op {
        _ if operand.is_empty() => Vec::new(),
        ops!(Elementwise) | Op::BitcastConvert | Op::KeptRow => all_but(&[]).collect(),
        Op::Broadcast { dims } => dims.iter().copied().zip(0..).map(Link::same).collect(),
        Op::Transpose { permutation } => permutation.iter().copied().enumerate().map(Link::same).collect(),
        Op::Reverse { dims } => all_but(dims).collect(),
        Op::Slice(slice) => {
            let link = |(dim, range): (usize, &crate::hlo::SliceDim)| Link {
                scale: range.stride,
                is_shift: range.stride == 1,
                ..Link::shift(dim, dim, range.start + 1 - range.stride)
            };
            slice.iter().enumerate().map(link).collect()
        }
        Op::Pad(padding) => {
            let dense = padding.iter().enumerate().filter(|(_, pad)| pad.interior == 0);
            dense.map(|(dim, pad)| Link::shift(dim, dim, -pad.low)).collect()
        }
        Op::Concatenate { dim } => {
            let before: i64 = (0..position).map(|earlier| dims_of(earlier)[*dim]).sum();
            all_but(&[*dim]).chain([Link::shift(*dim, *dim, -before)]).collect()
        }
        Op::DynamicSlice => {
            let link =
                |dim: usize| Link::started(Some(dim), dim, start(dim + 1), operand[dim] - result[dim], dimensions);
            (0..operand.len()).filter_map(link).collect()
        }
        Op::DynamicUpdateSlice if position == 1 => {
            let link = |dim: usize| match Link::started(
                Some(dim),
                dim,
                start(dim + 2),
                result[dim] - operand[dim],
                dimensions,
            ) {
                Some(link) if link.is_shift => Link { offset: -&link.offset, ..link },
                _ => Link { is_shift: false, ..Link::same((dim, dim)) },
            };
            (0..operand.len()).map(link).collect()
        }
        Op::DynamicUpdateSlice => all_but(&[]).collect(),
        Op::Gather(spec) => {
            let indexing = &spec.indexing;
            let listing_dims = other_dims(dims_of(1).len(), &[indexing.index_vector_dim]);
            let listed = other_dims(result.len(), &indexing.window_dims).into_iter().zip(listing_dims);
            if position == 1 {
                return listed.map(Link::same).collect();
            }
            let batched = |(place, dim)| {
                Some((
                    place,
                    indexing.operand_batch_dims[indexing.indices_batch_dims.iter().position(|&it| it == dim)?],
                ))
            };
            let window_dims = indexing.operand_window_dims(operand.len());
            let sliced = other_dims(operand.len(), &indexing.operand_batch_dims).into_iter().filter_map(|dim| {
                let place = window_dims.iter().position(|&it| it == dim).map(|at| indexing.window_dims[at]);
                let last = if indexing.indexed_dims.contains(&dim) { operand[dim] - spec.slice_sizes[dim] } else { 0 };
                let start = match (start(1), indexing.indexed_dims.iter().position(|&indexed| indexed == dim)) {
                    (Known::Components(parts), Some(at)) if indexing.index_vector_dim + 1 == dims_of(1).len() => {
                        &parts[at]
                    }
                    (all, _) => all,
                };
                Link::started(place, dim, start, last, dimensions)
            });
            listed.filter_map(batched).map(Link::same).chain(sliced).collect()
        }
        Op::Scatter(_) if position < inst.operands.len() / 2 => all_but(&[]).collect(),
        Op::Scatter(spec) if position > inst.operands.len() / 2 => {
            let indexing = &spec.indexing;
            let windows = indexing.operand_window_dims(result.len()).into_iter().zip(indexing.window_dims.clone());
            windows.filter(|(dim, _)| !indexing.indexed_dims.contains(dim)).map(Link::same).collect()
        }
        Op::Dft(_) if position == 0 => [(1, 1), (3, 2), (4, 4)].into_iter().map(Link::same).collect(),
        Op::Reduce { dims, .. } => other_dims(operand.len(), dims).into_iter().enumerate().map(Link::same).collect(),
        Op::ReduceWindow { window, .. } => {
            window.iter().enumerate().filter_map(|(dim, it)| Link::window(dim, dim, it)).collect()
        }
        Op::Sort { dim, .. } => all_but(&[*dim]).collect(),
        Op::TopK { .. } => all_but(&[operand.len() - 1]).collect(),
        Op::Dot(spec) => {
            let (batch, free) = match position {
                0 => (&spec.lhs_batch, spec.lhs_free(operand.len())),
                _ => (&spec.rhs_batch, spec.rhs_free(operand.len())),
            };
            let first_free = if position == 0 { batch.len() } else { result.len() - free.len() };
            batch.iter().copied().enumerate().chain((first_free..).zip(free)).map(Link::same).collect()
        }
        Op::Convolution(spec) if position == 0 => {
            let spatial = spec.output.spatial.iter().zip(&spec.input.spatial).zip(&spec.window);
            let batch = (spec.batch_groups == 1).then(|| Link::same((spec.output.batch, spec.input.batch)));
            spatial.filter_map(|((&place, &dim), window)| Link::window(place, dim, window)).chain(batch).collect()
        }
        Op::Convolution(_) | Op::Scatter(_) | Op::Dft(_) | Op::Reshape | Op::Iota { .. } | Op::Size(_) => Vec::new(),
        Op::Linalg(_) | ops!(Plumbing | Fusion | ControlFlow | HostCall | Removed) => Vec::new(),
    }
}

/// Limits on an operand of sizes `to` that hold all that the elements within `limits` read, in a result of sizes `from`.
pub fn to_operand(limits: &[Limit], links: &[Link], from: &[i64], to: &[i64]) -> Vec<Limit> {
    let by_dim = limits_by_dim(limits, from);
    let conditions = || limits.iter().filter(|limit| limit.count == 1);
    let mut found: Vec<Limit> = conditions().cloned().collect();
    for Link { result_dim, operand_dim, scale, offset, .. } in links {
        let (own, length) = result_dim.map_or((&[][..], 1), |dim| (&by_dim[dim], from[dim]));
        if *scale == 1 && *offset == 0.into() && length == to[*operand_dim] {
            found.extend(own.iter().map(|limit| limit.clone().placed(to, *operand_dim)));
            continue;
        }
        // A slice of one position has only a condition for a limit. It is the one that says where the slice lies.
        let cancels = |size: &Size| length == 1 && (size + offset).length() < size.length();
        let size = own.iter().find_map(|limit| limit.prefix(length));
        let size = size.or_else(|| conditions().map(|limit| limit.size.clone()).find(cancels)).unwrap_or(length.into());
        found.push(Limit::along(to, *operand_dim, size * *scale + offset));
    }
    found
}

/// The limit on a result of sizes `to` that is the same as `limit` on its operand, of sizes `from`.
pub fn to_result(limit: &Limit, links: &[Link], from: &[i64], to: &[i64]) -> Option<Limit> {
    if limit.count == 1 {
        return Some(limit.clone());
    }
    let (dim, own) = limit.in_dim(from)?;
    let link = links.iter().find(|link| link.operand_dim == dim && link.is_shift)?;
    match link.result_dim? {
        place if to[place] == from[dim] && link.offset == 0.into() => Some(own.placed(to, place)),
        place => (own.count == from[dim]).then(|| Limit::along(to, place, own.size - &link.offset)),
    }
}
