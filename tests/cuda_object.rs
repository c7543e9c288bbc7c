//! CUDA objects in C and C++ programs, on the stand-in driver. Their results must be the interpreter's, and they must
//! ask the same of the driver as `run` does.
#![cfg(feature = "compiler")]

mod common;

use common::mock_driver::MockRun;
use common::{Outcome, Sandbox, lacks, testdata};
use regex_lite::{Captures, Regex};
use std::fs;
use xla_aot::{Artifact, ElementType, Shape};

const BINARY: &str = env!("CARGO_BIN_EXE_xla-aot");
/// The one that `cuda_runner.c` gives.
const SEED: u64 = 0x12_3456_789a;
/// Without this, a small loop or branch becomes a kernel, and the host has nothing to follow.
const APART: &str = "--xla_gpu_experimental_share_launches=false";

/// Doubles `x` until its first element reaches 20, then adds a constant.
const DOUBLING: &str = "HloModule doubling
is_small { x = f32[3] parameter(0)  head = f32[1] slice(x), slice={[0:1]}  first = f32[] reshape(head)
  limit = f32[] constant(20)  ROOT small = pred[] compare(first, limit), direction=LT }
double { x = f32[3] parameter(0)  ROOT doubled = f32[3] add(x, x) }
ENTRY e { x = f32[3] parameter(0)  large = f32[3] while(x), condition=is_small, body=double
  offsets = f32[3] constant({1, 2, 4})  ROOT sum = f32[3] add(large, offsets) }";

const STEP: &str = "HloModule step, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY e { sum = f32[4] parameter(0)  x = f32[4] parameter(1)  offsets = f32[4] constant({1, 2, 3, 4})
  term = f32[4] add(x, offsets)  ROOT next = f32[4] add(sum, term) }";

/// Takes each of three branches in turn, and then the last for numbers that name none. It also hands back its
/// parameter, an array with no elements and a constant.
const BRANCHING: &str = "HloModule branching
turn { x = f32[40] parameter(0)  ROOT y = f32[40] reverse(x), dimensions={0} }
square { x = f32[40] parameter(0)  ROOT y = f32[40] multiply(x, x) }
negate { x = f32[40] parameter(0)  ROOT y = f32[40] negate(x) }
is_early { state = (s32[], f32[40]) parameter(0)  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(5)  ROOT early = pred[] compare(i, limit), direction=LT }
step { state = (s32[], f32[40]) parameter(0)  i = s32[] get-tuple-element(state), index=0
  x = f32[40] get-tuple-element(state), index=1  one = s32[] constant(1)  j = s32[] add(i, one)
  y = f32[40] conditional(i, x, x, x), branch_computations={turn, square, negate}
  ROOT next = (s32[], f32[40]) tuple(j, y) }
ENTRY e { x = f32[40] parameter(0)  none = f32[0] parameter(1)  start = s32[] constant(-1)
  first = (s32[], f32[40]) tuple(start, x)  last = (s32[], f32[40]) while(first), condition=is_early, body=step
  y = f32[40] get-tuple-element(last), index=1  few = f32[3] constant({1, 2, 4})
  ROOT all = (f32[40], f32[40], f32[0], f32[3]) tuple(y, x, none, few) }";

const NOISE: &str = "HloModule noise
ENTRY e { low = f32[] constant(0)  high = f32[] constant(1)
  ROOT drawn = f32[5] rng(low, high), distribution=rng_uniform }";

const FEED: &str = "HloModule feed
ENTRY e { x = s32[1,3] parameter(0)  start = token[] after-all()  fed = (s32[1,3], token[]) infeed(start)
  data = s32[1,3] get-tuple-element(fed), index=0  after = token[] get-tuple-element(fed), index=1
  sum = s32[1,3] add(x, data)  ROOT sent = token[] outfeed(sum, after), outfeed_shape=s32[1,3] }";

