//! An imperative notation for kernels, so that a step reads like its algorithm in a textbook.
//!
//! A [`Term`] is an integer, a real number or a truth value, and a [`Number`] is real or complex as the step's matrices
//! are. Either may have lanes. Positions and counts are `I64`.

mod array;
mod code;
mod number;

pub use crate::lower::math::term::Term;
pub use array::{Array, Lanes, Position};
pub use code::{Code, Variable};
pub use number::{Element, Number};
