//! Turns work on a whole array that changes only a small part of it into an update of that part, which is made in
//! place. In a loop over the array's elements, that is the difference between linear and quadratic time.

mod additions;
mod selections;
mod sparsity;

pub use additions::localise_additions;
pub use selections::localise_selections;

use crate::hlo::{Inst, InstId, Op};

/// An array, and the values that a `dynamic-update-slice` or a `scatter` of one array writes into a copy of it.
struct Update {
    destination: InstId,
    values: InstId,
}

impl Update {
    fn of(inst: &Inst) -> Option<Self> {
        match (&inst.op, &inst.operands[..]) {
            (Op::DynamicUpdateSlice, &[destination, values, ..]) | (Op::Scatter(_), &[destination, _, values]) => {
                Some(Self { destination, values })
            }
            _ => None,
        }
    }
}
