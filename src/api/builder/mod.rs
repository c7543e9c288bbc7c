//! The public builder: the passes' own [`hlo::Builder`], with its faults kept for `build`.

pub mod attributes;
mod collectives;
mod computation;
mod contractions;
mod control;
mod dynamic;
mod elementwise;
mod movement;
mod numerical;
mod reductions;
mod value;

pub use computation::Computation;
pub use value::{Operand, Value};

use super::{Array, Element, Error, Module, Result, Shape};
use crate::array::{ArrayShape, ElementType};
use crate::hlo::{self, Alias, ComputationId, Draft, InstId, Op, Origin};
use crate::import::parse_sharding;
use std::cell::RefCell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// Builds a module without a front end, as XLA's `XlaBuilder` does.
///
/// The builder makes parameters and constants; most other operations are methods and operators of the [`Value`]s that
/// it gives. None of them returns an error. The first bad call is remembered, with its place in your source, and
/// [`build`](Self::build) reports it.
///
/// ```
/// use xla_aot::{Array, Builder, ElementType::F32, Shape};
///
/// let b = Builder::new("dense");
/// let x = b.parameter("x", &Shape::array(F32, &[2, 3]));
/// let bias = b.constant(&Array::new(&[3], &[0.0f32, 10.0, -10.0])?);
/// let y = (2.0 * x + bias.along(&[1])).max(0.0).sum(&[1]);
///
/// let x = Array::new(&[2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// assert_eq!(b.build(y)?.evaluate(&[x])?[0].to_string(), "f32[2] {16, 30}");
/// # Ok::<(), xla_aot::Error>(())
/// ```
pub struct Builder {
    state: RefCell<State>,
}

struct State {
    /// The callees so far.
    module: hlo::Module,
    draft: Draft,
    /// What the scopes give each new instruction.
    origin: Arc<Origin>,
    /// Each computation that has been copied into the module, and where.
    callees: Vec<(Arc<hlo::Module>, ComputationId)>,
    donors: Vec<usize>,
    error: Option<Error>,
}

/// An instruction, or why the operands do not suit it.
type Built = std::result::Result<InstId, String>;

impl Builder {
    /// A builder of a module of that name, which is also its artifact's by default.
    pub fn new(name: &str) -> Self {
        let (draft, origin, callees, donors) = Default::default();
        Self {
            state: RefCell::new(State { module: hlo::Module::new(name), draft, origin, callees, donors, error: None }),
        }
    }

    /// The module whose result is `root`, or the first error. The builder can go on afterwards.
    #[track_caller]
    pub fn build(&self, root: Value<'_>) -> Result<Module> {
        let mut module = self.finish("build", root)?;
        hlo::check_aliases(&module).map_err(Error::invalid)?;
        let (state, count) = (self.state.borrow(), hlo::listing::parameter_paths(module.entry()).len());
        if let Some(donor) = state.donors.iter().find(|&&donor| donor >= count) {
            return Err(Error::invalid(format!("parameter {donor} is donated, but there are only {count}")));
        }
        module.pair_donors(state.donors.iter().copied());
        hlo::verify(&module).and_then(|()| Ok(hlo::check_limits(&module)?)).map_err(Error::invalid)?;
        Ok(Module::built(module))
    }

    /// The first error so far.
    pub fn status(&self) -> Result<()> {
        self.state.borrow().error.clone().map_or(Ok(()), Err)
    }

