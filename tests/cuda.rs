//! The CUDA target from the command line: in the emulator, and against a mock of the driver.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use xla_aot::{CompileOptions, ErrorKind, Module};

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");

/// Doubles `x` until its first element reaches 20, then adds a constant.
const DOUBLING: &str = "HloModule m
is_small {
  x = f32[3] parameter(0)
  head = f32[1] slice(x), slice={[0:1]}
  first = f32[] reshape(head)
  limit = f32[] constant(20)
  ROOT small = pred[] compare(first, limit), direction=LT
}
double {
  x = f32[3] parameter(0)
  ROOT doubled = f32[3] add(x, x)
}
ENTRY e {
  x = f32[3] parameter(0)
  large = f32[3] while(x), condition=is_small, body=double
  offsets = f32[3] constant({1, 2, 4})
  ROOT sum = f32[3] add(large, offsets)
}";
const INPUT: &str = "--input=f32[3] {3, 1, -1}";
const EXPECT: &str = "--expect=f32[3] {25, 10, -4}";
/// Without this, a small loop becomes a kernel, and the host has nothing to follow.
const APART: &str = "--xla_gpu_experimental_share_launches=false";

const TANGENT: &str = "HloModule m\nENTRY e {\n x = f64[2] parameter(0)\n ROOT y = f64[2] tan(x)\n}";

fn sandbox() -> Sandbox {
    Sandbox::with(&[("m.hlo", DOUBLING), ("tan.hlo", TANGENT)])
}

fn compile(sandbox: &Sandbox, options: &[&str]) -> Outcome {
    sandbox.xla_aot(&[&["compile", "m.hlo", "--target=cuda"], options].concat())
}

#[test]
fn the_emulator_gives_xlas_results() {
    for name in ["encoder", "exact_arithmetic"] {
        let [module, input, expected] = ["hlo", "in.npz", "out.npz"].map(|end| testdata(&format!("hlo/{name}.{end}")));
        let options = ["--target=cuda", "--emulate", "--matmul-precision=highest"];
        sandbox()
            .xla_aot(&[&["run", &module, "--input", &input, "--expect", &expected], &options[..]].concat())
            .succeeds();
    }
}

/// LLVM 22 drops the guard from `n < 64 ? x << n : 0`, and PTX's shift then ignores the high half of `n`.
#[test]
fn a_wide_shift_keeps_its_guard_in_the_ptx() {
    for op in ["shift-left", "shift-right-logical"] {
        let body = format!("x = u64[] parameter(0)\n n = u64[] parameter(1)\n ROOT y = u64[] {op}(x, n)");
        let sandbox = Sandbox::with(&[("m.hlo", &format!("HloModule m\nENTRY e {{\n {body}\n}}"))]);
        compile(&sandbox, &[]).succeeds();
        let ptx = fs::read_to_string(sandbox.path("m.aot/m.sm_80.ptx")).unwrap();
        assert!(ptx.contains("selp.b64"), "{ptx}");
    }
}

#[test]
fn an_artifact_runs_in_the_emulator_only_if_it_has_ptx() {
    let sandbox = sandbox();
    compile(&sandbox, &["--emit=cubin"]).succeeds();
    sandbox.xla_aot(&["run", "m.aot", "--emulate", INPUT]).fails(2, "--emit=emulator");
    for options in [&[][..], &["--emit=cubin,emulator"]] {
        compile(&sandbox, options).succeeds();
        sandbox.xla_aot(&["run", "m.aot", "--emulate", INPUT, EXPECT]).succeeds();
    }
}

