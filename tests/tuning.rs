//! `xla-aot tune` and the autotuning flags. No test depends on which candidate is fastest.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use serde_json::Value;
use std::fs;

const LOAD: &str = "--xla_gpu_load_autotune_results_from=tuning.jsonl";
const COMPLETE: &str = "--xla_gpu_require_complete_aot_autotune_results";
const EXHAUSTIVE: &str = "--xla_gpu_exhaustive_tiling_search";
const CUDA: [&str; 2] = ["--target=cuda", "--matmul-precision=highest"];

/// Its factors have all their bits, so each order of summing rounds differently.
const INEXACT: &str = "ENTRY main {
  x = f32[8,1100] parameter(0)
  w = f32[1100,8] parameter(1)
  third = f32[] constant(0.333)
  thirds = f32[8,1100] broadcast(third), dimensions={}
  scaled = f32[8,1100] multiply(x, thirds)
  ROOT y = f32[8,8] dot(scaled, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}";

/// With `m.hlo`, and the interpreter's results for it.
fn sandbox() -> Sandbox {
    let module = fs::read_to_string(testdata("hlo/library/dense.hlo")).unwrap();
    let sandbox = Sandbox::with(&[("m.hlo", &module), ("inexact.hlo", INEXACT)]);
    sandbox.xla_aot(&["run", "m.hlo", "--interpret", "--random-inputs", "--output=expected.npz"]).succeeds();
    sandbox
}

fn command(sandbox: &Sandbox, name: &str, options: &[&[&str]]) -> Outcome {
    sandbox.xla_aot(&[&[name, "m.hlo"], &options.concat()[..]].concat())
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.path(file)).unwrap()
}

/// Compiles, checks the artifact's results, and gives its manifest.
#[track_caller]
fn build_and_run(sandbox: &Sandbox, options: &[&[&str]]) -> String {
    let is_cuda = options.concat().contains(&CUDA[0]);
    let (emit, emulate): (&[&str], &[&str]) = if is_cuda { (&["--emit=emulator"], &["--emulate"]) } else { (&[], &[]) };
    command(sandbox, "compile", &[options, &[emit]].concat()).succeeds();
    sandbox.xla_aot(&[&["run", "m.aot", "--random-inputs", "--expect=expected.npz"], emulate].concat()).succeeds();
    read(sandbox, "m.aot/manifest.json")
}

#[track_caller]
fn warning(outcome: Outcome) -> String {
    assert_eq!(outcome.status, Some(0), "{outcome:#?}");
    outcome.stderr
}

#[test]
fn what_one_machine_tunes_every_build_takes() {
    let sandbox = sandbox();
    command(&sandbox, "compile", &[&[LOAD]]).fails(2, "cannot read tuning results from tuning.jsonl");
    command(&sandbox, "compile", &[&[COMPLETE]])
        .fails(2, "lack 1 of the module's contractions, such as f32[24,32] dot");

    let candidates = command(&sandbox, "tune", &[&["--list"]]).succeeds();
    // The second module is the same work, and is not timed again.
    let report = command(&sandbox, "tune", &[&["m.hlo", "--threads=1"]]).succeeds();
    assert!(report.starts_with("f32[24,32] dot(f32[24,40], f32[40,32]): timed 12 of 12 candidates; "), "{report}");
    let results = read(&sandbox, "tuning.jsonl");
    let (choice, device) = results.split_once("\"device\"").unwrap();
    assert!(report.lines().count() == 1 && candidates.contains(choice) && device.ends_with(" x 1\"}\n"), "{results}");

    assert_eq!(build_and_run(&sandbox, &[&[LOAD, COMPLETE]]), build_and_run(&sandbox, &[&[LOAD, COMPLETE]]));
    assert_eq!(command(&sandbox, "tune", &[&[LOAD]]).succeeds(), "no contraction is left to tune\n");
    assert_eq!(read(&sandbox, "tuning.jsonl"), results);
    command(&sandbox, "compile", &[&CUDA, &[LOAD, COMPLETE]]).fails(2, "the tuning results for sm_80 lack 1");
}

#[test]
fn a_listed_candidate_pins_its_schedule_on_either_target() {
    let sandbox = sandbox();
    for target in [&[][..], &CUDA] {
        let shortlist = command(&sandbox, "tune", &[target, &["--list"]]).succeeds();
        let all = command(&sandbox, "tune", &[target, &["--list", EXHAUSTIVE]]).succeeds();
        assert!(all.starts_with(&shortlist) && all.len() > shortlist.len(), "{all}");
        let pinned = |line: Option<&str>| {
            fs::write(sandbox.path("tuning.jsonl"), line.unwrap()).unwrap();
            build_and_run(&sandbox, &[target, &[LOAD]])
        };
        let untuned = build_and_run(&sandbox, &[target]);
        assert_eq!(pinned(all.lines().next()), untuned);
        assert_ne!(pinned(all.lines().last()), untuned);
    }
}

