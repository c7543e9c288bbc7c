//! Decoded attributes and types, and MLIR's text for numbers and dense constants.

use super::Decoded;
use super::entries::joined;
use crate::import::raw::DEPTH_LIMIT;
use crate::import::syntax::quote;
use std::rc::Rc;

/// MLIR prints a constant with more elements than this in hexadecimal.
const LISTED_LIMIT: u64 = 100;

/// An attribute. Only those that the reader looks into are more than text.
pub enum Value<'t> {
    Text(String),
    String(&'t [u8]),
    Integer(i128, Rc<Type<'t>>),
    /// The positions of other attributes.
    Array(Vec<u64>),
    Dictionary(Vec<(u64, u64)>),
    Dense(Dense<'t>),
}

impl Value<'_> {
    /// Roughly, in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::String(bytes) => bytes.len(),
            Self::Integer(..) => 1,
            Self::Array(items) => items.len(),
            Self::Dictionary(pairs) => pairs.len(),
            Self::Dense(dense) => dense.bytes.map_or(0, <[u8]>::len),
        }
    }
}

pub struct Type<'t> {
    pub text: &'t str,
    /// For an integer or a float.
    pub element: Option<Element>,
    pub tensor: Option<Tensor>,
}

pub struct Tensor {
    pub dims: Vec<i64>,
    pub element: Option<Element>,
}

impl<'t> Type<'t> {
    /// A type without parameters, such as `ui8` or `f8E5M2`.
    pub fn named(text: &'t str) -> Self {
        let (prefix, rest) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let width = rest.split('E').next().and_then(|digits| digits.parse().ok()).filter(|&bits| bits > 0);
        let (class, bits) = match prefix {
            "index" => (Class::Signed, Some(64)),
            "i" | "si" => (Class::Signed, width),
            "ui" => (Class::Unsigned, width),
            "f" | "bf" | "tf" => (Class::Float, width),
            _ => (Class::Signed, None),
        };
        // `tf32` has 19 bits, and is not printed as `f32` is.
        let bits = if prefix == "tf" { Some(19) } else { bits };
        Self { text, element: bits.map(|bits| Element { class, bits }), tensor: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Element {
    class: Class,
    pub bits: u32,
}

impl Element {
    pub const F64: Self = Self { class: Class::Float, bits: 64 };

    fn masked(self, bits: u64) -> u64 {
        bits & u64::MAX >> (64 - self.bits)
    }

    /// `None` for a float.
    pub fn integer(self, bits: u64) -> Option<i128> {
        let unused = 64 - self.bits;
        match self.class {
            Class::Float => None,
            Class::Signed if self.bits > 1 => Some(((bits << unused) as i64 >> unused).into()),
            _ => Some(self.masked(bits).into()),
        }
    }

    /// The text of the element that has these bits. A narrow float, an infinity or a NaN is given by its bits.
    pub fn text(self, bits: u64) -> String {
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
        match (self.integer(bits), self.bits) {
            (Some(number), 1) => (number != 0).to_string(),
            (Some(number), _) => number.to_string(),
            (None, 32) if single.is_finite() => scientific(format!("{single:e}")),
            (None, 64) if double.is_finite() => scientific(format!("{double:e}")),
            (None, _) => format!("0x{:X}", self.masked(bits)),
        }
    }

    /// The bits of each element in `bytes`, unless they are too wide or not a whole number of elements.
    pub fn split(self, bytes: &[u8]) -> Option<impl ExactSizeIterator<Item = u64>> {
        let size = self.bits.div_ceil(8) as usize;
        let little_endian = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
        (size <= 8 && bytes.len().is_multiple_of(size)).then(|| bytes.chunks(size).map(little_endian))
    }
}

/// Pads Rust's `1.5e0` to MLIR's `1.500000e+00`. Without a point, MLIR would not take it for a float.
fn scientific(shortest: String) -> String {
    let (digits, exponent) = shortest.split_once('e').expect("an exponent");
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    format!("{whole}.{fraction:0<6}e{:+03}", exponent.parse::<i32>().expect("a number"))
}

pub struct Dense<'t> {
    pub ty: Rc<Type<'t>>,
    /// Every element, or one that stands for all. `None` for a resource that the file leaves out.
    pub bytes: Option<&'t [u8]>,
}

impl Dense<'_> {
    /// The bits of each element, if they are integers or floats, and few enough to list.
    fn elements(&self) -> Option<(Element, Vec<u64>)> {
        let (Tensor { dims, element }, bytes) = (self.ty.tensor.as_ref()?, self.bytes?);
        let count = dims.iter().try_fold(1u64, |count, &size| count.checked_mul(size.try_into().ok()?));
        let (count, element) = (count.filter(|&count| count <= LISTED_LIMIT)? as usize, (*element)?);
        let given = element.split(bytes)?;
        let bits = match given.len() {
            length if element.bits == 1 && length == count.div_ceil(8) => {
                (0..count).map(|position| u64::from(bytes[position / 8] >> (position % 8))).collect()
            }
            length if length == count => given.collect(),
            1 => given.collect::<Vec<_>>().repeat(count),
            _ => return None,
        };
        Some((element, bits))
    }

    /// The elements of a short vector of integers, without brackets.
    pub fn listed(&self) -> Option<String> {
        let (element, bits) = self.elements().filter(|(element, _)| element.class != Class::Float)?;
        (self.ty.tensor.as_ref()?.dims.len() == 1).then(|| joined(bits.into_iter().map(|bits| element.text(bits))))
    }

    pub fn text(&self) -> Decoded<String> {
        let Some((tensor, bytes)) = self.ty.tensor.as_ref().zip(self.bytes) else {
            return Err(format!("a constant of the type {} has no elements", quote(self.ty.text)));
        };
        let elements = match self.elements() {
            Some((_, bits)) if bits.is_empty() => String::new(),
            Some((element, bits)) if bits.iter().all(|&other| other == bits[0]) => element.text(bits[0]),
            Some((element, bits)) => {
                let rows = |items: Vec<String>, &size: &i64| {
                    items.chunks(size as usize).map(|row| format!("[{}]", row.join(", "))).collect()
                };
                let items = bits.into_iter().map(|bits| element.text(bits)).collect();
                match tensor.dims.len() {
                    ..=DEPTH_LIMIT => tensor.dims.iter().rfold(items, rows).concat(),
                    _ => hexadecimal(bytes),
                }
            }
            None => hexadecimal(bytes),
        };
        Ok(format!("dense<{elements}> : {}", self.ty.text))
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789ABCDEF"[digit as usize]);
    format!("\"0x{}\"", digits.map(char::from).collect::<String>())
}
