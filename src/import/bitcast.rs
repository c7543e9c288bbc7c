//! Resolves the instructions that see memory, and so depend on layouts, into operations that do not.

use super::raw::{Declared, Layout};
use crate::array::{ArrayShape, ElementType, Shape, TypeClass};
use crate::hlo::linalg::LinalgCall;
use crate::hlo::{BinaryOp, Builder, InstId, Op, UnaryOp};

pub fn bitcast(
    b: &mut Builder,
    operand: InstId,
    from: &Layout,
    result: &ArrayShape,
    to: &Layout,
) -> Result<InstId, String> {
    let source = b.array(operand).clone();
    let (from_bits, to_bits) = (stored_bits(source.ty, from)?, stored_bits(result.ty, to)?);
    let total_bits = |array: &ArrayShape, bits: u32| i128::from(array.element_count()) * i128::from(bits);
    if total_bits(&source, from_bits) != total_bits(result, to_bits) {
        return Err(format!("{source} and {result} take different amounts of memory"));
    }
    if from.is_tiled || to.is_tiled {
        return Err("a bitcast of a tiled layout is not supported; use the module from before optimisation".into());
    }

    let mut value = transposed(b, operand, &from.major_to_minor(source.rank()));
    if (source.ty, from_bits) != (result.ty, to_bits) {
        value = to_words(b, value, from_bits);
        value = from_words(b, value, result.ty, to_bits);
    }
    value = b.reshape(value, &in_memory_order(result, to).dims);
    Ok(from_memory_order(b, value, to))
}

/// A custom call on row-major arrays whose memory is what its function expects.
pub fn laid_out_call(
    b: &mut Builder,
    op: Op,
    operands: &[InstId],
    layouts: &[Layout],
    result: &Declared,
) -> Result<InstId, String> {
    if layouts.len() != operands.len() {
        return Err("operand_layout_constraints must have an entry for each operand".into());
    }
    // Linear algebra is computed from its meaning, whatever its layouts.
    if matches!(&op, Op::CustomCall(spec) if matches!(LinalgCall::read(spec), Ok(Some(_)))) {
        return Ok(b.push(op, operands, result.shape.clone()));
    }
    // Each array keeps its dimensions, which a handler is told, while its elements move to where the layout has them.
    let mut arguments = Vec::new();
    for (&operand, layout) in operands.iter().zip(layouts) {
        arguments.push(map_arrays(b, operand, layout, |b, array, layout| {
            let dims = b.dims(array);
            let memory = transposed(b, array, &layout.major_to_minor(dims.len()));
            b.reshape(memory, &dims)
        })?);
    }
    let call = b.push(op, &arguments, result.shape.clone());
    map_arrays(b, call, &result.layout, |b, array, layout| {
        let memory = b.reshape(array, &in_memory_order(b.array(array), layout).dims);
        from_memory_order(b, memory, layout)
    })
}

/// Applies `change` to each array of a value that is not row-major.
fn map_arrays(
    b: &mut Builder,
    value: InstId,
    layout: &Layout,
    change: fn(&mut Builder, InstId, &Layout) -> InstId,
) -> Result<InstId, String> {
    match &b[value].shape {
        _ if layout.is_row_major() => Ok(value),
        Shape::Array(array) if !array.dynamic_dims.is_empty() => Err(format!(
            "{array} has a dynamic dimension, so a custom call can take or give it only in row-major order"
        )),
        Shape::Array(array) if array.rank() == layout.minor_to_major.len() => Ok(change(b, value, layout)),
        Shape::Tuple(shapes) if shapes.len() == layout.elements.len() => {
            let elements = b.elements(value).into_iter().zip(&layout.elements);
            let elements = elements
                .map(|(element, layout)| map_arrays(b, element, layout, change))
                .collect::<Result<Vec<_>, _>>()?;
            Ok(b.tuple(&elements))
        }
        shape => Err(format!("a layout in operand_layout_constraints does not suit {shape}")),
    }
}

/// The row-major array that has the same memory.
fn in_memory_order(array: &ArrayShape, layout: &Layout) -> ArrayShape {
    let dims: Vec<i64> = layout.major_to_minor(array.rank()).into_iter().map(|dim| array.dims[dim]).collect();
    ArrayShape::new(array.ty, dims)
}

fn from_memory_order(b: &mut Builder, value: InstId, layout: &Layout) -> InstId {
    let order = layout.major_to_minor(b.array(value).rank());
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    transposed(b, value, &inverse)
}

