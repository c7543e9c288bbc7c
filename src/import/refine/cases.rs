//! The way for an operation that cannot work round padding, such as an eigensolver: a branch for each size.

use super::domain::Domain;
use super::padded::{Context, Padded, Value};
use crate::array::{ElementType, Shape};
use crate::artifact::{Constraint, Dimension, Size};
use crate::hlo::{Builder, InstId, Op};
use std::sync::Arc;

/// Each is compiled as the operation would be in a static module.
const MOST_CASES: i64 = 64;

/// Builds an operation from its operands and the sizes of its results, in the context that it is given.
pub type Build<'b> = &'b dyn Fn(&mut Context, &[Value], &Value) -> Result<Value, String>;

impl Context<'_, '_> {
    /// Calls `build` for each value of the dimensions in `sizes`, with those fixed. `like` has the sizes of the result.
    pub fn for_each_size(
        &mut self,
        sizes: &[Size],
        constraints: &[Constraint],
        (operands, like): (&[Value], &Value),
        build: Build,
    ) -> Result<Value, String> {
        let is_varied = |dimension: &&Dimension| sizes.iter().any(|size| size.dimensions().contains(&*dimension.name));
        let varied: Vec<&Dimension> = self.domain.dimensions.iter().filter(is_varied).collect();
        let length = |dimension: &Dimension| dimension.most - dimension.least + 1;
        let count = varied.iter().map(|dimension| length(dimension)).fold(1, i64::saturating_mul);
        if count > MOST_CASES {
            let names = Vec::from_iter(varied.iter().map(|dimension| &*dimension.name)).join(" and ");
            return Err(format!(
                "it is compiled for each size of {names}, of which there may be {MOST_CASES}, but are {count}"
            ));
        }

        let (argument, origin) = (Value::Tuple(operands.to_vec()), Arc::clone(&self.b.origin));
        let packed = self.pack(&argument);
        let mut branches = Vec::new();
        for case in 0..count {
            let (mut dimensions, mut rest) = (self.domain.dimensions.clone(), case);
            for dimension in dimensions.iter_mut().rev().filter(|dimension| is_varied(&&**dimension)) {
                (dimension.least, rest) = (dimension.least + rest % length(dimension), rest / length(dimension));
                dimension.most = dimension.least;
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
        let number =
            varied.iter().fold(Size::from(0), |number, it| number * length(it) + Size::dimension(&it.name) - it.least);
        let operands: Vec<InstId> =
            [self.scalar(&number, ElementType::S32)].into_iter().chain(branches.iter().map(|_| packed)).collect();
        let op = Op::Conditional(branches.into_iter().map(|branch| branch.unwrap_or(any)).collect());
        let chosen = self.b.try_apply(op, &operands, None::<&Shape>)?;
        Ok(self.unpack_like(chosen, like))
    }
}
