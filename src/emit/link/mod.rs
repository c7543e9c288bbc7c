//! Libraries and executables, which the system's tools make from a model's object.

mod table;
mod toolchain;

use crate::artifact::{CUDA_OBJECT_LIBRARIES, Entry, LOADER, LOADER_FILE, System, Triple, scratch_symbol};
use crate::error::MachineLacks;
use crate::files::TemporaryFolder;
use crate::options::{CompileOptions, EmitKind, Target};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

const RUNNER: [(&str, &str); 3] = [
    ("runner.h", include_str!("runner.h")),
    ("main.c", include_str!("main.c")),
    ("arrays.c", include_str!("arrays.c")),
];
const BOARD: [(&str, &str); 2] = [("mps2.c", include_str!("mps2.c")), ("mps2.ld", include_str!("mps2.ld"))];
const BOARD_FLAGS: [&str; 4] =
    ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0,-z,noexecstack", "mps2.c", "mps2.ld"];

type Files = BTreeMap<String, Vec<u8>>;

/// A folder for the tools to work in. Only relative names reach them, so their output does not depend on where it is.
struct BuildFolder(TemporaryFolder);

impl BuildFolder {
    fn put(&self, name: &str, contents: &[u8]) -> Result<()> {
        fs::write(self.0.path().join(name), contents).with_context(|| format!("cannot write the temporary {name}"))
    }

    /// Runs a tool that writes the file `product`, and returns that file.
    fn make(&self, product: &str, tool: &Path, arguments: &[&str], advice: &str) -> Result<Vec<u8>> {
        let shown = tool.display();
        // A bare name is looked up on PATH; any other is relative to our folder, not the tool's.
        let program = if tool.components().count() > 1 { std::path::absolute(tool)? } else { tool.to_owned() };
        log::info!("{shown} {}", arguments.join(" "));
        let output = (Command::new(program).args(arguments).current_dir(&self.0).output())
            .map_err(|error| MachineLacks(format!("cannot run {shown} to make {product}: {error}; {advice}")))?;
        let messages = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{shown} could not make {product} ({}): {}", output.status, messages.trim());
        messages.lines().for_each(|line| log::warn!("{line}"));
        fs::read(self.0.path().join(product)).with_context(|| format!("{shown} wrote no {product}"))
    }
}

/// Makes products of one model's object.
pub struct Linker<'a> {
    folder: BuildFolder,
    name: &'a str,
    triple: Triple,
    cc: Option<&'a Path>,
    libraries: &'a [&'a str],
}

impl<'a> Linker<'a> {
    /// `files` hold `NAME.o` and `NAME.h`.
    pub fn new(files: &Files, name: &'a str, triple: Triple, cc: Option<&'a Path>) -> Result<Self> {
        let folder = BuildFolder(TemporaryFolder::new().context("cannot create a temporary folder")?);
        // The hyphen keeps the header apart from the executable's own files.
        for (file, copy) in [(format!("{name}.o"), format!("{name}.o")), (format!("{name}.h"), "model-header.h".into())]
        {
            folder.put(&copy, files.get(&file).with_context(|| format!("the artifact has no {file}"))?)?;
        }
        Ok(Self { folder, name, triple, cc, libraries: triple.libraries() })
    }

    fn with_cc(&self, product: &str, arguments: &[&str]) -> Result<Vec<u8>> {
        let cc = self.cc.or(toolchain::usual_compiler(self.triple).map(Path::new));
        let cc = cc.with_context(|| format!("name a C compiler that links for {} with --cc", self.triple.name))?;
        let object = format!("{}.o", self.name);
        let libraries = Vec::from_iter(self.libraries.iter().map(|library| format!("-l{library}")));
        let libraries = Vec::from_iter(libraries.iter().map(String::as_str));
        let arguments = [toolchain::target_flags(self.triple), arguments, &[&object], &libraries, &["-o", product]];
        self.folder.make(product, cc, &arguments.concat(), "install that C compiler, or name one with --cc")
    }

    fn archive(&self) -> Result<(String, Vec<u8>)> {
        let (file, object) = (format!("lib{}.a", self.name), format!("{}.o", self.name));
        let archiver = Path::new(toolchain::archiver(self.triple));
        // `D` leaves out dates and owners.
        self.folder.make(&file, archiver, &["rcsD", &file, &object], "install it").map(|bytes| (file, bytes))
    }

    fn shared_library(&self, entries: &[Entry]) -> Result<(String, Vec<u8>)> {
        let functions = entries.iter().map(|entry| entry.symbol(self.name)).chain([scratch_symbol(self.name)]);
        let (file, flags) = toolchain::shared_library(self.triple, self.name, &Vec::from_iter(functions))?;
        self.with_cc(&file, &Vec::from_iter(flags.iter().map(String::as_str))).map(|bytes| (file, bytes))
    }

    pub fn executable(&self, entries: &[Entry], custom_calls: &[String]) -> Result<Vec<u8>> {
        ensure!(
            custom_calls.is_empty(),
            "the executable has no definition of the custom call {}; link {}.o into a program that has",
            custom_calls.join(", "),
            self.name
        );
        RUNNER.iter().chain(&BOARD).try_for_each(|(file, text)| self.folder.put(file, text.as_bytes()))?;
        self.folder.put("model-table.h", table::source(self.name, entries)?.as_bytes())?;
        let board = if self.triple.system == System::Bare { &BOARD_FLAGS[..] } else { &[] };
        self.with_cc(
            &self.triple.executable_file(self.name),
            &[&["-std=gnu99", "-O1", "main.c", "arrays.c"], board].concat(),
        )
    }
}

/// Adds the loader, the libraries and the executable that `--emit` asks for to `files`, which hold `NAME.o` and `NAME.h`.
pub fn link(
    files: &mut Files,
    options: &CompileOptions,
    name: &str,
    entries: &[Entry],
    triple: Triple,
    custom_calls: &[String],
) -> Result<()> {
    if options.emit.contains(&EmitKind::Loader) {
        ensure!(
            matches!(triple.system, System::Linux | System::Android | System::MacOs),
            "the loader needs POSIX's mmap, which {} lacks; build the weights in with --bind",
            triple.name
        );
        let header = files.insert(LOADER_FILE.into(), LOADER.into());
        ensure!(header.is_none(), "the model's header and the loader would both be {LOADER_FILE}; give another --name");
    }
    let [archive, shared, executable] =
        [EmitKind::StaticLib, EmitKind::SharedLib, EmitKind::Exe].map(|kind| options.emit.contains(&kind));
    if !(archive || shared || executable) {
        return Ok(());
    }
    let mut linker = Linker::new(files, name, triple, options.cc.as_deref())?;
    if options.target == Some(Target::Cuda) {
        linker.libraries = CUDA_OBJECT_LIBRARIES;
    }
    files.extend(archive.then(|| linker.archive()).transpose()?);
    files.extend(shared.then(|| linker.shared_library(entries)).transpose()?);
    if executable {
        files.insert(triple.executable_file(name), linker.executable(entries, custom_calls)?);
    }
    Ok(())
}
