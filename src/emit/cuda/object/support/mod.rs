//! The hand-written part of a CUDA object: the C in this folder, which `build.rs` compiles for each triple.

use crate::artifact::Triple;
use crate::emit::merge::Merger;
use crate::emit::tables::Member;
use anyhow::Result;

// Defines `Layout`, with a field for each constant of `layout.c`, and `Support`, with an object for each C file.
include!(concat!(env!("OUT_DIR"), "/cuda_support.rs"));

impl Support {
    /// Adds the files that every object has, and those that the tables in `merger` name a symbol of.
    pub fn add_to(&self, merger: &mut Merger) -> Result<()> {
        for object in [self.call, self.driver, self.errors, self.load, self.steps] {
            merger.add_object(object)?;
        }
        [self.dispatch, self.hooks, self.cublas].into_iter().try_for_each(|object| merger.add_if_needed(object))
    }
}
