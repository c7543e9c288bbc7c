//! What an instruction remembers of its source.

use super::{GspmdSharding, Reason, Span};
use crate::array::ArrayShape;
use crate::artifact::Location;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A front end's notes to the compiler, by name.
pub type FrontendAttributes = BTreeMap<String, String>;

/// Where an instruction came from. Whatever a pass makes of the instruction shares it.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The name in the source. Not unique after passes; the printer makes it so.
    pub name: String,
    pub span: Option<Span>,
    /// The front end's name for the operation, from its metadata.
    pub op_name: Option<String>,
    /// The line of the user's program that made the operation.
    pub source_line: Option<SourceLine>,
    /// It counts only for an instruction whose shape it [suits](GspmdSharding::suits).
    pub sharding: Option<GspmdSharding>,
    pub frontend_attributes: FrontendAttributes,
    /// The arrays of a transfer as the source declares them, and so as the host sees them. `note-transfers` fills it.
    pub transferred: Vec<ArrayShape>,
    /// For a fusion, why each array of its result is stored. `fuse` fills it.
    pub stored_because: Vec<Reason>,
}

impl Origin {
    /// Its source line, as it is shown to users and kept in artifacts.
    pub fn location(&self) -> Option<Location> {
        self.source_line.as_ref().map(|source| Location { file: source.file_name().into(), line: source.line })
    }
}

/// A line of the program that was traced to make the module, which is usually in Python.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// As the front end gives it, often with the directories of the machine that exported the module.
    pub path: Arc<str>,
    /// From 1.
    pub line: u32,
    is_in_library: bool,
}

impl SourceLine {
    /// Such as ` at model.py:12`, or nothing. A message has this where the module has no text to show.
    pub fn suffix(line: Option<&Self>) -> String {
        line.map(|line| format!(" at {}:{}", line.file_name().escape_debug(), line.line)).unwrap_or_default()
    }

    /// `None` for an empty path or line 0, which is how front ends say that they do not know.
    pub fn new(path: Arc<str>, line: u32) -> Option<Self> {
        // Python installs packages, such as Flax and PyTorch, in folders of these names.
        let is_in_library = ["site-packages", "dist-packages"].iter().any(|folder| path.contains(folder));
        (!path.is_empty() && line > 0).then_some(Self { path, line, is_in_library })
    }

    /// The line that stands for a call stack, given innermost first: the first in the user's own code, or if all are
    /// in installed packages, the first of those.
    pub fn of_stack(frames: impl IntoIterator<Item = Self>) -> Option<Self> {
        frames.into_iter().min_by_key(|frame| frame.is_in_library)
    }

    /// The path without its directories, whichever system wrote it.
    pub fn file_name(&self) -> &str {
        self.path.rsplit(['/', '\\']).next().unwrap_or_default()
    }
}
