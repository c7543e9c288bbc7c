//! Brings Python callbacks to one form, and applies the options that bear on custom calls.

use super::ImportOptions;
use crate::array::{ElementType, Shape};
use crate::hlo::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub fn prepare(module: &mut Module, options: &ImportOptions) {
    rename_targets(module, &options.custom_call_symbol);
    let mut holds_callback = vec![false; module.computations.len()];
    for id in module.post_order() {
        holds_callback[id.index()] = module[id].insts.iter().any(|inst| {
            callback(inst).is_some() || inst.op.callees().iter().any(|callee| holds_callback[callee.index()])
        });
    }
    if !holds_callback[module.entry.index()] {
        return;
    }
    // Faults of the devices are for the passes to report.
    let grid = Grid::of(module).unwrap_or(Grid::ONE);
    let mut rewriter = Rewriter {
        holds_callback,
        grid,
        drops_prints: options.drop_prints,
        copies: FxHashMap::default(),
        indices: FxHashMap::default(),
    };
    module.entry = rewriter.copy(module, module.entry, None);
}

fn callback(inst: &Inst) -> Option<&CustomCallSpec> {
    match &inst.op {
        Op::CustomCall(spec) if spec.is_callback() => Some(spec),
        _ => None,
    }
}

pub fn rename_targets(module: &mut Module, symbols: &[(String, String)]) {
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        if let Op::CustomCall(spec) = &mut inst.op
            && let Some((_, symbol)) = symbols.iter().rfind(|(target, _)| *target == spec.target)
        {
            spec.target.clone_from(symbol);
        }
    }
}

/// A file and a line in it.
type Place = (Arc<str>, u32);

/// JAX's call stacks end at each `jit`, so a callback in a library's function has only the library's lines. The user's
/// line is on the call, and a function is copied for each line that calls it.
struct Rewriter {
    holds_callback: Vec<bool>,
    grid: Grid,
    drops_prints: bool,
    copies: FxHashMap<(ComputationId, Option<Place>), ComputationId>,
    /// A number for each address of a Python function.
    indices: FxHashMap<Vec<u8>, usize>,
}

impl Rewriter {
    fn copy(&mut self, module: &mut Module, id: ComputationId, caller: Option<SourceLine>) -> ComputationId {
        if !self.holds_callback[id.index()] {
            return id;
        }
        let key = (id, caller.as_ref().map(|source| (Arc::clone(&source.path), source.line)));
        if let Some(&copy) = self.copies.get(&key) {
            return copy;
        }
        let old = module[id].clone();
        let mut b = Builder::new(module);
        let mut values: Vec<InstId> = Vec::with_capacity(old.insts.len());
        for inst in &old.insts {
            let operands: Vec<InstId> = inst.operands.iter().map(|operand| values[operand.index()]).collect();
            let line = SourceLine::of_stack(inst.origin.source_line.iter().chain(&caller).cloned());
            values.push(if let Some(spec) = callback(inst) {
                b.origin = Arc::new(Origin { source_line: line, ..Origin::clone(&inst.origin) });
                self.callback(&mut b, spec.clone(), &operands, &inst.shape)
            } else {
                let mut op = inst.op.clone();
                op.callees_mut().into_iter().for_each(|callee| *callee = self.copy(b.module, *callee, line.clone()));
                b.origin = Arc::clone(&inst.origin);
                b.push(op, &operands, inst.shape.clone())
            });
        }
        let computation = b.finish(old.name, values[old.root.index()]);
        let copy = module.add(computation);
        self.copies.insert(key, copy);
        copy
    }

    fn callback(
        &mut self,
        b: &mut Builder,
        mut spec: CustomCallSpec,
        mut operands: &[InstId],
        result: &Shape,
    ) -> InstId {
        if self.drops_prints && result.arrays().is_empty() && spec.callback(&b.origin).kind.may_print() {
            return zeros(b, result);
        }
        // Older JAX names the function by its address, in the config and as the first operand.
        if spec.callback_index().is_none() {
            let next = self.indices.len();
            let index = *self.indices.entry(spec.config).or_insert(next);
            if spec.api != CustomCallApi::TypedFfi
                && let [first, rest @ ..] = operands
                && b[*first].shape.as_array().is_some_and(|array| array.rank() == 0 && array.ty.bits() == 64)
            {
                operands = rest;
            }
            (spec.config, spec.api) = (format!("{{index = {index} : ui64}}").into(), CustomCallApi::TypedFfi);
        }
        match only_device(&b.origin).filter(|_| self.grid.is_global && spec.has_side_effect) {
            Some(device) if (0..self.grid.partitions).contains(&device) => {
                on_one_device(b, spec, operands, result, device, self.grid.partitions)
            }
            _ => b.push(Op::CustomCall(Box::new(spec)), operands, result.clone()),
        }
    }
}

fn zeros(b: &mut Builder, shape: &Shape) -> InstId {
    let leaves: Vec<InstId> = (shape.leaves().into_iter())
        .map(|leaf| match leaf {
            Shape::Array(array) => b.full(array, 0.0),
            _ => b.apply(Op::AfterAll, &[]),
        })
        .collect();
    b.nest(shape, &mut leaves.into_iter())
}

fn only_device(origin: &Origin) -> Option<i64> {
    let sharding = origin.sharding.as_ref()?;
    match if let Sharding::Tuple(leaves) = sharding { leaves.first()? } else { sharding } {
        &Sharding::Maximal(device) => Some(device),
        _ => None,
    }
}

/// Outside a `shard_map` every device runs the whole program, but an effect must happen once. So one device makes the
/// call, and hands the results to the others.
fn on_one_device(
    b: &mut Builder,
    spec: CustomCallSpec,
    operands: &[InstId],
    result: &Shape,
    device: i64,
    devices: i64,
) -> InstId {
    b.origin = Arc::new(Origin { sharding: None, ..Origin::clone(&b.origin) });
    let (arguments, nothing) = (b.tuple(operands), b.tuple(&[]));
    let calls = b.computation("calls_back", &[b[arguments].shape.clone()], |b, parameters| {
        let operands = b.elements(parameters[0]);
        b.push(Op::CustomCall(Box::new(spec)), &operands, result.clone())
    });
    let skips = b.computation("skips_callback", &[b[nothing].shape.clone()], |b, _| zeros(b, result));
    let (own, chosen) = (b.apply(Op::PartitionId, &[]), b.int(ElementType::U32, device));
    let is_chosen = b.compare(Direction::Eq, own, chosen);
    let value = b.apply(Op::Conditional(vec![calls, skips]), &[is_chosen, arguments, nothing]);
    let broadcast = CollectiveSpec {
        kind: CollectiveKind::Broadcast,
        groups: vec![(device..devices).chain(0..device).collect()],
        dim: None,
        combiner: None,
        channel: Some(1),
        global_device_ids: false,
    };
    b.map_arrays(value, result, &mut |b, array, shape| {
        b.push(Op::Collective(Box::new(broadcast.clone())), &[array], shape.clone())
    })
}
