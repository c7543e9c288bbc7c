//! Shape refinement: turns a module with symbolic dimensions (`tensor<?x8xf32>`) into static HLO.
//!
//! JAX computes each shape with integer arithmetic on the sizes of the arguments, and hands it to an operation such as
//! `dynamic_reshape`. We follow that arithmetic from the entry down, so every array gets a [`Size`] for each dimension.
//! Calls are inlined, as each may have other sizes.
//!
//! With `--dim n=8` the sizes are numbers, and the result is what an export for 8 would have been. With `--dim n=1..8`
//! each array is padded to its *bounds*, the greatest sizes that it can have, and the padding may hold anything:
//!
//! ```text
//! x: f32[n, 4]          f32[8,4] parameter
//! sum(x, axis=0)        reduce(select(iota < size(n), x, 0))      padding that would reach a result is masked
//! x[::-1]               dynamic-slice(reverse(x), 8 - size(n))    real elements always start at index 0
//! ```
//!
//! So the HLO is right however much of the padding is computed. The pass `limit-work` finds what kernels may skip.

mod calls;
mod cases;
mod combining;
mod control;
mod dimensions;
mod domain;
mod dynamic;
mod indexing;
mod integers;
mod movement;
mod on_padded;
mod operations;
mod padded;
mod variants;

pub use dimensions::{SymbolicParameter, parameters_of};
pub use variants::sub_ranges;

use super::raw::{Action, RawInst, RawModule};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::artifact::{Constraint, Dimension, Ranges, Size};
use crate::hlo::{Builder, ComputationId, Diagnostic, InstId, MOST_CALL_DEPTH, MOST_INSTRUCTIONS, Module, Op, Origin};
use domain::Domain;
use padded::{Context, Padded, Value};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Whether a module has sizes that only refinement can find.
pub fn is_needed(raw: &RawModule) -> bool {
    let insts = raw.computations.iter().flat_map(|computation| &computation.insts);
    insts.into_iter().any(|inst| {
        matches!(inst.action, Action::Dynamic(_))
            || inst.declared.as_ref().is_some_and(|it| it.shape.has_unknown_size())
    })
}

/// The sizes that a module is refined for.
#[derive(Clone, Copy, Default)]
pub struct Sizes<'a> {
    pub options: &'a [Dimension],
    /// For a variant, its part of each range in the options.
    pub within: Option<&'a [Dimension]>,
}

/// Adds the computations of `raw` to `module`.
pub fn refine(raw: &RawModule, module: &mut Module, Sizes { options, within }: Sizes) -> Result<(), Diagnostic> {
    let parameters = parameters_of(raw)?;
    let (all, ranged) = dimensions::choose(&parameters, options, within)?;
    let domain = Domain::new(all);
    let mut refiner = Refiner {
        raw,
        constraints: Vec::new(),
        callees: FxHashMap::default(),
        outside: Vec::new(),
        count: 0,
        depth: 0,
    };
    let mut cx = Context { b: Builder::new(module), domain: &domain };

    let (mut arguments, mut sizes) = (Vec::new(), parameters.into_iter().map(|parameter| parameter.sizes));
    for inst in refiner.parameters(raw.entry) {
        cx.b.origin = Arc::new(inst.origin.clone());
        let like = Value::of_shape(declared(inst), &mut |_| sizes.next().expect("sizes for each array"));
        let like = like.map_arrays(&mut |array| Padded::new(array.id, domain.settled(&array.sizes)));
        let shape = cx.shape_like(&like, declared(inst)).map_err(|why| refiner.fault(raw.entry, inst, why))?;
        let parameter = cx.b.parameter(shape);
        arguments.push(cx.unpack_like(parameter, &like));
    }
    if !ranged.is_empty() {
        cx.b.origin = Arc::new(Origin { name: "sizes".into(), ..Origin::default() });
        cx.b.parameter(ArrayShape::new(ElementType::S32, [ranged.len() as i64]));
    }
    let result = refiner.inline(&mut cx, raw.entry, &arguments)?;
    let result = refiner.like_donors(&mut cx, result, &arguments)?;
    let root = cx.pack(&result);
    let entry = cx.b.finish(&raw.computations[raw.entry.index()].name, root);
    module.entry = module.add(entry);

    let sizes_of = |value: &Value| value.arrays().into_iter().map(|array| array.sizes.clone()).collect::<Vec<_>>();
    let all_hold = refiner.constraints.iter().fold(Size::from(0), |sum, constraint| sum + &constraint.holds);
    if domain.most(&all_hold) < refiner.constraints.len() as i64 {
        return Err(Diagnostic::new(None, format!("no sizes in {domain} meet all of the module's constraints")));
    }
    module.ranges = (!ranged.is_empty()).then(|| Ranges {
        dimensions: ranged,
        constraints: refiner.constraints,
        parameters: arguments.iter().flat_map(sizes_of).collect(),
        results: sizes_of(&result),
    });
    Ok(())
}

/// A parameter's shape is always written.
fn declared(parameter: &RawInst) -> &Shape {
    &parameter.declared.as_ref().expect("a parameter's shape").shape
}

