//! Running one case. Each is a process of its own, so that a crash fails one case and the report can give its command.

use super::case::{Case, Pin};
use crate::driver::Stage;
use crate::files::{self, TemporaryFolder, stage_file};
use crate::options::{Target, spelling};
use anyhow::{Context, Result, ensure};
use similar::TextDiff;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

/// The variables that would change a compilation or its messages start with one of these.
const IGNORED_VARIABLES: [&str; 4] = ["XLA_", "PJRT_", "PT_XLA_", "TF_CPP_"];
const DIFF_LINES: usize = 200;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// The golden file was written.
    Blessed,
    /// The case gave something other than its golden file.
    Differs(String),
    /// The case gave nothing to compare.
    Broken(String),
    /// The case needs a tool or a device that is not here.
    MachineLacks(String),
}

pub struct Runner {
    /// The `xla-aot` to test.
    pub compiler: PathBuf,
    pub bless: bool,
    /// Whether CUDA cases run in the emulator.
    pub emulate: bool,
}

/// A command that has ended.
struct Ended {
    /// How to repeat it in a shell.
    line: String,
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ended {
    fn failure(&self) -> Verdict {
        let message = format!("$ {}\n{}", self.line, self.stderr.trim_end());
        match self.status {
            Some(1) => Verdict::Differs(message),
            Some(2) => Verdict::Broken(message),
            Some(3) => Verdict::MachineLacks(message),
            _ => Verdict::Broken(format!("{message}\nxla-aot crashed")),
        }
    }
}

impl Runner {
    pub fn check(&self, case: &Case) -> Verdict {
        let verdict = match &case.pin {
            Pin::Results { inputs, tolerances, runner, cc } => {
                let mut run = Vec::from_iter(inputs.iter().map(|input| format!("--input={input}")));
                if let Some(runner) = runner {
                    run.push(format!("--runner={runner}"));
                    run.extend(cc.iter().map(|cc| format!("--cc={cc}")));
                }
                self.check_results(case, run, tolerances)
            }
            Pin::Stage(stage) => self.check_stage(case, stage),
            Pin::Error => self.check_error(case),
        };
        match verdict.unwrap_or_else(|error| Verdict::Broken(format!("{error:#}"))) {
            Verdict::Differs(why) if case.is_reference => Verdict::Differs(format!(
                "{why}\nnote: {} is a reference, which --bless never writes",
                case.golden_path().display()
            )),
            verdict => verdict,
        }
    }

