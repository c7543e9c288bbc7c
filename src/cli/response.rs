//! Response files: an argument `@FILE` stands for the words in that file.

use crate::files;
use anyhow::{Context, Result, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Deep enough for any use but a file that names itself.
const MAX_DEPTH: usize = 32;

/// This process's arguments, with each response file replaced by its words.
pub fn arguments() -> Result<Vec<OsString>> {
    let mut given = std::env::args_os();
    let mut words = Vec::from_iter(given.next());
    given.try_for_each(|word| push(&mut words, word, 0))?;
    Ok(words)
}

fn push(words: &mut Vec<OsString>, word: OsString, depth: usize) -> Result<()> {
    let Some(path) = word.as_bytes().strip_prefix(b"@").map(|rest| Path::new(OsStr::from_bytes(rest))) else {
        words.push(word);
        return Ok(());
    };
    let shown = path.display();
    ensure!(depth < MAX_DEPTH, "the response file {shown} includes itself");
    let text = files::read_text(path).with_context(|| format!("cannot read the response file {shown}"))?;
    let listed = shlex::split(&text)
        .with_context(|| format!("the response file {shown} ends inside quotes or after a backslash"))?;
    listed.into_iter().try_for_each(|word| {
        ensure!(!word.contains(char::REPLACEMENT_CHARACTER), "{word:?} in the response file {shown} is not UTF-8");
        push(words, word.into(), depth + 1)
    })
}
