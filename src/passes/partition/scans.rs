//! Gathers before a loop what it would otherwise fetch in small pieces.

use super::graph::{Graph, Kind};
use crate::hlo::Op;
use crate::hlo::sharding::Sharding;
use rustc_hash::FxHashSet;

/// A collective on fewer bytes than this is mostly waiting.
const SMALL_SLICE_BYTES: usize = 64 << 10;
/// A larger array, such as a model's stacked layers, may not fit on one device.
const MOST_GATHERED_BYTES: usize = 64 << 20;

/// A scan along a dimension that is cut takes a collective on each trip. Where its slices are small, this leaves the
/// loop's copy of the array whole along that dimension, so that one all-gather serves every trip.
pub fn gather_scanned_arrays(graph: &Graph, shardings: &mut [Sharding]) {
    for node in &graph.nodes {
        let Kind::While { body, .. } = &node.kind else { continue };
        let handed_on = body.parameters.iter().zip(&body.results).filter(|(parameter, result)| parameter == result);
        let invariant = FxHashSet::from_iter(handed_on.map(|(&parameter, _)| parameter));
        for slice in body.nodes.iter().map(|&id| &graph.nodes[id]) {
            let (Kind::Operation, Op::DynamicSlice) = (&slice.kind, &slice.inst.op) else { continue };
            let (array, whole, part) =
                (slice.operands[0], graph[slice.operands[0]].shape, graph[slice.results[0]].shape);
            if invariant.contains(&array)
                && part.byte_size() < SMALL_SLICE_BYTES
                && whole.byte_size() <= MOST_GATHERED_BYTES
            {
                let scanned = shardings[array.0].dims.iter_mut().zip(whole.dims.iter().zip(&part.dims));
                scanned.filter(|(_, (whole, part))| whole != part).for_each(|(axes, _)| axes.clear());
            }
        }
    }
}
