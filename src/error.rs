//! The one distinction between errors that callers act on: whose fault it is.

use std::collections::TryReserveError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

/// Whose fault an [`Error`](crate::Error) is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A module, an artifact, an option or an argument is wrong.
    Invalid,
    /// This machine lacks something: `ptxas`, a GPU, an instruction set, memory or disk.
    Unavailable,
    /// A bug in xla-aot: one of its own checks failed, or it panicked.
    Internal,
}

impl ErrorKind {
    /// An error is the user's unless one of its causes says otherwise.
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, OutOfMemory, QuotaExceeded, StorageFull};
        if has_cause::<MachineLacks>(error)
            || has_cause::<TryReserveError>(error)
            || io_kinds(error).any(|kind| matches!(kind, StorageFull | QuotaExceeded | FileTooLarge | OutOfMemory))
        {
            Self::Unavailable
        } else if has_cause::<Internal>(error) {
            Self::Internal
        } else {
            Self::Invalid
        }
    }

    /// The command's exit status, which the C library's functions return too.
    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Invalid => 2,
            Self::Unavailable => 3,
            Self::Internal => 4,
        }
    }
}

/// The input is fine, but this machine lacks a tool, a device or a resource. The message says how to supply it.
#[derive(Debug)]
pub struct MachineLacks(pub String);

impl fmt::Display for MachineLacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for MachineLacks {}

/// A bug in xla-aot: one of its own checks failed on an input that it had accepted.
#[derive(Debug)]
pub struct Internal(pub String);

impl fmt::Display for Internal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "internal error: {}", self.0)
    }
}

impl std::error::Error for Internal {}

/// `is` finds a `T` that was added as context, and `chain` one that is the source of another error.
fn has_cause<T: std::error::Error + Send + Sync + 'static>(error: &anyhow::Error) -> bool {
    error.is::<T>() || error.chain().any(|cause| cause.is::<T>())
}

pub fn io_kinds(error: &anyhow::Error) -> impl Iterator<Item = io::ErrorKind> {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}

/// What the user is told: the error with every cause.
pub fn message(error: &anyhow::Error) -> String {
    match ErrorKind::of(error) {
        ErrorKind::Invalid | ErrorKind::Unavailable => format!("{error:#}"),
        ErrorKind::Internal => {
            format!("{error:#}\nnote: this is a bug in xla-aot; please report it, with the module and the options")
        }
    }
}

/// For the errors of work whose input is xla-aot's own, so that the user cannot be at fault. The machine still can.
pub fn into_internal(error: anyhow::Error) -> anyhow::Error {
    match ErrorKind::of(&error) {
        ErrorKind::Invalid => Internal(format!("{error:#}")).into(),
        ErrorKind::Unavailable | ErrorKind::Internal => error,
    }
}

/// What `work` gives, or the message with which it panicked.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        message.unwrap_or("no message").to_owned()
    })
}

/// Runs xla-aot's own code, in which a panic is an [`Internal`] error.
pub fn panics_as_internal<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_panic(work).map_err(|message| Internal(format!("xla-aot panicked: {message}")))?
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::anyhow;

    #[test]
    fn only_an_error_that_would_blame_the_user_is_made_internal() {
        let convert = |error| {
            let error = into_internal(error);
            (ErrorKind::of(&error), format!("{error:#}"))
        };
        let internal = (ErrorKind::Internal, "internal error: LLVM: no target".to_owned());
        assert_eq!(convert(anyhow!("no target").context("LLVM")), internal);
        assert_eq!(convert(Internal("LLVM: no target".into()).into()), internal);
        assert_eq!(
            convert(MachineLacks("no libdevice".into()).into()),
            (ErrorKind::Unavailable, "no libdevice".into())
        );
    }
}
