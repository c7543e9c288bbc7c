//! CUDA's part of the manifest, with the architectures and limits that the compiler and the runtime must agree on.

use super::{Matmul, Step, TensorMap};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

const MAX_BLOCKS: u32 = i32::MAX as u32;
const MAX_THREADS: u32 = 1024;
/// What every GPU from sm_80 on can give a block.
const PORTABLE_SHARED_BYTES: u32 = 99 << 10;
/// For all of a kernel's parameters, since PTX 8.1.
const MAX_PARAMETER_BYTES: usize = 32_764;

/// Those that both LLVM 22 and ptxas 13 know. The suffixes that each may take follow it.
const KNOWN: [(u32, &str); 12] = [
    (75, ""),
    (80, ""),
    (86, ""),
    (87, ""),
    (88, ""),
    (89, ""),
    (90, "a"),
    (100, "af"),
    (103, "af"),
    (110, "af"),
    (120, "af"),
    (121, "af"),
];

/// A target of ptxas, such as `sm_80` or `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Architecture {
    /// The compute capability: ten times the major version, plus the minor.
    pub capability: u32,
    /// `a` ties code to this very capability, and `f` to its major version.
    pub suffix: Option<char>,
}

impl Architecture {
    /// What is compiled for when `--arch` is not given.
    pub const DEFAULT: Self = Self { capability: 80, suffix: None };

    pub fn all() -> impl Iterator<Item = Self> {
        KNOWN.into_iter().flat_map(|(capability, suffixes)| {
            [None].into_iter().chain(suffixes.chars().map(Some)).map(move |suffix| Self { capability, suffix })
        })
    }

    pub fn cubin_file(self, name: &str, part: usize) -> String {
        if part == 0 { format!("{name}.{self}.cubin") } else { format!("{name}.{self}.{part}.cubin") }
    }

    pub fn ptx_file(self, name: &str) -> String {
        format!("{name}.{self}.ptx")
    }

    pub fn cubin_runs_on(self, capability: u32) -> bool {
        capability / 10 == self.capability / 10 && self.ptx_runs_on(capability)
    }

    pub fn ptx_runs_on(self, capability: u32) -> bool {
        match self.suffix {
            None => capability >= self.capability,
            Some('a') => capability == self.capability,
            Some(_) => capability >= self.capability && capability / 10 == self.capability / 10,
        }
    }

    /// The most shared memory that a block may have. Unless code is tied to one capability, the driver may compile its
    /// PTX for a later GPU that has less, as sm_120 has less than sm_90.
    pub const fn block_shared_bytes(self) -> u32 {
        match (self.capability, self.suffix) {
            (75, _) => 64 << 10,
            (90..120, Some('a')) => 227 << 10,
            _ => PORTABLE_SHARED_BYTES,
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.capability, String::from_iter(self.suffix))
    }
}

impl FromStr for Architecture {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::all().find(|known| known.to_string() == text).with_context(|| {
            let known: Vec<String> = Self::all().map(|known| known.to_string()).collect();
            format!("unknown CUDA architecture {text:?}; the architectures are {}", known.join(", "))
        })
    }
}

impl TryFrom<String> for Architecture {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Architecture> for String {
    fn from(architecture: Architecture) -> Self {
        architecture.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "OldestFlat", into = "OldestFlat")]
pub struct CudaManifest {
    /// Never none. They are in the order of their oldest architectures.
    pub builds: Vec<CudaBuild>,
}

/// In `manifest.json`, the oldest build's fields are the manifest's own.
#[derive(Serialize, Deserialize)]
struct OldestFlat {
    #[serde(flatten)]
    oldest: CudaBuild,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    later_builds: Vec<CudaBuild>,
}

impl From<OldestFlat> for CudaManifest {
    fn from(OldestFlat { oldest, later_builds }: OldestFlat) -> Self {
        Self { builds: [oldest].into_iter().chain(later_builds).collect() }
    }
}

impl From<CudaManifest> for OldestFlat {
    fn from(CudaManifest { mut builds }: CudaManifest) -> Self {
        Self { oldest: builds.remove(0), later_builds: builds }
    }
}

/// One lowering of the model. The architectures that share it each have their own PTX and cubins of its kernels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaBuild {
    pub architectures: Vec<Architecture>,
    /// The file with the bytes of `Space::Constants`, if there are any. Builds may share it.
    pub constants: Option<String>,
    pub kernels: Vec<CudaKernel>,
    /// The steps of each routine of each entry.
    #[serde(flatten, with = "program_if_alone")]
    pub routines: Vec<Vec<Step>>,
}

/// In `manifest.json`, an only routine is `program`.
mod program_if_alone {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Form<Steps> {
        Program(Steps),
        Routines(Vec<Steps>),
    }

