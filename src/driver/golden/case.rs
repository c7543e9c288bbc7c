//! One case, and the command line that it stands for.

use crate::artifact::{Family, Triple};
use crate::driver::Stage;
use crate::options::{Target, spelling};
use std::fmt;
use std::path::{Path, PathBuf};

/// What a case compares with its golden file.
#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    /// What `opt --stage` prints.
    Stage(Stage),
    /// The message with which `compile` refuses the module.
    Error,
    Results {
        inputs: Vec<String>,
        /// The options of `run` that set them.
        tolerances: Vec<String>,
        /// As the options of `run`.
        runner: Option<String>,
        cc: Option<String>,
    },
}

/// Its paths are as the suite writes them: relative to [`Case::folder`].
#[derive(Clone, Debug)]
pub struct Case {
    pub suite: PathBuf,
    pub name: String,
    pub module: PathBuf,
    pub golden: PathBuf,
    /// Whether no earlier case has the same golden file. Only the first may bless it.
    pub owns_golden: bool,
    /// Whether the golden file comes from elsewhere, as any case that shares it may say. It is never blessed.
    pub is_reference: bool,
    pub pin: Pin,
    pub target: Target,
    pub triple: Option<String>,
    pub cpu: Option<String>,
    pub flags: Vec<String>,
}

pub fn folder_of(suite: &Path) -> &Path {
    suite.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Case {
    pub fn folder(&self) -> &Path {
        folder_of(&self.suite)
    }

    /// The golden file, from the working folder.
    pub fn golden_path(&self) -> PathBuf {
        self.suite.with_file_name("").join(&self.golden)
    }

    /// What may be files that the case's command reads: the module, the arrays, and the values of the flags.
    pub fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        let arrays = if let Pin::Results { inputs, .. } = &self.pin { inputs.as_slice() } else { &[] };
        let values = self.flags.iter().map(|flag| match flag.rsplit_once('=') {
            Some((option, value)) if option.starts_with('-') => value,
            _ => flag.trim_start_matches('@'),
        });
        let named = arrays.iter().map(String::as_str).chain(values).map(Path::new);
        named.chain([self.module.as_path()]).map(|path| self.folder().join(path))
    }

    /// Gives a case that runs CPU code the runner of the command line, unless it has its own or is for another platform.
    /// A case that names no platform and no processor is then for the runner's.
    pub fn run_under(&mut self, command: &str, triple: Option<&str>, compiler: Option<&str>) {
        let Pin::Results { runner: runner @ None, cc, .. } = &mut self.pin else { return };
        let is_open = self.triple.is_none() && self.cpu.is_none();
        let platform = |triple: Option<&str>| triple.map_or_else(Triple::host, Triple::parse);
        let suits = is_open || triple.is_none() || platform(triple) == platform(self.triple.as_deref());
        if self.target != Target::Cpu || self.flags.iter().any(|flag| flag == "--interpret") {
            return;
        }
        if suits {
            (*runner, *cc) = (Some(command.into()), cc.take().or(compiler.map(String::from)));
            self.triple = self.triple.take().or(triple.map(String::from));
        } else {
            log::warn!("the case {} is for another platform, so it does not get the runner", self.name);
        }
    }

    /// The module and the options of its compilation, which leave nothing to the machine that the case runs on.
    pub fn arguments(&self) -> Vec<String> {
        if self.flags.iter().any(|flag| flag == "--interpret") {
            return [&[self.module.display().to_string()], &self.flags[..]].concat();
        }
        let mut arguments = vec![self.module.display().to_string(), format!("--target={}", spelling(&self.target))];
        let (mut triple, mut cpu) = (self.triple.as_deref(), self.cpu.as_deref());
        if self.target == Target::Cpu {
            let is_run = matches!(self.pin, Pin::Results { .. });
            triple = triple.or((!is_run).then_some("x86_64-linux-gnu"));
            let platform = triple.map_or_else(Triple::host, Triple::parse);
            // Code that is run must suit every processor. Code that is only read is best that of a usual one.
            cpu = cpu.or(Some(match (platform.map(|platform| platform.family), is_run) {
                (Ok(Family::X86_64), true) => "x86-64",
                (Ok(Family::X86_64), false) => "x86-64-v3",
                _ => "generic",
            }));
        }
        arguments.extend(triple.map(|triple| format!("--triple={triple}")));
        arguments.extend(cpu.map(|cpu| format!("--cpu={cpu}")));
        arguments.extend(self.flags.iter().cloned());
        arguments
    }
}

/// The name that filters match and reports show.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.suite.display(), self.name)
    }
}