const SOME: &str = r#"HloModule some
ENTRY e { n = s32[] parameter(0)  all = s32[4] constant({1, 10, 100, 1000})
  some = s32[<=4] set-dimension-size(all, n), dimensions={0}
  ROOT sum = s32[] custom-call(some), custom_call_target="xla_ffi_python_gpu_callback",
    api_version=API_VERSION_TYPED_FFI, backend_config={index = 0 : ui64} }"#;

fn compile(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    sandbox.xla_aot(&[&["compile", "--target=cuda", "--emit=obj"], arguments].concat())
}

/// Builds `./program` from a file in `c/` and the objects of these models.
fn link(sandbox: &Sandbox, compiler: &[&str], source: &str, models: &[&str]) {
    let mut command = sandbox.command(compiler[0]);
    command.args(&compiler[1..]).args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings", "-I."]);
    command.arg(format!("{}/tests/c/{source}", env!("CARGO_MANIFEST_DIR"))).args(["-x", "none", "-o", "program"]);
    command.args(models.iter().flat_map(|name| [format!("-I{name}.aot"), format!("{name}.aot/{name}.o")]));
    Outcome::of(command.args(["-ldl", "-lpthread"])).succeeds();
}

/// A sandbox with the driver, and `NAME.aot` for each model.
fn with_models(models: &[(&str, &str)], options: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.install_mock_driver();
    for (name, text) in models {
        let file = format!("{name}.hlo");
        fs::write(sandbox.path(&file), text).unwrap();
        compile(&sandbox, &[&[&file[..]], options].concat()).succeeds();
    }
    sandbox
}

fn element_count(shape: &Shape) -> usize {
    shape.dims().iter().product::<i64>() as usize
}

/// Small numbers that every type holds exactly, the first of which is positive.
fn sample(shape: &Shape, number: usize) -> Vec<u8> {
    let element = |at: usize| {
        let value = (if at == 0 { 3 } else { (at * 37 + at / 11 + number * 5) % 7 }) as i32 - 2;
        let bits = (value as f32 / 4.0).to_bits();
        match shape.element_type().unwrap() {
            ElementType::S32 => value.to_le_bytes().to_vec(),
            ElementType::F32 => bits.to_le_bytes().to_vec(),
            ElementType::F16 => half::f16::from_f32(f32::from_bits(bits)).to_le_bytes().to_vec(),
            other => panic!("no samples of {other:?}"),
        }
    };
    (0..element_count(shape)).flat_map(element).collect()
}

