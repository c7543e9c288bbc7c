//! Which PTX `--emulate` executes, and what it needs for that.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox};

const ARRAYS: [&str; 2] = ["--input=f32[2] {3, -1}", "--expect=f32[2] {6, -2}"];

fn sandbox() -> Sandbox {
    Sandbox::with(&[("m.hlo", "HloModule m\nENTRY e {\n x = f32[2] parameter(0)\n ROOT y = f32[2] add(x, x)\n}")])
}

fn compile(sandbox: &Sandbox, options: &[&str]) {
    sandbox.xla_aot(&[&["compile", "m.hlo", "--target=cuda"], options].concat()).succeeds();
}

fn emulate(sandbox: &Sandbox, options: &[&str]) -> Outcome {
    sandbox.xla_aot(&[&["run", "m.aot", "--emulate"], options, &ARRAYS].concat())
}

#[test]
fn a_module_needs_no_ptxas() {
    let sandbox = sandbox();
    let mut bare = sandbox.command(env!("CARGO_BIN_EXE_xla-aot"));
    bare.env_clear().env("HOME", sandbox.path("")).args(["run", "m.hlo", "--target=cuda", "--emulate"]).args(ARRAYS);
    Outcome::of(&mut bare).succeeds();
}

#[test]
fn the_oldest_architecture_runs_unless_another_is_picked() {
    let sandbox = sandbox();
    compile(&sandbox, &["--emit=ptx", "--arch=sm_90a,sm_80,sm_87"]);
    let run = |options: &[&str]| emulate(&sandbox, &[&["-v"], options].concat()).stderr;
    assert!(run(&[]).contains("emulating m.sm_80.ptx"));
    for arch in ["sm_80", "sm_87", "sm_90a"] {
        assert!(run(&["--arch", arch]).contains(&format!("emulating m.{arch}.ptx")));
        emulate(&sandbox, &["--arch", arch]).succeeds();
    }
    emulate(&sandbox, &["--arch=sm_89"]).fails(2, "compiled for sm_80, sm_87, sm_90a, and not for sm_89");
    emulate(&sandbox, &["--arch=sm_80,sm_87"]).fails(2, "the emulator runs one architecture");
    sandbox.xla_aot(&["run", "m.aot", "--arch=sm_80", ARRAYS[0]]).fails(2, "the options of compile have no effect");
}
