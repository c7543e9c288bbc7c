//! Reports on an artifact and on how it was made: as text, as JSON, and as a page for a browser.

mod memory;
mod page;
mod summary;
mod table;

pub use memory::{buffer_assignment, memory_usage, schedule};
pub use page::graph_page;

use super::{Event, Watch, compile};
use crate::artifact::Artifact;
use crate::hlo::Module;
use crate::options::CompileOptions;
use crate::plan::MemoryReport;
use anyhow::Result;
use std::sync::OnceLock;

pub struct Inspection {
    artifact: Artifact,
    /// The fused module and its memory, which an artifact does not keep.
    plan: Option<(Module, MemoryReport)>,
}

impl Inspection {
    pub fn of_artifact(artifact: Artifact) -> Self {
        Self { artifact, plan: None }
    }

    /// Compiles the module. `default_name` and `watch` are as for [`compile`].
    pub fn of_module(module: Module, options: &CompileOptions, default_name: &str, watch: Watch) -> Result<Self> {
        let plan = OnceLock::new();
        let artifact = compile(module, options, default_name, &|event| {
            if let Event::Planned(0, module, lowered) = event {
                watch(Event::Stage("report"));
                plan.get_or_init(|| (module.clone(), MemoryReport::of(module, lowered, &options.flags)));
            }
            watch(event);
        })?;
        Ok(Self { artifact, plan: plan.into_inner() })
    }
}
