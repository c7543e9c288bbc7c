//! Answers the pass `prepack`, which decides whether to pack an operand into panels ahead of time.

use super::Gemm;
use super::sizes::{TILE_VECTORS, default_tiling};
use super::tiling::Source;
use super::winograd::Winograd;
use crate::hlo::{FusionKind, Operand};
use crate::lower::Fusion;
use crate::lower::cpu::cycles;
use crate::lower::product::{Product, Side};

/// The width of the panels in which the microkernel would read an operand best.
pub fn panel_width(fusion: Fusion, operand: Operand) -> i64 {
    if let Some(winograd) = Winograd::of(fusion) {
        return winograd.panel_width();
    }
    let product = Product::of(fusion);
    default_tiling(&if operand == Operand::Rhs { product } else { product.swapped() }).tile_columns
}

/// The columns that a register tile may have. The microkernel can read panels of these widths in place.
pub fn tile_widths(fusion: Fusion) -> [i64; TILE_VECTORS.len()] {
    let lanes = i64::from(fusion.machine.vector_bytes / Product::of(fusion).prim().bytes());
    TILE_VECTORS.map(|vectors| vectors * lanes)
}

/// If an operand is prepacked, the orientation in which that one spans the columns.
pub fn along_panels<'a>(product: &Product<'a>) -> Option<Product<'a>> {
    [product.grouped(), product.swapped().grouped()].into_iter().find(|product| product.panel_width().is_some())
}

/// The estimated cycles of a fusion's kernels, whether or not it has a prepacked operand.
pub fn fusion_cycles(fusion: Fusion) -> f64 {
    if let FusionKind::Contraction(_) = fusion.kind
        && let Some(winograd) = Winograd::of(fusion)
    {
        return winograd.cycles();
    }
    let packed = fusion.kind.panels().and_then(|_| along_panels(&Product::of(fusion)));
    let Some(product) = packed else { return cycles(&fusion.lower(None), &fusion.machine) };
    let (mut tiling, n) = (default_tiling(&product), product.size(Side::N));
    // The estimate sees what prefetching costs, and not what it gains. Without panels, decoded weights get none.
    tiling.prefetches_next_block &= tiling.columns.source == Source::InPlace;
    // The estimate charges every task for the last, narrower panel, which only the tasks at the edge compute.
    let is_overcounted = n % tiling.tile_columns != 0 && tiling.task_columns < n;
    let counted_columns = tiling.task_columns + if is_overcounted { tiling.tile_columns } else { 0 };
    cycles(&Gemm::build(&product, &tiling), &fusion.machine) * tiling.task_columns as f64 / counted_columns as f64
}
