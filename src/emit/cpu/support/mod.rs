//! The hand-written part of each object: the C in this folder, which `build.rs` compiles for each triple.

use super::target::Instructions;
use crate::emit::merge::Merger;
use anyhow::Result;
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

/// Where a member lies in its C struct.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub offset: u64,
    pub bytes: u64,
}

/// The support code of one triple: an object for each [`Part`], and the layout of its structs.
pub struct Support {
    call: &'static [u8],
    cpus: &'static [u8],
    processor: &'static [u8],
    dispatch: &'static [u8],
    launch: &'static [u8],
    pace: &'static [u8],
    pool: &'static [u8],
    transfer: &'static [u8],
    exchange: &'static [u8],
    status: &'static [u8],
    callback: &'static [u8],
    ffi: &'static [u8],
    pub layout: Layout,
}

// Defines `Layout`, with a field for each constant of `layout.c`, and a `static Support` for each triple in `build.rs`.
include!(concat!(env!("OUT_DIR"), "/support.rs"));

impl Support {
    pub fn of(instructions: Instructions) -> &'static Self {
        match instructions {
            Instructions::X86_64(_) => &X86_64_LINUX_GNU,
            Instructions::Aarch64 => &AARCH64_LINUX_GNU,
        }
    }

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
