//! A compilation from end to end.

mod bound_shards;
mod bundle;
mod dump;
mod entries;
mod event;
pub mod golden;
mod inspect;
mod stage;
pub mod tune;

pub use bundle::compile_bundle;
pub use dump::file_name_part;
pub use entries::{EntryModules, bind, callers_signature, check_dimensions, values_to_bind};
pub use event::{Event, Watch};
pub use inspect::Inspection;
pub use stage::{Printed, Stage, apply_passes, list_passes, reach_stage};

use crate::array::Array;
use crate::artifact::{
    Architecture, Artifact, Devices, Manifest, Output, Parameter, Signature, Site, TargetManifest, format_version_for,
};
use crate::emit::cpu::{CpuTarget, emit_cpu};
use crate::emit::cuda::{self, Build, emit_cuda, gpu_machine};
use crate::emit::link::link;
use crate::emit::{Emitted, LlvmIr, parallel};
use crate::hlo::{Alias, Diagnostics, FusionSpec, Grid, InModule, Module, Op};
use crate::import::check_none_hoisted;
use crate::lower::{Fusion, Lowered, Schedule};
use crate::machine::{Machine, Processor};
use crate::options::{CompileOptions, EmitKind, Flags, HoistedConstants, Target, spelling};
use crate::passes::{self, Evaluator, StoredForms};
use crate::plan::{Program, plan, share_launches};
use crate::runtime::{Executable, HostIo, LoadOptions};
use anyhow::{Result, ensure};
use entries::Outline;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;

/// The arrays that a module declares.
pub fn signature(module: &Module) -> Signature {
    let entry = module.entry();
    let mut parameters = Vec::new();
    for &id in &entry.parameters {
        let (origin, shape) = (&entry[id].origin, &entry[id].shape);
        let name = origin.op_name.as_ref().unwrap_or(&origin.name);
        for (position, array) in shape.arrays().into_iter().enumerate() {
            let name = if shape.as_array().is_some() { name.clone() } else { format!("{name}.{position}") };
            parameters.push(Parameter { name, shape: array.clone() });
        }
    }
    let named = module.result_names().into_iter().zip(entry.result_shape().arrays());
    let mut results: Vec<_> = named.map(|(name, shape)| Output { name, shape: shape.clone(), alias: None }).collect();
    set_aliases(&mut results, &module.aliases);
    Signature { parameters, results }
}

fn set_aliases(results: &mut [Output], aliases: &[Alias]) {
    results.iter_mut().for_each(|result| result.alias = None);
    aliases.iter().for_each(|alias| results[alias.result].alias = Some(alias.parameter));
}

/// The arrays of a run of all the module's devices, and how many those are.
pub fn global_signature(module: &Module) -> Result<(Signature, usize)> {
    let (declared, grid) = (callers_signature(module), Grid::of(module)?);
    let stacked = Devices::new(grid.replicas as usize, grid.partitions as usize, None);
    Ok((if grid.count() == 1 || grid.is_global { declared } else { stacked.global(&declared) }, grid.count()))
}

/// `default_name` is made a C identifier and used unless the options name the model.
pub fn compile(module: Module, options: &CompileOptions, default_name: &str, watch: Watch) -> Result<Artifact> {
    compile_entries(vec![module.into()], options, default_name, watch)
}

/// As [`compile`], for an artifact with these entries. [`InModule`] tells which entry a fault is in.
pub fn compile_entries(
    entries: Vec<EntryModules>,
    options: &CompileOptions,
    default_name: &str,
    watch: Watch,
) -> Result<Artifact> {
    let (outline, modules) = Outline::of(entries)?;
    let owners = outline.owners();
    let work = |modules, watch: Watch| make_artifact(outline, modules, options, default_name, watch, program_of_levels);
    dump::with_dumps(modules, options, watch, work, |artifact| Some(artifact)).map_err(|error| {
        let Some(routine) = InModule::of(&error) else { return error };
        InModule::mark(error, owners[routine], owners.len())
    })
}

