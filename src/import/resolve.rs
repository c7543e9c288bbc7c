//! Builds the IR from a raw module, checking each instruction as it is added.

use super::raw::{Action, Declared, Layout, RawComputation, RawInst, RawModule};
use super::{bitcast, expansions, normalise, refine};
use crate::array::{Array, Shape};
use crate::hlo::listing::{AliasPaths, array_paths, parameter_paths};
use crate::hlo::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Computations that the entry does not reach are left out. A module that [`refine::is_needed`] for can be resolved
/// again, for other sizes; any other is used up.
pub fn resolve(raw: &mut RawModule, sizes: refine::Sizes) -> Result<Module, Diagnostics> {
    let layout_warnings = if sizes.within.is_none() { super::layouts::warnings(raw) } else { Vec::new() };
    super::receives::hand_on_pairs(raw)?;
    let callees = |inst: &mut RawInst| inst.action.op_mut().map(|op| op.callees()).unwrap_or_default();
    let calls: Vec<Vec<ComputationId>> = raw
        .computations
        .iter_mut()
        .map(|computation| computation.insts.iter_mut().flat_map(callees).collect())
        .collect();
    let order = callees_first(raw.computations.len(), raw.entry, |id| calls[id.index()].clone())
        .map_err(|fault| fault.describe(|id| &raw.computations[id.index()].name))?;

    let mut module = Module {
        replica_count: raw.replica_count,
        partition_count: raw.partition_count,
        frontend_attributes: raw.frontend_attributes.clone(),
        random_constant_count: raw.random_constant_count,
        ..Module::new(&raw.name)
    };
    match refine::is_needed(raw) {
        true => refine::refine(raw, &mut module, sizes)?,
        false => add_computations(raw, order, &mut module)?,
    }
    check_limits(&module)?;
    module.aliases =
        resolve_aliases(module.entry(), &raw.aliases).map_err(|why| Diagnostic::new(raw.aliases_span, why))?;
    check_aliases(&module).map_err(|why| Diagnostic::new(raw.aliases_span, why))?;
    let paths = parameter_paths(module.entry());
    let donors: FxHashSet<&[i64]> = raw.donors.iter().map(Vec::as_slice).collect();
    let is_donated = |path: &[i64]| (1..=path.len()).any(|length| donors.contains(&path[..length]));
    module.pair_donors((0..paths.len()).filter(|&array| is_donated(&paths[array])));
    if cfg!(debug_assertions) {
        verify(&module)?;
    }
    layout_warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(module)
}

fn add_computations(raw: &mut RawModule, order: Vec<ComputationId>, module: &mut Module) -> Result<(), Diagnostics> {
    let (mut faults, mut new_ids) = (Vec::new(), FxHashMap::default());
    for id in order {
        let computation = std::mem::take(&mut raw.computations[id.index()]);
        let Some(computation) = resolve_computation(module, computation, &new_ids, &mut faults) else { break };
        // The entry comes last.
        module.entry = module.add(computation);
        new_ids.insert(id, module.entry);
    }
    faults.sort_by_key(|fault| fault.span.map(|span| span.start));
    Diagnostics::check(faults)
}

/// Whether these tuple positions lead somewhere in the shape.
fn within(shape: Option<&Shape>, path: &[i64]) -> bool {
    match (shape, path) {
        (Some(Shape::Tuple(elements)), [position, rest @ ..]) => within(elements.get(*position as usize), rest),
        _ => shape.is_some() && path.is_empty(),
    }
}

