//! The custom calls that front ends emit. Nothing verifies their operands beforehand, so that is done here.

use super::element::Element;
use super::machine::Machine;
use super::movement::resize;
use super::value::RuntimeValue;
use super::{dynamic, elementwise, linalg, sort};
use crate::array::{Array, ArrayShape, ElementType, Scalar, Shape};
use crate::hlo::custom_call::{CustomCallKind, Interface, classify};
use crate::hlo::{BinaryOp, CustomCallSpec, Diagnostic, Diagnostics, Inst, Op};
use anyhow::{Error, Result, bail, ensure};

pub fn apply(
    machine: &mut Machine,
    spec: &CustomCallSpec,
    operands: Vec<Array>,
    results: &[&ArrayShape],
) -> Result<Vec<Array>> {
    let target = &spec.target;
    let unsuitable = || {
        let operands = Shape::Tuple(operands.iter().map(|operand| operand.shape().clone().into()).collect());
        let results = Shape::Tuple(results.iter().map(|&result| result.clone().into()).collect());
        Error::msg(format!("`{target}` cannot make {results} of {operands}"))
    };
    let module = machine.module;
    let check = |kind: CustomCallKind, declared: Shape| {
        let given = Vec::from_iter(operands.iter().map(|operand| Shape::from(operand.shape().clone())));
        kind.check(module, spec, &Vec::from_iter(&given), &declared).map_err(Error::msg)
    };
    let is_size = |size: &Array| size.shape().rank() == 0 && size.shape().ty.is_integer();
    let arrays = match (classify(spec).map_err(Error::msg)?, &operands[..], results) {
        (CustomCallKind::Annotation | CustomCallKind::ManualSharding, _, []) => Vec::new(),
        (CustomCallKind::Annotation | CustomCallKind::ManualSharding, ..) => operands.clone(),
        (CustomCallKind::TopK, [operand], [values, _]) if values.rank() > 0 => {
            sort::top_k(operand, values.dims[values.rank() - 1], true)?
        }
        (CustomCallKind::ApproxTopK { dim }, _, [first, ..]) if operands.len() == 2 * results.len() => {
            let inputs = &operands[..results.len()];
            let mut dims = inputs[0].shape().dims.clone();
            if dim >= dims.len().min(first.rank()) || inputs.iter().any(|input| input.shape().dims != dims) {
                return Err(unsuitable());
            }
            let &[comparator] = &spec.callees[..] else { bail!("`{target}` takes one comparator") };
            let (callee, scalar) = (&machine.module[comparator], |ty| Shape::from(ArrayShape::scalar(ty)));
            let pairs = inputs.iter().flat_map(|input| [input.shape().ty; 2]).map(scalar);
            ensure!(
                callee.parameter_shapes().cloned().eq(pairs) && *callee.result_shape() == scalar(ElementType::Pred),
                "the comparator of `{target}` should take two scalars of each array and give a pred"
            );
            dims[dim] = dims[dim].min(first.dims[dim]);
            sort::sort(machine, comparator, dim, inputs)?.iter().map(|sorted| resize(sorted, &dims)).collect()
        }
        (CustomCallKind::Uninitialized, [], [result]) => {
            vec![Array::zeroed(ArrayShape::new(result.ty, &result.dims[..]))]
        }
        (CustomCallKind::Lgamma, [x], _) if x.shape().ty.is_float() => {
            vec![elementwise::on_arrays(&Op::Lgamma, &operands, x.shape().ty)?]
        }
        (CustomCallKind::Digamma, [x], _) if x.shape().ty.is_float() => {
            vec![elementwise::on_arrays(&Op::Digamma, &operands, x.shape().ty)?]
        }
        (CustomCallKind::SparseProduct, [values, starts, columns, dense], &[result]) => {
            check(CustomCallKind::SparseProduct, result.clone().into())?;
            vec![sparse_product([values, starts, columns], dense, result)]
        }
        (CustomCallKind::PadToStatic, [x], [padded, ..]) if x.shape().rank() == padded.rank() => {
            let sizes = (0..padded.rank()).map(|dim| dynamic::size(x, dim));
            [resize(x, &padded.dims)].into_iter().chain(sizes).collect()
        }
        (CustomCallKind::SliceToDynamic, [x, sizes @ ..], [result])
            if [x.shape().rank(), sizes.len()] == [result.rank(); 2] && sizes.iter().all(is_size) =>
        {
            vec![resize(x, &dynamic::read_sizes(sizes, result))]
        }
        (CustomCallKind::Seed, [], _) => {
            vec![Array::scalar(ElementType::U64, Scalar::Int(machine.host()?.seed.into()))]
        }
        (CustomCallKind::Linalg(call), ..) => {
            check(CustomCallKind::Linalg(call), Shape::Tuple(results.iter().map(|&it| it.clone().into()).collect()))?;
            linalg::call(call.routine, &operands.iter().collect::<Vec<_>>(), results)
        }
        (
            CustomCallKind::TopK
            | CustomCallKind::ApproxTopK { .. }
            | CustomCallKind::Uninitialized
            | CustomCallKind::Lgamma
            | CustomCallKind::Digamma
            | CustomCallKind::SparseProduct
            | CustomCallKind::PadToStatic
            | CustomCallKind::SliceToDynamic
            | CustomCallKind::Seed,
            ..,
        ) => return Err(unsuitable()),
        (CustomCallKind::PythonCallback, ..) => {
            bail!("`{target}` calls back into Python, which it cannot do here")
        }
        (CustomCallKind::UnknownLibrary, ..) => bail!("`{target}` is a library kernel that is not supported"),
        (CustomCallKind::User, ..) => bail!("`{target}` is a function of your own, which only compiled CPU code calls"),
    };
    let suits = |(array, result): (&Array, &&ArrayShape)| result.admits(array.shape());
    if arrays.len() == results.len() && arrays.iter().zip(results).all(suits) { Ok(arrays) } else { Err(unsuitable()) }
}

