//! Each platform's ordinary tools, and what they call their products.

use crate::artifact::{Family, System, Triple};
use anyhow::{Result, bail};

/// Debian's name for it. `None` where a compiler cannot be told from the triple alone.
pub fn usual_compiler(triple: Triple) -> Option<&'static str> {
    Some(match (triple.system, triple.family) {
        _ if triple.name.ends_with("musl") || triple.name.ends_with("msvc") => return None,
        _ if triple.runs_here() => "cc",
        (System::Linux, Family::X86_64) => "x86_64-linux-gnu-gcc",
        (System::Linux, Family::Aarch64) => "aarch64-linux-gnu-gcc",
        (System::Linux, Family::Armv7) => "arm-linux-gnueabihf-gcc",
        (System::Linux, _) => "riscv64-linux-gnu-gcc",
        (System::Windows, _) => "x86_64-w64-mingw32-gcc",
        (System::Wasi, _) => "clang",
        (System::Bare, _) => "arm-none-eabi-gcc",
        (System::Android | System::MacOs, _) => return None,
    })
}

/// GNU's finds the symbols only of ELF and COFF.
pub fn archiver(triple: Triple) -> &'static str {
    if matches!(triple.system, System::MacOs | System::Wasi) { "llvm-ar" } else { "ar" }
}

/// What the C compiler is given for any product.
pub fn target_flags(triple: Triple) -> &'static [&'static str] {
    match triple.system {
        // Clang prefers the name wasm32-wasip1, for which Debian has no C library.
        System::Wasi => &["--target=wasm32-wasi", "-Wno-deprecated"],
        System::Bare => &["-mcpu=cortex-m4", "-mfloat-abi=hard"],
        _ => &[],
    }
}

/// The file's name, and the flags that make it. `functions` are the model's.
pub fn shared_library(triple: Triple, name: &str, functions: &[String]) -> Result<(String, Vec<String>)> {
    let (file, flags) = match triple.system {
        System::Linux | System::Android => (format!("lib{name}.so"), format!("-shared -Wl,-soname,lib{name}.so")),
        System::MacOs => (format!("lib{name}.dylib"), format!("-dynamiclib -install_name @rpath/lib{name}.dylib")),
        // MinGW's linker exports every global symbol, and MSVC's only those that it is given.
        System::Windows if triple.name.ends_with("msvc") => {
            (format!("{name}.dll"), format!("-shared -Wl,-export:{}", functions.join(",-export:")))
        }
        System::Windows => (format!("{name}.dll"), "-shared".into()),
        // It imports nothing. Its caller puts the arrays in its memory, from `__heap_base` on.
        System::Wasi => {
            let exports = functions.join(",--export=");
            (format!("lib{name}.wasm"), format!("-nostartfiles -Wl,--no-entry,--export=__heap_base,--export={exports}"))
        }
        System::Bare => bail!("there are no shared libraries on bare metal; use --emit=static-lib"),
    };
    Ok((file, flags.split(' ').map(String::from).collect()))
}
