//! XLA's flags and PyTorch/XLA's variables, from the command line. `golden/` pins what each pass does.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use serde_json::Value;
use std::fs;

const MODULE: &str = r#"HloModule tiny
ENTRY main {
  x = f32[12] parameter(0), metadata={op_name="input"}
  steps = f32[12] constant({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})
  ROOT sum = add(x, steps), metadata={op_name="layer/add"}
}"#;
const UNSUPPORTED: &str = r#"HloModule broken
ENTRY main { ROOT x = f32[] custom-call(), custom_call_target="lapack_sggev_ffi" }"#;

fn sandbox() -> Sandbox {
    Sandbox::with(&[("m.hlo", MODULE), ("broken.hlo", UNSUPPORTED)])
}

fn with(sandbox: &Sandbox, variables: &[(&str, &str)], arguments: &[&str]) -> Outcome {
    Outcome::of(sandbox.command(env!("CARGO_BIN_EXE_xla-aot")).envs(variables.iter().copied()).args(arguments))
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

fn manifest(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&read(sandbox, "m.aot/manifest.json")).unwrap()
}

/// Standard error, of a command that succeeds.
#[track_caller]
fn remarks(outcome: Outcome) -> String {
    assert_eq!(outcome.status, Some(0), "{outcome:#?}");
    outcome.stderr
}

/// The names of the dumps, without `module_0000.tiny.`.
fn dumps(sandbox: &Sandbox, flags: &[&str]) -> Vec<String> {
    fs::remove_dir_all(sandbox.path("dumps")).ok();
    sandbox.xla_aot(&[&["compile", "m.hlo", "--xla_dump_to=dumps"], flags].concat()).succeeds();
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let files = fs::read_dir(sandbox.path("dumps")).into_iter().flatten();
    let mut names: Vec<String> = files.map(|entry| name(entry).replace("module_0000.tiny.", "")).collect();
    names.sort();
    names
}

#[test]
fn the_command_line_wins_over_xla_flags_and_the_manifest_records_both() {
    let sandbox = sandbox();
    let inherited = [("XLA_FLAGS", "--xla_gpu_dot_merger_threshold_mb=1 --xla_allow_excess_precision")];
    with(&sandbox, &inherited, &["compile", "m.hlo", "--xla_gpu_dot_merger_threshold_mb=2"]).succeeds();
    let options = &manifest(&sandbox)["options"];
    assert_eq!([&options["xla_gpu_dot_merger_threshold_mb"], &options["xla_allow_excess_precision"]], ["2", "true"]);
}

#[test]
fn a_flag_is_noted_warned_of_or_refused() {
    let sandbox = sandbox();
    let compile = |flags| with(&sandbox, &[("XLA_FLAGS", flags)], &["compile", "m.hlo"]);
    let note = remarks(compile("--xla_cpu_enable_fast_math=false --xla_gpu_enable_nccl_comm_splitting"));
    assert!(
        note.starts_with("note: ") && note.lines().count() == 1 && note.contains("xla_cpu_enable_fast_math"),
        "{note}"
    );
    let warning = remarks(compile("--xla_allow_excess_precision stray"));
    assert!(warning.starts_with("warning: ") && warning.contains("stray"), "{warning}");
    compile("--xla_gpu_dot_merger_treshold_mb=1").fails(2, "xla_gpu_dot_merger_threshold_mb");
    compile("--xla_gpu_dot_merger_threshold_mb=lots").fails(2, "lots");
    sandbox.xla_aot(&["compile", "m.hlo", "--xla_dump_too=x"]).fails(2, "xla_dump_to");
    sandbox.xla_aot(&["compile", "m.hlo", "--xla_disable_hlo_passes=fuse"]).fails(2, "no code can be generated");
}

#[test]
fn flags_that_choose_passes_or_add_files_leave_the_numbers_alone() {
    let [module, input, expected] = ["hlo", "in.npz", "out.npz"].map(|end| testdata(&format!("hlo/encoder.{end}")));
    for flags in [
        &["--xla_disable_hlo_passes=merge-dots,split-reductions", "--xla_allow_excess_precision"][..],
        &["--xla_enable_hlo_passes_only=orient-dots", "--xla_gpu_embed_ir", "--xla_dump_to=dumps"],
    ] {
        sandbox().xla_aot(&[&["run", &module, "--input", &input, "--expect", &expected], flags].concat()).succeeds();
    }
}

#[test]
fn excess_precision_skips_only_the_rounding_between_steps() {
    let module = testdata("hlo/rounding.hlo");
    let run = ["run", &module, "--input=bf16[2] {256, 2}", "--input=bf16[2] {1, 1}"];
    assert_eq!(sandbox().xla_aot(&run).succeeds(), "bf16[2] {0, 1}\n");
    assert_eq!(
        sandbox().xla_aot(&[&run[..], &["--xla_allow_excess_precision"]].concat()).succeeds(),
        "bf16[2] {1, 1}\n"
    );
}