fn resolve_aliases(entry: &Computation, aliases: &[AliasPaths]) -> Result<Vec<Alias>, String> {
    let numbered = |paths: Vec<Vec<i64>>| -> FxHashMap<Vec<i64>, usize> { paths.into_iter().zip(0..).collect() };
    let (results, parameters) = (numbered(array_paths(entry.result_shape())), numbered(parameter_paths(entry)));
    let mut resolved = Vec::new();
    for AliasPaths { result, parameter, within_parameter } in aliases {
        let shape = entry.parameters.get(*parameter as usize).map(|&id| &entry[id].shape);
        if !within(Some(entry.result_shape()), result) || !within(shape, within_parameter) {
            return Err(format!(
                "input_output_alias pairs result {result:?} with parameter {parameter} {within_parameter:?}, but one of them does not exist"
            ));
        }
        // Tokens and the tables of tuples can be aliased too, but have no memory here.
        let parameter = [&[*parameter], within_parameter.as_slice()].concat();
        if let (Some(&result), Some(&parameter)) = (results.get(result), parameters.get(&parameter)) {
            resolved.push(Alias { result, parameter });
        }
    }
    Ok(resolved)
}

/// What stands for a raw instruction.
#[derive(Clone)]
enum Binding {
    Value(InstId),
    /// The tuple of an asynchronous start. It is built only if something other than a done uses it.
    InFlight {
        result: InstId,
        position: usize,
        shapes: Vec<Shape>,
    },
}

/// `None` after a fault that leaves later shapes unknown.
fn resolve_computation(
    module: &mut Module,
    raw: RawComputation,
    new_ids: &FxHashMap<ComputationId, ComputationId>,
    faults: &mut Vec<Diagnostic>,
) -> Option<Computation> {
    let mut resolver = Resolver { b: Builder::new(module), bindings: Vec::new(), layouts: Vec::new() };
    for RawInst { origin, opcode, mut action, operands, declared } in raw.insts {
        if let Some(op) = action.op_mut() {
            op.callees_mut().into_iter().for_each(|callee| *callee = new_ids[callee]);
        }
        let stand_in = match action {
            Action::Op(Op::Parameter(number)) => Op::Parameter(number),
            _ => Op::AfterAll,
        };
        resolver.b.origin = Arc::new(origin);
        let binding = match resolver.resolve(action, &operands, declared.as_ref()) {
            Ok(binding) => binding,
            Err(fault) => {
                faults.push(Diagnostic::about(&opcode, &resolver.b.origin, &raw.name, fault));
                // Its users are checked against the declared shape, so that one fault is reported once.
                Binding::Value(resolver.b.push(stand_in, &[], declared.as_ref()?.shape.clone()))
            }
        };
        resolver.bindings.push(binding);
        resolver.layouts.push(declared.map(|declared| declared.layout).unwrap_or_default());
    }
    let root = resolver.value(raw.root);
    let computation = resolver.b.finish(raw.name, root);
    check_structure(&computation).map(|()| computation).map_err(|fault| faults.push(fault)).ok()
}

struct Resolver<'m> {
    b: Builder<'m>,
    bindings: Vec<Binding>,
    layouts: Vec<Layout>,
}

