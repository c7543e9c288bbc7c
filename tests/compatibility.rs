//! What earlier releases wrote, and what was written against them, still works. `testdata/compatibility/` has a folder
//! for each format version. When a test here fails, mend the code: the fixtures are never regenerated.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use serde_json::Value;
use std::env::consts::ARCH;
use std::fs;

/// XLA's results.
const ARRAYS: [&str; 2] = ["--input=step.in.npz", "--expect=step.out.npz"];

/// A copy of each version's folder.
fn all_versions() -> impl Iterator<Item = Sandbox> {
    fs::read_dir(testdata("compatibility")).unwrap().map(|folder| {
        let sandbox = Sandbox::with(&[]);
        Outcome::of(sandbox.command("cp").arg("-R").arg(folder.unwrap().path().join(".")).arg(".")).succeeds();
        sandbox
    })
}

/// Those for one static module. The later versions are only for what version 1 cannot describe.
fn versions() -> impl Iterator<Item = Sandbox> {
    all_versions().filter(|version| version.path("step.hlo").exists())
}

fn manifest(sandbox: &Sandbox, artifact: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(artifact).join("manifest.json")).unwrap()).unwrap()
}

#[test]
fn the_format_of_today_has_fixtures() {
    let sandbox = Sandbox::with(&[]);
    let step = testdata("compatibility/1/step.hlo");
    let (dense, builds) = (testdata("entries/dense.mlir"), [&*step, "--target=cuda", "--arch=sm_80,sm_90a"]);
    for arguments in [&[&*step][..], &[&step, &dense, "--dim=rows=1..2"], &builds] {
        sandbox.xla_aot(&[&["compile", "--name=step"], arguments].concat()).succeeds();
        let today = &manifest(&sandbox, "step.aot")["format_version"];
        assert!(all_versions().any(|version| manifest(&version, "cuda")["format_version"] == *today), "{today}");
    }
}

/// The entry `square` takes an s32[b,n,m], and `negate` an s32[2].
#[test]
fn artifacts_with_entries_and_ranges_run() {
    let version = all_versions().find(|version| version.path("negate.hlo").exists()).unwrap();
    for artifact in [&[ARCH][..], &["cuda", "--emulate"]] {
        for arguments in [
            ["--entry=square", "--input=s32[2,1,2] {{{1,2}},{{3,4}}}", "--expect=s32[2,1,2] {{{1,4}},{{9,16}}}"],
            ["--entry=negate", "--input=s32[2] {1,2}", "--expect=s32[2] {-1,-2}"],
        ] {
            version.xla_aot(&[&["run"], artifact, &arguments].concat()).succeeds();
        }
    }
}

/// It has a build for sm_80, and one for sm_90a with tensor maps and a launch that overlaps. The arrays are NumPy's.
#[test]
fn each_build_of_an_artifact_runs() {
    let version = all_versions().find(|version| version.path("chain.in.npz").exists()).unwrap();
    for arch in ["--arch=sm_80", "--arch=sm_90a"] {
        version
            .xla_aot(&["run", "cuda", "--emulate", arch, "--input=chain.in.npz", "--expect=chain.out.npz"])
            .succeeds();
    }
}

#[test]
fn artifacts_run_and_can_be_inspected() {
    for version in versions() {
        version.xla_aot(&[&["run", ARCH], &ARRAYS[..]].concat()).succeeds();
        for artifact in ["x86_64", "aarch64", "cuda", "devices"] {
            assert!(version.xla_aot(&["inspect", artifact]).succeeds().contains("32["), "{artifact}");
        }
        version.xla_aot(&[&["run", "cuda", "--emulate"], &ARRAYS[..]].concat()).succeeds();
        // It holds x86-64 code.
        if ARCH == "x86_64" {
            let arrays = ["--input=s32[2,3] {{1,2,3},{10,20,30}}", "--expect=s32[2,3] {{11,22,33},{11,22,33}}"];
            version.xla_aot(&[&["run", "devices"], &arrays[..]].concat()).succeeds();
        }
    }
}

/// `--emit=cubin,emulator` left the PTX out, and wrote the kernels as x86-64 code. The arrays are NumPy's.
#[test]
#[cfg(target_arch = "x86_64")]
fn an_artifact_without_ptx_runs_in_the_emulator() {
    let version = all_versions().find(|version| version.path("cubins").exists()).unwrap();
    let outcome = version.xla_aot(&["run", "cubins", "--emulate", "--input=layer.in.npz", "--expect=layer.out.npz"]);
    assert!(outcome.status == Some(0) && outcome.stderr.contains("layer.emulator.o runs instead"), "{outcome:#?}");
}

/// Its reduction has a harmless race, which the emulator of its release did not look for.
#[test]
fn an_artifact_from_before_the_check_for_races_runs_in_the_emulator() {
    let version = all_versions().find(|version| version.path("in_place").exists()).unwrap();
    version.xla_aot(&["run", "in_place.hlo", "--random-inputs", "--interpret", "--output=expected.npz"]).succeeds();
    version.xla_aot(&["run", "in_place", "--random-inputs", "--emulate", "--expect=expected.npz"]).succeeds();
}

#[test]
fn a_tuning_file_still_decides() {
    for version in versions() {
        // The same lines with other digests, as if HLO were printed differently now.
        let lines = fs::read_to_string(version.path("tuning.jsonl")).unwrap();
        fs::write(version.path("reprinted.jsonl"), lines.replace(r#""fusion":""#, r#""fusion":"0"#)).unwrap();
        for target in [["--triple=x86_64-linux-gnu", "--cpu=x86-64"], ["--target=cuda", "--arch=sm_80"]] {
            let files = |flags: &[&str]| {
                version.xla_aot(&[&["compile", "step.hlo"], &target[..], flags].concat()).succeeds();
                manifest(&version, "step.aot")["files"].clone()
            };
            let tuned = |file: &str| {
                let load = format!("--xla_gpu_load_autotune_results_from={file}");
                files(&[&load, "--xla_gpu_require_complete_aot_autotune_results"])
            };
            let expected = tuned("tuning.jsonl");
            assert_ne!(expected, files(&[]), "{target:?}");
            for same_schedules in ["reprinted.jsonl", "tuning.version2.jsonl"] {
                assert_eq!(tuned(same_schedules), expected, "{same_schedules} for {target:?}");
            }
        }
    }
}

#[test]
fn golden_tests_pass() {
    for version in versions() {
        let report = version.xla_aot(&["test", "step.test.toml", "--emulate"]).succeeds();
        assert!(report.contains("3 passed"), "{report}");
    }
}

/// The caller has the old header. The old and the new object are both in the program, and share a thread pool.
#[test]
fn a_c_caller_links_with_a_new_object() {
    for version in versions() {
        version.xla_aot(&["compile", "step.hlo"]).succeeds();
        version.xla_aot(&["compile", "step.hlo", "--name=newer"]).succeeds();
        let old = format!("{ARCH}/step.o");
        for objects in [&["step.aot/step.o"][..], &["newer.aot/newer.o", &old], &[&old, "newer.aot/newer.o"]] {
            let mut cc = version.command("cc");
            Outcome::of(cc.args(["caller.c", "-I", ARCH]).args(objects).args(["-lm", "-lpthread"])).succeeds();
            assert_eq!(Outcome::of(&mut version.command("./a.out")).succeeds(), "128 512 -256\n");
        }
    }
}
