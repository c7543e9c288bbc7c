//! Text as editors and shells save it.

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use std::path::Path;

/// Drops a byte order mark, and transcodes the UTF-16 that it may announce, which is what PowerShell's `>` writes.
/// Other bytes stay as they are, since a path need not be UTF-8.
pub fn to_utf8(mut bytes: Vec<u8>) -> Vec<u8> {
    match Encoding::for_bom(&bytes) {
        Some((encoding, _)) if encoding != UTF_8 => return encoding.decode(&bytes).0.into_owned().into_bytes(),
        Some((_, length)) => drop(bytes.drain(..length)),
        None => {}
    }
    bytes
}

/// Reads an input that must be text. Its lines then end in LF, whether they were saved with that, CRLF or CR.
pub fn read_text(path: &Path) -> Result<Vec<u8>> {
    let text = to_utf8(super::read(path)?);
    ensure!(
        !text.contains(&0),
        "it has NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order mark; save it as UTF-8"
    );
    let lines = text.split(|&byte| byte == b'\r').enumerate();
    let lines = lines.map(|(number, line)| line.strip_prefix(b"\n").filter(|_| number > 0).unwrap_or(line));
    Ok(lines.collect::<Vec<_>>().join(&b'\n'))
}
