//! What a Python callback or a handler of XLA's FFI is given, and gives.

use crate::array::Shape;

/// The arrays and tokens of a call, depth first, before passes turn complex and dynamic arrays into plainer ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    pub operands: Vec<Shape>,
    pub results: Vec<Shape>,
}
