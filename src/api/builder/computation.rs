//! Computations: building one, and copying it into the module that calls it.

use super::{Builder, Value};
use crate::api::{Error, Module, Shape};
use crate::hlo::{self, ComputationId, Op};
use std::sync::Arc;

/// What a reduction, a loop, a branch or a call runs. It can be used any number of times, in any builder.
///
/// It comes from [`Builder::computation`], or from a whole [`Module`].
#[derive(Clone, Debug)]
pub struct Computation(Result<Arc<hlo::Module>, Error>);

impl From<&Module> for Computation {
    fn from(module: &Module) -> Self {
        Self(Ok(Arc::new(module.hlo.clone())))
    }
}

impl Builder {
    /// Builds a computation in a builder of its own, which `body` gets with the parameters. It inherits this one's
    /// scopes, and an error in it is this builder's too.
    ///
    /// ```
    /// use xla_aot::{Builder, ElementType::S32, Shape};
    ///
    /// let b = Builder::new("powers");
    /// let state = [Shape::array(S32, &[])];
    /// let is_small = b.computation("is_small", &state, |_, state| state[0].lt(100));
    /// let triple = b.computation("triple", &state, |_, state| state[0] * 3);
    /// let last = b.scalar(1).while_loop(&is_small, &triple);
    /// assert_eq!(b.build(last)?.evaluate(&[])?[0].to_vec::<i32>()?, [243]);
    /// # Ok::<(), xla_aot::Error>(())
    /// ```
    #[track_caller]
    pub fn computation(
        &self,
        name: &str,
        parameters: &[Shape],
        body: impl for<'c> FnOnce(&'c Builder, &[Value<'c>]) -> Value<'c>,
    ) -> Computation {
        let inner = Builder::new(name);
        inner.state.borrow_mut().origin = Arc::clone(&self.state.borrow().origin);
        let mut values = Vec::new();
        for (number, shape) in parameters.iter().enumerate() {
            values.push(inner.apply("computation", Op::Parameter(number), &[], Some(shape.0.clone())));
        }
        let built = inner.finish("computation", body(&inner, &values));
        if let Err(error) = &built {
            self.state.borrow_mut().error.get_or_insert_with(|| error.clone());
        }
        Computation(built.map(Arc::new))
    }

    /// Copies a computation into the module, once. After an error the id means nothing, but is never used.
    pub(super) fn callee(&self, computation: &Computation) -> ComputationId {
        let state = &mut *self.state.borrow_mut();
        let source = match &computation.0 {
            Ok(source) => source,
            Err(error) => {
                state.error.get_or_insert_with(|| error.clone());
                return ComputationId(0);
            }
        };
        if let Some(&(_, id)) = state.callees.iter().rev().find(|(known, _)| Arc::ptr_eq(known, source)) {
            return id;
        }
        let first = state.module.computations.len() as u32;
        for mut copy in source.computations.iter().cloned() {
            copy.insts.iter_mut().flat_map(|inst| inst.op.callees_mut()).for_each(|callee| callee.0 += first);
            state.module.add(copy);
        }
        let id = ComputationId(first + source.entry.0);
        state.callees.push((Arc::clone(source), id));
        id
    }
}
