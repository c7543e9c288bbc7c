//! How the devices hold the entry's parameters and results.

use super::graph::{Graph, ValueId};
use crate::artifact::Tilings;
use crate::hlo::sharding::{Axis, Sharding};
use crate::hlo::{Alias, Module};

pub struct Boundary {
    pub parameters: Vec<Sharding>,
    pub results: Vec<Sharding>,
    /// Those of the module's donors that have a result of their own shape and sharding.
    pub aliases: Vec<Alias>,
}

/// The results that a donor may take.
#[derive(Clone, Copy, PartialEq)]
enum Partner {
    /// The one that it was paired with, if that is sharded alike.
    OwnAlike,
    AnyAlike,
    /// The one that it was paired with, if no annotation says how that lies.
    OwnOpen,
}

impl Boundary {
    pub fn of(module: &Module, graph: &Graph, shardings: &[Sharding]) -> Self {
        let settled = |ids: &[ValueId]| Vec::from_iter(ids.iter().map(|&id| for_callers(graph, id, &shardings[id.0])));
        let (parameters, results) = (settled(&graph.entry.parameters), settled(&graph.entry.results));
        let mut boundary = Self { parameters, results, aliases: Vec::new() };
        boundary.pair_donors(graph, &module.aliases);
        boundary
    }

    /// Import has paired donors with results by their global shapes alone. A step's state should come back as it went
    /// in, so a donor now takes a result that is sharded as it is. Failing that, one that is free to be.
    fn pair_donors(&mut self, graph: &Graph, offered: &[Alias]) {
        let mut is_taken = vec![false; self.results.len()];
        let mut donors = offered.to_vec();
        for preference in [Partner::OwnAlike, Partner::AnyAlike, Partner::OwnOpen] {
            donors.retain(|&Alias { result: own, parameter }| {
                let (shape, sharding) = (graph[graph.entry.parameters[parameter]].shape, &self.parameters[parameter]);
                let suits = |&result: &usize| {
                    let value = &graph[graph.entry.results[result]];
                    let is_alike = self.results[result] == *sharding;
                    !is_taken[result]
                        && value.shape == shape
                        && (is_alike || preference == Partner::OwnOpen && value.declared.is_none())
                };
                let mut candidates = if preference == Partner::AnyAlike { 0..is_taken.len() } else { own..own + 1 };
                let Some(result) = candidates.find(suits) else { return true };
                (is_taken[result], self.results[result]) = (true, sharding.clone());
                self.aliases.push(Alias { result, parameter });
                false
            });
        }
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
