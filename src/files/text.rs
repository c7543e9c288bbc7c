//! Text as editors and shells save it.

use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::path::Path;

/// UTF-8, or the UTF-16 that a byte order mark announces, which is what PowerShell's `>` writes.
/// Bytes that are not valid become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads an input that must be text. Its lines then end in LF.
pub fn read_text(path: &Path) -> Result<String> {
    let text = decode(&super::read(path)?).replace("\r\n", "\n").replace('\r', "\n");
    ensure!(
        !text.contains('\0'),
        "it has NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order mark; save it as UTF-8"
    );
    Ok(text)
}
