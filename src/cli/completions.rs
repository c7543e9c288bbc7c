//! `xla-aot completions`.

use super::Cli;
use super::output::write_result;
use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Generator, Shell};

const EXAMPLES: &str = "Examples:
  xla-aot completions bash >~/.local/share/bash-completion/completions/xla-aot
  xla-aot completions fish >~/.config/fish/completions/xla-aot.fish";

/// Print a script that completes this program's commands and options in a shell
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut command = Cli::command().bin_name("xla-aot");
        command.build();
        let mut script = Vec::new();
        self.shell.try_generate(&command, &mut script)?;
        // For Bash, clap_complete 4.6 spells a program's hyphen in two ways, so that no subcommand would match.
        write_result(None, String::from_utf8(script)?.replace("xla__subcmd__aot", "xla__aot").as_bytes())
    }
}
