//! What `run` executes: an artifact from a folder, a module compiled for the occasion, or a module interpreted.

use super::calls::Calls;
use super::devices::DeviceArguments;
use super::runner::Runner;
use super::{bench, profile, sizes};
use crate::array::Array;
use crate::artifact::{Artifact, Compute, CpuManifest, Dimension, Input, Signature, Site, TargetManifest};
#[cfg(feature = "compiler")]
use crate::cli::module::{ModuleFile, read_inputs};
use crate::options::{CompileArguments, CompileOptions, Environment, MatmulPrecision, Target, spelling};
use crate::runtime::collectives::World;
use crate::runtime::{Executable, HostIo, LoadOptions, Prints};
use anyhow::{Result, ensure};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Execution")]
pub struct ModelOptions {
    /// Which entry to run, of an artifact that has several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,

    /// Evaluate a module with the reference interpreter, and do not compile it
    #[arg(long, conflicts_with_all = ["emulate", "threads", "custom_call_library"])]
    interpret: bool,

    /// CUDA: execute the kernels' PTX on the CPU: that of the oldest architecture, or of the one that --arch picks
    #[arg(long)]
    emulate: bool,

    /// CPU: how many threads each device uses [default: its share of the CPUs that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// CPU: a shared library that defines the module's own custom calls
    #[arg(long, value_name = "FILE")]
    custom_call_library: Vec<PathBuf>,

    /// CPU: run the model's executable under this command, such as wine or 'qemu-arm -L /usr/arm-linux-gnueabihf'
    ///
    /// The executable and its arguments are appended, unless {program} and {arguments} say where they go. It is linked with --cc, unless the artifact has one from --emit=exe.
    #[arg(long, value_name = "COMMAND")]
    #[arg(conflicts_with_all = ["interpret", "emulate", "custom_call_library", "infeed", "outfeed", "recv", "send"])]
    runner: Option<String>,

    #[command(flatten)]
    compile: CompileArguments,

    #[cfg(feature = "compiler")]
    #[command(flatten)]
    import: crate::import::ImportOptions,

    /// For an artifact with ranges, the size of a dimension that no --input tells, as b=8
    #[cfg(not(feature = "compiler"))]
    #[arg(long = "dim", value_name = "NAME=N")]
    dims: Vec<Dimension>,
}

/// What to time, over repeated calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Calls,
    Kernels,
}

/// What running a model gave.
pub struct Outcome {
    /// Of several processes, only the first has any.
    pub results: Vec<Array>,
    /// The report of a [`Measure`].
    pub timing: Option<String>,
    pub may_use_tf32: bool,
}

pub enum Model {
    /// With the position of the entry to run.
    Compiled(Box<Artifact>, usize, LoadOptions),
    #[cfg(feature = "compiler")]
    ToCompile(Box<ModuleFile>, Box<CompileOptions>, LoadOptions),
    #[cfg(feature = "compiler")]
    Interpreted(Box<ModuleFile>),
}

impl ModelOptions {
    /// `--cc` goes with it, and so is no option of the compilation.
    pub fn take_runner(&mut self) -> Result<Option<Runner>> {
        self.runner
            .take()
            .map(|command| Runner::new(&command, self.compile.options.cc.take(), self.threads))
            .transpose()
    }

    pub fn open(
        &self,
        path: &Path,
        inputs: &[Input],
        measure: Option<Measure>,
        environment: &Environment,
    ) -> Result<Model> {
        let load = LoadOptions {
            emulate: self.emulate,
            threads: self.threads,
            custom_call_libraries: self.custom_call_library.clone(),
            ..LoadOptions::default()
        };
        if path.is_dir() {
            self.open_artifact(path, load)
        } else {
            self.open_module(path, inputs, load, measure, environment)
        }
    }

    /// What `--dim` says.
    pub fn given_sizes(&self) -> &[Dimension] {
        cfg_select! {
            feature = "compiler" => &self.import.dims,
            _ => &self.dims,
        }
    }

    pub fn prints(&self) -> Prints {
        #[cfg(feature = "compiler")]
        if self.import.drop_prints {
            return Prints::Drop;
        }
        Prints::Show
    }

    fn gives_only(&self, options: CompileOptions) -> bool {
        self.compile == CompileArguments { options, ..CompileArguments::default() }
    }

