//! Operations that move elements, by distances that depend on the sizes.

use super::padded::{Context, Padded};
use crate::array::ElementType;
use crate::artifact::{Function, Size, gcd};
use crate::hlo::formula::Formula;
use crate::hlo::{Direction, GatherSpec, InstId, Op, PadDim, SliceDim, SliceIndexing};
use std::ops::Range;

/// How much padding goes before, between and after the elements along one dimension.
#[derive(Clone)]
pub struct Spacing {
    pub low: Size,
    pub high: Size,
    pub interior: i64,
}

impl From<&PadDim> for Spacing {
    fn from(pad: &PadDim) -> Self {
        Self { low: pad.low.into(), high: pad.high.into(), interior: pad.interior }
    }
}

fn product(sizes: &[Size]) -> Size {
    sizes.iter().fold(1.into(), |product, size| product * size)
}

impl Context<'_, '_> {
    /// The length of `size` elements with `gaps` between neighbours.
    pub fn spaced(&self, size: &Size, gaps: i64) -> Size {
        size + &(self.domain.max(&(size.clone() - 1), &0.into()) * gaps)
    }

    pub fn broadcast(&mut self, operand: &Padded, dims: &[usize], sizes: &[Size]) -> Result<Padded, String> {
        let kept = |(own, &dim): (&Size, &usize)| sizes.get(dim).filter(|_| *own != 1.into()).unwrap_or(own).clone();
        let operand = self.conform(operand, &Vec::from_iter(operand.sizes.iter().zip(dims).map(kept)));
        Ok(Padded::new(self.b.try_broadcast(operand.id, &self.domain.bounds(sizes), dims)?, sizes.to_vec()))
    }

    pub fn reverse(&mut self, operand: &Padded, dims: &[usize]) -> Result<Padded, String> {
        let (reversed, bounds) =
            (self.b.try_apply(Op::Reverse { dims: dims.to_vec() }, &[operand.id], None)?, self.b.dims(operand.id));
        let start = |dim| if dims.contains(&dim) { Size::from(bounds[dim]) - &operand.sizes[dim] } else { 0.into() };
        Ok(self.shifted(reversed, &Vec::from_iter((0..bounds.len()).map(start)), &operand.sizes))
    }

    /// The elements from `starts` to `limits`, which follow from the sizes.
    pub fn slice(&mut self, operand: &Padded, starts: &[Size], limits: &[Size], strides: &[i64]) -> Padded {
        let spans: Vec<Size> =
            limits.iter().zip(starts).map(|(limit, start)| self.domain.max(&(limit - start), &0.into())).collect();
        let dense = self.shifted(operand.id, starts, &spans);
        self.strided(&dense, strides)
    }

    pub fn strided(&mut self, operand: &Padded, strides: &[i64]) -> Padded {
        let ranges = self.b.dims(operand.id).into_iter().zip(strides).map(|(limit, &stride)| SliceDim {
            start: 0,
            limit,
            stride,
        });
        let taken = self.b.apply(Op::Slice(ranges.collect()), &[operand.id]);
        let count =
            |(span, &stride): (&Size, &i64)| Size::call(Function::FloorDiv, span.clone() + (stride - 1), stride.into());
        self.fit(taken, &Vec::from_iter(operand.sizes.iter().zip(strides).map(count)))
    }

    pub fn pad(&mut self, operand: &Padded, value: InstId, spacing: &[Spacing]) -> Result<Padded, String> {
        // What is known is done by a static pad. Padding that is there already then only has to take the value.
        let is_static = |dim: usize| spacing[dim].low.as_constant().is_some();
        let known = |(dim, Spacing { low, high, interior }): (usize, &Spacing)| match is_static(dim) {
            true => PadDim { low: self.domain.most(low), high: self.domain.most(high), interior: *interior },
            false => PadDim { low: 0, high: 0, interior: *interior },
        };
        let padding: Vec<PadDim> = spacing.iter().enumerate().map(known).collect();
        let spread = self.b.try_apply(Op::Pad(padding), &[operand.id, value], None)?;

        let ends = Vec::from_iter(
            operand.sizes.iter().zip(spacing).map(|(size, it)| self.spaced(size, it.interior) + &it.low),
        );
        let sizes = Vec::from_iter(ends.iter().zip(spacing).map(|(end, spacing)| end + &spacing.high));
        self.check_sizes(&sizes)?;
        let starts =
            Vec::from_iter((0..sizes.len()).map(|dim| if is_static(dim) { 0.into() } else { -&spacing[dim].low }));
        let moved = self.shifted(spread, &starts, &sizes);
        let (bounds, mut inside) = (self.b.dims(moved.id), Vec::new());
        for (dim, Spacing { low, high, .. }) in spacing.iter().enumerate() {
            let is_end_open = self.domain.most(high) > 0 && (operand.is_dynamic(dim) || !is_static(dim));
            for (direction, edge) in
                [(!is_static(dim)).then_some((Direction::Ge, low)), is_end_open.then_some((Direction::Lt, &ends[dim]))]
                    .into_iter()
                    .flatten()
            {
                let edge = self.scalar(edge, ElementType::S32);
                inside.push(self.compare_positions(&bounds, dim, direction, edge));
            }
        }
        Ok(Padded {
            id: self.all_of(inside).map_or(moved.id, |inside| self.b.select(inside, moved.id, value)),
            ..moved
        })
    }

