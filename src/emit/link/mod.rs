//! Libraries and executables, which the system's tools make from a model's object.

mod table;

use crate::artifact::{Entry, LOADER, LOADER_FILE};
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

/// Adds the loader, the libraries and the executable that `--emit` asks for to `files`, which hold `NAME.o` and `NAME.h`.
pub fn link(
    files: &mut BTreeMap<String, Vec<u8>>,
    options: &CompileOptions,
    name: &str,
    entries: &[Entry],
    triple: &str,
    custom_calls: &[String],
) -> Result<()> {
    if options.emit.contains(&EmitKind::Loader) {
        let header = files.insert(LOADER_FILE.into(), LOADER.into());
        ensure!(header.is_none(), "the model's header and the loader would both be {LOADER_FILE}; give another --name");
    }
    let [archive, shared, executable] =
        [EmitKind::StaticLib, EmitKind::SharedLib, EmitKind::Exe].map(|kind| options.emit.contains(&kind));
    if !(archive || shared || executable) {
        return Ok(());
    }
    let is_native = triple == format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    ensure!(
        is_native || options.cc.is_some() || !(shared || executable),
        "name a C compiler that links for {triple} with --cc"
    );
    let folder = BuildFolder(TemporaryFolder::new().context("cannot create a temporary folder")?);
    let object = format!("{name}.o");
    folder.put(&object, &files[&object])?;
    let library = if options.target == Some(Target::Cuda) { "-ldl" } else { "-lm" };
    let with_cc = |product: &str, arguments: &[&str]| {
        let arguments = [arguments, &[&object, library, "-lpthread", "-o", product]].concat();
        let cc = options.cc.as_deref().unwrap_or(Path::new("cc"));
        folder.make(product, cc, &arguments, "install a C compiler, or name one with --cc")
    };

    if archive {
        let file = format!("lib{name}.a");
        // `D` leaves out dates and owners.
        files.insert(file.clone(), folder.make(&file, Path::new("ar"), &["rcsD", &file, &object], "install binutils")?);
    }
    if shared {
        let file = format!("lib{name}.so");
        files.insert(file.clone(), with_cc(&file, &["-shared", &format!("-Wl,-soname,{file}")])?);
    }
    if executable {
        ensure!(
            custom_calls.is_empty(),
            "--emit=exe has no definition of the custom call {}; link {object} into a program that has",
            custom_calls.join(", ")
        );
        RUNNER.iter().try_for_each(|(file, text)| folder.put(file, text.as_bytes()))?;
        // The hyphens keep these apart from any model's files.
        folder.put("model-header.h", &files[&format!("{name}.h")])?;
        folder.put("model-table.h", table::source(name, entries)?.as_bytes())?;
        files.insert(name.to_owned(), with_cc(name, &["-std=gnu99", "-O1", "main.c", "arrays.c"])?);
    }
    Ok(())
}
