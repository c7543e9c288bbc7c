//! What a host program needs from outside itself.

use super::Level;
use super::batches::{Batch, Batcher};
use super::support::Part;
use crate::artifact::{Callee, Entry, Step, System};
use crate::plan::Program;
use crate::runtime::loader::is_system_symbol;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Needs {
    pub support: BTreeSet<Part>,
    pub custom_calls: BTreeSet<String>,
}

impl Needs {
    pub fn of(program: &Program, entries: &[Entry], levels: &[Level]) -> Result<Self> {
        let mut needs = Self::default();
        if entries.iter().any(|entry| entry.ranges.is_some()) {
            needs.support.extend([Part::Dispatch, Part::Launch, Part::Pool, Part::Threads]);
        }
        levels.iter().try_for_each(|level| needs.add(program, level)).map(|()| needs)
    }

    fn add(&mut self, program: &Program, level: &Level) -> Result<()> {
        let batcher = Batcher::new(program, &level.target.machine);
        let mut pending = Vec::from_iter(level.routines.iter().flat_map(|routine| batcher.batches(&routine.steps)));
        while let Some(batch) = pending.pop() {
            if batcher.uses_pool(batch) {
                self.support.extend([Part::Launch, Part::Pace, Part::Pool, Part::Threads]);
            }
            let Batch::Alone(step) = batch else { continue };
            let parts: &[Part] = match step {
                Step::Receive { .. } | Step::Send { .. } => &[Part::Transfer],
                Step::StartExchange(_) | Step::EndExchange { .. } => &[Part::Exchange],
                Step::HostCall(call) => match &call.callee {
                    Callee::Callback(_) => &[Part::Callback],
                    Callee::Handler(handler) => {
                        check_symbol(&handler.symbol)?;
                        ensure!(
                            level.target.triple.system != System::Bare,
                            "the custom call {} is a typed FFI handler, which needs a heap; bare metal has none",
                            handler.symbol
                        );
                        self.custom_calls.insert(handler.symbol.clone());
                        &[Part::Ffi, Part::Threads]
                    }
                },
                Step::CustomCall(call) => {
                    check_symbol(&call.symbol)?;
                    self.custom_calls.insert(call.symbol.clone());
                    if call.returns_status { &[Part::Status] } else { &[] }
                }
                Step::Launch { .. }
                | Step::Matmul(_)
                | Step::Copy { .. }
                | Step::Seed { .. }
                | Step::DeviceNumber { .. }
                | Step::Repeat { .. }
                | Step::While { .. }
                | Step::Branch { .. } => &[],
            };
            self.support.extend(parts);
            pending.extend(step.nested().into_iter().flat_map(|steps| batcher.batches(steps)));
        }
        Ok(())
    }
}

fn check_symbol(symbol: &str) -> Result<()> {
    let is_identifier = symbol.starts_with(|first: char| !first.is_ascii_digit())
        && symbol.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '$');
    ensure!(is_identifier, "the custom call {symbol:?} cannot be linked: its name is not that of a C function");
    ensure!(
        !is_system_symbol(symbol) && !symbol.starts_with("xla_aot_") && !symbol.starts_with("XlaCustomCallStatus"),
        "the custom call {symbol} has a name that compiled code keeps for its own use; rename it"
    );
    Ok(())
}