    fn open_artifact(&self, dir: &Path, load: LoadOptions) -> Result<Model> {
        let name = dir.display();
        ensure!(!self.interpret, "--interpret takes a module, but {name} is a folder");
        let arch = if self.emulate { &self.compile.options.arch[..] } else { &[] };
        ensure!(arch.len() <= 1, "the emulator runs one architecture of {name}, but --arch names {}", arch.len());
        // `--target` is harmless where it only says what the artifact is.
        ensure!(
            self.gives_only(CompileOptions {
                target: self.compile.options.target,
                arch: arch.into(),
                ..CompileOptions::default()
            }),
            "the options of compile have no effect on {name}, which is compiled already; drop them, or run the module"
        );
        #[cfg(feature = "compiler")]
        ensure!(
            crate::import::ImportOptions { dims: Vec::new(), drop_prints: false, ..self.import.clone() }
                == Default::default(),
            "the options for reading a module have no effect on {name}, which is compiled already"
        );
        let mut artifact = Artifact::read_without_shards(dir)?;
        if let (TargetManifest::Cuda(cuda), [architecture]) = (&mut artifact.manifest.target, arch) {
            cuda.keep_only(architecture.parse()?)?;
        }
        let (target, target_name) = (target_of(&artifact), spelling(&target_of(&artifact)));
        ensure!(
            self.compile.options.target.is_none_or(|given| given == target),
            "--target contradicts {name}, which is for {target_name}"
        );
        let entry = artifact.manifest.find_entry(self.entry.as_deref());
        let entry = entry
            .map_err(|error| anyhow::anyhow!("{error}{}", if self.entry.is_none() { " with --entry" } else { "" }))?;
        sizes::check_given(artifact.manifest.entries[entry].ranges.as_ref(), self.given_sizes())?;
        Ok(Model::Compiled(Box::new(artifact), entry, load))
    }

    /// A symbolic dimension without a `--dim` takes its size from the inputs. For the interpreter, so does each.
    #[cfg(feature = "compiler")]
    fn read_module(
        &self,
        path: &Path,
        inputs: &[Input],
        target: Option<Target>,
        environment: &Environment,
    ) -> Result<ModuleFile> {
        let (source, mut options) = (crate::import::Source::read(path)?, self.import.for_target(target));
        crate::driver::check_dimensions(std::slice::from_ref(&source), &options)?;
        let bound = read_inputs(&self.compile.options.bind, super::devices::access(environment))?;
        let fix = |source: &_, options: &mut _| sizes::fix_in_options(source, options, &bound, inputs, self.interpret);
        if self.interpret && !options.dims.is_empty() {
            fix(&source, &mut options)?;
        }
        let mut file = ModuleFile::parse_or(source, path, &options, environment, fix)?;
        ModuleFile::bind_all(std::slice::from_mut(&mut file), &bound)?;
        let Some(ranges) = file.module.ranges.clone().filter(|_| self.interpret) else { return Ok(file) };
        let sizes = sizes::within(&ranges, &file.global_signature()?.0, inputs, &[])?;
        file.at_sizes(&ranges, &sizes)
    }

    #[cfg(feature = "compiler")]
    fn open_module(
        &self,
        path: &Path,
        inputs: &[Input],
        load: LoadOptions,
        measure: Option<Measure>,
        environment: &Environment,
    ) -> Result<Model> {
        ensure!(self.entry.is_none(), "--entry takes an artifact, but {} is not a folder", path.display());
        let read = |target| self.read_module(path, inputs, target, environment).map(Box::new);
        if self.interpret {
            ensure!(
                self.gives_only(CompileOptions {
                    bind: self.compile.options.bind.clone(),
                    ..CompileOptions::default()
                }),
                "the options of compile have no effect with --interpret"
            );
            return Ok(Model::Interpreted(read(None)?));
        }
        let mut options = self.compile.resolve(environment)?;
        load.check(options.target.unwrap_or_default() == Target::Cuda)?;
        if self.emulate {
            options.emit.push(crate::options::EmitKind::Ptx);
        }
        if measure == Some(Measure::Kernels) {
            ensure!(
                options.target.unwrap_or_default() == Target::Cpu,
                "--profile applies to the cpu target, but the target is cuda"
            );
            options.emit.push(crate::options::EmitKind::Profile);
        }
        Ok(Model::ToCompile(read(options.target)?, Box::new(options), load))
    }

    #[cfg(not(feature = "compiler"))]
    fn open_module(
        &self,
        path: &Path,
        _: &[Input],
        _: LoadOptions,
        _: Option<Measure>,
        _: &Environment,
    ) -> Result<Model> {
        anyhow::bail!(
            "{} is not a folder, and this xla-aot, built without the compiler, only runs artifacts",
            path.display()
        )
    }
}

impl Model {
    /// The arrays of a run with these inputs and `given` sizes, and how many devices it has.
    pub fn signature(&self, inputs: &[Input], given: &[Dimension]) -> Result<(Signature, usize)> {
        let ((signature, devices), ranges) = match self {
            Self::Compiled(artifact, entry, _) => {
                let entry = &artifact.manifest.entries[*entry];
                ((entry.global_signature(), entry.device_count()), &entry.ranges)
            }
            #[cfg(feature = "compiler")]
            Self::ToCompile(file, ..) | Self::Interpreted(file) => (file.global_signature()?, &file.module.ranges),
        };
        let Some(ranges) = ranges else { return Ok((signature, devices)) };
        ensure!(devices == 1, "a module for several devices cannot take ranges; give each --dim one size");
        Ok((ranges.signature_at(&signature, &sizes::within(ranges, &signature, inputs, given)?), devices))
    }

