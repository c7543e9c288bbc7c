//! The runtime as a C library, which is built here without LLVM.

#![cfg(feature = "compiler")]

mod common;

use common::mock_driver::MockRun;
use common::{Outcome, Sandbox, testdata};
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const AVERAGE: &str = "7 14 21 28\n";

static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let built = Outcome::of(Command::new(format!("{ROOT}/scripts/c-library")).arg("dev"));
    assert_eq!(built.status, Some(0), "{}", built.stderr);
    built.stdout.trim_end().into()
});

fn decay() -> String {
    fs::read_to_string(format!("{ROOT}/examples/launch/decay.hlo")).unwrap()
}

/// Compiles the sandbox's `decay.hlo`.
fn compile(sandbox: &Sandbox, options: &[&str]) {
    fs::copy(&*LIBRARY, sandbox.path("libxla_aot.so")).unwrap();
    sandbox.xla_aot(&[&["compile", "decay.hlo"], options].concat()).succeeds();
}

/// Links the source in this repository as `program`.
fn link(sandbox: &Sandbox, source: &str, libraries: &[&str]) {
    let mut cc = sandbox.command("cc");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-o", "program", "-L."]);
    Outcome::of(cc.args([format!("-I{ROOT}/src/c_library"), format!("{ROOT}/{source}")]).args(libraries)).succeeds();
}

fn program(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command("./program");
    command.env("LD_LIBRARY_PATH", sandbox.path("")).env("CUDA_VISIBLE_DEVICES", "");
    command
}

#[test]
fn the_example_runs_on_the_cpu_and_in_the_emulator() {
    let sandbox = Sandbox::with(&[("decay.hlo", &decay())]);
    compile(&sandbox, &["-o", "cpu"]);
    compile(&sandbox, &["-o", "cuda", "--target=cuda", "--emit=emulator"]);
    link(&sandbox, "examples/launch/main.c", &["-lxla_aot"]);
    let run = |arguments: &[&str]| Outcome::of(program(&sandbox).args(arguments));
    for arguments in [&["cpu"][..], &["cuda", "--emulate"]] {
        assert_eq!(run(arguments).succeeds(), format!("average: f32[4]\nsample: f32[4]\n{AVERAGE}"));
    }
    run(&["cuda"]).fails(3, "--emulate");
    run(&["cpu", "--emulate"]).fails(2, "the target is cpu");
    run(&["missing"]).fails(2, "missing");
}

#[test]
fn it_launches_an_entry_with_sizes() {
    let sandbox = Sandbox::with(&[("decay.hlo", &decay())]);
    let square = [&testdata("entries/square.mlir"), "--name=decay", "--dim=b=1..3", "--dim=n=1..4", "--dim=m=1..4"];
    for (target, arguments) in [(&[][..], &[][..]), (&["--target=cuda", "--emit=emulator"], &["--emulate"])] {
        compile(&sandbox, &[&square[..], target].concat());
        link(&sandbox, "tests/c/library_with_sizes.c", &["-lxla_aot"]);
        assert_eq!(
            Outcome::of(program(&sandbox).args(arguments)).succeeds(),
            "the artifact has no entry \"cube\"; it has decay, square\nb=1..3 n=1..4 m=1..4 \n\
            the dimension n is 5, but the model is compiled for n=1..4\nthe model has ranges, but `sizes` is null\n"
        );
    }
}

fn run_on_mock_driver(source: &str, module: &str) -> MockRun {
    let sandbox = Sandbox::with(&[("decay.hlo", module)]);
    compile(&sandbox, &["--target=cuda"]);
    sandbox.install_mock_driver();
    link(&sandbox, source, &["-lxla_aot", "-lcuda"]);
    sandbox.on_mock_driver(&mut program(&sandbox), "decay.aot")
}

#[test]
fn it_launches_on_the_callers_stream_and_memory_without_waiting() {
    let run = run_on_mock_driver("tests/c/library_on_a_stream.c", &decay());
    let refusals = "2 the model is null\n2 args is null\n2 args[1] is not aligned to 16 bytes\n2 args[1] is null\n\
        2 options->size is not set\n2 that is not memory from xla_aot_allocate for this model\n";
    assert_eq!(run.outcome.succeeds(), format!("{AVERAGE}{refusals}"));
    assert_eq!(run.log, "cubin 80\nleaked 0\n");
    assert_eq!(run.counts, "0 recorded, 0 replayed, 1 waits\n");
}

#[test]
fn a_launch_with_rng_does_not_wait_for_its_seed() {
    let noisy = "HloModule decay, input_output_alias={ {}: (0, {}, may-alias) }
        ENTRY main { average = f32[4] parameter(0)  sample = f32[4] parameter(1)  a = f32[] constant(0)  b = f32[] constant(1)
            noise = f32[4] rng(a, b), distribution=rng_uniform  total = add(average, sample)  ROOT next = add(total, noise) }";
    // One to upload the constants, and the program's own.
    let run = run_on_mock_driver("tests/c/library_on_a_stream.c", noisy);
    run.outcome.succeeds();
    assert_eq!(run.counts, "0 recorded, 0 replayed, 2 waits\n");
}

#[test]
fn two_models_on_one_gpu_have_one_device() {
    let run = run_on_mock_driver("tests/c/library_with_two_models.c", &decay());
    assert_eq!(run.outcome.succeeds(), "reused\n");
    // The mock notes leaks each time that the context is released.
    assert_eq!(run.log, "cubin 80\ncubin 80\nleaked 0\n");
}

#[test]
fn it_has_no_llvm_in_it() {
    let bytes = fs::read(&*LIBRARY).unwrap();
    let has = |name: &[u8]| bytes.windows(name.len()).any(|window| window == name);
    assert!(has(b"xla_aot_launch") && !has(b"LLVMContextCreate"));
}
