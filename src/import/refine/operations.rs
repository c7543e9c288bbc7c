//! Refines one instruction: chooses how, from its operation and from whether its arrays have padding.

use super::calls::needs_exact_matrices;
use super::combining::Window;
use super::movement::Spacing;
use super::padded::{Context, Padded, Value};
use super::{Fault, Refiner, integers};
use crate::array::{ArrayShape, ElementType, Shape, UNKNOWN_SIZE};
use crate::artifact::Size;
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::linalg::Routine;
use crate::hlo::{BinaryOp, CustomCallSpec, InstId, Op, WindowDim, infer, ops};
use crate::import::normalise;
use crate::import::raw::{Action, Dynamic};

fn arrays(operands: &[Value]) -> Result<Vec<Padded>, String> {
    operands.iter().cloned().map(Value::into_array).collect()
}

fn exactly<const N: usize>(operands: &[Value]) -> Result<[Padded; N], String> {
    arrays(operands)?.try_into().map_err(|_| format!("expected {N} operands, but found {}", operands.len()))
}

fn numbers(sizes: &[Size], what: &str) -> Result<Vec<i64>, String> {
    let number = |size: &Size| size.as_constant().filter(|&number| i32::try_from(number).is_ok());
    sizes
        .iter()
        .map(number)
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{what} must be the same for all sizes, and fit in s32"))
}

/// The sizes that a type gives, if it gives them all.
fn written_sizes(declared: Option<&Shape>) -> Option<Value> {
    let shape = declared.filter(|shape| !shape.has_unknown_size())?;
    Some(Value::of_shape(shape, &mut |array| array.dims.iter().map(|&size| size.into()).collect()))
}

/// What is known of an instruction's result before it is built.
#[derive(Clone, Copy)]
struct Expected<'a> {
    declared: Option<&'a Shape>,
    /// Its sizes, from its type or from operands that give them.
    like: Option<&'a Value>,
}

impl<'a> Expected<'a> {
    fn like(&self) -> Result<&'a Value, String> {
        Ok(self.like.ok_or("the sizes of its result do not follow from its operands")?)
    }

    fn sizes(&self) -> Result<&'a [Size], String> {
        Ok(&self.like()?.arrays().first().ok_or("the result must be an array")?.sizes)
    }

    fn ty(&self) -> Result<ElementType, String> {
        Ok(self.declared.and_then(Shape::as_array).ok_or("the result must be an array")?.ty)
    }

    fn shape(&self, cx: &Context) -> Result<Option<Shape>, String> {
        self.like.zip(self.declared).map(|(like, declared)| cx.shape_like(like, declared)).transpose()
    }
}