    /// Finds that many devices. Returns the processes that run them, if this is only one of those.
    pub fn find_devices(
        &mut self,
        count: usize,
        arguments: &DeviceArguments,
        environment: &Environment,
    ) -> Result<Option<Arc<World>>> {
        let (target, load) = match self {
            Self::Compiled(artifact, _, load) => (target_of(artifact), load),
            #[cfg(feature = "compiler")]
            Self::ToCompile(_, options, load) => (options.target.unwrap_or_default(), load),
            #[cfg(feature = "compiler")]
            Self::Interpreted(_) => return Ok(None),
        };
        load.collectives = arguments.resolve(count, target, environment)?;
        Ok(load.collectives.world.clone())
    }

    /// Has it hold the bound shards of one device, or else of all. `path` is what it was opened from.
    pub fn take_shards(&mut self, path: &Path, only_device: Option<usize>) -> Result<()> {
        match self {
            Self::Compiled(artifact, ..) => artifact.read_shards(path, only_device)?,
            #[cfg(feature = "compiler")]
            Self::ToCompile(_, options, _) => options.only_device = only_device,
            #[cfg(feature = "compiler")]
            Self::Interpreted(_) => {}
        }
        Ok(())
    }

    /// With the position of the entry to run.
    pub fn into_artifact(self) -> Result<(Artifact, usize)> {
        match self {
            Self::Compiled(artifact, entry, _) => Ok((*artifact, entry)),
            #[cfg(feature = "compiler")]
            Self::ToCompile(file, options, _) => Ok((file.compile(&options)?, 0)),
            #[cfg(feature = "compiler")]
            Self::Interpreted(_) => unreachable!("an interpreted module has no artifact"),
        }
    }

    /// To `measure`, more calls follow, each with the arguments and the host as the first found them, and there is a report.
    pub fn run(
        self,
        arguments: &[Array],
        calls: &Calls,
        host: &mut HostIo,
        measure: Option<Measure>,
    ) -> Result<Outcome> {
        calls.options.apply_to(host)?;
        let timed_host = measure.map(|_| host.without_prints());
        match self {
            Self::Compiled(artifact, entry, load) => {
                let sites = (measure == Some(Measure::Kernels)).then(|| sites_of(&artifact)).transpose()?;
                let executable = Executable::load(&artifact, &load)?.entry(entry);
                let may_use_tf32 = may_use_tf32(&artifact);
                drop(artifact);
                let results = calls.execute(&executable, arguments, host)?;
                let Some(timed_host) = timed_host else { return Ok(Outcome { results, timing: None, may_use_tf32 }) };
                let mut call = executable.bind(arguments)?;
                call.execute(&mut timed_host.clone())?;
                let report = match sites {
                    Some(sites) => profile::measure(sites, &timed_host, |host| call.execute(host))?.to_string(),
                    None => bench::measure(&timed_host, load.collectives.world.as_deref(), |host| call.execute(host))?
                        .to_string(),
                };
                Ok(Outcome { results, timing: Some(report), may_use_tf32 })
            }
            #[cfg(feature = "compiler")]
            Self::ToCompile(file, options, load) => {
                Self::Compiled(Box::new(file.compile(&options)?), 0, load).run(arguments, calls, host, measure)
            }
            #[cfg(feature = "compiler")]
            Self::Interpreted(file) => {
                let results = calls.interpret(&file, arguments, host)?;
                let time = |host: &mut HostIo| {
                    let start = std::time::Instant::now();
                    file.interpret(arguments, host).map(|_| start.elapsed())
                };
                let timing = timed_host.map(|host| bench::measure(&host, None, time));
                Ok(Outcome {
                    results,
                    timing: timing.transpose()?.map(|timing| timing.to_string()),
                    may_use_tf32: false,
                })
            }
        }
    }
}

fn target_of(artifact: &Artifact) -> Target {
    match artifact.manifest.target {
        TargetManifest::Cpu(_) => Target::Cpu,
        TargetManifest::Cuda(_) => Target::Cuda,
    }
}

/// Whether `--matmul-precision=highest` could change the results. Cubins alone do not show what their kernels use.
fn may_use_tf32(artifact: &Artifact) -> bool {
    let TargetManifest::Cuda(cuda) = &artifact.manifest.target else { return false };
    let is_allowed = artifact.manifest.options.get("matmul-precision") != Some(&spelling(&MatmulPrecision::Highest));
    let ptx = artifact.files.iter().filter(|(name, _)| name.ends_with(".ptx"));
    let in_kernels = ptx.map(|(_, text)| String::from_utf8_lossy(text).contains(".tf32")).max().unwrap_or(true);
    is_allowed && (in_kernels || cuda.matmuls().iter().any(|call| call.gemm.compute == Compute::Tf32))
}

fn sites_of(artifact: &Artifact) -> Result<Vec<Site>> {
    ensure!(artifact.manifest.device_count().is_none(), "--profile takes a model for one device");
    match &artifact.manifest.target {
        TargetManifest::Cpu(CpuManifest { profile: Some(sites), .. }) => Ok(sites.clone()),
        _ => anyhow::bail!("--profile takes a module, or an artifact compiled for the CPU with --emit=profile"),
    }
}
