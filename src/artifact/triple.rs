//! The platforms that a CPU object can be for. `build.rs` reads this file too, so it uses only the standard library.

/// An architecture, with the least that its processors are taken to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// SSE2.
    X86_64,
    /// Armv8.0-A with NEON.
    Aarch64,
    /// Armv7-A with NEON.
    Armv7,
    /// Armv7E-M with a single-precision FPU, as in a Cortex-M4F.
    Thumbv7em,
    /// RV64GC.
    Riscv64,
    /// WebAssembly 2.0, which has SIMD.
    Wasm32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux,
    Android,
    MacOs,
    Windows,
    Wasi,
    /// No operating system.
    Bare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triple {
    /// As a manifest has it.
    pub name: &'static str,
    pub family: Family,
    pub system: System,
}

const fn triple(name: &'static str, family: Family, system: System) -> Triple {
    Triple { name, family, system }
}

/// Those with the same family and system differ only in their C libraries, and share their support code.
pub const TRIPLES: [Triple; 14] = [
    triple("x86_64-unknown-linux-gnu", Family::X86_64, System::Linux),
    triple("x86_64-unknown-linux-musl", Family::X86_64, System::Linux),
    triple("aarch64-unknown-linux-gnu", Family::Aarch64, System::Linux),
    triple("aarch64-unknown-linux-musl", Family::Aarch64, System::Linux),
    triple("armv7-unknown-linux-gnueabihf", Family::Armv7, System::Linux),
    triple("riscv64-unknown-linux-gnu", Family::Riscv64, System::Linux),
    triple("aarch64-unknown-linux-android", Family::Aarch64, System::Android),
    triple("x86_64-unknown-linux-android", Family::X86_64, System::Android),
    triple("aarch64-apple-darwin", Family::Aarch64, System::MacOs),
    triple("x86_64-apple-darwin", Family::X86_64, System::MacOs),
    triple("x86_64-pc-windows-gnu", Family::X86_64, System::Windows),
    triple("x86_64-pc-windows-msvc", Family::X86_64, System::Windows),
    triple("wasm32-unknown-wasi", Family::Wasm32, System::Wasi),
    triple("thumbv7em-unknown-none-eabihf", Family::Thumbv7em, System::Bare),
];

impl Triple {
    /// Takes the spellings of LLVM, GCC and Rust. A vendor and a system's version make no difference.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (architecture, rest) = text.split_once('-').unwrap_or_default();
        let architecture = match architecture {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            "arm" | "armv7a" | "armv7l" => "armv7",
            "riscv64gc" => "riscv64",
            other => other,
        };
        let is_version = |c: char| c.is_ascii_digit() || c == '.';
        let ending = match Vec::from_iter(rest.split('-').map(|word| word.trim_end_matches(is_version)))[..] {
            [.., "linux"] => "linux-gnu".into(),
            [.., "darwin" | "macos" | "macosx"] => "darwin".into(),
            [.., "mingw"] => "windows-gnu".into(),
            [.., "wasi" | "wasip"] => "wasi".into(),
            [.., system, library] => format!("{system}-{library}"),
            _ => String::new(),
        };
        let short = format!("{architecture}-{ending}");
        TRIPLES.into_iter().find(|triple| triple.short_name() == short).ok_or_else(|| {
            format!("the triple {text:?} is not supported; use one of {}", TRIPLES.map(|it| it.name).join(", "))
        })
    }

    /// Without the vendor.
    fn short_name(self) -> String {
        let mut words = Vec::from_iter(self.name.split('-'));
        words.remove(1);
        words.join("-")
    }

    /// This machine's.
    pub fn host() -> Result<Self, String> {
        Self::parse(&format!("{}-linux-gnu", std::env::consts::ARCH))
    }

    /// Whether this machine can load its objects.
    pub fn runs_here(self) -> bool {
        Self::host().is_ok_and(|host| (host.family, host.system) == (self.family, self.system))
    }

    /// For Apple's systems it names the oldest version that the code is for.
    pub fn llvm_name(self) -> &'static str {
        match (self.system, self.family) {
            (System::MacOs, Family::Aarch64) => "arm64-apple-macosx11.0.0",
            (System::MacOs, _) => "x86_64-apple-macosx10.15.0",
            (System::Wasi, _) => "wasm32-unknown-wasip1",
            _ => self.name,
        }
    }

    pub fn pointer_bytes(self) -> u64 {
        match self.family {
            Family::X86_64 | Family::Aarch64 | Family::Riscv64 => 8,
            Family::Armv7 | Family::Thumbv7em | Family::Wasm32 => 4,
        }
    }

    /// Whether an object is merged from ELF objects that are compiled in parallel. Otherwise LLVM writes it whole.
    pub fn is_merged(self) -> bool {
        matches!(self.family, Family::X86_64 | Family::Aarch64)
            && matches!(self.system, System::Linux | System::Android)
    }

    pub fn executable_file(self, name: &str) -> String {
        match self.system {
            System::Windows => format!("{name}.exe"),
            System::Wasi => format!("{name}.wasm"),
            _ => name.into(),
        }
    }

    /// What a program must be linked with, beside the libraries that its compiler adds.
    pub fn libraries(self) -> &'static [&'static str] {
        match self.system {
            System::Linux => &["m", "pthread"],
            System::Android | System::Bare => &["m"],
            System::MacOs | System::Windows | System::Wasi => &[],
        }
    }
}