#[test]
fn each_architecture_gets_ptx_and_a_cubin_and_the_same_bytes_every_time() {
    let (sandbox, module) = (sandbox(), testdata("hlo/encoder.hlo"));
    for dir in ["a", "b"] {
        sandbox.xla_aot(&["compile", &module, "--target=cuda", "--arch=sm_80,sm_90a", "-o", dir]).succeeds();
    }
    let read = |file: &str| fs::read(sandbox.path(file)).unwrap();
    // It holds the checksum of every other file.
    assert_eq!(read("a/manifest.json"), read("b/manifest.json"));
    for arch in ["sm_80", "sm_90a"] {
        assert!(read(&format!("a/encoder.{arch}.cubin")).starts_with(b"\x7fELF"));
        let ptx = String::from_utf8(read(&format!("a/encoder.{arch}.ptx"))).unwrap();
        assert!(ptx.contains(&format!(".target {arch}\n")) && ptx.contains("shfl.sync") && ptx.contains("bar.sync"));
    }
}

#[test]
fn a_module_without_kernels_compiles_and_runs() {
    let sandbox = Sandbox::with(&[("m.hlo", "HloModule m\nENTRY e {\n ROOT x = f32[3] parameter(0)\n}")]);
    sandbox.xla_aot(&["run", "m.hlo", "--target=cuda", "--emulate", INPUT, "--expect=f32[3] {3, 1, -1}"]).succeeds();
}

#[test]
fn an_unknown_architecture_is_refused_with_the_known_ones() {
    for arch in ["--arch=sm_99", "--arch=sm_80a", "--arch=80", "--arch=sm_80,"] {
        compile(&sandbox(), &[arch]).fails(2, "the architectures are sm_75, sm_80");
    }
}

#[test]
fn without_ptxas_the_fix_is_given() {
    let sandbox = sandbox();
    let mut bare = sandbox.command(BINARY);
    bare.env_clear().env("HOME", sandbox.path("")).args(["compile", "m.hlo", "--target=cuda"]);
    Outcome::of(&mut bare).fails(3, "run xla-aot's scripts/setup");
    assert!(!sandbox.path("m.aot").exists());
}

