//! Writing what a command produces.

use crate::files::{self, stage_file};
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// Writes a command's result to a file, or else to standard output.
pub fn write_result(file: Option<&Path>, bytes: &[u8]) -> Result<()> {
    match file {
        Some(path) => stage_file(path, |file| Ok(file.write_all(bytes)?))?.commit(),
        None => Ok(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())?),
    }
}

/// Adds to a file, which is created if need be.
pub fn append(file: &Path, text: &str) -> Result<()> {
    let write = || {
        files::check_not_input(file)?;
        anyhow::Ok(File::options().create(true).append(true).open(file)?.write_all(text.as_bytes())?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
