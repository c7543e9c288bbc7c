//! Makes a program for each device of a module whose arrays are global.
//!
//! Outside a `shard_map` every device computes the whole of each array. On the way in it slices out its tile, and on
//! the way out the tiles are gathered. The two cancel where they meet, as they do at the entry's edge.

use super::on_this_device;
use crate::array::{ArrayShape, Shape};
use crate::artifact::{Devices, Tiling, Tilings};
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::manual::{ManualEdge, TO_TILE_TARGET, TO_WHOLE_TARGET};
use crate::hlo::*;
use crate::passes::rewrite::rewrite_computation;
use crate::passes::wrap_entry::wrap_entry;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What a module that was just read runs on, if that is more than one device.
pub fn devices(module: &Module) -> Result<Option<Devices>, Diagnostics> {
    let grid = Grid::of(module)?;
    Ok((grid.count() > 1).then(|| Devices {
        groups: Default::default(),
        replicas: grid.replicas as usize,
        partitions: grid.partitions as usize,
        tilings: grid.is_global.then(|| edge_tilings(module)),
    }))
}

pub fn partition(module: &mut Module) -> Result<(), Diagnostics> {
    let devices = devices(module)?;
    let partitions = devices.as_ref().map_or(1, |devices| devices.partitions as i64);
    if partitions == 1 && is_annotated(module) {
        log::warn!("the module has sharding annotations but is not partitioned, so it runs whole on one device");
    }
    module.partition_count = partitions;
    if let Some(tilings) = devices.and_then(|devices| devices.tilings) {
        tile_edge(module, &tilings);
        module.post_order().into_iter().for_each(|id| resolve_edges(module, id));
    }
    // They describe global arrays, and would be handed on to whatever passes make.
    module.frontend_attributes.retain(|key, _| !key.starts_with("xla.sdy."));
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        if inst.origin.sharding.is_some() || !inst.origin.frontend_attributes.is_empty() {
            let origin = Arc::make_mut(&mut inst.origin);
            origin.sharding = None;
            origin.frontend_attributes.retain(|key, _| !key.starts_with("xla.sdy."));
        }
    }
    Ok(())
}

fn is_annotated(module: &Module) -> bool {
    fn spreads(sharding: &Sharding) -> bool {
        match sharding {
            Sharding::Tiled { devices, .. } => devices.len() > 1,
            Sharding::Tuple(leaves) => leaves.iter().any(spreads),
            _ => false,
        }
    }
    let mut insts = module.computations.iter().flat_map(|computation| &computation.insts);
    module.partition_count > 1 || insts.any(|inst| inst.origin.sharding.as_ref().is_some_and(spreads))
}

fn manual_edge(module: &Module, computation: &Computation, inst: &Inst) -> Option<ManualEdge> {
    ManualEdge::of(module, computation, inst).expect("an edge that the grid has checked")
}

/// Whether an instruction gives its operands' arrays unchanged.
fn is_transparent(computation: &Computation, inst: &Inst) -> bool {
    let operands = inst.operands.iter().flat_map(|&operand| computation[operand].shape.leaves());
    let passes_on = match &inst.op {
        Op::Tuple | Op::Reshape | Op::Copy => true,
        Op::CustomCall(spec) => classify(spec) == Ok(CustomCallKind::Annotation),
        _ => false,
    };
    passes_on && operands.eq(inst.shape.leaves())
}

