//! Finds the line of the user's program in an MLIR location.
//!
//! | Form | Meaning |
//! |---|---|
//! | `"file.py":3:8` | A file, a line and a column |
//! | `"name"(location)` | A location with a name |
//! | `callsite(callee at caller)` | A call stack |
//! | `fused[location, ...]` | The locations of operations that were merged |
//! | `#loc7` | An alias, which the file defines as `#loc7 = loc(...)` |
//!
//! Every form names its innermost frame first. So the nesting does not matter, and one scan for files and aliases gives
//! the frames in order.

use super::syntax::symbol;
use crate::hlo::SourceLine;
use rustc_hash::FxHashMap;

/// The line that each alias of a location stands for.
#[derive(Default)]
pub struct Locations<'t>(FxHashMap<&'t str, SourceLine>);

impl<'t> Locations<'t> {
    /// MLIR defines an alias before any other alias that uses it, so each is scanned only once.
    pub fn define(&mut self, alias: &'t str, value: &str) {
        if value.starts_with("loc(")
            && let Some(line) = self.source_line(value)
        {
            self.0.insert(alias, line);
        }
    }

    pub fn source_line(&self, location: &str) -> Option<SourceLine> {
        let (mut frames, mut rest) = (Vec::new(), location);
        while let Some(start) = rest.find(['"', '#']) {
            let token;
            (token, rest) = split_token(&rest[start..]);
            frames.extend(if token.starts_with('#') { self.0.get(token).cloned() } else { file_and_line(token, rest) });
        }
        SourceLine::of_stack(frames)
    }
}

/// Splits a text after the alias or the quoted string with which it starts.
fn split_token(text: &str) -> (&str, &str) {
    let length = if let Some(name) = text.strip_prefix('#') {
        name.find(|c: char| !c.is_ascii_alphanumeric() && !"_$.-".contains(c)).map(|end| end + 1)
    } else {
        let mut is_escaped = false;
        let closing = text.bytes().skip(1).position(|byte| {
            let closes = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            closes
        });
        closing.map(|end| end + 2)
    };
    text.split_at(length.unwrap_or(text.len()))
}

/// A string is a file if a colon and a line follow it. Otherwise it is a name.
fn file_and_line(quoted: &str, after: &str) -> Option<SourceLine> {
    let line = after.strip_prefix(':')?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    SourceLine::new(symbol(quoted).into(), line)
}
