//! Turns work on a whole array that changes only a small part of it into an update of that part, which is made in
//! place. In a loop over the array's elements, that is the difference between linear and quadratic time.

mod additions;
mod part;
mod selections;
mod sparsity;

pub use additions::localise_additions;
pub use selections::localise_selections;