/// A parameter is tiled if only `shard_map`s read it, all alike, and a result if it comes straight from one.
fn edge_tilings(module: &Module) -> Tilings {
    #[derive(Clone)]
    enum Source {
        Parameter(usize),
        Tiled(Tiling),
    }
    let entry = module.entry();
    let counts: Vec<usize> = entry.parameter_shapes().map(|shape| shape.arrays().len()).collect();
    let mut wanted: Vec<Option<Tiling>> = vec![None; counts.iter().sum()];
    let mut want = |source: &Source, tiling: &Tiling| {
        if let &Source::Parameter(number) = source {
            let is_agreed = wanted[number].as_ref().is_none_or(|earlier| earlier == tiling);
            wanted[number] = Some(if is_agreed { tiling.clone() } else { Tiling::default() });
        }
    };
    let mut sources: Vec<Vec<Source>> = Vec::with_capacity(entry.insts.len());
    for inst in &entry.insts {
        let count = inst.shape.arrays().len();
        let read = || inst.operands.iter().flat_map(|operand| &sources[operand.index()]);
        let own = match (&inst.op, manual_edge(module, entry, inst)) {
            (&Op::Parameter(number), _) => {
                (counts[..number].iter().sum()..).take(count).map(Source::Parameter).collect()
            }
            (&Op::GetTupleElement(position), _) => {
                let Shape::Tuple(elements) = &entry[inst.operands[0]].shape else { unreachable!("a verified operand") };
                let skipped: usize = elements[..position].iter().map(|shape| shape.arrays().len()).sum();
                sources[inst.operands[0].index()][skipped..][..count].to_vec()
            }
            _ if is_transparent(entry, inst) => read().cloned().collect(),
            (_, edge) => {
                let whole = || std::iter::repeat(Tiling::default());
                let (taken, given) = match edge {
                    Some(edge) if edge.enters => (edge.tilings, Vec::new()),
                    edge => (Vec::new(), edge.map_or_else(Vec::new, |edge| edge.tilings)),
                };
                read().zip(taken.into_iter().chain(whole())).for_each(|(source, tiling)| want(source, &tiling));
                given.into_iter().chain(whole()).take(count).map(Source::Tiled).collect()
            }
        };
        sources.push(own);
    }
    let parameters: Vec<Tiling> = wanted.into_iter().map(Option::unwrap_or_default).collect();
    let result = |source: &Source| match source {
        &Source::Parameter(number) => parameters[number].clone(),
        Source::Tiled(tiling) => tiling.clone(),
    };
    let mut results: Vec<Tiling> = sources[entry.root.index()].iter().map(result).collect();
    // A result lies where the parameter that is donated to it did, which may have another shape of the same size.
    let parameter_shapes: Vec<&ArrayShape> = entry.parameter_shapes().flat_map(Shape::arrays).collect();
    let (result_shapes, mut parameters) = (entry.result_shape().arrays(), parameters);
    for &Alias { result, parameter } in &module.aliases {
        if parameter_shapes[parameter] != result_shapes[result] {
            parameters[parameter] = Tiling::default();
        }
        results[result] = parameters[parameter].clone();
    }
    Tilings { parameters, results }
}

/// Has the entry take and give tiles, through edges of the older form.
fn tile_edge(module: &mut Module, tilings: &Tilings) {
    let call = |b: &mut Builder, target: &str, operand, shape: ArrayShape, sharding: Option<Sharding>| {
        b.origin =
            Arc::new(Origin { sharding, frontend_attributes: FrontendAttributes::new(), ..Origin::clone(&b.origin) });
        let spec = CustomCallSpec { target: target.into(), ..CustomCallSpec::seed() };
        b.push(Op::CustomCall(Box::new(spec)), &[operand], shape)
    };
    let shapes: Vec<Shape> = module.entry().parameter_shapes().cloned().collect();
    let (mut parameters, mut results) = (tilings.parameters.iter(), tilings.results.iter());
    wrap_entry(
        module,
        |b, number| {
            let own: Vec<&Tiling> = parameters.by_ref().take(shapes[number].arrays().len()).collect();
            let next = std::cell::RefCell::new(own.iter());
            let tile = |whole: &ArrayShape| next.borrow_mut().next().expect("a tiling").tile_shape(whole).into();
            let (parameter, mut own) = (b.parameter(shapes[number].map_arrays(&tile)), own.iter());
            b.map_arrays(parameter, &shapes[number], &mut |b, tile, whole| match own.next().expect("a tiling") {
                tiling if tiling.is_whole() => tile,
                &tiling => call(b, TO_WHOLE_TARGET, tile, whole.clone(), Some(tiling.into())),
            })
        },
        |b, value| {
            b.map_arrays(value, &b[value].shape.clone(), &mut |b, value, whole| match results.next().expect("a tiling")
            {
                tiling if tiling.is_whole() => value,
                tiling => {
                    let annotated = call(b, "Sharding", value, whole.clone(), Some(tiling.into()));
                    call(b, TO_TILE_TARGET, annotated, tiling.tile_shape(whole), None)
                }
            })
        },
    );
}

