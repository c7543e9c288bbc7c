//! Splits a product whose columns are a concatenation into one product for each part, all in one launch.
//!
//! Each part gets tasks of its own, so no tile has to test which part it is in.

use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};

/// A narrower part would leave too much of its last panel empty. A guess.
const LEAST_PART_COLUMNS: i64 = 64;
/// Each part has its own copy of the kernel's code. A guess at how many are tolerable.
const MOST_PARTS: usize = 8;

/// The product for each part, if splitting pays.
pub fn wide_parts<'a>(product: &Product<'a>) -> Option<Vec<Product<'a>>> {
    let parts = product.along_result().column_parts()?;
    let are_wide = parts.iter().all(|part| part.size(Side::N) >= LEAST_PART_COLUMNS);
    (are_wide && parts.len() <= MOST_PARTS && product.fusion.kind.panels().is_none()).then_some(parts)
}

/// One launch with the tasks of all the parts.
pub fn side_by_side(product: &Product, parts: impl Iterator<Item = Lowered>) -> Lowered {
    let (mut e, mut b) = Elements::start(product.fusion);
    // The parts may read any element of any operand, so no output may take an operand's memory.
    for &parameter in &product.fusion.computation.parameters {
        e.whole_operand(parameter);
    }
    b.call_side_by_side(parts.flat_map(|part| part.launches).map(|launch| launch.kernel).collect());
    e.finish(b)
}
