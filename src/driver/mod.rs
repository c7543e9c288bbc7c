//! A compilation from end to end.

mod dump;
mod event;
pub mod golden;
mod inspect;
mod stage;
pub mod tune;

pub use dump::file_name_part;
pub use event::{Event, Watch};
pub use inspect::Inspection;
pub use stage::{Printed, Stage, apply_passes, list_passes, reach_stage};

use crate::array::Array;
use crate::artifact::{Artifact, FORMAT_VERSION, Manifest, Output, Parameter, Signature, Site, TargetManifest};
use crate::emit::cpu::{CpuTarget, emit_cpu};
use crate::emit::cuda::{emit_cuda, gpu_machine};
use crate::emit::link::link;
use crate::emit::{Emitted, LlvmIr, parallel};
use crate::hlo::{Diagnostics, FusionSpec, Module, Op};
use crate::import::check_none_hoisted;
use crate::lower::{Fusion, Lowered, Schedule};
use crate::machine::Machine;
use crate::options::{CompileOptions, EmitKind, Flags, HoistedConstants, Target, spelling};
use crate::passes::{self, Evaluator};
use crate::plan::{Program, plan};
use crate::runtime::{Executable, HostIo, LoadOptions};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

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
    for alias in &module.aliases {
        results[alias.result].alias = Some(alias.parameter);
    }
    Signature { parameters, results }
}

/// The arrays of a run of all the module's devices, and how many those are.
pub fn global_signature(module: &Module) -> Result<(Signature, usize)> {
    let declared = signature(module);
    Ok(passes::devices(module)?
        .map_or((declared.clone(), 1), |devices| (devices.global(&devices.local(&declared)), devices.count())))
}

/// `default_name` is made a C identifier and used unless the options name the model.
pub fn compile(module: Module, options: &CompileOptions, default_name: &str, watch: Watch) -> Result<Artifact> {
    let work = |module, watch: Watch| {
        let program = |module, machine, sites: Option<&mut _>| program(module, machine, options, sites, watch);
        make_artifact(module, options, default_name, watch, program)
    };
    dump::with_dumps(module, options, watch, work, |artifact| Some(artifact))
}

/// As [`compile`], for an artifact that is kept. Whoever calls that must know what each of its parameters is for.
pub fn compile_to_keep(module: Module, options: &CompileOptions, default_name: &str, watch: Watch) -> Result<Artifact> {
    if options.hoisted_constants.unwrap_or_default() == HoistedConstants::Error {
        check_none_hoisted(&module).map_err(Diagnostics::from)?;
    }
    compile(module, options, default_name, watch)
}

/// `program` turns the module into what is emitted.
fn make_artifact(
    module: Module,
    options: &CompileOptions,
    default_name: &str,
    watch: Watch,
    program: impl FnOnce(Module, Machine, Option<&mut Vec<Site>>) -> Result<Program>,
) -> Result<Artifact> {
    let (target, name, signature) = (options.checked_target()?, options.model_name(default_name)?, signature(&module));
    // The passes report any fault, together with the module's others.
    let devices = passes::devices(&module).unwrap_or_default();
    let signature = devices.as_ref().map_or(signature.clone(), |devices| devices.local(&signature));
    let mut used =
        BTreeMap::from([("matmul-precision".into(), spelling(&options.matmul_precision.unwrap_or_default()))]);
    used.extend(options.flags.recorded());
    if !options.bind.is_empty() {
        used.insert("bind".into(), "true".into());
    }
    if module.random_constant_count > 0 {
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
    let (program, target, libraries, mut files) = match target {
        Target::Cpu => {
            let is_alone = devices.is_none() || !options.emit.contains(&EmitKind::Exe);
            ensure!(is_alone, "--emit=exe runs one device, but the module is for several; use xla-aot run");
            let cpu = CpuTarget::of(options)?;
            let mut sites = options.emit.contains(&EmitKind::Profile).then(Vec::new);
            let program = program(module, cpu.machine, sites.as_mut())?;
            watch(Event::Stage("emit"));
            let wants_assembly = options.emit.contains(&EmitKind::Asm);
            let (mut manifest, mut files) = emit_cpu(&program, &cpu, &name, &signature, wants_assembly, listener)?;
            link(&mut files, options, &name, &signature, &manifest)?;
            manifest.profile = sites;
            used.extend([("triple".into(), cpu.triple), ("cpu".into(), cpu.cpu)]);
            (program, TargetManifest::Cpu(manifest), vec!["m", "pthread"], files)
        }
        Target::Cuda => {
            let program = program(module, gpu_machine(options)?, None)?;
            watch(Event::Stage("emit"));
            let (manifest, files) = emit_cuda(&program, options, &name, listener)?;
            let architectures: Vec<String> = manifest.architectures.iter().map(ToString::to_string).collect();
            used.insert("arch".into(), architectures.join(","));
            let needs = [("cuda", true), ("cublasLt", !manifest.matmuls().is_empty()), ("nccl", devices.is_some())];
            let libraries = needs.into_iter().filter_map(|(library, is_needed)| is_needed.then_some(library)).collect();
            (program, TargetManifest::Cuda(manifest), libraries, files)
        }
    };
    if let Some(listing) = &llvm_ir {
        files.insert(format!("{name}.ll"), listing.text()?.into_bytes());
    }
    let manifest = Manifest {
        format_version: FORMAT_VERSION,
        name,
        target,
        libraries: libraries.iter().map(ToString::to_string).collect(),
        scratch_bytes: program.scratch_bytes,
        signature,
        devices,
        options: used,
        work: program.work,
        files: BTreeMap::new(),
    };
    Ok(Artifact::new(manifest, files))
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
    mut module: Module,
    machine: Machine,
    options: &CompileOptions,
    sites: Option<&mut Vec<Site>>,
    watch: Watch,
) -> Result<Program> {
    let flags = &options.flags;
    optimize(&mut module, machine, options, watch)?;
    let schedules = tune::choose_schedules(&module, machine, options, watch)?;
    watch(Event::Stage("lower"));
    let lowered = lower_all(&module, machine, flags, &schedules, watch)?;
    watch(Event::Stage("plan"));
    let program = plan(&module, &lowered, flags, sites)?;
    watch(Event::Planned(&module, &lowered));
    Ok(program)
}

/// Runs the passes, which leave the fusions as they will be lowered.
fn optimize(module: &mut Module, machine: Machine, options: &CompileOptions, watch: Watch) -> Result<()> {
    let modules = std::slice::from_mut(module);
    passes::optimize_all(modules, &machine, &options.flags, evaluator(options), &|_, pass| watch(Event::Pass(pass)))?;
    watch(Event::Optimized(module));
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

fn lower_all(
    module: &Module,
    machine: Machine,
    flags: &Flags,
    schedules: &FxHashMap<FusionSpec, Schedule>,
    watch: Watch,
) -> Result<FxHashMap<FusionSpec, Lowered>> {
    let fused = fusions(module);
    let count = parallel::counter(|done| watch(Event::Progress { done, total: fused.len() }));
    let lower = |&spec: &&FusionSpec| {
        let lowered = Fusion::new(module, spec, machine, flags).lower(schedules.get(spec).copied());
        count();
        Ok((spec.clone(), lowered))
    };
    Ok(parallel::map(&fused, |spec| module[spec.body].insts.len(), || Ok(lower))?.into_iter().collect())
}

#[cfg(test)]
mod tests;
