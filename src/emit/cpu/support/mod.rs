//! The hand-written part of each object: the C in this folder, which `build.rs` compiles for each triple.

use crate::emit::merge::Merger;
use crate::emit::tables::Member;
use anyhow::Result;
use object::Architecture;
use std::collections::BTreeSet;

/// A C file. An object holds only those that its program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Call,
    Cpus,
    /// The file that is named after the architecture.
    Processor,
    Dispatch,
    Launch,
    Pace,
    Pool,
    Transfer,
    Exchange,
    Status,
    Callback,
    Ffi,
}

// Defines `Layout`, with a field for each constant of `layout.c`, and `Support`, with an object for each part.
include!(concat!(env!("OUT_DIR"), "/cpu_support.rs"));

impl Support {
    fn object(&self, part: Part) -> &'static [u8] {
        match part {
            Part::Call => self.call,
            Part::Cpus => self.cpus,
            Part::Processor => self.processor,
            Part::Dispatch => self.dispatch,
            Part::Launch => self.launch,
            Part::Pace => self.pace,
            Part::Pool => self.pool,
            Part::Transfer => self.transfer,
            Part::Exchange => self.exchange,
            Part::Status => self.status,
            Part::Callback => self.callback,
            Part::Ffi => self.ffi,
        }
    }

    /// Adds the parts that every object has, and the `optional` ones.
    pub fn add_to(&self, merger: &mut Merger, optional: &BTreeSet<Part>) -> Result<()> {
        for &part in [Part::Call, Part::Cpus, Part::Processor].iter().chain(optional) {
            merger.add_object(self.object(part))?;
        }
        Ok(())
    }
}
