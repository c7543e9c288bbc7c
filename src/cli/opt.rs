//! `xla-aot opt`.

use super::module::ModuleFile;
use super::output::write_result;
use crate::driver::{self, Printed, Stage};
use crate::hlo::{self, Module};
use crate::import::{self, ImportOptions, SEPARATOR, Source};
use crate::options::{CompileArguments, CompileOptions, Environment, spelling};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

/// Run passes on a module, or print a stage of its compilation
#[derive(Debug, clap::Args)]
pub struct Opt {
    /// HLO text, a binary proto, StableHLO or a file of jax.export; `-` is standard input
    #[arg(required_unless_present_any = ["list_passes", "list_stages"])]
    module: Option<PathBuf>,

    /// What to print [default: hlo if --target is given, else input]
    #[arg(long, value_enum)]
    stage: Option<Stage>,

    /// Run these passes in this order, each after the needed passes that it counts on, and print the module
    #[arg(long, value_name = "PASS", value_delimiter = ',', conflicts_with = "stage")]
    passes: Vec<String>,

    /// List the target's passes in the pipeline's order
    #[arg(long, conflicts_with_all = ["stage", "passes", "list_stages"])]
    list_passes: bool,

    /// List the target's stages
    #[arg(long, conflicts_with_all = ["stage", "passes"])]
    list_stages: bool,

    /// Treat each piece between lines of `// -----` as a module
    #[arg(long)]
    split_input_file: bool,

    /// The form in which to write a module
    #[arg(long, value_enum, default_value = "hlo")]
    format: Format,

    /// The file to write [default: standard output]
    #[arg(short, long, alias = "o", value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    import: ImportOptions,

    #[command(flatten)]
    arguments: CompileArguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    /// HLO text
    Hlo,
    /// A binary HloModuleProto
    Pb,
    /// A graph for Graphviz
    Dot,
}

impl Opt {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let options = self.arguments.resolve(environment)?;
        let output = self.output.as_deref().filter(|&path| path != "-");
        let bytes = match &self.module {
            _ if self.list_passes => {
                let line = |(name, is_needed)| format!("{name}{}\n", if is_needed { " (needed)" } else { "" });
                driver::list_passes(&options)?.into_iter().map(line).collect::<String>().into_bytes()
            }
            Some(path) if !self.list_stages => {
                let to_terminal = output.is_none() && io::stdout().is_terminal();
                ensure!(!(to_terminal && self.format == Format::Pb), "a proto is binary; name a file for it with -o");
                self.print_file(path, &options, environment)?
            }
            _ => {
                let target = options.checked_target()?;
                let stages = Stage::value_variants().iter().filter(|stage| stage.exists_for(target));
                stages.map(|stage| spelling(stage) + "\n").collect::<String>().into_bytes()
            }
        };
        write_result(output, &bytes)
    }

    fn print_file(&self, path: &Path, options: &CompileOptions, environment: &Environment) -> Result<Vec<u8>> {
        // As with hlo-opt, naming a platform asks for its optimisations.
        let stage =
            self.stage.unwrap_or(if self.arguments.options.target.is_some() { Stage::Hlo } else { Stage::Input });
        ensure!(
            stage.is_module() || self.format == Format::Hlo,
            "--format applies to a module, which the stage {} is not",
            spelling(&stage)
        );
        ensure!(
            !(self.split_input_file && self.format == Format::Pb),
            "a proto holds one module; drop --split-input-file"
        );
        let source = Source::read(path)?;
        let mut pieces = Vec::new();
        let sources = if self.split_input_file { source.split() } else { vec![source] };
        driver::check_dimensions(&sources, &self.import.for_target(options.target))?;
        for source in sources {
            let file = ModuleFile::parse(source, path, &self.import.for_target(options.target), environment)?
                .bind(&options.bind)?;
            let printed = match self.passes.as_slice() {
                [] if stage.is_module() => {
                    file.with(|module, name, watch| driver::reach_stage(module.into(), stage, options, name, watch))
                }
                [] => ModuleFile::with_entries(vec![file], |mut entries, name, watch| {
                    driver::reach_stage(entries.remove(0), stage, options, name, watch)
                }),
                names => file
                    .with(|module, _, watch| driver::apply_passes(module, names, options, watch).map(Printed::Module)),
            }?;
            pieces.push(match printed {
                Printed::Module(module) => self.format.write(&module),
                Printed::Text(text) => text.into_bytes(),
            });
        }
        Ok(pieces.join(format!("\n{SEPARATOR}\n\n").as_bytes()))
    }
}

impl Format {
    fn write(self, module: &Module) -> Vec<u8> {
        match self {
            Self::Hlo => hlo::print(module).into_bytes(),
            Self::Dot => hlo::graphviz(module).into_bytes(),
            Self::Pb => {
                if (module.replica_count, module.partition_count) != (1, 1) {
                    log::warn!(
                        "an HloModuleProto cannot hold the device counts; read it with --num_replicas={} --num_partitions={}",
                        module.replica_count,
                        module.partition_count
                    );
                }
                import::to_proto(module)
            }
        }
    }
}