/// As [`compile_entries`], for an artifact that is kept. Whoever calls that must know what each parameter is for.
pub fn compile_to_keep(
    entries: Vec<EntryModules>,
    options: &CompileOptions,
    default_name: &str,
    watch: Watch,
) -> Result<Artifact> {
    if options.hoisted_constants.unwrap_or_default() == HoistedConstants::Error {
        for (position, entry) in entries.iter().enumerate() {
            let mark = |fault| InModule::mark(Diagnostics::from(fault).into(), position, entries.len());
            check_none_hoisted(&entry.module).map_err(mark)?;
        }
    }
    compile_entries(entries, options, default_name, watch)
}

/// An artifact of a fused module, with these kernels for its fusions. `adjust` may change its steps.
fn artifact_of_lowered(
    module: Module,
    lowered: FxHashMap<FusionSpec, Lowered>,
    options: &CompileOptions,
    flags: &Flags,
    adjust: impl Fn(&mut Vec<crate::artifact::Step>),
) -> Result<Artifact> {
    let ((outline, modules), lowered) = (Outline::of(vec![module.into()])?, [lowered]);
    make_artifact(outline, modules, options, "candidate", &|_| {}, |modules, _, _, _| {
        let mut program = plan(&modules, &lowered, flags, None)?;
        adjust(&mut program.routines[0].steps);
        Ok(program)
    })
}

/// `program` turns the modules into what is emitted, once for each build.
fn make_artifact(
    mut outline: Outline,
    modules: Vec<Module>,
    options: &CompileOptions,
    default_name: &str,
    watch: Watch,
    program: impl Fn(Vec<Module>, &[Level], Option<&mut Vec<Site>>, Watch) -> Result<Program>,
) -> Result<Artifact> {
    let (target, name) = (options.checked_target()?, options.model_name(default_name)?);
    let has_devices = outline.entries[0].devices.is_some();
    let mut used =
        BTreeMap::from([("matmul-precision".into(), spelling(&options.matmul_precision.unwrap_or_default()))]);
    used.extend(options.flags.recorded());
    if !options.bind.is_empty() {
        used.insert("bind".into(), "true".into());
    }
    if modules.iter().any(|module| module.random_constant_count > 0) {
        used.insert("elided-constants".into(), "random".into());
    }
    if !options.features.is_empty() {
        used.insert("target_features".into(), options.features.join(","));
    }
    let llvm_ir =
        (options.emit.contains(&EmitKind::LlvmIr) || options.flags.xla_embed_ir_in_executable).then(LlvmIr::default);
    let listener = &|emitted: Emitted| match emitted {
        Emitted::Progress { done, total } => watch(Event::Progress { done, total }),
        Emitted::Llvm(part) => {
            llvm_ir.iter().filter(|_| part.is_optimized).for_each(|listing| listing.add(part));
            watch(Event::Llvm(part));
        }
    };
    let object_host = cuda::object::host(options, has_devices)?;
    used.extend(object_host.iter().map(|host| ("triple".into(), host.triple.name.into())));
    let shard_files = outline.store_shards(&name, options.only_device);
    let (entries, scratch_bytes, target, libraries, mut files) = match target {
        Target::Cpu => {
            let is_alone = !has_devices || !options.emit.contains(&EmitKind::Exe);
            ensure!(
                is_alone,
                "--emit=exe runs one device, but the module is for several; use xla-aot run, or give --num_partitions=1"
            );
            let of_levels = CpuTarget::options_of_levels(options)?;
            let cpus: Vec<_> = of_levels.iter().map(CpuTarget::of).collect::<Result<_>>()?;
            let mut sites = options.emit.contains(&EmitKind::Profile).then(Vec::new);
            ensure!(
                sites.is_none() || cpus.len() == 1,
                "a profile is of the code for one processor, but --cpu names several"
            );
            let (triple, routines) = (cpus[0].triple, modules.len());
            let levels = Vec::from_iter(cpus.iter().map(|cpu| cpu.machine).zip(&of_levels));
            let program = program(modules, &levels, sites.as_mut(), watch)?;
            let (entries, scratch_bytes) = outline.complete(&Vec::from_iter(program.routines.chunks(routines)));
            watch(Event::Stage("emit"));
            let wants_assembly = options.emit.contains(&EmitKind::Asm);
            let (mut manifest, mut files) =
                emit_cpu(&program, &cpus, &name, &entries, scratch_bytes, wants_assembly, listener)?;
            link(&mut files, options, &name, &entries, triple, &manifest.custom_calls)?;
            manifest.profile = sites;
            used.extend([("triple".into(), manifest.triple.clone()), ("cpu".into(), manifest.cpu.clone())]);
            (entries, scratch_bytes, TargetManifest::Cpu(manifest), triple.libraries().into(), files)
        }
        Target::Cuda => {
            let program =
                |modules, machine, build: &_, watch: Watch| program(modules, &[(machine, build)], None, watch);
            let (architectures, programs) = lower_builds(modules, options, watch, program)?;
            let (entries, scratch_bytes) =
                outline.complete(&Vec::from_iter(programs.iter().map(|it| &it.routines[..])));
            watch(Event::Stage("emit"));
            let builds =
                architectures.iter().zip(&programs).map(|(architectures, program)| Build { architectures, program });
            let (manifest, files) = emit_cuda(&Vec::from_iter(builds), options, &name, listener)?;
            let architectures = Vec::from_iter(manifest.architectures().into_iter().map(String::from));
            used.insert("arch".into(), architectures.join(","));
            let needs = [("cuda", true), ("cublasLt", !manifest.matmuls().is_empty()), ("nccl", has_devices)];
            let libraries: Vec<_> =
                needs.into_iter().filter_map(|(library, is_needed)| is_needed.then_some(library)).collect();
            (entries, scratch_bytes, TargetManifest::Cuda(manifest), libraries, files)
        }
    };
    files.extend(shard_files);
    if let Some(listing) = &llvm_ir {
        files.insert(format!("{name}.ll"), listing.text()?.into_bytes());
    }
    let manifest = Manifest {
        format_version: format_version_for(&entries, &target),
        name,
        target,
        libraries: libraries.iter().map(ToString::to_string).collect(),
        scratch_bytes,
        entries,
        options: used,
        files: BTreeMap::new(),
    };
    if let (Some(host), TargetManifest::Cuda(cuda)) = (&object_host, &manifest.target) {
        cuda::object::add_object(&mut files, &manifest, cuda, host, options)?;
    }
    Ok(Artifact::new(manifest, files))
}