    fn execute(&self, case: &Case, subcommand: &str, further: &[String]) -> Result<Ended> {
        let arguments = [&[subcommand.to_owned()][..], &case.arguments(), further].concat();
        let mut command = Command::new(&self.compiler);
        command.args(&arguments).current_dir(case.folder()).stdin(Stdio::null());
        for (name, _) in env::vars_os() {
            if IGNORED_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        let output = command.output().with_context(|| format!("cannot run {}", self.compiler.display()))?;
        let folder = case.folder().to_string_lossy();
        let words = shlex::try_join(arguments.iter().map(String::as_str))?;
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let line = format!("(cd {} && xla-aot {words})", shlex::try_quote(&folder)?);
        Ok(Ended { line, status: output.status.code(), stdout, stderr })
    }

    fn may_bless(&self, case: &Case) -> bool {
        self.bless && case.owns_golden && !case.is_reference
    }

    /// Results within their tolerances leave the golden file as it is, so that blessing cannot make it drift.
    fn check_results(&self, case: &Case, mut run: Vec<String>, tolerances: &[String]) -> Result<Verdict> {
        if self.emulate && case.target == Target::Cuda && !case.flags.iter().any(|flag| flag == "--emulate") {
            run.push("--emulate".into());
        }
        let (golden, path) = (case.golden.display(), case.golden_path());
        let verdict = if path.exists() {
            let compare = [&run[..], &[format!("--expect={golden}")], tolerances].concat();
            let ended = self.execute(case, "run", &compare)?;
            if ended.status == Some(0) { Verdict::Passed } else { ended.failure() }
        } else {
            Verdict::Differs(missing(case))
        };
        if verdict == Verdict::Passed || !self.may_bless(case) {
            return Ok(verdict);
        }
        files::check_not_input(&path).with_context(|| format!("cannot bless {}", path.display()))?;
        create_folder_for(&path)?;
        run.push(format!("--output={golden}"));
        let ended = self.execute(case, "run", &run)?;
        Ok(if ended.status == Some(0) { Verdict::Blessed } else { ended.failure() })
    }

    fn check_stage(&self, case: &Case, stage: &Stage) -> Result<Verdict> {
        // Chosen passes give a module too, in place of the whole pipeline's.
        let names_passes = *stage == Stage::Hlo && case.flags.iter().any(|flag| flag.starts_with("--passes"));
        let stage = (!names_passes).then(|| format!("--stage={}", spelling(stage)));
        let ended = self.execute(case, "opt", stage.as_slice())?;
        if ended.status == Some(0) { self.compare(case, &ended.stdout) } else { Ok(ended.failure()) }
    }

    fn check_error(&self, case: &Case) -> Result<Verdict> {
        // Otherwise a misspelt path would be blessed as the expected error.
        ensure!(case.folder().join(&case.module).is_file(), "the module {} is missing", case.module.display());
        let scratch = TemporaryFolder::new().context("cannot create a temporary folder")?;
        let ended = self.execute(case, "compile", &[format!("--output={}", scratch.path().join("out").display())])?;
        match ended.status {
            Some(0) => Ok(Verdict::Differs(format!("{} compiles, but an error is expected", case.module.display()))),
            Some(2) => {
                // The module's folder is left out, so that a suite can move.
                let name = case.module.file_name().unwrap_or_default().to_string_lossy();
                self.compare(case, &ended.stderr.replace(&*case.module.to_string_lossy(), &name))
            }
            _ => Ok(ended.failure()),
        }
    }

    fn compare(&self, case: &Case, actual: &str) -> Result<Verdict> {
        let path = case.golden_path();
        let difference = match fs::read(&path) {
            Ok(golden) => difference(&path, &files::decode(&golden), actual),
            Err(error) if error.kind() == ErrorKind::NotFound => Some(missing(case)),
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        match difference {
            None => Ok(Verdict::Passed),
            Some(_) if self.may_bless(case) => {
                create_folder_for(&path)?;
                stage_file(&path, |file| Ok(file.write_all(actual.as_bytes())?))?.commit()?;
                Ok(Verdict::Blessed)
            }
            Some(difference) => Ok(Verdict::Differs(difference)),
        }
    }
}

fn missing(case: &Case) -> String {
    let remedy = if case.is_reference { "" } else { "; --bless writes it" };
    format!("{} is missing{remedy}", case.golden_path().display())
}

fn create_folder_for(file: &Path) -> Result<()> {
    let folder = super::case::folder_of(file);
    fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}

/// A unified diff, blind to what editors and Git do to a file: its line ends, blanks before them, and the final newline.
fn difference(path: &Path, golden: &str, actual: &str) -> Option<String> {
    let tidy = |text: &str| -> String {
        let text = text.trim_end().replace("\r\n", "\n");
        text.split(['\r', '\n']).flat_map(|line| [line.trim_end(), "\n"]).collect()
    };
    let (golden, actual) = (tidy(golden), tidy(actual));
    (golden != actual).then(|| {
        // Past the timeout the diff is still right, but no longer the shortest.
        let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&golden, &actual);
        let text = diff.unified_diff().header(&path.to_string_lossy(), "actual").to_string();
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        if let hidden @ 1.. = lines.len().saturating_sub(DIFF_LINES) {
            lines.splice(DIFF_LINES.., [format!("... and {hidden} more lines")]);
        }
        lines.join("\n")
    })
}
