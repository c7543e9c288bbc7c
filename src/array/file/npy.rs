//! NumPy's `.npy` format.

use super::stored::{StoredArray, is_raw, numpy_kind};
use crate::array::bytes::Bytes;
use crate::array::{Array, ArrayShape, ElementType};
use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use std::io::{self, Chain, Read, Write};

/// `ml_dtypes` calls `float8_e5m2`, alone of its types, a float of one byte, and npyz refuses that as NumPy does.
/// This makes it raw data at the start of a file, where NumPy writes the dtype, and says whether it was so.
fn respell_e5m2(start: &mut [u8]) -> bool {
    let is_e5m2 = |text: &[u8]| matches!(text, [b'\'', b'<' | b'>' | b'|', b'f', b'1', b'\'']);
    start.windows(5).position(is_e5m2).map(|quote| start[quote + 2] = b'V').is_some()
}

pub fn read(reader: impl Read) -> Result<StoredArray> {
    parse(reader, |mut data| {
        // The header is not trusted with the size of an allocation.
        let mut bytes = Vec::new();
        data.read_to_end(&mut bytes).map(|_| Bytes::Owned(bytes))
    })
}

/// The array shares the bytes of a mapped file, unless they must be reordered.
pub fn view(file: &Bytes) -> Result<StoredArray> {
    parse(&file[..], |data| {
        let (start, rest) = data.into_inner();
        Ok(file.slice(file.len() - start.len() - rest.len()..file.len()))
    })
}

/// `take_data` is given what follows the header.
fn parse<R: Read>(mut reader: R, take_data: impl FnOnce(Chain<&[u8], R>) -> io::Result<Bytes>) -> Result<StoredArray> {
    // The magic string, the version, the header's length and `{'descr': '<f1'`.
    let mut start = Vec::new();
    reader.by_ref().take(32).read_to_end(&mut start).context("it is damaged")?;
    let is_e5m2 = respell_e5m2(&mut start);
    let mut reader = start.as_slice().chain(reader);
    let header = NpyHeader::from_reader(&mut reader).context("it is damaged, or is not in NumPy's format")?;
    let DType::Plain(dtype) = header.dtype() else {
        bail!("it holds records, {}, and HLO has no such type", header.dtype().descr());
    };
    let raw = dtype.type_char() == TypeChar::RawData && !is_e5m2;
    let ty = match (raw, dtype.num_bytes()) {
        _ if is_e5m2 => ElementType::F8E5M2,
        (true, Some(1)) => ElementType::U8,
        (true, Some(2)) => ElementType::U16,
        (_, width) => (ElementType::ALL.iter().copied())
            .find(|&ty| numpy_kind(ty) == dtype.type_char() && Some(ty.bytes()) == width)
            .with_context(|| format!("its dtype is '{dtype}', and HLO has no such type"))?,
    };
    let shape =
        ArrayShape::checked(ty, header.shape().iter().copied()).context("it is damaged: its shape is too large")?;

    let mut bytes = take_data(reader).context("it is damaged")?;
    ensure!(
        bytes.len() == shape.byte_size(),
        "it is damaged: its header promises {} bytes of data, but {} follow",
        shape.byte_size(),
        bytes.len()
    );
    if dtype.endianness() == Endianness::Big {
        bytes.make_owned().chunks_exact_mut(ty.part().bytes()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = Bytes::Owned(to_row_major(&bytes, &shape, header.strides()));
    }
    let array = Array::new(shape, bytes);
    Ok(if raw { StoredArray::Raw(array) } else { StoredArray::Typed(array) })
}

fn to_row_major(bytes: &[u8], shape: &ArrayShape, strides: &[u64]) -> Vec<u8> {
    let width = shape.ty.bytes();
    let mut ordered = Vec::with_capacity(bytes.len());
    for mut position in 0..shape.element_count() {
        let mut source = 0;
        for (&size, &stride) in shape.dims.iter().zip(strides).rev() {
            source += (position % size) as usize * stride as usize;
            position /= size;
        }
        ordered.extend_from_slice(&bytes[source * width..][..width]);
    }
    ordered
}

/// NumPy's name for the type that holds `ty`, such as `<f4`.
pub fn numpy_dtype(ty: ElementType) -> String {
    let order = if ty.bytes() == 1 || is_raw(ty) { '|' } else { '<' };
    format!("{order}{}{}", numpy_kind(ty).to_str(), ty.bytes())
}

pub fn write(mut out: impl Write, array: &Array) -> io::Result<()> {
    let ArrayShape { ty, dims, .. } = array.shape();
    let dtype = numpy_dtype(*ty).parse().expect("a NumPy type string");
    let dims: Vec<u64> = dims.iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only().dtype(DType::Plain(dtype)).shape(&dims).writer(&mut out).write_header_only()?;
    out.write_all(array.bytes())
}
