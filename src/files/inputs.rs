//! The record of the files that a command has read.

use anyhow::{Result, bail};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

/// Absent unless the process is one command. A program that uses the library may well write what it once read.
static INPUTS: Mutex<Option<Vec<Input>>> = Mutex::new(None);

struct Input {
    /// As the user spelled it. Standard input has none.
    path: Option<PathBuf>,
    identity: Identity,
}

/// The same for every link to a file, and for every spelling of its path.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
}

impl Identity {
    /// A pipe or a terminal has no contents to lose or to depend on, so only a regular file has one.
    fn of(metadata: io::Result<Metadata>) -> Option<Self> {
        metadata.ok().filter(Metadata::is_file).map(|metadata| Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

fn inputs() -> MutexGuard<'static, Option<Vec<Input>>> {
    INPUTS.lock().expect("recording does not panic")
}

pub fn start_recording() {
    *inputs() = Some(Vec::new());
}

fn insert(path: Option<&Path>, metadata: io::Result<Metadata>) {
    if let (Some(inputs), Some(identity)) = (&mut *inputs(), Identity::of(metadata))
        && !inputs.iter().any(|input| input.identity == identity && input.path.as_deref() == path)
    {
        inputs.push(Input { path: path.map(Path::to_owned), identity });
    }
}

/// For an input that something else opens: a tool that is run, or a library that is loaded.
pub fn record(path: &Path) {
    insert(Some(path), fs::metadata(path));
}

pub fn open(path: &Path) -> io::Result<File> {
    File::open(path).inspect(|file| insert(Some(path), file.metadata()))
}

/// The shell may have redirected it from a file.
pub fn open_stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from).inspect(|file| insert(None, file.metadata()))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Leaves what `work` reads out of the record, until the function that comes with its result is called.
pub fn set_aside<T>(work: impl FnOnce() -> T) -> (T, impl FnOnce()) {
    let earlier = inputs().as_mut().map(std::mem::take);
    let result = work();
    let own = std::mem::replace(&mut *inputs(), earlier);
    (result, move || inputs().iter_mut().zip(own).for_each(|(inputs, own)| inputs.extend(own)))
}

/// The inputs so far, in the order in which they were read.
pub fn recorded() -> Vec<PathBuf> {
    inputs().iter().flatten().filter_map(|input| input.path.clone()).collect()
}

/// Refuses an output that is one of the inputs.
pub fn check_not_input(output: &Path) -> Result<()> {
    let identity = Identity::of(fs::metadata(output));
    if let Some(input) = inputs().iter().flatten().find(|input| Some(input.identity) == identity) {
        let name = input.path.as_ref().map_or("standard input".into(), |path| path.display().to_string());
        bail!("that would overwrite {name}, which this command reads; name another file");
    }
    Ok(())
}

/// Lets `write` replace a file with its next version. If that file was an input, it still counts as one afterwards.
pub fn update(path: &Path, write: impl FnOnce() -> Result<()>) -> Result<()> {
    let identity = Identity::of(fs::metadata(path));
    let is_updated = |input: &mut Input| Some(input.identity) == identity;
    let updated: Vec<Input> = inputs().iter_mut().flat_map(|inputs| inputs.extract_if(.., is_updated)).collect();
    let outcome = write();
    updated.iter().filter_map(|input| input.path.as_deref()).for_each(record);
    outcome
}
