//! Modules, and compiling them.

use super::{Array, Artifact, Error, Result, Shape};
use crate::driver::EntryModules;
use crate::error::panics_as_internal;
use crate::hlo::{self, Diagnostics, InModule};
use crate::import::{self, ImportOptions, Source};
use crate::options::{self, EmitKind, HoistedConstants, MatmulPrecision, Target};
use crate::runtime::HostIo;
use crate::{driver, interpreter};
use std::fmt;
use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

/// A verified HLO module: read from a file, or made by a [`Builder`](super::Builder). It displays as HLO text.
///
/// ```
/// let text = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
///   %y = stablehlo.multiply %x, %x : tensor<2xf32>
///   return %y : tensor<2xf32>
/// }";
/// let module = xla_aot::Module::parse(text)?;
/// assert!(module.to_string().contains("f32[2] multiply(%x, %x)"));
/// # Ok::<(), xla_aot::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    pub(super) hlo: hlo::Module,
    /// For showing faults in place.
    source: Option<Arc<Source>>,
    /// How the source was read.
    options: ImportOptions,
}

impl Module {
    /// Reads HLO text, a binary `HloModuleProto` or `HloProto`, StableHLO as text or bytecode, or a file of `jax.export`.
    /// Of an export for several platforms, [`compile`](Self::compile) takes its target's code. The other methods take that
    /// for `cpu`, or else for `cuda`.
    pub fn parse(contents: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_source(Source::new("<module>", contents.into()), &ImportOptions::default())
    }

    /// As [`parse`](Self::parse), for that many devices. A proto does not hold the counts, so one with collectives needs this.
    /// With one partition, sharding annotations are ignored.
    pub fn parse_for_devices(contents: impl Into<Vec<u8>>, replicas: u16, partitions: u16) -> Result<Self> {
        let count = |count| NonZeroU16::new(count).ok_or_else(|| Error::invalid("a count of devices must be positive"));
        let (replicas, partitions) = (Some(count(replicas)?), Some(count(partitions)?));
        let options = ImportOptions { replicas, partitions, ..ImportOptions::default() };
        Self::from_source(Source::new("<module>", contents.into()), &options)
    }

    /// As [`parse`](Self::parse), for a module with symbolic dimensions. Each gets one size, such as `("b", 8..=8)`, or
    /// the sizes that a call may choose among, such as `("n", 1..=512)`.
    pub fn parse_with_sizes(contents: impl Into<Vec<u8>>, dimensions: &[(&str, RangeInclusive<i64>)]) -> Result<Self> {
        let dims = dimensions.iter().map(|(name, sizes)| format!("{name}={}..{}", sizes.start(), sizes.end()).parse());
        let dims = dims.collect::<std::result::Result<_, String>>().map_err(Error::invalid)?;
        let (source, options) =
            (Source::new("<module>", contents.into()), ImportOptions { dims, ..Default::default() });
        driver::check_dimensions(std::slice::from_ref(&source), &options).map_err(Error::of)?;
        Self::from_source(source, &options)
    }

    /// As [`parse`](Self::parse), from a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_source(Source::read(path.as_ref()).map_err(Error::of)?, &ImportOptions::default())
    }

    fn from_source(source: Source, options: &ImportOptions) -> Result<Self> {
        let hlo = import::parse(&source, options).map_err(|faults| in_place(&source, &faults))?;
        Ok(Self { hlo, source: Some(Arc::new(source)), options: options.clone() })
    }

    pub(super) fn built(hlo: hlo::Module) -> Self {
        Self { hlo, source: None, options: ImportOptions::default() }
    }

    /// Has the C function `symbol` serve the custom calls of that target, such as a handler those of a `jax.ffi` name.
    pub fn with_custom_call_symbol(mut self, target: &str, symbol: &str) -> Self {
        // The source may be read again. There the last symbol for a target counts, and here the first.
        self.options.custom_call_symbol.insert(0, (target.into(), symbol.into()));
        import::rename_targets(&mut self.hlo, &self.options.custom_call_symbol[..1]);
        self
    }

    /// The shape of each parameter. With ranges, shapes here and in the result are the greatest.
    pub fn parameter_shapes(&self) -> Vec<Shape> {
        let count = self.hlo.entry().parameters.len() - usize::from(self.hlo.ranges.is_some());
        self.hlo.entry().parameter_shapes().take(count).cloned().map(Shape).collect()
    }

    /// The shape of the result.
    pub fn result_shape(&self) -> Shape {
        Shape(self.hlo.entry().result_shape().clone())
    }

    /// The module as a binary `HloModuleProto`.
    pub fn to_proto(&self) -> Vec<u8> {
        import::to_proto(&self.hlo)
    }

    /// Runs the module in the reference interpreter, which is slow. Tuples are flattened depth first, in the
    /// arguments and in the results, and tokens are skipped.
    pub fn evaluate(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        if let (Some(ranges), Some(source)) = (&self.hlo.ranges, &self.source) {
            let signature = driver::callers_signature(&self.hlo);
            signature.check_count(arguments.len()).map_err(Error::of)?;
            let sizes = ranges.sizes_for(&signature, arguments.iter().map(|it| it.0.shape())).map_err(Error::of)?;
            let options = self.options.at_sizes(ranges, &sizes);
            let hlo = import::parse(source, &options).map_err(|faults| in_place(source, &faults))?;
            return Self { hlo, source: self.source.clone(), options }.evaluate(arguments);
        }
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.0.clone()).collect();
        driver::signature(&self.hlo).check_arguments(&arguments).map_err(Error::of)?;
        let results =
            interpreter::run(&self.hlo, &arguments, &mut HostIo::default()).map_err(|error| self.locate(error))?;
        Ok(results.into_iter().map(Array).collect())
    }

    /// Compiles the module. `XLA_FLAGS` and `PJRT_DEVICE` are not read: only `options` count.
    pub fn compile(&self, options: &CompileOptions) -> Result<Artifact> {
        Self::compile_named(&[(&self.hlo.name, self)], options, &self.hlo.name)
    }

    /// Compiles modules as the entries of one artifact, each with a name. Its own is `model` by default.
    pub fn compile_entries(entries: &[(&str, &Module)], options: &CompileOptions) -> Result<Artifact> {
        // An only entry has the artifact's name.
        Self::compile_named(entries, options, if let [(name, _)] = entries { name } else { "model" })
    }

    fn compile_named(entries: &[(&str, &Module)], options: &CompileOptions, default_name: &str) -> Result<Artifact> {
        let mut resolved = options.options.clone();
        for (name, value) in &options.flags {
            resolved.flags.set(name, Some(value)).map_err(Error::of)?;
        }
        let modules =
            entries.iter().map(|(name, module)| module.as_entry(name, resolved.target)).collect::<Result<_>>()?;
        let artifact = panics_as_internal(|| driver::compile_to_keep(modules, &resolved, default_name, &|_| {}));
        artifact.map(Artifact::of).map_err(|error| match (entries, InModule::of(&error)) {
            ([(_, module)], _) => module.locate(error),
            (_, Some(position)) => entries[position].1.locate(error),
            (_, None) => Error::of(error),
        })
    }

    fn as_entry(&self, name: &str, target: Option<Target>) -> Result<EntryModules> {
        // Only StableHLO has platforms and ranges, for which it is read again.
        let Some(source) = self.source.as_ref().filter(|source| source.is_stablehlo()) else {
            return Ok(EntryModules { name: name.into(), module: self.hlo.clone(), variants: Vec::new() });
        };
        let (options, locate) = (self.options.for_target(target), |faults| in_place(source, &faults));
        let module = import::parse(source, &options).map_err(locate)?;
        let variants =
            if module.ranges.is_some() { import::variants(source, &options).map_err(locate)? } else { Vec::new() };
        Ok(EntryModules { name: name.into(), module, variants })
    }

    fn locate(&self, error: anyhow::Error) -> Error {
        match self.source.as_ref().zip(error.chain().find_map(|cause| cause.downcast_ref())) {
            Some((source, faults)) => in_place(source, faults),
            None => Error::of(error),
        }
    }
}

