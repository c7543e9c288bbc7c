//! `compile` and `run`: their options, files, messages and exit statuses.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use std::fs::{self, File};

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");

const SCALE: &str = "HloModule scale
ENTRY main {
  x = f32[3] parameter(0)
  factor = f32[] parameter(1)
  factors = f32[3] broadcast(factor), dimensions={}
  scaled = f32[3] multiply(x, factors)
  positive = pred[3] compare(scaled, x), direction=GT
  ROOT results = (f32[3], pred[3]) tuple(scaled, positive)
}";
const SCALE_INPUTS: [&str; 4] = ["--input", "f32[3] {1, -2, 0.25}", "--input", "f32[] 2"];
const SCALED: &str = "f32[3] {2, -4, 0.5}\npred[3] {true, false, true}\n";

const NAMED: &str = "HloModule named
ENTRY main {
  weights = bf16[2] parameter(0)
  cube = f32[2,3,4] parameter(1)
  negated = bf16[2] negate(weights)
  corner = f32[1,1,2] slice(cube), slice={[1:2], [2:3], [2:4]}
  ROOT results = (bf16[2], f32[1,1,2]) tuple(negated, corner)
}";

const FEEDS: &str = "HloModule feeds
ENTRY main {
  start = token[] after-all()
  fed = (s32[2], token[]) infeed(start)
  x = s32[2] get-tuple-element(fed), index=0
  after_infeed = token[] get-tuple-element(fed), index=1
  receiving = (s32[2], u32[], token[]) recv(after_infeed), channel_id=3, is_host_transfer=true
  received = (s32[2], token[]) recv-done(receiving), channel_id=3, is_host_transfer=true
  y = s32[2] get-tuple-element(received), index=0
  after_recv = token[] get-tuple-element(received), index=1
  sum = s32[2] add(x, y)
  product = s32[2] multiply(x, y)
  after_outfeed = token[] outfeed(sum, after_recv), outfeed_shape=s32[2]
  sending = (s32[2], u32[], token[]) send(product, after_outfeed), channel_id=4, is_host_transfer=true
  sent = token[] send-done(sending), channel_id=4, is_host_transfer=true
  ROOT difference = s32[2] subtract(x, y)
}";

fn sandbox() -> Sandbox {
    Sandbox::with(&[
        ("scale.hlo", SCALE),
        ("named.hlo", NAMED),
        ("feeds.hlo", FEEDS),
        ("pair.hlo", "HloModule pair\nENTRY main { ROOT x = s32[2] parameter(0) }"),
        ("bounded.hlo", "HloModule bounded\nENTRY main { x = s32[2,<=3] parameter(0) ROOT y = s32[2,<=3] negate(x) }"),
        ("broken.hlo", "HloModule broken\nENTRY main {\n  ROOT y = f32[] negate(missing)\n}"),
    ])
}

fn interpret(sandbox: &Sandbox, module: &str, options: &[&str]) -> Outcome {
    sandbox.xla_aot(&[&["run", module, "--interpret"], options].concat())
}

fn scale(sandbox: &Sandbox, options: &[&str]) -> Outcome {
    interpret(sandbox, "scale.hlo", &[&SCALE_INPUTS, options].concat())
}

#[test]
fn results_are_printed_as_literals() {
    assert_eq!(scale(&sandbox(), &[]).succeeds(), SCALED);
}

#[test]
fn a_module_comes_from_standard_input() {
    let sandbox = sandbox();
    let mut command = sandbox.command(BINARY);
    command.args(["run", "-", "--interpret"]).args(SCALE_INPUTS).stdin(File::open(sandbox.path("scale.hlo")).unwrap());
    assert_eq!(Outcome::of(&mut command).succeeds(), SCALED);
}

#[test]
fn an_archive_binds_by_name_and_by_order() {
    let printed = interpret(&sandbox(), "named.hlo", &["--input", &testdata("arrays/mixed.npz")]).succeeds();
    assert_eq!(printed, "bf16[2] {-1, 2}\nf32[1,1,2] {{{22, 23}}}\n");
}

