//! The permutation that a sort by keys finds, and how it is applied to the operands.

use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::element::Elements;
use crate::lower::skeleton::Sort;

/// One integer for each slot of a row. When the sort is done, it is the position of the element that belongs there.
/// During a radix sort it also holds the digits that are still to be sorted by.
pub struct Order {
    pub buffer: BufferId,
    /// The offset of the row's first slot in the buffer.
    pub start: Expr,
}

impl Order {
    pub fn load(&self, b: &mut Builder, slot: &Expr) -> Value {
        b.load(self.buffer, &(&self.start + slot))
    }

    pub fn store(&self, b: &mut Builder, slot: &Expr, value: Value) {
        b.store(self.buffer, &(&self.start + slot), value);
    }

    /// The position in a slot that holds nothing else.
    pub fn position(&self, b: &mut Builder, sort: &Sort, slot: &Expr) -> Expr {
        let position = self.load(b, slot);
        b.as_index(position, 0, sort.length - 1)
    }
}

/// Gathers the elements that belong in a vector of slots, and stores them in the outputs.
pub fn store_in_order(e: &mut Elements, b: &mut Builder, sort: &Sort, order: &Order, row: &Expr, slot: &Expr) {
    let position = order.position(b, sort, slot);
    let values = sort.unsorted(e, b, row, &position);
    let outputs: Vec<BufferId> = (0..values.len()).map(|number| e.output(number)).collect();
    sort.store(b, &outputs, &sort.offset(row, slot), &values);
}
