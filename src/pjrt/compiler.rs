//! Gets the program for a module: from memory, from disk, or from the `xla-aot` command.

use super::disk_cache::DiskCache;
use super::hooks::Hooks;
use super::program::Program;
use super::status::CompilerFailed;
use crate::artifact::{Bundle, checksum};
use crate::error::{ErrorKind, MachineLacks};
use anyhow::{Context, Result};
use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

/// What the cache in memory keeps. Guesses: a loop that makes the same functions again and again fits, and a process
/// still has most of the mappings that Linux allows it.
const MOST_KEPT_PROGRAMS: usize = 256;
const MOST_KEPT_BYTES: usize = 256 << 20;

pub struct Compiler {
    command: PathBuf,
    /// What the code depends on, apart from a request: the command's build and this machine's processor.
    identity: String,
    /// By their keys. The one that was used last is first.
    kept: Mutex<VecDeque<(String, Arc<Program>)>>,
    warnings: Mutex<BTreeSet<String>>,
}

pub struct Request<'a> {
    pub module: &'a [u8],
    /// XLA's flags, each as `NAME=VALUE`.
    pub flags: Vec<String>,
    pub disk_cache: Option<DiskCache>,
}

impl Compiler {
    pub fn new(command: PathBuf) -> Result<Self> {
        let file = command.metadata().with_context(|| format!("cannot find the compiler {}", command.display()))?;
        // Machines with different processors may share a home folder. The other lines change, or tell cores apart.
        let processors = std::fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
        let describes =
            |line: &&str| ["model", "cpu family", "flags", "CPU ", "Features"].iter().any(|key| line.starts_with(key));
        let processor = BTreeSet::from_iter(processors.lines().filter(describes));
        let identity = format!("{:?}", (env!("CARGO_PKG_VERSION"), file.len(), file.modified()?, processor));
        Ok(Self { command, identity, kept: Mutex::default(), warnings: Mutex::default() })
    }

    pub fn program(&self, request: &Request, hooks: Hooks) -> Result<Arc<Program>> {
        let xla_flags = std::env::var_os("XLA_FLAGS").unwrap_or_default();
        let key = format!("{:?}", (&self.identity, &xla_flags, &request.flags, checksum(request.module)));
        let key = checksum(key.as_bytes());
        if let Some(program) = self.recall(&key) {
            return Ok(program);
        }
        let (bundle, bytes) = match request.disk_cache.as_ref().and_then(|cache| cache.find(&key)) {
            Some(found) => found,
            None => {
                let bytes = self.run_command(request, xla_flags)?;
                if let Some(cache) = &request.disk_cache
                    && let Err(error) = cache.store(&key, &bytes)
                {
                    let cause =
                        error.root_cause().downcast_ref::<io::Error>().map_or(io::ErrorKind::Other, io::Error::kind);
                    self.warn(&format!(
                        "warning: cannot keep compiled programs in {}: {cause}",
                        cache.folder.display()
                    ));
                }
                (Bundle::decode(&bytes).context("cannot read the compiler's output")?, bytes)
            }
        };
        let program = Arc::new(Program::load(bundle, bytes, request.module.to_vec(), hooks)?);
        self.keep(key, &program);
        Ok(program)
    }

    fn recall(&self, key: &str) -> Option<Arc<Program>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let position = kept.iter().position(|(known, _)| known == key)?;
        kept.make_contiguous()[..=position].rotate_right(1);
        Some(kept[0].1.clone())
    }

    fn keep(&self, key: String, program: &Arc<Program>) {
        // A target may be registered again, with another function.
        if !program.boundary.targets.is_empty() || program.bytes() > MOST_KEPT_BYTES {
            return;
        }
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.push_front((key, program.clone()));
        let mut bytes = 0;
        let fitting = kept.iter().take(MOST_KEPT_PROGRAMS).take_while(|(_, program)| {
            bytes += program.bytes();
            bytes <= MOST_KEPT_BYTES
        });
        let count = fitting.count();
        kept.truncate(count);
    }

    fn run_command(&self, request: &Request, xla_flags: OsString) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.command);
        // It sees no variable that is not in the key.
        command.args(["compile-bundle", "--"]).args(&request.flags).env_clear().env("XLA_FLAGS", xla_flags);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let cannot_run = |error| MachineLacks(format!("cannot run {}: {error}", self.command.display()));
        let mut child = command.spawn().map_err(cannot_run)?;
        // If it ends without reading, its status says why.
        child.stdin.take().expect("a pipe").write_all(request.module).ok();
        let (mut bundle, mut stderr) = (Vec::new(), child.stderr.take().expect("a pipe"));
        let said = std::thread::scope(|scope| {
            let said = std::thread::Builder::new().spawn_scoped(scope, || io::read_to_string(&mut stderr))?;
            child.stdout.take().expect("a pipe").read_to_end(&mut bundle)?;
            said.join().expect("reading does not panic")
        });
        // A process that ignores SIGCHLD gets no status. Only a success writes a bundle.
        let (status, said) = (child.wait().ok(), said.map_err(cannot_run)?);
        if status.map_or(!bundle.is_empty(), |status| status.success()) {
            said.lines().for_each(|line| self.warn(line));
            return Ok(bundle);
        }
        let status = status.unwrap_or(ExitStatus::from_raw(i32::from(ErrorKind::Invalid.status()) << 8));
        let kinds = [ErrorKind::Invalid, ErrorKind::Unavailable, ErrorKind::Internal];
        let failure = match kinds.into_iter().find(|kind| Some(kind.status().into()) == status.code()) {
            Some(kind) => CompilerFailed { kind, message: said.trim().trim_start_matches("error: ").into() },
            None => CompilerFailed { kind: ErrorKind::Internal, message: format!("it ended with {}\n{said}", status) },
        };
        Err(failure).context("xla-aot cannot compile the program")
    }

    /// Each is shown once, since JAX compiles many programs.
    fn warn(&self, line: &str) {
        if self.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(line.to_owned()) {
            writeln!(io::stderr(), "xla_aot: {line}").ok();
        }
    }
}
