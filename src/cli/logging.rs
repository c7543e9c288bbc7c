//! The log on standard error, as `--verbose` and TensorFlow's variables ask for it.

use super::report::heading;
use super::stderr::Stderr;
use crate::options::{Environment, NOTE};
use anyhow::{Context, Result};
use log::{Level, LevelFilter, Record};
use std::backtrace::Backtrace;
use std::io::Write;
use std::path::Path;

/// The parts whose warnings are about flags, tools and speed. Any other warning may mean that results are not what the
/// user expects, so TF_CPP_MIN_LOG_LEVEL, which is exported to quieten XLA and then forgotten, does not hide it.
const QUIETED_PARTS: [&str; 3] = ["options", "emit", "cli::saving"];

/// Which messages are shown.
struct Filter {
    level: LevelFilter,
    /// Names of source files or of their folders, whose detailed messages are shown too.
    detailed: Vec<String>,
}

impl Filter {
    fn new(verbosity: u8, environment: &Environment) -> Result<Self> {
        let level = match (verbosity, environment.parsed::<u8>("TF_CPP_MIN_LOG_LEVEL", "a number from 0 to 3")?) {
            (2.., _) => LevelFilter::Debug,
            (1, _) | (0, Some(0)) => LevelFilter::Info,
            (0, None | Some(1)) => LevelFilter::Warn,
            (0, Some(2)) => LevelFilter::Error,
            (0, Some(3..)) => LevelFilter::Off,
        };
        let mut detailed = Vec::new();
        for entry in environment.text("TF_CPP_VMODULE")?.iter().flat_map(|list| list.split_terminator(',')) {
            let parsed = entry.split_once('=').and_then(|(name, level)| Some((name, level.parse::<u32>().ok()?)));
            let (name, verbosity) =
                parsed.with_context(|| format!("TF_CPP_VMODULE takes name=level, but has {entry:?}"))?;
            if verbosity > 0 && level >= LevelFilter::Info {
                detailed.push(name.to_owned());
            }
        }
        Ok(Self { level, detailed })
    }

    fn shows(&self, record: &Record) -> bool {
        let file = Path::new(record.file().unwrap_or_default()).with_extension("");
        record.level() <= self.level
            || is_about_values(record)
            || self.detailed.iter().any(|name| file.iter().any(|part| part == name.as_str()))
    }
}

fn is_about_values(record: &Record) -> bool {
    let part = record.module_path().and_then(|path| path.split_once("::")).map_or("", |(_, part)| part);
    record.level() == Level::Warn && record.target() != NOTE && !QUIETED_PARTS.iter().any(|name| part.starts_with(name))
}

pub fn start(verbosity: u8, environment: &Environment) -> Result<()> {
    let filter = Filter::new(verbosity, environment)?;
    let names_threads = environment.is_on("TF_CPP_LOG_THREAD_ID")?;
    env_logger::Builder::new()
        .filter_module(
            env!("CARGO_CRATE_NAME"),
            if filter.detailed.is_empty() { filter.level.max(LevelFilter::Warn) } else { LevelFilter::Debug },
        )
        .format(move |out, record| {
            if !filter.shows(record) {
                return Ok(());
            }
            if names_threads {
                write!(out, "[{:?}] ", std::thread::current().id())?;
            }
            let is_note = record.target() == NOTE && record.level() == Level::Warn;
            writeln!(out, "{}: {}", if is_note { "note".into() } else { heading(record.level()) }, record.args())
        })
        .target(env_logger::Target::Pipe(Box::new(Stderr)))
        .init();
    if environment.is_on("XLA_DUMP_FATAL_STACK")? {
        std::panic::set_hook(Box::new(|panic| {
            writeln!(std::io::stderr(), "{panic}\n{}", Backtrace::force_capture()).ok();
        }));
    }
    Ok(())
}
