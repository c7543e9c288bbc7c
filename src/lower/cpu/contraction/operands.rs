//! Decides from their indices how a contraction's operands are best read.

use crate::index::{Atom, Expr};
use crate::kernel::LanePattern;
use crate::lower::element::access::{Accesses, Load};
use crate::lower::product::{KSplit, Product, Side};
use std::collections::BTreeSet;

/// How tiles get at an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    InPlace,
    /// Packed, from vectors along the depth.
    AlongDepth,
    /// Packed, from vectors along its rows or columns.
    AlongFree,
}

/// The direction in which vectors of `lanes` factors are cheaper to read.
pub fn packing(product: &Product, side: Side, lanes: i64) -> Source {
    let (size, run_length) = (product.size(side), product.k_shape().inner);
    let (free_lanes, depth_lanes) = (lanes.min(size), lanes.min(run_length));
    let along_depth = instructions(product, &read(product, side, size, 1, depth_lanes)) / depth_lanes as f64;
    let along_free = instructions(product, &read(product, side, size, free_lanes, 1)) / free_lanes as f64;
    if along_depth < along_free { Source::AlongDepth } else { Source::AlongFree }
}

/// Whether the rows' operand is just contiguous memory along the depth, ready to multiply, so that it needs no packing.
pub fn is_plain_load(product: &Product, lanes: i64) -> bool {
    let run_length = product.k_shape().inner;
    let accesses = read(product, Side::M, 1, 1, lanes.min(run_length));
    run_length >= 2 * lanes
        && product.is_ready_to_multiply(Side::M)
        && accesses.operations == 0
        && has_affine_offsets(&accesses)
        && matches!(&accesses.loads[..], [load] if LanePattern::of(&load.offset) == LanePattern::Contiguous)
}

/// Whether an operand's addresses take no branch, division or load, so that prefetching them is cheap.
pub fn is_affine(product: &Product, side: Side) -> bool {
    has_affine_offsets(&read(product, side, product.size(side), 1, 1))
}

fn has_affine_offsets(accesses: &Accesses) -> bool {
    accesses.guards.is_empty() && !accesses.has_indirection && divisions(accesses).is_empty()
}

/// The accesses for a vector of factors, anywhere in the depth and among the first `size` rows or columns.
fn read<'a>(product: &Product<'a>, side: Side, size: i64, free_lanes: i64, depth_lanes: i64) -> Accesses<'a> {
    let (mut accesses, k) = (Accesses::new(product.fusion), product.k_shape());
    let any = accesses.any_index(&[size / free_lanes, k.outer, k.inner / depth_lanes]);
    let vector = |number: &Expr, lanes: i64| number * lanes + Expr::lane(lanes as u32);
    product.follow_factor(
        &mut accesses,
        side,
        &vector(&any[0], free_lanes),
        KSplit { outer: &any[1], inner: &vector(&any[2], depth_lanes) },
    );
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

/// About how many simple instructions the accesses take. The weights are those of [`Kernel::cycles`](crate::kernel::Kernel::cycles).
fn instructions(product: &Product, accesses: &Accesses) -> f64 {
    const LOAD: f64 = 1.5;
    const SHUFFLE: f64 = 2.0;
    const DIVISION: f64 = 7.0;
    const TEST: f64 = 3.0;
    const VECTOR_TERM: f64 = 2.0;
    const LOOP: f64 = 2.0;
    let vector_bytes = u64::from(product.fusion.machine.vector_bytes);
    let is_masked =
        accesses.guards.iter().any(|guard| guard.lanes() > 1 && guard.floor_div(guard.lanes().into()).lanes() > 1);
    let load = |Load { shape, offset, .. }: &Load| {
        let registers = |elements: i64| (elements as u64 * shape.ty.bytes() as u64).div_ceil(vector_bytes) as f64;
        // A vector whose length is no power of two is loaded in pieces.
        let whole = |elements: i64| LOAD * (registers(elements) + f64::from(elements.count_ones() - 1));
        let lanes = i64::from(offset.lanes());
        // Each lane is loaded and inserted. An offset that is not a constant step from the first is extracted too.
        let by_lanes = |has_steps: bool| lanes as f64 * (LOAD + if has_steps { 1.25 } else { 2.25 });
        match LanePattern::of(offset) {
            // It is hoisted out of every loop.
            LanePattern::Uniform if offset.as_constant().is_some() => 0.0,
            LanePattern::Uniform => LOAD,
            LanePattern::Contiguous if !is_masked => whole(lanes),
            LanePattern::Contiguous if shape.ty.bytes() >= 4 => 2.0 * LOAD * registers(lanes),
            LanePattern::Contiguous => by_lanes(true),
            LanePattern::Near { span, .. } if !is_masked => {
                whole((span as u64).next_multiple_of(lanes as u64) as i64) + SHUFFLE * registers(span)
            }
            _ => by_lanes(!is_masked && offset.split_lanes().0.lane_values().is_some()),
        }
    };
    // Index arithmetic that differs between lanes cannot fold into an address.
    let is_vector =
        |atom: &&&Atom| matches!(atom, Atom::Div(dividend, _) | Atom::Mod(dividend, _) if dividend.lanes() > 1);
    let vector_terms = divisions(accesses).iter().filter(is_vector).count();
    LOOP + accesses.loads.iter().map(load).sum::<f64>()
        + DIVISION * divisions(accesses).len() as f64
        + VECTOR_TERM * vector_terms as f64
        + TEST * accesses.guards.len() as f64
        + f64::from(accesses.operations)
}
