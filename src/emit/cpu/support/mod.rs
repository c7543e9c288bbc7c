//! The hand-written part of each object: the C in this folder, which `build.rs` compiles for each platform.

use crate::artifact::Triple;
use crate::emit::tables::Member;
use std::collections::BTreeSet;

/// A C file. An object holds only those that its program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Call,
    /// This and the next two are the platform layer.
    Processor,
    System,
    Threads,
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

// Defines `Layout`, with a field for each constant of `layout.c`, and `Support`, with the code of each part.
include!(concat!(env!("OUT_DIR"), "/cpu_support.rs"));

impl Support {
    /// Empty if the platform goes without the part.
    fn code(&self, part: Part) -> &'static [u8] {
        match part {
            Part::Call => self.call,
            Part::Processor => self.processor,
            Part::System => self.system,
            Part::Threads => self.threads,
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

    /// The parts that every object has, and the `optional` ones: objects if the platform's are merged, else bitcode.
    pub fn parts(&self, optional: &BTreeSet<Part>) -> impl Iterator<Item = &'static [u8]> {
        let all = [Part::Call, Part::Processor, Part::System].iter().chain(optional);
        all.map(|&part| self.code(part)).filter(|code| !code.is_empty())
    }
}
