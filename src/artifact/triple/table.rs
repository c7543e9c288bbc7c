//! What `build.rs` must know of each platform too. It includes this file, which so uses nothing else of the crate.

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
    /// For Apple's systems it names the oldest version that the code is for.
    pub fn llvm_name(self) -> &'static str {
        match (self.system, self.family) {
            (System::MacOs, Family::Aarch64) => "arm64-apple-macosx11.0.0",
            (System::MacOs, _) => "x86_64-apple-macosx10.15.0",
            (System::Wasi, _) => "wasm32-unknown-wasip1",
            _ => self.name,
        }
    }

    /// Whether an object is merged from ELF objects that are compiled in parallel. Otherwise LLVM writes it whole.
    pub fn is_merged(self) -> bool {
        matches!(self.family, Family::X86_64 | Family::Aarch64)
            && matches!(self.system, System::Linux | System::Android)
    }

    /// Whether a CUDA object can be for it.
    pub fn hosts_cuda(self) -> bool {
        self.system == System::Linux && self.is_merged()
    }
}
