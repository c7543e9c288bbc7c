//! Chooses a contraction's orientation and sizes, by estimate or as a tuner says, and lists the choices for a tuner.
//!
//! Vectors always run along N. So the *orientation*, which operand spans the columns, decides which one is vectorised.

use super::Gemm;
use super::panels::along_panels;
use super::parts::{side_by_side, wide_parts};
use super::sizes::{Ranked, Sizes, Tilings, default_tiling};
use super::sliding::Sliding;
use super::winograd::Winograd;
use crate::kernel::Node;
use crate::lower::Lowered;
use crate::lower::cpu::cycles;
use crate::lower::product::{Product, Side};
use serde::{Deserialize, Serialize};

/// With fewer vectors of columns than this, so many lanes may be empty that the transpose is worth trying. A guess.
const FEW_COLUMN_VECTORS: i64 = 2;
/// The transpose is taken if its cycles are below this fraction of the other's. A guess at the estimate's error.
const TRANSPOSE_MARGIN: f64 = 0.85;
/// What the other orientation adds to a choice's [distance](Ranked::distance) from the default. A guess.
const ORIENTATION_DISTANCE: usize = 2;

/// A contraction's schedule. Tuning files hold it as JSON, so the names of its fields are part of that format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// Whether vectors run across the result's memory, and not along it.
    transposed: bool,
    #[serde(flatten)]
    sizes: Sizes,
}

/// Lowers a contraction. `choice` is one of the product's [`choices`]; without it, the estimate decides.
pub fn contraction(product: &Product, choice: Option<Choice>) -> Lowered {
    if let Some(winograd) = Winograd::of(product.fusion) {
        return winograd.lower();
    }
    if let Some(sliding) = Sliding::of(product.fusion, product.fusion.contraction()) {
        return sliding.lower();
    }
    if let Some(parts) = wide_parts(product) {
        return side_by_side(product, parts.iter().map(|part| contraction(part, choice)));
    }
    let orientations = Orientations::of(product);
    let Some(Choice { transposed, sizes }) = choice else { return orientations.quickest().lowered };
    let product = orientations.get(transposed).expect("a legal choice");
    Gemm::build(product, &Tilings::of(product).with(sizes))
}

/// Every legal choice: first the estimate's, and then those most like it. The skeletons for convolutions offer none.
pub fn choices(product: &Product) -> Vec<Choice> {
    if Winograd::of(product.fusion).is_some() || Sliding::of(product.fusion, product.fusion.contraction()).is_some() {
        return Vec::new();
    }
    if let Some(parts) = wide_parts(product) {
        let common = |kept: Vec<Choice>, own: Vec<Choice>| kept.into_iter().filter(|it| own.contains(it)).collect();
        return parts.iter().map(choices).reduce(common).unwrap_or_default();
    }
    let orientations = Orientations::of(product);
    let default_is_transposed = orientations.quickest().transposed;
    let mut all = Vec::new();
    for transposed in [false, true] {
        let Some(product) = orientations.get(transposed) else { continue };
        let penalty = if transposed == default_is_transposed { 0 } else { ORIENTATION_DISTANCE };
        for Ranked { distance, candidate: sizes } in Tilings::of(product).all() {
            all.push(Ranked { distance: distance + penalty, candidate: Choice { transposed, sizes } });
        }
    }
    all.sort_by_key(|ranked| ranked.distance);
    all.into_iter().map(|ranked| ranked.candidate).collect()
}

/// The orientations in which a product can be computed.
struct Orientations<'a> {
    /// The columns run along the result's memory, or along the panels of a prepacked operand.
    natural: Product<'a>,
    /// The operands change sides. A prepacked operand rules that out.
    transposed: Option<Product<'a>>,
}

/// The kernel for one orientation, with its default tiling.
struct Candidate {
    transposed: bool,
    lowered: Lowered,
}

impl<'a> Orientations<'a> {
    fn of(product: &Product<'a>) -> Self {
        if let Some(natural) = along_panels(product) {
            return Self { natural, transposed: None };
        }
        let natural = product.along_result().grouped();
        Self { transposed: Some(natural.swapped()), natural }
    }

    fn get(&self, transposed: bool) -> Option<&Product<'a>> {
        if transposed { self.transposed.as_ref() } else { Some(&self.natural) }
    }

    /// The orientation whose kernel has the fewest estimated cycles.
    fn quickest(&self) -> Candidate {
        let (machine, tiling) = (&self.natural.fusion.machine, default_tiling(&self.natural));
        let natural = Gemm::build(&self.natural, &tiling);
        // The transpose stores its results lane by lane, which pays only if these vectors are gathered or mostly empty.
        let gathers = natural.launches[0].kernel.values.iter().any(|(node, _)| matches!(node, Node::Vector(_)));
        let is_narrow = self.natural.size(Side::N) < FEW_COLUMN_VECTORS * tiling.lanes;
        if let Some(product) = self.transposed.as_ref().filter(|_| gathers || is_narrow) {
            let lowered = Gemm::build(product, &default_tiling(product));
            if cycles(&lowered, machine) < TRANSPOSE_MARGIN * cycles(&natural, machine) {
                return Candidate { transposed: true, lowered };
            }
        }
        Candidate { transposed: false, lowered: natural }
    }
}