struct Refiner<'r> {
    raw: &'r RawModule,
    constraints: Vec<Constraint>,
    /// The combiners and comparators so far, by their numbers in `raw`.
    callees: FxHashMap<ComputationId, ComputationId>,
    /// The stand-ins for [`Dynamic::Outside`](super::raw::Dynamic::Outside) in the combiners that are being built.
    outside: Vec<InstId>,
    /// The instructions so far, and the calls that are open.
    count: u64,
    depth: u32,
}

/// A fault in the instruction at hand, or one within its callees.
enum Fault {
    Here(String),
    Placed(Diagnostic),
}

impl<T: Into<String>> From<T> for Fault {
    fn from(why: T) -> Self {
        Self::Here(why.into())
    }
}

impl<'r> Refiner<'r> {
    fn parameters(&self, id: ComputationId) -> impl Iterator<Item = &'r RawInst> + use<'r> {
        self.raw.computations[id.index()].parameters()
    }

    fn fault(&self, id: ComputationId, inst: &RawInst, why: String) -> Diagnostic {
        Diagnostic::about(&inst.opcode, &inst.origin, &self.raw.computations[id.index()].name, why)
    }

    /// Adds the instructions of a raw computation to the one that `cx` builds, and gives its result.
    fn inline(&mut self, cx: &mut Context, id: ComputationId, arguments: &[Value]) -> Result<Value, Diagnostic> {
        let (computation, caller) = (&self.raw.computations[id.index()], Arc::clone(&cx.b.origin));
        (self.count, self.depth) = (self.count + computation.insts.len() as u64, self.depth + 1);
        let (name, wanted) = (&computation.name, self.parameters(id).count());
        let refuse = |message| Err(Diagnostic::new(None, message));
        if self.depth > MOST_CALL_DEPTH {
            return refuse(format!("calls, loops and branches nest more than {MOST_CALL_DEPTH} deep at `{name}`"));
        } else if self.count > MOST_INSTRUCTIONS {
            return refuse(format!(
                "with its calls inlined, the module has more than {MOST_INSTRUCTIONS} instructions"
            ));
        } else if wanted != arguments.len() {
            return refuse(format!("`{name}` takes {wanted} arguments, but is given {}", arguments.len()));
        }

        let mut values: Vec<Value> = Vec::with_capacity(computation.insts.len());
        for inst in &computation.insts {
            cx.b.origin = Arc::new(inst.origin.clone());
            let operands: Vec<Value> = inst.operands.iter().map(|&operand| values[operand].clone()).collect();
            let shape = inst.declared.as_ref().map(|declared| &declared.shape);
            let value = match inst.action {
                Action::Op(Op::Parameter(number)) => Ok(arguments[number].clone()),
                _ => self.instruction(cx, &inst.action, operands, shape),
            };
            let checked =
                value.and_then(|value| Ok(shape.map_or(Ok(value.clone()), |shape| cx.as_declared(value, shape))?));
            values.push(checked.map_err(|fault| match fault {
                Fault::Here(why) => self.fault(id, inst, why),
                Fault::Placed(diagnostic) => diagnostic,
            })?);
        }
        (cx.b.origin, self.depth) = (caller, self.depth - 1);
        Ok(values.swap_remove(computation.root))
    }

    /// Gives each result that is aliased with a parameter the sizes of that. JAX knows them to be equal, though the module
    /// may compute them in a way that hides it. Where we cannot prove it, each call checks.
    fn like_donors(&mut self, cx: &mut Context, mut result: Value, arguments: &[Value]) -> Result<Value, Diagnostic> {
        for alias in &self.raw.aliases {
            let (Some(Value::Array(donor)), Some(array)) =
                (arguments.get(alias.parameter as usize), result.array_at(&alias.result))
            else {
                continue;
            };
            let conformed = cx.conform(array, &donor.sizes);
            for (own, given) in array.sizes.iter().zip(&conformed.sizes) {
                let holds = Size::from(1) - integers::differ(cx.domain, own, given);
                self.assert(
                    cx.domain,
                    holds,
                    "a result of size {0} cannot replace a parameter of size {1}",
                    &[own.clone(), given.clone()],
                )?;
            }
            *array = conformed;
        }
        Ok(result)
    }

    /// Records a shape assertion, unless it holds for all the sizes. `message` has `{0}` for the first of `shown`.
    fn assert(&mut self, domain: &Domain, holds: Size, message: &str, shown: &[Size]) -> Result<(), Diagnostic> {
        let filled = |message: String, (number, size): (usize, &Size)| {
            message.replace(&format!("{{{number}}}"), &size.to_string())
        };
        let message = shown.iter().enumerate().fold(dimensions::without_specification(message).to_owned(), filled);
        match holds.as_constant() {
            Some(0) => return Err(Diagnostic::new(None, format!("the module does not take {domain}: {message}"))),
            None if self.constraints.iter().all(|earlier| earlier.holds != holds) => {
                self.constraints.push(Constraint { holds, message });
            }
            _ => {}
        }
        Ok(())
    }
}
