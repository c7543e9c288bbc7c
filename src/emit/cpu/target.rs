//! Which CPU to compile for, and LLVM's code generator for it.

use super::extensions::{Extension, Extensions};
use super::processors;
use crate::artifact::{Family, System, Triple};
use crate::machine::{Denormals, Machine, VectorUnit};
use crate::options::{CompileOptions, MatmulPrecision, NOTE};
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use inkwell::OptimizationLevel;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::module::Module;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};
use inkwell::values::FunctionValue;
use std::cmp::Reverse;
use std::ffi::CStr;
use std::sync::Once;

fn machine(extensions: &Extensions) -> Machine {
    let has = |extension| extensions.has(extension);
    Machine::for_cpu(match extensions.family {
        Family::X86_64 if has(Extension::Avx512Bf16) => VectorUnit::AVX512_BF16,
        Family::X86_64 if has(Extension::Avx512Vnni) => VectorUnit::AVX512_VNNI,
        Family::X86_64 if has(Extension::Avx512) => VectorUnit::AVX512,
        Family::X86_64 if has(Extension::AvxVnni) => VectorUnit::AVX_VNNI,
        Family::X86_64 if has(Extension::Avx2) => VectorUnit::AVX2,
        Family::X86_64 if has(Extension::Avx) => VectorUnit::AVX,
        Family::X86_64 => VectorUnit::SSE,
        Family::Aarch64 => VectorUnit::neon(has(Extension::DotProduct), has(Extension::I8mm), has(Extension::Bf16)),
        Family::Armv7 => VectorUnit { has_fma: has(Extension::Vfp4), ..VectorUnit::SSE },
        Family::Riscv64 => VectorUnit::RISCV,
        Family::Thumbv7em => return Machine::for_microcontroller(),
        Family::Wasm32 => return Machine::for_webassembly(),
    })
}

#[derive(Clone, Debug)]
pub struct CpuTarget {
    pub triple: Triple,
    pub cpu: String,
    pub machine: Machine,
    pub(super) extensions: Extensions,
}

/// Whether a feature such as `+avx2` is added, and its name.
fn parse_feature(feature: &str) -> Result<(bool, &str)> {
    match feature.split_at_checked(1) {
        Some(("-", name @ ("sse" | "sse2" | "neon" | "fp-armv8" | "simd128"))) => {
            bail!("no code can be generated without {name}")
        }
        Some((sign @ ("+" | "-"), name)) => Ok((sign == "+", name)),
        _ => bail!("--target_features takes names that start with + or -, but has {feature:?}"),
    }
}

impl CpuTarget {
    /// The options for each processor that `--cpu` lists, the best first. Of those with equal code, the first is kept.
    pub fn options_of_levels(options: &CompileOptions) -> Result<Vec<CompileOptions>> {
        let Some(list) = options.cpu.as_deref().filter(|list| list.contains(',')) else {
            return Ok(vec![options.clone()]);
        };
        let mut levels: Vec<(Extensions, CompileOptions)> = Vec::new();
        for name in list.split(',') {
            let level = CompileOptions { cpu: Some(name.trim().into()), ..options.clone() };
            let Self { extensions, .. } = Self::of(&level)?;
            if levels.iter().all(|(earlier, _)| *earlier != extensions) {
                levels.push((extensions, level));
            }
        }
        levels.sort_by_key(|(extensions, _)| Reverse((machine(extensions).vector_bytes, extensions.count())));
        Ok(levels.into_iter().map(|(_, level)| level).collect())
    }

    /// Of several processors, the best.
    pub fn of(options: &CompileOptions) -> Result<Self> {
        if options.cpu.as_deref().is_some_and(|list| list.contains(',')) {
            return Self::of(&Self::options_of_levels(options)?[0]);
        }
        let features: Vec<_> = options.features.iter().map(|feature| parse_feature(feature)).collect::<Result<_>>()?;
        // Or the object would depend on this machine, although the options seem to say all.
        let cpu = options.cpu.as_deref().or((!features.is_empty()).then_some("generic"));
        let mut target = Self::with_features(options.triple.as_deref(), cpu, &features)?;
        let used = Vec::from_iter(target.features());
        let unused = features.iter().filter(|(is_added, name)| *is_added && !used.contains(name));
        let unused: Vec<&str> = unused.map(|&(_, name)| name).collect();
        if !unused.is_empty() {
            log::warn!(target: NOTE, "the generated code does not use these features: {}", unused.join(", "));
        }
        target.machine.allows_winograd &= options.matmul_precision.unwrap_or_default() == MatmulPrecision::Default;
        Ok(target)
    }

    /// By default this machine's triple, and its own processor, or for another platform the least that it has.
    pub fn new(triple: Option<&str>, cpu: Option<&str>) -> Result<Self> {
        Self::with_features(triple, cpu, &[])
    }

