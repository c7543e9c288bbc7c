//! Finds everything in a module that cannot be compiled, so that the user hears of it all at once.

use super::expand::is_scalar_code;
use crate::array::Shape;
use crate::artifact::ffi_type;
use crate::hlo::custom_call::{CustomCallKind, Foreign, Interface, classify, is_c_identifier};
use crate::hlo::{Computation, CustomCallSpec, Diagnostic, Diagnostics, Grid, Inst, Module, Op};
use crate::machine::Machine;

/// Why an instruction cannot be compiled, and what to do about it.
struct Refusal(String, Option<&'static str>);

/// Runs on a verified module, before any pass.
pub fn check_support(module: &Module, machine: &Machine) -> Result<(), Diagnostics> {
    let order = module.post_order();
    let mut found = Vec::new();
    // For each computation, the first instruction within it that a combiner or comparator could not hold.
    let mut unscalar: Vec<Option<&Inst>> = vec![None; module.computations.len()];
    for &id in &order {
        let computation = &module[id];
        for inst in &computation.insts {
            let operands: Vec<&Shape> = inst.operands.iter().map(|&operand| &computation[operand].shape).collect();
            let checked =
                check_operation(module, inst, &operands, machine).and_then(|()| check_callees(inst, &unscalar));
            if let Err(Refusal(why, help)) = checked {
                let diagnostic = Diagnostic::about(inst.op.name(), &inst.origin, &computation.name, why);
                found.push(Diagnostic { help: help.map(String::from), ..diagnostic });
            }
        }
        unscalar[id.index()] = computation.insts.iter().find_map(|inst| first_unscalar(computation, inst, &unscalar));
    }
    found.extend(Grid::of(module).err().into_iter().flat_map(|faults| faults.0));
    found.sort_by_key(|diagnostic| diagnostic.span.map(|span| span.start));
    Diagnostics::check(found)
}

fn check_operation(module: &Module, inst: &Inst, operands: &[&Shape], machine: &Machine) -> Result<(), Refusal> {
    match &inst.op {
        Op::CustomCall(spec) => check_custom_call(module, spec, operands, &inst.shape, machine),
        _ => Ok(()),
    }
}

fn check_custom_call(
    module: &Module,
    spec: &CustomCallSpec,
    operands: &[&Shape],
    result: &Shape,
    machine: &Machine,
) -> Result<(), Refusal> {
    let target = spec.target.escape_debug();
    let refuse = |why: &str, help| Err(Refusal(format!("`{target}` {why}"), help));
    let kind = classify(spec).map_err(|why| Refusal(format!("`{target}`: {why}"), None))?;
    let fits = kind.check(module, spec, operands, result);
    match kind {
        CustomCallKind::UnknownLibrary if let Some(Foreign { what, help, .. }) = Foreign::of(&spec.target) => {
            refuse(&format!("is {what}, which is not supported"), Some(*help))
        }
        CustomCallKind::UnknownLibrary => refuse(
            "is a library kernel that is not supported",
            Some(
                "the manual lists the library calls that are; if this module is an optimised dump, compile it as it was before optimisation",
            ),
        ),
        CustomCallKind::ManualSharding => Ok(()),
        CustomCallKind::User if !machine.skeletons.custom_calls => {
            refuse("is unknown, and functions and FFI handlers of your own can be called only on the CPU", None)
        }
        CustomCallKind::User if !is_c_identifier(&spec.target) => refuse(
            "is unknown, and cannot name a C function",
            Some("if it is your own, name its function with --custom-call-symbol TARGET=SYMBOL"),
        ),
        CustomCallKind::User if spec.is_handler() => {
            check_handler(spec, operands, result).or_else(|why| refuse(&format!("cannot be called: {why}"), None))
        }
        _ => fits.map_err(|why| Refusal(why, None)),
    }
}

fn check_handler(spec: &CustomCallSpec, operands: &[&Shape], result: &Shape) -> Result<(), String> {
    Interface::of(spec, operands, result)?;
    crate::import::read_ffi_attributes(&spec.config)?;
    if !spec.callees.is_empty() {
        return Err("it has called_computations, which only XLA's own handlers can run".into());
    }
    match operands.iter().copied().chain([result]).flat_map(Shape::arrays).find(|array| ffi_type(array.ty).is_none()) {
        Some(array) => Err(format!("a handler cannot be given {array}; convert it to a type of 8 bits or more")),
        None => Ok(()),
    }
}

fn check_callees(inst: &Inst, unscalar: &[Option<&Inst>]) -> Result<(), Refusal> {
    let on_elements = match &inst.op {
        Op::Reduce { .. }
        | Op::ReduceWindow { .. }
        | Op::Scatter(_)
        | Op::SelectAndScatter { .. }
        | Op::Sort { .. } => true,
        Op::CustomCall(spec) => matches!(classify(spec), Ok(CustomCallKind::ApproxTopK { .. })),
        _ => false,
    };
    match inst.op.callees().iter().find_map(|callee| unscalar[callee.index()]).filter(|_| on_elements) {
        Some(Inst { op, origin, shape, .. }) => Err(Refusal(
            format!("it applies the {} `{}`, of shape {shape}, to each element", op.name(), origin.name),
            Some("a combiner or comparator may hold only elementwise operations on scalars"),
        )),
        None => Ok(()),
    }
}

/// Looks through what inlining and expansion turn into scalar code.
fn first_unscalar<'m>(computation: &Computation, inst: &'m Inst, unscalar: &[Option<&'m Inst>]) -> Option<&'m Inst> {
    let allowed = match &inst.op {
        Op::Call(_) | Op::Fusion(_) | Op::Map(_) | Op::Conditional(_) => {
            return inst.op.callees().iter().find_map(|callee| unscalar[callee.index()]);
        }
        Op::Copy | Op::OptimizationBarrier => true,
        Op::CustomCall(spec) => {
            matches!(classify(spec), Ok(CustomCallKind::Annotation | CustomCallKind::Lgamma | CustomCallKind::Digamma))
        }
        _ => is_scalar_code(computation, inst),
    };
    (!allowed).then_some(inst)
}

#[cfg(test)]
mod tests;
