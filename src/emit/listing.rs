//! What emission shows of its work, and the LLVM IR of all its parts as one text.

use super::llvm::{bitcode, link, read_bitcode};
use anyhow::Result;
use inkwell::context::Context;
use inkwell::module::Module;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Hears from each of emission's threads.
pub type Listener<'a> = &'a (dyn Fn(Emitted) + Sync);

#[derive(Clone, Copy)]
pub enum Emitted<'a> {
    Progress { done: usize, total: usize },
    Llvm(Part<'a>),
}

/// One of the LLVM modules that are compiled in parallel. For CUDA, those of the lowest architecture.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// Where it goes in the listing.
    position: usize,
    /// Whether LLVM's passes have run on it.
    pub is_optimized: bool,
    bitcode: &'a dyn Fn() -> Vec<u8>,
}

pub(super) fn show(listener: Listener, module: &Module, position: usize, is_optimized: bool) {
    let bitcode = &|| bitcode(module);
    listener(Emitted::Llvm(Part { position, is_optimized, bitcode }));
}

#[derive(Default)]
pub struct LlvmIr(Mutex<BTreeMap<usize, Vec<u8>>>);

impl LlvmIr {
    pub fn add(&self, part: Part) {
        let bitcode = (part.bitcode)();
        self.0.lock().expect("adding does not panic").insert(part.position, bitcode);
    }

    /// The parts, linked into one module.
    pub fn text(&self) -> Result<String> {
        let context = Context::create();
        let whole = context.create_module("model");
        for bitcode in self.0.lock().expect("adding does not panic").values() {
            link(&whole, read_bitcode(bitcode, &context)?)?;
        }
        Ok(whole.print_to_string().to_string())
    }
}
