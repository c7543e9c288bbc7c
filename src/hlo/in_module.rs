//! Which of several modules a fault is in, so that it can be shown in the right text.

use super::Diagnostics;
use anyhow::Error;
use std::fmt;

/// The context of [`Diagnostics`]: the position of their module among those that were compiled together.
#[derive(Clone, Copy, Debug)]
pub struct InModule(pub usize);

impl InModule {
    /// Marks faults that are in that one of `count` modules, over any earlier mark. Other errors pass through.
    pub fn mark(error: Error, position: usize, count: usize) -> Error {
        if count > 1 && error.is::<Diagnostics>() { error.context(Self(position)) } else { error }
    }

    pub fn of(error: &Error) -> Option<usize> {
        error.downcast_ref::<Self>().map(|mark| mark.0)
    }
}

impl fmt::Display for InModule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "in module {}", self.0)
    }
}