    /// Records an error of your own, as a bad call would, and gives a value to stand in for the result.
    #[track_caller]
    pub fn report_error(&self, message: &str) -> Value<'_> {
        self.add("report_error", &[], |_, _| Err(message.into()))
    }

    /// The next parameter. Its name is the one in the artifact's manifest.
    #[track_caller]
    pub fn parameter(&self, name: &str, shape: &Shape) -> Value<'_> {
        self.add("parameter", &[], |b, _| {
            hlo::infer::check_shape(&shape.0)?;
            b.origin = Arc::new(Origin { name: name.into(), op_name: Some(name.into()), ..Origin::clone(&b.origin) });
            Ok(b.parameter(shape.0.clone()))
        })
    }

    /// A constant array.
    pub fn constant(&self, array: &Array) -> Value<'_> {
        self.add("constant", &[], |b, _| Ok(b.constant(array.0.clone())))
    }

    /// A constant without dimensions.
    pub fn scalar<T: Element>(&self, element: T) -> Value<'_> {
        self.constant(&Array::scalar(element))
    }

    /// An array whose elements count from 0 along `dim`.
    #[track_caller]
    pub fn iota(&self, element_type: ElementType, dims: &[i64], dim: usize) -> Value<'_> {
        self.apply("iota", Op::Iota { dim }, &[], Some(ArrayShape::new(element_type, dims).into()))
    }

    /// Lets a result overwrite a parameter. Both count arrays, with tuples flattened depth first and tokens skipped.
    pub fn alias(&self, result: usize, parameter: usize) {
        self.state.borrow_mut().module.aliases.push(Alias { result, parameter });
    }

    /// Lets any result of its size overwrite a parameter, counted as by [`alias`](Self::alias).
    pub fn donate(&self, parameter: usize) {
        self.state.borrow_mut().donors.push(parameter);
    }

    /// Makes the module a program for each of `replicas` × `partitions` devices.
    #[track_caller]
    pub fn set_device_counts(&self, replicas: u32, partitions: u32) {
        self.with("set_device_counts", &[], |b, _| {
            (b.module.replica_count, b.module.partition_count) = (replicas.into(), partitions.into());
            if replicas.min(partitions) > 0 { Ok(()) } else { Err("each count must be positive".into()) }
        });
    }

    /// Names the operations that `body` adds, in their metadata, and so in profiles. Nested names are joined by `/`.
    pub fn with_name<R>(&self, name: &str, body: impl FnOnce() -> R) -> R {
        let nested = |outer: Option<String>| outer.map_or(name.into(), |outer| format!("{outer}/{name}"));
        self.scoped(|origin| origin.op_name = Some(nested(origin.op_name.take())), body)
    }

    /// Gives the operations that `body` adds a sharding, written as in HLO text: `{devices=[2,1]<=[2]}`.
    /// Those whose shape it does not suit, such as scalars, go without. A module with shardings is partitioned among their devices.
    #[track_caller]
    pub fn with_sharding<R>(&self, sharding: &str, body: impl FnOnce() -> R) -> R {
        let sharding = self.with("with_sharding", &[], |_, _| read_sharding(sharding));
        self.scoped(|origin| origin.sharding = sharding, body)
    }

    /// Gives the operations that `body` adds a frontend attribute.
    pub fn with_frontend_attribute<R>(&self, key: &str, value: &str, body: impl FnOnce() -> R) -> R {
        self.scoped(|origin| drop(origin.frontend_attributes.insert(key.into(), value.into())), body)
    }

    fn scoped<R>(&self, change: impl FnOnce(&mut Origin), body: impl FnOnce() -> R) -> R {
        let outer = Arc::clone(&self.state.borrow().origin);
        change(Arc::make_mut(&mut self.state.borrow_mut().origin));
        let result = body();
        self.state.borrow_mut().origin = outer;
        result
    }

    /// Runs `step` unless there has been an error, and records its own.
    #[track_caller]
    fn with<R>(
        &self,
        method: &str,
        operands: &[Value],
        step: impl FnOnce(&mut hlo::Builder, &[InstId]) -> std::result::Result<R, String>,
    ) -> Option<R> {
        let (state, caller) = (&mut *self.state.borrow_mut(), Location::caller());
        if state.error.is_some() {
            return None;
        }
        let ids: Option<Vec<InstId>> =
            operands.iter().map(|operand| operand.id.filter(|_| std::ptr::eq(operand.builder, self))).collect();
        let mut b = hlo::Builder::resume(&mut state.module, std::mem::take(&mut state.draft));
        b.origin = Arc::clone(&state.origin);
        let result =
            ids.ok_or_else(|| "an operand belongs to another builder".into()).and_then(|ids| step(&mut b, &ids));
        state.draft = b.suspend();
        result.map_err(|why| state.error = Some(Error::invalid(format!("{method} at {caller}: {why}")))).ok()
    }

    #[track_caller]
    fn add(
        &self,
        method: &str,
        operands: &[Value],
        step: impl FnOnce(&mut hlo::Builder, &[InstId]) -> Built,
    ) -> Value<'_> {
        Value { builder: self, id: self.with(method, operands, step) }
    }

    #[track_caller]
    fn apply(&self, method: &str, op: Op, operands: &[Value], declared: Option<crate::array::Shape>) -> Value<'_> {
        self.add(method, operands, |b, operands| b.try_apply(op, operands, declared.as_ref()))
    }

    /// A copy of the module so far, with `root` as its result.
    #[track_caller]
    fn finish(&self, method: &str, root: Value) -> Result<hlo::Module> {
        let Some(root) = self.with(method, &[root], |_, root| Ok(root[0])) else { return Err(self.first_error()) };
        let state = self.state.borrow();
        let mut module = state.module.clone();
        let entry = hlo::Builder::resume(&mut module, state.draft.clone()).finish(&state.module.name, root);
        module.entry = module.add(entry);
        Ok(module)
    }

    fn first_error(&self) -> Error {
        self.status().expect_err("a step that fails leaves an error")
    }
}

fn read_sharding(text: &str) -> std::result::Result<hlo::GspmdSharding, String> {
    parse_sharding(text).ok_or_else(|| format!("`{text}` is not a sharding such as {{devices=[2,1]<=[2]}}"))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.state.borrow().module.name)
            .field("status", &self.status())
            .finish()
    }
}