impl Resolver<'_> {
    fn resolve(&mut self, action: Action, operands: &[usize], declared: Option<&Declared>) -> Result<Binding, String> {
        let given = || declared.ok_or("the result's shape must be given");
        let shape = declared.map(|declared| &declared.shape);
        let only_operand = || match operands {
            &[operand] => Ok(operand),
            _ => Err(format!("expected 1 operand, but found {}", operands.len())),
        };
        let value = match action {
            Action::Op(op) => self.add(op, operands, shape)?,
            Action::Constant(arrays) => self.assemble(&given()?.shape, &mut arrays.into_iter()),
            Action::Bitcast => {
                let (operand, to) = (only_operand()?, given()?);
                let value = self.value(operand);
                match (&self.b[value].shape, &to.shape) {
                    (Shape::Array(_), Shape::Array(result)) => {
                        bitcast::bitcast(&mut self.b, value, &self.layouts[operand], result, &to.layout)?
                    }
                    _ => return Err("the operand and the result must be arrays".into()),
                }
            }
            Action::LaidOutCall { op, operand_layouts } => {
                let operands = self.values(operands);
                bitcast::laid_out_call(&mut self.b, op, &operands, &operand_layouts, given()?)?
            }
            Action::Rotate { dims, shifts } => {
                let operand = self.value(only_operand()?);
                expansions::rotate(&mut self.b, operand, &dims, &shifts)?
            }
            Action::WeakCompare(direction) => {
                let operands = self.values(operands);
                expansions::weak_compare(&mut self.b, direction, &operands)?
            }
            Action::Expand(expansion) | Action::Elementwise(expansion) => {
                let operands = self.values(operands);
                expansion(&mut self.b, &operands, &given()?.shape)?
            }
            Action::Dynamic(_) => unreachable!("a module with these is refined"),
            Action::Identity => match &self.bindings[only_operand()?] {
                &Binding::Value(value) => value,
                in_flight => return Ok(in_flight.clone()),
            },
            Action::Start { op, position } => {
                let shapes = in_flight_shapes(&given()?.shape, position)?;
                let result = self.add(op, operands, Some(&shapes[position]))?;
                return Ok(Binding::InFlight { result, position, shapes });
            }
            Action::RecvStart(_) => {
                let (shapes, token) = (in_flight_shapes(&given()?.shape, 2)?, self.value(only_operand()?));
                return Ok(Binding::InFlight { result: token, position: 2, shapes });
            }
            Action::Done { position } => self.finish(only_operand()?, position)?,
            Action::AllReduceDone => match self.bindings[only_operand()?] {
                Binding::Value(value) if shape.is_none_or(|shape| infer::agree(&self.b[value].shape, shape)) => value,
                _ => self.finish(only_operand()?, 1)?,
            },
            Action::RecvDone(channel) => {
                let token = self.finish(only_operand()?, 2)?;
                normalise::add(&mut self.b, Op::Recv(channel), &[token], shape)?
            }
        };
        match (&self.b[value].shape, shape) {
            (found, Some(shape)) if !infer::agree(found, shape) => {
                Err(format!("the result is {found}, but is declared as {shape}"))
            }
            _ => Ok(Binding::Value(value)),
        }
    }

    fn add(&mut self, op: Op, operands: &[usize], declared: Option<&Shape>) -> Result<InstId, String> {
        let operands = self.values(operands);
        normalise::add(&mut self.b, op, &operands, declared)
    }

    /// The result of the operation in flight. Its tuple may have come through a loop or a call.
    fn finish(&mut self, operand: usize, wanted: usize) -> Result<InstId, String> {
        match self.bindings[operand] {
            Binding::InFlight { result, position, .. } if position == wanted => Ok(result),
            _ => self.add(Op::GetTupleElement(wanted), &[operand], None),
        }
    }

    fn values(&mut self, operands: &[usize]) -> Vec<InstId> {
        operands.iter().map(|&operand| self.value(operand)).collect()
    }

    fn value(&mut self, operand: usize) -> InstId {
        let value = match self.bindings[operand].clone() {
            Binding::Value(value) => return value,
            Binding::InFlight { result, position, shapes } => {
                let element =
                    |(at, shape)| if at == position { result } else { self.assemble(shape, &mut std::iter::empty()) };
                let elements: Vec<InstId> = shapes.iter().enumerate().map(element).collect();
                self.b.tuple(&elements)
            }
        };
        self.bindings[operand] = Binding::Value(value);
        value
    }

    /// A value of `shape` made of `arrays`, and of zeros once those run out.
    fn assemble(&mut self, shape: &Shape, arrays: &mut impl Iterator<Item = Array>) -> InstId {
        match shape {
            Shape::Array(shape) => match arrays.next() {
                Some(array) => self.b.constant(array),
                None => self.b.full(shape, 0.0),
            },
            Shape::Token => self.b.apply(Op::AfterAll, &[]),
            Shape::Tuple(shapes) => {
                let elements: Vec<InstId> = shapes.iter().map(|shape| self.assemble(shape, arrays)).collect();
                self.b.tuple(&elements)
            }
        }
    }
}

fn in_flight_shapes(declared: &Shape, position: usize) -> Result<Vec<Shape>, String> {
    match declared {
        Shape::Tuple(shapes) if position < shapes.len() => Ok(shapes.clone()),
        _ => Err(format!("the result must be a tuple of more than {position} elements, but is {declared}")),
    }
}
