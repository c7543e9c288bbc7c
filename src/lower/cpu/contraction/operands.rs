//! Decides how a contraction's operands are best read, from the offsets that their loads would have.

use super::tiling::Source;
use crate::index::{Atom, Expr};
use crate::kernel::LanePattern;
use crate::lower::element::access::{Accesses, Load};
use crate::lower::product::{KSplit, Product, Side};
use std::collections::BTreeSet;

/// Rows are read in place only if the inner dimension of K has this many vectors, so that its loop is long. A guess.
const LEAST_IN_PLACE_VECTORS: i64 = 2;

// Costs in simple instructions. They follow those of `Kernel::cycles`, and like them are guesses from the usual
// throughputs of x86 cores.
/// Loading a register or a scalar.
const LOAD: f64 = 1.5;
/// Loading a register under a mask.
const MASKED_LOAD: f64 = 2.0 * LOAD;
/// Shuffling a register.
const SHUFFLE: f64 = 2.0;
/// Inserting a scalar into a vector, and stepping its address.
const INSERT_LANE: f64 = 1.25;
/// Extracting one lane's offset from a vector.
const EXTRACT_LANE: f64 = 1.0;
/// A quotient or a remainder.
const DIVISION: f64 = 7.0;
/// What a division costs besides, if it differs between lanes and so cannot fold into an address.
const VECTOR_DIVISION: f64 = 2.0;
/// A comparison and a branch.
const GUARD: f64 = 3.0;
/// A trip of the loop.
const LOOP: f64 = 2.0;

/// The direction in which to pack an operand: that in which vectors of up to `lanes` cost less for each factor.
pub fn packing_direction(product: &Product, side: Side, lanes: i64) -> Source {
    let size = product.size(side);
    let cost_per_factor = |lanes: Lanes| {
        instructions(product, &accesses(product, side, size, lanes)) / (lanes.along_free * lanes.along_k) as f64
    };
    let along_k = cost_per_factor(Lanes::along_k(product, lanes));
    let along_free = cost_per_factor(Lanes { along_free: lanes.min(size), along_k: 1 });
    if along_k < along_free { Source::AlongK } else { Source::AlongFree }
}

/// Whether the rows' operand is contiguous memory along K and ready to multiply, so that it needs no packing.
pub fn is_plain_load(product: &Product, lanes: i64) -> bool {
    let accesses = accesses(product, Side::M, 1, Lanes::along_k(product, lanes));
    product.k_shape().inner >= LEAST_IN_PLACE_VECTORS * lanes
        && product.is_ready_to_multiply(Side::M)
        && accesses.operations == 0
        && has_affine_offsets(&accesses)
        && matches!(&accesses.loads[..], [load] if LanePattern::of(&load.offset) == LanePattern::Contiguous)
}

/// Whether an operand's addresses take no branch, division or load to compute, so that prefetching them is cheap.
pub fn is_affine(product: &Product, side: Side) -> bool {
    has_affine_offsets(&accesses(product, side, product.size(side), Lanes { along_free: 1, along_k: 1 }))
}

fn has_affine_offsets(accesses: &Accesses) -> bool {
    accesses.guards.is_empty() && !accesses.has_indirection && divisions(accesses).is_empty()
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
    let vector = |number: Expr, lanes: i64| number * lanes + Expr::lane(lanes as u32);
    let (free, inner) = (vector(free, lanes.along_free), vector(inner, lanes.along_k));
    product.follow_factor(&mut accesses, side, &free, KSplit { outer: &outer, inner: &inner });
    accesses
}

/// The distinct quotients and remainders that offsets and guards need at run time.
fn divisions<'e>(accesses: &'e Accesses) -> BTreeSet<&'e Atom> {
    let mut pending = Vec::from_iter(accesses.loads.iter().map(|load| &load.offset).chain(&accesses.guards));
    let mut found = BTreeSet::new();
    while let Some(expr) = pending.pop() {
        for (atom, _) in expr.terms() {
            if let Atom::Div(dividend, _) | Atom::Mod(dividend, _) = atom
                && dividend.lane_values().is_none()
                && found.insert(atom)
            {
                pending.push(dividend);
            }
        }
    }
    found
}

/// About how many simple instructions a loop takes for each trip that makes these accesses.
fn instructions(product: &Product, accesses: &Accesses) -> f64 {
    let vector_bytes = u64::from(product.fusion.machine.vector_bytes);
    let may_split_vector = |guard: &Expr| guard.lanes() > 1 && guard.floor_div(guard.lanes().into()).lanes() > 1;
    let is_masked = accesses.guards.iter().any(may_split_vector);
    let loads: f64 = accesses.loads.iter().map(|load| load_instructions(load, is_masked, vector_bytes)).sum();
    let divisions = divisions(accesses);
    let vector_divisions = divisions
        .iter()
        .filter(|atom| matches!(atom, Atom::Div(dividend, _) | Atom::Mod(dividend, _) if dividend.lanes() > 1));
    LOOP + loads
        + DIVISION * divisions.len() as f64
        + VECTOR_DIVISION * vector_divisions.count() as f64
        + GUARD * accesses.guards.len() as f64
        + f64::from(accesses.operations)
}

/// About how many simple instructions one load takes.
fn load_instructions(Load { shape, offset, .. }: &Load, is_masked: bool, vector_bytes: u64) -> f64 {
    let lanes = i64::from(offset.lanes());
    let registers = |elements: i64| (elements as u64 * shape.ty.bytes() as u64).div_ceil(vector_bytes) as f64;
    // A vector whose length is no power of two is loaded in pieces.
    let contiguous = |elements: i64| LOAD * (registers(elements) + f64::from(elements.count_ones() - 1));
    let lane_by_lane = lanes as f64 * (LOAD + INSERT_LANE);
    let has_constant_strides = || offset.split_lanes().0.lane_values().is_some();
    match LanePattern::of(offset) {
        // It is hoisted out of every loop.
        LanePattern::Uniform if offset.as_constant().is_some() => 0.0,
        LanePattern::Uniform => LOAD,
        LanePattern::Contiguous if !is_masked => contiguous(lanes),
        // AVX has masked loads only for elements of four bytes or more.
        LanePattern::Contiguous if shape.ty.bytes() >= 4 => MASKED_LOAD * registers(lanes),
        LanePattern::Contiguous => lane_by_lane,
        LanePattern::Near { span, .. } if !is_masked => {
            contiguous((span as u64).next_multiple_of(lanes as u64) as i64) + SHUFFLE * registers(span)
        }
        _ if !is_masked && has_constant_strides() => lane_by_lane,
        _ => lane_by_lane + lanes as f64 * EXTRACT_LANE,
    }
}