#[test]
fn wrong_inputs_are_named() {
    let sandbox = sandbox();
    let run = |inputs: &[&str]| {
        interpret(&sandbox, "scale.hlo", &inputs.iter().flat_map(|input| ["--input", input]).collect::<Vec<_>>())
    };
    run(&["f32[3] {1, 2, 3}"]).fails(2, "give parameter 1 (factor: f32[])");
    run(&["f32[3] {1, 2, 3}", "f32[] 1", "f32[] 2"]).fails(2, "the model takes 2 and got 3");
    run(&["f32[2] {1, 2}", "f32[] 1"]).fails(2, "parameter 0 (x: f32[3]) cannot take f32[2]");
    run(&["f32[3] {1, 2, 3}", "f64[] 1"]).fails(2, "parameter 1 (factor: f32[]) cannot take f64[]");
    run(&["absent.npy"]).fails(2, "cannot read absent.npy");
    run(&["inputs.csv"]).fails(2, "neither a .npy");
    run(&["f32[3] {1, two, 3}"]).fails(2, "two");
}

#[test]
fn written_results_can_be_expected() {
    let sandbox = sandbox();
    assert_eq!(scale(&sandbox, &["--output", "out.npz"]).succeeds(), "");
    assert_eq!(scale(&sandbox, &["--expect", "out.npz", "--rtol=0", "--atol=0"]).succeeds(), "");
    let other = ["--input", "f32[3] {1, -3, 0.5}", "--input", "f32[] 2", "--expect", "out.npz"];
    interpret(&sandbox, "scale.hlo", &other)
        .fails(1, "result 0 (f32[3]): 2 of 3 elements differ; the worst, at [1], is -6, expected -4");
    interpret(&sandbox, "scale.hlo", &[&other[..], &["--atol=2"]].concat()).succeeds();
    interpret(&sandbox, "scale.hlo", &[&other[..], &["--rtol=1"]].concat()).succeeds();
    scale(&sandbox, &SCALED.lines().flat_map(|result| ["--expect", result]).collect::<Vec<_>>()).succeeds();
    scale(&sandbox, &["--expect", "f32[3] {2, -4, 0.5}"]).fails(1, "the number of results is 2, expected 1");
}

#[test]
fn random_inputs_follow_their_seed() {
    let sandbox = sandbox();
    let run = |option| interpret(&sandbox, "scale.hlo", &[option]).succeeds();
    assert_eq!(run("--random-inputs"), run("--random-inputs=0"));
    assert_ne!(run("--random-inputs"), run("--random-inputs=1"));
}

#[test]
fn options_that_would_do_nothing_are_errors() {
    let sandbox = sandbox();
    scale(&sandbox, &["--rtol=1"]).fails(2, "--expect");
    scale(&sandbox, &["--expect=out.npz", "--atol=nan"]).fails(2, "a tolerance is finite");
    scale(&sandbox, &["--emulate"]).fails(2, "cannot be used with");
    scale(&sandbox, &["--target=cuda"]).fails(2, "no effect with --interpret");
    scale(&sandbox, &["--output=a.npz", "--outfeed=./a.npz"]).fails(2, "would both be written");
    sandbox.xla_aot(&["run", "scale.hlo", "--emulate"]).fails(2, "the target is cpu");
    sandbox.xla_aot(&["run", "scale.hlo", "--target=cuda", "--threads=2"]).fails(2, "the target is cuda");
    sandbox.xla_aot(&["run", ".", "--cpu=native"]).fails(2, "compiled already");
    sandbox.xla_aot(&["run", ".", "--interpret"]).fails(2, "--interpret takes a module");
    sandbox.xla_aot(&["run", "."]).fails(2, "is not an artifact");
}

#[test]
fn a_fault_in_a_module_is_located() {
    sandbox().xla_aot(&["compile", "broken.hlo"]).fails(2, "broken.hlo:3:");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = sandbox();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command(BINARY);
    Outcome::of(command.args(["run", "scale.hlo", "--interpret", "--random-inputs"]).stdout(writer)).succeeds();
}

