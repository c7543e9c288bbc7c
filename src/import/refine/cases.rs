//! Branches on the sizes, for operations whose kernels cannot skip padding.
//!
//! One that padding would change, such as an eigensolver, gets a branch for each size. One that is only slower for it,
//! such as a sort, gets a few branches with ever smaller bounds.

use super::domain::Domain;
use super::integers::less;
use super::padded::{Context, Padded, Value};
use crate::array::{ElementType, Shape};
use crate::artifact::{Constraint, Dimension, Size};
use crate::hlo::{Builder, InstId, Op};
use std::sync::Arc;

/// Each is compiled as the operation would be in a static module.
const MOST_CASES: i64 = 64;

/// Builds an operation from its operands and the sizes of its results, in the context that it is given.
pub type Build<'b> = &'b dyn Fn(&mut Context, &[Value], &Value) -> Result<Value, String>;

/// How finely the sizes of an operation are cut. The numbers are guesses at what pays for its code.
pub struct Grading {
    /// The least factor between the bounds of neighbouring branches.
    ratio: f64,
    most_branches: usize,
    /// Sizes up to this are not worth a branch.
    small: i64,
}

pub const SORTING: Grading = Grading { ratio: 2.0, most_branches: 6, small: 128 };
/// Their work grows with the cube.
pub const FACTORISING: Grading = Grading { ratio: std::f64::consts::SQRT_2, most_branches: 4, small: 32 };

/// A dimension's position in the domain, and the greatest size of each of its parts, in ascending order.
type Cut = (usize, Vec<i64>);

impl Context<'_, '_> {
    /// The positions of the dimensions that `sizes` depend on.
    fn varied_in(&self, sizes: &[Size]) -> Vec<usize> {
        let dimensions = &self.domain.dimensions;
        let is_varied = |&at: &usize| sizes.iter().any(|size| size.dimensions().contains(&*dimensions[at].name));
        (0..dimensions.len()).filter(is_varied).collect()
    }

    /// Calls `build` for each value of the dimensions in `sizes`, with those fixed. `like` has the sizes of the result.
    pub fn for_each_size(
        &mut self,
        sizes: &[Size],
        constraints: &[Constraint],
        arrays: (&[Value], &Value),
        build: Build,
    ) -> Result<Value, String> {
        let varied = Vec::from_iter(self.varied_in(sizes).into_iter().map(|at| (at, &self.domain.dimensions[at])));
        let count = varied.iter().map(|(_, it)| it.most - it.least + 1).fold(1, i64::saturating_mul);
        if count > MOST_CASES {
            let names = Vec::from_iter(varied.iter().map(|(_, dimension)| &*dimension.name)).join(" and ");
            return Err(format!(
                "it is compiled for each size of {names}, of which there may be {MOST_CASES}, but are {count}"
            ));
        }
        let cuts = Vec::from_iter(varied.iter().map(|&(at, it)| (at, Vec::from_iter(it.least..=it.most))));
        self.branch(&cuts, constraints, arrays, build)
    }

    /// Calls `build` for a few parts of the ranges, so that in each call `sizes` are near their bounds.
    pub fn near_bounds(
        &mut self,
        sizes: &[Size],
        grading: &Grading,
        constraints: &[Constraint],
        (operands, like): (&[Value], &Value),
        build: Build,
    ) -> Result<Value, String> {
        let varied = self.varied_in(sizes);
        let parts = (grading.most_branches as f64).powf(1.0 / varied.len() as f64) as i32;
        let greatest = sizes.iter().map(|size| self.domain.most(size)).max().unwrap_or(0);
        let cut = |at: usize| {
            let Dimension { least, most, .. } = self.domain.dimensions[at];
            let spread = (most as f64 / least.max(1) as f64).min(greatest as f64 / grading.small as f64);
            let ratio = spread.powf(1.0 / f64::from(parts)).max(grading.ratio);
            let shrinkings = (0..parts).rev().map(|step| ratio.powi(step));
            // The last part is not to be a sliver.
            let ends =
                shrinkings.filter(|&by| by == 1.0 || by * ratio.sqrt() < spread).map(|by| (most as f64 / by) as i64);
            let mut ends = Vec::from_iter(ends.filter(|&end| end >= least));
            ends.dedup();
            (at, ends)
        };
        let cuts = Vec::from_iter(varied.iter().copied().map(cut).filter(|(_, ends)| ends.len() > 1));
        if cuts.is_empty() {
            build(self, operands, like)
        } else {
            self.branch(&cuts, constraints, (operands, like), build)
        }
    }

