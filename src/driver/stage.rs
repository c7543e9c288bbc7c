//! A compilation as far as one of its stages, for `opt` and for golden files.

use super::dump::{first_ptx, with_dumps};
use super::inspect::{Inspection, buffer_assignment};
use super::{EntryModules, Event, Watch, compile_entries, evaluator, optimize, program};
use crate::emit::cpu::CpuTarget;
use crate::emit::{LlvmIr, cuda};
use crate::hlo::Module;
use crate::machine::Machine;
use crate::options::{CompileOptions, EmitKind, Target, spelling};
use crate::passes;
use crate::plan::MemoryReport;
use anyhow::{Result, ensure};
use std::slice;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// The module as it is imported
    Input,
    /// The module after every pass
    #[value(alias = "hlo-backend")]
    Hlo,
    /// The page that `inspect --html` writes
    Html,
    /// The buffers of the arena, and the schedule
    BufferAssignment,
    /// The LLVM IR as it is generated
    LlvmBeforeOptimizations,
    /// The LLVM IR after LLVM's passes
    #[value(alias = "llvm-after-optimizations")]
    Llvm,
    /// CUDA: the PTX for the lowest architecture
    Ptx,
    /// CPU: the C header
    Header,
    /// The artifact's manifest.json
    Manifest,
}

pub enum Printed {
    /// Still HLO, which has several formats.
    Module(Module),
    Text(String),
}

impl Stage {
    pub fn exists_for(self, target: Target) -> bool {
        match self {
            Self::Ptx => target == Target::Cuda,
            Self::Header => target == Target::Cpu,
            _ => true,
        }
    }

    pub fn is_module(self) -> bool {
        matches!(self, Self::Input | Self::Hlo)
    }
}

/// `default_name` and `watch` are as for [`compile_entries`]. With ranges, a stage that is HLO, or the buffers, shows
/// the module for the whole of them, and any other stage the artifact with its variants.
pub fn reach_stage(
    entry: EntryModules,
    stage: Stage,
    options: &CompileOptions,
    default_name: &str,
    watch: Watch,
) -> Result<Printed> {
    let target = options.checked_target()?;
    ensure!(stage.exists_for(target), "the {} target has no stage {}", spelling(&target), spelling(&stage));
    let artifact = |entry| compile_entries(vec![entry], options, default_name, watch);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Printed::Text(match stage {
        Stage::Input => return Ok(Printed::Module(entry.module)),
        Stage::Hlo => {
            let work = |[mut module]: [Module; 1], watch: Watch| {
                passes::lift_tiled_weights(&mut module);
                optimize(slice::from_mut(&mut module), machine(options)?, options, watch)?;
                Ok(Printed::Module(module))
            };
            return with_dumps([entry.module], options, watch, work, |_| None);
        }
        Stage::Html => Inspection::of_module(entry, options, default_name, watch)?.html(),
        Stage::BufferAssignment => with_dumps(
            [entry.module],
            options,
            watch,
            |[module], watch| planned_memory(module, options, watch),
            |_| None,
        )?,
        Stage::LlvmBeforeOptimizations | Stage::Llvm => {
            let listing = LlvmIr::default();
            compile_entries(vec![entry], options, default_name, &|event| match event {
                Event::Llvm(part) if part.is_optimized == (stage == Stage::Llvm) => listing.add(part),
                _ => watch(event),
            })?;
            listing.text()?
        }
        Stage::Ptx => {
            // PTX alone needs no ptxas.
            let options = &CompileOptions { emit: vec![EmitKind::Ptx], ..options.clone() };
            let artifact = compile_entries(vec![entry], options, default_name, watch)?;
            text(artifact.file(&first_ptx(&artifact, options)?)?)
        }
        Stage::Header => {
            let artifact = artifact(entry)?;
            text(artifact.file(&format!("{}.h", artifact.manifest.name))?)
        }
        Stage::Manifest => artifact(entry)?.manifest_text()?,
    }))
}

fn planned_memory(mut module: Module, options: &CompileOptions, watch: Watch) -> Result<String> {
    passes::lift_tiled_weights(&mut module);
    let text = OnceLock::new();
    program(vec![module], machine(options)?, options, None, &|event| {
        if let Event::Planned(_, module, lowered) = event {
            text.get_or_init(|| buffer_assignment(&MemoryReport::of(module, lowered, &options.flags)));
        }
        watch(event);
    })?;
    Ok(text.into_inner().expect("a program is planned"))
}

pub fn apply_passes(module: Module, names: &[String], options: &CompileOptions, watch: Watch) -> Result<Module> {
    let work = |[mut module]: [Module; 1], watch: Watch| {
        let (machine, flags) = (machine(options)?, &options.flags);
        passes::run_passes(&mut module, names, &machine, flags, evaluator(options), &|pass| {
            watch(Event::Pass(0, pass))
        })?;
        watch(Event::Optimized(0, &module));
        Ok(module)
    };
    with_dumps([module], options, watch, work, |_| None)
}

/// The passes that these options have, with whether each is needed.
pub fn list_passes(options: &CompileOptions) -> Result<Vec<(&'static str, bool)>> {
    Ok(passes::list_passes(&machine(options)?, &options.flags, evaluator(options)))
}

pub(super) fn machine(options: &CompileOptions) -> Result<Machine> {
    Ok(match options.checked_target()? {
        Target::Cpu => CpuTarget::of(options)?.machine,
        Target::Cuda => cuda::gpu_machine(options)?,
    })
}
