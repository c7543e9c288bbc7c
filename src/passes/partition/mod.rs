//! Makes a program for each device of a module whose arrays are global.
//!
//! ```text
//! graph      the arrays, and the operations between them, with calls and tuples gone
//! rules      for each operation, the factors that its arrays' dimensions share, as in an einsum
//! propagate  a sharding for each array, spread from the annotations along the factors
//! choose     for each operation, the axes of each factor for which the least is moved
//! emit       each operation on tiles (`local`), and the collectives between them (`reshard`)
//! ```
//!
//! Within a `shard_map` the arrays are already tiles along its manual axes, so there the same work is done with only
//! the other axes.

mod boundary;
mod choose;
mod classes;
mod emit;
mod graph;
mod halo;
mod local;
mod prepare;
mod propagate;
mod reshard;
mod rule;
mod rules;
mod scans;
mod spmd;
#[cfg(test)]
mod tests;

use crate::artifact::{Devices, Tilings};
use crate::hlo::sharding::drop_annotations;
use crate::hlo::{Alias, Diagnostics, Grid, Module};
use crate::options::NOTE;
use boundary::Boundary;
use graph::Graph;
use propagate::{Precedence, propagate};
use std::sync::Arc;

/// A program that fails to divide its arrays fails in many places, and the first few tell why.
const MOST_NOTES: usize = 5;

struct Partitioned {
    module: Module,
    tilings: Tilings,
    /// An estimate of a device's traffic and work, in bytes.
    cost: f64,
    /// What replicates large arrays.
    notes: Vec<String>,
}

/// What a module that was just read runs on, if that is more than one device, and the results that may overwrite
/// parameters there. This partitions it to find out.
pub fn devices(module: &Module) -> Result<(Option<Devices>, Vec<Alias>), Diagnostics> {
    let grid = Grid::of(module)?;
    let (tilings, aliases) = match grid.is_global.then(|| partitioned(module, grid)).transpose()? {
        Some(Partitioned { tilings, module, .. }) => (Some(tilings), module.aliases),
        None => (None, module.aliases.clone()),
    };
    Ok(((grid.count() > 1).then(|| Devices::new(grid.replicas as usize, grid.partitions as usize, tilings)), aliases))
}

pub fn partition(module: &mut Module) -> Result<(), Diagnostics> {
    let grid = Grid::of(module)?;
    if grid.is_global {
        let Partitioned { module: local, notes, .. } = partitioned(module, grid)?;
        notes.iter().take(MOST_NOTES).for_each(|note| log::warn!(target: NOTE, "{note}"));
        if let more @ 1.. = notes.len().saturating_sub(MOST_NOTES) {
            log::warn!(target: NOTE, "{more} more operations replicate large arrays");
        }
        *module = local;
    }
    module.partition_count = grid.partitions;
    // They describe global arrays, and would be handed on to whatever passes make.
    drop_annotations(module);
    module.frontend_attributes.retain(|key, _| !key.starts_with("xla.sdy."));
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        if inst.origin.frontend_attributes.keys().any(|key| key.starts_with("xla.sdy.")) {
            Arc::make_mut(&mut inst.origin).frontend_attributes.retain(|key, _| !key.starts_with("xla.sdy."));
        }
    }
    Ok(())
}

/// No one way to settle conflicts suits every program, so this tries each and keeps the cheapest.
fn partitioned(module: &Module, grid: Grid) -> Result<Partitioned, Diagnostics> {
    let source = prepare::prepare(module, grid);
    let graph = Graph::of(&source, grid)?;
    let mut outcomes = Vec::from(Precedence::ALL.map(|precedence| propagate(&graph, precedence)));
    outcomes.dedup();
    outcomes.iter_mut().for_each(|shardings| scans::gather_scanned_arrays(&graph, shardings));
    let emit = |shardings: &Vec<_>| emit::emit(&source, &graph, shardings, &Boundary::of(&source, &graph, shardings));
    Ok(outcomes.iter().map(emit).min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("an outcome"))
}
