//! What to compile for, and how.

mod environment;
mod flags;

pub use environment::{CompileArguments, Environment};
pub use flags::{FLAGS, Flag, FlagSettings, Flags, NOTE, Pattern, Pipelining, ignored_flags};

use clap::ValueEnum;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Target {
    #[default]
    Cpu,
    #[value(alias = "gpu")]
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum EmitKind {
    /// NAME.o and NAME.h, which every CPU artifact has. For CUDA they hold the cubins and the PTX
    Obj,
    /// libNAME.a
    StaticLib,
    /// libNAME.so, or libNAME.dylib, NAME.dll or libNAME.wasm
    SharedLib,
    /// CPU: NAME, or NAME.exe or NAME.wasm: a program that reads and writes .npy and .npz files
    Exe,
    /// xla_aot_weights.h, which maps .safetensors files onto the arguments
    Loader,
    /// CPU: NAME.s, the model's own code, for reading
    Asm,
    /// CUDA: the PTX. Without `cubin` there are no cubins, and no ptxas is needed
    Ptx,
    /// CUDA: the cubins. Without `ptx` there is no PTX
    Cubin,
    /// NAME.ll: the optimised LLVM IR as one module, for CUDA that of the lowest architecture
    LlvmIr,
    /// CUDA: keep the PTX, which `run --emulate` executes, even with `cubin`
    Emulator,
    /// CPU: a mark before each kernel, for `run --profile`
    Profile,
}

impl EmitKind {
    fn target(self) -> Option<Target> {
        match self {
            Self::Exe | Self::Asm | Self::Profile => Some(Target::Cpu),
            Self::Ptx | Self::Cubin | Self::Emulator => Some(Target::Cuda),
            Self::Obj | Self::StaticLib | Self::SharedLib | Self::Loader | Self::LlvmIr => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum MatmulPrecision {
    /// Unless an instruction asks for more, CUDA may use TF32, and the CPU Winograd's 3x3 convolution
    #[default]
    Default,
    /// f32 dots and convolutions are plain sums of f32 products
    Highest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum HoistedConstants {
    /// Refuse the module, unless --bind gives their values
    #[default]
    Error,
    /// Keep them as leading parameters, which each call must supply
    Parameters,
}

/// The options of a compilation. One that is not given is `None` or empty.
///
/// A command takes them as [`CompileArguments`], which adds the flags and the environment.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Compilation")]
pub struct CompileOptions {
    /// What to compile for [default: $PJRT_DEVICE, else cpu]
    #[arg(long, visible_alias = "platform", ignore_case = true)]
    pub target: Option<Target>,

    /// The stem of the files and the prefix of the C symbols [default: the module file's stem]
    #[arg(long)]
    pub name: Option<String>,

    /// Make constants of the parameters that a .safetensors, .index.json, .npz or .npy file gives, matched as by run's --input
    #[arg(long, value_name = "WEIGHTS")]
    pub bind: Vec<PathBuf>,

    /// Set by a process that compiles only to run this device. The artifact then lacks the others' files of shards.
    #[arg(skip)]
    pub only_device: Option<usize>,

    /// What compile does with closed-over arrays that JAX has made parameters [default: error]
    #[arg(long, value_name = "ACTION")]
    pub hoisted_constants: Option<HoistedConstants>,

    /// What the artifact holds [default: obj, or for CUDA ptx,cubin]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    pub emit: Vec<EmitKind>,

    /// The C compiler that links --emit=shared-lib, --emit=exe and the program of a --runner [default: cc, or the platform's usual one]
    #[arg(long, value_name = "PROGRAM")]
    pub cc: Option<PathBuf>,

    /// The object's platform, such as aarch64-linux-android, x86_64-windows-msvc or wasm32-wasi [default: this machine's]
    #[arg(long, visible_alias = "target_triple")]
    pub triple: Option<String>,

    /// CPU: LLVM's name for the processor, such as x86-64-v3 or neoverse-n1 [default: native, or generic for another platform]
    ///
    /// With several, as in x86-64-v2,x86-64-v3,x86-64-v4, a call takes the best that its processor has.
    #[arg(long, visible_alias = "target_cpu")]
    pub cpu: Option<String>,

    /// CPU: instruction sets to add to the processor's or take from them, such as +avx2,-avx512f; --cpu then defaults to generic
    #[arg(long = "target_features", value_name = "FEATURES", value_delimiter = ',', allow_hyphen_values = true)]
    pub features: Vec<String>,

    /// CUDA: the architectures to assemble for [default: sm_80]
    #[arg(long, value_name = "SM", value_delimiter = ',')]
    pub arch: Vec<String>,

    /// The least precision of f32 dots and convolutions [default: default]
    #[arg(long, value_name = "PRECISION")]
    pub matmul_precision: Option<MatmulPrecision>,

    #[arg(skip)]
    pub flags: Flags,
}

impl CompileOptions {
    /// The target, once it is seen that no option belongs to the other.
    pub fn checked_target(&self) -> anyhow::Result<Target> {
        let target = self.target.unwrap_or_default();
        for kind in &self.emit {
            if let Some(owner) = kind.target().filter(|&owner| owner != target) {
                anyhow::bail!("--emit={} needs --target={}", spelling(kind), spelling(&owner));
            }
        }
        let is_linked = self.emit.contains(&EmitKind::SharedLib) || self.emit.contains(&EmitKind::Exe);
        anyhow::ensure!(is_linked || self.cc.is_none(), "--cc needs --emit=shared-lib or --emit=exe, or a --runner");
        let has_object = target == Target::Cpu || self.has_cuda_object();
        anyhow::ensure!(has_object || self.triple.is_none(), "--triple needs --target=cpu or --emit=obj");
        let specific = [
            ("--cpu", self.cpu.is_some(), Target::Cpu),
            ("--target_features", !self.features.is_empty(), Target::Cpu),
            ("--arch", !self.arch.is_empty(), Target::Cuda),
        ];
        match specific.into_iter().find(|&(_, is_given, owner)| is_given && owner != target) {
            Some((option, _, owner)) => anyhow::bail!("{option} needs --target={}", spelling(&owner)),
            None => Ok(target),
        }
    }

    /// Whether it is for CUDA, and asks for an object or for what goes with one.
    pub fn has_cuda_object(&self) -> bool {
        let kinds = [EmitKind::Obj, EmitKind::StaticLib, EmitKind::SharedLib, EmitKind::Loader];
        self.target == Some(Target::Cuda) && self.emit.iter().any(|kind| kinds.contains(kind))
    }

    /// Whether a CUDA artifact has PTX, and whether it has cubins. It has both unless `--emit` names just one.
    pub fn cuda_forms(&self) -> (bool, bool) {
        let [ptx, cubin] = [EmitKind::Ptx, EmitKind::Cubin].map(|kind| self.emit.contains(&kind));
        (ptx || !cubin || self.emit.contains(&EmitKind::Emulator), cubin || !ptx)
    }

    /// `--name`, which must be a C identifier, or else `default` made into one.
    pub fn model_name(&self, default: &str) -> anyhow::Result<String> {
        let given = self.name.as_deref().unwrap_or(default);
        let mut name: String = given.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        if name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
            name.insert_str(0, "model_");
        }
        anyhow::ensure!(
            self.name.is_none() || name == given,
            "--name must be a C identifier, such as {name}, but is {given:?}"
        );
        Ok(name)
    }
}

/// An option's value as the command line spells it.
pub fn spelling(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

/// A question that offers the nearest of the `known` names, if one is near.
pub fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    // No other can be near enough, and comparing with a long word is slow.
    let known = known.filter(|known| name.len() <= 2 * known.len());
    let (distance, nearest) = known.map(|known| (strsim::damerau_levenshtein(name, known), known)).min()?;
    (2 * distance <= name.len()).then(|| format!("did you mean {nearest}?"))
}