/// A ptxas that reports `release`, and runs the shell command `assemble` when it is given PTX.
fn install_ptxas(sandbox: &Sandbox, release: &str, assemble: &str) {
    fs::create_dir_all(sandbox.path("toolkit/bin")).unwrap();
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] || {{ {assemble}; }}\necho 'Cuda compilation tools, release {release}, V0'\n"
    );
    // Through another process: a test that forks meanwhile would hold the file open for writing.
    fs::write(sandbox.path("script"), script).unwrap();
    Outcome::of(sandbox.command("cp").args(["script", "toolkit/bin/ptxas"])).succeeds();
    fs::set_permissions(sandbox.path("toolkit/bin/ptxas"), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_tool_that_is_named_is_never_passed_over() {
    let sandbox = sandbox();
    compile(&sandbox, &["--xla_ptxas_path=ptxas"]).fails(3, "correct --xla_ptxas_path");
    compile(&sandbox, &["--xla_cuda_data_dir=toolkit"]).fails(3, "toolkit, which is not a folder");
    compile(&sandbox, &["--xla_cuda_data_dir=."]).fails(3, "correct --xla_cuda_data_dir");
    install_ptxas(&sandbox, "11.8", "true");
    compile(&sandbox, &["--xla_cuda_data_dir=toolkit"]).fails(3, "is from CUDA 11.8, but 12.1 or later is needed");

    install_ptxas(&sandbox, "13.0", "true");
    let compile_tan = || sandbox.xla_aot(&["compile", "tan.hlo", "--target=cuda", "--xla_cuda_data_dir=toolkit"]);
    compile_tan().fails(3, "cannot read toolkit/nvvm/libdevice/libdevice.10.bc");
    fs::create_dir_all(sandbox.path("toolkit/nvvm/libdevice")).unwrap();
    fs::write(sandbox.path("toolkit/nvvm/libdevice/libdevice.10.bc"), "a failed download").unwrap();
    compile_tan().fails(3, "is not libdevice");
}

#[test]
fn ptx_that_ptxas_refuses_is_an_internal_error() {
    let sandbox = sandbox();
    install_ptxas(&sandbox, "13.0", "echo 'Parsing error near add' >&2; exit 255");
    let message = "internal error: ptxas failed for sm_80 (exit status: 255): Parsing error near add\n\
        note: this is a bug in xla-aot";
    compile(&sandbox, &["--xla_cuda_data_dir=toolkit"]).fails(4, message);
    assert!(!sandbox.path("m.aot").exists());

    let options = CompileOptions::cuda().flag("xla_gpu_cuda_data_dir", sandbox.path("toolkit").display());
    let error = Module::read(sandbox.path("m.hlo")).unwrap().compile(&options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Internal);
    assert!(error.to_string().starts_with(message), "{error}");
}

#[test]
fn a_ptxas_that_is_killed_or_starved_is_the_machines_fault() {
    let sandbox = sandbox();
    // The messages and statuses are those of ptxas 13.0 under `ulimit -v`, and on a full disk.
    for (assemble, message) in [
        ("kill -KILL $$", "ptxas failed for sm_80 (signal: 9"),
        ("exit 137", "when memory runs out"),
        ("echo 'ptxas fatal   : Memory allocation failure' >&2; exit 255", "it ran out of memory"),
        ("echo 'out of dynamic memory in ptx_scan_bytes()' >&2; exit 2", "it ran out of memory"),
        ("echo 'ptxas fatal   : Internal error: writing file' >&2; exit 255", "it ran out of space"),
    ] {
        install_ptxas(&sandbox, "13.0", assemble);
        compile(&sandbox, &["--xla_cuda_data_dir=toolkit"]).fails(3, message);
    }
}

#[test]
fn without_a_gpu_the_fix_is_given() {
    let sandbox = sandbox();
    let mut run = sandbox.command(BINARY);
    // So that a machine with a driver has no GPU either.
    run.env("CUDA_VISIBLE_DEVICES", "").args(["run", "m.hlo", "--target=cuda", INPUT]);
    Outcome::of(&mut run).fails(3, "run the kernels on the CPU with --emulate");
}

/// `m.aot`, and a `libcuda.so` that can run it.
fn with_mock_driver(module: &str, options: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    compile(&sandbox, options).succeeds();
    sandbox.install_mock_driver();
    sandbox
}

/// The outcome, and the mock's log.
fn run_on_mock(sandbox: &Sandbox, capability: &str, failure: &str) -> (Outcome, String) {
    on_mock(sandbox, &["run", "m.aot", INPUT, EXPECT], &[("MOCK_CAPABILITY", capability), ("MOCK_FAIL", failure)])
}

fn on_mock(sandbox: &Sandbox, arguments: &[&str], variables: &[(&str, &str)]) -> (Outcome, String) {
    let run = sandbox.on_mock_driver(sandbox.command(BINARY).args(arguments).envs(variables.iter().copied()), "m.aot");
    (run.outcome, run.log)
}

#[test]
fn the_driver_pads_arrays_and_sets_sizes_on_its_stream() {
    let square = fs::read_to_string(testdata("entries/square.mlir")).unwrap();
    let sandbox = with_mock_driver(&square, &["--dim=b=2..3", "--dim=n=2..4", "--dim=m=2..4"]);
    for [b, n, m] in [[3, 4, 4], [2, 4, 4], [3, 3, 4], [2, 4, 3], [2, 2, 3]] {
        let sizes = [format!("--dim=b={b}"), format!("--dim=n={n}"), format!("--dim=m={m}"), "--random-inputs".into()];
        let sizes = sizes.each_ref().map(String::as_str);
        sandbox.xla_aot(&[&["run", "m.hlo", "--interpret", "--output=y.npy"], &sizes[..]].concat()).succeeds();
        let (outcome, log) = on_mock(&sandbox, &[&["run", "m.aot", "--expect=y.npy"], &sizes[..]].concat(), &[]);
        assert_eq!((outcome.succeeds().as_str(), log.as_str()), ("", "cubin 80\nleaked 0\n"));
    }
}

#[test]
fn the_driver_gets_the_best_cubin_or_else_the_ptx() {
    let sandbox = with_mock_driver(DOUBLING, &["--arch=sm_90a,sm_80,sm_86"]);
    for (capability, loaded) in [("80", "cubin 80"), ("89", "cubin 86"), ("90", "cubin 90"), ("120", "ptx 86")] {
        let (outcome, log) = run_on_mock(&sandbox, capability, "");
        outcome.succeeds();
        assert_eq!(log, format!("{loaded}\nleaked 0\n"));
    }
    run_on_mock(&sandbox, "75", "").0.fails(3, "which Mock GPU 0 cannot run; compile with --arch=sm_75");

    let (outcome, log) = run_on_mock(&sandbox, "90", "cuModuleLoadData=200");
    assert!(outcome.status == Some(0) && outcome.stderr.contains("compiling the PTX instead"), "{outcome:#?}");
    assert_eq!(log, "ptx 90\nleaked 0\n");
}

#[test]
fn every_failure_of_the_driver_is_reported() {
    let sandbox = with_mock_driver(DOUBLING, &[APART]);
    for (failure, status, message) in [
        ("cuInit=100", 3, "no usable GPU: CUDA_ERROR_NO_DEVICE (as planned)"),
        ("cuDevicePrimaryCtxRetain=46", 3, "wait for the process that holds the GPU"),
        ("cuStreamCreate=1", 2, "cannot create a stream"),
        ("cuModuleLoadData=222", 3, "driver 580 or later"),
        ("cuModuleGetFunction=500", 2, "cannot find kernel"),
        ("cuMemAlloc_v2=2", 3, "CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuMemcpyHtoDAsync_v2=1", 2, "cannot copy to the GPU"),
        ("cuMemcpyDtoDAsync_v2=1", 2, "cannot copy within the GPU"),
        ("cuMemcpyDtoHAsync_v2=700", 2, "cannot copy from the GPU: CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("cuLaunchKernelEx=701", 2, "cannot launch kernel"),
        ("cuStreamSynchronize=700", 2, "cannot finish the GPU's work"),
    ] {
        let (outcome, log) = run_on_mock(&sandbox, "80", failure);
        outcome.fails(status, message);
        assert!(log.is_empty() || log.ends_with("leaked 0\n"), "{failure}: {log}");
    }
}

#[test]
fn a_kernels_fault_is_not_repeated_for_all_that_cannot_be_freed() {
    let sandbox = with_mock_driver(DOUBLING, &[APART]);
    let warns = |status| run_on_mock(&sandbox, "80", &format!("cuModuleUnload={status}")).0.stderr.contains("unload");
    assert_eq!([1, 700].map(warns), [true, false]);
}

/// Turns `x` round and adds 1 to it, and turns `y` round and adds `x` to it, 3000 times.
const COUNTED: &str = "HloModule m
is_early {
  state = (s32[], f32[40], f32[40]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(3000)
  ROOT early = pred[] compare(i, limit), direction=LT
}
step {
  state = (s32[], f32[40], f32[40]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[40] get-tuple-element(state), index=1
  y = f32[40] get-tuple-element(state), index=2
  one = s32[] constant(1)
  next_i = s32[] add(i, one)
  unit = f32[] constant(1)
  ones = f32[40] broadcast(unit), dimensions={}
  turned_x = f32[40] reverse(x), dimensions={0}
  turned_y = f32[40] reverse(y), dimensions={0}
  next_x = f32[40] add(turned_x, ones)
  next_y = f32[40] add(turned_y, x)
  ROOT next = (s32[], f32[40], f32[40]) tuple(next_i, next_x, next_y)
}
ENTRY e {
  zero = s32[] constant(0)
  x = f32[40] iota(), iota_dimension=0
  first = (s32[], f32[40], f32[40]) tuple(zero, x, x)
  ROOT last = (s32[], f32[40], f32[40]) while(first), condition=is_early, body=step
}";

#[test]
fn a_counted_loop_replays_a_graph_and_never_waits() {
    let sandbox = with_mock_driver(COUNTED, &[APART]);
    sandbox.xla_aot(&["run", "m.hlo", "--interpret", "--output=expected.npz"]).succeeds();
    let run = |failure| on_mock(&sandbox, &["run", "m.aot", "--expect=expected.npz"], &[("MOCK_FAIL", failure)]);
    let (outcome, log) = run("");
    outcome.succeeds();
    assert_eq!(log, "cubin 80\nleaked 0\n");
    // It waits for the constants, for the whole program, and for each of three results.
    assert_eq!(fs::read_to_string(sandbox.path("counts")).unwrap(), "1 recorded, 2999 replayed, 5 waits\n");

    for (failure, message) in [
        ("cuStreamBeginCapture_v2=1", "cannot record a CUDA graph"),
        ("cuStreamEndCapture=901", "cannot record a CUDA graph"),
        ("cuGraphInstantiateWithFlags=1", "cannot record a CUDA graph"),
        ("cuGraphLaunch=1", "cannot launch a CUDA graph"),
    ] {
        let (outcome, log) = run(failure);
        outcome.fails(2, message);
        assert!(log.ends_with("leaked 0\n"), "{failure}: {log}");
    }
}

#[test]
fn cublas_is_called_as_its_header_asks_and_its_failures_are_reported() {
    let module = fs::read_to_string(testdata("hlo/library/layers.hlo")).unwrap();
    let sandbox = with_mock_driver(&module, &["--xla_gpu_enable_triton_gemm=false"]);
    sandbox.install_mock_cublas();
    sandbox.xla_aot(&["run", "m.hlo", "--interpret", "--random-inputs", "--output=expected.npz"]).succeeds();
    let arguments = ["run", "m.aot", "--random-inputs", "--expect=expected.npz"];
    let run = |failure| on_mock(&sandbox, &arguments, &[("MOCK_FAIL", failure)]);
    let (outcome, log) = run("");
    outcome.succeeds();
    assert_eq!(log, "cubin 80\nleaked 0\n");

    // Later calls replay one graph, with every trip's addresses in it.
    let (outcome, _) = on_mock(&sandbox, &[&arguments[..], &["--bench"]].concat(), &[]);
    outcome.succeeds();
    assert!(fs::read_to_string(sandbox.path("counts")).unwrap().starts_with("1 recorded"));

    for (failure, message) in [
        ("cublasLtCreate=1", "cannot start cuBLASLt"),
        ("cublasLtMatrixLayoutCreate=3", "CUBLAS_STATUS_ALLOC_FAILED"),
        ("cublasLtMatmulAlgoGetHeuristic=15", "cuBLASLt cannot plan a product of f32 with m=27, n=21 and k=27"),
        ("cublasLtMatmul=13", "cuBLASLt cannot compute"),
    ] {
        let (outcome, log) = run(failure);
        outcome.fails(2, message);
        assert!(log.ends_with("leaked 0\n"), "{failure}: {log}");
    }
}

#[test]
fn a_sort_loses_nothing_to_a_comparator_that_nan_confuses() {
    let module = "HloModule m
less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  c = s32[] parameter(2)
  d = s32[] parameter(3)
  ROOT r = pred[] compare(a, b), direction=LT
}
add {
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  ROOT r = s32[] add(a, b)
}
ENTRY e {
  x = f32[9] constant({5, nan, 1, 7, nan, 3, 2, nan, 0})
  bits = s32[9] parameter(0)
  sorted = (f32[9], s32[9]) sort(x, bits), dimensions={0}, to_apply=less
  moved = s32[9] get-tuple-element(sorted), index=1
  zero = s32[] constant(0)
  ROOT all = s32[] reduce(moved, zero), dimensions={0}, to_apply=add
}";
    let (input, expect) = ("--input=s32[9] {1, 2, 4, 8, 16, 32, 64, 128, 256}", "--expect=s32[] 511");
    Sandbox::with(&[("m.hlo", module)])
        .xla_aot(&["run", "m.hlo", "--target=cuda", "--emulate", input, expect])
        .succeeds();
}