#[test]
fn a_write_that_finds_no_room_keeps_the_earlier_file() {
    let sandbox = sandbox();
    fs::write(sandbox.path("out.npz"), "earlier").unwrap();
    fs::write(sandbox.path("large.hlo"), "ENTRY main { ROOT x = f32[100000] parameter(0) }").unwrap();
    for (blocks, module) in [(0, "scale.hlo"), (0, "large.hlo"), (100, "large.hlo")] {
        let script = format!(r#"ulimit -f {blocks}; "$0" run {module} --interpret --random-inputs -o out.npz"#);
        let outcome = sandbox.shell(&script);
        assert!(outcome.stderr.starts_with("error: ") && outcome.stderr.lines().count() == 1, "{outcome:?}");
        outcome.fails(3, "cannot write out.npz");
    }
    assert_eq!(fs::read(sandbox.path("out.npz")).unwrap(), b"earlier");
}

#[test]
fn running_out_of_memory_is_the_machines_lack() {
    let sandbox =
        Sandbox::with(&[("huge.hlo", "HloModule huge\nENTRY main { ROOT x = f32[100000000000] parameter(0) }")]);
    sandbox.shell(r#"ulimit -v 4000000; "$0" run huge.hlo --interpret --random-inputs"#).fails(3, "out of memory");
}

/// The ways to execute a module that need no GPU.
const EXECUTORS: [&[&str]; 3] =
    [&["--interpret"], &["--target=cpu"], &["--target=cuda", "--emulate", "--matmul-precision=highest"]];

#[test]
fn the_demo_model_gives_xlas_results() {
    let [module, inputs, results] = ["hlo", "in.npz", "out.npz"].map(|end| testdata(&format!("hlo/encoder.{end}")));
    for executor in EXECUTORS {
        sandbox().xla_aot(&[&["run", &module, "--input", &inputs, "--expect", &results], executor].concat()).succeeds();
    }
}

#[test]
fn a_bounded_parameter_takes_any_array_within_its_bounds() {
    let sandbox = sandbox();
    for executor in EXECUTORS {
        let run = |input| sandbox.xla_aot(&[&["run", "bounded.hlo", "--input", input], executor].concat());
        assert_eq!(run("s32[2,2] {{1, 2}, {3, 4}}").succeeds(), "s32[2,2] {{-1, -2}, {-3, -4}}\n");
        run("s32[1,2] {{1, 2}}").fails(2, "(x: s32[2,<=3]) cannot take s32[1,2]");
    }
}

#[test]
fn files_stand_in_for_the_host() {
    for executor in EXECUTORS {
        let sandbox = sandbox();
        let run = |options: &[&str]| {
            sandbox.xla_aot(&[&["run", "feeds.hlo", "--infeed=s32[2] {5, 7}"], executor, options].concat())
        };
        run(&[]).fails(2, "host channel 3, which has no array left");
        let printed = run(&["--recv=3=s32[2] {1, 2}"]).succeeds();
        assert_eq!(printed, "s32[2] {4, 5}\noutfeed: s32[2] {6, 9}\nchannel 4: s32[2] {5, 14}\n");
        run(&["--recv=3=s32[2] {1, 2}", "--outfeed=sum.npz", "--send=4=product.npy"]).succeeds();
        assert_eq!(interpret(&sandbox, "pair.hlo", &["--input=sum.npz"]).succeeds(), "s32[2] {6, 9}\n");
        assert_eq!(interpret(&sandbox, "pair.hlo", &["--input=product.npy"]).succeeds(), "s32[2] {5, 14}\n");
    }
}

#[test]
fn an_artifact_is_named_after_its_module_and_runs_without_it() {
    let sandbox = Sandbox::with(&[("my model-2.hlo", SCALE)]);
    assert_eq!(sandbox.xla_aot(&["compile", "my model-2.hlo"]).succeeds(), "");
    fs::remove_file(sandbox.path("my model-2.hlo")).unwrap();
    assert!(sandbox.path("my_model_2.aot/my_model_2.h").is_file());
    let run = |options: &[&str]| sandbox.xla_aot(&[&["run", "my_model_2.aot"], &SCALE_INPUTS[..], options].concat());
    assert_eq!(run(&["--threads=2"]).succeeds(), SCALED);
    assert!(run(&["--bench"]).succeeds().starts_with("median "));
    run(&["--target=cuda"]).fails(2, "which is for cpu");
    run(&["--emulate"]).fails(2, "the target is cpu");
    fs::write(sandbox.path("my_model_2.aot/my_model_2.o"), "damaged").unwrap();
    run(&[]).fails(2, "my_model_2.o does not match its checksum");
}

#[test]
fn a_failed_compile_leaves_the_earlier_artifact() {
    let sandbox = sandbox();
    sandbox.xla_aot(&["compile", "broken.hlo", "-o", "out"]).fails(2, "missing");
    assert!(!sandbox.path("out").exists());
    sandbox.xla_aot(&["compile", "scale.hlo", "-o", "out"]).succeeds();
    sandbox.xla_aot(&["compile", "broken.hlo", "--name=scale", "-o", "out"]).fails(2, "missing");
    sandbox.shell(r#"ulimit -f 1; "$0" compile pair.hlo --name=scale -o out"#).fails(3, "cannot write");
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 3);
    assert_eq!(sandbox.xla_aot(&[&["run", "out"], &SCALE_INPUTS[..]].concat()).succeeds(), SCALED);
}

#[test]
fn a_profile_names_each_kernel_and_costs_other_objects_nothing() {
    let module = r#"ENTRY main {
      x = f32[64,32] parameter(0)
      product = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}, metadata={op_name="gram"}
      ROOT y = f32[64,64] negate(product)
    }"#;
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    let profile = |model| sandbox.xla_aot(&["run", model, "--random-inputs", "--profile"]);
    assert!(profile("m.hlo").succeeds().lines().nth(1).unwrap().ends_with("  dot product  gram"));

    sandbox.xla_aot(&["compile", "m.hlo", "--emit=profile"]).succeeds();
    assert!(profile("m.aot").succeeds().contains("dot product"));
    let manifest = fs::read(sandbox.path("m.aot/manifest.json")).unwrap();
    let site = &serde_json::from_slice::<serde_json::Value>(&manifest).unwrap()["profile"][0];
    assert_eq!([&site["flops"], &site["bytes"]], [2 * 64 * 64 * 32 + 64 * 64, 4 * (64 * 32 + 64 * 64)]);

    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    profile("m.aot").fails(2, "--emit=profile");
    assert!(!fs::read(sandbox.path("m.aot/m.o")).unwrap().windows(7).any(|name| name == b"Profile"));
}

