//! A checkpoint in several `.safetensors` files, with the `.index.json` that says which of them holds each tensor.

use super::{Access, ArraySet, FileFormat, open_arrays};
use crate::files;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

pub fn read(path: &Path, access: Access) -> Result<ArraySet> {
    let Index { weight_map } =
        serde_json::from_str(&files::read_text(path)?).context("it is not the index of a checkpoint")?;
    let mut shards: BTreeMap<PathBuf, BTreeSet<String>> = BTreeMap::new();
    for (name, shard) in weight_map {
        shards.entry(shard).or_default().insert(name);
    }
    let mut set = ArraySet::default();
    for (shard, mut names) in shards {
        let is_within = shard.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_within, "its shard {shard:?} is outside its folder");
        let is_safetensors = FileFormat::of(&shard) == Some(FileFormat::Safetensors);
        ensure!(is_safetensors, "its shard {shard:?} is not a .safetensors; save the checkpoint in that format");
        // Beside the name that was given, not its target: a download cache links each name to a blob elsewhere.
        let tensors = open_arrays(&path.with_file_name(&shard), access)?.named;
        set.named.extend(tensors.into_iter().filter(|(name, _)| names.remove(name)));
        if let Some(name) = names.first() {
            bail!("it places {name:?} in {}, which has no such tensor", shard.display());
        }
    }
    Ok(set)
}
