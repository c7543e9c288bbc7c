//! CUDA's part of the manifest, with the architectures and limits that the compiler and the runtime must agree on.

use super::{Matmul, Step};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

const MAX_BLOCKS: u32 = i32::MAX as u32;
const MAX_THREADS: u32 = 1024;
/// What every GPU from sm_80 on can give a block. Some have more, but the same code is to run on the others.
pub const MAX_SHARED_BYTES: u32 = 99 << 10;
/// Since PTX 8.1, a kernel's parameters may take 32,764 bytes.
const MAX_ARGUMENTS: usize = 32_764 / size_of::<u64>();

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    /// The compute capability: ten times the major version, plus the minor.
    pub capability: u32,
    /// `a` ties code to this very capability, and `f` to its major version.
    pub suffix: Option<char>,
}

impl Architecture {
    pub fn all() -> impl Iterator<Item = Self> {
        KNOWN.into_iter().flat_map(|(capability, suffixes)| {
            [None].into_iter().chain(suffixes.chars().map(Some)).map(move |suffix| Self { capability, suffix })
        })
    }

    pub fn cubin_file(self, name: &str) -> String {
        format!("{name}.{self}.cubin")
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

/// Describes `NAME.ARCH.cubin` and `NAME.ARCH.ptx` for each architecture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaManifest {
    pub architectures: Vec<String>,
    /// The file with the bytes of `Space::Constants`, if there are any.
    pub constants: Option<String>,
    /// The host object that holds the kernels for the emulator, if it was asked for.
    pub emulator: Option<String>,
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
    pub blocks: u32,
    pub threads: u32,
    /// The dynamic shared memory of each block.
    pub shared_bytes: u32,
    /// What ptxas reports that it stores to local memory for want of registers, on the architecture with most.
    pub spilled_bytes: u64,
    pub arguments: Vec<CudaArgument>,
}

/// What a kernel needs of the memory behind one of its pointers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaArgument {
    pub bytes: u64,
    pub alignment: u32,
    pub written: bool,
}

impl CudaManifest {
    /// The program's calls of cuBLASLt.
    pub fn matmuls(&self) -> Vec<&Matmul> {
        let steps = self.routines.iter().flat_map(|steps| Step::all(steps));
        steps.filter_map(|step| if let Step::Matmul(call) = step { Some(&**call) } else { None }).collect()
    }
}

impl CudaKernel {
    /// Refuses a kernel that no GPU can launch.
    pub fn check_limits(&self) -> Result<()> {
        let Self { symbol, blocks, threads, shared_bytes, arguments, .. } = self;
        ensure!(*blocks <= MAX_BLOCKS, "kernel {symbol} has more than CUDA's limit of {MAX_BLOCKS} blocks");
        ensure!(
            (1..=MAX_THREADS).contains(threads),
            "kernel {symbol} has {threads} threads in a block, but CUDA allows 1 to {MAX_THREADS}"
        );
        ensure!(
            *shared_bytes <= MAX_SHARED_BYTES,
            "kernel {symbol} needs {shared_bytes} bytes of shared memory, but may have {MAX_SHARED_BYTES}"
        );
        ensure!(
            arguments.len() <= MAX_ARGUMENTS,
            "kernel {symbol} has {} arguments, but CUDA allows {MAX_ARGUMENTS}",
            arguments.len()
        );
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
