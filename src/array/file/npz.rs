//! NumPy's `.npz` format: a zip archive of `.npy` files.
//!
//! Results are stored as `arr_0`, `arr_1`, ... Each one's name is in the comment of its member, which NumPy ignores.

use super::{ArraySet, StoredArray, npy};
use crate::array::Array;
use crate::array::bytes::Bytes;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::io::{Cursor, Read, Seek, Write};
use zip::read::ZipFile;
use zip::write::FullFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

/// How a comment that holds a result's name begins.
const NAME_PREFIX: &str = "name=";

/// The position in a key that `numpy.savez` gives to an unnamed array.
fn position(key: &str) -> Option<usize> {
    key.strip_prefix("arr_")?.parse().ok().filter(|position| key == format!("arr_{position}"))
}

pub fn read(reader: impl Read + Seek) -> Result<ArraySet> {
    parse(reader, |member| npy::read(member))
}

/// Members that are not compressed share the bytes of a mapped file.
pub fn view(file: &Bytes) -> Result<ArraySet> {
    parse(Cursor::new(&file[..]), |member| {
        let Some(start) = member.data_start().filter(|_| member.compression() == CompressionMethod::Stored) else {
            return npy::read(member);
        };
        let end = start.checked_add(member.compressed_size()).filter(|&end| end <= file.len() as u64);
        npy::view(&file.slice(start as usize..end.context("it is damaged: it is cut short")? as usize))
    })
}

fn parse<R: Read + Seek>(reader: R, array_of: impl Fn(ZipFile<R>) -> Result<StoredArray>) -> Result<ArraySet> {
    let mut archive = ZipArchive::new(reader).context("it is damaged, or is not a .npz")?;
    ensure!(!archive.has_duplicate_names(), "it holds two arrays under one key");
    let mut set = ArraySet::default();
    let mut numbered = BTreeMap::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index).context("it is damaged")?;
        let name = member.name().context("it is damaged")?.into_owned();
        let result_name = member.comment().strip_prefix(NAME_PREFIX).map(str::to_owned);
        let array = array_of(member).with_context(|| format!("its member {name:?}"))?;
        let key = name.strip_suffix(".npy").unwrap_or(&name);
        set.result_names.extend(position(key).zip(result_name));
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
pub fn write(mut out: impl Write, arrays: &[Array], names: &[Option<&str>]) -> Result<()> {
    let options = FullFileOptions::default()
        .last_modified_time(DateTime::DEFAULT)
        .compression_method(CompressionMethod::Stored)
        .large_file(true);
    // In memory, since an archive whose writer fails prints a message of its own when it is dropped.
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (position, array) in arrays.iter().enumerate() {
        let comment = names.get(position).copied().flatten().map(|name| format!("{NAME_PREFIX}{name}"));
        let comment = comment.filter(|comment| comment.len() <= u16::MAX.into()).unwrap_or_default();
        archive.start_file(format!("arr_{position}.npy"), options.clone().with_file_comment(comment))?;
        npy::write(&mut archive, array)?;
    }
    Ok(out.write_all(archive.finish()?.get_ref())?)
}