#[test]
fn a_custom_call_is_refused_or_noted_by_name() {
    let compile = |target: &str| {
        let module = format!(r#"ENTRY main {{ ROOT y = f32[4] custom-call(), custom_call_target="{target}" }}"#);
        Sandbox::with(&[("m.hlo", &module)]).xla_aot(&["compile", "m.hlo"])
    };
    for (target, what) in [
        ("tpu_custom_call", "a Pallas or Mosaic kernel for a TPU"),
        ("PartialReduce", "an operation of the TPU's compiler"),
        ("triton_kernel_call", "a Triton kernel"),
        ("__gpu$xla.gpu.triton", "a Triton kernel"),
        ("mosaic_gpu_v2", "a Mosaic GPU kernel"),
        ("__cudnn$fmhaSoftmax", "a library kernel of cuDNN"),
    ] {
        compile(target).fails(2, &format!("`{target}` is {what}"));
    }
    compile("triton_like").fails(0, "--custom-call-library to define: triton_like\n");
}

#[test]
fn a_comparison_that_tf32_may_have_failed_says_so() {
    let sandbox = sandbox();
    let module = "ENTRY main { x = f32[64,64] parameter(0)
        ROOT y = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1} }";
    fs::write(sandbox.path("dot.hlo"), module).unwrap();
    interpret(&sandbox, "dot.hlo", &["--random-inputs", "-o", "dot.npz"]).succeeds();
    interpret(&sandbox, "scale.hlo", &["--random-inputs", "-o", "scale.npz"]).succeeds();
    let emulate = |options: &[&str]| sandbox.xla_aot(&[&["run", "--target=cuda", "--emulate"], options].concat());
    let dot = ["dot.hlo", "--expect=dot.npz"];
    emulate(&[&dot[..], &["--random-inputs"]].concat()).fails(1, "--matmul-precision=highest");
    emulate(&[&dot[..], &["--random-inputs", "--matmul-precision=highest"]].concat()).succeeds();
    for without_tf32 in
        [&[&dot[..], &["--matmul-precision=highest"]].concat()[..], &["scale.hlo", "--expect=scale.npz"]]
    {
        let outcome = emulate(&[without_tf32, &["--random-inputs=1"]].concat());
        assert!(outcome.status == Some(1) && !outcome.stderr.contains("TF32"), "{outcome:?}");
    }
}