/// The bits that each element takes in memory.
fn stored_bits(ty: ElementType, layout: &Layout) -> Result<u32, String> {
    let unpacked = ty.bytes() as u32 * 8;
    match layout.element_bits {
        None => Ok(unpacked),
        Some(bits) if bits == unpacked || (bits == ty.bits() && ty != ElementType::Pred) => Ok(bits),
        Some(bits) => Err(format!("{ty} in elements of {bits} bits is not supported")),
    }
}

/// Moving dimensions of size 1 moves no element, and becomes a reshape.
fn transposed(b: &mut Builder, value: InstId, permutation: &[usize]) -> InstId {
    let dims = b.dims(value);
    if permutation.iter().filter(|&&dim| dims[dim] != 1).is_sorted() {
        return b.reshape(value, &permutation.iter().map(|&dim| dims[dim]).collect::<Vec<_>>());
    }
    b.transpose(value, permutation)
}

fn unsigned(bits: u32) -> ElementType {
    ElementType::integer(TypeClass::Unsigned, bits).expect("an unsigned type for each width of a real type")
}

/// The same memory as an array of real numbers that have no padding bits.
fn to_words(b: &mut Builder, value: InstId, stored_bits: u32) -> InstId {
    let ty = b.ty(value);
    if ty.is_complex() {
        let column = b.reshape(value, &[b.array(value).element_count(), 1]);
        let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| b.unary(part, column));
        b.apply(Op::Concatenate { dim: 1 }, &parts)
    } else if ty.bits() < stored_bits {
        let bits = if ty == ElementType::Pred { value } else { reinterpret(b, value, unsigned(ty.bits())) };
        b.convert(bits, ElementType::U8)
    } else {
        value
    }
}

/// The inverse of [`to_words`], from words of any type.
fn from_words(b: &mut Builder, words: InstId, ty: ElementType, stored_bits: u32) -> InstId {
    if ty.is_complex() {
        let parts = reinterpret(b, words, ty.part());
        let pairs = b.reshape(parts, &[b.array(parts).element_count() / 2, 2]);
        let [real, imaginary] = [0, 1].map(|part| b.slice_in_dim(pairs, 1, part, part + 1));
        b.binary(BinaryOp::Complex, real, imaginary)
    } else if ty.bits() < stored_bits {
        let bytes = reinterpret(b, words, ElementType::U8);
        let narrow = b.convert(bytes, if ty == ElementType::Pred { ty } else { unsigned(ty.bits()) });
        reinterpret(b, narrow, ty)
    } else {
        reinterpret(b, words, ty)
    }
}

/// The same bits in the same order as elements of `ty`, in an array of whatever sizes come easiest.
fn reinterpret(b: &mut Builder, mut value: InstId, ty: ElementType) -> InstId {
    let source = b.array(value).clone();
    if source.ty == ty {
        return value;
    }
    let mut dims = source.dims.clone();
    if ty.bits() > source.ty.bits() {
        let pieces = i64::from(ty.bits() / source.ty.bits());
        dims = vec![source.element_count() / pieces];
        value = b.reshape(value, &[dims[0], pieces]);
    } else if ty.bits() < source.ty.bits() {
        dims.push((source.ty.bits() / ty.bits()).into());
    }
    b.push(Op::BitcastConvert, &[value], ArrayShape::new(ty, dims))
}

/// As [`laid_out_call`], with the dimensions of each operand and of each result listed from minor to major.
pub fn call_with_layouts(
    b: &mut Builder,
    op: Op,
    operands: &[InstId],
    result: &Shape,
    operand_orders: &[Vec<usize>],
    result_orders: &[Vec<usize>],
) -> Result<InstId, String> {
    let layouts = |shapes: Vec<&Shape>, orders: &[Vec<usize>]| {
        if orders.len() != shapes.len() || shapes.iter().any(|shape| matches!(shape, Shape::Tuple(_))) {
            return Err(format!("expected a layout for each of {} arrays", shapes.len()));
        }
        let layout = |(order, shape): (&Vec<usize>, &Shape)| {
            let layout = Layout { minor_to_major: order.clone(), ..Layout::default() };
            layout.check(shape.as_array().map_or(0, ArrayShape::rank)).map(|()| layout)
        };
        orders.iter().zip(shapes).map(layout).collect::<Result<Vec<_>, _>>()
    };
    crate::hlo::infer::check_shape(result)?;
    let layout = match result {
        Shape::Tuple(elements) => {
            Layout { elements: layouts(elements.iter().collect(), result_orders)?, ..Layout::default() }
        }
        _ => layouts(vec![result], result_orders)?.remove(0),
    };
    let operand_layouts = layouts(operands.iter().map(|&operand| &b[operand].shape).collect(), operand_orders)?;
    laid_out_call(b, op, operands, &operand_layouts, &Declared { shape: result.clone(), layout })
}
