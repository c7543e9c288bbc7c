//! Rewrites the operations that the back ends lack in terms of those they have.

pub mod batch_norm;
mod bitcast;
mod collective;
mod cumulative;
mod dot;
mod fft;
mod linalg;
mod map;
mod ragged;
pub mod random_bits;
mod rng;
mod select_and_scatter;
mod sparse;
mod top_k;

pub use bitcast::word;
pub use collective::copy_ragged_rows;
pub use map::{is_all_scalar_code, is_scalar_code};
pub use top_k::last_in_order;

use super::rewrite::rewrite_computation;
use crate::array::Shape;
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::linalg::Routine;
use crate::hlo::{Builder, ComputationId, CustomCallSpec, Diagnostic, Diagnostics, Inst, InstId, Module, Op, ops};
use crate::machine::Machine;

/// What this adds may hold `call`s, tuples and complex numbers, which later passes remove.
pub fn expand(module: &mut Module, machine: &Machine) -> Result<(), Diagnostics> {
    super::barriers::drop_barriers_in_scalar_code(module);
    let mut faults = Vec::new();
    let mut pending = module.post_order();
    // An expansion may use operations that need expanding, in its own computation or in new ones.
    while !pending.is_empty() && faults.is_empty() {
        let known = module.computations.len();
        pending.retain(|&id| {
            let (name, mut changed) = (module[id].name.clone(), false);
            rewrite_computation(module, id, |b, inst, operands| {
                let replacement = expansion(b, inst, operands, machine).unwrap_or_else(|message| {
                    faults.push(Diagnostic::about(inst.op.name(), &inst.origin, &name, message));
                    None
                });
                changed |= replacement.is_some();
                replacement
            });
            changed
        });
        pending.extend((known..module.computations.len()).map(|index| ComputationId(index as u32)));
    }
    Diagnostics::check(faults)?;
    rng::thread_state(module);
    Ok(())
}

/// The value that replaces `inst`, or `None` for an operation of the core.
fn expansion(b: &mut Builder, inst: &Inst, operands: &[InstId], machine: &Machine) -> Result<Option<InstId>, String> {
    Ok(Some(match &inst.op {
        Op::BatchNormInference(spec) => batch_norm::inference(b, *spec, operands),
        Op::BatchNormTraining(spec) => batch_norm::training(b, *spec, operands, None),
        Op::BatchNormGrad(spec) => batch_norm::gradient(b, *spec, operands, None),
        Op::Map(callee) => map::map(b, *callee, operands, inst.shape.array()),
        &Op::Scan { dim, carry_count, reverse, body } => {
            map::Scan { dim, carry_count, reverse, body }.expand(b, operands, &inst.shape)
        }
        Op::SelectAndScatter { window, select, scatter } => {
            select_and_scatter::select_and_scatter(b, window, *select, *scatter, operands)
        }
        Op::RaggedDot(spec) => ragged::ragged_dot(b, spec, operands, inst.shape.array()),
        Op::ScaledDot(spec) => dot::scaled(b, spec, operands, inst.shape.array()),
        Op::Fft { kind, lengths } => {
            fft::fft(b, *kind, lengths, operands[0], inst.shape.array(), machine.skeletons.fourier)
        }
        Op::Cholesky { lower } => linalg::cholesky(b, operands[0], *lower, machine),
        Op::TriangularSolve(spec) => linalg::call(b, Routine::TriangularSolve(*spec), operands, &inst.shape, machine),
        Op::RngBitGenerator(algorithm) => random_bits::generate(b, *algorithm, operands[0], inst.shape.arrays()[1]),
        Op::Copy | Op::AddDependency => operands[0],
        // `thread_state` expands these, once every computation that draws numbers is known.
        Op::Rng(_) | Op::RngGetAndUpdateState { .. } => return Ok(None),
        ops!(Plumbing | InKernel | Fusion | ControlFlow | HostCall | Call | DynamicSize | Collective | Barrier) => {
            return expansion_of_some_forms(b, inst, operands, machine);
        }
    }))
}

/// For the operations that stay, in their usual forms.
fn expansion_of_some_forms(
    b: &mut Builder,
    inst: &Inst,
    operands: &[InstId],
    machine: &Machine,
) -> Result<Option<InstId>, String> {
    Ok(match &inst.op {
        Op::Conditional(branches) => map::select_branch(b, branches, operands, &inst.shape),
        Op::ReduceWindow { window, combiner } => cumulative::in_blocks(b, window, *combiner, operands, machine),
        Op::TopK { k, .. } if machine.skeletons.top_k && top_k::suits_kernel(b.array(operands[0]), *k) => None,
        Op::TopK { k, largest } => Some(top_k::top_k(b, operands[0], *k, *largest)),
        Op::Dot(spec) if let Some(algorithm) = &spec.algorithm => {
            Some(dot::with_algorithm(b, spec, algorithm, operands, inst.shape.array()))
        }
        Op::BitcastConvert if b.ty(operands[0]).bits() != inst.shape.array().ty.bits() => {
            Some(bitcast::between_widths(b, operands[0], inst.shape.array()))
        }
        op if op.addresses_devices() && b.module.partition_count > 1 => None,
        Op::Collective(spec) => Some(collective::on_one_device(b, spec, operands, &inst.shape)),
        Op::ReplicaId | Op::PartitionId => Some(b.full(inst.shape.array(), 0.0)),
        Op::CustomCall(spec) => custom_call(b, spec, operands, &inst.shape, machine)?,
        _ => None,
    })
}

fn custom_call(
    b: &mut Builder,
    spec: &CustomCallSpec,
    operands: &[InstId],
    result: &Shape,
    machine: &Machine,
) -> Result<Option<InstId>, String> {
    let kind = classify(spec)?;
    kind.check(b.module, spec, &Vec::from_iter(operands.iter().map(|&operand| &b[operand].shape)), result)?;
    Ok(Some(match kind {
        CustomCallKind::Annotation | CustomCallKind::ManualSharding => match operands {
            [operand] if b[*operand].shape == *result => *operand,
            _ if result.leaves().is_empty() => b.tuple(&[]),
            _ => b.tuple(operands),
        },
        CustomCallKind::TopK => {
            let k = result.arrays()[0].dims[b.array(operands[0]).rank() - 1];
            b.apply(Op::TopK { k, largest: true }, &operands[..1])
        }
        CustomCallKind::ApproxTopK { dim } => {
            let (arrays, length) = (&operands[..operands.len() / 2], result.arrays()[0].dims[dim]);
            let kept = top_k::sorted_start(b, arrays, dim, length, spec.callees[0]);
            b.results(result, &kept)
        }
        CustomCallKind::Uninitialized => b.full(result.array(), 0.0),
        CustomCallKind::Lgamma => b.apply(Op::Lgamma, operands),
        CustomCallKind::Digamma => b.apply(Op::Digamma, operands),
        CustomCallKind::SparseProduct => sparse::product(b, operands, result.array()),
        CustomCallKind::Linalg(call) => linalg::call(b, call.routine, operands, result, machine),
        CustomCallKind::Seed | CustomCallKind::User | CustomCallKind::PythonCallback => return Ok(None),
        CustomCallKind::PadToStatic | CustomCallKind::SliceToDynamic | CustomCallKind::UnknownLibrary => {
            return Err(format!("the custom call {} has no expansion", spec.target));
        }
    }))
}

#[cfg(test)]
mod tests;
