//! Element types, shapes, host arrays, their files, and comparison.

mod bytes;
mod compare;
mod element_type;
mod file;
mod float_format;
mod host;
mod literal;
mod random;
mod scalar;
mod shape;

pub use compare::Tolerance;
pub use element_type::{ElementType, TypeClass};
pub use file::{
    Access, ArraySet, FileFormat, StoredArray, numpy_dtype, open_arrays, read_arrays, write_arrays, write_results,
};
pub use float_format::{FloatFormat, Specials};
pub use host::Array;
pub use literal::{Abbreviated, Element};
pub use random::random_array;
pub use scalar::Scalar;
#[cfg(feature = "compiler")]
pub use shape::UNKNOWN_SIZE;
pub use shape::{ArrayShape, Shape, row_major_strides};
