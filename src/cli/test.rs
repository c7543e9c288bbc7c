//! `xla-aot test`.

use super::progress::Spinner;
use super::report::ResultsDiffer;
use crate::artifact::Triple;
use crate::driver::golden::{self, Case, Report, Runner, SUITE_SUFFIX, Verdict};
use crate::error::MachineLacks;
use crate::files::{self, stage_file};
use anyhow::{Context, Result, bail, ensure};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

const EXAMPLES: &str = r#"Examples:
  xla-aot test tests/
  xla-aot test tests/ --bless -k results

A suite, such as tests/model.test.toml:
  [[case]]
  name = "results"
  module = "model.hlo"
  pin = "results"      # or error, or a stage of opt: hlo, ptx, header, manifest, ...
  inputs = ["x.npy"]
  golden = "model.out.npz"
  reference = true     # the file came from elsewhere, so --bless never writes it"#;

/// Compare what modules compile to, compute or are refused with against golden files
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Test {
    /// Suites (*.test.toml), or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Write the golden files that are missing or differ, except references
    #[arg(long)]
    bless: bool,

    /// Take only the cases whose SUITE::NAME contains one of these texts
    #[arg(short = 'k', long, value_name = "TEXT")]
    filter: Vec<String>,

    /// Leave out the cases whose SUITE::NAME contains one of these texts
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,

    /// Print the cases' names, and run nothing
    #[arg(long, conflicts_with_all = ["bless", "junit"])]
    list: bool,

    /// Run the kernels of CUDA cases on the CPU
    #[arg(long)]
    emulate: bool,

    /// Run the CPU's results cases under this command, as `run --runner` does, unless they name their own
    #[arg(long, value_name = "COMMAND")]
    runner: Option<String>,

    /// The runner's platform, for the cases that name no triple and no cpu. Those for another run as without it
    #[arg(long, requires = "runner")]
    triple: Option<String>,

    /// The C compiler that links the runner's programs [default: the platform's usual one]
    #[arg(long, value_name = "PROGRAM", requires = "runner")]
    cc: Option<String>,

    /// How many cases run at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Write a report in JUnit's XML too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Test {
    pub fn run(self) -> Result<()> {
        let mut cases = self.select()?;
        if let Some(command) = &self.runner {
            self.triple.as_deref().map(Triple::parse).transpose().map_err(anyhow::Error::msg)?;
            // Each case runs in its suite's folder.
            let command = shlex::try_join(files::command_words(command)?.iter().map(String::as_str))?;
            let cc = self.cc.as_deref().map(|cc| files::command_words(&shlex::try_quote(cc)?)).transpose()?;
            let cc = cc.as_ref().map(|words| words[0].as_str());
            cases.iter_mut().for_each(|case| case.run_under(&command, self.triple.as_deref(), cc));
        }
        if self.list {
            return Ok(cases.iter().try_for_each(|case| writeln!(io::stdout(), "{case}"))?);
        }
        let compiler = std::env::current_exe().context("cannot find this program's own file")?;
        let runner = Runner { compiler, bless: self.bless, emulate: self.emulate };
        let spinner = Spinner::start();
        let reports = golden::run(&cases, &runner, self.jobs, &|case| spinner.say(case))?;
        drop(spinner);
        if let Some(path) = &self.junit {
            stage_file(path, |file| Ok(golden::write_junit(file, &reports)?))?.commit()?;
        }
        // A closed pipe counts as success, so the cases' verdict comes first.
        let printed = print(&reports);
        conclude(&reports)?;
        Ok(printed?)
    }

    fn select(&self) -> Result<Vec<Case>> {
        let mut cases = golden::discover(&self.paths)?;
        if let Some(path) = &self.junit {
            let is_golden = cases.iter().any(|case| files::resolved(&case.golden_path()) == files::resolved(path));
            ensure!(!is_golden, "cannot write {}: that would overwrite a golden file", path.display());
        }
        let found = cases.len();
        ensure!(found > 0, ResultsDiffer(format!("there is no *{SUITE_SUFFIX} in the folders given")));
        let is_in = |case: &Case, texts: &[String]| texts.iter().any(|text| case.to_string().contains(text));
        cases.retain(|case| (self.filter.is_empty() || is_in(case, &self.filter)) && !is_in(case, &self.skip));
        ensure!(!cases.is_empty(), ResultsDiffer(format!("the filters select none of the {found} cases")));
        Ok(cases)
    }
}

fn print(reports: &[Report]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let (mut passed, mut blessed, mut failed) = (0, 0, 0);
    for Report { case, verdict, .. } in reports {
        match verdict {
            Verdict::Passed => passed += 1,
            Verdict::Blessed => {
                blessed += 1;
                writeln!(out, "blessed {}", case.golden_path().display())?;
            }
            Verdict::Differs(why) | Verdict::Broken(why) | Verdict::MachineLacks(why) => {
                failed += 1;
                writeln!(out, "FAILED {case}\n{why}\n")?;
            }
        }
    }
    let blessed = if blessed == 0 { String::new() } else { format!(", {blessed} blessed") };
    writeln!(out, "{passed} passed, {failed} failed{blessed}")
}

fn conclude(reports: &[Report]) -> Result<()> {
    let count = |is_counted: fn(&Verdict) -> bool| reports.iter().filter(|report| is_counted(&report.verdict)).count();
    let failed = count(|verdict| matches!(verdict, Verdict::Differs(_) | Verdict::Broken(_)));
    match (failed, count(|verdict| matches!(verdict, Verdict::MachineLacks(_))), reports.len()) {
        (0, 0, _) => Ok(()),
        (0, lacking, all) => bail!(MachineLacks(format!("{lacking} of {all} cases need what this machine lacks"))),
        (_, lacking, all) => bail!(ResultsDiffer(format!("{} of {all} cases failed", failed + lacking))),
    }
}
