//! What the compiler hands to the PJRT plugin: an artifact and how JAX calls it, as one string of bytes.

use super::folder::print_manifest;
use super::{Artifact, Tiling};
use crate::array::ArrayShape;
use anyhow::Result;
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

pub struct Bundle {
    pub boundary: Boundary,
    pub artifact: Artifact,
}

/// What a module declares of its entry, and a manifest leaves out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boundary {
    /// The module's, such as `jit_step`.
    pub name: String,
    pub parameters: Vec<BoundaryValue>,
    pub results: Vec<BoundaryValue>,
    /// For each symbol that the object leaves undefined, the custom calls' target that it stands for.
    pub targets: BTreeMap<String, String>,
}

/// A parameter or a result, as the caller's devices hold it. The artifact may cut it otherwise, or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundaryValue {
    /// That of the whole array. A token has none.
    pub shape: Option<ArrayShape>,
    pub tiling: Tiling,
    /// JAX's name for the memory that holds it, unless that is the default.
    pub memory_kind: Option<String>,
}

/// The bytes are the SHA-256 of this message, and then the message.
#[derive(Message)]
struct Encoded {
    /// In JSON, as the manifest is.
    #[prost(string, tag = "1")]
    boundary: String,
    #[prost(string, tag = "2")]
    manifest: String,
    #[prost(btree_map = "string, bytes", tag = "3")]
    files: BTreeMap<String, Vec<u8>>,
}

impl Bundle {
    pub fn encode(self) -> Result<Vec<u8>> {
        let (boundary, manifest) = (serde_json::to_string(&self.boundary)?, print_manifest(&self.artifact.manifest)?);
        let message = Encoded { boundary, manifest, files: self.artifact.files }.encode_to_vec();
        Ok([&Sha256::digest(&message)[..], &message].concat())
    }

    #[cfg(feature = "c-library")]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        use anyhow::{Context, ensure};
        let (checksum, message) = bytes.split_at_checked(Sha256::output_size()).context("it is cut short")?;
        ensure!(Sha256::digest(message)[..] == *checksum, "it does not match its checksum");
        let Encoded { boundary, manifest, files } = Encoded::decode(message)?;
        let artifact = Artifact { manifest: super::folder::parse_manifest(manifest.as_bytes())?, files };
        Ok(Self { boundary: serde_json::from_str(&boundary)?, artifact })
    }
}
