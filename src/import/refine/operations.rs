//! Refines one instruction: chooses how, from its operation and from whether its arrays have padding.

use super::padded::{Context, Padded, Value};
use super::{Fault, Refiner, integers};
use crate::array::{ArrayShape, ElementType, Shape, UNKNOWN_SIZE};
use crate::artifact::Size;
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{BinaryOp, InstId, Op, infer};
use crate::import::normalise;
use crate::import::raw::{Action, Dynamic};

pub fn arrays(operands: &[Value]) -> Result<Vec<Padded>, String> {
    operands.iter().cloned().map(Value::into_array).collect()
}

pub fn exactly<const N: usize>(operands: &[Value]) -> Result<[Padded; N], String> {
    arrays(operands)?.try_into().map_err(|_| format!("expected {N} operands, but found {}", operands.len()))
}

/// The sizes that a type gives, if it gives them all.
fn written_sizes(declared: Option<&Shape>) -> Option<Value> {
    let shape = declared.filter(|shape| !shape.has_unknown_size())?;
    Some(Value::of_shape(shape, &mut |array| array.dims.iter().map(|&size| size.into()).collect()))
}

/// What is known of an instruction's result before it is built.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub declared: Option<&'a Shape>,
    /// Its sizes, from its type or from operands that give them.
    pub like: Option<&'a Value>,
}

impl<'a> Expected<'a> {
    pub fn like(&self) -> Result<&'a Value, String> {
        Ok(self.like.ok_or("the sizes of its result do not follow from its operands")?)
    }

    pub fn sizes(&self) -> Result<&'a [Size], String> {
        Ok(&self.like()?.arrays().first().ok_or("the result must be an array")?.sizes)
    }

    pub fn ty(&self) -> Result<ElementType, String> {
        Ok(self.declared.and_then(Shape::as_array).ok_or("the result must be an array")?.ty)
    }

    pub fn shape(&self, cx: &Context) -> Result<Option<Shape>, String> {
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
            Action::Dynamic(Dynamic::Assertion(message)) => {
                let known =
                    arrays(&operands)?.into_iter().map(|operand| Ok(operand.known("each operand", Some(1))?.remove(0)));
                let known = known.collect::<Result<Vec<Size>, String>>()?;
                let (holds, shown) = known.split_first().ok_or("there are too few operands")?;
                self.assert(cx.domain, holds.clone(), message, shown).map_err(Fault::Placed)?;
                return Ok(Value::Tuple(Vec::new()));
            }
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
        let Ok(operands) = arrays(operands) else { return Ok(result) };
        cx.note_ranking(&op, &operands, &mut result);
        if let Value::Array(array) = &mut result {
            array.elements = integers::elements(cx, array, &op, &Vec::from_iter(&operands));
            if let (Op::Binary(BinaryOp::Add), [a, b]) = (&op, &operands[..]) {
                array.excess =
                    [(a, b), (b, a)].into_iter().find_map(|(data, known)| Some((data.id, known.elements.clone()?)));
            }
        }
        Ok(result)
    }

    /// For an operation that is only built on arrays without padding.
    pub(super) fn exactly_sized(
        &self,
        cx: &mut Context,
        operands: &[Value],
        like: &Value,
        build: super::cases::Build,
    ) -> Result<Value, String> {
        let sizes = operands.iter().chain([like]).flat_map(Value::arrays).flat_map(|array| array.sizes.clone());
        cx.for_each_size(&Vec::from_iter(sizes), &self.constraints, (operands, like), build)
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
pub fn conformed(cx: &mut Context, operands: &[Padded]) -> (Vec<InstId>, Vec<Size>) {
    let sizes = operands
        .iter()
        .rev()
        .max_by_key(|operand| operand.sizes.len())
        .map(|operand| operand.sizes.clone())
        .unwrap_or_default();
    (operands.iter().map(|operand| cx.conform(operand, &sizes).id).collect(), sizes)
}

/// Adds an instruction. Without `shape`, that is inferred, with the element type of `declared`.
pub fn add(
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
pub fn on_dense(cx: &mut Context, op: &Op, operands: &[Value], expected: Expected) -> Result<Value, String> {
    let (mut op, ids) = (op.clone(), Vec::from_iter(operands.iter().map(|operand| cx.pack(operand))));
    let dims_of = |position: usize| {
        ids.get(position).and_then(|&id| cx.b[id].shape.as_array()).map(|array| array.dims.clone()).unwrap_or_default()
    };
    let mut like = expected.like;
    match &mut op {
        Op::Convolution(spec) => {
            let kernel = dims_of(1);
            for (window, &dim) in spec.window.iter_mut().zip(&spec.kernel.spatial) {
                window.size = kernel.get(dim).copied().unwrap_or(0);
            }
        }
        Op::Gather(spec) => {
            let unknown = spec.slice_sizes.iter_mut().zip(dims_of(0)).filter(|(size, _)| **size == UNKNOWN_SIZE);
            unknown.for_each(|(size, whole)| *size = whole);
        }
        // An annotation or an elementwise function.
        Op::CustomCall(_)
            if like.is_none()
                && let (Some(first @ Value::Array(own)), Some(Shape::Array(shape))) =
                    (operands.first(), expected.declared)
                && own.sizes.len() == shape.rank() =>
        {
            like = Some(first);
        }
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