fn npy(shape: &Shape, bytes: &[u8]) -> Vec<u8> {
    let ty = match shape.element_type().unwrap() {
        ElementType::S32 => "i4",
        ElementType::F16 => "f2",
        _ => "f4",
    };
    let dims = String::from_iter(shape.dims().iter().map(|size| format!("{size},")));
    let header = format!("{:117}\n", format!("{{'descr': '<{ty}', 'fortran_order': False, 'shape': ({dims})}}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), bytes].concat()
}

/// The kernels that were set up, and the work of the stream that launched them.
///
/// Programs allocate differently, so an address is given from the start of its array. Those are the constants, the
/// arguments and the results, in the order in which other streams copy them from or to the host. The rest is scratch.
fn calls(trace: &str) -> Vec<String> {
    let stream = trace.lines().find_map(|line| Some(format!("{}: ", line.split_once(": launch ")?.0)));
    let stream = stream.unwrap_or_else(|| panic!("nothing was launched:\n{trace}"));
    let (own, others): (Vec<_>, Vec<_>) =
        trace.lines().partition(|line| line.starts_with(&stream) || !line.starts_with("stream"));
    let [transfer, address] =
        [r"load (\d+) bytes at @(\d+)\+(\d+)", r"@(\d+)\+(\d+)"].map(|it| Regex::new(it).unwrap());
    let number = |text: &str| text.parse::<u64>().unwrap();
    let arrays =
        Vec::from_iter(others.iter().filter_map(|line| Some(transfer.captures(line)?.extract().1.map(number))));
    let rename = |found: &Captures| {
        let [allocation, offset] = found.extract().1.map(number);
        let holds = |&[bytes, own, start]: &[u64; 3]| own == allocation && (start..start + bytes).contains(&offset);
        arrays
            .iter()
            .position(holds)
            .map_or(format!("scratch+{offset}"), |at| format!("array{at}+{}", offset - arrays[at][2]))
    };
    own.iter().map(|line| address.replace_all(line.trim_start_matches(&stream), rename).into_owned()).collect()
}

/// One entry of `m.aot` at some sizes, with its arguments in files and `cuda_runner.c` linked to call it.
struct Case<'a> {
    sandbox: &'a Sandbox,
    entry: Option<&'a str>,
    /// The options that give `run` the same arguments and seed.
    inputs: Vec<String>,
    results: Vec<Shape>,
}

impl<'a> Case<'a> {
    fn new(sandbox: &'a Sandbox, entry: Option<&'a str>, sizes: &[i64]) -> Self {
        let artifact = Artifact::read(sandbox.path("m.aot")).unwrap();
        let (parameters, results) = artifact.entry(entry.unwrap_or("m")).unwrap().shapes_at(sizes).unwrap();
        let mut inputs = vec![format!("--seed={SEED}")];
        for (number, shape) in parameters.iter().enumerate() {
            let bytes = sample(shape, number);
            fs::write(sandbox.path(&format!("arg{number}.npy")), npy(shape, &bytes)).unwrap();
            fs::write(sandbox.path(&format!("arg{number}")), bytes).unwrap();
            inputs.push(format!("--input=arg{number}.npy"));
        }
        let lengths = |shapes: &[Shape]| String::from_iter(shapes.iter().map(|it| format!("{},", sample(it, 0).len())));
        let prefix = entry.map_or("m".into(), |entry| format!("m_{entry}"));
        let listed = String::from_iter(sizes.iter().map(|size| format!("{size},")));
        let sizes = if sizes.is_empty() { String::new() } else { format!("&({prefix}_sizes){{{listed}}}, ") };
        let (arg_bytes, result_bytes) = (lengths(&parameters), lengths(&results));
        let macros = format!(
            "#define RUN(...) {prefix}_run({sizes}__VA_ARGS__)\n\
            #define ARG_BYTES {arg_bytes}\n#define RESULT_BYTES {result_bytes}\n"
        );
        fs::write(sandbox.path("case.h"), macros).unwrap();
        link(sandbox, &["cc", "-std=c99"], "cuda_runner.c", &["m"]);
        Self { sandbox, entry, inputs, results }
    }

    fn run_object(&self, variables: &[(&str, &str)]) -> MockRun {
        self.sandbox.on_mock_driver(self.sandbox.command("./program").envs(variables.iter().copied()), "m.aot")
    }

    /// Runs the object on such a GPU, and compares its results with those of `run` with the arguments `reference`.
    /// Gives the options that make `run` expect them too.
    #[track_caller]
    fn check_results(&self, capability: &str, reference: &[&str]) -> (MockRun, Vec<String>) {
        let (sandbox, object) = (self.sandbox, self.run_object(&[("MOCK_CAPABILITY", capability)]));
        let Outcome { status, stdout, stderr } = &object.outcome;
        assert!(*status == Some(0) && stdout.is_empty() && stderr.is_empty(), "{:#?}", object.outcome);
        let mut options = self.inputs.clone();
        for (number, shape) in self.results.iter().enumerate() {
            let bytes = fs::read(sandbox.path(&format!("result{number}"))).unwrap();
            fs::write(sandbox.path(&format!("result{number}.npy")), npy(shape, &bytes)).unwrap();
            options.push(format!("--expect=result{number}.npy"));
        }
        Outcome::of(sandbox.command(BINARY).arg("run").args(reference).args(&options)).succeeds();
        (object, options)
    }

    /// Also compares the object's calls with those that `run` makes for the artifact, and gives them.
    #[track_caller]
    fn check(&self, capability: &str, reference: &[&str]) -> Vec<String> {
        let (sandbox, gpu) = (self.sandbox, [("MOCK_CAPABILITY", capability)]);
        let (object, options) = self.check_results(capability, reference);
        let mut run = sandbox.command(BINARY);
        run.args(["run", "m.aot"]).args(self.entry.map(|entry| format!("--entry={entry}"))).args(&options).envs(gpu);
        let run = sandbox.on_mock_driver(&mut run, "m.aot");
        run.outcome.succeeds();
        assert!(object.log == run.log && object.log.ends_with("leaked 0\n"), "{} and {}", object.log, run.log);
        assert_eq!(calls(&object.trace), calls(&run.trace));
        calls(&object.trace)
    }
}

fn count(calls: &[String], text: &str) -> usize {
    calls.iter().filter(|call| call.contains(text)).count()
}

const INTERPRETED: &[&str] = &["m.hlo", "--interpret"];

#[test]
fn loops_and_branches_wait_only_for_their_choices() {
    let calls = Case::new(&with_models(&[("m", DOUBLING)], &[APART]), None, &[]).check("80", INTERPRETED);
    // From 0.25 to 32, and then the program's own wait.
    assert_eq!([count(&calls, "download 1 bytes"), count(&calls, "wait")], [8, 9], "{calls:#?}");
    let calls = Case::new(&with_models(&[("m", BRANCHING)], &[APART]), None, &[]).check("80", INTERPRETED);
    assert_eq!([count(&calls, "download 4 bytes"), count(&calls, "wait")], [6, 7], "{calls:#?}");
}

#[test]
fn a_donated_parameter_is_copied_unless_it_is_the_result() {
    let sandbox = with_models(&[("m", STEP)], &[]);
    let case = Case::new(&sandbox, None, &[]);
    // `run` would pass the parameter as the result.
    let (object, _) = case.check_results("80", INTERPRETED);
    assert_eq!(count(&calls(&object.trace), "copy 1 x 16 bytes from array1+0"), 1);
}

#[test]
fn the_seed_is_set_without_waiting() {
    let calls = Case::new(&with_models(&[("m", NOISE)], &[]), None, &[]).check("80", INTERPRETED);
    assert_eq!([count(&calls, "set 1 x 1 of 4 bytes"), count(&calls, "wait")], [2, 1], "{calls:#?}");
}

#[test]
fn each_gpu_gets_the_build_and_the_code_that_run_chooses() {
    let encoder = fs::read_to_string(testdata("hlo/encoder.hlo")).unwrap();
    let sandbox = with_models(&[("m", &encoder)], &["--arch=sm_80,sm_86,sm_90a", "--matmul-precision=highest"]);
    let case = Case::new(&sandbox, None, &[]);
    for (capability, loaded) in [("80", "cubin 80"), ("89", "cubin 86"), ("90", "cubin 90"), ("120", "ptx 86")] {
        let calls = case.check(capability, INTERPRETED);
        assert!(fs::read_to_string(sandbox.path("log")).unwrap().starts_with(loaded), "{capability}");
        assert_eq!(count(&calls, "wait"), 1);
        assert!(count(&calls, "scratch+") > 0 && count(&calls, "array1+") > 0, "{calls:#?}");
        assert_eq!(count(&calls, "overlapping") > 0, capability == "90", "{calls:#?}");
    }
    let refused = case.run_object(&[("MOCK_CAPABILITY", "90"), ("MOCK_FAIL", "cuModuleLoadData=200")]);
    assert_eq!((refused.outcome.succeeds().as_str(), refused.log.as_str()), ("", "ptx 90\nleaked 0\n"));
    assert_eq!(
        case.run_object(&[("MOCK_CAPABILITY", "75")]).outcome.succeeds(),
        "13: the kernels are compiled for sm_80, sm_86, sm_90a, which Mock GPU 0 cannot run; \
        compile with --arch=sm_75\n"
    );
}

#[test]
fn hopper_kernels_get_their_tensor_maps() {
    for ty in ["f16", "f32"] {
        let module = format!(
            "HloModule m\nENTRY e {{ a = {ty}[200,136] parameter(0)  b = {ty}[72,136] parameter(1)
            ROOT product = f32[200,72] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}} }}"
        );
        let sandbox =
            with_models(&[("m", &module)], &["--arch=sm_90a", "--xla_gpu_experimental_enable_hopper_kernels"]);
        let case = Case::new(&sandbox, None, &[]);
        assert_eq!(count(&case.check("90", INTERPRETED), "TensorMap"), 1);
        let printed = case.run_object(&[("MOCK_CAPABILITY", "90"), ("MOCK_FAIL", "cuTensorMapEncodeTiled=1")]);
        assert!(printed.outcome.succeeds().starts_with("15: cannot encode a tensor map of kernel k"));
    }
}

