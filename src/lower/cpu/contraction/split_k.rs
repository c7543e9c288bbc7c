//! The second kernel of a product whose K is split, which adds the parts and runs the epilogue.
//!
//! ```text
//! for each batch and row                divided among tasks
//!   for each vector of columns          finish(the sum of the parts, in order)
//! ```

use super::span::Span;
use super::task_size::partial_sum_cycles;
use super::tiling::Tiling;
use crate::lower::cpu::tasks::Share;
use crate::lower::element::Elements;
use crate::lower::partial_sums::PartialSums;
use crate::lower::product::{Product, Side};
use crate::lower::{Lowered, ceil_div};

/// `multiply` has the first kernel.
pub fn with_parts_added(multiply: Lowered, product: &Product, tiling: &Tiling) -> Lowered {
    let (mut e, mut b) = Elements::start(product.fusion);
    let (parts, m, n) = (tiling.k_parts(product), product.size(Side::M), product.size(Side::N));
    let (partial_sums, rows) = (PartialSums::declare(&mut b, product, parts, false), product.batches() * m);
    // A cycle for each instruction on each vector. A guess, which only sets the number of tasks.
    let epilogue_cycles = rows * ceil_div(n, tiling.lanes) * product.fusion.computation.insts.len() as i64;
    let cycles = partial_sum_cycles(product, parts) + epilogue_cycles as f64;
    let columns = Span::new(&mut b, 0.into(), n, n);
    Share::declare(&mut b, cycles, &rows.into()).for_each(&mut b, |b, row| {
        columns.for_vectors(b, tiling.lanes, |b, column| {
            let sum = partial_sums.total(b, &(&row * n + &column));
            product.finish(&mut e, b, &row.floor_div(m), &row.modulo(m), &column, sum);
        });
    });
    partial_sums.join(multiply, e.finish(b))
}
