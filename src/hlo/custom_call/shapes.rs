//! The operands and results that each known custom call must have, which HLO itself leaves open.

use super::{CustomCallKind, Interface};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::{CustomCallSpec, Module};

impl CustomCallKind {
    /// Whether a dimension is dynamic is not looked at.
    pub fn check(
        &self,
        module: &Module,
        spec: &CustomCallSpec,
        operands: &[&Shape],
        result: &Shape,
    ) -> Result<(), String> {
        let given: Vec<Shape> = operands.iter().map(|operand| operand.at_bounds()).collect();
        let arrays: Vec<&ArrayShape> = given.iter().map(Shape::as_array).collect::<Option<_>>().unwrap_or_default();
        let declared = result.at_bounds();
        let size = || Shape::from(ArrayShape::scalar(ElementType::S32));
        // The start of `array` along `dim`, as long as the first result is.
        let shortened = |array: &ArrayShape, dim: usize| {
            let (mut dims, length) = (array.dims.clone(), *declared.arrays().first()?.dims.get(dim)?);
            *dims.get_mut(dim).filter(|whole| length <= **whole)? = length;
            Some(ArrayShape::new(array.ty, dims))
        };

        let suits = match (self, &arrays[..]) {
            (Self::Linalg(call), _) => return call.check(operands, result),
            (Self::Annotation | Self::ManualSharding, _) => {
                given == [declared.clone()]
                    || [&given[..], &[]].iter().any(|all| declared == Shape::Tuple(all.to_vec()))
            }
            (Self::TopK, [operand]) if operand.rank() > 0 && !operand.ty.is_complex() => {
                shortened(operand, operand.rank() - 1).is_some_and(|values| {
                    declared == Shape::Tuple(vec![values.clone().into(), values.with_type(ElementType::S32).into()])
                })
            }
            (Self::ApproxTopK { dim }, [first, _, ..]) if arrays.len().is_multiple_of(2) => {
                let inputs = &arrays[..arrays.len() / 2];
                let pairs = inputs.iter().flat_map(|input| [input.ty; 2]).map(|ty| Shape::from(ArrayShape::scalar(ty)));
                let compares = matches!(spec.callees[..], [callee] if module[callee].parameter_shapes().cloned().eq(pairs)
                    && *module[callee].result_shape() == ArrayShape::scalar(ElementType::Pred).into());
                let kept: Option<Vec<Shape>> =
                    inputs.iter().map(|input| Some(shortened(input, *dim)?.into())).collect();
                compares
                    && inputs.iter().all(|input| input.dims == first.dims)
                    && kept.is_some_and(|kept| kept == [declared.clone()] || declared == Shape::Tuple(kept))
            }
            (Self::Lgamma | Self::Digamma, [operand]) => operand.ty.is_float() && declared == given[0],
            (Self::SparseProduct, [values, starts, columns, dense]) => {
                let (&[_], &[ends @ 1..=i64::MAX], [_, widths @ ..]) =
                    (&values.dims[..], &starts.dims[..], &dense.dims[..])
                else {
                    return Err(format!("`{}` cannot take {}", spec.target, Shape::Tuple(given)));
                };
                matches!(starts.ty, ElementType::S32 | ElementType::S64)
                    && (starts.ty, &values.dims, values.ty) == (columns.ty, &columns.dims, dense.ty)
                    && values.ty != ElementType::Pred
                    && declared == ArrayShape::new(values.ty, [&[ends - 1], widths].concat()).into()
            }
            (Self::PadToStatic, [operand]) => {
                declared == Shape::Tuple([given.clone(), vec![size(); operand.rank()]].concat())
            }
            (Self::SliceToDynamic, [operand, ..]) => declared == given[0] && given[1..] == vec![size(); operand.rank()],
            (Self::Uninitialized, _) => given.is_empty() && declared.as_array().is_some(),
            (Self::Seed, _) => given.is_empty() && declared == ArrayShape::scalar(ElementType::U64).into(),
            (Self::TopK | Self::ApproxTopK { .. } | Self::Lgamma | Self::Digamma, _) => false,
            (Self::PadToStatic | Self::SliceToDynamic | Self::SparseProduct, _) => false,
            // It was checked before passes changed its arrays.
            _ if spec.interface.is_some() => true,
            (Self::PythonCallback, _) => return Interface::of(spec, operands, result).map(drop),
            (Self::User, _) if spec.shape_operands > 0 && !spec.is_handler() => {
                return Err("only a callback or a handler of XLA's FFI can have shape_operands".into());
            }
            (Self::UnknownLibrary | Self::User, _) => true,
        };
        if suits { Ok(()) } else { Err(format!("`{}` cannot make {result} of {}", spec.target, Shape::Tuple(given))) }
    }
}
