//! The one error type.

use crate::error::{ErrorKind, message};
use std::fmt;
use std::sync::Arc;

/// Why something failed. It displays as a whole message, with every cause.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.to_string().into() }
    }

    pub(crate) fn of(error: anyhow::Error) -> Self {
        Self { kind: ErrorKind::of(&error), message: message(&error).into() }
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The message too, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
