//! Chooses among the pipeline's passes, runs them and verifies their work.

use super::pass::{NextPass, Pass};
use super::pipeline::pipeline;
use super::{Evaluator, StoredForms, remove_dead_code, support};
use crate::error::Internal;
use crate::hlo::{self, Detail, HloStage, InModule, Module, Op};
use crate::machine::Machine;
use crate::options::{Flags, suggestion};
use anyhow::{Result, bail, ensure};
use std::slice;

/// XLA's passes whose work one of ours does, for `opt --passes`.
const XLA_NAMES: [(&str, &str); 9] = [
    ("algsimp", "simplify"),
    ("call-inliner", "inline-calls"),
    ("constant_folding", "simplify"),
    ("cse", "simplify"),
    ("dot-merger", "merge-dots"),
    ("dynamic_padder", "remove-dynamic-dims"),
    ("fusion", "fuse"),
    ("loop-double-buffer-transformer", "double-buffer-loops"),
    ("priority-fusion", "fuse"),
];

/// Runs one pass, removes the dead code that it leaves, and in a debug build verifies the modules.
/// `stage` is what held of them before it. `watch` is told the position of each.
fn run(pass: &Pass, modules: &mut [Module], stage: HloStage, watch: &dyn Fn(usize, NextPass)) -> Result<()> {
    if pass.is_for_devices && modules.iter().all(|module| hlo::Grid::declared(module).count() == 1) {
        return Ok(());
    }
    let name = pass.name;
    modules.iter().enumerate().for_each(|(position, module)| watch(position, NextPass { name, module }));
    (pass.work)(modules)?;
    for module in modules {
        remove_dead_code(module);
        log::debug!("after {name}:\n{}", hlo::print_with(module, Detail { large_constants: false, ..Detail::ALL }));
        if cfg!(debug_assertions) {
            hlo::verify_stage(module, pass.stage.max(stage))
                .map_err(|faults| Internal(format!("{name} broke the module: {faults}")))?;
        }
    }
    Ok(())
}

/// Runs the pipeline, less what the flags disable, on the modules of one artifact. `watch` is also told the position
/// of the module that a pass is for.
pub fn optimize_all(
    modules: &mut [Module],
    machine: &Machine,
    flags: &Flags,
    evaluator: Option<Evaluator>,
    shared: Option<&StoredForms>,
    watch: &(dyn Fn(usize, NextPass) + Sync),
) -> Result<()> {
    let passes = pipeline(machine, flags, evaluator, shared);
    let chosen = chosen_by_flags(&passes, flags)?;
    let count = modules.len();
    for (position, module) in modules.iter().enumerate() {
        support::check_support(module, machine).map_err(|error| InModule::mark(error.into(), position, count))?;
    }
    let (mut had_control_flow, mut stage) = (vec![None; modules.len()], HloStage::Imported);
    for pass in chosen {
        if pass.is_joint {
            run(pass, modules, stage, watch)?;
        } else {
            for (position, (module, had)) in modules.iter_mut().zip(&mut had_control_flow).enumerate() {
                if !pass.is_for_control_flow || *had.get_or_insert_with(|| has_control_flow(module)) {
                    run(pass, slice::from_mut(module), stage, &|_, next| watch(position, next))
                        .map_err(|error| InModule::mark(error, position, count))?;
                }
            }
        }
        stage = pass.stage.max(stage);
    }
    Ok(())
}

/// As [`optimize_all`], for one module.
#[cfg(test)]
pub fn optimize(
    module: &mut Module,
    machine: &Machine,
    flags: &Flags,
    evaluator: Option<Evaluator>,
    watch: &(dyn Fn(NextPass) + Sync),
) -> Result<()> {
    optimize_all(slice::from_mut(module), machine, flags, evaluator, None, &|_, next| watch(next))
}

