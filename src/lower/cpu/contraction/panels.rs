//! What the pass `prepack` asks about a contraction, to decide whether to pack an operand ahead of time.

use super::tiling::Tiling;
use super::{Gemm, cycles};
use crate::hlo::Operand;
use crate::lower::Fusion;
use crate::lower::product::{Product, Side};

/// The width of the panels in which tiles would read an operand best.
pub fn panel_width(fusion: Fusion, operand: Operand) -> i64 {
    let product = Product::of(fusion);
    Tiling::choose(&if operand == Operand::Rhs { product } else { product.swapped() }).tile_columns
}

/// The way round in which the columns' operand is the one in panels, if there is one.
pub fn along_panels<'a>(product: &Product<'a>) -> Option<Product<'a>> {
    [product.grouped(), product.swapped().grouped()].into_iter().find(|product| product.panel_width().is_some())
}

/// The estimated cycles of a contraction's kernel, whether or not it has an operand in panels.
pub fn contraction_cycles(fusion: Fusion) -> f64 {
    let Some(product) = along_panels(&Product::of(fusion)) else { return cycles(&fusion.lower(None), &fusion.machine) };
    let (tiling, columns) = (Tiling::choose(&product), product.size(Side::N));
    // The estimate has every task compute the last, narrower tile, which only those at the edge do.
    let is_overcounted = columns % tiling.tile_columns != 0 && tiling.task_columns < columns;
    let counted_columns = tiling.task_columns + if is_overcounted { tiling.tile_columns } else { 0 };
    cycles(&Gemm::build(&product, &tiling), &fusion.machine) * tiling.task_columns as f64 / counted_columns as f64
}
