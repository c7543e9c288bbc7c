//! Sends each operation on arrays to its semantics.

use super::element::{Element, collect};
use super::machine::Machine;
use super::{
    batch_norm, callee, collective, convert, convolution, custom_call, dot, dynamic, elementwise, fft, indexing,
    linalg, movement, reduce, rng, sort,
};
use crate::array::{Array, ArrayShape, ElementType};
use crate::hlo::{Channel, Op};
use anyhow::{Result, bail, ensure};

/// Operands and results are flat: tuples depth first, tokens skipped.
pub fn apply(machine: &mut Machine, op: &Op, mut operands: Vec<Array>, results: &[&ArrayShape]) -> Result<Vec<Array>> {
    let x = operands.as_slice();
    Ok(match op {
        Op::Parameter(_) | Op::Tuple | Op::Call(_) | Op::Fusion(_) | Op::While { .. } | Op::Conditional(_) => {
            bail!("{} is not an operation on arrays", op.name())
        }
        Op::GetTupleElement(_) => bail!("{} takes a tuple", op.name()),
        Op::Copy | Op::KeptRow | Op::OptimizationBarrier | Op::AddDependency | Op::AfterAll => operands,

        Op::Constant(array) => vec![array.clone()],
        Op::Size(_) => bail!("the interpreter takes one size for each symbolic dimension, not a range"),
        Op::Iota { dim } => {
            let (ty, dims) = (results[0].ty, &results[0].dims);
            let length = if dims.contains(&0) { 0 } else { dims[*dim] };
            let counts = (0..length).map(|count| Element::from_int(ElementType::S64, count.into()));
            vec![movement::broadcast(&collect(ty, &[length], counts), dims, &[*dim])]
        }

        Op::Unary(_)
        | Op::Binary(_)
        | Op::Ternary(_)
        | Op::Compare { .. }
        | Op::Convert
        | Op::StochasticConvert
        | Op::Lgamma
        | Op::Digamma
        | Op::ReducePrecision { .. } => vec![elementwise::on_arrays(op, x, results[0].ty)?],
        Op::BitcastConvert => vec![convert::bitcast(&x[0], results[0])],
        Op::Map(body) => vec![callee::map(machine, *body, x, results[0])?],

        Op::Broadcast { dims } => vec![movement::broadcast(&x[0], &results[0].dims, dims)],
        Op::Reshape => vec![movement::reshape(&x[0], &results[0].dims)],
        Op::Transpose { permutation } => vec![movement::transpose(&x[0], permutation)],
        Op::Reverse { dims } => vec![movement::reverse(&x[0], dims)],
        Op::Slice(slice) => vec![movement::slice(&x[0], slice)],
        Op::Pad(padding) => vec![movement::pad(&x[0], &x[1], padding)],
        Op::Concatenate { dim } => vec![movement::concatenate(x, *dim)],
        Op::DynamicSlice => vec![movement::dynamic_slice(&x[0], &x[1..], &results[0].dims)],
        Op::DynamicUpdateSlice => {
            let rest = operands.split_off(1);
            movement::dynamic_update_slice(&mut operands[0], &rest[0], &rest[1..]);
            operands
        }
        Op::Gather(spec) => vec![indexing::gather(spec, &x[0], &x[1])],
        Op::Scatter(spec) => {
            let rest = operands.split_off(results.len());
            indexing::scatter(machine, spec, &mut operands, &rest[0], &rest[1..])?;
            operands
        }

        Op::Reduce { dims, combiner } => reduce::reduce(machine, *combiner, dims, x, results)?,
        Op::ReduceWindow { window, combiner } => reduce::reduce_window(machine, *combiner, window, x, results)?,
        Op::SelectAndScatter { window, select, scatter } => {
            vec![reduce::select_and_scatter(machine, *select, *scatter, window, x)?]
        }
        Op::Scan { dim, carry_count, reverse, body } => {
            let carries = operands.split_off(x.len() - carry_count);
            machine.scan(*body, *dim, *reverse, &operands, carries, results)?
        }
        Op::Sort { dim, stable: _, comparator } => sort::sort(machine, *comparator, *dim, x)?,
        Op::TopK { k, largest } => sort::top_k(&x[0], *k, *largest)?,

        Op::Dot(spec) => vec![dot::dot(spec, &x[0], &x[1], results[0].ty)],
        Op::RaggedDot(spec) => vec![dot::ragged_dot(spec, &x[0], &x[1], &x[2], results[0].ty)],
        Op::ScaledDot(spec) => vec![dot::scaled_dot(spec, x, results[0].ty)],
        Op::Convolution(spec) => vec![convolution::convolve(spec, &x[0], &x[1], results[0].ty)],
        Op::BatchNormInference(spec) => batch_norm::inference(*spec, x, results),
        Op::BatchNormTraining(spec) => batch_norm::training(*spec, x, results),
        Op::BatchNormGrad(spec) => batch_norm::gradient(*spec, x, results),
        Op::Fft { kind, lengths } => vec![fft::fft(*kind, lengths, &x[0], results[0])],
        Op::Dft(_) | Op::Linalg(_) => anyhow::bail!("{} comes only from the passes, and is not interpreted", op.name()),
        Op::Cholesky { lower } => vec![linalg::cholesky(&x[0], *lower)],
        Op::TriangularSolve(spec) => vec![linalg::triangular_solve(*spec, &x[0], &x[1])],

        Op::Rng(distribution) => vec![rng::sample(*distribution, machine.rng_state()?, &x[0], &x[1], results[0])?],
        Op::RngBitGenerator(algorithm) => rng::bit_generator(*algorithm, &x[0], results[1])?,
        Op::RngGetAndUpdateState { delta } => vec![rng::get_and_update_state(machine.rng_state()?, *delta)],

        Op::GetDimensionSize { dim } => vec![dynamic::size(&x[0], *dim)],
        Op::SetDimensionSize { dim } => {
            let mut dims = x[0].shape().dims.clone();
            dims[*dim] = dynamic::read_size(&x[1], results[0].dims[*dim]);
            vec![movement::resize(&x[0], &dims)]
        }
        Op::DynamicReshape => vec![dynamic::reshape(&x[0], &dynamic::read_sizes(&x[1..], results[0]))],

        Op::CustomCall(spec) => custom_call::apply(machine, spec, operands, results)?,

        Op::Infeed => receive(machine, None, results)?,
        Op::Outfeed => send(machine, None, operands)?,
        Op::Recv(channel) => receive(machine, host_channel(*channel)?, results)?,
        Op::Send(channel) => send(machine, host_channel(*channel)?, operands)?,
        Op::Collective(spec) => collective::apply(machine, spec, operands, results)?,
        Op::Exchange(_) => bail!("an exchange comes only from the passes, and is not interpreted"),
        Op::ReplicaId | Op::PartitionId => vec![collective::device_id(machine, op)?],
    })
}

fn host_channel(channel: Channel) -> Result<Option<i64>> {
    ensure!(channel.is_host, "it talks to another device, but the module is for one");
    Ok(Some(channel.id.unwrap_or(0)))
}

fn receive(machine: &mut Machine, channel: Option<i64>, shapes: &[&ArrayShape]) -> Result<Vec<Array>> {
    let host = machine.host()?;
    shapes.iter().map(|shape| host.receive(channel, shape)).collect()
}

fn send(machine: &mut Machine, channel: Option<i64>, arrays: Vec<Array>) -> Result<Vec<Array>> {
    let host = machine.host()?;
    arrays.into_iter().try_for_each(|array| host.send(channel, array))?;
    Ok(Vec::new())
}
