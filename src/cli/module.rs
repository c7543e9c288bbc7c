//! A module named on the command line, kept with its text so that faults can be shown in place.

use super::metrics;
use super::progress::Spinner;
use super::report::{self, Rendered};
use super::saving::Saving;
use crate::array::Array;
use crate::artifact::{Artifact, Input, Signature};
use crate::driver::{Event, Watch};
use crate::hlo::{Diagnostics, Module};
use crate::import::{self, ImportOptions, Source};
use crate::options::{CompileOptions, Environment};
use crate::runtime::HostIo;
use crate::{driver, interpreter, passes};
use anyhow::{Error, Result};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub struct ModuleFile {
    source: Source,
    /// What an artifact is called unless `--name` says otherwise.
    stem: String,
    pub module: Module,
    saving: Saving,
}

/// Lays out the faults in a module with excerpts of its text. Other errors pass through.
fn locate(source: &Source, error: Error) -> Error {
    match error.chain().find_map(|cause| cause.downcast_ref::<Diagnostics>()) {
        Some(diagnostics) => Rendered(source.render(diagnostics, report::colour())).into(),
        None => error,
    }
}

impl ModuleFile {
    pub fn read(path: &Path, options: &ImportOptions, environment: &Environment) -> Result<Self> {
        Self::parse(Source::read(path)?, path, options, environment)
    }

    /// `source` is what `path` holds, or a piece of it.
    pub fn parse(source: Source, path: &Path, options: &ImportOptions, environment: &Environment) -> Result<Self> {
        let saving = Saving::new(environment)?;
        let options = &options.resolve(environment)?;
        let spinner = Spinner::start();
        spinner.step("parse");
        let module = import::parse(&source, options).map_err(|faults| locate(&source, faults.into()))?;
        if let count @ 1.. = module.random_constant_count {
            log::warn!(
                "{} leaves out {count} of its constants; with random values, its results mean nothing",
                source.name
            );
        }
        let stem = path.file_stem().filter(|_| path != "-").map_or("model".into(), |stem| stem.to_string_lossy());
        Ok(Self { source, stem: stem.into_owned(), module, saving })
    }

    /// Makes constants of the parameters that these files give.
    pub fn bind(mut self, files: &[PathBuf]) -> Result<Self> {
        if !files.is_empty() {
            let spinner = Spinner::start();
            spinner.step("bind");
            let inputs: Vec<Input> = files.iter().map(|path| Input::read(path)).collect::<Result<_>>()?;
            let signature = self.signature();
            passes::bind(&mut self.module, &signature, signature.assign(&inputs)?)?;
        }
        Ok(self)
    }

    pub fn signature(&self) -> Signature {
        driver::signature(&self.module)
    }

    pub fn global_signature(&self) -> Result<(Signature, usize)> {
        driver::global_signature(&self.module).map_err(|error| locate(&self.source, error))
    }

    pub fn compile(self, options: &CompileOptions) -> Result<Artifact> {
        self.with(|module, name, watch| driver::compile(module, options, name, watch))
    }

    /// Does a compilation, or a part of one. `work` gets the module, its default name, and whom to tell of its events.
    pub fn with<T>(self, work: impl FnOnce(Module, &str, Watch) -> Result<T>) -> Result<T> {
        let Self { source, stem, module, saving } = self;
        // Saving is an aid, and its failure must not hide the compilation's own outcome.
        let warn = |saved: Result<()>| saved.unwrap_or_else(|error| log::warn!("{error:#}"));
        let original = saving.needs_original().then(|| module.clone());
        warn(saving.graph(&module, false));
        let (spinner, start) = (Spinner::start(), Instant::now());
        let outcome = work(module, &stem, &|event| match event {
            Event::Pass(_, pass) => spinner.step(pass.name),
            Event::Stage(name) => spinner.step(name),
            Event::Progress { done, total } => spinner.advance(done, total),
            Event::Optimized(_, module) => warn(saving.graph(module, true)),
            _ => {}
        });
        drop(spinner);
        let time = start.elapsed();
        metrics::record(metrics::COMPILE_TIME, time);
        if let Some(module) = &original {
            warn(if outcome.is_ok() { saving.took(module, time) } else { saving.failed(module) });
        }
        outcome.map_err(|error| locate(&source, error))
    }

    pub fn interpret(&self, arguments: &[Array], host: &mut HostIo) -> Result<Vec<Array>> {
        interpreter::run(&self.module, arguments, host).map_err(|error| locate(&self.source, error))
    }
}
