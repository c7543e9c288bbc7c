//! Links the functions of libdevice that a module calls.

use super::calls::{calls_of, operand, replace_call};
use super::kernels::FLUSH_DENORMALS;
use crate::artifact::Architecture;
use crate::emit::llvm::run_passes;
use crate::error::MachineLacks;
use anyhow::{Result, bail, ensure};
use inkwell::attributes::AttributeLoc;
use inkwell::llvm_sys::bit_reader::LLVMGetBitcodeModuleInContext2;
use inkwell::llvm_sys::core::{
    LLVMContextSetDiagnosticHandler, LLVMDisposeMessage, LLVMGetDiagInfoDescription, LLVMIsDeclaration,
};
use inkwell::llvm_sys::linker::LLVMLinkModules2;
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::targets::TargetMachine;
use inkwell::values::{AsValueRef, FunctionValue, GlobalValue};
use std::collections::HashSet;
use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::path::PathBuf;

/// Begins the name of each function of libdevice. The rest is its name in libm.
const PREFIX: &str = "__nv_";

pub struct Libdevice {
    pub bitcode: Vec<u8>,
    pub file: PathBuf,
}

/// The functions of libdevice that `module` declares.
pub fn missing<'c>(module: &Module<'c>) -> impl Iterator<Item = FunctionValue<'c>> {
    let is_wanted = |function: &FunctionValue| function.get_name().to_bytes().starts_with(PREFIX.as_bytes());
    module.get_functions().filter(is_wanted).filter(|function| function.count_basic_blocks() == 0)
}

fn symbols<'c>(module: &Module<'c>) -> impl Iterator<Item = GlobalValue<'c>> {
    module.get_functions().map(FunctionValue::as_global_value).chain(module.get_globals())
}

fn definitions<'c>(module: &Module<'c>) -> impl Iterator<Item = GlobalValue<'c>> {
    // SAFETY: each is a live global. One whose body has not been read yet counts as defined.
    symbols(module).filter(|symbol| unsafe { LLVMIsDeclaration(symbol.as_value_ref()) } == 0)
}

/// Stands in for LLVM's own handler, which ends the process on an error. The call that failed reports it too.
extern "C" fn log_diagnostic(info: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and returns a string that is ours to dispose of.
    unsafe {
        let description = LLVMGetDiagInfoDescription(info);
        log::warn!("LLVM: {}", CStr::from_ptr(description).to_string_lossy());
        LLVMDisposeMessage(description);
    }
}

impl Libdevice {
    /// Defines what `module` calls. Whatever is not inlined gets a name that ends in `suffix`.
    pub fn link(
        &self,
        module: &Module,
        machine: &TargetMachine,
        architecture: Architecture,
        suffix: &str,
    ) -> Result<()> {
        let own: HashSet<_> = definitions(module).map(|symbol| symbol.as_value_ref()).collect();
        self.copy_into(module)?;
        if let Some(function) = missing(module).next() {
            let name = function.get_name().to_string_lossy();
            bail!(MachineLacks(format!("{} has no function {name}", self.file.display())));
        }
        let context = module.get_context();
        for symbol in definitions(module).filter(|symbol| !own.contains(&symbol.as_value_ref())) {
            symbol.set_linkage(Linkage::Internal);
            symbol.set_name(&format!("{}{suffix}", symbol.get_name().to_string_lossy()));
        }
        for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
            let (key, value) = FLUSH_DENORMALS;
            function.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
        }
        answer_reflection(module, architecture)?;
        run_passes(
            module,
            machine,
            "always-inline,function(sroa,instcombine<no-verify-fixpoint>,simplifycfg),globaldce",
        )
    }

    /// Reads only the bodies that are needed.
    fn copy_into(&self, module: &Module) -> Result<()> {
        let unusable = || MachineLacks(format!("{} is not libdevice; install it again", self.file.display()));
        let context = module.get_context().raw();
        let buffer = ManuallyDrop::new(MemoryBuffer::create_from_memory_range(&self.bitcode, "libdevice"));
        let mut library = std::ptr::null_mut();
        // SAFETY: the module that is read takes over the buffer, and the linker destroys both before the bytes go.
        let library = unsafe {
            LLVMContextSetDiagnosticHandler(context, Some(log_diagnostic), std::ptr::null_mut());
            ensure!(LLVMGetBitcodeModuleInContext2(context, buffer.as_mut_ptr(), &mut library) == 0, unusable());
            ManuallyDrop::new(Module::new(library))
        };
        library.set_triple(&module.get_triple());
        library.set_data_layout(&module.get_data_layout());
        // The linker takes a definition of this kind only if something refers to it.
        for symbol in definitions(&library).filter(|symbol| symbol.get_linkage() == Linkage::External) {
            symbol.set_linkage(Linkage::LinkOnceODR);
        }
        // SAFETY: both modules are of one context, and the library is not used again.
        let failed = unsafe { LLVMLinkModules2(module.as_mut_ptr(), library.as_mut_ptr()) };
        // SAFETY: null restores the default, so that no later error passes as a warning.
        unsafe { LLVMContextSetDiagnosticHandler(context, None, std::ptr::null_mut()) };
        ensure!(failed == 0, unusable());
        Ok(())
    }
}

/// libdevice asks how it is being compiled. LLVM's own answers would give it approximate square roots.
fn answer_reflection(module: &Module, architecture: Architecture) -> Result<()> {
    for call in module.get_function("__nvvm_reflect").map(calls_of).unwrap_or_default() {
        let question = (module.get_global(&operand(call, 0).get_name().to_string_lossy()))
            .and_then(|global| global.get_initializer())
            .and_then(|text| Some(text.into_array_value().as_const_string()?.to_vec()));
        let answer = match question.as_deref() {
            Some(b"__CUDA_FTZ\0" | b"__CUDA_PREC_SQRT\0" | b"__CUDA_PREC_DIV\0") => 1,
            Some(b"__CUDA_ARCH\0") => architecture.capability * 10,
            _ => bail!("libdevice asks about a setting that xla-aot does not know: {call}"),
        };
        replace_call(call, module.get_context().i32_type().const_int(answer.into(), false));
    }
    Ok(())
}
