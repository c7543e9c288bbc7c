//! Reports on an artifact and on how it was made: as text, as JSON, and as a page for a browser.

mod devices;
mod footprint;
mod memory;
mod page;
mod summary;
mod table;

pub use memory::{buffer_assignment, memory_usage, schedule};
pub use page::graph_page;

use super::{EntryModules, Event, Watch, compile_entries};
use crate::artifact::{Artifact, Entry};
use crate::hlo::Module;
use crate::options::CompileOptions;
use crate::plan::MemoryReport;
use anyhow::Result;
use std::ops::Range;
use std::sync::OnceLock;

pub struct Inspection {
    artifact: Artifact,
    /// The positions of the entries to show.
    shown: Range<usize>,
    /// The fused module of the first routine and its memory, which an artifact does not keep.
    plan: Option<(Module, MemoryReport)>,
}

impl Inspection {
    pub fn of_artifact(artifact: Artifact) -> Self {
        Self { shown: 0..artifact.manifest.entries.len(), artifact, plan: None }
    }

    /// Shows only the entry of that name, which an only entry does not need.
    pub fn choose(&mut self, entry: Option<&str>) -> Result<()> {
        self.artifact.manifest.find_entry(entry).map(|position| self.shown = position..position + 1)
    }

    fn entries(&self) -> &[Entry] {
        &self.artifact.manifest.entries[self.shown.clone()]
    }

    /// Compiles the module. `default_name` and `watch` are as for [`compile_entries`].
    pub fn of_module(module: EntryModules, options: &CompileOptions, default_name: &str, watch: Watch) -> Result<Self> {
        let plan = OnceLock::new();
        let artifact = compile_entries(vec![module], options, default_name, &|event| {
            if let Event::Planned(0, module, lowered) = event {
                watch(Event::Stage("report"));
                plan.get_or_init(|| (module.clone(), MemoryReport::of(module, lowered, &options.flags)));
            }
            watch(event);
        })?;
        Ok(Self { plan: plan.into_inner(), ..Self::of_artifact(artifact) })
    }
}