impl Refiner<'_> {
    pub(super) fn instruction(
        &mut self,
        cx: &mut Context,
        action: &Action,
        mut operands: Vec<Value>,
        declared: Option<&Shape>,
    ) -> Result<Value, Fault> {
        let (mut action, mut like) = (action.clone(), written_sizes(declared));
        match &action {
            Action::Identity => {
                return Ok(operands.pop().filter(|_| operands.is_empty()).ok_or("expected 1 operand")?);
            }
            Action::Op(Op::Tuple) => return Ok(Value::Tuple(operands)),
            Action::Op(Op::GetTupleElement(position)) if let [Value::Tuple(elements)] = &operands[..] => {
                return Ok(elements.get(*position).ok_or("the index is out of range")?.clone());
            }
            Action::Op(Op::Call(callee)) => return self.inline(cx, *callee, &operands).map_err(Fault::Placed),
            Action::Op(Op::While { condition, body, .. }) => {
                return self.while_loop(cx, [*condition, *body], &operands);
            }
            Action::Op(Op::Conditional(branches)) => return self.conditional(cx, branches, &operands),
            Action::Dynamic(Dynamic::Shaped { inner, shape_operands }) => {
                let shapes = take_shapes(&mut operands, shape_operands)?;
                like = Some(like.map_or_else(|| given_sizes(declared, shapes), Ok)?);
                action = Action::clone(inner);
            }
            _ => {}
        }
        for callee in action.op_mut().into_iter().flat_map(Op::callees_mut) {
            *callee = self.callee(cx, *callee)?;
        }
        Ok(self.array_action(cx, &action, &operands, Expected { declared, like: like.as_ref() })?)
    }

    fn array_action(
        &mut self,
        cx: &mut Context,
        action: &Action,
        operands: &[Value],
        expected: Expected,
    ) -> Result<Value, String> {
        let is_padded = operands.iter().chain(expected.like).any(Value::is_dynamic);
        let (op, mut result) = match action {
            Action::Constant(arrays) if let [array] = &arrays[..] => {
                let constant = cx.b.constant(array.clone());
                (Op::Constant(array.clone()), cx.unpack(constant))
            }
            Action::Op(Op::GetDimensionSize { dim })
                if let [Value::Array(array)] = operands
                    && cx.b.array(array.id).dynamic_dims.is_empty() =>
            {
                let size = array.sizes.get(*dim).ok_or("the dimension is out of range")?;
                let id = cx.scalar(size, ElementType::S32);
                return Ok(Padded { elements: Some([size.clone()].into()), ..Padded::new(id, Vec::new()) }.into());
            }
            Action::Op(op) if is_padded => (op.clone(), self.on_padded(cx, op, operands, expected)?),
            Action::Op(op) => (op.clone(), on_dense(cx, op, operands, expected)?),
            Action::Dynamic(dynamic) => return self.dynamic(cx, dynamic, operands, expected),
            Action::Elementwise(expand) => {
                let (ids, sizes) = conformed(cx, &arrays(operands)?);
                let like = Value::of_shape(expected.declared.ok_or("the result's shape must be given")?, &mut |_| {
                    sizes.clone()
                });
                let shape = Expected { like: Some(&like), ..expected }.shape(cx)?.expect("a shape");
                let expanded = expand(&mut cx.b, &ids, &shape)?;
                return Ok(cx.unpack_like(expanded, &like));
            }
            Action::Expand(expand) => {
                let build = |cx: &mut Context, operands: &[Value], like: Option<&Value>| {
                    let ids: Vec<InstId> = operands.iter().map(|operand| cx.pack(operand)).collect();
                    let shape = Expected { like, ..expected }.shape(cx)?.or(expected.declared.cloned());
                    let expanded = expand(&mut cx.b, &ids, &shape.ok_or("the result's shape must be given")?)?;
                    Ok(cx.unpack(expanded))
                };
                return match is_padded {
                    true => self.exactly_sized(cx, operands, expected.like()?, &|cx, operands, like| {
                        build(cx, operands, Some(like))
                    }),
                    false => build(cx, operands, expected.like),
                };
            }
            _ => unreachable!("only HLO has the other actions, and it has no unknown sizes"),
        };
        if let (Value::Array(array), Ok(operands)) = (&mut result, arrays(operands)) {
            array.elements = integers::elements(cx, array, &op, &Vec::from_iter(&operands));
            if let (Op::Binary(BinaryOp::Add), [a, b]) = (&op, &operands[..]) {
                array.excess =
                    [(a, b), (b, a)].into_iter().find_map(|(data, known)| Some((data.id, known.elements.clone()?)));
            }
        }
        Ok(result)
    }

    /// For an operation that is only built on arrays without padding.
    fn exactly_sized(
        &self,
        cx: &mut Context,
        operands: &[Value],
        like: &Value,
        build: super::cases::Build,
    ) -> Result<Value, String> {
        let sizes = operands.iter().chain([like]).flat_map(Value::arrays).flat_map(|array| array.sizes.clone());
        cx.for_each_size(&Vec::from_iter(sizes), &self.constraints, (operands, like), build)
    }

    /// The operations that take as operands what their static forms have as attributes.
    fn dynamic(
        &mut self,
        cx: &mut Context,
        dynamic: &Dynamic,
        operands: &[Value],
        expected: Expected,
    ) -> Result<Value, String> {
        Ok(match dynamic {
            Dynamic::Shaped { .. } => unreachable!("its sizes have been taken"),
            Dynamic::Assertion(message) => {
                let known =
                    arrays(operands)?.into_iter().map(|operand| Ok(operand.known("each operand", Some(1))?.remove(0)));
                let known = known.collect::<Result<Vec<Size>, String>>()?;
                let (holds, shown) = known.split_first().ok_or("there are too few operands")?;
                self.assert(cx.domain, holds.clone(), message, shown)?;
                Value::Tuple(Vec::new())
            }
            Dynamic::Slice => {
                let [operand, starts, limits, strides] = exactly(operands)?;
                let rank = Some(operand.sizes.len());
                let strides = numbers(&strides.known("the strides", rank)?, "the strides")?;
                if strides.iter().any(|&stride| stride < 1) {
                    return Err("a stride must be positive".into());
                }
                match (starts.known("the starts", rank), limits.known("the limits", rank)) {
                    (Ok(starts), Ok(limits)) => cx.slice(&operand, &starts, &limits, &strides),
                    _ => {
                        let spans = match expected.sizes() {
                            Ok(sizes) => {
                                sizes.iter().zip(&strides).map(|(size, stride)| cx.spaced(size, stride - 1)).collect()
                            }
                            Err(_) => limits
                                .excess
                                .filter(|(from, _)| *from == starts.id)
                                .ok_or("the limits must be the starts plus sizes")?
                                .1
                                .to_vec(),
                        };
                        let (count, vector) = (operand.sizes.len() as i64, starts.id);
                        if cx.b.dims(vector) != [count] {
                            return Err("there must be a start for each dimension".into());
                        }
                        let starts =
                            Vec::from_iter((0..count).map(|dim| Padded::new(cx.b.pick(vector, 0, dim), Vec::new())));
                        let dense = cx.dynamic_slice(&operand, &starts, &spans)?;
                        cx.strided(&dense, &strides)
                    }
                }
                .into()
            }
            Dynamic::Pad => {
                let [operand, value, low, high, interior] = exactly(operands)?;
                let [low, high, interior] =
                    [low, high, interior].map(|it| it.known("the padding", Some(operand.sizes.len())));
                let edges = low?.into_iter().zip(high?).zip(numbers(&interior?, "the interior padding")?);
                let spacing = edges.map(|((low, high), interior)| Spacing { low, high, interior });
                cx.pad(&operand, value.id, &Vec::from_iter(spacing))?.into()
            }
            Dynamic::Gather(spec) => {
                let [operand, indices, sizes] = exactly(operands)?;
                cx.gather(spec, &operand, &indices, &sizes.known("the size of the slices", None)?)?.into()
            }
            Dynamic::Convolution(spec) => {
                let [input, kernel, padding] = exactly(operands)?;
                let padding = padding.known("the padding", Some(2 * spec.window.len()))?;
                cx.convolution(spec, &input, &kernel, Some(&padding), expected.ty()?)?.into()
            }
            Dynamic::ReduceWindow(op) => {
                let (&[combiner], Some((data, rest))) = (&op.callees()[..], operands.split_last_chunk::<5>()) else {
                    return Err("expected a combiner, and five operands for the window".into());
                };
                let [sizes, strides, base, dilations, padding] = exactly(rest)?;
                let sizes = sizes.known("the window", None)?;
                let padding = padding.known("the padding", Some(2 * sizes.len()))?;
                let [strides, base, dilations] = [strides, base, dilations]
                    .map(|it| numbers(&it.known("the window's steps", Some(sizes.len()))?, "the window's steps"));
                let (strides, base, dilations) = (strides?, base?, dilations?);
                let window = |(dim, size): (usize, Size)| Window {
                    size,
                    low: padding[2 * dim].clone(),
                    high: padding[2 * dim + 1].clone(),
                    rest: WindowDim {
                        stride: strides[dim],
                        base_dilation: base[dim],
                        window_dilation: dilations[dim],
                        ..WindowDim::of_size(1)
                    },
                };
                cx.reduce_window(combiner, sizes.into_iter().enumerate().map(window).collect(), &arrays(data)?)?
            }
            Dynamic::TopK => {
                let [operand, k] = exactly(operands)?;
                cx.top_k(&operand, &k.known("k", Some(1))?[0], true)?
            }
        })
    }

    /// An operation of which some operand or result has padding.
    fn on_padded(&mut self, cx: &mut Context, op: &Op, values: &[Value], expected: Expected) -> Result<Value, String> {
        let exact = |cx: &mut Context, like: &Value| {
            self.exactly_sized(cx, values, like, &|cx, operands, like| {
                on_dense(cx, op, operands, Expected { like: Some(like), ..expected })
            })
        };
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
            Op::Sort { dim, .. } => {
                let operands = Vec::from_iter(operands.iter().map(|operand| cx.conform(operand, &first.sizes)));
                let sides = Vec::from_iter(operands.iter().map(|operand| (operand, std::slice::from_ref(dim))));
                let sorted = cx.apply_bounded(op.clone(), &sides, None)?;
                return Ok(cx.fit_all(sorted, &mut |_| first.sizes.clone()));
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
            Op::Cholesky { lower } => {
                let ids = cx.linalg_operands(Routine::Cholesky { lower: *lower }, &operands);
                Padded::new(add(cx, op, &ids, None, None)?, first.sizes.clone())
            }
            Op::TriangularSolve(spec) => {
                let ids = cx.linalg_operands(Routine::TriangularSolve(*spec), &operands);
                Padded::new(add(cx, op, &ids, None, None)?, operands[1].sizes.clone())
            }
            Op::Rng(_) => return on_dense(cx, op, values, expected),
            Op::RngBitGenerator(_) => return exact(cx, expected.like()?),
            Op::Pad(_) | Op::DynamicUpdateSlice => return Err("the operands do not suit it".into()),
            Op::Iota { .. }
            | Op::Copy
            | Op::KeptRow
            | Op::Dft(_)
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
                let matrices = arrays(values)?.pop().ok_or("there are too few operands")?.sizes;
                let orders =
                    pick(&matrices, &other_dims(matrices.len(), &Vec::from_iter(0..matrices.len().saturating_sub(2))));
                match needs_exact_matrices(call.routine) && orders.iter().any(|size| size.as_constant().is_none()) {
                    true => cx.for_each_size(&orders, &self.constraints, (values, expected.like()?), &build),
                    false => build(cx, values, expected.like()?),
                }
            }
            CustomCallKind::NonsymmetricEig | CustomCallKind::UnknownLibrary => on_dense(cx, op, values, expected),
            CustomCallKind::PythonCallback => cx.host_call(spec, values, expected.like()?, expected.shape(cx)?),
            CustomCallKind::User if spec.is_handler() => {
                cx.host_call(spec, values, expected.like()?, expected.shape(cx)?)
            }
            CustomCallKind::User
            | CustomCallKind::ManualSharding
            | CustomCallKind::Seed
            | CustomCallKind::PadToStatic
            | CustomCallKind::SliceToDynamic => {
                self.exactly_sized(cx, values, expected.like()?, &|cx, operands, like| {
                    on_dense(cx, op, operands, Expected { like: Some(like), ..expected })
                })
            }
        }
    }
}

