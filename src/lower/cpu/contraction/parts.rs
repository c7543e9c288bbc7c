//! Gives each part of a concatenated operand tasks of its own, so that no tile has to ask which part it is in.

use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};

/// Narrower parts do better to share their vectors, and more parts would be too much code.
const FEWEST_COLUMNS: i64 = 64;
const MOST_PARTS: usize = 8;

pub fn wide_parts<'a>(product: &Product<'a>) -> Option<Vec<Product<'a>>> {
    let parts = product.along_result().column_parts()?;
    let are_wide = parts.iter().all(|part| part.size(Side::N) >= FEWEST_COLUMNS);
    (are_wide && parts.len() <= MOST_PARTS && product.fusion.kind.panels().is_none()).then_some(parts)
}

/// One launch with the tasks of all the parts.
pub fn side_by_side(product: &Product, parts: impl Iterator<Item = Lowered>) -> Lowered {
    let (mut e, mut b) = Elements::start(product.fusion);
    for &parameter in &product.fusion.computation.parameters {
        e.whole_operand(parameter);
    }
    b.call_side_by_side(parts.flat_map(|part| part.launches).map(|launch| launch.kernel).collect());
    e.finish(b)
}