    pub fn serialize<S: serde::Serializer>(routines: &[Vec<Step>], serializer: S) -> Result<S::Ok, S::Error> {
        match routines {
            [steps] => Form::Program(steps),
            _ => Form::Routines(routines.iter().collect()),
        }
        .serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Vec<Step>>, D::Error> {
        Ok(match Form::deserialize(deserializer)? {
            Form::Program(steps) => vec![steps],
            Form::Routines(routines) => routines,
        })
    }
}

/// Grids and blocks are one-dimensional.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaKernel {
    pub symbol: String,
    /// Which of an architecture's cubins holds it. The PTX is one file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: usize,
    pub blocks: u32,
    pub threads: u32,
    /// The dynamic shared memory of each block.
    pub shared_bytes: u32,
    /// What ptxas reports that it stores to local memory for want of registers, on the architecture with most.
    pub spilled_bytes: u64,
    pub arguments: Vec<CudaArgument>,
    /// Each is encoded for a launch, and passed by value after the arguments' addresses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tensor_maps: Vec<TensorMap>,
    /// Whether it is launched with programmatic stream serialization. It may then start before the kernel before it
    /// ends, so it executes `griddepcontrol.wait` before it touches global memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlaps_previous: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a kernel needs of the memory behind one of its pointers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaArgument {
    pub bytes: u64,
    pub alignment: u32,
    pub written: bool,
}

impl CudaManifest {
    /// Those of all the builds, in rising order.
    pub fn architectures(&self) -> Vec<Architecture> {
        let mut all = Vec::from_iter(self.builds.iter().flat_map(|build| build.architectures.iter().copied()));
        all.sort();
        all
    }

    /// The newest architecture whose code a GPU runs, and its build. If that one's cubins do not run there, none do.
    pub fn code_for(&self, capability: u32) -> Option<(Architecture, &CudaBuild)> {
        let all = self.builds.iter().flat_map(|build| build.architectures.iter().map(move |&it| (it, build)));
        all.filter(|(it, _)| it.ptx_runs_on(capability)).max_by_key(|&(architecture, _)| architecture)
    }

    /// Forgets the code for all other architectures.
    pub fn keep_only(&mut self, architecture: Architecture) -> Result<()> {
        let build =
            self.builds.iter().find(|build| build.architectures.contains(&architecture)).with_context(|| {
                let known = Vec::from_iter(self.architectures().into_iter().map(String::from)).join(", ");
                format!("the artifact is compiled for {known}, and not for {architecture}")
            })?;
        self.builds = vec![CudaBuild { architectures: vec![architecture], ..build.clone() }];
        Ok(())
    }

    /// The calls of cuBLASLt in all the builds.
    pub fn matmuls(&self) -> Vec<&Matmul> {
        self.builds.iter().flat_map(CudaBuild::matmuls).collect()
    }

    /// Whether a runtime that reads format versions 1 and 2 would run it as it is meant to.
    pub(super) fn suits_version_2(&self) -> bool {
        let suits = |kernel: &CudaKernel| {
            kernel.part == 0 && kernel.tensor_maps.is_empty() && kernel.shared_bytes <= PORTABLE_SHARED_BYTES
        };
        matches!(&self.builds[..], [only] if only.kernels.iter().all(suits))
    }
}

impl CudaBuild {
    /// The program's calls of cuBLASLt.
    pub fn matmuls(&self) -> Vec<&Matmul> {
        let steps = self.routines.iter().flat_map(|steps| Step::all(steps));
        steps.filter_map(|step| if let Step::Matmul(call) = step { Some(&**call) } else { None }).collect()
    }

    /// The names of an architecture's cubins, by part. There is at least one.
    pub fn cubin_files(&self, name: &str, architecture: Architecture) -> impl Iterator<Item = String> {
        let last = self.kernels.iter().map(|kernel| kernel.part).fold(0, usize::max);
        (0..=last).map(move |part| architecture.cubin_file(name, part))
    }
}

impl CudaKernel {
    /// Refuses a kernel that some GPU which runs code for these architectures cannot launch.
    pub fn check_limits(&self, architectures: &[Architecture]) -> Result<()> {
        let Self { symbol, blocks, threads, shared_bytes, arguments, tensor_maps, .. } = self;
        ensure!(*blocks <= MAX_BLOCKS, "kernel {symbol} has more than CUDA's limit of {MAX_BLOCKS} blocks");
        ensure!(
            (1..=MAX_THREADS).contains(threads),
            "kernel {symbol} has {threads} threads in a block, but CUDA allows 1 to {MAX_THREADS}"
        );
        for architecture in architectures {
            let most = architecture.block_shared_bytes();
            ensure!(
                *shared_bytes <= most,
                "kernel {symbol} needs {shared_bytes} bytes of shared memory, but may have {most} on {architecture}"
            );
        }
        let left = MAX_PARAMETER_BYTES.saturating_sub(tensor_maps.len() * TensorMap::PARAMETER_BYTES);
        let padding = if tensor_maps.is_empty() { 0 } else { left % TensorMap::PARAMETER_ALIGNMENT };
        let most = (left - padding) / size_of::<u64>();
        ensure!(arguments.len() <= most, "kernel {symbol} has {} arguments, but CUDA allows {most}", arguments.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compatibility_follows_the_programming_guide() {
        // The architecture, a device, and whether the cubin and the PTX run there.
        for (name, device, cubin, ptx) in [
            ("sm_80", 75, false, false),
            ("sm_80", 89, true, true),
            ("sm_80", 90, false, true),
            ("sm_86", 80, false, false),
            ("sm_90a", 90, true, true),
            ("sm_90a", 100, false, false),
            ("sm_100a", 103, false, false),
            ("sm_100f", 103, true, true),
            ("sm_100f", 120, false, false),
        ] {
            let architecture: Architecture = name.parse().unwrap();
            let runs = (architecture.cubin_runs_on(device), architecture.ptx_runs_on(device));
            assert_eq!(runs, (cubin, ptx), "{name} on {device}");
        }
    }
}
