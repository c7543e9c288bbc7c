//! The interpreter and the expansions, against each routine's defining property, LAPACK's answers, and each other.

mod elimination;
pub mod harness;
mod nonsymmetric;
mod orthogonal;
mod range;
mod reductions;
mod stepped;