#[test]
fn the_ir_is_embedded_under_either_spelling() {
    let sandbox = sandbox();
    for (flag, is_there) in
        [("--xla_gpu_embed_ir", true), ("--xla_gpu_embed_ir=false", false), ("--xla_embed_ir_in_executable", true)]
    {
        sandbox.xla_aot(&["compile", "m.hlo", flag]).succeeds();
        assert_eq!(fs::read_to_string(sandbox.path("m.aot/m.ll")).is_ok_and(|ir| ir.contains("fadd")), is_there);
    }
}

#[test]
fn dumps_have_xlas_names() {
    let sandbox = sandbox();
    let after = |device: &str| {
        ["-buffer-assignment", "-memory-usage-report", ""].map(|part| format!("{device}_after_optimizations{part}.txt"))
    };
    let [cpu, cuda] = [after("cpu"), after("sm_9.0a_gpu")];
    let code = ["ir-no-opt.ll", "ir-with-opt.ll"];
    let (before, order) = ("before_optimizations.txt", "thunk_sequence.txt");
    assert_eq!(dumps(&sandbox, &[]), [before, &cpu[0], &cpu[1], &cpu[2], code[0], code[1], "obj-file.o", order]);
    let for_cuda = dumps(&sandbox, &["--target=cuda", "--arch=sm_90a"]);
    assert_eq!(for_cuda, [before, code[0], code[1], "ptx", &cuda[0], &cuda[1], &cuda[2], order]);
}

#[test]
fn each_companion_flag_changes_the_dumps() {
    let sandbox = sandbox();
    let has = |flags: &[&str], name: &str| dumps(&sandbox, flags).iter().any(|dump| dump.ends_with(name));
    for (flag, ending) in [("proto", "hlo.pb"), ("dot", "dot"), ("html", "html")] {
        let flag = format!("--xla_dump_hlo_as_{flag}");
        assert!(has(&[&flag], &format!("before_optimizations.{ending}")) && !has(&[&flag], "before_optimizations.txt"));
    }
    assert!(has(&["--xla_dump_hlo_as_proto", "--xla_dump_hlo_as_text"], "before_optimizations.txt"));
    sandbox.xla_aot(&["check", "dumps/module_0000.tiny.before_optimizations.hlo.pb"]).succeeds();
    assert!(has(&["--xla_dump_hlo_pass_re=^fuse$"], "after_fuse.before_share-computations.txt"));
    assert!(has(&["--xla_dump_emitter_re=obj"], "obj-file.o") && !has(&["--xla_dump_emitter_re=obj"], ".ll"));
    assert!(has(&["--xla_dump_hlo_module_re=in"], ".txt") && !has(&["--xla_dump_hlo_module_re=^in"], ".txt"));
    assert!(dumps(&sandbox, &["--xla_dump_include_timestamp"])[0].starts_with(|first: char| first.is_ascii_digit()));

    let text = |flags: &[&str]| {
        dumps(&sandbox, flags);
        let text = read(&sandbox, "dumps/module_0000.tiny.before_optimizations.txt");
        ["10, 11}", "layer/add"].map(|part| text.contains(part))
    };
    assert_eq!(text(&[]), [false, true]);
    assert_eq!(text(&["--xla_dump_large_constants", "--xla_dump_disable_metadata"]), [true, false]);
    let printed = sandbox.xla_aot(&["compile", "m.hlo", "--xla_dump_to=-"]).succeeds();
    assert!(printed.contains("*** Begin module_0000.tiny.before_optimizations.txt ***"));
}

#[test]
fn a_modules_name_cannot_lead_a_dump_out_of_its_folder() {
    let sandbox = Sandbox::with(&[(
        "m.mlir",
        "module @\"../../up\" { func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> } }",
    )]);
    sandbox.xla_aot(&["compile", "m.mlir", "--xla_dump_to=dumps"]).succeeds();
    assert!(fs::read_dir(sandbox.path("dumps")).unwrap().count() >= 8);
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 3);
}

#[test]
fn xla_compiles_options_are_accepted() {
    let sandbox = sandbox();
    let options =
        ["--platform=cpu", "--target_triple=x86_64-linux-gnu", "--target_cpu=x86-64", "--target_features=+sse4.2"];
    sandbox
        .xla_aot(
            &[&["compile", "--module_file=m.hlo", "--num_replicas=2", "--num_partitions=1"], &options[..]].concat(),
        )
        .succeeds();
    assert_eq!(manifest(&sandbox)["devices"]["replicas"], 2);
}

#[test]
fn opt_takes_hlo_opts_options() {
    let sandbox = Sandbox::with(&[("m.hlo", MODULE), ("two.hlo", &format!("{MODULE}\n// -----\n{MODULE}"))]);
    let opt = |arguments: &[&str]| sandbox.xla_aot(&[&["opt"], arguments].concat()).succeeds();
    assert_eq!(opt(&["two.hlo", "--split-input-file", "--passes=algsimp,fusion"]).matches(" fusion(").count(), 2);
    assert!(opt(&["--list-passes"]).contains("merge-dots"));
    for platform in ["--platform=cpu", "--platform=gpu"] {
        for stage in opt(&["--list-stages", platform]).lines() {
            assert!(opt(&["m.hlo", platform, "--stage", stage]).len() > 50, "{stage}");
        }
    }
}

