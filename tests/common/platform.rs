//! The other platforms that have an emulator. `scripts/check-platforms` reads the same table.

use super::{Outcome, Sandbox, lacks};
use serde::Deserialize;
use std::process::Command;

#[derive(Deserialize)]
pub struct Platform {
    pub triple: String,
    pub cc: String,
    pub runner: String,
}

impl Platform {
    /// Those whose tools are installed.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<Self> = serde_json::from_str(include_str!("../platforms.json")).unwrap();
        let root = shlex::try_quote(env!("CARGO_MANIFEST_DIR")).unwrap();
        all.iter_mut().for_each(|platform| platform.runner = platform.runner.replace("ROOT", &root));
        all.retain(|platform| !lacks(&[&platform.cc, platform.runner.split(' ').next().unwrap()]));
        all
    }

    pub fn has_threads(&self) -> bool {
        self.triple.contains("linux") || self.triple.contains("windows")
    }

    /// For `run` or `test`.
    pub fn options(&self) -> [String; 3] {
        [format!("--triple={}", self.triple), format!("--cc={}", self.cc), format!("--runner={}", self.runner)]
    }

    /// A command of xla-aot, with [`Self::options`].
    pub fn xla_aot(&self, sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
        Outcome::of(
            in_own_wine(&mut sandbox.command(env!("CARGO_BIN_EXE_xla-aot"))).args(arguments).args(self.options()),
        )
    }

    /// Links C sources and objects as the platform's users would, runs the program, and gives what it printed.
    #[track_caller]
    pub fn link_and_run(&self, sandbox: &Sandbox, inputs: &[String], argument: &str) -> String {
        let board = concat!(env!("CARGO_MANIFEST_DIR"), "/src/emit/link/mps2.c");
        let flags: &[&str] = match &self.triple[..] {
            "wasm32-wasi" => &["--target=wasm32-wasi", "-Wno-deprecated"],
            "thumbv7em-none-eabihf" => &[
                "-mcpu=cortex-m4",
                "-mfloat-abi=hard",
                "--specs=rdimon.specs",
                "-Wl,--section-start=.vectors=0,-z,noexecstack",
                board,
                "-lm",
            ],
            "x86_64-windows-gnu" => &[],
            _ => &["-lm", "-lpthread"],
        };
        let mut cc = sandbox.command(&self.cc);
        cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings", "-o", "program.exe"]);
        Outcome::of(cc.args(inputs).args(flags)).succeeds();
        let runner = if self.runner.contains('{') {
            &self.runner
        } else {
            &format!("{} {{program}} {{arguments}}", self.runner)
        };
        let line = runner.replace("{program}", "./program.exe").replace("{arguments}", argument);
        let outcome = Outcome::of(in_own_wine(&mut sandbox.command("sh")).args(["-c", &line]));
        assert!(outcome.status == Some(0), "{}: {outcome:#?}", self.triple);
        outcome.stdout.replace('\r', "")
    }
}

fn in_own_wine(command: &mut Command) -> &mut Command {
    command.env("WINEPREFIX", concat!(env!("CARGO_TARGET_TMPDIR"), "/wine")).env("WINEDEBUG", "-all")
}