    /// A branch for each combination of the parts in `cuts`.
    fn branch(
        &mut self,
        cuts: &[Cut],
        constraints: &[Constraint],
        (operands, like): (&[Value], &Value),
        build: Build,
    ) -> Result<Value, String> {
        let (argument, origin) = (Value::Tuple(operands.to_vec()), Arc::clone(&self.b.origin));
        let packed = self.pack(&argument);
        let mut branches = Vec::new();
        for case in 0..cuts.iter().map(|(_, ends)| ends.len()).product() {
            let (mut dimensions, mut rest) = (self.domain.dimensions.clone(), case);
            for (at, ends) in cuts.iter().rev() {
                let (dimension, part) = (&mut dimensions[*at], rest % ends.len());
                dimension.least = ends[..part].last().map_or(dimension.least, |end| end + 1);
                (dimension.most, rest) = (ends[part], rest / ends.len());
            }
            let domain = Domain::new(dimensions);
            if constraints.iter().any(|constraint| domain.most(&constraint.holds) == 0) {
                branches.push(None);
                continue;
            }
            let (shape, outer) = (self.b[packed].shape.clone(), self.domain);
            let mut inner = Context { b: Builder::new(self.b.module), domain: &domain };
            inner.b.origin = Arc::clone(&origin);
            let parameter = inner.b.parameter(shape);
            let given = inner.unpack_like(parameter, &argument);
            let Value::Tuple(fixed) = given.map_arrays(&mut |array| inner.fit(array.id, &array.sizes)) else {
                unreachable!("a tuple")
            };
            let result = build(
                &mut inner,
                &fixed,
                &like.map_arrays(&mut |array| Padded::new(array.id, domain.settled(&array.sizes))),
            )?;
            inner.domain = outer;
            let mut likes = like.arrays().into_iter();
            let result = result.map_arrays(&mut |array| inner.fit(array.id, &likes.next().expect("sizes").sizes));
            let root = inner.pack(&result);
            let branch = inner.b.finish("case", root);
            branches.push(Some(self.b.module.add(branch)));
        }
        // Sizes that fail an assertion never get this far.
        let any = branches.iter().flatten().next().copied().ok_or("no size meets the module's constraints")?;
        let number = cuts.iter().fold(Size::from(0), |number, (at, ends)| {
            number * ends.len() as i64 + part_of(self.domain, &self.domain.dimensions[*at], ends)
        });
        let operands: Vec<InstId> =
            [self.scalar(&number, ElementType::S32)].into_iter().chain(branches.iter().map(|_| packed)).collect();
        let op = Op::Conditional(branches.into_iter().map(|branch| branch.unwrap_or(any)).collect());
        let chosen = self.b.try_apply(op, &operands, None::<&Shape>)?;
        Ok(self.unpack_like(chosen, like))
    }
}

/// The number of the part that holds a dimension's size.
fn part_of(domain: &Domain, dimension: &Dimension, ends: &[i64]) -> Size {
    let size = Size::dimension(&dimension.name);
    if ends.len() as i64 == dimension.most - dimension.least + 1 {
        return size - dimension.least;
    }
    ends.iter().fold(Size::from(0), |part, &end| part + less(domain, &end.into(), &size))
}