#[test]
fn variables_choose_the_target() {
    let sandbox = sandbox();
    with(&sandbox, &[("PJRT_DEVICE", "CUDA")], &["compile", "m.hlo"]).succeeds();
    assert_eq!(manifest(&sandbox)["target"], "cuda");
    with(&sandbox, &[("PJRT_DEVICE", "TPU")], &["compile", "m.hlo"]).fails(2, "PJRT_DEVICE");
    with(&sandbox, &[("PJRT_DEVICE", "TPU")], &["compile", "m.hlo", "--target=cpu"]).succeeds();
    with(&sandbox, &[("PJRT_SELECT_DEFAULT_DEVICE", "0")], &["compile", "m.hlo"]).fails(2, "give --target");
}

#[test]
fn variables_save_each_graph_and_those_that_fail_or_are_slow() {
    let sandbox = sandbox();
    let saving =
        [("XLA_SAVE_TENSORS_FILE", "graphs"), ("XLA_SAVE_TENSORS_FMT", "hlo"), ("XLA_DUMP_POST_OPTIMIZATIONS", "1")];
    for variables in [&saving[..2], &saving] {
        with(&sandbox, variables, &["compile", "m.hlo"]).succeeds();
    }
    let graphs = read(&sandbox, "graphs");
    assert_eq!(["## BEGIN_GRAPH", " fusion("].map(|part| graphs.matches(part).count()), [2, 1]);

    let failing = [("XLA_SAVE_HLO_FILE", "failed.hlo"), ("XLA_DUMP_HLO_GRAPH", "1")];
    with(&sandbox, &failing, &["compile", "broken.hlo"]).fails(2, "this module failed:\nHloModule %broken");
    assert!(read(&sandbox, "failed.hlo").contains("lapack_sggev_ffi"));

    let slow = |seconds| [("XLA_COMPILE_TIME_THRESHOLD", seconds), ("XLA_SLOW_COMPILE_HLO_FOLDER", "slow")];
    with(&sandbox, &slow("1000"), &["compile", "m.hlo"]).succeeds();
    assert!(remarks(with(&sandbox, &slow("0"), &["compile", "m.hlo"])).contains("XLA_COMPILE_TIME_THRESHOLD"));
    assert_eq!(fs::read_dir(sandbox.path("slow")).unwrap().count(), 1);
}

#[test]
fn variables_and_timings_report_each_step() {
    let (sandbox, run) = (sandbox(), ["run", "m.hlo", "--random-inputs"]);
    with(&sandbox, &[("XLA_METRICS_FILE", "metrics"), ("XLA_METRICS_PERCENTILES", "0.25")], &run).succeeds();
    let metrics = read(&sandbox, "metrics");
    assert!(
        ["Metric: CompileTime", "Metric: ExecuteTime", "Percentiles: 25%="].iter().all(|part| metrics.contains(part)),
        "{metrics}"
    );
    assert!(remarks(with(&sandbox, &[("PT_XLA_DEBUG", "1")], &run)).contains("  ExecuteTime\n"));
    assert!(remarks(sandbox.xla_aot(&["compile", "m.hlo", "--timings"])).contains("  fuse\n"));
}

#[test]
fn tensorflows_variables_set_the_log() {
    let sandbox = sandbox();
    let log = |variables: &[(&str, &str)]| remarks(with(&sandbox, variables, &["compile", "m.hlo"]));
    let stray = ("XLA_FLAGS", "--xla_allow_excess_precision stray");
    assert_eq!(log(&[stray, ("TF_CPP_MIN_LOG_LEVEL", "2")]), "");
    assert!(log(&[stray, ("TF_CPP_LOG_THREAD_ID", "1")]).starts_with("[ThreadId("));
    assert!(!log(&[("TF_CPP_MIN_LOG_LEVEL", "0")]).contains("after fuse:"));
    assert!(log(&[("TF_CPP_MIN_LOG_LEVEL", "0"), ("TF_CPP_VMODULE", "manager=1")]).contains("after fuse:"));
}

#[test]
fn no_log_level_hides_a_warning_about_values() {
    for (module, warning) in [
        ("ENTRY main { ROOT c = f32[8] constant(1) }", "the other elements are zero"),
        ("ENTRY main { ROOT c = f32[80] constant({...}) }", "its results mean nothing"),
        ("ENTRY main { ROOT x = f32[2,3]{0,1} parameter(0) }", "row-major"),
    ] {
        for level in ["2", "3"] {
            let (sandbox, check) =
                (Sandbox::with(&[("m.hlo", module)]), ["check", "m.hlo", "--elided-constants=random"]);
            assert!(remarks(with(&sandbox, &[("TF_CPP_MIN_LOG_LEVEL", level)], &check)).contains(warning));
        }
    }
}
