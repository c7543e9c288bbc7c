//! Compiles the support code that every object holds, and sets options for linking the binary.
//!
//! The support code is the same for every model, and would take longer to compile than the rest of a small one. So it
//! is compiled here, once for each platform, and a Rust file in `$OUT_DIR` hands the code to each folder's `mod.rs`.

#[path = "src/artifact/triple/table.rs"]
mod triple;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};
use triple::{Family, System, TRIPLES, Triple};

type Result<T> = std::result::Result<T, String>;

/// The one file that the sources include from outside `FOLDERS`.
const COMMON_HEADER: &str = "src/artifact/common.h";

/// C files, and a `layout.c` that describes their structs.
struct Folder {
    path: &'static str,
    /// The stem of the Rust file that is written for it.
    name: &'static str,
    /// Each is a C file, or stands for one of the platform layer's.
    parts: &'static [&'static str],
    is_for: fn(Triple) -> bool,
}

const FOLDERS: &[Folder] = &[
    Folder { path: "src/emit/tables", name: "tables", parts: &[], is_for: |_| true },
    Folder {
        path: "src/emit/cpu/support",
        name: "cpu_support",
        parts: &[
            "call",
            "dispatch",
            "launch",
            "pace",
            "pool",
            "transfer",
            "exchange",
            "status",
            "callback",
            "ffi",
            "processor",
            "system",
            "threads",
        ],
        is_for: |_| true,
    },
    Folder {
        path: "src/emit/cuda/object/support",
        name: "cuda_support",
        parts: &["call", "driver", "errors", "load", "steps", "dispatch", "hooks", "cublas"],
        is_for: Triple::hosts_cuda,
    },
];

fn has_threads(triple: Triple) -> bool {
    !matches!(triple.system, System::Wasi | System::Bare)
}

/// The C file of a part, unless the platform goes without it.
fn source(part: &str, triple: Triple) -> Option<&str> {
    Some(match (part, triple.family, triple.system) {
        ("pace" | "pool" | "system" | "threads", ..) if !has_threads(triple) => return None,
        // A handler's errors need a heap.
        ("ffi", _, System::Bare) => return None,
        ("processor", Family::X86_64, _) => "platform/x86_64",
        ("processor", Family::Aarch64, _) => "platform/aarch64",
        ("processor", Family::Armv7 | Family::Thumbv7em, _) => "platform/arm",
        ("processor", Family::Riscv64, _) => "platform/riscv64",
        ("processor", Family::Wasm32, _) => "platform/wasm32",
        ("system", _, System::Windows) => "platform/windows",
        ("system", _, System::MacOs) => "platform/macos",
        ("system", ..) => "platform/linux",
        ("threads", _, System::Windows) => "platform/windows_threads",
        ("threads", ..) => "platform/posix_threads",
        _ => part,
    })
}

/// The code runs on every processor of its family, as `emit/cpu/processors.rs` has it.
fn family_flags(family: Family) -> &'static [&'static str] {
    match family {
        Family::X86_64 => &["-fPIC"],
        // Outlined atomics would be calls into libgcc.
        Family::Aarch64 => &["-fPIC", "-mno-outline-atomics"],
        Family::Armv7 => &["-fPIC", "-mfpu=vfpv3"],
        // GCC's enums are short there, and its linker warns of others.
        Family::Thumbv7em => &["-mcpu=cortex-m4", "-Oz", "-fshort-enums"],
        Family::Riscv64 => &["-fPIC", "-march=rv64gc"],
        Family::Wasm32 => &[],
    }
}

const FLAGS: &[&str] = &[
    "-std=gnu11",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-O2",
    "-fno-strict-aliasing",
    // Nothing may depend on the building machine's headers or settings, or call a compiler's run-time library.
    "--no-default-config",
    "-ffreestanding",
    "-nostdlibinc",
    "-fno-stack-protector",
    // Every object holds a copy, so it is kept small.
    "-fno-vectorize",
    "-fno-slp-vectorize",
    "-fno-unroll-loops",
    "-fno-asynchronous-unwind-tables",
    "-fno-unwind-tables",
    "-fomit-frame-pointer",
];

fn out_dir() -> Result<String> {
    env::var("OUT_DIR").map_err(|error| format!("OUT_DIR: {error}"))
}

/// Gives the command's standard output.
fn run(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}

/// The clang of the LLVM that the compiler links.
fn find_clang() -> Result<PathBuf> {
    let llvm_config =
        env::var("DEP_LLVM_22_CONFIG_PATH").map_err(|_| "LLVM 22 is needed; scripts/setup installs it")?;
    let clang = Path::new(&run(Command::new(llvm_config).arg("--bindir"))?).join("clang");
    if !clang.is_file() {
        return Err(format!(
            "clang 22 is needed to compile the support code, but there is no {}; \
            scripts/setup installs it (on Debian, the package clang-22)",
            clang.display()
        ));
    }
    Ok(clang)
}

fn compile(clang: &Path, triple: Triple, source: &str, output: &[&str]) -> Result<String> {
    let mut command = Command::new(clang);
    command.arg(format!("--target={}", triple.llvm_name())).args(FLAGS).args(family_flags(triple.family));
    command.arg(format!("-DHAS_THREADS={}", u8::from(has_threads(triple))));
    run(command.arg(format!("{source}.c")).args(output))
}

/// A constant of `layout.c`, as a field of the Rust struct `Layout`.
struct LayoutField {
    name: String,
    ty: &'static str,
    value: String,
}