fn resolve_edges(module: &mut Module, id: ComputationId) {
    let computation = &module[id];
    let facts = |inst| (manual_edge(module, computation, inst), is_transparent(computation, inst));
    let mut facts = computation.insts.iter().map(facts).collect::<Vec<_>>().into_iter();
    // For each gathered array, the tile that it was made of.
    let mut tiles: FxHashMap<InstId, (InstId, Tiling)> = FxHashMap::default();
    rewrite_computation(module, id, |b, inst, operands| {
        let (edge, is_transparent) = facts.next().expect("an entry for each instruction");
        if let Op::GetTupleElement(position) = inst.op {
            return Some(b.element(operands[0], position));
        }
        if edge.is_none() && (!is_transparent || inst.op == Op::Tuple) {
            return None;
        }
        let mut leaves: Vec<InstId> = operands.iter().flat_map(|&operand| b.leaves(operand)).collect();
        if let Some(ManualEdge { enters, tilings, .. }) = edge {
            let arrays: Vec<&mut InstId> = leaves.iter_mut().filter(|leaf| b[**leaf].shape != Shape::Token).collect();
            for (array, tiling) in arrays.into_iter().zip(tilings).filter(|(_, tiling)| !tiling.is_whole()) {
                *array = match tiles.get(array) {
                    Some((tile, known)) if enters && *known == tiling => *tile,
                    _ if enters => slice_tile(b, *array, &tiling),
                    _ => {
                        let whole = gather_tiles(b, *array, &tiling);
                        tiles.insert(whole, (*array, tiling));
                        whole
                    }
                };
            }
        }
        Some(b.nest(&inst.shape, &mut leaves.into_iter()))
    });
}

fn slice_tile(b: &mut Builder, whole: InstId, tiling: &Tiling) -> InstId {
    let tile = tiling.tile_shape(b.array(whole));
    let mut corners: Vec<(usize, Vec<i64>)> = tiling.corners(&tile).collect();
    corners.sort_unstable();
    let start = |dim: usize| on_this_device(b, &corners.iter().map(|(_, corner)| corner[dim]).collect::<Vec<_>>());
    let starts: Vec<InstId> = (0..tile.rank()).map(start).collect();
    b.dynamic_slice(whole, &starts, &tile.dims)
}

fn gather_tiles(b: &mut Builder, tile: InstId, tiling: &Tiling) -> InstId {
    let (shape, copies) = (b.array(tile).clone(), tiling.copies());
    let group = |copy| tiling.holders[copy..].iter().step_by(copies).map(|&device| device as i64).collect();
    let spec = CollectiveSpec {
        kind: CollectiveKind::AllGather,
        groups: (0..copies).map(group).collect(),
        dim: Some(0),
        combiner: None,
        channel: Some(1),
        global_device_ids: true,
    };
    let stacked = |count: usize| [&[count as i64], &shape.dims[..]].concat();
    let one = b.reshape(tile, &stacked(1));
    let all = b.push(Op::Collective(Box::new(spec)), &[one], ArrayShape::new(shape.ty, stacked(tiling.tile_count())));
    let grid = b.reshape(all, &[&tiling.tiles[..], &shape.dims].concat());
    let interleaved: Vec<usize> = (0..shape.rank()).flat_map(|dim| [dim, shape.rank() + dim]).collect();
    let placed = b.transpose(grid, &interleaved);
    b.reshape(placed, &tiling.whole_shape(&shape).dims)
}
