//! The arrays that a command-line argument stands for: those of a file, or of an HLO literal.

use crate::array::{Access, ArraySet, FileFormat, StoredArray};
use crate::artifact::Input;
use anyhow::{Context, Result, bail};
use std::ffi::OsStr;
use std::path::Path;

pub fn read(argument: &OsStr, access: Access) -> Result<Input> {
    let path = Path::new(argument);
    if FileFormat::of(path).is_some() {
        return Input::read(path, access);
    }
    // Every literal starts with a shape.
    let text = argument.to_str().filter(|text| text.contains('[')).with_context(|| {
        format!(
            "{argument:?} is neither a .npy, .npz, .safetensors or .index.json file nor an HLO literal such as 'f32[2] {{1, 2}}'"
        )
    })?;
    let arrays = ArraySet { positional: vec![literal(text)?], ..ArraySet::default() };
    Ok(Input { origin: "a literal".into(), arrays, is_checkpoint: false })
}

/// For arrays that are told apart only by their order.
pub fn read_in_order(argument: &OsStr) -> Result<Vec<StoredArray>> {
    let Input { origin, arrays, .. } = read(argument, Access::Read)?;
    if let Some((key, _)) = arrays.named.first() {
        bail!("{origin} has the key {key:?}, but here arrays go by their order: arr_0, arr_1, ...");
    }
    Ok(arrays.positional)
}

#[cfg(feature = "compiler")]
fn literal(text: &str) -> Result<StoredArray> {
    Ok(crate::import::parse_literal(text).with_context(|| format!("cannot read the literal '{text}'"))?.into())
}

#[cfg(not(feature = "compiler"))]
fn literal(text: &str) -> Result<StoredArray> {
    bail!("this xla-aot is built without the compiler, so it cannot parse {text:?}; give a .npy or .npz file")
}
