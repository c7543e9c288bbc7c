//! PTX through LLVM's NVPTX back end.
//!
//! No instruction has fast-math flags, so LLVM writes division and square roots as `div.rn` and `sqrt.rn`, and
//! gives each `add` and `mul` a rounding mode, which forbids ptxas and the driver to fuse them.

use super::kernels::{self, Entry};
use super::tools::ptx_version;
use crate::artifact::Architecture;
use crate::emit::llvm::{retarget, run_passes};
use anyhow::{Context as _, Result, anyhow};
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};

/// The last line of the directives that begin a PTX file.
const HEADER_END: &str = ".address_size 64\n";

pub fn machine(architecture: Architecture) -> Result<TargetMachine> {
    static REGISTER: std::sync::Once = std::sync::Once::new();
    REGISTER.call_once(|| Target::initialize_nvptx(&InitializationConfig::default()));
    let triple = TargetTriple::create("nvptx64-nvidia-cuda");
    let (cpu, features) = (architecture.to_string(), format!("+ptx{}", ptx_version(architecture).0));
    (Target::from_triple(&triple).map_err(|fault| anyhow!("LLVM: {fault}"))?)
        .create_target_machine(
            &triple,
            &cpu,
            &features,
            OptimizationLevel::Default,
            RelocMode::Default,
            CodeModel::Default,
        )
        .with_context(|| format!("LLVM cannot compile for {architecture}"))
}

/// The kernels as they go to NVPTX, but for libdevice.
pub fn build<'c>(
    context: &'c Context,
    machine: &TargetMachine,
    entries: &[Entry],
    before_passes: impl Fn(&Module),
) -> Result<Module<'c>> {
    let module = context.create_module("kernels");
    retarget(&module, machine);
    entries.iter().try_for_each(|&entry| kernels::define(&module, entry))?;
    before_passes(&module);
    // Kernels arrive with values shared and lifted, so a clean-up is all that they need.
    run_passes(&module, machine, "function(mem2reg,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))")?;
    Ok(module)
}

pub fn write(module: &Module, machine: &TargetMachine) -> Result<String> {
    // Vectors are for loads and stores. A GPU computes on scalars, and NVPTX is best at those.
    run_passes(module, machine, "function(scalarizer)")?;
    let text = machine.write_to_memory_buffer(module, FileType::Assembly).map_err(|fault| anyhow!("LLVM: {fault}"))?;
    Ok(String::from_utf8(text.as_slice().to_vec())?)
}

/// One file from several for the same architecture, which define no name twice.
pub fn join(parts: &[String]) -> String {
    let rest = parts[1..].iter().map(|part| part.split_once(HEADER_END).expect("PTX begins with its header").1);
    [parts[0].as_str()].into_iter().chain(rest).collect()
}