/// Reads the constants of `layout.c` from its LLVM IR, in which they are lines such as
/// `@model_bytes = constant i64 64, align 8` and `@call_seed = constant [2 x i64] [i64 40, i64 8], align 8`.
fn read_layout(ir: &str) -> Result<Vec<LayoutField>> {
    let globals = ir.lines().filter_map(|line| line.strip_prefix('@')?.split_once(" = "));
    let field = |(name, definition): (&str, &str)| {
        let numbers = definition.split("i64 ").skip(1).filter_map(|rest| rest.split([',', ']']).next());
        let (ty, value) = match Vec::from_iter(numbers)[..] {
            [number] => ("u64", number.to_owned()),
            [offset, bytes] => ("Member", format!("Member {{ offset: {offset}, bytes: {bytes} }}")),
            _ => return Err(format!("{name} in layout.c is neither a NUMBER nor a MEMBER: {definition}")),
        };
        Ok(LayoutField { name: name.to_owned(), ty, value })
    };
    globals.map(field).collect()
}

/// Writes one platform's parts, as objects or as bitcode. Gives its layout, and Rust for its `Support`.
fn compile_platform(clang: &Path, folder: &Folder, triple: Triple) -> Result<(Vec<LayoutField>, String)> {
    let Folder { path, name, parts, .. } = folder;
    let layout = read_layout(&compile(clang, triple, &format!("{path}/layout"), &["-S", "-emit-llvm", "-o", "-"])?)?;
    let (out, mut rust) = (out_dir()?, String::from("Support {\n"));
    for part in *parts {
        let Some(source) = source(part, triple) else {
            rust += &format!("    {part}: &[],\n");
            continue;
        };
        let file = format!("{name}.{part}.{}.o", triple.name);
        let output = ["-emit-llvm", "-c", "-o", &format!("{out}/{file}")];
        compile(clang, triple, &format!("{path}/{source}"), &output[usize::from(triple.is_merged())..])?;
        rust += &format!("    {part}: include_bytes!({file:?}),\n");
    }
    rust += "    layout: Layout {\n";
    rust.extend(layout.iter().map(|field| format!("        {}: {},\n", field.name, field.value)));
    Ok((layout, rust + "    },\n}"))
}

/// Writes the folder's code, and Rust that defines `Layout`, `Support` and `Support::of`.
fn compile_folder(clang: &Path, folder: &Folder) -> Result<()> {
    println!("cargo::rerun-if-changed={}", folder.path);
    let mut triples = Vec::from_iter(TRIPLES.into_iter().filter(|&triple| (folder.is_for)(triple)));
    triples.dedup_by_key(|triple| (triple.family, triple.system));
    let platforms: Vec<_> = thread::scope(|scope| {
        let start = |&triple: &Triple| scope.spawn(move || compile_platform(clang, folder, triple));
        let threads = Vec::from_iter(triples.iter().map(start));
        threads.into_iter().map(|thread| thread.join().expect("compiling does not panic")).collect::<Result<_>>()
    })?;
    let mut rust = String::from("/// What one platform has of the support code.\npub struct Support {\n");
    rust.extend(folder.parts.iter().map(|part| format!("    {part}: &'static [u8],\n")));
    rust += "    pub layout: Layout,\n}\n";
    rust += "/// What `layout.c` says of the structs that the compiler generates.\npub struct Layout {\n";
    rust.extend(platforms[0].0.iter().map(|field| format!("    pub {}: {},\n", field.name, field.ty)));
    rust += "}\nimpl Support {\npub fn of(triple: Triple) -> &'static Self {\nuse crate::artifact::{Family, System};\n";
    rust += "match (triple.family, triple.system) {\n";
    for (Triple { family, system, .. }, (_, support)) in triples.iter().zip(&platforms) {
        rust += &format!("(Family::{family:?}, System::{system:?}) => &{support},\n");
    }
    rust += "_ => unreachable!(\"there is no such code for {}\", triple.name),\n}\n}\n}\n";
    let file = format!("{}/{}.rs", out_dir()?, folder.name);
    fs::write(&file, rust).map_err(|error| format!("cannot write {file}: {error}"))
}

fn compile_support() -> Result<()> {
    println!("cargo::rerun-if-changed={COMMON_HEADER}");
    let clang = find_clang()?;
    FOLDERS.iter().try_for_each(|folder| compile_folder(&clang, folder))
}

/// Links the binary with LLVM's C++ library as an archive, where the system has one. The shared library would take a
/// tenth of a small compilation to load and bind.
fn link_cpp_library_statically() -> Result<()> {
    let linker = env::var("RUSTC_LINKER").unwrap_or("cc".into());
    let found = run(Command::new(linker).arg("-print-file-name=libstdc++.a")).map(PathBuf::from);
    // A C compiler without the archive prints its bare name, and another kind of linker fails.
    if let Some(archive) = found.ok().filter(|archive| archive.is_absolute()) {
        // llvm-sys asks for the library by name, and the linker takes it from the first folder that has either kind.
        let out = out_dir()?;
        fs::write(format!("{out}/libstdc++.a"), format!("INPUT({archive:?})\n"))
            .map_err(|error| format!("{out}: {error}"))?;
        println!("cargo::rustc-link-arg-bins=-L{out}");
    }
    Ok(())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_COMPILER").is_some()
        && let Err(message) = compile_support().and_then(|()| link_cpp_library_statically())
    {
        message.lines().for_each(|line| println!("cargo::error={line}"));
    }
    // Relocating LLVM's tables would take a third of the time to start.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // LLVM's static constructors then lie together, and starting maps a few pages for them instead of thousands.
    // GNU ld does that unasked, and ignores the option.
    println!("cargo::rustc-link-arg-bins=-Wl,-z,keep-text-section-prefix");
    // Libraries of custom calls set XLA's status with these.
    for function in ["XlaCustomCallStatusSetSuccess", "XlaCustomCallStatusSetFailure"] {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined={function},--export-dynamic-symbol={function}");
    }
}
