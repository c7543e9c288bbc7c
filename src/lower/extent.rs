//! How far the loops over padded dimensions must go in a call: the [`Limit`]s of `limit-work`, as indices.

use super::Fusion;
use super::element::Elements;
use crate::hlo::{Axis, Dot, Limit, Sweep, limits_by_dim};
use crate::index::Expr;
use crate::kernel::{Binary, Builder, Cast, Predicate, Value};

/// The positions `0..total` along one or several dimensions, of which only those within `limits` are needed.
#[derive(Clone, Debug)]
pub struct Extent {
    pub total: i64,
    /// None overlaps another. The outermost is first.
    limits: Vec<Limit>,
}

impl Extent {
    pub fn new(total: i64, mut limits: Vec<Limit>) -> Self {
        limits.sort_by_key(|limit| -limit.stride * limit.count);
        let mut period = total;
        limits.retain(|limit| {
            let is_inner = limit.count > 1 && period % (limit.stride * limit.count) == 0;
            period = if is_inner { limit.stride } else { period };
            is_inner
        });
        Self { total, limits }
    }

    /// One for each dimension of an array.
    pub fn of_each(dims: &[i64], limits: &[Limit]) -> Vec<Self> {
        dims.iter().zip(limits_by_dim(limits, dims)).map(|(&total, limits)| Self::new(total, limits)).collect()
    }

    /// Of the rows of an array, which run along `dim`.
    pub fn of_rows(dims: &[i64], dim: usize, limits: &[Limit]) -> Self {
        let mut extents = Self::of_each(dims, limits);
        extents.remove(dim);
        Self::merged(&extents)
    }

    /// What the limits of an array, which a sweep reads or writes at `index`, leave of an axis.
    pub fn of_axis(sweep: &Sweep, axis: Axis, index: &[Expr], dims: &[i64], limits: &[Limit]) -> Self {
        let of_dims = Self::of_each(dims, limits);
        let of_coordinate = |coordinate: Expr| {
            let size = coordinate.high() + 1;
            let dim = index.iter().position(|at| *at == coordinate).filter(|&dim| dims[dim] == size);
            dim.map_or(Self::new(size, Vec::new()), |dim| of_dims[dim].clone())
        };
        Self::merged(&Vec::from_iter(sweep.coordinates_of(axis).map(of_coordinate)))
    }

