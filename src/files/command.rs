//! Commands that the user gives, to be run in another folder.

use anyhow::{Context, Result};
use std::path::Path;

/// Splits a command as a shell would, and makes the paths of files that exist absolute. There is at least one word.
pub fn command_words(command: &str) -> Result<Vec<String>> {
    let words = shlex::split(command).filter(|words| !words.is_empty());
    let words = words.with_context(|| format!("the command {command:?} is empty, or lacks a closing quote"))?;
    let anchored = |(position, word): (usize, String)| {
        // A program's bare name is looked up on PATH, and any other word without an extension may be an option's value.
        let path = Path::new(&word);
        let is_path = if word.contains('/') {
            path.exists()
        } else {
            position > 0 && path.extension().is_some() && path.is_file()
        };
        Ok(if is_path { std::path::absolute(path)?.to_string_lossy().into_owned() } else { word })
    };
    words.into_iter().enumerate().map(anchored).collect()
}