/// The architectures of each CUDA build, and its program. Of all but the oldest, `watch` hears only the progress.
fn lower_builds(
    modules: Vec<Module>,
    options: &CompileOptions,
    watch: Watch,
    program: impl Fn(Vec<Module>, Machine, &CompileOptions, Watch) -> Result<Program>,
) -> Result<(Vec<Vec<Architecture>>, Vec<Program>)> {
    let progress: Watch = &only_progress(watch);
    let (builds, watches) = (cuda::options_of_builds(options)?, iter::once(watch).chain(iter::repeat(progress)));
    let lower = |((build, modules), watch): ((&CompileOptions, _), _)| {
        log::info!("lowering for {}", build.arch.join(", "));
        Ok((cuda::architectures(build)?, program(modules, gpu_machine(build)?, build, watch)?))
    };
    builds.iter().zip(iter::repeat_n(modules, builds.len())).zip(watches).map(lower).collect()
}

fn only_progress(watch: Watch) -> impl Fn(Event) + Sync {
    move |event| {
        if let Event::Stage(_) | Event::Progress { .. } = event {
            watch(event);
        }
    }
}

fn evaluator(options: &CompileOptions) -> Option<Evaluator<'static>> {
    (!options.bind.is_empty()).then_some(&evaluate_natively)
}

/// Runs a module on this machine. The processor is the least of its kind, so that the bits do not depend on which it is.
fn evaluate_natively(module: Module, arguments: &[Array]) -> Result<Vec<Array>> {
    let cpu = if cfg!(target_arch = "x86_64") { "x86-64" } else { "generic" };
    let options = CompileOptions { target: Some(Target::Cpu), cpu: Some(cpu.into()), ..CompileOptions::default() };
    let artifact = compile(module, &options, "weights", &|_| {})?;
    Executable::load(&artifact, &LoadOptions::default())?.run(arguments, &mut HostIo::default())
}

fn program(
    modules: Vec<Module>,
    machine: Machine,
    options: &CompileOptions,
    sites: Option<&mut Vec<Site>>,
    watch: Watch,
) -> Result<Program> {
    program_of_levels(modules, &[(machine, options)], sites, watch)
}

