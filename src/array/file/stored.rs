//! An array as a file gives it, which may leave its element type open.

use crate::array::{Array, ArrayShape, ElementType, TypeClass};
use npyz::TypeChar;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum StoredArray {
    Typed(Array),
    /// NumPy's `V1` or `V2`, held as `u8` or `u16`: the bits of a type that NumPy lacks.
    Raw(Array),
}

/// The kind that NumPy stores `ty` under.
pub fn numpy_kind(ty: ElementType) -> TypeChar {
    match ty.class() {
        TypeClass::Pred => TypeChar::Bool,
        TypeClass::Signed if ty.bits() >= 8 => TypeChar::Int,
        TypeClass::Unsigned if ty.bits() >= 8 => TypeChar::Uint,
        TypeClass::Float if ty.bits() >= 16 && ty != ElementType::Bf16 => TypeChar::Float,
        TypeClass::Complex => TypeChar::Complex,
        TypeClass::Signed | TypeClass::Unsigned | TypeClass::Float => TypeChar::RawData,
    }
}

/// Whether NumPy lacks `ty`, and stores only its bits.
pub fn is_raw(ty: ElementType) -> bool {
    numpy_kind(ty) == TypeChar::RawData
}

impl StoredArray {
    /// Its `count` rows, if the first dimension has that size.
    pub fn rows(&self, count: usize) -> Option<Vec<Self>> {
        let (array, kind): (_, fn(Array) -> Self) = match self {
            Self::Typed(array) => (array, Self::Typed),
            Self::Raw(bits) => (bits, Self::Raw),
        };
        (array.shape().dims.first() == Some(&(count as i64)))
            .then(|| (0..count).map(|row| kind(array.row(row))).collect())
    }

    /// The array as a value of `shape`, if it is one.
    pub fn value_of(&self, shape: &ArrayShape) -> Option<Array> {
        let array = match self {
            Self::Typed(array) => array.clone(),
            Self::Raw(bits) if is_raw(shape.ty) && bits.shape().ty.bytes() == shape.ty.bytes() => {
                bits.viewed_as(bits.shape().with_type(shape.ty))
            }
            Self::Raw(_) => return None,
        };
        // Compiled code counts on the spare bits of a byte being clear; files promise no such thing.
        let has_spare_bits = shape.ty == ElementType::Pred || shape.ty.bits() < 8;
        shape.admits(array.shape()).then(|| if has_spare_bits { array.converted(shape.ty, clean) } else { array })
    }

    /// As [`Self::value_of`], except that bf16 and f16 serve for f32, as they do in checkpoints. They are left narrow.
    pub fn argument_for(&self, shape: &ArrayShape) -> Option<Array> {
        let narrower: &[ElementType] =
            if shape.ty == ElementType::F32 { &[ElementType::Bf16, ElementType::F16] } else { &[] };
        self.value_of(shape).or_else(|| narrower.iter().find_map(|&ty| self.value_of(&shape.with_type(ty))))
    }

    /// If it fails to be a value of `shape` only by having NumPy's default of 64 bits, the Python that narrows it.
    pub fn narrowing_for(&self, shape: &ArrayShape) -> Option<String> {
        let (wide, dtype) = match shape.ty {
            ElementType::F32 => (&[ElementType::F64][..], "float32"),
            ElementType::S32 => (&[ElementType::S64][..], "int32"),
            ElementType::U32 => (&[ElementType::S64, ElementType::U64][..], "uint32"),
            ElementType::C64 => (&[ElementType::C128][..], "complex64"),
            _ => return None,
        };
        let is_wide = wide.iter().any(|&ty| self.value_of(&shape.with_type(ty)).is_some());
        is_wide.then(|| format!("array = array.astype(np.{dtype})"))
    }
}

/// Copies the array only if a byte changes, so that all the programs of an artifact share a clean one.
fn clean(array: &Array) -> Array {
    let (ty, mut array) = (array.shape().ty, array.clone());
    let cleaned = |byte: u8| if ty == ElementType::Pred { u8::from(byte != 0) } else { byte & ((1 << ty.bits()) - 1) };
    if array.bytes().iter().any(|&byte| cleaned(byte) != byte) {
        array.bytes_mut().iter_mut().for_each(|byte| *byte = cleaned(*byte));
    }
    array
}

impl From<Array> for StoredArray {
    fn from(array: Array) -> Self {
        Self::Typed(array)
    }
}

/// Shows the shape.
impl fmt::Display for StoredArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(array) => array.shape().fmt(f),
            Self::Raw(bits) => {
                let dims: Vec<String> = bits.shape().dims.iter().map(i64::to_string).collect();
                write!(f, "V{}[{}]", bits.shape().ty.bytes(), dims.join(","))
            }
        }
    }
}
