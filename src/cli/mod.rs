//! The command line: one file a subcommand.

#[cfg(feature = "compiler")]
mod check;
#[cfg(feature = "compiler")]
mod compile;
#[cfg(feature = "compiler")]
mod compile_bundle;
mod completions;
#[cfg(feature = "compiler")]
mod depfile;
#[cfg(feature = "compiler")]
mod flags;
#[cfg(feature = "compiler")]
mod inspect;
mod logging;
mod metrics;
#[cfg(feature = "compiler")]
mod module;
#[cfg(feature = "compiler")]
mod opt;
mod output;
mod progress;
mod report;
mod response;
mod run;
#[cfg(feature = "compiler")]
mod saving;
mod stderr;
#[cfg(feature = "compiler")]
mod test;
#[cfg(feature = "compiler")]
mod tune;

use crate::options::Environment;
use clap::{ArgAction, Parser, Subcommand};
use std::ffi::OsString;
use std::process::ExitCode;

/// An ahead-of-time compiler for XLA's HLO
///
/// An argument @FILE stands for the words in FILE, which are quoted as in a shell.
#[derive(Debug, Parser)]
#[command(name = "xla-aot", version, after_long_help = report::EXIT_STATUSES)]
struct Cli {
    /// Log each step to standard error; twice for more detail
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,

    /// Print the time of each pass and stage to standard error
    #[arg(long, global = true)]
    timings: bool,

    #[command(subcommand)]
    command: Command,
}

// Each command that compiles has hundreds of flags, which take a millisecond to declare. So they are declared only for
// the command that runs, and the list of commands needs its own summaries.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    /// Compile a module into an artifact: an object and its header for the CPU, or cubins for CUDA
    #[cfg(feature = "compiler")]
    Compile(Box<compile::Compile>),
    /// Compile a module for the PJRT plugin
    #[cfg(feature = "compiler")]
    #[command(hide = true)]
    CompileBundle(compile_bundle::CompileBundle),
    /// Run an artifact, or compile a module and run that
    Run(Box<run::Run>),
    /// Parse and verify modules; prints nothing if they are all well formed
    #[cfg(feature = "compiler")]
    Check(check::Check),
    /// Run passes on a module, or print a stage of its compilation
    #[cfg(feature = "compiler")]
    Opt(Box<opt::Opt>),
    /// Show a model's signature, memory, kernels and options
    #[cfg(feature = "compiler")]
    Inspect(Box<inspect::Inspect>),
    /// Compare what modules compile to, compute or are refused with against golden files
    #[cfg(feature = "compiler")]
    Test(test::Test),
    /// Time the schedules of each contraction on this machine, and record the fastest that is right
    #[cfg(feature = "compiler")]
    Tune(Box<tune::Tune>),
    /// List the XLA flags that have an effect, with their status and default
    #[cfg(feature = "compiler")]
    Flags(flags::ListFlags),
    /// Print a script that completes this program's commands and options in a shell
    Completions(completions::Completions),
}

impl Cli {
    fn run(self, environment: &Environment) -> anyhow::Result<()> {
        logging::start(self.verbose, environment)?;
        let reports = metrics::Reports::start(self.timings, environment)?;
        let outcome = self.command.run(environment);
        outcome.and(reports.map_or(Ok(()), metrics::Reports::finish))
    }
}

impl Command {
    fn run(self, environment: &Environment) -> anyhow::Result<()> {
        match self {
            #[cfg(feature = "compiler")]
            Self::Compile(command) => command.run(environment),
            #[cfg(feature = "compiler")]
            Self::CompileBundle(command) => command.run(environment),
            Self::Run(command) => command.run(environment),
            #[cfg(feature = "compiler")]
            Self::Check(command) => command.run(environment),
            #[cfg(feature = "compiler")]
            Self::Opt(command) => command.run(environment),
            #[cfg(feature = "compiler")]
            Self::Inspect(command) => command.run(environment),
            #[cfg(feature = "compiler")]
            Self::Test(command) => command.run(),
            #[cfg(feature = "compiler")]
            Self::Tune(command) => command.run(environment),
            #[cfg(feature = "compiler")]
            Self::Flags(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// Does what this process's arguments say.
pub fn main() -> ExitCode {
    crate::files::start_recording();
    report::exit_code_of(|| response::arguments().and_then(run))
}

fn run(arguments: Vec<OsString>) -> anyhow::Result<()> {
    let cli = Cli::parse_from(arguments);
    #[cfg(feature = "compiler")]
    let only_compiles = matches!(cli.command, Command::Compile(_) | Command::CompileBundle(_));
    cli.run(&Environment::of_process())?;
    // LLVM's static destructors would take a tenth of a small compilation's time.
    #[cfg(feature = "compiler")]
    if only_compiles {
        std::io::Write::flush(&mut std::io::stdout())?;
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    }
    Ok(())
}

#[cfg(all(test, feature = "compiler"))]
mod tests;
