//! Which CPU to compile for, and LLVM's code generator for it.

use super::extensions::{Extension, Extensions, Family};
use super::processors;
use crate::machine::{Machine, VectorUnit};
use crate::options::{CompileOptions, MatmulPrecision, NOTE};
use anyhow::{Context, Result, anyhow, bail, ensure};
use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::module::Module;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};
use inkwell::values::FunctionValue;
use object::Architecture;
use std::ffi::CStr;
use std::sync::Once;

fn vector_unit(extensions: &Extensions) -> VectorUnit {
    let has = |extension| extensions.has(extension);
    match extensions.family {
        Family::X86_64 if has(Extension::Avx512Bf16) => VectorUnit::AVX512_BF16,
        Family::X86_64 if has(Extension::Avx512Vnni) => VectorUnit::AVX512_VNNI,
        Family::X86_64 if has(Extension::Avx512) => VectorUnit::AVX512,
        Family::X86_64 if has(Extension::AvxVnni) => VectorUnit::AVX_VNNI,
        Family::X86_64 if has(Extension::Avx2) => VectorUnit::AVX2,
        Family::X86_64 if has(Extension::Avx) => VectorUnit::AVX,
        Family::X86_64 => VectorUnit::SSE,
        Family::Aarch64 => VectorUnit::neon(has(Extension::DotProduct), has(Extension::I8mm), has(Extension::Bf16)),
    }
}

#[derive(Clone, Debug)]
pub struct CpuTarget {
    pub triple: String,
    pub cpu: String,
    pub machine: Machine,
    pub(super) extensions: Extensions,
}

/// The architecture in a triple, by Rust's and LLVM's name for it, and the C library.
fn parse_triple(triple: &str) -> Result<(&'static str, &str)> {
    let parts: Vec<&str> = triple.split('-').collect();
    let (architecture, library) = match parts[..] {
        [architecture, "linux"] | [architecture, "unknown" | "pc" | "none" | "redhat", "linux"] => {
            (architecture, "gnu")
        }
        [architecture, "linux", library] | [architecture, _, "linux", library] => (architecture, library),
        _ => ("", ""),
    };
    match (architecture, library) {
        ("x86_64" | "amd64", "gnu" | "musl") => Ok(("x86_64", library)),
        ("aarch64" | "arm64", "gnu" | "musl") => Ok(("aarch64", library)),
        _ => bail!(
            "the triple {triple:?} is not supported; use x86_64-linux-gnu or aarch64-linux-gnu, or either with musl"
        ),
    }
}

/// Whether a feature such as `+avx2` is added, and its name.
fn parse_feature(feature: &str) -> Result<(bool, &str)> {
    match feature.split_at_checked(1) {
        Some(("-", name @ ("sse" | "sse2" | "neon" | "fp-armv8"))) => bail!("no code can be generated without {name}"),
        Some((sign @ ("+" | "-"), name)) => Ok((sign == "+", name)),
        _ => bail!("--target_features takes names that start with + or -, but has {feature:?}"),
    }
}

impl CpuTarget {
    pub fn of(options: &CompileOptions) -> Result<Self> {
        let features: Vec<_> = options.features.iter().map(|feature| parse_feature(feature)).collect::<Result<_>>()?;
        // Or the object would depend on this machine, although the options seem to say all.
        let cpu = options.cpu.as_deref().or((!features.is_empty()).then_some("generic"));
        let mut target = Self::with_features(options.triple.as_deref(), cpu, &features)?;
        let used = Vec::from_iter(target.extensions.llvm_features().chain(target.extensions.family.baseline()));
        let unused = features.iter().filter(|(is_added, name)| *is_added && !used.contains(name));
        let unused: Vec<&str> = unused.map(|&(_, name)| name).collect();
        if !unused.is_empty() {
            log::warn!(target: NOTE, "the generated code does not use these features: {}", unused.join(", "));
        }
        target.machine.allows_winograd = options.matmul_precision.unwrap_or_default() == MatmulPrecision::Default;
        Ok(target)
    }

