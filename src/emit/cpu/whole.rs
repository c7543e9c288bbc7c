//! An object that LLVM writes whole, from the bitcode of its parts.

use super::{CONSTANTS_SYMBOL, CpuTarget, Exports, object_code};
use crate::artifact::{SCRATCH_ALIGNMENT, System};
use crate::emit::llvm::{link, read_bitcode, retarget, run_passes};
use anyhow::Result;
use inkwell::GlobalVisibility;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::GlobalValue;

/// Drops the support code that nothing calls.
const PASSES: &str = "globaldce";

/// As in a merged object, a definition is global only if it is weak or among the `exports`.
pub fn object<'a>(
    target: &CpuTarget,
    parts: impl Iterator<Item = &'a [u8]>,
    constants: &[u8],
    exports: &Exports,
) -> Result<Vec<u8>> {
    let (context, generator) = (Context::create(), target.code_generator()?);
    let whole = context.create_module("model");
    retarget(&whole, &generator);
    let bytes = context.const_string(constants, false);
    let global = whole.add_global(bytes.get_type(), None, CONSTANTS_SYMBOL);
    global.set_initializer(&bytes);
    global.set_constant(true);
    global.set_alignment(SCRATCH_ALIGNMENT as u32);
    for part in parts {
        let part = read_bitcode(part, &context)?;
        // Triples that differ only in their C libraries share the support code.
        retarget(&part, &generator);
        link(&whole, part)?;
    }

    let functions = Vec::from_iter(whole.get_functions().filter(|function| function.count_basic_blocks() > 0));
    functions.iter().for_each(|&function| target.conform(&whole, function));
    let data = whole.get_globals().filter(|global| !global.is_declaration());
    for global in functions.iter().map(|function| function.as_global_value()).chain(data) {
        match global.get_linkage() {
            Linkage::External => set_linkage(global, Linkage::Internal),
            Linkage::WeakAny if target.triple.system == System::Windows => share(&whole, global),
            _ => {}
        }
    }
    for (exported, defined) in exports {
        let function = whole.get_function(defined).expect("a function of the model").as_global_value();
        // One of the support code's own functions may have that name, and LLVM finds it another.
        whole.get_function(exported).iter().for_each(|other| other.as_global_value().set_name("xla_aot.local"));
        function.set_name(exported);
        set_linkage(function, Linkage::External);
    }
    run_passes(&whole, &generator, PASSES)?;
    object_code(&whole, &generator)
}

fn set_linkage(global: GlobalValue, linkage: Linkage) {
    global.set_visibility(GlobalVisibility::Default);
    global.set_linkage(linkage);
}

/// COFF's linkers keep one of several definitions only if each is a COMDAT.
fn share(module: &Module, global: GlobalValue) {
    global.set_linkage(Linkage::WeakODR);
    global.set_comdat(module.get_or_insert_comdat(&global.get_name().to_string_lossy()));
}