#[test]
fn each_kernel_is_found_in_its_part() {
    // Chains of different lengths, which give more PTX than one part holds.
    let chain = |number: usize| {
        let (shape, length) = (format!("f32[{}]", 3 + number), 100 + number);
        let links = (0..length).map(|at| format!("x{number}.{} = {shape} tanh(x{number}.{at})\n", at + 1));
        let text = format!("x{number}.0 = {shape} parameter({number})\n{}", String::from_iter(links));
        (text, format!("x{number}.{length}"))
    };
    let (chains, ends): (String, Vec<_>) = (0..10).map(chain).unzip();
    let module = format!("HloModule m\nENTRY e {{\n{chains}ROOT all = tuple({}) }}", ends.join(", "));
    let sandbox = with_models(&[("m", &module)], &[APART]);
    let case = Case::new(&sandbox, None, &[]);
    case.check("80", INTERPRETED);
    assert!(fs::read_to_string(sandbox.path("log")).unwrap().starts_with("cubin 80\ncubin 80\n"));
    // The PTX is one module.
    case.check("90", INTERPRETED);
}

#[test]
fn an_object_may_hold_only_ptx_or_only_cubins() {
    let sandbox = with_models(&[("m", DOUBLING)], &["--emit=ptx"]);
    Case::new(&sandbox, None, &[]).check("80", INTERPRETED);
    assert_eq!(fs::read_to_string(sandbox.path("log")).unwrap(), "ptx 80\nleaked 0\n");
    compile(&sandbox, &["m.hlo", "--emit=cubin"]).succeeds();
    let printed = Case::new(&sandbox, None, &[]).run_object(&[("MOCK_CAPABILITY", "90")]).outcome.succeeds();
    assert!(printed.starts_with("13: the kernels are compiled for sm_80, which"), "{printed}");
}