/// Runs the named passes in their order, each after the needed passes that it counts on.
pub fn run_passes(
    module: &mut Module,
    names: &[String],
    machine: &Machine,
    flags: &Flags,
    evaluator: Option<Evaluator>,
    watch: &dyn Fn(NextPass),
) -> Result<()> {
    let passes = pipeline(machine, flags, evaluator, None);
    let chosen = chosen_by_name(&passes, names)?;
    support::check_support(module, machine)?;
    remove_dead_code(module);
    let mut stage = HloStage::Imported;
    for pass in chosen {
        run(pass, slice::from_mut(module), stage, &|_, next| watch(next))?;
        stage = pass.stage.max(stage);
    }
    Ok(())
}

/// The passes that can run, once each in the pipeline's order, with whether they are needed.
pub fn list_passes(machine: &Machine, flags: &Flags, evaluator: Option<Evaluator>) -> Vec<(&'static str, bool)> {
    let passes = pipeline(machine, flags, evaluator, None);
    let mut listed = Vec::new();
    for pass in passes.iter().filter(|pass| pass.is_available) {
        let entry = (pass.name, is_needed(&passes, pass.name));
        if !listed.contains(&entry) {
            listed.push(entry);
        }
    }
    listed
}

fn has_control_flow(module: &Module) -> bool {
    module.entry().insts.iter().any(|inst| matches!(inst.op, Op::While { .. } | Op::Conditional(_)))
}

fn is_needed(passes: &[Pass], name: &str) -> bool {
    passes.iter().any(|pass| pass.name == name && pass.is_needed)
}

fn check_name(passes: &[Pass], name: &str) -> Result<()> {
    let names = || passes.iter().map(|pass| pass.name);
    ensure!(
        names().any(|known| known == name),
        "no pass is called {name:?}; {}",
        suggestion(name, names()).unwrap_or_else(|| "`xla-aot opt --list-passes` lists them".into())
    );
    Ok(())
}

fn chosen_by_flags<'p, 'a>(passes: &'p [Pass<'a>], flags: &Flags) -> Result<Vec<&'p Pass<'a>>> {
    let (disabled, only) = (&flags.xla_disable_hlo_passes, &flags.xla_enable_hlo_passes_only);
    ensure!(
        disabled.is_empty() || only.is_empty(),
        "--xla_disable_hlo_passes and --xla_enable_hlo_passes_only cannot be used together"
    );
    if let Some(name) = disabled.iter().find(|name| is_needed(passes, name)) {
        bail!("--xla_disable_hlo_passes names {name}, without which no code can be generated");
    }
    // Not an error, since the same XLA_FLAGS may name XLA's own passes for XLA.
    for fault in disabled.iter().chain(only).filter_map(|name| check_name(passes, name).err()) {
        log::warn!("{fault}");
    }
    let is_chosen = |pass: &&Pass| {
        let is_in = |names: &[String]| names.iter().any(|name| name == pass.name);
        let is_allowed = !is_in(disabled) && (only.is_empty() || is_in(only) || is_needed(passes, pass.name));
        pass.is_available && pass.is_enabled && is_allowed
    };
    Ok(passes.iter().filter(is_chosen).collect())
}

/// Needed passes keep their order, and the others may come in any between them.
fn chosen_by_name<'p, 'a>(passes: &'p [Pass<'a>], names: &[String]) -> Result<Vec<&'p Pass<'a>>> {
    let available: Vec<&Pass> = passes.iter().filter(|pass| pass.is_available).collect();
    let (mut chosen, mut open) = (Vec::new(), 0);
    // XLA's `dce` has no pass of its own here, since dead code never outlives one.
    for name in names.iter().filter(|&name| name != "dce") {
        let name = XLA_NAMES.iter().find(|(xla, _)| xla == name).map_or(name.as_str(), |&(_, ours)| ours);
        check_name(passes, name)?;
        let Some(position) = (open..available.len()).find(|&position| available[position].name == name) else {
            ensure!(available.iter().any(|pass| pass.name == name), "{name} does not apply to this target and options");
            bail!("{name} cannot run after {}", available[open - 1].name);
        };
        let between = &available[open..position];
        chosen.extend(between.iter().filter(|pass| pass.is_needed).chain([&available[position]]));
        open = available[..=position].iter().rposition(|pass| pass.is_needed).map_or(0, |last| last + 1);
    }
    Ok(chosen)
}