    /// By default this machine's triple, and its own processor, or for another architecture `generic`.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self> {
        Self::with_features(triple, cpu, &[])
    }

    /// The same, with `features` added or removed in order.
    fn with_features(triple: Option<&str>, cpu: Option<&str>, features: &[(bool, &str)]) -> Result<Self> {
        let (architecture, library) = triple.map_or(Ok((std::env::consts::ARCH, "gnu")), parse_triple)?;
        let family = match architecture {
            "x86_64" => Family::X86_64,
            "aarch64" => Family::Aarch64,
            _ => bail!("there is no code generator for {architecture}; name x86-64 or AArch64 with --triple"),
        };
        let is_host = architecture == std::env::consts::ARCH;
        let (cpu, mut extensions) = match cpu.unwrap_or(if is_host { "native" } else { "generic" }) {
            "native" => {
                ensure!(is_host, "--cpu=native means this machine's processor, which is not {architecture}");
                processors::native(family)
            }
            name => {
                let (_, extensions) = processors::named(family).find(|known| known.0 == name).with_context(|| {
                    let names: Vec<&str> = processors::named(family).map(|known| known.0).collect();
                    format!(
                        "{name:?} is not a known {architecture} processor; --cpu takes native, {}",
                        names.join(", ")
                    )
                })?;
                (name.to_owned(), extensions)
            }
        };
        features.iter().for_each(|&(is_added, name)| extensions.change(is_added, name));
        let extensions = extensions.used();
        Ok(Self {
            triple: format!("{architecture}-unknown-linux-{library}"),
            cpu,
            machine: Machine::for_cpu(vector_unit(&extensions)),
            extensions,
        })
    }

    pub fn architecture(&self) -> Architecture {
        match self.extensions.family {
            Family::X86_64 => Architecture::X86_64,
            Family::Aarch64 => Architecture::Aarch64,
        }
    }

    /// An optimising code generator, with the target's instruction sets.
    pub fn code_generator(&self) -> Result<TargetMachine> {
        let features = Vec::from_iter(self.extensions.llvm_features().map(|name| format!("+{name}")));
        static SCHEDULERS_OFF: Once = Once::new();
        SCHEDULERS_OFF.call_once(|| {
            // Processors reorder instructions themselves: scheduling them takes a tenth of the time, and gains nothing.
            let arguments = [c"xla-aot", c"-disable-post-ra", c"-enable-misched=false"].map(CStr::as_ptr);
            // SAFETY: the count is that of the static strings, and LLVM 22 has these options.
            unsafe { LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr()) };
        });
        self.target_machine(&features.join(","), OptimizationLevel::Less)
    }

    /// A code generator that is several times quicker, for glue that must run on every CPU of the architecture.
    pub fn baseline_code_generator(&self) -> Result<TargetMachine> {
        self.target_machine("", OptimizationLevel::None)
    }

    fn target_machine(&self, features: &str, level: OptimizationLevel) -> Result<TargetMachine> {
        static X86_64: Once = Once::new();
        static AARCH64: Once = Once::new();
        let baseline = match self.extensions.family {
            Family::X86_64 => {
                X86_64.call_once(|| Target::initialize_x86(&InitializationConfig::default()));
                "x86-64"
            }
            Family::Aarch64 => {
                AARCH64.call_once(|| Target::initialize_aarch64(&InitializationConfig::default()));
                "generic"
            }
        };
        let triple = TargetTriple::create(&self.triple);
        (Target::from_triple(&triple).map_err(|fault| anyhow!("LLVM: {fault}"))?)
            .create_target_machine(&triple, baseline, features, level, RelocMode::PIC, CodeModel::Small)
            .with_context(|| format!("LLVM has no code generator for {}", self.triple))
    }

    /// Tunes a kernel for the processor, and tells LLVM that denormals are flushed when it runs.
    pub(super) fn annotate(&self, module: &Module, kernel: FunctionValue) {
        let width = (self.machine.vector_bytes * 8).to_string();
        let attributes = [
            ("tune-cpu", self.cpu.as_str()),
            ("prefer-vector-width", &width),
            ("denormal-fp-math", "preserve-sign,preserve-sign"),
        ];
        for (key, value) in attributes {
            kernel.add_attribute(AttributeLoc::Function, module.get_context().create_string_attribute(key, value));
        }
    }
}

pub fn object_code(module: &Module, generator: &TargetMachine) -> Result<Vec<u8>> {
    let object =
        generator.write_to_memory_buffer(module, FileType::Object).map_err(|fault| anyhow!("LLVM: {fault}"))?;
    Ok(object.as_slice().to_vec())
}

/// Local labels get the unit's number, so that units can follow each other in one file.
pub fn assembly(module: &Module, generator: &TargetMachine, unit: usize) -> Result<String> {
    // Generating code changes a module.
    let text = generator
        .write_to_memory_buffer(&module.clone(), FileType::Assembly)
        .map_err(|fault| anyhow!("LLVM: {fault}"))?;
    let text = String::from_utf8_lossy(text.as_slice());
    let relabel = |line: &str| {
        if line.contains('"') { format!("{line}\n") } else { line.replace(".L", &format!(".L{unit}_")) + "\n" }
    };
    Ok(text.trim_end_matches('\0').lines().map(relabel).collect())
}
