//! The processors that can be named, and the instruction sets that an object for each may use.
//!
//! A name gives LLVM its tuning, but only the sets listed here are enabled, so that an object can check for them all.

/// The x86-64 psABI's levels, one between them and three beyond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Sse2,
    Sse4,
    Avx,
    Avx2,
    Avx512,
    Avx512Vnni,
    Avx512Popcount,
    /// Only for AMD's processors, on which `vdpbf16ps` is known to do twice the work of an FMA in the same time.
    Avx512Bf16,
}

/// The words that `xla_aot_cpu_has` compares, in order.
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
}

/// LLVM's name for each instruction set, the level that adds it, and its bit.
const FEATURES: &[(&str, Level, Word, u32)] = &[
    ("sse3", Level::Sse4, Word::Basic, 0),
    ("ssse3", Level::Sse4, Word::Basic, 9),
    ("sse4.1", Level::Sse4, Word::Basic, 19),
    ("sse4.2", Level::Sse4, Word::Basic, 20),
    ("popcnt", Level::Sse4, Word::Basic, 23),
    ("avx", Level::Avx, Word::Basic, 28),
    ("fma", Level::Avx2, Word::Basic, 12),
    ("movbe", Level::Avx2, Word::Basic, 22),
    ("f16c", Level::Avx2, Word::Basic, 29),
    ("bmi", Level::Avx2, Word::Structured, 3),
    ("avx2", Level::Avx2, Word::Structured, 5),
    ("bmi2", Level::Avx2, Word::Structured, 8),
    ("lzcnt", Level::Avx2, Word::Extended, 5),
    ("avx512f", Level::Avx512, Word::Structured, 16),
    ("avx512dq", Level::Avx512, Word::Structured, 17),
    ("avx512cd", Level::Avx512, Word::Structured, 28),
    ("avx512bw", Level::Avx512, Word::Structured, 30),
    ("avx512vl", Level::Avx512, Word::Structured, 31),
    ("avx512vnni", Level::Avx512Vnni, Word::MoreStructured, 11),
    ("avx512vpopcntdq", Level::Avx512Popcount, Word::MoreStructured, 14),
    ("avx512bf16", Level::Avx512Bf16, Word::LaterStructured, 5),
];

const X86_64: [(Level, &str); 8] = [
    (Level::Sse2, "generic x86-64 nocona core2 penryn bonnell k8 opteron barcelona btver1"),
    (Level::Sse4, "x86-64-v2 nehalem westmere silvermont goldmont goldmont-plus tremont"),
    (Level::Avx, "sandybridge ivybridge btver2 bdver1 bdver2 bdver3"),
    (
        Level::Avx2,
        "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake \
         wildcatlake gracemont grandridge sierraforest clearwaterforest knl knm bdver4 znver1 znver2 znver3",
    ),
    (Level::Avx512, "x86-64-v4 skylake-avx512 cannonlake"),
    (Level::Avx512Vnni, "cascadelake cooperlake"),
    (
        Level::Avx512Popcount,
        "icelake-client icelake-server tigerlake rocketlake sapphirerapids emeraldrapids \
         graniterapids graniterapids-d diamondrapids novalake",
    ),
    (Level::Avx512Bf16, "znver4 znver5"),
];

const AARCH64: &str = "generic a64fx ampere1 ampere1a ampere1b apple-m1 apple-m2 apple-m3 apple-m4 apple-m5 carmel \
    cobalt-100 cortex-a35 cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73 cortex-a75 cortex-a76 cortex-a77 \
    cortex-a78 cortex-a78ae cortex-a78c cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-a725 \
    cortex-x1 cortex-x2 cortex-x3 cortex-x4 cortex-x925 gb10 grace neoverse-e1 neoverse-n1 neoverse-n2 neoverse-n3 \
    neoverse-v1 neoverse-v2 neoverse-v3 oryon-1 thunderx2t99 tsv110";

pub fn x86_64() -> impl Iterator<Item = (&'static str, Level)> {
    X86_64.into_iter().flat_map(|(level, names)| names.split_whitespace().map(move |name| (name, level)))
}

pub fn aarch64() -> impl Iterator<Item = &'static str> {
    AARCH64.split_whitespace()
}

impl Level {
    /// The highest level that suits the processor `cpu`, and that LLVM's list of its features, such as `+avx,-avx2`,
    /// has in full.
    pub fn of(cpu: &str, features: &str) -> Self {
        let has = |name: &str| features.split(',').any(|feature| feature.strip_prefix('+') == Some(name));
        let levels = X86_64.into_iter().map(|(level, _)| level).filter(|&level| level <= Self::highest_for(cpu));
        levels.filter(|level| level.features().all(has)).max().unwrap_or(Self::Sse2)
    }

    pub fn highest_for(cpu: &str) -> Self {
        if cpu.starts_with("znver") { Self::Avx512Bf16 } else { Self::Avx512Popcount }
    }

    /// The level once `features`, such as `+avx2` and `-avx512f`, are applied in order. Each brings or takes its level whole.
    pub fn changed_by(mut self, features: &[(bool, &str)]) -> Self {
        for &(is_added, name) in features {
            let Some(&(_, level, ..)) = FEATURES.iter().find(|feature| feature.0 == name) else { continue };
            let below = X86_64.into_iter().map(|(lower, _)| lower).filter(|&lower| lower < level).max();
            self = if is_added { self.max(level) } else { self.min(below.unwrap_or(Self::Sse2)) };
        }
        self
    }

    pub fn features(self) -> impl Iterator<Item = &'static str> {
        FEATURES.iter().filter(move |feature| feature.1 <= self).map(|feature| feature.0)
    }

    /// The bits that a CPU must have in each [`Word`].
    pub fn required_bits(self) -> [u32; 6] {
        let mut words = [0; 6];
        for &(_, _, word, bit) in FEATURES.iter().filter(|feature| feature.1 <= self) {
            words[word as usize] |= 1 << bit;
        }
        words[Word::SavedState as usize] = match self {
            Self::Sse2 | Self::Sse4 => 0,
            Self::Avx | Self::Avx2 => 0b110,
            Self::Avx512 | Self::Avx512Vnni | Self::Avx512Popcount | Self::Avx512Bf16 => 0b1110_0110,
        };
        words
    }
}
