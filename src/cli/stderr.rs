//! Standard error, which messages share with the progress bars.

use indicatif::{MultiProgress, ProgressBar};
use std::io::{self, Write};
use std::sync::LazyLock;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Draws `bar` below all messages.
pub fn show(bar: ProgressBar) -> ProgressBar {
    BARS.add(bar)
}

/// Hides the bars while something is printed.
pub fn suspended<T>(print: impl FnOnce() -> T) -> T {
    BARS.suspend(print)
}

/// Standard error, written above the bars.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        suspended(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
