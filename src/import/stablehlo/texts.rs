//! Holds the text that operations refer to and the file does not have, such as the types of a bytecode module.

use super::syntax::quoted;
use bumpalo::Bump;
use std::cell::Cell;

/// How much text each byte of a file may stand for. An operation takes ten bytes or so, and its text can take a
/// thousand, with its attributes, its types and its location.
const GROWTH_LIMIT: usize = 256;

/// How much any file may stand for.
const ALLOWANCE: usize = 16 << 20;

/// A binary file names what it repeats, so a small one could stand for any amount of text. This refuses such a file.
pub struct Texts {
    arena: Bump,
    spent: Cell<usize>,
    file_size: usize,
}

impl Texts {
    pub fn for_file(file_size: usize) -> Self {
        Self { arena: Bump::new(), spent: Cell::new(0), file_size }
    }

    /// Counts bytes that someone will have to read or copy.
    pub fn charge(&self, bytes: usize) -> Result<(), String> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > ALLOWANCE + GROWTH_LIMIT * self.file_size {
            return Err(format!("what the file repeats would take more than {GROWTH_LIMIT} times its size"));
        }
        Ok(())
    }

    pub fn keep(&self, text: impl AsRef<str>) -> Result<&str, String> {
        self.charge(text.as_ref().len())?;
        Ok(self.arena.alloc_str(text.as_ref()))
    }

    /// A location that has only a name.
    pub fn named_location(&self, name: &str) -> Result<&str, String> {
        self.keep(format!("loc({})", quoted(name.as_bytes())))
    }
}
