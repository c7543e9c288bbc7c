//! Removes bounded dynamic dimensions. Arrays take their bounds' sizes, the true sizes travel beside them as scalars,
//! and the padding is masked wherever it could reach a result.

mod combining;
mod edge;
mod host_call;
mod indexing;
mod movement;
mod reshape;
mod value;

use super::expand::batch_norm;
use super::wrap_entry::wrap_entry;
use crate::array::Shape;
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::{
    Builder, CollectiveKind, ComputationId, Diagnostic, Diagnostics, Grid, Inst, InstId, Module, Op, ops,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use value::{Padded, SizedValue, bounded, is_dynamic, packed, shared_sizes};

pub fn remove_dynamic_dims(module: &mut Module) -> Result<(), Diagnostics> {
    let mut affected = vec![false; module.computations.len()];
    for id in module.post_order() {
        affected[id.index()] = module[id].insts.iter().any(|inst| {
            is_dynamic(&inst.shape)
                || handles_sizes(&inst.op)
                || inst.op.callees().iter().any(|id| affected[id.index()])
        });
    }
    if !affected[module.entry.index()] {
        return Ok(());
    }
    let signature = Signature::declared(module, module.entry);
    let mut remover = Remover { affected, versions: FxHashMap::default() };
    module.entry = remover.version(module, module.entry, signature.clone())?;
    wrap_entry(
        module,
        |b, number| {
            let parameter = b.parameter(edge::as_bytes(&signature.parameters[number]));
            edge::load(b, parameter, &signature.parameters[number])
        },
        |b, result| edge::store(b, result, &signature.result),
    );
    Ok(())
}

fn custom_call_kind(op: &Op) -> Option<CustomCallKind> {
    match op {
        Op::CustomCall(spec) => classify(spec).ok(),
        _ => None,
    }
}

fn handles_sizes(op: &Op) -> bool {
    match op {
        Op::GetDimensionSize { .. } | Op::SetDimensionSize { .. } | Op::DynamicReshape => true,
        ops!(HostCall) => {
            matches!(custom_call_kind(op), Some(CustomCallKind::PadToStatic | CustomCallKind::SliceToDynamic))
        }
        ops!(Plumbing | InKernel | Fusion | ControlFlow | Call | Expanded | Collective | Barrier) => false,
    }
}

/// Which dimensions carry sizes into and out of a computation. Its caller decides, since branches may disagree.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    parameters: Vec<Shape>,
    result: Shape,
}

impl Signature {
    fn declared(module: &Module, id: ComputationId) -> Self {
        Self { parameters: module[id].parameter_shapes().cloned().collect(), result: module[id].result_shape().clone() }
    }
}

struct Remover {
    /// For each of the module's own computations, whether it or a callee has anything dynamic.
    affected: Vec<bool>,
    versions: FxHashMap<(ComputationId, Signature), ComputationId>,
}

impl Remover {
    /// A static version of a computation, which takes and gives the packed forms of `signature`.
    fn version(
        &mut self,
        module: &mut Module,
        id: ComputationId,
        signature: Signature,
    ) -> Result<ComputationId, Diagnostic> {
        if !self.affected[id.index()] && !signature.parameters.iter().chain([&signature.result]).any(is_dynamic) {
            return Ok(id);
        }
        let key = (id, signature);
        if let Some(&version) = self.versions.get(&key) {
            return Ok(version);
        }
        let (old, signature) = (module[id].clone(), &key.1);
        let mut b = Builder::new(module);
        let mut values: Vec<SizedValue> = Vec::with_capacity(old.insts.len());
        for inst in &old.insts {
            b.origin = Arc::clone(&inst.origin);
            let operands: Vec<&SizedValue> = inst.operands.iter().map(|operand| &values[operand.index()]).collect();
            values.push(match inst.op {
                Op::Parameter(number) => {
                    let parameter = b.push(inst.op.clone(), &[], packed(&signature.parameters[number]));
                    SizedValue::unpack(&mut b, parameter, &signature.parameters[number])
                }
                _ => self.instruction(&mut b, &old.name, inst, &operands)?,
            });
        }
        let root = values[old.root.index()]
            .pack(&mut b, &signature.result)
            .map_err(|why| fault(&old.name, &old[old.root], why))?;
        let computation = b.finish(old.name, root);
        let version = module.add(computation);
        self.versions.insert(key, version);
        Ok(version)
    }

