//! `xla-aot tune`.

use super::module::{ModuleFile, read_inputs};
use super::stderr::suspended;
use crate::array::Access;
use crate::driver::tune::{Session, list_candidates};
use crate::import::ImportOptions;
use crate::options::{CompileArguments, Environment};
use crate::runtime::LoadOptions;
use anyhow::Result;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

const DEFAULT_FILE: &str = "tuning.jsonl";

const EXAMPLES: &str = "Examples:
  xla-aot tune model.hlo --target cuda --arch sm_90a -o tuning.jsonl
  xla-aot tune encoder.hlo decoder.hlo --threads 4 --xla_gpu_exhaustive_tiling_search
  xla-aot tune model.hlo --target cuda --list";

/// Time the schedules of each contraction on this machine, and record the fastest that is right
///
/// Give it the options that compile will get, and give compile the file with --xla_gpu_load_autotune_results_from.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Tune {
    /// The modules; `-` is standard input
    #[arg(required = true, value_name = "MODULE")]
    modules: Vec<PathBuf>,

    /// The file that the results are added to [default: that of --xla_gpu_dump_autotune_results_to, else tuning.jsonl]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// CPU: how many threads to time with [default: one for each CPU that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// Time nothing, and print each candidate as the line of results that would choose it
    #[arg(long, conflicts_with_all = ["output", "threads"])]
    list: bool,

    #[command(flatten)]
    import: ImportOptions,

    #[command(flatten)]
    arguments: CompileArguments,
}

impl Tune {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let mut options = self.arguments.resolve(environment)?;
        // All are read first, so that a fault in the last does not wait for a search.
        let mut modules = ModuleFile::read_all(&self.modules, &self.import.for_target(options.target), environment)?;
        ModuleFile::bind_all(&mut modules, &read_inputs(&options.bind, Access::Read)?)?;
        if self.list {
            for module in modules {
                let lines = ModuleFile::with_entries(vec![module], |entries, _, watch| {
                    list_candidates(entries, &options, watch)
                })?;
                lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
            }
            return Ok(());
        }
        let file = &mut options.flags.xla_gpu_dump_autotune_results_to;
        *file = Some(self.output.or(file.take()).unwrap_or(DEFAULT_FILE.into()));
        let mut session = Session::start(&options, LoadOptions { threads: self.threads, ..LoadOptions::default() })?;
        let mut count = 0;
        for module in modules {
            ModuleFile::with_entries(vec![module], |entries, _, watch| {
                session.tune(entries, watch, &mut |outcome| {
                    count += 1;
                    Ok(suspended(|| writeln!(io::stdout(), "{outcome}"))?)
                })
            })?;
        }
        if count == 0 {
            writeln!(io::stdout(), "no contraction is left to tune")?;
        }
        Ok(())
    }
}