#[test]
fn entries_with_ranges_pad_their_arrays() {
    let (sandbox, square) = (with_models(&[], &[]), testdata("entries/square.mlir"));
    fs::write(sandbox.path("doubling.hlo"), DOUBLING).unwrap();
    let ranges = ["--dim=b=1..3", "--dim=n=2..9", "--dim=m=2..4", "--arch=sm_80,sm_90"];
    compile(&sandbox, &[&[&square, "doubling.hlo", "--name=m"], &ranges[..]].concat()).succeeds();
    Case::new(&sandbox, Some("doubling"), &[]).check("90", &["doubling.hlo", "--interpret"]);
    for (sizes, capability) in [([3, 9, 4], "80"), ([2, 9, 4], "90"), ([3, 2, 4], "80"), ([2, 8, 3], "90")] {
        Case::new(&sandbox, Some("square"), &sizes).check(capability, &[&square, "--interpret"]);
    }

    let case = Case::new(&sandbox, Some("square"), &[2, 8, 3]);
    for (failure, action) in [("cuMemsetD32Async=1", "write a number"), ("cuMemcpy2DAsync_v2=1", "copy rows")] {
        let printed = case.run_object(&[("MOCK_FAIL", failure)]).outcome.succeeds();
        assert!(printed.starts_with(&format!("15: cannot {action}")), "{printed}");
    }
    sandbox.edit("case.h", "{2,8,3,}", "{2,10,3}");
    link(&sandbox, &["cc"], "cuda_runner.c", &["m"]);
    let refused = sandbox.on_mock_driver(&mut sandbox.command("./program"), "m.aot");
    assert!(refused.outcome.succeeds().starts_with("12: the sizes are outside the model's ranges"));
    assert!(!refused.trace.contains(": set"), "{}", refused.trace);
}