/// Starts and columns that are out of range are clamped.
fn sparse_product([values, starts, columns]: [&Array; 3], dense: &Array, result: &ArrayShape) -> Array {
    if dense.element_count() == 0 {
        return Array::zeroed(result.clone());
    }
    let index =
        |array: &Array, at: usize, most: usize| array.get(at).as_int().unwrap_or(0).clamp(0, most as i128) as usize;
    let (depth, count) = (dense.shape().dims[0] as usize, values.element_count());
    let width = dense.element_count() / depth;
    let apply = |op, x, y| elementwise::unrounded_binary(op, x, y, result.ty).expect("arithmetic on numbers");
    let element = |position: usize| {
        let (row, column) = (position / width, position % width);
        let term =
            |at| apply(BinaryOp::Multiply, values.get(at), dense.get(index(columns, at, depth - 1) * width + column));
        let terms = (index(starts, row, count)..index(starts, row + 1, count)).map(term);
        terms.fold(Scalar::from_bits(result.ty, 0), |sum, term| apply(BinaryOp::Add, sum, term))
    };
    Array::from_values(result.clone(), (0..result.element_count() as usize).map(element))
}

/// Has the host serve a Python callback.
pub fn call_back(
    machine: &mut Machine,
    spec: &CustomCallSpec,
    inst: &Inst,
    operands: Vec<RuntimeValue>,
    declared: &[&Shape],
) -> Result<RuntimeValue> {
    Interface::of(spec, declared, &inst.shape).map_err(Error::msg)?;
    let mut operands = RuntimeValue::flatten(operands);
    let mut sizes = operands.split_off(operands.len() - spec.shape_operands).into_iter();
    let actual = |bound: &ArrayShape| {
        let mut dims = bound.dims.clone();
        if !bound.dynamic_dims.is_empty() {
            let sizes = sizes.next().expect("sizes for each dynamic result");
            for &dim in &bound.dynamic_dims {
                dims[dim] = Element::at(&sizes, dim).int().clamp(0, dims[dim].into()) as i64;
            }
        }
        ArrayShape::new(bound.ty, dims)
    };
    let results: Vec<ArrayShape> = inst.shape.arrays().into_iter().map(actual).collect();
    // The failure is the model's, and reads as it does in compiled code.
    let given = (machine.host()?.call_back(&spec.callback(&inst.origin), operands, &results))
        .map_err(|error| Diagnostics::from(Diagnostic::new(None, format!("{error:#}"))))?;
    RuntimeValue::assemble(&inst.shape, &mut given.into_iter())
}

/// The others are given operands padded to their bounds.
pub fn takes_actual_sizes(spec: &CustomCallSpec) -> bool {
    !matches!(classify(spec), Ok(CustomCallKind::Linalg(_)))
}
