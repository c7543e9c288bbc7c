//! `--xla_dump_to` and its companions, with XLA's file names.

use super::event::{Event, Watch};
use super::inspect::{self, buffer_assignment, memory_usage, schedule};
use crate::artifact::{Architecture, Artifact, TargetManifest};
use crate::emit::{LlvmIr, cuda};
use crate::files;
use crate::hlo::{self, Detail, Module};
use crate::import::to_proto;
use crate::options::{CompileOptions, Flags, Pattern, Target};
use crate::plan::MemoryReport;
use anyhow::{Context, Error, Result, ensure};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

/// What file systems allow a name.
const MOST_NAME_BYTES: usize = 255;

/// The modules that this process has dumped, so that their files stay apart.
static MODULES: AtomicUsize = AtomicUsize::new(0);

struct Dumps<'a> {
    flags: &'a Flags,
    /// Without one, dumps go to standard output.
    folder: Option<&'a Path>,
    /// `module_0000`, after any timestamp.
    prefix: String,
    name: String,
    /// `cpu_after_optimizations`, or its like for a GPU.
    optimized: String,
    /// The last pass to begin, and how many dumps have been made between passes.
    passes: Mutex<(&'static str, usize)>,
    /// Before and after LLVM's passes.
    llvm: [LlvmIr; 2],
    /// The first failure, kept for [`Self::finish`] since watchers cannot fail.
    failure: OnceLock<Error>,
}

/// Does `work` on modules, and makes the dumps that the flags ask for of what it reports and of its `artifact`.
/// The modules share their code, which is dumped under the first name that the flags select.
pub fn with_dumps<M: AsRef<[Module]>, T>(
    modules: M,
    options: &CompileOptions,
    watch: Watch,
    work: impl FnOnce(M, Watch) -> Result<T>,
    artifact: fn(&T) -> Option<&Artifact>,
) -> Result<T> {
    let start = |module| {
        let Some(dumps) = Dumps::start(module, options)? else { return Ok(None) };
        watch(Event::Stage("dump"));
        dumps.module("before_optimizations", module).map(|()| Some(dumps))
    };
    let all: Vec<Option<Dumps>> = modules.as_ref().iter().map(start).collect::<Result<_>>()?;
    let Some(first) = all.iter().position(Option::is_some) else { return work(modules, watch) };
    let result = work(modules, &|event| {
        let position = match event {
            Event::Pass(position, _) | Event::Optimized(position, _) | Event::Planned(position, ..) => position,
            Event::Llvm(_) | Event::Stage(_) | Event::Progress { .. } => first,
        };
        if let Some(dumps) = &all[position]
            && let Err(error) = dumps.hear(event, watch)
        {
            dumps.failure.get_or_init(|| error);
        }
        watch(event);
    })?;
    watch(Event::Stage("dump"));
    let mut artifact = artifact(&result);
    all.into_iter().flatten().try_for_each(|dumps| dumps.finish(artifact.take(), options))?;
    Ok(result)
}

impl<'a> Dumps<'a> {
    fn start(module: &Module, options: &'a CompileOptions) -> Result<Option<Self>> {
        let flags = &options.flags;
        let is_asked_for = flags.xla_dump_to.is_some() || flags.xla_dump_hlo_pass_re.is_some() || has_format(flags);
        if !is_asked_for || !is_selected(&flags.xla_dump_hlo_module_re, &module.name) {
            return Ok(None);
        }
        let folder = flags.xla_dump_to.as_deref().filter(|&folder| folder != "-");
        ensure!(
            folder.is_some() || !flags.xla_dump_hlo_as_proto,
            "--xla_dump_hlo_as_proto needs a folder; name one with --xla_dump_to"
        );
        if let Some(folder) = folder {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}, which --xla_dump_to names", folder.display()))?;
        }
        let mut prefix = format!("module_{:04}", MODULES.fetch_add(1, Ordering::Relaxed));
        if flags.xla_dump_include_timestamp {
            prefix = format!("{}.{prefix}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros());
        }
        let device = match options.checked_target()? {
            Target::Cpu => "cpu".into(),
            Target::Cuda => {
                let Architecture { capability, suffix } = cuda::architectures(options)?[0];
                format!("sm_{}.{}{}_gpu", capability / 10, capability % 10, String::from_iter(suffix))
            }
        };
        Ok(Some(Self {
            flags,
            folder,
            prefix,
            name: file_name_part(&module.name),
            optimized: format!("{device}_after_optimizations"),
            passes: Mutex::new(("pipeline-start", 0)),
            llvm: Default::default(),
            failure: OnceLock::new(),
        }))
    }

