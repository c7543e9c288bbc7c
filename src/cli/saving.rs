//! PyTorch/XLA's variables for saving graphs: each one, those that fail, and those that are slow to compile.

use super::output::append;
use crate::driver::file_name_part;
use crate::files;
use crate::hlo::{self, Detail, Module};
use crate::options::{Environment, NOTE};
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Dot,
    Hlo,
}

pub struct Saving {
    graphs: Option<(PathBuf, Format)>,
    after_passes: bool,
    failure_file: Option<PathBuf>,
    shows_failures: bool,
    slow_seconds: Option<f64>,
    slow_folder: Option<PathBuf>,
}

impl Saving {
    pub fn new(environment: &Environment) -> Result<Self> {
        // The variables are often still set from the export that wrote the input, which must stay as it is.
        let destination = |name: &str| {
            let path = environment.path(name)?;
            if files::check_not_input(&path).is_err() {
                log::warn!(target: NOTE, "ignoring {name}, which names a file that this command reads");
                return None;
            }
            Some(path)
        };
        let format = || match environment.text("XLA_SAVE_TENSORS_FMT")? {
            None | Some("text") => Ok(Format::Text),
            Some("dot") => Ok(Format::Dot),
            Some("hlo") => Ok(Format::Hlo),
            Some(other) => bail!("XLA_SAVE_TENSORS_FMT takes text, dot or hlo, but is {other:?}"),
        };
        let graphs =
            destination("XLA_SAVE_TENSORS_FILE").map(|file| format().map(|format| (file, format))).transpose()?;
        Ok(Self {
            after_passes: matches!(graphs, Some((_, Format::Hlo)))
                && environment.is_on("XLA_DUMP_POST_OPTIMIZATIONS")?,
            graphs,
            failure_file: destination("XLA_SAVE_HLO_FILE"),
            shows_failures: environment.is_on("XLA_DUMP_HLO_GRAPH")?,
            slow_seconds: environment.parsed("XLA_COMPILE_TIME_THRESHOLD", "a number of seconds")?,
            slow_folder: environment.path("XLA_SLOW_COMPILE_HLO_FOLDER"),
        })
    }

    /// Whether [`Self::failed`] or [`Self::took`] may need the module as it was read.
    pub fn needs_original(&self) -> bool {
        self.failure_file.is_some() || self.shows_failures || self.slow_seconds.is_some()
    }

    /// Appends the module, if it is at the point that was asked for, between the markers that import looks for.
    pub fn graph(&self, module: &Module, is_after_passes: bool) -> Result<()> {
        let Some((file, format)) = self.graphs.as_ref().filter(|_| is_after_passes == self.after_passes) else {
            return Ok(());
        };
        let text = match format {
            Format::Text => brief(module),
            Format::Dot => hlo::graphviz(module),
            Format::Hlo => hlo::print(module),
        };
        append(file, &format!("## BEGIN_GRAPH\n{text}\n## END_GRAPH\n\n"))
    }

    pub fn failed(&self, module: &Module) -> Result<()> {
        if self.shows_failures {
            log::error!("this module failed:\n{}", brief(module));
        }
        self.failure_file.as_ref().map_or(Ok(()), |file| append(file, &hlo::print(module)))
    }

    pub fn took(&self, module: &Module, time: Duration) -> Result<()> {
        if !self.slow_seconds.is_some_and(|seconds| time.as_secs_f64() > seconds) {
            return Ok(());
        }
        log::warn!(
            "compiling took {time:.2?}, which is over XLA_COMPILE_TIME_THRESHOLD; --timings shows where it went"
        );
        let Some(folder) = &self.slow_folder else { return Ok(()) };
        let save = || {
            fs::create_dir_all(folder)?;
            let name = file_name_part(&module.name);
            let stem = format!("{}-", &name[..name.floor_char_boundary(100)]);
            let (_, path) = tempfile::Builder::new().prefix(&stem).suffix(".hlo").tempfile_in(folder)?.keep()?;
            fs::write(path, hlo::print(module))
        };
        save().with_context(|| format!("cannot save the slow module in {}", folder.display()))
    }
}

fn brief(module: &Module) -> String {
    hlo::print_with(module, Detail { large_constants: false, metadata: true })
}