#[test]
fn every_failure_of_the_driver_reaches_the_caller() {
    let sandbox = with_models(&[("m", BRANCHING)], &[APART]);
    let case = Case::new(&sandbox, None, &[]);
    for (failure, message) in [
        ("cuInit=100", "13: cannot find a usable GPU: CUDA_ERROR_NO_DEVICE (as planned)\n"),
        ("cuCtxGetCurrent=4", "15: cannot find the context"),
        ("cuDeviceGet=101", "15: cannot find the first GPU"),
        ("cuDevicePrimaryCtxRetain=46", "15: cannot open the GPU: CUDA_ERROR_DEVICE_UNAVAILABLE"),
        ("cuCtxSetCurrent=1", "15: cannot select the GPU"),
        ("cuCtxGetId=709", "15: cannot find the context"),
        ("cuThreadExchangeStreamCaptureMode=1", "15: cannot set the mode of capture"),
        ("cuDeviceGetAttribute=1", "15: cannot query the GPU"),
        ("cuModuleLoadData=222", "13: cannot load the cubins for sm_80: CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
        ("cuModuleGetFunction=500", "15: cannot find kernel k0"),
        ("cuFuncSetAttribute=1", "15: cannot give kernel k0"),
        ("cuMemAlloc_v2=2", "14: cannot allocate"),
        ("cuStreamCreate=1", "15: cannot create a stream"),
        ("cuStreamIsCapturing=906", "15: cannot query the stream"),
        ("cuMemcpyHtoDAsync_v2=1", "15: cannot copy to the GPU"),
        ("cuStreamSynchronize=700", "15: cannot finish the GPU's work: CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("cuMemcpyDtoDAsync_v2=1", "15: cannot copy within the GPU"),
        ("cuLaunchKernelEx=701", "15: cannot launch kernel k"),
        ("cuMemcpyDtoHAsync_v2=700", "15: cannot copy from the GPU"),
        ("cuCtxSynchronize=719", "15: cannot finish the GPU's work"),
    ] {
        let MockRun { outcome, log, .. } = case.run_object(&[("MOCK_FAIL", failure)]);
        let printed = outcome.succeeds();
        assert!(printed.starts_with(message) && printed.lines().count() == 1, "{failure}: {printed}");
        assert!(log.ends_with("leaked 0\n"), "{failure}: {log}");
    }
}

#[test]
fn products_go_to_cublas_as_in_run() {
    let layers = fs::read_to_string(testdata("hlo/library/layers.hlo")).unwrap();
    let sandbox = with_models(&[("m", &layers)], &["--xla_gpu_enable_triton_gemm=false"]);
    sandbox.install_mock_cublas();
    let case = Case::new(&sandbox, None, &[]);
    assert!(count(&case.check("80", INTERPRETED), "a library's work") > 1);
    for (failure, message) in [
        ("cublasLtCreate=1", "15: cuBLASLt cannot start: status 1"),
        ("cublasLtMatrixLayoutCreate=3", "15: cuBLASLt cannot plan a product"),
        ("cublasLtMatmulAlgoGetHeuristic=15", "15: cuBLASLt cannot plan a product of f32 with m=27, n=21 and k=27"),
        ("cublasLtMatmul=13", "15: cuBLASLt cannot compute a product"),
    ] {
        let MockRun { outcome, log, .. } = case.run_object(&[("MOCK_FAIL", failure)]);
        assert!(outcome.succeeds().starts_with(message) && log.ends_with("leaked 0\n"), "{failure}: {log}");
    }
}

#[test]
fn two_models_run_in_c_and_cxx_on_streams_in_graphs_and_on_two_gpus() {
    let sandbox = with_models(&[("step", STEP), ("doubling", DOUBLING)], &[APART, "--arch=sm_80,sm_90"]);
    for compiler in [&["cc", "-std=c99"][..], &["c++", "-std=c++11", "-x", "c++"]] {
        link(&sandbox, compiler, "cuda_calls.c", &["step", "doubling"]);
        let mut program = sandbox.command("./program");
        program.envs([("MOCK_GPUS", "2"), ("MOCK_CAPABILITY", "80,90")]);
        let run = sandbox.on_mock_driver(&mut program, "step.aot:doubling.aot");
        assert_eq!(run.outcome.succeeds(), "passed\n");
        assert_eq!(run.log, "cubin 80\ncubin 80\ncubin 80\ncubin 90\ncubin 90\nleaked 0\ncubin 80\nleaked 0\n");
    }
}

#[test]
fn hooks_get_copies_in_the_hosts_memory() {
    let effects = fs::read_to_string(testdata("callbacks/effects.hlo")).unwrap();
    let sandbox = with_models(&[("feed", FEED), ("effects", &effects), ("some", SOME)], &[]);
    link(&sandbox, &["cc", "-std=c99"], "cuda_hooks.c", &["feed", "effects", "some"]);
    let expected = "5: the model needs options->infeed, which is null
6: options->infeed returned -7
s32[1,3]: 11 22 33
no hook for the io_callback
9: the model reached the io_callback at effects.py:8, which calls Python, and no hook serves it
1 effects.py:8 c64[2]
1 effects.py:8 c64[2]
5 10 2
s32[3] in 12 bytes
111
";
    let run = sandbox.on_mock_driver(&mut sandbox.command("./program"), "feed.aot:effects.aot:some.aot");
    assert_eq!(run.outcome.succeeds(), expected);
}

#[test]
fn an_object_is_the_same_every_time_and_defines_only_its_own_names() {
    let sandbox = with_models(&[("m", DOUBLING)], &["--emit=static-lib,shared-lib,loader"]);
    compile(&sandbox, &["m.hlo", "--emit=static-lib,shared-lib,loader", "-o", "again"]).succeeds();
    sandbox.shell("cmp m.aot/m.o again/m.o && cmp m.aot/libm.a again/libm.a && cmp m.aot/m.h again/m.h").succeeds();
    let defined = sandbox.shell("nm --extern-only --defined-only --format=just-symbols m.aot/m.o").succeeds();
    assert_eq!(defined, "m_last_error\nm_load\nm_run\nm_scratch_bytes\nm_unload\n");
    sandbox.shell("cc -shared -Wl,-z,defs,-z,text m.aot/m.o -ldl -lpthread && test -f m.aot/libm.so").succeeds();
}

#[test]
fn an_aarch64_object_links_and_says_that_there_is_no_driver() {
    if lacks(&["aarch64-linux-gnu-gcc", "qemu-aarch64"]) {
        return;
    }
    let sandbox = with_models(&[("m", DOUBLING)], &[]);
    Case::new(&sandbox, None, &[]);
    compile(&sandbox, &["m.hlo", "--triple=aarch64-linux-gnu"]).succeeds();
    link(&sandbox, &["aarch64-linux-gnu-gcc"], "cuda_runner.c", &["m"]);
    let printed = sandbox.shell("qemu-aarch64 -L /usr/aarch64-linux-gnu program").succeeds();
    assert!(printed.starts_with("13: libcuda.so.1: ") && printed.contains("install NVIDIA's driver"), "{printed}");
}

#[test]
fn what_an_object_cannot_do_is_refused_when_compiling() {
    let sandbox = Sandbox::with(&[("m.hlo", DOUBLING)]);
    compile(&sandbox, &[&testdata("sharded/gradient_mean.hlo")]).fails(2, "a CUDA object runs one device");
    compile(&sandbox, &["m.hlo", "--emit=exe"]).fails(2, "--emit=exe needs --target=cpu");
    compile(&sandbox, &["m.hlo", "--triple=sparc-linux"]).fails(2, "is not supported");
    let unlinked = ["compile", "m.hlo", "--target=cuda", "--triple=aarch64-linux-gnu"];
    sandbox.xla_aot(&unlinked).fails(2, "--triple needs --target=cpu or --emit=obj");
    assert!(!sandbox.path("m.aot").exists());
}