fn in_place(source: &Source, faults: &Diagnostics) -> Error {
    Error::invalid(source.render(faults, false).trim_end().trim_start_matches("error: "))
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hlo::print(&self.hlo))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.hlo.name).finish_non_exhaustive()
    }
}

/// What to compile for, and how. The methods mean what the options of `xla-aot compile` do.
///
/// A bad setting is reported by [`Module::compile`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CompileOptions {
    options: options::CompileOptions,
    flags: Vec<(String, String)>,
}

impl CompileOptions {
    /// For this machine's processor.
    pub fn cpu() -> Self {
        Self::of(Target::Cpu)
    }

    /// For NVIDIA GPUs of `sm_80` and later.
    pub fn cuda() -> Self {
        Self::of(Target::Cuda)
    }

    fn of(target: Target) -> Self {
        Self { options: options::CompileOptions { target: Some(target), ..Default::default() }, flags: Vec::new() }
    }

    /// The stem of the artifact's files and the prefix of its C symbols. By default it is the module's name.
    pub fn name(mut self, name: &str) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// CPU: the target triple, x86-64 or AArch64 Linux.
    pub fn triple(mut self, triple: &str) -> Self {
        self.options.triple = Some(triple.into());
        self
    }

    /// CPU: LLVM's name for the processor, such as `x86-64-v3`.
    pub fn processor(mut self, name: &str) -> Self {
        self.options.cpu = Some(name.into());
        self
    }

    /// CUDA: the architectures to assemble for, such as `sm_90a`.
    pub fn architectures(mut self, names: &[&str]) -> Self {
        self.options.arch = names.iter().map(ToString::to_string).collect();
        self
    }

    /// CUDA: keeps the PTX, which [`LoadOptions::emulate`](super::LoadOptions::emulate) executes.
    pub fn with_emulator(mut self) -> Self {
        self.options.emit = vec![EmitKind::Emulator];
        self
    }

    /// Makes f32 dots and convolutions plain sums of f32 products. Otherwise CUDA may use TF32, and the CPU Winograd's
    /// algorithm.
    pub fn highest_precision(mut self) -> Self {
        self.options.matmul_precision = Some(MatmulPrecision::Highest);
        self
    }

    /// Accepts closed-over arrays that JAX has made leading parameters, which each call must then supply.
    pub fn hoisted_constants_as_parameters(mut self) -> Self {
        self.options.hoisted_constants = Some(HoistedConstants::Parameters);
        self
    }

    /// Sets one of the flags that `xla-aot flags` lists, named without its dashes.
    pub fn flag(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.flags.push((name.into(), value.to_string()));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_panic_in_the_compiler_is_an_internal_error() {
        let mut module = Module::parse("HloModule m\nENTRY e {\n ROOT x = f32[] parameter(0)\n}").unwrap();
        // No verified module is like this, so the compiler does not expect it.
        module.hlo.entry = hlo::ComputationId(7);
        let error = module.compile(&CompileOptions::cpu()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().starts_with("internal error: xla-aot panicked: index out of bounds"), "{error}");
        assert!(error.to_string().contains("this is a bug in xla-aot"), "{error}");
    }
}