    fn instruction(
        &mut self,
        b: &mut Builder,
        computation: &str,
        inst: &Inst,
        operands: &[&SizedValue],
    ) -> Result<SizedValue, Diagnostic> {
        let mut op = inst.op.clone();
        let mut shapes: Vec<Shape> = operands.iter().map(|operand| operand.shape(b)).collect();
        for (position, callee) in op.callees_mut().into_iter().enumerate() {
            let declared = Signature::declared(b.module, *callee);
            let result = inst.shape.clone();
            let signature = match inst.op {
                Op::While { .. } if position == 0 => Signature { parameters: vec![result], ..declared },
                Op::While { .. } => Signature { parameters: vec![result.clone()], result },
                Op::Conditional(_) => Signature { parameters: vec![shapes[position + 1].clone()], result },
                Op::Call(_) | Op::Fusion(_) => Signature { parameters: shapes.clone(), result },
                _ => Signature {
                    parameters: declared.parameters.iter().map(Shape::at_bounds).collect(),
                    result: declared.result.at_bounds(),
                },
            };
            *callee = self.version(b.module, *callee, signature)?;
        }
        if let Op::While { .. } = op {
            shapes = vec![inst.shape.clone()];
        }
        any_operation(b, op, operands, &shapes, &inst.shape).map_err(|why| fault(computation, inst, why))
    }
}

fn fault(computation: &str, inst: &Inst, why: String) -> Diagnostic {
    Diagnostic::about(
        inst.op.name(),
        &inst.origin,
        computation,
        format!("its dynamic dimensions are not supported: {why}"),
    )
    .help("pad the arrays to their bounds in the front end, and mask the padding")
}

/// `shapes` says which of the operands' dimensions carry sizes into a callee or to the outside.
fn any_operation(
    b: &mut Builder,
    op: Op,
    operands: &[&SizedValue],
    shapes: &[Shape],
    result: &Shape,
) -> Result<SizedValue, String> {
    let pack_all = |b: &mut Builder| -> Result<Vec<InstId>, String> {
        std::iter::zip(operands, shapes).map(|(operand, shape)| operand.pack(b, shape)).collect()
    };
    let together = || SizedValue::Tuple(operands.iter().copied().cloned().collect());
    let is_identity = match (&op, custom_call_kind(&op)) {
        (Op::Copy | Op::OptimizationBarrier | Op::AddDependency, _) => return Ok(operands[0].clone()),
        (Op::Collective(spec), _) => spec.kind == CollectiveKind::AllReduce && Grid::declared(b.module).count() == 1,
        (_, kind) => matches!(kind, Some(CustomCallKind::Annotation | CustomCallKind::ManualSharding)),
    };
    let is_outside = matches!(op, Op::Infeed | Op::Outfeed | Op::Send(_) | Op::Recv(_))
        || custom_call_kind(&op) == Some(CustomCallKind::User);

    Ok(match op {
        Op::Tuple => together(),
        Op::GetTupleElement(position) => operands[0].element(b, position),
        Op::While { .. } | Op::Conditional(_) | Op::Call(_) | Op::Fusion(_) => {
            let arguments = pack_all(b)?;
            let returned = b.push(op, &arguments, packed(result));
            SizedValue::unpack(b, returned, result)
        }
        Op::CustomCall(spec) if spec.interface.is_some() && shapes.iter().chain([result]).any(is_dynamic) => {
            host_call::call(b, &spec, operands, result)
        }
        _ if is_outside => {
            let arguments = pack_all(b)?;
            let outgoing: Vec<InstId> =
                arguments.iter().zip(shapes).map(|(&id, shape)| edge::store(b, id, shape)).collect();
            let incoming = b.push(op, &outgoing, edge::as_bytes(result));
            let loaded = edge::load(b, incoming, result);
            SizedValue::unpack(b, loaded, result)
        }
        _ if !handles_sizes(&op) && !shapes.iter().any(is_dynamic) => {
            let arguments = pack_all(b)?;
            let id = match op {
                Op::Constant(array) => b.constant(array.viewed_as(result.at_bounds().array().clone())),
                _ => b.push(op, &arguments, result.at_bounds()),
            };
            SizedValue::fixed(b, id)
        }
        _ if is_identity && shapes[0].at_bounds() == result.at_bounds() => operands[0].clone(),
        _ if is_identity => together(),
        _ => {
            let arrays: Option<Vec<&Padded>> = operands.iter().map(|operand| operand.as_array()).collect();
            array_operation(b, &op, &arrays.ok_or("an operand is a tuple")?, result)?
        }
    })
}

