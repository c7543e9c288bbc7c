//! The instruction sets that an object may use beyond its architecture's baseline, and how it checks for them.

use crate::artifact::Family;
use Extension::*;
use std::collections::BTreeSet;

/// Some of LLVM's features, which are used all together or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extension {
    /// The x86-64 psABI's level 2.
    Sse4,
    Avx,
    /// Level 3.
    Avx2,
    AvxVnni,
    /// Level 4.
    Avx512,
    Avx512Vnni,
    Avx512Popcount,
    Avx512Bf16,
    DotProduct,
    I8mm,
    Bf16,
    /// Every object for ARMv7 has it, and checks for it.
    Neon,
    /// With FMA, and with division of integers.
    Vfp4,
}

impl Extension {
    /// Itself and those that it builds on.
    fn with_bases(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |extension| match extension {
            Sse4 | DotProduct | Bf16 | Neon => None,
            Vfp4 => Some(Neon),
            Avx => Some(Sse4),
            Avx2 => Some(Avx),
            AvxVnni | Avx512 => Some(Avx2),
            Avx512Vnni => Some(Avx512),
            Avx512Popcount | Avx512Bf16 => Some(Avx512Vnni),
            I8mm => Some(DotProduct),
        })
    }
}

/// Where a machine reports a feature.
#[derive(Clone, Copy)]
enum Word {
    /// ECX of CPUID leaf 1.
    Basic,
    /// EBX of leaf 7.
    Structured,
    /// ECX of leaf 0x80000001.
    Extended,
    /// XCR0: the registers that the kernel saves.
    SavedState,
    /// ECX of leaf 7.
    MoreStructured,
    /// EAX of leaf 7, subleaf 1.
    LaterStructured,
    /// `AT_HWCAP` in Linux's auxiliary vector.
    Hwcap,
    Hwcap2,
}

impl Word {
    /// Its place among those that `xla_aot_cpu_has` compares.
    fn place(self) -> usize {
        match self {
            Self::Basic | Self::Hwcap => 0,
            Self::Structured | Self::Hwcap2 => 1,
            Self::Extended => 2,
            Self::SavedState => 3,
            Self::MoreStructured => 4,
            Self::LaterStructured => 5,
        }
    }
}

/// LLVM's name for an instruction set, the extension that it is part of, and its bit.
type Feature = (&'static str, Extension, Word, u32);

const X86_64: &[Feature] = &[
    ("sse3", Sse4, Word::Basic, 0),
    ("ssse3", Sse4, Word::Basic, 9),
    ("sse4.1", Sse4, Word::Basic, 19),
    ("sse4.2", Sse4, Word::Basic, 20),
    ("popcnt", Sse4, Word::Basic, 23),
    ("avx", Avx, Word::Basic, 28),
    ("fma", Avx2, Word::Basic, 12),
    ("movbe", Avx2, Word::Basic, 22),
    ("f16c", Avx2, Word::Basic, 29),
    ("bmi", Avx2, Word::Structured, 3),
    ("avx2", Avx2, Word::Structured, 5),
    ("bmi2", Avx2, Word::Structured, 8),
    ("lzcnt", Avx2, Word::Extended, 5),
    ("avxvnni", AvxVnni, Word::LaterStructured, 4),
    ("avx512f", Avx512, Word::Structured, 16),
    ("avx512dq", Avx512, Word::Structured, 17),
    ("avx512cd", Avx512, Word::Structured, 28),
    ("avx512bw", Avx512, Word::Structured, 30),
    ("avx512vl", Avx512, Word::Structured, 31),
    ("avx512vnni", Avx512Vnni, Word::MoreStructured, 11),
    ("avx512vpopcntdq", Avx512Popcount, Word::MoreStructured, 14),
    ("avx512bf16", Avx512Bf16, Word::LaterStructured, 5),
];

const AARCH64: &[Feature] =
    &[("dotprod", DotProduct, Word::Hwcap, 20), ("i8mm", I8mm, Word::Hwcap2, 13), ("bf16", Bf16, Word::Hwcap2, 14)];

const ARMV7: &[Feature] =
    &[("neon", Neon, Word::Hwcap, 12), ("vfp4", Vfp4, Word::Hwcap, 16), ("hwdiv-arm", Vfp4, Word::Hwcap, 17)];

fn features_of(family: Family) -> &'static [Feature] {
    match family {
        Family::X86_64 => X86_64,
        Family::Aarch64 => AARCH64,
        Family::Armv7 => ARMV7,
        Family::Thumbv7em | Family::Riscv64 | Family::Wasm32 => &[],
    }
}

/// The extensions of one processor. With each come those that it builds on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extensions {
    pub family: Family,
    members: BTreeSet<Extension>,
}

impl Extensions {
    pub fn new(family: Family, extensions: &[Extension]) -> Self {
        Self { family, members: extensions.iter().flat_map(|extension| extension.with_bases()).collect() }
    }

    /// Those that this machine has in full. `llvm_features` is LLVM's list for it, such as `+avx,-avx2`.
    pub fn of_host(family: Family, llvm_features: &str) -> Self {
        // SAFETY: `getauxval` takes any key, and only reads.
        let auxiliary = |key| unsafe { libc::getauxval(key) };
        let is_here = |&(name, _, word, bit): &Feature| match word {
            // The object will ask Linux too.
            Word::Hwcap => auxiliary(libc::AT_HWCAP) >> bit & 1 == 1,
            Word::Hwcap2 => auxiliary(libc::AT_HWCAP2) >> bit & 1 == 1,
            _ => llvm_features.split(',').any(|feature| feature.strip_prefix('+') == Some(name)),
        };
        let mut all = Self { family, members: features_of(family).iter().map(|feature| feature.1).collect() };
        features_of(family).iter().filter(|feature| !is_here(feature)).for_each(|feature| all.remove(feature.1));
        all
    }

    /// More is better, though two sets may each have what the other lacks.
    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn has(&self, extension: Extension) -> bool {
        self.members.contains(&extension)
    }

    /// Also removes those that build on it.
    pub fn remove(&mut self, extension: Extension) {
        self.members.retain(|member| member.with_bases().all(|base| base != extension));
    }

    /// Adds or removes the whole extension that has LLVM's feature of that name, if one has it.
    pub fn change(&mut self, is_added: bool, name: &str) {
        let Some(&(_, extension, ..)) = features_of(self.family).iter().find(|feature| feature.0 == name) else {
            return;
        };
        if is_added { self.members.extend(extension.with_bases()) } else { self.remove(extension) }
    }

    /// Without those that the code would not use, and that an object must therefore not ask for.
    pub fn used(mut self) -> Self {
        // AVX-VNNI has no 512-bit form.
        if self.has(Avx512) {
            self.remove(AvxVnni);
        }
        self
    }

    fn features(&self) -> impl Iterator<Item = &'static Feature> {
        features_of(self.family).iter().filter(|feature| self.has(feature.1))
    }

    pub fn llvm_features(&self) -> impl Iterator<Item = &'static str> {
        self.features().map(|feature| feature.0)
    }

    /// The bits that a machine must have in each [`Word`].
    pub fn required_bits(&self) -> [u32; 6] {
        let mut words = [0; 6];
        for &(_, _, word, bit) in self.features() {
            words[word.place()] |= 1 << bit;
        }
        for (extension, registers) in [(Avx, 0b110), (Avx512, 0b1110_0000)] {
            words[Word::SavedState.place()] |= if self.has(extension) { registers } else { 0 };
        }
        words
    }
}
