//! A module named on the command line, kept with its text so that faults can be shown in place.

use super::metrics;
use super::progress::Spinner;
use super::report::{self, Rendered};
use super::saving::Saving;
use crate::array::{Access, Array};
use crate::artifact::{Artifact, Input, Ranges, Signature};
use crate::driver::{EntryModules, Event, Watch};
use crate::hlo::{Diagnostics, InModule, Module, Op};
use crate::import::{self, ImportOptions, Source};
use crate::options::{CompileOptions, Environment};
use crate::runtime::HostIo;
use crate::{driver, interpreter};
use anyhow::{Error, Result};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub struct ModuleFile {
    source: Source,
    /// What an artifact is called unless `--name` says otherwise.
    stem: String,
    /// With ranges, this is for the whole of them.
    pub module: Module,
    /// How it was read, and what was then bound, for its variants.
    options: ImportOptions,
    bound: Option<Vec<Option<Array>>>,
    saving: Saving,
}

/// Lays out the faults in a module with excerpts of its text. Other errors pass through.
pub fn locate(source: &Source, error: Error) -> Error {
    match error.chain().find_map(|cause| cause.downcast_ref::<Diagnostics>()) {
        Some(diagnostics) => Rendered(source.render(diagnostics, report::colour())).into(),
        None => error,
    }
}

fn warn_of_unused_symbols(files: &[ModuleFile], options: &ImportOptions) {
    let insts = files.iter().flat_map(|file| &file.module.computations).flat_map(|computation| &computation.insts);
    for (target, symbol) in &options.custom_call_symbol {
        if !insts.clone().any(|inst| matches!(&inst.op, Op::CustomCall(spec) if spec.target == *symbol)) {
            log::warn!("--custom-call-symbol gives {symbol} for {target:?}, but no custom call uses it");
        }
    }
}

/// The files of `--bind`.
pub fn read_inputs(files: &[PathBuf], access: Access) -> Result<Vec<Input>> {
    let spinner = Spinner::start();
    files.iter().inspect(|_| spinner.step("bind")).map(|path| Input::read(path, access)).collect()
}

impl ModuleFile {
    pub fn read(path: &Path, options: &ImportOptions, environment: &Environment) -> Result<Self> {
        Ok(Self::read_all(&[path.to_owned()], options, environment)?.remove(0))
    }

    /// A `--dim` or a `--custom-call-symbol` may be for only some of them.
    pub fn read_all(paths: &[PathBuf], options: &ImportOptions, environment: &Environment) -> Result<Vec<Self>> {
        let sources: Vec<Source> = paths.iter().map(|path| Source::read(path)).collect::<Result<_>>()?;
        driver::check_dimensions(&sources, options)?;
        let import = |(source, path): (_, &PathBuf)| Self::import(source, path, options, environment, |_, _| Ok(false));
        let files: Vec<Self> = sources.into_iter().zip(paths).map(import).collect::<Result<_>>()?;
        warn_of_unused_symbols(&files, options);
        Ok(files)
    }

    /// `source` is what `path` holds, or a piece of it.
    pub fn parse(source: Source, path: &Path, options: &ImportOptions, environment: &Environment) -> Result<Self> {
        Self::parse_or(source, path, options, environment, |_, _| Ok(false))
    }

    /// If the import fails, `mend` may change the options for a second try, and says whether it has.
    pub fn parse_or(
        source: Source,
        path: &Path,
        options: &ImportOptions,
        environment: &Environment,
        mend: impl FnOnce(&Source, &mut ImportOptions) -> Result<bool>,
    ) -> Result<Self> {
        let file = Self::import(source, path, options, environment, mend)?;
        warn_of_unused_symbols(std::slice::from_ref(&file), options);
        Ok(file)
    }

    fn import(
        source: Source,
        path: &Path,
        options: &ImportOptions,
        environment: &Environment,
        mend: impl FnOnce(&Source, &mut ImportOptions) -> Result<bool>,
    ) -> Result<Self> {
        let saving = Saving::new(environment)?;
        let mut options = options.resolve(environment)?;
        let spinner = Spinner::start();
        spinner.step("parse");
        let mut module = import::parse(&source, &options);
        if module.is_err() && mend(&source, &mut options)? {
            module = import::parse(&source, &options);
        }
        let module = module.map_err(|faults| locate(&source, faults.into()))?;
        if let count @ 1.. = module.random_constant_count {
            log::warn!(
                "{} leaves out {count} of its constants; with random values, its results mean nothing",
                source.name
            );
        }
        let stem = path.file_stem().filter(|_| path != "-").map_or("model".into(), |stem| stem.to_string_lossy());
        Ok(Self { source, stem: stem.into_owned(), module, options, bound: None, saving })
    }

    /// Makes constants of the parameters that these files give.
    pub fn bind(mut self, files: &[PathBuf]) -> Result<Self> {
        Self::bind_all(std::slice::from_mut(&mut self), &read_inputs(files, Access::Read)?).map(|()| self)
    }

