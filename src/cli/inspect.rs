//! `xla-aot inspect`.

use super::module::ModuleFile;
use super::output::write_result;
use crate::artifact::Artifact;
use crate::driver::Inspection;
use crate::import::ImportOptions;
use crate::options::{CompileArguments, Environment};
use anyhow::{Result, ensure};
use std::path::PathBuf;

/// Show a model's signature, memory, kernels and options
#[derive(Debug, clap::Args)]
pub struct Inspect {
    /// An artifact's folder, or a module to compile in memory; `-` is standard input
    #[arg(value_name = "ARTIFACT_DIR|MODULE")]
    path: PathBuf,

    /// Of an artifact with several entries, show only this one
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,

    /// Print JSON, with every kernel
    #[arg(long)]
    json: bool,

    /// Write a self-contained page. For a module it has the fused graph and a chart of memory too [default: standard output]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", conflicts_with = "json")]
    html: Option<PathBuf>,

    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    import: ImportOptions,

    #[command(flatten)]
    arguments: CompileArguments,
}

impl Inspect {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let page = self.html.as_deref().filter(|&path| path != "-");
        ensure!(page.is_none() || self.output.is_none(), "--html and --output both name a file; give one");
        let mut inspection = if self.path.is_dir() {
            ensure!(
                self.arguments == CompileArguments::default() && self.import == ImportOptions::default(),
                "the options of compile have no effect on {}, which is compiled already; drop them, or inspect the module",
                self.path.display()
            );
            Inspection::of_artifact(Artifact::read(&self.path)?)
        } else {
            let options = self.arguments.resolve(environment)?;
            let file = ModuleFile::read(&self.path, &self.import.for_target(options.target), environment)?
                .bind(&options.bind)?;
            ModuleFile::with_entries(vec![file], |mut entries, name, watch| {
                Inspection::of_module(entries.remove(0), &options, name, watch)
            })?
        };
        // A page shows one entry.
        if self.entry.is_some() || self.html.is_some() {
            inspection.choose(self.entry.as_deref())?;
        }
        let text = match self.html {
            Some(_) => inspection.html(),
            None if self.json => format!("{:#}\n", inspection.json()),
            None => inspection.to_string(),
        };
        write_result(page.or(self.output.as_deref()), text.as_bytes())
    }
}
