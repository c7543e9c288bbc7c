//! Writing a file so that a failure leaves what was there before.

use super::{check_not_input, temporary};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Complete contents, waiting to be put in place. Dropping them leaves the destination untouched.
#[must_use]
pub struct StagedFile {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    /// Replaces a file by a rename.
    Renamed(NamedTempFile),
    /// Is copied to a pipe or a device, which must be written to and not replaced.
    Copied(File),
}

/// The same through any link and for every spelling of a file's path, though the file need not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let in_its_folder = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
    absolute.canonicalize().ok().or_else(in_its_folder).unwrap_or(absolute)
}

/// Has `write` fill a temporary file, which [`StagedFile::commit`] then moves to `path`. That may not be an input.
pub fn stage_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<StagedFile> {
    let stage = || {
        ensure!(!path.is_dir(), "it is a folder");
        check_not_input(path)?;
        if path.exists() && !path.is_file() {
            let mut file = tempfile::tempfile()?;
            write(&mut file)?;
            return Ok(StagedFile { path: path.to_owned(), contents: Contents::Copied(file) });
        }
        let path = resolved(path);
        let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        let mut file = temporary::file_in(folder)?;
        write(file.as_file_mut())?;
        Ok(StagedFile { path, contents: Contents::Renamed(file) })
    };
    stage().with_context(|| format!("cannot write {}", path.display()))
}

impl StagedFile {
    pub fn commit(self) -> Result<()> {
        let Self { path, contents } = self;
        let outcome = match contents {
            Contents::Renamed(file) => file.persist(&path).map(drop).map_err(|failure| failure.error),
            Contents::Copied(mut file) => {
                file.rewind()?;
                File::create(&path).and_then(|mut stream| io::copy(&mut file, &mut stream)).map(drop)
            }
        };
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }
}
