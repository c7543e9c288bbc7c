//! Packs an operand of a contraction ahead of time, into the panels that its tiles read: a constant when compiling,
//! and a loop's invariant before the loop.
//!
//! The fusion then takes the panels, and views them as the array that they were. So it is right under any tiling. Under
//! one whose tiles are a panel wide, the view's index arithmetic folds away and each tile reads contiguous memory.
//!
//! Any other fusion can read through the same view, as the gather of a tied embedding does. So a constant is stored in
//! one form for all its uses in all the modules: `uses` finds them, `choice` picks the form, and `versions` adapts them.
//!
//! Code for several processors shares its constants too. The best chooses as if it were alone, and the others follow
//! with tiles that divide its panels.
//!
//! A quantised operand's scales go in panels too. On every target, weights of 4 bits or fewer are packed into words.

mod choice;
mod hoisting;
mod layout;
mod sources;
#[cfg(test)]
mod tests;
mod uses;
mod versions;

use super::rewrite::{rewrite_computation, unfused_computations};
use crate::array::Array;
use crate::hlo::{ComputationId, Inst, InstId, Module, Op};
use crate::machine::Machine;
use crate::options::Flags;
use choice::choose_forms;
use hoisting::hoist_packing;
use layout::Layout;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use uses::Constant;
use versions::Versions;

/// A fusion's operand, as panels.
struct Packed {
    parameter: usize,
    layout: Layout,
    panels: Array,
}

/// The packed operands of one module's fusions, by caller and instruction.
type PackedOperands = FxHashMap<(ComputationId, InstId), Vec<Packed>>;

/// The form in which the code for earlier processors reads each constant. `None` is row-major.
#[derive(Default)]
pub struct StoredForms(RefCell<FxHashMap<Array, Option<(Layout, Array)>>>);

/// Runs on fused modules. `shared` is for an object with code for several processors.
pub fn prepack(modules: &mut [Module], machine: &Machine, flags: &Flags, shared: Option<&StoredForms>) {
    let earlier = shared.map(|shared| shared.0.borrow().clone()).unwrap_or_default();
    let new_versions = |_: &Module| Versions::new(*machine, flags, !earlier.is_empty());
    let mut versions: Vec<Versions> = modules.iter().map(new_versions).collect();
    let is_settled = |constant: &Constant| earlier.contains_key(&constant.array) && !constant.is_needed_whole;
    let (settled, mut constants): (Vec<_>, Vec<_>) =
        uses::constants(modules, &mut versions).into_iter().partition(is_settled);
    let mut chosen = choose_forms(&constants, modules, &mut versions);
    chosen.extend(settled.iter().map(|it| vec![earlier[&it.array].clone().map(|(layout, _)| layout); it.uses.len()]));
    constants.extend(settled);

    let mut packed: Vec<PackedOperands> = modules.iter().map(|_| FxHashMap::default()).collect();
    for (constant, forms) in constants.into_iter().zip(chosen) {
        let mut stored: FxHashMap<Layout, Array> =
            earlier.get(&constant.array).into_iter().flatten().cloned().collect();
        let first = forms.first().cloned().flatten();
        for (it, layout) in constant.uses.iter().zip(forms).filter_map(|(it, form)| Some((it, form?))) {
            let panels = stored.entry(layout.clone()).or_insert_with(|| layout.pack(&constant.array)).clone();
            let operands = packed[it.module].entry((it.caller, it.fusion)).or_default();
            // The operand that the tiles would have in panels gets the first claim on them.
            let position = if it.panels.is_some() { 0 } else { operands.len() };
            operands.insert(position, Packed { parameter: it.parameter, layout, panels });
        }
        if let Some(shared) = shared {
            let form = first.map(|layout| (layout.clone(), stored[&layout].clone()));
            shared.0.borrow_mut().entry(constant.array.clone()).or_insert(form);
        }
        if stored.is_empty() {
            continue;
        }
        let mut widths = Vec::from_iter(stored.keys().map(|layout| layout.width));
        widths.sort_unstable();
        log::debug!("{} is stored in panels of the widths {widths:?}", constant.array.shape());
    }
    for ((module, versions), packed) in modules.iter_mut().zip(&mut versions).zip(packed) {
        use_panels(module, versions, &packed);
    }
}

fn use_panels(module: &mut Module, versions: &mut Versions, packed: &PackedOperands) {
    for caller in unfused_computations(module) {
        let may_gain =
            |(id, inst): (InstId, &Inst)| matches!(inst.op, Op::While { .. }) || packed.contains_key(&(caller, id));
        if !module[caller].iter().any(may_gain) {
            continue;
        }
        let mut ids = module[caller].ids();
        rewrite_computation(module, caller, |b, inst, operands| {
            let id = ids.next()?;
            let Op::Fusion(spec) = &inst.op else { return hoist_packing(b, inst, *operands.first()?, versions) };
            let packed = packed.get(&(caller, id))?;
            let (mut spec, mut operands) = (spec.clone(), operands.to_vec());
            for Packed { parameter, layout, panels } in packed {
                *spec = versions.reading(b.module, &spec, *parameter, layout);
                operands[*parameter] = b.constant(panels.clone());
            }
            Some(b.push(Op::Fusion(spec), &operands, inst.shape.clone()))
        });
    }
}
