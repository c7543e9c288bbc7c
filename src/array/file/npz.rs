//! NumPy's `.npz` format: a zip archive of `.npy` files.

use super::{ArraySet, npy};
use crate::array::Array;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// The position in a key that `numpy.savez` gives to an unnamed array.
fn position(key: &str) -> Option<usize> {
    key.strip_prefix("arr_")?.parse().ok().filter(|position| key == format!("arr_{position}"))
}

pub fn read(reader: impl Read + Seek) -> Result<ArraySet> {
    let mut archive = ZipArchive::new(reader).context("it is damaged, or is not a .npz")?;
    ensure!(!archive.has_duplicate_names(), "it holds two arrays under one key");
    let mut set = ArraySet::default();
    let mut numbered = BTreeMap::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index).context("it is damaged")?;
        let name = member.name().context("it is damaged")?.into_owned();
        let array = npy::read(member).with_context(|| format!("its member {name:?}"))?;
        let key = name.strip_suffix(".npy").unwrap_or(&name);
        match position(key) {
            Some(position) => ensure!(numbered.insert(position, array).is_none(), "it holds {key} twice"),
            None => set.named.push((key.to_owned(), array)),
        }
    }
    for (expected, (position, array)) in numbered.into_iter().enumerate() {
        ensure!(position == expected, "it has arr_{position} but no arr_{expected}");
        set.positional.push(array);
    }
    Ok(set)
}

/// Uncompressed, as `numpy.savez` writes it, and with a fixed date so that the same arrays give the same bytes.
pub fn write(out: impl Write + Seek, arrays: &[Array]) -> Result<()> {
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
    let mut out = Latch { out, position: 0, length: 0, failure: None };
    let mut archive = ZipWriter::new(&mut out);
    for (position, array) in arrays.iter().enumerate() {
        archive.start_file(format!("arr_{position}.npy"), options)?;
        npy::write(&mut archive, array)?;
    }
    archive.finish()?;
    out.failure.map_or(Ok(()), |failure| Err(failure.into()))
}

/// Keeps the first failure from the zip library and discards what follows.
/// An archive that is dropped unfinished tries to finish, and prints to standard error if that fails too.
struct Latch<W> {
    out: W,
    position: u64,
    length: u64,
    failure: Option<io::Error>,
}

impl<W> Latch<W> {
    fn attempt(&mut self, step: impl FnOnce(&mut W) -> io::Result<()>) {
        self.failure = self.failure.take().or_else(|| step(&mut self.out).err());
    }
}

impl<W: Write> Write for Latch<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes));
        self.position += bytes.len() as u64;
        self.length = self.length.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for Latch<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.length.saturating_add_signed(offset),
        };
        self.attempt(|out| out.seek(SeekFrom::Start(position)).map(drop));
        self.position = position;
        Ok(position)
    }
}
