//! Callbacks and handlers of XLA's FFI, which take and give dense arrays, and are told their sizes.

use super::reshape::rearrange;
use super::value::{Padded, SIZE, SizedValue, bounded};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::{BinaryOp, Builder, CustomCallSpec, InstId, Op};

/// For a call with a dynamic operand or result.
pub fn call(b: &mut Builder, spec: &CustomCallSpec, operands: &[&SizedValue], result: &Shape) -> SizedValue {
    let (passed, result_sizes) = operands.split_at(operands.len() - spec.shape_operands);
    let (mut arguments, mut sizes) = (Vec::new(), Vec::new());
    for operand in passed {
        for leaf in leaves(b, operand) {
            arguments.push(match leaf {
                SizedValue::Array(array) => {
                    sizes.extend(array.all_sizes(b));
                    to_dense(b, &array)
                }
                SizedValue::Whole(token) => token,
                SizedValue::Tuple(_) => unreachable!("a leaf"),
            });
        }
    }

    let mut lists = result_sizes.iter().map(|list| list.as_array().expect("a checked shape operand").data);
    let mut results = Vec::new();
    for shape in result.arrays() {
        let mut own = vec![None; shape.rank()];
        if !shape.dynamic_dims.is_empty() {
            let list = lists.next().expect("sizes for each dynamic result");
            for &dim in &shape.dynamic_dims {
                let size = b.pick(list, 0, dim as i64);
                own[dim] = Some(bounded(b, size, shape.dims[dim]));
            }
        }
        sizes.extend(own.iter().zip(&shape.dims).map(|(size, &bound)| size.unwrap_or_else(|| b.int(SIZE, bound))));
        results.push(own);
    }
    let sizes = b.stack(&sizes);
    arguments.push(b.convert(sizes, ElementType::S64));

    // The interface has the aliases, by the numbers of the leaves.
    let spec = CustomCallSpec { shape_operands: 1, aliases: Vec::new(), ..spec.clone() };
    let dense = b.push(Op::CustomCall(Box::new(spec)), &arguments, result.at_bounds());
    from_dense(b, dense, &mut results.into_iter())
}

fn leaves(b: &mut Builder, value: &SizedValue) -> Vec<SizedValue> {
    match value {
        SizedValue::Array(_) => vec![value.clone()],
        SizedValue::Tuple(elements) => elements.iter().flat_map(|element| leaves(b, element)).collect(),
        SizedValue::Whole(id) => b.leaves(*id).into_iter().map(|leaf| SizedValue::fixed(b, leaf)).collect(),
    }
}

/// Whether padding lies between the elements, and not only after them.
fn has_gaps(array: &Padded) -> bool {
    array.sizes.iter().skip(1).any(Option::is_some)
}

fn element_count(b: &mut Builder, array: &Padded) -> InstId {
    let sizes = array.all_sizes(b).into_iter();
    sizes.reduce(|count, size| b.binary(BinaryOp::Multiply, count, size)).expect("a dynamic dimension")
}

fn to_dense(b: &mut Builder, array: &Padded) -> InstId {
    if !has_gaps(array) {
        return array.data;
    }
    let (bound, count) = (b.array(array.data).element_count(), element_count(b, array));
    rearrange(b, array, &[bound], vec![Some(count)]).data
}

/// `sizes` has those of each array, depth first.
fn from_dense(b: &mut Builder, value: InstId, sizes: &mut impl Iterator<Item = Vec<Option<InstId>>>) -> SizedValue {
    match b[value].shape.clone() {
        Shape::Token => SizedValue::Whole(value),
        Shape::Tuple(_) => {
            SizedValue::Tuple(b.elements(value).into_iter().map(|element| from_dense(b, element, sizes)).collect())
        }
        Shape::Array(ArrayShape { dims, .. }) => {
            let array = Padded { data: value, sizes: sizes.next().expect("sizes for each array") };
            if !has_gaps(&array) {
                return SizedValue::Array(array);
            }
            let (data, count) = (b.reshape(value, &[dims.iter().product()]), element_count(b, &array));
            SizedValue::Array(rearrange(b, &Padded { data, sizes: vec![Some(count)] }, &dims, array.sizes))
        }
    }
}
