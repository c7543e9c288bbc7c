//! How a failure is shown, and the exit status.

use super::stderr::Stderr;
use crate::error::{ErrorKind, io_kinds, message, panics_as_internal};
use clap::builder::styling::{AnsiColor, Style};
use log::Level;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

pub const EXIT_STATUSES: &str = "Exit status: 0 success; 1 results differ; 2 bad usage or input; \
    3 the machine lacks something (ptxas, a GPU, memory, disk); 4 a bug in xla-aot.";

/// The command did its work, and found results other than those expected.
#[derive(Debug)]
pub struct ResultsDiffer(pub String);

/// Errors that are laid out already, with their own headings and excerpts.
#[derive(Debug)]
pub struct Rendered(pub String);

impl fmt::Display for ResultsDiffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Rendered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ResultsDiffer {}

impl std::error::Error for Rendered {}

/// Whether standard error takes colour.
pub fn colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn heading(level: Level) -> String {
    let (word, style) = match level {
        Level::Error => ("error", AnsiColor::BrightRed.on_default().bold()),
        Level::Warn => ("warning", AnsiColor::Yellow.on_default().bold()),
        Level::Info => ("info", Style::new().bold()),
        Level::Debug | Level::Trace => ("debug", Style::new().dimmed()),
    };
    if colour() { format!("{style}{word}{style:#}") } else { word.to_owned() }
}

pub fn print(error: &anyhow::Error) {
    let text = match error.downcast_ref::<Rendered>() {
        Some(Rendered(text)) => text.trim_end().to_owned(),
        None => format!("{}: {}", heading(Level::Error), message(error)),
    };
    // If standard error is closed, the exit status is all that can be said.
    writeln!(Stderr, "{text}").ok();
}

/// Runs a command, and reports how it ended.
pub fn exit_code_of(command: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    match panics_as_internal(command) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen all that it wants, as with `| head`.
        Err(error) if io_kinds(&error).any(|kind| kind == io::ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            print(&error);
            ExitCode::from(exit_status(&error))
        }
    }
}

fn exit_status(error: &anyhow::Error) -> u8 {
    if error.is::<ResultsDiffer>() { 1 } else { ErrorKind::of(error).status() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Internal, MachineLacks};
    use anyhow::anyhow;

    #[test]
    fn the_status_follows_the_cause_under_any_context() {
        let status = |error: anyhow::Error| exit_status(&error.context("outer"));
        assert_eq!(status(ResultsDiffer("result 0".into()).into()), 1);
        assert_eq!(status(anyhow!("a bad module")), 2);
        assert_eq!(status(io::Error::from_raw_os_error(libc::ENOENT).into()), 2);
        assert_eq!(status(io::Error::from_raw_os_error(libc::ENOSPC).into()), 3);
        assert_eq!(status(io::Error::from_raw_os_error(libc::ENOMEM).into()), 3);
        assert_eq!(status(MachineLacks("no ptxas".into()).into()), 3);
        assert_eq!(status(anyhow!("dlopen failed").context(MachineLacks("no driver".into()))), 3);
        assert_eq!(status(Internal("a bad plan".into()).into()), 4);
        assert_eq!(status(anyhow!("a bad shape").context(Internal("fuse broke the module".into()))), 4);
    }

    #[test]
    fn a_panic_has_the_status_of_an_internal_error() {
        assert_eq!(exit_code_of(|| panic!("on purpose, in a test")), ExitCode::from(4));
    }
}
