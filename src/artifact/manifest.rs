//! `manifest.json`: all that a runtime needs to know about an artifact.

use super::{CudaManifest, Entry, Triple, entry};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The newest. An artifact has the oldest version that can describe it, so that older runtimes take it if they can.
pub const FORMAT_VERSION: u32 = 4;

/// Version 1 has one entry, without ranges. Version 3 adds CUDA's later builds, cubins in parts, tensor maps, and
/// kernels with more shared memory than every GPU has. Version 4 adds uneven tilings and bound shards.
pub fn format_version_for(entries: &[Entry], target: &TargetManifest) -> u32 {
    let mut tilings = entries.iter().filter_map(|entry| entry.devices.as_ref()?.tilings.as_ref());
    match (entries, target) {
        _ if tilings.any(|tilings| !tilings.are_even()) => 4,
        _ if entries.iter().any(|entry| entry.bound_shards.is_some()) => 4,
        (_, TargetManifest::Cuda(cuda)) if !cuda.suits_version_2() => 3,
        ([Entry { ranges: None, .. }], _) => 1,
        _ => 2,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    /// A C identifier: the stem of each file and the prefix of each symbol.
    pub name: String,
    #[serde(flatten)]
    pub target: TargetManifest,
    /// Libraries needed at run time.
    pub libraries: Vec<String>,
    /// The size of the planned arena: the most that any routine needs, with any padded arrays.
    pub scratch_bytes: u64,
    /// Never none. All are for the same number of devices.
    #[serde(flatten, with = "entry::flat_if_alone")]
    pub entries: Vec<Entry>,
    /// The options of the compilation, by their names on the command line.
    pub options: BTreeMap<String, String>,
    /// The SHA-256 of each of the artifact's other files, in hexadecimal.
    pub files: BTreeMap<String, String>,
}

impl Manifest {
    /// Refuses what no compiler writes, so that sizes and indices can be relied on.
    pub(super) fn check(&self) -> Result<()> {
        let first = self.entries.first().context("it has no entry")?;
        for entry in &self.entries {
            ensure!(entry.name.is_some() == (self.entries.len() > 1), "its entries lack names");
            let has_same_devices =
                entry.devices.is_some() == first.devices.is_some() && entry.device_count() == first.device_count();
            ensure!(has_same_devices, "its entries are for different devices");
            entry.check(self.scratch_bytes)?;
            let has_same_files = entry.bound_shards.iter().all(|shards| shards.files == self.shard_files());
            ensure!(has_same_files, "its entries have different files of shards");
        }
        ensure!(self.shard_files().iter().all(|file| self.files.contains_key(file)), "it lacks a file of shards");
        Ok(())
    }

    /// The file of each device's shards of the bound weights. There are none if no such weight is tiled.
    pub fn shard_files(&self) -> &[String] {
        self.entries.iter().find_map(|entry| entry.bound_shards.as_ref()).map_or(&[], |shards| &shards.files)
    }

    /// None if there is only one device.
    pub fn device_count(&self) -> Option<usize> {
        self.entries[0].devices.as_ref().map(super::Devices::count)
    }

    /// The position of the entry of that name. An only entry needs none, and also answers to the model's.
    pub fn find_entry(&self, name: Option<&str>) -> Result<usize> {
        let names = Vec::from_iter(self.entries.iter().map(|entry| entry.name.as_deref().unwrap_or(&self.name)));
        let listed = || names.join(", ").escape_debug().to_string();
        let Some(name) = name else {
            ensure!(names.len() == 1, "the artifact has several entries; choose one of {}", listed());
            return Ok(0);
        };
        let position = names.iter().position(|&known| known == Entry::name_from(name));
        position.with_context(|| format!("the artifact has no entry {name:?}; it has {}", listed()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "target", rename_all = "snake_case")]
pub enum TargetManifest {
    Cpu(CpuManifest),
    Cuda(CudaManifest),
}

/// Describes `NAME.o`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuManifest {
    pub triple: String,
    /// With code for several processors, their names with commas between, the best last.
    pub cpu: String,
    /// Scratch that each thread needs on top of the arena.
    pub scratch_bytes_per_thread: u64,
    /// The user's functions that the object leaves undefined.
    pub custom_calls: Vec<String>,
    /// With `--emit=profile`, what the object's marks stand for, by number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Vec<Site>>,
}

impl CpuManifest {
    pub fn triple(&self) -> Result<Triple> {
        Triple::parse(&self.triple).map_err(anyhow::Error::msg)
    }
}

/// The custom call that marks the start of a site. Its opaque bytes are the site's number, a little-endian u32.
/// Only an object compiled with `--emit=profile` calls it, and `run` defines it.
pub const PROFILE_SYMBOL: &str = "XlaAotProfileMark";

/// A place in the host program that is timed: one instruction's kernels, copies or call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The opcode that does the most to shape it.
    pub operation: String,
    /// That instruction's name in the module, and the front end's name for it.
    pub instruction: String,
    pub source: Option<String>,
    /// The line of the user's program that made that instruction, if the module says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// The arithmetic and the memory traffic of one run.
    pub flops: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// Only the file's name. Artifacts are shipped, and must not reveal or depend on the folders of an export.
    pub file: String,
    pub line: u32,
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One fused computation, named after its first use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelWork {
    #[serde(flatten)]
    pub site: Site,
    /// In one call of the model, counting once each loop and branch that depends on the data.
    pub runs: u64,
    /// Whether it is within such a loop or branch.
    pub runs_vary: bool,
    /// The arrays that it writes. Empty in an artifact from a compiler that did not record them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored: Vec<KernelOutput>,
}

impl KernelWork {
    /// In all its runs.
    pub fn total_flops(&self) -> u64 {
        self.site.flops.saturating_mul(self.runs)
    }

    pub fn total_bytes(&self) -> u64 {
        self.site.bytes.saturating_mul(self.runs)
    }
}

/// An array that a kernel writes to memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelOutput {
    pub shape: String,
    /// Each completes "It is stored because ...". There are several if the kernel's uses differ.
    pub reasons: Vec<String>,
}
