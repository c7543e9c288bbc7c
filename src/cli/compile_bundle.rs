//! `xla-aot compile-bundle`, which only the PJRT plugin runs.

use super::module::locate;
use super::output::write_result;
use crate::driver;
use crate::import::{self, ImportOptions, Source};
use crate::options::{CompileOptions, Environment, FlagSettings, Target};
use anyhow::{Context, Result};
use std::path::Path;

/// Compile the module on standard input for this machine, and write what the PJRT plugin loads to standard output
#[derive(Debug, clap::Args)]
pub struct CompileBundle {
    /// One of XLA's flags, as in the compiler_options of jax.jit
    #[arg(value_name = "NAME=VALUE")]
    flags: Vec<String>,
}

impl CompileBundle {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let mut options = CompileOptions { target: Some(Target::Cpu), ..CompileOptions::default() };
        if let Some(variable) = environment.text("XLA_FLAGS")? {
            FlagSettings::from_variable(variable).and_then(|it| it.apply(&mut options.flags)).context("XLA_FLAGS")?;
        }
        let split = |flag: &String| {
            let (name, value) = flag.split_once('=').with_context(|| format!("{flag:?} is not NAME=VALUE"))?;
            Ok((name.to_owned(), Some(value.to_owned())))
        };
        let given = FlagSettings(self.flags.iter().map(split).collect::<Result<_>>()?);
        given.apply(&mut options.flags).context("compiler_options")?;
        let source = Source::read(Path::new("-"))?;
        let compile = || {
            let (module, placements) = import::parse_placed(&source, &ImportOptions::default())?;
            driver::compile_bundle(module, &placements, &options)
        };
        write_result(None, &compile().map_err(|error| locate(&source, error))?.encode()?)
    }
}
