//! What both targets ask of LLVM once their modules are built.

use crate::error::Internal;
use anyhow::{Result, anyhow};
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::TargetMachine;

/// Gives a module the triple and the data layout of a code generator.
pub fn retarget(module: &Module, generator: &TargetMachine) {
    module.set_triple(&generator.get_triple());
    module.set_data_layout(&generator.get_target_data().get_data_layout());
}

/// Only in debug builds.
pub fn verify(module: &Module) -> Result<()> {
    if cfg!(debug_assertions) {
        module.verify().map_err(|fault| Internal(format!("invalid LLVM IR: {fault}")))?;
    }
    Ok(())
}

/// `passes` are written as for LLVM's `opt`.
pub fn run_passes(module: &Module, machine: &TargetMachine, passes: &str) -> Result<()> {
    verify(module)?;
    module.run_passes(passes, machine, PassBuilderOptions::create()).map_err(|fault| anyhow!("LLVM: {fault}"))
}

pub fn bitcode(module: &Module) -> Vec<u8> {
    module.write_bitcode_to_memory().as_slice().to_vec()
}

pub fn read_bitcode<'c>(bitcode: &[u8], context: &'c Context) -> Result<Module<'c>> {
    let buffer = MemoryBuffer::create_from_memory_range(bitcode, "part");
    Ok(Module::parse_bitcode_from_buffer(&buffer, context).map_err(|fault| Internal(format!("LLVM: {fault}")))?)
}

pub fn link<'c>(whole: &Module<'c>, part: Module<'c>) -> Result<()> {
    Ok(whole.link_in_module(part).map_err(|fault| Internal(format!("LLVM: {fault}")))?)
}
