//! The environment variables, read once at the edge. Nothing beyond the command line's code looks at them.

use super::{CompileOptions, FlagSettings, Target, spelling};
use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::str::FromStr;

/// The default has no variables.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
}

impl Environment {
    pub fn of_process() -> Self {
        Self { variables: std::env::vars_os().collect() }
    }

    /// An empty variable counts as unset.
    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let value = self.variables.get(OsStr::new(name)).filter(|value| !value.is_empty());
        value.map(|value| value.to_str().with_context(|| format!("{name} is not UTF-8"))).transpose()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.variables.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    /// `expected` says what a value should be.
    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| anyhow!("{name} takes {expected}, but is {text:?}"));
        self.text(name)?.map(parse).transpose()
    }

    /// A switch is `true`, `false` or a number.
    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        match self.text(name)?.map(str::to_ascii_lowercase).as_deref() {
            Some(word @ ("true" | "false")) => Ok(Some(word == "true")),
            _ => Ok(self.parsed::<i64>(name, "1, 0, true or false")?.map(|number| number != 0)),
        }
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.switch(name)? == Some(true))
    }

    /// One of the values that an option takes, in any case.
    pub fn choice<T: ValueEnum>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text| {
            let choices: Vec<String> = T::value_variants().iter().map(spelling).collect();
            T::from_str(text, true).map_err(|_| anyhow!("{name} takes {}, but is {text:?}", choices.join(" or ")))
        };
        self.text(name)?.map(parse).transpose()
    }

    fn target(&self) -> Result<Option<Target>> {
        let target = self.choice("PJRT_DEVICE")?;
        ensure!(
            target.is_some() || self.switch("PJRT_SELECT_DEFAULT_DEVICE")? != Some(false),
            "PJRT_SELECT_DEFAULT_DEVICE=0 asks for an explicit target; give --target, or set PJRT_DEVICE"
        );
        Ok(target)
    }
}

/// What a command line says of a compilation.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct CompileArguments {
    #[command(flatten)]
    pub options: CompileOptions,

    #[command(flatten)]
    pub flags: FlagSettings,
}

impl CompileArguments {
    /// The options, with the environment filling in what the command line leaves open.
    pub fn resolve(&self, environment: &Environment) -> Result<CompileOptions> {
        let mut options = self.options.clone();
        if options.target.is_none() {
            options.target = environment.target()?;
        }
        let inherited = environment.text("XLA_FLAGS")?.map(FlagSettings::from_variable);
        let inherited = inherited.transpose().context("XLA_FLAGS")?.unwrap_or_default();
        inherited.apply(&mut options.flags).context("XLA_FLAGS")?;
        self.flags.apply(&mut options.flags)?;
        let dump_to = &mut options.flags.xla_dump_to;
        if dump_to.as_ref().is_some_and(|folder| folder == "sponge" || folder == "test_undeclared_outputs_dir") {
            let folder = environment.path("TEST_UNDECLARED_OUTPUTS_DIR");
            *dump_to = Some(folder.context("--xla_dump_to asks for TEST_UNDECLARED_OUTPUTS_DIR, which is not set")?);
        }
        FlagSettings::note_ignored(&[&inherited, &self.flags]);
        Ok(options)
    }
}
