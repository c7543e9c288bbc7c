//! The one distinction between errors that callers act on: whose fault it is.

use std::collections::TryReserveError;
use std::{fmt, io};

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

pub fn is_machines_fault(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, OutOfMemory, QuotaExceeded, StorageFull};
    error.is::<MachineLacks>()
        || error.chain().any(|cause| cause.is::<MachineLacks>() || cause.is::<TryReserveError>())
        || io_kinds(error).any(|kind| matches!(kind, StorageFull | QuotaExceeded | FileTooLarge | OutOfMemory))
}

pub fn io_kinds(error: &anyhow::Error) -> impl Iterator<Item = io::ErrorKind> {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}

/// For work that foreign code calls, through which a panic must not unwind. `who` is blamed for one.
pub fn catching_panics<T>(who: &str, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow::anyhow!("{who} panicked: {}", message.unwrap_or("no message")))
    })
}
