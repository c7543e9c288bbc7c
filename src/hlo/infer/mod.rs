//! Shape inference, shared by the verifier and the builder.
//!
//! Shapes agree when their types and bounds do. Which dimensions are dynamic is carried along where an
//! operand's dimension reaches the result, but never checked, as in XLA.

/// Returns the formatted fault unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

mod checks;
mod collective;
mod contraction;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod numerical;
mod reduction;

pub use checks::{agree, check_shape};
pub use collective::check_pairs;

use super::{Module, Op};
use crate::array::{ArrayShape, ElementType, Shape};
use checks::*;

/// The shape that `op` gives for these operands, or why they do not suit it.
///
/// `declared` supplies what the operands leave open: the sizes of a broadcast, the type of a convert or a dot.
pub fn result_shape(module: &Module, op: &Op, operands: &[&Shape], declared: Option<&Shape>) -> Inferred<Shape> {
    let declared_shape = || declared.ok_or_else(|| "the result's shape must be given".to_string());
    let declared_array = || array(declared_shape()?, "the result");
    let declared_type = declared.and_then(Shape::as_array).map(|array| array.ty);
    let shape = match op {
        Op::Parameter(_) => arrays::<0>(operands).and(declared_shape())?.clone(),
        Op::Constant(value) => arrays::<0>(operands).map(|_| value.shape().clone())?.into(),
        Op::Iota { dim } => arrays::<0>(operands).and(movement::iota(*dim, declared_array()?))?.into(),
        Op::Size(_) => arrays::<0>(operands).and(declared_array()).map(|array| ArrayShape::scalar(array.ty))?.into(),

        Op::Unary(op) => elementwise::unary(*op, arrays(operands)?)?.into(),
        Op::Binary(op) => elementwise::binary(*op, arrays(operands)?)?.into(),
        Op::Ternary(op) => elementwise::ternary(*op, arrays(operands)?)?.into(),
        Op::Compare { direction, .. } => elementwise::compare(*direction, arrays(operands)?)?.into(),
        Op::Convert => arrays::<1>(operands)?[0].with_type(declared_array()?.ty).into(),
        Op::BitcastConvert => elementwise::bitcast_convert(arrays(operands)?, declared_array()?.ty)?.into(),
        Op::StochasticConvert => elementwise::stochastic_convert(arrays(operands)?, declared_array()?.ty)?.into(),
        Op::Lgamma | Op::Digamma => elementwise::gamma(arrays(operands)?)?.into(),
        Op::ReducePrecision { exponent_bits, .. } => {
            elementwise::reduce_precision(arrays(operands)?, *exponent_bits)?.into()
        }
        Op::Map(callee) => elementwise::map(&all_arrays(operands)?, &module[*callee])?.into(),

        Op::Broadcast { dims } => movement::broadcast(arrays(operands)?, dims, declared_array()?)?.into(),
        Op::Reshape => movement::reshape(arrays(operands)?, declared_array()?)?.into(),
        Op::Transpose { permutation } => movement::transpose(arrays(operands)?, permutation)?.into(),
        Op::Reverse { dims } => movement::reverse(arrays(operands)?, dims)?.into(),
        Op::Slice(slice) => movement::slice(arrays(operands)?, slice)?.into(),
        Op::Pad(padding) => movement::pad(arrays(operands)?, padding)?.into(),
        Op::Concatenate { dim } => movement::concatenate(&all_arrays(operands)?, *dim)?.into(),
        Op::DynamicSlice => indexing::dynamic_slice(&all_arrays(operands)?, declared_array()?)?.into(),
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(&all_arrays(operands)?)?.into(),
        Op::Gather(spec) => indexing::gather(arrays(operands)?, spec)?.into(),
        Op::Scatter(spec) => indexing::scatter(&all_arrays(operands)?, spec, &module[spec.combiner])?,

        Op::Reduce { dims, combiner } => reduction::reduce(&all_arrays(operands)?, dims, &module[*combiner])?,
        Op::ReduceWindow { window, combiner } => {
            reduction::reduce_window(&all_arrays(operands)?, window, &module[*combiner])?
        }
        Op::SelectAndScatter { window, select, scatter } => {
            reduction::select_and_scatter(arrays(operands)?, window, &module[*select], &module[*scatter])?.into()
        }
        Op::Scan { dim, carry_count, body, .. } => {
            reduction::scan(&all_arrays(operands)?, *dim, *carry_count, &module[*body], declared)?
        }
        Op::Sort { dim, comparator, .. } => reduction::sort(&all_arrays(operands)?, *dim, &module[*comparator])?,
        Op::TopK { k, .. } => reduction::top_k(arrays(operands)?, *k)?,

        Op::Dot(spec) => contraction::dot(arrays(operands)?, spec, declared_type)?.into(),
        Op::RaggedDot(spec) => contraction::ragged_dot(arrays(operands)?, spec, declared_type)?.into(),
        Op::ScaledDot(spec) => contraction::scaled_dot(arrays(operands)?, spec, declared_type)?.into(),
        Op::Convolution(spec) => contraction::convolution(arrays(operands)?, spec, declared_type)?.into(),
        Op::BatchNormInference(spec) => numerical::batch_norm_inference(arrays(operands)?, spec)?.into(),
        Op::BatchNormTraining(spec) => numerical::batch_norm_training(arrays(operands)?, spec)?,
        Op::BatchNormGrad(spec) => numerical::batch_norm_grad(arrays(operands)?, spec)?,
        Op::Fft { kind, lengths } => numerical::fft(arrays(operands)?, *kind, lengths)?.into(),
        Op::Dft(kind) => numerical::dft(&all_arrays(operands)?, *kind)?.into(),
        Op::Cholesky { .. } => numerical::cholesky(arrays(operands)?)?.into(),
        Op::TriangularSolve(spec) => numerical::triangular_solve(arrays(operands)?, spec)?.into(),

        Op::Rng(distribution) => numerical::rng(arrays(operands)?, *distribution, declared_array()?)?.into(),
        Op::RngBitGenerator(algorithm) => numerical::rng_bits(arrays(operands)?, *algorithm, declared_shape()?)?,
        Op::RngGetAndUpdateState { .. } => {
            arrays::<0>(operands).map(|_| ArrayShape::new(ElementType::U64, [2]))?.into()
        }

        Op::GetDimensionSize { dim } => movement::get_dimension_size(arrays(operands)?, *dim)?.into(),
        Op::SetDimensionSize { dim } => movement::set_dimension_size(arrays(operands)?, *dim)?.into(),
        Op::DynamicReshape => movement::dynamic_reshape(&all_arrays(operands)?, declared_array()?)?.into(),

        Op::Tuple => Shape::Tuple(operands.iter().map(|&shape| shape.clone()).collect()),
        Op::GetTupleElement(position) => control::tuple_element(exactly(operands)?, *position)?,
        Op::Copy | Op::KeptRow | Op::OptimizationBarrier => exactly::<1>(operands)?[0].clone(),
        Op::AddDependency => control::add_dependency(exactly(operands)?)?,
        Op::AfterAll => Shape::Token,

        Op::Call(callee) => control::call(operands, &module[*callee])?,
        Op::Fusion(spec) => control::call(operands, &module[spec.body])?,
        Op::While { condition, body, .. } => {
            control::while_loop(exactly(operands)?, &module[*condition], &module[*body])?
        }
        Op::Conditional(branches) => control::conditional(module, operands, branches)?,
        Op::CustomCall(_) | Op::Linalg(_) => declared_shape()?.clone(),

        Op::Infeed | Op::Recv(_) => control::receive(exactly(operands)?, declared_shape()?)?,
        Op::Outfeed | Op::Send(_) => control::send(exactly(operands)?)?,
        Op::Collective(spec) => collective::collective(module, &all_arrays(operands)?, spec, declared)?,
        Op::Exchange(spec) => collective::exchange(operands, spec, declared)?,
        Op::ReplicaId | Op::PartitionId => arrays::<0>(operands).map(|_| ArrayShape::scalar(ElementType::U32))?.into(),
    };
    check_shape(&shape)?;
    Ok(shape)
}
