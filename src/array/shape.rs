//! Shapes of arrays and of the tuples that hold them. Every array is row-major, so there are no layouts.

use super::ElementType;
use serde::{Deserialize, Serialize};
use std::fmt;

/// StableHLO's `?`. Only a module that is still being imported has it.
#[cfg(feature = "compiler")]
pub const UNKNOWN_SIZE: i64 = -1;

#[derive(Clone, Debug, Eq, Hash, Serialize, Deserialize)]
#[allow(clippy::derived_hash_with_manual_eq, reason = "the same fields are compared")]
pub struct ArrayShape {
    #[serde(rename = "type")]
    pub ty: ElementType,
    /// Sizes; for a dynamic dimension, its bound.
    pub dims: Vec<i64>,
    /// The dimensions whose size is known only at run time, ascending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dynamic_dims: Vec<usize>,
}

/// Element by element, since with AVX-512 `memcmp` is slow on the dangling pointer of an empty `Vec`.
impl PartialEq for ArrayShape {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.dims.iter().eq(&other.dims) && self.dynamic_dims.iter().eq(&other.dynamic_dims)
    }
}

impl ArrayShape {
    pub fn new(ty: ElementType, dims: impl Into<Vec<i64>>) -> Self {
        Self { ty, dims: dims.into(), dynamic_dims: Vec::new() }
    }

    /// For sizes that come from outside: `None` if they are too large to count the bytes or the strides of.
    pub fn checked(ty: ElementType, dims: impl IntoIterator<Item = u64>) -> Option<Self> {
        let dims: Vec<i64> = dims.into_iter().map(|size| size.try_into().ok()).collect::<Option<_>>()?;
        dims.iter().try_fold(ty.bytes() as i64, |bytes, &size| bytes.checked_mul(size.max(1)))?;
        Some(Self::new(ty, dims))
    }

    /// Whether a shape that was read from outside has sizes that can be counted, and only dimensions that exist.
    pub fn is_sound(&self) -> bool {
        Self::checked(self.ty, self.dims.iter().map(|&size| size as u64)).is_some()
            && self.dynamic_dims.iter().all(|&dim| dim < self.rank())
    }

    pub fn scalar(ty: ElementType) -> Self {
        Self::new(ty, [])
    }

    pub fn with_type(&self, ty: ElementType) -> Self {
        Self { ty, ..self.clone() }
    }

    /// With a new first dimension of that size.
    pub fn stacked(&self, count: usize) -> Self {
        let dynamic_dims = self.dynamic_dims.iter().map(|dim| dim + 1).collect();
        Self { ty: self.ty, dims: [&[count as i64], &self.dims[..]].concat(), dynamic_dims }
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn element_count(&self) -> i64 {
        self.dims.iter().product()
    }

    pub fn byte_size(&self) -> usize {
        self.element_count() as usize * self.ty.bytes()
    }

    /// The length of the buffer in which compiled code sees it: a dynamic array is followed by its sizes.
    pub fn buffer_size(&self) -> usize {
        self.byte_size() + if self.dynamic_dims.is_empty() { 0 } else { self.rank() * size_of::<i32>() }
    }

    /// Whether an array of shape `actual` is a value of this one: the same, or shorter along dynamic dimensions.
    pub fn admits(&self, actual: &Self) -> bool {
        let fits = |(dim, (bound, size))| size == bound || size < bound && self.dynamic_dims.contains(&dim);
        self.ty == actual.ty && self.rank() == actual.rank() && self.dims.iter().zip(&actual.dims).enumerate().all(fits)
    }
}

/// How many elements apart the neighbours along each dimension lie.
pub fn row_major_strides(dims: &[i64]) -> Vec<i64> {
    let mut strides = vec![1; dims.len()];
    for dim in (1..dims.len()).rev() {
        strides[dim - 1] = strides[dim] * dims[dim];
    }
    strides
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Array(ArrayShape),
    Tuple(Vec<Shape>),
    Token,
}

impl Shape {
    pub fn as_array(&self) -> Option<&ArrayShape> {
        match self {
            Self::Array(array) => Some(array),
            Self::Tuple(_) | Self::Token => None,
        }
    }

    /// For code that runs on verified modules, where the kind of shape is known.
    #[track_caller]
    pub fn array(&self) -> &ArrayShape {
        self.as_array().expect("an array shape")
    }

    /// The arrays and tokens within, depth first.
    pub fn leaves(&self) -> Vec<&Shape> {
        match self {
            Self::Tuple(elements) => elements.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// The same nesting, with another shape in the place of each array.
    pub fn map_arrays(&self, replace: &impl Fn(&ArrayShape) -> Shape) -> Shape {
        match self {
            Self::Array(array) => replace(array),
            Self::Tuple(elements) => Self::Tuple(elements.iter().map(|element| element.map_arrays(replace)).collect()),
            Self::Token => Self::Token,
        }
    }

    /// Every dynamic dimension made static, at its bound.
    pub fn at_bounds(&self) -> Shape {
        self.map_arrays(&|array| ArrayShape::new(array.ty, &array.dims[..]).into())
    }

    #[cfg(feature = "compiler")]
    pub fn has_unknown_size(&self) -> bool {
        self.arrays().iter().any(|array| array.dims.contains(&UNKNOWN_SIZE))
    }

    /// The arrays within, depth first.
    pub fn arrays(&self) -> Vec<&ArrayShape> {
        self.leaves().into_iter().filter_map(Self::as_array).collect()
    }
}

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Self {
        Self::Array(array)
    }
}

impl fmt::Display for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[", self.ty)?;
        for (dim, size) in self.dims.iter().enumerate() {
            let separator = if dim == 0 { "" } else { "," };
            let bound = if self.dynamic_dims.contains(&dim) { "<=" } else { "" };
            if *size < 0 { write!(f, "{separator}?") } else { write!(f, "{separator}{bound}{size}") }?;
        }
        f.write_str("]")
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Token => f.write_str("token[]"),
            Self::Tuple(elements) => {
                f.write_str("(")?;
                for (position, element) in elements.iter().enumerate() {
                    write!(f, "{}{element}", if position == 0 { "" } else { ", " })?;
                }
                f.write_str(")")
            }
        }
    }
}
