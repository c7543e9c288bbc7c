//! Running the binary as a user would.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod mock_driver;
pub mod platform;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::SystemTime;
use tempfile::TempDir;

/// The absolute path of a file in `testdata/`.
pub fn testdata(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name).to_str().unwrap().to_owned()
}

/// Whether one of these tools is missing, so that the caller must skip what needs it. This is the only way to skip.
///
/// Under `CI=true` nothing may be skipped, and a missing tool fails the test.
#[track_caller]
pub fn lacks(tools: &[&str]) -> bool {
    let Some(tool) = tools.iter().find(|tool| Command::new(tool).arg("--version").output().is_err()) else {
        return false;
    };
    let is_ci = std::env::var_os("CI").is_some_and(|value| value == "true");
    assert!(!is_ci, "{tool} is not installed, and CI=true allows no skipping; `scripts/setup --tests` installs it");
    eprintln!("skipped: {tool} is not installed");
    true
}

/// A temporary working folder.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        for (name, text) in files {
            fs::write(sandbox.path(name), text).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Copies these folders to the same places here, without what builds have left in them.
    pub fn copy_from_repository(&self, folders: &[&str]) {
        let script = r#"tar -C "$0" --exclude=build --exclude='bazel-*' -c "$@" | tar -x"#;
        Outcome::of(self.command("sh").args(["-c", script, env!("CARGO_MANIFEST_DIR")]).args(folders)).succeeds();
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(from), "{text}");
        fs::write(self.path(name), text.replace(from, to)).unwrap();
        self.touch(name);
    }

    /// Makes a file newer than all that was written before, though the file system's clock is coarse.
    pub fn touch(&self, name: &str) {
        let (file, start) = (self.path(name), SystemTime::now());
        while fs::metadata(&file).unwrap().modified().unwrap() <= start {
            fs::write(&file, fs::read(&file).unwrap()).unwrap();
        }
    }

    /// `program`, to be run in this folder and without the variables that would change what xla-aot does.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_remove("PJRT_DEVICE").env_remove("XLA_FLAGS");
        command
    }

    pub fn xla_aot(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command(env!("CARGO_BIN_EXE_xla-aot")).args(arguments))
    }

    /// Runs a shell script in which `$0` is the binary.
    pub fn shell(&self, script: &str) -> Outcome {
        Outcome::of(self.command("sh").args(["-c", script, env!("CARGO_BIN_EXE_xla-aot")]))
    }
}

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: status.code(), stdout, stderr }
    }

    /// Asserts success with nothing on standard error, and gives standard output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self:#?}");
        self.stdout
    }

    /// Asserts that exit status, with `message` on standard error, no colour and no results.
    #[track_caller]
    pub fn fails(self, status: i32, message: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(message), "wanted {message:?}: {self:#?}");
        assert!(self.stdout.is_empty() && !self.stderr.contains('\x1b'), "{self:#?}");
    }
}
