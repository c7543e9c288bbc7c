//! Tells a batch from the dimensions of a model.
//!
//! Dimensions that share a factor form a class, such as the batch or the model's width. A class is *light* if few
//! bytes of parameters have a dimension in it, as the batch is, since no weight has it.

use super::graph::{Graph, ValueId};
use crate::hlo::sharding::Axis;
use rustc_hash::FxHashMap;

pub struct Classes {
    /// For each dimension of each value, the bytes of the parameters in its class.
    dims: Vec<Vec<i64>>,
    /// For each axis, the least of those for a dimension that an annotation cuts along it.
    lightest: FxHashMap<Axis, i64>,
}

impl Classes {
    pub fn of(graph: &Graph) -> Self {
        let (dims, mut lightest) = (parameter_bytes_by_dim(graph), FxHashMap::default());
        for (value, own) in graph.values.iter().zip(&dims) {
            for (axes, &bytes) in value.declared.iter().flat_map(|(sharding, _)| &sharding.dims).zip(own) {
                for &axis in axes {
                    lightest.entry(axis).and_modify(|least: &mut i64| *least = bytes.min(*least)).or_insert(bytes);
                }
            }
        }
        Self { dims, lightest }
    }

    pub fn bytes(&self, value: ValueId, dim: usize) -> i64 {
        self.dims[value.0][dim]
    }

    /// Whether no lighter dimension has a claim to any of these axes.
    pub fn is_lightest(&self, value: ValueId, dim: usize, axes: &[Axis]) -> bool {
        axes.iter().all(|axis| self.lightest.get(axis).is_none_or(|&least| self.bytes(value, dim) <= least))
    }
}

fn parameter_bytes_by_dim(graph: &Graph) -> Vec<Vec<i64>> {
    let mut firsts = vec![0];
    graph.values.iter().for_each(|value| firsts.push(firsts[firsts.len() - 1] + value.shape.rank()));
    let mut parents = Vec::from_iter(0..firsts[graph.values.len()]);
    let class = |parents: &mut [usize], mut member: usize| {
        while parents[member] != member {
            parents[member] = parents[parents[member]];
            member = parents[member];
        }
        member
    };
    for node in &graph.nodes {
        let mut classes = vec![None; node.rule.factors.len()];
        for (id, dims) in node.arrays().zip(&node.rule.arrays).filter(|&(id, _)| !graph[id].is_free) {
            for (dim, &factor) in dims.iter().enumerate().filter_map(|(dim, factors)| Some((dim, factors.first()?))) {
                let own = class(&mut parents, firsts[id.0] + dim);
                parents[own] = class(&mut parents, *classes[factor].get_or_insert(own));
            }
        }
    }
    let mut bytes = vec![0_i64; parents.len()];
    for id in &graph.entry.parameters {
        for member in firsts[id.0]..firsts[id.0 + 1] {
            let total = &mut bytes[class(&mut parents, member)];
            *total = total.saturating_add(graph[*id].shape.byte_size() as i64);
        }
    }
    firsts.windows(2).map(|ends| (ends[0]..ends[1]).map(|it| bytes[class(&mut parents, it)]).collect()).collect()
}