/// Removes the operands at these positions, and gives the sizes that each holds.
fn take_shapes(operands: &mut Vec<Value>, positions: &[usize]) -> Result<Vec<Result<Vec<Size>, String>>, String> {
    let shape = |&position: &usize| {
        Ok(operands
            .get(position)
            .ok_or("there are too few operands")?
            .clone()
            .into_array()?
            .known("a result's sizes", None))
    };
    let shapes = positions.iter().map(shape).collect::<Result<_, String>>()?;
    *operands = pick(operands, &other_dims(operands.len(), positions));
    Ok(shapes)
}

/// The sizes of the results, of which the last have theirs in `shapes`.
fn given_sizes(declared: Option<&Shape>, mut shapes: Vec<Result<Vec<Size>, String>>) -> Result<Value, String> {
    let declared = declared.ok_or("the result's shape must be given")?;
    let mut all = Vec::new();
    for leaf in declared.leaves().into_iter().rev() {
        let (given, Shape::Array(array)) = (shapes.pop(), leaf) else { continue };
        all.push(match given {
            _ if !array.dims.contains(&UNKNOWN_SIZE) => array.dims.iter().map(|&size| size.into()).collect(),
            given => Some(given.transpose()?.unwrap_or_default())
                .filter(|sizes| sizes.len() == array.rank())
                .ok_or_else(|| format!("the operands do not give the sizes of {array}"))?,
        });
    }
    Ok(Value::of_shape(declared, &mut |_| all.pop().expect("sizes for each array")))
}

