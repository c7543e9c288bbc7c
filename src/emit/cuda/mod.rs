//! A program as PTX and cubins.

mod calls;
mod cubins;
mod dependent_launch;
mod kernels;
mod libdevice;
pub mod object;
mod ptx;
mod tools;

use super::listing::{Emitted, Listener, show};
use super::parallel;
use crate::artifact::{Architecture, CudaBuild, CudaManifest};
use crate::error::into_internal;
use crate::machine::{GpuModel, Machine};
use crate::options::{CompileOptions, MatmulPrecision};
use crate::plan::Program;
use anyhow::Result;
use cubins::Source;
use inkwell::context::Context;
use kernels::{Description, Entry};
use libdevice::Libdevice;
use std::collections::BTreeMap;
use std::ops::Range;
use tools::Ptxas;

/// A shard is closed when its kernels have this many values: enough work to hide the setting up of LLVM.
const SHARD_VALUES: usize = 2000;

/// A program that was lowered for these architectures.
pub struct Build<'a> {
    pub architectures: &'a [Architecture],
    pub program: &'a Program,
}

/// The manifest's part for CUDA, and the artifact's files by name. `listener` is shown the oldest architecture's code.
pub fn emit_cuda(
    builds: &[Build],
    options: &CompileOptions,
    name: &str,
    listener: Listener,
) -> Result<(CudaManifest, BTreeMap<String, Vec<u8>>)> {
    let described = builds.iter().map(|build| kernels::describe(build.program, build.architectures, &options.flags));
    let described = described.collect::<Result<Vec<_>>>()?;
    let ptxas = ptxas(options)?;
    let mut all_kernels = builds.iter().flat_map(|build| &build.program.kernels);
    let libdevice = if all_kernels.any(|(_, kernel)| kernel.calls_library()) {
        let (bitcode, file) = tools::libdevice(options, ptxas.as_ref())?;
        Some(Libdevice { bitcode, file })
    } else {
        None
    };
    let shards = Vec::from_iter(builds.iter().zip(&described).map(|(build, it)| Shards::new(build.program, it)));
    let total = builds.iter().zip(&shards).map(|(build, shards)| build.architectures.len() * shards.runs.len()).sum();
    let count = parallel::counter(|done| listener(Emitted::Progress { done, total }));

    let (mut manifest, mut files) = (CudaManifest { builds: Vec::new() }, BTreeMap::new());
    for (&Build { architectures, program }, shards) in builds.iter().zip(&shards) {
        let write_ptx = |&architecture| {
            let listener: Listener = if architecture == builds[0].architectures[0] { listener } else { &|_| {} };
            Ok(Source { architecture, shards: shards.ptx(architecture, libdevice.as_ref(), listener, &count)? })
        };
        let sources = architectures.iter().map(write_ptx).collect::<Result<Vec<_>>>()?;
        let mut kernels = Vec::from_iter(shards.entries.iter().map(|entry| entry.launch.clone()));
        if let Some(ptxas) = &ptxas {
            files.extend(cubins::assemble(ptxas, &sources, &shards.runs, &mut kernels, &options.flags, name)?);
        }
        if let (true, _) = options.cuda_forms() {
            files.extend(sources.iter().map(|it| (it.architecture.ptx_file(name), ptx::join(&it.shards).into_bytes())));
        }
        let is_oldest = manifest.builds.is_empty();
        let constants = (!program.constants.is_empty()).then(|| {
            let mut known = manifest.builds.iter().filter_map(|build| build.constants.clone());
            known.find(|file| files[file] == program.constants).unwrap_or_else(|| {
                let stem = if is_oldest { name.into() } else { format!("{name}.{}", architectures[0]) };
                let file = format!("{stem}.constants.bin");
                files.insert(file.clone(), program.constants.clone());
                file
            })
        });
        let routines = program.routines.iter().map(|routine| routine.steps.clone()).collect();
        manifest.builds.push(CudaBuild { architectures: architectures.into(), constants, kernels, routines });
    }
    Ok((manifest, files))
}

/// The options of each build, whose architectures have one model. They are in the order of their oldest.
pub fn options_of_builds(options: &CompileOptions) -> Result<Vec<CompileOptions>> {
    let mut builds: Vec<(&GpuModel, Vec<String>)> = Vec::new();
    for architecture in architectures(options)? {
        let model = GpuModel::of(architecture);
        match builds.iter_mut().find(|(known, _)| *known == model) {
            Some((_, names)) => names.push(architecture.into()),
            None => builds.push((model, vec![architecture.into()])),
        }
    }
    Ok(builds.into_iter().map(|(_, arch)| CompileOptions { arch, ..options.clone() }).collect())
}

/// That of the oldest build.
pub fn gpu_machine(options: &CompileOptions) -> Result<Machine> {
    let allows_tf32 = options.matmul_precision.unwrap_or_default() == MatmulPrecision::Default;
    Ok(Machine::for_gpu(architectures(options)?[0], allows_tf32))
}

/// None if no cubins are wanted.
pub fn ptxas(options: &CompileOptions) -> Result<Option<Ptxas>> {
    let (_, has_cubins) = options.cuda_forms();
    has_cubins.then(|| Ptxas::find(options, &architectures(options)?)).transpose()
}

/// In rising order, and never none.
pub fn architectures(options: &CompileOptions) -> Result<Vec<Architecture>> {
    let mut architectures = options.arch.iter().map(|name| name.parse()).collect::<Result<Vec<Architecture>>>()?;
    architectures.sort();
    architectures.dedup();
    Ok(if architectures.is_empty() { vec![Architecture::DEFAULT] } else { architectures })
}

/// A program's kernels, in the runs that are compiled in parallel.
struct Shards<'a> {
    program: &'a Program,
    entries: Vec<Entry<'a>>,
    /// At least one, though it may be empty.
    runs: Vec<Range<usize>>,
}

impl<'a> Shards<'a> {
    fn new(program: &'a Program, described: &'a [Description]) -> Self {
        let entries = program
            .kernels
            .iter()
            .zip(described)
            .map(|((_, kernel), Description { launch, overlap })| Entry { kernel, launch, overlap });
        let mut runs = parallel::partition(program, SHARD_VALUES);
        runs.extend(runs.is_empty().then_some(0..0));
        Self { program, entries: entries.collect(), runs }
    }

    fn map<R: Send>(&self, compile: impl Fn(&[Entry], usize) -> Result<R> + Sync) -> Result<Vec<R>> {
        let work = |run: &Range<usize>| compile(&self.entries[run.clone()], run.start);
        parallel::map(&self.runs, |run| parallel::value_count(self.program, run), || Ok(work)).map_err(into_internal)
    }

    /// A file for each run.
    fn ptx(
        &self,
        architecture: Architecture,
        libdevice: Option<&Libdevice>,
        listener: Listener,
        count: &(impl Fn() + Sync),
    ) -> Result<Vec<String>> {
        self.map(|entries, first| {
            // A machine of its own, since NVPTX's numbers the calls that it has seen, and prints the numbers.
            let (context, machine) = (Context::create(), ptx::machine(architecture)?);
            let module = ptx::build(&context, &machine, entries, |built| show(listener, built, first, false))?;
            if let Some(libdevice) = libdevice.filter(|_| libdevice::missing(&module).next().is_some()) {
                libdevice.link(&module, &machine, architecture, &format!("_{first}"))?;
            }
            show(listener, &module, first, true);
            ptx::write(&module, &machine).inspect(|_| count())
        })
    }
}

#[cfg(test)]
mod tests;
