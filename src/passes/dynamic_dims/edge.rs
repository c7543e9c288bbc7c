//! Dynamic arrays in memory that is shared with the outside: the elements padded to the bounds, then every
//! dimension's size, all as one array of bytes.

use super::value::{SIZE, SizedValue, bounded};
use crate::array::{ArrayShape, ElementType, Shape, TypeClass};
use crate::hlo::{BinaryOp, Builder, InstId, Op, UnaryOp};

const BYTE: ElementType = ElementType::U8;

pub fn as_bytes(shape: &Shape) -> Shape {
    shape.map_arrays(&|array| match array.dynamic_dims.is_empty() {
        true => array.clone().into(),
        false => ArrayShape::new(BYTE, [(array.byte_size() + array.rank() * SIZE.bytes()) as i64]).into(),
    })
}

/// From the packed form of `shape` to bytes. The padding becomes zeros.
pub fn store(b: &mut Builder, packed: InstId, shape: &Shape) -> InstId {
    b.map_arrays(packed, shape, &mut |b, packed, array| match SizedValue::unpack(b, packed, &array.clone().into()) {
        SizedValue::Array(padded) if padded.is_dynamic() => {
            let sizes = padded.all_sizes(b);
            let fields = [padded.zeroed(b, 0..array.rank()), b.stack(&sizes)].map(|field| encode(b, field));
            b.concatenate(&fields, 0)
        }
        _ => packed,
    })
}

/// The inverse of `store`.
pub fn load(b: &mut Builder, bytes: InstId, shape: &Shape) -> InstId {
    b.map_arrays(bytes, shape, &mut |b, bytes, array| {
        if array.dynamic_dims.is_empty() {
            return bytes;
        }
        let (split, end) = (array.byte_size() as i64, b.dims(bytes)[0]);
        let [data, sizes] = [b.slice_in_dim(bytes, 0, 0, split), b.slice_in_dim(bytes, 0, split, end)];
        let sizes = decode(b, sizes, SIZE, &[array.rank() as i64]);
        let mut fields = vec![decode(b, data, array.ty, &array.dims)];
        for &dim in &array.dynamic_dims {
            let size = b.pick(sizes, 0, dim as i64);
            fields.push(bounded(b, size, array.dims[dim]));
        }
        b.tuple(&fields)
    })
}

/// For a type of at most a byte, the one whose value is that byte's.
fn byte_value(ty: ElementType) -> ElementType {
    ElementType::integer(TypeClass::Unsigned, ty.bits()).unwrap_or(ElementType::Pred)
}

fn encode(b: &mut Builder, array: InstId) -> InstId {
    let shape = b.array(array).clone();
    let bytes = if shape.ty.is_complex() {
        let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| b.unary(part, array));
        let pairs = b.stack(&parts);
        encode(b, pairs)
    } else if shape.ty.bytes() == 1 {
        let values = b.bitcast(array, byte_value(shape.ty));
        b.convert(values, BYTE)
    } else {
        b.push(
            Op::BitcastConvert,
            &[array],
            ArrayShape::new(BYTE, [&shape.dims[..], &[shape.ty.bytes() as i64]].concat()),
        )
    };
    b.reshape(bytes, &[shape.byte_size() as i64])
}

fn decode(b: &mut Builder, bytes: InstId, ty: ElementType, dims: &[i64]) -> InstId {
    if ty.is_complex() {
        let pairs = decode(b, bytes, ty.part(), &[dims, &[2]].concat());
        let [re, im] = [0, 1].map(|part| b.pick(pairs, dims.len(), part));
        b.binary(BinaryOp::Complex, re, im)
    } else if ty.bytes() == 1 {
        let bytes = b.reshape(bytes, dims);
        let values = b.convert(bytes, byte_value(ty));
        b.bitcast(values, ty)
    } else {
        let bytes = b.reshape(bytes, &[dims, &[ty.bytes() as i64]].concat());
        b.push(Op::BitcastConvert, &[bytes], ArrayShape::new(ty, dims))
    }
}