    pub fn concatenate(&mut self, operands: &[Padded], dim: usize) -> Result<Padded, String> {
        let mut sizes = operands[0].sizes.clone();
        if dim >= sizes.len() || operands.iter().any(|operand| operand.sizes.len() != sizes.len()) {
            return Err(format!("the operands must have one rank, and a dimension {dim}"));
        }
        let conformed = operands.iter().map(|operand| {
            sizes[dim] = operand.sizes[dim].clone();
            self.conform(operand, &sizes)
        });
        let operands: Vec<Padded> = conformed.collect();
        self.b.try_apply(Op::Concatenate { dim }, &Vec::from_iter(operands.iter().map(|operand| operand.id)), None)?;
        sizes[dim] = operands.iter().fold(0.into(), |sum: Size, operand| sum + &operand.sizes[dim]);
        self.check_sizes(&sizes)?;

        // A run of operands that has padding only at its end is joined as it is. Each run is then moved to its place.
        let (mut runs, mut starts) = (Vec::new(), vec![Size::from(0); sizes.len()]);
        for run in operands.split_inclusive(|operand| operand.is_dynamic(dim)) {
            let joined = self.b.concatenate(&Vec::from_iter(run.iter().map(|operand| operand.id)), dim);
            let moved = self.shifted(joined, &starts, &sizes);
            starts[dim] = run.iter().fold(starts[dim].clone(), |start, operand| start - &operand.sizes[dim]);
            runs.push((moved, -&starts[dim]));
        }
        let (last, _) = runs.pop().expect("an operand");
        Ok(runs.into_iter().rfold(last, |later, (run, end)| {
            let (end, bounds) = (self.scalar(&end, ElementType::S32), self.b.dims(run.id));
            let is_before = self.compare_positions(&bounds, dim, Direction::Lt, end);
            Padded { id: self.b.select(is_before, run.id, later.id), ..run }
        }))
    }

    /// Reshapes one by one the shortest runs of dimensions that hold equally many elements on both sides.
    pub fn reshape(&mut self, operand: &Padded, sizes: &[Size]) -> Result<Padded, String> {
        let excess = product(&operand.sizes) - product(sizes);
        if self.domain.least(&excess) > 0 || self.domain.most(&excess) < 0 {
            return Err(format!("{} elements cannot become {}", product(&operand.sizes), product(sizes)));
        }
        if self.domain.bounds(sizes).contains(&0) || self.b.array(operand.id).element_count() == 0 {
            let shape = crate::array::ArrayShape::new(self.b.ty(operand.id), self.domain.bounds(sizes));
            return Ok(Padded::new(self.b.full(&shape, 0.0), sizes.to_vec()));
        }
        let (mut value, mut done, mut rest) = (operand.clone(), 0, &operand.sizes[..]);
        while done < sizes.len() || !rest.is_empty() {
            let mut ends = (1..=rest.len()).flat_map(|taken| (done + 1..=sizes.len()).map(move |end| (taken, end)));
            let (taken, end) = ends
                .find(|&(taken, end)| self.domain.are_equal(&product(&rest[..taken]), &product(&sizes[done..end])))
                .unwrap_or((rest.len(), sizes.len()));
            value = self.reshape_run(&value, done..done + taken, &sizes[done..end]);
            (done, rest) = (end, &rest[taken..]);
        }
        Ok(value)
    }