    /// Each module takes the arrays that are for it, and they share their bytes.
    pub fn bind_all(files: &mut [Self], inputs: &[Input]) -> Result<()> {
        if inputs.is_empty() {
            return Ok(());
        }
        let spinner = Spinner::start();
        spinner.step("bind");
        let signatures = Vec::from_iter(files.iter().map(|file| driver::callers_signature(&file.module)));
        let mut shares = Vec::from_iter(files.iter().map(|_| Vec::new()));
        for input in inputs {
            shares.iter_mut().zip(input.share_among(&signatures)?).for_each(|(share, part)| share.push(part));
        }
        for (file, share) in files.iter_mut().zip(shares) {
            let bound = driver::values_to_bind(&file.module, &share)
                .and_then(|values| driver::bind(&mut file.module, &values).map(|()| values));
            let name_file =
                |error: Error| if signatures.len() > 1 { error.context(file.source.name.clone()) } else { error };
            file.bound = Some(bound.map_err(name_file)?);
        }
        Ok(())
    }

    fn bind_alike(&self, module: &mut Module) -> Result<()> {
        self.bound.iter().try_for_each(|values| driver::bind(module, values))
    }

    /// The module for these sizes of the dimensions of its `ranges`.
    pub fn at_sizes(mut self, ranges: &Ranges, sizes: &[i64]) -> Result<Self> {
        self.options = self.options.at_sizes(ranges, sizes);
        let mut module =
            import::parse(&self.source, &self.options).map_err(|faults| locate(&self.source, faults.into()))?;
        self.bind_alike(&mut module).map(|()| Self { module, ..self })
    }

    fn variants(&self) -> Result<Vec<Module>> {
        if self.module.ranges.is_none() {
            return Ok(Vec::new());
        }
        let spinner = Spinner::start();
        spinner.step("variants");
        let variants = import::variants(&self.source, &self.options);
        let mut variants = variants.map_err(|faults| locate(&self.source, faults.into()))?;
        variants.iter_mut().try_for_each(|variant| self.bind_alike(variant)).map(|()| variants)
    }

    pub fn global_signature(&self) -> Result<(Signature, usize)> {
        driver::global_signature(&self.module).map_err(|error| locate(&self.source, error))
    }

    pub fn compile(self, options: &CompileOptions) -> Result<Artifact> {
        Self::with_entries(vec![self], |entries, name, watch| driver::compile_entries(entries, options, name, watch))
    }

    /// Does a compilation, or a part of one. `work` gets the module, its default name, and whom to tell of its events.
    pub fn with<T>(self, work: impl FnOnce(Module, &str, Watch) -> Result<T>) -> Result<T> {
        Self::watched(vec![self], |mut modules, stems, watch| work(modules.remove(0), &stems[0], watch))
    }

    /// As [`Self::with`], for the entries of one artifact, each with its variants.
    pub fn with_entries<T>(
        files: Vec<Self>,
        work: impl FnOnce(Vec<EntryModules>, &str, Watch) -> Result<T>,
    ) -> Result<T> {
        let variants: Vec<Vec<Module>> = files.iter().map(Self::variants).collect::<Result<_>>()?;
        Self::watched(files, |modules, stems, watch| {
            let parts = stems.iter().cloned().zip(modules).zip(variants);
            let entries = parts.map(|((name, module), variants)| EntryModules { name, module, variants }).collect();
            work(entries, if let [stem] = stems { stem } else { "model" }, watch)
        })
    }

    /// Shows the progress of `work` on the files' modules and stems, saves what the environment asks for, and shows
    /// faults in place.
    fn watched<T>(files: Vec<Self>, work: impl FnOnce(Vec<Module>, &[String], Watch) -> Result<T>) -> Result<T> {
        let parts = files.into_iter().map(|file| (file.source, file.stem, file.module, file.saving));
        let (sources, stems, modules, savings): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = parts.collect();
        // The last was made when all the files were known as inputs.
        let saving = savings.last().expect("a file");
        // Saving is an aid, and its failure must not hide the compilation's own outcome.
        let warn = |saved: Result<()>| saved.unwrap_or_else(|error| log::warn!("{error:#}"));
        let originals = if saving.needs_original() { modules.clone() } else { Vec::new() };
        modules.iter().for_each(|module| warn(saving.graph(module, false)));
        let (spinner, start) = (Spinner::start(), Instant::now());
        let outcome = work(modules, &stems, &|event| match event {
            Event::Pass(_, pass) => spinner.step(pass.name),
            Event::Stage(name) => spinner.step(name),
            Event::Progress { done, total } => spinner.advance(done, total),
            Event::Optimized(_, module) => warn(saving.graph(module, true)),
            _ => {}
        });
        drop(spinner);
        let time = start.elapsed();
        metrics::record(metrics::COMPILE_TIME, time);
        let culprit =
            outcome.as_ref().err().and_then(|error| if sources.len() == 1 { Some(0) } else { InModule::of(error) });
        for (_, module) in originals.iter().enumerate().filter(|&(at, _)| culprit.is_none_or(|culprit| culprit == at)) {
            warn(if outcome.is_ok() { saving.took(module, time) } else { saving.failed(module) });
        }
        outcome.map_err(|error| if let Some(culprit) = culprit { locate(&sources[culprit], error) } else { error })
    }

    pub fn interpret(&self, arguments: &[Array], host: &mut HostIo) -> Result<Vec<Array>> {
        interpreter::run(&self.module, arguments, host).map_err(|error| locate(&self.source, error))
    }
}
