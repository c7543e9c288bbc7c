//! A compilation for the PJRT plugin.

use super::compile;
use crate::array::Shape;
use crate::artifact::{Boundary, BoundaryValue, Bundle, Entry, Tiling};
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::sharding::Annotations;
use crate::hlo::{Module, Op};
use crate::import::{self, Placement, Placements};
use crate::options::CompileOptions;
use anyhow::{Context, Result, anyhow, ensure};
use std::collections::{BTreeMap, BTreeSet};

pub fn compile_bundle(mut module: Module, placements: &Placements, options: &CompileOptions) -> Result<Bundle> {
    let entry = module.entry();
    let parameters = Vec::from_iter(entry.parameter_shapes().flat_map(Shape::leaves));
    let mut boundary = Boundary {
        name: module.name.clone(),
        parameters: values(&module, &parameters, &placements.parameters, "parameter")?,
        results: values(&module, &entry.result_shape().leaves(), &placements.results, "result")?,
        targets: name_targets(&mut module),
    };
    let artifact = compile(module, options, "program", &|_| {})?;
    // Where the module leaves a result's sharding open, it stays as it is computed. But JAX holds no padded tiles.
    if let Some(tilings) = artifact.manifest.entries[0].devices.as_ref().and_then(|devices| devices.tilings.as_ref()) {
        let arrays = boundary.results.iter_mut().zip(&placements.results).filter(|(result, _)| result.shape.is_some());
        for ((result, placement), computed) in arrays.zip(&tilings.results) {
            if placement.sharding.is_none() && computed.padding.is_empty() {
                result.tiling.clone_from(computed);
            }
        }
    }
    Ok(Bundle { boundary, artifact })
}

fn values(module: &Module, leaves: &[&Shape], placements: &[Placement], noun: &str) -> Result<Vec<BoundaryValue>> {
    ensure!(leaves.len() == placements.len(), "the plugin takes StableHLO in which no {noun} is a tuple");
    let annotations = Annotations::new(module).map_err(|why| anyhow!(why))?;
    let value = |leaf: &Shape, placement: &Placement| {
        let shape = leaf.as_array().cloned();
        ensure!(shape.iter().all(|shape| shape.dynamic_dims.is_empty()), "the plugin takes no dynamic sizes");
        let tiling = match shape.as_ref().zip(placement.sharding.as_ref()) {
            Some((shape, sharding)) => {
                let tiling = annotations.of_boundary(sharding).map_err(|why| anyhow!(why))?.tiling;
                let divides = tiling.tiles.len() == shape.rank() && tiling.clone().for_sizes(&shape.dims) == tiling;
                ensure!(tiling.is_whole() || divides, "{sharding} does not divide {shape} evenly");
                tiling
            }
            None => Tiling::default(),
        };
        Ok(BoundaryValue { shape, tiling, memory_kind: placement.memory_kind.clone() })
    };
    let numbered = leaves.iter().zip(placements).enumerate();
    numbered.map(|(at, (leaf, placement))| value(leaf, placement).with_context(|| format!("{noun} {at}"))).collect()
}

/// Makes a symbol of each of the user's targets, which in JAX may be any text.
fn name_targets(module: &mut Module) -> BTreeMap<String, String> {
    let insts = module.computations.iter().flat_map(|computation| &computation.insts);
    let targets = BTreeSet::from_iter(insts.filter_map(|inst| match &inst.op {
        Op::CustomCall(spec) if classify(spec) == Ok(CustomCallKind::User) => Some(spec.target.clone()),
        _ => None,
    }));
    let with_symbol = |(number, target): (usize, String)| {
        let symbol = format!("target{number}_{}", Entry::name_from(&target));
        (target, symbol)
    };
    let symbols = Vec::from_iter(targets.into_iter().enumerate().map(with_symbol));
    import::rename_targets(module, &symbols);
    symbols.into_iter().map(|(target, symbol)| (symbol, target)).collect()
}