    fn reshape_run(&mut self, operand: &Padded, run: Range<usize>, to: &[Size]) -> Padded {
        let (from, domain) = (&operand.sizes[run.clone()], self.domain);
        let around = |middle: &[Size]| [&operand.sizes[..run.start], middle, &operand.sizes[run.end..]].concat();
        let flat = |sizes: &[Size]| domain.bounds(sizes).iter().product::<i64>();
        // Rows of this many elements have no padding within them on either side.
        let dense_end = |sizes: &[Size]| sizes.iter().rev().map_while(Size::as_constant).product::<i64>();
        let row = gcd(dense_end(from), dense_end(to));
        let as_rows = |sizes: &[Size]| around(&[(flat(sizes) / row).into(), row.into()]);
        let is_padded_last = |sizes: &[Size]| {
            sizes.iter().skip_while(|size| **size == 1.into()).skip(1).all(|size| size.as_constant().is_some())
        };

        let id = if !is_padded_last(from) || !is_padded_last(to) {
            self.gather_rows(operand, run.clone(), to, row)
        } else if flat(from) != flat(to) {
            let rows = self.b.reshape(operand.id, &domain.bounds(&as_rows(from)));
            self.fit(rows, &as_rows(to)).id
        } else {
            operand.id
        };
        Padded::new(self.b.reshape(id, &domain.bounds(&around(to))), around(to))
    }

    /// Takes for each row of a padded array of sizes `to` the row with the same elements in the operand's `run`.
    fn gather_rows(&mut self, operand: &Padded, run: Range<usize>, to: &[Size], row: i64) -> InstId {
        let in_rows = |sizes: &[Size]| {
            let dynamic = sizes.iter().rposition(|size| size.as_constant().is_none()).map_or(0, |last| last + 1);
            let rows = self.domain.bounds(&sizes[dynamic..]).iter().product::<i64>() / row;
            [&sizes[..dynamic], &[rows.into()][..usize::from(rows > 1 || dynamic == 0)]].concat()
        };
        let (from, to) = (in_rows(&operand.sizes[run.clone()]), in_rows(to));
        let (from_bounds, bounds) = (self.domain.bounds(&from), self.domain.bounds(&to));
        let is_long = bounds.iter().product::<i64>() > i32::MAX.into();
        let ty = if is_long { ElementType::S64 } else { ElementType::S32 };
        let lasts: Vec<InstId> = from.iter().map(|size| self.scalar(&(size.clone() - 1), ty)).collect();
        let [from, to] = [from, to].map(|sizes| Vec::from_iter(sizes.iter().map(|size| self.scalar(size, ty))));
        let positions: Vec<InstId> = (0..bounds.len()).map(|dim| self.b.iota(ty, &bounds, dim)).collect();

        let formula = Formula::new(&mut self.b);
        let dense = positions.iter().zip(to).skip(1);
        let mut number = dense
            .fold(formula.term(positions[0]), |number, (&at, size)| number * formula.term(size) + formula.term(at));
        let mut coordinates = Vec::new();
        for (dim, (&size, &last)) in from.iter().zip(&lasts).enumerate().rev() {
            let size = formula.term(size).max(1);
            // The minimum changes no real row. It shows `limit-work` that the operand's padding is not read.
            coordinates.insert(0, if dim == 0 { number } else { number % size }.min(formula.term(last)).id);
            number = number / size;
        }
        let indices = self.b.stack(&coordinates);

        let own = self.b.dims(operand.id);
        let (before, after) = (&own[..run.start], &own[run.end..]);
        let rows = self.b.reshape(operand.id, &[before, &from_bounds, &[row], after].concat());
        let indexed_dims = Vec::from_iter(run.start..run.start + from.len());
        let indexing = SliceIndexing {
            window_dims: (0..run.start).chain((run.start + bounds.len()..).take(1 + after.len())).collect(),
            collapsed_dims: indexed_dims.clone(),
            indexed_dims,
            operand_batch_dims: Vec::new(),
            indices_batch_dims: Vec::new(),
            index_vector_dim: bounds.len(),
            indices_are_sorted: false,
        };
        let slice_sizes = [before, &vec![1; from.len()], &[row], after].concat();
        self.b.apply(Op::Gather(Box::new(GatherSpec { indexing, slice_sizes })), &[rows, indices])
    }
}
