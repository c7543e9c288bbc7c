//! Limits: which elements of a padded array matter, in a module whose sizes are in ranges.

use super::{Computation, InstId, Op, TernaryOp};
use crate::array::row_major_strides;
use crate::artifact::{Function, Size};
use std::collections::BTreeMap;
use std::fmt;

/// In a [`BlockLoop`](super::BlockLoop), sizes may name the number of the trip as if it were a symbolic dimension.
pub const TRIP: &str = "#trip";

/// Holds for the row-major positions where `position / stride % count < size`. That is a bound on one coordinate, in a
/// form that reshapes leave as it is. With a `count` of 1 it holds for all positions or for none.
///
/// The size may be negative, or more than the count.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Limit {
    pub stride: i64,
    pub count: i64,
    pub size: Size,
}

impl Limit {
    /// On the coordinate along `dim` of an array of sizes `dims`.
    pub fn along(dims: &[i64], dim: usize, size: Size) -> Self {
        Self { stride: 1, count: dims[dim], size }.placed(dims, dim)
    }

    /// A limit on the coordinate along `dim`, as one on the positions of the whole array.
    pub fn placed(self, dims: &[i64], dim: usize) -> Self {
        Self { stride: if self.count == 1 { 1 } else { self.stride * row_major_strides(dims)[dim] }, ..self }
    }

    /// The inverse of [`Self::placed`], if the limit is on one dimension.
    pub fn in_dim(&self, dims: &[i64]) -> Option<(usize, Self)> {
        let (strides, period) = (row_major_strides(dims), self.stride * self.count);
        let holds = |&dim: &usize| self.stride % strides[dim] == 0 && (strides[dim] * dims[dim]) % period == 0;
        let dim = (0..dims.len()).find(holds).filter(|_| self.count > 1)?;
        Some((dim, Self { stride: self.stride / strides[dim], ..self.clone() }))
    }

    /// As [`Self::in_dim`]. A limit on several dimensions together gives a looser one on the first of them.
    pub fn in_or_before_dim(&self, dims: &[i64]) -> Option<(usize, Self)> {
        self.in_dim(dims).or_else(|| {
            let period = self.stride * self.count;
            let stride = row_major_strides(dims).into_iter().find(|&stride| stride < period)?;
            (period % stride == 0 && stride % self.stride == 0).then_some(())?;
            let rows = stride / self.stride;
            let size = Size::call(Function::FloorDiv, self.size.clone() + (rows - 1), rows.into());
            Self { stride, count: period / stride, size }.in_dim(dims)
        })
    }

    /// How many of `length` positions, from the first, hold all that are within it. `None` if it repeats within them.
    pub fn prefix(&self, length: i64) -> Option<Size> {
        (self.stride * self.count == length).then(|| self.size.clone() * self.stride)
    }
}

/// The limits on each dimension of an array.
pub fn limits_by_dim(limits: &[Limit], dims: &[i64]) -> Vec<Vec<Limit>> {
    let mut by_dim = vec![Vec::new(); dims.len()];
    limits.iter().filter_map(|limit| limit.in_or_before_dim(dims)).for_each(|(dim, limit)| by_dim[dim].push(limit));
    by_dim
}

/// What the kernels of a fusion may skip, as `limit-work` finds it. Kernels may skip less, except as
/// [`Self::are_masks_for`] and a machine's `exact_depth` say, and a convolution never takes a tap beyond them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Limits {
    /// Elements of the outputs, or of the update that is written, are needed only within all of these.
    pub outputs: Vec<Limit>,
    /// For a kept row, the same of its elements. For a reduction, the terms beyond these positions of its first operand
    /// change nothing, and for a contraction those beyond these positions of its depth.
    pub inner: BTreeMap<InstId, Vec<Limit>>,
}

impl Limits {
    pub const NONE: &Self = &Self { outputs: Vec::new(), inner: BTreeMap::new() };

    /// Whether the kernel of a `reduce` of these inputs must mask their terms by its limits. It may go somewhat past
    /// them, which is harmless where the masks are in the kernel. Otherwise an earlier kernel has applied the masks, and
    /// that one should be free to stop at the limits too.
    pub fn are_masks_for(computation: &Computation, inputs: &[InstId]) -> bool {
        inputs.iter().any(|&input| computation[input].op != Op::Ternary(TernaryOp::Select))
    }

    pub fn of(&self, id: InstId) -> &[Limit] {
        self.inner.get(&id).map_or(&[], Vec::as_slice)
    }
}

/// As in `i/384%512 < n`, for the position `i`.
impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |limits: &[Limit]| {
            let each = limits.iter().map(|Limit { stride, count, size }| format!("i/{stride}%{count} < {size}"));
            if limits.is_empty() { "all".into() } else { each.collect::<Vec<_>>().join(" and ") }
        };
        write!(f, "{} of its outputs", spell(&self.outputs))?;
        self.inner.values().try_for_each(|limits| write!(f, "; {} of an inner loop", spell(limits)))
    }
}
