//! Decides how a contraction's operands are best read.

use super::sliding::Sliding;
use super::tiling::Source;
use crate::artifact::gcd;
use crate::hlo::Dot;
use crate::index::{Atom, Expr, vector_at};
use crate::kernel::LanePattern;
use crate::lower::element::Elements;
use crate::lower::element::access::Accesses;
use crate::lower::product::{KSplit, Product, Side};

/// Rows are read in place only if the inner dimension of K has this many vectors, so that its loop is long. A guess.
const LEAST_IN_PLACE_VECTORS: i64 = 2;
/// The nibbles in a word. A loop over more steps would gain little for its code.
const MOST_SHARING_STEPS: i64 = 8;
/// The reads in the loop that [`cycles_to_read`] costs: enough that what is hoisted out of it counts for little.
const COSTED_READS: i64 = 100;

/// The direction in which to pack an operand: that in which vectors of up to `lanes` cost less for each factor.
pub fn packing_direction(product: &Product, side: Side, lanes: i64) -> Source {
    let cost_per_factor =
        |lanes: Lanes| cycles_to_read(product, side, lanes) / (lanes.along_free * lanes.along_k) as f64;
    let along_k = cost_per_factor(Lanes::along_k(product, lanes));
    let along_free = cost_per_factor(Lanes { along_free: lanes.min(product.size(side)), along_k: 1 });
    if along_k < along_free { Source::AlongK } else { Source::AlongFree }
}

/// The cost of a loop that computes vectors of factors, at positions of which nothing is known.
///
/// It is taken from the code, as that of every other candidate schedule is. Indices alone cannot tell it: in a padded or
/// strided convolution both directions gather, and the arithmetic on addresses and masks decides.
fn cycles_to_read(product: &Product, side: Side, lanes: Lanes) -> f64 {
    let ((mut e, mut b), k) = (Elements::start(product.fusion), product.k_shape());
    b.repeat(COSTED_READS, |b, trip| {
        // Each coordinate is a distinct value that changes on every trip.
        let mut any_vector = |coordinate: i64, size: i64, lanes: i64| {
            let number = b.index_value(&(&trip + coordinate));
            vector_at(&b.as_index(number, 0, size / lanes - 1), lanes)
        };
        let free = any_vector(0, product.size(side), lanes.along_free);
        let (outer, inner) = (any_vector(1, k.outer, 1), any_vector(2, k.inner, lanes.along_k));
        product.factor(&mut e, b, side, &0.into(), &free, KSplit { outer: &outer, inner: &inner });
    });
    b.finish().cycles(&product.fusion.machine)
}

/// Whether the rows' operand is contiguous memory along K and ready to multiply, so that it needs no packing.
pub fn is_plain_load(product: &Product, lanes: i64) -> bool {
    let accesses = accesses(product, Side::M, 1, Lanes::along_k(product, lanes));
    product.k_shape().inner >= LEAST_IN_PLACE_VECTORS * lanes
        && product.is_ready_to_multiply(Side::M)
        && !accesses.has_arithmetic
        && has_affine_offsets(&accesses)
        && matches!(&accesses.loads[..], [load] if LanePattern::of(&load.offset) == LanePattern::Contiguous)
}

/// Whether K's inner dimension is short of a vector, but the rows' operand is contiguous from each outer step to the
/// next, as an OIHW filter is.
pub fn is_contiguous_across_k(product: &Product, lanes: i64) -> bool {
    let (mut accesses, k, needed) = (Accesses::new(product.fusion), product.k_shape(), product.needed_k());
    if k.inner >= lanes || product.k() < 2 * lanes || needed.outer.has_limits() || needed.inner.has_limits() {
        return false;
    }
    let index = accesses.any_index(&[product.size(Side::M), product.k() - lanes + 1]);
    let steps = &index[1] + Expr::lane(lanes as u32);
    let k = KSplit { outer: &steps.floor_div(k.inner), inner: &steps.modulo(k.inner) };
    product.follow_factor(&mut accesses, Side::M, &index[0], k);
    has_affine_offsets(&accesses)
        && accesses.loads.iter().all(|it| LanePattern::of(&it.offset) == LanePattern::Contiguous)
}

/// The depthwise convolution of which the rows' factors are made, if fusion has put one before a pointwise one.
pub fn sliding_rows<'a>(product: &Product<'a>) -> Option<Sliding<'a>> {
    let first =
        Dot::first_in(product.fusion.computation).filter(|first| first.id != product.fusion.contraction().id)?;
    Sliding::of(product.fusion, first).filter(|_| product.is_windowed(Side::M) && !product.needed(Side::M).has_limits())
}

/// Whether an operand's addresses take no branch, division or load to compute, so that prefetching them is cheap.
pub fn is_affine(product: &Product, side: Side) -> bool {
    has_affine_offsets(&accesses(product, side, product.size(side), Lanes { along_free: 1, along_k: 1 }))
}

/// From how many arrays the columns' factors are computed, or 0 if they are plain memory.
pub fn decoded_sources(product: &Product) -> usize {
    let accesses = accesses(product, Side::N, 1, Lanes { along_free: 1, along_k: 1 });
    if accesses.has_arithmetic { accesses.loads.len() } else { 0 }
}

/// How many steps of K a loop should take at once to read a prepacked operand. They then share each word of narrow
/// weights and each scale, and every shift is a constant.
pub fn steps_that_share(product: &Product) -> i64 {
    let loads = accesses(product, Side::N, 1, Lanes { along_free: 1, along_k: 1 }).loads;
    let terms = loads.iter().flat_map(|load| load.offset.terms());
    let divisors = terms.filter_map(|(atom, _)| if let Atom::Div(_, divisor) = atom { Some(*divisor) } else { None });
    divisors.reduce(gcd).map_or(1, |divisor| gcd(divisor, MOST_SHARING_STEPS))
}

fn has_affine_offsets(accesses: &Accesses) -> bool {
    // A division of the lane's number alone is done when compiling.
    let divides = |(atom, _): &(Atom, i64)| matches!(atom, Atom::Div(dividend, _) | Atom::Mod(dividend, _) if dividend.lane_values().is_none());
    !accesses.has_guards
        && !accesses.has_indirection
        && !accesses.loads.iter().flat_map(|load| load.offset.terms()).any(divides)
}

/// The extent of a vector of factors in each direction. At most one is above 1.
#[derive(Clone, Copy)]
struct Lanes {
    along_free: i64,
    along_k: i64,
}

impl Lanes {
    fn along_k(product: &Product, most: i64) -> Self {
        Self { along_free: 1, along_k: most.min(product.k_shape().inner) }
    }
}

/// The accesses for one vector of factors, anywhere along K and among the first `size` rows or columns.
fn accesses<'a>(product: &Product<'a>, side: Side, size: i64, lanes: Lanes) -> Accesses<'a> {
    let (mut accesses, k) = (Accesses::new(product.fusion), product.k_shape());
    let index = accesses.any_index(&[size / lanes.along_free, k.outer, k.inner / lanes.along_k]);
    let [free, outer, inner] = index.try_into().expect("three coordinates");
    let (free, inner) = (vector_at(&free, lanes.along_free), vector_at(&inner, lanes.along_k));
    product.follow_factor(&mut accesses, side, &free, KSplit { outer: &outer, inner: &inner });
    accesses
}