/// A processor that a program has code for, and the options that name it alone.
type Level<'a> = (Machine, &'a CompileOptions);

/// The routines of the modules for each level in turn. Of all but the first, `watch` hears only the progress.
fn program_of_levels(
    sources: Vec<Module>,
    levels: &[Level],
    sites: Option<&mut Vec<Site>>,
    watch: Watch,
) -> Result<Program> {
    let ((machine, CompileOptions { flags, .. }), count) = (levels[0], sources.len());
    let (shared, progress): (_, Watch) = ((levels.len() > 1).then(StoredForms::default), &only_progress(watch));
    let (mut modules, mut lowered) = (Vec::new(), Vec::new());
    for (&(machine, options), mut own) in levels.iter().zip(iter::repeat_n(sources, levels.len())) {
        let watch = if modules.is_empty() { watch } else { progress };
        optimize_sharing(&mut own, machine, options, shared.as_ref(), watch)?;
        let schedules = own.iter().map(|module| tune::choose_schedules(module, machine, options, watch));
        let schedules = schedules.collect::<Result<Vec<_>>>()?;
        watch(Event::Stage("lower"));
        lowered.extend(lower_all(&own, machine, flags, &schedules, watch)?);
        modules.extend(own);
    }
    drop(shared);
    watch(Event::Stage("plan"));
    let mut program = plan(&modules, &lowered, flags, sites)?;
    if matches!(machine.processor, Processor::Gpu(_)) && flags.xla_gpu_experimental_share_launches {
        share_launches(&mut program, &modules, machine);
    }
    (0..count).for_each(|position| watch(Event::Planned(position, &modules[position], &lowered[position])));
    Ok(program)
}

/// Runs the passes, which leave the fusions as they will be lowered.
fn optimize(modules: &mut [Module], machine: Machine, options: &CompileOptions, watch: Watch) -> Result<()> {
    optimize_sharing(modules, machine, options, None, watch)
}

/// The same, for one of several levels.
fn optimize_sharing(
    modules: &mut [Module],
    machine: Machine,
    options: &CompileOptions,
    shared: Option<&StoredForms>,
    watch: Watch,
) -> Result<()> {
    let watch_passes = |position, pass: passes::NextPass| watch(Event::Pass(position, pass));
    passes::optimize_all(modules, &machine, &options.flags, evaluator(options), shared, &watch_passes)?;
    modules.iter().enumerate().for_each(|(position, module)| watch(Event::Optimized(position, module)));
    Ok(())
}

/// The distinct fusions that the host program runs. One that is nested in another is lowered as a part of that.
fn fusions(module: &Module) -> Vec<&FusionSpec> {
    let (mut fusions, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![module.entry]);
    while let Some(caller) = pending.pop() {
        for inst in &module[caller].insts {
            match &inst.op {
                Op::Fusion(spec) => fusions.extend([&**spec]),
                op => pending.extend(op.callees().into_iter().filter(|&callee| seen.insert(callee))),
            }
        }
    }
    Vec::from_iter(fusions)
}

/// For each module, with its `schedules`, the kernels of each fusion.
fn lower_all(
    modules: &[Module],
    machine: Machine,
    flags: &Flags,
    schedules: &[FxHashMap<FusionSpec, Schedule>],
    watch: Watch,
) -> Result<Vec<FxHashMap<FusionSpec, Lowered>>> {
    let of_module = |position: usize| fusions(&modules[position]).into_iter().map(move |spec| (position, spec));
    let fused = Vec::from_iter((0..modules.len()).flat_map(of_module));
    let count = parallel::counter(|done| watch(Event::Progress { done, total: fused.len() }));
    let lower = |&(position, spec): &(usize, &FusionSpec)| {
        let lowered =
            Fusion::new(&modules[position], spec, machine, flags).lower(schedules[position].get(spec).copied());
        count();
        Ok(lowered)
    };
    let kernels = parallel::map(&fused, |&(position, spec)| modules[position][spec.body].insts.len(), || Ok(lower))?;
    let mut lowered = vec![FxHashMap::default(); modules.len()];
    for (&(position, spec), kernels) in fused.iter().zip(kernels) {
        lowered[position].insert(spec.clone(), kernels);
    }
    Ok(lowered)
}

#[cfg(test)]
pub mod tests;
