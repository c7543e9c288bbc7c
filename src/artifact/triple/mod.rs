//! The platforms that an object can be for: their names, and what their programs need.

mod table;

use table::TRIPLES;
pub use table::{Family, System, Triple};

/// What a program with a CUDA object must be linked with, on any platform.
pub const CUDA_OBJECT_LIBRARIES: &[&str] = &["dl", "pthread"];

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

    pub fn pointer_bytes(self) -> u64 {
        match self.family {
            Family::X86_64 | Family::Aarch64 | Family::Riscv64 => 8,
            Family::Armv7 | Family::Thumbv7em | Family::Wasm32 => 4,
        }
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