fn array_operation(b: &mut Builder, op: &Op, operands: &[&Padded], result: &Shape) -> Result<SizedValue, String> {
    let first = operands[0];
    // For operations that keep the padding apart by themselves.
    let unchanged = |b: &mut Builder, sizes| {
        let data: Vec<InstId> = operands.iter().map(|operand| operand.data).collect();
        Padded { data: b.push(op.clone(), &data, result.at_bounds()), sizes }
    };
    let all_but = |inner: usize| first.sizes.len().saturating_sub(inner);
    let given_sizes = |b: &mut Builder| -> Vec<Option<InstId>> {
        let shape = result.array();
        let sizes = operands[1..].iter().enumerate();
        sizes
            .map(|(dim, size)| shape.dynamic_dims.contains(&dim).then(|| bounded(b, size.data, shape.dims[dim])))
            .collect()
    };

    Ok(SizedValue::Array(match op {
        Op::GetDimensionSize { dim } => Padded { data: first.size(b, *dim), sizes: Vec::new() },
        Op::SetDimensionSize { dim } => {
            let (size, bound) = (operands[1].data, result.array().dims[*dim]);
            let is_full = matches!(&b[size].op, Op::Constant(size) if size.get(0).as_int() == Some(bound.into()));
            let mut resized = first.clone();
            resized.sizes[*dim] = (!is_full).then(|| bounded(b, size, bound));
            resized
        }
        Op::DynamicReshape => {
            let sizes = given_sizes(b);
            reshape::rearrange(b, first, &result.array().dims, sizes)
        }
        Op::Reshape => reshape::reshape(b, first, result.array())?,
        Op::Broadcast { dims } => {
            let mut sizes = vec![None; result.array().rank()];
            std::iter::zip(dims, &first.sizes).for_each(|(&dim, &size)| sizes[dim] = size);
            unchanged(b, sizes)
        }
        Op::Transpose { permutation } => unchanged(b, permutation.iter().map(|&dim| first.sizes[dim]).collect()),
        Op::Reverse { dims } => movement::reverse(b, first, dims),
        Op::Slice(slices) => movement::slice(b, first, slices, result.array()),
        Op::Pad(padding) => movement::pad(b, first, operands[1].data, padding),
        Op::Concatenate { dim } => movement::concatenate(b, operands, *dim),
        Op::DynamicSlice => movement::dynamic_slice(b, first, &operands[1..], result.array()),
        Op::DynamicUpdateSlice => movement::dynamic_update_slice(b, first, operands[1], &operands[2..]),
        Op::Gather(spec) => indexing::gather(b, spec, first, operands[1], result.array())?,
        Op::Scatter(spec) => return indexing::scatter(b, spec, operands),
        Op::Reduce { dims, .. } => return Ok(combining::reduce(b, op, dims, operands)),
        Op::ReduceWindow { window, .. } => return Ok(combining::reduce_window(b, op, window, operands)),
        Op::SelectAndScatter { window, .. } => combining::select_and_scatter(b, op, window, operands)?,
        Op::Sort { dim, stable, comparator } => {
            return Ok(combining::sort(b, *dim, *stable, *comparator, operands, result));
        }
        Op::TopK { k, largest } => return Ok(combining::top_k(b, first, *k, *largest, result)),
        Op::Dot(spec) => combining::dot(b, spec, first, operands[1], result.at_bounds()),
        Op::Convolution(spec) => combining::convolution(b, spec, first, operands[1], result.at_bounds())?,
        Op::BatchNormInference(_) => unchanged(b, first.sizes.clone()),
        Op::BatchNormTraining(spec) => {
            return Ok(combining::batch_statistics(b, batch_norm::training, *spec, operands));
        }
        Op::BatchNormGrad(spec) => return Ok(combining::batch_statistics(b, batch_norm::gradient, *spec, operands)),
        Op::BitcastConvert => return batched(b, op, operands, result, first.sizes.len().min(result.array().rank())),
        Op::Fft { lengths, .. } => return batched(b, op, operands, result, all_but(lengths.len())),
        Op::Cholesky { .. } | Op::TriangularSolve(_) => return batched(b, op, operands, result, all_but(2)),
        Op::Collective(spec) if spec.kind == CollectiveKind::AllReduce && operands.len() == 1 => {
            unchanged(b, first.sizes.clone())
        }
        _ if op.is_elementwise() || matches!(op, Op::Map(_)) => unchanged(b, shared_sizes(operands)),
        _ => match custom_call_kind(op) {
            Some(CustomCallKind::Lgamma | CustomCallKind::Digamma) => unchanged(b, shared_sizes(operands)),
            Some(CustomCallKind::TopK) => {
                return Ok(combining::top_k(b, first, result.arrays()[0].dims[first.sizes.len() - 1], true, result));
            }
            Some(CustomCallKind::Linalg(_)) => return batched(b, op, operands, result, all_but(2)),
            Some(CustomCallKind::SliceToDynamic) => Padded { data: first.data, sizes: given_sizes(b) },
            Some(CustomCallKind::PadToStatic) => {
                let fields = [vec![first.zeroed(b, 0..first.sizes.len())], first.all_sizes(b)].concat();
                return Ok(SizedValue::Whole(b.tuple(&fields)));
            }
            _ => return Err("it takes static arrays only".into()),
        },
    }))
}

/// An operation that works apart for each index of the first `batch_rank` dimensions of its operands and results.
fn batched(
    b: &mut Builder,
    op: &Op,
    operands: &[&Padded],
    result: &Shape,
    batch_rank: usize,
) -> Result<SizedValue, String> {
    let mut batch = shared_sizes(operands);
    if batch.split_off(batch_rank).iter().any(Option::is_some) {
        return Err("only the batch dimensions may be dynamic".into());
    }
    let whole = b.push(op.clone(), &Vec::from_iter(operands.iter().map(|operand| operand.data)), result.at_bounds());
    Ok(SizedValue::sized(b, whole, batch))
}

#[cfg(test)]
mod tests;