    /// The same, with `features` added or removed in order.
    fn with_features(triple: Option<&str>, cpu: Option<&str>, features: &[(bool, &str)]) -> Result<Self> {
        let triple = triple.map_or_else(Triple::host, Triple::parse).map_err(Error::msg)?;
        let (family, architecture) = (triple.family, triple.name.split('-').next().unwrap_or_default());
        let default = match (triple.system, family) {
            _ if triple.runs_here() => "native",
            (System::MacOs, Family::Aarch64) => "apple-m1",
            _ => "generic",
        };
        let (cpu, mut extensions) = match cpu.unwrap_or(default) {
            "native" => {
                let is_host = Triple::host().is_ok_and(|host| host.family == family);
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
        Ok(Self { triple, cpu, machine: machine(&extensions), extensions })
    }

    /// LLVM's names for all that kernels may use.
    fn features(&self) -> impl Iterator<Item = &'static str> {
        processors::baseline(self.triple.family).1.iter().copied().chain(self.extensions.llvm_features())
    }

    /// An optimising code generator. It uses the target's instruction sets in the functions that are [annotated](Self::annotate).
    pub fn code_generator(&self) -> Result<TargetMachine> {
        static SCHEDULERS_OFF: Once = Once::new();
        SCHEDULERS_OFF.call_once(|| {
            // Processors reorder instructions themselves: scheduling them takes a tenth of the time, and gains nothing.
            let arguments = [c"xla-aot", c"-disable-post-ra", c"-enable-misched=false"].map(CStr::as_ptr);
            // SAFETY: the count is that of the static strings, and LLVM 22 has these options.
            unsafe { LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr()) };
        });
        self.target_machine(OptimizationLevel::Less)
    }

    /// A code generator that is several times quicker, for glue that must run on every CPU of the architecture.
    pub fn baseline_code_generator(&self) -> Result<TargetMachine> {
        self.target_machine(OptimizationLevel::None)
    }

    fn target_machine(&self, level: OptimizationLevel) -> Result<TargetMachine> {
        // Each back end takes time to set up, so only the one that is needed is.
        static INITIALISED: [Once; 5] = [const { Once::new() }; 5];
        let (back_end, initialise): (usize, fn(&InitializationConfig)) = match self.triple.family {
            Family::X86_64 => (0, Target::initialize_x86),
            Family::Aarch64 => (1, Target::initialize_aarch64),
            Family::Armv7 | Family::Thumbv7em => (2, Target::initialize_arm),
            Family::Riscv64 => (3, Target::initialize_riscv),
            Family::Wasm32 => (4, Target::initialize_webassembly),
        };
        INITIALISED[back_end].call_once(|| initialise(&InitializationConfig::default()));
        let (triple, (cpu, features)) =
            (TargetTriple::create(self.triple.llvm_name()), processors::baseline(self.triple.family));
        let relocation = match self.triple.system {
            System::Wasi | System::Bare => RelocMode::Static,
            _ => RelocMode::PIC,
        };
        (Target::from_triple(&triple).map_err(|fault| anyhow!("LLVM: {fault}"))?)
            .create_target_machine(&triple, cpu, &added(features.iter().copied()), level, relocation, CodeModel::Small)
            .with_context(|| format!("LLVM has no code generator for {}", self.triple.name))
    }

    /// Gives a kernel the processor's instruction sets and tuning, and tells LLVM if denormals are flushed when it runs.
    pub(super) fn annotate(&self, module: &Module, kernel: FunctionValue) {
        let (features, width) = (added(self.features()), (self.machine.vector_bytes * 8).to_string());
        let mut attributes =
            vec![("target-features", features.as_str()), ("tune-cpu", &self.cpu), ("prefer-vector-width", &width)];
        if self.machine.instructions.denormals == Denormals::Flushed {
            attributes.push(("denormal-fp-math", "preserve-sign,preserve-sign"));
        }
        for (key, value) in attributes {
            kernel.add_attribute(AttributeLoc::Function, module.get_context().create_string_attribute(key, value));
        }
    }

    /// What the system asks of every function.
    pub(super) fn conform(&self, module: &Module, function: FunctionValue) {
        let context = module.get_context();
        let flag = |name, value| context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value);
        let attributes = match self.triple.system {
            System::Linux | System::Android | System::Wasi => Vec::new(),
            // Its debuggers and exceptions find the callers by unwind tables; 2 is for asynchronous ones.
            System::Windows => vec![flag("uwtable", 2)],
            System::MacOs => vec![context.create_string_attribute("frame-pointer", "non-leaf")],
            System::Bare => vec![flag("optsize", 0)],
        };
        attributes.into_iter().for_each(|attribute| function.add_attribute(AttributeLoc::Function, attribute));
    }
}

/// As in `+sse,+sse2`.
fn added(features: impl Iterator<Item = &'static str>) -> String {
    Vec::from_iter(features.map(|name| format!("+{name}"))).join(",")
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
    let is_mach_o = generator.get_triple().as_str().to_string_lossy().contains("apple");
    let starts: &[&str] = if is_mach_o { &["LBB", "LCPI", "lCPI", "LJTI", "Lloh", "Ltmp"] } else { &[".L"] };
    let relabel = |line: &str| {
        let starts = starts.iter().filter(|_| !line.contains('"'));
        starts.fold(format!("{line}\n"), |line, start| line.replace(start, &format!("{start}{unit}_")))
    };
    Ok(text.trim_end_matches('\0').lines().map(relabel).collect())
}
