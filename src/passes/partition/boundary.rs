//! How the devices hold the entry's parameters and results.

use super::graph::{Graph, ValueId};
use crate::array::ArrayShape;
use crate::artifact::Tilings;
use crate::hlo::sharding::{Axis, Sharding};
use crate::hlo::{Alias, Module};

pub struct Boundary {
    pub parameters: Vec<Sharding>,
    pub results: Vec<Sharding>,
}

impl Boundary {
    pub fn of(module: &Module, graph: &Graph, shardings: &[Sharding]) -> Self {
        let settled = |ids: &[ValueId]| Vec::from_iter(ids.iter().map(|&id| for_callers(graph, id, &shardings[id.0])));
        let (mut parameters, mut results) = (settled(&graph.entry.parameters), settled(&graph.entry.results));
        // A result lies where the parameter that is donated to it did, which may have another shape of the same size.
        for &Alias { result, parameter } in &module.aliases {
            let (from, to) = (graph[graph.entry.parameters[parameter]].shape, graph[graph.entry.results[result]].shape);
            let tile_bytes = |shape: &ArrayShape, sharding| {
                ArrayShape::new(shape.ty, graph.mesh.tile_dims(&shape.dims, sharding)).byte_size()
            };
            if from.dims == to.dims {
                results[result] = parameters[parameter].clone();
            } else if tile_bytes(from, &parameters[parameter]) != tile_bytes(to, &results[result]) {
                parameters[parameter] = Sharding::replicated(from.rank());
                results[result] = Sharding::replicated(to.rank());
            }
        }
        Self { parameters, results }
    }

    pub fn tilings(&self, graph: &Graph) -> Tilings {
        let tiling = |(&id, sharding): (&ValueId, _)| graph.mesh.tiling(sharding).for_sizes(&graph[id].shape.dims);
        Tilings {
            parameters: graph.entry.parameters.iter().zip(&self.parameters).map(tiling).collect(),
            results: graph.entry.results.iter().zip(&self.results).map(tiling).collect(),
        }
    }
}

/// Of the axes that propagation has added, keeps those that JAX could hold: whole named ones, which divide evenly.
fn for_callers(graph: &Graph, id: ValueId, sharding: &Sharding) -> Sharding {
    let (value, mut sharding) = (&graph[id], sharding.clone());
    if value.shape.element_count() == 0 {
        return Sharding::replicated(value.shape.rank());
    }
    for (dim, axes) in sharding.dims.iter_mut().enumerate() {
        let declared = value.declared.as_ref().map_or(0, |(declared, _)| declared.dims[dim].len());
        while axes.len() > declared
            && (value.shape.dims[dim] % graph.mesh.size(axes) != 0 || !is_named(&graph.named_axes, axes))
        {
            axes.pop();
        }
    }
    sharding
}

/// Whether the axes are a sequence of named ones. GSPMD's form names none, and allows any.
fn is_named(named: &[Vec<Axis>], axes: &[Axis]) -> bool {
    let starts =
        |name: &Vec<Axis>| !name.is_empty() && axes.strip_prefix(&name[..]).is_some_and(|it| is_named(named, it));
    named.is_empty() || axes.is_empty() || named.iter().any(starts)
}
