//! Rehearses `scripts/gpu-check` without a GPU: it passes what is right, and fails what is planted to be wrong.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, lacks};
use std::fs;
use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");
/// `scripts/setup --tests` gives it NumPy.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/venv/bin/python");

fn packed() -> Sandbox {
    let (sandbox, script) = (Sandbox::with(&[]), concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gpu-check"));
    Outcome::of(sandbox.command(PYTHON).args([script, "--bin", BINARY, "--folder=packed"])).succeeds();
    sandbox
}

fn check(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(PYTHON);
    command.arg("packed/check.py").args(arguments);
    command
}

#[track_caller]
fn assert_ends(outcome: Outcome, status: i32, lines: &[&str]) {
    assert!(outcome.status == Some(status) && lines.iter().all(|line| outcome.stdout.contains(line)), "{outcome:#?}");
}

#[test]
fn the_check_passes_right_results_and_fails_wrong_ones() {
    if lacks(&[PYTHON, "cc", "strip"]) {
        return;
    }
    let sandbox = packed();
    let cases = "-k=^(tf32|f16|f8)_mk_nk_144|^bf16_attention_gradient|^exact_arithmetic";
    let outcome = Outcome::of(&mut check(&sandbox, &["--emulate", cases]));
    assert_ends(outcome, 0, &["sm_90: 4 of 4", "wgmma: 4 of 4", "VERDICT: PASS in the emulator"]);
    let outcome = Outcome::of(&mut check(&sandbox, &["--emulate", "--phase=rates", "-k=gemm|row_sums"]));
    assert_ends(outcome, 0, &["against cuBLASLt: ", "(row_sums) against a copy: "]);
    assert_ends(Outcome::of(&mut check(&sandbox, &["--emulate", cases, "--seconds=0"])), 2, &["VERDICT: INCOMPLETE"]);

    // A compiler that takes one more option than it is given.
    let with = |option: &str, arguments: &[&str]| {
        let script = format!("#!/bin/sh\n[ $1 = compile ] && set -- \"$@\" {option}\nexec {BINARY} \"$@\"\n");
        fs::write(sandbox.path("script"), script).unwrap();
        sandbox.shell("install script planted").succeeds();
        Outcome::of(check(&sandbox, &["--emulate", "--bin=./planted"]).args(arguments))
    };
    let outcome = with("--xla_allow_excess_precision", &["--phase=kernels", "-k=f16_denormal_arithmetic"]);
    assert_ends(outcome, 1, &["FAIL sm_90 f16_denormal_arithmetic: result 0: ", "VERDICT: FAIL"]);
    let outcome = with("--matmul-precision=highest", &["--phase=kernels", "-k=tf32_mk_nk_144"]);
    assert_ends(outcome, 1, &["FAIL sm_90 tf32_mk_nk_144x80x272: its kernels have no mma.sync", "VERDICT: FAIL"]);
    // Of factors that are rounded to TF32, truncated, or left as they are, only the first pass.
    let roundings = "import cases, numpy as np
case = cases.product('tf32', {'m': 32, 'n': 32, 'k': 64}, 'mk', 'kn', '')
factors, (exact,) = case.arrays(np.random.default_rng(0))
for bias in 0x1000, 0:
    x, y = ((it.view(np.uint32) + bias & 0xFFFFE000).view(np.float32).astype(float) for it in factors)
    print(case.mismatch((x @ y).astype(np.float32), exact) is None)
print(case.mismatch(factors[0] @ factors[1], exact) is None)";
    let verdicts = Outcome::of(sandbox.command(PYTHON).env("PYTHONPATH", "packed").args(["-c", roundings]));
    assert_eq!(verdicts.succeeds(), "True\nFalse\nFalse\n");

    sandbox.install_mock_driver();
    for (failure, status, verdict) in [("", 0, "linked: 2 of 2"), ("cuGraphLaunch=1", 1, "cuGraphLaunch: status 1")] {
        let mut command = check(&sandbox, &["--phase=object", "--arch=sm_90a", "--jobs=1"]);
        command.envs([("MOCK_CAPABILITY", "90"), ("MOCK_FAIL", failure)]);
        let run = sandbox.on_mock_driver(&mut command, "packed/linked/default.aot:packed/linked/hopper.aot");
        assert_ends(run.outcome, status, &[verdict]);
    }
}