/// The operands of an elementwise operation, with the sizes that they share.
fn conformed(cx: &mut Context, operands: &[Padded]) -> (Vec<InstId>, Vec<Size>) {
    let sizes = operands
        .iter()
        .rev()
        .max_by_key(|operand| operand.sizes.len())
        .map(|operand| operand.sizes.clone())
        .unwrap_or_default();
    (operands.iter().map(|operand| cx.conform(operand, &sizes).id).collect(), sizes)
}

/// Adds an instruction. Without `shape`, that is inferred, with the element type of `declared`.
fn add(
    cx: &mut Context,
    op: &Op,
    operands: &[InstId],
    shape: Option<Shape>,
    declared: Option<&Shape>,
) -> Result<InstId, String> {
    let shapes = Vec::from_iter(operands.iter().map(|&operand| &cx.b[operand].shape));
    let hint = declared.and_then(Shape::as_array).map(|array| Shape::from(ArrayShape::scalar(array.ty)));
    let shape = shape.or_else(|| infer::result_shape(cx.b.module, op, &shapes, hint.as_ref()).ok());
    normalise::add(&mut cx.b, op.clone(), operands, shape.as_ref())
}

/// An operation on the arrays as they are, padding included.
fn on_dense(cx: &mut Context, op: &Op, operands: &[Value], expected: Expected) -> Result<Value, String> {
    let (mut op, ids) = (op.clone(), Vec::from_iter(operands.iter().map(|operand| cx.pack(operand))));
    let dims_of = |position: usize| {
        ids.get(position).and_then(|&id| cx.b[id].shape.as_array()).map(|array| array.dims.clone()).unwrap_or_default()
    };
    let mut like = expected.like;
    match &mut op {
        Op::Convolution(spec) => {
            let kernel = dims_of(1);
            spec.window.iter_mut().zip(&spec.kernel.spatial).for_each(|(window, &dim)| window.size = kernel.get(dim).copied().unwrap_or(0));
        }
        Op::Gather(spec) => {
            let unknown = spec.slice_sizes.iter_mut().zip(dims_of(0)).filter(|(size, _)| **size == UNKNOWN_SIZE);
            unknown.for_each(|(size, whole)| *size = whole);
        }
        // An annotation or an elementwise function.
        Op::CustomCall(_) if like.is_none() => like = operands.first().filter(|first| matches!((first, expected.declared), (Value::Array(own), Some(Shape::Array(shape))) if own.sizes.len() == shape.rank())),
        _ => {}
    }
    if matches!(
        op,
        Op::Broadcast { .. } | Op::Reshape | Op::Iota { .. } | Op::DynamicSlice | Op::Rng(_) | Op::CustomCall(_)
    ) {
        Expected { like, ..expected }.like()?;
    }
    let shape = Expected { like, ..expected }.shape(cx)?;
    let result = add(cx, &op, &ids, shape, expected.declared)?;
    Ok(match like {
        Some(like) => cx.unpack_like(result, &like.map_arrays(&mut |array| Padded::new(array.id, array.sizes.clone()))),
        None => cx.unpack(result),
    })
}