#[test]
fn each_build_takes_the_lines_that_name_one_of_its_architectures() {
    let (sandbox, both) = (sandbox(), ["--arch=sm_80,sm_90a"]);
    let all = command(&sandbox, "tune", &[&CUDA, &both, &["--list"]]).succeeds();
    let last_for = |target: &str| all.lines().rfind(|line| line.contains(&format!(r#""target":"{target}""#))).unwrap();
    // The checksums of each architecture's PTX.
    let compile = |lines: &str| {
        fs::write(sandbox.path("tuning.jsonl"), lines).unwrap();
        command(&sandbox, "compile", &[&CUDA, &both, &[LOAD, "--emit=ptx"]]).succeeds();
        let manifest: Value = serde_json::from_str(&read(&sandbox, "m.aot/manifest.json")).unwrap();
        ["m.sm_80.ptx", "m.sm_90a.ptx"].map(|file| manifest["files"][file].as_str().unwrap().to_owned())
    };
    let untuned = compile("");
    let changed = |lines: &str| {
        let tuned = compile(lines);
        [0, 1].map(|build| tuned[build] != untuned[build])
    };
    assert_eq!(changed(last_for("sm_80")), [true, false]);
    assert_eq!(changed(last_for("sm_90a")), [false, true]);
    command(&sandbox, "compile", &[&CUDA, &both, &[LOAD, COMPLETE]]).fails(2, "the tuning results for sm_80 lack 1");
    let for_list = |line: &str| line.replace(r#""sm_80""#, r#""sm_80,sm_90a""#);
    assert_eq!(changed(&for_list(last_for("sm_80"))), [true, true]);
}

#[test]
fn tuning_times_the_build_that_the_gpu_runs() {
    let sandbox = sandbox();
    sandbox.install_mock_driver();
    for (builds, tuned) in [("sm_80,sm_87,sm_90a", "sm_80,sm_87"), ("sm_80,sm_90,sm_100a", "sm_90")] {
        let mut tune = sandbox.command(env!("CARGO_BIN_EXE_xla-aot"));
        tune.args(["tune", "m.hlo", "--xla_gpu_cublas_fallback=false", "--arch", builds, "-o", builds]).args(CUDA);
        // A later GPU than any, so that the driver is given PTX.
        let run = sandbox.on_mock_driver(tune.env("MOCK_CAPABILITY", "120"), "");
        assert!(warning(run.outcome).contains(&format!("tuning only for {tuned}, which")));
        assert_eq!(serde_json::from_str::<Value>(&read(&sandbox, builds)).unwrap()["target"], tuned);
    }
}

#[test]
fn cublas_is_taken_only_while_it_is_a_fallback() {
    let (sandbox, off) = (sandbox(), "--xla_gpu_cublas_fallback=false");
    let candidates = command(&sandbox, "tune", &[&CUDA, &["--list"]]).succeeds();
    fs::write(sandbox.path("tuning.jsonl"), candidates.lines().find(|line| line.contains("\"cublas\"")).unwrap())
        .unwrap();
    assert!(build_and_run(&sandbox, &[&CUDA, &[LOAD]]).contains("\"cublasLt\""));

    let warned = warning(command(&sandbox, "compile", &[&CUDA, &[LOAD, off]]));
    assert!(warned.contains("the tuning result \"cublas\" is passed over"), "{warned}");
    assert!(!read(&sandbox, "m.aot/manifest.json").contains("cublasLt"));
    command(&sandbox, "compile", &[&CUDA, &[LOAD, off, COMPLETE]]).fails(2, "lack 1");
}

#[test]
fn a_compilation_times_only_at_an_explicit_level() {
    let (sandbox, dump) = (sandbox(), "--xla_gpu_dump_autotune_results_to=dumped");
    for (level, entries) in [(&[][..], 0), (&["--xla_gpu_autotune_level=0"], 0), (&["--xla_gpu_autotune_level=1"], 1)] {
        build_and_run(&sandbox, &[&[dump], level]);
        assert_eq!(read(&sandbox, "dumped").lines().count(), entries, "{level:?}");
    }
    command(&sandbox, "tune", &[&["--xla_gpu_autotune_level=0"]]).fails(2, "times nothing");
}

#[test]
fn from_level_four_a_candidate_outside_the_tolerance_is_dropped() {
    let sandbox = sandbox();
    let tune = |level: &str, rtol: &str| {
        let [level, rtol] =
            [("level", level), ("gemm_rtol", rtol)].map(|(name, value)| format!("--xla_gpu_autotune_{name}={value}"));
        fs::write(sandbox.path("tuning.jsonl"), "").unwrap();
        (
            warning(sandbox.xla_aot(&["tune", "inexact.hlo", &level, &rtol])),
            read(&sandbox, "tuning.jsonl").lines().count(),
        )
    };
    assert_eq!(tune("4", "0.001"), (String::new(), 1));
    assert_eq!(tune("3", "0"), (String::new(), 1));
    for (level, is_reported) in [("4", true), ("5", false)] {
        let (warned, entries) = tune(level, "0");
        assert!(warned.contains("stays untuned") && entries == 0, "{warned}");
        assert_eq!(warned.contains("is wrong: element"), is_reported, "{warned}");
    }
}

#[test]
fn without_the_device_tuning_fails_and_compiling_goes_on() {
    let sandbox = sandbox();
    let without_gpu = |arguments: &[&str]| {
        Outcome::of(sandbox.command(env!("CARGO_BIN_EXE_xla-aot")).env("CUDA_VISIBLE_DEVICES", "").args(arguments))
    };
    without_gpu(&["tune", "m.hlo", CUDA[0]]).fails(3, "cannot time anything here");
    assert!(!sandbox.path("tuning.jsonl").exists());
    let warned = warning(without_gpu(&["compile", "m.hlo", CUDA[0], "--xla_gpu_autotune_level=4"]));
    assert!(warned.contains("cannot time anything here"), "{warned}");

    let foreign = if cfg!(target_arch = "x86_64") { "--triple=aarch64-linux-gnu" } else { "--triple=x86_64-linux-gnu" };
    command(&sandbox, "tune", &[&[foreign]]).fails(3, "cannot time anything here");
}

#[test]
fn a_file_that_holds_something_else_is_not_overwritten() {
    let sandbox = sandbox();
    command(&sandbox, "tune", &[&["-o", "inexact.hlo"]]).fails(2, "inexact.hlo: line 1: it is not JSON");
    assert_eq!(read(&sandbox, "inexact.hlo"), INEXACT);
    command(&sandbox, "tune", &[&["-o", "missing/results"]]).fails(2, "cannot write missing/results");
}

/// With BLESS=1, rewrites the golden instead.
#[track_caller]
fn assert_golden(name: &str, lines: impl IntoIterator<Item = String>) {
    let golden = testdata(&format!("../golden/tuning/{name}.txt"));
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    if std::env::var_os("BLESS").is_some_and(|value| value == "1") {
        fs::write(&golden, &text).unwrap();
    }
    assert_eq!(
        text,
        fs::read_to_string(&golden).unwrap(),
        "run `BLESS=1 cargo test --test tuning` if {name} should change"
    );
}

#[test]
fn the_candidates_match_their_goldens() {
    let sandbox = sandbox();
    for (name, flag) in [
        ("shortlist", "--xla_gpu_exhaustive_tiling_search=false"),
        ("exhaustive", EXHAUSTIVE),
        ("no_fallback", "--xla_gpu_cublas_fallback=false"),
    ] {
        let listed = command(&sandbox, "tune", &[&["--target=cuda", "--list", flag]]).succeeds();
        assert_golden(
            name,
            listed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["schedule"].to_string()),
        );
    }
}

/// A line for each step: a kernel's name, or where the library's matrices lie.
fn outline(manifest: &Value, steps: &Value) -> Vec<String> {
    let lines = |step: &Value| {
        let (kind, fields) = step.as_object().unwrap().iter().next().unwrap();
        let with = |detail: &Value| vec![format!("{kind} {detail}")];
        match kind.as_str() {
            "launch" => with(&manifest["kernels"][fields["kernel"].as_u64().unwrap() as usize]["symbol"]),
            "matmul" => {
                [with(&fields["compute"]), ["a", "b", "d"].map(|key| format!("  {key} {}", fields[key])).into()]
                    .concat()
            }
            "repeat" => {
                let body = outline(manifest, &fields["body"]).into_iter().map(|line| format!("  {line}"));
                with(&fields["count"]).into_iter().chain(body).collect()
            }
            _ => vec![kind.clone()],
        }
    };
    steps.as_array().unwrap().iter().flat_map(lines).collect()
}

#[test]
fn the_host_programs_match_their_goldens() {
    let (sandbox, library) = (Sandbox::with(&[]), "--xla_gpu_enable_triton_gemm=false");
    let load = format!("--xla_gpu_load_autotune_results_from={}", testdata("../golden/tuning/dense.jsonl"));
    for (name, module, flags) in [
        ("generated", "dense", &[][..]),
        ("library", "dense", &[library]),
        ("library_highest", "dense", &[library, "--matmul-precision=highest"]),
        ("library_chosen", "dense", &[&load]),
        ("generated", "dense", &[&load, "--xla_gpu_cublas_fallback=false"]),
        ("slices_in_place", "layers", &[library]),
        ("slices_copied", "layers", &[library, "--xla_gpu_enable_dynamic_slice_fusion=false"]),
    ] {
        let module = testdata(&format!("hlo/library/{module}.hlo"));
        warning(sandbox.xla_aot(&[&["compile", &module, "--target=cuda", "-o", name], flags].concat()));
        let manifest: Value = serde_json::from_str(&read(&sandbox, &format!("{name}/manifest.json"))).unwrap();
        let libraries = format!("libraries {}", manifest["libraries"]);
        assert_golden(name, [libraries].into_iter().chain(outline(&manifest, &manifest["program"])));
    }
}
