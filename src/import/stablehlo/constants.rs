//! Dense constants: listed, in hexadecimal, as one repeated value, or in the file's resources.

use super::Read;
use super::syntax::inside;
use super::tree::{File, Resource};
use crate::array::{Array, ArrayShape, ElementType};
use crate::import::literal::read_dense;
use crate::import::syntax::quote;

/// The most integers that one repeated value may stand for in an attribute.
pub const REPEAT_LIMIT: usize = 1 << 23;

#[derive(Clone)]
pub struct Constant {
    pub shape: ArrayShape,
    /// Of that shape, or a scalar that fills it.
    pub elements: Array,
}

impl Constant {
    pub fn integers(&self) -> Result<Vec<i64>, String> {
        let read = self.elements.values().map(|value| i64::try_from(value.as_int()?).ok());
        let values: Vec<i64> =
            read.collect::<Option<_>>().ok_or_else(|| format!("expected integers, but found {}", self.shape))?;
        match self.shape.element_count() as usize {
            count if count == values.len() => Ok(values),
            count @ ..REPEAT_LIMIT => Ok(values.repeat(count)),
            _ => Err(format!("{} is too long a list", self.shape)),
        }
    }
}

/// Splits `dense<...> : type`, whose type a pretty form leaves to the operation.
pub fn split_type(text: &str) -> (&str, Option<&str>) {
    let (value, rest) = text.split_at(text.find('>').map_or(text.len(), |close| close + 1));
    (value, rest.split_once(':').map(|(_, ty)| ty.trim()))
}

impl<'t> File<'t> {
    /// `None` if the file leaves the elements out.
    pub fn read_constant(&self, text: &'t str, shape: &ArrayShape) -> Read<Option<Constant>> {
        let written = inside(text);
        let elements = match text.split('<').next() {
            Some("dense_resource") => match self.resources.get(written.trim_matches('"')) {
                None => return Ok(None),
                Some(Resource::Bytes(bytes)) => from_memory(bytes.to_vec(), shape)?,
                Some(Resource::Hexadecimal(blob)) => {
                    from_memory(hexadecimal(blob)?.get(size_of::<u32>()..).unwrap_or_default().to_vec(), shape)?
                }
            },
            Some("dense") if written.starts_with('"') => from_memory(hexadecimal(written)?, shape)?,
            Some("dense") if written.is_empty() && shape.element_count() == 0 => Array::zeroed(shape.clone()),
            Some("dense") => {
                let scalar = ArrayShape::scalar(shape.ty);
                let offset = self.span(written).map_or(0, |span| span.start);
                read_dense(written, offset, if written.starts_with('[') { shape } else { &scalar })?
            }
            _ => return Err(format!("expected `dense<...>`, but found {}", quote(text)).into()),
        };
        Ok(Some(Constant { shape: shape.clone(), elements }))
    }

    /// A constant that stands with its type.
    pub fn typed_constant(&self, text: &'t str) -> Read<Constant> {
        let (value, ty) = split_type(text);
        let ty = self.read_type(ty.ok_or_else(|| format!("{} has no type", quote(text)))?)?;
        let shape = ty.shape.as_array().ok_or("a constant must be an array")?;
        Ok(self.read_constant(value, shape)?.ok_or("the file leaves out the elements")?)
    }
}

fn hexadecimal(quoted: &str) -> Result<Vec<u8>, String> {
    let digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let pairs = quoted.trim_matches('"').strip_prefix("0x").map(|digits| digits.as_bytes().as_chunks());
    let pairs = pairs.filter(|(_, odd)| odd.is_empty());
    let bytes =
        pairs.and_then(|(pairs, _)| pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect());
    bytes.ok_or_else(|| format!("{} is not a string of hexadecimal bytes", quote(quoted)))
}

/// The elements as MLIR keeps them: little-endian, a byte or more each, except that booleans may take a bit.
fn from_memory(mut bytes: Vec<u8>, shape: &ArrayShape) -> Result<Array, String> {
    let (ty, count) = (shape.ty, shape.element_count() as usize);
    let is_repeated = matches!(bytes[..], [0 | u8::MAX]);
    if ty == ElementType::Pred && !is_repeated && bytes.len() == count.div_ceil(8) {
        bytes = (0..count).map(|position| bytes[position / 8] >> (position % 8)).collect();
    }
    if ty.bits() < 8 {
        bytes.iter_mut().for_each(|byte| *byte &= (1 << ty.bits()) - 1);
    }
    match bytes.len() {
        length if length == ty.bytes() => Ok(Array::from_bytes(ArrayShape::scalar(ty), bytes)),
        length if length == shape.byte_size() => Ok(Array::from_bytes(shape.clone(), bytes)),
        length => Err(format!("{shape} takes {} bytes, but {length} are given", shape.byte_size())),
    }
}
