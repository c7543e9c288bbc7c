//! The shards of bound weights. All devices share one program, so these lie in files beside it.

use super::{Devices, Parameter, Tiling};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// That of each shard in its file.
pub const SHARD_ALIGNMENT: u64 = 64;

/// What an entry's routine takes after the callers' parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundShards {
    /// The file of each device. Those that hold the same tiles have the same, and it serves every entry.
    /// A file starts with its own name and a zero, so that a C program cannot mix two up.
    pub files: Vec<String>,
    /// The length of each file: what one device holds for all entries.
    pub file_bytes: u64,
    pub weights: Vec<BoundShard>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundShard {
    /// With the shape of a tile, and the type in which the weight was given.
    #[serde(flatten)]
    pub parameter: Parameter,
    pub tiling: Tiling,
    /// Where it starts in each file.
    pub offset: u64,
}

impl BoundShards {
    /// Refuses what no compiler writes, so that sizes and indices can be relied on.
    pub(super) fn check(&self, devices: Option<&Devices>) -> Result<()> {
        let count = self.files.len();
        ensure!(devices.map(Devices::count) == Some(count), "it does not have a file of shards for each device");
        for BoundShard { parameter: Parameter { name, shape }, tiling, offset } in &self.weights {
            let is_sound = shape.is_sound() && shape.dynamic_dims.is_empty() && tiling.suits(shape, count);
            ensure!(is_sound, "its devices do not suit the bound weight {name:?}");
            let is_within = offset.checked_add(shape.byte_size() as u64).is_some_and(|end| end <= self.file_bytes);
            ensure!(is_within, "the shard of {name:?} lies outside its file");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_must_suit_their_devices_and_their_files() {
        let devices: Devices = serde_json::from_str(r#"{"replicas": 1, "partitions": 2}"#).unwrap();
        let sound = r#"{"files": ["a", "b"], "file_bytes": 76, "weights": [{"name": "w", "type": "f32", "dims": [3],
            "tiling": {"tiles": [2], "holders": [1, 0], "padding": [1]}, "offset": 64}]}"#;
        let check = |text: &str| serde_json::from_str::<BoundShards>(text).unwrap().check(Some(&devices));
        check(sound).unwrap();
        for (from, to, reason) in [
            (r#""a", "#, "", "for each device"),
            ("76", "75", "outside its file"),
            ("64", "18446744073709551615", "outside its file"),
            ("[3]", "[-3]", "do not suit"),
            ("[1, 0]", "[1, 1]", "do not suit"),
        ] {
            assert!(check(&sound.replace(from, to)).unwrap_err().to_string().contains(reason), "{from} as {to}");
        }
    }
}