    /// Of several dimensions together, in row-major order.
    pub fn merged<'e>(extents: impl IntoIterator<Item = &'e Self>) -> Self {
        extents.into_iter().fold(Self::new(1, Vec::new()), |outer, inner| {
            let moved = outer.limits.into_iter().map(|limit| Limit { stride: limit.stride * inner.total, ..limit });
            Self { total: outer.total * inner.total, limits: moved.chain(inner.limits.clone()).collect() }
        })
    }

    /// The same positions as several dimensions, none of which has gaps.
    pub fn without_gaps(&self) -> Vec<Self> {
        let (mut parts, mut total, mut limits) = (Vec::new(), self.total, &self.limits[..]);
        while let Some(gap) = limits.iter().position(|limit| limit.prefix(total).is_none()) {
            let period = limits[gap].stride * limits[gap].count;
            let outer = limits[..gap].iter().map(|limit| Limit { stride: limit.stride / period, ..limit.clone() });
            parts.push(Self { total: total / period, limits: outer.collect() });
            (total, limits) = (period, &limits[gap..]);
        }
        parts.push(Self { total, limits: limits.to_vec() });
        parts
    }

    /// Whether some positions that are not needed come before others that are.
    pub fn has_gaps(&self) -> bool {
        self.limits.iter().any(|limit| limit.prefix(self.total).is_none())
    }

    /// The fraction of the positions that a call needs, if its sizes are midway in their ranges on a logarithmic scale.
    pub fn usual_fraction(&self, dimensions: &[crate::artifact::Dimension]) -> f64 {
        let fraction = |limit: &Limit| limit.size.least(dimensions).clamp(1, limit.count) as f64 / limit.count as f64;
        self.limits.iter().map(fraction).product::<f64>().sqrt()
    }

    /// The coordinates that are within a limit.
    fn size(e: &Elements, b: &mut Builder, limit: &Limit) -> Value {
        let size = e.size_value(b, &limit.size);
        let raised = b.binary(Binary::Max, size, 0);
        b.binary(Binary::Min, raised, limit.count)
    }

    /// How many positions, from the first, hold all that are needed.
    pub fn end(&self, e: &Elements, b: &mut Builder) -> Expr {
        let end = self.limits.iter().fold(Expr::from(self.total), |end, limit| {
            let size = Self::size(e, b, limit);
            end + (b.as_index(size, 0, limit.count) - limit.count) * limit.stride
        });
        b.clamp_index(&end, self.total + 1)
    }

    pub fn has_limits(&self) -> bool {
        !self.limits.is_empty()
    }

    /// A guard for [`Elements::guarded`], which holds for the positions before [`Self::end`].
    pub fn guard(&self, e: &Elements, b: &mut Builder, position: &Expr) -> (Expr, i64) {
        (self.end(e, b) - position - 1, self.total)
    }

    /// How many chunks of `width` hold all that is needed, of the `total / width` whole ones.
    pub fn whole_chunks(&self, e: &Elements, b: &mut Builder, width: i64) -> Expr {
        let chunks = (self.end(e, b) + (width - 1)).floor_div(width);
        b.index_min(&chunks, self.total / width)
    }

    /// How many positions are needed.
    pub fn count(&self, e: &Elements, b: &mut Builder) -> Expr {
        let others = self.total / self.limits.iter().map(|limit| limit.count).product::<i64>();
        let count = self.limits.iter().fold(b.index_value(&others.into()), |count, limit| {
            let size = Self::size(e, b, limit);
            b.mul(size, count)
        });
        b.as_index(count, 0, self.total)
    }

    /// The needed position of a given number. From [`Self::count`] on it is any position.
    pub fn position(&self, e: &Elements, b: &mut Builder, number: &Expr) -> Expr {
        if !self.has_gaps() {
            return number.clone();
        }
        let (mut rest, mut position, mut stride) = (number.clone(), Expr::from(0), 1);
        for limit in self.limits.iter().rev().filter(|limit| limit.prefix(self.total).is_none()) {
            let whole = limit.stride / stride;
            position = position + rest.modulo(whole) * stride;
            let (size, dividend) = (Self::size(e, b, limit), b.index_value(&rest.floor_div(whole)));
            let size = b.binary(Binary::Max, size, 1);
            let [quotient, remainder] = [Binary::UDiv, Binary::URem].map(|op| b.binary(op, dividend, size));
            position = position + b.as_index(remainder, 0, limit.count - 1) * limit.stride;
            (rest, stride) = (b.as_index(quotient, 0, self.total), limit.stride * limit.count);
        }
        position + b.index_min(&rest, self.total / stride - 1) * stride
    }

    /// False only if none of the `length` positions from `start` is needed.
    pub fn may_need(&self, e: &Elements, b: &mut Builder, start: &Expr, length: i64) -> Value {
        self.limits.iter().fold(b.boolean(true), |so_far, limit| {
            let (period, size) = (limit.stride * limit.count, Self::size(e, b, limit));
            let (offset, end) = (start.modulo(period), b.as_index(size, 0, limit.count) * limit.stride);
            let starts_within = b.is_less(&offset, &end);
            let wraps = b.is_less(&period.into(), &(offset + if period < self.total { length } else { 0 }));
            let needs = b.or(starts_within, wraps);
            b.and(needs, so_far)
        })
    }
}

/// For a convolution whose filter has padding, the coordinates of a term that must be within their extents. A tap in that
/// padding is zero, but may lie over a real NaN. `depth` has all of the term's coordinates.
pub fn limited_taps(fusion: &Fusion, Dot { id, contraction }: &Dot, depth: &[Expr]) -> Vec<(Extent, Expr)> {
    let extents = Extent::of_each(&contraction.depth, fusion.limits.of(*id)).into_iter().zip(depth.iter().cloned());
    extents.filter(|(extent, _)| contraction.is_convolution() && extent.has_limits()).collect()
}

/// Whether the position in each lane is within a limit.
pub fn is_within(e: &Elements, b: &mut Builder, limit: &Limit, position: &Expr) -> Value {
    let (coordinate, size) =
        (b.narrow_index_value(&position.floor_div(limit.stride).modulo(limit.count)), Extent::size(e, b, limit));
    let size = b.cast(Cast::Signed, size, b.prim(coordinate));
    b.compare(Predicate::Lt, coordinate, size)
}
