//! The rule for each operation of which some operand or result has padding.

use super::Refiner;
use super::calls::needs_exact_matrices;
use super::cases::{FACTORISING, SORTING};
use super::combining::Window;
use super::movement::Spacing;
use super::operations::{Expected, add, arrays, conformed, exactly, on_dense};
use super::padded::{Context, Padded, Value};
use crate::array::UNKNOWN_SIZE;
use crate::artifact::{Size, is_symbolic};
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::indexing::pick;
use crate::hlo::linalg::Routine;
use crate::hlo::{CustomCallSpec, Op, ops};

/// The numbers of rows and columns of a batch of matrices.
fn orders(matrices: &Padded) -> &[Size] {
    &matrices.sizes[matrices.sizes.len().saturating_sub(2)..]
}

impl Refiner<'_> {
    pub(super) fn on_padded(
        &mut self,
        cx: &mut Context,
        op: &Op,
        values: &[Value],
        expected: Expected,
    ) -> Result<Value, String> {
        match op {
            Op::OptimizationBarrier | Op::Copy if let [value] = values => {
                let packed = cx.pack(value);
                let held = cx.b.try_apply(op.clone(), &[packed], None)?;
                return Ok(cx.unpack_like(held, value));
            }
            Op::CustomCall(spec) => return self.custom_call(cx, spec, values, expected),
            Op::Iota { .. } => return on_dense(cx, op, values, expected),
            _ => {}
        }
        let operands = arrays(values)?;
        let first = operands.first().ok_or("there are too few operands")?;
        let sizes_of = |dims: &[i64]| Vec::from_iter(dims.iter().map(|&size| Size::from(size)));
        let all_dims = Vec::from_iter(0..first.sizes.len());
        let factorise = |cx: &mut Context, routine, like: &Padded| {
            let build = |cx: &mut Context, operands: &[Value], like: &Value| {
                let ids = cx.linalg_operands(routine, &arrays(operands)?);
                let result = add(cx, op, &ids, None, None)?;
                Ok(cx.unpack_like(result, like))
            };
            let like = Padded::new(like.id, like.sizes.clone()).into();
            cx.near_bounds(orders(first), &FACTORISING, &self.constraints, (values, &like), &build)
        };
        let array = match op {
            ops!(Elementwise) | Op::Map(_) | Op::BitcastConvert | Op::BatchNormInference(_) => {
                let (ids, mut sizes) = conformed(cx, &operands);
                let result = add(cx, op, &ids, None, expected.declared)?;
                // A `bitcast-convert` may add or remove a last dimension.
                let bounds = cx.b.try_array(result)?.dims;
                sizes.truncate(bounds.len());
                sizes.extend(sizes_of(&bounds[sizes.len()..]));
                Padded::new(result, sizes)
            }
            Op::Broadcast { dims } => cx.broadcast(first, dims, expected.sizes()?)?,
            Op::Reshape => cx.reshape(first, expected.sizes()?)?,
            Op::Transpose { permutation } => {
                Padded::new(add(cx, op, &[first.id], None, None)?, pick(&first.sizes, permutation))
            }
            Op::Reverse { dims } => cx.reverse(first, dims)?,
            Op::Slice(_) => return on_dense(cx, op, values, expected),
            Op::Pad(padding) if padding.len() == first.sizes.len() => {
                cx.pad(first, exactly::<2>(values)?[1].id, &Vec::from_iter(padding.iter().map(Spacing::from)))?
            }
            Op::Concatenate { dim } => cx.concatenate(&operands, *dim)?,
            Op::DynamicSlice => cx.dynamic_slice(first, &operands[1..], expected.sizes()?)?,
            Op::DynamicUpdateSlice if operands.len() > 1 => {
                cx.dynamic_update_slice(first, &operands[1], &operands[2..])?
            }
            Op::Gather(spec) => {
                let whole = |(&size, own): (&i64, &Size)| if size == UNKNOWN_SIZE { own.clone() } else { size.into() };
                cx.gather(
                    spec,
                    first,
                    &exactly::<2>(values)?[1],
                    &Vec::from_iter(spec.slice_sizes.iter().zip(&first.sizes).map(whole)),
                )?
            }
            Op::Scatter(spec) => return cx.scatter(spec, &operands),
            Op::Reduce { dims, .. } => {
                let operands = Vec::from_iter(operands.iter().map(|operand| cx.conform(operand, &first.sizes)));
                return cx.reduce(op.clone(), dims, &operands);
            }
            Op::ReduceWindow { window, combiner } => {
                return cx.reduce_window(*combiner, window.iter().map(Window::from).collect(), &operands);
            }
            Op::Sort { dim, .. } if *dim < first.sizes.len() => {
                let sorted =
                    Vec::from_iter(operands.iter().map(|_| Value::from(Padded::new(first.id, first.sizes.clone()))));
                let like = if let [only] = &sorted[..] { only.clone() } else { Value::Tuple(sorted) };
                let build = |cx: &mut Context, operands: &[Value], _: &Value| cx.sort(op, *dim, &arrays(operands)?);
                return cx.near_bounds(&first.sizes[*dim..=*dim], &SORTING, &self.constraints, (values, &like), &build);
            }
            Op::TopK { k, largest } => return cx.top_k(first, &(*k).into(), *largest),
            Op::SelectAndScatter { .. } | Op::BatchNormTraining(_) | Op::BatchNormGrad(_) => {
                let sides = Vec::from_iter(operands.iter().map(|operand| (operand, &all_dims[..])));
                let result = cx.apply_bounded(op.clone(), &sides, None)?;
                // After the first result come a batch norm's statistics, which have the sizes of its scale.
                return Ok(cx.fit_all(result, &mut |number| operands[number.min(1)].sizes.clone()));
            }
            Op::Dot(spec) => cx.dot(spec, first, &exactly::<2>(values)?[1], expected.ty()?)?,
            Op::Convolution(spec) => cx.convolution(spec, first, &exactly::<2>(values)?[1], None, expected.ty()?)?,
            Op::Fft { lengths, .. } => {
                let (result, batch) = (add(cx, op, &[first.id], None, None)?, first.sizes.len() - lengths.len());
                Padded::new(result, [&first.sizes[..batch], &sizes_of(&cx.b.dims(result)[batch..])].concat())
            }
            Op::Cholesky { lower } => return factorise(cx, Routine::Cholesky { lower: *lower }, first),
            Op::TriangularSolve(spec) => {
                return factorise(cx, Routine::TriangularSolve(*spec), &exactly::<2>(values)?[1]);
            }
            Op::Rng(_) => return on_dense(cx, op, values, expected),
            Op::RngBitGenerator(_) => return self.at_each_size(cx, op, values, expected),
            Op::Pad(_) | Op::DynamicUpdateSlice | Op::Sort { .. } => return Err("the operands do not suit it".into()),
            Op::Iota { .. }
            | Op::Copy
            | Op::KeptRow
            | Op::Dft(_)
            | Op::Linalg(_)
            | Op::Size(_)
            | Op::Scan { .. }
            | Op::AddDependency
            | Op::RaggedDot(_)
            | Op::ScaledDot(_)
            | Op::RngGetAndUpdateState { .. }
            | ops!(Plumbing | Fusion | ControlFlow | HostCall | Call | DynamicSize | Collective | Barrier) => {
                return Err("its arrays need one size, not a range".into());
            }
        };
        Ok(array.into())
    }

    fn custom_call(
        &mut self,
        cx: &mut Context,
        spec: &CustomCallSpec,
        values: &[Value],
        expected: Expected,
    ) -> Result<Value, String> {
        let op = &Op::CustomCall(Box::new(spec.clone()));
        match classify(spec)? {
            CustomCallKind::Annotation if let [value] = values => Ok(value.clone()),
            CustomCallKind::Annotation => Ok(Value::Tuple(values.to_vec())),
            CustomCallKind::Uninitialized => on_dense(cx, op, values, expected),
            CustomCallKind::Lgamma | CustomCallKind::Digamma => {
                on_dense(cx, op, values, Expected { like: values.first(), ..expected })
            }
            CustomCallKind::TopK => {
                let k = expected.declared.and_then(|shape| shape.arrays().first()?.dims.last().copied());
                cx.top_k(&exactly::<1>(values)?[0], &k.ok_or("the result must be two arrays")?.into(), true)
            }
            CustomCallKind::ApproxTopK { dim } => {
                let (operands, like) = (arrays(values)?, expected.like()?);
                let sides = Vec::from_iter(
                    operands[..operands.len() / 2].iter().map(|operand| (operand, std::slice::from_ref(&dim))),
                );
                let &[comparator] = &spec.callees[..] else { return Err("expected a comparator".into()) };
                let sorted = cx.apply_bounded(Op::Sort { dim, stable: true, comparator }, &sides, None)?;
                let sizes = like
                    .arrays()
                    .first()
                    .map(|array| array.sizes.clone())
                    .filter(|sizes| sizes.len() == operands[0].sizes.len());
                let sizes = sizes.ok_or("the results must have the operands' rank")?;
                Ok(cx.fit_all(sorted, &mut |_| sizes.clone()))
            }
            CustomCallKind::Linalg(call) => {
                let build = |cx: &mut Context, operands: &[Value], like: &Value| {
                    let ids = cx.linalg_operands(call.routine, &arrays(operands)?);
                    let shape = Expected { like: Some(like), ..expected }.shape(cx)?;
                    let result = add(cx, op, &ids, shape, None)?;
                    Ok(cx.unpack_like(result, like))
                };
                let (operands, arrays) = (arrays(values)?, (values, expected.like()?));
                let (Some(first), Some(last)) = (operands.first(), operands.last()) else {
                    return Err("there are too few operands".into());
                };
                let matrices = if matches!(call.routine, Routine::TridiagonalSolve { .. }) { last } else { first };
                match needs_exact_matrices(call.routine) && is_symbolic(orders(matrices)) {
                    true => cx.for_each_size(orders(matrices), &self.constraints, arrays, &build),
                    false => cx.near_bounds(orders(first), &FACTORISING, &self.constraints, arrays, &build),
                }
            }
            CustomCallKind::UnknownLibrary => on_dense(cx, op, values, expected),
            CustomCallKind::PythonCallback => cx.host_call(spec, values, expected.like()?, expected.shape(cx)?),
            CustomCallKind::User if spec.is_handler() => {
                cx.host_call(spec, values, expected.like()?, expected.shape(cx)?)
            }
            CustomCallKind::User
            | CustomCallKind::ManualSharding
            | CustomCallKind::Seed
            | CustomCallKind::SparseProduct
            | CustomCallKind::PadToStatic
            | CustomCallKind::SliceToDynamic => self.at_each_size(cx, op, values, expected),
        }
    }

    /// The operation as it is, in a branch for each size.
    fn at_each_size(&self, cx: &mut Context, op: &Op, values: &[Value], expected: Expected) -> Result<Value, String> {
        self.exactly_sized(cx, values, expected.like()?, &|cx, operands, like| {
            on_dense(cx, op, operands, Expected { like: Some(like), ..expected })
        })
    }
}
