//! `--runner`: each call is a run of the model's own executable, under an emulator or another command.

use super::calls::Calls;
use super::model::{Measure, Outcome};
use crate::array::{Array, read_arrays, write_arrays};
use crate::artifact::{Artifact, Signature, TargetManifest};
use crate::error::MachineLacks;
use crate::files::{TemporaryFolder, command_words, set_aside};
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::io::Write;
use std::num::NonZeroUsize;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// In the command's words, these stand for the executable, and for all its arguments as one word.
const PROGRAM: &str = "{program}";
const ARGUMENTS: &str = "{arguments}";
/// In the folder that the command runs in.
const INPUT: &str = "in.npz";
const OUTPUT: &str = "out.npz";
/// The executable's status if it has too little memory, or its processor too few instructions.
const MACHINE_LACKS: i32 = 3;

pub struct Runner {
    words: Vec<String>,
    cc: Option<PathBuf>,
    threads: Option<NonZeroUsize>,
}

impl Runner {
    pub fn new(command: &str, cc: Option<PathBuf>, threads: Option<NonZeroUsize>) -> Result<Self> {
        Ok(Self { words: command_words(command).context("cannot use --runner")?, cc, threads })
    }

    /// `signature` is that of the entry at this position, with the sizes of this run.
    pub fn run(
        &self,
        (artifact, entry): (&Artifact, usize),
        signature: &Signature,
        arguments: &[Array],
        calls: &Calls,
        measure: Option<Measure>,
    ) -> Result<Outcome> {
        ensure!(artifact.manifest.device_count().is_none(), "--runner takes a model for one device");
        let (folder, (program, code)) = (TemporaryFolder::new()?, self.executable(artifact)?);
        let mut file =
            fs::File::options().write(true).create_new(true).mode(0o755).open(folder.path().join(&program))?;
        file.write_all(&code)?;
        drop(file);

        let mut fixed = format!("-i {INPUT} -o {OUTPUT}");
        fixed.extend(artifact.manifest.entries[entry].name.iter().map(|name| format!(" --entry {name}")));
        fixed.extend(self.threads.map(|threads| format!(" --threads {threads}")));
        let call = |arguments: &[Array], more: String| {
            write_arrays(&folder.path().join(INPUT), arguments)?;
            self.call(folder.path(), &format!("./{program}"), &(fixed.clone() + &more), signature)
        };
        let results = calls.feed_back(signature, arguments.to_vec(), |arguments, options| {
            let ended = call(arguments, format!(" --seed {}", options.seed()?.unwrap_or(0)));
            ended.map(|(results, _)| results).or_else(|error| calls.report(Err(error)))
        })?;
        let timing = measure.map(|_| call(arguments, " --bench".into())).transpose()?;
        Ok(Outcome { results, timing: timing.map(|(_, printed)| printed.trim().into()), may_use_tf32: false })
    }

    /// Its name and its bytes: the artifact's own, or else linked now.
    fn executable(&self, artifact: &Artifact) -> Result<(String, Vec<u8>)> {
        let TargetManifest::Cpu(cpu) = &artifact.manifest.target else {
            bail!("--runner applies to the cpu target, but the target is cuda")
        };
        let (manifest, triple) = (&artifact.manifest, cpu.triple()?);
        let file = triple.executable_file(&manifest.name);
        if let Some(code) = artifact.files.get(&file).filter(|_| self.cc.is_none()) {
            return Ok((file, code.clone()));
        }
        cfg_select! {
            feature = "compiler" => {
                let linker = crate::emit::link::Linker::new(&artifact.files, &manifest.name, triple, self.cc.as_deref())?;
                Ok((file, linker.executable(&manifest.entries, &cpu.custom_calls)?))
            }
            _ => bail!("this xla-aot is built without the compiler, so --runner needs an artifact with --emit=exe"),
        }
    }

    /// The results, and what the command printed.
    fn call(
        &self,
        folder: &Path,
        program: &str,
        arguments: &str,
        signature: &Signature,
    ) -> Result<(Vec<Array>, String)> {
        let has = |placeholder| self.words.iter().any(|word| word.contains(placeholder));
        let mut words =
            Vec::from_iter(self.words.iter().map(|word| word.replace(PROGRAM, program).replace(ARGUMENTS, arguments)));
        words.extend((!has(PROGRAM)).then(|| program.into()));
        words.extend(arguments.split(' ').filter(|_| !has(ARGUMENTS)).map(String::from));
        let line = shlex::try_join(words.iter().map(String::as_str))?;
        log::info!("{line}");
        let ended = Command::new(&words[0]).args(&words[1..]).current_dir(folder).stdin(Stdio::null()).output();
        let ended = ended.map_err(|error| MachineLacks(format!("cannot start the runner {}: {error}", words[0])))?;
        let [printed, messages] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let failure =
            format!("{line} failed ({}): {}", ended.status, [messages.trim(), printed.trim()].join(" ").trim());
        ensure!(ended.status.code() != Some(MACHINE_LACKS), MachineLacks(failure));
        ensure!(ended.status.success(), failure);

        let output = folder.join(OUTPUT);
        ensure!(output.exists(), "{line} left no {OUTPUT} in the folder that it ran in: {}", messages.trim());
        // It is none of the user's inputs, and a later file may get its inode.
        let stored = set_aside(|| read_arrays(&output)).0?.positional;
        fs::remove_file(&output)?;
        let results = stored.iter().zip(&signature.results).filter_map(|(array, result)| array.value_of(&result.shape));
        let results = Vec::from_iter(results);
        ensure!(results.len() == signature.results.len(), "the {OUTPUT} of {line} does not hold the model's results");
        Ok((results, printed.into_owned()))
    }
}
