//! Which way round a contraction is computed, and with which sizes: by estimate, or as a tuner chose.

use super::panels::along_panels;
use super::parts::{side_by_side, wide_parts};
use super::tiling::{Sizes, Tiling, Tilings};
use super::{Gemm, cycles};
use crate::kernel::Node;
use crate::lower::Lowered;
use crate::lower::product::{Product, Side};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// Whether vectors run across the result's memory, and not along it.
    transposed: bool,
    #[serde(flatten)]
    sizes: Sizes,
}

/// `choice` is one of the product's [`choices`].
pub fn contraction(product: &Product, choice: Option<Choice>) -> Lowered {
    if let Some(parts) = wide_parts(product) {
        return side_by_side(product, parts.iter().map(|part| contraction(part, choice)));
    }
    let ways = ways_round(product);
    let Some(Choice { transposed, sizes }) = choice else { return estimated(&ways).1 };
    let product = &ways[usize::from(transposed)];
    Gemm::build(product, &Tilings::of(product).with(sizes))
}

/// Every legal choice: first the estimate's, and then those least unlike it.
pub fn choices(product: &Product) -> Vec<Choice> {
    if let Some(parts) = wide_parts(product) {
        let common = |kept: Vec<Choice>, own: Vec<Choice>| kept.into_iter().filter(|it| own.contains(it)).collect();
        return parts.iter().map(choices).reduce(common).unwrap_or_default();
    }
    let ways = ways_round(product);
    let usual = estimated(&ways).0;
    let mut ranked = Vec::new();
    for (product, transposed) in ways.iter().zip([false, true]) {
        let turn = if transposed == usual { 0 } else { 2 };
        let all = Tilings::of(product).all().into_iter();
        ranked.extend(all.map(|(steps, sizes)| (steps + turn, Choice { transposed, sizes })));
    }
    ranked.sort_by_key(|&(steps, _)| steps);
    ranked.into_iter().map(|(_, choice)| choice).collect()
}

/// Along the result's memory and across it, unless an operand in panels leaves only one way.
fn ways_round<'a>(product: &Product<'a>) -> Vec<Product<'a>> {
    if let Some(packed) = along_panels(product) {
        return vec![packed];
    }
    let usual = product.along_result().grouped();
    vec![usual.clone(), usual.swapped()]
}

/// Whether the transpose looks quicker, and the kernel of the way that does.
fn estimated(ways: &[Product]) -> (bool, Lowered) {
    let (product, machine) = (&ways[0], ways[0].fusion.machine);
    let tiling = Tiling::choose(product);
    let usual = Gemm::build(product, &tiling);
    // The transpose stores its results lane by lane, which pays only if these vectors are mostly empty or gathered.
    let gathers = usual.launches[0].kernel.values.iter().any(|(node, _)| matches!(node, Node::Vector(_)));
    let Some(swapped) = ways.get(1).filter(|_| gathers || product.size(Side::N) < 2 * tiling.lanes) else {
        return (false, usual);
    };
    let swapped = Gemm::build(swapped, &Tiling::choose(swapped));
    if cycles(&swapped, &machine) < 0.85 * cycles(&usual, &machine) { (true, swapped) } else { (false, usual) }
}
