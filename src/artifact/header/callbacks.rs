//! The part of the header that lists an entry's Python callbacks.

use super::{Section, comment};
use std::fmt;

impl Section<'_> {
    pub(super) fn callbacks(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.entry.callbacks.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n/* {}_run can reach these Python callbacks, which options->callback may serve:", self.name)?;
        self.entry.callbacks.iter().try_for_each(|hook| writeln!(f, "     {}", comment(&hook.to_string())))?;
        writeln!(f, "*/")
    }
}
