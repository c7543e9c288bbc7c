//! `xla-aot check`.

use super::module::ModuleFile;
use super::report;
use crate::driver;
use crate::import::{ImportOptions, Source};
use crate::options::Environment;
use anyhow::{Result, ensure};
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  xla-aot check models/*.hlo";

/// Parse and verify modules; prints nothing if they are all well formed
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Check {
    /// HLO text, binary protos, StableHLO or files of jax.export; `-` is standard input
    #[arg(required = true, value_name = "MODULE")]
    modules: Vec<PathBuf>,

    #[command(flatten)]
    import: ImportOptions,
}

impl Check {
    pub fn run(mut self, environment: &Environment) -> Result<()> {
        self.import.only_verifies = true;
        if let [path] = self.modules.as_slice() {
            return ModuleFile::read(path, &self.import, environment).map(drop);
        }
        // Only a --dim needs all of them at once.
        let mut sources = Vec::new();
        if !self.import.dims.is_empty() {
            sources = self.modules.iter().map(|path| Source::read(path)).collect::<Result<_>>()?;
            driver::check_dimensions(&sources, &self.import)?;
        }
        let mut sources = sources.into_iter();
        let faults = self.modules.iter().filter_map(|path| {
            let source = sources.next().map_or_else(|| Source::read(path), Ok);
            source.and_then(|source| ModuleFile::parse(source, path, &self.import, environment)).err()
        });
        let faulty = faults.inspect(report::print).count();
        ensure!(faulty == 0, "{faulty} of {} modules did not pass", self.modules.len());
        Ok(())
    }
}
