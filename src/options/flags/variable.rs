//! The syntax of `XLA_FLAGS`.

use super::FlagSettings;
use crate::files;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

impl FlagSettings {
    /// Reads a value of `XLA_FLAGS`: flags, or else the name of a file of them.
    pub fn from_variable(value: &str) -> Result<Self> {
        if !Self::names_a_file(value) {
            return Self::parse(value);
        }
        let text = files::read_text(Path::new(value))
            .with_context(|| format!("{value:?} does not start with --, so it names a file, which cannot be read"))?;
        // A path with a replaced byte would name another file.
        ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "the file of flags {value:?} is not UTF-8");
        Self::parse(&text).with_context(|| format!("in {value}"))
    }

    pub fn names_a_file(variable: &str) -> bool {
        variable.trim_start_matches(BLANKS).chars().next().is_some_and(|first| first != '-')
    }

    fn parse(text: &str) -> Result<Self> {
        let mut settings = Vec::new();
        let mut rest = text.trim_start_matches(BLANKS);
        while rest.starts_with('-') {
            let (flag, after) = rest.split_at(rest.find(|c| c == '=' || BLANKS.contains(&c)).unwrap_or(rest.len()));
            let Some(name) = flag.strip_prefix("--").filter(|name| !name.is_empty()) else {
                bail!("{flag} is not a flag; write --name or --name=value");
            };
            let (value, after) = match after.strip_prefix('=').map(split_value) {
                Some((value, after)) => (Some(value), after),
                None => (None, after),
            };
            settings.push((name.to_owned(), value));
            rest = after.trim_start_matches(BLANKS);
        }
        if let Some(word) = rest.split(BLANKS).next().filter(|word| !word.is_empty()) {
            log::warn!("XLA_FLAGS: {word:?} is not a flag, so it and all that follows are dropped, as XLA drops them");
        }
        Ok(Self(settings))
    }
}

/// A value and the text after it. Quotes count only at its start, and need not be closed.
fn split_value(text: &str) -> (String, &str) {
    let mut chars = text.chars();
    let Some(quote) = chars.next().filter(|&first| first == '\'' || first == '"') else {
        let (value, rest) = text.split_at(text.find(BLANKS).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let mut value = String::new();
    while let Some(c) = chars.next().filter(|&c| c != quote) {
        value.push(if c == '\\' && quote == '"' { chars.next().unwrap_or(c) } else { c });
    }
    (value, chars.as_str())
}
