//! The README's commands are the project's scripts, and those of the architecture's walk print what that page shows.
//! python/tests runs the tutorial.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox};
use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The page's code blocks in that language, one after another.
fn code(page: &str, language: &str) -> String {
    let text = read(page);
    let fence = format!("```{language}\n");
    let code: String = text.split(&fence).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!code.is_empty(), "{page} has no {language} block");
    code
}

/// They build the compiler and run these tests, so they cannot be run from here.
#[test]
fn the_readmes_commands_exist_and_ci_runs_the_last() {
    let code = code("README.md", "sh");
    let scripts: Vec<&str> = code.lines().map(|line| line.split('#').next().unwrap().trim()).collect();
    for script in &scripts {
        assert!(Path::new(ROOT).join(script).is_file(), "{script}");
    }
    assert!(read(".ci/run").lines().any(|line| Some(&line) == scripts.last()));
}

/// Runs the page's commands beside a copy of `example`, and gives their output.
fn run_commands(page: &str, example: &str) -> String {
    let sandbox = Sandbox::with(&[]);
    sandbox.copy_from_repository(&[example]);
    let folder = Path::new(env!("CARGO_BIN_EXE_xla-aot")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    Outcome::of(sandbox.command("sh").args(["-ec", &code(page, "sh")]).env("PATH", path)).succeeds()
}

#[test]
fn the_architectures_commands_print_what_it_shows() {
    let printed = run_commands("docs/architecture.md", "examples/classifier.hlo");
    for line in code("docs/architecture.md", "text").lines() {
        assert!(printed.contains(line), "{line}");
    }
}