    fn hear(&self, event: Event, watch: Watch) -> Result<()> {
        match event {
            Event::Pass(_, pass) => self.between_passes(pass.name, pass.module, watch),
            Event::Optimized(_, module) => {
                self.between_passes("pipeline-end", module, watch)?;
                watch(Event::Stage("dump"));
                self.module(&self.optimized, module)
            }
            Event::Planned(_, module, lowered) => {
                watch(Event::Stage("dump"));
                let report = MemoryReport::of(module, lowered, self.flags);
                self.write(&format!("{}-buffer-assignment.txt", self.optimized), buffer_assignment(&report))?;
                self.write(&format!("{}-memory-usage-report.txt", self.optimized), memory_usage(&report))?;
                self.write("thunk_sequence.txt", schedule(&report))
            }
            Event::Llvm(code) if self.wants_code("llvm") => {
                self.llvm[usize::from(code.is_optimized)].add(code);
                Ok(())
            }
            Event::Llvm(_) | Event::Stage(_) | Event::Progress { .. } => Ok(()),
        }
    }

    fn between_passes(&self, next: &'static str, module: &Module, watch: Watch) -> Result<()> {
        let Some(pattern) = &self.flags.xla_dump_hlo_pass_re else { return Ok(()) };
        let (last, count) = &mut *self.passes.lock().expect("no dump panicked");
        let previous = std::mem::replace(last, next);
        if !pattern.matches(previous) && !pattern.matches(next) {
            return Ok(());
        }
        watch(Event::Stage("dump"));
        *count += 1;
        self.module(&format!("{:04}.hlo-passes.after_{previous}.before_{next}", *count - 1), module)
    }

    fn module(&self, stem: &str, module: &Module) -> Result<()> {
        let flags = self.flags;
        if flags.xla_dump_hlo_as_text || !has_format(flags) {
            let detail =
                Detail { large_constants: flags.xla_dump_large_constants, metadata: !flags.xla_dump_disable_metadata };
            self.write(&format!("{stem}.txt"), hlo::print_with(module, detail))?;
        }
        if flags.xla_dump_hlo_as_proto {
            self.write(&format!("{stem}.hlo.pb"), to_proto(module))?;
        }
        if flags.xla_dump_hlo_as_dot {
            self.write(&format!("{stem}.dot"), hlo::graphviz(module))?;
        }
        if flags.xla_dump_hlo_as_html {
            self.write(&format!("{stem}.html"), inspect::graph_page(module))?;
        }
        Ok(())
    }

    fn wants_code(&self, kind: &str) -> bool {
        self.folder.is_some() && is_selected(&self.flags.xla_dump_emitter_re, kind)
    }

    fn finish(mut self, artifact: Option<&Artifact>, options: &CompileOptions) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Some(artifact) = artifact else { return Ok(()) };
        if self.wants_code("llvm") {
            self.write("ir-no-opt.ll", self.llvm[0].text()?)?;
            self.write("ir-with-opt.ll", self.llvm[1].text()?)?;
        }
        let (kind, suffix, file) = match &artifact.manifest.target {
            TargetManifest::Cpu(_) => ("obj", "obj-file.o", format!("{}.o", artifact.manifest.name)),
            TargetManifest::Cuda(_) => ("ptx", "ptx", first_ptx(artifact, options)?),
        };
        let code = artifact.files.get(&file).filter(|_| self.wants_code(kind));
        code.map_or(Ok(()), |code| self.write(suffix, code))
    }

    fn write(&self, suffix: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let named =
            Some(format!("{}.{}.{suffix}", self.prefix, self.name)).filter(|name| name.len() <= MOST_NAME_BYTES);
        let name = named.unwrap_or_else(|| format!("{}.{suffix}", self.prefix));
        let Some(folder) = self.folder else {
            let mut out = io::stdout().lock();
            writeln!(out, "*** Begin {name} ***")?;
            out.write_all(contents.as_ref())?;
            return Ok(writeln!(out, "*** End {name} ***")?);
        };
        let path = folder.join(name);
        // The flags are often still set from the export that dumped the input.
        if files::check_not_input(&path).is_err() {
            log::warn!("the dump {} is left as it is, since this command reads it", path.display());
            return Ok(());
        }
        std::fs::write(&path, contents).with_context(|| format!("cannot write the dump {}", path.display()))
    }
}

/// A module's name, made safe to stand in a file's.
pub fn file_name_part(name: &str) -> String {
    name.replace(|c: char| "/\\[] ".contains(c) || c.is_control(), "_")
}

fn has_format(flags: &Flags) -> bool {
    flags.xla_dump_hlo_as_text || flags.xla_dump_hlo_as_proto || flags.xla_dump_hlo_as_dot || flags.xla_dump_hlo_as_html
}

/// Without a pattern, everything is.
fn is_selected(pattern: &Option<Pattern>, name: &str) -> bool {
    pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
}

/// The name of the file with the lowest architecture's PTX.
pub(super) fn first_ptx(artifact: &Artifact, options: &CompileOptions) -> Result<String> {
    Ok(cuda::architectures(options)?[0].ptx_file(&artifact.manifest.name))
}
