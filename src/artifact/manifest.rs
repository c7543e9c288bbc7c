//! `manifest.json`: all that a runtime needs to know about an artifact.

use super::{CudaManifest, Devices, Signature};
use anyhow::ensure;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    /// A C identifier: the stem of each file and the prefix of each symbol.
    pub name: String,
    #[serde(flatten)]
    pub target: TargetManifest,
    /// Libraries needed at run time.
    pub libraries: Vec<String>,
    /// The size of the planned arena.
    pub scratch_bytes: u64,
    /// The arrays of one device.
    #[serde(flatten)]
    pub signature: Signature,
    /// Absent if there is only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Devices>,
    /// The options of the compilation, by their names on the command line.
    pub options: BTreeMap<String, String>,
    /// What each distinct kernel does, for `inspect`.
    pub work: Vec<KernelWork>,
    /// The SHA-256 of each of the artifact's other files, in hexadecimal.
    pub files: BTreeMap<String, String>,
}

impl Manifest {
    /// Refuses what no compiler writes, so that sizes and indices can be relied on.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let check_arrays = |signature: &Signature| {
            let results = signature.results.iter().map(|result| &result.shape);
            signature.parameters.iter().map(|parameter| &parameter.shape).chain(results).try_for_each(|shape| {
                ensure!(shape.is_sound(), "it has an array with the sizes {:?}", shape.dims);
                Ok(())
            })
        };
        check_arrays(&self.signature)?;
        ensure!(
            self.devices.as_ref().is_none_or(|devices| devices.suits(&self.signature)),
            "its devices do not suit its arrays"
        );
        check_arrays(&self.global_signature())?;
        let mut parameters: Vec<_> = self.signature.parameters.iter().map(Some).collect();
        for (result, alias) in self.signature.results.iter().filter_map(|result| Some((&result.shape, result.alias?))) {
            let size = parameters.get_mut(alias).and_then(Option::take).map(|parameter| parameter.shape.buffer_size());
            ensure!(size == Some(result.buffer_size()), "it aliases {result} with parameter {alias}, which it cannot");
        }
        Ok(())
    }

    /// The arrays of all devices together, which a run takes and gives.
    pub fn global_signature(&self) -> Signature {
        self.devices.as_ref().map_or_else(|| self.signature.clone(), |devices| devices.global(&self.signature))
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
    pub cpu: String,
    /// Scratch that each thread needs on top of the arena.
    pub scratch_bytes_per_thread: u64,
    /// The user's functions that the object leaves undefined.
    pub custom_calls: Vec<String>,
    /// With `--emit=profile`, what the object's marks stand for, by number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Vec<Site>>,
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

/// An array that a kernel writes to memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelOutput {
    pub shape: String,
    /// Each completes "It is stored because ...". There are several if the kernel's uses differ.
    pub reasons: Vec<String>,
}
