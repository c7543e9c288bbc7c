//! Files of arrays: `.npy`, `.npz`, `.safetensors` and the `.index.json` of a sharded checkpoint, told apart by their extension.

mod npy;
mod npz;
mod safetensors;
mod shards;
mod stored;
#[cfg(test)]
mod tests;

pub use npy::numpy_dtype;
pub use stored::StoredArray;

use super::Array;
use super::bytes::Bytes;
use crate::files::{self, stage_file};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Npy,
    Npz,
    Safetensors,
    ShardIndex,
}

impl FileFormat {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            "json" if Path::new(path.file_stem()?).extension()?.eq_ignore_ascii_case("index") => Some(Self::ShardIndex),
            _ => None,
        }
    }
}

/// The arrays that one file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArraySet {
    /// The array of a `.npy`, or `arr_0`, `arr_1`, ... of a `.npz`.
    pub positional: Vec<StoredArray>,
    pub named: Vec<(String, StoredArray)>,
    /// In a `.npz` from [`write_results`], the name of the result that each positional array was, by position.
    pub result_names: BTreeMap<usize, String>,
}

/// How a file's arrays get into memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Those that the file holds as they are in memory are read only when and where they are used. It must not change
    /// meanwhile, and the checksums of a `.npz` are not checked for those.
    Map,
}

pub fn read_arrays(path: &Path) -> Result<ArraySet> {
    open_arrays(path, Access::Read)
}

pub fn open_arrays(path: &Path, access: Access) -> Result<ArraySet> {
    let only = |array| ArraySet { positional: vec![array], ..ArraySet::default() };
    let open = || files::open(path).map(BufReader::new);
    let map = || Bytes::map(&files::open(path)?);
    // A pipe cannot be mapped.
    let is_mapped = access == Access::Map && path.is_file();
    let read =
        || match FileFormat::of(path).context("its name does not end in .npy, .npz, .safetensors or .index.json")? {
            FileFormat::Npy if is_mapped => npy::view(&map()?).map(only),
            FileFormat::Npy => npy::read(open()?).map(only),
            FileFormat::Npz if is_mapped => npz::view(&map()?),
            FileFormat::Npz => npz::read(open()?),
            FileFormat::Safetensors if is_mapped => safetensors::view(&map()?),
            FileFormat::Safetensors => safetensors::view(&Bytes::Owned(files::read(path)?)),
            FileFormat::ShardIndex => shards::read(path, access),
        };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Writes one array as a `.npy` if that is the extension, and otherwise any number as a `.npz`.
pub fn write_arrays(path: &Path, arrays: &[Array]) -> Result<()> {
    write_results(path, arrays, &[])
}

/// As [`write_arrays`]. A `.npz` also notes these names of the first arrays.
pub fn write_results(path: &Path, arrays: &[Array], names: &[Option<&str>]) -> Result<()> {
    let staged = stage_file(path, |file| {
        let mut out = BufWriter::new(file);
        match (FileFormat::of(path), arrays) {
            (Some(FileFormat::Npz) | None, _) => npz::write(&mut out, arrays, names)?,
            (Some(FileFormat::Npy), [array]) => npy::write(&mut out, array)?,
            (Some(FileFormat::Npy), _) => bail!("a .npy holds one array, not {}; name a .npz", arrays.len()),
            (Some(FileFormat::Safetensors | FileFormat::ShardIndex), _) => {
                bail!("results are not written as checkpoints; name a .npz")
            }
        }
        Ok(out.flush()?)
    });
    staged?.commit()
}
