//! The half of each skeleton that the back ends share: what happens at one point of its loops.
//!
//! A *skeleton* is a pattern of loops or threads for one kind of fusion. The types here say what must be computed and
//! in which order it may be, and `cpu/` and `cuda/` put the loops round that. For contractions, the shared half is
//! [`Product`](super::product::Product).

mod loops;
mod scan;
mod sort;

pub use loops::{Loops, scatter_inputs};
pub use scan::Scan;
pub use sort::{MergeInput, Sort};
