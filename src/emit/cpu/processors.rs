//! The processors that can be named, and the extensions that an object for each may use.
//!
//! A name gives LLVM its tuning, but only the extensions listed here are enabled, so that an object can check for them
//! all. Each processor has them in LLVM 22's own tables.

use super::extensions::Extension::{self, *};
use super::extensions::Extensions;
use crate::artifact::Family;
use inkwell::targets::TargetMachine;

const X86_64: &[(&[Extension], &str)] = &[
    (&[], "generic x86-64 nocona core2 penryn bonnell k8 opteron barcelona btver1"),
    (&[Sse4], "x86-64-v2 nehalem westmere silvermont goldmont goldmont-plus tremont"),
    (&[Avx], "sandybridge ivybridge btver2 bdver1 bdver2 bdver3"),
    (&[Avx2], "x86-64-v3 haswell broadwell skylake knl knm bdver4 znver1 znver2 znver3"),
    (
        &[AvxVnni],
        "alderlake raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake wildcatlake gracemont grandridge \
         sierraforest clearwaterforest",
    ),
    (&[Avx512], "x86-64-v4 skylake-avx512 cannonlake"),
    (&[Avx512Vnni], "cascadelake"),
    (&[Avx512Bf16], "cooperlake"),
    (&[Avx512Popcount], "icelake-client icelake-server tigerlake rocketlake"),
    (&[Avx512Popcount, Avx512Bf16], "znver4"),
    (
        &[Avx512Popcount, Avx512Bf16, AvxVnni],
        "sapphirerapids emeraldrapids graniterapids graniterapids-d diamondrapids novalake znver5",
    ),
];

const AARCH64: &[(&[Extension], &str)] = &[
    (&[], "generic a64fx carmel cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 thunderx2t99"),
    (
        &[DotProduct],
        "apple-m1 cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-a78c cortex-x1 \
         neoverse-e1 neoverse-n1 tsv110",
    ),
    (
        &[I8mm, Bf16],
        "ampere1 ampere1a ampere1b apple-m2 apple-m3 apple-m4 apple-m5 cobalt-100 cortex-a510 cortex-a520 cortex-a710 \
         cortex-a715 cortex-a720 cortex-a725 cortex-x2 cortex-x3 cortex-x4 cortex-x925 gb10 grace neoverse-n2 \
         neoverse-n3 neoverse-v1 neoverse-v2 neoverse-v3 oryon-1",
    ),
];

const ARMV7: &[(&[Extension], &str)] = &[
    (&[Neon], "generic cortex-a5 cortex-a8 cortex-a9"),
    (&[Vfp4], "cortex-a7 cortex-a15 cortex-a17 cortex-a53 cortex-a72"),
];

/// What every processor of a family has: LLVM's name for one, and the features without which no code can be generated.
pub fn baseline(family: Family) -> (&'static str, &'static [&'static str]) {
    match family {
        Family::X86_64 => ("x86-64", &["sse", "sse2"]),
        Family::Aarch64 => ("generic", &["neon", "fp-armv8"]),
        Family::Armv7 => ("generic", &["vfp3"]),
        Family::Thumbv7em => ("cortex-m4", &[]),
        Family::Riscv64 => ("generic-rv64", &["m", "a", "f", "d", "c"]),
        Family::Wasm32 => ("generic", &["simd128"]),
    }
}

pub fn named(family: Family) -> impl Iterator<Item = (&'static str, Extensions)> {
    let table: &[(&[Extension], &str)] = match family {
        Family::X86_64 => X86_64,
        Family::Aarch64 => AARCH64,
        Family::Armv7 => ARMV7,
        Family::Thumbv7em => &[(&[], "generic cortex-m4 cortex-m7")],
        Family::Riscv64 => &[(&[], "generic sifive-u74")],
        Family::Wasm32 => &[(&[], "generic")],
    };
    table.iter().flat_map(move |&(extensions, names)| {
        names.split_whitespace().map(move |name| (name, worth_using(name, Extensions::new(family, extensions))))
    })
}

/// This machine's processor, which is of that family. A hypervisor may hide some of what its name implies.
pub fn native(family: Family) -> (String, Extensions) {
    let name = TargetMachine::get_host_cpu_name().to_string();
    let extensions = Extensions::of_host(family, &TargetMachine::get_host_cpu_features().to_string());
    let extensions = worth_using(&name, extensions);
    (name, extensions)
}

/// On AMD's processors `vdpbf16ps` does the work of two FMAs in the time of one. In LLVM's model of Sapphire Rapids it
/// takes as long as both.
fn worth_using(processor: &str, mut extensions: Extensions) -> Extensions {
    if !processor.starts_with("znver") {
        extensions.remove(Avx512Bf16);
    }
    extensions
}
