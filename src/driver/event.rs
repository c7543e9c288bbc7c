//! What a compilation tells whoever watches it: progress bars, dumps and the inspector.

use crate::emit::Part;
use crate::hlo::{FusionSpec, Module};
use crate::lower::Lowered;
use crate::passes::NextPass;
use rustc_hash::FxHashMap;

/// Hears events from any of the compilation's threads.
pub type Watch<'a> = &'a (dyn Fn(Event) + Sync);

/// One that is about a module has its position among those of the artifact, which is the number of its routine.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A pass begins.
    Pass(usize, NextPass<'a>),
    /// The passes are over.
    Optimized(usize, &'a Module),
    /// A later stage begins.
    Stage(&'static str),
    /// That many of the stage's parts are done.
    Progress {
        done: usize,
        total: usize,
    },
    /// This is what was planned.
    Planned(usize, &'a Module, &'a FxHashMap<FusionSpec, Lowered>),
    Llvm(Part<'a>),
}
